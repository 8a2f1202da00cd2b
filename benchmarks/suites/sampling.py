"""Deformable sampling on the CPU in float32, beside the same sums built on PyTorch's `grid_sample`.

`msmv` is SparseBEV's size for a batch of 8: six views, four levels from 64 x 176 down, 64 channels, and 900
queries of 4 points. `attention` is Deformable DETR's decoder for a batch of 2: four levels from 100 x 150
down, 8 heads of 32 channels, and 900 queries of 4 points a level. Positions and views are uniformly random.

PyTorch's maps are laid out for it beforehand, untimed, in both of its memory formats, and the faster counts.
For `msmv` the views are stacked into one tall image, with a row of zeros between them, so that one 2-D
`grid_sample` serves each level. Backward is the gradients of the features, the positions and the weights.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import grid_sample, pad

import sparsearr as sa
from sparsearr.cpu.arrays import copy

from ..harness import Options, Row, check, compare

_TORCH = "PyTorch"
_FORMATS = torch.contiguous_format, torch.channels_last
_QUERIES, _POINTS = 900, 4
# A position within rounding of a cell's edge may get the slope of either side.
_SLOPE_TOLERANCE = 3e-2


def msmv(options: Options) -> Iterator[Row]:
    rng, batch, views, channels = np.random.default_rng(0), 8, 6, 64
    sides = [(64 >> level, 176 >> level) for level in range(4)]
    feats = [copy(rng.standard_normal((batch, views, *side, channels), np.float32)) for side in sides]
    locations = rng.random((batch, _QUERIES, _POINTS, 3), np.float32)
    locations[..., 2] = rng.integers(0, views, locations.shape[:3]) / (views - 1)
    weights = rng.random((batch, _QUERIES, _POINTS, len(sides)), np.float32)

    def images(levels: Sequence[np.ndarray]) -> list[torch.Tensor]:
        spaced = [pad(torch.from_numpy(level), (0, 0, 0, 0, 0, 1)) for level in levels]
        return [level.flatten(1, 2)[:, :-1].permute(0, 3, 1, 2) for level in spaced]

    def theirs(at: torch.Tensor, factors: torch.Tensor, *levels: torch.Tensor) -> torch.Tensor:
        x, y, view, total = 2 * at[..., 0] - 1, at[..., 1], (at[..., 2].detach() * (views - 1)).round(), None
        for image, factor, (h, _) in zip(levels, factors.unbind(-1), sides, strict=True):
            row = (view * (h + 1) + y * (h - 1)) * (2 / (image.shape[2] - 1)) - 1
            sampled = grid_sample(image, torch.stack([x, row], -1), align_corners=True)
            total = sampled * factor[:, None] if total is None else total.addcmul_(sampled, factor[:, None])
        return total.permute(0, 2, 1, 3)

    return _beside(options, sa.msmv_sampling, (feats, locations, weights), {}, images, theirs, (3, 5))


def attention(options: Options) -> Iterator[Row]:
    rng, batch, heads, channels = np.random.default_rng(0), 2, 8, 32
    sides = [(100, 150), (50, 75), (25, 38), (13, 19)]
    sizes, shape = [h * w for h, w in sides], (batch, _QUERIES, heads, len(sides), _POINTS)
    value = copy(rng.standard_normal((batch, sum(sizes), heads, channels), np.float32))
    arguments = value, rng.random((*shape, 2), np.float32), rng.random(shape, np.float32)

    def images(pixels: np.ndarray) -> list[torch.Tensor]:
        levels = torch.from_numpy(pixels).permute(0, 2, 3, 1).flatten(0, 1).split(sizes, -1)
        return [level.unflatten(-1, side) for level, side in zip(levels, sides, strict=True)]

    def theirs(at: torch.Tensor, factors: torch.Tensor, *levels: torch.Tensor) -> torch.Tensor:
        # With the points before the queries, their sum runs over whole rows.
        grids = (2 * at - 1).permute(3, 0, 2, 4, 1, 5).flatten(1, 2).contiguous()
        factors, total = factors.permute(3, 0, 2, 4, 1).flatten(1, 2).contiguous(), None
        for image, grid, factor in zip(levels, grids, factors, strict=True):
            sampled = grid_sample(image, grid, align_corners=False)
            total = sampled * factor[:, None] if total is None else total.addcmul_(sampled, factor[:, None])
        return total.sum(2).view(batch, heads * channels, _QUERIES).transpose(1, 2)

    return _beside(options, sa.ms_deform_attn, arguments, {"spatial_shapes": sides}, images, theirs, (5, 4))


def _beside(
    options: Options,
    ours: Any,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    images: Callable,
    theirs: Callable,
    targets: tuple[int, int],
) -> Iterator[Row]:
    """`images` lays features out as `theirs(locations, weights, *images)` takes them."""
    name, (result, pullback) = ours.__name__, ours.vjp(*arguments, **keywords)
    grad = copy(np.random.default_rng(1).standard_normal(result.shape, np.float32))
    forwards, backwards = zip(
        *(_torch(form, arguments, images, theirs, grad) for form in _FORMATS), strict=True
    )
    d_features, d_locations, d_weights = pullback(grad)
    for forward, backward in zip(forwards, backwards, strict=True):
        check(name, result, forward().numpy())
        their_locations, their_weights, *their_images = backward()
        check(f"{name}, gradient of the positions", d_locations, their_locations.numpy(), _SLOPE_TOLERANCE)
        check(f"{name}, gradient of the weights", d_weights, their_weights.numpy())
        for got, want in zip(images(d_features), their_images, strict=True):
            check(f"{name}, gradient of the features", got.numpy(), want.numpy())
    del d_features, their_images, got, want

    calls = lambda: ours(*arguments, **keywords), lambda: pullback(grad)
    for way, call, peers, target in zip(
        ("forward", "backward"), calls, (forwards, backwards), targets, strict=True
    ):
        rows = compare(name, options, call, {str(i): peer for i, peer in enumerate(peers)})
        best = min(rows, key=lambda row: row.theirs)
        yield Row(f"{name}, {way}", 1, best.ours, _TORCH, best.theirs, target)


def _torch(
    form: Any, arguments: tuple[Any, ...], images: Callable, theirs: Callable, grad: np.ndarray
) -> tuple[Callable, Callable]:
    """PyTorch's forward and backward, on its own copies in one memory format."""
    tensors = [torch.tensor(array) for array in arguments[1:]]
    tensors += [image.clone(memory_format=form) for image in images(arguments[0])]
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    result = theirs(*leaves)
    seed = torch.empty_like(result).copy_(torch.from_numpy(grad))
    return lambda: theirs(*tensors), lambda: torch.autograd.grad(result, leaves, seed, retain_graph=True)


PARTS = [msmv, attention]
