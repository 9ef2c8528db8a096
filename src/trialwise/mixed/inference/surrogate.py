"""A likelihood that is cheap for thousands of draws of the covariances.

For a linear model of participants alone, it is exact. Otherwise it is built in two steps:

1. Each grouping is solved alone, with the other's effects and any EP sites held at a reference
   point, and the changes from that point are added. This is exact for a balanced crossed design.
2. Unless it is negligible, what remains is regressed on the variances and correlations, over a few
   exact evaluations. The residual SD of that regression measures the surrogate's accuracy.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from trialwise.mixed.inference.equations import Evaluation, WorkingData
from trialwise.mixed.inference.linear import LinearLikelihood
from trialwise.mixed.inference.logistic import LogisticLikelihood
from trialwise.mixed.inference.scoring import Likelihood
from trialwise.mixed.inference.vectorized import Solutions, VectorizedEquations
from trialwise.progress import track_progress

_VALIDATION_DRAW_COUNT = 8
_NEGLIGIBLE_ERROR = (
    0.2  # the SD of the error in log likelihood, over draws wider than the posterior
)
_RIDGE_PENALTY = 0.01  # on standardized features


class CovarianceDraws(NamedTuple):
    """Values of the covariances, and the model given each. All arrays have draws first.

    Attributes
    ----------
    log_likelihood : ndarray
        With all effects and the residual SD integrated out.
    residual_variance : ndarray
        Its estimate, to which all other variances are relative. It is 1 if it is fixed.
    coefficients, coefficient_covariance : ndarray
        The posterior mean and covariance of the fixed effects.
    covariances : sequence of ndarray
        Of each grouping's random effects, as draws × groups × effects × effects.
    """

    log_likelihood: np.ndarray
    residual_variance: np.ndarray
    coefficients: np.ndarray
    coefficient_covariance: np.ndarray
    covariances: Sequence[np.ndarray]

    @classmethod
    def from_arrays(cls, arrays: Sequence[np.ndarray]) -> CovarianceDraws:
        return cls(arrays[0], arrays[1], arrays[2], arrays[3], arrays[4:])

    def to_arrays(self) -> list[np.ndarray]:
        return [*self[:4], *self.covariances]

    def select(self, index: np.ndarray | slice) -> CovarianceDraws:
        return CovarianceDraws.from_arrays([array[index] for array in self.to_arrays()])


class _Regression(NamedTuple):
    """The discrepancy is constant beyond the range of features on which it was fitted."""

    centre: np.ndarray
    scale: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    coefficients: np.ndarray

    def build_columns(self, features: np.ndarray) -> np.ndarray:
        standardized = (np.clip(features, self.lower, self.upper) - self.centre) / self.scale
        return np.column_stack([np.ones(len(features)), standardized, standardized**2])


class SurrogateLikelihood:
    """The likelihood around a `reference` evaluation, which was made at `covariances`.

    Attributes
    ----------
    is_exact : bool
        Whether it equals the likelihood.
    error : float
        The SD of its error in log likelihood over the posterior, once it is calibrated.
    cost : int
        Roughly, the numbers that one draw touches.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        covariances: Sequence[np.ndarray],
        reference: Evaluation,
        covariance_correction: np.ndarray,
    ):
        self.likelihood, self.reference = likelihood, reference
        self.covariance_correction = covariance_correction
        structures, data = likelihood.structures, reference.data
        self.is_exact = isinstance(likelihood, LinearLikelihood) and len(structures) == 1
        self.error = 0.0
        self._regression: _Regression | None = None
        self._equations = []
        for index, structure in enumerate(structures):
            other_effects = sum(
                other.design @ reference.solution.effects[other_index].ravel()
                for other_index, other in enumerate(structures)
                if other_index != index
            )
            response = data.weighted_response - data.weights * other_effects
            adjusted = WorkingData(data.weights, response, data.squares)
            self._equations.append(
                VectorizedEquations(structure, likelihood.matrices.fixed, adjusted)
            )
        self._at_reference = self._sum_solutions([x[None] for x in covariances])
        self.cost = sum(equations.cost for equations in self._equations)

    def evaluate(self, covariances: Sequence[np.ndarray]) -> CovarianceDraws:
        """The model at each draw. Where rounding breaks it, the log likelihood is −∞."""
        solution, df = self.reference.solution, self.likelihood.residual_df
        pairs = zip(self._sum_solutions(covariances), self._at_reference, strict=True)
        change = Solutions(*(values - at_reference for values, at_reference in pairs))
        deviance, residual_variance = change.squares, np.ones(len(change.squares))
        if math.isfinite(df):
            residual_variance = (solution.squares + change.squares) / df
            with np.errstate(invalid="ignore", divide="ignore"):
                deviance = df * np.log1p(change.squares / solution.squares)
        log_likelihood = self.reference.log_likelihood - (change.log_determinant + deviance) / 2
        coefficients = self.likelihood.offset + solution.coefficients + change.coefficients
        covariance = solution.coefficient_covariance + change.coefficient_covariance
        if not self.is_exact:
            covariance = self.covariance_correction @ covariance @ self.covariance_correction.T
        if self._regression:
            columns = self._regression.build_columns(self._compute_features(covariances))
            discrepancy = columns @ self._regression.coefficients
            log_likelihood += discrepancy[:, 0]
            coefficients += discrepancy[:, 1 : 1 + coefficients.shape[1]]
            sd_ratio = np.exp(discrepancy[:, 1 + coefficients.shape[1] :])
            covariance *= sd_ratio[:, :, None] * sd_ratio[:, None]

        is_invalid = ~np.isfinite(log_likelihood) | ~(np.einsum("dii->di", covariance) > 0).all(1)
        log_likelihood[is_invalid], residual_variance[is_invalid] = -np.inf, 1
        coefficients[is_invalid], covariance[is_invalid] = 0, np.eye(coefficients.shape[1])
        return CovarianceDraws(
            log_likelihood, residual_variance, coefficients, covariance, covariances
        )

    def evaluate_exactly(self, covariances: Sequence[np.ndarray]) -> CovarianceDraws:
        """As `evaluate`, but from the likelihood itself, one draw at a time."""
        exact, correction = self.evaluate(covariances), self.covariance_correction
        options = {"tolerance": 0.03} if isinstance(self.likelihood, LogisticLikelihood) else {}
        draws = list(zip(*covariances, strict=True))
        for index, draw in enumerate(track_progress(draws, "Evaluating the likelihood")):
            try:
                evaluation = self.likelihood.evaluate(draw, self.reference, **options)  # type: ignore[arg-type]
            except np.linalg.LinAlgError:
                exact.log_likelihood[index] = -np.inf
                continue
            solution = evaluation.solution
            exact.log_likelihood[index] = evaluation.log_likelihood
            exact.residual_variance[index] = evaluation.residual_variance
            exact.coefficients[index] = self.likelihood.offset + solution.coefficients
            covariance = correction @ solution.coefficient_covariance @ correction.T
            exact.coefficient_covariance[index] = covariance
        return exact

    def calibrate(self, covariances: Sequence[np.ndarray]) -> None:
        """Fit the discrepancies in log likelihood, coefficients and their log SDs."""
        approximate = self.evaluate(covariances)
        if isinstance(self.likelihood, LinearLikelihood):
            subset = approximate.select(slice(_VALIDATION_DRAW_COUNT))
            errors = (
                self.evaluate_exactly(subset.covariances).log_likelihood - subset.log_likelihood
            )
            self.error = float(errors.std(ddof=1))
            if self.error < _NEGLIGIBLE_ERROR:
                return
        exact = self.evaluate_exactly(covariances)
        is_valid = np.isfinite(exact.log_likelihood + approximate.log_likelihood)
        exact, approximate = exact.select(is_valid), approximate.select(is_valid)
        variance_ratio = np.einsum("dii->di", exact.coefficient_covariance) / np.einsum(
            "dii->di", approximate.coefficient_covariance
        )
        discrepancies = np.column_stack(
            [
                exact.log_likelihood - approximate.log_likelihood,
                exact.coefficients - approximate.coefficients,
                np.log(variance_ratio) / 2,
            ]
        )
        features = self._compute_features(exact.covariances)
        summaries = features.mean(0), features.std(0) + 1e-9, features.min(0), features.max(0)
        regression = _Regression(*summaries, coefficients=np.empty(0))
        columns = regression.build_columns(features)
        penalty = _RIDGE_PENALTY * np.diag(np.arange(columns.shape[1]) > 0)
        projection = np.linalg.solve(columns.T @ columns + penalty, columns.T)
        self._regression = regression._replace(coefficients=projection @ discrepancies)
        residuals = discrepancies[:, 0] - columns @ self._regression.coefficients[:, 0]
        self.error = math.sqrt(residuals @ residuals / max(len(columns) - columns.shape[1], 1))

    def _sum_solutions(self, covariances: Sequence[np.ndarray]) -> Solutions:
        pairs = zip(self._equations, covariances, strict=True)
        solutions = [equations.solve(covariance) for equations, covariance in pairs]
        return Solutions(*(reduce(np.add, parts) for parts in zip(*solutions, strict=True)))

    def _compute_features(self, covariances: Sequence[np.ndarray]) -> np.ndarray:
        """The log variances and the correlations of units' observed effects."""
        features = []
        for structure, covariance in zip(self.likelihood.structures, covariances, strict=True):
            variances = np.einsum("dgii->dgi", covariance)
            observed = variances + structure.sampling_variance[:, structure.term_index]
            entries = covariance / np.sqrt(observed[..., None] * observed[..., None, :])
            np.einsum("dgii->dgi", entries)[:] = np.log(observed)
            by_group = np.tensordot(entries, structure.cholesky_patterns, ([2, 3], [1, 2]))
            features.append(by_group.reshape(len(covariance), -1))
        return np.hstack(features)
