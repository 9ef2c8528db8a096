"""Multiple posterior modes in a participant's non-decision time.

With contaminants, a few fast responses may be either guesses or the leading edge, and NUTS rarely
moves between those two modes. So the participant has a row for each mode, with one set of standard
parameters for all rows. Stan sums over the modes with a partition of unity, and each draw then
samples one mode in proportion to its term. This is exact, whichever modes the search finds.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from trialwise.diffusion.design import Design, Index, WeightedObservations
from trialwise.diffusion.inference.laplace import (
    LaplaceApproximation,
    ParticipantPrior,
    bin_observations,
    compute_log_posterior,
    compute_newton_step,
    fit_laplace_approximation,
    get_participant_prior,
)
from trialwise.diffusion.likelihood.wiener import Array
from trialwise.diffusion.model import LINKS

NDT_MULTIPLIERS = (0.65, 0.78, 0.88, 1.15, 1.45)  # of the first estimate, where searches start
CONSTRAINT_PRECISION = 1e6  # of a prior that fixes a coefficient
MAX_LOG_DENSITY_RATIO = 7.0  # a mode that is further below the highest has negligible mass
MIN_MODE_DISTANCE = 2.5  # in posterior SDs; NUTS moves between closer modes
MAX_MODES = 3
COARSE_NODE_COUNT = 5  # accurate enough for the approximation, and four times as fast
LBA_PRECISION_MULTIPLIER = 4  # of the population; see _move_toward_population


def approximate_posterior(
    design: Design, use_likelihood: bool = True
) -> tuple[Design, LaplaceApproximation]:
    """Return the design and its approximation, with a row for each mode of each participant."""
    design = replace(design, node_count=COARSE_NODE_COUNT)
    approximation = fit_laplace_approximation(design, use_likelihood)
    design = design.with_item_effects(approximation.item_mode)
    has_random_ndt = "ndt" in design.random_effects["parameter"].to_numpy()
    if use_likelihood and design.model.has_contaminants and has_random_ndt:
        design, approximation = _add_modes(design, approximation)
    if use_likelihood and design.model.family == "lba":
        approximation = _move_toward_population(design, approximation)
    return replace(design, node_count=None), approximation


def compute_partition(design: Design, approximation: LaplaceApproximation) -> tuple[Array, Array]:
    """Return the slopes and intercepts of linear discriminants between a participant's modes."""
    size, participant = design.random_effect_count, design.participant_of_mode
    cholesky = approximation.participant_cholesky
    covariance = (cholesky @ cholesky.mT)[:, :size, :size]
    first_modes = design.first_modes
    pooled = np.add.reduceat(covariance, first_modes) / np.bincount(participant)[:, None, None]
    origin = approximation.mode[first_modes][participant, :size]
    offset = approximation.mode[:, :size] - origin
    slope = np.linalg.solve(pooled[participant], offset[..., None])[..., 0]
    return slope, -np.vecdot(slope, origin + offset / 2)


def sample_modes(participant_of_mode: Index, log_density: Array, rng: np.random.Generator) -> Index:
    """For each draw and participant, sample a mode's row by the Gumbel-max method."""
    perturbed = log_density + rng.gumbel(size=log_density.shape)
    boundaries = np.flatnonzero(np.diff(participant_of_mode)) + 1
    rows_by_participant = np.split(np.arange(len(participant_of_mode)), boundaries)
    sampled = [rows[perturbed[..., rows].argmax(axis=-1)] for rows in rows_by_participant]
    return np.stack(sampled, axis=-1)


def _add_modes(
    design: Design, approximation: LaplaceApproximation
) -> tuple[Design, LaplaceApproximation]:
    observations = bin_observations(design.observations)
    prior = get_participant_prior(design, approximation)
    link = LINKS[design.model.priors["ndt"].link].forward
    linear = design.compute_linear_predictors(approximation.mode)
    cell_ndt = design.model.apply_inverse_links(linear)["ndt"]
    ndt = design.sum_by_participant(cell_ndt) / np.bincount(design.participant_index)

    candidates, effects = [approximation.mode], design.random_effects
    for column, multiplier in product(
        effects.index[effects["parameter"] == "ndt"], NDT_MULTIPLIERS
    ):
        initial = approximation.mode.copy()
        initial[:, column] += (link(multiplier * ndt) - link(ndt)) / effects["unit"][column]
        # The other coefficients are updated first, or the first step could skip a nearby mode.
        constrained = _constrain_prior(prior, column, initial[:, column])
        initial = compute_newton_step(design, initial, observations, constrained).coefficients
        candidates.append(_find_nearest_mode(design, approximation, initial, observations, prior))
    log_densities = np.transpose(
        [compute_log_posterior(design, x, observations, prior) for x in candidates]
    )
    modes = [
        _select_distinct_modes(*arguments)
        for arguments in zip(
            np.stack(candidates, axis=1),
            log_densities,
            approximation.precision + prior.precision,
            strict=True,
        )
    ]
    participant_of_mode = np.repeat(np.arange(len(modes)), [len(x) for x in modes])
    design = design.repeat_participants(participant_of_mode)
    prior = prior._replace(mean=prior.mean[participant_of_mode])
    step = compute_newton_step(
        design, np.vstack(modes), bin_observations(design.observations), prior
    )
    return design, replace(
        approximation,
        mode=step.coefficients,
        precision=step.precision,
        natural_mean=step.natural_mean,
    )


def _move_toward_population(
    design: Design, approximation: LaplaceApproximation
) -> LaplaceApproximation:
    """Approximate each likelihood at the mode that a narrower population would give.

    On the LBA's curved ridges, a mode lies farther from the population than most of the posterior.
    """
    observations, size = bin_observations(design.observations), design.random_effect_count
    prior = get_participant_prior(design, approximation)
    prior.precision[:size, :size] *= LBA_PRECISION_MULTIPLIER
    coefficients = approximation.mode
    for _ in range(6):
        step = compute_newton_step(design, coefficients, observations, prior)
        coefficients = step.coefficients
    return replace(
        approximation, mode=coefficients, precision=step.precision, natural_mean=step.natural_mean
    )


def _select_distinct_modes(candidates: Array, log_density: Array, precision: Array) -> Array:
    count = np.sum(log_density > log_density.max() - MAX_LOG_DENSITY_RATIO)
    modes: list[Array] = []
    for candidate in candidates[np.argsort(-log_density)[:count]]:
        offsets = [candidate - mode for mode in modes]
        if all(offset @ precision @ offset > MIN_MODE_DISTANCE**2 for offset in offsets):
            modes.append(candidate)
    return np.array(modes[:MAX_MODES])


def _constrain_prior(prior: ParticipantPrior, column: int, values: Array) -> ParticipantPrior:
    """Condition the prior on these values of one coefficient."""
    natural_mean, precision = prior.mean @ prior.precision, prior.precision.copy()
    natural_mean[:, column] += CONSTRAINT_PRECISION * values
    precision[column, column] += CONSTRAINT_PRECISION
    return ParticipantPrior(np.linalg.solve(precision, natural_mean.T).T, precision)


def _find_nearest_mode(
    design: Design,
    approximation: LaplaceApproximation,
    coefficients: Array,
    observations: WeightedObservations,
    prior: ParticipantPrior,
) -> Array:
    """Maximize from `coefficients`. A search that does not converge returns the first mode."""
    is_active = np.ones(len(coefficients), bool)
    participant = design.participant_index[observations.cell]
    precision = approximation.precision + prior.precision
    for _ in range(12):
        active_design, active = design.restrict_cells(observations.select(is_active[participant]))
        step = compute_newton_step(active_design, coefficients, active, prior)
        coefficients = np.where(is_active[:, None], step.coefficients, coefficients)
        offset = coefficients - approximation.mode
        is_first_mode = np.vecdot(offset, np.matvec(precision, offset)) < MIN_MODE_DISTANCE**2
        coefficients[is_first_mode] = approximation.mode[is_first_mode]
        is_active &= (step.improvement >= 0.02) & ~is_first_mode
        if not is_active[participant].any():
            break
    return np.where(is_active[:, None], approximation.mode, coefficients)
