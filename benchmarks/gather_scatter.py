"""The baseline: sparse convolution in NumPy or CuPy: a gather, a BLAS product and a scatter for each tap."""

import numpy as np

import sparsearr as sa

BASELINE = "gather, BLAS, scatter"


class GatherScatter:
    """Layers on an odd kernel's map from a grid to itself. The centre tap needs no gather or scatter."""

    def __init__(self, kmap: sa.KernelMap) -> None:
        self._centre = len(kmap.taps) // 2
        taps = [tap for tap in range(len(kmap.taps)) if tap != self._centre]
        self._pairs = [(tap, *(rows.astype(np.intp) for rows in kmap.pairs(tap))) for tap in taps]

    def forward(self, features: np.ndarray, weight: np.ndarray) -> np.ndarray:
        matrices = weight.reshape(-1, *weight.shape[-2:])
        result = features @ matrices[self._centre]
        for tap, inputs, outputs in self._pairs:
            product = features.take(inputs, axis=0) @ matrices[tap]
            product += result.take(outputs, axis=0)
            result[outputs] = product
        return result

    def backward(self, features: np.ndarray, weight: np.ndarray, grad: np.ndarray) -> list[np.ndarray]:
        matrices = weight.reshape(-1, *weight.shape[-2:])
        d_features, d_matrices = grad @ matrices[self._centre].T, np.empty_like(matrices)
        d_matrices[self._centre] = features.T @ grad
        for tap, inputs, outputs in self._pairs:
            gathered = grad.take(outputs, axis=0)
            d_matrices[tap] = features.take(inputs, axis=0).T @ gathered
            product = gathered @ matrices[tap].T
            product += d_features.take(inputs, axis=0)
            d_features[inputs] = product
        return [d_features, d_matrices.reshape(weight.shape)]
