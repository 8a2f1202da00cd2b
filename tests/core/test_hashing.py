"""`HashTable` and `unique`."""

import itertools

import numpy as np
import pytest
from hypothesis import strategies as st

import sparsearr as sa
from tests.support.checks import assert_equal
from tests.support.inputs import for_all, seeds

INTEGERS = ["int64", "int32", "int16", "uint8", "uint32", "uint64"]
layouts = {
    "seed": seeds,
    "dtype": st.sampled_from(INTEGERS),
    "width": st.sampled_from([(), (1,), (3,), (17,)]),
}


def random_keys(rng, rows, width, dtype):
    """Keys drawn from few values, among them the ends of the type, so that many repeat or nearly do."""
    info = np.iinfo(dtype)
    pool = np.array([info.min, info.max, info.max - 1, 0, 1, *rng.integers(0, 100, 4).tolist()], dtype)
    return rng.choice(rng.choice(pool, rng.integers(1, 9)), (rows, *width))


def check_lookup(device, keys, queries):
    row_of = {repr(key): row for row, key in enumerate(keys.tolist())}
    got = sa.HashTable(device.put(keys)).lookup(device.put(queries))
    assert device.get(got).tolist() == [row_of.get(repr(query), -1) for query in queries.tolist()]


@for_all(40, **layouts)
def test_lookup_is_a_dictionary(device, seed, dtype, width):
    rng = np.random.default_rng(seed)
    queries = random_keys(rng, 200, width, dtype)
    check_lookup(device, rng.permutation(np.unique(queries[: rng.integers(0, 150)], axis=0)), queries)


@pytest.mark.kernels
@pytest.mark.parametrize("rows", [0, 1, 1024, 3000])
def test_keys_that_differ_only_in_their_high_bits(device, rows):
    queries = np.column_stack([np.arange(rows + 50) << 40, np.full(rows + 50, 7)])
    check_lookup(device, queries[:rows], queries[::-1])


@pytest.mark.parametrize(
    ("keys", "queries"),
    [
        (np.array([1, -1], np.int32), np.array([2**32 + 1, 2**32 - 1, -1])),
        (np.array([-1, 5]), np.array([2**64 - 1, 5], np.uint64)),
        (np.array([2**64 - 1, 5], np.uint64), np.array([-1, 5])),
    ],
)
def test_queries_of_another_type_are_compared_by_value(device, keys, queries):
    check_lookup(device, keys, queries)


def test_bad_keys_and_queries(device):
    with pytest.raises(ValueError, match=r"distinct|duplicate|repeat"):
        sa.HashTable(device.put([[1, 2], [3, 4], [1, 2]]))
    for function in (sa.HashTable, sa.unique):
        with pytest.raises(TypeError, match="integer"):
            function(device.put([0.5]))
        with pytest.raises(ValueError, match="keys"):
            function(device.put(np.zeros((1, 1, 1), int)))
    with pytest.raises(ValueError, match="queries"):
        sa.HashTable(device.put([[1, 2]])).lookup(device.put([[1, 2, 3]]))


def check_unique(device, keys, **flags):
    got, want = sa.unique(device.put(keys), **flags), np.unique(keys, axis=0, **flags)
    if not any(flags.values()):
        got, want = [got], [want]
    for got_array, want_array in zip(got, want, strict=True):
        assert_equal(device.get(got_array), want_array, want_array.dtype)


@for_all(40, rows=st.sampled_from([200, 0, 1, 1500]), **layouts)
def test_unique_equals_numpys(device, rows, seed, dtype, width):
    keys = random_keys(np.random.default_rng(seed), rows, width, dtype)
    check_unique(device, keys, return_index=True, return_inverse=True, return_counts=True)


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=3)), ids=str)
def test_unique_returns_what_is_asked(device, flags):
    keys = np.random.default_rng(0).integers(-3, 3, (100, 2))
    check_unique(
        device, keys, **dict(zip(["return_index", "return_inverse", "return_counts"], flags, strict=True))
    )


def test_the_first_repeat_is_named(device):
    rng = np.random.default_rng(0)
    keys = rng.permutation(1500)
    keys[700:] = rng.choice(keys[:20], 800)
    for make in (sa.HashTable, sa.Grid):
        with pytest.raises(ValueError, match="row 700 is a duplicate"):
            make(device.put(keys[:, None]))


@pytest.mark.parametrize("bits", [(16, 16), (16, 17), (32, 32), (0, 63, 1), (33, 0, 32), (1,) * 40])
def test_unique_at_the_edges_of_a_word(device, bits):
    rng = np.random.default_rng(0)
    highest = np.array([2**b - 1 for b in bits])
    keys = np.vstack([rng.integers(0, highest, (100, len(bits)), endpoint=True), highest, 0 * highest]) - 5
    check_unique(device, np.vstack([keys, keys[::3]]), return_index=True, return_inverse=True)
