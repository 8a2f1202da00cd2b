"""The set of sites that features live on."""

from __future__ import annotations

import weakref
from typing import Any, Protocol

import numpy as np

from .._interface.types import Array, ArrayLike, Box, FloatPerAxis, IntPerAxis
from . import backends, checks, frames
from .backends import Backend
from .frames import Frame
from .tracing import Traced
from .weak_cache import WeakCache

# A chain of derived grids, each owned by the one before, may hold this many times its first grid's sites.
# That covers the levels of a network, and keeps a simulation from holding on to every step.
_CHAIN_FACTOR = 8
# What a smaller grid counts as, so that a chain of tiny grids ends too.
_MIN_CHAIN_SITES = 1024
_SAMPLED_ROWS = 128


class Grid:
    """An immutable set of distinct voxel coordinates, or sites, in the order given.

    A grid remembers its kernel maps and the grids derived from it, until `clear_cache()`.

    Parameters
    ----------
    coords : array_like
        `(N, D)` integers, on 1 to 16 axes. They may be negative, and have no batch column.
    batch : array_like, optional
        The `(N,)` batch entry of each site: all 0 by default.
    spatial_shape : int or sequence of int, optional
        With it, sites lie in `0 <= c < spatial_shape`. Without it they may be any int32.
    batch_size : int, optional
        The number of batch entries: by default one more than the largest id.
    voxel_size, origin : float or sequence of float
        Site `c` is the cell from `origin + c * voxel_size` to one `voxel_size` further.

    See Also
    --------
    SparseTensor : Features on a grid.
    voxelize : The grid of a point cloud.

    Examples
    --------
    >>> sa.Grid([[0, 0], [2, 1]], spatial_shape=(4, 4), voxel_size=0.5)
    <Grid: 2 sites, shape (4, 4), voxel_size=0.5, cpu>
    """

    __slots__ = (
        "__weakref__",
        "_backend",
        "_box",
        "_chain_budget",
        "_derived",
        "_frame",
        "_is_sorted",
        "_order",
        "_parent",
        "_readonly",
        "_rulebooks",
        "_sites",
        "_table",
        "_windows",
    )

    def __init__(
        self,
        coords: ArrayLike,
        batch: ArrayLike | None = None,
        *,
        spatial_shape: IntPerAxis | None = None,
        batch_size: int | None = None,
        voxel_size: FloatPerAxis = 1.0,
        origin: FloatPerAxis = 0.0,
    ) -> None:
        backend = backends.of(coords=coords, batch=batch)
        rows = site_rows(coords, batch, backend)
        frame = frames.frame(rows.shape[1] - 1, spatial_shape, batch_size, voxel_size, origin)
        box, repeat, order = backend.sites.find_duplicate(rows)
        frame = frames.fit(frame, box, len(rows), batch_size is None)
        if repeat >= 0:
            entry, *site = backend.arrays.to_host(rows[repeat : repeat + 1])[0].tolist()
            raise ValueError(
                f"row {repeat} is a duplicate of site {tuple(site)} in batch entry {entry}; merge duplicates "
                'with SparseTensor(coords, features, duplicates="sum"), or "mean", "max" or "first"'
            )
        self._set(backend, backend.arrays.astype(rows, np.int32), box, frame, order)

    def _set(self, backend: Backend, sites: Array, box: Box, frame: Frame, order: Array | None) -> None:
        self._backend, self._sites, self._box, self._frame, self._order = backend, sites, box, frame, order
        self._chain_budget = _CHAIN_FACTOR * max(len(sites), _MIN_CHAIN_SITES)
        self._is_sorted = False  # as far as is known without looking
        self._parent: weakref.ref[Grid] | None = None
        self.clear_cache()

    @classmethod
    def _of(cls, backend: Backend, sites: Array, box: Box, frame: Frame, order: Array | None = None) -> Grid:
        """A grid on trusted `(N, 1 + D)` int32 sites, which no caller holds. `order` sorts them, if known."""
        grid = object.__new__(cls)
        grid._set(backend, sites, box, frame, order)
        return grid

    @classmethod
    def _merging(
        cls, backend: Backend, rows: Array, keep: Array | None, frame: Frame, parent: Box | None = None
    ) -> tuple[Grid, Array]:
        """The sorted grid of the distinct `rows` where `keep`, and each one's place in it, or -1.

        The batch entries in `parent` still exist when all their sites are dropped, or not listed at all.
        """
        first, inverse, box = backend.sites.unique(rows, keep)
        if parent is not None:
            box = (parent[0][0], *box[0][1:]), (parent[1][0], *box[1][1:])
        sites = backend.arrays.astype(backend.arrays.gather_rows(rows, first), np.int32)
        grid = cls._of(backend, sites, box, frame, backend.arrays.arange(len(sites)))
        grid._is_sorted = True
        return grid, inverse

    def clear_cache(self) -> None:
        """Forget the index, the kernel maps and the derived grids. Maps that you hold stay valid.

        Examples
        --------
        >>> grid = sa.Grid([[0], [1]])
        >>> kmap = sa.kernel_map(grid, 3)
        >>> grid.clear_cache()
        >>> kmap.num_pairs
        4
        """
        self._table: Array | None = None
        self._readonly: dict[str, np.ndarray] = {}
        self._derived: dict[Any, Grid | weakref.ref[Grid]] = {}
        # Keyed weakly by the coarser grid, and holding arrays only, so that there are no cycles.
        self._rulebooks = WeakCache()
        self._windows: dict[Any, Any] = {}  # a short cut to the last two, for `Convolution.map_on`

    @property
    def coords(self) -> Array:
        """The `(N, D)` int32 coordinates: read-only on the CPU, and on a GPU a new copy each time."""
        return self._exposed("coords", self._sites[:, 1:])

    @property
    def batch(self) -> Array:
        """The `(N,)` int32 batch ids: read-only on the CPU, and on a GPU a new copy each time."""
        return self._exposed("batch", self._sites[:, 0])

    def _exposed(self, name: str, columns: Array) -> Array:
        """A copy, never the sites themselves: PyTorch ignores the read-only flag, and CuPy has none.

        The CPU's copy is kept, and made again if a sample of its rows shows that it was written to.
        """
        if self._backend is not backends.CPU:
            return self._backend.arrays.copy(columns)
        known, sample = self._readonly.get(name), slice(None, None, len(columns) // _SAMPLED_ROWS + 1)
        if known is None or known[sample].tobytes() != columns[sample].tobytes():
            # Through a read-only buffer, so that the flag cannot be set again.
            known = self._readonly[name] = np.asarray(self._backend.arrays.copy(columns).data.toreadonly())
        return known.view()

    @property
    def spatial_shape(self) -> tuple[int, ...] | None:
        """The size of each axis, or `None` if the grid is unbounded."""
        return self._frame.spatial_shape

    @property
    def batch_size(self) -> int:
        """The number of batch entries, empty ones included."""
        return self._frame.batch_size

    @property
    def voxel_size(self) -> np.ndarray:
        """One float64 for each axis, on the host."""
        return backends.CPU.arrays.readonly_copy(np.array(self._frame.voxel_size))

    @property
    def origin(self) -> np.ndarray:
        """One float64 for each axis, on the host."""
        return backends.CPU.arrays.readonly_copy(np.array(self._frame.origin))

    @property
    def ndim(self) -> int:
        """The number of spatial axes."""
        return len(self._frame.origin)

    @property
    def device(self) -> str:
        """`"cpu"`, or `"cuda:0"` and so on."""
        return self._backend.device

    def __len__(self) -> int:
        return len(self._sites)

    def lookup(self, coords: ArrayLike, batch: ArrayLike | None = None) -> Array:
        """Find the rows of sites.

        Parameters
        ----------
        coords : array_like
            `(M, D)` integers.
        batch : array_like, optional
            Their `(M,)` batch entries: all 0 by default.

        Returns
        -------
        ndarray
            `(M,)` int32 rows, with -1 where a site is absent.

        Examples
        --------
        >>> sa.Grid([[0, 0], [2, 1]]).lookup([[2, 1], [9, 9]]).tolist()
        [1, -1]
        """
        backend = backends.of(grid=self, coords=coords, batch=batch)
        queries = site_rows(coords, batch, backend)
        if queries.shape[1] != 1 + self.ndim:
            raise ValueError(f"coords has {queries.shape[1] - 1} axes, but the grid has {self.ndim}")
        return backend.hashing.lookup(self._hashed(), self._sites, queries)

    def centers(self) -> Array:
        """The position in space of each site's centre, as `(N, D)` float64.

        Examples
        --------
        >>> sa.Grid([[0, 2]], voxel_size=0.5, origin=10).centers().tolist()
        [[10.25, 11.25]]
        """
        arrays = self._backend.arrays
        lattice = arrays.apply(np.add, arrays.copy(self._sites[:, 1:], np.float64), 0.5)
        scaled = arrays.apply(np.multiply, lattice, arrays.from_host(self.voxel_size))
        return arrays.apply(np.add, scaled, arrays.from_host(self.origin))

    def to_lattice(self, points: ArrayLike) -> Array:
        """Convert points in space to the positions that `interpolate` takes, with site `c`'s centre at `c`.

        Parameters
        ----------
        points : array_like
            `(..., D)`.

        Returns
        -------
        ndarray
            `(points - origin) / voxel_size - 0.5`, in float64. `sa.vjp` differentiates through it.

        Examples
        --------
        >>> sa.Grid([[0, 2]], voxel_size=0.5, origin=10).to_lattice([[10.25, 11.5]]).tolist()
        [[0.0, 2.5]]
        """
        arrays = backends.of(grid=self, points=points).arrays
        if not isinstance(points, Traced):
            points = checks.array(points, "points", self._backend)
        if np.shape(points)[-1:] != (self.ndim,):
            raise ValueError(f"points must have shape (..., {self.ndim}), not {np.shape(points)}")
        if isinstance(points, Traced):
            return (points - arrays.from_host(self.origin)) / arrays.from_host(self.voxel_size) - 0.5
        shifted = arrays.apply(np.subtract, arrays.astype(points, np.float64), arrays.from_host(self.origin))
        return arrays.apply(
            np.subtract, arrays.apply(np.divide, shifted, arrays.from_host(self.voxel_size)), 0.5
        )

    def replace(self, **options: Any) -> Grid:
        """The same sites, with other options.

        Parameters
        ----------
        **options
            Any of `spatial_shape`, `batch_size`, `voxel_size` and `origin`.

        Returns
        -------
        Grid
            A new grid, which remembers no maps.

        Examples
        --------
        >>> sa.Grid([[0, 2]]).replace(spatial_shape=3).spatial_shape
        (3, 3)
        """
        if unknown := options.keys() - set(Frame._fields):
            raise TypeError(f"replace() takes {', '.join(Frame._fields)}, not {', '.join(sorted(unknown))}")
        options = self._frame._asdict() | options
        frame = frames.frame(self.ndim, **options)
        frame = frames.fit(frame, self._box, len(self), options["batch_size"] is None)
        return Grid._of(self._backend, self._sites, self._box, frame, self._order)

    def _sorted(self) -> Array:
        """The int32 rows in order of `(batch, axis 0, axis 1, ...)`."""
        if self._order is None:
            self._backend.require_not_capturing()
            self._order = self._backend.sites.sort_order(self._sites, self._box)
        return self._order

    def _hashed(self) -> Array:
        """The hash table of the sites."""
        table = self._table
        if table is None:
            self._backend.require_not_capturing()
            table = self._table = self._backend.hashing.index(self._sites)
        return table

    def _has_sites_of(self, other: Grid) -> bool:
        """Whether two grids of one device hold the same sites in the same order."""
        if self._sites is other._sites:
            return True
        if self._sites.shape != other._sites.shape:
            return False
        arrays = self._backend.arrays
        return not len(arrays.nonzero(arrays.apply(np.not_equal, self._sites, other._sites)))

    def _equals(self, other: Grid) -> bool:
        """Whether one could stand in for the other. Empty grids have nothing to share, and never do."""
        return self._frame == other._frame and len(self) > 0 and self._has_sites_of(other)

    def _child(self, key: Any) -> Grid | None:
        """The grid derived from this one under `key`, if it is still known."""
        known = self._derived.get(key)
        return known() if isinstance(known, weakref.ref) else known

    def _adopt(self, key: Any, child: Grid) -> Grid:
        """Remember a newly derived grid. Gives the grid to use: this one, if the sites have not changed."""
        if self._equals(child):
            self._derived[key] = weakref.ref(self)
            return self
        child._parent = weakref.ref(self)
        left = self._chain_budget - max(len(child), _MIN_CHAIN_SITES)
        if left < 0:  # the child starts a chain of its own
            self._derived[key] = weakref.ref(child)
            return child
        child._chain_budget = left
        self._derived.setdefault(key, child)
        return child if (kept := self._child(key)) is None else kept

    def _to(self, backend: Backend) -> Grid:
        if backend is self._backend:
            return self
        sites = backend.arrays.from_host(self._backend.arrays.to_host(self._sites))
        return Grid._of(backend, sites, self._box, self._frame)

    def __reduce__(self) -> tuple[Any, ...]:
        sites = self._backend.arrays.to_host(self._sites)
        return Grid._restore, (sites[:, 1:].copy(), sites[:, 0].copy(), self._frame._asdict(), self.device)

    @classmethod
    def _restore(cls, coords: np.ndarray, batch: np.ndarray, options: dict[str, Any], device: str) -> Grid:
        return Grid(coords, batch, **options)._to(backends.named(device))

    def _describe(self) -> str:
        shape, entries, size, origin = self._frame
        parts = [f"{len(self):,} sites", f"{self.ndim}-D unbounded" if shape is None else f"shape {shape}"]
        parts += [f"batch_size={entries}"] * (entries > 1)
        for name, values, default in ("voxel_size", size, 1.0), ("origin", origin, 0.0):
            if set(values) != {default}:
                parts.append(f"{name}={values[0] if len(set(values)) == 1 else values}")
        return ", ".join([*parts, self.device])

    def __repr__(self) -> str:
        return f"<Grid: {self._describe()}>"


def site_rows(coords: Any, batch: Any, backend: Backend) -> Array:
    """A new `(N, 1 + D)` array, int32 or int64, of a caller's batch ids beside their coordinates."""
    coords = checks.coords(coords, backend)
    ids = (
        backend.arrays.full(len(coords), 0, np.int32)
        if batch is None
        else batch_ids(batch, len(coords), backend)
    )
    return backend.arrays.concatenate(
        [ids.reshape(len(ids), 1), coords], 1, np.result_type(ids.dtype, coords.dtype)
    )


def batch_ids(batch: Any, rows: int, backend: Backend) -> Array:
    """A caller's `(rows,)` batch ids, as int32 or int64. Their range is not checked."""
    batch = checks.signed_integers(batch, "batch", backend)
    if batch.shape != (rows,):
        raise ValueError(f"batch must have shape ({rows},), one id for each row, not {batch.shape}")
    return batch


class HasGrid(Protocol):
    """A tensor, where only its sites matter."""

    @property
    def grid(self) -> Grid: ...


def grid_of(value: Any, name: str) -> Grid:
    """A grid, or a tensor's."""
    grid = getattr(value, "grid", value)
    if not isinstance(grid, Grid):
        raise TypeError(f"{name} must be a Grid or a SparseTensor, not {type(value).__name__}")
    return grid


def subgrid(grid: Grid, mask: Array) -> tuple[Grid, Array]:
    """The grid of the sites where a trusted mask is set, and their int32 rows in the old one."""
    arrays = grid._backend.arrays
    rows = arrays.astype(arrays.nonzero(mask.reshape(len(grid), 1)), np.int32)
    return (grid if len(rows) == len(grid) > 0 else grid_of_rows(grid, rows)), rows


def grid_of_rows(grid: Grid, rows: Array) -> Grid:
    """The grid of some distinct rows. If those undo the step that derived `grid`, it is the earlier grid."""
    backend, parent = grid._backend, None if grid._parent is None else grid._parent()
    sites = backend.arrays.gather_rows(grid._sites, rows)
    result = Grid._of(backend, sites, backend.sites.bounds(sites), grid._frame)
    return parent if parent is not None and parent._equals(result) else result


def require_aligned(a: Grid, b: Grid, subject: str) -> None:
    """Refuse two grids on which the same coordinates mean different cells."""
    if a.ndim != b.ndim:
        raise ValueError(f"{subject} must have the same number of axes, not {a.ndim} and {b.ndim}")
    if not a._frame.aligns_with(b._frame):
        raise ValueError(
            f"{subject} must lie on one lattice, but one has {a._frame.lattice()} and another "
            f"{b._frame.lattice()}; if they do match, say so with grid.replace(voxel_size=, origin=)"
        )


def require_same_sites(a: Grid, b: Grid, subject: str) -> None:
    """Refuse two grids of one device whose rows do not correspond."""
    if a is b:
        return
    if not a._has_sites_of(b):
        raise ValueError(
            f"{subject} must hold the same sites in the same order, and these ({len(a):,} and {len(b):,} "
            "sites) do not; add them with sa.union(x, y), or move one to the other's rows with sa.reindex"
        )
    require_aligned(a, b, subject)
