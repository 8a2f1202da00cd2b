"""Comparisons that many tests share."""

import ml_dtypes
import numpy as np

import sparsearr as sa
from tests.references import conv as reference
from tests.support.inputs import HALVES, grid_on, normal, tensor_on


def assert_close(got, want, dtype):
    """`got` has `dtype`, and is `want` up to sums in float32 (or float64) and one last rounding."""
    want = np.asarray(want, dtype=np.float64)
    assert (got.shape, got.dtype) == (want.shape, dtype)
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    np.testing.assert_allclose(
        got.astype(np.float64),
        want,
        rtol=float(ml_dtypes.finfo(dtype).eps),
        atol=scale * (1e-13 if dtype == np.float64 else 1e-5),
    )


def assert_equal(got, want, dtype=None):
    assert got.shape == np.shape(want)
    assert dtype is None or got.dtype == dtype
    np.testing.assert_array_equal(got, want)


def assert_same_bits(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert got.tobytes() == want.tobytes()


def check_conv(
    device,
    sites,
    kernel_size=None,
    *,
    channels=(3, 5),
    groups=1,
    dtype=np.float32,
    bias=True,
    shape=None,
    transposed=False,
    onto=None,
    **geometry,
):
    """Compare a convolution's sites, values and gradients with the reference, and return its result."""
    rng = np.random.default_rng(len(sites))
    ndim = sites.shape[1] - 1
    want = reference.plan(sites, kernel_size, shape=shape, transposed=transposed, onto=onto, **geometry)
    kernel = [len(want.taps)] if kernel_size is None else reference.per_axis(kernel_size, ndim)
    features = normal(rng, len(sites), channels[0], dtype=dtype)
    weight = normal(rng, *kernel, channels[0] // groups, channels[1], dtype=dtype)
    bias = normal(rng, channels[1], dtype=dtype) if bias else None
    grad = normal(rng, len(want.sites), channels[1], dtype=dtype)

    stride = np.broadcast_to(geometry.get("stride", 1), ndim)
    voxel_size = 0.1 / stride if transposed else 0.1 * stride
    x = tensor_on(device, sites, features, spatial_shape=shape, voxel_size=0.1, origin=-2.5)
    if onto is not None:
        geometry["onto"] = grid_on(device, onto, voxel_size=voxel_size, origin=-2.5, batch_size=x.batch_size)
    function = sa.conv_transpose if transposed else sa.conv
    y, pullback = function.vjp(x, device.put(weight), device.put(bias), groups=groups, **geometry)

    assert_equal(device.sites(y), want.sites, np.int32)
    assert (y.spatial_shape, y.batch_size) == (want.shape, x.batch_size)
    np.testing.assert_allclose([y.voxel_size, y.origin], [voxel_size, x.origin], rtol=1e-14)
    assert_close(device.get(y.features), reference.forward(want, features, weight, bias, groups), dtype)

    d_x, d_weight, d_bias = pullback(device.put(grad))
    want_x, want_weight, want_bias = reference.backward(want, features, weight, grad, groups)
    wide = np.float32 if dtype in HALVES else dtype
    assert_close(device.get(d_x), want_x, dtype)
    assert_close(device.get(d_weight), want_weight, wide)
    if bias is None:
        assert d_bias is None
    else:
        assert_close(device.get(d_bias), want_bias, wide)
    return y
