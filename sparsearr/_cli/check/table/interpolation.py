"""Interpolation between sites, and deformable sampling."""

import numpy as np

import sparsearr as sa

from ...._interface.types import Array
from ..entries import SINGLE_AND_HALF, Call, Group, call
from ..inputs import Inputs


def _positions(on: Inputs) -> Array:
    """`check` has some exactly on a site, where finite differences would meet a kink."""
    return on.points(0.75, -0.5 if on.large else -0.4)


def _msmv_sampling(on: Inputs) -> Call:
    sides, channels = ([(9, 12), (5, 6), (3, 3)], 16) if on.large else ([(4, 5), (2, 3)], 3)
    samples = 2, 4 * on.side if on.large else on.side, 4
    levels = [on.floats(2, 3, *side, channels) for side in sides]
    return call(sa.msmv_sampling, levels, on.floats(*samples, 3, scale=0.5), on.floats(*samples, len(sides)))


def _ms_deform_attn(on: Inputs) -> Call:
    sides = np.array([(9, 12), (5, 6), (3, 3)] if on.large else [(4, 5), (2, 3)])
    samples = 2, 4 * on.side if on.large else on.side, 2, len(sides), 2
    value = on.floats(2, sides.prod(1).sum(), 2, 5)
    return call(
        sa.ms_deform_attn, value, on.floats(*samples, 2, scale=0.5), on.floats(*samples), spatial_shapes=sides
    )


def _deform_conv(on: Inputs) -> Call:
    window, inputs, outputs = ((3, 1, 3), 8, 16) if on.large else ((3, 3), 4, 3)
    offsets, weight = on.floats(on.sites, 9, on.ndim), on.weight(window, inputs, outputs)
    dilation = (1, 2, 1)[: on.ndim]
    return call(
        sa.deform_conv, on.tensor(inputs), offsets, weight, on.floats(outputs), on.rows(9), dilation=dilation
    )


GROUPS = [
    Group(
        "interpolate and splat",
        {
            "interpolate": lambda on: call(sa.interpolate, on.tensor(5), _positions(on), on.batch()),
            "interpolate, normalized": lambda on: call(
                sa.interpolate, on.tensor(5), _positions(on), on.batch(), normalize=True
            ),
            "deposit": lambda on: call(sa.deposit, _positions(on), on.rows(5), on.grid, on.batch()),
            "splat": lambda on: call(sa.splat, _positions(on), on.rows(5), on.batch()),
        },
    ),
    Group(
        "deformable sampling",
        {"msmv_sampling": _msmv_sampling, "ms_deform_attn": _ms_deform_attn},
        types=SINGLE_AND_HALF,
    ),
    Group("deformable conv", {"deform_conv": _deform_conv}),
]
