"""The quadrature, against outside values, a brute-force sum, Stan and finer grids.

reference/normal_trials.csv holds twelve simulated two-group data sets, and normal_expected.csv
their results under the paper's priors, computed without this package: the Bayes factors and the
summaries of δ and τ by dense quadrature (good to 0.002), `means_t` by SciPy, and `two_step_t` from
the medians of 20,000 Stan draws (good to about 3%, or 0.05).
"""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

from trialwise import InputError
from trialwise.normal import (
    DEFAULT,
    JZS,
    PAPER,
    fit_hierarchical,
    fit_means,
    group_level_t,
    quadrature,
    simulate,
    stan_data,
    summarize,
    t_test,
)
from trialwise.normal.likelihood import VarianceMixture, estimate_sd_shape
from trialwise.normal.marginals import compute_mixture_medians
from trialwise.sampling import SamplerWarning, sample

REFERENCE = Path(__file__).parents[1] / "reference"
DESIGNS = ["between", "paired", "one-sample"]


def summarize_table(table):
    group = table.get("group") if "group" in table and table["group"].any() else None
    return summarize(table.value, table.participant, group=group, condition=table.get("condition"))


def simulate_unbalanced(seed, participants, trials, delta, **settings):
    """Unequal trial counts and groups, and a first participant with no repeated trial."""
    rng = np.random.default_rng(seed)
    table = simulate(rng, participants, trials, delta, **settings).table
    order = table.groupby(list(table.columns[:2])).cumcount()
    mask = (order == 0) | ((rng.random(len(table)) < 0.6) & (table.participant > 1))
    return table[mask & (table.participant != 2)]


def compute_lambda_mean(fit):
    return fit.grid.lambda_mass @ fit.grid.settings.variance_mixture.lambda_nodes


def get_main_results(fit):
    return [fit.log_bf10, fit.delta.mean, fit.delta.sd, fit.delta.median, fit.tau.median]


@pytest.mark.parametrize("case", range(1, 13))
def test_fits_match_reference_values(case):
    trials = pd.read_csv(REFERENCE / "normal_trials.csv").query("case == @case")
    expected = pd.read_csv(REFERENCE / "normal_expected.csv", index_col="case").loc[case]
    participant = trials.group + trials.participant.astype(str)
    data = summarize(trials.log_rt, participant, group=trials.group)
    fit = fit_hierarchical(data, PAPER)
    assert get_main_results(fit) == pytest.approx(expected.iloc[:5].tolist(), abs=0.004)
    assert fit_means(data, PAPER).log_bf10 == pytest.approx(expected.means_log_bf10, abs=0.001)
    assert t_test(data.estimate, data.group).t == pytest.approx(expected.means_t, abs=1e-4)
    # In case 1, t rests on differences of 0.04 between medians, which magnifies the reference's
    # sampling error. The next test checks it with more draws.
    if case > 1:
        two_step = t_test(fit.participants.median, data.group).t
        assert two_step == pytest.approx(expected.two_step_t, rel=0.03, abs=0.05)


def sample_with_stan(program, data, draws):
    """Tiny data sets make a few transitions diverge, which is harmless if they stay rare."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*divergent", SamplerWarning)
        stan = sample(program, data, seed=1, chains=1, draws=draws, adapt_delta=0.99)
    assert stan["sample_stats"]["diverging"].mean() < 0.005
    return {name: values.to_numpy()[0] for name, values in stan["posterior"].data_vars.items()}


def test_participant_medians_match_stan_in_case_1():
    trials = pd.read_csv(REFERENCE / "normal_trials.csv").query("case == 1")
    columns = trials.log_rt, trials.group + trials.participant.astype(str)
    data = summarize(*columns, group=trials.group)
    medians = pd.read_csv(REFERENCE / "normal_medians.csv")["median"].to_numpy()
    fit = fit_hierarchical(data, PAPER)
    # Taking θ as normal given τ and σ costs up to 0.0035 here, and Stan's medians have a Monte
    # Carlo error of 0.001. Draws from the grid have neither error, so each is compared with them.
    rng = np.random.default_rng(1)
    grid_medians = np.median(
        np.vstack([fit.draw_participants(rng, 100_000) for _ in range(20)]), axis=0
    )
    actual = fit.participants.median
    assert medians == pytest.approx(grid_medians, abs=0.004)
    assert actual == pytest.approx(grid_medians, abs=0.004)
    assert t_test(actual, data.group).t == pytest.approx(t_test(medians, data.group).t, rel=0.03)


def integrate_brute_force(table, priors, min_tau=1e-3):
    """Sum the model on large fixed grids: log BFs (two-sided and δ < 0), and means of δ and τ."""
    sigma, scale, tau_nodes = (
        np.geomspace(1e-4, 9, 130),
        np.geomspace(0.02, 6, 70),
        np.geomspace(min_tau, 9, 90),
    )
    shape, paired = priors.sd_shape, "condition" in table
    sd_prior = stats.chi.pdf(sigma[:, None], shape, scale=scale / np.sqrt(shape)) * sigma[:, None]
    participants = []
    for _, rows in table.groupby("participant"):
        cells = rows.groupby(rows.columns[1]).value
        residuals = (rows.value - cells.transform("mean")).to_numpy()
        # Integrating out a cell's mean leaves a factor proportional to σ.
        within = stats.norm.pdf(residuals[:, None], 0, sigma).prod(axis=0) * sigma**cells.ngroups
        estimate = cells.mean().diff().iloc[1] if paired else rows.value.mean()
        participants.append(
            (0 if paired else rows.group.iloc[0], estimate, (1 / cells.size()).sum(), within)
        )
    groups, estimates, factors, _ = (np.array(column) for column in zip(*participants, strict=True))
    family = stats.cauchy if priors.delta_family == "cauchy" else stats.norm
    delta_prior = family(0, priors.delta_scale).pdf

    def compute_likelihood(group, mu, tau):
        total = 1
        for _, estimate, factor, within in (p for p in participants if p[0] == group):
            sd = np.sqrt(tau**2 + factor * sigma**2)
            density = np.exp(-0.5 * ((estimate - mu[:, None]) / sd) ** 2) / sd
            total = total * (density @ (within[:, None] * sd_prior))
        return total

    sums = np.zeros(5)
    for tau in tau_nodes:
        weight = tau * (tau < (priors.tau_max or np.inf)) * np.ones(scale.size)
        weight *= scale if priors.lambda_max else 1 / np.sqrt(tau**2 + factors.mean() * scale**2)
        if groups.any():
            mu = estimates.mean() + np.linspace(-1, 1, 241) * (1 + 4 * tau)
            first = compute_likelihood(0, mu, tau) * weight * (mu[1] - mu[0])
            first *= stats.norm.pdf(mu, *priors.mu)[:, None] if priors.mu else 1
            joint = first @ compute_likelihood(1, mu, tau).T
            delta, null = (mu - mu[:, None]) / tau, np.trace(joint)
            mass = joint * delta_prior(delta) * (mu[1] - mu[0]) / tau
        else:
            axis = np.linspace(-9, 9, 601)
            delta, null = np.sinh(axis), (compute_likelihood(0, np.zeros(1), tau) @ weight)[0]
            mass = compute_likelihood(0, delta * tau, tau) @ weight
            mass *= delta_prior(delta) * np.cosh(axis) * (axis[1] - axis[0])
        negative = (mass * (1 - np.sign(delta))).sum()
        sums += [null, mass.sum(), negative, (mass * delta).sum(), mass.sum() * tau]
    return [*np.log(sums[1:3] / sums[0]), *sums[3:] / sums[1]]


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    "priors",
    [PAPER, replace(DEFAULT, sd_shape=6, delta_scale=0.6), replace(JZS, sd_shape=2)],
    ids=str,
)
def test_fit_hierarchical_matches_brute_force_on_unbalanced_data(design, priors):
    table = simulate_unbalanced(
        4, 4 if design == "between" else 8, 6, 0.4, design=design, tau=0.35, sd_spread=0.4
    )
    fit = fit_hierarchical(summarize_table(table), priors)
    actual = [fit.log_bf10, fit.one_sided()[0], fit.delta.mean, fit.tau.mean]
    assert actual == pytest.approx(integrate_brute_force(table, priors), abs=0.005)


def test_fit_hierarchical_matches_brute_force_under_wide_prior():
    # The alternative's mass is at a τ far below the standard errors, with a large δ.
    table = simulate(np.random.default_rng(1), 3, 4, 0, design="paired", tau=0.05).table
    priors = replace(DEFAULT, sd_shape=6, delta_scale=100)
    expected = integrate_brute_force(table, priors, min_tau=1e-6)[0]
    assert fit_hierarchical(summarize_table(table), priors).log_bf10 == pytest.approx(
        expected, abs=0.01
    )


@pytest.mark.parametrize("delta", [0, 0.5, 1, 3, 1000])
@pytest.mark.parametrize("participants", [2, 20])
def test_integrate_null_matches_separate_grid(participants, delta):
    data = simulate(np.random.default_rng(1), participants, 3, delta).summaries
    for fit in (fit_hierarchical(data), fit_means(data, JZS)):
        separate = quadrature.integrate_posterior(fit.model, "null").log_marginal_likelihood
        assert fit.log_null_marginal_likelihood == pytest.approx(separate, abs=0.005)


def test_fit_hierarchical_matches_brute_force_on_large_effect():
    table = simulate_unbalanced(5, 30, 5, 3.6, sd_spread=0.3, sd_scale=0.15)
    fit = fit_hierarchical(summarize_table(table), PAPER)
    log_bf10, _, delta, tau = integrate_brute_force(table, PAPER)
    assert log_bf10 > 25
    assert [fit.log_bf10, fit.delta.mean, fit.tau.mean] == pytest.approx(
        [log_bf10, delta, tau], abs=0.01
    )


@pytest.mark.parametrize(
    ("participants", "trials", "delta"),
    [(2, 2, 0), (2, 30, 1), (5, 2, 1), (30, 2, 0), (15, 5, 0.5), (30, 30, 3), (30, 15, 12)],
)
def test_fits_are_stable_under_higher_resolution(participants, trials, delta):
    for seed in range(5):
        data = simulate(np.random.default_rng(seed), participants, trials, delta).summaries
        for fit in (fit_hierarchical, fit_means):
            fine = get_main_results(fit(data, PAPER, resolution=1.7))
            assert get_main_results(fit(data, PAPER)) == pytest.approx(fine, abs=0.01)


def test_integrate_null_resolves_tau_far_from_alternative():
    # The alternative's τ is near zero, and the null's is as large as the effect.
    data = simulate(
        np.random.default_rng(1), 400, 2, 1000, design="one-sample", tau=0.003
    ).summaries
    fit = fit_hierarchical(data, JZS)
    separate = quadrature.integrate_posterior(fit.model, "null")
    assert fit.log_null_marginal_likelihood == pytest.approx(
        separate.log_marginal_likelihood, abs=0.005
    )


def test_marginal_likelihood_is_independent_of_resolution():
    # The two hypotheses may end on different grids, so no step size may be left out as a constant.
    data = simulate(np.random.default_rng(1), 10, 5, 1).summaries
    fine = fit_hierarchical(data, resolution=1.7)
    assert fit_hierarchical(data).log_null_marginal_likelihood == pytest.approx(
        fine.log_null_marginal_likelihood, abs=0.005
    )


def test_trial_sd_absorbs_outlier_with_two_trials():
    # One participant's two trials agree but lie far from all other participants'.
    rng = np.random.default_rng(1)
    table = simulate(rng, 150, 2, 0.3, design="one-sample", tau=0.1, sd_scale=0.1).table
    table.loc[[0, 1], "value"] = [3.0, 3.02]
    fit = fit_hierarchical(summarize_table(table), PAPER)
    # Their σ, given the group level, is far above the range that their two trials imply.
    sigma = np.linspace(0.01, 3, 1000)
    density = stats.norm.pdf(sigma, 0, compute_lambda_mean(fit))
    density *= stats.norm.pdf(0.02, 0, 2**0.5 * sigma)
    density *= stats.norm.pdf(3.01, fit.effect.median, np.hypot(fit.tau.median, sigma / 2**0.5))
    expected = np.sqrt(np.average(sigma**2, weights=density))
    assert fit.participants.trial_sd[0] == pytest.approx(expected, rel=0.02)


def test_trial_sd_absorbs_outlier_with_many_trials():
    truth = simulate(np.random.default_rng(1), 2000, 200, 0, design="one-sample", tau=1e-3,
                     sd_scale=1, sd_spread=0)  # fmt: skip
    truth.values[0] += 1 - truth.values[0].mean()
    data = truth.summaries
    fit = fit_hierarchical(data, replace(DEFAULT, sd_shape=32))
    # With τ near zero, their distance from the mean joins their own sum of squares.
    sigma = np.linspace(0.5, 2, 1000)
    log_density = stats.chi.logpdf(sigma, 32, scale=compute_lambda_mean(fit) / 32**0.5)
    log_density += stats.chi2.logpdf(data.sum_of_squares[0] / sigma**2, 199) - 2 * np.log(sigma)
    log_density += stats.norm.logpdf(1, 0, np.hypot(fit.tau.median, sigma / 200**0.5))
    expected = np.sqrt(special.softmax(log_density) @ sigma**2)
    assert fit.participants.trial_sd[0] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("distance", [0.1, 30])
def test_compute_log_likelihood_is_accurate_far_from_data(distance):
    # At the larger distance, every normal density underflows unless it is rescaled.
    data = simulate(np.random.default_rng(1), 3, 2, 0, design="one-sample").summaries
    mixture = VarianceMixture.from_grid(
        data, shape=1, log_lambda=np.log([0.05, 0.3, 1]), resolution=1
    )
    sd = np.sqrt(0.1**2 + mixture.sampling_variances)
    terms = stats.norm.logpdf(data.estimate[:, None], distance, sd)[..., None]
    expected = special.logsumexp(terms, b=mixture.weights * (2 * np.pi) ** 0.5, axis=1).sum(axis=0)
    actual = mixture.compute_log_likelihood(np.array([0.1]), np.full((1, 1, 1), distance))
    assert actual.ravel() == pytest.approx(expected, abs=1e-9)


def test_integrate_posterior_refines_grid_for_precise_participants():
    # The hardest case, which the study's designs do not reach: two trials, and τ far below them.
    errors = []
    for seed in range(10):
        data = simulate(np.random.default_rng(seed), 5, 2, 0.5, tau=0.02).summaries
        coarse, fine = (fit_hierarchical(data, PAPER, r).log_bf10 for r in (1, 1.7))
        errors.append(abs(coarse - fine))
    assert np.median(errors) < 0.002 and max(errors) < 0.04


def test_integrate_posterior_widens_truncated_grid():
    # Skewed trials tie each mean to its SD, and one participant is an outlier.
    rng = np.random.default_rng(1)
    values = rng.exponential(1, (400, 2)) + rng.normal(0, 0.2, (400, 1))
    values[0] += 12
    participant = np.arange(400).repeat(2)
    data = summarize(values.ravel(), participant, group=participant % 2)
    fit = fit_hierarchical(data)
    assert fit.grid.settings.half_widths[1] > 7
    assert get_main_results(fit) == pytest.approx(
        get_main_results(fit_hierarchical(data, resolution=1.6)), abs=0.01
    )


@pytest.mark.parametrize(
    ("program", "trials"),
    [("normal_marginal", 4), ("normal_hierarchical", 30), ("normal_means", 4)],
)
def test_fits_match_stan(program, trials):
    table = simulate_unbalanced(2, 8, trials, 1, sd_spread=0.4)
    if program == "normal_hierarchical":  # a lone trial makes a funnel between its θ and σ
        table = table[table.participant > 1]
    data = stan_data(table.value, table.participant, table.group)
    draws = sample_with_stan(program, data, 20_000)
    fit = (fit_means if program == "normal_means" else fit_hierarchical)(
        summarize_table(table), PAPER
    )
    levels = [0.1, 0.5, 0.9]
    effect = draws["delta"] * draws["tau"]
    for actual, stan_values in [
        (fit.delta, draws["delta"]),
        (fit.tau, draws["tau"]),
        (fit.effect, effect),
    ]:
        assert actual.quantile(levels) == pytest.approx(
            np.quantile(stan_values, levels), abs=0.08 * actual.sd
        )
        assert actual.sd == pytest.approx(stan_values.std(), rel=0.05)
    medians = np.median([draws["mu"], draws["mu"] + effect], axis=1)
    assert fit.group_medians == pytest.approx(medians, abs=0.003)
    sizes = np.bincount(data["group"])
    expected = np.diff(fit.group_medians)[0] / fit.tau.median / np.sqrt((1 / sizes).sum())
    test = group_level_t(fit)
    assert (test.t, test.df) == pytest.approx((expected, sum(sizes) - 2))
    if program == "normal_means":
        return
    theta, estimates = draws["theta"], fit.participants
    assert compute_lambda_mean(fit) == pytest.approx(draws["lambda"].mean(), rel=0.02)
    assert estimates.mean == pytest.approx(theta.mean(axis=0), abs=0.005)
    assert estimates.median == pytest.approx(np.median(theta, axis=0), abs=0.005)
    assert estimates.sd == pytest.approx(theta.std(axis=0), rel=0.05)
    assert estimates.trial_sd == pytest.approx(
        np.sqrt((draws["sigma"] ** 2).mean(axis=0)), rel=0.04
    )
    plausible = fit.draw_participants(np.random.default_rng(1), 20_000)
    assert plausible.mean(axis=0) == pytest.approx(estimates.mean, abs=0.005)
    scale = np.outer(estimates.sd, estimates.sd)
    assert np.cov(plausible.T) / scale == pytest.approx(np.cov(theta.T) / scale, abs=0.08)


def compute_jzs_log_bf10(t, effective_size, df):
    """The JZS Bayes factor from t alone, as a normal mixture over g with an inverse-gamma prior."""
    g = np.geomspace(1e-4, 1e14, 4000)
    variance_ratio = 1 + effective_size * g
    log_terms = stats.invgamma.logpdf(g, 0.5, scale=0.25) + np.log(g / np.sqrt(variance_ratio))
    log_terms -= (df + 1) / 2 * (np.log1p(t**2 / variance_ratio / df) - np.log1p(t**2 / df))
    return special.logsumexp(log_terms) + np.log(np.log(g[1] / g[0]))


def build_means_with_t(t, sizes):
    group = np.arange(len(sizes)).repeat(sizes)
    values = np.random.default_rng(0).normal(size=group.size)
    test = t_test(values, group if group.any() else None)
    values += (t * test.se - test.estimate) * (group == len(sizes) - 1)
    return summarize(values, np.arange(group.size), group=group if group.any() else None)


@pytest.mark.parametrize(
    ("t", "sizes", "expected"),
    [
        # BayesFactor 0.9.12's ttestBF on three real data sets: two-sided, less and greater.
        (3.67189, (20, 25), (3.7822, -2.5739, 4.47448)),
        (-1.05191, (8, 37), (-0.613261, -0.127828, -1.59377)),
        (8.86079, (16,), (11.0777, -2.83097, 11.7709)),
    ],
)
def test_fit_means_matches_bayesfactor(t, sizes, expected):
    fit = fit_means(build_means_with_t(t, sizes), JZS)
    assert (fit.log_bf10, *fit.one_sided()) == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("sizes", [(3,), (40,), (2, 2), (25, 400)])
@pytest.mark.parametrize("t", [0, -4, 1000])
def test_fit_means_matches_jzs_integral(t, sizes):
    fit = fit_means(build_means_with_t(t, sizes), JZS)
    effective_size, df = 1 / sum(1 / n for n in sizes), sum(sizes) - len(sizes)
    assert fit.log_bf10 == pytest.approx(compute_jzs_log_bf10(t, effective_size, df), abs=0.002)
    assert np.logaddexp(*fit.one_sided()) - np.log(2) == pytest.approx(fit.log_bf10)


def test_one_sided_matches_limit_at_large_t():
    # As t grows, the likelihood ratio at δ tends to E exp(δ√n·R − nδ²/2), where R ~ χ with n df.
    n = 20
    ratio = integrate.dblquad(
        lambda r, d: np.exp(d * n**0.5 * r - (n + 1) * d * d / 2 + (n - 1) * np.log(r) - r * r / 2),
        -3, 0, 0, 12,
    )[0] / (2 ** (n / 2 - 1) * special.gamma(n / 2) * np.sqrt(2 * np.pi))  # fmt: skip
    less, greater = fit_means(build_means_with_t(1000, (n,))).one_sided()
    assert less == pytest.approx(np.log(2 * ratio), abs=0.002)
    assert greater > 20


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("priors", [DEFAULT, JZS], ids=str)
def test_fits_agree_without_residual_variance(design, priors):
    for delta in (0.4, 300):
        data = simulate(
            np.random.default_rng(1), 12, 5, delta, design=design, sd_scale=1e-4
        ).summaries
        full, means = fit_hierarchical(data, priors), fit_means(data, priors)
        assert full.one_sided() == pytest.approx(means.one_sided(), abs=0.002)
        assert full.reliability == pytest.approx(1, abs=1e-5)


def test_delta_matches_chi_quantiles_for_large_effect():
    # δ is then the effect over τ, and the prior's tail, 1/δ², takes one df from τ's χ².
    data = build_means_with_t(1000, (16,))
    levels = np.array([0.025, 0.5, 0.975])
    expected = 1000 / 4 * np.sqrt(stats.chi2.ppf(levels, 14) / 15)
    assert fit_means(data, JZS).delta.quantile(levels) == pytest.approx(expected, rel=0.005)


def test_delta_density_gives_savage_dickey_ratio():
    fit = fit_hierarchical(simulate(np.random.default_rng(3), 15, 4, 0.5).summaries)
    assert np.log(stats.norm.pdf(0) / fit.delta.density(0)) == pytest.approx(
        fit.log_bf10, abs=0.005
    )
    assert np.exp(fit.one_sided()[0] - fit.log_bf10) / 2 == pytest.approx(
        fit.delta.cdf(0), abs=0.002
    )


@pytest.mark.parametrize("design", DESIGNS)
def test_fit_hierarchical_recovers_parameters(design):
    truth = simulate(np.random.default_rng(1), 3000, 4, 0.6, design=design, sd_spread=0.2)
    fit = fit_hierarchical(truth.summaries)
    sampling_variance = 0.29**2 / 4 * (2 if design == "paired" else 1)
    assert abs(fit.delta.mean - 0.6) < 3 * fit.delta.sd < 0.15
    assert abs(fit.tau.mean - 0.16) < 3 * fit.tau.sd < 0.02
    assert compute_lambda_mean(fit) == pytest.approx(0.29, rel=0.03)
    assert fit.reliability == pytest.approx(0.16**2 / (0.16**2 + sampling_variance), abs=0.04)
    z = (truth.true_means - fit.participants.mean) / fit.participants.sd
    assert z.std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("sd_spread", "lower", "upper"), [(None, 1, 1.15), (0.3, 5, 8), (0, 25, 32)]
)
def test_estimate_sd_shape_tracks_variation_of_sds(sd_spread, lower, upper):
    table = simulate_unbalanced(1, 2000, 12, 0, sd_spread=sd_spread)
    assert lower <= estimate_sd_shape(summarize_table(table)) <= upper


@pytest.mark.parametrize("design", DESIGNS)
def test_simulate_summaries_match_table(design):
    truth = simulate(np.random.default_rng(1), 4, 3, 1, design=design)
    for name, values in vars(summarize_table(truth.table)).items():
        assert getattr(truth.summaries, name) == pytest.approx(values)


def test_summarize_handles_unused_ids_and_many_pairs():
    # 100 participants have one-byte codes, which overflow for 200 cells.
    truth = simulate(np.random.default_rng(1), 100, 2, 1, design="paired")
    table = truth.table
    ids = pd.Categorical(table.participant, range(-5, 110))
    actual = summarize(table.value + 1e6, ids, condition=table.condition)
    assert actual.labels.tolist() == list(range(1, 101))
    assert actual.estimate == pytest.approx(truth.summaries.estimate, abs=1e-8)
    assert actual.sum_of_squares == pytest.approx(truth.summaries.sum_of_squares, rel=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": [1, 2, np.nan, 4]}, "finite value"),
        ({"participant": [1, 1, None, 2]}, "a participant"),
        ({"group": [0, 1, 1, 1]}, "one group only"),
        ({"condition": [0, 1, 1, 1]}, "both conditions"),
    ],
)
def test_summarize_rejects_invalid_trials(change, message):
    with pytest.raises(InputError, match=message):
        summarize(**{"values": [1, 2, 3, 5], "participant": [1, 1, 2, 2]} | change)


@pytest.mark.parametrize(
    "change", [{"tau_max": 0}, {"lambda_max": -1}, {"mu": (6, 0)}, {"sd_shape": 0}]
)
def test_priors_rejects_invalid_fields(change):
    with pytest.raises(InputError, match=next(iter(change))):
        replace(PAPER, **change)


def test_compute_mixture_medians_handles_narrow_component():
    weight, mean, sd = np.array([[[0.45, 0.55]], [[0.0, 10.0]], [[5.0, 1e-4]]])
    median = compute_mixture_medians(weight, mean, sd)
    assert (weight * stats.norm.cdf(median, mean, sd)).sum() == pytest.approx(0.5, abs=0.002)
