"""The operations that `check` runs on both devices. A new family adds a function, and lines to `CASES`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import sparsearr as sa

from .._backend import Array, Backend
from .._gradients import primary

FLOATS = ("float32", "float64", "float16", "bfloat16")
SITES = 1500
"""About how many sites a case has: several tiles of rows, but too few to fill a card."""


class Inputs:
    """Seeded arrays on one device. The same calls give the same values on any other."""

    def __init__(self, backend: Backend, dtype: np.dtype, sites: int) -> None:
        self.put, self._dtype, self._sites = backend.arrays.from_host, dtype, sites
        self.device, self._rng = backend.device, np.random.default_rng(0)
        self.side = max(2, round((2 * sites) ** (1 / 3)))

    def floats(self, *shape: int, scale: float = 1.0) -> Array:
        return self.put((scale * self._rng.standard_normal(shape)).astype(self._dtype))

    def keys(self, distinct: bool = True) -> np.ndarray:
        """Host rows of a batch id and three coordinates, in no order. They fill a quarter of their box."""
        shape = 2, self.side, self.side, self.side
        cells = self._rng.choice(np.prod(shape), self._sites, replace=not distinct)
        return np.column_stack(np.unravel_index(cells, shape))

    def tensor(self, channels: int, spread: int = 0, **options: Any) -> sa.SparseTensor:
        """A batch of two, with the second entry moved by `spread` along every axis."""
        keys = self.keys()
        coords, batch = self.put(keys[:, 1:] + spread * keys[:, :1]), self.put(keys[:, 0])
        return sa.SparseTensor(coords, self.floats(len(keys), channels), batch, **options)

    def both_ways(self, function: Any, *args: Any, **options: Any) -> dict[str, Any]:
        """A differentiable function's result, and its gradients for a random one of the result."""
        result, pullback = function.vjp(*args, **options)
        return {"result": result, "gradient": pullback(self.floats(*primary(result).shape))}


class Case(NamedTuple):
    """`run` gives arrays, grids and tensors, in any nest of dictionaries, lists and tuples.

    `precision` is a float type or "tf32". `size` multiplies the number of sites.
    """

    name: str
    run: Callable[[Inputs], Any]
    precision: str = "float32"
    size: int = 1


def _hash_table(on: Inputs) -> Any:
    table = sa.HashTable(on.put(on.keys() << 40))
    return table.lookup(on.put(on.keys(distinct=False) << 40))


def _unique(on: Inputs) -> Any:
    return [sa.unique(on.put((on.keys(distinct=False) - 3) << shift), True, True, True) for shift in (0, 40)]


def _grid(on: Inputs) -> Any:
    keys = on.keys(distinct=False)
    coords, batch = on.put(keys[:, 1:]), on.put(keys[:, 0])
    merged = sa.SparseTensor(coords, on.floats(len(keys), 3), batch, duplicates="sum")
    return {"merged": merged, "lookup": on.tensor(1).lookup(coords, batch), "centers": merged.centers()}


def _voxelize(on: Inputs, reduce: str) -> Any:
    points = on.put((on.keys(distinct=False)[:, 1:] * 0.1 - 0.25).astype(np.float32))
    there = on.both_ways(sa.voxelize, points, 0.2, on.floats(len(points), 5), reduce=reduce)
    return {"voxelize": there, "devoxelize": on.both_ways(sa.devoxelize, *there["result"])}


def _labels(on: Inputs) -> Any:
    """The points lie a subnormal distance to either side of a cell's edge."""
    keys = on.keys(distinct=False)
    points = on.put(((keys[:, 1:] - 1) * 1e-42).astype(np.float32))
    return sa.voxelize(points, 0.2, on.put(keys[:, 1:2]), reduce="mode")


def _pools(on: Inputs) -> Any:
    x = on.tensor(5)
    coarse = sa.max_pool(x, 2)
    return {
        "windows": [on.both_ways(f, x, 3, stride=2) for f in (sa.max_pool, sa.avg_pool, sa.sum_pool)],
        "unpool": on.both_ways(sa.unpool, coarse, 2, onto=x),
        "global_pool": [on.both_ways(sa.global_pool, x, mode) for mode in ("mean", "max")],
        "broadcast": [on.both_ways(sa.broadcast, x, on.floats(2, 5), mode) for mode in ("mul", "cat")],
    }


def _site_sets(on: Inputs) -> Any:
    x, y = on.tensor(3), on.tensor(3)
    return {
        "union": on.both_ways(sa.union, x, y),
        "prune": on.both_ways(sa.prune, x, on.put(on.keys()[:, 1] % 3 > 0)),
        "reindex": on.both_ways(sa.reindex, x, y),
        "concatenate": on.both_ways(sa.concatenate, [x, x]),
    }


def _point_groups(on: Inputs) -> Any:
    keys = on.keys(distinct=False)
    points, batch = on.put(keys[:, 1:].astype(np.float32)), on.put(keys[:, 0])
    return {
        "group_points": sa.group_points(points, 2, batch=batch, max_points=2, max_voxels=on.side),
        "segment_reduce": on.both_ways(sa.segment_reduce, points, on.put(keys[:, 1] - 1), on.side, "min"),
    }


def _volumes(on: Inputs) -> Any:
    x = on.tensor(3, spatial_shape=(on.side,) * 3)
    return {"todense": on.both_ways(sa.todense, x), "from_dense": sa.from_dense(x.todense())}


def _batches(on: Inputs) -> Any:
    return sa.stack(sa.unstack(on.tensor(3))[::-1])


def _map(on: Inputs, size: int, spread: int = 0, **options: Any) -> Any:
    kmap = sa.kernel_map(on.tensor(1, spread), size, **options)
    tables = {"neighbors": kmap.neighbors(), "reverse": kmap.T.neighbors(), "pairs": kmap.pairs(1)}
    return {"output": kmap.output, **tables}


def _conv(
    on: Inputs, inputs: int, outputs: int, size: int = 3, function: Any = sa.conv, **options: Any
) -> Any:
    depth = inputs // options.get("groups", 1)
    weight = on.floats(size, size, size, depth, outputs, scale=depth**-0.5)
    return on.both_ways(function, on.tensor(inputs), weight, on.floats(outputs), **options)


def _own_table(on: Inputs) -> Any:
    """Each tap brings the same few inputs to many outputs."""
    table = on.put(on.keys(distinct=False)[:, 1:] - 1)
    return on.both_ways(sa.conv_forward, table, on.floats(on.side, 8), on.floats(3, 8, 8))


def _dense_conv(on: Inputs, function: Any, shape: tuple[int, ...], **options: Any) -> Any:
    size = (on.side,) * (len(shape) - 2)
    data = on.floats(2, *size, 16) if options.get("channels_last") else on.floats(2, 16, *size)
    return on.both_ways(function, data, on.floats(*shape, scale=0.1), on.floats(24), **options)


def _norm(on: Inputs) -> Any:
    x, weight, bias = on.tensor(20), on.floats(20), on.floats(20)
    mean, var = sa.batch_stats(x)
    return {
        "training": on.both_ways(sa.batch_norm, x, weight, bias),
        "inference": on.both_ways(sa.batch_norm, x, weight, bias, mean=mean, var=var),
        "relu": on.both_ways(sa.relu, x),
    }


def _interpolation(on: Inputs) -> Any:
    keys = on.keys(distinct=False)
    positions, batch = on.put((keys[:, 1:] * 0.75 - 0.5).astype(np.float32)), on.put(keys[:, 0])
    return {
        "interpolate": on.both_ways(sa.interpolate, on.tensor(5), positions, batch),
        "splat": on.both_ways(sa.splat, positions, on.floats(len(keys), 5), batch),
    }


def _sampling(on: Inputs) -> Any:
    sides, queries = [(9, 12), (5, 6), (3, 3)], 4 * on.side
    feats = [on.floats(2, 3, *side, 16) for side in sides]
    by_view = feats, on.floats(2, queries, 4, 3, scale=0.5), on.floats(2, queries, 4, 3)
    shape = 2, queries, 2, 3, 2
    by_head = on.floats(2, 147, 2, 5), on.floats(*shape, 2, scale=0.5), on.floats(*shape)
    return {
        "msmv_sampling": on.both_ways(sa.msmv_sampling, *by_view),
        "ms_deform_attn": on.both_ways(sa.ms_deform_attn, *by_head, spatial_shapes=sides),
    }


def _deform_conv(on: Inputs) -> Any:
    x, weight = on.tensor(8), on.floats(3, 1, 3, 8, 16, scale=0.1)
    offsets, mask = on.floats(len(x), 9, 3), on.floats(len(x), 9)
    return on.both_ways(sa.deform_conv, x, offsets, weight, on.floats(16), mask)


def _csr(on: Inputs) -> Any:
    keys, side = on.keys(), on.side
    indptr = np.searchsorted(np.sort(keys[:, 1]), np.arange(side + 1))
    a = sa.csr.CSR(on.floats(len(keys), scale=0.1), on.put(keys[:, 2]), on.put(indptr), (side, side))
    x, y = on.floats(side, 20), on.floats(side, 20)
    return {
        "csrmm": on.both_ways(sa.csr.csrmm, a, x, on.floats(side)),
        "sparse_dense": on.both_ways(sa.csr.sparse_dense, on.floats(5, side), a, on.floats(side)),
        "transpose": sa.csr.transpose(a)[:3],
        "copy_reduce_sum": on.both_ways(sa.csr.copy_reduce_sum, x, graph=a),
        "edge_dot": on.both_ways(sa.csr.edge_dot, x, y, graph=a),
    }


def _fields(on: Inputs) -> Any:
    x = on.tensor(3)
    return {"correlate": on.both_ways(sa.correlate, x, on.floats(3, 2, 3)), "label": sa.label(x)[0]}


def _features(on: Inputs) -> Any:
    x, weight, bias = on.tensor(20), on.floats(20), on.floats(20)
    classes, flags = (
        on.put(np.arange(len(x)) % 21 - 1),
        on.put(np.arange(len(x) * 20).reshape(-1, 20) % 3 == 0),
    )
    return {
        **{name: on.both_ways(getattr(sa, name), x) for name in ("leaky_relu", "elu", "gelu")},
        "layer_norm": on.both_ways(sa.layer_norm, x, weight, bias),
        "instance_norm": on.both_ways(sa.instance_norm, x, weight, bias),
        "linear": on.both_ways(sa.linear, x, on.floats(20, 20, scale=0.2), bias),
        "cross_entropy": on.both_ways(sa.cross_entropy, x, classes),
        "binary_cross_entropy": on.both_ways(sa.binary_cross_entropy, x, flags),
    }


def _arithmetic(on: Inputs) -> Any:
    """These run CuPy's own kernels, which need the CUDA headers."""
    x = on.tensor(8)
    return [x * x + x, np.tanh(x), x > 0, x @ on.floats(8, 8), x.astype(np.float64)]


def _training(on: Inputs) -> Any:
    """Adam's `eps` is large, so that it does not magnify the rounding of a small gradient."""
    nn, x = sa.nn, on.tensor(8)
    model = nn.Sequential(nn.Linear(8, 8, bias=False, seed=0), nn.BatchNorm(8), nn.GELU()).to(on.device)
    for optimizer in nn.SGD(model, 1e-3, momentum=0.9), nn.AdamW(model, 0.1, eps=1.0):
        optimizer.step(model.vjp(x)[1](on.floats(len(x), 8))[1])
    return {"state": model.state(), "inference": model.eval()(x)}


def _curves(on: Inputs) -> Any:
    x = on.tensor(1)
    morton, hilbert = sa.morton_encode(x.coords), sa.hilbert_encode(x.coords)
    return [morton, hilbert, sa.morton_decode(morton, 3), sa.hilbert_decode(hilbert, 3), sa.spatial_order(x)]


def _sorting(on: Inputs) -> Any:
    long, short, counts = on.floats(3, 1500), on.floats(20, 9), on.put(np.array([0, 700, 1500]))
    return {
        "sort": on.both_ways(sa.sort, short, 0),
        "argsort": sa.argsort(long, descending=True, valid_count=counts),
        "topk": on.both_ways(sa.topk, long, 5),
    }


def _detection(on: Inputs) -> Any:
    """Coordinates are whole and no size is an exponential's, so rounding decides nothing."""
    rng, count, find = np.random.default_rng(0), len(on.keys()), sa.detection
    corner = rng.integers(0, 3 * on.side, (2, count, 2))
    table = np.concatenate([rng.integers(-1, 3, corner.shape), corner, corner + 5], 2, dtype=np.float32)
    counts, rows, _ = find.get_valid_counts(on.put(table))
    anchors = find.multibox_prior(on.floats(1, 1, 4, 4), (0.25, 0.5))
    maps = on.floats(2, 4, 4, 4), on.put(rng.integers(-3, 3, (2, 8, 4, 4)).astype(np.float32))
    images = on.put(np.array([[32, 32, 1], [24, 30, 2]], np.float32))
    boxes = on.put(rng.uniform(0.5, [9, 9, 1, 3, 3, 3, 7], (60, 7)).astype(np.float32))
    return {
        "suppression": [find.non_max_suppression(rows, counts, iou_threshold=t) for t in (0.3, 0)],
        "multibox": find.multibox_transform_loc(on.floats(2, 3, 32), on.floats(2, 128), anchors),
        "proposal": find.proposal(*maps, images, (1, 2), (1,), 8, 0.3, 20, 12, 4, True),
        "rotated": [find.boxes_iou3d(boxes, boxes), find.nms_rotated(boxes, on.floats(60), 0.1)],
    }


def _cases(
    name: str, function: Any, *args: Any, types: tuple[str, ...] = (), size: int = 1, **options: Any
) -> list[Case]:
    """`function(inputs, *args, **options)` in each of the types, or else in float32."""

    def run(on: Inputs, **more: Any) -> Any:
        return function(on, *args, **options, **more)

    return [
        Case(f"{name}, {kind}", functools.partial(run, tf32=True) if kind == "tf32" else run, kind, size)
        for kind in types
    ] or [Case(name, run, size=size)]


_MAIN = ("float32", "float16")  # one type for the FMA kernels, and one for the tensor cores
CASES = [
    *_cases("hash table", _hash_table),
    *_cases("unique", _unique),
    *_cases("grid", _grid),
    *_cases("voxelize by mean", _voxelize, "mean", types=FLOATS),
    *_cases("voxelize by max", _voxelize, "max"),
    *_cases("voxelize by mode", _labels),
    *_cases("groups of points", _point_groups),
    *_cases("pooling", _pools, types=_MAIN),
    *_cases("sets of sites", _site_sets),
    *_cases("dense volumes", _volumes),
    *_cases("batches", _batches),
    *_cases("interpolate and splat", _interpolation),
    *_cases("deformable sampling", _sampling, types=_MAIN),
    *_cases("deformable conv", _deform_conv),
    *_cases("CSR matrices and graphs", _csr),
    *_cases("correlate and label", _fields),
    *_cases("map on the same sites", _map, 3),
    *_cases("map with a stride", _map, 3, stride=2, expand=True),
    *_cases("map, transposed", _map, 2, stride=2, transposed=True),
    *_cases("map of far-flung sites", _map, 3, 2**30),
    *_cases("conv 32 to 64", _conv, 32, 64, types=(*FLOATS, "tf32")),
    *_cases("conv 3 to 21", _conv, 3, 21, types=_MAIN),
    *_cases("conv 96 to 128", _conv, 96, 128, 2, types=_MAIN),
    *_cases("conv on many sites", _conv, 32, 64, types=(*_MAIN, "tf32"), size=64),
    *_cases("conv with a stride", _conv, 16, 32, 2, stride=2, types=_MAIN),
    *_cases("conv in groups", _conv, 32, 48, groups=2, types=_MAIN),
    *_cases("conv, depthwise", _conv, 24, 24, groups=24, types=_MAIN),
    *_cases("conv, transposed", _conv, 32, 16, 2, sa.conv_transpose, stride=2, types=_MAIN),
    *_cases("conv by a table", _own_table),
    *_cases(
        "dense conv",
        _dense_conv,
        sa.dense.conv,
        (3, 3, 3, 16, 24),
        padding=1,
        channels_last=True,
        types=_MAIN,
    ),
    *_cases("dense conv, transposed", _dense_conv, sa.dense.conv_transpose, (16, 24, 3, 2), stride=2),
    *_cases("batch norm and relu", _norm, types=FLOATS),
    *_cases("row by row layers", _features, types=_MAIN),
    *_cases("arithmetic", _arithmetic, types=("float32", "bfloat16")),
    *_cases("layers and optimisers", _training),
    *_cases("curves", _curves),
    *_cases("detection", _detection),
    *_cases("sorting", _sorting, types=("float32", "float64")),
]
