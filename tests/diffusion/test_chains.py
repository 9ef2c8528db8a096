"""Reducing the step size after divergences, on a funnel whose log scale is standard normal."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from trialwise import sampling
from trialwise.diffusion.inference.chains import ChainState, advance_chains

FUNNEL = {"location": 0, "funnel_slope": 1, "max_log_scale": 100}
STATE = ChainState([{"log_scale": 0, "x": np.zeros(2)}] * 4, np.ones(3), step_size=0.5)


@pytest.fixture(autouse=True)
def sample_the_funnel(monkeypatch):
    program, sample = Path(__file__).parents[1] / "stan" / "funnel.stan", sampling.sample
    monkeypatch.setattr(sampling, "sample", lambda _, data, **x: sample(program, data, **x))
    monkeypatch.setattr("trialwise.diffusion.inference.chains.STAN_PARAMETERS", ("log_scale", "x"))


def advance_funnel(state, draw_count, max_reduction_count):
    state = replace(state, max_reduction_count=max_reduction_count)
    return advance_chains(FUNNEL, state, draw_count, np.random.default_rng(1))


def test_one_divergent_chain_is_sampled_again_from_its_divergence():
    plain, _ = advance_funnel(STATE, 2000, 0)
    indices, chains = np.nonzero(plain.sample_stats["diverging"].to_numpy().T)
    start, chain = indices[0], chains[0]
    draw_count = int(indices[chains != chain][0])  # up to the first divergence of another chain
    draws, state = advance_funnel(STATE, draw_count, 1)
    is_replaced = np.outer(np.arange(4) == chain, np.arange(draw_count) >= start)
    log_scale = draws.posterior["log_scale"]
    is_changed = log_scale != plain.posterior["log_scale"][:, :draw_count]
    assert is_changed.any() and not is_changed.to_numpy()[~is_replaced].any()
    np.testing.assert_allclose(draws.sample_stats["step_size"], np.where(is_replaced, 0.3, 0.5))
    assert [position["log_scale"] for position in state.positions] == list(log_scale[:, -1])
    assert (state.reduction_count, state.step_size) == (1, pytest.approx(0.3))


def test_several_divergent_chains_are_sampled_again_from_their_start():
    draws, state = advance_funnel(STATE, 5000, 1)
    np.testing.assert_allclose(draws.sample_stats["step_size"], 0.3)
    assert state.reduction_count == 1
    assert draws.sample_stats["diverging"].any()  # those after the last reduction are reported


@pytest.mark.filterwarnings("ignore:.*maximum tree depth")
def test_smaller_steps_recover_the_neck_of_the_funnel():
    draws, _ = advance_funnel(STATE, 5000, 10)
    log_scale = draws.posterior["log_scale"].to_numpy()
    assert not draws.sample_stats["diverging"].any()
    assert np.quantile(log_scale, [0.025, 0.5, 0.975]) == pytest.approx([-1.96, 0, 1.96], abs=0.1)
