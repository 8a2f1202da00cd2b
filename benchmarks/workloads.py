"""The work that the suites share: a LiDAR sweep, a room scan, and the networks."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import sparsearr as sa
from sparsearr import nn
from sparsearr._cli.demo import clouds, net, street
from sparsearr._cli.demo.probe import probed

VOXEL_SIZE = 0.1
ORIGIN = (-80.0, -80.0, -2.0)
SHAPE = (1600, 1600, 80)
ROOM_VOXEL_SIZE = 0.02

# One pass in training mode gives such a norm the statistics of that input.
_norm = functools.partial(nn.BatchNorm, momentum=1.0)


@dataclass(frozen=True)
class Scan:
    """A cloud's points, its sites in sorted order, and three features of the first point in each."""

    description: str
    points: np.ndarray
    coords: np.ndarray
    features: np.ndarray
    shape: tuple[int, ...] = SHAPE

    def nearest(self, count: int) -> "Scan":
        """The sites nearest to the middle row, in their order."""
        distances = np.linalg.norm(self.coords - self.coords[len(self.coords) // 2], axis=1)
        rows = np.sort(np.argsort(distances, kind="stable")[:count])
        return replace(self, coords=self.coords[rows], features=self.features[rows])


def load_scan(path: str | None) -> Scan:
    """The sweep in a file, or the simulated street."""
    points = street.simulate()[0] if path is None else clouds.read_cloud(path).astype(np.float32)
    x, voxels = sa.voxelize(points, VOXEL_SIZE, points, origin=ORIGIN, spatial_shape=SHAPE, reduce="first")
    outside = np.count_nonzero(voxels < 0)
    if outside == len(points):
        raise ValueError(f"{path} has no point in the grid of {SHAPE} voxels of {VOXEL_SIZE} from {ORIGIN}")
    description = (
        f"{'the simulated street' if path is None else Path(path).name}, {len(points):,} points"
        + (f" ({outside:,} of them outside the grid)" if outside else "")
        + f", {_sizes(x)}"
    )
    return Scan(description, points, np.array(x.coords), np.array(x.features))


def load_room(path: str) -> Scan:
    """Raw float32 x, y, z, red, green and blue, in 2 cm voxels that hold their first point's colour."""
    points, attributes = sa.read_points(path, columns=("x", "y", "z", "red", "green", "blue"))
    colours = np.stack(list(attributes.values()), axis=1) / np.float32(255)
    x, _ = sa.voxelize(points, ROOM_VOXEL_SIZE, colours, origin=np.nanmin(points, axis=0), reduce="first")
    shape = tuple(64 * (x.coords.max(axis=0) // 64 + 1).astype(object))  # Net halves it six times
    description = f"{Path(path).name}, {len(points):,} points, {_sizes(x)}"
    return Scan(description, points, np.array(x.coords), np.array(x.features), shape)


def _sizes(x: sa.SparseTensor) -> str:
    return f"{len(x):,} sites, {sa.kernel_map(x, 3).num_pairs:,} pairs for 3x3x3"


def tensor(coords: np.ndarray, features: np.ndarray, shape: tuple[int, ...] = SHAPE) -> sa.SparseTensor:
    """A tensor on a new grid, which has no index or map yet."""
    return sa.SparseTensor(coords, features, spatial_shape=shape)


def unet(channels: tuple[int, ...]) -> nn.UNet:
    """A residual U-Net for 20 classes, with two blocks on each level of the encoder and of the decoder."""
    return nn.UNet(3, 20, channels, residual=True, blocks=2, decoder_blocks=2, norm=_norm)


def detector() -> nn.Sequential:
    """The backbone of SECOND and its successors: three expanding steps of stride 2, then one along z."""
    rng = np.random.default_rng(0)

    def block(inputs: int, width: int, size: int | tuple[int, ...] = 3, **geometry: object) -> nn.Layer:
        conv = nn.Conv(inputs, width, size, bias=False, seed=rng, **geometry)
        return nn.Sequential(conv, _norm(width), nn.ReLU())

    blocks = [block(3, 16), block(16, 16)]
    for inputs, width, padding in (16, 32, 1), (32, 64, 1), (64, 64, (1, 1, 0)):
        down = block(inputs, width, stride=2, padding=padding, expand=True)
        blocks += [down, block(width, width), block(width, width)]
    return nn.Sequential(*blocks, block(64, 128, (1, 1, 3), stride=(1, 1, 2), padding=0, expand=True))


def record(*, tf32: bool = False) -> nn.Sequential:
    """What spconv's published times are for: Net's fourteen 3x3x3 layers, with max pooling between levels."""
    convs = [layer for layer in net.net(tf32=tf32).layers().values() if isinstance(layer, nn.Conv)]
    return nn.Sequential(
        *(conv if conv.options["stride"] == 1 else nn.MaxPool(2, padding=0, expand=True) for conv in convs)
    )


def flops(network: nn.Layer, x: sa.SparseTensor) -> int:
    """The multiplications and additions of a network's convolutions, in a forward pass."""
    watched, probes = probed(network)
    watched.vjp(x)
    return sum(probe.flops for probe in probes)


def gradients(network: nn.Layer, x: sa.SparseTensor, grad: np.ndarray) -> list[np.ndarray]:
    """Forward and backward: the gradient of the input, then of each parameter in turn."""
    d_x, grads = network.vjp(x)[1](grad)
    return [d_x, *grads.values()]
