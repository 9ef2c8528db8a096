"""Tables of means to plot: participants' means, within-participant error bars and fitted lines."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from trialwise.design import build_simple_contrasts, build_term_contrast
from trialwise.design.contrasts import Names
from trialwise.errors import InputError
from trialwise.mixed.analysis import Analysis
from trialwise.mixed.tables import average_participant_cells
from trialwise.results import Estimate
from trialwise.results.error_bars import compute_within_margins

_LINE_POINT_COUNT = 11


def compute_participant_means(analysis: Analysis, factors: Sequence[str]) -> pd.Series:
    """Average each participant's trials in each cell: logs for a log model, or else raw values."""
    matrices = analysis.matrices
    participants = pd.Categorical.from_codes(
        matrices.participants.unit_index, matrices.participants.labels
    )
    predictors = matrices.cells.label_grid(matrices.predictors)
    keys = [pd.Series(participants, name="participant"), *(predictors[name] for name in factors)]
    rows = pd.DataFrame(
        {"sum": matrices.means * matrices.trial_counts, "count": matrices.trial_counts}
    )
    totals = rows.groupby(keys, observed=True).sum()
    return totals["sum"] / totals["count"]


def add_within_intervals(
    cells: pd.DataFrame, analysis: Analysis, factors: Sequence[str]
) -> pd.DataFrame:
    """Add `within_lower` and `within_upper` to `cells`, if a factor varies within participants."""
    matrices = analysis.matrices
    within = [name for name in factors if name in matrices.participants.varying]
    if not within:
        return cells
    within_cell_count = math.prod(len(matrices.cells.levels[name]) for name in within)
    margins = compute_within_margins(
        *average_participant_cells(matrices, factors), within_cell_count
    )
    offsets = pd.Series(margins).reindex(range(len(cells))).to_numpy()[:, None] * [-1, 1]
    estimates = cells[["estimate"]].to_numpy()
    limits = estimates * np.exp(offsets) if analysis.measure.log else estimates + offsets
    if analysis.measure.binary:
        limits = limits.clip(0, 1)
    return cells.assign(within_lower=limits[:, 0], within_upper=limits[:, 1])


def predict_means(analysis: Analysis, covariate: str, by: Names) -> pd.DataFrame:
    """Estimate the mean response over the range of `covariate`, at each level of `by`."""
    cells = analysis.matrices.cells
    (covariate,) = cells.resolve_variables([covariate])
    if covariate not in cells.covariates:
        raise InputError(f"{covariate!r} is a factor, not a covariate. Use cells() for its means.")
    observed = analysis.matrices.predictors[covariate]
    grid = np.linspace(observed.min(), observed.max(), _LINE_POINT_COUNT)
    rows = {}
    for slope in build_simple_contrasts(cells, covariate, by):
        for value in grid:
            mean = analysis.test(build_term_contrast(cells, (), slope.at | {covariate: value}))
            is_linear = not (analysis.measure.log or analysis.measure.binary)
            posterior = mean.effect if is_linear else mean.response_effect
            rows[value, *slope.at.values()] = Estimate.from_distribution(posterior)
    index = pd.MultiIndex.from_tuples(rows, names=[covariate, *slope.at])
    table = pd.DataFrame(rows.values(), index).rename(columns={"median": "estimate"})
    return table if slope.at else table.set_axis(index.get_level_values(0))
