"""Invert many small matrices at once, which is far faster than one LAPACK call for each."""

import numpy as np


def invert_positive_definite(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses and log determinants of `matrices`, whose first two axes are the entries.

    Bordering adds one row and column at a time, to all matrices at once.
    """
    inverse, log_determinant = np.empty(matrices.shape), np.zeros(matrices.shape[2:])
    for size in range(len(matrices)):
        border = matrices[size, :size]
        regression = np.einsum("ij...,j...->i...", inverse[:size, :size], border)
        pivot = matrices[size, size] - np.einsum("i...,i...->...", regression, border)
        scaled = regression / pivot
        inverse[:size, :size] += scaled[:, None] * regression
        inverse[size, :size] = inverse[:size, size] = -scaled
        inverse[size, size] = 1 / pivot
        log_determinant += np.log(pivot)
    return inverse, log_determinant
