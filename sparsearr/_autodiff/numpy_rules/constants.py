"""Functions whose derivative is zero wherever it exists. Their results are plain arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core import backends
from ..arrays import on_device
from ..traced import rule_for, untraced

_COMPARISONS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal
_TESTS = np.isfinite, np.isinf, np.isnan, np.signbit, np.isclose, np.allclose, np.array_equal, np.any, np.all
_LOGIC = np.logical_and, np.logical_or, np.logical_not, np.logical_xor
_STEPS = np.sign, np.floor, np.ceil, np.trunc, np.rint, np.round, np.around, np.floor_divide
_POSITIONS = np.argmax, np.argmin, np.argsort, np.argpartition, np.nonzero, np.flatnonzero, np.argwhere
_COUNTS = np.count_nonzero, np.searchsorted, np.digitize
_FORMS = np.shape, np.ndim, np.size, np.result_type, np.zeros_like, np.ones_like, np.empty_like


def _constant(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    args, options = untraced((args, options))
    with on_device(backends.of(**{f"operand {i + 1}": arg for i, arg in enumerate(args)})):
        return function(*args, **options)


for _function in *_COMPARISONS, *_TESTS, *_LOGIC, *_STEPS, *_POSITIONS, *_COUNTS, *_FORMS:
    rule_for(_function, tensors=True)(functools.partial(_constant, _function))


@rule_for(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    return (_constant(np.zeros_like, a, dtype=dtype) + fill_value).astype(a.dtype if dtype is None else dtype)
