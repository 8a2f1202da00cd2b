"""Importing is free of side effects, and compiled kernels are cached on disk."""

import ast
import io
import shutil
import sys
import threading
from pathlib import Path

import numba
import numpy as np
import pytest

import sparsearr as sa
from sparsearr.cpu import arrays
from sparsearr.cpu.runtime import cache, jit, notice, sources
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
    "_helper.py": """from . import _constant
from .runtime.jit import inline
@inline
def helper():
    return _constant.VALUE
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


def test_the_cache_moves_with_an_install_and_follows_an_edit(install, tmp_path_factory):
    for name, text in PROBE.items():
        (install / "sparsearr/cpu" / name).write_text(text)
    statement = "from sparsearr.cpu._probe import probe; print(probe(10))"
    assert run_in(install, statement) == ["10", "True"]
    moved = tmp_path_factory.mktemp("moved")
    shutil.copytree(install, moved, copy_function=shutil.copyfile, dirs_exist_ok=True)
    assert run_in(moved, statement) == ["10", "False"]
    (moved / "sparsearr/cpu/_constant.py").write_text("VALUE = 2\n")
    assert run_in(moved, statement) == ["20", "True"]
    assert len(list(moved.rglob("*.nb[ic]"))) == 2


@pytest.mark.parametrize(
    "statement",
    [
        "from .runtime.notice import silence",
        "from .runtime import (\n    notice as other,\n)",
        "from ..cpu.runtime.notice import *",
        "from sparsearr.cpu.runtime import notice",
        "import os, sparsearr.cpu.runtime.notice",
        "def f():\n    try:\n        pass\n    except OSError:\n        from .runtime import notice",
    ],
)
def test_every_form_of_import_is_followed(monkeypatch, tmp_path, statement):
    (tmp_path / "probe.py").write_text(statement)
    found = sources.path_of
    monkeypatch.setattr(
        sources, "path_of", lambda m: tmp_path / "probe.py" if m.endswith("probe") else found(m)
    )
    assert sources._scan.__wrapped__("sparsearr.cpu.probe")[1] == {"sparsearr.cpu.runtime.notice"}


def test_kernels_depend_on_the_shared_types_and_on_no_dynamic_import():
    assert "sparsearr._interface.types" in sources.dependencies("sparsearr.cpu.order")
    for path in (PACKAGE / "cpu").rglob("*.py"):
        names = {getattr(node, "id", None) for node in ast.walk(ast.parse(path.read_bytes()))}
        assert not names & {"importlib", "import_module", "__import__"}, path


@pytest.fixture
def folder(monkeypatch, tmp_path):
    """An empty cache."""
    monkeypatch.setattr(cache, "folders", lambda: [tmp_path])
    return tmp_path


def compiles():
    """Whether a small kernel is compiled for a process that has not used it yet."""
    source, target = np.arange(6, dtype="u4").reshape(3, 2), np.zeros((2, 2), "u4")
    with numba.core.event.install_recorder("numba:compile") as recorder:
        jit.kernel(arrays._gather_rows._function)(0, 2, source, np.int32([2, 0]), target)
    assert target.tolist() == [[4, 5], [0, 1]]
    return bool(recorder.buffer)


def test_a_damaged_file_is_compiled_again(folder):
    def zeros_inside(data):
        middle = len(data) // 2
        return data[:middle] + bytes(16) + data[middle + 16 :]

    assert compiles() and not compiles()
    for suffix, damage in [("nbi", lambda _: b""), ("nbc", lambda data: data[:999]), ("nbc", zeros_inside)]:
        (path,) = folder.glob(f"*.{suffix}")
        path.write_bytes(damage(path.read_bytes()))
        assert compiles() and not compiles()


def test_a_shared_folder_keeps_the_files_of_other_installations(folder, monkeypatch):
    cache.save("arrays-f-old-a", b"ours")
    cache.save("removed_module-f-old-a", b"ours")
    with monkeypatch.context() as patch:
        patch.setattr(cache, "_INSTALLATION", b"/elsewhere")
        cache.save("arrays-f-other-a", b"theirs")
    current = cache.entry_name("sparsearr.cpu.arrays", "f", ())
    cache.save(current, b"new")
    assert sorted(path.stem for path in folder.iterdir()) == sorted([current, "arrays-f-other-a"] * 2)


def test_saving_hashes_no_module_that_has_not_been_imported(folder, monkeypatch):
    monkeypatch.delitem(sys.modules, "sparsearr.cpu.order", raising=False)
    monkeypatch.setattr(sources, "digest", pytest.fail)
    cache.save("order-f-old-a", b"first")
    cache.save("order-g-old-a", b"second")
    assert cache.load("order-f-old-a") == b"first"


def test_kernels_compile_when_numba_is_told_not_to(folder, monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    assert compiles()
    assert numba.config.DISABLE_JIT == 1


class Terminal(io.StringIO):
    def isatty(self):
        return True


Notebook = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


@pytest.mark.parametrize(("stream", "lines"), [(Terminal, 1), (Notebook, 1), (io.StringIO, 0)])
def test_a_long_wait_is_announced_once_to_a_person(monkeypatch, stream, lines):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(notice, "_shown", threading.Lock())
    monkeypatch.setattr(notice, "_seconds", 0.0)
    clock = [0.0]
    monkeypatch.setattr(notice, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    for expected in (0, 0, lines, lines):  # short compilations add up, and the time between them does not
        with notice.compiling():
            clock[0] += 0.9
            notice.show_if_due()
        clock[0] += 100
        notice.show_if_due()
        assert sys.stderr.getvalue().count("compiling kernels") == expected


def test_an_install_with_nowhere_to_write_still_works(install):
    # A file in each cache folder's place stops even root, whom permissions do not.
    for folder in [path.parent for path in install.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    blocked = install / "sparsearr/__pycache__"
    statement = "import sparsearr as sa; print(*sa.HashTable([5, 7]).lookup([7, 6]))"
    assert run_in(install, statement, HOME=blocked, XDG_CACHE_HOME=blocked) == ["1", "-1", "True"]
    assert not list(install.rglob("*.nbi"))
