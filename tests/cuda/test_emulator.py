"""The emulator finds each kind of planted bug, and passes the same kernels once they are mended."""

import re

import numpy as np
import pytest

from tests import emulator
from tests.emulator import Fault
from tests.support import snippets
from tests.support.checks import assert_equal
from tests.support.processes import run_python

SHARED = "__shared__ alignas(16) int s[64];"
COPY = f"{SHARED} if (t < 16) copy_async(s + 4 * t, x + 4 * t, true); commit_copies();"

# A kernel in which {wrong|right} marks the bug, and what must be said of it. x has 64 items and y is fresh.
BUGS = {
    "no barrier after a write": (
        f"{SHARED} s[t] = 0; __syncthreads(); s[t] = x[t]; {{|__syncthreads();}} y[t] = s[63 - t];",
        "race",
    ),
    "no barrier after a read": (
        f"{SHARED} s[t] = x[t]; __syncthreads(); y[t] = s[0]; {{|__syncthreads();}} if (!t) s[0] = 1;",
        "race",
    ),
    "a warp's barrier for a block's": (
        f"{SHARED} s[t] = 0; __syncthreads(); s[t] = 1; {{__syncwarp|__syncthreads}}(); y[t] = s[t ^ 32];",
        "race",
    ),
    "a shuffle for a warp's barrier": (
        f"{SHARED} s[t] = 0; __syncthreads(); s[t] = 1; {{__shfl_sync(~0u, t, 0)|__syncwarp()}};"
        "y[t] = s[t ^ 1];",
        "race",
    ),
    "half a warp's barrier": (
        f"{SHARED} s[t] = 0; __syncthreads(); s[t] = 1; __syncwarp(0xffffu << (t & 16));"
        "y[t] = s[t ^ {16|8}];",
        "race",
    ),
    "no atomic": ("if (!t) *y = 0; __syncthreads(); {if (!*y) *y = t|atomicCAS(y, 0, t)};", "race"),
    "a plain read beside atomics": (
        "y[t] = 0; __syncthreads(); atomicAdd(y, 1); if (t) y[t] = *({|volatile} int*)y;",
        "race",
    ),
    "one byte for two threads": ("((u8*)y)[t {/ 2|}] = t;", "race"),
    "a partly written tile": (
        f"{SHARED} if (t < {{63|64}}) s[t] = t; __syncthreads(); y[t] = s[t];",
        "read of unwritten shared memory",
    ),
    "no wait for a copy": (
        f"{COPY} wait_copies<{{1|0}}>(); __syncthreads(); y[t] = s[t];",
        "read of unwritten shared memory",
    ),
    "a wait after the barrier": (
        f"{COPY} __syncthreads(); wait_copies<0>(); {{|__syncthreads();}} y[t] = s[t];",
        "race|unwritten shared",
    ),
    "a sum into a fresh array": ("y[t] {+=|=} x[t];", "read of unwritten global memory"),
    "a read past the end": ("y[t] = x[t {+ 1|}];", "read out of bounds(.|\n)*byte 256 of argument 0"),
    "a read of row -1": ("y[t] = x[t {- 1|}];", "read out of bounds(.|\n)*byte -4 of argument 0"),
    "a write past the end": ("y[t {+ 1|}] = t;", "write out of bounds"),
    "a half read past the end": ("y[t] = widen(((const f16*)x)[t + {65|64}]);", "read out of bounds"),
    "a write to an input": ("const_cast<int*>({x|y})[t] = 0;", "write to a const array"),
    "a shared overrun": (f"{SHARED} s[t {{+ 1|}}] = t;", "index out of bounds"),
    "a local overrun": ("int a[4] = {}; a[t % {5|4}] = t; y[t] = a[1];", "index out of bounds"),
    "a misaligned load": ("y[t] = ((const Piece<int>*)(x + {1|4}))->values[0];", "misaligned"),
    "a misaligned copy": (f"{SHARED} if (!t) copy_async(s + {{2|4}}, x, true);", "misaligned"),
    "a return before a barrier": ("if (t == {5|64}) return; __syncthreads();", "divergent barrier"),
    "a return before a shuffle": ("if (t >= {40|32}) return; y[t] = __shfl_sync(~0u, t, 0);", "divergent"),
    "two barriers": ("if (t < {32|64}) __syncthreads();\nelse __syncthreads();", "divergent barrier"),
    "a 32-bit product": ("y[t] = {|(i64)} x[t] * 100000000 > 5;", "signed overflow"),
    "a division by zero": ("y[t] = 1 / (x[t] {|+ 1});", "division by zero"),
    "a wide shift": ("y[t] = (1{u|ull} << t) > 5;", "shift"),
    "a float beyond int": ("y[t] = x[t] * {1e10f|1e5f};", "cast of a float"),
}


def run_on_pair(cupy, body, **shape):
    x, y = cupy.arange(64, dtype=np.int32), cupy.empty(64, np.int32)
    snippets.run("const int* x, int* y", body, x, y, **shape)
    return y


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_found_under_every_schedule(cupy, bug):
    text, message = BUGS[bug]
    wrong, right = (re.sub(r"\{([^{}|]*)\|([^{}]*)\}", group, text) for group in (r"\1", r"\2"))
    for seed in range(20):
        with emulator.installed(seed=seed):
            run_on_pair(cupy, right)
    for seed in range(3):
        with emulator.installed(seed=seed), pytest.raises(Fault, match=message):
            run_on_pair(cupy, wrong)


def test_a_race_between_blocks_names_both_sides(cupy):
    with pytest.raises(Fault) as raised:
        run_on_pair(
            cupy, "if (blockIdx.x == 2 && t == 7) *y = 1;\nif (blockIdx.x == 4 && t == 9) *y = 2;", blocks=5
        )
    assert str(raised.value).startswith("snippet: race with a write")
    assert "block 2, thread 7, at snippet.cu:1" in str(raised.value)
    assert "block 4, thread 9, at snippet.cu:2" in str(raised.value)


def test_shared_memory_does_not_outlive_its_block(cupy):
    body = f"{SHARED} if (!t) {{ if (atomicAdd(y, 1)) y[1] = s[x[0]]; s[0] = 1; }}"
    x, y = cupy.zeros(1, np.int32), cupy.zeros(2, np.int32)
    with pytest.raises(Fault, match="unwritten shared"):
        snippets.run("const int* x, int* y", body, x, y, blocks=2)
    with emulator.plain():
        snippets.run("const int* x, int* y", body, x, y := cupy.zeros(2, np.int32), blocks=2)
    assert y.get().tolist() == [2, 0x7F7F7F7F]


def test_a_race_through_two_views_of_one_array_is_found(cupy):
    x = cupy.arange(65, dtype=np.int32)
    snippets.run("const int* x, int* y", "y[t] = x[t] + 1;", x, x)
    with pytest.raises(Fault, match="race"):
        snippets.run("const int* x, int* y", "y[t] = x[t] + 1;", x[1:], x)


def test_an_unwritten_result_is_found_even_after_a_copy(cupy):
    y = run_on_pair(cupy, "if (t != 40) y[t] = t;")
    assert_equal(y[:40].get(), np.arange(40))
    for use in (cupy.asnumpy, cupy.cumsum, lambda y: y + 1, lambda y: y.astype(np.int64).get()):
        with pytest.raises(Fault, match=r"unwritten global memory: item \[40\]"):
            use(y)


@pytest.mark.parametrize("checked", [True, False])
def test_the_seed_shuffles_blocks_and_threads_and_each_runs_once(cupy, checked):
    def order(seed):
        y = cupy.zeros(1 + 12 * 40, np.int32)
        body = "y[1 + atomicAdd(y, 1)] = (blockIdx.y * 3 + blockIdx.x) * 40 + threadIdx.z * 8 + t;"
        with emulator.installed(seed=seed, checked=checked):
            snippets.run("int* y", body, y, blocks=(3, 4), threads=(8, 1, 5))
        return y.get()[1:]

    assert_equal(np.sort(order(1)), np.arange(480))
    assert_equal(order(1), order(1))
    assert (order(1) % 40 != order(2) % 40).any()
    assert len({tuple(order(seed)[::40] // 40) for seed in range(4)}) > 1


def test_wrong_arguments_are_refused(cupy):
    y, n = cupy.zeros(128, np.float32), np.int32(2)

    def run(*args, **shape):
        snippets.run("float* y, int n", "y[t] = n;", *args, **shape)

    run(y, n)
    for args, message in [
        ((y, 2), "argument 1 must be int32"),
        ((y, np.uint32(2)), "argument 1 must be int32"),
        ((y, cupy.zeros((), np.int32)), "argument 1 must be int32"),
        ((y.view(np.int32), n), "argument 0 must be a device array of float32"),
        ((y.get(), n), "argument 0 must be a device array"),
        ((y[::2], n), "not contiguous"),
        ((y,), "takes 2 arguments, not 1"),
        ((None, n), "misaligned|out of bounds"),
    ]:
        with pytest.raises(Fault, match=message):
            run(*args)
    for shape in ({"blocks": 0}, {"blocks": (1, 65_536)}, {"threads": 1025}):
        with pytest.raises(Fault, match="no card launches"):
            run(y, n, **shape)


def test_arrays_refuse_what_would_be_wrong_or_slow_on_a_gpu(cupy):
    x, host = cupy.arange(4), np.arange(4)
    for use in (
        np.asarray,
        bool,
        list,
        cupy.cumsum,
        lambda a: host[a[0]],
        lambda a: a[a],
        lambda a: a + host,
    ):
        with pytest.raises((TypeError, IndexError)):
            use(host if use is cupy.cumsum else x)
    assert_equal((2 * x[::-1] - x.reshape(4, 1)).T.get(), (2 * host[::-1] - host.reshape(4, 1)).T)


def test_arrays_belong_to_a_device_and_a_stream(cupy):
    x = cupy.arange(4)
    with cupy.cuda.Device(1), pytest.raises(Fault, match="on device 0 is used while device 1 is current"):
        x + 1
    with cupy.cuda.Stream(non_blocking=True), pytest.raises(Fault, match="another may still be writing"):
        x + 1
    cupy.cuda.get_current_stream().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream, emulator.counting() as seen:
        assert (x + 1).get().tolist() == [1, 2, 3, 4]
    assert (seen.routines, seen.streams, seen.synchronisations) == (["add"], {stream}, 1)


def test_an_old_card_has_no_tensor_cores(cupy):
    body = f"{SHARED} s[t] = t; __syncthreads(); u32 r[4]; load_matrices(r, s); y[t] = r[0];"
    with emulator.installed(capability=75), pytest.raises(Fault, match="older than sm_80"):
        run_on_pair(cupy, body)


@pytest.mark.usefixtures("cupy")
def test_the_portable_stack_switch_works():
    code = """
        import numpy as np
        from tests import emulator
        from tests.support import snippets

        emulator.build.RUNTIME += ("-DUSE_UCONTEXT", "-O0")
        with emulator.installed() as cupy:
            y = cupy.empty(3, np.int32)
            body = "int n = __syncthreads_count(t < 9); if (!t) y[blockIdx.x] = n;"
            snippets.run("int* y", body, y, blocks=3)
            print(y.get())
    """
    assert run_python(code) == "[9 9 9]"
