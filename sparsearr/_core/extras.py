"""Importing a library that only an extra installs."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}, which did not import ({error}); install sparsearr with "
            f'its [{extra}] extra, as in pip install ".[{extra}]"'
        ) from error
