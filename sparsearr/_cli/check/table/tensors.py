"""Grids and tensors, and arithmetic on them."""

from typing import Any

import numpy as np

import sparsearr as sa

from ..entries import Call, Group, call
from ..inputs import Inputs


def _merged(on: Inputs, duplicates: str) -> Call:
    return call(sa.SparseTensor, on.coords(), on.rows(3), on.batch(), duplicates=duplicates)


def _arithmetic(x: sa.SparseTensor) -> list[Any]:
    return [x * x + x, np.tanh(x), x > 0, np.where(x > 0, x, 1), x.sum(0), x.max(1), x[::2, 1:]]


GROUPS = [
    Group(
        "grid",
        {
            "SparseTensor, duplicates by max": lambda on: _merged(on, "max"),
            "Grid.lookup": lambda on: call(on.grid.lookup, on.coords(), on.batch()),
        },
        check_only={
            "SparseTensor, duplicates by sum": lambda on: _merged(on, "sum"),
            "Grid.centers": lambda on: call(on.grid.centers),
        },
        tests_only={
            "Grid": lambda on: call(sa.Grid, on.grid.coords, on.grid.batch, **on.frame),
            "Grid.to_lattice": lambda on: call(on.grid.to_lattice, on.points()),
            "Grid.replace": lambda on: call(on.grid.replace, voxel_size=2.0, **on.frame),
            "SparseTensor": lambda on: call(
                sa.SparseTensor, on.grid.coords, on.rows(), on.grid.batch, **on.frame
            ),
            "SparseTensor.with_features": lambda on: call(on.tensor().with_features, on.rows(2)),
            "SparseTensor.sum": lambda on: call(on.tensor().sum, 1),
            "SparseTensor.mean": lambda on: call(on.tensor().mean, 1),
            "SparseTensor.min": lambda on: call(on.tensor().min, 1),
            "SparseTensor.max": lambda on: call(on.tensor().max, 1),
            "SparseTensor.to": lambda on: call(on.tensor().to, "cpu"),
            "SparseTensor.todense": lambda on: call(on.tensor().todense),
        },
    ),
    # These run CuPy's own kernels, which need the CUDA headers.
    Group(
        "arithmetic",
        {
            "SparseTensor.astype": lambda on: call(on.tensor(8).astype, np.float64),
            "SparseTensor.__matmul__": lambda on: call(on.tensor(8).__matmul__, on.floats(8, 8)),
        },
        types=("float32", "bfloat16"),
        check_only={"SparseTensor.__array_ufunc__": lambda on: call(_arithmetic, on.tensor(8))},
    ),
]
