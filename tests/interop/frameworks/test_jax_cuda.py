"""The JAX adapter on CUDA arrays, beside the CPU. The tests without the mark check the comparisons."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sparsearr as sa
from sparsearr.cuda.runtime import launch
from sparsearr.interop.jax import conv, wrap
from tests.interop.frameworks.problems import grid, layer, normal

MODES = pytest.mark.parametrize("mode", [lambda f: f, jax.jit], ids=["eager", "jit"])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def where(request):
    try:
        home = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("JAX sees no card")
    with jax.default_device(home), launch.checking():
        yield request.param


def check(mode, f, values, result, pullback, dtype, tolerance):
    """`result` and `pullback` are the CPU's, in float64."""

    def both(*args):
        y, back = jax.vjp(f, *args)
        return y, *back(y)

    arrays = [jnp.asarray(value, dtype) for value in values]
    for got, want in zip(mode(both)(*arrays), (result, *pullback(result)), strict=False):
        assert got.dtype == dtype and got.devices() == arrays[0].devices()
        np.testing.assert_allclose(np.asarray(got, np.float64), want, 0, tolerance * np.abs(want).max())


@MODES
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 1e-2), ("bfloat16", 5e-2)])
@pytest.mark.parametrize("as_table", [False, True], ids=["map", "table"])
def test_conv_and_its_gradients(where, mode, dtype, tolerance, as_table):
    on_cpu = sa.kernel_map(grid(), 3)
    kmap = sa.kernel_map(sa.SparseTensor(grid(), np.ones(12)).to(where), 3)
    route = jnp.asarray(on_cpu.neighbors()) if as_table else kmap
    wanted = sa.conv_forward.vjp(on_cpu, *layer())
    check(mode, lambda *args: conv(route, *args), layer(), *wanted, dtype, tolerance)


@MODES
def test_a_wrapped_function(where, mode):
    values = normal(5, 4), normal(4, 2), normal(2)
    check(mode, wrap(sa.linear), values, *sa.linear.vjp(*values), "float32", 1e-5)
