"""The two residual blocks of ResNet, with the names that checkpoints give their layers."""

from ....interop._tensors import torch
from .._conv import MinkowskiConvolution
from .._kernels import PerAxis
from .._norms import MinkowskiBatchNorm
from .._sparse import SparseTensor
from ..MinkowskiNonlinearity import MinkowskiReLU

__all__ = ["BasicBlock", "Bottleneck"]


class _Block(torch.nn.Module):
    """Layers `conv1`, `norm1`, `conv2` and so on, with the input, through `downsample`, added at the end."""

    expansion: int
    _kernel_sizes: tuple[int, ...]

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        downsample: torch.nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        sizes = self._kernel_sizes
        widths = [inplanes, *[planes] * (len(sizes) - 1), planes * self.expansion]
        for i, size in enumerate(sizes):
            step = stride if i == sizes.index(3) else 1
            conv = MinkowskiConvolution(widths[i], widths[i + 1], size, step, dilation, dimension=dimension)
            self.add_module(f"conv{i + 1}", conv)
            self.add_module(f"norm{i + 1}", MinkowskiBatchNorm(widths[i + 1], momentum=bn_momentum))
        self.relu, self.downsample = MinkowskiReLU(inplace=True), downsample

    def forward(self, x: SparseTensor) -> SparseTensor:
        """The block's result."""
        y = self.norm1(self.conv1(x))
        for i in range(2, len(self._kernel_sizes) + 1):
            y = getattr(self, f"norm{i}")(getattr(self, f"conv{i}")(self.relu(y)))
        y += x if self.downsample is None else self.downsample(x)
        return self.relu(y)


class BasicBlock(_Block):
    """Two convolutions of size 3, of which the first has the stride."""

    expansion = 1
    _kernel_sizes = 3, 3


class Bottleneck(_Block):
    """Convolutions of size 1, 3 and 1, which end in four times `planes` channels."""

    expansion = 4
    _kernel_sizes = 1, 3, 1
