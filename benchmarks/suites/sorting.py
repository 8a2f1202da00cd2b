"""Sorting, selecting, merging and looking up a million keys, beside NumPy.

`argsort` and `topk` take normal float32 values. NumPy's default `argsort` is not stable, and `argpartition`
leaves its hundred in no order; ours do both.

`unique` merges rows of three int32 from 0 to 127, with all four results. NumPy gets the rows already packed
into one int64 each, which is many times faster than its `axis=0`.

`lookup` finds every key of a table once, shuffled, beside `np.searchsorted` on keys sorted beforehand.

`awkward_keys` builds a table and looks all of it up, shuffled, for keys that defeat weak hashes. The peer is
the same call on random keys of the same shape and type.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

import sparsearr as sa

from ..harness import Options, Row, check, compare

COUNT, K = 1_000_000, 100
RANDOM = "random keys"


def _scores() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(COUNT, np.float32)


def _random_keys(dtype: type, *columns: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (COUNT, *columns), dtype)


def argsort(options: Options) -> Iterator[Row]:
    a, peer = _scores(), "np.argsort"
    check("argsort", sa.argsort(a), np.argsort(a, kind="stable"), 0)
    peers = {peer: partial(np.argsort, a)}
    yield from compare("argsort, 1M float32", options, partial(sa.argsort, a), peers, targets={peer: 2.0})


def topk(options: Options) -> Iterator[Row]:
    scores, peer = _scores(), "np.argpartition"
    for name, a, target in (
        ("random", scores, 3.0),
        ("ascending", np.sort(scores), 0.5),
        ("descending", -np.sort(-scores), 0.5),
    ):
        check(f"topk, {name}", sa.topk(a, K)[1], np.argsort(-a, kind="stable")[:K], 0)
        ours, peers = partial(sa.topk, a, K), {peer: partial(np.argpartition, a, -K)}
        yield from compare(f"topk, {K} of 1M, {name}", options, ours, peers, targets={peer: target})


def unique(options: Options) -> Iterator[Row]:
    rows, peer = np.random.default_rng(0).integers(0, 128, (COUNT, 3), np.int32), "np.unique, packed"
    weights = np.array([2**14, 2**7, 1])
    ours, theirs = partial(sa.unique, rows, *[True] * 3), partial(np.unique, rows @ weights, *[True] * 3)
    merged, *others = ours()
    for found, expected in zip([merged @ weights, *others], theirs(), strict=True):
        check("unique", found, expected, 0)
    yield from compare("unique, 1M rows, all results", options, ours, {peer: theirs}, targets={peer: 3.0})


def lookup(options: Options) -> Iterator[Row]:
    keys, peer = np.sort(_random_keys(np.int64)), "np.searchsorted"
    queries = np.random.default_rng(1).permutation(keys)
    ours, theirs = partial(sa.HashTable(keys).lookup, queries), partial(np.searchsorted, keys, queries)
    check("lookup", ours(), theirs(), 0)
    yield from compare("HashTable.lookup, 1M int64", options, ours, {peer: theirs}, targets={peer: 10.0})


def awkward_keys(options: Options) -> Iterator[Row]:
    order = np.random.default_rng(1).permutation(COUNT)

    def steps(keys: np.ndarray) -> dict[str, partial]:
        table, queries = sa.HashTable(keys), keys[order]
        check("lookup", table.lookup(queries), order, 0)
        return {"build": partial(sa.HashTable, keys), "lookup": partial(table.lookup, queries)}

    for name, keys in {
        "multiples of 2^40": np.arange(COUNT, dtype=np.int64) << 40,
        "one line": np.arange(COUNT, dtype=np.int32)[:, None] * np.array([1, 0, 0], np.int32),
        "one block": np.argwhere(np.ones((100, 100, 100))).astype(np.int32, order="C"),
    }.items():
        usual = steps(_random_keys(keys.dtype.type, *keys.shape[1:]))
        for step, call in steps(keys).items():
            peers = {RANDOM: usual[step]}
            yield from compare(f"HashTable {step}, {name}", options, call, peers, targets={RANDOM: 1 / 3})


PARTS = [argsort, topk, unique, lookup, awkward_keys]
