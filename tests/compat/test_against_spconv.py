"""Our spconv layer beside the real one, in one process."""

import pickle
import warnings

import numpy as np
import pytest
import torch

from sparsearr.compat.cumm import tensorview
from sparsearr.compat.spconv import pytorch as ours
from sparsearr.compat.spconv.utils import Point2VoxelCPU3d
from tests.compat.problems import SHAPE, assert_close, by_site, features, indices, spconv_unet
from tests.support.processes import run_python

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # spconv uses names that PyTorch has deprecated
    import cumm.tensorview
    import spconv.pytorch as real
    import spconv.pytorch.utils
    import spconv.utils

pytestmark = pytest.mark.filterwarnings("ignore:::spconv")


@pytest.fixture(autouse=True)
def _no_cuda_stream(monkeypatch):
    """The real backward asks for one, and never uses it."""
    monkeypatch.setattr(real.ops, "get_current_stream", lambda: 0)


def compare(build, sites, shape):
    """The same seed gives the same parameters, sites, values and gradients."""
    found = []
    for library in real, ours:
        torch.manual_seed(0)
        net, rows = build(library).double(), features(len(sites)).requires_grad_()
        y = net(library.SparseConvTensor(rows, sites, shape, 2))
        coords, values = by_site(y.indices, y.features)
        grads = torch.autograd.grad(values, [rows, *net.parameters()], features(*values.shape, seed=1))
        found.append([torch.tensor(y.spatial_shape), coords, values, y.dense(), net.state_dict(), *grads])
    assert len(found[0][1]) and found[0][-1].any()
    assert_close(found[1], found[0])


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize(
    "kind", ["SubMConv", "SparseConv", "SparseConvTranspose", "Inverse", "SparseMaxPool"]
)
def test_random_geometry(kind, seed):
    rng, ndim = np.random.default_rng(seed), 1 + seed % 4
    shape = rng.integers(5, [40, 12, 8, 7][ndim - 1], ndim).tolist()
    size, stride, dilation = (rng.integers(1, most + 1, ndim).tolist() for most in (3, 3, 2))
    padding, bias = [int(rng.integers(k)) for k in size], seed % 3 > 0

    def build(library):
        def layer(name, *args, **options):
            return getattr(library, f"{name}{ndim}d")(*args, **options)

        if kind == "SparseMaxPool":
            return layer(kind, size, stride, padding, dilation)
        if kind == "SubMConv":
            return layer(kind, 3, 4, [2 * k - 1 for k in size], stride, padding, dilation, bias=bias)
        if kind == "Inverse":
            down = layer("SparseConv", 3, 4, size, stride, padding, dilation, indice_key="down")
            return library.SparseSequential(down, layer("SparseInverseConv", 4, 2, size, "down", bias))
        return layer(kind, 3, 4, size, stride, padding, dilation, bias=bias)

    compare(build, indices(shape, seed), shape)


@pytest.mark.parametrize("size", [1, 3])
def test_output_padding(size):
    options = {"transposed": True, "output_padding": [1, 0, 2]}
    compare(lambda library: library.conv.SparseConvolution(3, 3, 4, size, **options), indices(), SHAPE)


def test_a_unet():
    compare(spconv_unet, indices(), SHAPE)


def test_an_inverse_convolution_undoes_a_pool():
    def build(library):
        pool = library.SparseMaxPool3d(2, indice_key="pool")
        return library.SparseSequential(pool, library.SparseInverseConv3d(3, 2, 2, "pool"))

    compare(build, indices(), SHAPE)


def test_a_stride_over_sites_outside_the_shape():
    compare(lambda library: library.SparseConv3d(3, 4, 3, 2, 1), indices(), [n - 1 for n in SHAPE])


def test_tables_and_sums_on_different_sites():
    def build(library):
        def pair():
            return library.ConcatTable().add(library.SubMConv3d(3, 3, 3)).add(library.Identity())

        class Spread(library.SparseModule):
            def forward(self, x):
                other = library.SparseConvTensor(x.features[:20], indices(seed=5)[:20], SHAPE, 2)
                return library.functional.sparse_add(x, other)

        return library.SparseSequential(pair(), library.AddTable(), pair(), library.JoinTable(), Spread())

    compare(build, indices(), SHAPE)


def test_from_dense_and_global_maximum():
    volume = ours.SparseConvTensor(features(len(indices())), indices(), SHAPE, 2).dense(False)
    x, want = (library.SparseConvTensor.from_dense(volume) for library in (ours, real))
    assert_close([x.indices, x.features], [want.indices, want.features])
    assert (x.spatial_shape, x.batch_size) == (SHAPE, 2)
    assert_close(ours.SparseGlobalMaxPool()(x), volume.flatten(1, 3).amax(1))


@pytest.mark.parametrize(("ndim", "most"), [(2, 1000), (3, 1000), (3, 40)])
def test_voxelisers(ndim, most):
    points = np.random.default_rng(0).uniform(-1.2, 1.2, (900, 4)).astype(np.float32)
    arguments = [0.3, 0.45, 0.2][:ndim], [-1, -0.9, -1][:ndim] + [1, 1, 0.5][:ndim], 4, most, 3
    mine, theirs = (library.utils.PointToVoxel(*arguments) for library in (ours, real))
    got, want = (voxelizer.generate_voxel_with_id(torch.from_numpy(points)) for voxelizer in (mine, theirs))
    assert_close(got, want, 0)
    for name in "grid_size", "vsize", "coors_range":
        assert getattr(mine, name) == getattr(theirs, name)
    assert_close(*(lib.utils.gather_features_by_pc_voxel_id(got[0][:, 0], got[3], 7) for lib in (ours, real)))
    if ndim == 3:
        mine, theirs = Point2VoxelCPU3d(*arguments), spconv.utils.Point2VoxelCPU3d(*arguments)
        got = mine.point_to_voxel(tensorview.from_numpy(points))
        want = theirs.point_to_voxel(cumm.tensorview.from_numpy(points))
        assert_close([a.numpy() for a in got], [a.numpy() for a in want], 0)
        assert mine.grid_size == theirs.grid_size


def test_checkpoints_go_both_ways():
    def build(library):
        return library.SparseSequential(
            spconv_unet(library), library.SparseConv3d(2, 2, 2, record_voxel_count=True)
        )

    mine, theirs = build(ours), build(real)
    theirs.load_state_dict(mine.state_dict(), strict=True)
    assert_close(theirs.state_dict(), mine.state_dict(), 0)
    mine.load_state_dict(state := build(real).state_dict(), strict=True)
    assert_close(mine.state_dict(), state, 0)


def test_a_whole_model_that_spconv_pickled(tmp_path):
    net = real.SparseSequential(spconv_unet(real), real.SparseMaxPool3d(2), real.ToDense()).double()
    inputs = features(len(indices())), indices(), SHAPE, 2
    (tmp_path / "all").write_bytes(pickle.dumps((net, inputs, net(real.SparseConvTensor(*inputs)).detach())))
    code = """
        import pickle, torch, sparsearr.compat
        sparsearr.compat.install()
        import spconv.pytorch as spconv
        net, inputs, want = pickle.load(open("all", "rb"))
        net.load_state_dict(net.state_dict())
        torch.testing.assert_close(net.eval()(spconv.SparseConvTensor(*inputs)), want, rtol=0, atol=1e-11)
        print(type(net[0][0]).__module__, repr(net).count("kernel_size"))
        """
    assert run_python(code, cwd=tmp_path) == "sparsearr.compat.spconv.pytorch.conv 6"


def test_install_refuses_to_mix_the_two():
    from sparsearr.compat import install

    with pytest.raises(ImportError, match="real spconv is already imported"):
        install()
