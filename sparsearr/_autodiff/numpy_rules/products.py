"""Matrix products. On the CPU they run on the convolution kernels, as a BLAS's bits vary with its threads."""

import itertools
import math
import string
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..._core import backends, dtypes
from ..._core.backends import CPU, Backend
from ..._core.convolution import pointwise
from ..._core.tensor import SparseTensor
from ..._interface.types import Array
from ..arrays import on_device
from ..traced import computed, derived, operands, rule_for
from .elementwise import apply_ufunc
from .indexing import diagonal
from .reductions import total
from .shapes import as_arrays, concatenate, hollow, moveaxis, reshape, transpose


@rule_for(np.matmul, tensors=True)
def _matmul(a: Any, b: Any) -> Any:
    if isinstance(a, SparseTensor) or isinstance(b, SparseTensor):
        result, (rows, matrix) = computed(np.matmul, a, b)
        if matrix.ndim == 1:
            b, matrix = reshape(b, (-1, 1)), matrix.reshape(-1, 1)
        return _linked(result, a, b, rows, matrix)
    a, b = as_arrays(a, b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul cannot multiply the shapes {a.shape} and {b.shape}")
    if b.ndim == 1:
        return reshape(_matmul(a, reshape(b, (len(b), 1))), a.shape[:-1])
    if b.ndim == 2 and a.ndim != 2:
        rows = reshape(a, (math.prod(a.shape[:-1]), len(b)))
        return reshape(_matmul(rows, b), a.shape[:-1] + b.shape[1:])
    if a.ndim == 1:
        return reshape(_matmul(reshape(a, (1, len(a))), b), b.shape[:-2] + b.shape[-1:])
    left, right = operands(a, b)[1]
    return _linked(_product(left, right), a, b, left, right)


def _linked(result: Any, a: Any, b: Any, left: Array, right: Array) -> Any:
    return derived(
        "matmul",
        result,
        (a, lambda g: _product(g, right.swapaxes(-1, -2))),
        (b, lambda g: _product(left.swapaxes(-1, -2), g)),
    )


def _product(a: Array, b: Array) -> Array:
    """`a @ b` for plain matrices, or stacks of them."""
    backend, dtype = backends.of(a=a, b=b), dtypes.common(a.dtype, b.dtype)
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns, arrays = a.shape[-2], b.shape[-1], backend.arrays
    if not (a.size and b.size):
        return arrays.full((*stack, rows, columns), 0, dtype)
    if not dtypes.is_float(dtype):
        return arrays.apply(np.matmul, a, b)
    with on_device(backend):
        a, b = (matrix.astype(dtypes.wide(dtype), copy=False) for matrix in (a, b))
    if not stack:
        result = _matrix_product(backend, a, b)
    elif backend is CPU:
        result = _stacked_product(*(np.broadcast_to(m, stack + m.shape[-2:]) for m in (a, b)))
    else:
        result = arrays.apply(np.matmul, a, b)  # cuBLAS repeats its bits on one device
    return arrays.astype(arrays.contiguous(result), dtype)


def _matrix_product(backend: Backend, a: Array, b: Array) -> Array:
    """A long inner axis makes the product a weight gradient, whose kernel shares that axis among threads."""
    contiguous, (rows, depth), columns = backend.arrays.contiguous, a.shape, b.shape[1]
    if depth <= max(rows, columns):
        convolution, identity = pointwise(backend, contiguous(a), b, None, False)
        return convolution.forward(identity, False, rows)
    unread = backend.arrays.empty((rows, columns), a.dtype)
    convolution, identity = pointwise(backend, contiguous(a.T), unread, None, False)
    product = convolution.backward(identity, False, contiguous(b), False, frozenset({"weight"}))[1]
    return product.reshape(rows, columns)


def _stacked_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Each pair of matrices is one group of a grouped convolution."""
    *stack, rows, depth = a.shape
    groups, contiguous = math.prod(stack), CPU.arrays.contiguous
    features = contiguous(np.moveaxis(a, -2, 0)).reshape(rows, groups * depth)
    weight = contiguous(np.moveaxis(b, -2, 0)).reshape(1, depth, -1)
    identity = CPU.maps.identity(CPU.arrays.arange(rows))
    result = CPU.conv.forward(identity, features, weight, None, groups, False, False)
    return np.moveaxis(result.reshape(rows, *stack, -1), 0, -2)


@rule_for(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = as_arrays(a, b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    if (inner := [a.shape[i] for i in left]) != [b.shape[i] for i in right]:
        raise ValueError(f"axes {left} of the shape {a.shape} do not match axes {right} of {b.shape}")
    a, b = moveaxis(a, left, range(-len(left), 0)), moveaxis(b, right, range(len(right)))
    rows, columns, depth = a.shape[: a.ndim - len(left)], b.shape[len(right) :], math.prod(inner)
    product = _matmul(reshape(a, (math.prod(rows), depth)), reshape(b, (depth, math.prod(columns))))
    return reshape(product, rows + columns)


@rule_for(np.dot)
def _dot(a: Any, b: Any) -> Any:
    a, b = as_arrays(a, b)
    return _tensordot(a, b, (-1, -min(b.ndim, 2))) if a.ndim and b.ndim else apply_ufunc(np.multiply, a, b)


@rule_for(np.outer)
def _outer(a: Any, b: Any) -> Any:
    a, b = as_arrays(a, b)
    return reshape(a, (-1, 1)) * reshape(b, (1, -1))


@rule_for(np.cross)
def _cross(a: Any, b: Any) -> Any:
    a, b = as_arrays(a, b)
    if a.shape[-1:] != (3,) or b.shape[-1:] != (3,):
        raise ValueError(f"cross needs a last axis of size 3, not the shapes {a.shape} and {b.shape}")
    x, y = ([v[..., i : i + 1] for i in range(3)] for v in (a, b))
    return concatenate([x[i - 2] * y[i - 1] - x[i - 1] * y[i - 2] for i in range(3)], -1)


@rule_for(np.trace)
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return total(diagonal(a, offset, axis1, axis2), -1)


_Term = tuple[Any, str]
"""An operand of `einsum`, and a letter for each of its axes."""


@rule_for(np.einsum)
def _einsum(subscripts: Any, *items: Any, optimize: Any = True) -> Any:
    """Products of two operands at a time, in the order that NumPy's planner gives."""
    if not isinstance(subscripts, str):
        raise TypeError("einsum on a traced value needs its subscripts as a string, such as 'ij,jk->ik'")
    arrays = as_arrays(*items)
    path = np.einsum_path(subscripts, *map(hollow, arrays), optimize="greedy")[0][1:]  # which checks them too
    labels, output = _labels(subscripts, [a.ndim for a in arrays])
    terms = [_without_repeats(a, letters) for a, letters in zip(arrays, labels, strict=True)]
    sizes = {c: n for a, letters in terms for c, n in zip(letters, a.shape, strict=True) if n != 1}
    terms = [
        _arranged(term, [c for c, n in zip(term[1], term[0].shape, strict=True) if n != 1]) for term in terms
    ]
    for step in path:
        term, *others = (terms.pop(i) for i in sorted(step, reverse=True))
        while others:
            other = others.pop()
            term = _contracted(term, other, output + "".join(letters for _, letters in terms + others), sizes)
        terms.append(term)
    result, _ = _arranged(terms[0], [c for c in output if c in sizes])
    return reshape(result, [sizes.get(c, 1) for c in output])


def _labels(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the output, with unused ones in place of an ellipsis."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)
    parts = inputs.split(",")
    hidden = [rank - len(part.replace("...", "")) for part, rank in zip(parts, ranks, strict=True)]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    labels = [part.replace("...", spare[:count][::-1]) for part, count in zip(parts, hidden, strict=True)]
    return labels, output.replace("...", spare[: max(hidden)][::-1])


def _without_repeats(a: Any, letters: str) -> _Term:
    for i, j in itertools.combinations(range(len(letters)), 2):
        if letters[i] == letters[j]:
            return _without_repeats(
                diagonal(a, 0, i, j), letters[:i] + letters[i + 1 : j] + letters[j + 1 :] + letters[i]
            )
    return a, letters


def _arranged(term: _Term, wanted: list[str]) -> _Term:
    """These axes in this order, summed over the others."""
    a, letters = term
    kept, dropped = (
        [c for c in letters if c in wanted],
        tuple(i for i, c in enumerate(letters) if c not in wanted),
    )
    if any(a.shape[i] != 1 for i in dropped):
        a = total(a, dropped)
    elif dropped:
        a = reshape(a, [n for i, n in enumerate(a.shape) if i not in dropped])
    return transpose(a, [kept.index(c) for c in wanted]), "".join(wanted)


def _contracted(left: _Term, right: _Term, needed: str, sizes: dict[str, int]) -> _Term:
    """The product of two terms, summed over every letter that is not `needed` later."""
    shared = [c for c in left[1] if c in right[1]]
    stack, inner = [c for c in shared if c in needed], [c for c in shared if c not in needed]
    rows, columns = ([c for c in term[1] if c in needed and c not in shared] for term in (left, right))

    def matrices(term: _Term, first: list[str], second: list[str]) -> Any:
        groups = [stack, first, second] if stack else [first, second]
        shape = [math.prod(sizes[c] for c in group) for group in groups]
        return reshape(_arranged(term, stack + first + second)[0], shape)

    a, b = matrices(left, rows, inner), matrices(right, inner, columns)
    product, letters = _matmul(a, b) if inner else apply_ufunc(np.multiply, a, b), stack + rows + columns
    return reshape(product, [sizes[c] for c in letters]), "".join(letters)
