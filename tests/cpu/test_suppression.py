"""Far boxes do not spoil the tree that keeps suppression from trying every pair."""

import numpy as np
import pytest

from sparsearr import detection
from sparsearr.cpu import suppression
from tests.references import detection as reference
from tests.support.checks import assert_equal

COUNT = 1024
SHIFTS = {
    "one far box": np.arange(COUNT) == 0,
    "two clusters": np.arange(COUNT) % 2,
    "every scale": np.where(np.arange(COUNT) < 20, 8.0 ** (np.arange(COUNT) % 20), 0),
}


def scene(shift):
    corners = np.random.default_rng(0).integers(0, 100, (COUNT, 2)) + 1e6 * np.reshape(shift, (-1, 1))
    return np.concatenate([corners, corners * (1 + 1e-9) + 6], axis=1)


def typical_leaf_size(boxes):
    place, member, cells, spare = np.empty((4, COUNT + 1), np.int64)
    with np.errstate(all="ignore"):
        count = suppression._sort_on_curve(boxes, place, member, cells, spare, np.empty((COUNT, 2), np.int64))
    assert_equal(member[place[:count]], np.arange(COUNT))
    return np.median(np.ptp(boxes[member[:count], :2].reshape(-1, 16, 2), axis=1).sum(axis=1))


@pytest.mark.parametrize("shift", SHIFTS.values(), ids=SHIFTS)
def test_leaves_stay_compact(shift):
    assert typical_leaf_size(scene(shift)) < 2 * typical_leaf_size(scene(0))


@pytest.mark.parametrize("shift", SHIFTS.values(), ids=SHIFTS)
@pytest.mark.parametrize("copies", [0, 100])
def test_the_result_is_the_references(shift, copies):
    scores = np.random.default_rng(1).random((COUNT, 1))
    data = np.concatenate([0 * scores, scores, scene(shift)], axis=1).astype(np.float32)
    data[COUNT - copies :, 2:] = 50, 50, 56, 56  # a cell that no grid can divide
    got = detection.non_max_suppression(data[None], [COUNT], iou_threshold=0.25)
    assert_equal(got[0], reference.nms(data, COUNT, 0.25))
