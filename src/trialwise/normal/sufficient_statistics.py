"""Reduce trials to each participant's sufficient statistics under the normal model."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from trialwise.errors import ALREADY_AVERAGED, InputError
from trialwise.normal.priors import PAPER, Priors

_RELATIVE_TOLERANCE = 1e-14  # values that differ by less are equal up to floating-point error
_MIN_TIE_PROBABILITY = 1e-4  # rounding does not explain a less likely tie


@dataclass(frozen=True, eq=False)
class Summaries:
    """Sufficient statistics, with one entry for each participant.

    Attributes
    ----------
    estimate : numpy.ndarray
        The mean or, in a paired design, the second condition's mean minus the first's.
    variance_factor : numpy.ndarray
        The sampling variance of `estimate`, divided by the participant's residual variance.
    sum_of_squares, df : numpy.ndarray
        Of the trials about their condition's mean.
    trials : numpy.ndarray
        The number of trials.
    group : numpy.ndarray
        0 or 1. If all are 0, the estimates are tested against zero.
    labels : numpy.ndarray
        The participants' ids, sorted.
    is_tied : numpy.ndarray
        Whether all repeated trials have identical values.
    overall_mean : numpy.ndarray
        The mean of the condition means.

    Examples
    --------
    >>> from trialwise.normal import summarize
    >>> summaries = summarize([1, 3, 4, 8], ["a", "a", "b", "b"])
    >>> summaries.sum_of_squares, summaries.df
    (array([2., 8.]), array([1, 1]))
    """

    estimate: np.ndarray
    variance_factor: np.ndarray
    sum_of_squares: np.ndarray
    df: np.ndarray
    trials: np.ndarray
    group: np.ndarray
    labels: np.ndarray
    is_tied: np.ndarray
    overall_mean: np.ndarray

    @cached_property
    def membership(self) -> np.ndarray:
        """Indicators of shape groups × participants, for sums within groups."""
        return (np.arange(self.group.max() + 1)[:, None] == self.group).astype(float)

    @cached_property
    def group_sizes(self) -> np.ndarray:
        return np.bincount(self.group)

    @cached_property
    def group_means(self) -> np.ndarray:
        return self.membership @ self.estimate / self.group_sizes

    @cached_property
    def participant_sum_of_squares(self) -> float:
        """Of the estimates about their group's mean."""
        return float(((self.estimate - self.group_means[self.group]) ** 2).sum())

    @property
    def pooled_variance(self) -> float:
        """Of trials within participants; 0 if no participant has repeated trials."""
        return float(self.sum_of_squares.sum() / max(self.df.sum(), 1))

    @cached_property
    def min_sampling_variance(self) -> float:
        """The smallest squared standard error of an estimate, from that participant's trials."""
        variances = self.variance_factor * self.sum_of_squares / np.maximum(self.df, 1)
        return float(variances[self.df > 0].min())

    @cached_property
    def outlier_sum_of_squares(self) -> np.ndarray:
        """What an estimate's distance from its group, if extreme, would add to `sum_of_squares`."""
        medians = [median(self.estimate[members > 0].tolist()) for members in self.membership]
        squared_distances = (self.estimate - np.array(medians)[self.group]) ** 2
        # The threshold grows as √df, like the SD of a sum of squares.
        threshold = median(squared_distances.tolist()) * np.sqrt(30 * np.maximum(self.df, 30))
        return np.maximum(squared_distances - threshold, 0) / self.variance_factor

    def validate(self, require_trials: bool = True) -> None:
        """Raise InputError unless a test is possible; `require_trials` for a hierarchical one."""
        if (size := self.group_sizes.min()) < 2:
            raise InputError(f"The test needs at least two participants in each group; got {size}.")
        if require_trials and not (self.df > 0)[~self.is_tied].any():
            raise InputError(ALREADY_AVERAGED)
        pooled_sd = math.sqrt(self.participant_sum_of_squares / self.estimate.size)
        if not pooled_sd > 10 * _RELATIVE_TOLERANCE * np.abs(self.group_means).max():
            raise InputError("The participants' means do not vary at all, so no test applies.")


def summarize(
    values: ArrayLike,
    participant: ArrayLike,
    *,
    group: ArrayLike | None = None,
    condition: ArrayLike | None = None,
    log: bool = False,
) -> Summaries:
    """Reduce trials to each participant's sufficient statistics.

    Parameters
    ----------
    values, participant : array_like
        The measure and the participant's id, for each trial.
    group, condition : array_like, optional
        For each trial, one of two labels that vary between participants (`group`) or within them
        (`condition`). The levels are sorted, unless they are a Categorical's.
    log : bool
        Whether to analyse the natural log of `values`.

    Returns
    -------
    Summaries

    Examples
    --------
    >>> from trialwise.normal import summarize
    >>> summarize([1, 3, 4, 8], ["a", "a", "b", "b"]).estimate
    array([2., 6.])
    """
    responses = np.asarray(values, dtype=float)
    model_values = np.log(responses) if log else responses
    participant_index, labels = _encode_labels(participant)
    if not np.isfinite(model_values).all() or participant_index.min(initial=0) < 0:
        raise InputError("Every trial needs a finite value and a participant.")

    cell_index = participant_index = participant_index.astype(np.intp)
    shape = len(labels), 1 if condition is None else 2
    if condition is not None:
        cell_index = 2 * participant_index + encode_two_levels(condition)
    counts = np.bincount(cell_index, minlength=math.prod(shape)).reshape(shape)
    if not counts.all():
        raise InputError("In a paired design, every participant needs trials in both conditions.")
    means, squares = _compute_cell_moments(cell_index, model_values, counts.ravel())
    means = means.reshape(shape)
    sum_of_squares, df = squares.reshape(shape).sum(axis=1), (counts - 1).sum(axis=1)

    is_tied = (df > 0) & (sum_of_squares <= df * (_RELATIVE_TOLERANCE * np.abs(means).max()) ** 2)
    if is_tied.any():
        step = _estimate_rounding_step(responses) / (np.exp(means.mean(axis=1)) if log else 1)
        sum_of_squares, df = _correct_ties(sum_of_squares, df, is_tied, step)

    participant_group = np.zeros(len(labels), dtype=np.int8)
    if group is not None:
        trial_group = encode_two_levels(group)
        participant_group[participant_index] = trial_group
        if (participant_group[participant_index] != trial_group).any():
            raise InputError("Each participant must belong to one group only.")
    return Summaries(
        estimate=means[:, 0] if condition is None else means[:, 1] - means[:, 0],
        variance_factor=(1 / counts).sum(axis=1),
        sum_of_squares=sum_of_squares,
        df=df,
        trials=counts.sum(axis=1),
        group=participant_group.astype(int),
        labels=labels,
        is_tied=is_tied,
        overall_mean=means.mean(axis=1),
    )


def _compute_cell_moments(
    cell_index: np.ndarray, values: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's mean and sum of squares. A shift by one of its values keeps ties exact."""
    shifts = np.empty(len(counts))
    shifts[cell_index] = values
    deviations = values - shifts[cell_index]
    offsets = np.bincount(cell_index, deviations) / counts
    deviations -= offsets[cell_index]
    return shifts + offsets, np.bincount(cell_index, np.square(deviations, out=deviations))


def encode_two_levels(labels: ArrayLike) -> np.ndarray:
    """Code `labels` as 0 and 1, in sorted order or in a Categorical's order."""
    codes, levels = _encode_labels(labels)
    if len(levels) != 2 or (codes < 0).any():
        raise InputError(f"A comparison needs two levels and no missing label; got {len(levels)}.")
    return codes


def _encode_labels(labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Each label's index among the observed levels (−1 if it is missing), and those levels."""
    categorical = pd.Categorical(labels)
    is_used = np.zeros(len(categorical.categories) + 1, bool)  # the last is for the code -1
    is_used[categorical.codes] = True
    if not is_used[:-1].all():  # testing is much faster than removing
        categorical = categorical.remove_unused_categories()
    return categorical.codes, np.asarray(categorical.categories)


def _correct_ties(
    sum_of_squares: np.ndarray, df: np.ndarray, is_tied: np.ndarray, step: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Replace sums of squares of zero, which would make the posterior improper.

    A tie that rounding to `step` can explain gets the variance of rounding error, up to what a
    difference of one step would give. Any other tie, such as a run of timeouts, gets no degrees of
    freedom: a few participants with σ near zero would otherwise determine τ and the effect.
    """
    pooled_sd = np.sqrt(sum_of_squares[~is_tied].sum() / max(df[~is_tied].sum(), 1))
    # The probability of a tie is roughly (step / SD) ** df.
    is_artifact = is_tied & (step < pooled_sd * _MIN_TIE_PROBABILITY ** (1 / np.maximum(df, 1)))
    df = np.where(is_artifact, 0, df)
    return np.where(is_tied, np.minimum(df / 12, 0.5) * step**2, sum_of_squares), df


def _estimate_rounding_step(values: np.ndarray) -> float:
    """The smallest difference between `values` that exceeds floating-point error."""
    differences = np.diff(np.sort(values))
    differences = differences[differences > _RELATIVE_TOLERANCE * np.abs(values).max()]
    if not differences.size:
        raise InputError("All values are identical, so there is nothing to test.")
    return float(differences.min())


def stan_data(
    values: ArrayLike,
    participant: ArrayLike,
    group: ArrayLike | None = None,
    priors: Priors = PAPER,
) -> dict[str, Any]:
    """Build the data of the three ``normal_*`` Stan programs.

    Parameters
    ----------
    values, participant, group : array_like
        As in `summarize`. Without `group`, δ keeps its prior.
    priors : Priors
        Of the paper's form: a normal prior on δ, half-normal SDs, and every field set.

    Returns
    -------
    dict
        The ``data`` argument of `trialwise.sampling.sample`.

    Examples
    --------
    >>> from trialwise.normal import stan_data
    >>> stan_data([6.1, 6.3, 6.4, 6.8], ["a", "a", "b", "b"])["n_participants"]
    2
    """
    is_bounded = priors.tau_max and priors.lambda_max
    if not (priors.mu and is_bounded and priors.delta_family == "normal" and priors.sd_shape == 1):
        raise InputError(
            "priors must have delta_family='normal', sd_shape=1, and mu, tau_max and lambda_max "
            f"set; got {priors!r}."
        )
    summaries = summarize(values, participant, group=group)
    return {
        "n_trials": int(summaries.trials.sum()),
        "n_participants": len(summaries.labels),
        "y": np.asarray(values, dtype=float),
        "participant": _encode_labels(participant)[0].astype(int) + 1,
        "group": summaries.group,
        "trials": summaries.trials,
        "y_mean": summaries.estimate,
        "sum_of_squares": summaries.sum_of_squares,
        "mu_mean": priors.mu[0],
        "mu_sd": priors.mu[1],
        "delta_scale": priors.delta_scale,
        "tau_max": priors.tau_max,
        "lambda_max": priors.lambda_max,
    }
