"""Ways to spoil an argument, and what a call must then do."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import sparsearr as sa

# What a spoilt call must give: the valid call's result, a refusal, or either a refusal or a right result.
SAME, REFUSED, EITHER = "same", "refused", "either"


class Spoil(NamedTuple):
    """`make()` gives the new value.

    `compiles` marks a type that a kernel may have to be compiled for. `overflows` marks a value that may
    overflow float32 on the way to a result. `rounds` marks a number that float32 cannot tell from its
    neighbours, so that a result in float64 may rightly differ.
    """

    label: str
    make: Callable
    outcome: str = EITHER
    compiles: bool = False
    overflows: bool = False
    rounds: bool = False


class Exporter:
    """An array that offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
        self.array = array


NUMBERS = [0, 1, -1, -2, 3, 17, 2**31 - 1, 2**31, -(2**31), 2**63 - 1, 2**63, 10**30, -(10**30), 10**400]
NUMBERS += [0.5, -0.5, 1e-320, 1e39, 1e308, math.nan, math.inf, -math.inf, True, np.uint64(2**64 - 1)]
OTHERS = [
    [[1, 2], [3]],
    None,
    "",
    "text",
    b"text",
    [],
    (),
    {},
    [[]],
    [None],
    ["a", "b"],
    {"a": 1},
    range(2**40),
    np.array(2),
]
NONSENSE = [object(), 1j]


def _constant(value, *args, **options):
    return Spoil(f"{value!r:.40}", lambda: value, *args, **options)


_FOR_ANY_ARGUMENT = [
    *(
        _constant(n, overflows=2**24 < abs(n) < math.inf, rounds=0 < abs(n) < 1e-38 or abs(n) > 2**24)
        for n in NUMBERS
    ),
    *map(_constant, OTHERS),
    *(_constant(value, REFUSED) for value in NONSENSE),
]


def _misaligned(a):
    result = np.empty(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    result[...] = a
    return result


def _read_only(a):
    (a := a.copy()).flags.writeable = False
    return a


def _with(a, value, dtype, where):
    (a := a.astype(dtype)).reshape(-1)[where] = value
    return a


def _of_array(a, put):
    """Spoils of a host array. `put` takes one to where the valid argument is."""
    spoils, on_host = [], isinstance(put(a), np.ndarray)

    def add(label, make, *args, **options):
        spoils.append(Spoil(label, make, *args, **options))

    add("strided", lambda: put(np.stack([a, a], -1))[..., 0], SAME)
    add("reversed", lambda: put(a[::-1])[::-1], SAME)
    add("column-major", lambda: put(a.T.copy()).T, SAME)
    add("DLPack", lambda: Exporter(put(a)), SAME)
    add("list", a.tolist, SAME, compiles=True)
    if on_host:
        add("read-only", lambda: _read_only(a), SAME)
        add("misaligned", lambda: _misaligned(a), SAME)
        add("big-endian", lambda: a.astype(a.dtype.newbyteorder(">")), SAME)
        add("subclass", lambda: np.ma.array(a), SAME)
        for dtype in object, str, "M8[s]", np.longdouble:
            add(f"as {np.dtype(dtype)}", lambda dtype=dtype: np.ones(a.shape, int).astype(dtype))
    else:
        add("on the host", a.copy)
    add("ragged", lambda: [a[0].tolist(), [a[0].tolist()]], REFUSED)
    add("complex", lambda: put(a.astype(np.complex64)), REFUSED)
    for dtype in bool, np.int8, np.uint64, np.float16, np.float64:
        add(f"as {np.dtype(dtype)}", lambda dtype=dtype: put(a.astype(dtype)), compiles=True)
    for label, b in ("0-d", a.reshape(-1)[0]), ("flat", a.reshape(-1)), ("a[0]", a[0]), ("a[None]", a[None]):
        add(label, lambda b=b: put(b))
    add("a[..., None]", lambda: put(a[..., None]))
    add("40 axes", lambda: put(a.reshape(a.shape + (1,) * (40 - a.ndim))))
    for axis, n in enumerate(a.shape):
        for size in sorted({0, 1, n - 1, n + 1} - {n}):
            add(
                f"{size} on axis {axis}",
                lambda size=size, axis=axis: put(a.take(np.arange(size) % a.shape[axis], axis)),
            )
        for size in (2**31 - 1, 2**40) if on_host else ():
            shape = (*a.shape[:axis], size, *a.shape[axis + 1 :])
            add(f"view of {shape}", lambda shape=shape: np.broadcast_to(a.reshape(-1)[0], shape))
        shape = tuple(2**40 if i == axis else 0 for i in range(a.ndim))
        if a.ndim > 1:
            add(f"empty {shape}", lambda shape=shape: put(np.empty(shape, a.dtype)))
    if a.dtype.kind == "f":
        extremes = [(value, a.dtype) for value in (np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, 1e-45, 0, -1)]
    else:
        extremes = [(value, np.int32) for value in (-1, -2, 0, 1000, 2**31 - 1, -(2**31))]
        extremes += [(2**32, np.int64), (2**63 - 1, np.int64), (-(2**63), np.int64), (2**64 - 1, np.uint64)]
    for value, dtype in extremes:
        for label, where in ("last", -1), ("all", slice(None)):
            add(
                f"{label} {value}",
                lambda how=(value, dtype, where): put(_with(a, *how)),
                overflows=2**31 <= abs(value) < np.inf,
            )
    return spoils


def _of_tensor(x, device):
    coords, rows, batch = map(device.get, (x.coords, x.features, x.batch))
    tensor, far = device.tensor, np.full_like(batch, 2**31 - 1)
    spoils = [
        Spoil("its grid", lambda: x.grid),
        Spoil("its features", lambda: x.features),
        Spoil("no sites", lambda: tensor(coords[:0], rows[:0], spatial_shape=4)),
        Spoil("no volume", lambda: tensor(coords[:0], rows[:0], spatial_shape=(0, *[4] * (x.ndim - 1)))),
        Spoil("one site", lambda: tensor(coords[:1], rows[:1])),
        Spoil("1 axis", lambda: tensor(np.arange(len(x))[:, None], rows)),
        Spoil("16 axes", lambda: tensor(np.tile(coords, 16)[:, :16], rows, batch)),
        Spoil("top of int32", lambda: tensor(2**31 - 1 - coords, rows, batch)),
        Spoil("bottom of int32", lambda: tensor(-(2**31) + coords, rows, batch)),
        Spoil("huge shape", lambda: tensor(coords, rows, batch, spatial_shape=2**31)),
        Spoil("huge batch", lambda: tensor(coords, rows, far * batch, spatial_shape=4)),
        Spoil("huge voxels", lambda: tensor(coords, rows, batch, voxel_size=1e308, origin=1e308)),
        Spoil("tiny voxels", lambda: tensor(coords, rows, batch, voxel_size=5e-324)),
        Spoil("on the host", lambda: x.to("cpu")),
    ]
    wanted = (
        "as bool",
        "as uint64",
        "as float16",
        "as float64",
        "last nan",
        "all inf",
        "all 3e+38",
        "1 on axis 1",
    )
    return spoils + [
        spoil._replace(make=lambda spoil=spoil: x.with_features(spoil.make()))
        for spoil in _of_array(rows, device.put)
        if spoil.label in wanted
    ]


def is_array(value):
    return hasattr(value, "__dlpack__") and hasattr(value, "shape")


def _replaced(whole, key, part):
    if isinstance(whole, dict):
        return whole | {key: part}
    items = [*whole[:key], part, *whole[key + 1 :]]
    return whole._make(items) if hasattr(whole, "_make") else type(whole)(items)


def other_values(device):
    """The package's own kinds of value."""
    x = device.tensor([[0, 0], [1, 1]], np.ones((2, 4), np.float32))
    values = {"a tensor": x, "a grid": x.grid, "a map": sa.kernel_map(x.grid, 3)}
    return [Spoil(label, lambda value=value: value) for label, value in values.items()]


def spoils_of(value, device, others):
    """Every way to spoil a valid argument, or one part of it. `others` are from `other_values`."""
    spoils = [*_FOR_ANY_ARGUMENT, *others]
    if is_array(value) and not value.ndim:
        return spoils
    if isinstance(value, np.ndarray):
        spoils += _of_array(value, np.array)
    elif is_array(value):
        spoils += _of_array(device.get(value), device.put)
    elif isinstance(value, sa.SparseTensor):
        spoils += _of_tensor(value, device)
    else:
        spoils.append(Spoil("a matrix", lambda: device.put(np.ones((2, 2), np.float32))))
        spoils.append(Spoil("a huge view", lambda: np.broadcast_to(1, 2**40)))
    if type(value) in (int, float, bool):
        spoils.append(Spoil("NumPy scalar", lambda: np.array(value)[()], SAME))
    if type(value) in (list, tuple) and value:
        spoils += [Spoil("shorter", lambda: value[1:]), Spoil("longer", lambda: value + value[:1])]
    if isinstance(value, list | tuple | dict) and value:
        keys = range(4) if isinstance(value, sa.csr.CSR) else [*value][:1] if isinstance(value, dict) else [0]
        spoils += [
            part._replace(
                label=f"[{key}] {part.label}",
                make=lambda key=key, part=part: _replaced(value, key, part.make()),
            )
            for key in keys
            if value[key] is not None
            for part in spoils_of(value[key], device, others)
        ]
    return spoils
