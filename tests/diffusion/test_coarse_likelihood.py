"""Importance resampling from the coarse likelihood of models with across-trial ranges."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from trialwise.diffusion.design import build_design
from trialwise.diffusion.inference.coarse_likelihood import build_coarse_stan_data, resample_draws
from trialwise.diffusion.inference.compressed_likelihood import compress_likelihood
from trialwise.diffusion.inference.modes import approximate_posterior
from trialwise.diffusion.inference.stan_data import build_stan_data, sample_initial_values
from trialwise.diffusion.model import build_model
from trialwise.diffusion.preparation import TrialColumns, prepare_trials
from trialwise.sampling import sample

SINGLE_DRAW = {"warmup": 0, "draws": 1, "fixed_param": True, "adapt_engaged": False}


def build_small_design(data, **parameters):
    trials, _ = prepare_trials(
        data.query("id < 3"), ["task"], TrialColumns("id", "rt", "key", "<j>")
    )
    parameters |= {"drift": "task", "boundary": "1", "ndt": "1", "bias": 0.5, "contaminant": 0.0}
    return build_design(build_model("diffusion", parameters, {}, [], False, 3), trials)


def build_draws(x, log_mode, generated_log_mode):
    variables = {
        "x": (["chain", "draw"], x),
        "log_mode": (["chain", "draw", "mode"], log_mode),
        "generated_log_mode": (["chain", "draw", "other_mode"], generated_log_mode),
    }
    return xr.Dataset(variables, {"chain": range(len(x)), "draw": range(x.shape[1])})


def test_resampling_gives_the_target_density_summed_over_modes(data):
    """The first participant has two modes, whose target terms sum to Normal(0.3, 0.8)."""
    design, rng = build_small_design(data), np.random.default_rng(1)
    x = rng.normal(size=(2, 5000))
    log_proposal, log_target = stats.norm.logpdf(x), stats.norm.logpdf(x, 0.3, 0.8)
    zeros, log_partition = np.zeros_like(x), stats.norm.logcdf([x, -x])
    draws = build_draws(
        x,
        np.stack([log_proposal, log_proposal, zeros, zeros], axis=-1),
        np.stack([*(log_target + log_partition), zeros, zeros], axis=-1),
    )
    resampled = resample_draws(design.repeat_participants(np.array([0, 0, 1, 2])), draws, rng)
    for chain in resampled["x"].to_numpy():
        assert stats.kstest(chain, stats.norm(0.3, 0.8).cdf).statistic < 0.025
    # Modes are sampled later, from the target's terms.
    log_odds = resampled["log_mode"][..., 0] - resampled["log_mode"][..., 1]
    np.testing.assert_allclose(
        log_odds, np.subtract(*stats.norm.logcdf([resampled.x, -resampled.x]))
    )


def test_resampling_drops_only_rejected_draws_when_densities_agree(data):
    design, rng = build_small_design(data), np.random.default_rng(1)
    x, log_mode = rng.normal(size=(2, 100)), rng.normal(size=(2, 100, 3))
    generated = log_mode.copy()
    generated[1, 7] = np.nan
    resampled = resample_draws(design, build_draws(x, log_mode, generated), rng)["x"].to_numpy()
    np.testing.assert_array_equal(resampled[0], x[0])
    assert set(resampled[1]) == set(np.delete(x[1], 7))


def test_coarse_likelihood_is_refined_or_dropped_if_its_weights_vary(data, monkeypatch):
    design, approximation = approximate_posterior(build_small_design(data, start_range=0.7))
    likelihood = compress_likelihood(design, approximation, np.random.default_rng(1))
    module = "trialwise.diffusion.inference.coarse_likelihood"
    monkeypatch.setattr(f"{module}.MAX_NODE_COUNTS", (2, 24))
    node_counts = []
    for max_sd in (np.inf, 0.1, 0):
        monkeypatch.setattr(f"{module}.MAX_LOG_WEIGHT_SD", max_sd)
        stan_data = build_coarse_stan_data(likelihood, approximation)
        node_counts.append(stan_data and stan_data["max_node_count"])
    assert node_counts == [2, 24, None]


@pytest.mark.parametrize("ranges", [{"ndt_range": "1"}, {"ndt_range": 0.1, "start_range": 0.4}])
def test_generated_density_is_that_of_the_full_likelihood(data, ranges):
    design, approximation = approximate_posterior(build_small_design(data, **ranges))
    rng = np.random.default_rng(1)
    likelihood = compress_likelihood(design, approximation, rng)
    coarse = build_coarse_stan_data(likelihood, approximation)
    full = build_stan_data(design, likelihood.observations, approximation)
    inits = [sample_initial_values(design, approximation, rng) for _ in range(2)]
    options = {"seed": 1, "chains": 2, "inits": inits, **SINGLE_DRAW}
    draws = sample("diffusion", coarse, generated_quantities_data=full, **options).posterior
    expected = sample("diffusion", full, **options).posterior["log_mode"].to_numpy()
    np.testing.assert_allclose(draws["generated_log_mode"], expected, atol=1e-8)
    assert coarse["T"] < full["T"] and 1e-4 < np.abs(draws["log_mode"] - expected).max() < 1
