"""Pooling and sets of sites, as recorded from spconv and MinkowskiEngine."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import sparsearr as sa
from tests.support import cases

POOLS = {"max": sa.max_pool, "avg": sa.avg_pool, "sum": sa.sum_pool}


def replay(device, case, function, *args, gradients=("features",), **options):
    y, pullback = function.vjp(*args, **options)
    if isinstance(y, sa.SparseTensor):
        # MinkowskiEngine records no output stride where it is the input's.
        case.params.setdefault("out_tensor_stride", case.params.get("tensor_stride", [1] * y.ndim))
        case.check_result(device, y)
    else:
        case.check("out_features", device.get(y))
    for name, gradient in zip(gradients, pullback(device.put(case["grad_out"])), strict=True):
        case.check(f"grad_{name}", device.get(gradient))


@cases.each("spconv", "pool")
def test_spconv_pool(device, case):
    options = {name: case.params[name] for name in ("kernel_size", "stride", "padding", "dilation")}
    replay(device, case, POOLS[case.params["mode"]], case.tensor(device), expand=True, **options)


@cases.each("minkowski", "pool", "pool_transpose")
def test_minkowski_pool(device, case):
    params, options = case.params, {}
    size, dilation = np.array(params["kernel_size"]), np.array(params["dilation"])
    if params.get("quirk") != "cell_window":
        padding = dilation * (size // 2) * (size % 2)
        options = {"stride": params["stride"], "dilation": dilation, "padding": padding}
    if "target_coords" in case:
        options["onto"] = case.grid(device, "target_coords", step=params["out_tensor_stride"])
    function = POOLS[params["mode"]] if params["op"] == "pool" else sa.unpool
    replay(device, case, function, case.tensor(device), size, **options)


@cases.each("minkowski", "global_pool")
def test_global_pool(device, case):
    replay(device, case, sa.global_pool, case.tensor(device), case.params["mode"].replace("avg", "mean"))


@cases.each("minkowski", "broadcast")
def test_broadcast(device, case):
    args = case.tensor(device), device.put(case["global_features"]), case.params["mode"]
    replay(device, case, sa.broadcast, *args, gradients=("features", "global_features"))


@cases.each("minkowski", "prune")
def test_prune(device, case):
    replay(device, case, sa.prune, case.tensor(device), device.put(case["mask"]))


def replay_union(device, case):
    suffixes = ["", "_2", "_3"][: case.params["num_inputs"]]
    options = {"step": case.params.get("tensor_stride"), "spatial_shape": case.params.get("spatial_shape")}
    tensors = [
        sa.SparseTensor(case.grid(device, f"coords{n}", **options), device.put(case[f"features{n}"]))
        for n in suffixes
    ]
    replay(device, case, sa.union, *tensors, gradients=[f"features{n}" for n in suffixes])


@cases.each("spconv", "union")
def test_spconv_union(device, case):
    replay_union(device, case)


@cases.each("minkowski", "union")
def test_minkowski_union(device, case):
    replay_union(device, case)


@pytest.mark.skipif(not cases.FOLDER, reason="SPARSEARR_CASES does not name a folder of recorded cases")
@pytest.mark.parametrize("source", ["spconv", "minkowski"])
def test_every_recorded_case_is_replayed(source):
    replayed = set()
    for path in Path(__file__).parent.glob("test_*.py"):
        if "cases.each(" in path.read_text(encoding="utf-8"):
            for name, test in vars(importlib.import_module(f"{__package__}.{path.stem}")).items():
                for mark in getattr(test, "pytestmark", ()) if name.startswith("test_") else ():
                    if mark.args[:1] == ("case",):
                        replayed |= {id(case) for case in mark.args[1]}
    recorded = cases._load(source)
    assert recorded
    assert [case.name for case in recorded if id(case) not in replayed] == []
