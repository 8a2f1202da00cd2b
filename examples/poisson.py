"""Slow flow through a thin pipe that crosses a huge volume: smooth a field, then solve a Poisson problem.

    python examples/poisson.py [side]

The speed along a pipe obeys `-laplacian(u) = f`. For `f = 1` it is `(radius**2 - r**2) / 4` at a distance `r`
from the axis. Here `f` is measured with noise, and the pipe runs between opposite corners of a cube.
"""

import sys

import numpy as np
from scipy.sparse.linalg import cg

import sparsearr as sa


def pipe(side, radius):
    """The sites within `radius` of the cube's diagonal, and the exact speed at each."""
    a, b = np.mgrid[-2 * radius : 2 * radius + 1, -2 * radius : 2 * radius + 1].reshape(2, -1)
    speed = (radius**2 - (a**2 + b**2 - (a + b) ** 2 / 3)) / 4
    section = np.column_stack([a, b, np.zeros_like(a)])[speed >= 0]
    coords = (section + np.arange(side)[:, None, None]).reshape(-1, 3)
    inside = ((coords >= 0) & (coords < side)).all(axis=1)
    return sa.Grid(coords[inside], spatial_shape=(side,) * 3), np.tile(speed[speed >= 0], side)[inside]


def smooth(x):
    """A binomial blur. Dividing by the blur of ones keeps absent sites from dimming the edge."""
    kernel = np.einsum("i,j,k", *[[1.0, 2.0, 1.0]] * 3)
    return sa.correlate(x, kernel) / sa.correlate(x.with_features(np.ones(len(x))), kernel)


def solve(f, wall):
    """The `u` with `-laplacian(u) = f`, which equals `wall` at the sites that lack a neighbour."""
    taps = sa.cross_taps(3, ndim=3)
    matrix = sa.kernel_map(f.grid, taps=taps).to_scipy(np.where(taps.any(axis=1), -1.0, 6.0))
    inner = np.diff(matrix.indptr) == len(taps)
    u = np.where(inner, 0.0, wall)
    u[inner], failed = cg(matrix[inner][:, inner], (f.features[:, 0] - matrix @ u)[inner], rtol=1e-10)
    if failed:
        raise RuntimeError("the solver did not converge")
    return u


def main(side=4096, radius=6, noise=0.5):
    grid, exact = pipe(side, radius)
    print(f"{len(grid):,} sites take {exact.nbytes / 1e6:,.1f} MB, and the cube {8e-9 * side**3:,.1f} GB")

    measured = sa.SparseTensor(grid, np.random.default_rng(0).normal(1, noise, len(grid)))
    f = smooth(measured)
    print(f"smoothing cuts the noise from {measured.features.std():.3f} to {f.features.std():.3f}")

    error = np.linalg.norm(solve(f, exact) - exact) / np.linalg.norm(exact)
    print(f"the solution is within {error:.2%} of the exact one")
    return error


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
