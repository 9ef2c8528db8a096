"""Each way to build a `Distribution`, against SciPy's closed forms."""

import numpy as np
import pytest
from scipy import stats

from trialwise.normal.grids import get_midpoints
from trialwise.normal.marginals import build_marginal
from trialwise.posterior.distribution import Distribution, compute_mixture_median

PROBABILITIES = np.array([0.005, 0.025, 0.25, 0.5, 0.75, 0.975])


def assert_matches(actual, expected, tolerance):
    quantiles, sd = expected.ppf(PROBABILITIES), expected.std()
    assert actual.quantile(PROBABILITIES) == pytest.approx(quantiles, abs=tolerance * sd)
    assert actual.cdf(quantiles) == pytest.approx(PROBABILITIES, abs=tolerance)
    assert actual.interval(0.5) == pytest.approx(expected.interval(0.5), abs=tolerance * sd)
    assert (actual.mean, actual.sd) == pytest.approx((expected.mean(), sd), abs=tolerance * sd)
    assert actual.density(quantiles) == pytest.approx(expected.pdf(quantiles), abs=tolerance / sd)


def test_from_draws_applies_weights():
    values = np.random.default_rng(1).permutation(40 * get_midpoints(5000))
    weights = stats.gamma(5).pdf(values)
    assert_matches(Distribution.from_draws(values, weights / weights.sum()), stats.gamma(5), 0.005)


@pytest.mark.parametrize("seed", range(5))
def test_compute_mixture_median_matches_the_whole_distribution(seed):
    rng = np.random.default_rng(seed)
    mixture = rng.exponential(3, 200), rng.lognormal(0, 1, 200), rng.dirichlet(np.ones(200))
    expected = Distribution.from_normal_mixture(*mixture).median
    assert compute_mixture_median(*mixture) == pytest.approx(expected, rel=1e-12)


def test_from_normal_mixture_matches_student_t():
    sds = stats.invgamma(4, scale=4).ppf(get_midpoints(4000)) ** 0.5
    actual = Distribution.from_normal_mixture(np.full(4000, 3.0), sds, np.full(4000, 1 / 4000))
    assert_matches(actual, stats.t(8, loc=3), 0.01)


def test_build_marginal_matches_half_normal_near_zero():
    mass = stats.halfnorm.pdf(5 * get_midpoints(12))
    actual = build_marginal(mass[None] / mass.sum(), np.array([[0], [5]]), lambda x: x)
    expected = stats.halfnorm.ppf(PROBABILITIES)
    assert actual.quantile(PROBABILITIES) == pytest.approx(expected, rel=0.002)


def test_build_marginal_sums_rows():
    # Rows are Normal(mean, 1) for standard normal means, so their sum has variance 2.
    means, offsets = np.linspace(-6, 6, 25), 12 * get_midpoints(14) - 6
    mass = np.outer(stats.norm.pdf(means), stats.norm.pdf(offsets))
    actual = build_marginal(mass / mass.sum(), np.array([means - 6, means + 6]), lambda x: x)
    assert_matches(actual, stats.norm(0, 2**0.5), 0.002)
