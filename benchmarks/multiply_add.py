"""Kernels that do nothing but multiply-adds on registers, to find a device's peak rate.

In float32 and float64, many independent chains repeat `a = a * a + b; b = b * b + a` and store `b`. From
small negative values `b` creeps towards zero, so it stays finite and normal, and tells how many steps ran.
Dot-product units (the CPU's for bfloat16, and tensor cores) give sums in another type than they take, so
their chains add a product of ones at each step. A multiply-add counts as two operations.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sparsearr.cpu.runtime.target import has_bfloat16_dot, target
from sparsearr.cpu.runtime.threads import parallel
from sparsearr.cpu.simd.emitter import I64, Emitter
from sparsearr.cuda.runtime import sources
from sparsearr.cuda.runtime.gpu import card, cupy
from sparsearr.cuda.runtime.launch import BLOCK, OPTIONS

CUDA_SOURCE = sources.text("common.cuh") + Path(__file__).with_suffix(".cu").read_text(encoding="utf-8")
CUDA_KERNELS = {
    "float32": "chains<float>",
    "float64": "chains<double>",
    "TF32": "products<float>",
    "float16": "products<f16>",
    "bfloat16": "products<bf16>",
}
_CUDA_CHAINS = 8
# A word of ones in each tensor-core type, and the products that one step adds to a sum.
_ONES = {"TF32": (0x3F800000, 8), "float16": (0x3C003C00, 16), "bfloat16": (0x3F803F80, 16)}


class Burn(NamedTuple):
    """`run()` does `flops` operations and gives an array, which should be close to `expected`."""

    run: Callable[[], Any]
    flops: int
    expected: np.ndarray


def cpu_types() -> list[str]:
    """The types that the CPU multiplies in. It widens other halves to float32."""
    return ["float32", "float64"] + ["bfloat16"] * has_bfloat16_dot()


def gpu_types() -> list[str]:
    return list(CUDA_KERNELS)[: None if card().capability >= 80 else 2]


def on_cpu(kind: str, steps: int, shares: int) -> Burn:
    """`shares` pieces of work for the thread pool, each with a vector for each chain."""
    dtype = np.dtype(np.float64 if kind == "float64" else np.float32)
    shape = shares, _cpu_chains() * target().vector_bytes // dtype.itemsize
    if kind == "bfloat16":
        a, b = np.full(shape, _ONES[kind][0], np.uint32).view(dtype), np.zeros(shape, dtype)
        flops, expected = 8 * steps * b.size, b + 4 * steps
    else:
        a, b, expected = _chains(shape, dtype, steps)
        flops = 4 * steps * b.size
    out = np.empty_like(b)

    def run() -> np.ndarray:
        parallel(_burn, shares, a, b, out, steps, kind == "bfloat16", ns=flops)
        return out

    return Burn(run, flops, expected)


def on_gpu(kind: str, steps: int, blocks: int) -> Burn:
    threads, name = blocks * BLOCK, CUDA_KERNELS[kind]
    if kind in _ONES:
        word, depth = _ONES[kind]
        a, b = np.full(threads, word, np.uint32), np.zeros((4 * _CUDA_CHAINS, threads), np.float32)
        flops, expected = 2 * depth * steps * b.size, b + depth * steps
    else:
        a, b, expected = _chains((_CUDA_CHAINS, threads), np.dtype(kind), steps)
        flops = 4 * steps * b.size
    kernel = cupy().RawModule(code=CUDA_SOURCE, options=OPTIONS, name_expressions=[name]).get_function(name)
    arrays = cupy().asarray(a), cupy().asarray(b), cupy().empty(b.shape, b.dtype)

    def run() -> Any:
        kernel((blocks,), (BLOCK,), (np.int64(threads), np.int32(steps), *arrays))
        return arrays[-1]

    return Burn(run, flops, expected)


def _chains(shape: tuple[int, int], dtype: np.dtype, steps: int) -> tuple[np.ndarray, ...]:
    """The first `a` and `b`, and the last `b` as NumPy finds it."""
    a = b = starts = np.linspace(-0.2, -0.1, 7)
    for _ in range(steps):
        a = a * a + b
        b = b * b + a
    return tuple(np.resize(values, shape).astype(dtype) for values in (starts, starts, b))


def _cpu_chains() -> int:
    """A chain takes two registers. Two units with a latency of four cycles need eight chains."""
    return 14 if target().name in ("AVX-512", "NEON") else 8


@intrinsic
def _repeat(typing: Any, a: Any, b: Any, out: Any, steps: Any, dot: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        e, chains = Emitter(context, builder, a.dtype), range(_cpu_chains())
        first, second, result = (e.array(a, value).data for value in args[:3])
        xs, ys = ([cgutils.alloca_once_value(builder, e.load(p, c)) for c in chains] for p in (first, second))
        with builder.if_else(args[4]) as (dots, plain):
            with dots:
                if a.dtype == types.float32 and has_bfloat16_dot():
                    ones = e.load(first)
                    with cgutils.for_range(builder, builder.mul(args[3], I64(2))):
                        for y in ys:
                            builder.store(e.dot_bfloat16(ones, ones, builder.load(y)), y)
            with plain, cgutils.for_range(builder, args[3]):
                for x, y in [*zip(xs, ys, strict=True), *zip(ys, xs, strict=True)]:
                    builder.store(e.fma(builder.load(x), builder.load(x), builder.load(y)), x)
        for c in chains:
            e.store(builder.load(ys[c]), result, c)

    return types.void(a, b, out, types.int64, types.boolean), emit


@numba.njit(nogil=True)
def _burn(
    start: int, stop: int, a: np.ndarray, b: np.ndarray, out: np.ndarray, steps: int, dot: bool
) -> None:
    for share in range(start, stop):
        _repeat(a[share], b[share], out[share], steps, dot)
