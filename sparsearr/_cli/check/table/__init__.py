"""The table of operations: sample calls of everything public.

`python -m sparsearr check`, the gradient test and the spoilt-argument test all come from it. Each module here
is one family and has a list `GROUPS`. A new module is found without being listed anywhere.
"""

import importlib
import pkgutil

from ..entries import Group


def families() -> dict[str, list[Group]]:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return {name: importlib.import_module(f"{__name__}.{name}").GROUPS for name in names}
