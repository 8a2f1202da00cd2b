"""Requests past a limit, or whose result cannot fit in memory. Each must raise `ValueError`, and at once.

`attempt` caps the address space of the process that calls it, so give it a process of its own.
"""

import re
import resource
import time
from pathlib import Path

import numpy as np

import sparsearr as sa

HEADROOM = 1 << 30
MOST = 2**31 - 1
ROWS = 100_000
NO_ROOM = "does not fit in memory"


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def repeated(*shape, dtype=np.float32):
    """An array that takes no memory."""
    return np.broadcast_to(np.ones((), dtype), shape)


def scattered(rows=ROWS, ndim=3, channels=1, **options):
    return sa.SparseTensor(np.arange(rows)[:, None] * np.full(ndim, 5), zeros(rows, channels), **options)


def block(*shape):
    return sa.SparseTensor(np.indices(shape).reshape(len(shape), -1).T, zeros(np.prod(shape), 1))


def wide(**options):
    """One site with a million channels."""
    return scattered(1, channels=1 << 20, **options)


def column(rows):
    """A matrix of one empty column."""
    return sa.csr.CSR(zeros(0), zeros(0, dtype=np.int32), zeros(rows + 1, dtype=np.int32), (rows, 1))


def flat(columns):
    """A matrix of one empty row."""
    return sa.csr.CSR(zeros(0), zeros(0, dtype=np.int32), zeros(2, dtype=np.int32), (1, columns))


PAST_A_LIMIT = {
    "17 axes": (lambda: scattered(1, 17), "1 to 16"),
    "17 axes of points": (lambda: sa.voxelize(zeros(1, 17), 1.0), "1 to 16"),
    "17 axes of positions": (lambda: sa.splat(zeros(1, 17), zeros(1)), "1 to 16"),
    "17 dense axes": (lambda: sa.from_dense(zeros(*[1] * 19)), "16"),
    "3^16 taps": (lambda: sa.kernel_map(scattered(1, 16), 3), "32,768"),
    "a pool of 2^93 taps": (lambda: sa.max_pool(scattered(1), MOST), "32,768"),
    "a long cross": (lambda: sa.cross_taps(MOST, 16), "32,768"),
    "a long stencil": (lambda: sa.correlate(scattered(1, 1), zeros(32_769)), "32,768"),
    "a layer of 10^9 taps": (lambda: sa.nn.Conv(1, 1, 1000), "32,768"),
    "a site beyond int32": (lambda: sa.Grid([[2**31]]), "int32"),
    "a result beyond int32": (lambda: sa.unpool(scattered(2), 1, stride=MOST), "int32"),
    "2^31 rows": (lambda: sa.relu(repeated(2**31, 1)), "2,147,483,647"),
    "2^31 points": (lambda: sa.voxelize(repeated(2**31, 3), 1.0), "2,147,483,647"),
    "2^31 keys": (lambda: sa.HashTable(repeated(2**31, dtype=int)), "2,147,483,647"),
}
TOO_LARGE = {
    "an expanding kernel in 7 axes": lambda: sa.conv(scattered(ROWS, 7), zeros(*[3] * 7, 1, 1), expand=True),
    "unpooling in 7 axes": lambda: sa.unpool(scattered(ROWS, 7), 4),
    "a wide kernel on a dense block": lambda: sa.kernel_map(block(64, 64, 64), 31),
    "a wide pool on a dense block": lambda: sa.max_pool(block(64, 64, 64), 31, stride=1),
    "a table of neighbours": lambda: sa.kernel_map(scattered(), 31, onto=scattered(1)).T.neighbors(),
    "todense": lambda: scattered(1, spatial_shape=(MOST,) * 3).todense(),
    "todense of many entries": lambda: scattered(1, spatial_shape=(4,) * 3, batch_size=MOST).todense(),
    "unstack": lambda: sa.unstack(scattered(1, batch_size=MOST)),
    "conv": lambda: sa.conv(scattered(), zeros(1, 1, 1, 1, 1 << 20)),
    "conv_transpose": lambda: sa.conv_transpose(scattered(), zeros(1, 1, 1, 1, 1 << 20)),
    "conv_forward": lambda: sa.conv_forward(zeros(ROWS, 1, dtype=int), zeros(1, 1), zeros(1, 1, 1 << 20)),
    "linear": lambda: sa.linear(zeros(ROWS, 1), zeros(1, 1 << 20)),
    "deform_conv": lambda: sa.deform_conv(scattered(), zeros(ROWS, 1, 3), zeros(1, 1, 1, 1, 1 << 20)),
    "correlate": lambda: sa.correlate(wide(), zeros(31, 31, 31)),
    "sum_pool": lambda: sa.sum_pool(wide(), 1, onto=scattered()),
    "unpool": lambda: sa.unpool(wide(), 16),
    "global_pool": lambda: sa.global_pool(wide(batch_size=MOST), "max"),
    "broadcast": lambda: sa.broadcast(scattered(), zeros(1, 1 << 20), "cat"),
    "reindex": lambda: sa.reindex(wide(), scattered()),
    "concatenate": lambda: sa.concatenate([wide()] * 10_000),
    "stack": lambda: sa.stack([wide()] * 10_000),
    "union": lambda: sa.union(*[wide()] * 10_000),
    "an operator that broadcasts": lambda: scattered() * zeros(1 << 20),
    "an integer product": lambda: scattered().astype(int) @ zeros(1, 1 << 20, dtype=int),
    "devoxelize": lambda: sa.devoxelize(wide(), zeros(ROWS, dtype=int)),
    "segment_reduce": lambda: sa.segment_reduce(zeros(1, 64), [0], MOST, "sum"),
    "group_points": lambda: sa.group_points(zeros(1, 3), 1.0, max_points=MOST),
    "interpolate": lambda: sa.interpolate(wide(), zeros(ROWS, 3)),
    "splat in 16 axes": lambda: sa.splat(np.arange(ROWS)[:, None] * np.full(16, 2.0) + 0.5, zeros(ROWS)),
    "a copy of repeated features": lambda: sa.relu(repeated(ROWS, 1 << 20)),
    "a copy of repeated values": lambda: sa.argsort(repeated(ROWS, 1 << 20)),
    "a copy of a repeated volume": lambda: sa.from_dense(repeated(1, 4096, 4096, 4096, 1)),
    "dense conv": lambda: sa.dense.conv(zeros(1, 1, 300, 300), zeros(1 << 20, 1, 1, 1)),
    "dense padding": lambda: sa.dense.conv(zeros(1, 1, 1, 1), zeros(1, 1, 1, 1), padding=20_000),
    "dense stride": lambda: sa.dense.conv_transpose(zeros(1, 1, 2, 2), zeros(1, 1, 1, 1), stride=40_000),
    "msmv_sampling": lambda: sa.msmv_sampling(
        [zeros(1, 1, 1, 1, 1 << 20)], zeros(1, ROWS, 1, 3), zeros(1, ROWS, 1, 1)
    ),
    "ms_deform_attn": lambda: sa.ms_deform_attn(
        zeros(1, 1, 1, 1 << 20), zeros(1, ROWS, 1, 1, 1, 2), zeros(1, ROWS, 1, 1, 1), spatial_shapes=[(1, 1)]
    ),
    "boxes_iou_bev": lambda: sa.detection.boxes_iou_bev(zeros(ROWS, 7), zeros(ROWS, 7)),
    "boxes_iou3d": lambda: sa.detection.boxes_iou3d(zeros(ROWS, 7), zeros(ROWS, 7)),
    "multibox_prior": lambda: sa.detection.multibox_prior(zeros(1, 1, 1000, 1000), [0.5] * 10_000),
    "proposal": lambda: sa.detection.proposal(
        zeros(1, 2, 1, 1), zeros(1, 4, 1, 1), [[8, 8, 1]], [1], [1], 8, 0.5, MOST, MOST, 1, False
    ),
    "csrmm": lambda: sa.csr.csrmm(column(ROWS), zeros(1, 1 << 20)),
    "sparse_dense": lambda: sa.csr.sparse_dense(zeros(1 << 20, 1), column(ROWS)),
    "copy_reduce_sum": lambda: sa.csr.copy_reduce_sum(zeros(1, 1 << 20), graph=flat(ROWS)),
    "CSR transpose": lambda: sa.csr.transpose(flat(MOST)),
    "nn.Linear": lambda: sa.nn.Linear(1 << 20, 1 << 20),
    "nn.Linear at its limit": lambda: sa.nn.Linear(MOST, MOST),
    "nn.Conv": lambda: sa.nn.Conv(1 << 16, 1 << 16),
    "nn.BatchNorm": lambda: sa.nn.BatchNorm(MOST),
    "nn.UNet": lambda: sa.nn.UNet(3, 3, (1 << 16, 1 << 17)),
    "a layer's result": lambda: sa.nn.Linear(1, 1 << 20)(scattered()),
}
REQUESTS = PAST_A_LIMIT | {name: (request, NO_ROOM) for name, request in TOO_LARGE.items()}


def attempt(rounds=1):
    """For each request, what went wrong or `None`, and its least time in seconds, inputs included."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + HEADROOM, resource.getrlimit(resource.RLIMIT_AS)[1]))
    return {
        name: min((_try(*case) for _ in range(rounds)), key=lambda o: o[1]) for name, case in REQUESTS.items()
    }


def _try(request, expected):
    start, fault = time.perf_counter(), "it was not refused"
    try:
        request()
    except Exception as error:
        fault = None if isinstance(error, ValueError) and re.search(expected, str(error)) else repr(error)
    return fault, time.perf_counter() - start
