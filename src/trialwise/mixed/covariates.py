"""Separate a trial-level covariate's slopes within and between participants."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from trialwise.design import Term, list_variables

#: Participants' means of a covariate differ by more than chance if their F test has a lower p.
SIGNIFICANCE_LEVEL = 0.01


def name_between_part(covariate: str) -> str:
    return f"{covariate} (between participants)"


def split_covariates(
    table: pd.DataFrame, participant: np.ndarray, terms: Sequence[Term]
) -> dict[str, np.ndarray]:
    """Each trial's participant mean, for the covariates whose means differ between participants.

    A single slope would be a weighted mean of the two, so a correlation between participants would
    appear as an effect within them.
    """
    participant_means = {}
    between_df = int(participant.max())
    within_df = len(participant) - between_df - 1
    for name in list_variables(terms):
        if table[name].dtype == "category" or not min(between_df, within_df):
            continue
        values = table[name].to_numpy()
        means = (np.bincount(participant, values) / np.bincount(participant))[participant]
        between_variance = ((means - values.mean()) ** 2).sum() / between_df
        within_variance = ((values - means) ** 2).sum() / within_df
        is_trial_level = within_variance > 1e-20 * between_variance
        if is_trial_level and (
            fdtrc(between_df, within_df, between_variance / within_variance) < SIGNIFICANCE_LEVEL
        ):
            participant_means[name] = means
    return participant_means
