"""Sparse convolution as its definition reads: Python integers, dictionaries and float64.

Sites are `(N, 1 + D)` arrays, batch first. Nothing here uses the library.
"""

import itertools
from typing import NamedTuple

import numpy as np


class Plan(NamedTuple):
    """A convolution's output sites and bounds, and for each tap its (input rows, output rows)."""

    sites: np.ndarray
    shape: tuple | None
    taps: list
    pairs: list


def per_axis(value, ndim):
    return np.broadcast_to(value, ndim).tolist()


def plan(
    sites,
    kernel_size=None,
    *,
    shape=None,
    transposed=False,
    stride=1,
    padding=None,
    dilation=1,
    taps=None,
    expand=False,
    output_padding=0,
    onto=None,
):
    """Follow the site rules. `onto` is an array of sites, whose bounds are the caller's affair."""
    ndim = sites.shape[1] - 1
    inputs = [tuple(site) for site in sites.tolist()]
    stride = per_axis(stride, ndim)
    span = None
    if taps is None:
        size, dilation = per_axis(kernel_size, ndim), per_axis(dilation, ndim)
        span = [d * (k - 1) + 1 for k, d in zip(size, dilation, strict=True)]
        centred = [max(0, -((s - w) // 2)) for w, s in zip(span, stride, strict=True)]
        lead = centred if padding is None else per_axis(padding, ndim)
        axes = [[j * d - p for j in range(k)] for k, d, p in zip(size, dilation, lead, strict=True)]
        taps = list(itertools.product(*axes))
    else:
        taps = [tuple(tap) for tap in np.asarray(taps).tolist()]

    if onto is not None:
        outputs, shape = [tuple(site) for site in onto.tolist()], None
    else:
        if shape is not None:
            shape = output_shape(shape, stride, span, padding, transposed, expand, output_padding)
        outputs = _new_sites(inputs, taps, stride, transposed, expand)
        if shape is not None:
            outputs = [o for o in outputs if all(0 <= c < n for c, n in zip(o[1:], shape, strict=True))]

    coarse, fine = (inputs, outputs) if transposed else (outputs, inputs)
    row_of = {site: row for row, site in enumerate(fine)}
    pairs = []
    for tap in taps:
        reached = [row_of.get(_fine_site(site, stride, tap), -1) for site in coarse]
        fine_rows = np.array(reached, dtype=np.int64)
        coarse_rows = np.flatnonzero(fine_rows >= 0)
        fine_rows = fine_rows[coarse_rows]
        pairs.append((coarse_rows, fine_rows) if transposed else (fine_rows, coarse_rows))
    return Plan(np.array(outputs, dtype=np.int64).reshape(-1, 1 + ndim), shape, taps, pairs)


def output_shape(shape, stride, span, padding, transposed, expand, output_padding):
    n, stride = np.array(shape), np.array(stride)
    if transposed and padding is None:
        result = n * stride + output_padding
    elif transposed:
        result = (n - 1) * stride - 2 * np.array(padding) + span + output_padding
    elif expand and padding is not None:
        result = (n + 2 * np.array(padding) - span) // stride + 1
    else:
        result = -(-n // stride)
    return tuple(result.tolist())


def _fine_site(site, stride, tap):
    return (site[0], *[s * c + t for c, s, t in zip(site[1:], stride, tap, strict=True)])


def _new_sites(inputs, taps, stride, transposed, expand):
    if transposed:
        return sorted({_fine_site(site, stride, tap) for site in inputs for tap in taps})
    if not expand and set(stride) == {1}:
        return inputs
    found = set()
    for (batch, *coords), tap in itertools.product(inputs, taps if expand else [[0] * len(stride)]):
        cell, rest = zip(
            *[divmod(c - t, s) for c, t, s in zip(coords, tap, stride, strict=True)], strict=True
        )
        if not expand or not any(rest):
            found.add((batch, *cell))
    return sorted(found)


def neighbors(plan):
    table = np.full((len(plan.sites), len(plan.taps)), -1, dtype=np.int32)
    for tap, (source, target) in enumerate(plan.pairs):
        table[target, tap] = source
    return table


def _blocks(weight, groups):
    """For each group, its rows and columns in a `(Cin, Cout)` matrix."""
    rows, columns = weight.shape[-2], weight.shape[-1] // groups
    return [(slice(g * rows, (g + 1) * rows), slice(g * columns, (g + 1) * columns)) for g in range(groups)]


def _matrices(weight, groups):
    """The weight as one block-diagonal `(Cin, Cout)` matrix a tap."""
    flat = weight.astype(np.float64).reshape(-1, *weight.shape[-2:])
    full = np.zeros((len(flat), flat.shape[1] * groups, flat.shape[2]))
    for rows, columns in _blocks(weight, groups):
        full[:, rows, columns] = flat[:, :, columns]
    return full


def forward(plan, features, weight, bias=None, groups=1):
    y = np.zeros((len(plan.sites), weight.shape[-1]))
    for (source, target), matrix in zip(plan.pairs, _matrices(weight, groups), strict=True):
        y[target] += features[source].astype(np.float64) @ matrix
    return y if bias is None else y + bias.astype(np.float64)


def backward(plan, features, weight, grad, groups=1):
    """The gradients of `sum(forward * grad)` for the features, the weight and the bias."""
    features, grad = features.astype(np.float64), grad.astype(np.float64)
    d_features, d_weight = np.zeros_like(features), []
    for (source, target), matrix in zip(plan.pairs, _matrices(weight, groups), strict=True):
        d_features[source] += grad[target] @ matrix.T
        full = features[source].T @ grad[target]
        d_weight.append(np.hstack([full[block] for block in _blocks(weight, groups)]))
    return d_features, np.reshape(d_weight, weight.shape), grad.sum(axis=0)
