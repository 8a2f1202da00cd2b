"""The dotted names of layers and of their arrays."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any


def dotted(outer: str, inner: str) -> str:
    return f"{outer}.{inner}" if outer and inner else outer or inner


def is_within(name: str, outer: str) -> bool:
    """Whether a name is `outer` itself, or that of something inside it."""
    return not outer or f"{name}.".startswith(f"{outer}.")


def listed(names: Sequence[str]) -> str:
    """A few names, for a message."""
    return (", ".join(map(repr, names[:3])) or "none") + (f" and {len(names) - 3} more" * (len(names) > 3))


def require_names(given: Any, own: Collection[str], what: str, partial: bool = False) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"{what} must be a dictionary of arrays by name, not {type(given).__name__}")
    if unknown := [name for name in given if name not in own]:
        raise ValueError(f"{what} has the unknown {listed(unknown)}")
    if missing := [name for name in own if name not in given and not partial]:
        raise ValueError(f"{what} lacks {listed(missing)}")
