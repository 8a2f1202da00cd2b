"""One run of mypy finds each fault planted at the back ends' interface, and checks a user's script."""

import subprocess
import sys

import pytest

from tests.support.processes import ROOT

SCRIPT = "tests/support/typed_calls.py"

# The file that is spoilt, its text before and after, and the file in which mypy must complain.
FAULTS = [
    (
        "_core/reductions.py",
        "segment_sum(groups, source,",
        "segment_sum(source, groups,",
        "_core/reductions.py",
    ),
    (
        "cpu/order.py",
        "ndim: int, bits: int, hilbert: bool) -> np",
        "ndim: int, bits: int) -> np",
        "cpu/__init__.py",
    ),
    (
        "cuda/order.py",
        "ndim: int, bits: int, hilbert: bool) -> Ar",
        "ndim: int, bits: int) -> Ar",
        "cuda/__init__.py",
    ),
]


def test_planted_faults_are_found_and_a_users_calls_are_typed(tmp_path):
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy", "sparsearr", SCRIPT, "--cache-dir", tmp_path / "cache"]
    for number, (file, before, after, _) in enumerate(FAULTS):
        text = (ROOT / "sparsearr" / file).read_text(encoding="utf-8")
        assert before in text
        (tmp_path / f"{number}.py").write_text(text.replace(before, after), encoding="utf-8")
        command += ["--shadow-file", f"sparsearr/{file}", tmp_path / f"{number}.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    found = {line.partition(":")[0] for line in report if line.endswith("[arg-type]")}
    assert found >= {f"sparsearr/{file}" for *_, file in FAULTS}
    assert [line for line in report if line.startswith(SCRIPT)] == []
