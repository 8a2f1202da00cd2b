"""Finding and merging integer keys."""

from typing import Any

import numpy as np

from .._interface.types import Array
from . import backends, checks, reductions
from .backends import Backend


class HashTable:
    """An immutable table of distinct integer keys, of shape `(N,)` or `(N, D)`. Keys are compared whole.

    rows = sa.HashTable([7, 3, 9]).lookup([9, 4])  # [2, -1]
    """

    __slots__ = ("_backend", "_keys", "_shape", "_table", "_unsigned")

    def __init__(self, keys: Any) -> None:
        self._backend = backend = backends.of(keys=keys)
        keys = _keys(keys, backend)
        self._shape, self._unsigned = keys.shape, keys.dtype == np.uint64
        self._keys = backend.arrays.copy(_words(keys, backend))
        self._table, repeat = backend.hashing.build(self._keys)
        if repeat >= 0:
            key = backend.arrays.to_host(keys[repeat : repeat + 1])[0].tolist()
            raise ValueError(f"row {repeat} is a duplicate of the key {key}; merge duplicates with sa.unique")

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def device(self) -> str:
        """`"cpu"`, or `"cuda:0"` and so on."""
        return self._backend.device

    def lookup(self, queries: Any) -> Array:
        """The int32 row of each query among the keys, or -1 where it is absent."""
        backend = backends.of(table=self, queries=queries)
        queries = checks.integers(queries, "queries", backend)
        if queries.ndim != len(self._shape) or queries.shape[1:] != self._shape[1:]:
            wanted = f"(M, {self._shape[1]})" if len(self._shape) == 2 else "(M,)"
            raise ValueError(f"queries must have shape {wanted}, like the keys, not {queries.shape}")
        # uint64 is held as its int64 bits. Where only one side is, a set top bit cannot be a true match.
        mixed = self._unsigned != (queries.dtype == np.uint64)
        return backend.hashing.lookup(self._table, self._keys, _words(queries, backend), bool(mixed))

    def __reduce__(self) -> tuple[Any, ...]:
        keys = self._backend.arrays.to_host(self._keys).reshape(self._shape).copy()
        return HashTable._restore, (keys.view(np.uint64) if self._unsigned else keys, self.device)

    @classmethod
    def _restore(cls, keys: np.ndarray, device: str) -> "HashTable":
        return HashTable(backends.named(device).arrays.from_host(keys))

    def __repr__(self) -> str:
        return f"<HashTable: keys of shape {self._shape}, {self.device}>"


def unique(
    keys: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """The distinct rows of `(N,)` or `(N, D)` integer keys, sorted, as `np.unique(keys, axis=0, ...)`.

    distinct, inverse = sa.unique(coords, return_inverse=True)
    """
    backend = backends.of(keys=keys)
    arrays, keys = backend.arrays, _keys(keys, backend)
    first, inverse, _ = backend.sites.unique(reductions.sortable(backend, _columns(keys)))
    results = [arrays.gather_rows(keys, first)]
    if checks.flag(return_index, "return_index"):
        results.append(arrays.astype(first, np.int64))
    if checks.flag(return_inverse, "return_inverse"):
        results.append(arrays.astype(inverse, np.int64))
    if checks.flag(return_counts, "return_counts"):
        results.append(backend.segments.bincount(inverse, len(first)))
    return tuple(results) if len(results) > 1 else results[0]


def _keys(keys: Any, backend: Backend) -> Array:
    keys = checks.integers(keys, "keys", backend)
    if keys.ndim not in (1, 2) or keys.shape[1:] == (0,):
        raise ValueError(f"keys must have shape (N,) or (N, D), not {keys.shape}")
    return keys


def _columns(keys: Array) -> Array:
    return keys.reshape(len(keys), 1) if keys.ndim == 1 else keys


def _words(keys: Array, backend: Backend) -> Array:
    keys = _columns(keys)
    return keys.view(np.int64) if keys.dtype == np.uint64 else checks.signed(keys, backend)
