"""Identify participants, and detect one id for several participants or several ids for one."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from trialwise.errors import InputError, format_names, format_option, format_where, quote_column
from trialwise.trials.columns import FILE_COLUMNS, MISSING_LABELS, fold_label, normalize_label
from trialwise.trials.filenames import OCCASION_NAME, find_shared_id
from trialwise.trials.spellings import Spellings, is_listed

# Where the values cannot distinguish groups from conditions, these names trigger the error.
_GROUP_NAME = re.compile(r"(age.?)?groups?|grp|cohort|diagnosis", re.IGNORECASE)
_SUMMARY_ROW = re.compile(r"(grand )?(totals?|means?|average|median|sum|overall):?", re.IGNORECASE)
_BIDS_PARTICIPANT = re.compile(r"sub-[^\W_]+(?=_)")
_MAX_GROUPS = 36
_MIN_TRIALS = 5  # fewer in a level are a typing error or a rare event, not another participant


def combine_labels(ids: pd.DataFrame | Mapping[str, pd.Series]) -> pd.Series:
    """Return one category for each combination of labels in one or more categorical columns."""
    first_name, *other_names = ids
    if not other_names:
        return ids[first_name]
    ids = pd.DataFrame(ids, copy=False)
    groups = ids.groupby(list(ids), observed=True)
    names = ["/".join(part.replace("/", r"\/") for part in key) for key in groups.size().index]
    categories = pd.Categorical.from_codes(groups.ngroup(), names)
    return pd.Series(categories, index=ids.index, name=" ".join(map(str, ids)))


def validate_ids(
    ids: pd.Series, columns: Collection[object], where: str | None, as_is: Sequence[str]
) -> None:
    """Reject ids that denote a summary row, or the same participant twice."""
    levels, name = ids.cat.categories.tolist(), ids.name
    as_is_option = format_option("as_is", [*as_is, name])
    if summary_labels := list(filter(_SUMMARY_ROW.fullmatch, levels)):
        condition = f"{quote_column(name)} not in {summary_labels}"
        raise InputError(
            f"Column {name!r} contains {format_names(summary_labels)}, which looks like a summary "
            f"row and not a participant. Exclude it with {format_where(where, condition)}."
        )
    if padded_ids := _find_collisions({x: x.lstrip("0") for x in levels if x.isdigit()}):
        raise InputError(
            f"Column {name!r} has ids that differ only in leading zeros: "
            f"{format_names(padded_ids, 4)}. Write each participant's id in one way. If they are "
            f"different participants, give {as_is_option}."
        )
    bids_levels = levels if is_listed("sub", columns) else []
    bids_ids = {x: match[0] for x in bids_levels if (match := _BIDS_PARTICIPANT.search(x))}
    if runs := _find_collisions(bids_ids):
        raise InputError(
            f"Column {name!r} names several files of one participant, such as "
            f"{format_names(runs[:2])}. Give {format_option('participant', ['sub'])}, the column "
            "with that part of the name."
        )
    field = "file_id" if is_listed("id", columns) else "id"
    if is_listed(name, FILE_COLUMNS) and (shared := find_shared_id(levels, field)):
        pattern, shared_ids = shared
        raise InputError(
            f"Column {name!r} counts {len(levels)} files as {len(levels)} participants, but their "
            f"names share {len(shared_ids)} ids: {format_names(shared_ids, 3)}. To identify "
            f"participants by those, read the files with "
            f"{format_option('filename_pattern', pattern)} and give "
            f"{format_option('participant', [field])}. If each file is a different participant, "
            f"give {as_is_option}."
        )


def _find_collisions(keys: dict[str, str]) -> list[str]:
    """Return the ids whose key equals another id's."""
    if len(set(keys.values())) == len(keys):
        return []
    series = pd.Series(keys)
    return series.index[series.duplicated(keep=False)].tolist()


def validate_unique_ids(
    participant: pd.Series,
    columns: Sequence[pd.Series],
    conditions: Sequence[str],
    id_columns: Sequence[str],
    same_people: Sequence[str],
) -> None:
    """Reject ids that seem to be reused across the levels of any column, in the model or not."""
    participant_index = participant.array.codes.astype(np.int64)
    suspect_columns = [
        column
        for column in columns
        if _has_reused_ids(participant_index, column, column.name in conditions)
    ]
    if not suspect_columns:
        return
    names = [column.name for column in suspect_columns]
    labels = Spellings().convert_column(suspect_columns[0].astype("string"))
    cell_participant, _, _ = _count_cells(participant_index, labels.array.codes)
    raise InputError(
        f"{_describe_overlap(participant, cell_participant, names[0])}, so the ids may be reused "
        f"for different participants. If there are {len(cell_participant)} participants, give "
        f"{format_option('participant', [*id_columns, names[0]])}. If there are "
        f"{len(participant.cat.categories)}, some or all of them in several levels, give "
        f"{format_option('same_people', [*same_people, *names])}."
    )


def _has_reused_ids(participant_index: np.ndarray, column: pd.Series, is_condition: bool) -> bool:
    """Whether the column's levels look like groups that are each numbered from 1.

    With unequal groups, many ids occur in one level only, and the others have a full participant's
    trial count in each of several. A within design in which a few participants lack a cell stays
    below that threshold. Equal groups look like conditions, unless those alternate between trials.
    """
    name = str(column.name).strip()
    is_file = name in FILE_COLUMNS
    if OCCASION_NAME.search(name) or column.dtype.type in (list, dict):
        return False
    if column.dtype == object:  # it may contain lists
        column = column.astype("string")
    max_levels = np.inf if is_file else _MAX_GROUPS
    if len(column.array[:500].unique()) > max_levels:  # fast path for measurements and items
        return False
    codes, values = column.array.factorize()
    if not 1 < len(values) <= max_levels:
        return False
    has_group_name = bool(_GROUP_NAME.fullmatch(name)) and not is_condition
    cell_participant, _, _ = _count_cells(participant_index, codes)
    is_spanning = np.bincount(cell_participant)[cell_participant] > 1
    if not is_spanning.any() or (is_spanning.all() and not has_group_name):
        return False  # fast path, which avoids normalizing the labels of most columns
    cell_participant, cell_level, trial_counts = _count_cells(
        participant_index, _merge_spellings(codes, values)
    )
    is_spanning = np.bincount(cell_participant)[cell_participant] > 1
    if not is_spanning.any():
        return False
    spanning_counts = pd.Series(trial_counts[is_spanning]).groupby(cell_participant[is_spanning])
    typical_min_count = np.median(spanning_counts.min())
    if has_group_name and typical_min_count >= min(_MIN_TRIALS, np.median(trial_counts)):
        is_same_participant = participant_index[1:] == participant_index[:-1]
        switch_count = np.sum(is_same_participant & (codes[1:] != codes[:-1]))
        is_shuffled = np.sum(~is_same_participant) > 2 * len(trial_counts)
        if is_shuffled or switch_count < 2 * len(trial_counts):
            return True
    # A level that shares no id with another is a separate group, and is no evidence either way.
    is_relevant = np.isin(cell_level, cell_level[is_spanning]) | is_file
    single_level_counts = trial_counts[is_relevant & ~is_spanning]
    if len(single_level_counts) < max(4, len(np.unique(cell_participant[is_relevant])) / 3):
        return False
    typical_count = np.median(single_level_counts)
    return typical_count >= _MIN_TRIALS and 2 / 3 < typical_min_count / typical_count < 2


def _merge_spellings(codes: np.ndarray, values: Iterable[object]) -> np.ndarray:
    """Return codes in which a label's spellings are one level and missing labels are -1."""
    keys = [None if normalize_label(x) in MISSING_LABELS else fold_label(x) for x in values]
    return np.append(pd.factorize(np.array(keys, object))[0], -1)[codes]


def validate_one_level_each(
    participant: pd.Series, grouping: pd.Series, id_columns: Sequence[str]
) -> None:
    """Reject a grouping in which some participant has more than one level."""
    participant_index = participant.array.codes.astype(np.int64)
    cell_participant, _, _ = _count_cells(participant_index, grouping.array.codes)
    if (np.diff(cell_participant) == 0).any():
        raise InputError(
            f"{_describe_overlap(participant, cell_participant, grouping.name)}. If the ids are "
            "reused for different participants in different groups, give "
            f"{format_option('participant', [*id_columns, grouping.name])}. If the same "
            "participants were in several conditions, use the paired t-test, "
            f"{format_option('within', grouping.name)}."
        )


def _count_cells(
    participant_index: np.ndarray, level_index: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each non-empty cell's participant, level and trial count, sorted by participant."""
    stride = int(level_index.max()) + 2
    cell_index = (participant_index * stride + level_index)[level_index >= 0]
    if stride <= _MAX_GROUPS + 1:  # counting is ten times as fast as sorting
        counts = np.bincount(cell_index)
        cells, trial_counts = np.flatnonzero(counts), counts[counts > 0]
    else:
        cells, trial_counts = np.unique(cell_index, return_counts=True)
    return cells // stride, cells % stride, trial_counts


def _describe_overlap(participant: pd.Series, cell_participant: np.ndarray, column: object) -> str:
    level_counts = np.bincount(cell_participant)
    spanning_ids = participant.cat.categories[np.flatnonzero(level_counts > 1)]
    return (
        f"{len(spanning_ids)} of {np.count_nonzero(level_counts)} participant ids occur in more "
        f"than one level of {column!r} ({format_names(spanning_ids, 5)})"
    )
