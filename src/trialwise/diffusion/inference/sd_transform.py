"""The map between the SDs of random effects and the standard parameters that Stan samples.

It mirrors `constrain_sd_jacobian` in hierarchy.stan. Its constants affect only efficiency.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import ndtr

from trialwise.diffusion.design import Design
from trialwise.diffusion.inference.laplace import LaplaceApproximation
from trialwise.diffusion.likelihood.wiener import Array
from trialwise.diffusion.priors import get_item_sd_priors, get_sd_priors


class SdTransform(NamedTuple):
    """Constants for each distinct between-participant SD, and then for the between-item SD."""

    sampling_sd: Array  # of a typical participant's or item's effect
    standard_error: Array  # of log(1 + (sd / sampling_sd)²)

    def to_stan_data(self) -> dict[str, Array]:
        return {"sampling_sd": self.sampling_sd, "sd_standard_error": self.standard_error}

    def to_log_scale(self) -> SdTransform:
        """Return the transform whose parameter is the log of an SD well above `sampling_sd`."""
        return self._replace(standard_error=np.full_like(self.standard_error, 2))

    def constrain(self, standard: Array) -> Array:
        return self.sampling_sd * np.sqrt(np.expm1(self.standard_error * _rectify(standard)))

    def standardize(self, sd: Array) -> Array:
        """Invert `constrain`."""
        rectified = np.log1p((sd / self.sampling_sd) ** 2) / self.standard_error
        return find_root(lambda x, y: _rectify(x) - y, (-30, rectified + 1), args=(rectified,)).x


def build_sd_transform(design: Design, approximation: LaplaceApproximation) -> SdTransform:
    """Find the constants from each effect's precision, with the other effects integrated out."""
    groups = design.groups
    between_precision = 1 / np.diag(approximation.covariance)
    likelihood_precision = approximation.precision[design.first_modes]
    covariance = np.linalg.inv(likelihood_precision + np.diag(between_precision))
    precision = np.maximum(1 / np.linalg.diagonal(covariance) - between_precision, 0)
    sd_index = groups.sd_index[groups.index]
    effect_precision = precision[:, : design.random_effect_count]
    precisions = [effect_precision[sd_index == k] for k in range(len(groups.effect_of_sd))]
    if design.items:
        precisions.append(approximation.item_precision)
    prior_scales = np.append(
        get_sd_priors(design).scale[groups.effect_of_sd], get_item_sd_priors(design).scale
    )
    constants = list(map(_compute_constants, precisions, prior_scales, strict=True))
    return SdTransform(*np.transpose(constants))


def _rectify(x: Array) -> Array:
    """The mean of max(x + z, 0) over a standard normal z."""
    return x * ndtr(x) + np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)


def _compute_constants(precision: Array, prior_scale: float) -> tuple[float, float]:
    """The less that the effects' likelihoods add to the prior, the nearer is the log scale."""
    reliability = precision / (precision + prior_scale**-2)
    fisher_information = float(np.sum(reliability**2) / 2)
    sampling_sd = float(np.mean(precision) + prior_scale**-2) ** -0.5
    return sampling_sd, max(fisher_information, 1) ** -0.5
