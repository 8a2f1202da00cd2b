"""An endless simulated town, as an airborne laser scanner sees it.

    points, attributes = square(770_000, 6_277_000, 80)

The town is made of blocks, each seeded by its own place. So a square costs only its own area, wherever it is,
and squares that overlap hold the same points there.
"""

import numpy as np

BLOCK = 40  # metres from street to street
DENSITY = 14  # pulses on a square metre; with walls and later returns, there are about 18 points
OTHER, GROUND, LOW_VEGETATION, BUILDING = 1, 2, 3, 6  # the classes of LAS; 4 and 5 are taller vegetation


def square(x, y, side, seed=0, cars=False):
    """The points from `(x, y)` to `side` metres further, and their attributes, as `sa.read_points` gives."""
    rows = np.concatenate([block(i, j, seed, cars) for i, j in blocks(x, y, side)], axis=1)
    rows = rows[:, (x <= rows[0]) & (rows[0] < x + side) & (y <= rows[1]) & (rows[1] < y + side)]
    names = "intensity", "return_number", "number_of_returns", "classification"
    types = np.uint16, np.uint8, np.uint8, np.uint8
    return rows[:3].T.copy(), {
        name: row.astype(t) for name, row, t in zip(names, rows[3:], types, strict=True)
    }


def car_boxes(x, y, side, seed=0):
    """The cars centred in a square: `(N, 7)` x, y, z above the ground, length, width, height and heading."""
    boxes = np.concatenate([parked(i, j, seed) for i, j in blocks(x, y, side)])
    return boxes[((boxes[:, :2] >= (x, y)) & (boxes[:, :2] < (x + side, y + side))).all(axis=1)]


def blocks(x, y, side):
    """The numbers of the blocks that a square touches."""
    if not side > 0:
        raise ValueError(f"side must be positive, not {side}")
    across, along = (range(int(start // BLOCK), -int(-(start + side) // BLOCK)) for start in (x, y))
    return [(i, j) for i in across for j in along]


def block(i, j, seed, cars=False):
    """One block's `(7, N)` x, y, z, intensity, return number, number of returns and class."""
    rng = np.random.default_rng([seed, i % 2**32, j % 2**32])
    x, y = rng.uniform(0, BLOCK, (2, DENSITY * BLOCK**2))
    roof, canopy, walls = np.zeros(len(x)), np.zeros(len(x)), [np.empty((3, 0))]
    for lot in [(12, 12), (12, 28), (28, 12), (28, 28)]:
        built = rng.random() < 0.6
        if built:
            heights, wall = house(rng, x, y, lot + rng.uniform(-1, 1, 2))
            roof, walls = np.maximum(roof, heights), [*walls, wall]
        for tall in rng.random(5 if built else 10) < (0.25 if built else 0.5):
            radius, top = rng.uniform((1.8, 5), (4, 15)) if tall else rng.uniform((0.8, 0.3), (2, 2))
            u, v = lot + rng.uniform(-8, 8, 2)
            under = np.flatnonzero((abs(x - u) < radius) & (abs(y - v) < radius))
            dome = 1 - ((x[under] - u) ** 2 + (y[under] - v) ** 2) / radius**2
            crown = (top - min(1.3 * radius, 0.8 * top) * (1 - np.sqrt(abs(dome)))) * (dome > 0)
            canopy[under] = np.maximum(canopy[under], crown)
    surface = np.where(roof > 0, BUILDING, GROUND)
    for box in parked(i, j, seed) if cars else []:
        heights = car(x + BLOCK * i, y + BLOCK * j, box)
        roof, surface = np.maximum(roof, heights), np.where(heights > roof, OTHER, surface)

    # A pulse returns from up to two layers of leaves, and then perhaps from the roof or ground below them.
    first = canopy > roof
    second = first & (canopy > roof + 2) & (rng.random(len(x)) < 0.5)
    solid = ~first | (rng.random(len(x)) < 0.45)
    returns, depth = 1 * first + second + solid, (canopy - roof) * rng.uniform(0, 0.12, len(x))
    street = np.minimum(np.minimum(x, y), BLOCK - np.maximum(x, y)) < 2.5
    echoes = [  # which pulses, height, brightness, return number, class
        (first, canopy - depth, 900, 1, LOW_VEGETATION),
        (second, canopy - depth - rng.uniform(0, 0.45, len(x)) * (canopy - roof), 700, 2, LOW_VEGETATION),
        (solid, roof, np.where(street, 600, 1100), returns, surface),
    ]
    parts = [
        np.stack(np.broadcast_arrays(x, y, height, bright / returns, number, returns, label))[:, hit]
        for hit, height, bright, number, label in echoes
    ]
    parts.append(np.stack(np.broadcast_arrays(*np.hstack(walls), 700, 1, 1, BUILDING)))
    x, y, z, intensity, _, _, label = rows = np.hstack(parts)
    label += (label == LOW_VEGETATION) * np.digitize(z, [0.5, 1.5])
    intensity *= rng.lognormal(0, 0.25, len(x))
    x[:], y[:] = (
        np.floor(100 * np.clip([x, y], 0, BLOCK - 0.01) + [[100 * BLOCK * i], [100 * BLOCK * j]]) / 100
    )
    z[:] = np.round(z + terrain(x, y) + rng.normal(0, 0.03, len(x)), 2)
    return rows


def house(rng, x, y, centre):
    """The height of a gabled or flat roof above each `(x, y)`, or 0, and the `(3, N)` points of its walls."""
    length, width, eaves = rng.uniform((4, 3, 3), (6.5, 4.5, 9))
    pitch = rng.uniform(0.4, 0.9) * (rng.random() < 0.75)
    turn = np.exp(1j * (rng.integers(2) * np.pi / 2 + rng.normal(0, 0.15)))
    local = (x - centre[0] + 1j * (y - centre[1])) / turn
    inside = (abs(local.real) < length) & (abs(local.imag) < width)
    rim = np.exp(2j * np.pi * rng.random(int(24 * (length + width) * eaves)))
    rim /= np.maximum(abs(rim.real), abs(rim.imag))
    wall = complex(*centre) + (length * rim.real + 1j * width * rim.imag) * turn
    up = rng.random(len(rim)) * (eaves + pitch * width * (1 - abs(rim.imag)))
    return inside * (eaves + pitch * (width - abs(local.imag))), np.stack([wall.real, wall.imag, up])


def parked(i, j, seed):
    """The boxes of a block's cars, which stand askew in some of the five spaces along each of its streets."""
    rng = np.random.default_rng([seed, i % 2**32, j % 2**32, 1])
    street, space = np.divmod(np.flatnonzero(rng.random(20) < 0.4), 5)
    along, out = rng.uniform((-0.3, 17.5), (0.3, 18), (len(space), 2)).T
    centre = (6.2 * (space - 2) + along + 1j * out) * 1j**street + BLOCK * complex(i + 0.5, j + 0.5)
    size = rng.uniform((3.6, 1.6, 1.3), (5, 2, 1.9), (len(space), 3))
    heading = street * np.pi / 2 + rng.uniform(-0.5, 0.5, len(space))
    return np.column_stack([centre.real, centre.imag, size[:, 2] / 2, size, heading])


def car(x, y, box):
    """The height of a car above each `(x, y)`, or 0. Its bonnet and boot are lower than its cabin."""
    u, v, _, length, width, height, heading = box
    local = (x - u + 1j * (y - v)) * np.exp(-1j * heading)
    inside = (abs(local.real) < length / 2) & (abs(local.imag) < width / 2)
    return inside * height * np.clip(1.7 - 3.2 * abs(local.real / length + 0.08), 0.6, 1)


def terrain(x, y):
    return 30 + 6 * np.sin(x / 170) * np.cos(y / 230) + 0.8 * np.sin(x / 23 + y / 37)
