"""The likelihood of a linear mixed model, which is exact given the covariances.

Each design cell has its own residual variance. Their ratios are estimated once, and their common
scale σ is integrated out under p(σ) ∝ 1/σ. Participants are never weighted by their own variance:
with skewed trials a low mean goes with a low SD, so that would bias the effects.
"""

import math
from collections.abc import Sequence

import numpy as np

from trialwise.errors import InputError
from trialwise.mixed.inference.equations import (
    Evaluation,
    Solution,
    Structures,
    WorkingData,
    compute_cross_products,
    pool_identical_units,
)
from trialwise.mixed.matrices import ModelMatrices

#: Degrees of freedom that each cell's log residual variance takes from the pooled one.
POOLED_DF = 4
_DIFFUSE_VARIANCE = 1e6  # relative to the sampling variance: effects are then all but unshrunken
_NEGLIGIBLE_VARIANCE = 1e-8  # relative to the data's: the residual of a model that has none
_MAX_VARIANCE_RATIO = 1e13  # of random effects to their sampling variance, in double precision


class LinearLikelihood:
    """The cross-products are formed once, so no later step depends on the number of trials.

    Attributes
    ----------
    offset : ndarray
        Least-squares coefficients, subtracted so that large means do not cost precision.
    residual_df : float
        The degrees of freedom of σ, which are infinite if σ is fixed.
    """

    tolerance = 1e-7  # on the log likelihood, for a REML fit

    def __init__(self, matrices: ModelMatrices, structures: Structures):
        self.matrices, self.structures = matrices, structures
        fixed, weights = matrices.fixed, structures[0].row_precision
        self.offset, response = _subtract_least_squares(matrices)
        pure_squares, pure_df = _summarize_pure_error(matrices, weights)
        self.residual_df = len(fixed) - fixed.shape[1] + pure_df
        if not matrices.has_residual:
            self.residual_df = math.inf
        squares = pure_squares + weights @ response**2
        self.data = WorkingData(weights, weights * response, squares)
        self.products = compute_cross_products(structures, fixed, self.data)
        if len(structures) == 1:  # crossed units seldom have identical trials
            self.products = pool_identical_units(self.products)

    def evaluate(
        self, covariances: Sequence[np.ndarray], start: Evaluation | None = None
    ) -> Evaluation:
        """The restricted likelihood. A linear model has no use for a `start`."""
        solution = Solution(self.structures, self.products, covariances, len(self.offset))
        if math.isinf(self.residual_df):
            deviance, residual_variance = solution.squares, 1.0
        elif solution.squares > 0:
            deviance = self.residual_df * math.log(solution.squares)
            residual_variance = solution.squares / self.residual_df
        else:
            raise np.linalg.LinAlgError("The residual sum of squares is not positive.")
        log_likelihood = -(solution.log_determinant + deviance) / 2
        return Evaluation(log_likelihood, residual_variance, solution, self.data)

    def fit_unshrunken(self) -> Solution:
        """The solution under a diffuse prior on the random effects."""
        covariances = [
            _DIFFUSE_VARIANCE * x.sampling_variance[:, x.term_index, None] * np.eye(x.effect_count)
            for x in self.structures
        ]
        return Solution(self.structures, self.products, covariances, len(self.offset))

    def estimate_initial_variances(self) -> list[np.ndarray]:
        """Moment estimates of each grouping's variances, as groups × effects."""
        solution, residual_variance = self.fit_unshrunken(), 1.0
        if self.matrices.has_residual:
            residuals = self.data.weighted_response / self.data.weights
            residuals -= solution.predict_rows(self.matrices.fixed)
            pure_squares, pure_df = _summarize_pure_error(self.matrices, self.data.weights)
            effect_count = sum(x.grouping.size * len(x.basis) for x in self.structures)
            df = max(len(residuals) - effect_count, 0) + pure_df
            squares = pure_squares + self.data.weights @ residuals**2
            residual_variance = squares / max(df, 1) if df else self.data.squares / self.residual_df
        estimates = []
        for structure, effects in zip(self.structures, solution.effects, strict=True):
            groups = range(len(structure.group_names))
            squares = np.array([(effects[structure.group_index == k] ** 2).mean(0) for k in groups])
            sampling_variance = structure.sampling_variance[:, structure.term_index]
            if (squares > _MAX_VARIANCE_RATIO * sampling_variance * residual_variance).any():
                raise InputError(
                    f"The residual SD is under a millionth of the SD between "
                    f"{structure.grouping.name}s, which is past the limit of double precision. "
                    "Average the trials in each cell, and fit those means."
                )
            variances = squares / residual_variance - sampling_variance
            estimates.append(np.maximum(variances, sampling_variance / 5))
        return estimates

    def compute_covariance_correction(
        self, covariances: Sequence[np.ndarray], evaluation: Evaluation
    ) -> np.ndarray:
        """The coefficients' covariance is exact, so this is the identity."""
        return np.eye(len(self.offset))


def compute_row_precision(matrices: ModelMatrices) -> np.ndarray:
    """The precision of each row's mean, if all cells had the same residual variance."""
    _, response = _subtract_least_squares(matrices)
    squares = matrices.trial_counts @ response**2 + matrices.within_squares.sum()
    if squares <= (1e-13 * np.abs(matrices.means).max()) ** 2 * len(matrices.row_index):
        raise InputError("All values are identical in each cell, so there is nothing to test.")
    if matrices.has_residual:
        return matrices.trial_counts.astype(float)
    return np.full(len(response), 1 / (_NEGLIGIBLE_VARIANCE * response.var()))


def estimate_cell_variances(matrices: ModelMatrices, structures: Structures) -> np.ndarray:
    """Each design cell's residual variance, relative to the mean over cells.

    The residuals are those of an unshrunken fit, and each row's leverage gives their df.
    """
    cell_index, trial_counts = matrices.cell_index, matrices.trial_counts
    likelihood = LinearLikelihood(matrices, structures)
    solution = likelihood.fit_unshrunken()
    residuals = likelihood.data.weighted_response / trial_counts
    residuals -= solution.predict_rows(matrices.fixed)
    leverage = trial_counts * solution.compute_row_variances(matrices.fixed)
    squares = np.bincount(cell_index, matrices.within_squares + trial_counts * residuals**2)
    df = np.maximum(np.bincount(cell_index, trial_counts - leverage), 1e-9)
    if not (df.sum() >= 1 and squares.any()):
        return np.ones(len(df))
    # The limit of 1e-6 keeps a cell with identical values from taking all the weight.
    log_ratio = np.log(np.maximum(squares / df / (squares.sum() / df.sum()), 1e-6))
    variances = np.exp(log_ratio * df / (df + POOLED_DF))
    return variances / variances.mean()


def _subtract_least_squares(matrices: ModelMatrices) -> tuple[np.ndarray, np.ndarray]:
    fixed = matrices.fixed
    coefficients = np.linalg.solve(fixed.T @ fixed, fixed.T @ matrices.means)
    return coefficients, matrices.means - fixed @ coefficients


def _summarize_pure_error(matrices: ModelMatrices, weights: np.ndarray) -> tuple[float, float]:
    """The sum of squares within rows and its df, both scaled to the effective df.

    Skewed trials, and participants who differ in their residual variance, leave σ less certain
    than the number of trials suggests. The variance of participants' own sums of squares measures
    by how much, as in Satterthwaite's approximation.
    """
    participant_index, trial_counts = matrices.participants.unit_index, matrices.trial_counts
    squares = np.bincount(participant_index, matrices.within_squares * weights / trial_counts)
    df = np.bincount(participant_index, trial_counts - 1)
    if not df.any():
        return 0.0, 0.0
    deviations = squares - df * squares.sum() / df.sum()
    expected_variance = 2 * squares.sum() ** 2 / df.sum()
    efficiency = expected_variance / max(deviations @ deviations, expected_variance)
    return float(efficiency * squares.sum()), float(efficiency * df.sum())
