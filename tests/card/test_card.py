"""The runner survives what its steps do, and a missing package skips only what needs it."""

import sys

import pytest

from tests.card import __main__ as card
from tests.card import steps
from tests.card.parts import PARTS, Part, _pytest


def python(name, code, **options):
    return steps.Step(name, [sys.executable, "-c", code], **options)


def test_a_failure_or_a_hang_does_not_stop_the_rest(tmp_path):
    listed = [
        python("fails", "raise SystemExit('it broke')"),
        python("hangs", "import time; time.sleep(600)", seconds=0.5),
        python("lacks", "", skip=steps.missing(["numpy", "no_such_package"])),
        python("passes", "print('all well')"),
    ]
    statuses = card.run_part("some", Part("", lambda: listed, timed=True), tmp_path, 300, None)
    assert sorted(statuses) == sorted([steps.FAILED, steps.TIMED_OUT, steps.SKIPPED, steps.PASSED])
    report = (tmp_path / "some.txt").read_text()
    assert all(note in report for note in ("fails: it broke", "needs no_such_package", "passes: all well"))
    assert (tmp_path / "some" / "fails.log").read_text().endswith("it broke\n")


def test_only_a_missing_package_is_a_reason_to_skip(tmp_path):
    marked = "import pytest\npytestmark = pytest.mark.cuda\n"
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = cuda")
    (tmp_path / "test_module.py").write_text("import no_such_package")
    (tmp_path / "test_calls.py").write_text(
        f"{marked}def test_lacks(): import no_such_package\n"
        "def test_ours(): import sparsearr.no_such_module\n"
        "def test_passes(): pass"
    )
    outcome = steps.run(_pytest(str(tmp_path), {})._replace(name="tests"), tmp_path, float("inf"))
    assert outcome.status == steps.FAILED
    assert outcome.note.startswith("1 failed, 1 passed, 2 skipped")


def test_every_step_names_a_file_that_exists():
    commands = {step.name: step for part in PARTS.values() for step in part.steps()}
    assert all((steps.ROOT / name).exists() for name in commands if name.startswith("tests/"))
    assert "CUPY_GPU_MEMORY_LIMIT" in commands["tests/test_fuzz.py"].environment


def test_an_unknown_part_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        card.main(["--out", str(tmp_path), "6"])
    assert "there is no part '6'" in capsys.readouterr().err
