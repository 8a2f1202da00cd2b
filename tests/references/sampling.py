"""Deformable sampling, one sample at a time in float64. Each gives the result and the three gradients."""

import math

import numpy as np


def _sample(image, d_image, px, py, weight, grad):
    """One weighted sample's value and the gradients of `px`, `py` and `weight`. Adds to `d_image`."""
    height, width, channels = image.shape
    value, slope_x, slope_y = np.zeros((3, channels))
    if not (-1 < px < width and -1 < py < height):
        return value, 0, 0, 0
    for y in math.floor(py), math.floor(py) + 1:
        for x in math.floor(px), math.floor(px) + 1:
            if 0 <= y < height and 0 <= x < width:
                across, down = 1 - abs(px - x), 1 - abs(py - y)
                value += across * down * image[y, x]
                slope_x += (1 if x > px else -1) * down * image[y, x]
                slope_y += (1 if y > py else -1) * across * image[y, x]
                d_image[y, x] += grad * weight * across * down
    return weight * value, weight * grad @ slope_x, weight * grad @ slope_y, grad @ value


def msmv_sampling(feats, locations, weights, grad):
    feats = [level.astype(float) for level in feats]
    locations, weights, grad = (array.astype(float) for array in (locations, weights, grad))
    result, d_locations, d_weights = map(np.zeros_like, (grad, locations, weights))
    d_feats, views = list(map(np.zeros_like, feats)), feats[0].shape[1]
    for b, q, p, level in np.ndindex(weights.shape):
        x, y, z = locations[b, q, p].tolist()
        if -0.5 < z * (views - 1) < views - 0.5:
            v, (h, w) = math.floor(z * (views - 1) + 0.5), feats[level].shape[2:4]
            images, at = (feats[level][b, v], d_feats[level][b, v]), (b, q, p, level)
            value, dx, dy, d_weights[at] = _sample(
                *images, x * (w - 1), y * (h - 1), weights[at], grad[b, q, :, p]
            )
            result[b, q, :, p] += value
            d_locations[b, q, p] += dx * (w - 1), dy * (h - 1), 0
    return result, *d_feats, d_locations, d_weights


def ms_deform_attn(value, locations, weights, grad, spatial_shapes):
    value, locations, weights = (array.astype(float) for array in (value, locations, weights))
    channels, starts = value.shape[3], np.cumsum([0] + [h * w for h, w in spatial_shapes])
    rows = grad.astype(float).reshape(*weights.shape[:3], channels)
    result, d_value, d_locations, d_weights = map(np.zeros_like, (rows, value, locations, weights))
    for at in np.ndindex(weights.shape):
        (b, q, m, level, _), (x, y) = at, locations[at].tolist()
        (h, w), pixels = spatial_shapes[level], slice(starts[level], starts[level + 1])
        images = [array[b, pixels, m].reshape(h, w, channels) for array in (value, d_value)]
        sample, dx, dy, d_weights[at] = _sample(*images, x * w - 0.5, y * h - 0.5, weights[at], rows[b, q, m])
        result[b, q, m] += sample
        d_locations[at] = dx * w, dy * h
    return result.reshape(grad.shape), d_value, d_locations, d_weights
