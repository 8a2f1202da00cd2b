"""What convolutions and pools share: choosing the output sites, and finding the kernel map."""

from typing import TypeAlias

import sparsearr as sa

from ...interop._tensors import beside, torch
from ._kernels import KernelGenerator, PerAxis, taps_of
from ._manager import CoordinateMapKey, output_stride
from ._sparse import SparseTensor, require_sparse

Target: TypeAlias = torch.Tensor | CoordinateMapKey | SparseTensor | None


class Windowed(torch.nn.Module):
    """A layer with a window."""

    is_transpose = False
    _pooling = False

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis,
        dilation: PerAxis,
        kernel_generator: KernelGenerator | None,
        expand_coordinates: bool,
        dimension: int | None,
    ) -> None:
        super().__init__()
        self.kernel_generator = kernel_generator or KernelGenerator(
            kernel_size, stride, dilation, dimension=dimension
        )
        self.dimension, self.expand_coordinates = self.kernel_generator.dimension, expand_coordinates

    def _map(self, x: SparseTensor, target: Target) -> tuple[CoordinateMapKey, sa.KernelMap]:
        """The key of the output sites, which are `target` if it is given, and the map to them."""
        require_sparse(x)
        if self.dimension != x.D:
            raise ValueError(f"the layer has dimension {self.dimension}, but the tensor has {x.D}")
        manager, stride = x.coordinate_manager, self.kernel_generator.kernel_stride
        taps = taps_of(self.kernel_generator, self._pooling)
        wanted = output_stride(x.coordinate_map_key, stride, self.is_transpose)
        with beside(x.F):
            if target is None:
                key = manager._output_key(
                    x.coordinate_map_key, stride, taps, self.is_transpose, self.expand_coordinates
                )
            elif isinstance(target, CoordinateMapKey):
                key = target
            elif not isinstance(target, SparseTensor):
                key, _ = manager._insert(target.to(x.device), wanted, manager._new_name())
            elif target.coordinate_manager is manager:
                key = target.coordinate_map_key
            else:
                raise ValueError("the tensor that gives the output sites must have the input's manager")
            if key.get_tensor_stride() != wanted:
                raise ValueError(f"the output sites must have tensor stride {wanted}, unlike {key!r}")
            return key, manager._map(x.coordinate_map_key, key, taps, self.is_transpose)

    def extra_repr(self) -> str:
        """The geometry."""
        return repr(self.kernel_generator)
