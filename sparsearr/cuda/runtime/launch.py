"""Compiling kernels on first use, and launching them with checked arguments.

CuPy checks nothing at a launch: it ignores types and strides, passes every Python number as 64 bits, and runs
one block of an empty grid.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..._interface.types import ceil_div
from . import sources
from .gpu import cupy, current_device

OPTIONS = ("--std=c++17",)
WARP = 32
PIECE = 16  # the bytes of the widest load, as `Piece` in common.cuh
BLOCK = 256
"""The threads of a block under `Kernel.over`."""

HALVES = ("f16", "bf16")
FLOATS = ("float", "double", *HALVES)
INDICES = ("i32", "i64")

_SCALARS: dict[str, Any] = {
    "bool": np.bool_,
    "float": np.float32,
    "double": np.float64,
    **{f"{sign}{bits}": np.dtype(f"{sign}{bits // 8}").type for sign in "iu" for bits in (8, 16, 32, 64)},
}
_NAMES = {np.dtype(kind): name for name, kind in _SCALARS.items()} | {np.dtype(np.float16): "f16"}
_AXES = np.dtype([("values", np.int64, 17)])
_MAX_BLOCKS = 2**31 - 1, 65_535, 65_535


def type_name(dtype: np.dtype) -> str:
    """A dtype's name in `common.cuh`."""
    return "bf16" if dtype.type.__name__ == "bfloat16" else _NAMES[dtype]


class Kernel:
    """A `__global__` function of a `.cu` file.

    `choices` lists the values of each template parameter, and `where` may rule some combinations out. No
    other variant can be launched, so the tests can compile all that there are. `since` is the least compute
    capability that it compiles for.

    At a launch, a type parameter comes from the first array declared with it, and the others by keyword. A
    pointer takes a contiguous array of its type, or `None`. `Wide<T>` is float for the half types, and `Axes`
    takes up to 17 integers.
    """

    def __init__(
        self,
        file: str,
        name: str,
        *,
        where: Callable[..., bool] | None = None,
        since: int = 0,
        **choices: Sequence[str | int | bool],
    ) -> None:
        self.file, self.name, self.since, self._where, self._choices = file, name, since, where, choices
        self._compiled: dict[tuple[Any, ...], tuple[Any, list[Callable[[Any, int], Any]]]] = {}

    def variants(self) -> Iterator[str]:
        """The C++ name of each variant."""
        for values in itertools.product(*self._choices.values()):
            chosen = dict(zip(self._choices, values, strict=True))
            if self._where is None or self._where(**chosen):
                yield self._expression(chosen)

    def over(self, count: int, *args: Any, **chosen: Any) -> None:
        """Launch a thread for each of `count` items, which is also the kernel's first argument."""
        self.launch(ceil_div(count, BLOCK), BLOCK, count, *args, **chosen)

    def launch(self, blocks: int | tuple[int, ...], threads: int, *args: Any, **chosen: Any) -> None:
        """Launch a grid of blocks on the current stream. An empty grid does nothing."""
        blocks = blocks if isinstance(blocks, tuple) else (blocks,)
        if any(count > most for count, most in zip(blocks, _MAX_BLOCKS, strict=False)):
            raise ValueError(f"the work is too large for the GPU: {self.name} would need {blocks} blocks")
        if not math.prod(blocks):
            return
        for parameter, arg in zip(sources.declaration(self.file, self.name).parameters, args, strict=True):
            if (
                parameter.type in self._choices
                and parameter.type not in chosen
                and parameter.pointer
                and arg is not None
            ):
                chosen[parameter.type] = type_name(arg.dtype)
        device = current_device()
        key = cupy(), device, *chosen.items()
        function, converters = self._compiled.get(key) or self._compiled.setdefault(
            key, self._compile(chosen)
        )
        function(blocks, (threads,), tuple([f(arg, device) for f, arg in zip(converters, args, strict=True)]))

    def _expression(self, chosen: dict[str, Any]) -> str:
        values = [chosen[name] for name in sources.declaration(self.file, self.name).template]
        words = [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
        return f"{self.name}<{', '.join(words)}>" if words else self.name

    def _compile(self, chosen: dict[str, Any]) -> tuple[Any, list[Callable[[Any, int], Any]]]:
        expression = self._expression(chosen)
        if expression not in self.variants():
            raise TypeError(f"{self.file} has no variant {expression}")
        module = cupy().RawModule(
            code=sources.text(self.file), options=OPTIONS, name_expressions=[expression]
        )
        types = chosen | {
            f"Wide<{name}>": "float" if kind in HALVES else kind for name, kind in chosen.items()
        }
        types |= {"int": "i32", "unsigned": "u32"}
        return module.get_function(expression), [
            _converter(f"{p.name} of {expression}", types.get(p.type, p.type), p.pointer)
            for p in sources.declaration(self.file, self.name).parameters
        ]


def _converter(subject: str, kind: str, pointer: bool) -> Callable[[Any, int], Any]:
    """The function that checks one argument and gives it as CuPy must get it."""

    def array(value: Any, device: int) -> Any:
        if value is not None and not (
            isinstance(value, cupy().ndarray)
            and type_name(value.dtype) == kind
            and value.flags.c_contiguous
            and value.data.ptr % value.dtype.itemsize == 0
            and (value.size == 0 or value.device.id == device)
        ):
            raise TypeError(f"{subject} must be a contiguous, aligned {kind} array on device {device}")
        return value

    def axes(value: Any, device: int) -> np.ndarray:
        packed = np.zeros(1, _AXES)
        packed["values"][0, : len(value)] = value
        return packed

    def integer(value: Any, device: int) -> Any:
        return _SCALARS[kind](value.__index__())  # NumPy refuses a Python integer that is out of range

    def number(value: Any, device: int) -> Any:
        return _SCALARS[kind](value)

    return array if pointer else axes if kind == "Axes" else integer if kind[0] in "iu" else number
