"""Replays the recorded results in the subfolder `operators` of `SPARSEARR_CASES`, for any public function.

    @operator_cases.each("dense.conv", "dense.conv_transpose")
    def test_dense(device, case):
        operator_cases.replay(device, case)

A file holds the arguments as `in_<name>` and the results as `out_<name>`. A list is split into `<name>_0`,
`<name>_1` and so on, and a matrix into its four parts. With `in_grad_out`, gradients are `out_grad_<name>`.
"""

import functools
import inspect
import itertools
from types import SimpleNamespace

import numpy as np

import sparsearr as sa
from tests.support import cases

MATRIX = "data", "indices", "indptr", "shape"
# The results, in order, of the functions that give several. Any other gives the one called `out`.
RESULTS = {
    "topk": ("values", "indices"),
    "detection.get_valid_counts": ("valid_count", "out", "indices"),
    "detection.multibox_transform_loc": ("out", "valid_count"),
    "csr.transpose": MATRIX,
}

REPLAYED = set()
"""The operators that the test files imported so far have asked for."""


def each(*ops):
    REPLAYED.update(ops)
    return cases.each("operators", *ops)


def replay(device, case, on_host=()):
    """Check every result and gradient of a case. The arguments named in `on_host` stay NumPy arrays."""
    function = functools.reduce(getattr, case.params["op"].split("."), sa)
    inputs = {key[3:]: array for key, array in case.items() if key.startswith("in_")}
    grad = device.put(inputs.pop("grad_out", None))
    arguments = {name: _tuples(value) for name, value in case.params["kwargs"].items()}
    for name in inspect.signature(function).parameters:
        if (value := _take(inputs, name, np.array if name in on_host else device.put)) is not None:
            arguments[name] = value
    assert not inputs, f"{case.params['op']} has no arguments {list(inputs)}"

    got = _results(case, function(**arguments))
    if grad is not None:
        result, pullback = function.vjp(**arguments)
        _check(device, case, _results(case, result))
        for name, gradient in zip(function.vjp._names, pullback(grad), strict=True):
            if isinstance(gradient, list | tuple):
                got |= {f"out_grad_{name}_{i}": item for i, item in enumerate(gradient)}
            elif gradient is not None:
                got[f"out_grad_{name}"] = gradient
    assert set(got) == {key for key in case if key.startswith("out_")}
    _check(device, case, got)


def _tuples(value):
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _take(inputs, name, put):
    """Remove an argument's arrays from `inputs`, and give it as an array, a matrix, a list or None."""
    if name in inputs:
        return put(inputs.pop(name))
    if f"{name}_indptr" in inputs:
        shape = tuple(inputs.pop(f"{name}_shape").tolist())
        return SimpleNamespace(
            **{part: put(inputs.pop(f"{name}_{part}")) for part in MATRIX[:3]}, shape=shape
        )
    keys = itertools.takewhile(inputs.__contains__, (f"{name}_{i}" for i in itertools.count()))
    return [put(inputs.pop(key)) for key in keys] or None


def _results(case, result):
    names = RESULTS.get(case.params["op"])
    if names is None:
        return {"out_out": result}
    return {f"out_{name}": value for name, value in zip(names, result, strict=True)}


def _check(device, case, results):
    for key, value in results.items():
        got, want = np.array(value, np.int64) if key == "out_shape" else device.get(value), case[key]
        assert (got.shape, got.dtype) == (want.shape, want.dtype), key
        if want.dtype.kind == "f":
            tolerances = {name: case.params[name] for name in ("rtol", "atol")}
            np.testing.assert_allclose(got.astype(float), want.astype(float), **tolerances, err_msg=key)
        else:
            np.testing.assert_array_equal(got, want, err_msg=key)
