"""What programs do to spconv's tensor, and what the real library cannot do on a CPU."""

import itertools

import numpy as np
import pytest
import torch

import sparsearr as sa
from sparsearr.compat.cumm.tensorview import Activation
from sparsearr.compat.spconv import pytorch as spconv
from sparsearr.compat.spconv.pytorch.spatial import RemoveDuplicate
from tests.compat.problems import SHAPE, assert_close, by_site, features, indices, spconv_unet


def tensor(sites=None, shape=SHAPE, batch_size=2):
    sites = indices() if sites is None else sites
    return spconv.SparseConvTensor(features(len(sites)).requires_grad_(), sites, shape, batch_size)


def repeated():
    return indices()[np.random.default_rng(0).integers(0, 60, 90)]


def submanifold(layer, x):
    """Each row is its own centre tap, and a neighbouring site is its first row."""
    first = {tuple(site): row for row, site in reversed(list(enumerate(x.indices.tolist())))}
    rows = []
    for row, site in enumerate(x.indices.numpy()):
        total = layer.bias
        for tap in itertools.product(range(3), repeat=3):
            source = row if tap == (1, 1, 1) else first.get(tuple(site + np.array([1, *tap]) - 1))
            if source is not None:
                total = total + layer.weight[:, *tap] @ x.features[source]
        rows.append(total)
    return torch.stack(rows)


def test_repeated_sites_in_a_submanifold_layer():
    layer, x = spconv.SubMConv3d(3, 4, 3).double(), tensor(repeated())
    got, want = layer(x).features, submanifold(layer, x)
    leaves, grad = [x.features, *layer.parameters()], features(90, 4)
    assert_close(
        [got, *torch.autograd.grad(got, leaves, grad)], [want, *torch.autograd.grad(want, leaves, grad)]
    )


def test_repeated_sites_through_a_stride_and_back():
    down, up = spconv.SparseConv3d(3, 4, 2, 2, indice_key="a"), spconv.SparseInverseConv3d(4, 2, 2, "a")
    net, x = spconv.SparseSequential(down, up).double(), tensor(repeated())
    y, want = net(x), net(RemoveDuplicate()(x))
    rows = [want.indices.tolist().index(site) for site in x.indices.tolist()]
    assert y.indices is x.indices and len(want.indices) < len(rows)
    assert_close(y.features, want.features[rows])


@pytest.mark.parametrize("form", [np.array, torch.tensor, lambda shape: list(torch.tensor(shape))])
def test_a_shape_that_is_too_small_and_a_batch_size_that_is_too_large(form):
    x = tensor(shape=form([n - 1 for n in SHAPE]), batch_size=len(indices()))
    layer = spconv.SubMConv3d(3, 4, 3, padding=5).double().eval()
    assert_close(layer(x).features, submanifold(layer, x))
    assert spconv_unet(spconv).double()(x).indices is x.indices


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("edit", ["in place", "through NumPy", "assigned"])
def test_indices_may_change(edit, mode):
    layer = spconv.SubMConv3d(3, 3, 3).double()
    with mode():
        x = spconv.SparseConv3d(3, 3, 2, 2).double()(tensor())
        if edit == "assigned":
            x.indices, x._features = x.indices[::2], x.features[::2]
        else:
            (x.indices if edit == "in place" else x.indices.numpy())[:, 1] *= 2
        assert_close(layer(x).features, submanifold(layer, x))


def test_layers_share_maps_and_leave_the_input_alone():
    x, keyed = tensor(), spconv.SubMConv3d(3, 3, 3, indice_key=0).double()
    y = keyed(x)
    handed = spconv.SparseConvTensor(y.features, y.indices, SHAPE, 2, y.grid, None, y.indice_dict)
    assert x.indice_dict == {} and keyed(handed).find_indice_pair(0) is y.find_indice_pair(0)
    other = spconv.SubMConv3d(3, 3, 5, indice_key=1).double()(y.replace_feature(y.features.relu()))
    assert other.indice_dict[1].kmap.input is y.indice_dict[0].kmap.input


def test_the_weight_is_not_copied(monkeypatch):
    layer, seen, conv = spconv.SubMConv3d(3, 4, 3).double(), [], sa.cpu.conv
    forward = conv.forward
    monkeypatch.setattr(
        conv, "forward", lambda *args, **options: seen.append(args[2]) or forward(*args, **options)
    )
    layer(tensor()).features.sum().backward()
    assert [weight.ctypes.data for weight in seen] == [layer.weight.data_ptr()] * 2


def test_average_pools():
    x, pool = tensor(), torch.nn.functional.avg_pool3d
    counts = x.replace_feature(torch.ones_like(x.features)).dense()
    want = (pool(x.dense(), 3, 2, 1) / pool(counts, 3, 2, 1)).nan_to_num()
    assert_close(spconv.SparseAvgPool3d(3, 2, 1)(x).dense(), want)
    assert_close(spconv.SparseGlobalAvgPool()(x), x.dense().sum((2, 3, 4)) / counts.sum((2, 3, 4)))


def test_no_rows():
    net = spconv.SparseSequential(
        spconv_unet(spconv), torch.nn.BatchNorm1d(2), spconv.SparseMaxPool3d(2)
    ).double()
    y = net(tensor(indices()[:0]))
    y.features.sum().backward()
    assert y.features.shape == (0, 2) and not y.dense().any() and not net[0][0].weight.grad.any()


def test_fused_activation_and_residual():
    x, layer = tensor(), spconv.SubMConv3d(3, 3, 3).double()
    plain = layer(x).features
    layer.act_type, layer.act_alpha = Activation.LeakyReLU, 0.1
    assert_close(layer(x, x).features, torch.nn.functional.leaky_relu(plain + x.features, 0.1))


def test_voxel_counts():
    layer = spconv.SparseConv3d(3, 3, 2, 2, record_voxel_count=True).double()
    layer.load_state_dict(spconv.SparseConv3d(3, 3, 2, 2).state_dict(), strict=True)
    most, _ = (len(layer(tensor(sites)).indices) for sites in (indices(), indices()[:5]))
    assert layer.get_max_num_voxels().tolist() == [most]


def test_empty_slots_take_the_mean():
    points = torch.tensor([[0.1, 1], [1.5, 5], [0.3, 2]])
    voxels, sites, counts = spconv.utils.PointToVoxel([1], [0, 2], 2, 9, 3)(points, empty_mean=True)
    assert voxels[..., 1].tolist() == [[1, 2, 1.5], [5, 5, 5]]
    assert (sites.tolist(), counts.tolist()) == ([[0], [1]], [2, 1])


def test_a_sum_keeps_the_maps_only_with_the_rows():
    x = spconv.SubMConv3d(3, 3, 3, indice_key="a").double()(tensor())
    part, add = tensor(indices()[5:9]), spconv.functional.sparse_add
    y = add(part, x)
    assert y.indice_dict is x.indice_dict and add(x, tensor(indices(seed=1))).indice_dict == {}
    assert_close(y.dense(), x.dense() + part.dense())
    assert_close(*(by_site(z.indices, z.features)[0] for z in (x, y)))


def keyed(*layers):
    return spconv.SparseSequential(spconv.SubMConv3d(3, 3, 3, indice_key="a"), *layers).double()(tensor())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: keyed(spconv.SubMConv3d(3, 3, 5, indice_key="a")), ValueError, "use another key"),
        (lambda: keyed(spconv.SparseConv3d(3, 3, 3, indice_key="a")), ValueError, "is taken"),
        (lambda: keyed(spconv.SparseInverseConv3d(3, 3, 3, "a")), ValueError, "a submanifold one"),
        (lambda: keyed(spconv.SparseInverseConv3d(3, 3, 3, "b")), ValueError, "names none"),
        (lambda: keyed(spconv.SubMConv3d(4, 3, 3)), ValueError, r"shape \(N, 4\)"),
        (lambda: keyed(spconv.SubMConv2d(3, 3, 3)), ValueError, "has 2 axes"),
        (lambda: keyed(spconv.SubMConv3d(3, 3, 2)), ValueError, "odd kernel_size"),
        (lambda: keyed(spconv.SparseConv3d(3, 3, 7)), ValueError, "too small"),
        (lambda: spconv.SubMConv3d(3, 3, 3)(tensor().replace_feature(features(2))), ValueError, "2 rows"),
        (lambda: spconv.SubMConv3d(3, 3, 3)(features(2)), TypeError, "must be a SparseConvTensor"),
        (lambda: spconv.SubMConv3d(4, 4, 3, groups=2), ValueError, "groups must be 1"),
        (lambda: spconv.SubMConv3d(4, 4, (3, 3)), ValueError, "each of 3 axes"),
        (lambda: tensor(indices() - 1).dense(), ValueError, "outside batch_size 2"),
        (lambda: tensor(shape=[6, 8, 6]).dense(), ValueError, "outside batch_size 2"),
        (lambda: tensor(indices().float()), TypeError, "must be integers"),
        (lambda: tensor(shape=[4, 4]), ValueError, "batch index first"),
        (lambda: setattr(tensor(), "features", None), ValueError, "replace_feature"),
        (lambda: spconv.JoinTable()([tensor(), tensor(repeated())]), ValueError, "number of rows"),
        (lambda: spconv.ops.indice_conv, AttributeError, r"not provide spconv\.pytorch\.ops\.indice_conv"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
