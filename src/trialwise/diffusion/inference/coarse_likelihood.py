"""A coarser likelihood for models with across-trial ranges, corrected by importance resampling.

Their density is a double integral, so a gradient costs 30 times the plain model's. NUTS samples
with fewer observations and quadrature nodes. Stan then evaluates the full likelihood once at each
draw, and each draw is repeated in proportion to the ratio of the two.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from trialwise import sampling
from trialwise.diffusion.design import Design, Index
from trialwise.diffusion.inference.compressed_likelihood import CompressedLikelihood
from trialwise.diffusion.inference.laplace import LaplaceApproximation
from trialwise.diffusion.inference.modes import COARSE_NODE_COUNT
from trialwise.diffusion.inference.stan_data import (
    build_quadrature_tables,
    build_stan_data,
    sample_initial_values,
)
from trialwise.diffusion.likelihood.compression import compress_observations
from trialwise.diffusion.likelihood.wiener import Array

TOLERANCE_MULTIPLIER = 10
# Of a quadrature rule, tried in turn. The first gives log weights with an SD of 0.26 on the post's
# data. With a wide range of starting points, it would lead the chains away from the posterior.
MAX_NODE_COUNTS = (3, 5, 8)
MAX_LOG_WEIGHT_SD, CHECK_DRAW_COUNT = 0.5, 6  # at draws from the Laplace approximation


def build_coarse_stan_data(
    likelihood: CompressedLikelihood, approximation: LaplaceApproximation
) -> dict[str, Any] | None:
    """Return Stan's data for the coarse likelihood, or None if it is too poor or saves little."""
    design, parameters = likelihood.design, likelihood.design.model.parameters
    has_ranges = design.model.family == "diffusion" and (
        parameters["start_range"] or parameters["ndt_range"]
    )
    if not has_ranges or likelihood.validation_draws is None:
        return None
    observations = compress_observations(
        replace(design, observations=likelihood.observations, node_count=COARSE_NODE_COUNT),
        likelihood.validation_draws,
        TOLERANCE_MULTIPLIER,
    )
    stan_data = build_stan_data(design, observations, approximation)
    rng = np.random.default_rng(1)
    options: dict[str, Any] = {
        "inits": [
            sample_initial_values(design, approximation, rng) for _ in range(CHECK_DRAW_COUNT)
        ],
        "generated_quantities_data": build_stan_data(
            design, likelihood.observations, approximation
        ),
    }
    options |= {"warmup": 0, "draws": 1, "fixed_param": True, "adapt_engaged": False, "cores": 1}
    for node_count in MAX_NODE_COUNTS:
        stan_data |= build_quadrature_tables(node_count)
        draws = sampling.sample("diffusion", stan_data, seed=1, chains=CHECK_DRAW_COUNT, **options)
        if _compute_log_weights(design, draws.posterior).std(ddof=1) < MAX_LOG_WEIGHT_SD:
            return stan_data
    return None


def resample_draws(design: Design, stan_draws: xr.Dataset, rng: np.random.Generator) -> xr.Dataset:
    """Resample each chain from the density in `log_mode` to that in `generated_log_mode`."""
    indices = [_resample_systematically(x, rng) for x in _compute_log_weights(design, stan_draws)]
    target = stan_draws["generated_log_mode"].to_numpy()
    corrected = stan_draws.assign(log_mode=stan_draws["log_mode"].copy(data=target))
    resampled = corrected.drop_vars("draw").isel(draw=xr.Variable(["chain", "draw"], indices))
    return resampled.assign_coords(draw=stan_draws["draw"])


def _compute_log_weights(design: Design, stan_draws: xr.Dataset) -> Array:
    target = stan_draws["generated_log_mode"].fillna(-np.inf)  # NaN where Stan rejected a draw
    log_target, log_proposal = (
        np.logaddexp.reduceat(log_mode.to_numpy(), design.first_modes, axis=-1).sum(axis=-1)
        for log_mode in (target, stan_draws["log_mode"])
    )
    return log_target - log_proposal


def _resample_systematically(log_weights: Array, rng: np.random.Generator) -> Index:
    """The indices ascend, so ESS and R-hat count the repeats as autocorrelation."""
    cumulative_weights = np.cumsum(np.exp(log_weights - log_weights.max()))
    quantiles = (np.arange(len(log_weights)) + rng.random()) / len(log_weights)
    return np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])
