"""Slow, plain float64 forms of the detection operators."""

import itertools
import math

import numpy as np


def greedy(slots, covers):
    kept = []
    for slot in slots:
        if not (kept and covers(kept, slot).any()):
            kept.append(slot)
    return kept


def upright_iou(many, one, extra=0):
    with np.errstate(all="ignore"):
        sides = np.minimum(many[:, 2:], one[2:]) - np.maximum(many[:, :2], one[:2]) + extra
        shared = sides.clip(0).prod(axis=1)
        union = (many[:, 2:] - many[:, :2] + extra).prod(axis=1) + (one[2:] - one[:2] + extra).prod() - shared
        return np.where(union > 0, shared / union, 0)


def nms(image, count, threshold, *, force=False, top_k=None, most=None):
    """The row in each slot of one image of default rows."""
    order = np.argsort(-image[:count, 1], kind="stable")[:top_k]
    rows = image[order].astype(np.float64)
    boxes = np.sort(rows[:, 2:].reshape(-1, 2, 2), axis=1).reshape(-1, 4)

    def covers(kept, slot):
        return (upright_iou(boxes[kept], boxes[slot]) >= threshold) & (
            force | (rows[kept, 0] == rows[slot, 0])
        )

    kept = greedy(np.flatnonzero((rows[:, 1] > 0) & ~(rows[:, 0] < 0)), covers)[:most]
    result = np.full(len(image), -1)
    result[kept] = order[kept]
    return result


def _corners(box, origin):
    centre, turn = complex(box[0], box[1]) - origin, complex(math.cos(box[6]), math.sin(box[6]))
    signs = (1, 1), (-1, 1), (-1, -1), (1, -1)
    return [centre + turn * complex(u * box[3], v * box[4]) / 2 for u, v in signs]


def _cross(a, b):
    return (a.conjugate() * b).imag


def _around(points):
    return itertools.pairwise(points + points[:1])


def shared_area(a, b):
    """Cut one outline by each side of the other (Sutherland and Hodgman), and apply the shoelace formula."""
    origin = complex(a[0], a[1])
    outline = _corners(a, origin)
    for start, end in _around(_corners(b, origin)):
        cut = []
        for p, q in _around(outline):
            here, there = _cross(end - start, p - start), _cross(end - start, q - start)
            cut += [p] if here >= 0 else []
            cut += [p + (q - p) * here / (here - there)] if here * there < 0 else []
        outline = cut
    return sum(_cross(p, q) for p, q in _around(outline)) / 2


def rotated_iou(boxes_a, boxes_b):
    """The IoU from above and the IoU by volume, of seven-column boxes with positive sizes."""
    a, b = boxes_a.astype(np.float64), boxes_b.astype(np.float64)
    area = np.array([[shared_area(p, q) for q in b.tolist()] for p in a.tolist()])
    a = a[:, None]
    z = b[:, 2] - a[..., 2]
    top, bottom = np.minimum(a[..., 5] / 2, z + b[:, 5] / 2), np.maximum(-a[..., 5] / 2, z - b[:, 5] / 2)
    volume = area * (top - bottom).clip(0)
    return [
        shared / (a[..., 3:end].prod(-1) + b[:, 3:end].prod(-1) - shared)
        for shared, end in ((area, 5), (volume, 6))
    ]


def decode(cls_prob, loc_pred, anchor, threshold, variances):
    """One image's kept rows, unclipped."""
    label, score = cls_prob[1:].argmax(axis=0), cls_prob[1:].max(axis=0)
    t, size = loc_pred.reshape(-1, 4) * np.array(variances), anchor[:, 2:] - anchor[:, :2]
    centre, half = anchor[:, :2] + size * (0.5 + t[:, :2]), size * np.exp(t[:, 2:]) / 2
    return np.column_stack([label, score, centre - half, centre + half])[score >= threshold]


def proposal(scores, deltas, info, sizes, stride, threshold, before, after, least, corners):
    """One image's boxes, for anchors of the given widths and heights."""
    boxes, ranks, extent, least = [], [], info[1::-1], least * info[2]
    for i, j, a in np.ndindex(*scores.shape[1:], len(sizes)):
        centre, size, t = np.array([j, i]) * stride + (stride - 1) / 2, sizes[a], deltas[4 * a :, i, j][:4]
        if not corners:
            centre, size = centre + t[:2] * size, size * np.exp(t[2:])
        box = np.r_[centre - (size - 1) / 2, centre + (size - 1) / 2] + t * corners
        box = box.clip(0, np.tile(extent - 1, 2))
        small = (box[2:] - box[:2] + 1 < least).any()
        boxes.append(box + small * least / 2 * np.array([-1, -1, 1, 1]))
        ranks.append(1 if small or ([j, i] >= extent // stride).any() else -scores[len(sizes) + a, i, j])
    boxes = np.array(boxes)[np.argsort(ranks, kind="stable")[:before]]
    kept = greedy(range(len(boxes)), lambda kept, slot: upright_iou(boxes[kept], boxes[slot], 1) > threshold)
    return boxes[np.resize(kept, after)]
