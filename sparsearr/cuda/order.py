"""Morton and Hilbert codes."""

import numpy as np

from .._interface.types import Array
from .arrays import empty
from .runtime.launch import Kernel

_encode = Kernel("order.cu", "encode")
_decode = Kernel("order.cu", "decode")


def encode(sites: Array, corner: np.ndarray, bits: int, hilbert: bool) -> Array:
    codes = empty(len(sites), np.int64)
    _encode.over(len(sites), sites.shape[1], len(corner), sites, corner, bits, hilbert, codes)
    return codes


def decode(codes: Array, ndim: int, bits: int, hilbert: bool) -> Array:
    coords = empty((len(codes), ndim), np.int32)
    _decode.over(len(codes), ndim, codes, bits, hilbert, coords)
    return coords
