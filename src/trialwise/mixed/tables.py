"""A mixed model's cell means, SDs, random effects, residuals and draws, as tables."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from trialwise.design import Contrast, build_term_contrast, format_term
from trialwise.design.aggregation import find_distinct_rows, find_representative_rows
from trialwise.design.cells import index_cells
from trialwise.design.contrasts import Names, build_cell_means
from trialwise.errors import InputError
from trialwise.mixed.analysis import Analysis
from trialwise.mixed.matrices import ModelMatrices
from trialwise.mixed.random_effects import UnitPosterior, get_within_cells
from trialwise.mixed.response_scale import draw_response_contrast

QUANTILES = {"estimate": 0.5, "lower": 0.025, "upper": 0.975}
MAX_RESIDUAL_ROWS = 16  # cells whose residual SDs are listed
_PROBABILITIES = list(QUANTILES.values())


def tabulate_cells(analysis: Analysis, factors: Sequence[str]) -> pd.DataFrame:
    """The trials, and the observed and estimated means on the response scale, in each cell."""
    matrices, measure, model = analysis.matrices, analysis.measure, analysis.model
    contrast = build_cell_means(matrices.cells, factors)
    observed = _compute_observed_means(matrices, factors)
    if measure.binary:
        estimates = np.quantile(draw_response_contrast(model, contrast), _PROBABILITIES, axis=0).T
    else:
        rows = matrices.get_fixed_rows(contrast)
        estimates = np.array([model.estimate_effect(row).quantile(_PROBABILITIES) for row in rows])
    if measure.log:
        estimates, observed = np.exp(estimates), np.exp(observed)
    trial_counts = np.bincount(
        _index_cells(matrices, factors), matrices.trial_counts, len(observed)
    )
    columns = {"trials": trial_counts.astype(int), "observed": observed}
    columns |= zip(QUANTILES, estimates.T, strict=True)
    return pd.DataFrame(columns, _label_cells(matrices, factors))


def list_variances(analysis: Analysis) -> dict[tuple[str, str, str], Any]:
    """Draws of each relative variance that is reported, by source, effect and group."""
    model, matrices = analysis.model, analysis.matrices
    variances: dict[tuple[str, str, str], Any] = {}
    if not matrices.has_residual:
        return variances

    def add_variances(source: str, effect: str, index: int, rows: np.ndarray) -> None:
        names = model.structures[index].group_names
        by_group = dict(zip(names, model.compute_variances(index, rows).T, strict=True))
        variances.update({(source, effect, name): by_group[name] for name in sorted(names)})

    for index, structure in enumerate(model.structures):
        grouping = structure.grouping
        for term in grouping.terms:
            rows = model.get_random_rows(index, build_term_contrast(matrices.cells, term))
            add_variances(grouping.name, format_term(term) if term else "mean", index, rows)
        if index == 0:
            score_variance = model.compute_variances(0, model.score_rows).mean(axis=1)
            variances["participant", "score in a condition", "all"] = score_variance
            block_terms = structure.terms[len(grouping.terms) :]
            for effect, columns in zip(["mean", "mean in a condition"], block_terms, strict=False):
                add_variances("block", effect, 0, np.eye(structure.effect_count)[columns[:1]])
    if not matrices.is_binary:
        variances["trial", "noise", "all"] = 1.0
        if 1 < len(analysis.cell_variances) <= MAX_RESIDUAL_ROWS:
            rows = find_representative_rows(matrices.cell_index)
            labels = matrices.cells.label_grid({k: x[rows] for k, x in matrices.predictors.items()})
            cells = labels[list(matrices.cells.levels)].to_numpy()
            for cell, variance in zip(cells, _draw_cell_variances(analysis), strict=True):
                variances["trial", "noise in a cell", ", ".join(cell)] = variance
    return variances


def tabulate_sds(analysis: Analysis) -> pd.DataFrame:
    variances = list_variances(analysis)
    rows = [analysis.model.estimate_sd(x).quantile(_PROBABILITIES) for x in variances.values()]
    index = pd.MultiIndex.from_tuples(list(variances), names=["source", "effect", "group"])
    return pd.DataFrame(rows, index, list(QUANTILES))


def tabulate_units(analysis: Analysis, index: int, term: Names | None) -> pd.DataFrame:
    """Each participant's (`index` 0) or item's (1) value in each cell, or its effect of a term."""
    matrices = analysis.matrices
    if index >= len(matrices.groupings):
        raise InputError("This model has no items.")
    grouping, within_cells = matrices.groupings[index], get_within_cells(matrices, index)
    if term is None:
        levels = within_cells.levels
        contrast = build_cell_means(within_cells, list(levels))
    else:
        levels, contrast = {}, _build_unit_effect(matrices, index, term)
    mean, sd = UnitPosterior(analysis.model, index, contrast).moments
    labels = pd.MultiIndex.from_product(
        [grouping.labels, *levels.values()], names=[grouping.name, *levels]
    )
    columns = {"estimate": mean.ravel(), "sd": sd.ravel() if matrices.has_residual else np.nan}
    return pd.DataFrame(columns, labels if levels else labels.get_level_values(0))


def tabulate_residuals(analysis: Analysis) -> pd.DataFrame:
    """Without repeated trials, the residuals are from the fixed effects alone."""
    matrices, reml = analysis.matrices, analysis.model.reml
    fitted = matrices.fixed @ reml.coefficients
    if matrices.has_residual:
        fitted = reml.evaluation.solution.predict_rows(matrices.fixed)
        fitted += matrices.fixed @ reml.likelihood.offset
    fitted = (expit(fitted) if matrices.is_binary else fitted)[matrices.row_index]
    participants = matrices.participants
    labels = pd.Categorical.from_codes(
        participants.unit_index[matrices.row_index], participants.labels
    )
    return pd.DataFrame(
        {"participant": labels, "fitted": fitted, "residual": analysis.values - fitted}
    )


def build_data_tree(analysis: Analysis) -> Any:
    """ArviZ data with draws of each cell's `mean`, each `sd`, and each single `effect`."""
    import xarray as xr  # slow to import

    matrices, model = analysis.matrices, analysis.model
    indices, coefficients = model.joint_draws
    grid = matrices.cells.build_reference_grid()
    cells = matrices.cells.label_grid(grid)[list(matrices.cells.levels)].astype(str).to_numpy()
    means = coefficients @ matrices.coding.build_columns(matrices.terms, grid).T
    single_terms = [x for x in matrices.terms if x and matrices.coding.count_columns(x) == 1]
    contrasts = [build_term_contrast(matrices.cells, term) for term in single_terms]
    variances = list_variances(analysis).items()
    variables = {
        ("mean", "cell"): {", ".join(k) or "all": x for k, x in zip(cells, means.T, strict=True)},
        ("sd", "spread"): {
            ", ".join(key): (model.residual_sds * np.sqrt(x))[indices] for key, x in variances
        },
        ("effect", "term"): {
            x.term: coefficients @ matrices.get_fixed_rows(x)[0] for x in contrasts
        },
    }
    arrays = {
        name: xr.DataArray(
            np.transpose(list(draws.values()))[None],
            {"chain": [0], "draw": np.arange(len(indices)), dimension: list(draws)},
        )
        for (name, dimension), draws in variables.items()
        if draws
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(arrays)})


def _draw_cell_variances(analysis: Analysis) -> np.ndarray:
    """Cells × draws. The model fixes their ratios, so their sampling error is added here."""
    matrices, model = analysis.matrices, analysis.model
    trial_ratio = len(analysis.values) / np.bincount(matrices.cell_index, matrices.trial_counts)
    log_sd = np.sqrt(2 * (trial_ratio - 1) / model.reml.likelihood.residual_df)
    normal = np.random.default_rng(0).standard_normal(len(model.weights))
    return analysis.cell_variances[:, None] * np.exp(log_sd[:, None] * normal)


def average_participant_cells(
    matrices: ModelMatrices, factors: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each participant's mean in each cell that has their trials, its participant and its cell."""
    participant_index, cell_index = (
        matrices.participants.unit_index,
        _index_cells(matrices, factors),
    )
    pair_index, rows = find_distinct_rows([participant_index, cell_index])
    sums = np.bincount(pair_index, matrices.means * matrices.trial_counts)
    means = sums / np.bincount(pair_index, matrices.trial_counts)
    return means, participant_index[rows], cell_index[rows]


def _compute_observed_means(matrices: ModelMatrices, factors: Sequence[str]) -> np.ndarray:
    """In each cell, the mean of the participants' means; NaN where there is no trial."""
    means, _, cell_index = average_participant_cells(matrices, factors)
    cell_count = math.prod(len(matrices.cells.levels[name]) for name in factors)
    counts = np.bincount(cell_index, minlength=cell_count)
    return np.bincount(cell_index, means, cell_count) / np.where(counts, counts, np.nan)


def _build_unit_effect(matrices: ModelMatrices, index: int, term: Names) -> Contrast:
    grouping, names = matrices.groupings[index], matrices.cells.resolve_variables(term)
    if set(names) not in map(set, grouping.terms) or matrices.coding.count_columns(names) > 1:
        raise InputError(
            f"A {grouping.name}'s effect needs a term that varies within {grouping.name}s and "
            "has one degree of freedom. Name no term to get their values in every cell."
        )
    return build_term_contrast(get_within_cells(matrices, index), names)


def _index_cells(matrices: ModelMatrices, factors: Sequence[str]) -> np.ndarray:
    return index_cells(matrices.predictors, {name: matrices.cells.levels[name] for name in factors})


def _label_cells(matrices: ModelMatrices, factors: Sequence[str]) -> pd.Index:
    levels = [matrices.cells.levels[name] for name in factors]
    if len(factors) > 1:
        return pd.MultiIndex.from_product(levels, names=list(factors))
    return pd.Index(levels[0], name=factors[0]) if factors else pd.Index(["all"], name="cell")
