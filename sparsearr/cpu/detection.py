"""Decoding a detector's outputs into boxes, and choosing rows. Floats are float32 or float64."""

import numpy as np

from .._interface.types import ceil_div
from .arrays import empty, full
from .runtime.jit import In, Out, kernel
from .runtime.threads import parallel
from .simd.scalars import clamp

# The best classes of this many anchors stay in the first cache while each class's row goes by.
_BLOCK = 1024


def valid_rows(data: np.ndarray, threshold: float, score: int, label: int) -> tuple[np.ndarray, np.ndarray]:
    rows, counts = empty(data.shape[:2], np.int32), empty(len(data), np.int32)
    parallel(_valid_rows, len(data), data, threshold, score, label, rows, counts, ns=2 * rows.size)
    return rows, counts


def leading_rows(counts: np.ndarray, size: int, most: int) -> np.ndarray:
    rows = empty((len(counts), size), np.int32)
    rows[...] = np.arange(size, dtype=np.int32)
    rows[rows >= np.minimum(counts, most)[:, None]] = -1
    return rows


def take_rows(data: np.ndarray, rows: np.ndarray) -> np.ndarray:
    result = full(data.shape, -1, data.dtype)
    parallel(_take_rows, len(data), data, rows, result, ns=result.size)
    return result


def repeat_rows(candidates: np.ndarray, rows: np.ndarray, counts: np.ndarray, size: int) -> np.ndarray:
    result = empty((len(rows), size, 5), candidates.dtype)
    for image, count in enumerate(counts.tolist() if size else ()):
        result[image] = candidates[image, np.resize(rows[image, :count], size)]
        result[image, :, 0] = image
    return result.reshape(len(rows) * size, 5)


def decode_anchors(
    scores: np.ndarray,
    deltas: np.ndarray,
    anchors: np.ndarray,
    threshold: float,
    variances: tuple[float, ...],
    clip: bool,
) -> np.ndarray:
    batch, classes, count = scores.shape
    result = full((batch, count, 6), -1, scores.dtype)
    best, argmax = full((batch, count), -np.inf, scores.dtype), full((batch, count), -1, np.int32)
    arguments = scores, deltas, anchors, threshold, np.array(variances, scores.dtype), clip, best, argmax
    blocks = batch * ceil_div(count, _BLOCK)
    parallel(_decode_anchors, blocks, *arguments, result, ns=best.size * (10 + classes / 4))
    return result


def decode_proposals(
    scores: np.ndarray,
    deltas: np.ndarray,
    images: np.ndarray,
    sizes: np.ndarray,
    stride: int,
    least: float,
    corners: bool,
) -> np.ndarray:
    batch, _, height, width = scores.shape
    result = empty((batch, height * width * len(sizes), 5), scores.dtype)
    arguments = scores, deltas, images, sizes, stride, least, corners, result
    parallel(_decode_proposals, batch * height, *arguments, ns=4 * result.size)
    return result


@kernel
def _valid_rows(
    start: int, stop: int, data: In, threshold: float, score: int, label: int, rows: Out, counts: Out
) -> None:
    """Fill these images' `rows` and `counts`. Every row is written, and only a valid one advances."""
    for image in range(start, stop):
        boxes, found, count = data[image], rows[image], 0
        for i in range(len(boxes)):
            found[count] = i
            count += (score < 0 or boxes[i, score] > threshold) & (label < 0 or boxes[i, label] >= 0)
        for i in range(count, len(boxes)):
            found[i] = -1
        counts[image] = count


@kernel
def _take_rows(start: int, stop: int, data: In, rows: In, result: Out) -> None:
    """`result[image, i] = data[image, rows[image, i]]`. Where that is -1, `result` is left alone."""
    for image in range(start, stop):
        boxes, target = data[image], result[image]
        for i in range(len(boxes)):
            row = rows[image, i]
            if row >= 0:
                for column in range(boxes.shape[1]):
                    target[i, column] = boxes[row, column]


@kernel
def _decode_anchors(
    start: int,
    stop: int,
    scores: In,
    deltas: In,
    anchors: In,
    threshold: float,
    variances: In,
    clip: bool,
    best: Out,
    argmax: Out,
    result: Out,
) -> None:
    """A task owns `_BLOCK` anchors of one image, and writes the rows that pass. Class 0 is background.

    `best` and `argmax` come filled with -inf and -1. Of classes that tie, the first wins.
    """
    real, blocks = scores.dtype.type, ceil_div(len(anchors), _BLOCK)
    for block in range(start, stop):
        image, first = block // blocks, block % blocks * _BLOCK
        last = min(first + _BLOCK, len(anchors))
        top, label = best[image, first:last], argmax[image, first:last]
        for c in range(1, scores.shape[1]):
            values = scores[image, c, first:last]
            for i in range(len(values)):
                better = values[i] > top[i]
                top[i], label[i] = values[i] if better else top[i], np.int32(c - 1) if better else label[i]
        for i in range(len(top)):
            if label[i] < 0 or top[i] < threshold:
                continue
            row, anchor = result[image, first + i], anchors[first + i]
            row[0], row[1] = label[i], top[i]
            for axis in range(2):
                size, at = anchor[axis + 2] - anchor[axis], 4 * (first + i) + axis
                centre = (anchor[axis] + anchor[axis + 2]) * real(0.5)
                centre += deltas[image, at] * variances[axis] * size
                half = size * np.exp(deltas[image, at + 2] * variances[axis + 2]) * real(0.5)
                low, high = centre - half, centre + half
                row[axis + 2] = clamp(low, real(0), real(1)) if clip else low
                row[axis + 4] = clamp(high, real(0), real(1)) if clip else high


@kernel
def _decode_proposals(
    start: int,
    stop: int,
    scores: In,
    deltas: In,
    images: In,
    sizes: In,
    stride: int,
    least: float,
    corners: bool,
    result: Out,
) -> None:
    """A task owns one line of one image's cells. A row of `images` is its height, width and scale."""
    real, (height, width) = scores.dtype.type, scores.shape[2:]
    one, half, step = real(1), real(0.5), real(stride)
    for line in range(start, stop):
        image, i = line // height, line % height
        smallest = real(least) * images[image, 2]
        for a in range(len(sizes)):
            for j in range(width):
                row = result[image, (i * width + j) * len(sizes) + a]
                outside = small = False
                for axis in range(2):
                    cell, size, extent = real(i if axis else j), sizes[a, axis], images[image, 1 - axis]
                    near, far = deltas[image, 4 * a + axis, i, j], deltas[image, 4 * a + axis + 2, i, j]
                    centre = cell * step + (step - one) * half
                    if corners:
                        low, high = centre - (size - one) * half + near, centre + (size - one) * half + far
                    else:
                        centre, half_size = centre + near * size, (size * np.exp(far) - one) * half
                        low, high = centre - half_size, centre + half_size
                    low, high = clamp(low, real(0), extent - one), clamp(high, real(0), extent - one)
                    row[axis + 1], row[axis + 3] = low, high
                    outside |= cell >= np.trunc(extent / step)
                    small |= high - low + one < smallest
                row[0] = -one if outside or small else scores[image, len(sizes) + a, i, j]
                if small:
                    for axis in range(2):
                        row[axis + 1] -= smallest * half
                        row[axis + 3] += smallest * half
