"""What `check` calls: a function for each family of operations, which gives all its results."""

from typing import Any

import numpy as np

import sparsearr as sa

from .inputs import Inputs


def hash_table(on: Inputs) -> Any:
    table = sa.HashTable(on.put(on.keys() << 40))
    return table.lookup(on.put(on.keys(distinct=False) << 40))


def unique(on: Inputs) -> Any:
    return [sa.unique(on.put((on.keys(distinct=False) - 3) << shift), True, True, True) for shift in (0, 40)]


def grid(on: Inputs) -> Any:
    keys = on.keys(distinct=False)
    coords, batch = on.put(keys[:, 1:]), on.put(keys[:, 0])
    merged = sa.SparseTensor(coords, on.floats(len(keys), 3), batch, duplicates="sum")
    return {"merged": merged, "lookup": on.tensor(1).lookup(coords, batch), "centers": merged.centers()}


def voxelize(on: Inputs, reduce: str) -> Any:
    points = on.put((on.keys(distinct=False)[:, 1:] * 0.1 - 0.25).astype(np.float32))
    there = on.both_ways(sa.voxelize, points, 0.2, on.floats(len(points), 5), reduce=reduce)
    return {"voxelize": there, "devoxelize": on.both_ways(sa.devoxelize, *there["result"])}


def voxelize_labels(on: Inputs) -> Any:
    """The points lie a subnormal distance to either side of a cell's edge."""
    keys = on.keys(distinct=False)
    points = on.put(((keys[:, 1:] - 1) * 1e-42).astype(np.float32))
    return sa.voxelize(points, 0.2, on.put(keys[:, 1:2]), reduce="mode")


def pools(on: Inputs) -> Any:
    x = on.tensor(5)
    coarse = sa.max_pool(x, 2)
    return {
        "windows": [on.both_ways(f, x, 3, stride=2) for f in (sa.max_pool, sa.avg_pool, sa.sum_pool)],
        "unpool": on.both_ways(sa.unpool, coarse, 2, onto=x),
        "global_pool": [on.both_ways(sa.global_pool, x, mode) for mode in ("mean", "max")],
        "broadcast": [on.both_ways(sa.broadcast, x, on.floats(2, 5), mode) for mode in ("mul", "cat")],
    }


def site_sets(on: Inputs) -> Any:
    x, y = on.tensor(3), on.tensor(3)
    return {
        "union": on.both_ways(sa.union, x, y),
        "prune": on.both_ways(sa.prune, x, on.put(on.keys()[:, 1] % 3 > 0)),
        "reindex": on.both_ways(sa.reindex, x, y),
        "concatenate": on.both_ways(sa.concatenate, [x, x]),
    }


def point_groups(on: Inputs) -> Any:
    keys = on.keys(distinct=False)
    points, batch = on.put(keys[:, 1:].astype(np.float32)), on.put(keys[:, 0])
    return {
        "group_points": sa.group_points(points, 2, batch=batch, max_points=2, max_voxels=on.side),
        "segment_reduce": on.both_ways(sa.segment_reduce, points, on.put(keys[:, 1] - 1), on.side, "min"),
    }


def volumes(on: Inputs) -> Any:
    x = on.tensor(3, spatial_shape=(on.side,) * 3)
    return {"todense": on.both_ways(sa.todense, x), "from_dense": sa.from_dense(x.todense())}


def batches(on: Inputs) -> Any:
    return sa.stack(sa.unstack(on.tensor(3))[::-1])


def kernel_map(on: Inputs, size: int, spread: int = 0, **options: Any) -> Any:
    kmap = sa.kernel_map(on.tensor(1, spread), size, **options)
    tables = {"neighbors": kmap.neighbors(), "reverse": kmap.T.neighbors(), "pairs": kmap.pairs(1)}
    return {"output": kmap.output, **tables}


def conv(
    on: Inputs, inputs: int, outputs: int, size: int = 3, function: Any = sa.conv, **options: Any
) -> Any:
    depth = inputs // options.get("groups", 1)
    weight = on.floats(size, size, size, depth, outputs, scale=depth**-0.5)
    return on.both_ways(function, on.tensor(inputs), weight, on.floats(outputs), **options)


def conv_by_table(on: Inputs) -> Any:
    """Each tap brings the same few inputs to many outputs."""
    table = on.put(on.keys(distinct=False)[:, 1:] - 1)
    return on.both_ways(sa.conv_forward, table, on.floats(on.side, 8), on.floats(3, 8, 8))


def dense_conv(on: Inputs, function: Any, shape: tuple[int, ...], **options: Any) -> Any:
    size = (on.side,) * (len(shape) - 2)
    data = on.floats(2, *size, 16) if options.get("channels_last") else on.floats(2, 16, *size)
    return on.both_ways(function, data, on.floats(*shape, scale=0.1), on.floats(24), **options)


def batch_norm(on: Inputs) -> Any:
    x, weight, bias = on.tensor(20), on.floats(20), on.floats(20)
    mean, var = sa.batch_stats(x)
    return {
        "training": on.both_ways(sa.batch_norm, x, weight, bias),
        "inference": on.both_ways(sa.batch_norm, x, weight, bias, mean=mean, var=var),
        "relu": on.both_ways(sa.relu, x),
    }


def interpolation(on: Inputs) -> Any:
    keys = on.keys(distinct=False)
    positions, batch = on.put((keys[:, 1:] * 0.75 - 0.5).astype(np.float32)), on.put(keys[:, 0])
    return {
        "interpolate": on.both_ways(sa.interpolate, on.tensor(5), positions, batch),
        "splat": on.both_ways(sa.splat, positions, on.floats(len(keys), 5), batch),
    }


def sampling(on: Inputs) -> Any:
    sides, queries = [(9, 12), (5, 6), (3, 3)], 4 * on.side
    feats = [on.floats(2, 3, *side, 16) for side in sides]
    by_view = feats, on.floats(2, queries, 4, 3, scale=0.5), on.floats(2, queries, 4, 3)
    shape = 2, queries, 2, 3, 2
    by_head = on.floats(2, 147, 2, 5), on.floats(*shape, 2, scale=0.5), on.floats(*shape)
    return {
        "msmv_sampling": on.both_ways(sa.msmv_sampling, *by_view),
        "ms_deform_attn": on.both_ways(sa.ms_deform_attn, *by_head, spatial_shapes=sides),
    }


def deform_conv(on: Inputs) -> Any:
    x, weight = on.tensor(8), on.floats(3, 1, 3, 8, 16, scale=0.1)
    offsets, mask = on.floats(len(x), 9, 3), on.floats(len(x), 9)
    return on.both_ways(sa.deform_conv, x, offsets, weight, on.floats(16), mask)


def csr(on: Inputs) -> Any:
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


def fields(on: Inputs) -> Any:
    x = on.tensor(3)
    return {"correlate": on.both_ways(sa.correlate, x, on.floats(3, 2, 3)), "label": sa.label(x)[0]}


def row_by_row(on: Inputs) -> Any:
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


def arithmetic(on: Inputs) -> Any:
    """These run CuPy's own kernels, which need the CUDA headers."""
    x = on.tensor(8)
    return [x * x + x, np.tanh(x), x > 0, x @ on.floats(8, 8), x.astype(np.float64)]


def training(on: Inputs) -> Any:
    """Adam's `eps` is large, so that it does not magnify the rounding of a small gradient."""
    nn, x = sa.nn, on.tensor(8)
    model = nn.Sequential(nn.Linear(8, 8, bias=False, seed=0), nn.BatchNorm(8), nn.GELU()).to(on.device)
    for optimizer in nn.SGD(model, 1e-3, momentum=0.9), nn.AdamW(model, 0.1, eps=1.0):
        optimizer.step(model.vjp(x)[1](on.floats(len(x), 8))[1])
    return {"state": model.state(), "inference": model.eval()(x)}


def curves(on: Inputs) -> Any:
    x = on.tensor(1)
    morton, hilbert = sa.morton_encode(x.coords), sa.hilbert_encode(x.coords)
    return [morton, hilbert, sa.morton_decode(morton, 3), sa.hilbert_decode(hilbert, 3), sa.spatial_order(x)]


def sorting(on: Inputs) -> Any:
    long, short, counts = on.floats(3, 1500), on.floats(20, 9), on.put(np.array([0, 700, 1500]))
    return {
        "sort": on.both_ways(sa.sort, short, 0),
        "argsort": sa.argsort(long, descending=True, valid_count=counts),
        "topk": on.both_ways(sa.topk, long, 5),
    }


def detection(on: Inputs) -> Any:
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
