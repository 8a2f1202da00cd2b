"""Net, and the probes that watch it."""

import numpy as np
import pytest

import sparsearr as sa
from sparsearr._cli.demo import net
from sparsearr._cli.demo.probe import probed


def small_tensor(dtype):
    points = np.random.default_rng(0).uniform(0, 1, (300, 3)) * [8, 0.4, 0.4]
    return sa.voxelize(points, 0.1, points.astype(dtype))[0]


def test_gradients_match_a_finite_difference():
    rng = np.random.default_rng(1)
    x, network = small_tensor(np.float64), net.net().astype(np.float64)
    y, pullback = network.vjp(x)
    np.testing.assert_array_equal(y.features, network(x).features)
    grad = rng.standard_normal(y.features.shape)
    d_x, grads = pullback(grad)
    parameters = network.parameters()
    assert list(grads) == list(parameters)

    def slope(array, direction, step=1e-10):
        """Of the loss, as `array` moves in place along `direction`."""
        original, losses = array.copy(), []
        for sign in (1, -1):
            array[...] = original + sign * step * direction
            losses.append(np.vdot(network(x.with_features(features)).features, grad))
        array[...] = original
        return (losses[0] - losses[1]) / (2 * step)

    features = x.features.copy()
    small = [(array, grads[name]) for name, array in parameters.items() if array.size < 300_000]
    for array, gradient in [(features, d_x), *small]:
        direction = rng.standard_normal(array.shape)
        assert gradient.any()
        assert np.vdot(gradient, direction) == pytest.approx(slope(array, direction), rel=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_net_keeps_the_type_and_ends_on_the_fifth_level(dtype):
    x = small_tensor(dtype)
    y = net.net()(x)
    assert y.dtype == dtype
    assert y.features.shape[1] == 64
    assert np.isfinite(y.features).all()
    assert y.features.any()
    np.testing.assert_array_equal(y.coords, np.unique(x.coords >> 4, axis=0))


def test_probes_count_the_operations_and_change_nothing():
    x = sa.SparseTensor(np.indices((4, 4, 4)).reshape(3, -1).T, np.ones((64, 3), np.float32))
    down, up = sa.nn.Conv(5, 7, 2, stride=2), sa.nn.ConvTranspose(7, 2, 2, stride=2)
    network = sa.nn.Sequential(sa.nn.Conv(3, 5), sa.nn.Hourglass(down, sa.nn.ReLU(), up))
    watched, probes = probed(network)
    np.testing.assert_array_equal(watched(x).features, network(x).features)
    assert [probe.flops for probe in probes] == [2 * 1000 * 3 * 5, 2 * 64 * 5 * 7, 0, 2 * 64 * 7 * 2]
    assert list(watched.parameters()) == list(network.parameters())
    assert network[1][0] is down
