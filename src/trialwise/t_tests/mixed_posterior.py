"""A mixed model with one effect, under the names that a t-test's result uses."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trialwise.design import Contrast, build_term_contrast
from trialwise.design.scores import ResolvedScore
from trialwise.mixed.analysis import Analysis
from trialwise.mixed.contrast_test import ContrastTest
from trialwise.mixed.model import MixedModel
from trialwise.mixed.participant_scores import ParticipantScores
from trialwise.mixed.random_effects import UnitPosterior, get_within_cells
from trialwise.mixed.structure import choose_structures
from trialwise.posterior.distribution import Distribution, compute_mixture_median


class ParticipantEstimates(NamedTuple):
    """The posterior of each participant's true mean or difference, and their residual SD."""

    mean: np.ndarray
    median: np.ndarray
    sd: np.ndarray
    trial_sd: np.ndarray


@dataclass(frozen=True, eq=False)
class MixedPosterior:
    """The posterior of a t-test, with the documented members of `trialwise.normal.Posterior`.

    Under a Cauchy prior, the Bayes factor is BayesFactor's: its prior is on the effect divided by
    τ, with one τ for both groups. The estimates are the same under every prior.
    """

    analysis: Analysis

    @property
    def is_jzs(self) -> bool:
        return self.test.prior.family == "cauchy"

    @cached_property
    def test(self) -> ContrastTest:
        """The source of the estimates and the p-value."""
        matrices = self.analysis.matrices
        return self.analysis.test(build_term_contrast(matrices.cells, matrices.terms[-1]))

    @cached_property
    def bayes_test(self) -> ContrastTest:
        """The source of the Bayes factors."""
        if not self.is_jzs:
            return self.test
        matrices = self.analysis.matrices
        row_precision = self.test.model.structures[0].row_precision
        model = MixedModel(matrices, choose_structures(matrices, row_precision, is_pooled=True))
        return replace(self.test, model=model, unit_rows=model.get_random_rows(0, self.score))

    @cached_property
    def score(self) -> Contrast:
        """What is estimated for each participant: their difference if paired, or their mean."""
        cells = get_within_cells(self.analysis.matrices, 0)
        return build_term_contrast(cells, list(cells.levels))

    @property
    def log_bf10(self) -> float:
        return self.bayes_test.log_bf10.log_value

    @property
    def log_bf10_error(self) -> float:
        return self.bayes_test.log_bf10.error

    def one_sided(self) -> tuple[float, float]:
        """Log Bayes factors for a negative and for a positive effect, each against none."""
        is_positive = self.test.estimate > 0
        interval = (-math.inf, 0) if is_positive else (0, math.inf)
        smaller = self.bayes_test.compute_interval_log_bf(*interval).log_value
        # The two sides average to the two-sided Bayes factor.
        larger = self.log_bf10 + math.log(2 - min(math.exp(smaller - self.log_bf10), 1.5))
        return (smaller, larger) if is_positive else (larger, smaller)

    @property
    def standardized(self) -> Distribution:
        """The effect in the unit of the test's prior, which is δ unless that is BayesFactor's."""
        test = self.bayes_test
        unit_variance = test.alternative.compute_squared_unit(test.model.draws)
        return test.model.estimate_effect(test.rows[0], unit_variance)

    def compute_relative_likelihood(self, standardized: np.ndarray) -> np.ndarray:
        """The likelihood of each value of the `standardized` effect, up to a constant."""
        test, model = self.bayes_test, self.bayes_test.model
        mean, sd = model.compute_moments(test.rows[0])
        unit = model.residual_sds * np.sqrt(test.alternative.compute_squared_unit(model.draws))
        z = (standardized[:, None] * unit - mean) / sd
        return np.exp(-(z**2) / 2) @ (model.weights / sd)

    @property
    def effect(self) -> Distribution:
        return self.test.effect

    @property
    def delta(self) -> Distribution | None:
        return self.test.delta

    @cached_property
    def tau(self) -> Distribution:
        """The SD of true means (the root mean square over groups), or of true differences."""
        return self.analysis.model.estimate_sd(self._score_variances.mean(axis=1))

    @cached_property
    def score_sd(self) -> Distribution:
        """The SD of true scores in a condition, which is δ's unit."""
        model = self.analysis.model
        return model.estimate_sd(model.compute_variances(0, model.score_rows).mean(axis=1))

    @cached_property
    def group_taus(self) -> dict[str, Distribution]:
        """Each group's τ, in the order of the levels, unless the groups share one."""
        model, names = self.analysis.model, self.analysis.model.structures[0].group_names
        if len(names) == 1:
            return {}
        (levels,) = self.analysis.matrices.cells.levels.values()
        return {x: model.estimate_sd(self._score_variances[:, names.index(x)]) for x in levels}

    @cached_property
    def trial_sd(self) -> float:
        """The residual SD: the root mean square over the two conditions or groups."""
        return self.analysis.model.estimate_sd(1.0).median

    @cached_property
    def reliability(self) -> float:
        """The posterior median, as `MixedFit.reliability` gives it."""
        scores = ParticipantScores(self.analysis, [ResolvedScore("score", self.score, {})])
        return scores.compute_variance().reliability.median

    @cached_property
    def participants(self) -> ParticipantEstimates:
        mean, sd = (moment[:, 0] for moment in self._units.moments)
        matrices = self.analysis.matrices
        row_variances = self.analysis.cell_variances[matrices.cell_index]
        participant_index = matrices.participants.unit_index
        variance = np.bincount(participant_index, row_variances) / np.bincount(participant_index)
        return ParticipantEstimates(mean, mean, sd, self.trial_sd * np.sqrt(variance))

    def draw_participants(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        """Joint posterior draws of the true scores (plausible values): draws × participants."""
        return self._units.draw_values(rng, draws)[..., 0]

    @property
    def group_sizes(self) -> np.ndarray:
        matrices, participants = self.analysis.matrices, self.analysis.matrices.participants
        if participants.varying or not matrices.predictors:
            return np.array([participants.size])
        (level,) = matrices.predictors.values()
        return np.bincount(level[participants.representative_rows])

    @property
    def group_medians(self) -> np.ndarray:
        """Of each group's mean or, with one group, of the effect."""
        if len(self.group_sizes) == 1:
            return np.array([self.effect.median])
        rows = self.analysis.matrices.get_fixed_rows(replace(self.test.contrast, weights=np.eye(2)))
        model = self.analysis.model
        moments = map(model.compute_moments, rows)
        return np.array([compute_mixture_median(mean, sd, model.weights) for mean, sd in moments])

    @cached_property
    def _score_variances(self) -> np.ndarray:
        model = self.analysis.model
        return model.compute_variances(0, model.get_random_rows(0, self.score))

    @cached_property
    def _units(self) -> UnitPosterior:
        return UnitPosterior(self.analysis.model, 0, self.score)
