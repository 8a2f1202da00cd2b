"""Reductions as their definition reads: one group at a time, in float64."""

import numpy as np


def reduce(features, groups, mode, grad):
    """Each list of rows' sum, mean or max, and the features' gradient for the result's `grad`."""
    features = features.astype(np.float64)
    result, d_features = np.zeros((len(groups), features.shape[1])), np.zeros_like(features)
    for group, rows in enumerate(map(np.asarray, groups)):
        if not len(rows):
            continue
        result[group] = getattr(features[rows], mode)(axis=0)
        if mode == "max":  # argmax gives the first NaN, or else the first of a tie
            d_features[rows[features[rows].argmax(axis=0)], np.arange(features.shape[1])] += grad[group]
        else:
            d_features[rows] += grad[group].astype(np.float64) / (len(rows) if mode == "mean" else 1)
    return result, d_features
