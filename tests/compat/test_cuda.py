"""Both libraries' networks on CUDA tensors, beside the CPU. The unmarked tests check the comparisons."""

import copy

import pytest
import torch

from sparsearr.compat import minkowski as ME
from sparsearr.compat.spconv import pytorch as spconv
from sparsearr.compat.spconv.pytorch.utils import PointToVoxel
from sparsearr.cuda.runtime import launch
from tests.compat.problems import SHAPE, MinkowskiNet, SpconvNet, assert_close, features, indices

needs_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no card")
NETWORKS = pytest.mark.parametrize("network", [SpconvNet, MinkowskiNet])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_card])])
def where(request):
    with launch.checking():
        yield request.param


def step(model, where, dtype):
    """The output and every gradient, as float64 on the CPU."""
    model, sites = copy.deepcopy(model).to(where, dtype), indices()
    rows = features(len(sites)).to(where, dtype).requires_grad_()
    y = model(rows, sites.to(where))
    assert (y.device.type, y.dtype) == (where, dtype)
    gradients = torch.autograd.grad(y.square().sum() / 64, [rows, *model.parameters()])
    return [tensor.detach().double().cpu() for tensor in (y, *gradients)]


@NETWORKS
@pytest.mark.parametrize(
    ("dtype", "atol"), [(torch.float64, 1e-11), (torch.float32, 1e-4), (torch.float16, 2e-2)], ids=str
)
def test_a_training_step(where, network, dtype, atol):
    model = network()
    assert_close(step(model, where, dtype), step(model, "cpu", torch.float64), atol)


@pytest.mark.cuda
@needs_card
@NETWORKS
def test_a_step_on_a_stream_of_its_own(network):
    model = network()
    wanted = step(model, "cuda", torch.float32)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_close(step(model, "cuda", torch.float32), wanted, 1e-6)


def test_pools_and_dense_volumes(where):
    def run(where):
        rows, sites = features(len(indices())).to(where), indices().to(where)
        pooled = spconv.SparseMaxPool3d(2, 2)(spconv.SparseConvTensor(rows, sites, SHAPE, 2))
        coarse = ME.MinkowskiMaxPooling(2, 2, dimension=3)(ME.SparseTensor(rows, sites))
        summary = ME.MinkowskiGlobalAvgPooling()(coarse)
        results = pooled.indices, pooled.dense(), coarse.C, coarse.dense()[0], summary.F
        assert {result.device.type for result in results} == {where}
        return [result.cpu() for result in results]

    assert_close(run(where), run("cpu"))


def test_points_become_voxels(where):
    def run(where):
        voxelize = PointToVoxel([0.5] * 3, [-2, -2, -2, 2, 2, 2], 3, 200, 4, device=torch.device(where))
        return [result.cpu() for result in voxelize(features(300).float().to(where))]

    assert_close(run(where), run("cpu"))
