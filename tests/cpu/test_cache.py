"""Importing is free of side effects, and compiled kernels are cached on disk."""

import ast
import shutil
from pathlib import Path

import numpy as np
import pytest

import sparsearr as sa
from sparsearr.cpu.runtime import jit
from tests.support.processes import run_python

PACKAGE = Path(sa.__file__).parent
COUNT_COMPILES = """
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    {}
print(len(recorder.buffer) > 0)
"""
# A kernel two imports away from a constant, which Numba's own cache would not watch.
PROBE = {
    "_constant.py": "VALUE = 1\n",
    "_helper.py": """from ._constant import VALUE
from .runtime.jit import inline
@inline
def helper():
    return VALUE
""",
    "_probe.py": """from ._helper import helper
from .runtime.jit import kernel
@kernel
def probe(scale: int):
    return scale * helper()
""",
}


@pytest.fixture
def install(tmp_path):
    """A folder with a copy of the package, and no caches."""
    shutil.copytree(PACKAGE, tmp_path / "sparsearr", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def run_in(install, statement, **variables):
    """What `statement` prints, and then whether it compiled anything."""
    variables |= {"NUMBA_CACHE_DIR": None, "PYTHONDONTWRITEBYTECODE": 1}
    return run_python(COUNT_COMPILES.format(statement), cwd=install, path=install, **variables).split()


def test_import_has_no_side_effects():
    run_python("""
        import os, sys, threading
        from numba.core import event

        class Spy:
            asked = set()
            def find_spec(self, name, *args):
                self.asked.add(name)

        sys.meta_path.insert(0, Spy())
        environment = dict(os.environ)
        with event.install_recorder("numba:compiler_lock") as recorder:
            import sparsearr
        assert not recorder.buffer
        assert threading.active_count() == 1
        assert not Spy.asked & {"cupy", "torch", "jax"}
        assert dict(os.environ) == environment
    """)


def test_a_second_process_compiles_nothing():
    statement = (
        "x = sa.SparseTensor([[0], [1]], [1.0, 2.0]); sa.conv.vjp(x, np.ones((3, 1, 1)))[1](x.features)"
    )
    exec(statement, {"sa": sa, "np": np})
    assert run_python(COUNT_COMPILES.format(f"import numpy as np, sparsearr as sa; {statement}")) == "False"


def test_an_edit_to_an_imported_module_is_never_missed(install):
    for name, text in PROBE.items():
        (install / "sparsearr/cpu" / name).write_text(text)
    statement = "from sparsearr.cpu._probe import probe; print(probe(10))"
    assert run_in(install, statement) == ["10", "True"]
    assert run_in(install, statement) == ["10", "False"]
    (install / "sparsearr/cpu/_constant.py").write_text("VALUE = 2\n")
    assert run_in(install, statement) == ["20", "True"]


def test_every_import_between_kernel_modules_is_watched():
    for path in (PACKAGE / "cpu").glob("[!_]*.py"):
        for source in jit._sources(path):
            for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
                if isinstance(node, ast.ImportFrom) and node.level:
                    stem = source.parents[node.level - 1].joinpath(*node.module.split("."))
                    assert {stem.with_suffix(".py"), stem / "__init__.py"} & jit._sources(path), source


def test_an_install_with_nowhere_to_write_still_works(install):
    # A file in each cache folder's place stops even root, whom permissions do not.
    for folder in [path.parent for path in install.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    blocked = install / "sparsearr/__pycache__"
    statement = "import sparsearr as sa; print(*sa.HashTable([5, 7]).lookup([7, 6]))"
    assert run_in(install, statement, HOME=blocked, XDG_CACHE_HOME=blocked) == ["1", "-1", "True"]
    assert not list(install.rglob("*.nbi"))
