"""Dense convolution on the CPU in float32, beside PyTorch's.

Every layer has a 3x3 or 3x3x3 kernel, a padding of 1, a bias and 64 channels in and out. `volumes` is one
volume of 32 x 32 x 32, and `images` is eight of 56 x 56. Our time includes making the maps and packing the
weights. Beside our channels last, PyTorch runs in both of its memory formats, and the faster counts. Beside
our channels first, it gets the same arrays. Backward is the gradients of the data, the weight and the bias.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import sparsearr as sa
from sparsearr.cpu.arrays import copy

from ..harness import Options, Row, check, compare

_TORCH = "PyTorch"
_CHANNELS = 64


def volumes(options: Options) -> Iterator[Row]:
    return _layer("conv3d 32^3", options, 1, (32, 32, 32), target=0.9)


def images(options: Options) -> Iterator[Row]:
    return _layer("conv2d 8 x 56^2", options, 8, (56, 56), target=None)


def _layer(name: str, options: Options, batch: int, size: tuple[int, ...], target: Any) -> Iterator[Row]:
    rng, ndim = np.random.default_rng(0), len(size)
    # Copies start on a cache line, as an earlier layer's output does in both libraries.
    x, grad = map(copy, rng.standard_normal((2, batch, _CHANNELS, *size), np.float32))
    weight = rng.standard_normal((_CHANNELS, _CHANNELS, *[3] * ndim), np.float32)
    bias = rng.standard_normal(_CHANNELS, np.float32)
    x_last, grad_last = (copy(np.moveaxis(array, 1, -1)) for array in (x, grad))
    weight_last = copy(np.moveaxis(weight, (0, 1), (-1, -2)))
    formats = torch.contiguous_format, torch.channels_last_3d if ndim == 3 else torch.channels_last
    forwards, backwards = zip(*(_torch(form, x, weight, bias, grad) for form in formats), strict=True)

    y, pullback = sa.dense.conv.vjp(x_last, weight_last, bias, padding=1, channels_last=True)
    d_x, d_weight, d_bias = pullback(grad_last)
    ours = np.moveaxis(d_x, -1, 1), np.moveaxis(d_weight, (-1, -2), (0, 1)), d_bias
    for forward, backward in zip(forwards, backwards, strict=True):
        check(f"{name}, channels last", np.moveaxis(y, -1, 1), forward().numpy())
        check(f"{name}, channels first", sa.dense.conv(x, weight, bias, padding=1), forward().numpy())
        for index, (got, want) in enumerate(zip(ours, backward(), strict=True)):
            check(f"{name}, gradient {index}", got, want.numpy())

    def last() -> np.ndarray:
        return sa.dense.conv(x_last, weight_last, bias, padding=1, channels_last=True)

    def first() -> np.ndarray:
        return sa.dense.conv(x, weight, bias, padding=1)

    yield from _beside_best(f"{name}, channels last, forward", options, last, forwards, target)
    yield from _beside_best(
        f"{name}, channels last, backward", options, lambda: pullback(grad_last), backwards
    )
    yield from _beside_best(f"{name}, channels first, forward", options, first, forwards[:1])


def _torch(form: Any, *arrays: np.ndarray) -> tuple[Callable, Callable]:
    """PyTorch's forward and backward, on its own copies in one memory format."""
    x, weight, bias, grad = (
        torch.tensor(array).contiguous(memory_format=form if array.ndim > 1 else torch.contiguous_format)
        for array in arrays
    )
    conv = torch.nn.functional.conv3d if x.ndim == 5 else torch.nn.functional.conv2d
    leaves = [tensor.detach().requires_grad_() for tensor in (x, weight, bias)]
    y = conv(*leaves, padding=1)
    return (
        lambda: conv(x, weight, bias, padding=1),
        lambda: torch.autograd.grad(y, leaves, grad, retain_graph=True),
    )


def _beside_best(
    name: str, options: Options, ours: Callable, theirs: Any, target: Any = None
) -> Iterator[Row]:
    rows = compare(name, options, ours, {str(i): call for i, call in enumerate(theirs)})
    best = min(rows, key=lambda row: row.theirs)
    yield Row(name, 1, best.ours, _TORCH, best.theirs, target)


PARTS = [volumes, images]
