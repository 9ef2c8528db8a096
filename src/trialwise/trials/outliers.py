"""Detect missing-value codes and outliers from a column's values, never from its name."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from trialwise.errors import InputError, format_names, format_option, format_where, quote_column
from trialwise.trials.columns import MAX_SCALE_POINTS
from trialwise.trials.units import MIN_UNIT_RATIO

# Values that are codes even when they occur once. Some programs store them in single precision.
_CONVENTIONAL_CODES = np.array([0, -0.001, -1, -9, -99, -999, -9999, -1000], np.float32)
# The codes of questionnaires and survey programs: -9, -77, -98, 99, 888, 998, 9999 and so on.
_SURVEY_CODE = re.compile(r"-9|99|-([6-9])\1+|([6-9])\2{2,}|(-9|99)9*[78]")
_MIN_CODE_COUNT = 3  # a measure's minimum or maximum is seldom tied this often by chance
# A gap this many times the range of the inliers is in under 1 in 1,000 simulated samples of
# ex-Gaussian response times, or of log-normal ones whose logs have an SD of 0.6.
_MIN_GAP_RATIO = 5
_MIN_Z_SCORE = 7  # more extreme than any of a billion normal values
_MIN_VARIANCE_RATIO = 1.2  # outliers that inflate the variance less are not influential
_MAX_CONTAMINANT_PROPORTION = 0.01  # a model with contaminants absorbs this many
_MIN_LEVEL_PROPORTION = 0.2  # a larger proportion of the trials may be a condition or a group


def mask_negative_code(values: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
    """Mark the selected cells that hold one negative code in an otherwise positive measure."""
    is_nonpositive = (values <= 0) & is_selected
    if is_nonpositive.any() and values[is_nonpositive].min() == values[is_nonpositive].max() < 0:
        distinct, counts = np.unique(values[is_selected], return_counts=True)
        # Among integers near zero, -1 may be the lowest score.
        may_be_score = (distinct % 1 == 0).all() and np.ptp(distinct[:2]) < 100
        is_continuous = len(distinct) > MAX_SCALE_POINTS
        if is_continuous and not may_be_score and _is_minimum_a_code(distinct, counts):
            return is_nonpositive
    return np.zeros_like(is_nonpositive)


def check_outliers(
    column: pd.Series,
    groupings: Sequence[pd.Series],
    *,
    log: bool,
    is_measure: bool,
    has_contaminants: bool,
    where: str | None,
    as_is: Sequence[str],
) -> list[str]:
    """Reject missing-value codes and influential outliers. Return a note on other outliers."""
    values = column.to_numpy()
    distinct, counts = np.unique(values, return_counts=True)
    valid = _trim_codes(distinct, counts, is_measure)
    has_codes = len(distinct[valid]) < len(distinct)
    min_proportion = 0.5 if is_measure else 1 - _MIN_LEVEL_PROPORTION
    inliers = _find_inliers(distinct[valid], counts[valid], min_proportion)
    if log:  # a value near zero is extreme on the log scale
        lower_half = inliers[: len(inliers) // 2 + 1]
        gap_indices = np.flatnonzero(lower_half[1:] > MIN_UNIT_RATIO * lower_half[:-1])
        inliers = inliers[max(gap_indices + 1, default=0) :]
    if len(inliers) == len(distinct):
        return []
    is_outlier = (values < inliers[0]) | (values > inliers[-1])
    below, above = distinct[distinct < inliers[0]], distinct[distinct > inliers[-1]]
    finding = (
        f"Column {column.name!r} ranges from {inliers[0]:g} to {inliers[-1]:g}, except for "
        f"{format_names((f'{x:g}' for x in [*below, *above[::-1]]), 5)} in {is_outlier.sum()} of "
        f"{len(values)} trials (first in data row {column.index[is_outlier.argmax()] + 1})."
    )
    is_absorbed = has_contaminants and is_outlier.mean() < _MAX_CONTAMINANT_PROPORTION
    is_influential = _is_influential(np.log(values) if log else values, is_outlier)
    is_effect = is_outlier.mean() > _MIN_LEVEL_PROPORTION and any(
        _covers_whole_levels(is_outlier, grouping) for grouping in groupings
    )
    if not has_codes and (is_absorbed or is_effect or not is_influential):
        return [finding]
    name = quote_column(column.name)
    bounds = [f"{name} > {_format_exactly(value)}" for value in below[-1:]]
    bounds += [f"{name} < {_format_exactly(value)}" for value in above[:1]]
    raise InputError(
        f"{finding} These outliers look like missing-value codes or typing errors, and could "
        f"determine the result. Exclude them with {format_where(where, ' and '.join(bounds))}. If "
        f"they are valid, keep them with {format_option('as_is', [*as_is, column.name])}."
    )


def _is_influential(values: np.ndarray, is_outlier: np.ndarray) -> bool:
    """Whether the outliers are extreme on the model scale too, and inflate the variance."""
    inliers = values[~is_outlier]
    max_deviation = np.abs(values[is_outlier] - inliers.mean()).max()
    is_extreme = max_deviation > _MIN_Z_SCORE * inliers.std()
    return is_extreme and values.var() > _MIN_VARIANCE_RATIO * inliers.var()


def _format_exactly(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _trim_codes(distinct: np.ndarray, counts: np.ndarray, is_measure: bool) -> slice:
    """Return the slice of the sorted values that remains without the codes at both ends."""
    start, stop = 0, len(distinct)
    while stop - start > 2:
        values, value_counts = distinct[start:stop], counts[start:stop]
        if is_measure:
            ends_with_code = value_counts[-1] >= _MIN_CODE_COUNT and _is_isolated(values[::-1])
            starts_with_code = _is_minimum_a_code(values, value_counts)
        else:
            ends_with_code = _is_covariate_code(values[::-1], value_counts[::-1])
            starts_with_code = _is_covariate_code(values, value_counts)
        if ends_with_code:
            stop -= 1
        elif starts_with_code:
            start += 1
        else:
            break
    return slice(start, stop)


def _is_minimum_a_code(distinct: np.ndarray, counts: np.ndarray) -> bool:
    minimum, is_repeated = distinct[0], counts[0] >= _MIN_CODE_COUNT
    if minimum > max(0, distinct[1] / 10):
        return False  # fast guesses, which a low-resolution clock can give the same time
    is_conventional = np.float32(np.clip(minimum, -1e9, 1)) in _CONVENTIONAL_CODES
    is_single_zero = minimum == 0 and not is_repeated  # often valid, so it needs a wider gap
    if (is_repeated or is_conventional) and _is_isolated(distinct, 2 if is_single_zero else 1):
        return True
    # Without a gap, only the sign identifies a code: among times, or beside 0 and 1.
    is_like_times = distinct[1] > 0 and len(distinct) > MAX_SCALE_POINTS
    is_like_accuracy = np.array_equal(distinct[1:], [0, 1])
    return minimum < 0 and ((is_repeated and is_like_times) or is_like_accuracy)


def _is_covariate_code(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the first of a covariate's sorted values is a code.

    A covariate's values repeat by design, so the evidence is a conventional value and not a tie.
    """
    extreme, others = distinct[0], distinct[1:]
    is_rare = counts[0] < _MIN_LEVEL_PROPORTION / 2 * counts.sum()
    if _SURVEY_CODE.fullmatch(f"{extreme:g}") and (is_rare or extreme != -9):
        is_only_negative = extreme < 0 <= others.min() and len(others) > 10
        # Two codes such as -99 and -98 are isolated together.
        has_neighbor = len(others) > 2 and bool(_SURVEY_CODE.fullmatch(f"{others[0]:g}"))
        return is_only_negative or _is_isolated(distinct) or (has_neighbor and _is_isolated(others))
    min_gap_ratio = 0 if extreme < 0 < others.min() else 2  # the sign is evidence too
    is_distant = extreme < 0 or abs(extreme - others[0]) > np.ptp(others) / 4
    is_candidate = extreme in (-1, 0, 9) and is_rare and is_distant
    return is_candidate and _is_isolated(distinct, min_gap_ratio)


def _is_isolated(distinct: np.ndarray, factor: float = 1) -> bool:
    """Whether the gap after the first value is `factor` times the range of the next ten."""
    gap, *steps = np.abs(np.diff(distinct[:11]))
    return gap >= factor * sum(steps) and gap > 2.5 * np.median(steps)


def _find_inliers(distinct: np.ndarray, counts: np.ndarray, min_proportion: float) -> np.ndarray:
    """Return the narrowest range of values that has most trials and a wide gap to the others."""
    gaps, total_count = np.diff(distinct), counts.sum()
    inliers, start, stop, trial_count = distinct, 0, len(distinct), total_count
    for _ in range(10):  # split at the widest gap, and keep the side with more trials
        if stop - start <= 2:
            break
        split = start + 1 + int(gaps[start : stop - 1].argmax())
        lower_count = counts[start:split].sum()
        if 2 * lower_count >= trial_count:
            stop, trial_count = split, lower_count
        else:
            start, trial_count = split, trial_count - lower_count
        # The range of ten values or fewer underestimates the distribution's.
        has_enough_trials = trial_count > max(min_proportion * total_count, 10)
        if not has_enough_trials or stop - start < 2:
            break
        if gaps[split - 1] > _MIN_GAP_RATIO * (distinct[stop - 1] - distinct[start]):
            inliers = distinct[start:stop]
    return inliers


def _covers_whole_levels(is_outlier: np.ndarray, grouping: pd.Series) -> bool:
    """Whether the outliers are all the trials of some participants or conditions."""
    codes = grouping.array.codes
    levels = np.unique(codes[is_outlier])
    return is_outlier.sum() > len(levels) and not np.isin(codes[~is_outlier], levels).any()
