"""A shear that follows the LBA's curved ridge between the boundary and non-decision time.

The fastest responses fix ``ndt + boundary / rate``, which is curved in the logs of the two. The
shear adds the same amount to both logs, as a function of their difference, so its Jacobian is 1.
It mirrors `bend_ridges` in hierarchy.stan. Its constants affect only efficiency.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space

from trialwise.diffusion.design import Design
from trialwise.diffusion.inference.laplace import LaplaceApproximation
from trialwise.diffusion.likelihood.wiener import Array


class Ridges(NamedTuple):
    """H ridges in each mode's Q random effects: one for each condition with its own ndt."""

    contrast: Array  # Q x H, for log boundary minus log ndt
    direction: Array  # H x Q, which adds 1 to both logs
    centre: Array  # modes x H: the contrast at the mode
    weight: Array  # modes x H: the boundary's proportion of the fixed sum, at the mode
    variance: Array  # modes x H: the inverse of the likelihood's precision along `direction`

    def to_stan_data(self) -> dict[str, Any]:
        return {"H": len(self.direction)} | {f"ridge_{k}": x for k, x in self._asdict().items()}

    def straighten(self, coefficients: Array, between_precision: Array) -> Array:
        """Invert `bend_ridges`, given each mode's between-participant precision matrix."""
        distance = coefficients @ self.contrast - self.centre
        shift = np.log1p(self.weight * np.expm1(distance)) - self.weight * distance
        population_precision = np.vecdot(self.direction @ between_precision, self.direction)
        return coefficients + shift / (1 + self.variance * population_precision) @ self.direction


def find_ridges(design: Design, approximation: LaplaceApproximation) -> Ridges:
    """Read each ridge's weight from the likelihood's precision, which is highest across it."""
    size, model = design.random_effect_count, design.model
    parameters = design.random_effects["parameter"].to_numpy()
    boundary, ndt = (design.matrix[:, :size] * (parameters == k) for k in ("boundary", "ndt"))
    ndt_rows, condition = np.unique(ndt, axis=0, return_inverse=True)
    has_ridges = (
        model.family == "lba"
        and all(k in parameters and model.priors[k].link == "log" for k in ("boundary", "ndt"))
        and len(ndt_rows) == np.sum(parameters == "ndt")  # false for a covariate
    )
    indicator = condition[:, None] == np.arange(len(ndt_rows) * has_ridges)
    contrast = (boundary - ndt).T @ (indicator / indicator.sum(axis=0))
    boundary_direction, ndt_direction = (np.linalg.pinv(x) @ indicator for x in (boundary, ndt))
    # The projection makes the Jacobian 1 even if the boundary's formula lacks these conditions.
    basis = null_space(contrast.T)
    direction = (boundary_direction + ndt_direction).T @ basis @ basis.T
    precision = approximation.precision[:, :size, :size]
    coupling, curvature = (
        np.vecdot(precision @ ndt_direction, x, axis=-2)
        for x in (boundary_direction, ndt_direction)
    )
    # The ones keep these constants finite where there is no likelihood.
    coupling = np.maximum(coupling, 0)
    weight = coupling / (coupling + curvature + 1)
    variance = 1 / (np.vecdot(direction @ precision, direction) + 1)
    return Ridges(contrast, direction, approximation.mode[:, :size] @ contrast, weight, variance)
