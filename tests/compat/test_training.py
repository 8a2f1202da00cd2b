"""PyTorch's ways of copying and running a model, for both libraries."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import sparsearr as sa
from sparsearr.compat import minkowski as ME
from sparsearr.compat.spconv import pytorch as spconv
from sparsearr.interop.torch import wrap
from tests.compat.problems import SHAPE, MinkowskiNet, SpconvNet, assert_close, features, indices, spconv_unet
from tests.support.processes import ROOT


@pytest.fixture(params=[SpconvNet, MinkowskiNet])
def net(request):
    return request.param().double()


def results(run, net, dtype=torch.float64):
    rows = features(len(indices())).to(dtype).requires_grad_()
    net.zero_grad()
    y = run(rows, indices())
    y.double().square().sum().backward()
    return [y.detach(), rows.grad, *(p.grad for p in net.parameters())]


def test_copies_and_pickles(net):
    want, pickled = results(net, net), pickle.dumps(net, 2)
    for twin in copy.deepcopy(net), pickle.loads(pickled):
        assert_close(results(twin, twin), want, 0)
    assert b"sparsearr.compat" in pickled and b"._conv" not in pickled and b"._kernels" not in pickled


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@torch.no_grad()
def test_a_copied_tensor_can_go_back_up(duplicate):
    rows, layers, unet = features(len(indices())), spconv_unet(spconv).double(), MinkowskiNet().double().body
    x = layers[2](layers[0](spconv.SparseConvTensor(rows, indices(), SHAPE, 2)))
    assert_close(layers[4](duplicate(x)).features, layers[4](x).features, 0)
    x = unet[:3](ME.SparseTensor(rows, indices()))
    assert_close(unet[3:](duplicate(x)).F, unet[3:](x).F, 0)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(net, reentrant):
    got = results(lambda *args: checkpoint(net, *args, use_reentrant=reentrant), net)
    assert_close(got, results(net, net), 0)


# The compiler provokes this warning itself at any graph break, and hides it unless warnings are errors.
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
def test_compile(net):
    assert_close(results(torch.compile(net, backend="eager"), net), results(net, net))


def test_autocast(net):
    net.float()
    got = results(torch.autocast("cpu", torch.bfloat16)(lambda *args: net(*args)), net, torch.float32)
    assert [t.dtype for t in got] == [torch.bfloat16] + [torch.float32] * (len(got) - 1)
    for half, single in zip(got, results(net, net, torch.float32), strict=True):
        assert (half - single).norm() < 0.05 * single.norm()


def test_kernels_keep_to_torchs_threads(set_threads):
    seen = []

    @sa.differentiable("x")
    def double(x):
        seen.append(sa.get_num_threads())
        return 2 * x, lambda grad, wrt: seen.append(sa.get_num_threads()) or (2 * grad,)

    set_threads(3)
    wrap(double)(torch.ones(1, requires_grad=True)).backward()
    assert seen == [torch.get_num_threads()] * 2 == [1, 1] and sa.get_num_threads() == 3


def test_distributed_data_parallel(tmp_path):
    command = [sys.executable, "-m", "tests.compat.ranks", tmp_path / "store"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("SpconvNet") == done.stdout.count("MinkowskiNet") == 2
