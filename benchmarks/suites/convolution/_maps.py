"""The 3x3x3 map."""

from collections.abc import Iterator

import numpy as np

import sparsearr as sa

from ... import spconv_peer
from ...harness import SPCONV, Options, Row, check, compare, threads
from ...workloads import SHAPE


def maps(options: Options) -> Iterator[Row]:
    coords = np.random.default_rng(0).permutation(options.scan.coords)
    sites = spconv_peer.indices(coords)

    def ours() -> sa.KernelMap:
        return sa.kernel_map(sa.Grid(coords, spatial_shape=SHAPE), 3)

    def theirs() -> spconv_peer.Map:
        return spconv_peer.Map(sites, SHAPE)

    with threads(1):
        check("the map", ours().neighbors(), theirs().neighbors(), 0)
    yield from compare("3x3x3 map, shuffled rows", options, ours, {SPCONV: theirs}, targets={SPCONV: 6.0})
