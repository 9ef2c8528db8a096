"""The likelihood of a logistic mixed model, by expectation propagation (EP).

Each row's binomial likelihood is replaced by a Gaussian site, exp(natural_mean η − precision η²/2)
in its log odds η, so that the mixed-model equations apply. All sites are updated in parallel until
each gives η the mean and variance that the binomial likelihood would. Unlike the Laplace
approximation, this stays accurate for participants and items with no errors.
"""

import math
from collections.abc import Sequence

import numpy as np

from trialwise.errors import InputError
from trialwise.mixed.inference.equations import (
    CoefficientPrior,
    Evaluation,
    Solution,
    Structures,
    WorkingData,
    compute_cross_products,
)
from trialwise.mixed.matrices import ModelMatrices

_HERMITE_NODES, _HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(11)
_MOMENT_WEIGHTS = _HERMITE_WEIGHTS * _HERMITE_NODES ** np.arange(3)[:, None] / math.sqrt(math.tau)
_MAX_ITERATIONS = 60
_UNDAMPED_ITERATIONS = 8  # sites that have not converged by then are oscillating
_MAX_LOG_ODDS = 50
_INITIAL_SD = 0.4


class PropagationError(InputError, np.linalg.LinAlgError):
    """Expectation propagation did not converge. An optimizer rejects such a point."""


class LogisticLikelihood:
    """The members are those of `LinearLikelihood`. The working data are the sites."""

    residual_df = math.inf
    tolerance = 1e-3

    def __init__(self, matrices: ModelMatrices, structures: Structures):
        self.matrices, self.structures = matrices, structures
        self.offset = np.zeros(matrices.fixed.shape[1])

    def evaluate(
        self,
        covariances: Sequence[np.ndarray],
        start: Evaluation | None = None,
        prior: CoefficientPrior = CoefficientPrior(),  # noqa: B008
        tolerance: float = 0.01,
    ) -> Evaluation:
        """Update the sites, from those of any `start`, until no η moves by `tolerance` SDs."""
        fixed = self.matrices.fixed
        if start:
            sites, products = start.data, start.solution.products
        else:
            sites = self._initialize_sites()
            products = compute_cross_products(self.structures, fixed, sites)
        previous_mean, variance = np.full(len(fixed), np.inf), np.ones(len(fixed))
        for iteration in range(_MAX_ITERATIONS):
            solution = Solution(self.structures, products, covariances, fixed.shape[1], prior)
            mean = solution.predict_rows(fixed)
            is_converged = ((mean - previous_mean) ** 2 < tolerance**2 * variance).all()
            # At convergence the likelihood is stationary in the variances, so the last ones serve.
            if not is_converged:
                variance = np.maximum(solution.compute_row_variances(fixed), 1e-12)
            log_normalizer, matched = self._match_moments(sites, mean, variance)
            if np.abs(solution.coefficients).max() > _MAX_LOG_ODDS:
                break
            if is_converged:
                log_likelihood = log_normalizer - (solution.log_determinant + solution.squares) / 2
                return Evaluation(log_likelihood, 1.0, solution, sites)
            step = 1 if iteration < _UNDAMPED_ITERATIONS else 0.5
            weights = sites.weights + step * (matched.weights - sites.weights)
            change = step * (matched.weighted_response - sites.weighted_response)
            sites, previous_mean = WorkingData(weights, sites.weighted_response + change), mean
            products = compute_cross_products(self.structures, fixed, sites)
        if start is None:
            raise InputError(
                "The log odds grow without limit, so some predictor separates the errors from "
                "the correct trials completely. Drop that predictor."
            )
        raise PropagationError(
            f"Expectation propagation did not converge in {iteration + 1} iterations, because a "
            "few participants or items have nearly all the errors. Check their trials."
        )

    def estimate_initial_variances(self) -> list[np.ndarray]:
        return [
            np.full((len(x.group_names), x.effect_count), _INITIAL_SD**2) for x in self.structures
        ]

    def compute_covariance_correction(
        self, covariances: Sequence[np.ndarray], evaluation: Evaluation
    ) -> np.ndarray:
        """The matrix A for which A C Aᵀ corrects the coefficients' covariance C.

        Fixed Gaussian sites leave C too small. A covariance is also the derivative of the mean
        with respect to the prior's natural mean, and with the sites free to change, this linear
        response is more accurate.
        """
        factor = np.linalg.cholesky(evaluation.solution.coefficient_covariance)
        whitening = np.linalg.inv(factor)

        def compute_mean(natural_mean: np.ndarray) -> np.ndarray:
            prior = CoefficientPrior(natural_mean=natural_mean)
            return self.evaluate(covariances, evaluation, prior, 0.0003).solution.coefficients

        changes = [compute_mean(row / 2) - compute_mean(-row / 2) for row in whitening]
        response = np.array(changes) @ whitening.T
        eigenvalues, eigenvectors = np.linalg.eigh((response + response.T) / 2)
        inflation = eigenvectors * np.sqrt(np.maximum(eigenvalues, 1)) @ eigenvectors.T
        return factor @ inflation @ whitening

    def _initialize_sites(self) -> WorkingData:
        """Each row's quadratic expansion, at a proportion shrunk toward the overall one."""
        trial_counts, means = self.matrices.trial_counts, self.matrices.means
        proportion = (means * trial_counts + 4 * means.mean()) / (trial_counts + 4)
        precision = trial_counts * proportion * (1 - proportion)
        log_odds = np.log(proportion / (1 - proportion))
        return WorkingData(precision, precision * log_odds + trial_counts * (means - proportion))

    def _match_moments(
        self, sites: WorkingData, mean: np.ndarray, variance: np.ndarray
    ) -> tuple[float, WorkingData]:
        """The log of the binomial likelihood's mean ratio to the sites, and the updated sites."""
        trial_counts, sd = self.matrices.trial_counts, np.sqrt(variance)
        linear_term = trial_counts * self.matrices.means - sites.weighted_response

        def compute_log_ratio(log_odds: np.ndarray) -> np.ndarray:
            softplus = np.log(1 + np.exp(np.minimum(log_odds, 700)))
            return (linear_term + sites.weights / 2 * log_odds) * log_odds - trial_counts * softplus

        at_mean = compute_log_ratio(mean)
        ratios = [
            np.exp(np.minimum(compute_log_ratio(mean + sd * node) - at_mean, 300))
            for node in _HERMITE_NODES
        ]
        mass, first_moment, second_moment = _MOMENT_WEIGHTS @ ratios
        shift = first_moment / mass
        matched_variance = variance * np.maximum(second_moment / mass - shift**2, 0.05)
        precision = np.maximum(sites.weights + 1 / matched_variance - 1 / variance, 1e-9)
        matched_precision = precision - sites.weights + 1 / variance
        change = (mean + sd * shift) * matched_precision - mean / variance
        log_normalizer = float((at_mean + np.log(mass)).sum())
        return log_normalizer, WorkingData(precision, sites.weighted_response + change)


def compute_row_precision(matrices: ModelMatrices) -> np.ndarray:
    """The precision of each row's log odds, at the overall proportion."""
    proportion = np.average(matrices.means, weights=matrices.trial_counts)
    return matrices.trial_counts * proportion * (1 - proportion)
