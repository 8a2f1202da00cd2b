"""`Grid`."""

import ctypes
import pickle

import numpy as np
import pytest

import sparsearr as sa
from tests.support.checks import assert_equal
from tests.support.inputs import INT32_MAX, INT32_MIN, grid_on, random_sites


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_defaults(device, dtype):
    grid = device.grid(np.array([[5, 1], [0, 2], [3, 3]], dtype))
    assert_equal(device.get(grid.coords), [[5, 1], [0, 2], [3, 3]], np.int32)
    assert_equal(device.get(grid.batch), [0, 0, 0], np.int32)
    assert (len(grid), grid.ndim, grid.batch_size, grid.spatial_shape) == (3, 2, 1, None)
    assert grid.device == device.label
    assert_equal(grid.voxel_size, [1, 1], np.float64)
    assert_equal(grid.origin, [0, 0], np.float64)


def test_batch_size_defaults_to_the_largest_id_plus_one(device):
    assert device.grid([[0], [0]], [7, 2]).batch_size == 8
    assert device.grid(np.empty((0, 2), int), np.empty(0, int)).batch_size == 1


@pytest.mark.kernels
@pytest.mark.parametrize("rows", [0, 150, 1500])
def test_lookup(device, rows):
    rng = np.random.default_rng(0)
    sites, queries = [random_sites(rng, n, (40, 40), 2, low=-9) for n in (rows, 1200)]
    row_of = {tuple(site): row for row, site in enumerate(sites.tolist())}
    got = grid_on(device, sites).lookup(device.put(queries[:, 1:]), device.put(queries[:, 0]))
    assert device.get(got).tolist() == [row_of.get(tuple(query), -1) for query in queries.tolist()]


def test_lookup_does_not_wrap(device):
    grid = device.grid([[INT32_MIN], [INT32_MAX], [1]])
    queries = [[INT32_MAX], [INT32_MAX + 1], [INT32_MIN - 1], [2**32 + 1], [INT32_MIN]]
    assert_equal(device.get(grid.lookup(device.put(queries))), [1, -1, -1, -1, 0])


def test_positions_in_space(device):
    grid = device.grid([[0, 0], [-1, 3]], voxel_size=(0.5, 2), origin=(10, -1))
    assert_equal(device.get(grid.centers()), [[10.25, 0], [9.75, 6]], np.float64)
    assert_equal(device.get(grid.to_lattice(grid.centers())), [[0, 0], [-1, 3]])


def test_replace(device):
    grid = device.grid([[0, 4], [2, 1]], [0, 1], voxel_size=0.5)
    other = grid.replace(spatial_shape=(3, 5), origin=1, batch_size=4)
    assert (other.spatial_shape, other.batch_size, other.origin[0], other.voxel_size[0]) == (
        (3, 5),
        4,
        1,
        0.5,
    )
    assert (grid.spatial_shape, grid.batch_size, grid.origin[0]) == (None, 2, 0)
    assert other.replace(spatial_shape=None).spatial_shape is None
    assert_equal(device.sites(other), device.sites(grid))
    for name, value in [("spatial_shape", (3, 4)), ("batch_size", 1)]:
        with pytest.raises(ValueError, match=name):
            grid.replace(**{name: value})


@pytest.mark.parametrize("name", ["coords", "batch", "spatial_shape", "batch_size", "voxel_size", "origin"])
def test_attributes_cannot_be_set(device, name):
    with pytest.raises(AttributeError):
        setattr(device.grid([[0]]), name, 1)


def test_grids_pickle_without_their_caches(device):
    sites = random_sites(np.random.default_rng(0), 200, (15, 15), 2)
    grid = grid_on(device, sites, spatial_shape=(15, 16), batch_size=3, voxel_size=0.1, origin=2)
    fresh = pickle.dumps(grid)
    table = device.get(sa.kernel_map(grid, 3, stride=2).neighbors())
    assert len(pickle.dumps(grid)) == len(fresh)
    copy = pickle.loads(pickle.dumps(grid))
    assert (copy.spatial_shape, copy.batch_size, copy.voxel_size[1], copy.origin[1]) == ((15, 16), 3, 0.1, 2)
    assert_equal(device.sites(copy), sites)
    assert_equal(device.get(sa.kernel_map(copy, 3, stride=2).neighbors()), table)


@pytest.mark.parametrize(
    ("coords", "batch", "options", "word"),
    [
        ([[0.5, 1]], None, {}, "integer"),
        ([[True, False]], None, {}, "integer"),
        ([1, 2], None, {}, "coords"),
        (np.zeros((1, 0), int), None, {}, "axes"),
        (np.zeros((1, 17), int), None, {}, "axes"),
        ([[INT32_MAX + 1]], None, {}, "int32"),
        ([[INT32_MIN - 1]], None, {}, "int32"),
        (np.array([[2**64 - 1]], np.uint64), None, {}, "int32"),
        ([[1, 2], [3, 4], [1, 2]], None, {}, "duplicate|distinct|repeat"),
        ([[1], [2]], [0], {}, "batch"),
        ([[1]], [-1], {}, "batch"),
        ([[1]], [0.5], {}, "batch"),
        ([[1]], [2**32], {}, "batch"),
        ([[1]], [2], {"batch_size": 2}, "batch_size"),
        ([[1]], None, {"batch_size": 0}, "batch_size"),
        ([[1, 4]], None, {"spatial_shape": (4, 4)}, "spatial_shape"),
        ([[-1, 0]], None, {"spatial_shape": (4, 4)}, "spatial_shape"),
        ([[1, 1]], None, {"spatial_shape": (4, 4, 4)}, "spatial_shape"),
        ([[1]], None, {"voxel_size": 0}, "voxel_size"),
        ([[1]], None, {"voxel_size": np.nan}, "voxel_size"),
        ([[1]], None, {"voxel_size": (1, 1)}, "voxel_size"),
        ([[1]], None, {"origin": np.inf}, "origin"),
    ],
)
def test_bad_grids(device, coords, batch, options, word):
    with pytest.raises((ValueError, TypeError), match=word):
        device.grid(coords, batch, **options)


def test_bad_queries(device):
    grid = device.grid([[1, 2]])
    for coords, batch in [([[1, 2, 3]], None), ([[1.5, 2]], None), ([[1, 2]], [0, 0])]:
        with pytest.raises((ValueError, TypeError), match=r"coords|batch"):
            grid.lookup(device.put(coords), device.put(batch))


@pytest.mark.parametrize("row", [0, 2047, 4999])
def test_one_stray_site_among_many_is_seen(device, row):
    coords = np.column_stack([np.arange(5000), np.zeros(5000, int)])
    for value in (-1, 3):
        coords[row, 1] = value
        with pytest.raises(ValueError, match="spatial_shape"):
            device.grid(coords, spatial_shape=(5000, 3))


def test_a_derived_grid_keeps_a_batch_entry_that_lost_its_sites(device):
    x = device.tensor([[0], [1]], [1.0, 2.0], [0, 1])
    y = sa.conv(x, device.put(np.ones((1, 1, 1))), stride=2, expand=True)
    assert_equal(device.sites(y), [[0, 0]])
    assert y.grid.replace(batch_size=None).batch_size == 2


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("name", ["coords", "batch"])
def test_reading_the_sites_again_copies_nothing_and_cannot_change_them(name, rows):
    grid = sa.Grid(np.arange(2 * rows).reshape(rows, 2))
    first, again = getattr(grid, name), getattr(grid, name)
    assert first.ctypes.data == again.ctypes.data and first.dtype == np.int32 and first.flags.c_contiguous
    with pytest.raises(ValueError, match="WRITEABLE"):
        first.flags.writeable = True


def test_coordinates_that_a_framework_changes_in_place_are_read_again():
    coords = np.arange(20_000).reshape(-1, 2)
    grid = sa.Grid(coords)
    exported = np.ctypeslib.as_array(grid.coords.ctypes.data_as(ctypes.POINTER(ctypes.c_int32)), coords.shape)
    exported[:, 1] += 1
    assert_equal(grid.coords, coords)
    assert_equal(grid.lookup(coords), np.arange(len(coords)))
