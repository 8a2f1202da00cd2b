"""Layers that do little arithmetic for each value, beside the rate at which `np.copyto` moves bytes.

Each runs on the scan's sites with 64 float32 channels. Its bytes are its input and its result, counted once,
though batch and instance norm must read their input twice. The norms have a weight and a bias, and find their
own statistics. Instance norm sees the scan cut into four batch entries. The depthwise convolution is 3x3x3,
with its map cached. Values are first compared with NumPy's and SciPy's.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

import sparsearr as sa

from ..harness import Options, Row, beside_copy, check
from ..workloads import tensor

CHANNELS = 64
ENTRIES = 4
TARGET = 0.5


def _random(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _input(options: Options) -> sa.SparseTensor:
    return tensor(options.scan.coords, _random(len(options.scan.coords), CHANNELS))


def _measure(
    name: str, options: Options, call: Callable[[], sa.SparseTensor], want: np.ndarray
) -> Iterator[Row]:
    check(name, call().features, want)
    return beside_copy(f"{name}, {CHANNELS} channels", options, call, 2 * call().features.nbytes, TARGET)


def activations(options: Options) -> Iterator[Row]:
    x = _input(options)
    references = {
        sa.relu: lambda v: np.maximum(v, 0),
        sa.leaky_relu: lambda v: np.maximum(v, 0.01 * v),
        sa.elu: lambda v: np.where(v > 0, v, np.expm1(v)),
        sa.gelu: lambda v: v * special.ndtr(v),
    }
    for function, reference in references.items():
        yield from _measure(function.__name__, options, functools.partial(function, x), reference(x.features))


def norms(options: Options) -> Iterator[Row]:
    whole, (weight, bias) = _input(options), _random(2, CHANNELS)
    x = sa.SparseTensor(whole.coords, whole.features, np.arange(len(whole)) * ENTRIES // len(whole))

    def unit(rows: np.ndarray, axis: int) -> np.ndarray:
        mean, var = (moment(rows, axis, np.float64, keepdims=True) for moment in (np.mean, np.var))
        return (rows - mean) / np.sqrt(var + 1e-5)

    references = {
        sa.batch_norm: lambda: unit(x.features, 0),
        sa.instance_norm: lambda: np.concatenate([unit(part.features, 0) for part in sa.unstack(x)]),
        sa.layer_norm: lambda: unit(x.features, 1),
    }
    for function, reference in references.items():
        call = functools.partial(function, x, weight, bias)
        yield from _measure(function.__name__, options, call, reference() * weight + bias)


def depthwise(options: Options) -> Iterator[Row]:
    x, weight = _input(options), _random(3, 3, 3, 1, CHANNELS)
    kmap, want = sa.kernel_map(x.grid, 3), np.zeros_like(x.features)
    for tap, factors in enumerate(weight.reshape(27, CHANNELS)):
        inputs, outputs = kmap.pairs(tap)
        want[outputs] += x.features[inputs] * factors
    yield from _measure("depthwise 3x3x3", options, lambda: sa.conv(x, weight, groups=CHANNELS), want)


PARTS = [activations, norms, depthwise]
