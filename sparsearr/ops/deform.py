"""Deformable convolution: each tap reads the interpolated field at an offset of its own."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes, internal, memory
from .._core.backends import Pairs
from .._core.convolution import Convolution
from .._core.geometry import geometry
from .._core.grid import Grid
from .._core.tensor import SparseTensor, tensor
from .._interface.types import Array, ArrayLike, IntPerAxis
from ._corners import Points

# A sample's origin and gradients take about as much memory as this many channels.
_MIN_CHANNELS = 32


@differentiable("x", "offsets", "weight", "bias", "mask")
def deform_conv(
    x: SparseTensor,
    offsets: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    dilation: IntPerAxis = 1,
) -> tuple[SparseTensor, Backward]:
    """Deformable convolution on a tensor's own sites: each tap reads at a learned, fractional offset.

    At site `c[n]`, tap `j` reads `mask[n, j] * interpolate(x, c[n] + t[j] + offsets[n, j])`, where `t[j]` is
    the tap's offset in `conv`. So offsets of zero give a submanifold convolution, at a far higher cost.

    Parameters
    ----------
    x : SparseTensor
        `(N, Cin)` features on `D` axes.
    offsets : array_like
        `(N, K, D)`, in units of sites, for the `K` taps in the weight's C order. An offset that is not
        finite reads 0.
    weight : array_like
        `(*kernel_size, Cin, Cout)`.
    bias : array_like, optional
        `(Cout,)`.
    mask : array_like, optional
        The `(N, K)` modulation: a factor for each sample.
    dilation : int or sequence of int
        The distance between neighbouring taps before they move.

    Returns
    -------
    SparseTensor
        `Cout` channels on the grid of `x`. Float offsets and masks promote as weights do.

    See Also
    --------
    conv, interpolate
    ms_deform_attn : Deformable sampling of dense maps.

    Notes
    -----
    The pullback of `deform_conv.vjp` gives `(d_x, d_offsets, d_weight, d_bias, d_mask)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1]], np.float32([2, 4]))
    >>> offsets = np.float32([[[0.5]], [[0]]])
    >>> sa.deform_conv(x, offsets, np.ones((1, 1, 1), np.float32)).features.ravel().tolist()
    [3.0, 4.0]
    """
    backend = backends.of(x=tensor(x, "x"), offsets=offsets, weight=weight, bias=bias, mask=mask)
    weight = checks.array(weight, "weight", backend)
    if weight.ndim != x.ndim + 2 or weight.shape[-2] != x.features.shape[1] or not weight.size:
        raise ValueError(
            f"weight must have shape (*kernel_size, {x.features.shape[1]}, Cout), with {x.ndim} kernel axes "
            f"as x has, not {weight.shape}"
        )
    convolution = Convolution.checked(backend, x.features, weight, bias, 1, False)
    taps = geometry(x.ndim, weight.shape[:-2], 1, None, dilation, None).with_batch[1]
    offsets = checks.shaped(offsets, "offsets", backend, (len(x), len(taps), x.ndim))
    mask = None if mask is None else checks.shaped(mask, "mask", backend, (len(x), len(taps)))
    floats = [a for a in (offsets, mask) if a is not None and dtypes.is_float(a.dtype)]
    dtype = dtypes.of_result(x.features, weight, convolution.bias, *floats)
    deformed = _Deformed(
        convolution._replace(dtype=dtype), x.grid, backend.arrays.from_host(taps), offsets, mask
    )
    return internal.new_tensor(x.grid, deformed.forward()), deformed.backward


class _Chunk(NamedTuple):
    """Some sites, and a sample for each of their taps in turn.

    `by_tap` pairs each site with its samples' rows, and `by_site` with one row that holds them side by side.
    """

    sites: slice
    samples: slice
    points: Points
    factors: Array | None
    by_tap: Pairs
    by_site: Pairs | None


class _Deformed(NamedTuple):
    """One call's checked arguments. Samples are made a chunk at a time, and made again for the gradients."""

    convolution: Convolution
    grid: Grid
    taps: Array  # (K, 1 + D) int64
    offsets: Array
    mask: Array | None

    def forward(self) -> Array:
        backend, bias, dtype = self.convolution.backend, self.convolution.bias, self.convolution.dtype
        kernels, (values, weight) = backend.interpolation, self._operands()
        shape = len(values), weight.shape[2]
        memory.require_array(backend, shape, values.dtype, "use fewer sites or output channels")
        y = backend.arrays.empty(shape, values.dtype)
        for chunk in self._chunks(False):
            samples = backend.arrays.empty((len(chunk.points.positions), values.shape[1]), values.dtype)
            for part, _, _, rows, weights in chunk.points.corners(self.grid):
                if chunk.factors is not None:
                    kernels.modulate(rows, weights, chunk.factors[part], None)
                kernels.gather(rows, weights, values, samples[part])
            backend.conv.forward(chunk.by_tap, samples, weight, bias, 1, False, out=y[chunk.sites])
        return backend.arrays.astype(y, dtype)

    def backward(self, grad: Array, wrt: frozenset[str]) -> tuple[Array | None, ...]:
        convolution, arrays = self.convolution, self.convolution.backend.arrays
        values, weight = self._operands()
        arguments = {
            "x": convolution.features,
            "offsets": self.offsets,
            "weight": convolution.weight,
            "mask": self.mask,
        }
        wanted = {name: array for name, array in arguments.items() if name in wrt and array is not None}
        types = {name: dtypes.of_gradient(array.dtype, convolution.dtype) for name, array in wanted.items()}
        # Every chunk adds to the gradients of x and the weight, and fills its own rows of the others.
        gradients = {
            name: arrays.full(
                array.shape, 0, np.float64 if name in ("x", "weight") else dtypes.wide(types[name])
            )
            for name, array in wanted.items()
        }
        for chunk in self._chunks(bool(gradients.keys() - {"weight"})) if gradients else ():
            self._backward_chunk(
                chunk, values, weight, arrays.astype(grad[chunk.sites], values.dtype), gradients
            )
        if "weight" in types:
            types["weight"] = dtypes.wide(types["weight"])
        gradients = {name: arrays.astype(gradient, types[name]) for name, gradient in gradients.items()}
        if "bias" in wrt and convolution.bias is not None:
            gradients["bias"] = convolution.bias_gradient(grad, convolution.bias.dtype)
        return tuple(map(gradients.get, ("x", "offsets", "weight", "bias", "mask")))

    def _backward_chunk(
        self, chunk: _Chunk, values: Array, weight: Array, grad: Array, gradients: dict[str, Array]
    ) -> None:
        """Add one chunk's share to each of `gradients`."""
        backend, count = self.convolution.backend, len(chunk.points.positions)
        arrays, kernels = backend.arrays, backend.interpolation
        samples = arrays.empty((count * ("weight" in gradients), values.shape[1]), values.dtype)
        if chunk.by_site is not None:
            matrix = weight.reshape(1, math.prod(weight.shape[:2]), weight.shape[2])
            d_samples = backend.conv.forward(chunk.by_site, grad, matrix, None, 1, True)
            d_samples = d_samples.reshape(count, values.shape[1])
        for part, at, origins, rows, weights in chunk.points.corners(self.grid):
            d_weights = (
                kernels.weight_gradient(rows, values, d_samples[part])
                if gradients.keys() & {"offsets", "mask"}
                else None
            )
            if chunk.factors is not None:
                d_factors = kernels.modulate(rows, weights, chunk.factors[part], d_weights)
                if "mask" in gradients:
                    arrays.apply(
                        np.positive, d_factors, out=gradients["mask"].reshape(-1)[chunk.samples][part]
                    )
            if "offsets" in gradients and d_weights is not None:
                d_at = arrays.empty(at.shape, np.float64)
                kernels.position_gradient(rows, internal.sites(self.grid), at, origins, d_weights, d_at)
                target = gradients["offsets"].reshape(-1, at.shape[1])[chunk.samples][part]
                arrays.apply(np.positive, d_at, out=target)
            if "x" in gradients:
                kernels.scatter(rows, weights, d_samples[part], gradients["x"])
            if "weight" in gradients:
                kernels.gather(rows, weights, values, samples[part])
        if "weight" in gradients:
            sums = gradients["weight"].reshape(weight.shape)
            arrays.apply(np.add, sums, backend.conv.weight_gradient(chunk.by_tap, samples, grad, 1), out=sums)

    def _operands(self) -> tuple[Array, Array]:
        """The features and the `(K, Cin, Cout)` weight, in the type of the sums."""
        astype, wide = self.convolution.backend.arrays.astype, dtypes.wide(self.convolution.dtype)
        return astype(self.convolution.features, wide), astype(self.convolution.matrices(), wide)

    def _chunks(self, with_by_site: bool) -> Iterator[_Chunk]:
        """Their size follows from the shapes alone, so the thread count cannot change a sum's order."""
        backend, (taps, columns) = self.convolution.backend, self.taps.shape
        arrays, channels = backend.arrays, max(self.convolution.features.shape[1], _MIN_CHANNELS)
        step, maps = max(1, backend.interpolation.SAMPLES // (taps * channels)), {}

        def consecutive(rows: int, width: int) -> Pairs:
            if (rows, width) not in maps:
                maps[rows, width] = backend.maps.from_table(arrays.arange(rows * width).reshape(rows, width))
            return maps[rows, width]

        for start in range(0, len(self.grid), step):
            rows = min(step, len(self.grid) - start)
            sites, samples = slice(start, start + rows), slice(start * taps, (start + rows) * taps)
            centres = arrays.astype(internal.sites(self.grid)[sites], np.int64).reshape(rows, 1, columns)
            origins = arrays.apply(np.add, centres, self.taps).reshape(rows * taps, columns)
            points = Points(backend, self.offsets[sites].reshape(rows * taps, columns - 1), origins)
            factors = None if self.mask is None else arrays.astype(self.mask.reshape(-1)[samples], np.float64)
            by_site = consecutive(rows, 1) if with_by_site else None
            yield _Chunk(sites, samples, points, factors, consecutive(rows, taps), by_site)
