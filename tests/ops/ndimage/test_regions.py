"""`label` beside SciPy's, and `remove_small_objects` and `regionprops` beside scikit-image's."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import measure, morphology

import sparsearr as sa
from tests.support.checks import assert_close, assert_equal
from tests.support.inputs import INT32_MAX

from .volumes import SHAPES, blobs, each, places, sparse


@pytest.mark.kernels
@pytest.mark.parametrize("shape", SHAPES)
def test_label_agrees_with_scipy(device, shape):
    rng, ndim = np.random.default_rng(0), len(shape)
    some = [rng.random((3,) * ndim) < 0.6 / ndim for _ in range(round(20 * device.effort))]
    for structure in None, np.ones((3,) * ndim), np.zeros((3,) * ndim), *(s | np.flip(s) for s in some):
        volume = rng.choice([0, 0, 0, -1, np.nan], (2, *shape, 1))
        x = sparse(device, rng, volume)
        labels, count = sa.ndimage.label(x, device.put(structure))
        (first, n), (second, m) = (ndimage.label(entry[..., 0] != 0, structure) for entry in volume)
        want = np.array([first, np.where(second, second + n, 0)])
        assert_equal(device.get(labels.features), want[..., None][places(device, x)], np.int32)
        assert labels.grid is x.grid and type(count) is int and count == n + m


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [bool, np.float32, np.uint8, np.int64])
def test_remove_small_objects_agrees_with_scikit_image(device, shape, dtype):
    rng, labelled = np.random.default_rng(0), np.dtype(dtype).kind in "iu"
    volume = rng.random((2, *shape, 1)) < 0.6 / len(shape)
    volume = (volume * rng.integers(1, 10, volume.shape)).astype(dtype)
    x = sparse(device, rng, volume)
    for min_size, connectivity in (1, 1), (3, 1), (4, len(shape)):
        given = volume if labelled else volume != 0
        kept = each(morphology.remove_small_objects, given, max_size=min_size - 1, connectivity=connectivity)
        rows = kept[places(device, x)][:, 0] != 0
        y = sa.ndimage.remove_small_objects(x, min_size, connectivity)
        assert_equal(device.sites(y), device.sites(x)[rows])
        assert_equal(device.get(y.features), device.get(x.features)[rows], dtype)


def test_a_mask_of_integers_gets_a_warning(device):
    x = device.tensor([[0], [1], [5]], np.uint8([255, 255, 255]))
    with pytest.warns(RuntimeWarning, match="x != 0") as caught:
        assert len(sa.ndimage.remove_small_objects(x, 2)) == 3
    assert caught[0].filename == __file__
    assert (
        len(sa.ndimage.remove_small_objects(sa.ndimage.remove_small_objects(x != 0, 2).astype(int), 2)) == 2
    )


@pytest.mark.parametrize("shape", SHAPES[1:3])
@pytest.mark.parametrize("channels", [1, 3])
def test_regionprops_agrees_with_scikit_image(device, shape, channels):
    rng = np.random.default_rng(0)
    volume = blobs(rng, shape) * rng.choice([2, 3, 7, 900], (2, *shape, 1))
    values = blobs(rng, shape, share=0.8) * rng.standard_normal((2, *shape, channels))
    images = values[..., 0] if channels == 1 else values
    regions = [(b, r) for b in range(2) for r in measure.regionprops(volume[b, ..., 0], images[b])]
    labels = sparse(device, rng, volume)
    for intensity in sparse(device, rng, values), device.put(values[places(device, labels)]):
        table = {key: device.get(value) for key, value in sa.ndimage.regionprops(labels, intensity).items()}
        assert_equal(table.pop("batch"), [b for b, _ in regions])
        assert_close(table.pop("intensity_sum"), [r.intensity_mean * r.area for _, r in regions], np.float64)
        for key in "label", "area", "bbox":
            assert_equal(table.pop(key), [r[key] for _, r in regions], np.int64)
        for key in "centroid", "intensity_mean", "intensity_min", "intensity_max":
            assert_close(table.pop(key), [r[key] for _, r in regions], np.float64)
        assert not table


def test_regionprops_at_the_ends_of_its_types(device):
    labels = device.tensor([[INT32_MAX], [-3], [0], [1]], np.uint64([2**64 - 1, 2**64 - 1, 5, 5]))
    table = sa.ndimage.regionprops(labels, device.put(np.uint8([200, 200, 1, 2])))
    assert {key: device.get(table[key]).tolist() for key in ("label", "bbox", "intensity_sum")} == {
        "label": [5, 2**64 - 1],
        "bbox": [[0, 2], [-3, 2**31]],
        "intensity_sum": [3, 400],
    }
    table = sa.ndimage.regionprops(labels, device.put(np.float16([6e4, 6e4, 1, np.nan])))
    assert_equal(device.get(table["intensity_sum"]), [np.nan, 12e4])


@pytest.mark.parametrize("rows", [0, 1])
def test_no_foreground(device, rows):
    x = device.tensor(np.zeros((rows, 2), int), np.zeros(rows))
    labels, count = sa.ndimage.label(x)
    assert_equal(device.get(labels.features), np.zeros((rows, 1)), np.int32)
    assert count == 0
    assert len(sa.ndimage.remove_small_objects(x, 0)) == len(sa.ndimage.remove_small_objects(labels, 0)) == 0
    table = sa.ndimage.regionprops(labels, x)
    assert [table[key].shape for key in ("area", "bbox", "intensity_max")] == [(0,), (0, 4), (0,)]


def test_bad_arguments():
    x = sa.SparseTensor([[0, 0]], [1])
    for error, message, call in [
        (ValueError, "one channel, not 2", lambda: sa.ndimage.label(x.with_features([[1, 2]]))),
        (ValueError, r"shape \(3, 3\)", lambda: sa.ndimage.label(x, np.ones((5, 5)))),
        (ValueError, "symmetric", lambda: sa.ndimage.label(x, np.tri(3))),
        (ValueError, "min_size", lambda: sa.ndimage.remove_small_objects(x, -1)),
        (ValueError, "negative", lambda: sa.ndimage.remove_small_objects(-x, 1)),
        (ValueError, "negative", lambda: sa.ndimage.regionprops(-x)),
        (TypeError, "sa.ndimage.label", lambda: sa.ndimage.regionprops(x > 0)),
        (ValueError, "intensity has 2 rows", lambda: sa.ndimage.regionprops(x, [1, 2])),
    ]:
        with pytest.raises(error, match=message):
            call()
