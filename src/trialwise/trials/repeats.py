"""Detect rows that repeat a trial, and mark them for the `where` condition that removes them.

Repeats come in runs, as in a report with one row per fixation, or as copies, as in a table that
was concatenated twice. Both tests condition on each participant's observed values, so ties from
a low-resolution clock or from rounding do not trigger them.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from trialwise.errors import InputError, format_names, format_option, format_where, quote_column
from trialwise.trials.columns import MAX_SCALE_POINTS

_MIN_RUN_PROPORTION = 0.2  # of runs of equal values, that have more than one row
_MIN_RUN_RATIO = 3  # of such runs to their expected number in a random order of the rows
_MIN_RUN_Z_SCORE = 6
_MIN_TURNING_POINT_RATE = 0.5  # 2/3 in a random order, and near 0 in sorted rows
_MIN_COPIED_VALUES = 20  # by chance, this many counts are all even with probability under 1e-6


def encode_rows(columns: Sequence[pd.Series]) -> np.ndarray:
    """Return one integer for each distinct combination of the columns' values."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        hashable = column.astype(str) if column.dtype == object else column
        column_codes, values = pd.factorize(hashable, use_na_sentinel=False)
        codes = pd.factorize(codes * len(values) + column_codes)[0]
    return codes


def mask_runs(participant_index: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Mark each row whose value equals that of the same participant's previous row."""
    order = np.argsort(participant_index, kind="stable")
    is_repeat = np.zeros(len(order), bool)
    participant_index, values = participant_index[order], values[order]
    is_tied = (participant_index[1:] == participant_index[:-1]) & (values[1:] == values[:-1])
    is_repeat[order[1:][is_tied]] = True
    return is_repeat


def mask_copies(participant_index: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where all of a participant's values occur a multiple of k times, mark all but 1/k of each.

    Trials that are tied by chance therefore remain.
    """
    rows = pd.Series(values).groupby([participant_index, values])
    counts = rows.transform("size").to_numpy()
    divisors = np.zeros(participant_index.max() + 1, int)
    np.gcd.at(divisors, participant_index, counts)
    copy_counts, occurrences = divisors[participant_index], rows.cumcount().to_numpy()
    # The copies are either adjacent rows or later blocks of rows.
    repeat_counts = np.bincount(participant_index, mask_runs(participant_index, values))
    is_adjacent = (2 * repeat_counts >= np.bincount(participant_index))[participant_index]
    return np.where(is_adjacent, occurrences % copy_counts > 0, occurrences >= counts / copy_counts)


def validate_no_repeats(
    table: pd.DataFrame,
    data: pd.DataFrame,
    measure: str,
    participant: pd.Series,
    id_columns: Sequence[str],
    *,
    where: str | None,
    as_is: Sequence[str],
) -> None:
    """Reject repeats of `measure` that chance cannot explain.

    `table` has the analysed columns of the selected rows, with their index in `data`.
    """
    values, participant_index = table[measure].to_numpy(), participant.array.codes
    # The first rows are sufficient for most continuous measures.
    if all(len(pd.unique(part)) <= MAX_SCALE_POINTS for part in (values[:1000], values)):
        return
    key_columns = [name for name in table if name not in id_columns]
    is_repeat = _find_copies(participant_index, values, table, key_columns)
    function, cause = "is_copy", "as in a table that was concatenated or merged twice"
    # Sorted copies are runs too, but removing them as copies keeps the trials tied by chance.
    if _has_runs(participant_index[~is_repeat], values[~is_repeat]):
        selected = data.loc[table.index]
        trial_columns = _find_trial_columns(selected, participant_index, values)
        keys = encode_rows([*(selected[name] for name in trial_columns), table[measure]])
        key_columns, is_repeat = [*trial_columns, measure], mask_runs(participant_index, keys)
        function, cause = "repeats_previous", "as in a report with one row per fixation or sample"
    if not is_repeat.any():
        return
    ids = ", ".join(map(quote_column, id_columns))
    arguments = [ids if len(id_columns) == 1 else f"[{ids}]", *map(quote_column, key_columns)]
    condition = f"not {function}({', '.join(arguments)})"
    raise InputError(
        f"{is_repeat.sum()} of {len(table)} rows repeat another row's {measure!r}, more than "
        f"chance can explain (participant {format_names(participant[is_repeat].unique(), 3)}; "
        f"first in data row {table.index[is_repeat.argmax()] + 1}), {cause}. Each would count as "
        f"an independent trial. Keep one row for each trial with {format_where(where, condition)}. "
        f"If every row is a separate trial, give {format_option('as_is', [*as_is, measure])}."
    )


def _find_copies(
    participant_index: np.ndarray, values: np.ndarray, table: pd.DataFrame, key_columns: list[str]
) -> np.ndarray:
    """Mark the copies, if all participants have them or one has too many for chance."""
    is_copy = np.zeros(len(values), bool)
    # Fast path: only a participant whose maximum is tied can have copies.
    maxima = np.full(participant_index.max() + 1, -np.inf)
    np.maximum.at(maxima, participant_index, values)
    is_maximum = values == maxima[participant_index]
    has_tied_maximum = np.bincount(participant_index[is_maximum]) > 1
    if not has_tied_maximum.any():
        return is_copy
    rows = np.flatnonzero(has_tied_maximum[participant_index])
    keys = encode_rows([table[name].iloc[rows] for name in key_columns])
    is_copy[rows] = mask_copies(participant_index[rows], keys)
    value_counts = pd.Series(values[is_copy]).groupby(participant_index[is_copy]).nunique()
    is_significant = len(value_counts) == len(maxima) or value_counts.max() >= _MIN_COPIED_VALUES
    return is_copy & is_significant


def _has_runs(participant_index: np.ndarray, values: np.ndarray) -> bool:
    """Whether equal values are adjacent far more often than in a random order of the rows."""
    is_repeat = mask_runs(participant_index, values)
    if is_repeat.mean() < _MIN_RUN_PROPORTION / 2:
        return False
    rows = pd.DataFrame({"participant": participant_index, "value": values, "repeat": is_repeat})
    by_participant = rows.groupby("participant")["repeat"]
    tie_counts = rows.groupby(["participant", "value"])["repeat"].transform("size")
    rows["tie_probability"] = (tie_counts - 1) / (by_participant.transform("size") - 1)
    rows["continues"] = by_participant.shift(-1, fill_value=False)
    runs = rows[~is_repeat]
    observed, expected = runs["continues"].sum(), runs["tie_probability"].sum()
    # Sorting by the measure also makes ties adjacent, but leaves few turning points.
    steps = runs.groupby("participant")["value"].diff()
    step_products = (steps * steps.groupby(runs["participant"]).shift()).dropna()
    return (
        observed >= max(_MIN_RUN_PROPORTION * len(runs), _MIN_RUN_RATIO * expected)
        and observed - expected > _MIN_RUN_Z_SCORE * np.sqrt(expected + 1)
        and (step_products < 0).mean() > _MIN_TURNING_POINT_RATE
    )


def _find_trial_columns(
    data: pd.DataFrame, participant_index: np.ndarray, values: np.ndarray
) -> list[str]:
    """Return a column, such as a trial number, that separates successive trials tied by chance.

    It splits a few runs, whereas a column that describes fixations splits many.
    """
    is_repeat = mask_runs(participant_index, values)
    split_counts = {}
    for name, column in data.loc[:, ~data.columns.duplicated(keep=False)].items():
        changes = ~mask_runs(participant_index, encode_rows([column]))
        split_count = np.sum(is_repeat & changes)
        changes_with_trial = changes[~is_repeat].mean() > 0.4
        splits_few_runs = 0 < split_count <= 0.1 * np.sum(~is_repeat)
        if isinstance(name, str) and changes_with_trial and splits_few_runs:
            split_counts[name] = split_count
    return sorted(split_counts, key=split_counts.__getitem__)[-1:]
