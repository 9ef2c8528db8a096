"""The Stan program, and whole fits."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import logsumexp

from trialwise import InputError, example_data, fit_diffusion
from trialwise.diffusion import (
    Prior,
    adequacy,
    bayes_factor,
    loo,
    predict,
    simulate_wiener,
)
from trialwise.diffusion.design import build_design
from trialwise.diffusion.draws import get_coefficient_draws
from trialwise.diffusion.inference.laplace import fit_laplace_approximation
from trialwise.diffusion.inference.reparameterization import (
    Hyperparameters,
    build_reparameterization,
)
from trialwise.diffusion.inference.sd_transform import build_sd_transform
from trialwise.diffusion.inference.stan_data import build_stan_data, sample_initial_values
from trialwise.diffusion.likelihood.contaminants import compute_log_density
from trialwise.diffusion.model import build_model
from trialwise.diffusion.predictive import describe_check_failure
from trialwise.diffusion.preparation import TrialColumns, prepare_trials
from trialwise.diffusion.priors import get_population_priors, get_sd_priors
from trialwise.plots.diffusion import plot_cells, plot_predicted, plot_quantile_probability
from trialwise.sampling import SamplerWarning, activate_cmdstan, compile_model

from .shared import COLUMNS, FORMULAS, fit_short_chains


def compute_stan_log_density(values, inputs):
    with activate_cmdstan():
        return compile_model("diffusion").log_prob(values, inputs, sig_figs=15)["lp__"].item()


@pytest.fixture(scope="module")
def trials(data):
    columns = {k: COLUMNS[k] for k in ("participant", "rt", "response", "upper")}
    return prepare_trials(data, FORMULAS.values(), TrialColumns(**columns))[0]


@pytest.mark.parametrize(
    ("family", "extra", "correlated", "source"),
    [
        ("diffusion", {"contaminant": 0.0}, True, {}),
        ("diffusion", {"contaminant": "1", "drift_sd": "team", "ndt_range": 0.05}, False, {}),
        ("diffusion", {"contaminant": 0.02, "start_range": 0.3, "ndt_range": 0.1}, False, {}),
        ("lba", {"contaminant": 0.02}, True, {}),
        ("lba", {"contaminant": 0.02, "lapse": "1"}, True, {"deadline": 0.8}),
        ("diffusion", {"contaminant": "1", "lapse": "1"}, True, {"deadline": 0.8}),
        ("diffusion", {"contaminant": "1"}, True, {"stimulus": "right", "item": "word"}),
        ("diffusion", {"contaminant": 0.0}, True, {"item": "word"}),
    ],
)
def test_stan_posterior_is_the_stated_model(data, family, extra, correlated, source):
    """Stan's log density against SciPy's, which pins the priors, Jacobians and design matrices."""
    priors = {"drift": Prior("identity", 0, 5, sd_scale=2, df=1)}
    parameters = FORMULAS | {"ndt": "1", "bias": "1"} | extra
    shared = ["contaminant", "drift_sd"]
    model = build_model(family, parameters, priors, shared, correlated, 3, True, guess_limit=0.6)
    data = data.assign(right=np.where(data["task"] == "x", "<j>", "$f$"), word=data.index % 67)
    source = TrialColumns("id", "rt", "key", "<j>", **source)
    design = build_design(
        model, prepare_trials(data, FORMULAS.values(), source, where="rt > 0.4")[0]
    )
    approximation, effect_count = fit_laplace_approximation(design), design.random_effect_count
    inputs = build_stan_data(design, design.observations, approximation, True)
    assert (
        len(design.groups.effect_of_sd) == effect_count + 1
    )  # each team has an SD of the boundary
    differences = []
    for seed in range(3):
        start = sample_initial_values(design, approximation, np.random.default_rng(seed), True)
        population, coefficients = approximation.sample_coefficients(
            design, np.random.default_rng(seed), 1
        )
        groups, transform = design.groups, build_sd_transform(design, approximation)
        all_sds = np.sqrt(np.diag(approximation.covariance))[groups.effect_of_sd]
        all_sds = np.append(all_sds, [0.3] * bool(design.items)) * (0.5 + seed)
        sd, item_sd = np.split(all_sds, [len(groups.effect_of_sd)])
        start["sd_standard"] = transform.standardize(all_sds)
        sd_derivative = 1e-6 / (transform.standardize(all_sds + 1e-6) - start["sd_standard"])
        cholesky = start["correlation_cholesky"] if correlated else np.eye(effect_count)
        standard = build_reparameterization(design, approximation).standardize(
            coefficients[:, :effect_count], Hyperparameters(population, sd, cholesky @ cholesky.T)
        )
        start["participant_standard"] = standard.T
        participant_sd = sd[groups.sd_index[groups.index]]
        covariance = participant_sd[:, :, None] * (cholesky @ cholesky.T) * participant_sd[:, None]
        deviation = (coefficients - design.expectation_matrix @ population)[:, :effect_count]
        df, location, scale = get_population_priors(design)
        sd_df, _, sd_scale = (x[groups.effect_of_sd] for x in get_sd_priors(design))
        width = (approximation.item_precision + item_sd**-2) ** -0.5
        items = width * (start["item_standard"] + width * approximation.item_natural_mean)
        terms = [
            design.with_item_effects(items).compute_log_likelihood(
                coefficients, design.observations
            ),
            stats.norm.logpdf(items, scale=item_sd) + np.log(width),
            stats.t.logpdf(item_sd, 3, scale=2),
            [
                stats.multivariate_normal.logpdf(x, cov=cov)
                for x, cov in zip(deviation, covariance, strict=True)
            ],
            stats.t.logpdf(population, df, location, scale),
            stats.t.logpdf(sd, sd_df, scale=sd_scale),
            np.log(sd_derivative),
            -np.linalg.slogdet(
                approximation.precision[:, :effect_count, :effect_count] + np.linalg.inv(covariance)
            )[1]
            / 2,
        ]
        differences.append(
            compute_stan_log_density(start, inputs) - sum(np.sum(term) for term in terms)
        )
    assert np.ptp(differences) < 0.01


def test_mode_partition_counts_every_point_once(trials):
    """Over one participant's coordinate, the density has the same integral with one mode or two."""
    parameters = {"drift": "1", "boundary": 1.5, "ndt": 0.2, "bias": 0.5, "contaminant": 0.05}
    once = build_design(build_model("diffusion", parameters, {}, [], True, 3), trials)
    approximation, rows = fit_laplace_approximation(once), np.r_[0, np.arange(12)]
    start = sample_initial_values(once, approximation, np.random.default_rng(0), True)
    precision, mode = approximation.precision[rows], approximation.mode[rows]
    precision[0], mode[0] = precision[0] / 2, mode[0] + precision[0, 0] ** -0.5
    doubled = replace(
        approximation, precision=precision, mode=mode, natural_mean=np.matvec(precision, mode)
    )
    doubled.natural_mean[1:] = approximation.natural_mean

    sd_transform = build_sd_transform(once, approximation).to_stan_data()  # to hold the SD fixed

    def compute_log_integral(design, approximation):
        inputs, log_densities = (
            build_stan_data(design, design.observations, approximation, True) | sd_transform,
            [],
        )
        for standard in np.linspace(-7, 7, 21):
            start["participant_standard"][0, 0] = standard
            log_densities.append(compute_stan_log_density(start, inputs))
        return logsumexp(log_densities)

    twice = compute_log_integral(once.repeat_participants(rows), doubled)
    assert twice == pytest.approx(compute_log_integral(once, approximation), abs=1e-3)


def test_fit_recovers_the_true_parameters(fit):
    summary = fit.summary()
    truth = {("drift", "x"): 2.5, ("drift", "y"): -2.5, ("ndt", "all"): np.exp(-1.2)}
    truth |= {("boundary", "a"): np.exp(0.2), ("boundary", "b"): np.exp(0.6), ("bias", "all"): 0.45}
    for cell, value in truth.items():
        assert abs(summary.loc[cell, "mean"] - value) < 3 * summary.loc[cell, "sd"], cell
        assert summary.loc[cell, "sd"] < 0.1 * abs(value), cell
    assert fit.diagnostics.divergences == 0
    assert fit.record["compression_error"] < 0.05


def test_credible_intervals_are_equal_tailed(fit):
    draws, row = fit.cells("bias")["all"], fit.summary().loc["bias", "all"]
    assert [(draws < row["lower"]).mean(), (draws > row["upper"]).mean()] == [0.025, 0.025]


def test_diagnostics_name_a_participant_with_high_rhat(fit):
    posterior = fit.posterior.copy(deep=True)
    posterior["individual"][0, :, 7, 0] += 5
    assert "for individual[7, drift: Intercept]" in str(replace(fit, posterior=posterior))


def test_participant_estimates_include_a_missing_cell(fit):
    drift = fit.participants().loc["drift"]
    assert len(drift) == 24
    assert drift.loc[("1", "y"), "sd"] > drift["sd"].median()
    assert drift.xs("y", level="cell")["mean"].max() < -1
    assert len(fit.correlations()) == 10
    ndt = np.log(fit.participant_cells("ndt"))
    ndt = ndt.sub(ndt.mean(axis=1), axis=0)
    resolved, unresolved = ndt.mean().var(ddof=0), ndt.var().mean()
    expected = resolved / (resolved + unresolved)
    assert fit.reliability()["ndt", "Intercept"] == pytest.approx(expected, abs=0.001)


def test_contaminant_mixture_is_robust_to_guesses_and_a_very_slow_trial(data, fit):
    guesses = data.drop_duplicates(["id", "task"]).assign(rt=0.09)
    guesses["rt"] += np.arange(len(guesses)) / 10_000
    contaminated = pd.concat([data, guesses, data.head(1).assign(rt=600.0)])
    again = fit_short_chains(contaminated, **FORMULAS)
    shift = again.summary()["mean"] - fit.summary()["mean"]
    assert abs(shift["ndt", "all"]) < 0.005
    assert (shift.abs() / fit.summary()["sd"])[["boundary", "ndt", "bias"]].max() < 0.5
    # A higher contaminant rate takes the blame for a few errors, which raises drift a little.
    assert (shift / fit.summary()["mean"])["drift"].abs().max() < 0.03
    assert again.model.contaminant_range == pytest.approx(fit.model.contaminant_range, rel=0.02)
    assert (
        fit_short_chains(contaminated.iloc[:-1], **FORMULAS, contaminants=False)
        .cells("ndt")
        .max()
        .item()
        < 0.1
    )


def test_slow_contaminants_are_not_predicted_as_errors():
    """If every contaminant were a guess, the errors' predicted mean would be 300 ms too slow."""
    rng = np.random.default_rng(1)
    rt, upper = simulate_wiener(rng, 2.3, 1.6, 0.3, size=6000)
    rt += (rng.random(6000) < 0.03) * rng.uniform(0, 2, 6000)
    table = pd.DataFrame({"id": np.arange(6000) % 6, "rt": rt, "key": np.where(upper, "<j>", "f")})
    fit = fit_short_chains(table, bias=0.5)
    errors = adequacy(fit, predict(fit, draws=50)).query("response == 'f' and statistic == 'mean'")
    assert errors["predicted"].item() == pytest.approx(errors["observed"].item(), abs=0.08)


def test_two_modes_in_non_decision_time_get_their_exact_weights():
    """Three fast responses may be guesses or the edge. With ndt alone free, a grid is exact."""
    rt, upper = simulate_wiener(np.random.default_rng(4), 1.5, 2, 0.55, size=160)
    rt[:3] = 0.56, 0.565, 0.57
    rt[3:80] += 0.09
    table = pd.DataFrame({"id": np.arange(160) // 80, "rt": rt, "key": np.where(upper, "<j>", "f")})
    prior = Prior("log", np.log(0.5), 0.001, sd_scale=0.3, sd_df=np.inf)
    fixed = {"drift": 1.5, "boundary": 2.0, "bias": 0.5}
    options = {"contaminants": 0.01, "priors": {"ndt": prior}, "draws": 30_000, "truncated": False}
    fit = fit_short_chains(table, **fixed, **options)
    assert fit.record["several_modes"] == ["0"]

    grid, sd = np.linspace(-1.5, 0, 1501), np.linspace(0.003, 1.5, 500)
    values = fit.model.parameters | {"ndt": np.exp(grid)[:, None], "upper_proportion": upper.mean()}
    log_likelihood = (
        compute_log_density(fit.model, rt, upper, values).reshape(-1, 2, 80).sum(axis=2)
    )
    joint = np.exp(log_likelihood - log_likelihood.max(axis=0)).T[..., None] * stats.norm.pdf(
        grid[:, None], np.log(0.5), sd
    )
    exact = joint[0] @ (joint[1].sum(axis=0) * stats.norm.pdf(sd, 0, 0.3))
    exact /= exact.sum()
    draws = fit.posterior["individual"].to_numpy()[:, :, 0, 0].ravel()
    assert 0.15 < exact[grid > np.log(0.55)].sum() < 0.85
    assert stats.kstest(draws, lambda x: np.interp(x, grid, exact.cumsum())).statistic < 0.04


def test_mode_search_finds_a_nearby_second_mode():
    """One response comes just before the others' edge, and may be a guess or the edge itself."""
    rng, participant_index = np.random.default_rng(9), np.repeat(np.arange(8), 80)
    rt, upper = simulate_wiener(
        rng, 2.5, 1.0, np.r_[0.3, rng.uniform(0.2, 0.4, 7)][participant_index]
    )
    rt[0], rt[80::50] = 0.29, rng.uniform(0.1, 3, 12)
    table = pd.DataFrame({"id": participant_index, "rt": rt, "key": np.where(upper, "<j>", "f")})
    fit = fit_short_chains(table, truncated=False)
    assert "0" in fit.record["several_modes"]
    ndt = np.exp(fit.posterior["individual"].sel(participant="0", effect="ndt: Intercept"))
    assert 0.01 < (ndt > rt[0]).mean() < 0.99


def test_inaccurate_compression_falls_back_to_all_trials(data, monkeypatch):
    monkeypatch.setattr("trialwise.diffusion.likelihood.compression.TOLERANCE", 100)
    exact = fit_short_chains(data.query("id < 4"), drift="task", chains=1, warmup=50, draws=50)
    assert exact.record["points"] >= len(exact.design.observations.rt)
    assert exact.record["compression_error"] == 0


def test_compression_does_not_change_a_covariate_fit(monkeypatch):
    rng = np.random.default_rng(8)
    participant_index, theta = np.repeat(np.arange(6), 150), rng.normal(size=900)
    drift = (
        rng.normal(1, 0.3, 6)[participant_index]
        + rng.normal(0.5, 0.2, 6)[participant_index] * theta
    )
    rt, upper = simulate_wiener(rng, drift, 1.5, 0.3)
    table = pd.DataFrame(
        {"id": participant_index, "rt": rt, "key": np.where(upper, "<j>", "f"), "x": theta}
    )
    table["x"] = 10 + 3 * table["x"]
    options = {"drift": "x", "bias": 0.5, "correlated": False, "draws": 500, "truncated": False}
    short = fit_short_chains(table, **options)
    monkeypatch.setattr(
        "trialwise.diffusion.likelihood.compression.MIN_OBSERVATIONS_PER_COEFFICIENT", np.inf
    )
    exact = fit_short_chains(table, **options)
    assert short.record["points"] < exact.record["points"] / 3
    for name in ("coefficients", "participants"):
        actual, expected = getattr(short, name)(), getattr(exact, name)()
        assert (abs(actual["mean"] - expected["mean"]) < 0.25 * expected["sd"]).all()
    # A cell is at the covariate's mean, and the tested effect is for one unit of it.
    assert short.cells("drift")["all"].mean() == pytest.approx(drift.mean(), abs=0.15)
    assert bayes_factor(short, "drift", "x").effect.mean() == pytest.approx(
        short.coefficients().loc[("drift", "x"), "mean"]
    )


def test_prior_draws_follow_the_prior(data):
    prior = fit_short_chains(data, **FORMULAS, prior_only=True, draws=1000)
    assert (
        stats.kstest(np.log(prior.cells("ndt")["all"][::4]), stats.norm(np.log(0.3), 1).cdf).pvalue
        > 1e-3
    )
    sd = prior.posterior["between_sd"].sel(effect="bias: Intercept").to_numpy().ravel()[::4]
    assert stats.kstest(2 * stats.t.cdf(sd / 0.3, 3) - 1, "uniform").pvalue > 1e-3
    assert prior.correlations()["sd"].mean() == pytest.approx(
        6**-0.5, rel=0.05
    )  # LKJ(1) in 5 dimensions


def test_short_chains_raise_a_warning(data):
    with pytest.warns(SamplerWarning):
        short = fit_diffusion(data, **COLUMNS, **FORMULAS, chains=1, warmup=30, draws=20)
    assert "too few effective draws" in str(short)


@pytest.mark.parametrize("method", ["advi", "pathfinder"])
def test_approximation_reports_pareto_k_and_is_near_nuts(data, fit, method):
    approximate = fit_short_chains(data, **FORMULAS, method=method)
    assert "Pareto k" in str(approximate)
    allowed = 0.5 if method == "advi" else 2  # ADVI that stops early is much further off
    for table in ("summary", "between_sd"):
        exact, actual = getattr(fit, table)(), getattr(approximate, table)()
        assert (abs(actual - exact)["mean"] < allowed * exact["sd"]).all()
    json.dumps(approximate.to_dict(), allow_nan=False)


def test_approximation_tolerates_draws_with_zero_likelihood(data):
    small_data = data.groupby("id").head(
        12
    )  # so that ndt's posterior reaches the fastest responses
    approximate = fit_short_chains(
        small_data, **FORMULAS, method="advi", contaminants=False, draws=2000
    )
    assert np.isneginf(approximate.sample_stats["log_ratio"]).any()
    json.dumps(approximate.to_dict(), allow_nan=False)


def test_html_escapes_labels(fit):
    assert "<j>" in str(fit)
    assert "<j>" not in fit._repr_html_()


def test_predictions_cover_data_from_the_model(data, fit):
    table = adequacy(fit, predict(fit), by=["task"])
    assert table["observed"].between(table["lower"], table["upper"]).mean() > 0.8
    assert not describe_check_failure(table)
    slower = adequacy(fit, predict(fit, 20).eval("rt = 1.1 * rt"), by=["task"])
    assert "posterior predictive check failed" in describe_check_failure(slower)
    row = table.query("task == 'x' and response == '<j>'").set_index("statistic")["observed"]
    assert row["share"] == pytest.approx((data.query("task == 'x'")["key"] == "<j>").mean())
    assert row["q0.5"] == pytest.approx(data.query("task == 'x' and key == '<j>'")["rt"].median())
    axes = Figure().subplots(3)
    assert len(plot_quantile_probability(table, axes[0]).lines) == 4
    assert len(plot_predicted(table, "share", axes[1]).lines[0].get_xdata()) == 4
    assert list(plot_cells(fit.summary(), "drift", axes[2]).lines[0].get_xdata()) == pytest.approx(
        list(fit.cells("drift").mean())
    )


def test_predict_uses_distinct_draws_and_adequacy_gives_95_percent_intervals(fit):
    posterior = fit.posterior.copy(deep=True)
    posterior["individual"].loc[{"chain": 1, "effect": "ndt: Intercept"}] = np.log(2)
    untruncated = replace(fit.model, truncated=False)
    predicted = predict(replace(fit, model=untruncated, posterior=posterior), draws=4)
    assert list(predicted.groupby("draw")["rt"].median() > 2) == [False, False, True, True]

    shifted = pd.concat(fit.trials.assign(draw=k, rt=fit.trials["rt"] + k) for k in range(41))
    times = adequacy(fit, shifted).query("statistic != 'share'")
    limits = times[["lower", "predicted", "upper"]].sub(times["observed"], axis=0)
    np.testing.assert_allclose(limits, [[1, 20, 39]] * len(times))
    with pytest.raises(InputError, match="'task', 'team', so `by` cannot be 'block'"):
        adequacy(fit, shifted, by="block")


def test_loo_matches_plain_importance_sampling_where_that_is_stable(fit):
    scores, design = loo(fit), fit.design
    exact = design.observations._replace(cell=design.cell_index, rt=fit.trials["rt"].to_numpy())
    log_likelihood = design.compute_log_density(
        design.compute_linear_predictors(get_coefficient_draws(design, fit.posterior)), exact
    )
    stable = log_likelihood.std(axis=0) < 0.3
    harmonic = -np.log(np.exp(-log_likelihood).mean(axis=0))
    assert stable.mean() > 0.8
    np.testing.assert_allclose(scores["elpd"][stable], harmonic[stable], atol=0.005)


def test_post_model_matches_an_independent_fit():
    """Against an independent Stan fit of 4,000 draws: means, posterior SDs and participant SDs."""
    mean = [-2.955, 2.243, -2.724, 1.990, 1.900, 1.359, 0.322, 0.262, 0.471, 0.500]
    sd = np.array([0.188, 0.145, 0.212, 0.177, 0.145, 0.080, 0.018, 0.015, 0.011, 0.012])
    between = [0.73, 0.82, 0.55, 0.68, 0.60, 0.32, 0.071, 0.060, 0.037, 0.044]
    post = fit_short_chains(
        example_data("speed_acc").query("not censor and frequency in ['high', 'nw_high']"),
        response="response",
        upper="nonword",
        drift="0 + condition:frequency",
        **dict.fromkeys(["boundary", "ndt", "bias"], "0 + condition"),
        contaminants=False,
        truncated=False,
        priors={
            "drift": Prior("identity", 0, 5, sd_scale=10, df=1),
            "boundary": Prior("identity", 1.5, 1, sd_scale=10),
            "ndt": Prior("identity", 0.2, 0.1, sd_scale=10),
            "bias": Prior("identity", 0.5, 0.2, sd_scale=10),
        },
        draws=600,
    )
    assert (abs(post.summary()["mean"] - mean) < 0.15 * sd).all()
    np.testing.assert_allclose(post.summary()["sd"], sd, rtol=0.15)
    np.testing.assert_allclose(post.between_sd()["mean"], between, rtol=0.05)
    assert post.diagnostics.divergences <= 4
