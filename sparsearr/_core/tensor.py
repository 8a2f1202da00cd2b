"""Features on a grid."""

import numbers
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from .._interface.types import Array
from . import backends, checks, dtypes, frames, memory, reductions
from .backends import Backend
from .convolution import pointwise
from .dense import densify
from .grid import Grid, require_same_sites, site_rows


class SparseTensor(NDArrayOperatorsMixin):
    """A `grid`, and `features` of shape `(N, C)` on its rows.

        x = sa.SparseTensor([[0, 0], [2, 1]], [[1.0, 2.0], [3.0, 4.0]])

    Make one with `SparseTensor(coords, features, batch=None, **grid_options)` or
    `SparseTensor(grid, features)`. A 1-D `features` has one channel, and a contiguous one is not copied.
    Repeated sites are an error unless `duplicates` is `"sum"`, `"mean"`, `"max"` or `"first"`; merged rows
    keep the order of first appearance.

    Operators and NumPy ufuncs act on the features and give a new tensor. Absent sites stay absent.
    """

    __slots__ = ("_features", "_grid")

    def __init__(
        self, coords: Any, features: Any, batch: Any = None, *, duplicates: str = "error", **grid_options: Any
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
            features = checks.features(features, "features", backend, len(index))
            features, _ = reductions.by_index(backend, features, index, len(grid), duplicates)
        self._grid, self._features = grid, checks.features(features, "features", backend, len(grid))

    @classmethod
    def _of(cls, grid: Grid, features: Array) -> "SparseTensor":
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

    def with_features(self, features: Any) -> "SparseTensor":
        """Other features on the same grid."""
        return SparseTensor(self._grid, features)

    def astype(self, dtype: DTypeLike) -> "SparseTensor":
        """A copy of the features in another type, on the same grid."""
        dtype, arrays = checks.dtype(dtype, "dtype"), self._backend.arrays
        if not dtypes.is_number(dtype) or not dtype.isnative:
            raise TypeError(f"features must be booleans, integers or floats of up to 64 bits, not {dtype}")
        convert = arrays.copy if dtype == self.dtype else arrays.astype
        return SparseTensor._of(self._grid, convert(self._features, dtype))

    def to(self, device: str) -> "SparseTensor":
        """This tensor on `"cpu"`, `"cuda"` or `"cuda:1"`; itself, if it is there already."""
        backend = backends.named(device)
        if backend is self._backend:
            return self
        features = backend.arrays.from_host(self._backend.arrays.to_host(self._features))
        return SparseTensor._of(self._grid._to(backend), features)

    def todense(self, channels_first: bool = False) -> Array:
        """The array `(B, *spatial_shape, C)` or `(B, C, *spatial_shape)`, with zeros at absent sites."""
        return densify(self._grid, self._features, channels_first)[0]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options.keys() - {"dtype"}:
            raise TypeError(
                f"{ufunc.__name__} can only make a new tensor, element by element; to reduce, or for options "
                "such as out=, call it on .features"
            )
        backend = backends.of(**{f"operand {i + 1}": value for i, value in enumerate(inputs)})
        operands = []
        for value in inputs:
            if isinstance(value, SparseTensor):
                require_same_sites(self._grid, value._grid, "tensors that combine")
                value = value._features
            elif not isinstance(value, numbers.Number | np.generic):
                value = checks.array(value, "an operand", backend)
            operands.append(value)
        if ufunc.signature and not (ufunc is np.matmul and not isinstance(inputs[1], SparseTensor)):
            raise TypeError(f"{ufunc.__name__} would mix the rows of a tensor; call it on .features")
        if ufunc is np.matmul:
            return self.with_features(_product(backend, operands[0], operands[1], options.get("dtype")))
        if len(shapes := {getattr(value, "shape", ()) for value in operands} - {()}) > 1:
            memory.require_array(
                backend, np.broadcast_shapes(*shapes), self.dtype, "check the operands' shapes"
            )
        if backend is backends.CPU:  # the caller's own arithmetic warns as their `np.errstate` says
            results = ufunc(*operands, **options)
        else:
            results = backend.arrays.apply(ufunc, *operands, **options)
        if ufunc.nout == 1:
            return self.with_features(results)
        return tuple(self.with_features(result) for result in results)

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
    def _restore(cls, grid: Grid, features: np.ndarray) -> "SparseTensor":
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
    if not isinstance(value, SparseTensor):
        raise TypeError(
            f"{name} must be a SparseTensor, not {type(value).__name__}; make one with "
            "SparseTensor(coords, features), voxelize or from_dense"
        )
    return value


def tensor_list(tensors: Any, name: str) -> list[SparseTensor]:
    """Check a list of at least one tensor, all on one device."""
    if not isinstance(tensors, Iterable) or hasattr(tensors, "__dlpack__"):
        raise TypeError(f"{name} must be a list of SparseTensors, not {type(tensors).__name__}")
    tensors = [tensor(x, f"{name}[{i}]") for i, x in enumerate(tensors)]
    if not tensors:
        raise ValueError(f"{name} is empty, but at least one tensor is needed")
    backends.of(**{f"{name}[{i}]": x for i, x in enumerate(tensors)})
    return tensors


def rows_of(x: Any, name: str, backend: Backend) -> Array:
    """The features of a tensor, or a plain `(N, C)` array in their place."""
    if isinstance(x, SparseTensor):
        return x._features
    rows = checks.array(x, name, backend)
    if rows.ndim != 2 or rows.shape[1] == 0:
        raise ValueError(f"{name} must be a SparseTensor or of shape (rows, channels), not {rows.shape}")
    return rows


def like(x: Any, rows: Array) -> Any:
    """New rows in the form that `x` came in: the inverse of `rows_of`."""
    return SparseTensor._of(x._grid, rows) if isinstance(x, SparseTensor) else rows
