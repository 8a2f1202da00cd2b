"""Objects in a mask: finding them, removing the small ones, and measuring them."""

import warnings

import numpy as np

from ..._core import backends, checks, dtypes, internal, reductions
from ..._core.tensor import SparseTensor
from ..._interface.types import Array, ArrayLike
from .. import _components
from ..sites import prune, reindex
from ._masks import foreground, one_channel, structuring_element


def label(x: SparseTensor, structure: ArrayLike | None = None) -> tuple[SparseTensor, int]:
    """Number the connected components of a mask, as `scipy.ndimage.label` does.

    Parameters
    ----------
    x : SparseTensor
        One channel, in which whatever is not zero is foreground.
    structure : array_like, optional
        Which neighbours touch: symmetric, and of size 3 on each of `x`'s axes. By default, those that share a
        face. `np.ones((3, 3, 3))` adds edges and corners.

    Returns
    -------
    labels : SparseTensor
        int32, on `x`'s grid, with 0 where `x` is 0. Labels run from 1 in sorted order of each component's
        first site, and go on counting through the batch.
    count : int
        The number of components.

    See Also
    --------
    regionprops, remove_small_objects
    sparsearr.label : The components of all the sites, whatever they hold.

    Examples
    --------
    >>> labels, count = sa.ndimage.label(sa.SparseTensor([[0], [1], [2], [3]], np.float32([5, 5, 0, 7])))
    >>> labels.features.ravel().tolist(), count
    ([1, 1, 0, 2], 2)
    """
    rows = foreground(one_channel(x, "x"))
    if structure is None:
        labels, count = _components.by_connectivity(x.grid, rows, 1)
    else:
        element = structuring_element(structure, x.ndim)
        if set(element.shape) != {3}:
            raise ValueError(f"structure must have shape {(3,) * x.ndim}, not {element.shape}")
        if (element != np.flip(element)).any():
            raise ValueError("structure must be symmetric about its centre; add its np.flip to it")
        labels, count = _components.by_structure(x.grid, rows, element)
    return internal.new_tensor(x.grid, labels.reshape(len(x), 1)), count


def remove_small_objects(x: SparseTensor, min_size: int, connectivity: int = 1) -> SparseTensor:
    """Drop the objects that have fewer than `min_size` sites.

    Parameters
    ----------
    x : SparseTensor
        One channel. As in scikit-image, integers are labels, and each is one object. In booleans and floats,
        the objects are the connected components of whatever is not zero.
    min_size : int
        The size of the smallest object that stays.
    connectivity : int
        In a mask, sites touch if they differ by one on at most this many axes.

    Returns
    -------
    SparseTensor
        The rows of `x` that are in the objects that stay, in their order.

    See Also
    --------
    label, binary_opening

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1], [5]], np.ones(3, bool))
    >>> sa.ndimage.remove_small_objects(x, 2).coords.ravel().tolist()
    [0, 1]
    """
    backend = backends.of(x=one_channel(x, "x"))
    arrays, min_size = backend.arrays, checks.integer(min_size, "min_size", 0, checks.INT64_MAX)
    connectivity = checks.integer(connectivity, "connectivity", 1, x.ndim)
    if x.dtype.kind in "iu":
        first, objects = _objects(x, "x")
        count = len(first)
        if len(set(checks.extremes(arrays.gather_rows(_signed(x), first), backend))) == 1 and (
            _components.by_connectivity(x.grid, foreground(x), x.ndim)[1] > count
        ):
            message = "x holds integers, so its one label is one object; if it is a mask, pass x != 0"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    else:
        labels, count = _components.by_connectivity(x.grid, foreground(x), connectivity)
        objects = arrays.apply(np.subtract, labels, 1)
    large = arrays.apply(np.greater_equal, backend.segments.bincount(objects, count), min_size)
    return prune(x, arrays.gather_rows(large, objects))


def regionprops(labels: SparseTensor, intensity: SparseTensor | ArrayLike | None = None) -> dict[str, Array]:
    """Measure each labelled region: its size, centroid, bounding box and intensity.

    Parameters
    ----------
    labels : SparseTensor
        One channel of integers, with 0 for background.
    intensity : SparseTensor or array_like, optional
        A tensor on any sites, which is 0 where absent. Or `(N,)` or `(N, C)`, on the rows of `labels`.

    Returns
    -------
    dict of ndarray
        With a row for each label of each batch entry, sorted by entry and then by label. As in scikit-image,
        lengths count sites, and site `c` is at position `c`.

        - `label`, `batch`: `(R,)`.
        - `area`: `(R,)` int64, the number of sites.
        - `centroid`: `(R, D)` float64.
        - `bbox`: `(R, 2 * D)` int64, the least coordinates and then one more than the greatest.
        - `intensity_sum`, `intensity_mean`, `intensity_min`, `intensity_max`: `(R,)` for one channel, else
          `(R, C)`. They are there only with `intensity`.

    See Also
    --------
    label
    sparsearr.segment_reduce : Other reductions by an index.

    Examples
    --------
    >>> labels = sa.SparseTensor([[0], [1], [5]], np.int32([1, 1, 2]))
    >>> table = sa.ndimage.regionprops(labels, np.float32([2, 4, 9]))
    >>> table["area"].tolist(), table["bbox"].tolist(), table["intensity_mean"].tolist()
    ([2, 1], [[0, 2], [5, 6]], [3.0, 9.0])
    """
    backend = backends.of(labels=one_channel(labels, "labels"), intensity=intensity)
    if labels.dtype.kind not in "iu":
        raise TypeError(f"labels must hold integers, not {labels.dtype}; make them with sa.ndimage.label")
    arrays, sites, (first, objects) = backend.arrays, internal.sites(labels.grid), _objects(labels, "labels")

    def reduce(values: Array, mode: str) -> Array:
        return reductions.by_index(backend, values, objects, len(first), mode)[0]

    coords = arrays.copy(sites[:, 1:], np.float64)
    corners = [reduce(coords, "min"), arrays.apply(np.add, reduce(coords, "max"), 1)]
    table = {
        "label": arrays.gather_rows(labels.features, first).reshape(len(first)),
        "batch": arrays.copy(arrays.gather_rows(sites, first)[:, 0]),
        "area": backend.segments.bincount(objects, len(first)),
        "centroid": reduce(coords, "mean"),
        "bbox": arrays.concatenate(corners, 1, np.int64),
    }
    if intensity is not None:
        if isinstance(intensity, SparseTensor):
            intensity = reindex(intensity, labels).features
        values = checks.features(intensity, "intensity", backend, len(labels))
        values = dtypes.widened(backend, values, values.dtype)  # a half type's sum would overflow
        for mode in "sum", "mean", "min", "max":
            result = reduce(values, mode)
            table[f"intensity_{mode}"] = result.reshape(len(first)) if values.shape[1] == 1 else result
    return table


def _signed(labels: SparseTensor) -> Array:
    """The labels as int32 or int64, in their order."""
    return reductions.sortable(internal.backend(labels), labels.features)


def _objects(labels: SparseTensor, name: str) -> tuple[Array, Array]:
    """The first row of each label of each batch entry, sorted, and each row's place among those or -1."""
    backend, values = internal.backend(labels), _signed(labels)
    if labels.dtype.kind == "i" and (least := checks.extremes(values, backend)[0]) < 0:
        raise ValueError(f"{name} holds the label {least}, but none may be negative; keep {name}[{name} > 0]")
    keys = backend.arrays.concatenate([internal.sites(labels.grid)[:, :1], values], 1, values.dtype)
    keep = backend.arrays.apply(np.not_equal, labels.features, 0).reshape(len(labels))
    return backend.sites.unique(keys, keep)[:2]
