"""Derived sites on the CPU, at sizes and spreads that take each of its paths."""

import numpy as np
import pytest

import sparsearr as sa
from tests.support.checks import assert_same_bits


@pytest.mark.parametrize("stride", [(2, 2, 2), (3, 1, 5), (2**30, 2**30, 2**30)])
@pytest.mark.parametrize("spread", [20, 2**30], ids=["one key", "too wide for one key"])
@pytest.mark.parametrize("expand", [False, True])
def test_strided_sites_over_several_blocks(stride, spread, expand):
    coords = np.unique(np.random.default_rng(0).integers(-spread, spread, (3000, 3)), axis=0)[::-1]
    kmap = sa.kernel_map(sa.Grid(coords), 3, stride=stride, padding=1, expand=expand)
    if expand:
        reached = (coords[:, None] - kmap.taps).reshape(-1, 3)
        coords = reached[(reached % stride == 0).all(axis=1)]
    np.testing.assert_array_equal(kmap.output.coords, np.unique(coords // stride, axis=0))


@pytest.mark.parametrize("widths", [(1, 3), (16, 5, 32)])
def test_a_large_concatenation_and_its_gradient(widths):
    grid, rng = sa.Grid(np.arange(2**18 // min(widths) + 7)[:, None]), np.random.default_rng(0)
    parts = [rng.random((len(grid), width), np.float32) for width in widths]
    joined, pullback = sa.concatenate.vjp([sa.SparseTensor(grid, part) for part in parts])
    assert_same_bits(joined.features, np.hstack(parts))
    for got, want in zip(pullback(joined.features)[0], parts, strict=True):
        assert_same_bits(got, want)
