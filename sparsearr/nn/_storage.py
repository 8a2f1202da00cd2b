"""A layer's or an optimiser's arrays in a safetensors file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._core import checks, extras
from .._io import atomic

_TYPES = {"BOOL": "?"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8)
}


def write(path: Any, state: Mapping[str, np.ndarray], metadata: Mapping[str, str] | None) -> None:
    """bfloat16 is stored as float32, which holds it exactly and needs no ml_dtypes to read."""
    metadata = {} if metadata is None else metadata
    if not isinstance(metadata, Mapping) or not all(
        isinstance(s, str) for kv in metadata.items() for s in kv
    ):
        raise TypeError(f"metadata must be a dictionary of strings, not {metadata!r}")
    arrays = {name: checks.host_copy(array, name) for name, array in state.items()}
    arrays = {name: a.astype(np.float32) if a.dtype.name == "bfloat16" else a for name, a in arrays.items()}
    data = extras.import_extra("safetensors.numpy", "io").save(arrays, dict(metadata) or None)
    with atomic.replacing(path) as file:
        file.write(data)


def read(path: Any) -> dict[str, np.ndarray]:
    library, name = extras.import_extra("safetensors", "io"), atomic.file_name(path)
    with open(name, "rb") as file:
        data = file.read()
    try:
        return {key: _array(**entry) for key, entry in library.deserialize(data)}
    except (library.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{name} is not a whole safetensors file of NumPy's types: {error}") from None


def _array(dtype: str, shape: list[int], data: bytes) -> np.ndarray:
    """bfloat16, which the library's NumPy reader refuses, is the upper half of a float32."""
    if dtype == "BF16":
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    return np.frombuffer(data, _TYPES[dtype]).reshape(shape)
