"""The pairs between a fine grid and a coarse one: finding them, and remembering them."""

import numpy as np

from .._interface.sites import OrderedSites
from .._interface.types import Array, Segments
from . import memory
from .backends import Backend, Pairs
from .geometry import Geometry
from .grid import Grid

_PAIR_BYTES = 12  # while a search's lists are being joined


class Rulebook:
    """A back end's pairs from fine rows to coarse rows, and on first need their reverse.

    It holds arrays only. A rulebook that pointed back to its grids would keep them alive in a cycle.
    """

    __slots__ = ("_backend", "_down", "_fine_order", "_segments", "_up")

    def __init__(self, backend: Backend, down: Pairs, fine_order: Array, up: Pairs | None = None) -> None:
        self._backend, self._down, self._fine_order, self._up = backend, down, fine_order, up
        self._segments: dict[bool, Segments] = {}

    def pairs(self, up: bool) -> Pairs:
        if not up:
            return self._down
        if self._up is None:
            self._backend.require_not_capturing()
            self._up = self._backend.maps.reverse(self._down, self._fine_order)
        return self._up

    def segments(self, up: bool) -> Segments:
        """For each output row, its input rows in tap order."""
        if up not in self._segments:
            self._backend.require_not_capturing()
            self._segments[up] = self._backend.maps.to_segments(self.pairs(up))[0]
        return self._segments[up]


def find_rulebook(fine: Grid, coarse: Grid, geometry: Geometry) -> Rulebook:
    """The rulebook that the fine grid remembers, which serves a convolution and its transpose alike.

    Two threads may both search. They find the same pairs, and one result is kept.
    """
    known = fine._rulebooks.of(coarse)
    if (rulebook := known.get(geometry.key)) is not None:
        return rulebook
    fine._backend.require_not_capturing()
    _require_memory(fine, coarse, geometry)
    backend, down = fine._backend, _search(fine, coarse, geometry)
    up = backend.maps.mirror(down) if fine is coarse and geometry.symmetric else None
    return known.setdefault(geometry.key, Rulebook(backend, down, fine._sorted(), up))


def _require_memory(fine: Grid, coarse: Grid, geometry: Geometry) -> None:
    """Refuse a map with too many pairs. If full windows would not fit, a sample of them is searched."""
    backend, taps = fine._backend, len(geometry.taps)
    if memory.fits(backend, _PAIR_BYTES * min(len(fine), len(coarse)) * taps):
        return
    # Evenly spaced rows could all lie on one face of a block.
    rows = np.unique(
        np.random.default_rng(0).integers(0, len(coarse), memory.SAMPLED_PAIRS // taps, np.int32)
    )
    sites = backend.arrays.gather_rows(coarse._sites, backend.arrays.from_host(rows))
    sample = Grid._of(backend, sites, coarse._box, coarse._frame)
    pairs = backend.maps.count(_search(fine, sample, geometry)) * len(coarse) // len(sample)
    memory.require(backend, _PAIR_BYTES * pairs, f"a kernel map of about {pairs:,} pairs", "use fewer taps")


def _search(fine: Grid, coarse: Grid, geometry: Geometry) -> Pairs:
    inputs = OrderedSites(fine._sites, fine._sorted(), fine._box)
    outputs = inputs if coarse is fine else OrderedSites(coarse._sites, coarse._sorted(), coarse._box)
    return fine._backend.maps.search(inputs, outputs, *geometry.with_batch)
