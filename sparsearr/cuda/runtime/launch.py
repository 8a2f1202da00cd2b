"""Compiling kernels on first use, and launching them.

CuPy checks nothing at a launch: it ignores types and strides, passes every Python number as 64 bits, and runs
one block of an empty grid. So scalars are converted to their declared types here. Checking the arrays costs
several times the launch, and the public functions have checked the caller's. It is done at a variant's first
launch, and at all of them under `checking`.
"""

import contextlib
import functools
import itertools
import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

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
_MAX_BLOCKS = 2**31 - 1, 65_535, 65_535
_AXES = [struct.Struct(f"{count}q{8 * (17 - count)}x") for count in range(18)]

_checked = False


@contextlib.contextmanager
def checking() -> Iterator[None]:
    """Check every argument of every launch, on all threads. The tests and `python -m sparsearr check` do."""
    global _checked
    before, _checked = _checked, True
    try:
        yield
    finally:
        _checked = before


def type_name(dtype: np.dtype) -> str:
    """A dtype's name in `common.cuh`."""
    return "bf16" if dtype.type.__name__ == "bfloat16" else _NAMES[dtype]


class _Variant(NamedTuple):
    """A compiled kernel, with the C++ type of each parameter and the conversion of each scalar one."""

    function: Any
    expression: str
    types: list[str]
    scalars: list[tuple[int, Callable[[Any], Any]]]


class Kernel:
    """A `__global__` function of a `.cu` file.

    `choices` lists the values of each template parameter, and `where` may rule some combinations out. No
    other variant can be launched, so the tests can compile all that there are. `since` is the least compute
    capability that it compiles for.

    At a launch, a type parameter comes from the first array declared with it, and the others by keyword. A
    pointer takes a contiguous array of its type, or `None`. `Wide<T>` is float for the half types, `Axes`
    takes up to 17 integers, and `WeightLayout` a tuple of its fields.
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
        self._compiled: dict[tuple[Any, ...], _Variant] = {}
        self._declaration = sources.declaration(file, name)
        parameters = enumerate(self._declaration.parameters)
        self._typed = [place for place, p in parameters if p.pointer and p.type in choices]

    def variants(self) -> Iterator[str]:
        """The C++ name of each variant."""
        for values in itertools.product(*self._choices.values()):
            chosen = dict(zip(self._choices, values, strict=True))
            if self._where is None or self._where(**chosen):
                yield self._expression(chosen)

    def over(self, count: int, *args: Any, **chosen: Any) -> None:
        """Launch a thread for each of `count` items, which is also the kernel's first argument."""
        if 0 < (blocks := -(-count // BLOCK)) < 2**31:
            self._run((blocks,), (BLOCK,), [count, *args], chosen)
        else:
            self.launch(blocks, BLOCK, count, *args, **chosen)

    def launch(self, blocks: int | tuple[int, ...], threads: int, *args: Any, **chosen: Any) -> None:
        """Launch a grid of blocks on the current stream. An empty grid does nothing."""
        blocks = blocks if isinstance(blocks, tuple) else (blocks,)
        if max(blocks) > _MAX_BLOCKS[1] and any(map(operator.gt, blocks, _MAX_BLOCKS)):
            raise ValueError(f"the work is too large for the GPU: {self.name} would need {blocks} blocks")
        if 0 not in blocks:
            self._run(blocks, (threads,), [*args], chosen)

    def _run(self, grid: tuple[int, ...], block: tuple[int], args: list[Any], chosen: dict[str, Any]) -> None:
        key = (cupy(), *chosen, *chosen.values())
        for place in self._typed:
            key += (None if (array := args[place]) is None else array.dtype,)
        variant = self._compiled.get(key) or self._compiled.setdefault(key, self._compile(args, chosen))
        if _checked:
            self._check(variant, args)
        for place, convert in variant.scalars:
            args[place] = convert(args[place])
        variant.function(grid, block, tuple(args))

    def _expression(self, chosen: dict[str, Any]) -> str:
        values = [chosen[name] for name in self._declaration.template]
        words = [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
        return f"{self.name}<{', '.join(words)}>" if words else self.name

    def _compile(self, args: list[Any], chosen: dict[str, Any]) -> _Variant:
        """CuPy loads the result on each device where it is launched."""
        parameters, chosen = self._declaration.parameters, dict(chosen)
        for place in self._typed:
            if args[place] is not None:
                chosen.setdefault(parameters[place].type, type_name(args[place].dtype))
        expression = self._expression(chosen)
        if expression not in self.variants():
            raise TypeError(f"{self.file} has no variant {expression}")
        module = cupy().RawModule(
            code=sources.text(self.file), options=OPTIONS, name_expressions=[expression]
        )
        wide = {f"Wide<{name}>": "float" if kind in HALVES else kind for name, kind in chosen.items()}
        aliases = chosen | wide | {"int": "i32", "unsigned": "u32"}
        types = [aliases.get(p.type, p.type) for p in parameters]
        scalars = [(place, _CONVERSIONS[types[place]]) for place, p in enumerate(parameters) if not p.pointer]
        variant = _Variant(module.get_function(expression), expression, types, scalars)
        self._check(variant, args)
        return variant

    def _check(self, variant: _Variant, args: list[Any]) -> None:
        device = current_device()
        for parameter, kind, value in zip(self._declaration.parameters, variant.types, args, strict=True):
            if not parameter.pointer:
                if kind[0] in "iu":
                    _SCALARS[kind](value.__index__())  # NumPy refuses a Python integer that is out of range
            elif value is not None and not (
                isinstance(value, cupy().ndarray)
                and type_name(value.dtype) == kind
                and value.flags.c_contiguous
                and value.data.ptr % value.dtype.itemsize == 0
                and (value.size == 0 or value.device.id == device)
            ):
                raise TypeError(
                    f"{parameter.name} of {variant.expression} must be a contiguous, aligned {kind} array on "
                    f"device {device}"
                )


def _axes(values: Any) -> np.void:
    """CuPy passes a void scalar's bytes by value."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    return np.void(_AXES[len(values)].pack(*values))


@functools.lru_cache(1024)
def _weight_layout(fields: tuple[int, ...]) -> np.void:
    """The struct of conv.cu. A number beyond its field's type is refused."""
    return np.void(struct.pack("3q4i?7x", *fields))


# Python's own int, float and bool are the quickest to make, and CuPy passes them as these three types.
_CONVERSIONS = _SCALARS | {"i64": operator.index, "double": float, "bool": bool}
_CONVERSIONS |= {"Axes": _axes, "WeightLayout": _weight_layout}
# Finding a NumPy scalar again is several times quicker than making one.
_CONVERSIONS["i32"] = functools.lru_cache(1024)(np.int32)
