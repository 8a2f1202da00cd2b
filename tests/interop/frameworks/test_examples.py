"""The examples in the docs that need a framework."""

import pytest

from tests.support.processes import ROOT
from tests.test_docs import examples


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_examples_run(framework):
    pages = [page for page in sorted(ROOT.glob("docs/**/*.md")) if examples(page, framework)]
    assert pages
    for page in pages:
        namespace = {"__name__": "__main__"}
        for example in examples(page, framework):
            exec(compile(example, page, "exec"), namespace)
