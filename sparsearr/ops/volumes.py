"""Between sparse tensors and dense arrays."""

from __future__ import annotations

import math

from .._autodiff.rules import Backward, differentiable
from .._autodiff.traced import TracedArray, rule_for, value_of
from .._core import backends, checks, frames, internal
from .._core.dense import densify
from .._core.tensor import SparseTensor, tensor
from .._interface.types import Array, ArrayLike


@rule_for(SparseTensor.todense)
@differentiable("x")
def todense(x: SparseTensor, channels_first: bool = False, *, fill: float = 0) -> tuple[Array, Backward]:
    """Convert a sparse tensor to a dense array.

    Parameters
    ----------
    x : SparseTensor
        It needs a `spatial_shape`.
    channels_first : bool
        Whether the shape is `(B, C, *spatial_shape)`, and not `(B, *spatial_shape, C)`.
    fill : float
        The value at absent sites, such as `np.nan`. A float makes integer features float64.

    Returns
    -------
    ndarray
        With a batch axis and a channel axis, even where there is one of each.

    See Also
    --------
    from_dense, to_coo

    Notes
    -----
    The pullback of `todense.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[1]], np.float32([5]), spatial_shape=3)
    >>> sa.todense(x, fill=np.nan)[0, :, 0].tolist()
    [nan, 5.0, nan]
    """
    dense, positions = densify(tensor(x, "x").grid, x.features, channels_first, fill)
    arrays, channels, last = internal.backend(x).arrays, x.features.shape[1], x.ndim + 1

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array]:
        if channels_first:
            grad = arrays.copy(grad.transpose(0, *range(2, last + 1), 1))
        return (arrays.gather_rows(grad.reshape(grad.size // channels, channels), positions),)

    return dense, backward


def from_dense(array: ArrayLike, *, ndim: int | None = None) -> SparseTensor:
    """Convert a dense array to a sparse tensor, with a site wherever some channel is not zero.

    For a bare volume or image, pass `ndim=array.ndim`. Without that, the first axis is taken for the batch
    and the last for the channels.

    Parameters
    ----------
    array : array_like
        `(B, *spatial_shape, C)`, or with `ndim=array.ndim` just `spatial_shape`.
    ndim : int, optional
        The number of spatial axes: `array.ndim - 2` by default.

    Returns
    -------
    SparseTensor
        Sorted and bounded.

    See Also
    --------
    todense, from_coo

    Notes
    -----
    `sa.vjp` differentiates through it. The sites count as constants, so an absent one's gradient is 0.

    Examples
    --------
    >>> image = np.float32([[0, 2], [3, 0]])
    >>> sa.from_dense(image, ndim=image.ndim).coords.tolist()
    [[0, 1], [1, 0]]
    >>> sa.from_dense(np.ones((2, 4, 4, 3), np.float32))
    <SparseTensor: 3 float32 channels, 32 sites, shape (4, 4), batch_size=2, cpu>
    """
    backend = backends.of(array=array)
    given, array = array, checks.array(value_of(array), "array", backend)
    ndim = array.ndim - 2 if ndim is None else checks.integer(ndim, "ndim", 1, checks.MAX_AXES)
    if ndim == array.ndim:
        array = array.reshape(1, *array.shape, 1)
    if ndim < 1 or ndim != array.ndim - 2 or not (array.shape[0] and array.shape[-1]):
        raise ValueError(
            f"array must have shape (batch, *spatial_shape, channels), not {array.shape}; "
            "for a bare volume of scalars, pass ndim=array.ndim"
        )
    shape = array.shape[:-1]
    frame = frames.frame(checks.axes(ndim, "array"), shape[1:], shape[0], 1.0, 0.0)
    rows = array.reshape(math.prod(shape), array.shape[-1])
    positions = backend.arrays.nonzero(rows)
    checks.integer(len(positions), "the number of sites", 0)
    sites = backend.sites.unravel(positions, shape)
    grid = internal.new_grid(
        backend, sites, backend.sites.bounds(sites), frame, backend.arrays.arange(len(sites))
    )
    if isinstance(given, TracedArray):
        return SparseTensor(grid, given.reshape(rows.shape)[positions])
    return internal.new_tensor(grid, backend.arrays.gather_rows(rows, positions))
