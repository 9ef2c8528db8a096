"""Decide which spellings are one label, and which denote a missing value."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pandas as pd

from trialwise.errors import InputError, format_names, format_option
from trialwise.trials.columns import (
    MAX_CONDITIONS,
    convert_and_count_labels,
    find_missing_labels,
    fold_label,
    recode_labels,
)

_MAX_TYPO_PROPORTION = 0.05  # of a label's trials; a rarer spelling is a typing error


@dataclass
class Spellings:
    """The columns named in `as_is` and `ignore_case`, and a note for each merged column."""

    as_is: Sequence[str] = ()
    ignore_case: Sequence[str] = ()
    notes: dict[str, str] = field(default_factory=dict)

    def convert_column(self, column: pd.Series) -> pd.Series:
        """Convert the cells to categories, merging variant spellings into the most frequent."""
        labels, trial_counts = convert_and_count_labels(column)
        if is_listed(column.name, self.as_is) or pd.api.types.is_integer_dtype(column.dtype):
            return labels
        levels, codes = labels.cat.categories.tolist(), labels.array.codes
        missing = find_missing_labels(trial_counts)
        valid_levels = [level for level in levels if level not in missing]
        replacements = {}
        for variants in _group_variants(valid_levels):
            canonical = max(sorted(variants), key=trial_counts.__getitem__)
            total_count = sum(trial_counts[variant] for variant in variants)
            for variant in variants:
                if variant != canonical and (
                    is_listed(column.name, self.ignore_case)
                    or trial_counts[variant] <= _MAX_TYPO_PROPORTION * total_count
                    or _is_same_word(variant, canonical, len(valid_levels))
                ):
                    replacements[variant] = canonical
        if replacements:
            self.notes[fold_label(column.name)] = (
                f"In column {column.name!r}, {format_names(replacements, 5)} counted as "
                f"{format_names(replacements.values(), 5)}. If they are distinct, give "
                f"{format_option('as_is', [*self.as_is, column.name])}."
            )
        elif not missing:
            return labels
        merged_labels = [replacements.get(level, level) for level in levels]
        merged_levels = [level for level in valid_levels if level not in replacements]
        categories = recode_labels(codes, merged_labels, merged_levels)
        return pd.Series(categories, column.index, name=column.name, copy=False)

    def validate_distinct(self, levels: Sequence[str], column: str) -> None:
        """Reject levels that may or may not be one label, unless `as_is` names the column."""
        if (groups := _group_variants(levels)) and not is_listed(column, self.as_is):
            examples = "; ".join(format_names(variants) for variants in groups[:3])
            raise InputError(
                f"Column {column!r} has labels that differ only in letter case or a full stop: "
                f"{examples}. If they are distinct, give "
                f"{format_option('as_is', [*self.as_is, column])}. If they are the same, give "
                f"{format_option('ignore_case', [*self.ignore_case, column])}."
            )


def is_listed(column: object, names: Iterable[object]) -> bool:
    """Return whether one of `names` is a spelling of this column's name."""
    return any(fold_label(column) == fold_label(name) for name in names)


def _group_variants(levels: Sequence[str]) -> list[list[str]]:
    """Return the sets of two or more levels that have the same comparison key."""
    keys = list(map(fold_label, levels))
    if len(set(keys)) == len(keys):  # fast path
        return []
    variants_by_key = defaultdict(list)
    for key, level in zip(keys, levels, strict=True):
        variants_by_key[key].append(level)
    return [variants for variants in variants_by_key.values() if len(variants) > 1]


def _is_same_word(first: str, second: str, level_count: int) -> bool:
    """True of "Easy" and "EASY" among conditions, and of numbered codes such as "P01" and "p01".

    Case distinguishes short codes (the sounds "ts" and "tS") and items ("May" and "may").
    """
    has_regular_case = all(
        label in (label.lower(), label.upper(), label.capitalize(), label.title())
        for label in (first, second)
    )
    is_numbered = any(character.isdigit() for character in first)
    is_word = len(fold_label(first)) > 2 or fold_label(first) in ("go", "no")
    return has_regular_case and (is_numbered or (is_word and level_count <= MAX_CONDITIONS))
