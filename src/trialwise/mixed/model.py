"""A mixed model with one covariance structure: its REML fit and its posterior estimates."""

import math
from functools import cached_property

import numpy as np
from scipy.special import gammaincinv

from trialwise.design import Contrast
from trialwise.mixed.inference.equations import Solution, Structures
from trialwise.mixed.inference.linear import LinearLikelihood
from trialwise.mixed.inference.logistic import LogisticLikelihood
from trialwise.mixed.inference.posterior import CovariancePosterior
from trialwise.mixed.inference.reml import RemlFit
from trialwise.mixed.inference.surrogate import CovarianceDraws
from trialwise.mixed.inference.threads import limit_threads
from trialwise.mixed.matrices import ModelMatrices
from trialwise.posterior.distribution import Distribution
from trialwise.progress import track_progress

JOINT_DRAW_COUNT = 4000
_SD_QUANTILE_COUNT = 127  # of the residual SD; a prime, so that they cut across the replicates


class MixedModel:
    """The model η = Xβ + Z_participant u + Z_item v, fitted in stages as they are needed.

    Every estimate has flat priors on β, so none depends on the prior of a test. Variances are
    relative to the residual variance, which is 1 for log odds.
    """

    def __init__(self, matrices: ModelMatrices, structures: Structures):
        self.matrices, self.structures = matrices, structures

    @cached_property
    def reml(self) -> RemlFit:
        likelihood_class = LogisticLikelihood if self.matrices.is_binary else LinearLikelihood
        with limit_threads():
            return RemlFit(likelihood_class(self.matrices, self.structures))

    @cached_property
    def posterior(self) -> CovariancePosterior:
        return CovariancePosterior(self.reml)

    @property
    def draws(self) -> CovarianceDraws:
        return self.posterior.draws

    @property
    def weights(self) -> np.ndarray:
        return self.posterior.sample.weights

    @cached_property
    def residual_sds(self) -> np.ndarray:
        """One draw of the residual SD for each draw of the covariances."""
        df, variance = self.reml.likelihood.residual_df, self.draws.residual_variance
        if math.isinf(df):
            return np.sqrt(variance)
        probabilities = (np.arange(_SD_QUANTILE_COUNT) + 0.5) / _SD_QUANTILE_COUNT
        chi_squares = 2 * gammaincinv(df / 2, probabilities)
        return np.sqrt(
            variance * df / chi_squares[np.arange(len(variance)) * 48 % len(chi_squares)]
        )

    @cached_property
    def joint_draws(self) -> tuple[np.ndarray, np.ndarray]:
        """Equally weighted draws: the index of each one's covariances, and its coefficients."""
        rng, pair_count = np.random.default_rng(0), JOINT_DRAW_COUNT // 2
        indices = self.posterior.sample.resample(pair_count)
        distinct, positions = np.unique(indices, return_inverse=True)
        eigenvalues, eigenvectors = np.linalg.eigh(self.draws.coefficient_covariance[distinct])
        normal = rng.standard_normal((pair_count, eigenvalues.shape[1]))
        normal *= self.residual_sds[indices, None] * np.sqrt(np.abs(eigenvalues[positions]))
        deviations = np.array([eigenvectors[k] @ x for k, x in zip(positions, normal, strict=True)])
        # Antithetic pairs make medians precise.
        order = rng.permutation(JOINT_DRAW_COUNT)
        indices, deviations = (
            np.tile(indices, 2)[order],
            np.vstack([deviations, -deviations])[order],
        )
        return indices, self.draws.coefficients[indices] + deviations

    def compute_moments(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and SD of a contrast of the coefficients, at each draw."""
        variance = np.abs(self.draws.coefficient_covariance @ row @ row)
        return self.draws.coefficients @ row, self.residual_sds * np.sqrt(variance)

    def estimate_effect(
        self, row: np.ndarray, unit_variance: np.ndarray | None = None
    ) -> Distribution:
        """The posterior of a contrast, divided by the SD whose relative variance is given."""
        mean, sd = self.compute_moments(row)
        unit = 1 if unit_variance is None else self.residual_sds * np.sqrt(unit_variance)
        return Distribution.from_normal_mixture(mean / unit, sd / unit, self.weights)

    def estimate_sd(self, relative_variance: np.ndarray | float) -> Distribution:
        """The posterior of an SD on the model scale, from its relative variance at each draw."""
        return Distribution.from_draws(self.residual_sds * np.sqrt(relative_variance), self.weights)

    def get_random_rows(self, index: int, contrast: Contrast) -> np.ndarray:
        """A contrast as weights on one participant's (`index` 0) or item's (1) effects."""
        structure = self.structures[index]
        terms, grid = structure.grouping.terms, contrast.reference_grid
        return contrast.weights @ self.matrices.coding.build_columns(terms, grid) @ structure.basis

    def compute_variances(self, index: int, rows: np.ndarray) -> np.ndarray:
        """The variance of `rows` of a unit's effects, averaged over rows, as draws × groups."""
        return np.tensordot(self.draws.covariances[index], rows.T @ rows, 2) / len(rows)

    @cached_property
    def score_rows(self) -> np.ndarray:
        """The weights that give a participant's true score in each cell, whose SD is δ's unit."""
        structure, grid = self.structures[0], self.matrices.cells.build_reference_grid()
        return self.matrices.coding.build_columns(structure.grouping.terms, grid) @ structure.basis

    @limit_threads()
    def solve_at_draws(self, key: np.ndarray) -> list[tuple[Solution, float]]:
        """The posterior of all effects, and the residual SD, at a few draws stratified by `key`.

        Many units make each solution costly, but they also make the draws alike.
        """
        reference = self.posterior.surrogate.reference
        products = reference.solution.products
        cost = products.patterns.deviations.size * len(products.dense)
        draw_count = int(np.clip(3_000_000 // cost, 4, 16))
        indices = self.posterior.sample.resample(draw_count, key)
        solutions = []
        for index in track_progress(indices, "Estimating the random effects"):
            covariances = [covariance[index] for covariance in self.draws.covariances]
            solution = self.reml.likelihood.evaluate(covariances, reference).solution
            solutions.append((solution, float(self.residual_sds[index])))
        return solutions
