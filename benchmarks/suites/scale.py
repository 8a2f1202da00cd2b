"""How time and memory grow at ten times the usual size, features over 2 GiB, and the slowest refusal.

The usual size is the scan's sites, and a million of its points, taken in their order again and again. Ten
times that is ten copies side by side in one batch entry. Features have 16 float32 channels. Operators
without sites get ten times the rows, keys, images, queries or boxes, at the same density.

Both sizes start every call cold, on one thread. The pool of freed blocks is emptied and the C library gives
back its own, as they would spare the usual size alone its page faults. A large buffer is swept through the
caches, so that neither finds its input there. The usual size may still keep in cache what it reads more than
once within a call. Time is processor time, the best of up to three turns. Memory is the peak that
`tracemalloc` sees in a call, beyond its inputs.
"""

import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import sparsearr as sa

from .. import fresh
from ..harness import Count, Growth, Options, threads
from ..workloads import ORIGIN, SHAPE, VOXEL_SIZE, Scan

COPIES, MAX_GROWTH = 10, 12
POINTS, CHANNELS = 1_000_000, 16
REFUSAL_SECONDS = 2
_PITCH = SHAPE[0] + 64  # from one copy to the next, so that no window holds both
_SWEPT_BYTES = 256 << 20

Calls = Iterator[tuple[str, Callable[[], object]]]


class Scene:
    """Copies of the scan, and seeded arrays."""

    def __init__(self, scan: Scan, copies: int) -> None:
        self.scan, self.copies, self.rng = scan, copies, np.random.default_rng(0)
        self.coords = self.side_by_side(scan.coords, _PITCH)
        self.x = sa.SparseTensor(self.coords, self.floats(len(self.coords), CHANNELS))

    def side_by_side(self, rows: np.ndarray, pitch: float) -> np.ndarray:
        return np.concatenate([rows + np.array([i * pitch, 0, 0], rows.dtype) for i in range(self.copies)])

    def points(self) -> np.ndarray:
        inside = self.scan.points[
            sa.voxelize(self.scan.points, VOXEL_SIZE, origin=ORIGIN, spatial_shape=SHAPE)[1] >= 0
        ]
        return self.side_by_side(np.resize(inside, (POINTS, 3)), _PITCH * VOXEL_SIZE)

    def floats(self, *shape: int) -> np.ndarray:
        return self.rng.random(shape, np.float32)

    def uncached(self) -> sa.SparseTensor:
        """The tensor, with no index or map yet."""
        return sa.SparseTensor(self.x.grid.replace(), self.x.features)


def both_ways(function, *args, **options) -> tuple:
    """Forward and backward. The result stands in for its own gradient."""
    result, pullback = function.vjp(*args, **options)
    return pullback(result.features if isinstance(result, sa.SparseTensor) else result)


def _points(on: Scene) -> Calls:
    points = on.points()
    x, index = sa.voxelize(points, VOXEL_SIZE, origin=ORIGIN)
    x = x.with_features(on.floats(len(x), CHANNELS))
    positions = x.to_lattice(points).astype(np.float32)
    yield "voxelize", lambda: sa.voxelize(points, VOXEL_SIZE, points, origin=ORIGIN)
    yield "devoxelize †", lambda: both_ways(sa.devoxelize, x, index)
    yield "group_points", lambda: sa.group_points(points, VOXEL_SIZE, max_points=5, origin=ORIGIN)
    yield "interpolate", lambda: sa.interpolate(x, positions)
    yield "splat", lambda: sa.splat(positions, points)


def _indexes(on: Scene) -> Calls:
    shuffled = on.rng.permutation(on.coords)
    yield "Grid, shuffled rows", lambda: sa.Grid(shuffled)
    yield "HashTable, built and searched", lambda: sa.HashTable(on.coords).lookup(shuffled)
    yield "3x3x3 map", lambda: sa.kernel_map(on.uncached(), 3)
    yield (
        "Strided map and its reverse",
        lambda: sa.kernel_map(on.uncached(), 3, stride=2, expand=True).T.neighbors(),
    )
    yield "spatial_order", lambda: sa.spatial_order(on.x)


def _windows(on: Scene) -> Calls:
    x, weight = on.x, on.floats(3, 3, 3, CHANNELS, CHANNELS)
    offsets, stencil = on.floats(len(x), 9, 3), on.floats(3, 3, 3)
    yield "conv", lambda: sa.conv(x, weight)
    yield "conv_backward", lambda: sa.conv_backward(sa.kernel_map(x, 3), x.features, weight, x.features)
    yield "max_pool †", lambda: both_ways(sa.max_pool, x, 2)
    yield "global_pool and broadcast", lambda: sa.broadcast(x, sa.global_pool(x, "mean"), "add")
    yield "deform_conv, 3x3x1", lambda: sa.deform_conv(x, offsets, weight[:, :, :1])
    yield "correlate", lambda: sa.correlate(x, stencil)
    yield "label", lambda: sa.label(x)


def _site_sets(on: Scene) -> Calls:
    x, moved, mask = on.x, sa.SparseTensor(on.coords + 1, on.x.features), on.x.features[:, 0] > 0.5
    yield "union", lambda: sa.union(x, moved)
    yield "prune and reindex", lambda: sa.reindex(sa.prune(x, mask), x)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "x.npz")
        yield "save and load", lambda: (sa.save(path, x), sa.load(path))


def _rows(on: Scene) -> Calls:
    x, weight, labels = on.x, on.floats(CHANNELS, CHANNELS), on.rng.integers(0, CHANNELS, len(on.x))
    yield "linear †", lambda: both_ways(sa.linear, x, weight)
    yield "batch_norm †", lambda: both_ways(sa.batch_norm, x, weight[0], weight[1])
    yield "layer_norm †", lambda: both_ways(sa.layer_norm, x, weight[0], weight[1])
    yield "gelu †", lambda: both_ways(sa.gelu, x)
    yield "cross_entropy †", lambda: both_ways(sa.cross_entropy, x, labels)


def _keys(on: Scene) -> Calls:
    values, keys = (
        on.floats(on.copies * POINTS),
        on.rng.integers(0, [128 * on.copies, 128, 128], (on.copies * POINTS, 3), np.int32),
    )
    yield "argsort", lambda: sa.argsort(values)
    yield "topk", lambda: sa.topk(values, 100)
    yield "unique", lambda: sa.unique(keys, True, True, True)


def _dense(on: Scene) -> Calls:
    volume, weight = on.floats(1, 50 * on.copies, 50, 50, CHANNELS), on.floats(3, 3, 3, CHANNELS, CHANNELS)
    yield "dense.conv †", lambda: both_ways(sa.dense.conv, volume, weight, padding=1, channels_last=True)
    yield "from_dense and todense", lambda: sa.from_dense(volume).todense()
    levels = [on.floats(on.copies, 6, 64 >> level, 176 >> level, CHANNELS) for level in range(4)]
    where, shares = on.floats(on.copies, 8000, 4, 3), on.floats(on.copies, 8000, 4, 4)
    yield "msmv_sampling †", lambda: both_ways(sa.msmv_sampling, levels, where, shares)


def _boxes(on: Scene) -> Calls:
    count = 20_000 * on.copies
    corners, scores = on.floats(count, 2) * np.float32([500 * on.copies, 500]), on.floats(count, 1)
    table = np.hstack([0 * scores, scores, corners, corners + 4])[None]
    yield "non_max_suppression", lambda: sa.detection.non_max_suppression(table, [count])
    boxes = np.hstack([corners, on.floats(count, 5) + np.float32([0, 4, 1.5, 1.5, 0])])
    yield "nms_rotated", lambda: sa.detection.nms_rotated(boxes, scores[:, 0], 0.1)


def _matrices(on: Scene) -> Calls:
    matrix = sa.kernel_map(on.x, 3).to_scipy(on.floats(27))
    yield "csrmm of the 3x3x3 map", lambda: sa.csr.csrmm(matrix, on.x.features)
    yield "csr.transpose", lambda: sa.csr.transpose(matrix)


FAMILIES = [_points, _indexes, _windows, _site_sets, _rows, _keys, _dense, _boxes, _matrices]


def growth(options: Options) -> Iterator[Growth]:
    with threads(1):
        scenes = Scene(options.scan, 1), Scene(options.scan, COPIES)
        for family in FAMILIES:
            for (name, usual), (_, large) in zip(*map(family, scenes), strict=True):
                yield grown(name, usual, large, options)


def grown(name: str, usual: Callable[[], object], large: Callable[[], object], options: Options) -> Growth:
    """A call at the usual size, beside the same at ten times that."""
    swept = np.zeros(_SWEPT_BYTES, np.uint8)
    # The first turn also compiles, and makes the maps that a grid remembers.
    turns = [(_time(usual, swept), _time(large, swept)) for _ in range(min(3, options.rounds + 1))]
    return Growth(name, tuple(np.min(turns, axis=0).tolist()), (_peak(usual), _peak(large)), MAX_GROWTH)


def _peak(call: Callable[[], object]) -> float:
    sa.empty_cache()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def _time(call: Callable[[], object], swept: np.ndarray) -> float:
    sa.empty_cache()
    swept += 1
    start = time.process_time()
    call()
    return 1e3 * (time.process_time() - start)


def over_2_gib(options: Options) -> Iterator[Count]:
    """Every copy has the same features, so the first and the last must give what the scan alone gives."""
    usual, large = Scene(options.scan, 1), Scene(options.scan, COPIES)
    channels = 32 * (2**31 // (len(large.x) * 4 * 32) + 1)
    x = usual.x.with_features(usual.floats(len(usual.x), channels) - 0.5)
    copies = large.x.with_features(np.tile(x.features, (COPIES, 1)))
    scale, shift = usual.floats(2, channels)
    calls = [
        (sa.conv, (usual.floats(3, 3, 3, channels, 16),), {}),
        (sa.conv, (usual.floats(3, 3, 3, 32, channels), shift), {"groups": channels // 32}),
        (sa.conv, (usual.floats(3, 3, 3, 1, channels),), {"groups": channels}),
        (sa.max_pool, (2,), {}),
        (sa.avg_pool, (3,), {"stride": 2}),
        (sa.batch_norm, (scale, shift), {}),
        (sa.layer_norm, (scale, shift), {}),
        (sa.relu, (), {}),
        (sa.gelu, (), {}),
    ]
    wrong = 0
    for function, args, geometry in calls:
        expected = _results(function, x, args, geometry, 1)
        for got, want in zip(_results(function, copies, args, geometry, COPIES), expected, strict=True):
            wrong += _wrong_rows(got, want)
    size = copies.features.nbytes / 2**30
    yield Count(f"Wrong rows in {len(calls)} operators † on features of {size:.2f} GiB", wrong, 0)


def _results(function, x: sa.SparseTensor, args: tuple, geometry: dict, copies: int) -> Iterator[np.ndarray]:
    """The result and the input's gradient on the first and last copy, and the other gradients per copy."""

    def ends(rows: np.ndarray) -> Iterator[np.ndarray]:
        return (rows.reshape(copies, -1, rows.shape[1])[i].copy() for i in (0, -1))

    y, pullback = function.vjp(x, *args, **geometry)
    yield from ends(y.features)
    # In place, to save memory. The result itself would cancel in batch norm's gradient.
    d_x, *others = pullback(np.abs(y.features, out=y.features))
    yield from ends(d_x)
    yield from (d.reshape(-1, d.shape[-1]) / copies for d in others if d is not None)


def _wrong_rows(got: np.ndarray, want: np.ndarray) -> int:
    tolerance = 1e-4 * max(want.max(), -want.min())
    got -= want
    return len(got) - int(np.count_nonzero(np.abs(got, out=got).max(axis=1) <= tolerance))


def refusals(options: Options) -> Iterator[Count]:
    """In a new process under a memory cap. A time includes making the inputs, but not compiling."""
    if sys.platform != "linux":
        return
    from tests.support.refusals import attempt

    outcomes = fresh.call(attempt, 2)[1]
    if faults := {name: fault for name, (fault, _) in outcomes.items() if fault}:
        sys.exit(f"these requests were not refused properly: {faults}")
    seconds, name = max((seconds, name) for name, (_, seconds) in outcomes.items())
    yield Count(f"Slowest of {len(outcomes)} refusals, in seconds: {name}", seconds, REFUSAL_SECONDS)


PARTS = [growth, over_2_gib, refusals]
