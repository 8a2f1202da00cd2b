"""The two kinds of tensor, which turn into each other: features on sites, and on continuous points."""

from collections.abc import Callable, Sequence
from typing import Any

import sparsearr as sa

from ...interop._tensors import eager, torch
from .. import _features
from .._sites import Merged, lookup, per_axis
from ._kernels import PerAxis
from ._manager import CoordinateManager, CoordinateMapKey, MinkowskiAlgorithm, floored, steps
from ._tensor import REDUCTIONS, SparseTensorQuantizationMode, Tensor, require_one_manager, require_rows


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

    _is_field = False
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
        self.quantization_mode, how = quantization_mode, REDUCTIONS[quantization_mode]
        if coordinate_map_key is None:
            assert coordinates is not None
            self._key, self._merged = self._manager._insert(coordinates.to(self.device), tensor_stride, "")
            if self._merged.has_repeats:
                self._F = _features.reduce(self._F, self._merged.inverse, len(self._merged.first), how)
        else:
            self._key = coordinate_map_key
            require_rows(features, len(self._own_grid))
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    @property
    def _own_grid(self) -> sa.Grid:
        return self._manager._grid_of(self._key)

    def _coordinates(self) -> torch.Tensor:
        return self._manager.get_coordinates(self._key)

    def _combine(self, other: Any, combine: Callable[[Any, Any], torch.Tensor]) -> Any:
        if not isinstance(other, SparseTensor) or self._key == other._key:
            return super()._combine(other, combine)
        y, (ours, theirs) = unite([self, other])
        features = self._F.new_zeros(len(y), self._F.shape[1]).index_copy(0, ours, self._F)
        return y._with(features.index_copy(0, theirs, combine(features[theirs], other._F)))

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
        if not len(sites := self._coordinates()):
            raise ValueError("an empty tensor has no batch size for a sparse one; use dense(shape)")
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


def on_key(manager: CoordinateManager, key: CoordinateMapKey, features: torch.Tensor) -> SparseTensor:
    """A tensor on sites that the manager holds."""
    return SparseTensor(features, coordinate_map_key=key, coordinate_manager=manager)


def require_sparse(value: Any, name: str = "the input") -> None:
    if not isinstance(value, SparseTensor):
        raise TypeError(f"{name} must be a SparseTensor, not {type(value).__name__}")


@eager
def unite(tensors: Sequence[SparseTensor]) -> tuple[SparseTensor, Sequence[torch.Tensor]]:
    """A tensor without channels on all their sites, and the rows that each of them has in it."""
    require_one_manager(tensors)
    manager, stride = tensors[0]._manager, tensors[0].tensor_stride
    if any(x.tensor_stride != stride for x in tensors):
        raise ValueError(f"the tensors must have one tensor stride, not {[x.tensor_stride for x in tensors]}")
    key, merged = manager._insert(torch.cat([x._coordinates() for x in tensors]), stride, manager._new_name())
    empty = on_key(manager, key, tensors[0].F.new_empty(len(merged.first), 0))
    return empty, merged.inverse.split([len(x) for x in tensors])


class TensorField(Tensor):
    """Features on points at real positions, which may share a cell.

    The arguments are those of `SparseTensor`. By default `sparse()` takes the mean of a cell's points.
    """

    _is_field = True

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
            require_rows(features, len(self._manager._fields[self._key]))
        else:
            raise ValueError(f"this coordinate manager has no field under {coordinate_field_map_key!r}")
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    def _coordinates(self) -> torch.Tensor:
        points = self._manager._fields[self._key]
        return points.clone() if points.is_floating_point() else points.float()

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
            cells = self._cells(CoordinateMapKey(step))
            sites = cells * cells.new_tensor((1, *step))
            return SparseTensor(
                self._F, sites, step, coordinate_manager=self._manager, quantization_mode=mode
            )
        features = _features.reduce(
            self._F, self.inverse_mapping(key), self._manager.size(key), REDUCTIONS[mode]
        )
        return on_key(self._manager, key, features)

    @eager
    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> torch.Tensor:
        """The row of each point's cell among the sites under a key, or -1."""
        return lookup(self._manager._grid_of(sparse_tensor_map_key), self._cells(sparse_tensor_map_key))

    def _cells(self, key: CoordinateMapKey) -> torch.Tensor:
        """Each point's cell, numbered as in the grid of that key."""
        cells, step = floored(self._manager._fields[self._key]).long(), steps(key)
        return cells if set(step) == {1} else cells // cells.new_tensor((1, *step))
