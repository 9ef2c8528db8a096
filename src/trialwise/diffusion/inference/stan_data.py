"""The inputs of stan/diffusion.stan: its data, its initial values and its initial metric."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from trialwise.diffusion.design import Design, Index, WeightedObservations
from trialwise.diffusion.inference.laplace import LaplaceApproximation, compute_initial_coefficients
from trialwise.diffusion.inference.modes import compute_partition
from trialwise.diffusion.inference.reparameterization import (
    Hyperparameters,
    build_reparameterization,
)
from trialwise.diffusion.inference.sd_transform import build_sd_transform
from trialwise.diffusion.likelihood.contaminants import compute_contaminant_cdf
from trialwise.diffusion.likelihood.wiener import Array
from trialwise.diffusion.model import LINKS, PROCESS_PARAMETERS, RANGES
from trialwise.diffusion.priors import get_item_sd_priors, get_population_priors, get_sd_priors
from trialwise.posterior.gauss_legendre import compute_gauss_legendre_rule

MAX_NODE_COUNT = 24


def build_quadrature_tables(max_node_count: int = MAX_NODE_COUNT) -> dict[str, Any]:
    """Tabulate the Gauss-Legendre rules of every size up to `max_node_count`, one to a column."""
    tables = np.zeros((2, max_node_count, max_node_count))
    for size in range(1, max_node_count + 1):
        tables[:, :size, size - 1] = compute_gauss_legendre_rule(size)
    return {"max_node_count": max_node_count, "nodes": tables[0], "weights": tables[1]}


def build_stan_data(
    design: Design,
    observations: WeightedObservations,
    approximation: LaplaceApproximation,
    use_likelihood: bool = True,
) -> dict[str, Any]:
    """Build the program's data block, which documents each variable. Stan counts from 1."""
    design, observations = design.restrict_cells(observations)
    model, groups, size = design.model, design.groups, design.random_effect_count
    participant_count, participant_of_mode = len(design.participants), design.participant_of_mode
    population_size = len(design.population_coefficients)
    group_of_mode = groups.index[participant_of_mode]
    partition_slope, partition_intercept = compute_partition(design, approximation)
    priors, sd_priors = get_population_priors(design), get_sd_priors(design)
    item_sd_priors = get_item_sd_priors(design)
    sparse_design, value_index = _build_sparse_design(design)
    return {
        "is_lba": int(model.family == "lba"),
        "is_correlated": int(model.correlated),
        "counts_misses": int(model.counts_misses),
        "use_likelihood": int(use_likelihood),
        "N": participant_count,
        "P": population_size,
        "Q": size,
        "J": len(design.items),
        "M": len(participant_of_mode),
        "participant_of_mode": participant_of_mode + 1,
        "first_mode": np.append(design.first_modes, len(participant_of_mode)) + 1,
        "partition_slope": partition_slope,
        "partition_intercept": partition_intercept,
        "expectation_matrix": design.random_expectation_matrix.reshape(-1, population_size),
        "G": len(groups.labels),
        "K": len(groups.effect_of_sd),
        "sd_index": groups.sd_index + 1,
        "rows_by_group": np.argsort(group_of_mode, kind="stable") + 1,
        "group_start": np.cumulative_sum(np.bincount(group_of_mode), include_initial=True) + 1,
        **sparse_design,
        **_build_cell_data(design, observations, value_index),
        **build_quadrature_tables(),
        "prior_df": priors.df,
        "prior_location": priors.location,
        "prior_scale": priors.scale,
        "sd_df": sd_priors.df[groups.effect_of_sd],
        "sd_scale": sd_priors.scale[groups.effect_of_sd],
        "item_sd_df": item_sd_priors.df,
        "item_sd_scale": item_sd_priors.scale,
        "population_multiplier": approximation.population_cholesky,
        **build_reparameterization(design, approximation).to_stan_data(),
        "item_precision": approximation.item_precision,
        "item_natural_mean": approximation.item_natural_mean,
        **build_sd_transform(design, approximation).to_stan_data(),
        "constrained_count": 0,
    }


def sample_initial_values(
    design: Design,
    approximation: LaplaceApproximation,
    rng: np.random.Generator,
    use_likelihood: bool = True,
) -> dict[str, Array]:
    """Draw values of the program's parameters at which the likelihood is positive."""
    size, groups = design.random_effect_count, design.groups
    for sd_multiplier in (1, 0.5, 0.25, 0):
        population, coefficients = approximation.sample_coefficients(design, rng, sd_multiplier)
        if not use_likelihood:
            break
        if np.isfinite(design.compute_log_likelihood(coefficients, design.observations)).all():
            break
    else:
        coefficients = compute_initial_coefficients(design, 0)
        shared = coefficients[0, size:]
        population[len(population) - len(shared) :] = shared
    pooled_sd = np.sqrt(np.diag(approximation.covariance)[:size])
    correlation = approximation.covariance[:size, :size] / np.outer(pooled_sd, pooled_sd)
    between_sd = pooled_sd[groups.effect_of_sd]
    between_sd = between_sd * np.exp(rng.normal(0, 0.2, len(between_sd)))

    reparameterization = build_reparameterization(design, approximation)
    ridge = reparameterization.curved_slope @ reparameterization.compute_nonlinearity(population)
    standard = reparameterization.standardize(
        coefficients[:, :size], Hyperparameters(population, between_sd, correlation)
    )
    all_sds = np.append(between_sd, [approximation.item_sd] if design.items else [])
    return {
        "population_standard": np.linalg.solve(
            approximation.population_cholesky, population - approximation.population - ridge
        ),
        "sd_standard": build_sd_transform(design, approximation).standardize(all_sds),
        "correlation_cholesky": (
            np.linalg.cholesky(correlation) if design.model.correlated else np.eye(1)
        ),
        "participant_standard": standard[design.first_modes].T,
        "item_standard": rng.normal(size=len(design.items)),
    }


def compute_initial_metric(design: Design) -> Array:
    """Return the approximate posterior variance of each of Stan's unconstrained parameters."""
    participant_count, size = len(design.participants), design.random_effect_count
    item_count, groups = len(design.items), design.groups
    sd_count = len(groups.effect_of_sd) + (item_count > 0)
    correlation_count = size * (size - 1) // 2 * design.model.correlated
    return np.concatenate(
        [
            np.ones(len(design.population_coefficients) + sd_count),
            np.full(correlation_count, 1 / participant_count),
            np.ones(size * participant_count + item_count),
        ]
    )


def _build_cell_data(
    design: Design, observations: WeightedObservations, value_index: pd.DataFrame
) -> dict[str, Any]:
    """List the distinct processes and distributions, the cells of responses, and their times."""
    participant, drift = design.participant_index, value_index["drift"].to_numpy()
    process_values = value_index.drop(columns="drift")
    process_cells, process = _find_distinct_rows(participant, process_values, design.limits)
    process_values, limits = process_values.iloc[process_cells], design.limits[process_cells]
    lower_cdf, upper_cdf, deadline_cdf = compute_contaminant_cdf(design.model, limits).T
    distribution_cells, distribution_of_cell = _find_distinct_rows(process, drift)
    distribution = distribution_of_cell[observations.cell]

    is_miss, is_response_cell = design.is_miss[observations.cell], ~design.is_miss
    response_design, responses = design.restrict_cells(observations.select(~is_miss))
    pair_cells, pair = _find_distinct_rows(process[is_response_cell], response_design.is_upper)
    mode_count = len(design.participant_of_mode)
    mode_of_response = response_design.participant_index[responses.cell]
    return {
        "S": len(process_cells),
        "process_index": process_values[PROCESS_PARAMETERS[1:]].to_numpy().T,
        "contaminant_index": process_values["contaminant"].to_numpy(),
        "lapse_index": process_values["lapse"].to_numpy(),
        "limits": limits.T,
        "contaminant_probability": [upper_cdf - lower_cdf, 1 - deadline_cdf],
        "D": len(distribution_cells),
        "distribution_count": np.bincount(participant[distribution_cells], minlength=mode_count),
        "process_of_distribution": process[distribution_cells] + 1,
        "drift_of_distribution": drift[distribution_cells],
        "response_count": np.bincount(distribution, observations.weight * ~is_miss),
        "miss_count": np.bincount(distribution, observations.weight * is_miss),
        "R": len(pair_cells),
        "process_of_pair": process[is_response_cell][pair_cells] + 1,
        "upper_response": response_design.is_upper[pair_cells].astype(int),
        "C": len(pair),
        "T": len(responses.rt),
        "pair_of_cell": pair + 1,
        "drift_of_cell": drift[is_response_cell],
        "time_count": np.bincount(mode_of_response, minlength=mode_count),
        "cell": responses.cell + 1,
        "rt": responses.rt,
        "weight": responses.weight,
        "contaminant_density": response_design.compute_contaminant_density(responses),
    }


def _find_distinct_rows(*columns: Any) -> tuple[Index, Index]:
    """Return the first position of each distinct row, in sorted order, and each row's index."""
    keys = np.column_stack(columns)
    _, first_positions, index = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return first_positions, index


def _build_sparse_design(design: Design) -> tuple[dict[str, Any], pd.DataFrame]:
    """List each distinct value of each parameter once, in the order of the links.

    The table has each cell's index into that list, for each parameter.
    """
    model, size, item_count = design.model, design.random_effect_count, len(design.items)
    mode_count, coefficient_count, population_size = design.expectation_matrix.shape
    links = {k: model.priors[k].link if k in model.priors else "identity" for k in RANGES}
    # Stan's coefficients are those of the items, the participants and the population, in which
    # the shared ones come last.
    column_count = item_count + mode_count * size + population_size
    random_columns = item_count + np.arange(mode_count * size).reshape(mode_count, size)
    shared_columns = np.arange(column_count - coefficient_count + size, column_count)
    stan_columns = np.hstack([random_columns, np.tile(shared_columns, (mode_count, 1))])

    blocks, fixed_values, value_index = [], list[float](), {}
    link_counts = dict.fromkeys(LINKS, 0)
    for name in sorted(RANGES, key=lambda name: list(LINKS).index(links[name])):
        mask = (design.participant_coefficients["parameter"] == name).to_numpy()
        entries, columns = design.matrix[:, mask], stan_columns[design.participant_index][:, mask]
        if name == "drift" and design.items:
            entries = np.column_stack([design.drift_sign, entries])
            columns = np.column_stack([design.item_index, columns])
        keys = pd.DataFrame(np.column_stack([np.zeros(len(entries)), entries, columns]))
        index = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
        first_cells = np.unique(index, return_index=True)[1]
        value_count = len(first_cells)
        rows = np.repeat(np.arange(value_count), entries.shape[1])
        blocks.append(
            sparse.csr_array(
                (entries[first_cells].ravel(), (rows, columns[first_cells].ravel())),
                shape=(value_count, column_count),
            )
        )
        value_index[name] = index + len(fixed_values) + 1
        fixed_values += [0.0 if mask.any() else float(model.parameters.get(name, 0))] * value_count
        link_counts[links[name]] += value_count
    matrix = sparse.vstack(blocks, format="csr")
    matrix.eliminate_zeros()
    return {
        "V": len(fixed_values),
        "entry_count": matrix.nnz,
        "design_value": matrix.data,
        "design_column": matrix.indices + 1,
        "design_row": matrix.indptr + 1,
        "fixed_value": fixed_values,
        "link_counts": list(link_counts.values()),
    }, pd.DataFrame(value_index)
