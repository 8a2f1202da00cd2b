"""From an airborne laser survey to its outliers, normals, ground model and canopy height.

    python examples/survey.py [tile.laz]

Without a file it uses a simulated town. Lengths are in metres. It needs the extras [io] and [plot].
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import scenes
from matplotlib.figure import Figure

import sparsearr as sa

CELL = 1.0
WIDEST_ROOF = 25  # in cells
ROUGH = 0.08  # the spread about the local plane that tells leaves from roofs


def simulate(side=120):
    """The town, and a hundred false returns from above and below it."""
    points, _ = scenes.square(770_000, 6_277_000, side)
    rng = np.random.default_rng(0)
    false = rng.choice(points, 100)
    false[:, 2] += rng.choice([-1, 1], 100) * rng.uniform(20, 50, 100)
    return np.concatenate([points, false])


def find_outliers(points):
    """The points whose neighbours are far more distant than is usual."""
    spacing = sa.spatial.knn(points, 8)[1].mean(axis=1)
    return spacing > 8 * np.median(spacing)


def ground_model(points):
    """The height of the bare earth in each cell that has a point."""
    lowest, _ = sa.voxelize(points[:, :2], CELL, points[:, 2], reduce="min")
    # An opening takes off what is narrower than its window. Cells that it hardly lowers are ground.
    opened = sa.max_pool(-sa.max_pool(-lowest, WIDEST_ROOF, stride=1), WIDEST_ROOF, stride=1)
    bare = sa.prune(lowest, (lowest - opened).features[:, 0] < 1)
    # Under roofs and crowns, weigh the nearest ground by its inverse squared distance.
    rows, distances = sa.spatial.knn(bare.centers(), 12, lowest.centers())
    weights = 1 / (distances**2 + 1e-6)
    return lowest.with_features(np.average(bare.features[rows, 0], axis=1, weights=weights))


def canopy_height(points, roughness, ground):
    """The height of the tallest foliage above the ground in each of its cells, or NaN."""
    heights = points[:, 2] - sa.interpolate(ground, ground.to_lattice(points[:, :2]), normalize=True)[:, 0]
    # Ridges and eaves are rough too, so most of a point's neighbours must agree.
    rows, _ = sa.spatial.knn(points, 48)
    foliage = ((roughness > ROUGH)[rows].mean(axis=1) > 0.8) & (heights > 1)
    tops, _ = sa.voxelize(points[foliage, :2], CELL, heights[foliage], reduce="max")
    return sa.reindex(tops, ground, fill=np.nan)


def draw(points, outliers, normals, ground, canopy):
    figure = Figure(figsize=(10, 8.5), layout="constrained")
    (side, above), (earth, trees) = figure.subplots(2, 2)
    corner = ground.coords.min(axis=0) * CELL
    (x, y), z = (points[:, :2] - corner).T, points[:, 2]
    side.plot(x[~outliers], z[~outliers], ",", color="0.5")
    side.plot(x[outliers], z[outliers], "r.")
    side.set(title="Outliers, from the south", ylabel="m")
    order = np.argsort(z[~outliers])
    shades = (normals[order] + 1).clip(0, 2) / 2
    above.scatter(x[~outliers][order], y[~outliers][order], 6e5 / len(order), shades, linewidths=0)
    above.set(title="Normals, as red, green and blue", aspect="equal", xmargin=0, ymargin=0)
    for axes, raster, title, colors in (
        (earth, ground, "Ground", "copper"),
        (trees, canopy, "Canopy height", "YlGn"),
    ):
        cells = raster.coords - raster.coords.min(axis=0)
        image = np.full(cells.max(axis=0) + 1, np.nan)
        image[tuple(cells.T)] = raster.features[:, 0]
        extent = 0, CELL * image.shape[0], 0, CELL * image.shape[1]
        figure.colorbar(axes.imshow(image.T, colors, origin="lower", extent=extent), label="m", shrink=0.8)
        axes.set_title(title)
    return figure


def run(file, out):
    points = simulate() if file is None else sa.read_points(file)[0]
    if len(points) < 100:
        raise ValueError(f"{file} has only {len(points)} points")
    outliers = find_outliers(points)
    kept = points[~outliers]
    values, vectors = sa.spatial.local_pca(kept, k=16)
    ground = ground_model(kept)
    canopy = canopy_height(kept, np.sqrt(values[:, 0]), ground)

    out.parent.mkdir(parents=True, exist_ok=True)
    draw(points, outliers, vectors[..., 0], ground, canopy).savefig(out, dpi=90)
    tops = canopy.features[np.isfinite(canopy.features)]
    print(f"{len(points):,} points, of which {outliers.sum():,} are outliers")
    print(f"Ground from {ground.features.min():.1f} to {ground.features.max():.1f} m")
    print(f"Canopy over {len(tops) / len(ground):.0%} of it, up to {tops.max(initial=0):.1f} m. Drew {out}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path, nargs="?", help="a LAS or LAZ file (default: a simulated town)")
    parser.add_argument(
        "--out", type=Path, default="build/survey.png", help="the picture (default: %(default)s)"
    )
    try:
        run(**vars(parser.parse_args(arguments)))
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
