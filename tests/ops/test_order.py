"""Morton and Hilbert codes, and `spatial_order`."""

import numpy as np
import pytest

import sparsearr as sa
from tests.support.checks import assert_equal
from tests.support.inputs import INT32_MAX, INT32_MIN, grid_on, random_sites

CURVES = {"morton": (sa.morton_encode, sa.morton_decode), "hilbert": (sa.hilbert_encode, sa.hilbert_decode)}


def interleaved(site):
    return int("".join(map("".join, zip(*(f"{c:031b}" for c in site), strict=True))), 2)


@pytest.mark.kernels
@pytest.mark.parametrize("ndim", [1, 2, 3, 4, 7, 16])
def test_codes_of_the_whole_range(device, ndim):
    side = 2 ** min(31, 63 // ndim)
    coords = np.random.default_rng(ndim).integers(0, side, (300, ndim))
    coords[:2] = [[0], [side - 1]]
    assert_equal(device.get(sa.morton_encode(device.put(coords))), [*map(interleaved, coords)], np.int64)
    for encode, decode in CURVES.values():
        assert_equal(device.get(decode(encode(device.put(coords)), ndim)), coords, np.int32)
        assert decode(encode(device.put(coords[:0])), ndim).shape == (0, ndim)
    codes = np.maximum(device.get(sa.hilbert_encode(device.put(coords))), 1)
    here, before = (device.get(sa.hilbert_decode(device.put(c), ndim)) for c in (codes, codes - 1))
    assert (np.abs(here - before).sum(axis=1) == 1).all()


@pytest.mark.parametrize(("ndim", "bits"), [(1, 5), (2, 4), (3, 3), (5, 2)])
def test_the_hilbert_curve_fills_each_cell_in_turn_by_single_steps(device, ndim, bits):
    path = device.get(sa.hilbert_decode(device.put(np.arange(2 ** (ndim * bits))), ndim, bits=bits))
    assert (np.abs(np.diff(path, axis=0)).sum(axis=1) == 1).all()
    assert_equal(device.get(sa.hilbert_encode(device.put(path), bits=bits)), np.arange(len(path)))
    for level in range(bits + 1):
        cells = (path >> level).reshape(-1, 2 ** (ndim * level), ndim)
        assert (cells == cells[:, :1]).all()


def test_known_codes():
    assert sa.morton_encode([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 2]]).tolist() == [4, 2, 1, 8]
    assert sa.hilbert_decode(range(6), 2, bits=2).tolist() == [[0, 0], [1, 0], [1, 1], [0, 1], [0, 2], [0, 3]]


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize(("low", "corner"), [(3, 0), (-4, -(2**20)), (INT32_MIN, INT32_MIN)])
def test_spatial_order_sorts_by_entry_and_then_by_code(device, curve, low, corner):
    sites = random_sites(np.random.default_rng(0), 400, (9, 8, 7), 3, low)
    codes = CURVES[curve][0](sites[:, 1:].astype(np.int64) - corner)
    order = sa.spatial_order(grid_on(device, sites), curve=curve)
    assert_equal(device.get(order), np.lexsort([codes, sites[:, 0]]), np.int32)


def test_spatial_order_at_its_limits(device):
    assert device.get(sa.spatial_order(device.tensor(np.zeros((0, 2), int), np.zeros(0)))).shape == (0,)
    assert_equal(device.get(sa.spatial_order(device.grid([[2**21 - 2, 0, 0], [-1, 0, 0]]), "morton")), [1, 0])
    for coords in [[2**21 - 1, 0, 0], [-1, 0, 0]], [[INT32_MIN], [INT32_MAX]]:
        with pytest.raises(ValueError, match="along axis 0"):
            sa.spatial_order(device.grid(coords))
    with pytest.raises(ValueError, match="curve"):
        sa.spatial_order(device.grid([[0]]), "peano")
    with pytest.raises(TypeError, match="Grid"):
        sa.spatial_order(device.put([[0]]))


@pytest.mark.parametrize("curve", CURVES)
def test_refusals(device, curve):
    encode, decode = CURVES[curve]
    for function, values, options, words in [
        (encode, [[0, -1]], {}, "holds -1.*subtract"),
        (encode, [[0, 0, 2**21]], {}, "holds 2,097,152"),
        (encode, [[2**32]], {}, "holds 4,294,967,296"),
        (encode, [[4]], {"bits": 2}, "0 to 3"),
        (encode, [[0, 0, 0]], {"bits": 22}, "bits"),
        (encode, [1, 2], {}, "shape"),
        (encode, [[0] * 17], {}, "17 axes"),
        (decode, [-1], {"ndim": 3}, "holds -1"),
        (decode, np.array([2**63], np.uint64), {"ndim": 3}, "holds 9,223,372,036,854,775,808"),
        (decode, [16], {"ndim": 2, "bits": 2}, "holds 16"),
        (decode, [[1]], {"ndim": 2}, "1-D"),
        (decode, [1], {"ndim": 0}, "ndim"),
    ]:
        with pytest.raises(ValueError, match=words):
            function(device.put(values), **options)
    with pytest.raises(TypeError, match="integers"):
        encode(device.put([[0.5]]))
