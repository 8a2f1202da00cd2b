"""`sort`, `argsort` and `topk`, beside Python's own stable sort."""

import contextlib

import ml_dtypes
import numpy as np
import pytest

import sparsearr as sa
from sparsearr._core import memory
from tests.support import operator_cases

TYPES = [np.dtype(kind) for kind in (*"?bBhHiIqQefd", ml_dtypes.bfloat16)]


def reference(a, axis=-1, descending=False, counts=None):
    lines = np.moveaxis(a if a.dtype.kind in "biu" else a.astype(float), axis, -1)
    order = np.empty(lines.shape, np.int64)
    for at in np.ndindex(lines.shape[:-1]):
        keys = [(1, 0) if v != v else (0, -v if descending else v) for v in lines[at].tolist()]
        count = len(keys) if counts is None else counts[at]
        order[at] = [*sorted(range(count), key=keys.__getitem__), *range(count, len(keys))]
    return np.moveaxis(order, -1, axis)


def awkward(dtype, *shape):
    """Keys with many ties, the type's extremes, and neighbours that differ in the last bit."""
    rng, word = np.random.default_rng(shape), np.dtype(f"u{dtype.itemsize}")
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    top = 1 << 8 * dtype.itemsize - 1
    pool = [0, 1, top - 1, top, top + 1, 2 * top - 1, *rng.integers(0, 2 * top, 40, word).tolist()]
    if dtype.kind not in "iu":
        pool += np.array([np.inf, -np.inf, np.nan, 1, -1], dtype).view(word).tolist()
    nudges = rng.integers(0, 4, shape, word) * (rng.random(shape) < 0.5)
    return (rng.choice(np.array(pool, word), shape) ^ nudges).view(dtype)


def same(device, got, want):
    got = device.get(got)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_array_equal(got.view(f"u{got.itemsize}"), want.view(f"u{got.itemsize}"))


def check_all(device, a, axis, descending, ks):
    with np.errstate(invalid="ignore"):  # signalling NaNs
        order, placed = reference(a, axis, descending), device.put(a)
    same(device, sa.argsort(placed, axis, descending=descending), order)
    same(device, sa.sort(placed, axis, descending=descending), np.take_along_axis(a, order, axis))
    for k in ks:
        values, indices = sa.topk(placed, k, axis, largest=descending)
        first = order.take(range(k), axis)
        same(device, indices, first)
        same(device, values, np.take_along_axis(a, first, axis))
    same(device, placed, a)


@operator_cases.each("argsort", "topk")
def test_recorded(device, case):
    operator_cases.replay(device, case)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type_in_both_directions(device, dtype):
    for descending in False, True:
        check_all(device, awkward(dtype, 2, 2101), -1, descending, [7])


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(1,), (70,), (5, 1), (3, 66, 2), (0,), (0, 70), (3, 0, 2)], ids=str)
def test_every_axis(device, shape):
    for axis in range(-1, len(shape) - 1):
        check_all(device, awkward(np.dtype("f4"), *shape), axis, True, {0, shape[axis] // 2, shape[axis]})


@pytest.mark.kernels
@pytest.mark.parametrize("pattern", ["rising", "falling", "equal", "nan", "bunched"])
def test_topk_by_blocks(device, pattern):
    place = np.arange(4099, dtype=np.float32)
    keys = {
        "rising": place,
        "falling": -place,
        "equal": 0 * place,
        "nan": np.where(place % 2000 == 98, 1, np.nan).astype(np.float32),
        "bunched": -abs(place - 1024),
    }
    check_all(device, keys[pattern], 0, True, [1, 3, 512, 513])


@pytest.mark.kernels
def test_64_bit_keys_that_differ_only_in_their_last_bits(device):
    rng = np.random.default_rng(0)
    runs = np.repeat([-(2**63), -(2**40), 0, 2**40, 2**62, 2**63 - 512], [2, 31, 32, 33, 300, 40])
    a = rng.permuted(runs + rng.integers(0, 512, (3, len(runs))), axis=1)
    counts = np.array([len(runs), 200, 1])
    for descending in False, True:
        order = sa.argsort(device.put(a), descending=descending, valid_count=device.put(counts))
        same(device, order, reference(a, -1, descending, counts))


@pytest.mark.parametrize("n", [6, 80])
def test_valid_count_leaves_the_rest_in_place(device, n):
    a, counts = awkward(np.dtype("f4"), 2, n, 3), np.array([[0, 1, n], [n - 1, 2, n // 2]], np.uint8)
    with np.errstate(invalid="ignore"):
        want = reference(a, 1, True, counts)
    same(device, sa.argsort(device.put(a), 1, descending=True, valid_count=device.put(counts)), want)
    same(device, sa.argsort(device.put(a[0, :, 0]), valid_count=0), np.arange(n))


@pytest.mark.parametrize(("dtype", "n"), [("i1", 128), ("u1", 256), ("f2", 2049), (ml_dtypes.bfloat16, 257)])
def test_index_types_hold_every_index_or_are_refused(device, dtype, n):
    falling = -np.arange(n + 1, dtype=np.float32)
    same(device, sa.argsort(device.put(falling[:n]), dtype=dtype), np.arange(n)[::-1].astype(dtype))
    with pytest.raises(ValueError, match="use a wider type"):
        sa.argsort(device.put(falling), dtype=dtype)


def test_gradients_go_back_through_ties_and_survive_changed_indices(device):
    a = device.put(np.array([[2, 5], [2, 1], [1, 5]], np.float16))
    grad = np.array([[1, 2], [3, 4], [5, 6]], np.float16)
    (back,) = sa.sort.vjp(a, 0, descending=True)[1](device.put(grad))
    same(device, back, np.array([[1, 2], [3, 6], [5, 4]], np.float16))
    (_, indices), pullback = sa.topk.vjp(a, 1)
    with contextlib.nullcontext() if device.name == "cpu" else indices.device:
        indices.fill(10**9)
    same(device, pullback(device.put(grad[:, :1]))[0], np.array([[0, 1], [3, 0], [0, 5]], np.float16))


@pytest.mark.parametrize("shape", [(140_001,), (2, 70_001), (700, 300)], ids=str)
def test_threads_change_nothing(set_threads, shape):
    set_threads(5)
    rng = np.random.default_rng(0)
    a = rng.integers(-999, 999, shape) * 2**50 + rng.integers(0, 99, shape)
    order = np.argsort(a, kind="stable")
    np.testing.assert_array_equal(sa.argsort(a), order)
    np.testing.assert_array_equal(sa.sort(a), np.sort(a))
    np.testing.assert_array_equal(sa.topk(a, 9, largest=False)[1], order[..., :9])


def test_countless_empty_lines_take_no_time():
    a = np.zeros((2**25, 2**25, 0))
    values, pullback = sa.sort.vjp(a)
    assert {r.shape for r in (values, *pullback(a), sa.argsort(a), *sa.topk(a, 0))} == {a.shape}


def test_lists_and_odd_layouts():
    a = np.array([[3, 0, 1, 0, 2], [0, 0, 5, 0, 4]], ">i4")[::-1, ::2]
    a.flags.writeable = False
    assert sa.sort(a).tolist() == sa.sort(a.tolist()).tolist() == [[0, 4, 5], [1, 2, 3]]
    assert all(r.ctypes.data % 64 == 0 for r in (sa.sort(a, 0), sa.argsort(a), *sa.topk(a, 2)))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda a: sa.sort(a, 2), ValueError, "axis, for shape"),
        (lambda a: sa.sort(a, None), TypeError, "must be an integer"),
        (lambda a: sa.sort(1.0), ValueError, "single number"),
        (lambda a: sa.sort(["b", "a"]), TypeError, "must hold"),
        (lambda a: sa.sort(a, descending="yes"), TypeError, "descending"),
        (lambda a: sa.topk(a, 4), ValueError, "from 0 to 3"),
        (lambda a: sa.topk(a, -1), ValueError, "from 0 to 3"),
        (lambda a: sa.argsort(a, dtype=bool), TypeError, "integer or float"),
        (lambda a: sa.argsort(a, valid_count=[1, 4]), ValueError, "holds 4"),
        (lambda a: sa.argsort(a, valid_count=[-1, 2**40]), ValueError, "holds -1"),
        (lambda a: sa.argsort(a, valid_count=[1, 2, 3]), ValueError, "without the axis"),
        (lambda a: sa.argsort(a, valid_count=[1.0, 2.0]), TypeError, "integers"),
    ],
)
def test_errors(device, call, error, words):
    with pytest.raises(error, match=words):
        call(device.put(np.zeros((2, 3), np.float32)))


def test_an_order_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "host_memory", lambda: 2**29)
    with pytest.raises(ValueError, match="does not fit in memory"):
        sa.argsort(np.zeros(2**27, np.uint8))
