"""What the core knows of the values that `sa.vjp` traces, whose classes lie above it."""

from typing import Any


class Traced:
    """A stand-in for a value whose gradient is being taken. Kernels must never get one."""

    __slots__ = ()

    value: Any
    node: Any

    def _merged(self, index: Any, size: int, mode: str) -> Any:
        """These rows, reduced as by `reductions.by_index`."""
        raise TypeError(f"features must be an array, not {type(self.value).__name__}")

    def _become_features(self, tensor: Any, grid: Any) -> None:
        """Finish making a tensor, as a traced one with these features."""
        raise TypeError(f"features must be an array, not {type(self.value).__name__}")


def require_plain(value: Any, name: str) -> None:
    if isinstance(value, Traced):
        raise TypeError(
            f"{name} is traced, but this function has no .vjp and would lose its gradient; to use the value "
            "as a constant, pass it through sa.stop_gradient first"
        )
