"""Each of NumPy's functions that has a rule gives NumPy's values, and gradients that differences confirm."""

import numpy as np
import pytest

import sparsearr as sa
from sparsearr._autodiff import traced
from sparsearr._autodiff.numpy_rules import elementwise
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import BFLOAT16, random_tensor

M, T = (3, 4), (2, 3, 4)
MASK = np.arange(12).reshape(M) % 3 == 0
ROWS = [2, 0, 2, -1]


def einsum(subscripts, *shapes):
    return lambda *arrays: np.einsum(subscripts, *arrays), *shapes


# A function, and the shapes of its arguments.
CASES = {
    "numbers": (lambda a: (2 - a) / 3 * 2**a + 1 / a - a**2 + a**0 - abs(-a) % 0.4, M),
    "list": (lambda a: [1, 2, 3, 4] * a, M),
    "small integers": (
        lambda a: np.uint8(200) ** a + np.arctan2(a, (0 * a + 200).astype(np.uint8)),
        (2,),
    ),
    "reused": (lambda a: a * a + np.sin(a) * a, M),
    "0-D": (lambda a, b: np.exp(a) * b + a.reshape(1), (), M),
    "where": (lambda a, b: np.where(a > 0.5, a, b) + np.where(a < b, 0, b), (3, 1), (4,)),
    "clip": (lambda a, b: np.clip(a, b, 0.8) + a.clip(0.4) + np.clip(a, None, 0.6), T, (3, 1)),
    "astype": (lambda a: a.astype(np.float64).copy() * (3 * a).astype(int) + np.floor(3 * a), M),
    "like": (lambda a, b: np.full_like(a, b) * a + np.zeros_like(a) + np.ones_like(a), M, ()),
    "sum": (lambda a: (a.sum(), np.sum(a, 1), a.sum((0, -1), keepdims=True)), T),
    "mean": (lambda a: (a.mean(), np.mean(a, axis=-1), a.mean((0, 1), keepdims=True)), T),
    "extremes": (lambda a: (a.max(), np.amin(a, 1), np.amax(a, (0, 2)), a.min(0, keepdims=True)), T),
    "prod": (lambda a: (a.prod(), np.prod(a, 1, keepdims=True)), M),
    "var": (lambda a: (a.var(), np.var(a, 1, ddof=1), a.std((0, 2), keepdims=True)), T),
    "cumsum": (lambda a: (np.cumsum(a), a.cumsum(1), np.diff(a), np.diff(a, 2, 1)), T),
    "norm": (lambda a: [np.linalg.norm(a, p, -1) for p in (None, 1, 2, 3, np.inf, -np.inf)], T),
    "Frobenius": (lambda a: (np.linalg.norm(a), np.linalg.norm(a, "fro", (0, 2), True)), T),
    "reshape": (lambda a: (a.reshape(4, -1), np.reshape(a.T, -1), a.flatten(), a[:1].squeeze()), T),
    "axes": (lambda a: (a.transpose(1, 2, 0), a.mT, np.moveaxis(a, 0, -1), np.expand_dims(a, (0, 2))), T),
    "broadcast_to": (lambda a: np.broadcast_to(a, T), (3, 1)),
    "concatenate": (lambda a, b: (np.concatenate([a, b, a], -1), np.concatenate((a, b), None)), M, (3, 1)),
    "stack": (lambda a, b: (np.stack([a, b], 1), np.stack([a[0], 1.5, b[1]]), np.stack(list(a))), (3,), (3,)),
    "percentile": (lambda a: (np.percentile(a, 30), np.percentile(a, [0, 45, 100], axis=-1)), M),
    "take by booleans": (lambda a: np.take(a, [True, False, True], 0), M),
    "stacks": (lambda a, b: (np.vstack([a, b]), np.hstack([b, 1]), np.column_stack([a.T, b])), M, (4,)),
    "split": (lambda a: np.split(a, 2, -1) + np.split(a, [1, 1]), M),
    "flip and roll": (lambda a: (np.flip(a), np.flip(a, 1), np.roll(a, 5), np.roll(a, (1, -1), (0, 2))), T),
    "repeats": (lambda a: (np.tile(a, 2), np.tile(a, (2, 1, 3)), a.repeat(2), a.repeat([1, 0, 2], 0)), M),
    "pad": (lambda a: (np.pad(a, 1, constant_values=2), np.pad(a, ((0, 1), (2, 1)), "reflect")), M),
    "slices": (lambda a: (a[1], a[..., ::-2], a[None, 1, :, None], a[1, 2, 3], a[:0]), T),
    "rows": (lambda a: (a[ROWS], a[np.array([[0, 0], [1, 0]])], a[[]], a[:, ROWS], a[..., ROWS]), M),
    "pairs": (lambda a: (a[[0, 0], [1, 1]], a[:, [[0], [2]], ROWS], a[[1, 1], :, [0, 3]]), T),
    "mixed": (lambda a: (a[1, :, ROWS], a[:, 1, ROWS], a[None, ..., 1:, ROWS], a[[0], ..., [1]]), T),
    "masks": (lambda a: (a[a > 0.5], a[:, MASK], a[[True, False], 1:, [0, 1]], a[True], a[a > 9]), T),
    "take": (lambda a: (a.take(ROWS), np.take(a, 1, 1), np.take_along_axis(a, a.argsort(axis=1), 1)), M),
    "sort": (lambda a: (np.sort(a), np.sort(a, 0), a[a[:, 0].argmax()]), M),
    "diagonal": (lambda a: (np.diagonal(a), np.diagonal(a, -1, 2, 1), a.trace(1, 1, 2)), T),
    "matrices": (lambda a, b: (a @ b, b.T @ a.T, a.T @ a, a[:, :0] @ b[:0]), M, (4, 2)),
    "vectors": (lambda a, b: (a @ b, b @ a.mT, b @ b, b @ a[0].T), T, (4,)),
    "stacked matrices": (lambda a, b: (a @ b, a[0, 0] @ b), (2, 1, 3, 4), (5, 4, 2)),
    "dot": (
        lambda a, b: (a.dot(b), np.dot(2, a), np.outer(a, b), np.tensordot(a, b, ([1], [1]))),
        M,
        (2, 4, 3),
    ),
    "cross": (np.cross, (4, 3), (3,)),
    "einsum": einsum("ij,jk", M, (4, 2)),
    "einsum, attention": einsum("bqhd,bkhd->bhqk", (2, 3, 2, 4), (2, 5, 2, 4)),
    "einsum, three": einsum("ij,jk,kl->li", M, (4, 2), (2, 5)),
    "einsum, ellipsis": einsum("...ij, ...j -> ...i", (2, 1, 3, 4), (5, 4)),
    "einsum, diagonal": einsum("iij,k->kj", (3, 3, 2), (4,)),
    "einsum, broadcast": einsum("ij,ij,->", (3, 1), M, ()),
    "einsum, alone": einsum("ijk->ki", (2, 3, 1)),
}
for ufunc in elementwise._FORMULAS:
    CASES[ufunc.__name__] = (ufunc, *[(2, 1, 4), (3, 1)][: ufunc.nin])
CASES["arccosh"] = lambda a: np.arccosh(a + 1), M


def arrays_of(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def host(device, array):
    return np.asarray(array) if isinstance(array, np.generic) else device.get(array)


def traced_only(f):
    """`gradcheck` would also call `f` on plain arrays, on which the emulator has few of CuPy's functions."""

    def function(*args):
        return f(*args) if isinstance(args[0], traced.Traced) else sa.vjp(f, *args)[0]

    return function


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(device, name):
    rng, (f, *shapes) = np.random.default_rng(0), CASES[name]
    args = [np.asarray(rng.uniform(0.1, 0.9, shape)) for shape in shapes]
    result = sa.vjp(f, *map(device.put, args))[0]
    for got, want in zip(arrays_of(result), arrays_of(f(*args)), strict=True):
        np.testing.assert_allclose(host(device, got), want, rtol=1e-13, atol=1e-15, strict=True)
    assert sa.gradcheck(traced_only(f), *map(device.put, args))


@pytest.mark.parametrize("name", CASES)
def test_float32_stays_as_numpy_has_it(name):
    f, *shapes = CASES[name]
    args = [np.full(shape, 0.5, np.float32) for shape in shapes]
    result, pullback = sa.vjp(f, *args)
    assert [y.dtype for y in arrays_of(result)] == [y.dtype for y in arrays_of(f(*args))]
    assert [(g.dtype, g.shape) for g in pullback(result)] == [(a.dtype, a.shape) for a in args]


@pytest.mark.parametrize(
    ("f", "point", "want"),
    [
        (np.abs, [0.0, -2], [0, -1]),
        (np.linalg.norm, [0.0, 0], [0, 0]),
        (np.std, [1.0, 1], [0, 0]),
        (lambda a: np.hypot(a, 0), [0.0], [0]),
        (lambda a: a**0 + a**2 + 0 ** (a + 1), [0.0], [0]),
        (np.max, [3.0, 1, 3], [0.5, 0, 0.5]),
        (lambda a: np.maximum(a, 0), [0.0, 1, -1], [0.5, 1, 0]),
        (lambda a: np.clip(a, 0, 1), [0.0, 1, 2], [1, 1, 0]),
        (np.prod, [2.0, 0, 3], [0, 6, 0]),
        (np.prod, [2.0, 0, 0], [0, 0, 0]),
    ],
)
def test_corners(f, point, want):
    assert_equal(sa.value_and_grad(lambda a: np.sum(f(a)))(np.array(point))[1], want)


MERGES = "sum", "mean", "max", "first"
TENSOR_CASES = {
    "arithmetic": lambda x, w: np.tanh(x * w[0] + x) / (1 + x**2),
    "product": lambda x, w: (x @ w, x @ w[0]),
    "where": lambda x, w: (np.where(x > 0, x, w[0]), np.clip(x, -0.5, w[1] ** 2)),
    "reductions": lambda x, w: (x.sum(), np.mean(x, 0) * w, x.max(axis=1), np.min(x), x.sum(1) * x),
    "spread": lambda x, w: (np.var(x), np.std(x, 0, ddof=1), np.var(x, 1), np.percentile(x, [20, 70], 1)),
    "norms": lambda x, w: (np.linalg.norm(x), np.linalg.norm(x, axis=1), np.linalg.norm(x, 1, 0)),
    "batches": lambda x, w: (sa.stack([x, x > 0, x[:3] * w[0]]), *sa.unstack(x)),
    "duplicates": lambda x, w: [sa.SparseTensor([[1], [0], [1], [1]], w, duplicates=how) for how in MERGES],
    "lattice": lambda x, w: sa.interpolate(x, x.to_lattice(w[:, :2] + 2), normalize=True),
    "rows": lambda x, w: (x[x.sum(1) > 0], x[::-2], x[[3, 1]] * w[0]),
    "channels": lambda x, w: (x[:, 1], x[2:, [0, 0, 3]], x[..., 1:], x[:], x.copy().astype(float)),
    "features": lambda x, w: (
        x.with_features(x.features[:, 0]),
        sa.SparseTensor(x.coords, x.features @ w, x.batch),
    ),
    "plain tensor": lambda x, w: (sa.stop_gradient(x > 0) * w[0], (x > 0).with_features(x.features * 2)),
    "dense": lambda x, w: (x.todense(), x.todense(True, fill=2)),
    "space": lambda x, w: (sa.flip(sa.crop(x, 0, 3), 0), *sa.align(x[:4], x[2:] * w[0])),
    "lists": lambda x, w: (sa.concatenate([x, x > 0, -x]), sa.union(x, x > 0, x[:3], x * w[0])),
    "onto": lambda x, w: sa.unpool(sa.max_pool(x, 2), 2, onto=x) + sa.reindex(x > 0, x),
    "moved": lambda x, w: x.to("cpu") * 2,
}


@pytest.mark.parametrize("name", TENSOR_CASES)
def test_tensors(device, name):
    rng, f = np.random.default_rng(0), TENSOR_CASES[name]
    x = random_tensor(device, rng, 12, 4, (4, 4), float, spatial_shape=(4, 4))
    w = rng.standard_normal((4, 4))
    for got, want in zip(
        arrays_of(sa.vjp(f, x, device.put(w))[0]), arrays_of(f(x.to("cpu"), w)), strict=True
    ):
        if isinstance(want, sa.SparseTensor):
            assert type(got) is sa.SparseTensor and np.allclose(got.to("cpu"), want)
        else:
            np.testing.assert_allclose(host(device, got), want, strict=True)
    assert sa.gradcheck(traced_only(f), x, device.put(w))


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), BFLOAT16], ids=str)
def test_half_gradients_are_summed_wide(dtype):
    ones = np.ones((4096, 2), dtype)
    for f in (lambda b: ones * b, lambda b: b[np.zeros(4096, int)], lambda b: ones[:, :1] @ b):
        assert_equal(sa.vjp(f, ones[:1])[1](ones)[0], [[4096, 4096]], dtype)


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), BFLOAT16], ids=str)
def test_half_values_are_reduced_wide(dtype):
    def f(a):
        return a.sum(0), a.mean(0), a.cumsum(0)[-1], np.std(a * 512, 0), np.linalg.norm(a * 512, axis=0)

    results = sa.vjp(f, np.ones((4096, 2), dtype))[0]
    for got, want in zip(results, [4096, 1, 4096, 0, 32768], strict=True):
        assert_equal(got, [want, want], dtype)


def test_bits_do_not_depend_on_the_threads(set_threads):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((20_000, 16), np.float32), rng.standard_normal((16, 16), np.float32)
    rows = rng.integers(0, 50, len(a))

    def loss(a, b):
        patches = (a[rows] @ b + b[0]).reshape(-1, 100, 16)
        return np.sum(np.tanh(patches @ patches.mT / 99)) + np.sum(a.T @ a)

    def run(threads):
        set_threads(threads)
        value, grads = sa.value_and_grad(loss, (0, 1))(a, b)
        return value, *grads

    for got, want in zip(run(3), run(1), strict=True):
        assert_same_bits(got, want)


@pytest.mark.parametrize("key", [[3], [-4], (0, [4]), [0.5], [True], ([0], [0], [0])], ids=str)
def test_a_wrong_index_is_refused(device, key):
    with pytest.raises(IndexError):
        sa.vjp(lambda a: a[key], device.put(np.ones(M)))
