"""Voxelising and densifying, as recorded from spconv and MinkowskiEngine."""

import numpy as np

import sparsearr as sa
from tests.support import cases


@cases.each("spconv", "to_dense")
def test_to_dense(device, case):
    case.check("out_dense", device.get(case.tensor(device).todense(channels_first=True)))


@cases.each("spconv", "voxelize")
def test_group_points(device, case):
    params, points, ndim = case.params, case["points"], case.params["ndim"]
    grid, groups, counts, voxel_of_point = sa.group_points(
        device.put(points[:, :ndim][:, ::-1]),
        params["voxel_size"][::-1],
        device.put(points),
        max_points=params["max_points"],
        max_voxels=params["max_voxels"],
        origin=params["range"][:ndim][::-1],
        spatial_shape=case["out_shape"],
    )
    case.check("out_coords", device.sites(grid))
    case.check("out_voxels", device.get(groups))
    case.check("out_num_points", device.get(counts))
    case.check("out_point_voxel", index := device.get(voxel_of_point))
    case.check("out_rank", np.unique(index[index >= 0], return_index=True)[1].argsort().argsort())


@cases.each("minkowski", "quantize")
def test_quantize(device, case):
    points, mode = case["points"], case.params["mode"]
    (x, voxel_of_point), pullback = sa.voxelize.vjp(
        device.put(points[:, 1:]),
        case.params["out_tensor_stride"],
        device.put(case["features"]),
        device.put(points[:, 0].astype(np.int32)),
        reduce="mean" if mode == "avg" else mode,
    )
    case.check_result(device, x)
    case.check("out_point_voxel", device.get(voxel_of_point))
    (d_features,) = pullback(device.put(case["grad_out"]))
    case.check("grad_features", device.get(d_features))


@cases.each("minkowski", "sparse_quantize")
def test_sparse_quantize(device, case):
    numbers = device.put(np.arange(len(case["points"])))
    x, voxel_of_point = sa.voxelize(
        device.put(case["points"]), case.params["voxel_size"], numbers, reduce="first"
    )
    case.check("out_coords", device.get(x.coords))
    case.check("out_index", device.get(x.features)[:, 0])
    case.check("out_point_voxel", device.get(voxel_of_point))
