"""Replace the trials by a few weighted observations with the same log likelihood.

Each cell gets the Gaussian quadrature rule of its own empirical distribution of transformed
decision times: n nodes sum every polynomial below degree 2n exactly as the trials do. The rules
come from the eigenvectors of a Jacobi matrix (the Golub-Welsch algorithm).

A trial-level covariate leaves no such cells. A participant who still has many observations then
keeps a subset of them, with weights from non-negative least squares.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy

from trialwise.diffusion.design import Design, Index, WeightedObservations
from trialwise.diffusion.likelihood.wiener import Array

RULE_SIZES = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40)
TOLERANCE = 0.01  # root mean square error of the total log likelihood over the validation draws
VALIDATION_DRAW_COUNT = 320
RULE_STRIDE = 16  # a quadrature rule is not fitted to the validation draws, so it needs few
MIN_OBSERVATIONS_PER_COEFFICIENT = 15  # with fewer, a subset saves little time


def compress_observations(
    design: Design, validation_draws: Array, tolerance_multiplier: float = 1
) -> WeightedObservations:
    """Find few weighted observations whose log likelihood is within `TOLERANCE` of the trials'.

    Parameters
    ----------
    design : Design
        The model and its uncompressed observations.
    validation_draws : ndarray
        Draws x participants x coefficients, at which the log likelihood must be accurate.
    tolerance_multiplier : float, default 1
        Of `TOLERANCE`.

    Returns
    -------
    WeightedObservations
        The weighted observations.
    """
    observations = design.observations
    if design.items:  # a participant's trials then depend on too many coefficients
        return observations
    thinned_draws, tolerance = validation_draws[::RULE_STRIDE], TOLERANCE * tolerance_multiplier
    linear_predictors = design.compute_linear_predictors(thinned_draws)
    log_densities = np.hstack(list(design.iterate_log_densities(thinned_draws, observations)))

    is_nonsmooth = _find_nonsmooth_observations(design, linear_predictors, log_densities)
    cell_sizes = np.bincount(observations.cell)[observations.cell]
    is_pooled = ~is_nonsmooth & (cell_sizes > RULE_SIZES[0])
    compressed = observations.select(~is_nonsmooth & ~is_pooled)
    if is_pooled.any():
        pooled = observations.select(is_pooled)
        rules = _select_rules(
            design, linear_predictors, pooled, log_densities[:, is_pooled], tolerance
        )
        compressed = compressed.join(*rules)

    participant_starts = np.flatnonzero(np.diff(design.participant_index[compressed.cell])) + 1
    subsets = (
        _select_weighted_subset(design, validation_draws, compressed.select(indices), tolerance)
        for indices in np.split(np.arange(len(compressed.rt)), participant_starts)
    )
    return observations.select(is_nonsmooth).join(*subsets)


def compute_compression_error(
    design: Design, compressed: WeightedObservations, coefficient_draws: Array, mode_indices: Index
) -> float:
    """Compute the root mean square error of the compressed log likelihood.

    Parameters
    ----------
    design : Design
        The model and its uncompressed observations.
    compressed : WeightedObservations
        The result of `compress_observations`.
    coefficient_draws : ndarray
        Draws x modes x coefficients, at which the error is measured.
    mode_indices : ndarray
        Draws x participants: the mode that each draw selected for each participant.

    Returns
    -------
    float
        The error of the total over participants, in natural log units.
    """
    if len(compressed.rt) == len(design.observations.rt):
        return 0.0
    errors = []
    for coefficients, indices in zip(coefficient_draws, mode_indices, strict=True):
        approximate = design.compute_log_likelihood(coefficients, compressed)[indices]
        exact = design.compute_log_likelihood(coefficients, design.observations)[indices]
        # A variational approximation can draw values of zero likelihood, compressed or not.
        errors.append(np.sum(approximate - exact) if np.isfinite(approximate).all() else 0)
    return float(np.sqrt(np.mean(np.square(errors))))


def _find_nonsmooth_observations(
    design: Design, linear_predictors: dict[str, Array], log_densities: Array
) -> np.ndarray:
    """Return a mask of the observations at which the log density is too rough for quadrature."""
    observations = design.observations
    times = pd.Series(observations.rt)
    parameters = design.compute_parameters(linear_predictors, observations.cell)
    if design.model.has_contaminants:
        # Contaminants may dominate the leading edge, and their density ends in a discontinuity.
        contaminant_density = parameters["contaminant"] * design.compute_contaminant_density(
            observations
        )
        contaminant_probability = (contaminant_density / np.exp(log_densities)).max(axis=0)
        is_fast = observations.rt <= times.groupby(observations.cell).transform("median").to_numpy()
        is_out_of_range = observations.rt > design.model.contaminant_range
        return (is_fast & (contaminant_probability > 0.5)) | is_out_of_range
    # The fastest response is the upper bound of the non-decision time.
    ndt = np.broadcast_to(parameters["ndt"], log_densities.shape)[0]
    fastest_indices = times.groupby([design.participant_index[observations.cell], ndt]).idxmin()
    return times.index.isin(fastest_indices)


def _select_rules(
    design: Design,
    linear_predictors: dict[str, Array],
    observations: WeightedObservations,
    log_densities: Array,
    tolerance: float,
) -> Iterator[WeightedObservations]:
    """Yield each cell's smallest rule that reproduces the weighted sum of `log_densities`."""
    cells, cell_starts, cell_index = np.unique(
        observations.cell, return_index=True, return_inverse=True
    )
    exact = np.add.reduceat(log_densities * observations.weight, cell_starts, axis=1)
    parameters = design.compute_parameters(linear_predictors, cells)
    ndt = np.broadcast_to(parameters["ndt"], exact.shape).mean(axis=0)
    ndt_range = np.broadcast_to(parameters.get("ndt_range", 0), exact.shape).mean(axis=0)

    # The arcsinh transform is finest at the longest non-decision time, where curvature is greatest.
    location, scale = ndt + ndt_range / 2, 0.01 + ndt_range / 10
    transformed_times = np.arcsinh((observations.rt - location[cell_index]) / scale[cell_index])
    # With a range of non-decision times, rules converge slowly and each node costs far more.
    cell_tolerance = tolerance * (3 if ndt_range.any() else 1) / np.sqrt(len(cells))

    cell_sizes = np.bincount(cell_index)
    is_pending = np.ones(len(cells), bool)
    for size, nodes, weights in _generate_rules(transformed_times, observations.weight, cell_index):
        candidates = np.flatnonzero(is_pending & (cell_sizes > size))
        if not candidates.size:
            break
        times = location[candidates, None] + scale[candidates, None] * np.sinh(nodes[candidates])
        rule = WeightedObservations(
            np.repeat(cells[candidates], size), times.ravel(), weights[candidates].ravel()
        )
        approximate = design.compute_cell_log_likelihood(linear_predictors, rule)
        # A validation draw of zero likelihood carries no information about accuracy.
        expected = exact[:, candidates]
        errors = np.subtract(
            approximate, expected, out=np.zeros_like(approximate), where=np.isfinite(expected)
        )
        is_accurate = np.sqrt(np.mean(errors**2, axis=0)) < cell_tolerance
        yield rule.select(np.repeat(is_accurate, size))
        is_pending[candidates[is_accurate]] = False
    yield observations.select(is_pending[cell_index])


def _select_weighted_subset(
    design: Design, validation_draws: Array, observations: WeightedObservations, tolerance: float
) -> WeightedObservations:
    """Select and reweight a few of one participant's observations, keeping the log likelihood.

    Over the draws, the log densities nearly span a space of low dimension. By Carathéodory's
    theorem, that many observations match every sum in it. Held-out draws measure the remainder.
    """
    observation_count = len(observations.rt)
    if observation_count < MIN_OBSERVATIONS_PER_COEFFICIENT * validation_draws.shape[-1]:
        return observations
    log_densities = np.hstack(list(design.iterate_log_densities(validation_draws, observations)))
    log_densities = log_densities[np.isfinite(log_densities).all(axis=1)]
    held_out, training = log_densities[::4], np.delete(log_densities, np.s_[::4], axis=0)
    singular_vectors = np.linalg.svd(training, full_matrices=False).Vh
    participant_tolerance = tolerance / np.sqrt(len(design.participants))
    max_rank = min(2 * len(singular_vectors) // 3, observation_count // 2)
    for rank in range(12, max_rank, 6):
        basis = singular_vectors[:rank]
        moments = basis @ observations.weight
        weights, _ = scipy.optimize.nnls(basis, moments, maxiter=100 * observation_count)
        errors = held_out @ (weights - observations.weight)
        if np.sqrt(np.mean(errors**2)) < participant_tolerance:
            return observations._replace(weight=weights).select(weights > 0)
    return observations


def _generate_rules(
    values: Array, weights: Array, group_index: Index
) -> Iterator[tuple[int, Array, Array]]:
    """Yield each of `RULE_SIZES` with all groups' nodes and weights, by the Lanczos recurrence."""
    total_weights = np.bincount(group_index, weights)
    max_size = RULE_SIZES[-1]
    jacobi = np.zeros((len(total_weights), max_size + 1, max_size + 1))
    basis = [np.sqrt(weights / total_weights[group_index])]
    for k in range(max_size):
        residual = values * basis[k]
        jacobi[:, k, k] = np.bincount(group_index, residual * basis[k])
        for vector in reversed(basis):  # full reorthogonalization
            residual -= vector * np.bincount(group_index, residual * vector)[group_index]
        jacobi[:, k + 1, k] = norm = np.sqrt(np.bincount(group_index, residual**2))
        # The norm is zero in a group with no more values than nodes, whose rules are not used.
        basis.append(residual / np.where(norm > 1e-10, norm, np.inf)[group_index])
        size = k + 1
        if size in RULE_SIZES:
            nodes, eigenvectors = np.linalg.eigh(jacobi[:, :size, :size])
            yield size, nodes, total_weights[:, None] * eigenvectors[:, 0] ** 2
