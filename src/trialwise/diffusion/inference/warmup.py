"""Adapt NUTS to a posterior that the reparameterization has made nearly standard normal.

All chains share one diagonal metric, estimated from the variances of the draws and their gradients.
In one run on 12 participants with 160 trials each, that gave 1.9 times the effective draws a second
of Stan's own adaptation with 150 iterations.
"""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from trialwise import sampling
from trialwise.diffusion.inference.chains import ChainState, advance_chains
from trialwise.diffusion.likelihood.wiener import Array

# At the minimum depth, this step covers a short trajectory. A longer one would save no gradient,
# and would diverge where few trials leave a likelihood one-sided.
MAX_SHORT_STEP_SIZE = 0.2
PREVIOUS_METRIC_WEIGHT = 5  # in draws
# The population's means and SDs are reported, and mix slowest, so the metric doubles their
# variance. On the post's data that gave a third more effective draws a gradient; 3 and 4 gave less.
POPULATION_VARIANCE_FACTOR = 2


def warm_up(
    stan_data: dict[str, Any],
    state: ChainState,
    iterations: int,
    adapt_delta: float,
    rng: np.random.Generator,
    cores: int | None = None,
) -> ChainState:
    """Adapt the step size, estimate the metric, and adapt the step size to that metric."""
    initial_count, metric_count = iterations // 4, max(3 * iterations // 8, 1)
    final_count = iterations - initial_count - metric_count
    state = replace(state, reduction_count=0, max_reduction_count=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sampling.SamplerWarning)  # none of these draws is kept
        options = _build_adaptation_options(initial_count, adapt_delta)
        draws, state = advance_chains(
            stan_data, state, metric_count, rng, cores=cores, save_diagnostics=True, **options
        )
        metric = _estimate_metric(draws, state.metric)
        metric[: stan_data["P"] + stan_data["K"]] *= POPULATION_VARIANCE_FACTOR
        state = replace(state, metric=metric)
        options = _build_adaptation_options(final_count, adapt_delta)
        _, state = advance_chains(stan_data, state, 1, rng, cores=cores, **options)
    max_step_size = MAX_SHORT_STEP_SIZE if state.has_short_trajectories else math.inf
    return replace(state, step_size=min(state.step_size, max_step_size))


def _build_adaptation_options(iterations: int, adapt_delta: float) -> dict[str, Any]:
    """Options with which Stan adapts the step size, and does not change the metric."""
    if iterations < 1:
        return {}
    return {
        "warmup": iterations,
        "adapt_engaged": True,
        "adapt_delta": adapt_delta,
        "adapt_init_phase": 0,
        "adapt_metric_window": 0,
        "adapt_step_size": iterations,
    }


def _estimate_metric(draws: sampling.Draws, previous_metric: Array) -> Array:
    """Divide the SD of the draws by the SD of the gradients.

    For independent normals this is exactly the variance, from any number of draws.
    """
    position, gradient = (
        np.reshape(np.asarray(values), (-1, len(previous_metric)))
        for values in (draws.unconstrained, draws.gradient)
    )
    weight = PREVIOUS_METRIC_WEIGHT / len(position)
    position_variance = position.var(axis=0) + weight * previous_metric
    return np.sqrt(position_variance / (gradient.var(axis=0) + weight / previous_metric))
