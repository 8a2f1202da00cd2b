"""CUDA's builtins and the wrappers in ptx.cuh. A GPU runs the instructions, and the emulator twins."""

import numpy as np
import pytest

from sparsearr.cuda.runtime import gpu
from tests.support import snippets
from tests.support.checks import assert_equal
from tests.support.inputs import BFLOAT16

pytestmark = pytest.mark.parametrize("device", ["emulated", "cuda"], indirect=True)
LANES = np.arange(32)


@pytest.fixture
def run(device):
    """Run a snippet on host arrays, and give the last one's new contents."""

    def run(parameters, body, *arrays, since=0, threads=32, blocks=1):
        with gpu.cupy().cuda.Device(device.number):
            if gpu.card().capability < since:
                pytest.skip(f"it needs sm_{since}")
            arrays = [device.put(array) for array in arrays]
            snippets.run(parameters, body, *arrays, blocks=blocks, threads=threads)
            return device.get(arrays[-1])

    return run


def layout(lane_strides, value_shape, value_strides):
    """The position of each lane's each value, in the notation of CUTLASS's tables, whose figures these are.

    A lane's number is split as (4, 8) and a value's as `value_shape`, the first digit fastest.
    """
    lanes = np.dot(lane_strides, np.unravel_index(LANES, (4, 8), order="F"))
    digits = np.unravel_index(np.arange(np.prod(value_shape)), value_shape, order="F")
    return lanes[:, None] + np.dot(value_strides, digits)


# Positions count down the columns of A (M x K), B (N x K) and C (M x N).
C = layout((32, 1), (2, 2), (16, 8))
HALF_A, HALF_B = layout((32, 1), (2, 2, 2), (16, 8, 128)), layout((16, 1), (2, 2), (8, 64))
TF32_A, TF32_B = layout((16, 1), (2, 2), (8, 64)), layout((8, 1), (2,), (32,))


@pytest.mark.parametrize(
    ("name", "dtype", "a_layout", "b_layout"),
    [
        ("f16", np.float16, HALF_A, HALF_B),
        ("bf16", BFLOAT16, HALF_A, HALF_B),
        ("float", "f4", TF32_A, TF32_B),
    ],
    ids=["f16", "bf16", "tf32"],
)
def test_mma_has_the_published_layout(run, name, dtype, a_layout, b_layout):
    rng, depth = np.random.default_rng(0), a_layout.size // 16
    a, b, c = (rng.integers(-20, 20, shape) for shape in [(16, depth), (8, depth), (16, 8)])
    body = f"""
        float sums[4];
        for (int i = 0; i < 4; ++i) sums[i] = c[4 * t + i];
        const u32 left[4] = {{a[4 * t], a[4 * t + 1], a[4 * t + 2], a[4 * t + 3]}};
        mma(sums, left, b[2 * t], b[2 * t + 1], {name}());
        for (int i = 0; i < 4; ++i) c[4 * t + i] = sums[i];
    """
    words = [m.ravel("F")[at].astype(dtype).view(np.uint32) for m, at in [(a, a_layout), (b, b_layout)]]
    got = run("const u32* a, const u32* b, float* c", body, *words, c.ravel("F")[C].astype("f4"), since=80)
    assert_equal(got, (a @ b.T + c).ravel("F")[C])


@pytest.mark.parametrize(
    ("function", "positions"),
    [
        ("load_matrices", layout((2, 8), (2, 4), (1, 64))),
        ("load_matrices_transposed", layout((16, 1), (2, 4), (8, 64))),
    ],
    ids=["plain", "transposed"],
)
def test_ldmatrix_has_the_published_layout(run, function, positions):
    body = f"""
        __shared__ Piece<u16> rows[32];
        copy_async(&rows[t ^ 21], x + 8 * t, true);
        commit_copies();
        wait_copies<0>();
        __syncwarp();
        u32 words[4];
        {function}(words, &rows[t ^ 21]);
        for (int i = 0; i < 4; ++i) y[4 * t + i] = words[i];
    """
    got = run("const u16* x, u32* y", body, np.arange(256, dtype="u2"), np.zeros((32, 4), "u4"), since=80)
    assert_equal(got.view(np.uint16), positions)


def test_copies_finish_by_groups_and_invalid_ones_give_zeros(run):
    body = """
        __shared__ Piece<int> s[3][32];
        for (int g = 0; g < 3; ++g) {
          copy_async(&s[g][t], x + 128 * g + 4 * t, t % 3 != g);
          commit_copies();
        }
        wait_copies<1>();
        for (int g = 0; g < 2; ++g) ((Piece<int>*)y)[32 * g + t] = s[g][t];
        wait_copies<0>();
    """
    x = np.arange(1, 385, dtype=np.int32).reshape(3, 32, 4)
    got = run("const int* x, int* y", body, x, np.ones_like(x[:2]))
    assert_equal(got, x[:2] * (LANES % 3 != [[0], [1]])[..., None])


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.dtype(np.float16)), ("bf16", BFLOAT16)])
def test_half_conversions_match_numpy_at_every_value_and_tie(run, name, dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float32)
        ties = exact + (np.roll(exact, -1) - exact) / 2
        ties[0x7BFF] = 65520  # where float16 overflows
        floats = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        rounded = floats.astype(dtype).astype(np.float32)
    body = f"y[item()] = widen(narrow<{name}>(x[item()]));"
    got = run("const float* x, float* y", body, floats, floats, blocks=1024, threads=256)
    assert_equal(got, rounded)
    assert_equal(np.signbit(got[got == 0]), np.signbit(rounded[got == 0]))


def test_tf32_rounds_ties_away_from_zero(run):
    x = np.float32([1 + 2**-11, -1 - 2**-11, 1 + 2**-12, 1 + 3 * 2**-11, 2 - 2**-12, np.inf, np.nan])
    got = run("u32* y", "y[t] = round_to_tf32(y[t]) & 0xffffe000u;", x.view(np.uint32), threads=7, since=80)
    assert_equal(got.view(np.float32), [1 + 2**-10, -1 - 2**-10, 1, 1 + 2**-9, 2, np.inf, np.nan])


def test_warp_operations_and_bit_counts(run):
    t = np.arange(64)
    lane, big = t % 32, 2**40
    want = {
        "__shfl_sync(~0u, t, 37)": t - lane + 5,
        "__shfl_sync(~0u, t, 3, 8)": t // 8 * 8 + 3,
        "__shfl_up_sync(~0u, t, 3)": np.where(lane < 3, t, t - 3),
        "__shfl_up_sync(~0u, t, 1, 4)": np.where(t % 4 < 1, t, t - 1),
        "__shfl_down_sync(~0u, t, 2, 16)": np.where(t % 16 > 13, t, t + 2),
        f"__shfl_xor_sync(~0u, t + {big}ll, 9)": (t ^ 9) + big,
        "2 * __shfl_xor_sync(~0u, t + 0.5, 1)": 2 * (t ^ 1) + 1,
        "__ballot_sync(~0u, t > 2 && t < 36)": np.where(t < 32, 2**32 - 8, 15),
        "t % 32 < 4 ? __ballot_sync(15, t & 1) : 0": (lane < 4) * 10,
        "__any_sync(~0u, t == 40)": t >= 32,
        "__all_sync(~0u, t != 40)": t < 32,
        "__match_any_sync(~0u, t / 4)": 15 << lane // 4 * 4,
        "__syncthreads_count(t % 3)": 42,
        "!!__syncthreads_or(t == 9) + 2 * !!__syncthreads_and(t)": 1,
        "__popc(t) + __popcll(~0ull)": np.bitwise_count(t) + 64,
        "__ffs(t) + __ffsll(1ll << 50)": np.array([(n & -n).bit_length() for n in range(64)]) + 51,
        "__clz(t) + __clzll(t)": [96 - 2 * n.bit_length() for n in range(64)],
        "__brev(t)": [int(f"{n:032b}"[::-1], 2) for n in range(64)],
    }
    body = "\n".join(f"y[{64 * row} + t] = {text};" for row, text in enumerate(want))
    got = run("i64* y", body, np.zeros((len(want), 64), np.int64), threads=64)
    for row, (text, values) in zip(got, want.items(), strict=True):
        np.testing.assert_array_equal(row, values, text)


def test_atomics(run):
    body = """
        const i64 i = item();
        atomicAdd((u64*)y, u64(i) << 33);
        atomicMin(y + 1, -i);
        atomicMax((u64*)y + 2, u64(i));
        atomicOr((u32*)(y + 3), 1u << i % 20);
        atomicAdd((double*)(y + 4), 0.5);
        atomicAdd((float*)(y + 5), 0.25f);
        if (!atomicCAS((int*)(y + 6), 0, 7)) atomicAdd((int*)(y + 7), 1);
        if (!atomicExch((u64*)y + 8, 9ull)) atomicAdd((int*)(y + 7), 1);
    """
    got = run("i64* y", body, np.zeros(9, np.int64), blocks=2, threads=256)
    assert got[[0, 1, 2, 3, 6, 7, 8]].tolist() == [511 * 256 << 33, -511, 511, 2**20 - 1, 7, 2, 9]
    assert (got.view(np.float64)[4], got.view(np.float32)[10]) == (256, 128)
