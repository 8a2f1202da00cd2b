"""CSR matrices and graphs."""

import numpy as np

import sparsearr as sa

from ...._interface.types import Array
from ..entries import Call, Group, call
from ..inputs import Inputs


def _matrix(on: Inputs) -> sa.csr.CSR:
    """`side` rows, of which the second is empty, and `side + 1` columns, which repeat within a row."""
    rows = np.sort(on.rng.choice([0, *range(2, on.side)], on.sites))
    indptr = np.searchsorted(rows, np.arange(on.side + 1)).astype(on.index_type)
    values, columns = on.floats(on.sites, scale=0.1), on.ints(on.side + 1, on.sites)
    return sa.csr.CSR(values, columns, on.put(indptr), (on.side, on.side + 1))


def _sources(on: Inputs) -> Array:
    return on.floats(on.side, on.channels)


def _targets(on: Inputs) -> Array:
    return on.floats(on.side + 1, on.channels)


def _edge_dot(on: Inputs) -> Call:
    order = on.put(on.rng.permutation(on.sites).astype(on.index_type))
    graph = _matrix(on)._replace(data=None)
    return call(sa.csr.edge_dot, _sources(on), _targets(on), graph=graph, out_mapping=order)


GROUPS = [
    Group(
        "CSR matrices and graphs",
        {
            "csr.csrmm": lambda on: call(sa.csr.csrmm, _matrix(on), _targets(on), on.floats(on.side)),
            "csr.sparse_dense": lambda on: call(
                sa.csr.sparse_dense, on.floats(5, on.side + 1), _matrix(on), on.floats(on.side)
            ),
            "csr.transpose": lambda on: call(sa.csr.transpose, _matrix(on)),
            "csr.copy_reduce_sum": lambda on: call(sa.csr.copy_reduce_sum, _sources(on), graph=_matrix(on)),
            "csr.edge_dot": _edge_dot,
        },
        check_only={
            "csr.edge_dot, in order": lambda on: call(
                sa.csr.edge_dot, _sources(on), _targets(on), graph=_matrix(on)
            ),
        },
    ),
]
