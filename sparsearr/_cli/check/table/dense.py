"""Dense convolution."""

from typing import Any

import sparsearr as sa

from ..entries import SINGLE_AND_HALF, Call, Group, Sample, call
from ..inputs import Inputs


def _conv(function: Any, weight: tuple[int, ...], inputs: int, outputs: int, **options: Any) -> Sample:
    def sample(on: Inputs) -> Call:
        size = (on.side,) * (len(weight) - 2) if on.large else (on.side, on.side + 1)
        data = on.floats(2, *size, inputs) if options.get("channels_last") else on.floats(2, inputs, *size)
        return call(function, data, on.floats(*weight, scale=0.1), on.floats(outputs), **options)

    return sample


GROUPS = [
    Group(
        "dense conv",
        types=SINGLE_AND_HALF,
        check_only={
            "dense.conv, 3-D": _conv(sa.dense.conv, (3, 3, 3, 16, 24), 16, 24, padding=1, channels_last=True)
        },
        tests_only={
            "dense.conv": _conv(
                sa.dense.conv, (6, 2, 3, 2), 4, 6, stride=(2, 1), padding="same", groups=2, relu=True
            ),
            "dense.conv, padded": _conv(sa.dense.conv, (2, 4, 3, 3), 4, 2, padding=(1, 1)),
        },
    ),
    Group(
        "dense conv, transposed",
        check_only={
            "dense.conv_transpose, wide": _conv(sa.dense.conv_transpose, (16, 24, 3, 2), 16, 24, stride=2)
        },
        tests_only={
            "dense.conv_transpose": _conv(
                sa.dense.conv_transpose,
                (3, 2, 4, 3),
                4,
                3,
                stride=2,
                padding=(1, 0, 0, 1),
                output_padding=(1, 0),
                channels_last=True,
            ),
        },
    ),
]
