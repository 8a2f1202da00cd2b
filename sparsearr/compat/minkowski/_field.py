"""Fields: features on points at real positions."""

from typing import Any

from ...interop._tensors import eager, torch
from .. import _features
from .._sites import lookup, per_axis
from ._kernels import PerAxis
from ._manager import CoordinateManager, CoordinateMapKey, MinkowskiAlgorithm, floored, steps
from ._sparse import SparseTensor, on_key
from ._tensor import REDUCTIONS, SparseTensorQuantizationMode, Tensor, require_rows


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
