"""What works row by row: activations, norms, `linear` and the losses."""

from typing import Any

import sparsearr as sa

from ..entries import FLOATS, SINGLE_AND_HALF, Call, Group, call
from ..inputs import Inputs


def _norm(function: Any, on: Inputs, x: Any, **options: Any) -> Call:
    return call(function, x, on.floats(on.channels), on.floats(on.channels), **options)


def _cross_entropy(on: Inputs, logits: Any, **options: Any) -> Call:
    return call(sa.cross_entropy, logits, on.ints(on.channels, on.sites, low=-1), **options)


GROUPS = [
    Group(
        "batch norm and relu",
        {
            "batch_stats": lambda on: call(sa.batch_stats, on.rows()),
            "batch_norm": lambda on: _norm(sa.batch_norm, on, on.rows()),
            "batch_norm, given statistics": lambda on: _norm(
                sa.batch_norm, on, on.tensor(), mean=on.floats(on.channels), var=on.fractions(on.channels)
            ),
            "relu": lambda on: call(sa.relu, on.rows()),
        },
        types=FLOATS,
    ),
    Group(
        "row by row layers",
        {
            "leaky_relu": lambda on: call(sa.leaky_relu, on.tensor(), 0.2),
            "elu": lambda on: call(sa.elu, on.rows(), 0.7),
            "gelu": lambda on: call(sa.gelu, on.rows()),
            "sigmoid": lambda on: call(sa.sigmoid, on.tensor()),
            "silu": lambda on: call(sa.silu, on.rows()),
            "softmax": lambda on: call(sa.softmax, on.floats(2, 5, on.channels)),
            "log_softmax": lambda on: call(sa.log_softmax, on.tensor()),
            "instance_norm, dense": lambda on: _norm(sa.instance_norm, on, on.floats(2, 3, 4, on.channels)),
            "layer_norm": lambda on: _norm(sa.layer_norm, on, on.rows()),
            "instance_norm": lambda on: _norm(sa.instance_norm, on, on.tensor()),
            "linear": lambda on: call(
                sa.linear, on.rows(), on.floats(on.channels, 20, scale=0.2), on.floats(20), tf32=on.tf32
            ),
            "cross_entropy": lambda on: _cross_entropy(on, on.rows(), weight=on.fractions(on.channels)),
            "binary_cross_entropy": lambda on: call(
                sa.binary_cross_entropy, on.rows(), on.fractions(on.sites, on.channels)
            ),
        },
        types=SINGLE_AND_HALF,
        check_only={
            "cross_entropy, unweighted": lambda on: _cross_entropy(on, on.tensor()),
            "binary_cross_entropy, flags": lambda on: call(
                sa.binary_cross_entropy, on.tensor(), on.flags(on.sites, on.channels)
            ),
        },
    ),
]
