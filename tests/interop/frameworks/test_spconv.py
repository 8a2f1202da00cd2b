"""A U-Net built in spconv, and the same in our layers with its weights imported."""

import warnings

import numpy as np
import pytest
import torch

import sparsearr as sa
from sparsearr import nn
from sparsearr.interop.weights import from_spconv
from tests.interop.frameworks.problems import normal

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # spconv uses names that PyTorch has deprecated
    import spconv.pytorch as spconv

SHAPE = 11, 12, 9


@pytest.fixture(autouse=True)
def _spconv_on_the_cpu(monkeypatch):
    """Its backward asks for a CUDA stream that it never uses, and it is run on one thread."""
    monkeypatch.setattr(spconv.ops, "get_current_stream", lambda: 0)
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


class Skip(spconv.SparseModule):
    def __init__(self, *body):
        super().__init__()
        self.body = spconv.SparseSequential(*body)

    def forward(self, x):
        return x.replace_feature(torch.cat([x.features, self.body(x).features], 1))


def theirs():
    def block(kind, inputs, width, *geometry, key):
        conv = kind(inputs, width, *geometry, bias=False, indice_key=key)
        return spconv.SparseSequential(conv, torch.nn.BatchNorm1d(width), torch.nn.ReLU())

    same, down, up = spconv.SubMConv3d, spconv.SparseConv3d, spconv.SparseInverseConv3d
    inner = Skip(
        block(down, 8, 12, 2, 2, key="b"), block(same, 12, 12, 3, key="2"), block(up, 12, 8, 2, key="b")
    )
    outer = Skip(
        block(down, 6, 8, 3, 2, 1, key="a"),
        inner,
        block(same, 16, 8, (3, 1, 3), key="1"),
        block(up, 8, 6, 3, key="a"),
    )
    return spconv.SparseSequential(
        block(same, 3, 6, 3, key="0"), outer, block(same, 12, 6, 3, key="0"), same(6, 5, 1)
    )


def ours():
    def activated(layer, width):
        return nn.Sequential(layer, nn.BatchNorm(width), nn.ReLU())

    def block(inputs, width, size, **geometry):
        return activated(nn.Conv(inputs, width, size, bias=False, **geometry), width)

    def level(width, wider, size, padding, *body):
        down = block(width, wider, size, stride=2, padding=padding, expand=True)
        up = nn.ConvTranspose(wider, width, size, stride=2, padding=padding, bias=False)
        return nn.Concat(activated(nn.Hourglass(down, *body, up), width))

    outer = level(6, 8, 3, 1, level(8, 12, 2, 0, block(12, 12, 3)), block(16, 8, (3, 1, 3)))
    return nn.Sequential(block(3, 6, 3), outer, block(12, 6, 3), nn.Conv(6, 5, 1))


def imported(tensors):
    return [from_spconv(t) if t.ndim > 1 else t.detach().numpy() for t in tensors]


def test_a_unet_gives_the_same_outputs_and_gradients():
    torch.manual_seed(0)
    peer, net = theirs().double(), ours().astype(np.float64)
    for vector in (p for p in peer.parameters() if p.ndim == 1):
        torch.nn.init.normal_(vector, 0.5, 0.3)
    names = list(net.parameters())
    net.set_state(dict(zip(names, imported(peer.parameters()), strict=True)), partial=True)

    sites = np.argwhere(normal(2, *SHAPE) > 1).astype(np.int32)
    sites = np.random.default_rng(0).permutation(sites)
    features, grad = torch.tensor(normal(len(sites), 3), requires_grad=True), normal(len(sites), 5)
    x = sa.SparseTensor(sites[:, 1:], features.detach(), sites[:, 0], spatial_shape=SHAPE)

    for training in True, False:  # the second pass uses the statistics that the first one tracked
        want = peer.train(training)(spconv.SparseConvTensor(features, torch.tensor(sites), SHAPE, 2))
        y, pullback = net.train(training).vjp(x)
        np.testing.assert_array_equal(y.coords, want.indices[:, 1:])
        np.testing.assert_allclose(y.features, want.features.detach(), rtol=0, atol=1e-10)
        if training:
            d_x, grads = pullback(grad)
            d_features, *rest = torch.autograd.grad(
                want.features, [features, *peer.parameters()], torch.tensor(grad)
            )
            for got, expected in zip(
                [d_x, *map(grads.get, names)], [d_features, *imported(rest)], strict=True
            ):
                assert np.abs(got).max() > 1e-2
                np.testing.assert_allclose(got, expected, rtol=0, atol=1e-9)


def test_one_tap_with_a_stride():
    torch.manual_seed(0)
    peer, sites = spconv.SparseConv3d(3, 4, 1, 2, bias=False).double(), np.array([[0, 2, 4, 6]], np.int32)
    want = peer(spconv.SparseConvTensor(torch.tensor(normal(1, 3)), torch.tensor(sites), SHAPE, 1))
    y = sa.conv(sa.SparseTensor(sites[:, 1:], normal(1, 3)), from_spconv(peer.weight, stride=2), stride=2)
    np.testing.assert_allclose(y.features, want.features.detach(), rtol=0, atol=1e-12)
