"""The kernel that finds the cell of each bilinear sample. `_interface/sampling.py` has the terms."""

import numpy as np

from ..runtime.jit import In, Out, inline, kernel

# The columns of `levels`.
HEIGHT, WIDTH, FIRST, ENTRY, SLOT, STEP = range(6)


@kernel
def locate_samples(
    start: int,
    stop: int,
    columns: In,
    queries: int,
    groups: int,
    slots: int,
    locations: In,
    views: In,
    shared: bool,
    repeated: Out,
    chosen: Out,
    owners: Out,
    codes: Out,
    fractions: Out,
) -> None:
    """Fill these queries' part of `Cells.owners`, `codes` and `fractions`. The last two are flat here.

    `columns` has the level of each of a query's samples, so that they make one loop, which vectorises.
    """
    u, size, each = np.uint64, len(chosen), len(chosen) // groups
    for g in range(groups):
        chosen[g * each : (g + 1) * each] = g
    for query in range(start, stop):
        b, first = query // queries, query * size
        for g in range(groups):
            row, slot = query * groups + g, g
            if shared:  # halves round away from zero
                view = np.float64(views[row])
                slot = int(view) + int(view - int(view) >= 0.5) if -0.5 < view < slots - 0.5 else -1
                x, y = locations[3 * row], locations[3 * row + 1]
                for i in range(g * each, (g + 1) * each):
                    repeated[u(2 * i)], repeated[u(2 * i + 1)], chosen[u(i)] = x, y, slot
            owners[row] = b * slots + slot if slot >= 0 else -1
        points = repeated if shared else locations[2 * first :]
        _find_cells(columns, b, chosen, points, shared, codes[first:], fractions[2 * first :])


@inline
def _find_cells(
    columns: In, b: int, slots: In, points: In, centred: bool, codes: Out, fractions: Out
) -> None:
    """The code and fractions of each `(x, y)` in `points`. A sample that misses its map gets the code 0."""
    real, u = points.dtype.type, np.uint64
    shift = real(0 if centred else 0.5)
    for i in range(len(slots)):
        height, width, slot = columns[HEIGHT, i], columns[WIDTH, i], slots[i]
        px = points[u(2 * i)] * real(width - centred) - shift
        py = points[u(2 * i + 1)] * real(height - centred) - shift
        # No NaN or huge value may reach the conversion to integers.
        inside = (slot >= 0) & (px > real(-1)) & (px < real(width)) & (py > real(-1)) & (py < real(height))
        px, py = px if inside else real(0), py if inside else real(0)
        left, top = np.floor(px), np.floor(py)
        x, y = int(left), int(top)
        across = 5 * (u(x) < u(width)) + 10 * (x + 1 < width)
        down = 3 * (u(y) < u(height)) + 12 * (y + 1 < height)
        origin = columns[FIRST, i] + b * columns[ENTRY, i] + slot * columns[SLOT, i]
        code = 16 * (origin + (y * width + x) * columns[STEP, i]) + (across & down)
        codes[i], fractions[u(2 * i)], fractions[u(2 * i + 1)] = code if inside else 0, px - left, py - top
