"""A user's script for `test_typing.py`. mypy checks it, and nothing runs it.

A wrong call carries the error that it must give, and mypy reports such a comment if it is not needed.
"""

from typing import Any, assert_type

import numpy as np
from matplotlib.figure import Figure
from scipy.sparse import csr_array

import sparsearr as sa

x = sa.SparseTensor([[0, 0], [0, 1]], [1.0, 2.0])
weight, rows = np.ones((3, 3, 1, 1), np.float32), np.ones((2, 1), np.float32)

# Arrays may be lists, and geometry an integer, a tuple, a list or an array.
assert_type(sa.conv(x, weight, [0.5], stride=2, padding=(1, 1), dilation=[1, 2]), sa.SparseTensor)
assert_type(sa.conv_transpose(x, weight, stride=np.array([2, 2]), onto=x.grid), sa.SparseTensor)
assert_type(sa.max_pool.vjp(x, np.int64(2), onto=x)[0], sa.SparseTensor)
assert_type(sa.conv.vjp(x, weight)[1](rows, wrt=["weight"]), tuple[Any, ...])
assert_type(sa.conv_forward(sa.kernel_map(x, 3), [1, 2], weight), np.ndarray)
assert_type(sa.broadcast(x, sa.global_pool(x, "mean"), "add"), sa.SparseTensor)
assert_type(sa.prune(x, [True, False]), sa.SparseTensor)
assert_type(sa.unstack(sa.stack((x, x))), list[sa.SparseTensor])
assert_type(sa.interpolate(x, [(0.5, 0.5)]), np.ndarray)
assert_type(sa.cross_entropy(x, [0, -1]), np.ndarray)
assert_type(sa.topk(range(5), 2), tuple[np.ndarray, np.ndarray])
assert_type(sa.msmv_sampling([weight, weight], rows, rows), np.ndarray)
assert_type(sa.dense.conv(weight, weight, padding="SAME", out_dtype=np.float32), np.ndarray)
assert_type(sa.csr.csrmm(csr_array(rows), [[1.0]]), np.ndarray)
assert_type(sa.csr.transpose(sa.csr.CSR([1.0], [0], [0, 1], (1, 1))), sa.csr.CSR)
assert_type(sa.detection.multibox_prior(weight, 0.5, [1, 2, 0.5], (0.1, 0.1)), np.ndarray)
assert_type(sa.interop.weights.from_minkowski(rows, (3, 3), region="cross"), np.ndarray)
assert_type(sa.plot.draw(x, [0, 1], names=["a", "b"], colors={0: "red", 1: (0, 0, 1)}), Figure)

# A tensor gives a tensor, and an array an array.
assert_type(sa.relu(x), sa.SparseTensor)
assert_type(sa.relu(x.features), np.ndarray)
assert_type(sa.leaky_relu([[1.0, -1.0]], 0.1), np.ndarray)
assert_type(sa.linear.vjp(x, [[1.0]])[0], sa.SparseTensor)
assert_type(sa.batch_norm.vjp(rows, eps=1e-3)[0], np.ndarray)

sa.conv(rows, weight)  # type: ignore[arg-type]
sa.conv(x, weight, stride=1.5)  # type: ignore[arg-type]
sa.conv.vjp(x, weight, strides=2)  # type: ignore[call-arg]
sa.global_pool(x, "min")  # type: ignore[arg-type]
sa.layer_norm(x, eps="small")  # type: ignore[call-overload]
sa.csr.csrmm(rows, rows)  # type: ignore[arg-type]
