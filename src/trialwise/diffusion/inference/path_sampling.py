"""The posterior density of an effect far in its tail, by path sampling.

The model is sampled with the effect constrained to a few values between an ordinate and zero. At
each, the mean gradient of the joint log density is the derivative of the effect's log marginal
density. Gauss-Legendre quadrature integrates those derivatives. All other parameters adjust to
each value, so the only errors are those of Monte Carlo and of the quadrature.
"""

import warnings

import numpy as np
import xarray as xr
from scipy.linalg import null_space

from trialwise.diffusion.draws import flatten_draws
from trialwise.diffusion.fitted_model import FittedModel
from trialwise.diffusion.inference.chains import ChainState, advance_chains
from trialwise.diffusion.inference.compressed_likelihood import (
    MAX_COMPRESSION_ERROR,
    compress_likelihood,
)
from trialwise.diffusion.inference.modes import approximate_posterior
from trialwise.diffusion.inference.stan_data import (
    build_stan_data,
    compute_initial_metric,
    sample_initial_values,
)
from trialwise.diffusion.inference.warmup import warm_up
from trialwise.diffusion.likelihood.wiener import Array
from trialwise.posterior.evidence import Ordinate
from trialwise.posterior.gauss_legendre import compute_gauss_legendre_rule
from trialwise.sampling import Draws, SamplerWarning

NODE_COUNT = 5
WARMUP, DRAW_COUNT, ADAPT_DELTA = 80, 200, 0.9  # at each node
CONSTRAINT_SD = 1e-3  # in posterior SDs; a constrained effect must vary, to have a gradient
MAX_DIVERGENT_PROPORTION = 0.01


def extend_ordinate_to_zero(fit: FittedModel, contrast: Array, ordinate: Ordinate) -> Ordinate:
    """Convert an `ordinate` of ``contrast @ population`` to the ordinate at zero."""
    from arviz_stats.base import array_stats  # slow to import

    reference_point = ordinate.proportion * ordinate.estimate
    population = flatten_draws(fit.posterior["population"])
    mean, covariance = population.mean(axis=0), np.atleast_2d(np.cov(population.T))
    effect_covariance = contrast @ covariance @ contrast.T
    regression_matrix = np.linalg.solve(effect_covariance, contrast @ covariance).T
    free_basis = null_space(contrast)
    free_precision = free_basis.T @ np.linalg.solve(covariance, free_basis)
    free_multiplier = free_basis @ np.linalg.cholesky(np.linalg.inv(free_precision))
    constraint_sd = CONSTRAINT_SD * np.sqrt(np.diag(effect_covariance))
    constraint = {
        "population_multiplier": np.hstack([free_multiplier, regression_matrix * constraint_sd]),
        "is_curved": np.zeros(len(mean)),  # the constraint is linear
        "constrained_count": len(contrast),
    }
    proportions, weights = _build_path_rule(contrast @ mean, effect_covariance, reference_point)

    design, approximation = approximate_posterior(fit.design)
    rng = np.random.default_rng(fit.record["seed"])
    likelihood = compress_likelihood(design, approximation, rng)
    while True:
        stan_data = build_stan_data(design, likelihood.observations, approximation) | constraint
        position = sample_initial_values(design, approximation, rng)
        position["population_standard"] = np.zeros(len(mean))
        state = ChainState([position], compute_initial_metric(design))
        runs: list[Draws] = []
        for proportion in proportions:
            effect_change = proportion * reference_point - contrast @ mean
            stan_data["population_offset"] = mean + regression_matrix @ effect_change
            state = warm_up(stan_data, state, WARMUP, ADAPT_DELTA, rng)
            draws, state = advance_chains(stan_data, state, DRAW_COUNT, rng, save_diagnostics=True)
            runs.append(draws)
        posterior = xr.concat([draws.posterior for draws in runs], "chain")
        if likelihood.measure_error(posterior, rng) < MAX_COMPRESSION_ERROR:
            break
        likelihood = likelihood.refine(posterior)

    constrained, derivatives = slice(free_basis.shape[1], len(mean)), []
    for draws in runs:
        standard = flatten_draws(draws.posterior["population_standard"])[:, constrained]
        # Adding `standard` removes the gradient of the constraint's own normal density.
        gradient = np.asarray(draws.gradient)[0, :, constrained] + standard
        derivatives.append(gradient / constraint_sd @ reference_point)
    divergent = np.mean([draws.sample_stats["diverging"] for draws in runs])
    if divergent > MAX_DIVERGENT_PROPORTION:
        message = f"{divergent:.0%} of the draws for this Bayes factor diverged; it may be biased."
        warnings.warn(message, SamplerWarning, stacklevel=2)
    log_density_ratio = weights @ np.mean(derivatives, axis=1)
    error = np.linalg.norm(weights * array_stats.mcse(np.array(derivatives)[:, None]))
    return Ordinate(ordinate.estimate, 0, ordinate.log_terms - log_density_ratio, float(error))


def _build_path_rule(mean: Array, covariance: Array, reference_point: Array) -> tuple[Array, Array]:
    """Return quadrature nodes, as proportions of `reference_point`, and their weights.

    The derivative changes fastest near the mean, so the rule is in asinh(SDs from the mean).
    """
    inverse_cholesky = np.linalg.inv(np.linalg.cholesky(covariance))
    start_distance = np.linalg.norm(inverse_cholesky @ (mean - reference_point))
    path_length = np.linalg.norm(inverse_cholesky @ reference_point)
    start, end = np.arcsinh(start_distance), np.arcsinh(start_distance + path_length)
    nodes, weights = compute_gauss_legendre_rule(NODE_COUNT)
    nodes = start + (end - start) * nodes
    proportions = 1 - (np.sinh(nodes) - start_distance) / path_length
    return proportions, weights * (end - start) * np.cosh(nodes) / path_length
