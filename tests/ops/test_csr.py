"""`sa.csr`, beside dense NumPy products and recorded results."""

import numpy as np
import pytest
from scipy import sparse

import sparsearr as sa
from sparsearr.csr import CSR
from tests.support import operator_cases
from tests.support.checks import assert_close, assert_equal, assert_same_bits
from tests.support.inputs import FLOATS, HALVES, INT32_MAX, normal


def matrix(rng, lengths, columns, dtype=np.float32, index=np.int32):
    """A host matrix with rows of these lengths. Its columns are unsorted, and repeat."""
    indptr = np.cumsum([0, *lengths]).astype(index)
    indices = rng.integers(0, max(columns, 1), indptr[-1]).astype(index)
    return CSR(normal(rng, len(indices), dtype=dtype), indices, indptr, (len(lengths), columns))


def on(device, a):
    return CSR(*map(device.put, a[:3]), a.shape)


def entries(a):
    return np.repeat(np.arange(a.shape[0]), np.diff(a.indptr)), a.indices


def full(a, data):
    result = np.zeros(a.shape)
    np.add.at(result, entries(a), np.asarray(data, float))
    return result


def check_products(device, a, width):
    rng, dtype, (rows, columns) = np.random.default_rng(1), a.data.dtype, a.shape
    wide = np.float32 if dtype in HALVES else dtype
    x, bias, g = (normal(rng, *shape, dtype=dtype) for shape in [(columns, width), (rows,), (rows, width)])
    w, x64, g64 = full(a, a.data), x.astype(float), g.astype(float)

    out, pullback = sa.csr.csrmm.vjp(on(device, a), device.put(x), device.put(bias))
    plain = [device.get(array) for array in (out, *pullback(device.put(g)))]
    out, pullback = sa.csr.sparse_dense.vjp(device.put(x.T), on(device, a), device.put(bias))
    flipped = [device.get(array).T for array in (out, *pullback(device.put(g.T)))]
    for out, d_a, d_x, d_bias in plain, [flipped[i] for i in (0, 2, 1, 3)]:
        assert_close(out, w @ x64 + bias.astype(float)[:, None], dtype)
        assert_close(d_a, (g64 @ x64.T)[entries(a)], wide)
        assert_close(d_x, w.T @ g64, dtype)
        assert_close(d_bias, g64.sum(1), wide)


def check_graph(device, a, width):
    rng, dtype, graph = np.random.default_rng(2), a.data.dtype, on(device, a._replace(data=None))
    (lhs, rhs), g = (normal(rng, n, width, dtype=dtype) for n in a.shape), a.data
    lhs64, rhs64, edges = lhs.astype(float), rhs.astype(float), full(a, np.ones(len(g)))

    out, pullback = sa.csr.copy_reduce_sum.vjp(device.put(lhs), graph=graph)
    assert_close(device.get(out), edges.T @ lhs64, dtype)
    assert_close(device.get(pullback(device.put(rhs))[0]), edges @ rhs64, dtype)

    for mapping in None, rng.permutation(len(g)):
        places = slice(None) if mapping is None else mapping
        out, pullback = sa.csr.edge_dot.vjp(
            device.put(lhs), device.put(rhs), graph=graph, out_mapping=device.put(mapping)
        )
        d_lhs, d_rhs = map(device.get, pullback(device.put(g)))
        assert_close(device.get(out)[places], (lhs64 @ rhs64.T)[entries(a)], dtype)
        assert_close(d_lhs, full(a, g[places]) @ rhs64, dtype)
        assert_close(d_rhs, full(a, g[places]).T @ lhs64, dtype)


def check_transpose(device, a):
    (rows, columns), order = entries(a), np.argsort(a.indices, kind="stable")
    t, pullback = sa.csr.transpose.vjp(on(device, a))
    assert type(t) is CSR
    assert t.shape == a.shape[::-1]
    assert_same_bits(device.get(t.data), a.data[order])
    assert_equal(device.get(t.indices), rows[order], a.indices.dtype)
    assert_equal(device.get(t.indptr), np.searchsorted(columns[order], range(a.shape[1] + 1)), a.indptr.dtype)
    assert_equal(device.get(pullback(t.data)[0]).astype(float), a.data.astype(float))


@operator_cases.each("csr.csrmm", "csr.sparse_dense", "csr.transpose", "csr.copy_reduce_sum", "csr.edge_dot")
def test_recorded_cases(device, case):
    operator_cases.replay(device, case)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_values_and_gradients_in_each_type(device, dtype):
    a = matrix(np.random.default_rng(0), [0, 3, 9, 0, 0, 1, 20, 0], 11, dtype, np.int64)
    check_products(device, a, 19)
    check_graph(device, a, 19)
    check_transpose(device, a)


@pytest.mark.simd
@pytest.mark.parametrize("width", [1, 3, 16, 64, 83, 150])
def test_every_width(device, width):
    rng = np.random.default_rng(0)
    a, x, y = matrix(rng, [5, 0, 30, 2], 7), normal(rng, 7, width), normal(rng, 4, width)
    assert_close(device.get(sa.csr.csrmm(on(device, a), device.put(x))), full(a, a.data) @ x, np.float32)
    dots = sa.csr.edge_dot(device.put(y), device.put(x), graph=on(device, a))
    assert_close(device.get(dots), (y @ x.T)[entries(a)], np.float32)


def test_a_few_long_rows(device):
    check_products(device, matrix(np.random.default_rng(0), [3, 1000, 0, 333], 2), 2)


@pytest.mark.parametrize(
    ("lengths", "columns", "width"), [([], 4, 2), ([0, 0], 0, 2), ([0, 0], 3, 2), ([2, 1], 3, 0), ([], 0, 0)]
)
def test_empty_inputs(device, lengths, columns, width):
    a = matrix(np.random.default_rng(0), lengths, columns)
    check_products(device, a, width)
    check_graph(device, a, width)
    check_transpose(device, a)


def test_types_promote_and_a_stored_zero_counts(device):
    a = CSR(np.array([2, 0]), np.array([1, 0]), np.array([0, 1, 2], np.int32), (2, 2))
    check_transpose(device, a)
    for data, dense, result in [
        ("i8", "i4", "f8"),
        ("f4", "f2", "f2"),
        ("f8", "f4", "f8"),
        ("?", "f4", "f4"),
    ]:
        b = on(device, a._replace(data=a.data.astype(data)))
        out = sa.csr.csrmm(b, device.put(np.array([[1], [3]], dense)))
        assert_equal(device.get(out), [[3 if data == "?" else 6], [0]], result)
    assert_equal(device.get(sa.csr.csrmm(on(device, a), device.put([[np.nan], [1]]))), [[2], [np.nan]])


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
def test_scipys_matrices_and_no_other_format(kind):
    dense = np.array([[0.0, 2, 0], [1, 0, 3], [0, 0, 4]])
    a = kind(dense)
    assert_equal(sa.csr.csrmm(a, np.eye(3)[::-1, ::-1]), dense)
    assert sa.gradcheck(sa.csr.csrmm, a, dense, dense[0]) is True
    t = sa.csr.transpose(a)
    assert_equal(kind(t[:3], t.shape).toarray(), dense.T)
    for other in a.T, a.tobsr(), a.tocoo():
        with pytest.raises(TypeError, match=rf"{other.format.upper()} format.*tocsr"):
            sa.csr.csrmm(other, dense)
    with pytest.raises(TypeError, match="must be a CSR matrix"):
        sa.csr.csrmm(dense, dense)


GOOD = CSR([1.0, 2.0, 3.0], [0, 2, 1], [0, 1, 1, 3], (3, 3))
EACH = [
    lambda a, x: sa.csr.csrmm(a, x),
    lambda a, x: sa.csr.sparse_dense(x, a),
    lambda a, x: sa.csr.transpose(a),
    lambda a, x: sa.csr.copy_reduce_sum(x, graph=a),
    lambda a, x: sa.csr.edge_dot(x, x, graph=a),
]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"indices": [0, 3, 1]}, r"indices\[1\] is 3"),
        ({"indices": np.array([0, 1, -1], np.int32)}, r"indices\[2\] is -1"),
        ({"indices": [2**32, 1, 1]}, r"indices\[0\] is 4,294,967,296"),
        ({"indices": [[0, 2, 1]]}, "1-D"),
        ({"indptr": [1, 1, 1, 3]}, r"indptr\[0\] is 1"),
        ({"indptr": [0, 2, 1, 3]}, r"indptr\[2\] is 1"),
        ({"indptr": [0, -(2**63), 1, 3]}, r"indptr\[1\] is -9"),
        ({"indptr": [0, 2**32 + 1, 1, 3]}, r"indptr\[1\] is 4,294,967,297"),
        ({"indptr": [0, 1, 1, 2]}, r"indptr\[3\] is 2"),
        ({"indptr": [0, 1, 1, 4]}, r"indptr\[3\] is 4"),
        ({"indptr": [0, 1, 3]}, r"indptr must have shape \(4,\)"),
        ({"shape": (3,)}, "two integers"),
        ({"shape": (3, -3)}, "shape must be from 0"),
    ],
)
def test_a_malformed_structure_is_refused(device, change, message):
    for call in EACH:
        with pytest.raises(ValueError, match=message):
            call(on(device, GOOD._replace(**change)), device.put(np.eye(3)))


def test_other_mistakes_are_refused(device):
    a, x = on(device, GOOD), device.put(np.eye(3))
    for call, message in [
        (lambda: sa.csr.csrmm(a._replace(data=a.data[:2]), x), r"a.data must have shape \(3,\)"),
        (lambda: sa.csr.csrmm(a, x[0]), r"dense must be 2-D with shape \(3, columns\)"),
        (lambda: sa.csr.csrmm(a, x, x), "bias must have shape"),
        (lambda: sa.csr.sparse_dense(x[:, :2], a), r"data must be 2-D with shape \(rows, 3\)"),
        (lambda: sa.csr.copy_reduce_sum(x[:2], graph=a), "sources"),
        (lambda: sa.csr.edge_dot(x, x[:, :2], graph=a), "equally many columns"),
        (lambda: sa.csr.edge_dot(x, x, graph=a, out_mapping=[0, 1]), "one for each edge"),
        (lambda: sa.csr.edge_dot(x, x, graph=a, out_mapping=[0, 1, 1]), "repeats"),
        (lambda: sa.csr.edge_dot(x, x, graph=a, out_mapping=[0, 1, -1]), "holds -1"),
        (lambda: sa.csr.edge_dot(x, x, graph=a, out_mapping=[0, 1, 3]), "holds 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="indices must hold integers"):
        sa.csr.transpose(a._replace(indices=a.data))


def test_a_pullback_checks_a_structure_that_has_changed():
    a, x = GOOD._replace(indices=np.array(GOOD.indices, np.int32)), np.eye(3)
    _, pullback = sa.csr.csrmm.vjp(a, x)
    a.indices.fill(INT32_MAX)
    with pytest.raises(ValueError, match="indices"):
        pullback(x)


def test_a_result_that_cannot_fit_is_refused():
    tall, wide = CSR([], [], np.zeros(2**22 + 1, np.int32), (2**22, 1)), np.zeros((1, 2**22), np.float32)
    for call in [
        lambda: sa.csr.csrmm(tall, wide),
        lambda: sa.csr.sparse_dense(wide.T, tall),
        lambda: sa.csr.copy_reduce_sum(wide, graph=CSR(None, [], [0, 0], (1, INT32_MAX))),
    ]:
        with pytest.raises(ValueError, match="does not fit in memory"):
            call()


def test_the_thread_count_changes_no_bit(set_threads):
    rng = np.random.default_rng(0)
    a, x = matrix(rng, rng.zipf(1.5, 3000) % 900, 500), normal(rng, 500, 40)
    runs = []
    for threads in 1, 3:
        set_threads(threads)
        out, pullback = sa.csr.csrmm.vjp(a, x, np.ones(3000, np.float32))
        runs.append([out, *pullback(out)])
    assert_close(out, full(a, a.data) @ x + 1, np.float32)
    for got, want in zip(*runs, strict=True):
        assert_same_bits(got, want)
