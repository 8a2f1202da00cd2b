"""Small surveys and a small strided network, for the tests of tiling."""

import laspy
import numpy as np

import sparsearr as sa

CORNER = np.array([770_000.0, 6_277_000.0, 0.0])
SIZE = 0.5


def network(channels=2):
    return sa.nn.UNet(channels, 3, (4, 5, 6), blocks=1).eval()


def cloud(count=12_000, seed=0):
    """A rolling surface about the origin with a wide gap, on a quarter-voxel lattice: many are on borders."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-20, 20, (2, count))
    points = np.column_stack([x + 60 * (x > 10), y, np.sin(x / 3) + rng.uniform(-0.3, 0.3, count)])
    return np.round(points * 8) / 8, rng.integers(0, 9, (count, 2)).astype(np.float32)


def whole(fn, points, features=None, size=SIZE, **options):
    x, voxel_of_point = sa.voxelize(points, size, features, **options)
    return sa.devoxelize(fn(x), voxel_of_point)


def write_las(path, points, features, point_format=6):
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = [0.125] * 3, CORNER
    header.add_extra_dim(laspy.ExtraBytesParams("moisture", np.float32))
    header.vlrs.append(laspy.VLR("surveyor", 1, "a note", b"before"))
    las = laspy.LasData(header)
    las.xyz, (las.intensity, las.moisture) = points, features.T
    las.withheld = np.arange(len(points)) % 2
    if point_format >= 6:
        las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("surveyor", 2, "a note", b"after")])
    las.write(path, laz_backend=laspy.LazBackend.Lazrs if path.suffix == ".laz" else None)
    return path


def survey(folder):
    """Files that overlap, one of them empty, and their merged points and features."""
    points, features = cloud()
    points += CORNER
    parts = {"a.laz": slice(4000), "b.las": slice(4000, 9000), "c.laz": slice(0), "d.laz": slice(9000, None)}
    files = [
        write_las(folder / name, points[rows], features[rows], 1 if name == "b.las" else 6)
        for name, rows in parts.items()
    ]
    return files, points, features


def tiled(files, out, fn=None, **options):
    options = {"tile": (32, 32, None), "halo": network().halo, "align": 4} | options
    return sa.map_tiles(fn or network(), files, SIZE, ["intensity", "moisture"], out=out, **options)


def merged(paths):
    return np.concatenate([np.load(path) for path in paths])
