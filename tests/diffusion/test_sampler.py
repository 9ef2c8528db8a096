"""Sampling until the chains converge."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from trialwise import fit_diffusion
from trialwise.diffusion.design import build_design
from trialwise.diffusion.inference.laplace import fit_laplace_approximation
from trialwise.diffusion.inference.ridges import find_ridges
from trialwise.diffusion.inference.stan_data import build_stan_data, sample_initial_values
from trialwise.diffusion.inference.warmup import warm_up
from trialwise.diffusion.model import build_model
from trialwise.diffusion.preparation import TrialColumns, prepare_trials
from trialwise.sampling import SamplerWarning, sample

from .shared import COLUMNS, FORMULAS, PLAIN

# The sampler's rules do not depend on the model, and this one has the cheapest gradient.
DRIFT_ONLY = COLUMNS | PLAIN | {"drift": "task", "boundary": 1.5, "ndt": 0.2, "bias": 0.5}
DRIFT_ONLY["correlated"] = False


@pytest.fixture
def small_data(data):
    return data.query("id < 6 and rt > 0.2").groupby("id").head(60)


@pytest.mark.filterwarnings("error::trialwise.sampling.SamplerWarning")
def test_sampler_extends_chains_and_reduces_the_step_size_until_convergence(
    small_data, monkeypatch
):
    def warm_up_to_an_unstable_step(*arguments):
        return replace(warm_up(*arguments), step_size=1.5)

    monkeypatch.setattr("trialwise.diffusion.inference.sampler.INITIAL_DRAW_COUNT", 100)
    monkeypatch.setattr(
        "trialwise.diffusion.inference.sampler.warm_up", warm_up_to_an_unstable_step
    )
    fit = fit_diffusion(small_data, **DRIFT_ONLY)
    assert fit.posterior.sizes["draw"] > 100 and fit.diagnostics.min_ess_bulk >= 400
    assert fit.diagnostics.divergences == 0 and fit.sample_stats["step_size"].max() < 1.5
    count = fit.record["step_size_reductions"]
    assert count >= 1 and f"with {count} reduction(s) of the step size" in fit.methods()


def test_sampler_lengthens_trajectories_that_mix_slowly(small_data, monkeypatch):
    options = DRIFT_ONLY | {"chains": 2}
    quick = fit_diffusion(small_data, **options)
    assert quick.sample_stats["step_size"].max() == pytest.approx(0.2)
    monkeypatch.setattr("trialwise.diffusion.inference.chains.MIN_TREE_DEPTH", 1)
    monkeypatch.setattr("trialwise.diffusion.inference.chains.SHORT_TRAJECTORY_LENGTH", 0.01)
    slow = fit_diffusion(small_data, **options)
    assert slow.record["attempts"] > 1 and slow.sample_stats["n_steps"].median() > 3
    assert not slow.diagnostics.failed
    assert "after a restart because earlier draws failed" in slow.methods()
    difference = slow.summary()["mean"] - quick.summary()["mean"]
    assert (difference.abs() < 0.3 * quick.summary()["sd"]).all()


def test_initial_values_invert_the_curved_ridge_of_the_lba(small_data):
    trials, _ = prepare_trials(small_data, ["task"], TrialColumns("id", "rt", "key", "<j>"))
    parameters = {"drift": "task", "boundary": "1", "ndt": "1", "bias": 0.5, "contaminant": 0.02}
    model = build_model("lba", parameters, {}, ["start_range"], False, 3)
    design = build_design(model, trials)
    approximation = fit_laplace_approximation(design)
    stan_data = build_stan_data(design, design.observations, approximation)
    position = sample_initial_values(design, approximation, np.random.default_rng(1))
    population, coefficients = approximation.sample_coefficients(
        design, np.random.default_rng(1), 1
    )
    options = {"warmup": 0, "draws": 1, "fixed_param": True, "adapt_engaged": False}
    draws = sample("diffusion", stan_data, seed=1, chains=1, inits=position, **options)
    draw = draws.posterior.isel(chain=0, draw=0)
    assert np.abs(stan_data["curved_slope"] @ draw["nonlinearity"].to_numpy()).max() > 1e-4
    np.testing.assert_allclose(draw["population"], population, atol=1e-9)
    np.testing.assert_allclose(draw["participant"].T, coefficients[:, :-1], atol=1e-9)


@pytest.mark.parametrize(
    ("boundary", "ndt", "ridge_count"),
    [("task", "task", 2), ("0 + task", "task", 2), ("task", "1", 1), ("1", "task", 2)],
)
def test_ridge_shear_preserves_volume_and_straightens_the_ridge(
    small_data, boundary, ndt, ridge_count
):
    trials, _ = prepare_trials(small_data, ["task"], TrialColumns("id", "rt", "key", "<j>"))
    parameters = {"drift": "task", "boundary": boundary, "ndt": ndt, "bias": 0.5}
    parameters["contaminant"] = 0.02
    design = build_design(build_model("lba", parameters, {}, ["start_range"], False, 3), trials)
    approximation = fit_laplace_approximation(design)
    ridges, size = find_ridges(design, approximation), design.random_effect_count
    mode = approximation.mode[:, :size]
    point = mode + np.random.default_rng(1).normal(0, 0.3, mode.shape)
    straighten = partial(ridges.straighten, between_precision=np.zeros((size, size)))
    jacobian = [straighten(point + x) - straighten(point) for x in 1e-7 * np.eye(size)]
    np.testing.assert_allclose(ridges.straighten(point, 1e12 * np.eye(size)), point, atol=1e-6)
    assert len(ridges.direction) == ridge_count and ridges.weight.max() > 0.1
    np.testing.assert_allclose(np.linalg.det(np.stack(jacobian, axis=1) / 1e-7), 1, atol=1e-5)
    if boundary != "1" and ndt != "1":
        # The log of the weighted sum of boundary and ndt is linear in the straightened logs.
        is_ndt = (design.random_effects["parameter"] == "ndt").to_numpy()[:, None]
        log_boundary, log_ndt = ridges.contrast * ~is_ndt, -ridges.contrast * is_ndt
        weight, change, straightened = ridges.weight, point - mode, straighten(point) - mode
        total = weight * np.exp(change @ log_boundary) + (1 - weight) * np.exp(change @ log_ndt)
        linear = weight * (straightened @ log_boundary) + (1 - weight) * (straightened @ log_ndt)
        np.testing.assert_allclose(np.log(total), linear, atol=1e-12)


def test_sampler_keeps_explicit_settings(small_data):
    with pytest.warns(SamplerWarning):
        fit = fit_diffusion(small_data, **COLUMNS, **FORMULAS, chains=2, draws=30, adapt_delta=0.2)
    assert (fit.diagnostics.draws, fit.record["attempts"], fit.diagnostics.failed) == (60, 1, True)


def test_sampler_stops_at_max_draw_count(small_data, monkeypatch):
    monkeypatch.setattr("trialwise.diffusion.inference.sampler.INITIAL_DRAW_COUNT", 40)
    monkeypatch.setattr("trialwise.diffusion.inference.sampler.MAX_DRAW_COUNT", 60)
    with pytest.warns(SamplerWarning):
        fit = fit_diffusion(small_data, **COLUMNS, **FORMULAS, chains=1)
    assert 40 < fit.diagnostics.draws <= 60 and fit.diagnostics.problems
