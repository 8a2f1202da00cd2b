"""Coordinate managers, which hold the sets of sites that tensors name by key."""

import enum
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import sparsearr as sa

from ...interop._tensors import beside, to_tensors, torch
from .._sites import Ints, Merged, coordinates_of, merge, per_axis
from ._kernels import KernelGenerator, PerAxis, RegionType, taps_of


class MinkowskiAlgorithm(enum.Enum):
    """Accepted, and without effect."""

    DEFAULT = 0
    MEMORY_EFFICIENT = 1
    SPEED_OPTIMIZED = 2


class CoordinateMapKey:
    """Names a set of sites within one manager, by a tensor stride and a string."""

    def __init__(self, tensor_stride: Sequence[int], string_id: str = "") -> None:
        self._stride, self._name = tuple(map(int, tensor_stride)), string_id

    def get_tensor_stride(self) -> list[int]:
        """The step between sites on each axis. It is 0 after global pooling."""
        return list(self._stride)

    def get_key(self) -> tuple[list[int], str]:
        """The tensor stride and the string."""
        return list(self._stride), self._name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CoordinateMapKey) and self.get_key() == other.get_key()

    def __hash__(self) -> int:
        return hash((self._stride, self._name))

    def __repr__(self) -> str:
        return f"CoordinateMapKey({list(self._stride)}, {self._name!r})"


class CoordinateManager:
    """Holds the sites of a tensor and of all that are derived from it, with their kernel maps.

    `D` is the number of spatial axes. The other arguments have no effect.
    """

    def __init__(
        self,
        D: int = 0,
        num_threads: int = -1,
        coordinate_map_type: Any = None,
        allocator_type: Any = None,
        minkowski_algorithm: MinkowskiAlgorithm | None = None,
    ) -> None:
        if D < 1:
            raise ValueError(f"D must be the number of spatial axes, not {D}")
        self.D = D
        # A grid's coordinates are divided by the tensor stride, which is its voxel size.
        self._grids: dict[CoordinateMapKey, sa.Grid] = {}
        self._fields: dict[CoordinateMapKey, torch.Tensor] = {}
        self._unseen: list[torch.Tensor] = []  # batch indices that `_origin` may lack
        self._origin: CoordinateMapKey | None = None

    def insert_and_map(
        self, coordinates: torch.Tensor, tensor_stride: PerAxis = 1, string_id: str = ""
    ) -> tuple[CoordinateMapKey, tuple[torch.Tensor, torch.Tensor]]:
        """Add `(N, 1 + D)` sites. Gives their key, each site's first row, and each row's site."""
        key, merged = self._insert(coordinates, tensor_stride, string_id)
        return key, (merged.first, merged.inverse)

    def get_coordinates(self, coords_key_or_tensor_strides: CoordinateMapKey | PerAxis) -> torch.Tensor:
        """A new `(N, 1 + D)` int32 tensor of the sites under a key, or of the first ones of a stride."""
        key = coords_key_or_tensor_strides
        if not isinstance(key, CoordinateMapKey):
            key = CoordinateMapKey(per_axis(key, "tensor_stride", self.D))
        coordinates = coordinates_of(self._grid_of(key))
        return coordinates.mul_(coordinates.new_tensor((1, *steps(key))))

    def size(self, coordinate_map_key: CoordinateMapKey) -> int:
        """The number of sites under a key."""
        return len(self._grid_of(coordinate_map_key))

    def stride(
        self, coordinate_map_key: CoordinateMapKey, stride: PerAxis, string_id: str = ""
    ) -> CoordinateMapKey:
        """The key of the coarser cells that hold these sites. It keeps their string unless given one."""
        old, name = coordinate_map_key.get_key()
        stride = per_axis(stride, "stride", self.D)
        key = CoordinateMapKey([t * s for t, s in zip(old, stride, strict=True)], string_id or name)
        if key not in self._grids:
            grid = self._grid_of(coordinate_map_key)
            with beside(torch.empty(0, device=grid.device)):
                self._grids[key] = sa.kernel_map(grid, 1, stride=stride).output
        return key

    def origin(self) -> CoordinateMapKey:
        """The key of one site `(b, 0, ..., 0)` for each batch index that was given, in batch order."""
        if self._unseen:
            known = [] if self._origin is None else [self.get_coordinates(self._origin)[:, 0]]
            entries = torch.cat([*known, *(batch.int() for batch in self._unseen)]).unique()
            self._unseen = []
            if not known or len(entries) > len(known[0]):
                sites = torch.nn.functional.pad(entries[:, None], (0, self.D))
                self._origin = self._register(merge(sites).grid, (0,) * self.D)
        if self._origin is None:
            raise ValueError("the manager holds no coordinates yet")
        return self._origin

    def kernel_map(
        self,
        in_key: CoordinateMapKey,
        out_key: CoordinateMapKey,
        stride: PerAxis = 1,
        kernel_size: PerAxis = 3,
        dilation: PerAxis = 1,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offset: torch.Tensor | None = None,
        is_transpose: bool = False,
        is_pool: bool = False,
    ) -> dict[int, torch.Tensor]:
        """For each tap that has pairs, a `(2, P)` int32 tensor of input rows and output rows.

        A pool whose size is its stride has all its pairs under tap 0.
        """
        kernel = KernelGenerator(kernel_size, stride, dilation, region_type=region_type, dimension=self.D)
        taps = taps_of(kernel, is_pool)
        with beside(torch.empty(0, device=self._grid_of(in_key).device)):
            kmap = self._map(in_key, out_key, taps, is_transpose)
            pairs = [torch.stack(to_tensors(kmap.pairs(k))) for k in range(len(taps))]
        if is_pool and kernel.kernel_size == kernel.kernel_stride:
            pairs = [torch.cat(pairs, 1)]
        return {k: rows for k, rows in enumerate(pairs) if rows.numel()}

    def _grid_of(self, key: CoordinateMapKey) -> sa.Grid:
        if key not in self._grids:
            raise ValueError(
                f"this coordinate manager has no {key!r}; a key belongs to the manager that made it"
            )
        return self._grids[key]

    def _new_name(self) -> str:
        """One that no sites have at any stride, since a stride keeps a name and reuses what it finds."""
        return f"derived-{len(self._grids)}"

    def _register(self, grid: sa.Grid, stride: Sequence[int], name: str = "") -> CoordinateMapKey:
        key = _free_key(self._grids, stride, name)
        self._grids[key] = grid
        return key

    def _insert(
        self, coordinates: torch.Tensor, tensor_stride: PerAxis, name: str
    ) -> tuple[CoordinateMapKey, Merged]:
        self._require_axes(coordinates)
        stride = per_axis(tensor_stride, "tensor_stride", self.D)
        if min(stride) < 0:
            raise ValueError(f"tensor_stride must not be negative, as {stride} is")
        step, cells = steps(CoordinateMapKey(stride)), floored(coordinates)
        if set(step) != {1}:
            divisor = cells.new_tensor((1, *step))
            if cells.remainder(divisor).any():
                raise ValueError(
                    f"sparsearr.compat needs coordinates that are multiples of tensor_stride {stride}"
                )
            cells = cells // divisor
        merged = merge(cells, step)
        self._unseen.append(cells[:, 0].clone())
        return self._register(merged.grid, stride, name), merged

    def _insert_field(self, coordinates: torch.Tensor, tensor_stride: PerAxis) -> CoordinateMapKey:
        self._require_axes(coordinates)
        key = _free_key(self._fields, per_axis(tensor_stride, "tensor_stride", self.D), "")
        self._fields[key] = coordinates.detach().clone()  # integers stay, as float32 would merge large ones
        self._unseen.append(self._fields[key][:, 0])
        return key

    def _require_axes(self, coordinates: torch.Tensor) -> None:
        if coordinates.shape[1:] != (1 + self.D,):
            raise ValueError(
                f"coordinates must have shape (N, {1 + self.D}), the batch index first, not "
                f"{tuple(coordinates.shape)}"
            )

    def _output_key(
        self, key: CoordinateMapKey, stride: list[int], taps: np.ndarray, transposed: bool, expand: bool
    ) -> CoordinateMapKey:
        """The key of a layer's output sites.

        A transposed layer returns to the first sites of the finer stride, wherever its input came from.
        """
        if not transposed and not expand:
            return self.stride(key, stride)
        new = CoordinateMapKey(output_stride(key, stride, transposed))
        if not expand and new in self._grids:
            return new
        kmap = sa.kernel_map(
            self._grid_of(key), taps=taps, stride=stride, transposed=transposed, expand=not transposed
        )
        return self._register(kmap.output, new.get_tensor_stride())

    def _map(
        self, source: CoordinateMapKey, target: CoordinateMapKey, taps: np.ndarray, transposed: bool
    ) -> sa.KernelMap:
        """The map between two sets of sites, whose tensor strides give its stride."""
        fine, coarse = (target, source) if transposed else (source, target)
        stride = output_stride(coarse, steps(fine), transposed=True)
        return sa.kernel_map(
            self._grid_of(source), taps=taps, stride=stride, transposed=transposed, onto=self._grid_of(target)
        )


def _free_key(taken: dict[CoordinateMapKey, Any], stride: Sequence[int], name: str) -> CoordinateMapKey:
    """The key with this name, or if that is taken, with a number after it."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(len(taken))))
    return next(key for name in names if (key := CoordinateMapKey(stride, name)) not in taken)


def steps(key: CoordinateMapKey) -> Ints:
    """What the coordinates under a key are divided by in their grid."""
    return tuple(max(t, 1) for t in key.get_tensor_stride())


def output_stride(key: CoordinateMapKey, stride: Sequence[int], transposed: bool) -> list[int]:
    """The tensor stride after a layer."""
    pairs = list(zip(key.get_tensor_stride(), stride, strict=True))
    if any(not t or (transposed and t % s) for t, s in pairs):
        raise ValueError(
            f"a layer of stride {list(stride)} cannot act on tensor stride {key.get_tensor_stride()}"
        )
    return [t // s if transposed else t * s for t, s in pairs]


def floored(coordinates: torch.Tensor) -> torch.Tensor:
    """Integer coordinates. Those that came as floats are int64, so that a grid can refuse their range."""
    if not coordinates.is_floating_point():
        return coordinates
    if not coordinates.isfinite().all():
        raise ValueError("coordinates must be finite")
    return coordinates.detach().floor().clamp(-(2.0**40), 2.0**40).long()
