"""The mixed-model equations of a single grouping, for many covariances at once."""

from typing import NamedTuple

import numpy as np

from trialwise.design.aggregation import find_identical_rows, sum_outer_products
from trialwise.mixed.covariance import RandomEffectsCovariance
from trialwise.mixed.inference.equations import WorkingData, compute_cross_products
from trialwise.posterior.importance_sampling import split_into_batches
from trialwise.posterior.small_matrices import invert_positive_definite

_MAX_PRECOMPUTED = 50_000_000  # numbers: 400 MB


class Solutions(NamedTuple):
    """The members of `Solution` of the same names, with a first axis of draws."""

    log_determinant: np.ndarray
    squares: np.ndarray
    coefficients: np.ndarray
    coefficient_covariance: np.ndarray


class VectorizedEquations:
    """Units with the same design share one small inverse matrix K = (Σ⁻¹ + ZᵀWZ)⁻¹.

    Eliminating them is linear in the entries of K. If memory allows, the coefficient of each entry
    is therefore precomputed, and a draw costs one matrix-vector product.

    Attributes
    ----------
    cost : int
        Roughly, the numbers that one draw touches.
    """

    def __init__(self, structure: RandomEffectsCovariance, fixed: np.ndarray, data: WorkingData):
        self.structure = structure
        _, unit, self.cross, self.dense, _ = compute_cross_products([structure], fixed, data)
        rounded = (unit / np.abs(unit).max()).reshape(len(unit), -1).round(12) + 0.0
        keys = np.column_stack([structure.group_index, rounded])
        self.pattern_index, members = find_identical_rows(keys)
        self.pattern_sizes = np.bincount(self.pattern_index)
        self.pattern_groups = structure.group_index[members]
        self.pattern_products = unit[members].transpose(1, 2, 0)
        self.effect_pairs = np.triu_indices(structure.effect_count)
        self.column_pairs = np.triu_indices(len(self.dense))
        shape = len(self.effect_pairs[0]), len(members), len(self.column_pairs[0])
        self.cost = 2 * self.pattern_products.size + 4 * self.dense.size
        self.coefficients = None
        if np.prod(shape) > _MAX_PRECOMPUTED:
            self.cost += self.cross.size
            return
        self.coefficients = np.empty(shape)
        for part, first, second in zip(self.coefficients, *self.effect_pairs, strict=True):
            outer = sum_outer_products(
                self.pattern_index, self.cross[:, first], self.cross[:, second]
            )
            part[:] = (outer if first == second else outer + outer.mT)[:, *self.column_pairs]

    def solve(self, covariances: np.ndarray) -> Solutions:
        """Solve for draws × groups × effects × effects. Rounding failures give NaN."""
        batches = split_into_batches(len(covariances), self.cost)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            parts = [self._solve_batch(covariances[batch]) for batch in batches]
        return Solutions(*map(np.concatenate, zip(*parts, strict=True)))

    def _solve_batch(self, covariances: np.ndarray) -> Solutions:
        # Matrix entries come first in these arrays, so that each step works on long vectors.
        prior_precision, prior_log_determinant = invert_positive_definite(
            covariances.transpose(2, 3, 1, 0)
        )
        precision = prior_precision.take(self.pattern_groups, axis=2)
        precision += self.pattern_products[..., None]
        inverse, unit_log_determinant = invert_positive_definite(precision)
        schur_complement = self.dense[..., None] - self._eliminate_units(inverse)
        covariance, fixed_log_determinant = invert_positive_definite(schur_complement[:-1, :-1])
        right_side = schur_complement[:-1, -1]
        coefficients = np.einsum("ijd,jd->id", covariance, right_side)
        log_determinant = self.structure.group_sizes @ prior_log_determinant
        log_determinant += self.pattern_sizes @ unit_log_determinant + fixed_log_determinant
        squares = schur_complement[-1, -1] - (right_side * coefficients).sum(axis=0)
        return Solutions(log_determinant, squares, coefficients.T, covariance.transpose(2, 0, 1))

    def _eliminate_units(self, inverse: np.ndarray) -> np.ndarray:
        """The sum over units of crossᵀ K cross, as columns × columns × draws."""
        column_count, draw_count = len(self.dense), inverse.shape[-1]
        if self.coefficients is None:
            weighted = inverse.transpose(3, 2, 0, 1)[:, self.pattern_index] @ self.cross
            stacked = weighted.reshape(draw_count, -1, column_count)
            return (self.cross.reshape(-1, column_count).T @ stacked).transpose(1, 2, 0)
        entries = inverse[self.effect_pairs].reshape(-1, draw_count)
        upper = self.coefficients.reshape(len(entries), -1).T @ entries
        total = np.empty((column_count, column_count, draw_count))
        total[self.column_pairs] = total[self.column_pairs[::-1]] = upper
        return total
