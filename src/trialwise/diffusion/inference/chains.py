"""Continue NUTS chains from their last draws, with a smaller step where a trajectory diverges."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trialwise import sampling
from trialwise.diffusion.likelihood.wiener import Array

STAN_PARAMETERS = (
    "population_standard",
    "sd_standard",
    "correlation_cholesky",
    "participant_standard",
    "item_standard",
)
# A short trajectory stops doubling at this many posterior SDs. NUTS would go twice as far, to the
# reflection of its start, which is no more informative about variances and tails.
SHORT_TRAJECTORY_LENGTH = 2.8
MIN_TREE_DEPTH, MAX_TREE_DEPTH = 4, 10
STEP_SIZE_FACTOR = 0.6  # after a divergence


@dataclass(frozen=True)
class ChainState:
    """Each chain's position, and the settings of NUTS that all chains share."""

    positions: list[dict[str, Array]]
    metric: Array  # the estimated variance of each of Stan's unconstrained parameters
    step_size: float = 0.2
    has_short_trajectories: bool = False
    reduction_count: int = 0  # of the step size, after divergences
    max_reduction_count: int = 0

    @property
    def max_tree_depth(self) -> int:
        if not self.has_short_trajectories:
            return MAX_TREE_DEPTH
        depth = math.ceil(math.log2(1 + SHORT_TRAJECTORY_LENGTH / self.step_size))
        return min(max(depth, MIN_TREE_DEPTH), MAX_TREE_DEPTH)


def advance_chains(
    stan_data: dict[str, Any],
    state: ChainState,
    draw_count: int,
    rng: np.random.Generator,
    **options: Any,
) -> tuple[sampling.Draws, ChainState]:
    """Return `draw_count` more draws from each chain, and the state after them.

    A divergence reduces the step size of all later draws. If it is in one chain, only that chain's
    draws from there on are sampled again. Doing so for frequent divergences would bias the draws
    against their region, so if several chains diverge, all `draw_count` draws are sampled again.
    """
    draws = _run_chains(stan_data, state, draw_count, rng, options)
    step_size = float(draws.sample_stats["step_size"].median())
    chains, indices = np.nonzero(draws.sample_stats["diverging"].to_numpy())
    if len(chains) and state.reduction_count < state.max_reduction_count:
        state = replace(
            state, step_size=STEP_SIZE_FACTOR * step_size, reduction_count=state.reduction_count + 1
        )
        if len(set(chains)) > 1:
            return advance_chains(stan_data, state, draw_count, rng, **options)
        chain, start = int(chains[0]), int(indices[0])
        position = _get_position(draws, chain, start - 1) if start else state.positions[chain]
        replacement, state = advance_chains(
            stan_data, replace(state, positions=[position]), draw_count - start, rng, **options
        )
        step_size = state.step_size
        for group, dataset in replacement.items():
            for name, variable in dataset.items():
                draws[group][name].data[chain, start:] = variable.data[0]
    positions = [_get_position(draws, k, -1) for k in range(draws.posterior.sizes["chain"])]
    return draws, replace(state, positions=positions, step_size=step_size)


def _run_chains(
    stan_data: dict[str, Any],
    state: ChainState,
    draw_count: int,
    rng: np.random.Generator,
    options: dict[str, Any],
) -> sampling.Draws:
    options = {"warmup": 0, "adapt_engaged": False} | options
    with warnings.catch_warnings():
        # The fit's diagnostics report divergences, and keep them with the result.
        warnings.filterwarnings("ignore", ".*a divergent transition", sampling.SamplerWarning)
        if state.max_tree_depth < MAX_TREE_DEPTH:  # short trajectories are meant to reach it
            warnings.filterwarnings("ignore", ".*the maximum tree depth", sampling.SamplerWarning)
        return sampling.sample(
            "diffusion",
            stan_data,
            seed=int(rng.integers(2**31)),
            chains=len(state.positions),
            draws=draw_count,
            inits=state.positions if len(state.positions) > 1 else state.positions[0],
            inv_metric=state.metric,
            step_size=state.step_size,
            max_treedepth=state.max_tree_depth,
            **options,
        )


def _get_position(draws: sampling.Draws, chain: int, draw_index: int) -> dict[str, Array]:
    draw = draws.posterior.isel(chain=chain, draw=draw_index)
    return {name: draw[name].to_numpy().copy() for name in STAN_PARAMETERS if name in draw}
