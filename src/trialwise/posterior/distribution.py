"""The posterior distribution of a scalar, as a table of its cumulative distribution function."""

from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

_MIXTURE_GRID = np.linspace(0, 1, 64)
_MOMENT_SCORES = ndtri((np.arange(10_000) + 0.5) / 10_000)  # of equally spaced quantiles


@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    """The posterior distribution of a scalar, such as an effect, an SD or a correlation.

    Attributes
    ----------
    median, mean, sd : float
        A ratio such as δ may have no finite moments. So in a mixed model, `mean` and `sd` exclude
        the outermost 0.01% of the distribution.

    Examples
    --------
    >>> import numpy as np
    >>> from trialwise.posterior.distribution import Distribution
    >>> effect = Distribution.from_normal_mixture(np.array([3.0]), np.array([2.0]), np.ones(1))
    >>> round(effect.median, 2), round(effect.sd, 2)
    (3.0, 2.0)
    >>> [round(limit, 2) for limit in effect.interval(0.95)]
    [-0.92, 6.92]
    """

    values: np.ndarray  # increasing
    normal_scores: np.ndarray  # Φ⁻¹ of the CDF at `values`, which is nearly linear in them
    exact_moments: tuple[float, float] | None = None  # mean and SD
    exact_density: Callable[[ArrayLike], Any] | None = None

    @classmethod
    def from_cdf(cls, values: np.ndarray, probabilities: np.ndarray) -> Self:
        """Build a distribution from its CDF, `probabilities`, at increasing `values`."""
        return cls(values, ndtri(np.clip(probabilities, 1e-12, 1 - 1e-12)))

    @classmethod
    def from_draws(cls, values: np.ndarray, weights: np.ndarray) -> Self:
        """Build a distribution from draws, whose `weights` sum to one."""
        return cls.from_cdf(*_compute_empirical_cdf(values, weights))

    @classmethod
    def from_normal_mixture(cls, means: np.ndarray, sds: np.ndarray, weights: np.ndarray) -> Self:
        """Build a distribution from normal components, whose `weights` sum to one."""
        values = _build_mixture_grid(means, sds, weights)
        return cls.from_cdf(values, _compute_mixture_cdf(values, means, sds, weights))

    def quantile(self, probability: ArrayLike) -> Any:
        """The inverse of the cumulative distribution function.

        Parameters
        ----------
        probability : float or array_like

        Returns
        -------
        float or numpy.ndarray
        """
        return np.interp(ndtri(probability), self.normal_scores, self.values)

    def cdf(self, value: ArrayLike) -> Any:
        """The posterior probability of a value below `value`.

        Parameters
        ----------
        value : float or array_like

        Returns
        -------
        float or numpy.ndarray
        """
        return ndtr(np.interp(np.asarray(value), self.values, self.normal_scores))

    def density(self, value: ArrayLike) -> Any:
        """The posterior density at `value`.

        Parameters
        ----------
        value : float or array_like

        Returns
        -------
        float or numpy.ndarray
        """
        if self.exact_density:
            return self.exact_density(value)
        step = np.ptp(self.interval(0.5)) / 8  # wide enough to smooth the CDF of draws
        return (self.cdf(np.add(value, step)) - self.cdf(np.subtract(value, step))) / (2 * step)

    def interval(self, probability: float = 0.95) -> tuple[float, float]:
        """The equal-tailed credible interval.

        Parameters
        ----------
        probability : float
            The posterior probability inside the interval.

        Returns
        -------
        lower, upper : float
        """
        lower, upper = self.quantile([(1 - probability) / 2, (1 + probability) / 2])
        return float(lower), float(upper)

    @property
    def median(self) -> float:
        return float(self.quantile(0.5))

    @property
    def mean(self) -> float:
        return self._moments[0]

    @property
    def sd(self) -> float:
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[float, float]:
        if self.exact_moments:
            return self.exact_moments
        quantiles = np.interp(_MOMENT_SCORES, self.normal_scores, self.values)
        return float(quantiles.mean()), float(quantiles.std())

    def __repr__(self) -> str:
        lower, upper = self.interval()
        return f"Distribution(median={self.median:.4g}, 95% interval=({lower:.4g}, {upper:.4g}))"


def compute_mixture_median(means: np.ndarray, sds: np.ndarray, weights: np.ndarray) -> float:
    """The median of `Distribution.from_normal_mixture`, by bisection of its grid."""
    compute_cdf = partial(_compute_mixture_cdf, means=means, sds=sds, weights=weights)
    values = _build_mixture_grid(means, sds, weights)
    index = bisect(values, 0.5, key=lambda value: float(compute_cdf(value)))
    bracket = values[index - 1 : index + 1]
    return Distribution.from_cdf(bracket, compute_cdf(bracket)).median


def _compute_empirical_cdf(
    values: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted values, and the CDF at the midpoint of each one's step."""
    order = values.argsort()
    sorted_weights = weights[order]
    return values[order], sorted_weights.cumsum() - sorted_weights / 2


def _compute_weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    sorted_values, probabilities = _compute_empirical_cdf(values, weights)
    return float(np.interp(0.5, probabilities, sorted_values))


def _build_mixture_grid(means: np.ndarray, sds: np.ndarray, weights: np.ndarray) -> np.ndarray:
    center = _compute_weighted_median(means, weights)
    scale = 2 * _compute_weighted_median(sds, weights)
    has_mass = weights > 1e-9
    limits = np.array([(means - 5 * sds)[has_mass].min(), (means + 5 * sds)[has_mass].max()])
    # Equal steps in asinh are fine near the center and extend far into the tails.
    lower, upper = np.arcsinh((limits - center) / scale)
    return center + scale * np.sinh(lower + (upper - lower) * _MIXTURE_GRID)


def _compute_mixture_cdf(
    values: np.ndarray, means: np.ndarray, sds: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    z_scores = np.subtract.outer(values, means)
    z_scores /= sds
    return ndtr(z_scores, out=z_scores) @ weights
