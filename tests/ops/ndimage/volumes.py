"""Seeded dense volumes of shape `(B, *shape, C)`, and the same as tensors."""

import numpy as np
from scipy import ndimage

SHAPES = [(40,), (11, 13), (6, 7, 9), (4, 3, 4, 5)]


def blobs(rng, shape, channels=1, share=0.5, entries=2):
    """A mask of smooth shapes, which touch the borders."""
    noise = ndimage.gaussian_filter(rng.random((entries, *shape, channels)), (0, *[0.9] * len(shape), 0))
    return noise > np.quantile(noise, 1 - share)


def sparse(device, rng, volume, shift=None):
    """Shuffled rows, with some stored zeros. With `shift`, the grid is unbounded and moved by that."""
    sites = rng.permutation(np.argwhere(volume.any(axis=-1) | (rng.random(volume.shape[:-1]) < 0.1)))
    shape = volume.shape[1:-1] if shift is None else None
    coords, features = sites[:, 1:] + (shift or 0), volume[tuple(sites.T)]
    return device.tensor(coords, features, sites[:, 0], spatial_shape=shape, batch_size=len(volume))


def each(function, volume, *args, **options):
    """A dense function on each entry and channel."""
    entries = [[function(one, *args, **options) for one in np.moveaxis(entry, -1, 0)] for entry in volume]
    return np.moveaxis(np.array(entries), 1, -1)


def padded(volume, width):
    return np.pad(volume, [(0, 0), *[(width, width)] * (volume.ndim - 2), (0, 0)])


def places(device, x, shift=0):
    """The index of a tensor's rows in a dense volume whose corner is at `shift`."""
    return device.get(x.batch), *(device.get(x.coords).astype(np.int64) - shift).T
