"""One simulated sweep of a car's LiDAR along a street.

The sensor and the scene are set so that, in 0.1 m voxels, the sweep has about as many points, sites and
neighbours as a real one. The street runs along x, z = 0 is the ground under the sensor, and lengths are
in metres.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

CLASSES = ("ground", "wall", "car", "tree")
_GROUND, _WALL, _CAR, _TREE = range(len(CLASSES))

_SENSOR = np.array([0.0, 0.0, 2.1])
_BEAMS = 64
_RANGE = 75.0
_RANGE_NOISE = 0.035
_CEILING = 5.0
_SLOPE = np.array([0.006, 0.01])  # of the whole scene, so that the ground does not follow one plane of voxels
_FOLIAGE_DEPTH = 0.7  # how far a ray gets into a crown, on average


class _Solid(NamedTuple):
    """A box or, as foliage, the ellipsoid inside it. `half` is half of its size on each axis."""

    label: int
    centre: tuple[float, float, float]
    half: tuple[float, float, float]
    foliage: bool = False


def simulate(seed: int = 0, *, azimuths: int = 3380) -> tuple[np.ndarray, np.ndarray]:
    """`(N, 3)` float32 points, and for each its index in `CLASSES`. A beam fires `azimuths` rays a turn."""
    rng = np.random.default_rng(seed)
    solids = list(_scene(rng))
    azimuth = np.linspace(-np.pi, np.pi, azimuths, endpoint=False)
    rays = _rays(azimuth)

    distance = np.where(rays[..., 2] < 0, -_SENSOR[2] / rays[..., 2], np.inf)
    labels = np.full(distance.shape, _GROUND, np.int32)
    for solid in solids:
        # In units of the solid's half size it is the unit cube or the unit sphere.
        start = (_SENSOR - solid.centre) / solid.half
        facing = _facing(azimuth, solid)
        steps = rays[facing] / solid.half
        hit = _enter_foliage(start, steps, rng) if solid.foliage else _enter_cube(start, steps)
        labels[facing] = np.where(hit < distance[facing], solid.label, labels[facing])
        distance[facing] = np.minimum(hit, distance[facing])

    distance += rng.normal(0, _RANGE_NOISE, distance.shape)
    returned = (distance < _RANGE) & (_SENSOR[2] + distance * rays[..., 2] < _CEILING)
    points = _SENSOR + distance[returned, None] * rays[returned]
    points[:, 2] += points[:, :2] @ _SLOPE
    return points.astype(np.float32), labels[returned]


def _rays(azimuth: np.ndarray) -> np.ndarray:
    """Unit vectors, `(azimuths, beams, 3)`. As in real sensors, the beams crowd near the horizon."""
    down = np.linspace(0, 1, _BEAMS)
    elevation = np.radians(3.0 - 8.0 * down - 13.0 * down**3)
    x, y = np.outer(np.cos(azimuth), np.cos(elevation)), np.outer(np.sin(azimuth), np.cos(elevation))
    return np.stack([x, y, np.broadcast_to(np.sin(elevation), x.shape)], axis=-1)


def _scene(rng: np.random.Generator) -> Iterator[_Solid]:
    """Each side of the street has a row of cars, rows of trees and hedges, and houses behind them."""

    def along(spacing: float) -> np.ndarray:
        slots = np.arange(-_RANGE, _RANGE, spacing)
        return slots + rng.uniform(0, 0.3 * spacing, len(slots))

    for side, setback in ((-1, 20.0), (1, 28.0)):
        for x in along(19.0):
            yield _Solid(_WALL, (x, side * (setback + 5 + rng.uniform(0, 5)), 4.0), (6.5, 5.0, 4.0))
        for x in along(12.0):
            y = side * rng.uniform(6.0, 7.0)
            yield _Solid(_CAR, (x, y, 0.6), (2.2, 0.9, 0.35))
            yield _Solid(_CAR, (x - 0.2, y, 1.2), (1.2, 0.8, 0.25))
        for x in along(7.0):
            y, radius = side * rng.uniform(10.0, setback - 2), rng.uniform(1.2, 2.2)
            yield _Solid(_TREE, (x, y, 1.2), (0.15, 0.15, 1.2))
            yield _Solid(_TREE, (x, y, 1.8 + radius), (radius, radius, radius), foliage=True)
        for x in along(7.0):
            y = side * (setback - rng.uniform(1.0, 4.0))
            yield _Solid(_TREE, (x, y, 0.5), (rng.uniform(1.0, 2.5), 1.0, 1.0), foliage=True)


def _facing(azimuth: np.ndarray, solid: _Solid) -> np.ndarray:
    """The azimuths whose rays pass through the circle around a solid's footprint."""
    x, y = solid.centre[:2] - _SENSOR[:2]
    radius = np.hypot(*solid.half[:2])
    ahead = x * np.cos(azimuth) + y * np.sin(azimuth)
    aside = x * np.sin(azimuth) - y * np.cos(azimuth)
    return np.flatnonzero((np.abs(aside) <= radius) & (ahead >= -radius))


def _enter_cube(start: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The `t > 0` at which `start + t * steps` enters the cube from -1 to 1, or infinity."""
    with np.errstate(divide="ignore"):  # a ray along a face never crosses it
        low, high = (-1 - start) / steps, (1 - start) / steps
    enter, leave = np.minimum(low, high).max(axis=-1), np.maximum(low, high).min(axis=-1)
    return np.where((enter > 0) & (enter < leave), enter, np.inf)


def _enter_foliage(start: np.ndarray, steps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The `t > 0` at which a leaf inside the unit sphere stops `start + t * steps`, or infinity."""
    square = (steps * steps).sum(axis=-1)
    middle = -(steps * start).sum(axis=-1) / square
    half_chord = np.sqrt(np.maximum(middle**2 - (start @ start - 1) / square, 0))
    stop = middle - half_chord + rng.exponential(_FOLIAGE_DEPTH, middle.shape)
    return np.where((stop > 0) & (stop < middle + half_chord), stop, np.inf)
