"""Hypothesis strategies for sites and geometry."""

import numpy as np
from hypothesis import strategies as st

from tests.references import conv as reference
from tests.support.inputs import random_sites, seeds

# Whether it is transposed, and what chooses the output sites.
SITE_RULES = [(False, "default"), (False, "expand"), (False, "onto"), (True, "default"), (True, "onto")]

_SIDES = {1: 200, 2: 16, 3: 7, 4: 4, 5: 3}
_LARGEST_KERNEL = {1: 7, 2: 5, 3: 3, 4: 3, 5: 2}


@st.composite
def geometries(draw, transposed, rule, bounded):
    """Sites, a kernel size and a valid geometry, as keyword arguments of `reference.plan`."""
    rng = np.random.default_rng(draw(seeds))
    ndim = draw(st.sampled_from([3, 2, 1, 4, 5]))

    def per_axis(low, high):
        value = st.integers(low, high)
        return draw(value | st.tuples(*[value] * ndim))

    box = tuple((_SIDES[ndim] + rng.integers(0, 3, ndim)).tolist())
    batch_size = draw(st.integers(1, 3))
    low = 0 if bounded else draw(st.sampled_from([-3, -1000, 10**6]))
    sites = random_sites(rng, draw(st.sampled_from([120, 40, 200, 2])), box, batch_size, low)
    if draw(st.booleans()):
        sites = np.unique(sites, axis=0)

    stride = per_axis(1, 3)
    result = {"sites": sites, "shape": box if bounded else None, "transposed": transposed, "stride": stride}
    if rule == "expand":
        result["expand"] = True

    if draw(st.integers(0, 3)) == 3:
        result["taps"] = random_sites(rng, draw(st.integers(1, 9)), [7] * ndim, low=-3)[:, 1:]
    else:
        size, dilation = per_axis(1, _LARGEST_KERNEL[ndim]), per_axis(1, 3)
        result |= {"kernel_size": size, "dilation": dilation}
        span = np.broadcast_to(np.multiply(dilation, np.subtract(size, 1)) + 1, ndim)
        if draw(st.booleans()):
            padding = np.broadcast_to(per_axis(0, 3), ndim)
            if rule == "default" and not transposed and np.all(np.equal(stride, 1)):
                padding = np.where(np.mod(size, 2), span // 2, padding)
            extra = rng.integers(0, stride, ndim) if transposed and rule == "default" else 0
            if (
                min(reference.output_shape(box, stride, span, padding, transposed, rule == "expand", extra))
                > 0
            ):
                result["padding"] = tuple(padding.tolist())
                if np.any(extra):
                    result["output_padding"] = tuple(extra.tolist())

    if rule == "onto":
        nearby = sites[rng.integers(0, len(sites), 100)].astype(np.int64)
        nearby[:, 1:] = nearby[:, 1:] * stride if transposed else nearby[:, 1:] // stride
        nearby[:, 1:] += rng.integers(-1, 2, (100, ndim))
        result["onto"] = rng.permutation(np.unique(nearby, axis=0))
    return result


@st.composite
def channel_layouts(draw):
    """`channels=(Cin, Cout)` and `groups`: ragged and whole vectors, groups, depthwise with multipliers."""
    kind = draw(st.sampled_from(["full", "grouped", "depthwise"]))
    widths = st.sampled_from([1, 3, 8, 16, 17, 32, 50, 64, 130])
    if kind == "full":
        groups, cin, cout = 1, draw(widths), draw(widths)
    elif kind == "grouped":
        narrow = st.sampled_from([1, 2, 3, 16, 17, 50])
        groups, cin, cout = draw(st.integers(2, 4)), draw(narrow), draw(narrow)
    else:
        groups, cin, cout = draw(widths), 1, draw(st.integers(1, 3))
    return {"channels": (groups * cin, groups * cout), "groups": groups}
