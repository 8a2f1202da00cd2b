"""Image processing on tubes that fill 1% of 256^3, beside `scipy.ndimage` on the dense volume.

Each of our calls gets a grid that remembers only the order of its sites. Growth is from those tubes to ten
copies of them side by side, measured as in the suite `scale`.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage

import sparsearr as sa

from ..harness import Growth, Options, Row, check, compare, threads
from .scale import COPIES, grown

SIDE, SHARE, RADIUS = 256, 0.01, 3
SCIPY, TARGET = "SciPy", 3.0
_BOX = np.ones((3, 3, 3), bool)
# A row's name, the function's, its arguments, and whether it takes the field or its mask.
CALLS = [
    ("gaussian_filter, sigma 1", "gaussian_filter", (1.0,), True),
    ("gaussian_filter, sigma 2", "gaussian_filter", (2.0,), True),
    ("binary_dilation", "binary_dilation", (), False),
    ("binary_erosion", "binary_erosion", (), False),
    ("binary_opening", "binary_opening", (), False),
    ("binary_closing", "binary_closing", (), False),
    ("binary_closing, 3x3x3", "binary_closing", (_BOX,), False),
    ("distance_transform_edt", "distance_transform_edt", (), False),
    ("label", "label", (), False),
    ("label, 3x3x3", "label", (_BOX,), False),
]


@functools.cache
def tubes() -> np.ndarray:
    """A float32 volume of curved tubes in all directions, which keep off its border."""
    rng, volume = np.random.default_rng(0), np.zeros((SIDE,) * 3, np.float32)
    cube = np.argwhere(np.ones((2 * RADIUS + 1,) * 3)) - RADIUS
    ball, t = cube[np.linalg.norm(cube, axis=1) <= RADIUS], np.linspace(0, 1, 2 * SIDE)[:, None]
    while np.count_nonzero(volume) < SHARE * volume.size:
        a, b, c = rng.uniform(RADIUS + 1, SIDE - RADIUS - 1, (3, 3))
        path = ((1 - t) ** 2 * a + 2 * t * (1 - t) * b + t**2 * c).astype(int)
        volume[tuple((path[:, None] + ball).reshape(-1, 3).T)] = rng.uniform(0.5, 1.5)
    return volume


def _afresh(function: Callable[..., object], x: sa.SparseTensor, *args: object) -> Callable[[], object]:
    return lambda: function(sa.SparseTensor(x.grid.replace(), x.features), *args)


def _first(result):
    return result[0] if isinstance(result, tuple) else result


def beside_scipy(options: Options) -> Iterator[Row]:
    options = replace(options.one_thread, rounds=min(options.rounds, 3))  # SciPy takes seconds
    for row, name, args, on_field in CALLS:
        volume = tubes() if on_field else tubes() != 0
        ours = _afresh(getattr(sa.ndimage, name), sa.from_dense(volume, ndim=3), *args)
        mode = {"mode": "constant"} if on_field else {}
        theirs = functools.partial(getattr(ndimage, name), volume, *args, **mode)
        check(row, _first(ours()).todense()[0, ..., 0], _first(theirs()), 1e-6 if on_field else 0)
        yield from compare(row, options, ours, {SCIPY: theirs}, targets={SCIPY: TARGET})


def growth(options: Options) -> Iterator[Growth]:
    coords, values = np.argwhere(tubes()), tubes()[tubes() != 0]
    fields = [
        sa.SparseTensor(
            np.concatenate([coords + np.array([2 * SIDE * i, 0, 0]) for i in range(n)]), np.tile(values, n)
        )
        for n in (1, COPIES)
    ]
    masks = [x != 0 for x in fields]
    others = [
        ("remove_small_objects", "remove_small_objects", (100,), False),
        ("isosurface", "isosurface", (0.25,), True),
    ]
    with threads(1):
        for row, name, args, on_field in [CALLS[0], *CALLS[2:], *others]:
            calls = [_afresh(getattr(sa.ndimage, name), x, *args) for x in (fields if on_field else masks)]
            yield grown(row, *calls, options)
        labels = [sa.ndimage.label(x)[0] for x in masks]
        calls = [_afresh(sa.ndimage.regionprops, a, x.features) for a, x in zip(labels, fields, strict=True)]
        yield grown("regionprops", *calls, options)


PARTS = [beside_scipy, growth]
