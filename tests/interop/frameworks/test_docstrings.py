"""The docstrings of the modules that import PyTorch or JAX."""

import pytest

from tests.support.docstrings import docstrings_with_examples, run_examples, undocumented

DOCSTRINGS = docstrings_with_examples(frameworks=True)


@pytest.mark.parametrize("name", DOCSTRINGS)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(name, DOCSTRINGS[name])


def test_every_public_function_and_class_is_documented():
    assert undocumented(frameworks=True) == []
