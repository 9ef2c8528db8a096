"""Recompute part of every table in data/results, so that a stale one fails.

Draws differ between machines, so whatever comes from them is held to its Monte Carlo error.
"""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from _storage import compute_data_checksum

from trialwise.diffusion import loo
from trialwise.diffusion.likelihood.truncation import is_within_limits
from trialwise.study import diffusion
from trialwise.study.runner import data_set_rng
from trialwise.study.stored import RESULTS_DIRECTORY, stored_table

pytestmark = pytest.mark.filterwarnings("ignore::trialwise.sampling.SamplerWarning")  # short chains


def load_script(name):
    path = Path(__file__).parents[2] / "book" / "results" / f"{name}.py"
    spec = importlib.util.spec_from_file_location(name, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def recompute_data_set(name, task, design, repetition=0):
    """One data set's stored rows, and the same rows computed now."""
    table = stored_table(name)
    mask = (table[[*design, "repetition"]] == [*design.values(), repetition]).all(axis=1)
    rows = task(data_set_rng(table.attrs["seed"], design, repetition), **design)
    return table[mask].reset_index(drop=True), pd.DataFrame(rows)


def round_trip_json(value):
    return json.loads(json.dumps(value))


@pytest.mark.parametrize("name", sorted(path.stem for path in RESULTS_DIRECTORY.glob("*.csv")))
def test_stored_table_records_provenance(name):
    record = stored_table(name).attrs
    assert record["data_sha256"] == compute_data_checksum()
    assert record["settings"] and "cmdstan" in record["versions"] and record["seed"] >= 0


def test_diffusion_study_matches_stored_rows():
    settings = {"designs": diffusion.DESIGNS, "population": diffusion.POPULATION}
    assert stored_table("diffusion_study").attrs["settings"] == round_trip_json(settings)
    design = {"trials": 60, "delta": 1, "also_without_group": True}
    stored, recomputed = recompute_data_set("diffusion_study", diffusion.analyse_data_set, design)
    assert list(stored["strategy"]) == list(recomputed["strategy"])
    exact = recomputed["strategy"].isin(["true_t", "separate_t"])
    np.testing.assert_allclose(recomputed["t"][exact], stored["t"][exact], atol=0.01)
    width = stored["upper"] - stored["lower"]
    for name in ("effect", "lower", "upper"):
        assert (abs(recomputed[name] - stored[name]) < 0.15 * width).all()
    np.testing.assert_allclose(recomputed["delta_estimate"], stored["delta_estimate"], atol=0.12)
    np.testing.assert_allclose(recomputed["reliability"], stored["reliability"], atol=0.04)
    np.testing.assert_allclose(recomputed["log_bf10"], stored["log_bf10"], atol=0.4)


@pytest.mark.parametrize(
    ("script_name", "name"),
    [
        ("mixed_calibration", "mixed_t_tests"),
        ("mixed_calibration", "mixed_type_one_errors"),
        ("mixed_calibration", "mixed_bayes_factors"),
        ("mixed_robustness", "mixed_robustness"),
        ("mixed_robustness", "mixed_random_labels"),
    ],
)
def test_mixed_calibration_matches_stored_rows(script_name, name):
    task, designs, _ = load_script(script_name).STUDIES[name]
    assert stored_table(name).attrs["settings"]["designs"] == designs
    for design in designs:
        stored, recomputed = recompute_data_set(
            name, task, {k: x for k, x in design.items() if k != "repetitions"}
        )
        numbers = recomputed.select_dtypes("number")
        # Sampling is seeded, but rounding can change how many rounds it takes.
        np.testing.assert_allclose(numbers, stored[list(numbers)], rtol=0.03, atol=0.03)


@pytest.mark.parametrize("design", ["between", "within", "items"])
def test_evidence_calibration_matches_stored_rows(design):
    module = load_script("evidence_calibration")
    assert stored_table("evidence_calibration").attrs["settings"]["designs"] == module.DESIGNS
    stored, recomputed = recompute_data_set(
        "evidence_calibration", module.analyse_data_set, {"design": design, "has_effect": False}
    )
    assert recomputed["log_bf10"][0] == pytest.approx(
        stored["log_bf10"][0], abs=0.02 + 6 * stored["mcse"][0]
    )


@pytest.mark.parametrize("number", [4, 7, 9, 13])
def test_bayes_factors_match_exact_marginal_likelihoods(number):
    recomputed, stored = (
        load_script("evidence_checks").run_check(number),
        stored_table("evidence_checks").loc[number],
    )
    assert recomputed["exact"] == pytest.approx(stored["exact"], abs=0.01)
    assert recomputed["log_bf10"] == pytest.approx(
        recomputed["exact"], abs=0.02 + 4 * recomputed["mcse"]
    )


@pytest.mark.parametrize(
    "design", [{"family": "diffusion", "trials": 100}, {"family": "lba", "trials": 400}]
)
def test_recovery_matches_stored_rows(design, monkeypatch):
    module = load_script("recovery")
    assert stored_table("recovery").attrs["settings"]["ranges"] == round_trip_json(module.RANGES)
    assert stored_table("recovery")["converged"].all()
    for name in ("INITIAL_DRAW_COUNT", "MAX_DRAW_COUNT"):  # the default sampler, stopped early
        monkeypatch.setattr(f"trialwise.diffusion.inference.sampler.{name}", 200)
    stored, recomputed = recompute_data_set("recovery", module.recover_parameters, design)
    np.testing.assert_allclose(recomputed["truth"], stored["truth"], rtol=1e-5)
    assert (abs(recomputed["mean"] - stored["mean"]) < 0.6 * stored["sd"]).all()
    assert (abs(recomputed["mean"] - recomputed["truth"]) < 3.5 * recomputed["sd"]).all()


def load_model_rows(table, name):
    return stored_table(f"model_{table}").query("model == @name").reset_index(drop=True)


def test_four_parameter_model_matches_stored_tables():
    module, name = load_script("models"), "four parameters"
    settings = {"formulas": module.FORMULAS, "models": module.MODELS}
    assert stored_table("model_comparison").attrs["settings"] == settings
    fit = module.fit_model(name, chains=2, warmup=150, draws=300, progress=False)
    stored = load_model_rows("estimates", name)
    assert (abs(fit.summary()["mean"].to_numpy() - stored["mean"]) < 0.3 * stored["sd"]).all()
    # A comparison excludes the responses at each condition's truncation limits.
    inside = is_within_limits(fit.trials["rt"].to_numpy(), fit.design.limits[fit.design.cell_index])
    elpd = loo(fit)["elpd"][inside].sum()
    assert elpd == pytest.approx(load_model_rows("comparison", name)["elpd"][0], abs=6)
    recomputed = module.build_tables(fit)
    for table in ("adequacy", "error_delay"):
        rows, stored = recomputed[table], load_model_rows(table, name)
        np.testing.assert_allclose(rows["observed"], stored["observed"], rtol=1e-5)
        assert rows["predicted"].between(stored["lower"], stored["upper"]).all()


@pytest.mark.parametrize("name", ["LBA", "seven parameters"])
def test_slow_model_tables_match_posterior_modes(name, monkeypatch):
    """A whole fit takes minutes, so stop at the normal approximation that precedes it."""

    def stop(design, approximation, *_):
        raise StopIteration(approximation.population)

    monkeypatch.setattr("trialwise.diffusion.inference.sampler.sample_initial_values", stop)
    with pytest.raises(StopIteration) as stopped:
        load_script("models").fit_model(name)
    stored = load_model_rows("coefficients", name)
    assert (abs(stopped.value.value - stored["mean"]) < 1.5 * stored["sd"]).all()
