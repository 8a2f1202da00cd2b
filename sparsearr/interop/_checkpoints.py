"""Reading what `torch.save` wrote, without PyTorch.

A checkpoint is a pickle whose tensors are views of storages, which are stored beside it: in a zip archive
from PyTorch 1.6 on, and before that behind the pickle.
"""

import collections
import os
import pickle
import zipfile
from typing import IO, Any, NamedTuple

import numpy as np

from .._core.extras import import_extra
from .._io.atomic import file_name

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "BFloat16Storage": "bfloat16",
    "BoolStorage": "bool",
    "ByteStorage": "uint8",
    "CharStorage": "int8",
    "ComplexDoubleStorage": "complex128",
    "ComplexFloatStorage": "complex64",
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "IntStorage": "int32",
    "LongStorage": "int64",
    "ShortStorage": "int16",
}


def read_checkpoint(path: str | os.PathLike[str]) -> dict[Any, Any]:
    """Read a PyTorch checkpoint (`.pt`, `.pth`) as NumPy arrays, without PyTorch.

    No code from the file is run. It may hold dense tensors, numbers, strings and containers of those, and
    any other object is refused.

    Parameters
    ----------
    path : str or path
        A dictionary that any version of `torch.save` wrote, from any device.

    Returns
    -------
    dict
        The same keys and nesting, with an array for each tensor. Tensors that shared memory still do.
        bfloat16 needs the `[bfloat16]` extra.

    Raises
    ------
    ValueError
        If the file is damaged, or holds something else, such as a whole model.

    See Also
    --------
    from_spconv, from_minkowski : Put a convolution's weight in our layout.

    Examples
    --------
    >>> state = sa.interop.weights.read_checkpoint("model.pth")  # doctest: +SKIP
    >>> weight = sa.interop.weights.from_spconv(state["stem.0.weight"])  # doctest: +SKIP
    """
    with open(path := file_name(path), "rb") as file:
        size, zipped = os.fstat(file.fileno()).st_size, file.read(2) == b"PK"
        file.seek(0)
        try:
            content = (_read_zip if zipped else _read_legacy)(file, size)
        except ImportError:
            raise
        except Exception as error:  # a damaged pickle can raise anything
            raise ValueError(f"cannot read {path} as a PyTorch checkpoint: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} holds a {type(content).__name__}, not a dictionary such as a state_dict()")
    return dict(content)


def _read_zip(file: IO[bytes], size: int) -> Any:
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        folder = names[0].partition("/")[0]
        if f"{folder}/byteorder" in names and archive.read(f"{folder}/byteorder") != b"little":
            raise ValueError("it is not little-endian")
        with archive.open(f"{folder}/data.pkl") as pickled:
            unpickler = _Unpickler(pickled, sum(entry.file_size for entry in archive.infolist()))
            content = unpickler.load()
        for key, storage in unpickler.storages.items():
            storage.memory[:] = memoryview(archive.read(f"{folder}/data/{key}"))
    return content


def _read_legacy(file: IO[bytes], size: int) -> Any:
    magic, _, system = (_Unpickler(file, 0).load() for _ in range(3))
    if magic != _LEGACY_MAGIC or not system["little_endian"]:
        raise ValueError("torch.save did not write it, or it is not little-endian")
    unpickler = _Unpickler(file, size)
    content, keys = unpickler.load(), _Unpickler(file, 0).load()
    if sorted(keys) != sorted(unpickler.storages):
        raise ValueError("it lacks the values of some tensors")
    for memory, _ in map(unpickler.storages.__getitem__, keys):
        file.read(8)  # the number of values, again
        memory[:] = memoryview(file.read(len(memory)))
    return content


class _Storage(NamedTuple):
    memory: memoryview  # filled once the pickle has been read
    type_name: str


class _ScalarType:
    """Stands for a pickled `np.dtype`, whose own `__setstate__` would trust the file."""

    def __init__(self, code: str, *flags: bool) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order


class _Unpickler(pickle.Unpickler):
    """Knows only a few names, and gives this module's stand-ins for them. `room` bounds the storages."""

    def __init__(self, file: IO[bytes], room: int) -> None:
        super().__init__(file)
        self.storages: dict[str, _Storage] = {}
        self._room = room

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "torch" | "torch.cuda", _ if name in _STORAGE_TYPES:
                return _STORAGE_TYPES[name]
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *args: _tensor(*args)  # a new object, since a pickle can set its attributes
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *rest: tensor
            case "torch", "Size":
                return tuple
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "builtins" | "__builtin__", "set":
                return set
            case "collections", "Counter":  # the milestones of a schedule
                return dict
            case "numpy", "dtype":  # with the next two, a NumPy scalar such as the best score
                return lambda *args: _ScalarType(*args)
            case "numpy.core.multiarray" | "numpy._core.multiarray", "scalar":
                return lambda kind, data: np.frombuffer(data, str(kind.code)).item()
            case "_codecs", "encode":
                return lambda text, codec: text.encode("latin-1")
        raise ValueError(
            f"it needs {module}.{name}, and no code from a file is run; save only the model's state_dict()"
        )

    def persistent_load(self, pid: Any) -> _Storage:
        _, type_name, key, _, count, *view = pid
        if any(view):
            raise ValueError("it holds a view of a storage, as only PyTorch before 0.4 wrote")
        if key not in self.storages:
            size = count * _dtype(type_name).itemsize
            self._room -= size
            if self._room < 0:
                raise ValueError("its tensors are larger than the file, which may be cut short")
            self.storages[key] = _Storage(np.empty(size, np.uint8).data, type_name)
        return self.storages[key]


def _tensor(
    storage: _Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *rest: Any
) -> np.ndarray:
    """NumPy checks that the view lies inside its storage."""
    if any(rest[2:]):
        raise ValueError("it holds a lazily negated or conjugated tensor")
    dtype = _dtype(storage.type_name)
    if 0 in shape:
        return np.empty(shape, dtype)
    if min((offset, *strides)) < 0 or not len(storage.memory):
        raise ValueError("a tensor lies outside its storage")
    return np.ndarray(
        shape, dtype, storage.memory, offset * dtype.itemsize, [s * dtype.itemsize for s in strides]
    )


def _dtype(name: str) -> np.dtype:
    if name not in _STORAGE_TYPES.values():
        raise ValueError(f"it holds a storage of the unknown type {name!r}")
    return np.dtype(import_extra("ml_dtypes", "bfloat16").bfloat16 if name == "bfloat16" else name)
