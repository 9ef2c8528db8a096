"""Convert a user's table to validated columns, counting every trial that is excluded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trialwise.errors import InputError, format_names, format_option, validate_size
from trialwise.trials.columns import (
    FILE_COLUMNS,
    MAX_CONDITIONS,
    convert_to_labels,
    find_column,
    reset_named_index,
)
from trialwise.trials.numbers import read_numbers, validate_no_text
from trialwise.trials.outcomes import (
    encode_success,
    find_labelled_success,
    validate_binary,
    validate_has_numbers,
)
from trialwise.trials.outliers import check_outliers, mask_negative_code
from trialwise.trials.participants import (
    combine_labels,
    validate_ids,
    validate_one_level_each,
    validate_unique_ids,
)
from trialwise.trials.repeats import validate_no_repeats
from trialwise.trials.spellings import Spellings, is_listed
from trialwise.trials.units import validate_units_by_cell, validate_units_by_trial
from trialwise.trials.where import Selection

Names = str | Sequence[str]


@dataclass(frozen=True)
class CheckedTrials:
    """The trials that an analysis can use.

    Attributes
    ----------
    table : DataFrame
        The named columns, as floats or categories, with one row for each included trial.
    participant : Series
        Each trial's participant, as a category.
    left_out : dict of str to int
        The number of excluded trials for each reason.
    notes : tuple of str
        Findings to show with the result, such as merged spellings.
    id_columns : tuple of str
        The columns that identify a participant.
    success : str or None
        The label that was coded as 1, if a binary outcome was given as labels.
    """

    table: pd.DataFrame
    participant: pd.Series
    left_out: dict[str, int]
    notes: tuple[str, ...] = ()
    id_columns: tuple[str, ...] = ()
    success: str | None = None


def check_trials(
    data: pd.DataFrame,
    *,
    participant: Names,
    numeric: Sequence[str] = (),
    positive: Sequence[str] = (),
    times: Sequence[str] = (),
    binary: Sequence[str] = (),
    success: object = None,
    labels: Sequence[str] = (),
    items: Sequence[str] = (),
    predictors: Sequence[str] = (),
    contaminants: bool = False,
    where: str | None = None,
    same_people: Names = (),
    as_is: Names = (),
    ignore_case: Names = (),
) -> CheckedTrials:
    """Select, convert and validate the named columns, without modifying `data`.

    Parameters
    ----------
    data : DataFrame
        One row for each trial.
    participant : str or sequence of str
        The columns that identify a participant.
    numeric, positive, times, binary : sequence of str
        The measures, which become floats: any numbers, numbers whose logs will be analysed,
        response times, and an outcome that is 0 or 1.
    success : object, optional
        The label of the `binary` outcome to code as 1. Every other label is coded as 0.
    labels, items : sequence of str
        Columns that become categories: conditions, and the columns that identify an item.
    predictors : sequence of str
        Columns that become floats if they contain numbers, and categories otherwise.
    contaminants : bool
        Whether the model of the `times` includes contaminants, which absorb a few outliers.
    where : str, optional
        The condition that selects trials.
    same_people : str or sequence of str
        Columns across whose levels an id denotes one participant.
    as_is : str or sequence of str
        Columns in which every spelling is a distinct label and every number is valid.
    ignore_case : str or sequence of str
        Columns in which labels that differ only in letter case are merged.

    Returns
    -------
    CheckedTrials
        The included trials. An excluded trial is counted under the first reason that applies.

    Examples
    --------
    >>> import pandas as pd
    >>> from trialwise.trials import check_trials
    >>> data = pd.DataFrame({"id": [1, 1, 2, 2], "rt": [0.5, None, 0.6, -1]})
    >>> check_trials(data, participant="id", times=["rt"]).left_out
    {'missing rt': 1, 'rt of zero or less': 1}
    """
    if not isinstance(data, pd.DataFrame):
        raise InputError("The data must be a DataFrame. Read a file with trialwise.read_trials.")
    if data.empty:
        raise InputError("The data have no trials.")
    validate_size(rows=len(data))
    ids, same_people, as_is, ignore_case = map(
        list_names, (participant, same_people, as_is, ignore_case)
    )
    logged = [*positive, *times]
    measures, labels = [*numeric, *logged, *binary], [*labels, *items]
    _validate_roles(ids, measures, labels, items, predictors)
    data = reset_named_index(data)
    for name in [*same_people, *as_is, *ignore_case]:
        find_column(data, name)  # rejects a misspelt name
    raw_columns = {
        name: find_column(data, name) for name in [*ids, *labels, *measures, *predictors]
    }
    if binary and success is None:
        success = find_labelled_success(data, raw_columns[binary[0]])
    labelled_outcomes = binary if success is not None else []

    spellings, counter = Spellings(as_is, ignore_case), _ExclusionCounter(len(data))
    selection = Selection(data, where, spellings)
    counter.exclude(selection.is_false, "not selected by where")
    counter.exclude(selection.is_unknown, "missing a value that where needs")
    columns: dict[str, pd.Series] = {}
    for name, column in raw_columns.items():
        is_label = name in [*ids, *labels, *labelled_outcomes]
        if is_label or not (name in measures or _is_covariate(column, counter.is_included)):
            columns[name] = _convert_labels(column, counter, spellings, is_id=name in ids)
            continue
        validate_has_numbers(data, column, counter.is_included, is_binary=name in binary)
        columns[name] = _convert_numbers(column, counter, where)
        values = columns[name].to_numpy()
        if name in logged:
            counter.exclude(values <= 0, f"{name} of zero or less")
        elif name in numeric and not is_listed(name, as_is):
            is_code = mask_negative_code(values, counter.is_included)
            counter.exclude(is_code, f"{name} of zero or less")
    included = {name: counter.select(column) for name, column in columns.items()}
    table = pd.DataFrame(included, copy=False)

    factors = [name for name in included if included[name].dtype == "category"]
    for name in factors:
        spellings.validate_distinct(included[name].dtype.categories.tolist(), name)
        if name in ids and not is_listed(name, as_is):
            validate_ids(included[name], data.columns, where, as_is)
    participants = combine_labels({name: included[name] for name in ids})
    conditions = [name for name in factors if name not in [*ids, *items, *binary]]
    notes = [*spellings.notes.values()]
    notes += _describe_missing_levels(columns, conditions, measures, selection, as_is)

    # Items would leave too few trials in a cell to show its unit.
    groupings = [
        columns[x]
        for x in factors
        if x in ids or len(included[x].dtype.categories) <= MAX_CONDITIONS
    ]
    groupings += [convert_to_labels(data[x]) for x in FILE_COLUMNS if list(data).count(x) == 1]
    for name in included:
        if name in factors or is_listed(name, as_is):
            continue
        if name in measures and name not in binary:  # first, as repeats make values look like codes
            validate_no_repeats(table, data, name, participants, ids, where=where, as_is=as_is)
        if name in measures:
            # A cutoff such as "rt < 3" would hide the trials in the other unit.
            untrimmed = columns[name].where(selection.select_ignoring(name))
            validate_units_by_cell(untrimmed, groupings, name in times, as_is)
            validate_units_by_trial(included[name], where, as_is)
        notes += check_outliers(
            included[name],
            [participants, *(included[factor] for factor in factors)],
            log=name in logged,
            is_measure=name in measures,
            has_contaminants=contaminants and name in times,
            where=where,
            as_is=as_is,
        )
        if name not in measures:
            _validate_not_level_codes(included[name], as_is)
    success_level = None
    for name in binary:
        if success is not None:
            table[name], success_level, failure_notes = encode_success(table[name], success)
            notes += failure_notes
        validate_binary(table[name])

    exempt = [*ids, *measures, *same_people, *(FILE_COLUMNS if ids == ["sub"] else [])]
    other_columns = [table[name] for name in dict.fromkeys(labels) if not is_listed(name, exempt)]
    for name, column in data.items():
        if not is_listed(name, [*exempt, *labels]):
            other_columns.append(column[counter.is_included] if counter.counts else column)
    validate_unique_ids(participants, other_columns, labels, ids, same_people)
    return CheckedTrials(
        table.reset_index(drop=True),
        participants.reset_index(drop=True),
        counter.counts,
        tuple(notes),
        tuple(ids),
        success_level,
    )


def validate_between(checked: CheckedTrials, column: str) -> None:
    """Raise an `InputError` if some participant has more than one level of `column`."""
    validate_one_level_each(checked.participant, checked.table[column], checked.id_columns)


def list_names(names: Names | None) -> list[str]:
    """Convert one name, several names or None to a list without duplicates."""
    return [] if names is None else list(dict.fromkeys(np.atleast_1d(names).tolist()))


class _ExclusionCounter:
    """The mask of included trials, and the number excluded for each reason."""

    def __init__(self, trial_count: int) -> None:
        self.is_included = np.ones(trial_count, bool)
        self.counts: dict[str, int] = {}

    def exclude(self, mask: np.ndarray, reason: str) -> None:
        if count := np.count_nonzero(mask & self.is_included):
            self.counts[reason] = int(count)
            self.is_included &= ~mask
        if not self.is_included.any():
            reasons = "; ".join(f"{reason}: {count}" for reason, count in self.counts.items())
            raise InputError(f"No trials are left to analyse ({reasons}).")

    def select(self, column: pd.Series) -> pd.Series:
        """Return the included cells, without unused categories."""
        if not self.counts:
            return column
        included = column[self.is_included]
        if included.dtype != "category":
            return included
        counts = np.bincount(included.array.codes, minlength=len(included.cat.categories))
        return included if counts.all() else included.cat.remove_unused_categories()  # a slow call


def _validate_roles(
    ids: Sequence[str],
    measures: Sequence[str],
    labels: Sequence[str],
    items: Sequence[str],
    predictors: Sequence[str],
) -> None:
    if not ids or not all(isinstance(name, str) for name in [*ids, *measures, *labels]):
        raise InputError("Name at least one participant column, and give every name as a string.")
    if conflicts := set(measures) & {*ids, *labels}:
        raise InputError(f"Column {format_names(conflicts)} cannot be both a measure and a label.")
    if conflicts := set(measures) & set(predictors):
        raise InputError(f"The formula cannot use {format_names(conflicts)}: it is the measure.")
    # Items that are numbered within a condition are named by both columns.
    if items and set(items) <= set(predictors):
        raise InputError(f"The formula cannot use {format_names(items)}: it is the item.")


def _convert_numbers(column: pd.Series, counter: _ExclusionCounter, where: str | None) -> pd.Series:
    numbers, is_text = read_numbers(column)
    validate_no_text(column, is_text & counter.is_included, where)
    counter.exclude(np.isnan(numbers), f"missing {column.name}")
    counter.exclude(np.isinf(numbers), f"infinite {column.name}")
    return pd.Series(numbers, name=column.name)


def _convert_labels(
    column: pd.Series, counter: _ExclusionCounter, spellings: Spellings, is_id: bool
) -> pd.Series:
    labels = spellings.convert_column(column)
    if is_id and "None" in labels.cat.categories:  # as PsychoPy writes an empty field
        labels = labels.cat.remove_categories("None")
    counter.exclude(labels.array.codes < 0, f"missing {column.name}")
    return labels


def _is_covariate(column: pd.Series, is_included: np.ndarray) -> bool:
    if column.dtype == "category" or pd.api.types.is_bool_dtype(column):
        return False
    numbers, is_text = read_numbers(column)
    if not (is_text & is_included).any():
        return True
    # Many numbers beside a few words are a covariate with typing errors, and not a factor.
    number_count = pd.Series(numbers[is_included]).nunique()
    return number_count > 10 and number_count > 4 * column[is_text & is_included].nunique()


def _validate_not_level_codes(column: pd.Series, as_is: Sequence[str]) -> None:
    """Reject a predictor of three or four consecutive integers, which may be a factor's codes."""
    values = np.sort(column.unique())
    if len(values) in (3, 4) and values[0] % 1 == 0 and (np.diff(values) == 1).all():
        name = str(column.name)
        quoted_name = name if name.replace(".", "_").isidentifier() else f"`{name}`"
        raise InputError(
            f"Column {name!r} has the values {', '.join(f'{value:g}' for value in values)}, so it "
            f"could be a factor or a covariate. For a factor with {len(values)} levels, write "
            f"C({quoted_name}) in the formula. For one linear slope, give "
            f"{format_option('as_is', [*as_is, name])}."
        )


def _describe_missing_levels(
    columns: Mapping[str, pd.Series],
    conditions: Sequence[str],
    measures: Sequence[str],
    selection: Selection,
    as_is: Sequence[str],
) -> Iterator[str]:
    """Yield a note for each condition that is missing as often as a level named NA would be."""
    is_measured = ~(selection.is_false | selection.is_unknown)
    for name in measures:
        is_measured &= columns[name].notna().to_numpy()
    for name in conditions:
        if not columns[name].hasnans:
            continue
        missing_count, *level_counts = np.bincount(columns[name].array.codes[is_measured] + 1)
        if len(level_counts) <= MAX_CONDITIONS and missing_count > np.mean(level_counts) / 2:
            yield (
                f"Column {name!r} is missing in {missing_count} trials, about as many as a level "
                "has. If a label such as NA is a level, read the file and analyse it with "
                f"{format_option('as_is', list_names([*as_is, name]))}."
            )
