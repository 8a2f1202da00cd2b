"""spconv doing the work that we do, on the same sites with the same weights.

It must not import sparsearr, since the process that measures spconv's memory loads it.
"""

import logging
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import torch

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # spconv uses names that PyTorch has deprecated
    import spconv.pytorch as spconv
    from spconv.core import ConvAlgo
    from spconv.pytorch import ops
    from spconv.pytorch.utils import PointToVoxel

# The CPU backward asks for a CUDA stream, which it never uses. On a GPU, the benchmark uses this one anyway.
ops.get_current_stream = lambda: 0
# PyTorch logs a notice about one of those names too.
logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)


def indices(coords: np.ndarray, batch: np.ndarray | int = 0) -> torch.Tensor:
    """Coordinates behind a column of batch ids."""
    return torch.from_numpy(np.insert(coords, 0, batch, axis=1))


def filters(weight: np.ndarray) -> torch.Tensor:
    """Our `(*kernel, Cin, Cout)` as spconv's `(Cout, *kernel, Cin)`."""
    return torch.from_numpy(np.moveaxis(weight, -1, 0).copy())


def weight_of(filters: torch.Tensor) -> np.ndarray:
    """The inverse of `filters`. It leaves a vector as it is."""
    return np.moveaxis(filters.detach().numpy(), 0, -1)


class Voxeliser:
    """Voxels that keep the first of up to `most` points of three columns."""

    def __init__(self, size: float, origin: Sequence[float], shape: Sequence[int], most: int) -> None:
        far = [low + size * n for low, n in zip(origin, shape, strict=True)]
        self._generator = PointToVoxel([size] * 3, [*origin, *far], 3, most, 1)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Coordinates and features in spconv's own row order, and each point's row."""
        voxels, zyx, _, index = self._generator.generate_voxel_with_id(torch.from_numpy(points))
        return zyx.numpy()[:, ::-1], voxels.numpy()[:, 0], index.numpy()


class Map:
    """The indice pairs of a 3x3x3 kernel on the same sites, and single layers on them."""

    def __init__(self, sites: torch.Tensor, shape: Sequence[int]) -> None:
        geometry = [[value] * 3 for value in (3, 1, 1, 1, 0)]  # size, stride, padding, dilation, out padding
        _, self._pairs, self._counts = ops.get_indice_pairs(
            sites, 1, list(shape), ConvAlgo.Native, *geometry, subm=True
        )

    def neighbors(self) -> np.ndarray:
        """As `KernelMap.neighbors`. spconv leaves out the centre tap, and counts only the taps before it."""
        _, taps, rows = self._pairs.shape
        table = np.full((rows, taps), -1, np.int32)
        table[:, taps // 2] = np.arange(rows)
        for tap in set(range(taps)) - {taps // 2}:
            inputs, outputs = self._pairs[:, tap, : self._counts[min(tap, taps - 1 - tap)]].numpy()
            table[outputs, tap] = inputs
        return table

    def forward(self, features: np.ndarray, weight: torch.Tensor) -> np.ndarray:
        x = torch.from_numpy(features)
        return ops.indice_conv(x, weight, self._pairs, self._counts, len(x), subm=True).numpy()

    def backward(self, features: np.ndarray, weight: torch.Tensor, grad: np.ndarray) -> list[np.ndarray]:
        x, d_y = torch.from_numpy(features), torch.from_numpy(grad)
        d_x, d_weight = ops.indice_conv_backward(x, weight, d_y, self._pairs, self._counts, subm=True)
        return [d_x.numpy(), weight_of(d_weight)]


class Branches(spconv.SparseModule):
    """The features of `shortcut(x)` and of `body(x)`, added or side by side."""

    def __init__(self, body: torch.nn.Module, shortcut: torch.nn.Module, add: bool) -> None:
        super().__init__()
        self.body, self.shortcut, self._add = body, shortcut, add

    def forward(self, x: spconv.SparseConvTensor) -> spconv.SparseConvTensor:
        far, near = self.body(x), self.shortcut(x).features
        return far.replace_feature(near + far.features if self._add else torch.cat([near, far.features], 1))


class Network:
    """Modules from `spconv_modules.convert`, run on NumPy's arrays."""

    def __init__(self, modules: torch.nn.Module, shape: Sequence[int]) -> None:
        self._modules, self._shape = modules, list(shape)

    def cached(self, sites: torch.Tensor, features: np.ndarray) -> Callable[[], spconv.SparseConvTensor]:
        """A call of the modules alone, on a tensor that has their maps. It freezes their parameters."""
        x = spconv.SparseConvTensor(torch.from_numpy(features), sites, self._shape, 1)
        x.indice_dict = self._modules.requires_grad_(False)(x).indice_dict
        return lambda: self._modules(x)

    def forward(self, sites: torch.Tensor, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The output's coordinates and features, in spconv's own row order."""
        with torch.no_grad():
            y = self._modules(spconv.SparseConvTensor(torch.from_numpy(features), sites, self._shape, 1))
        return y.indices[:, 1:].numpy(), y.features.numpy()

    def gradients(self, sites: torch.Tensor, features: np.ndarray, grad: np.ndarray) -> list[np.ndarray]:
        """Forward and backward: the gradient of the input, then of each parameter in turn."""
        x = torch.from_numpy(features).requires_grad_()
        y = self._modules(spconv.SparseConvTensor(x, sites, self._shape, 1))
        d_x, *rest = torch.autograd.grad(y.features, [x, *self._modules.parameters()], torch.from_numpy(grad))
        return [d_x.numpy(), *map(weight_of, rest)]


class Trainer:
    """Modules with PyTorch's AdamW, and cross-entropy with a `weight` for each class."""

    def __init__(self, modules: torch.nn.Module, shape: Sequence[int], weight: np.ndarray) -> None:
        self._modules, self._shape, self._weight = modules, list(shape), torch.from_numpy(weight)
        self._optimizer = torch.optim.AdamW(modules.parameters())

    def step(
        self, sites: torch.Tensor, batch_size: int, features: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Train on one batch. Gives the logits and the loss."""
        self._optimizer.zero_grad()
        y = self._modules(spconv.SparseConvTensor(torch.from_numpy(features), sites, self._shape, batch_size))
        target = torch.from_numpy(labels).long()
        loss = torch.nn.functional.cross_entropy(y.features, target, self._weight, ignore_index=-1)
        loss.backward()
        self._optimizer.step()
        return y.features.detach().numpy(), loss.item()

    def gradients(self) -> list[np.ndarray]:
        """Those of the last step, in our layout."""
        return [weight_of(parameter.grad) for parameter in self._modules.parameters()]

    def state(self) -> list[np.ndarray]:
        """The parameters and the norms' statistics, in the order and the layout of `Layer.state`."""
        return [weight_of(array) for array in self._modules.state_dict().values() if array.ndim]
