"""Adaptive multiple importance sampling, from a mixture of normals with slightly longer tails.

Draws come in rounds. After each, the proposal adapts by one step of EM, and every draw so far is
weighted as if it came from the mixture of all rounds. Each round consists of independent Latin
hypercubes, whose variation gives the Monte Carlo error.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from trialwise.progress import track_progress

REPLICATE_COUNT = 16
#: The standard error of a log integral. That of a ratio of two is then well below 0.05.
TOLERANCE = 0.025
_TAIL_WEIGHT = 0.3  # a normal draw z becomes sinh(0.3 z) / 0.3, which has a tenth more variance
_ADAPTATION_THRESHOLD = 2.5  # standard errors by which a moment must differ to be adopted
_BATCH_SIZE = 500_000  # numbers in the working arrays of one batch of draws

#: From points as rows to their log density, and any arrays to keep with them.
Target = Callable[[np.ndarray], tuple[np.ndarray, Sequence[np.ndarray]]]


class LogEstimate(NamedTuple):
    """The log of a Monte Carlo estimate, and the standard error of that log."""

    log_value: float
    error: float


class ProposalComponent(NamedTuple):
    """One component of a proposal distribution. `factor` is any square root of its covariance."""

    weight: float
    mean: np.ndarray
    factor: np.ndarray

    def standardize(self, points: np.ndarray) -> np.ndarray:
        return (points - self.mean) @ np.linalg.inv(self.factor).T

    def compute_log_density(self, points: np.ndarray) -> np.ndarray:
        """The weighted log density, up to a constant that all components share."""
        scaled = _TAIL_WEIGHT * self.standardize(points)
        normal = np.arcsinh(scaled)
        squares = np.square(scaled, out=scaled)
        deviances = np.vecdot(normal, normal) / _TAIL_WEIGHT**2
        deviances += np.log1p(squares, out=squares) @ np.ones(len(self.mean))
        return math.log(self.weight) - deviances / 2 - np.linalg.slogdet(self.factor)[1]

    def draw_points(self, rng: np.random.Generator, draw_count: int) -> np.ndarray:
        """Draw i belongs to the Latin hypercube i mod `REPLICATE_COUNT`."""
        stratum_count = draw_count // REPLICATE_COUNT
        shape = (stratum_count, REPLICATE_COUNT, len(self.mean))
        ordered = np.broadcast_to(np.arange(stratum_count)[:, None, None], shape)
        uniform = (rng.permuted(ordered, axis=0) + rng.random(shape)) / stratum_count
        normal = ndtri(uniform).reshape(draw_count, -1)
        return self.mean + np.sinh(_TAIL_WEIGHT * normal) / _TAIL_WEIGHT @ self.factor.T


@dataclass(frozen=True, eq=False)
class ImportanceSample:
    """Draws whose weights average to the integral of their target, and the target's `outputs`."""

    points: np.ndarray
    log_weights: np.ndarray
    outputs: Sequence[np.ndarray]
    proposal: list[ProposalComponent]

    @cached_property
    def weights(self) -> np.ndarray:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.sum()

    @property
    def effective_size(self) -> float:
        return float(1 / (self.weights @ self.weights))

    @property
    def log_integral(self) -> float:
        largest = self.log_weights.argmax()
        return float(self.log_weights[largest] - np.log(self.weights[largest] * len(self.weights)))

    @property
    def error(self) -> float:
        """The standard error of `log_integral`."""
        return _compute_standard_error(self._replicate_ratios)

    def compute_log_ratio(self, other: ImportanceSample) -> LogEstimate:
        """The log of the ratio of two integrals. Errors cancel if the draws are shared."""
        error = _compute_standard_error(self._replicate_ratios - other._replicate_ratios)
        return LogEstimate(self.log_integral - other.log_integral, error)

    def resample(self, draw_count: int, key: np.ndarray | None = None) -> np.ndarray:
        """Indices of equally weighted draws, stratified by any `key`."""
        order = np.arange(len(self.weights)) if key is None else key.argsort()
        quantiles = (np.arange(draw_count) + 0.5) / draw_count
        return order[self.weights[order].cumsum().searchsorted(quantiles)]

    @property
    def _replicate_ratios(self) -> np.ndarray:
        """Each replicate's integral, divided by the whole sample's."""
        return REPLICATE_COUNT * self.weights.reshape(-1, REPLICATE_COUNT).sum(axis=0)


def sample_adaptively(
    target: Target,
    proposal: list[ProposalComponent],
    *,
    min_draws: int,
    max_draws: int,
    tolerance: float = TOLERANCE,
) -> ImportanceSample:
    """Draw until the log integral's error is below `tolerance`, or `max_draws` are drawn."""
    rng = np.random.default_rng(0)
    all_components: list[ProposalComponent] = []  # weighted by their numbers of draws
    outputs: list[Sequence[np.ndarray]] = []
    points, log_density, log_proposal = (
        np.empty((0, len(proposal[0].mean))),
        np.empty(0),
        np.empty(0),
    )
    round_size = min_draws
    for _ in track_progress(count(), "Sampling the posterior"):
        # Each density is evaluated once at each point, as the later of the two is added.
        for component in proposal:
            stratum_count = max(1, round(round_size * component.weight / REPLICATE_COUNT))
            new_points = component.draw_points(rng, stratum_count * REPLICATE_COUNT)
            new_log_density, new_outputs = target(new_points)
            outputs.append(new_outputs)
            points = np.concatenate([points, new_points])
            log_density = np.append(log_density, new_log_density)
            log_proposal = np.append(log_proposal, _compute_log_mixture(all_components, new_points))
            all_components.append(component._replace(weight=len(new_points)))
            log_proposal = np.logaddexp(
                log_proposal, all_components[-1].compute_log_density(points)
            )
        log_weights = log_density - log_proposal + math.log(len(points))
        sample = ImportanceSample(points, log_weights, [], proposal)
        is_precise = sample.error < tolerance and sample.effective_size > get_min_size(tolerance)
        if is_precise or len(points) >= max_draws:
            break
        proposal = _adapt_proposal(sample)
        round_size = min(max(min_draws, len(points) // 2), max_draws - len(points))
    return replace(sample, outputs=list(map(np.concatenate, zip(*outputs, strict=True))))


def get_min_size(tolerance: float) -> float:
    """The effective sample size below which an error's own estimate is unreliable."""
    return max(150 * TOLERANCE / tolerance, 30)


def split_into_batches(draw_count: int, size_per_draw: int) -> list[slice]:
    """Split draws so that arrays with `size_per_draw` numbers a draw stay in the CPU's cache."""
    step = max(1, _BATCH_SIZE // size_per_draw)
    return [slice(start, start + step) for start in range(0, draw_count, step)]


def _compute_log_mixture(components: list[ProposalComponent], points: np.ndarray) -> np.ndarray:
    log_densities = (component.compute_log_density(points) for component in components)
    return reduce(np.logaddexp, log_densities, np.full(len(points), -np.inf))


def _compute_standard_error(replicates: np.ndarray) -> float:
    return float(replicates.std(ddof=1) / math.sqrt(len(replicates)))


def _adapt_proposal(sample: ImportanceSample) -> list[ProposalComponent]:
    """One step of EM, which changes only the moments that differ significantly."""
    log_densities = np.array([x.compute_log_density(sample.points) for x in sample.proposal])
    responsibilities = np.exp(log_densities - np.logaddexp.reduce(log_densities))
    # Truncating the largest weights keeps a few draws from collapsing a component.
    truncated = np.minimum(sample.weights, np.sort(sample.weights)[-8])
    adapted = []
    for component, weights in zip(sample.proposal, responsibilities * truncated, strict=True):
        mixture_weight = weights.sum() / truncated.sum()
        if not mixture_weight > 0.002:
            continue
        weights /= weights.sum()
        threshold = _ADAPTATION_THRESHOLD * math.sqrt(weights @ weights)
        standardized = component.standardize(sample.points)
        mean = weights @ standardized
        mean *= np.abs(mean) > threshold
        identity = np.eye(len(mean))
        change = (weights * (standardized - mean).T) @ (standardized - mean) - identity
        variance = np.maximum(np.diag(change) + 1, 1)
        change_sd = np.sqrt(np.outer(variance, variance) * (1 + identity))
        change *= np.abs(change) > threshold * change_sd
        eigenvalues, eigenvectors = np.linalg.eigh(identity + change)
        factor = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0.2))) @ eigenvectors.T
        new_mean = component.mean + component.factor @ mean
        adapted.append(ProposalComponent(mixture_weight, new_mean, component.factor @ factor))
    return adapted or sample.proposal
