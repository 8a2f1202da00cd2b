"""The JAX adapter, and plain calls on its arrays."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import sparsearr as sa
from sparsearr.interop.jax import conv, wrap
from tests.interop.frameworks.problems import WRAPPED, giving, grid, layer, normal

MODES = pytest.mark.parametrize("mode", [lambda f: f, jax.jit], ids=["eager", "jit"])


@pytest.fixture(autouse=True)
def _doubles():
    """The setting holds on this thread only, and so not on those of the callbacks."""
    with jax.enable_x64():
        yield


@pytest.fixture
def kmap():
    return sa.kernel_map(grid(), 3)


def arrays(values, dtype=None):
    return tuple(jnp.asarray(value, dtype) for value in values)


def passes_check_grads(f, args):
    check_grads(lambda *values: f(*arrays(values)), args, order=1, modes=["rev"], eps=1e-6)


@MODES
@pytest.mark.parametrize(("stride", "groups", "table"), [(1, 1, False), (2, 2, False), (2, 1, True)])
def test_conv_passes_check_grads(mode, stride, groups, table):
    kmap, values = sa.kernel_map(grid(), 3, stride=stride), layer(groups=groups)
    route = jnp.asarray(kmap.neighbors()) if table else kmap
    f = mode(lambda *args: conv(route, *args, groups=groups))
    np.testing.assert_array_equal(f(*arrays(values)), sa.conv_forward(kmap, *values, groups=groups))
    passes_check_grads(f, values)


@MODES
@pytest.mark.parametrize("name", WRAPPED)
def test_wrap_passes_check_grads(mode, name):
    call, shapes = WRAPPED[name]
    values = [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    passes_check_grads(mode(lambda *args: call(wrap, *args)), tuple(values))


def test_a_padded_table_reuses_one_compilation():
    traces = []

    @jax.jit
    def step(table, x, w):
        traces.append(table.shape)
        return jax.grad(lambda w: (conv(table, x, w) ** 2).sum())(w)

    for rows in 9, 12, 0:
        kmap, (x, w, _) = sa.kernel_map(grid(rows), 3), layer(rows)
        padding = (0, 16 - rows), (0, 0)
        got = step(np.pad(kmap.neighbors(), padding, constant_values=-1), np.pad(x, padding), w)
        y, pullback = sa.conv_forward.vjp(kmap, x, w)
        np.testing.assert_allclose(got, pullback(2 * y)[1], atol=1e-12)
    assert traces == [(16, 9)]


@MODES
def test_vmap(kmap, mode):
    _, w, b = arrays(layer())
    xs = jnp.asarray(normal(3, 12, 4))
    step = jax.value_and_grad(lambda w, x: wrap(sa.relu)(conv(kmap, x, w, b)).sum())
    values, grads = mode(jax.vmap(step, (None, 0)))(w, xs)
    for x, value, grad in zip(xs, values, grads, strict=True):
        np.testing.assert_allclose(value, step(w, x)[0], rtol=1e-12)
        np.testing.assert_array_equal(grad, step(w, x)[1])


def test_scan_and_checkpoint(kmap):
    x, ws = arrays([normal(12, 4), normal(2, 3, 3, 4, 4)])
    block = jax.checkpoint(lambda h, w: (conv(kmap, h, w), None))
    passes_check_grads(lambda x, ws: jax.lax.scan(block, x, ws)[0], (x, ws))


def test_callbacks_on_several_threads():
    kmap, (_, w, _) = sa.kernel_map(grid(), 3, stride=2), layer()  # whose reverse is not yet built
    step = jax.jit(jax.grad(lambda x: (conv(kmap, x, w) ** 2).sum()))

    def run(seed):
        with jax.enable_x64():
            return np.asarray(step(normal(12, 4, seed=seed)))

    with ThreadPoolExecutor(4) as pool:
        for seed, got in enumerate(list(pool.map(run, range(32)))):
            y, pullback = sa.conv_forward.vjp(kmap, normal(12, 4, seed=seed), w)
            np.testing.assert_array_equal(got, pullback(2 * y)[0])


@MODES
def test_no_rows(mode):
    kmap = sa.kernel_map(grid(0), 3)
    d_x, d_w = mode(jax.grad(lambda *args: conv(kmap, *args).sum(), (0, 1)))(*arrays(layer(0)))
    assert d_x.shape == (0, 4) and d_w.shape == (3, 3, 4, 2) and not d_w.any()


@MODES
def test_bfloat16(kmap, mode):
    values = [np.round(array) for array in layer()]  # whose sums are exact
    step = mode(jax.grad(lambda *args: (y := conv(kmap, *args), (y.sum(), y))[1], (0, 1, 2), has_aux=True))
    halves, doubles = (jax.tree.leaves(step(*arrays(values, t))) for t in (jnp.bfloat16, jnp.float64))
    for half, double in zip(halves, doubles, strict=True):
        assert half.dtype == jnp.bfloat16
        np.testing.assert_array_equal(half.astype(float), double)


def test_concrete_arrays_are_shared_both_ways():
    seen = []

    def make(x):
        y = sa.relu(x)
        seen.extend([x.ctypes.data, y.ctypes.data])
        return y

    x = jnp.asarray(normal(5, 3))
    y = wrap(giving(make))(x)
    assert seen == [x.unsafe_buffer_pointer(), y.unsafe_buffer_pointer()]


@MODES
def test_nothing_is_narrowed_in_silence(kmap, mode):
    x, w, _ = layer()
    with jax.enable_x64(False):
        x = jnp.asarray(x, jnp.float32)
        with pytest.raises(TypeError, match="gives float64, which JAX would round to float32"):
            mode(lambda x: conv(kmap, x, w))(x)
        with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=f"holds {2**40 + 3}"):
            mode(wrap(giving(lambda a: np.array([2**40 + 3]))))(x).block_until_ready()
        assert mode(wrap(giving(lambda a: np.array([3]))))(x).tolist() == [3]


def test_like_spares_the_trial_run():
    def inverse(x):
        if not x.all():
            raise ValueError("x holds a zero")
        return 1 / x

    with pytest.raises(ValueError, match=r"wrap\(f, like=\.\.\.\)"):
        jax.jit(wrap(giving(inverse)))(jnp.full(2, 4.0))
    f = wrap(giving(inverse), like=lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype))
    assert jax.jit(f)(jnp.full(2, 4.0)).tolist() == [0.25, 0.25]


def test_refusals(kmap):
    x, w, b = arrays(layer())
    for args, message in ((x[1:], w), "11 rows"), ((x, w[1:]), "taps of shape"), ((x, w, b[1:]), "bias"):
        with pytest.raises(ValueError, match=message):
            jax.jit(lambda *args: conv(kmap, *args)).lower(*args)
    with pytest.raises(TypeError, match="must hold integers"):
        jax.jit(conv).lower(jnp.zeros((12, 9)), x, w)
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="a row below 12"):
        jax.jit(conv)(jnp.full((12, 9), 12), x, w).block_until_ready()
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="cannot depend on values"):
        jax.jit(wrap(giving(np.unique)))(x).block_until_ready()
    with pytest.raises(TypeError, match="no gradient for mean"):
        jax.grad(lambda x: wrap(sa.batch_norm)(x, mean=x.mean(0), var=np.ones(4)).sum())(x)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(lambda w: conv(kmap, x, w), (w,), (w,))


def test_plain_calls_take_its_arrays():
    x = jnp.asarray(normal(5, 3))
    y = sa.relu(x)
    assert type(y) is np.ndarray
    np.testing.assert_array_equal(jnp.from_dlpack(y, copy=False), jax.nn.relu(x))
    with pytest.raises(TypeError, match="cannot be read through DLPack"):
        sa.relu(x.astype(jnp.bfloat16))
