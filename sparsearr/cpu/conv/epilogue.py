"""A convolution's bias and `Epilogue`, in the form that its kernels take."""

import numpy as np

from ..._interface.conv import ACTIVATIONS, Epilogue
from ..._interface.norms import NormTerms
from .. import norm_coefficients
from ..arrays import astype, widen

Finish = tuple[np.ndarray, np.ndarray, int, float]
"""The arguments that a kernel hands on to `simd.finishing`: `terms`, `residual`, `activation` and `slope`."""


def fold_norm(
    mean: np.ndarray, var: np.ndarray, eps: float, weight: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    terms = NormTerms(mean[None], var[None], eps, weight, bias)
    return norm_coefficients.forward(terms, widen(mean).dtype)[0][0]


def finishing(bias: np.ndarray | None, epilogue: Epilogue, y: np.ndarray) -> Finish:
    """`terms` has the bias in its first row, and then any affine terms. An absent residual has no rows."""
    terms = np.zeros((1 if epilogue.affine is None else 4, y.shape[1]), y.dtype)
    if bias is not None:
        terms[0] = astype(bias, y.dtype)
    if epilogue.affine is not None:
        terms[1:] = epilogue.affine
    residual = terms[:0] if epilogue.residual is None else widen(epilogue.residual)
    return terms, residual, ACTIVATIONS.index(epilogue.activation), epilogue.slope
