"""The estimates, the F test and the Bayes factors of one contrast in a mixed model."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from trialwise.design import Contrast
from trialwise.errors import InputError
from trialwise.mixed.covariance import Cluster
from trialwise.mixed.inference.bayes_factors import (
    BayesFactorCalculator,
    Hypothesis,
    choose_tolerance,
)
from trialwise.mixed.inference.reml import FTest, estimate_sphericity
from trialwise.mixed.model import MixedModel
from trialwise.mixed.response_scale import draw_response_contrast
from trialwise.mixed.structure import find_contrast_directions, find_spherical_clusters
from trialwise.posterior.distribution import Distribution
from trialwise.posterior.effect_priors import EffectSizePrior
from trialwise.posterior.importance_sampling import LogEstimate


@dataclass(frozen=True, eq=False)
class ContrastTest:
    """Everything about one contrast. Only the Bayes factors depend on the prior.

    Attributes
    ----------
    contrast : Contrast
        What is tested.
    model : MixedModel
        A model in which the contrast's variance is free.
    prior : EffectSizePrior
        Of the effect under the alternative hypothesis.
    unit_rows : ndarray
        Weights on a participant's effects. The SD of those values is the unit of the prior.
    """

    contrast: Contrast
    model: MixedModel
    prior: EffectSizePrior
    unit_rows: np.ndarray

    @cached_property
    def rows(self) -> np.ndarray:
        """The contrast as weights on the fixed coefficients."""
        rows = self.model.matrices.get_fixed_rows(self.contrast)
        if np.linalg.matrix_rank(rows * self.contrast.standardizing_factor, tol=1e-9) < len(rows):
            raise InputError(
                f"The formula fixes {self.contrast.term} at zero here. Add that term to test it."
            )
        return rows

    @property
    def estimate(self) -> float:
        """The REML estimate of a contrast with one degree of freedom."""
        return float(self.rows[0] @ self.model.reml.coefficients)

    @property
    def standard_error(self) -> float:
        return math.sqrt(self.rows[0] @ self.model.reml.coefficient_covariance @ self.rows[0])

    @cached_property
    def f_test(self) -> FTest:
        """With Huynh and Feldt's correction, where the contrasts' random effects share one SD."""
        epsilon = min((epsilon for _, epsilon in self._sphericities), default=1.0)
        return self.model.reml.compute_f_test(self.rows)._replace(epsilon=epsilon)

    @cached_property
    def effect(self) -> Distribution:
        """The posterior on the model scale, for a contrast with one degree of freedom."""
        return self.model.estimate_effect(self.rows[0])

    @cached_property
    def delta(self) -> Distribution | None:
        """The standardized effect. Without repeated trials, its unit is not identified."""
        if not self.model.matrices.has_residual:
            return None
        unit_variance = self.model.compute_variances(0, self.model.score_rows).mean(axis=1)
        row = self.contrast.standardizing_factor * self.rows[0]
        return self.model.estimate_effect(row, unit_variance)

    @cached_property
    def response_effect(self) -> Distribution:
        """The same contrast of geometric means, or of population mean probabilities."""
        draws = draw_response_contrast(self.model, self.contrast)[:, 0]
        return Distribution.from_draws(draws, np.full(len(draws), 1 / len(draws)))

    @cached_property
    def alternative(self) -> Hypothesis:
        return self._build_hypothesis(self.prior)

    @cached_property
    def log_bf10(self) -> LogEstimate:
        return self._compute_log_bf10(self.alternative)

    def tabulate_sensitivity(self, scales: ArrayLike | None = None) -> pd.DataFrame:
        """`log_bf10` at each `prior_scale`, and under the prior that is `used`.

        The log-uniform mixture has no single scale, so it is compared with normal priors.
        """
        prior, is_mixture = self.prior, self.prior.family == "log-uniform"
        if scales is None:
            scales = prior.scale * np.array([0.1, 0.3, 1] if is_mixture else [0.5, 2])
        family = replace(prior, family="normal") if is_mixture else prior
        rows = [(math.nan if is_mixture else prior.scale, self.log_bf10.log_value, True)]
        for scale in set(np.asarray(scales, dtype=float).ravel().tolist()) - {rows[0][0]}:
            hypothesis = self._build_hypothesis(replace(family, scale=scale))
            rows.append((scale, self._compute_log_bf10(hypothesis).log_value, False))
        table = pd.DataFrame(rows, columns=["prior_scale", "log_bf10", "used"])
        return table.sort_values("prior_scale", ignore_index=True)

    def compute_interval_log_bf(
        self, lower: float, upper: float, inside: bool = True
    ) -> LogEstimate:
        """The log Bayes factor of the prior truncated to an interval, or to its complement."""
        lower, upper = (bound * self.contrast.standardizing_factor for bound in (lower, upper))
        intervals = ((lower, upper),) if inside else ((-math.inf, lower), (upper, math.inf))
        return self._calculator.compute_log_bf10(replace(self.alternative, intervals=intervals))

    @cached_property
    def _sphericities(self) -> list[tuple[Cluster, float]]:
        """Each cluster in which the contrast's rows share one SD, with its Huynh–Feldt ε."""
        if len(self.rows) == 1:
            return []
        reml, results = self.model.reml, []
        solution = reml.evaluation.solution
        for structure, effect_scores in zip(reml.structures, solution.scores, strict=True):
            directions = find_contrast_directions(self.model.matrices, structure, self.contrast)
            for cluster in find_spherical_clusters(structure, directions):
                scores = effect_scores @ directions
                results.append((cluster, estimate_sphericity(scores, structure.grouping.df)))
        return results

    def _compute_log_bf10(self, hypothesis: Hypothesis) -> LogEstimate:
        """With Box's correction of any evidence for an effect, unless loadings model the cause.

        Non-sphericity multiplies both df by ε, and so the log likelihood ratio too. Evidence for
        the null is left as it is, because the precise contrasts then add to it.
        """
        log_value, error = self._calculator.compute_log_bf10(hypothesis)
        epsilons = [epsilon for cluster, epsilon in self._sphericities if not cluster.has_loadings]
        factor = min(epsilons, default=1.0) if log_value > 0 else 1.0
        return LogEstimate(factor * log_value, factor * error)

    def _build_hypothesis(self, prior: EffectSizePrior | None) -> Hypothesis:
        return Hypothesis(
            rows=self.contrast.standardizing_factor * self.rows,
            residual_df=self.model.reml.likelihood.residual_df,
            prior=prior,
            unit_weights=self.unit_rows.T @ self.unit_rows / len(self.unit_rows),
        )

    @cached_property
    def _calculator(self) -> BayesFactorCalculator:
        null, tolerance = self._build_hypothesis(None), choose_tolerance(self.f_test.p)
        return BayesFactorCalculator(self.model.posterior, null, tolerance)
