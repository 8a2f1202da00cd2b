"""What sparse tensors and fields share: features on coordinates that a manager holds, and arithmetic."""

import copy
import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

from ...interop._tensors import torch
from .. import _features
from ._manager import CoordinateManager, CoordinateMapKey


class SparseTensorQuantizationMode(enum.Enum):
    """How the rows of one site are merged. `RANDOM_SUBSAMPLE` takes the first."""

    RANDOM_SUBSAMPLE = 0
    UNWEIGHTED_AVERAGE = 1
    UNWEIGHTED_SUM = 2
    NO_QUANTIZATION = 3
    MAX_POOL = 4


REDUCTIONS: dict[SparseTensorQuantizationMode, _features.Reduction] = {
    SparseTensorQuantizationMode.RANDOM_SUBSAMPLE: "first",
    SparseTensorQuantizationMode.UNWEIGHTED_AVERAGE: "mean",
    SparseTensorQuantizationMode.UNWEIGHTED_SUM: "sum",
    SparseTensorQuantizationMode.NO_QUANTIZATION: "first",
    SparseTensorQuantizationMode.MAX_POOL: "max",
}


class Tensor:
    """What sparse tensors and fields share: features `F` on coordinates `C`, which a manager holds."""

    _is_field: bool  # a field and a sparse tensor may have equal keys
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

    def _rows_at(self, batch_index: int) -> torch.Tensor:
        """A negative index counts from the last entry, as in the decomposed lists."""
        if batch_index < 0:
            return self.decomposition_permutations[batch_index]
        return self._coordinates()[:, 0] == batch_index

    def features_at(self, batch_index: int) -> torch.Tensor:
        """The features of one batch entry."""
        return self._F[self._rows_at(batch_index)]

    def coordinates_at(self, batch_index: int) -> torch.Tensor:
        """The coordinates of one batch entry, without the batch index."""
        return self.C[self._rows_at(batch_index), 1:]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Both, for one batch entry."""
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    def _combine(self, other: Any, combine: Callable[[Any, Any], torch.Tensor]) -> Any:
        if torch.is_tensor(other):
            return self._with(combine(self._F, other))
        if not isinstance(other, Tensor):
            return NotImplemented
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


def aligned_features(tensors: Sequence[Tensor]) -> list[torch.Tensor]:
    """The features of tensors that must have one manager and one key."""
    if not tensors or not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(f"expected sparse tensors or fields, not {[type(x).__name__ for x in tensors]}")
    require_one_manager(tensors)
    if len({(x._key, x._is_field) for x in tensors}) > 1:
        raise ValueError(
            f"the tensors must have one key, not {[x._key for x in tensors]}; + takes the union of two"
        )
    return [x.F for x in tensors]


def require_one_manager(tensors: Sequence[Tensor]) -> None:
    if any(x._manager is not tensors[0]._manager for x in tensors):
        raise ValueError("the tensors must have one manager; make the later ones with coordinate_manager=")


def require_rows(features: torch.Tensor, rows: int) -> None:
    if len(features) != rows:
        raise ValueError(f"features has {len(features)} rows, but the key names {rows}")
