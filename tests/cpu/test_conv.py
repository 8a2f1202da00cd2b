"""The CPU's convolution gives the same bits by tiles and by runs, on any caches and any number of threads."""

import numba
import numpy as np
import pytest

import sparsearr as sa
from sparsearr.cpu import maps
from sparsearr.cpu.conv import gemm, gradient, zeros
from sparsearr.cpu.conv.panels import ACROSS
from sparsearr.cpu.runtime.sizes import Caches, caches
from sparsearr.cpu.simd.streaming import STREAMED_BYTES
from tests.references import conv as reference
from tests.support.checks import assert_close, assert_equal, assert_same_bits
from tests.support.inputs import normal, random_sites


@pytest.fixture
def ran(monkeypatch):
    """Gets "runs", "tiles" or "gave up" for each pass that a convolution starts."""
    passes = []

    def watch(module):
        real = module._run

        def watched(*args):
            panels = getattr(args[0], "panels", args[0])
            finished = real(*args)
            passes.append("gave up" if not finished else "tiles" if panels.table[0, ACROSS] else "runs")
            return finished

        monkeypatch.setattr(module, "_run", watched)

    watch(gemm)
    watch(gradient)
    return passes


@pytest.fixture
def skip_zeros(monkeypatch):
    monkeypatch.setattr(zeros, "LEAST_WORK", 1)
    return lambda skip: monkeypatch.setattr(zeros, "worth_skipping", lambda *_: skip)


class Layer:
    """Features and gradients with many zeros of both signs, and a dead and a full row and channel."""

    def __init__(self, rows, cin, cout, groups=1, dtype="float32"):
        rng, self.groups = np.random.default_rng(cin), groups
        self.sites = random_sites(rng, rows, (rows // 5, 8))
        self.kmap = sa.kernel_map(sa.Grid(self.sites[:, 1:]), 3)
        self.weight = normal(rng, 3, 3, cin // groups, cout, dtype=dtype)
        self.x, self.grad = (normal(rng, rows, channels, dtype=dtype) for channels in (cin, cout))
        for array in self.x, self.grad:
            array *= rng.random(array.shape) < 0.4
            array[:, 0], array[:, -1], array[3], array[4] = 0, 1, 0, -1

    def results(self):
        y, pullback = sa.conv_forward.vjp(self.kmap, self.x, self.weight, groups=self.groups)
        return y, *pullback(self.grad)[:2]

    def check(self, results):
        arguments = reference.plan(self.sites, 3), self.x, self.weight
        wanted = (
            reference.forward(*arguments, None, self.groups),
            *reference.backward(*arguments, self.grad, self.groups),
        )
        for got, want in zip(results, wanted[:3], strict=True):
            assert_close(got, want, self.x.dtype)


def assert_all_same_bits(results, others):
    for got, want in zip(results, others, strict=True):
        assert_same_bits(got, want)


@pytest.mark.simd
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("rows", "cin", "cout", "groups"),
    [
        (11, 3, 5, 1),
        (151, 64, 32, 1),
        (90, 65, 197, 1),
        (70, 130, 96, 1),
        (60, 140, 86, 2),
        (1100, 47, 80, 1),
        (70, 32, 16, 2),
        (75, 24, 24, 1),
        (50, 100, 128, 1),
    ],
)
def test_runs_give_the_bits_of_tiles(ran, skip_zeros, rows, cin, cout, groups, dtype):
    layer = Layer(rows, cin, cout, groups, dtype)
    skip_zeros(True)
    by_runs = layer.results()
    layer.check(by_runs)
    skip_zeros(False)
    assert_all_same_bits(layer.results(), by_runs)
    assert ran == ["runs"] * 3 + ["tiles"] * 3


@pytest.mark.simd
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_runs_over_panels_of_unequal_width(monkeypatch, skip_zeros, dtype):
    """Small caches give the narrowest panels, in which two rows run together and one is padded with zeros."""
    for module in gemm, gradient:
        monkeypatch.setattr(module, "caches", lambda: Caches(1 << 10, 16 << 10))
    for cout in range(8, 300, 8):
        layer = Layer(130, 70, cout, dtype=dtype)
        skip_zeros(True)
        by_runs = layer.results()
        skip_zeros(False)
        assert_all_same_bits(layer.results(), by_runs)


@pytest.mark.simd
def test_sums_that_underflow_or_overflow_agree(skip_zeros):
    for scale in 1e-30, 1e19:
        layer = Layer(80, 70, 40)
        for array in layer.x, layer.weight, layer.grad:
            array *= np.float32(scale)
        skip_zeros(True)
        by_runs = layer.results()
        assert all((result == 0).all() if scale < 1 else not np.isfinite(result).all() for result in by_runs)
        skip_zeros(False)
        assert_all_same_bits(layer.results(), by_runs)


@pytest.mark.simd
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("name", ["x", "weight", "grad"])
@pytest.mark.parametrize("place", [(0, 0), (-1, -1)])
def test_zeros_are_not_skipped_beside_values_that_are_not_finite(skip_zeros, name, value, place):
    layer = Layer(80, 67, 37)
    getattr(layer, name)[..., place[0], place[1]] = value
    skip_zeros(True)
    y, d_x, d_weight = results = layer.results()
    if place == (0, 0):  # the channel that it meets is all zeros
        assert all(np.isnan(a).any() for a in {"x": [d_weight], "weight": [y, d_x], "grad": [d_weight]}[name])
    skip_zeros(False)
    assert_all_same_bits(layer.results(), results)


@pytest.mark.parametrize("skip", [False, True])
def test_caches_and_threads_change_no_bit(monkeypatch, set_threads, skip_zeros, skip):
    layer = Layer(1300, 100, 150)
    skip_zeros(skip)
    set_threads(1)
    want = layer.results()
    for threads, sizes in (2, Caches(1 << 10, 16 << 10)), (1, Caches(128 << 10, 16 << 20)), (7, Caches()):
        set_threads(threads)
        for module in gemm, gradient:
            monkeypatch.setattr(module, "caches", lambda sizes=sizes: sizes)
        assert_all_same_bits(layer.results(), want)


@pytest.mark.simd
@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize(("cin", "cout", "groups"), [(16, 20, 1), (140, 86, 2)])
def test_keeping_packed_weights_changes_no_bit(monkeypatch, set_threads, skip_zeros, skip, cin, cout, groups):
    layer = Layer(2100, cin, cout, groups)
    skip_zeros(skip)
    monkeypatch.setattr(gemm, "caches", lambda: Caches(second=16 << 20))  # runs keep only what fits
    monkeypatch.setattr(gemm, "_TILES_TO_KEEP", 9)
    want = layer.results()
    monkeypatch.setattr(gemm, "_TILES_TO_KEEP", 0)
    for threads in 1, 3:
        set_threads(threads)
        assert_all_same_bits(layer.results(), want)


@pytest.mark.kernels
@pytest.mark.parametrize("shuffled", [slice(0), slice(2040, 2050), slice(3072, None), slice(None)])
def test_the_weight_gradient_is_the_same_whichever_rows_are_in_order(shuffled):
    rng, rows = np.random.default_rng(0), np.arange(4200)
    coords = np.unique(random_sites(rng, len(rows), (90, 90))[:, 1:], axis=0)
    x, grad, weight = normal(rng, len(rows), 8), normal(rng, len(rows), 16), normal(rng, 3, 3, 8, 16)
    want = sa.conv.vjp(sa.SparseTensor(coords, x), weight)[1](grad)[1]
    rng.shuffle(rows[shuffled])
    assert_same_bits(sa.conv.vjp(sa.SparseTensor(coords[rows], x[rows]), weight)[1](grad[rows])[1], want)


@pytest.mark.kernels
@pytest.mark.parametrize("skip", [False, True])
def test_a_table_whose_rows_all_read_the_same_few(skip_zeros, skip):
    """Its reverse has lists longer than a tile, in which output rows repeat."""
    rng = np.random.default_rng(0)
    table, x, weight = rng.integers(0, 3, (2500, 1)), normal(rng, 3, 9), normal(rng, 1, 9, 70)
    grad = np.maximum(normal(rng, 2500, 70), 0)
    skip_zeros(skip)
    d_x, d_weight, _ = sa.conv_backward(table, x, weight, grad)
    sums = (table == np.arange(3)).T @ grad.astype(float)
    assert_close(d_x, sums @ weight[0].T, np.float32)
    assert_close(d_weight[0], x.T @ sums, np.float32)


@pytest.mark.kernels
@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("threads", [1, 3])
def test_slices_with_empty_lists_and_tiles(monkeypatch, set_threads, skip_zeros, threads, skip):
    rng = np.random.default_rng(0)
    table = rng.integers(-1, 50, (7000, 4))
    table[:1024, 1] = table[:, 2] = table[1024:2048] = table[4096:6144, 3] = -1
    x, grad = (rng.integers(-1, 2, shape).astype(np.float32) for shape in ((50, 40), (7000, 48)))
    monkeypatch.setattr(gradient, "_PAIRS_PER_SLICE", 1500)
    skip_zeros(skip)
    set_threads(threads)
    got = sa.conv_backward(table, x, np.ones((4, 40, 48), np.float32), grad, wrt=("weight",))[1]
    assert_equal(got, [(x[rows] * (rows >= 0)[:, None]).T @ grad for rows in table.T])


@pytest.mark.simd
@pytest.mark.parametrize(("cout", "groups"), [(32, 1), (48, 4), (36, 1)])
def test_a_result_large_enough_to_be_streamed(set_threads, cout, groups):
    """Only whole, aligned vectors can be. A group's 12 channels are not, nor is a row of 36."""
    rng, rows = np.random.default_rng(0), STREAMED_BYTES // (4 * 32) + 5
    x, weight, bias = (
        rng.integers(-9, 9, shape).astype(np.float32) for shape in ((50, 4), (1, 4 // groups, cout), cout)
    )
    table = rng.integers(0, 50, (rows, 1))
    set_threads(2)
    want = sa.conv_forward(np.arange(50)[:, None], x, weight, bias, groups=groups)[table[:, 0]]
    assert_same_bits(sa.conv_forward(table, x, weight, bias, groups=groups), want)


@pytest.mark.kernels
@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="without bounds checking this reads past the array")
def test_bounds_checking_reaches_the_inner_loops():
    pairs, x = maps.from_table(np.int32([[5]])), np.ones((5, 8), np.float32)
    with pytest.raises(IndexError):
        gemm.forward(pairs, x, np.ones((1, 8, 8), np.float32), None, 1, False)
    with pytest.raises(IndexError):
        gradient.weight_gradient(pairs, x, x[:1], 1)


@pytest.mark.parametrize(("share", "want"), [(0.1, "tiles"), (0.9, "runs")])
def test_the_share_of_zeros_chooses(ran, share, want):
    layer, rng = Layer(200, 128, 128), np.random.default_rng(0)
    layer.x, layer.grad = (rng.random((2, 200, 128)) > share).astype(np.float32)
    layer.results()
    assert ran == [want] * 3


def test_weights_are_read_anew_and_never_copied():
    layer = Layer(20, 256, 256)
    stored = np.moveaxis(layer.weight, -1, 0).copy()
    view = np.moveaxis(stored, 0, -1)
    first = sa.conv_forward(layer.kmap, layer.x, view)
    stored *= 2
    assert np.shares_memory(gemm.matrices(view, 1, False).values, stored)
    assert_same_bits(sa.conv_forward(layer.kmap, layer.x, view), 2 * first)


def test_caches_are_read_from_the_system(tmp_path):
    listed = [
        ("1", "Data", "48K"),
        ("1", "Instruction", "64K"),
        ("2", "Unified", "0K"),
        ("3", "Unified", "9K"),
    ]
    for i, texts in enumerate(listed):
        (tmp_path / f"index{i}").mkdir()
        for name, text in zip(("level", "type", "size"), texts, strict=True):
            (tmp_path / f"index{i}" / name).write_text(f"{text}\n")
    (tmp_path / "index4").mkdir()
    assert caches(tmp_path) == Caches(first=48 << 10)
    assert caches(tmp_path / "absent") == Caches()
