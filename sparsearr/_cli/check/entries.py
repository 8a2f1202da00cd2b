"""What the table of operations is written with."""

import inspect
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from .inputs import Inputs

FLOATS = ("float32", "float64", "float16", "bfloat16")
SINGLE_AND_HALF = ("float32", "float16")  # one type for the FMA kernels, and one for the tensor cores


class Call(NamedTuple):
    """A function and valid arguments for it."""

    function: Any
    args: tuple[Any, ...]
    options: dict[str, Any]


def call(function: Any, /, *args: Any, **options: Any) -> Call:
    return Call(function, args, options)


def has_vjp(function: Any) -> bool:
    """Whether this is a differentiable function. A layer's class has a `vjp` too, but is not one."""
    return not inspect.isclass(function) and hasattr(function, "vjp")


Sample = Callable[[Inputs], Call]
Entries = Mapping[str, Sample]
"""A key is a public name under `sa`, and may go on after a comma: "dense.conv, channels last"."""


_NONE: Entries = MappingProxyType({})


class Group(NamedTuple):
    """Entries that `check` reports on one line for each type.

    Each of `entries` has its gradients compared with finite differences, its arguments spoilt, and its
    results on a GPU compared with the CPU's.
    """

    title: str
    entries: Entries = _NONE
    types: tuple[str, ...] = ()
    """The float types, or "tf32", that `check` runs them in. Without any it is float32."""
    size: int = 1
    """Multiplies the number of sites that `check` uses."""
    check_only: Entries = _NONE
    """Shapes that are there to reach a CUDA kernel, and values on which finite differences fail."""
    tests_only: Entries = _NONE
    """What has no arrays on a device to compare, needs files or an extra, or adds no kernel to `check`."""
