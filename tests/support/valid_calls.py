"""One valid call of every public function, constructor and method, for the fuzz test to spoil."""

import functools
import inspect
from typing import NamedTuple

import numpy as np

import sparsearr as sa
from sparsearr import nn
from sparsearr._autodiff.rules import result_array


class Call(NamedTuple):
    """`arguments` has every parameter by name, defaults included."""

    function: object
    arguments: dict

    @property
    def differentiable(self):
        return hasattr(self.function, "vjp") and not isinstance(self.function, type)

    def __call__(self, changes, vjp=False):
        """The result with some arguments changed."""
        values, args = self.arguments | changes, []
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                rest = values.pop(name)
                args += rest if type(rest) is tuple else [rest]
            elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                args.append(values.pop(name))
        return (self.function.vjp if vjp else self.function)(*args, **values)


def call(function, *args, **options):
    bound = inspect.signature(function).bind(*args, **options)
    bound.apply_defaults()
    arguments = {}
    for name, value in bound.arguments.items():
        keywords = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        arguments |= value if keywords else {name: value}
    return Call(function, arguments)


def fresh(make, method, *args, **options):
    """The call of a method that changes its object, which is therefore made anew each time."""

    @functools.wraps(getattr(make(), method))
    def function(*args, **options):
        owner = make()
        return getattr(owner, method)(*args, **options), getattr(owner, "_model", None)

    vars(function).pop("vjp", None)
    return call(function, *args, **options)


class Inputs:
    """Small seeded arrays on one device: 12 sites on 2 axes in 2 batch entries, with 4 channels."""

    def __init__(self, device, folder):
        self.put, self.device, self.folder, self.rng = (
            device.put,
            device.label,
            folder,
            np.random.default_rng(0),
        )
        keys = np.column_stack(np.unravel_index(self.rng.permutation(32)[:12], (2, 4, 4))).astype(np.int32)
        self.coords, self.batch = self.put(keys[:, 1:]), self.put(keys[:, 0])
        self.points = self.put((keys[:, 1:] + 0.25).astype(np.float32))
        self.x = sa.SparseTensor(self.coords, self.floats(12, 4), self.batch, spatial_shape=(4, 4))
        self.frame = {"spatial_shape": (4, 4), "batch_size": 2, "origin": (0.0, 0.0)}

    def floats(self, *shape):
        return self.put(self.rng.uniform(0.1, 0.9, shape).astype(np.float32))

    def ints(self, below, *shape):
        return self.put(self.rng.integers(0, below, shape, np.int32))


def _values(on):
    x, grid, kmap, path = on.x, on.x.grid, sa.kernel_map(on.x, 3), on.folder / "x.npz"
    sa.save(path, x)
    (text := on.folder / "points.txt").write_text("1 2 3 4\n5 6 7 8\n")
    yield "Grid", call(sa.Grid, on.coords, on.batch, **on.frame)
    yield "Grid.lookup", call(grid.lookup, on.coords, on.batch)
    yield "Grid.to_lattice", call(grid.to_lattice, on.points)
    yield "Grid.replace", call(grid.replace, voxel_size=2.0, **on.frame)
    yield "SparseTensor", call(sa.SparseTensor, on.coords, x.features, on.batch, **on.frame)
    yield "SparseTensor merging", call(sa.SparseTensor, on.ints(2, 12, 2), x.features, duplicates="max")
    yield "SparseTensor.with_features", call(x.with_features, on.floats(12, 2))
    yield "SparseTensor.astype", call(x.astype, np.float64)
    yield "SparseTensor.to", call(x.to, "cpu")
    yield "SparseTensor.todense", call(x.todense)
    yield "SparseTensor.__matmul__", call(x.__matmul__, on.floats(4, 2))
    yield "HashTable", call(sa.HashTable, on.put(np.arange(12).reshape(6, 2)))
    yield "HashTable.lookup", call(sa.HashTable(on.put(np.arange(12).reshape(6, 2))).lookup, on.coords)
    yield "unique", call(sa.unique, on.coords, True, True, True)
    yield "kernel_map", call(sa.kernel_map, grid, (3, 3), stride=(2, 2))
    yield "KernelMap.pairs", call(kmap.pairs, 1)
    yield "KernelMap.to_scipy", call(kmap.to_scipy, on.floats(9))
    yield "cross_taps", call(sa.cross_taps, (3, 3), 2)
    yield "save", call(sa.save, on.folder / "saved.npz", x)
    yield "load", call(sa.load, path, device=on.device)
    yield "read_points", call(sa.read_points, text, columns=["x", "y", "z", "i"])
    yield "set_num_threads", call(sa.set_num_threads, 1)
    yield "differentiable", call(sa.differentiable, "x")
    yield "gradcheck", call(sa.gradcheck, sa.gelu, on.floats(2, 2))
    yield (
        "map_tiles",
        call(sa.map_tiles, sa.relu, on.points, 1.0, x.features, tile=(4, 4), halo=1, progress=False),
    )


def _windows(on):
    x, weight, bias, kmap = on.x, on.floats(3, 3, 4, 2), on.floats(2), sa.kernel_map(on.x, 3)
    coarse = sa.sum_pool(x, 2)
    yield "conv", call(sa.conv, x, weight, bias)
    yield "conv expanding", call(sa.conv, x, weight, stride=2, padding=(1, 1), expand=True)
    yield "conv by taps", call(sa.conv, x, on.floats(5, 2, 2), groups=2, taps=sa.cross_taps(3, 2), onto=x)
    yield "conv_transpose", call(sa.conv_transpose, x, weight, bias, stride=2, padding=1, output_padding=1)
    yield "conv_forward", call(sa.conv_forward, kmap, x.features, weight, bias)
    yield "conv_forward by table", call(sa.conv_forward, kmap.neighbors(), x.features, weight)
    yield "conv_backward", call(sa.conv_backward, kmap, x.features, weight, on.floats(12, 2))
    for name in "max_pool", "avg_pool", "sum_pool":
        yield name, call(getattr(sa, name), x, 2)
    yield "unpool", call(sa.unpool, coarse, 2, onto=x)
    yield "deform_conv", call(sa.deform_conv, x, on.floats(12, 9, 2), weight, bias, on.floats(12, 9))
    yield "correlate", call(sa.correlate, x, on.floats(3, 3))
    yield "label", call(sa.label, x)
    data = on.floats(2, 4, 4, 4)
    yield "dense.conv", call(sa.dense.conv, data, on.floats(2, 4, 3, 3), bias, padding=(1, 1), relu=True)
    yield "dense.conv_transpose", call(sa.dense.conv_transpose, data, weight, bias, channels_last=True)


def _sites(on):
    x, rows, index = on.x, on.x.features, on.ints(5, 12)
    yield "voxelize", call(sa.voxelize, on.points, 1.0, rows, on.batch, **on.frame)
    yield "group_points", call(sa.group_points, on.points, 2.0, rows, on.batch, max_points=2, max_voxels=3)
    yield "devoxelize", call(sa.devoxelize, x, index)
    yield "segment_reduce", call(sa.segment_reduce, rows, index, 5, "max")
    yield "interpolate", call(sa.interpolate, x, on.points, on.batch)
    yield "splat", call(sa.splat, on.points, rows, on.batch)
    yield "global_pool", call(sa.global_pool, x, "mean")
    yield "broadcast", call(sa.broadcast, x, on.floats(2, 4), "mul")
    yield "union", call(sa.union, x, x, x)
    yield "prune", call(sa.prune, x, on.put(np.arange(12) % 3 > 0))
    yield "reindex", call(sa.reindex, x, x)
    yield "concatenate", call(sa.concatenate, [x, x])
    yield "stack", call(sa.stack, sa.unstack(x))
    yield "unstack", call(sa.unstack, x)
    yield "todense", call(sa.todense, x)
    yield "from_dense", call(sa.from_dense, x.todense())
    yield "spatial_order", call(sa.spatial_order, x)
    for curve in "morton", "hilbert":
        yield f"{curve}_encode", call(getattr(sa, f"{curve}_encode"), on.coords, bits=8)
        yield f"{curve}_decode", call(getattr(sa, f"{curve}_decode"), on.ints(99, 12), 2, bits=8)


def _rows(on):
    x, rows, weight, bias = on.x, on.x.features, on.floats(4), on.floats(4)
    for name in "relu", "leaky_relu", "elu", "gelu", "batch_stats":
        yield name, call(getattr(sa, name), rows)
    yield "linear", call(sa.linear, rows, on.floats(4, 4), bias)
    yield "batch_norm", call(sa.batch_norm, rows, weight, bias)
    yield "batch_norm given", call(sa.batch_norm, x, weight, bias, mean=bias, var=weight)
    yield "layer_norm", call(sa.layer_norm, rows, weight, bias)
    yield "instance_norm", call(sa.instance_norm, x, weight, bias)
    yield "cross_entropy", call(sa.cross_entropy, rows, on.ints(4, 12), weight=weight)
    yield "binary_cross_entropy", call(sa.binary_cross_entropy, rows, on.floats(12, 4))
    yield "sort", call(sa.sort, rows)
    yield "argsort", call(sa.argsort, rows, valid_count=on.ints(5, 12))
    yield "topk", call(sa.topk, rows, 2)
    levels = [on.floats(1, 2, 3, 3, 4), on.floats(1, 2, 2, 2, 4)]
    yield "msmv_sampling", call(sa.msmv_sampling, levels, on.floats(1, 3, 2, 3), on.floats(1, 3, 2, 2))
    heads = on.floats(1, 10, 2, 4), on.floats(1, 3, 2, 2, 2, 2), on.floats(1, 3, 2, 2, 2)
    yield "ms_deform_attn", call(sa.ms_deform_attn, *heads, spatial_shapes=np.array([[2, 3], [2, 2]]))


def _matrices(on):
    parts = on.floats(5), on.ints(4, 5), on.put(np.array([0, 2, 2, 5], np.int32)), (3, 4)
    a, order = sa.csr.CSR(*parts), on.put(np.arange(5, dtype=np.int32))
    graph = a._replace(data=None)
    yield "csr.csrmm", call(sa.csr.csrmm, a, on.floats(4, 2), on.floats(3))
    yield "csr.sparse_dense", call(sa.csr.sparse_dense, on.floats(2, 4), a, on.floats(3))
    yield "csr.transpose", call(sa.csr.transpose, a)
    yield "csr.copy_reduce_sum", call(sa.csr.copy_reduce_sum, on.floats(3, 2), graph=graph)
    yield (
        "csr.edge_dot",
        call(sa.csr.edge_dot, on.floats(3, 2), on.floats(4, 2), graph=graph, out_mapping=order),
    )


def _detection(on):
    table, boxes = on.floats(2, 5, 6), on.floats(5, 7)
    multibox = on.floats(2, 3, 5), on.floats(2, 20), on.floats(1, 5, 4)
    maps = on.floats(1, 4, 2, 2), on.floats(1, 8, 2, 2), on.put(np.array([[16, 16, 1]], np.float32))
    for name, *args in [
        ("get_valid_counts", table),
        ("non_max_suppression", table, on.ints(6, 2)),
        ("multibox_prior", on.floats(1, 1, 2, 3), (0.5, 0.25), (1, 2)),
        ("multibox_transform_loc", *multibox),
        ("multibox_detection", *multibox),
        ("proposal", *maps, (1, 2), (1,), 8, 0.5, 6, 4, 2, False),
        ("boxes_iou_bev", boxes, boxes),
        ("boxes_iou3d", boxes, boxes),
        ("nms_rotated", boxes, on.floats(5), 0.3, 4, 3),
    ]:
        yield f"detection.{name}", call(getattr(sa.detection, name), *args)


def _layers(on):
    def linear():
        return nn.Linear(4, 4, seed=0).to(on.device)

    down, up = nn.MaxPool(2), nn.Unpool(2)
    for name, args, options in [
        *((name, (), {}) for name in ("ReLU", "LeakyReLU", "ELU", "GELU", "GlobalPool")),
        *((name, (4,), {}) for name in ("BatchNorm", "LayerNorm", "InstanceNorm")),
        *((name, (2,), {}) for name in ("MaxPool", "AvgPool", "SumPool", "Unpool")),
        *((name, (4, 2, (3, 3)), {"seed": 0}) for name in ("Conv", "ConvTranspose", "ResidualBlock")),
        *((name, (linear(), nn.ReLU()), {}) for name in ("Sequential", "Residual", "Concat")),
        ("Hourglass", (down, up), {}),
        ("Linear", (4, 2), {"seed": 0}),
        ("Function", (sa.linear, {"weight": on.floats(4, 2)}), {"halo": 0}),
        ("UNet", (4, 2, (2, 2)), {"blocks": 1, "ndim": 2}),
    ]:
        yield f"nn.{name}", (made := call(getattr(nn, name), *args, **options))
        if name in ("BatchNorm", "Conv", "Residual", "Concat", "Hourglass"):
            yield f"nn.Layer.vjp of {name}", fresh(lambda made=made: made({}).to(on.device), "vjp", on.x)
            yield f"nn.Layer.vjp of {name} pullback", _pullback(*made({}).to(on.device).vjp(on.x))
    state, path = linear().state(), on.folder / "layer.safetensors"
    linear().save(path)
    yield "nn.Layer.set_state", fresh(linear, "set_state", state)
    yield "nn.Layer.save", call(linear().save, on.folder / "saved.safetensors", {"epoch": "1"})
    yield "nn.Layer.load", fresh(linear, "load", path)
    yield "nn.Layer.to", fresh(linear, "to", "cpu")
    yield "nn.Layer.astype", fresh(linear, "astype", np.float64)
    yield "nn.Layer.train", fresh(linear, "train")
    for kind in nn.SGD, nn.AdamW:
        yield f"nn.{kind.__name__}", call(kind, linear(), 0.1)
        yield f"nn.{kind.__name__}.step", fresh(lambda kind=kind: kind(linear(), 0.1), "step", state)
    yield "nn.cosine_decay", call(nn.cosine_decay, 0.1, 10)
    yield "nn.one_cycle", call(nn.one_cycle, 0.1, 10)


def _weights(on):
    weights, w = sa.interop.weights, np.ones((27, 2, 2), np.float32).cumsum(0)
    yield "interop.weights.from_spconv", call(weights.from_spconv, w)
    yield "interop.weights.from_minkowski", call(weights.from_minkowski, w, (3, 3, 3))
    yield "interop.weights.from_torchsparse", call(weights.from_torchsparse, w, 3)


def _plot(on):
    yield "plot.draw", call(sa.plot.draw, on.points, on.floats(12))
    yield "plot.compare", call(sa.plot.compare, on.x, on.x.features, on.ints(2, 12), colors=["red", "blue"])


def _pullback(result, pullback):
    return call(pullback, result_array(result))


FAMILIES = {
    family.__name__[1:]: family
    for family in (_values, _windows, _sites, _rows, _matrices, _detection, _layers, _weights, _plot)
}


def valid_calls(family, device, folder):
    """One family's calls by public name. A word after the name tells several of one function apart."""
    calls = dict(FAMILIES[family](Inputs(device, folder)))
    for name, made in list(calls.items()):
        if made.differentiable:
            calls[f"{name} pullback"] = _pullback(*made({}, vjp=True))
    return calls
