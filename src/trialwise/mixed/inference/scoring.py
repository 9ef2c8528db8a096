"""Maximize a mixed model's likelihood over its covariances, by Newton's method.

With each unit's score s = ZᵀPy and precision M = ZᵀPZ, the gradient of the restricted log
likelihood with respect to a group's covariance matrix is ½ Σ (s sᵀ/σ² − M), so one factorization
gives all of it. The observed information is taken as Σ (s sᵀ/σ² − M/2) ⊗ M, and the expected one as
½ Σ M ⊗ M. They omit the terms between units, for which a factor of units / df makes up exactly in
a balanced design.
"""

import math
from collections.abc import Callable

import numpy as np

from trialwise.errors import InputError
from trialwise.mixed.covariance import RandomEffectsCovariance
from trialwise.mixed.inference.equations import Evaluation, UnitStatistics
from trialwise.mixed.inference.linear import LinearLikelihood
from trialwise.mixed.inference.logistic import LogisticLikelihood
from trialwise.posterior.optimization import (
    Derivatives,
    Optimum,
    build_stencil,
    combine_differences,
    maximize_newton,
)

type Likelihood = LinearLikelihood | LogisticLikelihood
#: From points as rows to each grouping's covariances (with draws first), and a log penalty.
Parameterization = Callable[[np.ndarray], tuple[list[np.ndarray], np.ndarray]]

_STEP = 1e-3  # of finite differences, which are taken of the parameterization alone


def compute_information(
    structure: RandomEffectsCovariance,
    group: int,
    changes: np.ndarray,
    statistics: UnitStatistics,
    score_products: np.ndarray,
) -> np.ndarray:
    """The information about coefficients on these `changes` of one group's covariance.

    `score_products` is each pattern's mean s sᵀ/σ², or M for the expected information.
    """
    size, is_member = structure.effect_count, statistics.patterns.group_index == group
    precision, unit_counts = statistics.precision[is_member], statistics.patterns.sizes[is_member]
    df_factor = structure.group_sizes[group] / structure.group_df[group]
    left = (score_products[is_member] - precision / 2).reshape(-1, size**2)
    products = (left.T * unit_counts) @ precision.reshape(-1, size**2)
    kronecker = products.reshape([size] * 4).transpose(0, 2, 1, 3).reshape(size**2, -1)
    flat_changes = changes.reshape(-1, size**2)
    return df_factor * flat_changes @ kronecker @ flat_changes.T


def maximize_likelihood(
    likelihood: Likelihood,
    parameterize: Parameterization,
    start: np.ndarray,
    *,
    max_step: np.ndarray | float,
    tolerance: float,
    initial: Evaluation | None = None,
) -> tuple[Optimum, Evaluation]:
    """Maximize the penalized likelihood, and return the evaluation at the optimum too.

    Raises
    ------
    InputError
        If the optimizer does not converge.
    """
    best_log_density, best = -math.inf, initial
    stencil = build_stencil(len(start), _STEP)

    def differentiate(point: np.ndarray) -> Derivatives:
        nonlocal best_log_density, best
        rejection = Derivatives(-math.inf, point, np.full((len(point),) * 2, np.nan))
        covariances, log_penalties = parameterize(point + stencil)
        if not np.isfinite(log_penalties).all():
            return rejection
        try:
            evaluation = likelihood.evaluate([covariance[0] for covariance in covariances], best)
        except np.linalg.LinAlgError:
            return rejection
        log_density = evaluation.log_likelihood + log_penalties[0]
        if not log_density > best_log_density:
            return rejection
        best_log_density, best = log_density, evaluation
        derivatives = _differentiate(likelihood, evaluation, covariances, log_penalties, len(point))
        return Derivatives(log_density, *derivatives)

    optimum = maximize_newton(differentiate, start, max_step=max_step, tolerance=tolerance)
    if not optimum.is_converged:
        raise InputError(
            f"The variances of the random effects did not converge in {optimum.iteration_count} "
            "iterations, so the data cannot identify this model. Look for participants or items "
            "that are unlike the rest, or drop terms from the formula."
        )
    assert best
    return optimum, best


def _differentiate(
    likelihood: Likelihood,
    evaluation: Evaluation,
    stencil_covariances: list[np.ndarray],
    log_penalties: np.ndarray,
    size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the curvature with respect to `size` parameters, by the chain rule."""
    linearized, information, squares_gradient = (
        log_penalties,
        np.zeros((size, size)),
        np.zeros(size),
    )
    for structure, statistics, covariances in zip(
        likelihood.structures, evaluation.solution.unit_statistics, stencil_covariances, strict=True
    ):
        jacobian = (covariances[1 : size + 1] - covariances[size + 1 : 2 * size + 1]) / (2 * _STEP)
        patterns = statistics.patterns
        score_products = statistics.score_products / evaluation.residual_variance
        membership = np.eye(len(structure.group_names))[:, patterns.group_index] * patterns.sizes
        score_sums, precision_sums = (
            (membership @ matrices.reshape(len(matrices), -1)).ravel()
            for matrices in (score_products, statistics.precision)
        )
        gradient = (score_sums - precision_sums) / 2
        linearized = (
            linearized + (covariances - covariances[0]).reshape(-1, len(gradient)) @ gradient
        )
        squares_gradient += jacobian.reshape(size, -1) @ score_sums
        for group, changes in enumerate(jacobian.swapaxes(0, 1)):
            information += compute_information(
                structure, group, changes, statistics, score_products
            )
    # The residual variance is estimated too, which takes away some information.
    information -= np.outer(squares_gradient, squares_gradient) / (2 * likelihood.residual_df)
    derivatives = combine_differences(linearized, size, _STEP)
    return derivatives.gradient, information + derivatives.curvature
