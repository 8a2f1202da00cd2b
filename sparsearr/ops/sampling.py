"""Deformable sampling: bilinear reads from pyramids of dense maps, at learned positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes, memory
from .._core.backends import Backend
from .._interface.types import Array, ArrayLike

_BYTES_PER_SAMPLE = 48  # its cell, its place in a sort and its gradients


@differentiable("mlvl_feats", "sampling_locations", "scale_weights")
def msmv_sampling(
    mlvl_feats: Sequence[ArrayLike], sampling_locations: ArrayLike, scale_weights: ArrayLike
) -> tuple[Array, Backward]:
    """SparseBEV's multi-scale, multi-view sampling: bilinear reads of camera feature pyramids at points.

    Pixels outside a map, and views that do not exist, count as 0.

    Parameters
    ----------
    mlvl_feats : list of array_like
        `L` levels, each `(B, N, H, W, C)` for `N` views, with an `H` and `W` of its own.
    sampling_locations : array_like
        `(B, Q, P, 3)`, holding `(x, y, z)` for `P` points of `Q` queries. In `x` and `y`, 0 and 1 are the
        centres of the outermost pixels, as with `align_corners=True`. A point reads the one view nearest to
        `z * (N - 1)`, with halves rounded away from zero.
    scale_weights : array_like
        `(B, Q, P, L)`. They are used as given, with no softmax.

    Returns
    -------
    ndarray
        `(B, Q, C, P)`: each point's weighted sum over the levels.

    See Also
    --------
    ms_deform_attn, interpolate

    Notes
    -----
    The pullback of `msmv_sampling.vjp` gives `(d_mlvl_feats, d_sampling_locations, d_scale_weights)`. The
    first is a list, and the gradient of `z` is 0.

    Examples
    --------
    >>> level = np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2, 1)  # two views of 2 x 2 pixels
    >>> points = np.float32([[[[0.5, 0, 0], [1, 1, 1]]]])
    >>> sa.msmv_sampling([level], points, np.ones((1, 1, 2, 1), np.float32)).ravel().tolist()
    [0.5, 7.0]
    """
    if not isinstance(mlvl_feats, list | tuple):
        raise TypeError(
            f"mlvl_feats must be a list with an array for each level, not {type(mlvl_feats).__name__}"
        )
    if not mlvl_feats:
        raise ValueError("mlvl_feats must hold at least one level")
    named = {f"mlvl_feats[{i}]": level for i, level in enumerate(mlvl_feats)}
    backend = backends.of(**named, sampling_locations=sampling_locations, scale_weights=scale_weights)
    feats = [_array(level, name, backend, "B N H W C") for name, level in named.items()]
    batch, views, _, _, channels = feats[0].shape
    for name, level in zip(named, feats, strict=True):
        _array(level, name, backend, "B N H W C", B=batch, N=views, C=channels)
    locations = _array(sampling_locations, "sampling_locations", backend, "B Q P 3", B=batch)
    shape = *locations.shape[:3], len(feats)
    weights = checks.shaped(scale_weights, "scale_weights", backend, shape)

    levels = [(h, w, 0, views * h * w, h * w, 1) for h, w in (level.shape[2:4] for level in feats)]
    pyramid = _Pyramid(feats, levels, views, by_view=True)
    result, sample_backward = _sample(backend, pyramid, (*shape, 1), locations, weights)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Any, ...]:
        return sample_backward(grad, "mlvl_feats" in wrt, bool(wrt - {"mlvl_feats"}))

    return result.reshape(*shape[:2], channels, shape[2]), backward


@differentiable("value", "sampling_locations", "attention_weights")
def ms_deform_attn(
    value: ArrayLike,
    sampling_locations: ArrayLike,
    attention_weights: ArrayLike,
    *,
    spatial_shapes: ArrayLike,
) -> tuple[Array, Backward]:
    """Deformable DETR's multi-scale deformable attention: weighted sums of bilinear samples of a pyramid.

    Pixels outside a map count as 0.

    Parameters
    ----------
    value : array_like
        `(B, S, M, C)`, for `M` heads. The `S` pixels are those of each level in turn, row by row.
    sampling_locations : array_like
        `(B, Q, M, L, P, 2)`, holding `(x, y)` for `Q` queries, `L` levels and `P` points. 0 and 1 are the
        outer edges of a map, as with `align_corners=False`.
    attention_weights : array_like
        `(B, Q, M, L, P)`. They are used as given, with no softmax.
    spatial_shapes : array_like
        The `(L, 2)` integer `(H, W)` of the levels, whose areas add up to `S`.

    Returns
    -------
    ndarray
        `(B, Q, M * C)`: each head's weighted sum over levels and points.

    See Also
    --------
    msmv_sampling, deform_conv

    Notes
    -----
    The pullback of `ms_deform_attn.vjp` gives `(d_value, d_sampling_locations, d_attention_weights)`.

    Examples
    --------
    >>> value = np.float32([1, 3, 10]).reshape(1, 3, 1, 1)  # levels of 1 x 2 and 1 x 1 pixels
    >>> centres = np.full((1, 1, 1, 2, 1, 2), 0.5, np.float32)
    >>> weights = np.full((1, 1, 1, 2, 1), 0.5, np.float32)
    >>> sa.ms_deform_attn(value, centres, weights, spatial_shapes=[(1, 2), (1, 1)]).tolist()
    [[[6.0]]]
    """
    backend = backends.of(
        value=value, sampling_locations=sampling_locations, attention_weights=attention_weights
    )
    value, sides = _array(value, "value", backend, "B S M C"), _sides(spatial_shapes)
    batch, pixels, heads, channels = value.shape
    levels, start = [], 0
    for h, w in sides:
        levels.append((h, w, start * heads, pixels * heads, 1, heads))
        start += h * w
    if start != pixels:
        raise ValueError(f"spatial_shapes has {start:,} pixels in all, but value has {pixels:,} on axis 1")
    locations = _array(
        sampling_locations, "sampling_locations", backend, "B Q M L P 2", B=batch, M=heads, L=len(sides)
    )
    weights = checks.shaped(attention_weights, "attention_weights", backend, locations.shape[:-1])
    pyramid = _Pyramid([value], levels, heads, by_view=False)
    result, sample_backward = _sample(backend, pyramid, weights.shape, locations, weights)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Any, ...]:
        d_value, *others = sample_backward(grad, "value" in wrt, bool(wrt - {"value"}))
        return d_value and d_value[0], *others

    return result.reshape(*weights.shape[:2], heads * channels), backward


class _Pyramid(NamedTuple):
    """One array for each level if `by_view`, else one for all. `cpu/sampling.py` defines the rest."""

    features: list[Array]
    levels: list[Any]
    slots: int
    by_view: bool


def _sample(
    backend: Backend, pyramid: _Pyramid, shape: tuple[int, ...], locations: Array, weights: Array
) -> tuple[Array, Any]:
    """The sums of samples of this `(B, Q, G, L, K)`, and their backward function."""
    arrays, kernels, (features, levels, slots, by_view) = backend.arrays, backend.sampling, pyramid
    floats = [array.dtype for array in (locations, weights) if dtypes.is_float(array.dtype)]
    dtype = dtypes.promote(dtypes.common(*[array.dtype for array in features]), *floats)
    wide, channels = dtypes.wide(dtype), features[0].shape[-1]
    _require_memory(backend, pyramid, shape, wide.itemsize)

    maps = [arrays.astype(array, dtype).reshape(math.prod(array.shape[:-1]), channels) for array in features]
    views = _views(backend, locations, slots, wide) if by_view else None
    cells = kernels.locate(
        maps, np.array(levels, np.int64), shape, slots, arrays.astype(locations, wide), views
    )
    factors = arrays.astype(weights, wide)
    result = kernels.gather(cells, factors, by_view)
    rows = result.shape

    def as_gradient_of(gradient: Array, argument: Array) -> Array:
        return arrays.astype(gradient, dtypes.of_gradient(argument.dtype, dtype)).reshape(argument.shape)

    def sample_backward(grad: Array, for_features: bool, for_others: bool) -> tuple[Any, ...]:
        grad, d_features = kernels.by_group(grad.reshape(rows), by_view), None
        others: list[Array | None] = [None, None]
        if for_features:
            d_features = list(map(as_gradient_of, kernels.scatter(cells, factors, grad), features))
        if for_others:
            others = list(
                map(as_gradient_of, kernels.sample_gradients(cells, factors, grad), (locations, weights))
            )
        return d_features, *others

    return result, sample_backward


def _views(backend: Backend, locations: Array, count: int, dtype: np.dtype) -> Array:
    """`z * (N - 1)`. It is rounded to the locations' own type, so that other arguments cannot move a tie."""
    arrays, own = backend.arrays, dtypes.of_gradient(locations.dtype, dtype)
    z = arrays.astype(locations, dtypes.wide(own)).reshape(locations.size // 3, 3)[:, 2]
    return arrays.astype(arrays.astype(arrays.apply(np.multiply, z, float(count - 1)), own), dtype)


def _require_memory(backend: Backend, pyramid: _Pyramid, shape: tuple[int, ...], itemsize: int) -> None:
    groups, samples = math.prod(shape[:3]), math.prod(shape)
    cells = max(1, shape[0] * pyramid.slots) * sum((h + 1) * (w + 1) for h, w, *_ in pyramid.levels)
    for count, what in (max(groups, samples), "samples"), (cells, "pixels with their borders"):
        if count > checks.INT32_MAX:
            raise ValueError(f"there are {count:,} {what}, and the limit is {checks.INT32_MAX:,}")
    size = groups * pyramid.features[0].shape[-1] * itemsize + samples * _BYTES_PER_SAMPLE
    memory.require(backend, size, f"the result for {shape[1]:,} queries", "sample fewer queries at a time")


def _array(value: ArrayLike, name: str, backend: Backend, axes: str, **known: int) -> Array:
    """An array with these axes, each a number or a name. Names in `known` have that size."""
    result, names = checks.array(value, name, backend), axes.split()
    sizes = [int(axis) if axis.isdecimal() else known.get(axis) for axis in names]
    if result.ndim != len(names) or any(n not in (None, m) for n, m in zip(sizes, result.shape, strict=True)):
        wanted = ", ".join(f"{axis}={known[axis]}" if axis in known else axis for axis in names)
        raise ValueError(f"{name} must have shape ({wanted}), not {result.shape}")
    return result


def _sides(spatial_shapes: ArrayLike) -> list[list[int]]:
    """The levels' heights and widths, from any device."""
    backend = backends.of(spatial_shapes=spatial_shapes)
    sides = backend.arrays.to_host(checks.integers(spatial_shapes, "spatial_shapes", backend))
    if sides.ndim != 2 or sides.shape[1] != 2 or not len(sides):
        raise ValueError(
            f"spatial_shapes must hold (H, W) for one or more levels, not be of shape {sides.shape}"
        )
    if sides.min() < 0:
        raise ValueError(f"spatial_shapes must not be negative, but holds {sides.min()}")
    return sides.tolist()
