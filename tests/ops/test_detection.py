"""Upright boxes: suppression, anchors, decoding and proposals."""

import numpy as np
import pytest

from sparsearr import detection
from tests import emulator
from tests.references import detection as reference
from tests.support import operator_cases
from tests.support.checks import assert_close, assert_equal, assert_same_bits
from tests.support.devices import Emulated
from tests.support.inputs import BFLOAT16

F32 = np.float32
WILD = [np.nan, np.inf, -np.inf]
RPN = {
    "scales": (1, 2),
    "ratios": (0.5, 1),
    "feature_stride": 8,
    "threshold": 0.5,
    "rpn_pre_nms_top_n": 90,
    "rpn_post_nms_top_n": 70,
    "rpn_min_size": 4,
    "iou_loss": False,
}
RPN_SIZES = np.array([[11, 6], [22, 12], [8, 8], [16, 16]])


def table(rng, batch, count, span=40, classes=3):
    """Whole coordinates, so that IoUs tie with thresholds in every type. Some ends are swapped or equal."""
    low = rng.integers(0, span, (batch, count, 2))
    high = low + rng.integers(-2, 12, low.shape)
    labels, scores = (
        rng.integers(-1, classes, (batch, count, 1)),
        rng.integers(-2, 64, (batch, count, 1)) / 64,
    )
    return np.concatenate([labels, scores, low, high], axis=2).astype(F32)


def ssd(rng, batch=2, count=40, classes=4):
    low = rng.uniform(0, 0.7, (1, count, 2))
    anchor = np.concatenate([low, low + rng.uniform(0.2, 0.4, low.shape)], axis=2)
    scores = rng.integers(0, 16, (batch, classes, count)) / 16
    return [array.astype(F32) for array in (scores, rng.standard_normal((batch, 4 * count)), anchor)]


def rpn(rng, batch=2, height=5, width=6):
    info = np.resize([[40, 48, 1], [30, 37, 1.5]], (batch, 3))
    arrays = rng.random((batch, 8, height, width)), rng.normal(0, 0.4, (batch, 16, height, width)), info
    return [array.astype(F32) for array in arrays]


def nms(device, data, counts, **options):
    return device.get(detection.non_max_suppression(device.put(data), device.put(counts), **options))


@operator_cases.each(*(f"detection.{name}" for name in detection.__all__))
def test_recorded_cases(device, case):
    operator_cases.replay(device, case)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("count", "span", "threshold", "force", "top_k", "most"),
    [
        (1, 5, 0.5, False, None, None),
        (17, 3, 1.0, True, None, None),
        (257, 20, 0.25, False, 200, 45),
        (300, 10, 0.5, True, None, None),
        (2100, 30, 0.125, True, None, None),  # three stripes on the GPU
        (1100, 60, 0.25, False, None, 520),
    ],
)
def test_suppression_matches_the_reference(device, count, span, threshold, force, top_k, most):
    data = table(np.random.default_rng(count), 3 if count < 2000 else 1, count, span)
    counts = [count, 0, count * 2 // 3][: len(data)]
    limits = {"top_k": top_k or -1, "max_output_size": most or 0}
    want = [
        reference.nms(image, n, threshold, force=force, top_k=top_k, most=most)
        for image, n in zip(data, counts, strict=True)
    ]
    got = nms(device, data, counts, iou_threshold=threshold, force_suppress=force, **limits)
    assert_equal(got, want, np.int32)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_thin_scene(axis):
    data = table(np.random.default_rng(0), 1, 600, 8, classes=1)
    data[0, :, 2 + axis :: 2] += np.arange(600)[:, None] % 50 * 20
    got = detection.non_max_suppression(data, [600], iou_threshold=0.25)
    assert_equal(got[0], reference.nms(data[0], 600, 0.25))


def test_a_deep_tree_at_any_thread_count(set_threads):
    data = table(np.random.default_rng(0), 4, 6000, 60, classes=1)
    data[0, 7, 2:] = 1e30, 1e30, 2e30, 2e30
    results = []
    for threads in 1, 3:
        set_threads(threads)
        results.append(detection.non_max_suppression(data, [6000] * 4, iou_threshold=0.25, id_index=-1))
    assert_same_bits(*results)
    data[..., 0] = 0
    assert_equal(results[0][0], reference.nms(data[0], 6000, 0.25))


@pytest.mark.parametrize("dtype", [np.float64, np.float16, BFLOAT16])
def test_rows_keep_their_type_and_may_close_up(device, dtype):
    data = table(np.random.default_rng(0), 1, 90, 12).astype(dtype)
    rows = reference.nms(data[0].astype(F32), 80, 0.25)
    want = np.full_like(data, -1)
    want[0, : (rows >= 0).sum()] = data[0, rows[rows >= 0]]
    got = nms(device, data, [80], iou_threshold=0.25, return_indices=False, invalid_to_bottom=True)
    assert_same_bits(got, want)


def test_which_thresholds_are_strict(device):
    data = np.array([[[0, 0.55, 0, 0, 10, 1], [0, 0.5, 0, 0, 7, 1], [0, 0.6, 20, 0, 21, 1]]], F32)
    assert_equal(nms(device, data, [3], iou_threshold=0.7), [[2, 0, -1]])
    assert_equal(nms(device, data, [3], iou_threshold=0.7000001), [[2, 0, 1]])
    assert_equal(nms(device, data, [3], iou_threshold=0, max_output_size=2), [[0, 1, -1]])
    for threshold, want in (0.55, [2, -1, -1]), (-np.inf, [0, 1, 2]), (1e300, [-1] * 3):
        counts, rows, sources = map(device.get, detection.get_valid_counts(device.put(data), threshold))
        assert_equal(sources, [want], np.int32)
        assert_equal(counts, [np.sum(sources >= 0)], np.int32)
        assert_equal(rows, np.where(sources[..., None] >= 0, data[0, sources], -1), F32)


@pytest.mark.kernels
def test_wild_boxes_overlap_nothing_and_wild_scores_sort(device):
    rng = np.random.default_rng(1)
    data = table(rng, 2, 200, 12)
    data.ravel()[rng.choice(data.size, 150)] = rng.choice(WILD, 150)
    data[1, :, 2] = np.nan
    assert_equal(nms(device, data, [200, 200]), [reference.nms(image, 200, 0.5) for image in data])
    counts = device.get(detection.get_valid_counts(device.put(data))[0])
    assert_equal(counts, ((data[..., 1] > 0) & (data[..., 0] >= 0)).sum(axis=1))


def test_anchors(device):
    got = detection.multibox_prior(
        device.put(np.zeros((0, 1, 1, 2))), (0.5, 1), (9, 4), (-1, 0.25), clip=True
    )
    first = [[0, 0.25, 0.25, 0.75], [0, 0, 0.375, 1], [0, 0.375, 0.375, 0.625]]
    second = [[0.25, 0.25, 0.5, 0.75], [0.125, 0, 0.625, 1], [0.125, 0.375, 0.625, 0.625]]
    assert_equal(device.get(got), [first + second], F32)


@pytest.mark.kernels
@pytest.mark.parametrize(("count", "clip"), [(40, True), (1030, False)])
def test_decoding_matches_the_reference(device, count, clip):
    scores, deltas, anchor = arrays = ssd(np.random.default_rng(0), count=count)
    options = {"clip": clip, "threshold": 0.75, "variances": (0.1, 0.2, 0.3, 0.4)}
    rows, counts = map(device.get, detection.multibox_transform_loc(*map(device.put, arrays), **options))
    for image in range(2):
        want = reference.decode(scores[image], deltas[image], anchor[0], 0.75, options["variances"])
        want[:, 2:] = want[:, 2:].clip(0, 1) if clip else want[:, 2:]
        assert counts[image] == len(want)
        assert_close(rows[image], np.r_[want, np.full((count - len(want), 6), -1)], F32)
    found = detection.multibox_detection(*map(device.put, arrays), nms_threshold=0.3, nms_topk=20, **options)
    want = nms(device, rows, counts, iou_threshold=0.3, top_k=20, return_indices=False)
    assert_same_bits(device.get(found), want)


def test_half_predictions_stay_half_beside_float32_anchors(device):
    scores, deltas, anchor = ssd(np.random.default_rng(0))
    halves = [array.astype(np.float16) for array in (scores, deltas)]
    got, want = (
        device.get(detection.multibox_transform_loc(*map(device.put, [*arrays, anchor]))[0])
        for arrays in (halves, [array.astype(F32) for array in halves])
    )
    assert_same_bits(got, want.astype(np.float16))


@pytest.mark.kernels
@pytest.mark.parametrize(("corners", "threshold"), [(False, 0.3), (True, 0.5), (False, -1)])
def test_proposals_match_the_reference(device, corners, threshold):
    arrays = rpn(np.random.default_rng(0))
    got = detection.proposal(*map(device.put, arrays), **RPN | {"iou_loss": corners, "threshold": threshold})
    images = zip(*(array.astype(np.float64) for array in arrays), strict=True)
    want = [reference.proposal(*image, RPN_SIZES, 8, threshold, 90, 70, 4, corners) for image in images]
    assert_close(device.get(got), np.column_stack([np.repeat([0, 1], 70), np.concatenate(want)]), F32)


@pytest.mark.kernels
@pytest.mark.parametrize("wild", WILD)
def test_wild_predictions_spoil_only_their_own_image(device, wild):
    rng = np.random.default_rng(0)
    for call, arrays, spoiled in [
        (detection.multibox_detection, ssd(rng), 2),
        (lambda *given: detection.proposal(*given, **RPN).reshape(2, 70, 5), rpn(rng), 3),
    ]:
        want = device.get(call(*map(device.put, arrays)))[1]
        for array in arrays[:spoiled]:
            array[0].ravel()[::3] = wild
            assert_same_bits(device.get(call(*map(device.put, arrays)))[1], want)


@pytest.mark.kernels
@pytest.mark.parametrize(("batch", "count"), [(0, 3), (2, 0)])
def test_no_boxes(device, batch, count):
    rng, zeros = np.random.default_rng(0), np.zeros(batch, int)
    data, arrays = table(rng, batch, count), list(map(device.put, ssd(rng, batch, count)))
    counts, rows, sources = map(device.get, detection.get_valid_counts(device.put(data)))
    assert (counts.tolist(), rows.shape, sources.shape) == (zeros.tolist(), data.shape, (batch, count))
    for threshold in 0, 0.5:
        assert nms(device, data, zeros, iou_threshold=threshold).shape == (batch, count)
    assert_equal(device.get(detection.multibox_transform_loc(*arrays)[1]), zeros)
    assert detection.multibox_detection(*arrays).shape == data.shape
    assert detection.multibox_prior(device.put(np.zeros((1, 1, batch, count)))).shape == (1, 0, 4)
    options = RPN | {"rpn_post_nms_top_n": count}
    assert detection.proposal(*map(device.put, rpn(rng, batch, count)), **options).shape == (0, 5)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        *[("valid_count", value, ValueError) for value in ([5, -1], [6, 0], [2**32, 0], [1], 1)],
        ("valid_count", [1.0, 2.0], TypeError),
        *[("coord_start", value, ValueError) for value in (-1, 3)],
        *[("score_index", value, ValueError) for value in (-1, 6)],
        ("id_index", 6, ValueError),
        ("iou_threshold", np.nan, ValueError),
        ("top_k", 1.5, TypeError),
        ("force_suppress", "no", TypeError),
        ("data", [[0.0] * 6], ValueError),
    ],
)
def test_suppression_names_a_bad_argument(device, name, value, error):
    arguments = {"data": device.put(np.zeros((2, 5, 6), F32)), "valid_count": [5, 5]}
    with pytest.raises(error, match=name):
        detection.non_max_suppression(**arguments | {name: value})


def test_decoders_name_a_bad_argument():
    rng = np.random.default_rng(0)
    (scores, deltas, anchor), arrays = ssd(rng), rpn(rng)
    many = [array.astype(BFLOAT16) for array in ssd(rng, classes=300)]
    vast = RPN | {"rpn_post_nms_top_n": 2**31 - 1}
    for words, call in {
        "score_index": lambda: detection.get_valid_counts(np.zeros((1, 2, 1))),
        "background": lambda: detection.multibox_detection(scores[:, :1], deltas, anchor),
        "loc_pred": lambda: detection.multibox_detection(scores, deltas[:, 1:], anchor),
        "anchor must": lambda: detection.multibox_detection(scores, deltas, anchor[:, 1:]),
        "variances": lambda: detection.multibox_detection(scores, deltas, anchor, variances=(1, 2)),
        "299 classes": lambda: detection.multibox_detection(*many),
        "sizes": lambda: detection.multibox_prior(arrays[0], sizes=()),
        "ratios": lambda: detection.multibox_prior(arrays[0], ratios=(1, -2)),
        "anchors does not fit": lambda: detection.multibox_prior(np.zeros((0, 1, 2**24, 2**24))),
        "cls_prob": lambda: detection.proposal(*arrays, **RPN | {"scales": (1,)}),
        "im_info": lambda: detection.proposal(*arrays[:2], arrays[2][:1], **RPN),
        "feature_stride": lambda: detection.proposal(*arrays, **RPN | {"feature_stride": 0}),
        "no cell": lambda: detection.proposal(*rpn(rng, height=0), **RPN),
        "proposals does not fit": lambda: detection.proposal(*rpn(rng, 4096, 1, 1), **vast),
    }.items():
        with pytest.raises(ValueError, match=words):
            call()


def test_only_counts_are_waited_for(cupy):
    device, rng = Emulated(), np.random.default_rng(0)
    data, boxes = device.put(table(rng, 2, 50)), device.put(np.ones((9, 7), F32))
    for_ssd, for_rpn = list(map(device.put, ssd(rng))), list(map(device.put, rpn(rng)))
    with emulator.counting() as seen:
        counts, rows, _ = detection.get_valid_counts(data)
        detection.multibox_prior(for_rpn[0])
        detection.multibox_detection(*for_ssd)
        detection.proposal(*for_rpn, **RPN)
        detection.boxes_iou3d(boxes, boxes)
    assert seen.synchronisations == 0
    with emulator.counting() as seen:
        detection.non_max_suppression(rows, counts)
        detection.nms_rotated(boxes, boxes[:, 0], 0.5)
    assert seen.synchronisations == 2


def test_a_subnormal_score_is_above_zero(device):
    data = device.put(np.array([[[0, 1e-42, 0, 0, 1, 1], [0, 0, 2, 2, 3, 3]]], F32))
    counts, rows, _ = detection.get_valid_counts(data)
    assert device.get(counts).tolist() == [1]
    assert device.get(detection.non_max_suppression(rows, counts)).tolist() == [[0, -1]]


@pytest.mark.parametrize("first", [0, -1, np.nan])
def test_the_first_ratio_of_a_prior_is_never_read(first):
    data, ratios = np.ones((1, 1, 2, 3)), np.array([first, 2.0])
    got = detection.multibox_prior(data, ratios=ratios)
    np.testing.assert_array_equal(got, detection.multibox_prior(data, ratios=(1, 2)))
    np.testing.assert_array_equal(ratios, [first, 2])
