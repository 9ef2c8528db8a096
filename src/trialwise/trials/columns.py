"""Find a column by name, and convert its cells to labels."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from natsort import natsorted

from trialwise.errors import InputError, format_names, suggest_name

# How R, NumPy, SPSS, SQL, Excel and PsychoPy write a missing value. Lower-case "none" and "null"
# are omitted, because they are common names for a condition.
MISSING_LABELS = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "#NULL!", "[]"}
# The column of file names takes the first of these names that the data do not use.
FILE_COLUMNS = ("file", "source_file")
CODE_SUFFIX = "_code"  # of the column with the numbers behind SPSS or Stata value labels
MAX_CONDITIONS = 20  # a column with more labels identifies items or participants
MAX_SCALE_POINTS = 20  # a measure with more distinct values is not a rating scale

_INVISIBLE_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_INTEGER_AS_FLOAT = re.compile(r"(-?\d+)\.0+")


def reset_named_index(data: pd.DataFrame) -> pd.DataFrame:
    """Return the table with a range index, and with any named index levels as columns."""
    if names := [name for name in data.index.names if name is not None and name not in data]:
        data = data.reset_index(names)
    return data.reset_index(drop=True)


def find_column(data: pd.DataFrame, name: str) -> pd.Series:
    """Return the column with this name, or else the one that differs only in case or spaces."""
    indices = _find_matches(data.columns.tolist(), name)
    if not indices:
        raise InputError(
            f"There is no column {name!r}.{suggest_name(name, data.columns)} "
            f"The columns are {format_names(data.columns, 30)}."
        )
    if len(indices) > 1:
        raise InputError(f"{len(indices)} columns are named {name!r}. Rename all but one.")
    return data.iloc[:, indices[0]].rename(name)


def match_level(levels: Iterable[str], requested: object, column: str) -> str:
    """Find the level that a user named, regardless of case, spaces and number notation.

    Parameters
    ----------
    levels : iterable of str
        The column's levels.
    requested : object
        The level as the user wrote it.
    column : str
        The column's name, for the error message.

    Returns
    -------
    str
        The matching member of `levels`.

    Examples
    --------
    >>> from trialwise.trials import match_level
    >>> match_level(["False", "True"], 1.0, "correct")
    'True'
    """

    def parse_number(label: object) -> float:
        key = fold_label(label)
        return pd.to_numeric({"true": 1, "false": 0}.get(key, key), errors="coerce")

    levels = list(levels)
    indices = _find_matches(levels, normalize_label(requested))
    if not indices:
        number = parse_number(requested)
        indices = [index for index, level in enumerate(levels) if parse_number(level) == number]
    if len(indices) != 1:
        raise InputError(
            f"Column {column!r} has no level {str(requested)!r}.{suggest_name(requested, levels)} "
            f"Its levels are {format_names(levels)}."
        )
    return levels[indices[0]]


def _find_matches(names: list, requested: object) -> list[int]:
    if exact_indices := [index for index, name in enumerate(names) if name == requested]:
        return exact_indices
    key = fold_label(requested)
    return [index for index, name in enumerate(names) if fold_label(name) == key]


def normalize_label(value: object) -> str:
    """Return a label in NFC form, without invisible characters, and with 1.0 written as 1."""
    text = str(value)
    if text.isascii() and text.isalnum():  # fast path
        return text
    text = " ".join(_INVISIBLE_CHARACTER.sub("", unicodedata.normalize("NFC", text)).split())
    match = _INTEGER_AS_FLOAT.fullmatch(text)
    return match[1] if match else text


def fold_label(value: object) -> str:
    """Return a comparison key that ignores letter case and a final full stop."""
    text = str(value)
    if text.isascii() and text.isalnum():  # fast path
        return text.lower()
    key = unicodedata.normalize("NFKC", normalize_label(text)).casefold()
    return key[:-1] if key.endswith(".") and key[-2:-1].isalpha() else key


def convert_to_labels(column: pd.Series) -> pd.Series:
    """Convert the cells to normalized categories, with none unused.

    A Categorical keeps its order. Other levels are in natural order, so the result never depends
    on the order of rows.
    """
    return convert_and_count_labels(column)[0]


def convert_and_count_labels(column: pd.Series) -> tuple[pd.Series, dict[str, int]]:
    """As `convert_to_labels`, with each level's number of trials too."""
    if pd.api.types.is_integer_dtype(column.dtype):  # each value has one spelling
        codes, values = pd.factorize(column, sort=True)
        levels = list(map(str, values.tolist()))
        categories = pd.Categorical.from_codes(codes, levels, validate=False)
        trial_counts = dict(zip(levels, np.bincount(codes + 1)[1:].tolist(), strict=True))
        return pd.Series(categories, column.index, name=column.name, copy=False), trial_counts
    if is_categorical := isinstance(column.dtype, pd.CategoricalDtype):
        codes, values = column.array.codes, column.array.categories
    else:
        codes, values = pd.factorize(column)
    labels = [normalize_label(value) for value in values.tolist()]
    trial_counts = _count_labels(codes, labels)
    trial_counts.pop("", None)
    levels = list(trial_counts)
    if is_categorical and levels == values.tolist() and not column.array.ordered:
        return column, trial_counts
    if not is_categorical:
        numbered = [level for level in levels if level not in MISSING_LABELS]
        try:
            levels = sorted(sorted(numbered), key=float) + sorted(MISSING_LABELS & set(levels))
        except ValueError:
            levels = natsorted(sorted(levels), key=str.casefold)
    categories = recode_labels(codes, labels, levels)
    return pd.Series(categories, column.index, name=column.name, copy=False), trial_counts


def _count_labels(codes: np.ndarray, labels: list[str]) -> dict[str, int]:
    """Count the trials of each label that occurs. `codes` index `labels`, or are -1."""
    code_counts = np.bincount(np.add(codes, 1, dtype=np.intp), minlength=len(labels) + 1)[1:]
    trial_counts: dict[str, int] = {}
    for label, count in zip(labels, code_counts.tolist(), strict=True):
        if count:
            trial_counts[label] = trial_counts.get(label, 0) + count
    return trial_counts


def recode_labels(codes: np.ndarray, labels: list[str], levels: list[str]) -> pd.Categorical:
    """Convert indices into `labels` to categories. A label not in `levels` becomes missing."""
    level_indices = {level: index for index, level in enumerate(levels)}
    new_codes = [level_indices.get(label, -1) for label in labels] + [-1]  # last: for the code -1
    smallest_type = np.min_scalar_type(-len(levels) - 2)
    return pd.Categorical.from_codes(
        np.array(new_codes, smallest_type)[codes], levels, validate=False
    )


def find_missing_labels(trial_counts: Mapping[str, int]) -> set[str]:
    """Return the labels that denote a missing value, given each label's number of trials.

    Among items or participants, "NA", "nan" or "NULL" is a level if its trial count is typical.
    """
    missing = MISSING_LABELS.intersection(trial_counts)
    if missing and len(trial_counts) > MAX_CONDITIONS:
        median_count = np.median(list(trial_counts.values()))
        missing -= {
            label
            for label in missing
            if label.isalpha() and 2 / 3 < trial_counts[label] / median_count < 3 / 2
        }
    return missing
