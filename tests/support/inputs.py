"""Seeded inputs. Sites are `(N, 1 + D)` arrays, batch first."""

import functools
import inspect
import math

import ml_dtypes
import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = [np.dtype(np.float16), BFLOAT16]
FLOATS = [np.dtype(np.float32), np.dtype(np.float64), *HALVES]
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1

seeds = st.integers(0, 2**32 - 1)


def for_all(examples, **strategies):
    """Like `hypothesis.given`, but always seeded, and with fewer examples on a slow `device`."""

    def decorate(test):
        @functools.wraps(test)
        def run(**fixtures):
            effort = fixtures["device"].effort if "device" in fixtures else 1
            configure = settings(
                max_examples=math.ceil(examples * effort),
                derandomize=True,
                database=None,
                deadline=None,
                suppress_health_check=[HealthCheck.too_slow],
            )
            configure(given(**strategies)(test))(**fixtures)

        others = [p for name, p in inspect.signature(test).parameters.items() if name not in strategies]
        run.__signature__ = inspect.Signature(others)
        return run

    return decorate


def random_sites(rng, rows, shape, batch_size=1, low=0):
    """Up to `rows` distinct sites of a box whose corner is `low`, in random order."""
    box = (batch_size, *shape)
    cells = rng.choice(math.prod(box), min(rows, math.prod(box)), replace=False)
    sites = np.column_stack(np.unravel_index(cells, box))
    sites[:, 1:] += low
    return sites.astype(np.int32)


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def grid_on(device, sites, **options):
    return device.grid(sites[:, 1:], sites[:, 0], **options)


def tensor_on(device, sites, features, **options):
    return device.tensor(sites[:, 1:], features, sites[:, 0], **options)


def random_tensor(device, rng, rows=150, channels=4, shape=(7, 6, 8), dtype=np.float32, **options):
    """A tensor with two batch entries, in random row order."""
    sites = random_sites(rng, rows, shape, batch_size=2)
    return tensor_on(device, sites, normal(rng, len(sites), channels, dtype=dtype), batch_size=2, **options)
