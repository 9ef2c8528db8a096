"""The linear algebra and the optimizer, against dense matrices and finite differences."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from scipy.linalg import block_diag
from threadpoolctl import threadpool_info, threadpool_limits

from trialwise import InputError
from trialwise.mixed.inference import linear, vectorized
from trialwise.posterior import optimization

from .simulation import fit_model, simulate_experiment


@pytest.fixture(scope="module", params=["few items", "many items", "no items", "shared designs"])
def model(request):
    """With few items participants are the sparse grouping, and with many, items are."""
    if request.param == "shared designs":
        return fit_model(simulate_experiment().iloc[3:], "group * cue").analysis.model
    table = simulate_experiment().sample(frac=0.7, random_state=1)
    if request.param == "many items":
        table["word"] = np.random.default_rng(1).integers(0, 60, len(table))
    item = None if request.param == "no items" else "word"
    return fit_model(table, "group * cue + dose", item=item).analysis.model


def test_solution_matches_dense_generalized_least_squares(model):
    likelihood, fixed = model.reml.likelihood, model.matrices.fixed
    covariances = [covariance[7] for covariance in model.draws.covariances]
    solution, data = likelihood.evaluate(covariances).solution, likelihood.data
    designs = [structure.design.toarray() for structure in model.structures]
    priors = [
        block_diag(*c[x.group_index]) for c, x in zip(covariances, model.structures, strict=True)
    ]
    covariance = np.diag(1 / data.weights) + sum(
        z @ g @ z.T for z, g in zip(designs, priors, strict=True)
    )
    inverse, response = np.linalg.inv(covariance), data.weighted_response / data.weights
    coefficient_covariance = np.linalg.inv(fixed.T @ inverse @ fixed)
    estimator = coefficient_covariance @ fixed.T @ inverse
    projection = inverse - inverse @ fixed @ estimator
    np.testing.assert_allclose(solution.coefficients, estimator @ response, atol=1e-8)
    np.testing.assert_allclose(solution.coefficient_covariance, coefficient_covariance, atol=1e-8)
    log_determinant = np.linalg.slogdet(covariance)[1] + np.log(data.weights).sum()
    log_determinant -= np.linalg.slogdet(coefficient_covariance)[1]
    assert solution.log_determinant == pytest.approx(log_determinant)
    row_variances = (1 - np.diag(projection) / data.weights) / data.weights
    np.testing.assert_allclose(solution.compute_row_variances(fixed), row_variances, rtol=1e-6)
    for design, score, (patterns, score_products, precision, influence) in zip(
        designs, solution.scores, solution.unit_statistics, strict=True
    ):
        precision, influence = precision[patterns.pattern_index], influence[patterns.pattern_index]
        np.testing.assert_allclose(np.tensordot(patterns.sizes, score_products, 1), score.T @ score)
        np.testing.assert_allclose(score.ravel(), design.T @ projection @ response, atol=1e-6)
        np.testing.assert_allclose(
            influence.reshape(-1, fixed.shape[1]), (estimator @ design).T, atol=1e-6
        )
        first = design[:, : score.shape[1]]
        np.testing.assert_allclose(precision[0], first.T @ projection @ first, atol=1e-6)


def test_pooling_identical_units_leaves_the_fit_unchanged(monkeypatch):
    table = simulate_experiment().iloc[3:]  # one participant lacks trials, and is a pattern alone
    pooled = fit_model(table, "group * cue")
    expected_terms, patterns = (
        pooled.terms.table,
        pooled.analysis.model.reml.likelihood.products.patterns,
    )
    assert len(patterns.sizes) == 3 and patterns.sizes.sum() == table["id"].nunique()
    monkeypatch.setattr(linear, "pool_identical_units", lambda products: products)
    plain = fit_model(table, "group * cue")
    assert_frame_equal(plain.terms.table, expected_terms, rtol=1e-5)
    assert_frame_equal(plain.participants(), pooled.participants(), rtol=1e-5)


def test_reml_is_a_maximum_of_the_likelihood(model):
    rng, reml = np.random.default_rng(1), model.reml
    assert reml.optimum.is_converged and model.posterior.optimum.is_converged
    for _ in range(20):
        scales = [np.exp(rng.normal(0, 0.05, x.shape[:2])) for x in reml.covariances]
        moved = [
            s[..., None] * x * s[:, None] for s, x in zip(scales, reml.covariances, strict=True)
        ]
        assert (
            reml.likelihood.evaluate(moved).log_likelihood < reml.evaluation.log_likelihood + 1e-3
        )


def test_likelihood_is_smooth_at_singular_covariances(model):
    rng, reml = np.random.default_rng(1), model.reml
    loadings = [rng.normal(0, 0.3, (*x.shape[:2], 1)) for x in reml.covariances]
    values = []
    for scale in 1 + 1e-12 * np.arange(5):
        pairs = zip(model.structures, loadings, strict=True)
        covariances = [structure.add_jitter(scale * x @ x.mT) for structure, x in pairs]
        values.append(reml.likelihood.evaluate(covariances).log_likelihood)
    assert np.ptp(values) < 1e-6


def test_surrogate_is_within_its_stated_error(model):
    surrogate = model.posterior.surrogate
    draws = model.draws.select(model.posterior.sample.resample(40))
    exact = surrogate.evaluate_exactly(draws.covariances)
    assert np.std(exact.log_likelihood - draws.log_likelihood) < 1.5 * surrogate.error + 1e-8
    assert surrogate.error < 0.7  # the fit has a note from here on
    variances = np.einsum("dii->di", exact.coefficient_covariance)
    np.testing.assert_allclose(
        np.einsum("dii->di", draws.coefficient_covariance), variances, rtol=0.1
    )
    errors = (exact.coefficients - draws.coefficients) / np.sqrt(
        variances * exact.residual_variance[:, None]
    )
    assert np.abs(errors.mean(axis=0)).max() < 0.03


def test_precomputed_elimination_matches_the_direct_one(model, monkeypatch):
    arguments = model.structures[0], model.matrices.fixed, model.reml.evaluation.data
    precomputed = vectorized.VectorizedEquations(*arguments)
    monkeypatch.setattr(vectorized, "_MAX_PRECOMPUTED", 0)
    direct, covariances = vectorized.VectorizedEquations(*arguments), model.draws.covariances[0][:5]
    assert direct.coefficients is None and precomputed.coefficients is not None
    for actual, expected in zip(
        precomputed.solve(covariances), direct.solve(covariances), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)


def test_optimizer_that_reaches_its_iteration_limit_fails_clearly(monkeypatch):
    monkeypatch.setattr(optimization, "_MAX_ITERATIONS", 1)
    with pytest.raises(InputError, match="did not converge in 1 iterations"):
        fit_model(simulate_experiment(), "dose * cue").anova()


def test_expectation_propagation_that_reaches_its_iteration_limit_fails_clearly(monkeypatch):
    fit = fit_model(simulate_experiment().eval("y = y > 20"), "cue", binary=True)
    reml = fit.analysis.model.reml
    monkeypatch.setattr("trialwise.mixed.inference.logistic._MAX_ITERATIONS", 1)
    with pytest.raises(InputError, match="Expectation propagation did not converge"):
        reml.likelihood.evaluate(reml.covariances, reml.evaluation)


def test_linear_algebra_uses_one_thread_and_restores_the_others(monkeypatch):
    def count_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def record_threads(*arguments):
        thread_counts.update(count_threads())
        return solve(*arguments)

    if not count_threads():
        pytest.skip("this system's BLAS has no pool to limit")
    thread_counts, solve = set(), linear.Solution
    monkeypatch.setattr(linear, "Solution", record_threads)
    with threadpool_limits(2):
        fit_model(simulate_experiment(), "cue").anova()
        assert thread_counts == {1} and count_threads() == {2}
