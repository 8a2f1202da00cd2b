"""Which type an operation computes in, and which types its gradients have."""

import functools

import numpy as np

from .._interface.types import Array
from .backends import Backend

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def is_float(dtype: np.dtype) -> bool:
    """Whether this is float16, float32, float64 or ml_dtypes' bfloat16."""
    return dtype.char in "efd" if dtype.kind == "f" else dtype.type.__name__ == "bfloat16"


def is_half(dtype: np.dtype) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


@functools.cache
def is_number(dtype: np.dtype) -> bool:
    return dtype.kind in "biu" or is_float(dtype)


def wide(dtype: np.dtype) -> np.dtype:
    """The type that sums are kept in: float32 for the half types."""
    return FLOAT32 if is_half(dtype) else dtype


def widened(backend: Backend, values: Array, result: np.dtype) -> Array:
    """An array in the type that such a result is computed in."""
    return backend.arrays.astype(values, wide(result))


@functools.cache
def common(*dtypes: np.dtype) -> np.dtype:
    """NumPy's promotion, with bfloat16 counted as float32 beside any other type."""
    if len(set(dtypes)) == 1:
        return dtypes[0]
    return np.result_type(*(FLOAT32 if dtype.type.__name__ == "bfloat16" else dtype for dtype in dtypes))


@functools.cache
def promote(features: np.dtype, *parameters: np.dtype) -> np.dtype:
    """The float type of a result. Half features keep their type beside float32 parameters."""
    if is_half(features) and all(dtype in (features, FLOAT32) for dtype in parameters):
        return features
    dtype = common(features, *parameters)
    return dtype if is_float(dtype) else FLOAT64


def of_result(*arrays: Array | None) -> np.dtype:
    """`promote` for the features and the parameters themselves. `None` is skipped."""
    return promote(*[array.dtype for array in arrays if array is not None])


def of_gradient(argument: np.dtype, result: np.dtype) -> np.dtype:
    """The type of the gradient of features: their own, unless they are integers."""
    return argument if is_float(argument) else result


def of_parameter_gradient(argument: np.dtype, result: np.dtype) -> np.dtype:
    """The same for a weight or a bias, whose gradient sums over all rows and so is never half."""
    return wide(of_gradient(argument, result))
