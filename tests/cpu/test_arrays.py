"""Host arrays of any layout go in, aligned ones come out, and neither can corrupt a grid."""

import contextlib

import numpy as np
import pytest

import sparsearr as sa
from sparsearr.cpu import arrays
from sparsearr.cpu.simd.streaming import STREAMED_BYTES
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import FLOATS, HALVES, normal, random_sites


class Exporter:
    """Another framework's array: it speaks DLPack and nothing else."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def misaligned(array):
    result = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, np.uint8), offset=1)
    result[...] = array
    return result


LAYOUTS = {
    "list": np.ndarray.tolist,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "misaligned": misaligned,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "dlpack": Exporter,
    "strided dlpack": lambda a: Exporter(np.asfortranarray(a)),
}


def results(wrap, dtype=np.float64):
    """Kernel outputs of a small network, every array argument having passed through `wrap`."""
    rng = np.random.default_rng(0)

    def new(*shape):
        return wrap(normal(rng, *shape, dtype=dtype))

    points, batch = wrap(rng.uniform(0, 9, (200, 2))), wrap(rng.integers(0, 2, 200))
    voxels, index = sa.voxelize(points, 1, new(200, 3), batch)
    rows, coords, batch = len(voxels.grid), wrap(voxels.coords.copy()), wrap(voxels.batch.copy())
    x = sa.SparseTensor(coords, new(rows, 3), batch, spatial_shape=(9, 9))
    y, conv_back = sa.conv.vjp(x, new(3, 3, 3, 5), new(5))
    z, norm_back = sa.batch_norm.vjp(new(rows, 5), new(5), new(5))
    table = wrap(sa.kernel_map(x.grid, 3).neighbors().copy())
    return [
        *(voxels.features, y.features, z, sa.relu(new(9, 2)), x.todense()),
        *conv_back(new(rows, 5)),
        *norm_back(new(rows, 5)),
        *sa.batch_stats(new(rows, 5)),
        sa.conv_forward(table, new(rows, 3), new(9, 1, 3), groups=3),
        sa.devoxelize(x, wrap(index)),
        x.grid.lookup(coords, batch),
        sa.HashTable(wrap(np.arange(9))).lookup(wrap(index)),
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_bits(layout):
    for got, want in zip(results(LAYOUTS[layout]), results(np.array), strict=True):
        assert_same_bits(got, want)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_outputs_are_plain_aligned_arrays(dtype):
    outputs = [array for _ in range(3) for array in results(np.array, dtype)]  # too many to align by luck
    assert {type(array) for array in outputs} == {np.ndarray}
    assert [array.ctypes.data % 64 for array in outputs] == [0] * len(outputs)
    assert all(array.flags.c_contiguous and array.flags.writeable for array in outputs)


def test_dlpack_goes_in_and_out_without_a_copy():
    features = np.ones((2, 3), np.float32)
    x = sa.SparseTensor([[0], [1]], Exporter(features))
    assert np.shares_memory(x.features, features)
    y = sa.conv(x, np.ones((3, 3, 3), np.float32))
    assert np.shares_memory(np.from_dlpack(y.features), y.features)


def test_rows_beyond_2_gib():
    features = np.zeros((2**25 + 2, 16), np.float32)  # pages that are never touched cost nothing
    features[-1] = 1
    table, weight = np.array([[len(features) - 1], [0]]), np.ones((1, 16, 1), np.float32)
    assert_equal(sa.conv_forward(table, features, weight), [[16], [0]])
    _, d_weight, _ = sa.conv_backward(table, features, weight, np.ones((2, 1), np.float32), wrt=("weight",))
    assert_equal(d_weight, weight)


@pytest.mark.parametrize("features", [[["a"]], [[None]], [[1.0], [1.0, 2.0]], None])
def test_features_must_be_numbers(features):
    with pytest.raises((TypeError, ValueError)):
        sa.SparseTensor([[0]], features)


def test_nothing_passed_in_or_handed_out_can_corrupt_a_grid():
    sites = random_sites(np.random.default_rng(0), 100, (9, 9), 2)
    given = {"coords": sites[:, 1:].copy(), "batch": sites[:, 0].copy(), "voxel_size": np.ones(2)}
    grid, taps, keys = sa.Grid(**given), sa.cross_taps(3, 2).copy(), np.arange(5)
    kmap, hashed = sa.kernel_map(grid, taps=taps), sa.HashTable(keys)
    table = kmap.neighbors().copy()
    assert not (grid.coords.flags.writeable or grid.batch.flags.writeable)
    handed = [
        grid.coords,
        grid.batch,
        grid.voxel_size,
        grid.origin,
        kmap.taps,
        kmap.neighbors(),
        *kmap.pairs(1),
    ]
    for array in [*given.values(), taps, keys, *handed]:
        with contextlib.suppress(ValueError):  # read-only
            array[...] = 77
    assert_equal(np.column_stack([grid.batch, grid.coords]), sites)
    assert (grid.voxel_size.tolist(), grid.origin.tolist()) == ([1, 1], [0, 0])
    assert_equal(kmap.taps, sa.cross_taps(3, 2))
    assert_equal(sa.kernel_map(grid, taps=kmap.taps).neighbors(), table)
    assert_equal(hashed.lookup([3, 77]), [3, -1])


def test_a_pullback_does_not_read_the_result():
    x = sa.SparseTensor([[0], [1], [2]], [1.0, -2.0, 4.0])
    for y, pullback in (sa.relu.vjp(x), sa.batch_norm.vjp(x), sa.conv.vjp(x, np.ones((3, 1, 1)))):
        want = pullback(x.features**2)[0]
        y.features[...] = -7
        assert_same_bits(pullback(x.features**2)[0], want)


def converted(values, dtype):
    return sa.SparseTensor([[0]], values[None]).astype(dtype).features[0]


def assert_same_numbers(got, want):
    """The same bits, except that any NaN will do for a NaN."""
    nan = np.isnan(want.astype(np.float32))
    assert_equal(np.isnan(got.astype(np.float32)), nan)
    assert_same_bits(got[~nan], want[~nan])


@pytest.mark.simd
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_half_conversions_round_like_numpy(dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        singles = halves.astype(np.float32)
        assert_same_numbers(converted(halves, np.float32), singles)
        ties = (singles[:-1] / 2 + singles[1:] / 2).view(np.uint32)
        edges = np.array([65520, -65520], np.float32).view(np.uint32)
        anything = np.random.default_rng(0).integers(0, 2**32, 2**16, np.uint32)
        bits = np.concatenate([singles.view(np.uint32), ties, edges, anything])
        values = np.concatenate([bits - 1, bits, bits + 1]).view(np.float32)
        assert_same_numbers(converted(values, dtype), values.astype(dtype))


@pytest.mark.simd
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_large_copies_keep_every_bit(set_threads, dtype):
    """Rows of whole cache lines are streamed as floats, whatever they hold and wherever they lie."""
    rows, line = STREAMED_BYTES // 128 + 3, 64 // np.dtype(dtype).itemsize
    data = np.random.default_rng(0).integers(0, 256, (rows, 320), np.uint8).view(dtype)
    set_threads(2)
    columns = [data[:, first : first + 2 * line + extra] for first, extra in ((line, 0), (1, 0), (0, 1))]
    for part in data, data[::-1], *columns:
        assert arrays.copy(part).tobytes() == part.tobytes()
        for parts in [part, data], [data[:, line:], part, part]:
            assert arrays.concatenate(parts, 1, dtype).tobytes() == np.concatenate(parts, 1).tobytes()


def test_a_sum_that_threads_share_overflows_quietly(set_threads):
    first = np.resize(np.float32([3e38, 1, -2]), (100_001, 8))
    set_threads(3)
    assert np.array_equal(arrays.add(first, first), np.resize(np.float32([np.inf, 2, -4]), first.shape))
