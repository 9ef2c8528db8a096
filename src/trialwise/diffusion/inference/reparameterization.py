"""The map between participants' coefficients and the standard parameters that Stan samples.

It mirrors `transform_noncentered` in hierarchy.stan. Any Gaussian approximation of the likelihood
gives the same posterior.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trialwise.diffusion.design import Design
from trialwise.diffusion.inference.laplace import LaplaceApproximation
from trialwise.diffusion.inference.ridges import Ridges, find_ridges
from trialwise.diffusion.likelihood.wiener import Array


class Hyperparameters(NamedTuple):
    """The population coefficients, the distinct between-participant SDs and their correlations."""

    population: Array
    between_sd: Array
    correlation: Array


@dataclass(frozen=True)
class Reparameterization:
    """A Gaussian approximation of the likelihood of each mode's Q random effects."""

    design: Design
    precision: Array  # modes x Q x Q
    natural_mean: Array  # modes x Q
    natural_mean_slope: Array  # modes x Q x P: its derivative in the shared coefficients
    population_offset: Array
    # The LBA's boundary trades off against its start range, and not against that range's log. So
    # other coefficients follow the exponential of these, with the slopes of the approximation.
    is_curved: Array
    curved_slope: Array  # P x P
    ridges: Ridges

    def to_stan_data(self) -> dict[str, Any]:
        return {
            **self.ridges.to_stan_data(),
            "population_offset": self.population_offset,
            "is_curved": self.is_curved,
            "curved_slope": self.curved_slope,
            "likelihood_precision": self.precision.swapaxes(0, 1),
            "natural_mean": self.natural_mean.ravel(),
            "natural_mean_slope": self.natural_mean_slope.reshape(self.natural_mean.size, -1),
        }

    def compute_nonlinearity(self, population: Array) -> Array:
        """Return what the exponential adds to each curved coefficient's deviation."""
        deviation = self.is_curved * (population - self.population_offset)
        return np.expm1(deviation) - deviation

    def standardize(self, coefficients: Array, hyperparameters: Hyperparameters) -> Array:
        """Invert `transform_noncentered` and `bend_ridges` for each mode's random effects."""
        design, (population, between_sd, correlation) = self.design, hyperparameters
        sd = between_sd[design.groups.sd_index[design.groups.index[design.participant_of_mode]]]
        between_precision = np.linalg.inv(sd[:, :, None] * correlation * sd[:, None])
        natural_mean = (
            self.natural_mean
            + self.natural_mean_slope @ (population + self.compute_nonlinearity(population))
            + np.matvec(between_precision, design.random_expectation_matrix @ population)
        )
        cholesky = np.linalg.cholesky(self.precision + between_precision)
        offset = np.linalg.solve(cholesky, natural_mean[..., None])[..., 0]
        straightened = self.ridges.straighten(coefficients, between_precision)
        return np.matvec(cholesky.mT, straightened) - offset


def build_reparameterization(
    design: Design, approximation: LaplaceApproximation
) -> Reparameterization:
    """Select the part of the Laplace approximation that concerns the random effects."""
    size, model, table = design.random_effect_count, design.model, design.population_coefficients
    is_curved = np.zeros(len(table), bool)
    if model.family == "lba" and "start_range" in model.shared:
        is_log_mean = (table["constant"] == 1) & (model.priors["start_range"].link == "log")
        is_curved = (is_log_mean & (table["parameter"] == "start_range")).to_numpy()
    covariance = approximation.population_covariance
    curved_slope = np.zeros_like(covariance)
    curved_slope[np.ix_(~is_curved, is_curved)] = np.linalg.solve(
        covariance[np.ix_(is_curved, is_curved)], covariance[np.ix_(is_curved, ~is_curved)]
    ).T
    return Reparameterization(
        design,
        approximation.precision[:, :size, :size],
        approximation.natural_mean[:, :size],
        -approximation.precision[:, :size, size:] @ design.expectation_matrix[:, size:],
        approximation.population,
        is_curved.astype(float),
        curved_slope,
        find_ridges(design, approximation),
    )
