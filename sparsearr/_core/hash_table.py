"""Finding and merging integer keys."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._interface.types import Array, ArrayLike
from . import backends, checks, reductions
from .backends import Backend


class HashTable:
    """An immutable hash table from integer keys, such as coordinates, to their row numbers.

    Parameters
    ----------
    keys : array_like
        `(N,)` or `(N, D)` distinct integers of any type. They are compared whole, never by digest.

    See Also
    --------
    unique : Merge repeated keys first.
    Grid.lookup

    Examples
    --------
    >>> sa.HashTable([7, 3, 9]).lookup([9, 4]).tolist()
    [2, -1]
    """

    __slots__ = ("_backend", "_keys", "_shape", "_table", "_unsigned")

    def __init__(self, keys: ArrayLike) -> None:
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

    def lookup(self, queries: ArrayLike) -> Array:
        """Find the rows of keys.

        Parameters
        ----------
        queries : array_like
            `(M,)` or `(M, D)` integers, like the keys.

        Returns
        -------
        ndarray
            `(M,)` int32 rows, with -1 where a key is absent.

        Examples
        --------
        >>> sa.HashTable([[0, 1], [2, 3]]).lookup([[2, 3], [3, 2]]).tolist()
        [1, -1]
        """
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
    def _restore(cls, keys: np.ndarray, device: str) -> HashTable:
        return HashTable(backends.named(device).arrays.from_host(keys))

    def __repr__(self) -> str:
        return f"<HashTable: keys of shape {self._shape}, {self.device}>"


def unique(
    keys: ArrayLike, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """Find the distinct rows of integer keys, sorted: a fast `np.unique(keys, axis=0)`.

    Parameters
    ----------
    keys : array_like
        `(N,)` or `(N, D)` integers.
    return_index, return_inverse, return_counts : bool
        Also give each distinct row's first place, each key's distinct row, or how often each occurs.

    Returns
    -------
    ndarray or tuple of ndarray
        The distinct rows, and then the int64 arrays asked for.

    See Also
    --------
    HashTable, segment_reduce

    Examples
    --------
    >>> distinct, inverse = sa.unique([7, 3, 7], return_inverse=True)
    >>> distinct.tolist(), inverse.tolist()
    ([3, 7], [1, 0, 1])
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
