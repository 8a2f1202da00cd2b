"""The arrays that spconv's CPU voxelisers take and give, and the names of its fused activations."""

from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from .._aliases import lacking

__all__ = ["Activation", "Tensor", "from_numpy", "gemm"]
__getattr__ = lacking("cumm.tensorview")


class Tensor:
    """An array on the host."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    @property
    def shape(self) -> list[int]:
        """The length of each axis."""
        return list(self._array.shape)

    def numpy(self) -> np.ndarray:
        """A copy of the array."""
        return self._array.copy()

    def numpy_view(self) -> np.ndarray:
        """The array itself."""
        return self._array


def from_numpy(array: np.ndarray) -> Tensor:
    """A `Tensor` that shares the array's memory."""
    return Tensor(array)


class Activation:
    """What a convolution applies to its result: `None_`, `ReLU`, `Sigmoid` or `LeakyReLU`.

    It is no `Enum`, since spconv's pickles make one without arguments and then set its state.
    """

    None_: ClassVar["Activation"]
    ReLU: ClassVar["Activation"]
    Sigmoid: ClassVar["Activation"]
    LeakyReLU: ClassVar["Activation"]
    _NAMES = "None_", "ReLU", "Sigmoid", "LeakyReLU"

    def __init__(self, value: int) -> None:
        self.value = value

    def __setstate__(self, value: int) -> None:
        self.value = value

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Activation, (self.value,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Activation) and self.value == other.value

    def __hash__(self) -> int:
        return self.value

    def __repr__(self) -> str:
        return f"Activation.{self._NAMES[self.value]}"


Activation.None_, Activation.ReLU, Activation.Sigmoid, Activation.LeakyReLU = map(Activation, range(4))
gemm = SimpleNamespace(Activation=Activation)
