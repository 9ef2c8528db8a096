"""The restricted maximum likelihood (REML) fit, and F tests with Satterthwaite's df.

The df come from the expected information about the variances and covariances themselves. Unlike
the observed information about SDs, it does not collapse when an SD is estimated at zero, so a test
never has more error df than the participants or items supply.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from trialwise.mixed.inference.logistic import LogisticLikelihood
from trialwise.mixed.inference.scoring import Likelihood, compute_information, maximize_likelihood
from trialwise.posterior.normal_scores import factorize_inverse


class FTest(NamedTuple):
    """An F test. Huynh and Feldt's `epsilon` multiplies both degrees of freedom."""

    f: float
    df: int
    df_error: float
    epsilon: float = 1.0

    @property
    def p(self) -> float:
        return float(fdtrc(self.df * self.epsilon, self.df_error * self.epsilon, self.f))


class RemlFit:
    """The covariances that maximize the restricted likelihood, and the coefficients given them.

    The parameters are the entries of each covariance's Cholesky factor, so that the boundary of
    singular matrices is an ordinary point.

    Attributes
    ----------
    optimum : Optimum
        The optimizer's result and status.
    evaluation : Evaluation
        The likelihood there, with the solution of the mixed-model equations.
    covariances : list of ndarray
        Each grouping's, as groups × effects × effects, relative to the residual variance.
    coefficients, coefficient_covariance : ndarray
        The fixed effects, and their sampling covariance.
    covariance_correction : ndarray
        The likelihood's correction of that covariance.
    """

    def __init__(self, likelihood: Likelihood):
        self.likelihood, self.structures = likelihood, likelihood.structures
        self._row_scales, start = [], []
        for structure, variances in zip(
            self.structures, likelihood.estimate_initial_variances(), strict=True
        ):
            # In units of each term's SD of observed effects, all parameters are of order 1.
            variances = variances @ structure.term_averages
            total = variances + structure.sampling_variance
            self._row_scales.append(np.sqrt(total)[:, structure.term_index, None])
            diagonals = np.diagonal(structure.cholesky_patterns, axis1=1, axis2=2)
            weights = diagonals / np.maximum(diagonals.sum(axis=1, keepdims=True), 1)
            start.append((np.sqrt(variances / total)[:, structure.term_index] @ weights.T).ravel())
        self._boundaries = np.cumsum([len(x) for x in start])[:-1]
        self.optimum, self.evaluation = maximize_likelihood(
            likelihood,
            self._parameterize,
            np.concatenate(start),
            max_step=1,
            tolerance=likelihood.tolerance,
        )
        self.covariances = self._compute_covariances(self.optimum.point)
        solution = self.evaluation.solution
        correction = likelihood.compute_covariance_correction(self.covariances, self.evaluation)
        self.covariance_correction = correction
        self.coefficients = solution.coefficients + likelihood.offset
        covariance = correction @ solution.coefficient_covariance @ correction.T
        self.coefficient_covariance = self.evaluation.residual_variance * covariance
        if isinstance(likelihood, LogisticLikelihood):
            self.coefficient_covariance += self._propagate_variance_error(likelihood)

    def compute_f_test(self, rows: np.ndarray) -> FTest:
        """Test that the contrasts in the `rows` of weights on the coefficients are all zero.

        For one row this is Satterthwaite's test. For more, the error of their covariance is split
        into one of scale and one of shape. In balanced designs that gives the ANOVA's F and
        Hotelling's test exactly, and Welch's test to first order.
        """
        row_count = len(rows)
        changes = self._compute_covariance_errors(rows)
        squared_traces = (np.trace(changes, axis1=1, axis2=2) ** 2).sum()
        shape_error = row_count * (changes**2).sum() - squared_traces
        shape_error /= row_count * (row_count + 2) * max(row_count - 1, 1)
        scale_error = (squared_traces - 2 * row_count * shape_error) / (2 * row_count**2)
        scaling = max(1 - (row_count - 1) * shape_error, 0.05)
        df_error = 1 / max(scale_error + shape_error / scaling, 1e-9)
        max_df = row_count * max(structure.grouping.df for structure in self.structures)

        estimate = rows @ self.coefficients
        wald = estimate @ np.linalg.solve(rows @ self.coefficient_covariance @ rows.T, estimate)
        return FTest(float(scaling * wald / row_count), row_count, float(min(df_error, max_df)))

    def _parameterize(self, points: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        covariances = []
        for structure, scale, part in zip(
            self.structures, self._row_scales, np.split(points, self._boundaries, 1), strict=True
        ):
            by_group = part.reshape(len(points), len(scale), -1)
            factor = scale * np.tensordot(by_group, structure.cholesky_patterns, 1)
            covariances.append(structure.add_jitter(factor @ factor.mT))
        return covariances, np.zeros(len(points))

    def _compute_covariances(self, point: np.ndarray) -> list[np.ndarray]:
        return [covariance[0] for covariance in self._parameterize(point[None])[0]]

    def _propagate_variance_error(self, likelihood: LogisticLikelihood) -> np.ndarray:
        """Log odds grow with the SDs of the random effects, and so inherit their error."""
        step, shifts = 0.25, []  # in standard errors
        for direction in factorize_inverse(self.optimum.curvature, min_eigenvalue=0.5):
            covariances = self._compute_covariances(self.optimum.point + step * direction)
            shifted = likelihood.evaluate(covariances, self.evaluation, tolerance=0.005).solution
            shifts.append((shifted.coefficients - self.coefficients) / step)
        return np.transpose(shifts) @ shifts

    def _compute_covariance_errors(self, rows: np.ndarray) -> np.ndarray:
        """The change in the rows' whitened covariance for each independent standard error."""
        solution = self.evaluation.solution
        covariance = rows @ solution.coefficient_covariance @ rows.T
        whitened_rows = np.linalg.solve(np.linalg.cholesky(covariance), rows)
        changes = []
        for influence, errors in self._independent_errors:
            weights = influence @ whitened_rows.T
            products = np.tensordot(weights, weights, (0, 0))
            changes.append(np.tensordot(errors, products, ([1, 2], [0, 2])))
        return np.concatenate(changes)

    @cached_property
    def _independent_errors(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each group: its patterns' influence, and independent standard errors of its Σ."""
        results = []
        for structure, covariances, statistics in zip(
            self.structures, self.covariances, self.evaluation.solution.unit_statistics, strict=True
        ):
            # The influence enters through its sum of products over units.
            influence = np.sqrt(statistics.patterns.sizes)[:, None, None] * statistics.influence
            for group, covariance in enumerate(covariances):
                sampling_variance = structure.sampling_variance[group, structure.term_index]
                observed = covariance + np.diag(sampling_variance)
                # The structure constrains what is left of the slopes, given the intercept.
                regression = np.diag(np.sqrt(np.diag(observed)))
                regression[:, 0] = observed[:, 0] / regression[0, 0]
                patterns = structure.cholesky_patterns
                changes = regression @ (patterns + patterns.mT) @ regression.T
                information = compute_information(
                    structure, group, changes, statistics, statistics.precision
                )
                errors = np.tensordot(factorize_inverse(information, 1e-6), changes, 1)
                results.append((influence[statistics.patterns.group_index == group], errors))
        return results


def estimate_sphericity(scores: np.ndarray, df: float) -> float:
    """Huynh and Feldt's ε, from units × contrasts that are centred with `df` left."""
    products, contrast_count = scores.T @ scores, scores.shape[1]
    dimensions = np.trace(products) ** 2 / (products**2).sum()
    if dimensions >= df:
        return 1.0
    epsilon = ((df + 1) * dimensions - 2) / (contrast_count * (df - dimensions))
    return float(np.clip(epsilon, 1 / contrast_count, 1))
