"""Sparse tensors, and fields of points."""

import copy
import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import sparsearr as sa

from ...interop._tensors import eager, torch
from .. import _features
from .._sites import Merged, lookup, per_axis
from ._kernels import PerAxis
from ._manager import CoordinateManager, CoordinateMapKey, MinkowskiAlgorithm, floored, steps


class SparseTensorQuantizationMode(enum.Enum):
    """How the rows of one site are merged. `RANDOM_SUBSAMPLE` takes the first."""

    RANDOM_SUBSAMPLE = 0
    UNWEIGHTED_AVERAGE = 1
    UNWEIGHTED_SUM = 2
    NO_QUANTIZATION = 3
    MAX_POOL = 4


_REDUCTIONS: dict[SparseTensorQuantizationMode, _features.Reduction] = {
    SparseTensorQuantizationMode.RANDOM_SUBSAMPLE: "first",
    SparseTensorQuantizationMode.UNWEIGHTED_AVERAGE: "mean",
    SparseTensorQuantizationMode.UNWEIGHTED_SUM: "sum",
    SparseTensorQuantizationMode.NO_QUANTIZATION: "first",
    SparseTensorQuantizationMode.MAX_POOL: "max",
}


class Tensor:
    """What sparse tensors and fields share: features `F` on coordinates `C`, which a manager holds."""

    _F: torch.Tensor
    _C: torch.Tensor | None = None
    _key: CoordinateMapKey
    _manager: CoordinateManager

    def _set_up(
        self,
        features: torch.Tensor,
        coordinates: torch.Tensor | None,
        key: CoordinateMapKey | None,
        manager: CoordinateManager | None,
        device: torch.device | str | None,
    ) -> None:
        """Check a constructor's arguments, and set the features and the manager."""
        if not torch.is_tensor(features) or not (coordinates is None or torch.is_tensor(coordinates)):
            raise TypeError("features and coordinates must be torch tensors")
        if features.ndim != 2:
            raise ValueError(f"features must have shape (N, C), not {tuple(features.shape)}")
        if (coordinates is None) == (key is None) or (coordinates is None and manager is None):
            raise ValueError("give either coordinates, or a key together with its coordinate_manager")
        if coordinates is not None and (coordinates.ndim != 2 or len(coordinates) != len(features)):
            raise ValueError(
                f"coordinates must have shape ({len(features)}, 1 + D), a row for each row of features, not "
                f"{tuple(coordinates.shape)}"
            )
        self._F = features if device is None else features.to(device)
        self._manager = manager or CoordinateManager(coordinates.shape[1] - 1)  # type: ignore[union-attr]

    def _coordinates(self) -> torch.Tensor:
        raise NotImplementedError

    def _with(self, features: torch.Tensor) -> Self:
        """Other features, trusted to have as many rows."""
        result = copy.copy(self)
        result._F, result._C = features, None
        return result

    @property
    def F(self) -> torch.Tensor:
        """The `(N, C)` features."""
        return self._F

    @property
    def C(self) -> torch.Tensor:
        """The `(N, 1 + D)` coordinates, the batch index first. Editing them moves no site."""
        if self._C is None:
            self._C = self._coordinates()
        return self._C

    @property
    def D(self) -> int:
        """The number of spatial axes."""
        return self._manager.D

    features, coordinates, dimension = F, C, D

    @property
    def coordinate_manager(self) -> CoordinateManager:
        """What holds the coordinates."""
        return self._manager

    @property
    def tensor_stride(self) -> list[int]:
        """The step between sites on each axis."""
        return self._key.get_tensor_stride()

    shape = property(lambda self: self._F.shape, doc="The shape of the features.")
    dtype = property(lambda self: self._F.dtype, doc="The type of the features.")
    device = property(lambda self: self._F.device, doc="The device of the features.")
    requires_grad = property(lambda self: self._F.requires_grad, doc="Whether the features are tracked.")

    def size(self) -> torch.Size:
        """The shape of the features."""
        return self._F.size()

    def __len__(self) -> int:
        return len(self._F)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Track the features, or stop."""
        self._F.requires_grad_(requires_grad)
        return self

    def detach(self) -> Self:
        """Cut this tensor itself from the graph."""
        self._F = self._F.detach()
        return self

    def float(self) -> Self:
        """Convert this tensor itself to float32."""
        self._F = self._F.float()
        return self

    def double(self) -> Self:
        """Convert this tensor itself to float64."""
        self._F = self._F.double()
        return self

    @property
    def decomposition_permutations(self) -> list[torch.Tensor]:
        """The rows of each batch index from 0 to the manager's last, with empty entries too."""
        batch = self._coordinates()[:, 0].long()
        entries = self._manager.get_coordinates(self._manager.origin())[:, 0]
        counts = batch.bincount(minlength=int(entries[-1]) + 1 if len(entries) else 0)
        return list(batch.argsort(stable=True).split(counts.tolist())) if len(counts) else []

    _batchwise_row_indices = decomposition_permutations

    @property
    def decomposed_features(self) -> list[torch.Tensor]:
        """The features of each batch entry."""
        return [self._F[rows] for rows in self.decomposition_permutations]

    @property
    def decomposed_coordinates(self) -> list[torch.Tensor]:
        """The coordinates of each batch entry, without the batch index."""
        return [self.C[rows, 1:] for rows in self.decomposition_permutations]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """Both lists."""
        return self.decomposed_coordinates, self.decomposed_features

    def features_at(self, batch_index: int) -> torch.Tensor:
        """The features of one batch entry."""
        return self._F[self.C[:, 0] == batch_index]

    def coordinates_at(self, batch_index: int) -> torch.Tensor:
        """The coordinates of one batch entry, without the batch index."""
        return self.C[self.C[:, 0] == batch_index, 1:]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Both, for one batch entry."""
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    def _combine(self, other: Any, combine: Callable[[Any, Any], torch.Tensor]) -> Any:
        if torch.is_tensor(other):
            return self._with(combine(self._F, other))
        if not isinstance(other, Tensor):
            return NotImplemented
        if isinstance(self, SparseTensor) and isinstance(other, SparseTensor) and self._key != other._key:
            y, (ours, theirs) = unite([self, other])
            features = self._F.new_zeros(len(y), self._F.shape[1]).index_copy(0, ours, self._F)
            return y._with(features.index_copy(0, theirs, combine(features[theirs], other._F)))
        return self._with(combine(*aligned_features([self, other])))

    def __add__(self, other: "Tensor | torch.Tensor") -> Self:
        return self._combine(other, operator.add)

    def __sub__(self, other: "Tensor | torch.Tensor") -> Self:
        return self._combine(other, operator.sub)

    def __mul__(self, other: "Tensor | torch.Tensor") -> Self:
        return self._combine(other, operator.mul)

    def __truediv__(self, other: "Tensor | torch.Tensor") -> Self:
        return self._combine(other, operator.truediv)

    def __iadd__(self, other: "Tensor | torch.Tensor") -> Self:
        self._F += self._operand(other)
        return self

    def __isub__(self, other: "Tensor | torch.Tensor") -> Self:
        self._F -= self._operand(other)
        return self

    def __imul__(self, other: "Tensor | torch.Tensor") -> Self:
        self._F *= self._operand(other)
        return self

    def _operand(self, other: "Tensor | torch.Tensor") -> torch.Tensor:
        return other if torch.is_tensor(other) else aligned_features([self, other])[1]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={tuple(self.shape)}, {self._key!r}, device={self.device})"


class SparseTensor(Tensor):
    """Features on distinct integer sites.

    Parameters
    ----------
    features : (N, C) tensor
    coordinates : (N, 1 + D) tensor, optional
        The batch index and the coordinates of each row, which are floored and must be multiples of
        `tensor_stride`. Sites keep the order in which they are first met.
    tensor_stride : int or sequence of D ints, default 1
    coordinate_map_key : CoordinateMapKey, optional
        In place of `coordinates`, sites that `coordinate_manager` already holds.
    coordinate_manager : CoordinateManager, optional
        A new one by default. Only tensors of one manager can be combined.
    quantization_mode : SparseTensorQuantizationMode
        How the rows of a repeated site are merged. By default the first stands for them.
    requires_grad : bool, optional
    device : torch.device, optional
        Where the features and the coordinates are moved.
    allocator_type, minkowski_algorithm
        Accepted, and without effect.
    """

    _merged: Merged | None = None

    @eager
    def __init__(
        self,
        features: torch.Tensor,
        coordinates: torch.Tensor | None = None,
        tensor_stride: PerAxis = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: SparseTensorQuantizationMode = SparseTensorQuantizationMode.RANDOM_SUBSAMPLE,
        allocator_type: Any = None,
        minkowski_algorithm: MinkowskiAlgorithm | None = None,
        requires_grad: bool | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        self._set_up(features, coordinates, coordinate_map_key, coordinate_manager, device)
        self.quantization_mode, how = quantization_mode, _REDUCTIONS[quantization_mode]
        if coordinate_map_key is None:
            assert coordinates is not None
            self._key, self._merged = self._manager._insert(coordinates.to(self.device), tensor_stride, "")
            if self._merged.has_repeats:
                self._F = _features.reduce(self._F, self._merged.inverse, len(self._merged.first), how)
        else:
            self._key = coordinate_map_key
            _require_rows(features, len(self._own_grid))
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    @property
    def _own_grid(self) -> sa.Grid:
        return self._manager._grid_of(self._key)

    def _coordinates(self) -> torch.Tensor:
        return self._manager.get_coordinates(self._key)

    @property
    def coordinate_map_key(self) -> CoordinateMapKey:
        """The name of the sites within their manager."""
        return self._key

    @property
    def unique_index(self) -> torch.Tensor:
        """For each site, its first row among the coordinates that were given."""
        return self._given().first.clone()

    @property
    def inverse_mapping(self) -> torch.Tensor:
        """For each row of the coordinates that were given, its site."""
        return self._given().inverse.clone()

    def _given(self) -> Merged:
        if self._merged is None:
            raise ValueError("only a tensor that was made from coordinates knows which rows they were")
        return self._merged

    @eager
    def slice(self, X: "SparseTensor | TensorField") -> "TensorField":
        """A field that gives each point of `X` the row of its cell, or zeros if that is absent.

        The points of a sparse tensor are the rows that it was made from, repeats included.
        """
        if X._manager is not self._manager:
            raise ValueError("a tensor can only be sliced by one of the same coordinate manager")
        if isinstance(X, SparseTensor):
            rows = X._given().inverse
            X = TensorField(X.F[rows], X._coordinates()[rows], coordinate_manager=self._manager)
        return X._with(_features.gather(self._own_grid, self._F, X.inverse_mapping(self._key)))

    def cat_slice(self, X: "SparseTensor | TensorField") -> "TensorField":
        """The channels of `slice(X)`, and then those of `X`."""
        y, own = self.slice(X), X.F[X._given().inverse] if isinstance(X, SparseTensor) else X.F
        return y._with(torch.cat([y.F, own], 1))

    def features_at_coordinates(self, query_coordinates: torch.Tensor) -> torch.Tensor:
        """Multilinear values at `(P, 1 + D)` positions. Absent corners count as zero."""
        query = query_coordinates.detach()
        positions = query[:, 1:] / query.new_tensor(steps(self._key))
        values = _features.on_grid(
            sa.interpolate, self._own_grid, self._F, positions=positions, batch=query[:, 0].long()
        )
        return values.to(self.dtype)

    def sparse(
        self,
        min_coords: torch.Tensor | None = None,
        max_coords: torch.Tensor | None = None,
        contract_coords: bool = True,
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """PyTorch's sparse `(B, *spatial_shape, C)` tensor, its first cell, and the tensor stride.

        It spans the sites, or the inclusive bounds given. With `contract_coords`, a cell is a stride wide.
        """
        sites = self._coordinates()
        coords, step = sites[:, 1:], sites.new_tensor(steps(self._key)) if contract_coords else 1
        low = (coords.amin(0) if min_coords is None else min_coords.flatten().to(sites)) // step
        high = (coords.amax(0) if max_coords is None else max_coords.flatten().to(sites)) // step
        shape = int(sites[:, 0].max()) + 1, *(high - low + 1).tolist(), self._F.shape[1]
        cells = torch.cat([sites[:, :1], coords // step - low], 1)
        result = torch.sparse_coo_tensor(cells.T, self._F, shape, check_invariants=True)
        return result, low[None], torch.IntTensor(self.tensor_stride)

    def dense(
        self,
        shape: Sequence[int] | None = None,
        min_coordinate: torch.Tensor | int | None = None,
        contract_stride: bool = True,
    ) -> tuple[torch.Tensor, torch.Tensor | int, torch.Tensor]:
        """The `(B, C, *spatial_shape)` tensor, the least coordinates, and the tensor stride.

        Its first cell is at `min_coordinate`, or else at 0. With `contract_stride`, a cell is a stride wide.
        """
        sites = self._coordinates()
        batch, cells = sites[:, 0].long(), sites[:, 1:].long()
        if min_coordinate is None:
            min_coordinate = sites[:, 1:].amin(0, keepdim=True) if len(sites) else sites.new_zeros(1, self.D)
        elif isinstance(min_coordinate, int):
            cells = cells - min_coordinate
        else:
            min_coordinate = min_coordinate.reshape(1, self.D)
            cells = cells - torch.as_tensor(min_coordinate, device=cells.device)
        if (cells < 0).any():
            raise ValueError("some coordinates lie below the first cell; give a lower min_coordinate")
        if contract_stride:
            cells = cells // cells.new_tensor(steps(self._key))
        if shape is None:
            if not len(sites):
                raise ValueError("an empty tensor needs a shape")
            shape = [int(batch.max()) + 1, 0, *(cells.amax(0) + 1).tolist()]
        result = self._F.new_zeros(shape[0], self._F.shape[1], *shape[2:])
        result[batch, :, *cells.unbind(1)] = self._F
        return result, min_coordinate, torch.IntTensor(self.tensor_stride)


class TensorField(Tensor):
    """Features on points at real positions, which may share a cell.

    The arguments are those of `SparseTensor`. By default `sparse()` takes the mean of a cell's points.
    """

    def __init__(
        self,
        features: torch.Tensor,
        coordinates: torch.Tensor | None = None,
        tensor_stride: PerAxis = 1,
        coordinate_field_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: SparseTensorQuantizationMode = SparseTensorQuantizationMode.UNWEIGHTED_AVERAGE,
        allocator_type: Any = None,
        minkowski_algorithm: MinkowskiAlgorithm | None = None,
        requires_grad: bool | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        self._set_up(features, coordinates, coordinate_field_map_key, coordinate_manager, device)
        self.quantization_mode = quantization_mode
        if coordinate_field_map_key is None:
            assert coordinates is not None
            self._key = self._manager._insert_field(coordinates.to(self.device), tensor_stride)
        elif coordinate_field_map_key in self._manager._fields:
            self._key = coordinate_field_map_key
            _require_rows(features, len(self._manager._fields[self._key]))
        else:
            raise ValueError(f"this coordinate manager has no field under {coordinate_field_map_key!r}")
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    def _coordinates(self) -> torch.Tensor:
        return self._manager._fields[self._key].clone()

    @property
    def coordinate_field_map_key(self) -> CoordinateMapKey:
        """The name of the points within their manager."""
        return self._key

    @eager
    def sparse(
        self,
        tensor_stride: PerAxis = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        quantization_mode: SparseTensorQuantizationMode | None = None,
    ) -> SparseTensor:
        """Merge the points into cells of this stride, or into those under a key, which may leave some out."""
        mode, key = quantization_mode or self.quantization_mode, coordinate_map_key
        if key is None:
            step = per_axis(tensor_stride, "tensor_stride", self.D)
            sites = self._cells(CoordinateMapKey(step))
            sites *= sites.new_tensor((1, *step))
            return SparseTensor(
                self._F, sites, step, coordinate_manager=self._manager, quantization_mode=mode
            )
        features = _features.reduce(
            self._F, self.inverse_mapping(key), self._manager.size(key), _REDUCTIONS[mode]
        )
        return on_key(self._manager, key, features)

    @eager
    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> torch.Tensor:
        """The row of each point's cell among the sites under a key, or -1."""
        return lookup(self._manager._grid_of(sparse_tensor_map_key), self._cells(sparse_tensor_map_key))

    def _cells(self, key: CoordinateMapKey) -> torch.Tensor:
        """Each point's cell, numbered as in the grid of that key."""
        cells, step = floored(self._manager._fields[self._key]), steps(key)
        return cells if set(step) == {1} else cells // cells.new_tensor((1, *step))


def on_key(manager: CoordinateManager, key: CoordinateMapKey, features: torch.Tensor) -> SparseTensor:
    """A tensor on sites that the manager holds."""
    return SparseTensor(features, coordinate_map_key=key, coordinate_manager=manager)


def require_sparse(value: Any, name: str = "the input") -> None:
    if not isinstance(value, SparseTensor):
        raise TypeError(f"{name} must be a SparseTensor, not {type(value).__name__}")


def aligned_features(tensors: Sequence[Tensor]) -> list[torch.Tensor]:
    """The features of tensors that must have one manager and one key."""
    if not tensors or not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(f"expected sparse tensors or fields, not {[type(x).__name__ for x in tensors]}")
    _require_one_manager(tensors)
    if len({(x._key, isinstance(x, SparseTensor)) for x in tensors}) > 1:
        raise ValueError(
            f"the tensors must have one key, not {[x._key for x in tensors]}; + takes the union of two"
        )
    return [x.F for x in tensors]


@eager
def unite(tensors: Sequence[SparseTensor]) -> tuple[SparseTensor, Sequence[torch.Tensor]]:
    """A tensor without channels on all their sites, and the rows that each of them has in it."""
    _require_one_manager(tensors)
    manager, stride = tensors[0]._manager, tensors[0].tensor_stride
    if any(x.tensor_stride != stride for x in tensors):
        raise ValueError(f"the tensors must have one tensor stride, not {[x.tensor_stride for x in tensors]}")
    key, merged = manager._insert(torch.cat([x._coordinates() for x in tensors]), stride, manager._new_name())
    empty = on_key(manager, key, tensors[0].F.new_empty(len(merged.first), 0))
    return empty, merged.inverse.split([len(x) for x in tensors])


def _require_one_manager(tensors: Sequence[Tensor]) -> None:
    if any(x._manager is not tensors[0]._manager for x in tensors):
        raise ValueError("the tensors must have one manager; make the later ones with coordinate_manager=")


def _require_rows(features: torch.Tensor, rows: int) -> None:
    if len(features) != rows:
        raise ValueError(f"features has {len(features)} rows, but the key names {rows}")
