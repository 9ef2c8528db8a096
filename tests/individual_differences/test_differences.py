"""Reliabilities and true correlations, against closed forms, lme4, Stan and known truths."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import trialwise
from trialwise import InputError, Score
from trialwise.cli import main
from trialwise.plots.differences import plot_score_pairs, plot_scores

PROBABILITIES = [0.025, 0.5, 0.975]


def simulate_tasks(
    seed, participant_count=40, trial_count=20, rho=0.6, taus=(0.5, 1.0), sigmas=(1.0, 2.0)
):
    """Simulate two conditions of two tasks. The covariate is the second task's true effect."""
    rng = np.random.default_rng(seed)
    participant, task, cue, trial = np.indices((participant_count, 2, 2, trial_count)).reshape(
        4, -1
    )
    true = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], participant_count)
    value = rng.normal(0, 1, (participant_count, 2))[participant, task]
    value += (cue - 0.5) * (1 + true * taus)[participant, task]
    value += np.take(sigmas, task) * rng.standard_normal(len(value))
    labels = {"task": np.array(["a", "b"])[task], "cue": np.array(["no", "yes"])[cue]}
    between = {"second": true[participant, 1], "group": np.array(["p", "q"])[participant % 2]}
    return pd.DataFrame({"id": participant, **labels, "trial": trial, "value": value, **between})


def fit_model(table, formula="task * cue", **options):
    options = {"participant": "id", "value": "value", "formula": formula} | options
    return trialwise.fit_mixed(table, **options)


def compute_raw_effects(table):
    means = table.pivot_table("value", "id", ["cue", "task"])
    return means["yes"] - means["no"]


def compute_exact_log_bf(r, n):
    """From the sampling density of r (Hotelling's form), with a uniform prior."""

    def compute_ratio(rho):
        series = special.hyp2f1(0.5, 0.5, n - 0.5, (1 + np.array([rho * r, 0])) / 2)
        return (1 - rho**2) ** ((n - 1) / 2) * (1 - rho * r) ** (1.5 - n) * series[0] / series[1]

    return np.log(integrate.quad(compute_ratio, -1, 1, points=[r])[0] / 2)


@pytest.mark.parametrize("rho", [0, 0.5, 0.97])
def test_correlation_without_residuals_has_bayes_factor_of_pearsons_r(rho):
    table = simulate_tasks(1, rho=rho, sigmas=(0.01, 0.01))
    expected = stats.pearsonr(*compute_raw_effects(table).T.to_numpy())
    model = fit_model(table, "task * cue * second")
    result = fit_model(table).correlation("cue", across="task")
    assert result.log_bf10 == pytest.approx(compute_exact_log_bf(expected.statistic, 40), abs=0.05)
    assert result.raw["estimate"] == pytest.approx(expected.statistic)
    assert [result.raw["lower"], result.raw["upper"]] == pytest.approx(
        expected.confidence_interval()
    )
    with_covariate = model.correlation("second", "cue at task=a")
    r = compute_raw_effects(table)["a"].corr(table.groupby("id")["second"].first())
    assert with_covariate.log_bf10 == pytest.approx(compute_exact_log_bf(r, 40), abs=0.05)
    assert list(with_covariate.reliabilities) == ["cue at task=a"]


def test_reliability_has_the_interval_of_an_intraclass_correlation():
    table = simulate_tasks(2, taus=(0.5, 1.5))
    result = fit_model(table).reliability("cue at task=b", target=0.95)
    sampling_variance = (
        table.query("task == 'b'").groupby(["id", "cue"])["value"].var().mean() * 2 / 20
    )
    f = compute_raw_effects(table)["b"].var() / sampling_variance
    expected = 1 - stats.f.ppf(PROBABILITIES[::-1], 39, 40 * 38) / f
    assert result.reliability.quantile(PROBABILITIES) == pytest.approx(expected, abs=0.02)
    median = result.reliability.median
    assert result.trials == 40
    assert result.trials_needed.median == pytest.approx(40 * 19 * (1 - median) / median, rel=1e-3)


def test_reliability_is_slope_of_estimates_on_raw_scores():
    """With one task, because estimates also borrow from any correlated effect in the model."""
    table = simulate_tasks(2, taus=(0.5, 1.5)).query("task == 'b'")
    result = fit_model(table, "cue").reliability("cue")
    slope = np.polyfit(result.scores["raw"], result.scores["estimate"], 1)[0]
    assert slope == pytest.approx(result.reliability.mean, abs=0.01)


def simulate_unbalanced_tasks():
    """Return the whole table, the number of trials to keep in each cell, and those trials."""
    table = simulate_tasks(3, participant_count=30, trial_count=12)
    trial_count = np.random.default_rng(1).integers(5, 13, (30, 2, 2))
    return table, trial_count, table[table["trial"] < trial_count.repeat(12)]


def test_correlation_matches_stan_with_unequal_trial_counts_and_variances():
    *_, unbalanced = simulate_unbalanced_tasks()
    result = fit_model(unbalanced).correlation("cue", across="task")
    stan = json.loads((Path(__file__).parents[1] / "reference" / "true_scores.json").read_text())
    # If this fails, Stan had another prior, and true_scores.py must be run again.
    assert result.model.scores.typical_variance == pytest.approx(
        stan["sampling_variance"], rel=0.01
    )
    probabilities = stan["probabilities"]
    assert result.correlation.quantile(probabilities) == pytest.approx(stan["rho"], abs=0.05)
    second_tau = result.model.get_variance(1).sd
    assert second_tau.quantile(probabilities) == pytest.approx(stan["second_tau"], abs=0.06)
    first = result.scores["cue at task=a"].iloc[0]
    assert first["estimate"] == pytest.approx(stan["first_effect_mean"], abs=0.03)
    assert first["sd"] == pytest.approx(stan["first_effect_sd"], rel=0.08)


@pytest.mark.parametrize(
    ("options", "rho", "sds"),
    [  # from tests/reference/stroop_lme4.R
        ({"value": "rt", "log": True, "where": "acc == 1"}, 0.69, [0.0668, 0.0805]),
        ({"value": "acc", "binary": True}, 0.7389, [1.134, 1.2985]),
    ],
)
def test_correlation_matches_lme4_on_stroop_retest(options, rho, sds):
    data = trialwise.example_data("stroop")
    model = trialwise.fit_mixed(
        data, participant="pno", formula="congruency * condition", **options
    )
    result = model.correlation("congruency", across="condition")
    grid = np.linspace(-1, 1, 2001)
    mode = grid[result.correlation.density(grid).argmax()]  # as lme4's estimate is a mode
    assert mode == pytest.approx(rho, abs=result.correlation.sd / 2)
    for index, variance in enumerate(result.variances.values()):
        for sd in (variance.sd, result.model.get_variance(index).sd):
            assert sd.median == pytest.approx(sds[index], abs=sd.sd / 2)


def test_correlation_is_invariant_to_scale_of_one_task():
    table = simulate_tasks(4)
    scaled = table.assign(value=table["value"] * np.where(table["task"] == "a", 1, 0.05))
    plain, other = (fit_model(x).correlation("cue", across="task") for x in (table, scaled))
    assert other.correlation.quantile(PROBABILITIES) == pytest.approx(
        plain.correlation.quantile(PROBABILITIES), abs=0.05
    )


def test_correlation_has_wide_interval_without_true_variance():
    result = fit_model(simulate_tasks(5, taus=(0, 0))).correlation("cue", across="task")
    lower, upper = result.correlation.interval()
    assert lower < -0.8 and upper > 0.8 and abs(result.log_bf10) < 0.5


def test_correlation_ignores_difference_between_groups():
    table = simulate_tasks(6, participant_count=80, rho=0)
    shifted = table["value"] + 3 * (table["group"] == "q") * (table["cue"] == "yes")
    model = fit_model(table.assign(value=shifted), "task * cue * group")
    expected = fit_model(table, "task * cue * group").correlation("cue", across="task")
    assert compute_raw_effects(table.assign(value=shifted)).corr().iloc[0, 1] > 0.5
    result = model.correlation("cue", across="task")
    assert result.correlation.median == pytest.approx(expected.correlation.median, abs=0.02)
    one_group = fit_model(table.query("group == 'q'")).correlation("cue", across="task")
    in_group = model.correlation("cue at group=q", across="task")
    assert in_group.log_bf10 == pytest.approx(one_group.log_bf10, abs=0.05)


def test_correlation_estimates_missing_score_from_other_task():
    table = simulate_tasks(7, rho=0.9, trial_count=60)
    result = fit_model(table.query("id >= 5 or task == 'a'")).correlation("cue", across="task")
    second = result.scores["cue at task=b"]
    assert second["raw"].isna().sum() == 5 and "5 of the participants" in str(result)
    assert second["sd"].head(5).min() > second["sd"].tail(35).max()
    assert (
        np.corrcoef(second["estimate"].head(5), compute_raw_effects(table)["a"].head(5))[0, 1]
        > 0.99
    )
    assert result.raw["estimate"] == pytest.approx(
        compute_raw_effects(table).tail(35).corr().iloc[0, 1]
    )


def test_reliability_excludes_variance_of_item_lists():
    rng, table = np.random.default_rng(1), simulate_tasks(8, taus=(0.3, 0.3), sigmas=(1, 1))
    table = table.query("task == 'a'").assign(item=lambda x: x["trial"] + 20 * (x["id"] % 2))
    table["item"] += 40 * (table["cue"] == "yes")
    without = fit_model(table, "cue").reliability("cue").sd
    table["value"] += (rng.normal(0, 1, 80) + (np.arange(80) >= 60))[table["item"]]
    assert fit_model(table, "cue").reliability("cue").sd.median > 1.3 * without.median
    result = fit_model(table, "cue", item="item").reliability("cue").sd
    assert result.median == pytest.approx(without.median, abs=without.sd)


def test_score_from_text_equals_custom_contrast():
    model = fit_model(simulate_tasks(9))
    forward = model.correlation("cue at task=a", "mean")
    backward = model.correlation(Score("cue", "no", "yes", {"task": "a"}), Score())
    written = model.correlation("cue=no vs yes at task=a", "mean")
    assert backward.correlation.median == pytest.approx(-forward.correlation.median, abs=0.02)
    assert written.to_dict() == backward.to_dict()


def simulate_cueing(seed, order):
    """Simulate 160 valid and 40 invalid trials, with unequal residual SDs, in the given order."""
    rng, participant = np.random.default_rng(seed), np.arange(40).repeat(200)
    is_invalid = np.tile(np.arange(200) >= 160, (40, 1))
    is_invalid = (rng.permuted(is_invalid, axis=1) if order == "random" else is_invalid).ravel()
    means, effects = rng.normal([500, 30], [80, 35], (40, 2)).T
    value = means[participant] + (is_invalid - 0.5) * effects[participant]
    value += np.where(is_invalid, 143, 110) * rng.standard_normal(len(value))
    cue = np.where(is_invalid, "invalid", "valid")
    return pd.DataFrame({"id": participant, "cue": cue, "value": value})


def test_reliability_is_same_in_ttest_fit_and_correlation():
    table = simulate_cueing(1, "random")
    model = fit_model(table, "cue")
    expected = model.reliability("cue").reliability.median
    assert 0.2 < expected < 0.8
    result = trialwise.ttest(table, participant="id", value="value", within="cue")
    assert result.reliability == pytest.approx(expected)
    assert model.correlation("cue", "mean").reliabilities["cue"].median == pytest.approx(expected)


def test_reliability_of_means_is_same_in_ttest_and_fit():
    table = simulate_tasks(1, trial_count=3).query("task == 'b' and cue == 'no'")
    result = trialwise.ttest(table, participant="id", value="value", between="group")
    expected = fit_model(table, "group").reliability().reliability.median
    assert result.reliability == pytest.approx(expected)


@pytest.mark.parametrize("suffix", ["", ", group=q"])
def test_reliabilities_of_correlation_equal_those_of_fit(suffix):
    model = fit_model(simulate_tasks(1), "task * cue * group")
    scores = [f"cue at task={task}{suffix}" for task in "ab"]
    reliabilities = model.correlation(*scores).reliabilities
    for score in scores:
        expected = model.reliability(score).reliability.quantile(PROBABILITIES)
        assert reliabilities[score].quantile(PROBABILITIES) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("order", "options", "is_confounded"),
    [("blocked", {}, True), ("blocked", {"block": False}, False), ("random", {}, False)],
)
def test_sentence_reports_single_run_of_each_condition(order, options, is_confounded):
    model = fit_model(simulate_cueing(2, order), "cue", **options)
    for result in (model.reliability("cue"), model.correlation("cue", "mean")):
        for text in (result.sentence, " ".join(str(result).split())):
            assert ("Each condition of cue was a single run" in text) == is_confounded
    assert "single run" not in model.reliability("mean").sentence


def test_reliability_excludes_block_variance():
    rng = np.random.default_rng(1)
    participant, block, _ = np.indices((40, 8, 20)).reshape(3, -1)
    value = rng.normal(0, 0.5, (40, 8))[participant, block] + rng.standard_normal(len(block))
    value += rng.standard_normal(40)[participant]
    table = pd.DataFrame({"id": participant, "block": block, "cue": block % 2, "value": value})
    ignored, named, detected = (
        fit_model(table, "cue", block=block).reliability("cue").reliability
        for block in (False, "block", None)
    )
    assert ignored.interval()[0] > 0.5 and named.interval()[0] < 0.02
    assert detected.median == pytest.approx(named.median, abs=0.01)


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("task + cue", ("cue", None, "task"), "needs the interaction"),
        ("task * cue", ("cue", "cue"), "one and the same"),
        ("task * cue", ("cue",), "second score"),
        ("task * cue", ("cue", "second"), "not in the formula"),
        ("task * cue", ("cue at task", "mean"), "Cannot read"),
        ("task * cue", ("cue at task=c", "mean"), "'c'"),
        ("cue * group", ("cue", None, "group"), "same participants"),
        ("cue * group", ("cue", "group"), "does not vary within"),
        ("cue * second", ("second", "second"), "no trials"),
        ("C(trial)", ("trial", "mean"), "several degrees"),
    ],
)
def test_correlation_rejects_invalid_scores(formula, arguments, message):
    with pytest.raises(InputError, match=message):
        fit_model(simulate_tasks(1, trial_count=4), formula).correlation(*arguments)


def test_plots_draw_the_scores():
    model = fit_model(simulate_tasks(1))
    one, both = model.reliability("cue").scores, model.correlation("cue", across="task").scores
    assert plot_scores(one).lines[0].get_xydata() == pytest.approx(one[["raw", "estimate"]])
    assert plot_score_pairs(both).lines[0].get_xydata() == pytest.approx(
        compute_raw_effects(simulate_tasks(1))
    )
    plt.close("all")


def test_command_line_matches_python(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = simulate_tasks(1)
    table.to_csv("trials.csv", index=False)
    command = "mixed trials.csv --participant id --value value --formula task*cue --json --out out"
    options = "--reliability cue --target-reliability 0.9 --correlation-across cue task"
    assert main(f"{command} {options} --correlation mean cue --report r.html".split()) == 0
    reliability, _, across = json.loads(capsys.readouterr().out)["individual_differences"]
    expected = fit_model(table).reliability("cue", 0.9).trials_needed.median
    assert reliability["trials_needed"]["estimate"] == pytest.approx(expected, rel=0.01)
    saved = pd.read_csv("out/scores_3.csv")
    raw = saved["raw: cue at task=a"].corr(saved["raw: cue at task=b"])
    assert across["raw"]["estimate"] == pytest.approx(raw)
    assert "The true correlation was" in Path("r.html").read_text(encoding="utf-8")


def test_reliability_beside_a_covariate_includes_what_the_covariate_explains():
    table = simulate_tasks(1, participant_count=100, rho=0.8)
    expected = fit_model(table).reliability("cue at task=a").reliability
    result = fit_model(table, "task * cue * second").correlation("cue at task=a", "second")
    actual = result.reliabilities["cue at task=a"]
    assert actual.quantile(PROBABILITIES) == pytest.approx(
        expected.quantile(PROBABILITIES), abs=0.03
    )
