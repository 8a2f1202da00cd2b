"""Small inputs that the tests of both frameworks share."""

import numpy as np

import sparsearr as sa


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def grid(rows=12, seed=0):
    cells = np.random.default_rng(seed).permutation(25)[:rows]
    return sa.Grid(np.stack(np.divmod(cells, 5), 1))


def layer(rows=12, groups=1):
    """Features, weight and bias."""
    return normal(rows, 4), normal(3, 3, 4 // groups, 2), normal(2)


def giving(make):
    """A function whose result and gradient are both `make(their input)`."""

    @sa.differentiable("x")
    def function(x):
        return make(x), lambda grad, wrt: (make(grad),)

    return function


def product(a, b):
    return a * b


product.vjp = lambda a, b: (a * b, lambda grad: (grad * b, grad * a))


@sa.differentiable("listed", "more")
def weighted_sum(listed, *more):
    total = sum((i + 1) * item for i, item in enumerate([*listed, *more]))
    return total, lambda grad, wrt: (
        [(i + 1) * grad for i in range(len(listed))],
        [(len(listed) + i + 1) * grad for i in range(len(more))],
    )


def csr(values):
    return sa.csr.CSR(values, np.array([3, 0, 1]), np.array([0, 2, 2, 3]), (3, 4))


# Each takes a framework's `wrap` and then its arrays, whose shapes follow.
WRAPPED = {
    "keywords": (lambda wrap, x, w: wrap(sa.linear)(weight=w, x=x), [(5, 4), (4, 2)]),
    "scalar": (lambda wrap, x: wrap(sa.cross_entropy)(x, np.array([2, 0, -1, 1])), [(4, 3)]),
    "two results": (lambda wrap, a: wrap(sa.topk)(a, 2)[0], [(3, 5)]),
    "matrix": (lambda wrap, values, b: wrap(sa.csr.csrmm)(csr(values), b), [(3,), (4, 2)]),
    "lists": (lambda wrap, a, b, c: wrap(weighted_sum)([a, np.ones(2), b], c, a), [(2,)] * 3),
    "own vjp": (lambda wrap, a, b: wrap(product)(a, b), [(3,), (3,)]),
    "reversed": (lambda wrap, x: wrap(giving(lambda a: a[::-1]))(x), [(3, 2)]),
}
