"""Features on a grid."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from .._interface.types import Array, ArrayLike
from . import backends, checks, dtypes, frames, indexing, memory, numpy_functions, reductions
from .backends import Backend
from .convolution import pointwise
from .dense import densify
from .grid import Grid, require_same_sites, site_rows
from .tracing import Traced, require_plain


class SparseTensor(NDArrayOperatorsMixin):
    """A sparse tensor: a `grid` of occupied voxels, and a row of `features` for each.

    To NumPy, a tensor is its `(N, C)` features. Operators, ufuncs, `np.where`, `np.clip` and indexing give a
    new tensor, and reductions run over the stored rows. Absent sites stay absent, and two tensors combine
    only if they hold the same sites in the same order. Space has named functions, such as `crop`.

    Parameters
    ----------
    coords : array_like or Grid
        `(N, D)` integer coordinates with no batch column, or a grid to share.
    features : array_like
        `(N, C)`, or `(N,)` for one channel. A contiguous array is not copied.
    batch : array_like, optional
        The `(N,)` batch entry of each site: all 0 by default.
    duplicates : {"error", "sum", "mean", "max", "first"}
        What to do with a repeated site. Merged rows keep the order of first appearance.
    **grid_options
        `spatial_shape`, `batch_size`, `voxel_size` and `origin`, as in `Grid`.

    See Also
    --------
    voxelize, from_dense, from_coo : Make one from points, a volume or a sparse array.

    Examples
    --------
    >>> x = sa.SparseTensor([[0, 0], [2, 1]], np.float32([[1, 2], [3, 4]]))
    >>> x
    <SparseTensor: 2 float32 channels, 2 sites, 2-D unbounded, cpu>
    >>> y = (10 * x)[x.max(axis=1) > 2]
    >>> y.coords.tolist(), y.features.tolist()
    ([[2, 1]], [[30.0, 40.0]])
    """

    __slots__ = ("_features", "_grid")

    def __init__(
        self,
        coords: Grid | ArrayLike,
        features: ArrayLike,
        batch: ArrayLike | None = None,
        *,
        duplicates: Literal["error", "sum", "mean", "max", "first"] = "error",
        **grid_options: Any,
    ) -> None:
        checks.choice(duplicates, "duplicates", ("error", "sum", "mean", "max", "first"))
        backend = backends.of(coords=coords, features=features, batch=batch)
        if isinstance(coords, Grid):
            if batch is not None or grid_options:
                raise TypeError("a Grid has its own batch and options; change those with grid.replace()")
            grid = coords
        elif duplicates == "error":
            grid = Grid(checks.integers(coords, "coords", backend), batch, **grid_options)
        else:
            grid, index = _merge(backend, site_rows(coords, batch, backend), **grid_options)
            if isinstance(features, Traced):
                features = features._merged(index, len(grid), duplicates)
            else:
                features = checks.features(features, "features", backend, len(index))
                features, _ = reductions.by_index(backend, features, index, len(grid), duplicates)
        if isinstance(features, Traced):
            features._become_features(self, grid)
        else:
            self._grid, self._features = grid, checks.features(features, "features", backend, len(grid))

    @classmethod
    def _of(cls, grid: Grid, features: Array) -> SparseTensor:
        """A tensor from trusted features."""
        tensor = object.__new__(cls)
        tensor._grid, tensor._features = grid, features
        return tensor

    @property
    def grid(self) -> Grid:
        """The sites, which tensors may share."""
        return self._grid

    @property
    def features(self) -> Array:
        """The `(N, C)` array itself, not a copy."""
        return self._features

    @property
    def dtype(self) -> np.dtype:
        """The type of the features."""
        return self._features.dtype

    @property
    def shape(self) -> tuple[int, int]:
        """`(N, C)`, the shape of the features. The volume's is `spatial_shape`."""
        return self._features.shape

    @property
    def _backend(self) -> Backend:
        return self._grid._backend

    coords = property(lambda self: self._grid.coords, doc=Grid.coords.__doc__)
    batch = property(lambda self: self._grid.batch, doc=Grid.batch.__doc__)
    spatial_shape = property(lambda self: self._grid.spatial_shape, doc=Grid.spatial_shape.__doc__)
    batch_size = property(lambda self: self._grid.batch_size, doc=Grid.batch_size.__doc__)
    voxel_size = property(lambda self: self._grid.voxel_size, doc=Grid.voxel_size.__doc__)
    origin = property(lambda self: self._grid.origin, doc=Grid.origin.__doc__)
    ndim = property(lambda self: self._grid.ndim, doc=Grid.ndim.__doc__)
    device = property(lambda self: self._grid.device, doc=Grid.device.__doc__)
    lookup = property(lambda self: self._grid.lookup, doc=Grid.lookup.__doc__)
    centers = property(lambda self: self._grid.centers, doc=Grid.centers.__doc__)
    to_lattice = property(lambda self: self._grid.to_lattice, doc=Grid.to_lattice.__doc__)

    def __len__(self) -> int:
        return len(self._grid)

    __iter__ = None  # or Python would iterate by indexing

    def __getitem__(self, key: Any) -> SparseTensor:
        """`x[rows]` or `x[rows, channels]`: a new tensor on those rows, in the order chosen.

        Rows are a boolean mask (or a tensor that holds one), a slice or distinct indices. Channels are a
        number, a slice, a mask or indices, and are chosen independently of the rows.
        """
        rows, channels = indexing.split_key(key)
        backend, grid, features = self._backend, self._grid, self._features
        if isinstance(rows, SparseTensor):
            backends.of(x=self, rows=rows)
            require_same_sites(grid, rows._grid, "a tensor and its mask")
            rows = rows._features
        if rows is not None:
            grid, chosen = indexing.select_rows(grid, rows)
            features = backend.arrays.gather_rows(features, chosen)
        if channels is not None:
            chosen = indexing.select_channels(backend, channels, self.shape[1])
            if not isinstance(rows, slice | None) and len(grid) == len(chosen) > self.shape[1]:
                indexing.warn_of_pairs(len(chosen))
            features = indexing.gather_columns(backend, features, chosen)
        return self.copy() if features is self._features else SparseTensor._of(grid, features)

    def copy(self) -> SparseTensor:
        """A copy of the features, on the same grid.

        Examples
        --------
        >>> x = sa.SparseTensor([[0]], np.float32([1]))
        >>> x.copy().features[0] = 7
        >>> x.features.tolist()
        [[1.0]]
        """
        return self.astype(self.dtype)

    def sum(self, axis: int | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Any:
        """The sum of the stored features. Absent sites do not count.

        Parameters
        ----------
        axis : {None, 0, 1}
            Over everything, over the rows, or over each row's channels.
        dtype : dtype, optional
            The type to add in. By default floats are added in float64, and the result has their own type.
        keepdims : bool
            Whether the result of `axis=None` or `axis=0` keeps two axes.

        Returns
        -------
        scalar, ndarray or SparseTensor
            A number, a `(C,)` array, or with `axis=1` a tensor of one channel.

        See Also
        --------
        global_pool : A row for each batch entry.

        Examples
        --------
        >>> x = sa.SparseTensor([[0], [5]], np.float32([[1, 2], [3, 4]]))
        >>> x.sum(0).tolist(), x.sum(1).features.tolist()
        ([4.0, 6.0], [[3.0], [7.0]])
        """
        return numpy_functions.reduce(np.sum, self, axis, dtype, keepdims=keepdims)

    def mean(self, axis: int | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Any:
        """The mean of the stored features. Absent sites do not count.

        Parameters
        ----------
        axis : {None, 0, 1}
            Over everything, over the rows, or over each row's channels.
        dtype : dtype, optional
            The type to add in. By default floats are added in float64, and the result has their own type.
        keepdims : bool
            Whether the result of `axis=None` or `axis=0` keeps two axes.

        Returns
        -------
        scalar, ndarray or SparseTensor
            A number, a `(C,)` array, or with `axis=1` a tensor of one channel.

        See Also
        --------
        global_pool : A row for each batch entry.

        Examples
        --------
        >>> x = sa.SparseTensor([[0], [5]], np.float32([[1, 2], [3, 4]]))
        >>> x.mean(0).tolist(), x.mean(1).features.tolist()
        ([2.0, 3.0], [[1.5], [3.5]])
        """
        return numpy_functions.reduce(np.mean, self, axis, dtype, keepdims=keepdims)

    def min(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        """The minimum of the stored features. Absent sites do not count.

        Parameters
        ----------
        axis : {None, 0, 1}
            Over everything, over the rows, or over each row's channels.
        keepdims : bool
            Whether the result of `axis=None` or `axis=0` keeps two axes.

        Returns
        -------
        scalar, ndarray or SparseTensor
            A number, a `(C,)` array, or with `axis=1` a tensor of one channel.

        See Also
        --------
        global_pool : A row for each batch entry.

        Examples
        --------
        >>> x = sa.SparseTensor([[0], [5]], np.float32([[1, 2], [3, 4]]))
        >>> x.min(0).tolist(), x.min(1).features.tolist()
        ([1.0, 2.0], [[1.0], [3.0]])
        """
        return numpy_functions.reduce(np.min, self, axis, keepdims=keepdims)

    def max(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        """The maximum of the stored features. Absent sites do not count.

        Parameters
        ----------
        axis : {None, 0, 1}
            Over everything, over the rows, or over each row's channels.
        keepdims : bool
            Whether the result of `axis=None` or `axis=0` keeps two axes.

        Returns
        -------
        scalar, ndarray or SparseTensor
            A number, a `(C,)` array, or with `axis=1` a tensor of one channel.

        See Also
        --------
        global_pool : A row for each batch entry.

        Examples
        --------
        >>> x = sa.SparseTensor([[0], [5]], np.float32([[1, 2], [3, 4]]))
        >>> x.max(0).tolist(), x.max(1).features.tolist()
        ([3.0, 4.0], [[2.0], [4.0]])
        """
        return numpy_functions.reduce(np.max, self, axis, keepdims=keepdims)

    def with_features(self, features: ArrayLike) -> SparseTensor:
        """Other features on the same grid.

        Parameters
        ----------
        features : array_like
            `(N, C)` for any `C`, or `(N,)`.

        Examples
        --------
        >>> sa.SparseTensor([[0], [4]], np.float32([1, 2])).with_features(np.zeros((2, 3))).shape
        (2, 3)
        """
        return SparseTensor(self._grid, features)

    def astype(self, dtype: DTypeLike) -> SparseTensor:
        """A copy of the features in another type, on the same grid.

        Parameters
        ----------
        dtype : dtype
            Booleans, integers or floats of up to 64 bits.

        Examples
        --------
        >>> sa.SparseTensor([[0]], np.float32([1.5])).astype(int).features.tolist()
        [[1]]
        """
        dtype, arrays = checks.dtype(dtype, "dtype"), self._backend.arrays
        if not dtypes.is_number(dtype) or not dtype.isnative:
            raise TypeError(f"features must be booleans, integers or floats of up to 64 bits, not {dtype}")
        convert = arrays.copy if dtype == self.dtype else arrays.astype
        return SparseTensor._of(self._grid, convert(self._features, dtype))

    def to(self, device: str) -> SparseTensor:
        """This tensor on a device; itself, if it is there already.

        Parameters
        ----------
        device : str
            `"cpu"`, `"cuda"`, or a numbered one such as `"cuda:1"`.

        Examples
        --------
        >>> sa.SparseTensor([[0]], np.float32([1])).to("cpu").device
        'cpu'
        """
        backend = backends.named(device)
        if backend is self._backend:
            return self
        features = backend.arrays.from_host(self._backend.arrays.to_host(self._features))
        return SparseTensor._of(self._grid._to(backend), features)

    def todense(self, channels_first: bool = False, *, fill: float = 0) -> Array:
        """The dense array of a tensor with a `spatial_shape`, as `sa.todense` gives it.

        Parameters
        ----------
        channels_first : bool
            Whether the shape is `(B, C, *spatial_shape)`, and not `(B, *spatial_shape, C)`.
        fill : float
            The value at absent sites, such as `np.nan`. A float makes integer features float64.

        Examples
        --------
        >>> sa.SparseTensor([[1]], np.float32([5]), spatial_shape=3).todense().shape
        (1, 3, 1)
        """
        return densify(self._grid, self._features, channels_first, fill)[0]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if isinstance(inputs[-1], Traced):
            return NotImplemented
        if method != "__call__" or options.keys() - {"dtype"}:
            raise TypeError(
                f"{ufunc.__name__} can only make a new tensor, element by element; to reduce, or for options "
                "such as out=, call it on .features"
            )
        backend, operands = numpy_functions.operands(self, inputs, broadcast=not ufunc.signature)
        if ufunc.signature and not (ufunc is np.matmul and not isinstance(inputs[1], SparseTensor)):
            raise TypeError(f"{ufunc.__name__} would mix the rows of a tensor; call it on .features")
        if ufunc is np.matmul:
            return self.with_features(_product(backend, self._features, operands[1], options.get("dtype")))
        if backend is backends.CPU:  # the caller's own arithmetic warns as their `np.errstate` says
            results = ufunc(*operands, **options)
        else:
            results = backend.arrays.apply(ufunc, *operands, **options)
        if ufunc.nout == 1:
            return self.with_features(results)
        return tuple(self.with_features(result) for result in results)

    def __array_function__(
        self, function: Callable[..., Any], types: Collection[type], args: Any, options: Any
    ) -> Any:
        if not all(issubclass(kind, SparseTensor) or hasattr(kind, "flags") for kind in types):
            return NotImplemented  # neither a tensor nor a plain array, so it may know better
        if function in numpy_functions.REDUCTIONS:
            return numpy_functions.reduce(numpy_functions.REDUCTIONS[function], *args, **options)
        if function in numpy_functions.FUNCTIONS:
            return numpy_functions.FUNCTIONS[function](self, *args, **options)
        # NumPy's own code, which reads `.shape` or `.dtype`, or meets the refusal in `__array__`.
        return np.empty(0).__array_function__(function, (np.ndarray,), args, options)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError(
            "a SparseTensor is not an array; use .features for its rows or .todense() for its volume"
        )

    def __bool__(self) -> NoReturn:
        raise ValueError(
            "a SparseTensor has no truth value; use len(x), x.features.any() or x.features.all()"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseTensor._restore, (self._grid, self._backend.arrays.to_host(self._features))

    @classmethod
    def _restore(cls, grid: Grid, features: np.ndarray) -> SparseTensor:
        return SparseTensor(grid, grid._backend.arrays.from_host(features))

    def __repr__(self) -> str:
        channels = self._features.shape[1]
        return (
            f"<SparseTensor: {channels} {self.dtype} channel{'s' * (channels > 1)}, {self._grid._describe()}>"
        )


# `x += y` rebinds `x`. Writing in place would change the arrays that callers and pullbacks hold.
for _name in "add sub mul matmul truediv floordiv mod pow lshift rshift and xor or".split():  # noqa: SIM905
    setattr(SparseTensor, f"__i{_name}__", getattr(SparseTensor, f"__{_name}__"))


def _product(backend: Backend, rows: Array, matrix: Any, dtype: DTypeLike | None) -> Array:
    """`rows @ matrix`. Floats go through convolution, whose bits do not depend on the thread count."""
    matrix = checks.array(matrix, "the matrix", backend)
    if dtype is not None:
        rows, matrix = backend.arrays.astype(rows, dtype), backend.arrays.astype(matrix, dtype)
    if not (dtypes.is_float(rows.dtype) or dtypes.is_float(matrix.dtype)):
        memory.require_array(backend, (len(rows), *matrix.shape[1:]), rows.dtype, "use fewer rows or columns")
        return backend.arrays.apply(np.matmul, rows, matrix)
    matrix = matrix.reshape(len(matrix), 1) if matrix.ndim == 1 else matrix
    convolution, identity = pointwise(backend, rows, matrix, None, False)
    return convolution.forward(identity, False, len(rows))


def _merge(
    backend: Backend,
    rows: Array,
    *,
    spatial_shape: Any = None,
    batch_size: int | None = None,
    voxel_size: Any = 1.0,
    origin: Any = 0.0,
) -> tuple[Grid, Array]:
    """The grid of the distinct rows in order of first appearance, and each row's place in it."""
    arrays = backend.arrays
    frame = frames.frame(rows.shape[1] - 1, spatial_shape, batch_size, voxel_size, origin)
    first, inverse, box = backend.sites.unique(rows)
    frame = frames.fit(frame, box, len(rows), batch_size is None)
    by_appearance = backend.sites.sort_order(first.reshape(len(first), 1), ((0,), (len(rows),)))
    place = arrays.scatter_rows(arrays.arange(len(first)), by_appearance, len(first))
    sites = arrays.astype(arrays.gather_rows(rows, arrays.gather_rows(first, by_appearance)), np.int32)
    return Grid._of(backend, sites, box, frame, place), arrays.gather_rows(place, inverse)


def tensor(value: Any, name: str) -> SparseTensor:
    """Check that an argument is a tensor."""
    if type(value) is SparseTensor:
        return value
    if not isinstance(value, SparseTensor):
        raise TypeError(
            f"{name} must be a SparseTensor, not {type(value).__name__}; make one with "
            "SparseTensor(coords, features), voxelize or from_dense"
        )
    require_plain(value, name)
    return value


def tensor_list(tensors: Any, name: str, traced: bool = False) -> list[SparseTensor]:
    """Check a list of at least one tensor, all on one device. With `traced`, some may be."""
    if not isinstance(tensors, Iterable) or hasattr(tensors, "__dlpack__"):
        raise TypeError(f"{name} must be a list of SparseTensors, not {type(tensors).__name__}")
    given, tensors = tensors, []
    for i, x in enumerate(given):  # one at a time, since something else may have no end
        tensor(x.value if traced and isinstance(x, Traced) else x, f"{name}[{i}]")
        tensors.append(x)
    if not tensors:
        raise ValueError(f"{name} is empty, but at least one tensor is needed")
    backends.of(**{f"{name}[{i}]": x for i, x in enumerate(tensors)})
    return tensors


def rows_of(x: Any, name: str, backend: Backend) -> Array:
    """The features of a tensor, or a plain `(N, C)` array in their place."""
    require_plain(x, name)
    if isinstance(x, SparseTensor):
        return x._features
    rows = checks.array(x, name, backend)
    if rows.ndim != 2 or rows.shape[1] == 0:
        raise ValueError(f"{name} must be a SparseTensor or of shape (rows, channels), not {rows.shape}")
    return rows


def like(x: Any, rows: Array) -> Any:
    """New rows in the form that `x` came in: the inverse of `rows_of`."""
    return SparseTensor._of(x._grid, rows) if isinstance(x, SparseTensor) else rows
