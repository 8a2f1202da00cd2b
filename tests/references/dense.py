"""Dense convolution, one cell and tap at a time in float64. Arrays have their channels first."""

import numpy as np


def convolve(x, weight, bias, grad, *, stride, low, dilation, groups, transposed, relu):
    """The result, whose shape is `grad`'s, and the three gradients."""
    x, weight, bias, grad = (array.astype(float) for array in (x, weight, bias, grad))
    y, d_x, d_weight = np.zeros_like(grad), np.zeros_like(x), np.zeros_like(weight)
    coarse, fine = (x, y) if transposed else (y, x)
    terms = []
    for cell in np.ndindex(coarse.shape[2:]):
        for tap in np.ndindex(weight.shape[2:]):
            far = [o * s + t * d - p for o, s, t, d, p in zip(cell, stride, tap, dilation, low, strict=True)]
            if all(0 <= c < n for c, n in zip(far, fine.shape[2:], strict=True)):
                source, target = (cell, far) if transposed else (far, cell)
                terms.append(((..., *source), (..., *tap), (..., *target)))

    w, d_w = (array.reshape(groups, -1, *weight.shape[1:]) for array in (weight, d_weight))
    xs, d_xs, ys = (array.reshape(len(x), groups, -1, *array.shape[2:]) for array in (x, d_x, y))
    letters = "gcf" if transposed else "gfc"
    for source, tap, target in terms:
        ys[target] += np.einsum(f"ngc,{letters}->ngf", xs[source], w[tap])
    y += bias.reshape(-1, *[1] * len(stride))
    if relu:
        y, grad = np.maximum(y, 0), grad * (y > 0)
    grads = grad.reshape(ys.shape)
    for source, tap, target in terms:
        d_xs[source] += np.einsum(f"ngf,{letters}->ngc", grads[target], w[tap])
        d_w[tap] += np.einsum(f"ngc,ngf->{letters}", xs[source], grads[target])
    return y, d_x, d_weight, grad.sum((0, *range(2, grad.ndim)))


def weight_last(weight, groups, transposed):
    """A weight in the layout of `channels_last`."""
    if transposed:
        weight = np.concatenate(np.split(weight, groups), axis=1).swapaxes(0, 1)
    return np.moveaxis(weight, (0, 1), (-1, -2))
