"""`make test-wheel`: build the distributions, and use the wheel as someone without the checkout would."""

import os
import subprocess
import sys
import tarfile
import tempfile
import venv
import zipfile
from pathlib import Path

from tests.support.processes import ROOT


def run(*command, cwd):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=cwd, env=variables, check=True)


def check_contents(wheel, sdist):
    """The wheel holds the package's files and nothing else, and the sdist no environment or cache."""
    files = (path for path in (ROOT / "sparsearr").rglob("*") if path.suffix in (".py", ".cu", ".cuh"))
    expected = {path.relative_to(ROOT).as_posix() for path in files} | {"sparsearr/py.typed"}
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == expected, (
        f"the wheel lacks {expected - shipped}, and should not hold {shipped - expected}"
    )
    with tarfile.open(sdist) as archive:
        strays = [
            name for name in archive.getnames() if "/.venv" in name or "cache" in str(Path(name).parent)
        ]
    assert not strays, f"the sdist holds {strays}"


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # This builds the sdist, and then the wheel from that.
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT, cwd=folder)
        (wheel,), (sdist,) = folder.glob("dist/*.whl"), folder.glob("dist/*.tar.gz")
        check_contents(wheel, sdist)
        venv.create(folder / "environment", with_pip=True, symlinks=True)
        python = folder / "environment/bin/python"
        run(
            python,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--disable-pip-version-check",
            "--no-compile",
            wheel,
            cwd=folder,
        )
        for command in "demo", "check":
            run(python, "-m", "sparsearr", command, cwd=folder)


if __name__ == "__main__":
    main()
