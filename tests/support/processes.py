"""Runs code in a new interpreter."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run_python(code, *, cwd=ROOT, path=ROOT, **variables):
    """The output of `code`, which must succeed. It imports from `path`; a variable set to None is unset."""
    merged = os.environ | {"PYTHONPATH": path} | variables
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=cwd,
        env={name: str(value) for name, value in merged.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()
