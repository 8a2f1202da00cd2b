"""The IoU and the suppression of rotated boxes."""

import numpy as np
import pytest

from sparsearr import detection
from tests.references import detection as reference
from tests.support.checks import assert_equal, assert_same_bits

F32 = np.float32
FLAT = [0, 1, 3, 4, 6]


def scattered(rng, count, span=6, centre=0):
    centres = centre + rng.uniform(0, span, (count, 3)) * [1, 1, 2 / span]
    return np.column_stack([centres, np.exp(rng.uniform(-2, 2, (count, 3))), rng.uniform(-7, 7, count)])


def on_a_lattice(rng, count):
    """Boxes that often share corners and edges, or hold each other, all turned by one odd angle."""
    turn = np.exp(0.3j) * (rng.integers(0, 4, count) + 1j * rng.integers(0, 4, count)) / 2
    headings = 0.3 + np.pi / 2 * rng.integers(-4, 5, count) + rng.choice([0, 0, 1e-7, 1e-5], count)
    return np.column_stack([turn.real, turn.imag, np.zeros(count), rng.integers(1, 4, (count, 3)), headings])


def both(device, a, b):
    return [
        device.get(f(device.put(a), device.put(b))) for f in (detection.boxes_iou_bev, detection.boxes_iou3d)
    ]


def nms(device, boxes, scores, *options):
    return device.get(detection.nms_rotated(device.put(boxes), device.put(scores), *options))


@pytest.mark.parametrize(("dtype", "tolerance"), [(F32, 2e-6), (np.float64, 1e-13)])
@pytest.mark.parametrize("layout", ["near", "far", "lattice"])
def test_iou_matches_polygon_clipping(device, layout, dtype, tolerance):
    rng = np.random.default_rng(0)
    boxes = (
        on_a_lattice(rng, 70) if layout == "lattice" else scattered(rng, 70, centre=1e5 * (layout == "far"))
    )
    a, b = boxes[:33].astype(dtype), boxes[33:].astype(dtype)
    for got, want in zip(both(device, a, b), reference.rotated_iou(a, b), strict=True):
        assert got.dtype == dtype and got.min() >= 0 and got.max() <= 1 and (want > 0.01).sum() > 30
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance)
        assert layout == "lattice" or not got[want == 0].any()


@pytest.mark.simd
def test_exact_overlaps(device):
    boxes = scattered(np.random.default_rng(0), 40, centre=3e4).astype(F32)
    for got in both(device, boxes, boxes):
        assert_equal(got.diagonal(), np.ones(40))
    others = [[0, 0, 2, 1, 0], [4, 0, 4, 2, 0], [4, 2, 4, 2, 0], [2, 0, 4, 2, 0], [0, 0, 2, 4, np.pi / 2]]
    got = detection.boxes_iou_bev(device.put(np.array([[0, 0, 0, 4, 2, 0, 0]], F32)), device.put(F32(others)))
    assert_equal(device.get(got)[0, :4], F32([0.25, 0, 0, 1 / 3]))
    assert device.get(got)[0, 4] == pytest.approx(1, abs=1e-6)


@pytest.mark.kernels
@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf, 0, -1])
def test_a_wild_or_flat_box_overlaps_nothing(device, wild):
    boxes = np.ones((8, 7), F32)
    columns = range(3, 6) if np.isfinite(wild) else range(7)
    boxes[columns, columns] = wild
    for got, used in zip(both(device, boxes, boxes), (FLAT, range(7)), strict=True):
        sound = np.array([row not in columns or row not in used for row in range(8)])
        assert_equal(got, np.outer(sound, sound))
    kept = [row for row in FLAT if row in columns]
    assert_equal(nms(device, boxes, F32(np.arange(8) == 7), 0.5), [7, *kept])


@pytest.mark.simd
@pytest.mark.parametrize(
    ("count", "threshold", "before", "after"), [(300, 0, None, None), (1100, 0.1, 1060, 400)]
)
def test_suppression_is_greedy_on_the_iou(device, count, threshold, before, after):
    rng = np.random.default_rng(0)
    boxes, scores = scattered(rng, count, 20).astype(F32), F32(rng.integers(-99, 99, count))
    scores[:3] = np.nan, np.inf, -np.inf
    iou = detection.boxes_iou_bev(boxes, boxes)
    order = np.argsort(-scores, kind="stable")[:before]
    want = reference.greedy(order, lambda kept, row: iou[kept, row] > threshold)[:after]
    assert_equal(nms(device, boxes[:, FLAT], scores, threshold, before, after), want, np.int64)


def test_limits_of_suppression(device):
    boxes, scores = F32([[0, 0, 2, 1, 0], [0, 0, 1, 1, 0], [9, 0, 1, 1, 0]]), F32([-1, -2, -3])
    for options, want in {
        (0.5,): [0, 1, 2],
        (0.49,): [0, 2],
        (-0.1,): [0],
        (0.49, 2, 10**12): [0],
        (0.5, 0): [],
        (0.5, None, 0): [],
    }.items():
        assert_equal(nms(device, boxes, scores, *options), want, np.int64)
    assert_equal(nms(device, boxes[:0], scores[:0], 0.5), [], np.int64)


def test_empty_lists_and_other_types(device):
    boxes = scattered(np.random.default_rng(0), 20).astype(np.float16)
    assert both(device, boxes[:0], boxes)[0].shape == (0, 20)
    assert both(device, boxes, boxes[:0])[1].shape == (20, 0)
    assert_same_bits(both(device, boxes, boxes)[1], both(device, F32(boxes), boxes)[1].astype(np.float16))
    assert_equal(detection.boxes_iou_bev([[0, 0, 2, 2, 0]], [[0, 0, 1, 1, 0]]), [[0.25]], np.float64)
    assert detection.nms_rotated([], [], 0.5).shape == (0,)


def test_bad_arguments_are_named():
    boxes, many = np.ones((3, 7), F32), np.zeros((2**20, 5), F32)
    for words, call in {
        "boxes_b": lambda: detection.boxes_iou3d(boxes, boxes[:, FLAT]),
        "boxes_a": lambda: detection.boxes_iou_bev(boxes[:, :6], boxes),
        "scores": lambda: detection.nms_rotated(boxes, [1, 2], 0.5),
        "pre_max_size": lambda: detection.nms_rotated(boxes, [1, 2, 3], 0.5, -1),
        "iou_threshold": lambda: detection.nms_rotated(boxes, [1, 2, 3], np.nan),
        "does not fit": lambda: detection.boxes_iou_bev(many, many),
    }.items():
        with pytest.raises(ValueError, match=words):
            call()
