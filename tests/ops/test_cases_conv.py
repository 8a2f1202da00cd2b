"""Convolutions recorded from spconv and MinkowskiEngine."""

import numpy as np

import sparsearr as sa
from sparsearr.interop import weights
from tests.support import cases


def replay(device, case, function, x, to_ours, **options):
    """`to_ours` lays out the peer's weight, and so its gradient, our way."""
    bias = case["bias"].ravel() if "bias" in case else None
    y, pullback = function.vjp(x, device.put(to_ours(case["weight"])), device.put(bias), **options)
    case.check_result(device, y)
    d_x, d_weight, d_bias = pullback(device.put(case["grad_out"]))
    case.check("grad_features", device.get(d_x))
    np.testing.assert_allclose(device.get(d_weight), to_ours(case["grad_weight"]), rtol=0, atol=1e-11)
    if bias is not None:
        case.check("grad_bias", device.get(d_bias).reshape(case["bias"].shape))


@cases.each("spconv", "subm_conv", "conv", "conv_transpose", "inverse_conv")
def test_spconv(device, case):
    params, op = case.params, case.params["op"]

    def to_ours(weight):
        return weights.from_spconv(weight, stride=params["stride"])

    options = {name: params[name] for name in ("stride", "padding", "dilation")}
    if op == "subm_conv":
        del options["padding"]
    elif op == "conv":
        options["expand"] = True
    elif op == "inverse_conv":
        options["onto"] = case.grid(device, "target_coords", spatial_shape=params["target_shape"])
    x = case.tensor(device, voxel_size=params["stride"] if op == "inverse_conv" else 1)
    replay(device, case, sa.conv if op in ("conv", "subm_conv") else sa.conv_transpose, x, to_ours, **options)


@cases.each("minkowski", "conv", "channelwise_conv", "conv_transpose", "generative_conv_transpose")
def test_minkowski(device, case):
    params, op = case.params, case.params["op"]
    size, dilation, ndim = np.array(params["kernel_size"]), np.array(params["dilation"]), params["ndim"]

    def to_ours(weight):
        return weights.from_minkowski(weight, size, region=params["region"])

    options = {"stride": params["stride"]}
    if params["region"] == "cross":
        options["taps"] = sa.cross_taps(size, ndim) * dilation
    else:
        options |= {"dilation": dilation, "padding": dilation * (size // 2) * (size % 2)}
    if params.get("expand"):
        options["expand"] = True
    if op == "channelwise_conv":
        options["groups"] = case["features"].shape[1]
    if "target_coords" in case:
        options["onto"] = case.grid(device, "target_coords", step=params["out_tensor_stride"])
    function = sa.conv_transpose if "transpose" in op else sa.conv
    replay(device, case, function, case.tensor(device), to_ours, **options)
