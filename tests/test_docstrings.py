"""The public docstrings are complete, and their examples print what they say."""

import pytest

from tests.support.docstrings import docstrings_with_examples, run_examples, undocumented

DOCSTRINGS = docstrings_with_examples()


@pytest.mark.parametrize("name", DOCSTRINGS)
def test_examples_run(name, tmp_path, monkeypatch, set_threads):
    monkeypatch.chdir(tmp_path)
    run_examples(name, DOCSTRINGS[name])


def test_a_wrong_example_fails():
    with pytest.raises(AssertionError, match="Expected"):
        run_examples("wrong", ">>> np.ones(2).tolist()\n[1.0]")


def test_every_public_function_and_class_is_documented():
    assert undocumented() == []
