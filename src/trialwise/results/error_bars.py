"""Within-participant error bars: Cousineau's normalization, with Morey's correction."""

import numpy as np
from scipy.special import stdtrit


def compute_within_margins(
    means: np.ndarray, participant_index: np.ndarray, cell_index: np.ndarray, within_cell_count: int
) -> np.ndarray:
    """Compute the half-width of each cell's 95% within-participant confidence interval.

    Each participant's own mean is subtracted from their k cells, and the variance that is left is
    multiplied by k / (k − 1). Participants who lack one of their cells are left out.

    Parameters
    ----------
    means, participant_index, cell_index : ndarray
        Participants' cell means, with each one's participant and cell.
    within_cell_count : int
        k, the number of cells of a complete participant.

    Returns
    -------
    ndarray
        For each cell up to the largest index. It is NaN where fewer than two participants are left.

    Examples
    --------
    >>> import numpy as np
    >>> from trialwise.results.error_bars import compute_within_margins
    >>> participant, cell = np.indices((3, 2)).reshape(2, -1)
    >>> compute_within_margins(np.array([0, 1, 10, 12, 20, 23]), participant, cell, 2).round(2)
    array([1.76, 1.76])
    """
    is_complete = np.bincount(participant_index)[participant_index] == within_cell_count
    participant_means = np.bincount(participant_index, means) / within_cell_count
    deviations = (means - participant_means[participant_index]) * is_complete
    counts = np.bincount(cell_index, is_complete)
    counts[counts < 2] = np.nan
    deviations -= (np.bincount(cell_index, deviations) / counts)[cell_index]
    variances = np.bincount(cell_index, is_complete * deviations**2) / (counts - 1)
    correction = within_cell_count / (within_cell_count - 1)
    return stdtrit(counts - 1, 0.975) * np.sqrt(correction * variances / counts)
