"""From a noisy scan of a vessel tree, in a volume too large to be dense, to its radii and a mesh.

    python examples/vessels.py [folder]

The scan is simulated, and holds only the voxels that lit up: most of each vessel, and specks all around. This
writes vessels.ply and vessels.png, and needs the extra [plot].
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sparsearr as sa
from sparsearr import ndimage as ndi

VOXEL = 2.0  # micrometres


def branches(rng, start, heading, length, radius):
    """Points that fill a curved vessel and those that fork from it, in voxels."""
    t, bend = np.linspace(0, 1, int(2 * length / radius) + 2)[:, None], rng.normal(0, 0.15, 3)
    path = start + length * (t * heading + t**2 * bend)
    cube = np.argwhere(np.ones((2 * int(radius) + 1,) * 3)) - int(radius)
    yield (path[:, None] + cube[np.linalg.norm(cube, axis=1) <= radius]).reshape(-1, 3)
    if radius > 3:
        side = np.cross(heading, rng.normal([0, 0, 1], 0.7))
        for sign in -1, 1:  # by Murray's law, the cubes of the two radii add up to their parent's
            turned = heading + bend + 0.65 * sign * side / np.linalg.norm(side)
            yield from branches(
                rng, path[-1], turned / np.linalg.norm(turned), 0.74 * length, radius / 2 ** (1 / 3)
            )


def scan(side, radius, seed=0):
    """A fifth of the vessels' voxels stay dark, and there are clumps of debris."""
    rng = np.random.default_rng(seed)
    tree = np.concatenate([*branches(rng, side * np.array([0.5, 0.02, 0.5]), np.eye(3)[1], side / 4, radius)])
    debris = rng.uniform(0, side, (side // 4, 1, 3)) + rng.normal(0, 1.2, (side // 4, 120, 3))
    x, _ = sa.voxelize(VOXEL * np.concatenate([tree, *debris]), VOXEL, spatial_shape=side)
    return x.with_features(rng.normal(1, 0.3, len(x)).astype(np.float32))[rng.random(len(x)) > 0.2]


def draw(x, depth, vertices, faces):
    figure = Figure(figsize=(13, 4.2), layout="constrained")
    sa.plot.draw(x.grid, ax=figure.add_subplot(131, title="The scan, by height"))
    radii, _ = sa.voxelize(depth.centers()[:, :2], 10 * VOXEL, depth.features, reduce="max")
    radii = sa.max_pool(radii, 3, stride=1)  # the greatest depth across a vessel is its radius
    sa.plot.draw(radii, ax=figure.add_subplot(132, title="Radius, µm"))
    close_up = figure.add_subplot(133, projection="3d", elev=55, azim=-80)
    near = faces[vertices[faces[:, 0], 0] < np.quantile(vertices[:, 0], 0.183)]
    used, corners = np.unique(near, return_inverse=True)
    close_up.plot_trisurf(*vertices[used].T, triangles=corners, color="firebrick", antialiased=False)
    close_up.set(aspect="equal", xticks=[], yticks=[], zticks=[], title="The mesh, at the left")
    return figure


def main(folder=".", side=2048, radius=10):
    x = scan(side, radius)
    print(f"{len(x):,} voxels are lit, in a volume that would take {4e-9 * side**3:,.1f} GB")

    smooth = ndi.gaussian_filter(x, 1.0, truncate=3)
    mask = ndi.binary_closing(smooth > 0.35)
    print(f"the threshold leaves {ndi.label(mask)[1]:,} objects")
    mask = ndi.remove_small_objects(mask, 500)

    depth = ndi.distance_transform_edt(mask, mask.voxel_size)
    table = ndi.regionprops(ndi.label(mask)[0], depth)
    for label, area, widest in zip(table["label"], table["area"], table["intensity_max"], strict=True):
        print(f"vessel tree {label}: {area * VOXEL**3:,.0f} cubic micrometres, greatest radius {widest:.1f}")

    vertices, faces = ndi.isosurface(ndi.gaussian_filter(mask.astype(np.float32), 0.8, truncate=3), 0.5)
    sa.write_mesh(Path(folder, "vessels.ply"), vertices, faces)
    draw(x, depth, vertices, faces).savefig(Path(folder, "vessels.png"), dpi=90)
    print(f"wrote vessels.ply, of {len(faces):,} triangles, and vessels.png")
    return table


if __name__ == "__main__":
    main(*sys.argv[1:2])
