"""`python -m sparsearr run` and `compat.install()`, as far as they need no PyTorch."""

import os
import subprocess
import sys

import pytest

from sparsearr.__main__ import main
from tests.support.processes import ROOT, run_python


def run(folder, text, *arguments, status=0, command=("-m", "sparsearr", "run")):
    (folder / "script.py").write_text(text, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, *command, folder / "script.py", *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert done.returncode == status, done.stderr
    return done


def test_a_script_gets_its_arguments_its_folder_and_our_modules(tmp_path):
    (tmp_path / "beside.py").write_text("import spconv", encoding="utf-8")
    text = """
import subprocess, sys, beside
print(__name__, sys.argv[1:], beside.spconv.__name__, flush=True)
subprocess.run([sys.executable, "-c", "import cumm.tensorview as tv; print(tv.__name__)"])
sys.exit(3)
"""
    assert run(tmp_path, text, "--help", "--", "x", status=3).stdout.splitlines() == [
        "__main__ ['--help', '--', 'x'] sparsearr.compat.spconv",
        "sparsearr.compat.cumm.tensorview",
    ]


def test_a_scripts_error_keeps_its_traceback(tmp_path):
    assert 'script.py", line 1' in run(tmp_path, "int('x')", status=1).stderr


@pytest.mark.parametrize("arguments", [[], ["absent.py"]])
def test_a_missing_script(arguments, capsys):
    assert main(["run", *arguments]) == 1
    assert "script" in capsys.readouterr().err


def test_install_reaches_a_process_that_does_not_call_it(tmp_path):
    text = """
def name():
    import spconv.core
    return spconv.core.__name__

if __name__ == "__main__":
    import multiprocessing, sparsearr.compat
    sparsearr.compat.install()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(name))
"""
    assert run(tmp_path, text, command=()).stdout.strip() == "sparsearr.compat.spconv.core"


def test_install_without_pytorch_and_beside_an_installed_library(tmp_path):
    (tmp_path / "spconv.py").write_text("", encoding="utf-8")
    code = """
        import importlib, sys, pytest
        sys.modules["torch"] = None
        import spconv, sparsearr.compat
        with pytest.raises(ImportError, match="real spconv is already imported"):
            sparsearr.compat.install()
        del sys.modules["spconv"]
        sparsearr.compat.install()
        import spconv
        sparsearr.compat.install()
        assert spconv is sparsearr.compat.spconv and float(spconv.__version__[2:]) > 2.2
        for name in "spconv.pytorch", "MinkowskiEngine":
            with pytest.raises(ImportError, match=r"\\[torch\\] extra"):
                importlib.import_module(name)
        with pytest.raises(ModuleNotFoundError, match="does not provide the module spconv.algo"):
            import spconv.algo
        print("done")
        """
    assert run_python(code, cwd=tmp_path) == "done"
