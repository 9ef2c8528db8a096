"""Draw from a design's posterior, with NUTS until it converges or with an approximation."""

import sys
import time
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import xarray as xr

from trialwise import sampling
from trialwise.diffusion.design import Design
from trialwise.diffusion.draws import diagnose_draws
from trialwise.diffusion.inference.chains import ChainState, advance_chains
from trialwise.diffusion.inference.coarse_likelihood import build_coarse_stan_data, resample_draws
from trialwise.diffusion.inference.compressed_likelihood import (
    MAX_COMPRESSION_ERROR,
    CompressedLikelihood,
    compress_likelihood,
)
from trialwise.diffusion.inference.laplace import LaplaceApproximation
from trialwise.diffusion.inference.modes import approximate_posterior
from trialwise.diffusion.inference.sd_transform import build_sd_transform
from trialwise.diffusion.inference.stan_data import (
    build_stan_data,
    compute_initial_metric,
    sample_initial_values,
)
from trialwise.diffusion.inference.stan_output import label_draws
from trialwise.diffusion.inference.warmup import warm_up
from trialwise.errors import InputError
from trialwise.sampling.algorithms import get_child_cpu_seconds

WARMUP = 80
INITIAL_DRAW_COUNT = 300
APPROXIMATE_DRAW_COUNT = 1000  # for each chain that NUTS would have run
MAX_DRAW_COUNT = 5000  # of each chain
ADAPT_DELTA = 0.7  # the brief warm-up errs toward small steps, so the acceptance rate is about 0.85
MAX_REDUCTION_COUNT = 3  # of the step size, after divergences
MIN_SHORT_TRAJECTORY_EFFICIENCY = 0.15  # in effective draws per draw


@dataclass(frozen=True)
class SamplerSettings:
    """The sampler's arguments of `fit_diffusion`. `sample_until_converged` chooses any None."""

    method: str = "nuts"
    prior_only: bool = False
    chains: int = 4
    warmup: int | None = None
    draws: int | None = None
    adapt_delta: float | None = None
    seed: int = 1
    cores: int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.method not in (methods := ("nuts", *sampling.APPROXIMATIONS)):
            raise InputError(f"method must be one of {', '.join(methods)}; got {self.method!r}.")
        for name, minimum in {"chains": 1, "warmup": 1, "draws": 10}.items():
            if (value := getattr(self, name)) is not None and value < minimum:
                raise InputError(f"{name} must be at least {minimum}; got {value}.")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"seed must be from 0 to 2^31 − 1; got {self.seed}.")
        if self.adapt_delta is not None and not 0 < self.adapt_delta < 1:
            raise InputError(f"adapt_delta must lie between 0 and 1; got {self.adapt_delta}.")


def sample_posterior(
    design: Design, settings: SamplerSettings
) -> tuple[xr.Dataset, xr.Dataset, dict[str, Any]]:
    """Return the labelled posterior, the sampler's statistics, and a record of the run."""
    use_likelihood = not settings.prior_only
    start_seconds = time.process_time()
    design, approximation = approximate_posterior(design, use_likelihood)
    sampling.compile_model("diffusion")  # happens once, and is not timed
    start_seconds += get_child_cpu_seconds()
    rng = np.random.default_rng(settings.seed)
    positions = [
        sample_initial_values(design, approximation, rng, use_likelihood)
        for _ in range(settings.chains)
    ]
    likelihood = CompressedLikelihood(design, design.observations)
    if use_likelihood:
        likelihood = compress_likelihood(design, approximation, rng)
    if settings.method == "nuts":
        state = ChainState(positions, compute_initial_metric(design))
        draws, record = sample_until_converged(likelihood, approximation, state, settings, rng)
    else:
        # On the scale that suits NUTS, ADVI's steps leave the SDs far from their optimum.
        sd_transform = build_sd_transform(design, approximation)
        log_transform = sd_transform.to_log_scale()
        sd_standard = log_transform.standardize(sd_transform.constrain(positions[0]["sd_standard"]))
        stan_data = build_stan_data(design, likelihood.observations, approximation, use_likelihood)
        draws = sampling.approximate(
            "diffusion",
            stan_data | log_transform.to_stan_data(),
            method=settings.method,
            seed=settings.seed,
            draws=(settings.draws or APPROXIMATE_DRAW_COUNT) * settings.chains,
            inits=positions[0] | {"sd_standard": sd_standard},
        )
        record = dict.fromkeys(["warmup", "adapt_delta", "attempts"]) | {
            "points": len(likelihood.observations.rt),
            "compression_error": likelihood.measure_error(draws.posterior, rng),
        }
    multimodal = np.flatnonzero(np.bincount(design.participant_of_mode) > 1)
    record |= {
        "several_modes": [design.participants[index] for index in multimodal],
        "cpu_seconds": time.process_time() + get_child_cpu_seconds() - start_seconds,
        "method": settings.method,
        "prior_only": settings.prior_only,
        "seed": settings.seed,
    }
    return label_draws(design, draws.posterior, settings.seed), draws.sample_stats, record


def sample_until_converged(
    likelihood: CompressedLikelihood,
    approximation: LaplaceApproximation,
    state: ChainState,
    settings: SamplerSettings,
    check_rng: np.random.Generator,
) -> tuple[sampling.Draws, dict[str, Any]]:
    """Warm up and sample; restart after a compression error or a failure with short trajectories.

    Trajectories are short, and any coarse likelihood is used, unless `settings` fix the draws or
    `adapt_delta`. Returns the last attempt's draws, and a record of the run.
    """
    design, use_likelihood = likelihood.design, not settings.prior_only
    warmup_count, adapt_delta = settings.warmup or WARMUP, settings.adapt_delta or ADAPT_DELTA
    state = replace(state, has_short_trajectories=not (settings.adapt_delta or settings.draws))
    initial_state = state
    rng = np.random.default_rng(settings.seed)
    for attempt in count(1):
        if settings.progress:
            print("Warming up." if attempt == 1 else "Warming up again.", file=sys.stderr)
        stan_data = build_stan_data(design, likelihood.observations, approximation, use_likelihood)
        coarse_data = None
        if state.has_short_trajectories:
            coarse_data = build_coarse_stan_data(likelihood, approximation)
        sampled_data = coarse_data or stan_data
        state = warm_up(sampled_data, state, warmup_count, adapt_delta, rng, settings.cores)
        if not settings.adapt_delta:
            state = replace(state, max_reduction_count=MAX_REDUCTION_COUNT)
        draws, state, is_stuck = _sample_until_mixed(
            design, sampled_data, coarse_data and stan_data, state, settings, rng, check_rng
        )
        error = likelihood.measure_error(draws.posterior, check_rng)
        if not error < MAX_COMPRESSION_ERROR:
            likelihood = likelihood.refine(draws.posterior)
            # A wrong likelihood may have led the chains, and their metric, far from the posterior.
            state = replace(initial_state, has_short_trajectories=state.has_short_trajectories)
        elif not is_stuck:
            break
    record = {"warmup": warmup_count, "adapt_delta": adapt_delta, "attempts": attempt}
    draws.sample_stats.attrs = record  # Stan's own describe only the first run of draws
    return draws, record | {
        "points": len(likelihood.observations.rt),
        "compression_error": error,
        "resampled": bool(coarse_data),
        "step_size_reductions": state.reduction_count,
    }


def _sample_until_mixed(
    design: Design,
    stan_data: dict[str, Any],
    resampling_data: dict[str, Any] | None,
    state: ChainState,
    settings: SamplerSettings,
    rng: np.random.Generator,
    check_rng: np.random.Generator,
) -> tuple[sampling.Draws, ChainState, bool]:
    """Extend the chains until they have mixed, with full trajectories if they mix slowly.

    The draws are resampled to the likelihood of any `resampling_data`. The last return value is
    whether the chains stopped early, because they failed with short trajectories.
    """
    options: dict[str, Any] = {"cores": settings.cores, "progress": settings.progress}
    options["generated_quantities_data"] = resampling_data
    if settings.draws:
        return *advance_chains(stan_data, state, settings.draws, rng, **options), False
    # A brief first run finds frequent divergences before they have cost many draws.
    raw_draws, state = advance_chains(stan_data, state, INITIAL_DRAW_COUNT // 4, rng, **options)
    extra_count = INITIAL_DRAW_COUNT - INITIAL_DRAW_COUNT // 4
    while True:
        extra_draws, state = advance_chains(stan_data, state, extra_count, rng, **options)
        draws = raw_draws = _concatenate_draws(raw_draws, extra_draws)
        if resampling_data:
            resampled = resample_draws(design, raw_draws.posterior, check_rng)
            draws = sampling.Draws(raw_draws | {"posterior": resampled})
        posterior = label_draws(design, draws.posterior, settings.seed)
        checks = diagnose_draws(posterior, draws.sample_stats, stop_early=True)
        is_stuck = state.has_short_trajectories and checks.failed
        if is_stuck or checks.min_ess_bulk < MIN_SHORT_TRAJECTORY_EFFICIENCY * checks.draws:
            state = replace(state, has_short_trajectories=False)
        draw_count = posterior.sizes["draw"]
        extra_count = min(draw_count // 4, MAX_DRAW_COUNT - draw_count)
        if is_stuck or checks.is_well_mixed or extra_count < 10:
            return draws, state, is_stuck


def _concatenate_draws(first: sampling.Draws, second: sampling.Draws) -> sampling.Draws:
    groups = {name: xr.concat([first[name], second[name]], "draw") for name in first}
    index = np.arange(groups["posterior"].sizes["draw"])
    return sampling.Draws({name: group.assign_coords(draw=index) for name, group in groups.items()})
