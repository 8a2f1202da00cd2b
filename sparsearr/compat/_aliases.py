"""Making the other libraries' names import our modules."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import NoReturn

STAND_INS = str(Path(__file__).with_name("_path"))
"""A folder for `sys.path`, through which a new process finds the aliases."""

_PACKAGES = {"spconv": "spconv", "cumm": "cumm", "MinkowskiEngine": "minkowski"}
# Pickles of spconv's layers name this compiled module.
_MODULES = {"cumm.core_cc": "cumm", "cumm.core_cc.tensorview_bind": "cumm.tensorview"}


def install() -> None:
    """Make `import spconv`, `import cumm` and `import MinkowskiEngine` give sparsearr's versions.

    Call it before those imports. It works whether or not the real libraries are installed, imports nothing
    itself, and may be called again. It also holds in processes that `multiprocessing` starts afterwards,
    such as a `DataLoader`'s workers.

    Raises
    ------
    ImportError
        If one of the real libraries is already imported.

    Notes
    -----
    `python -m sparsearr run script.py` does the same for a script that you cannot edit.

    Examples
    --------
    >>> import sparsearr.compat
    >>> sparsearr.compat.install()  # doctest: +SKIP
    >>> import spconv.pytorch as spconv  # doctest: +SKIP
    """
    for name in _PACKAGES:
        module = sys.modules.get(name)
        if module is not None and module.__name__ != _our_name(name):
            raise ImportError(
                f"the real {name} is already imported, and the two would be mixed; call install() before any "
                "import of it, or start the script with `python -m sparsearr run`"
            )
    if _ALIASES not in sys.meta_path:
        sys.meta_path.insert(0, _ALIASES)
    if STAND_INS not in sys.path:  # a spawned process inherits the path, but not the finder
        sys.path.insert(0, STAND_INS)


def stand_in(name: str) -> None:
    """Install the aliases, and put our package in place of the stand-in that is being imported as `name`."""
    sys.modules[name] = importlib.import_module(_our_name(name))
    install()


def _our_name(name: str) -> str:
    package, dot, rest = name.partition(".")
    return f"{__package__}.{_MODULES.get(name) or _PACKAGES[package] + dot + rest}"


class _Aliases:
    """A finder and loader that gives one module object under both names, so that classes exist once."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in _PACKAGES:
            return None
        if importlib.util.find_spec(_our_name(name)) is None:
            raise ModuleNotFoundError(f"sparsearr.compat does not provide the module {name}", name=name)
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_our_name(module.__name__))


_ALIASES = _Aliases()


def lacking(module: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for our version of another library's module."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(
            f"sparsearr.compat does not provide {module}.{name}; docs/porting.md lists what it has"
        )

    return refuse
