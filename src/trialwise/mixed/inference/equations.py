"""Henderson's mixed-model equations, solved by a blocked Cholesky factorization.

The model is y = Xβ + Σ Z u + e, with weights W on the rows and a flat prior on β. The grouping
with more effects is the sparse one. Its units are independent given everything else, so each is
eliminated by a small factorization. What remains is one dense system, for the other grouping's
effects and then β. All variances are relative to the residual variance.

Sparse units with the same covariance and design form a pattern. They differ only in ZᵀWy, in which
the likelihood is quadratic, so its mean and covariance over a pattern are sufficient statistics.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from trialwise.design.aggregation import find_identical_rows, sum_outer_products
from trialwise.mixed.covariance import RandomEffectsCovariance

Structures = Sequence[RandomEffectsCovariance]


class WorkingData(NamedTuple):
    """The diagonal of W, the product W y, and yᵀ W y plus any pure error."""

    weights: np.ndarray
    weighted_response: np.ndarray
    squares: float = 0.0


class Patterns(NamedTuple):
    """A partition of units into sets with the same covariance and design.

    Attributes
    ----------
    group_index, sizes : ndarray
        Each pattern's group, and its number of units.
    pattern_index : ndarray or slice
        Each unit's pattern.
    deviations : ndarray
        Of each unit's ZᵀWy from its pattern's mean, as units × effects.
    scatter : ndarray
        The sum of their outer products, as patterns × effects × effects.
    """

    group_index: np.ndarray
    sizes: np.ndarray
    pattern_index: np.ndarray | slice
    deviations: np.ndarray
    scatter: np.ndarray

    @classmethod
    def from_units(cls, structure: RandomEffectsCovariance) -> Patterns:
        """The partition in which each unit is a pattern of its own."""
        unit_count, size = structure.grouping.size, structure.effect_count
        deviations, scatter = np.zeros((unit_count, size)), np.zeros((unit_count, size, size))
        return cls(structure.group_index, np.ones(unit_count), slice(None), deviations, scatter)


class CrossProducts(NamedTuple):
    """The weighted cross-products. The dense columns end with the response.

    Attributes
    ----------
    sparse_index : int
        Which of the groupings is the sparse one.
    unit : ndarray
        ZᵀWZ of a unit of each pattern, as patterns × effects × effects.
    cross : ndarray
        Its mean products with the dense columns, as patterns × effects × dense columns.
    dense : ndarray
        The dense columns' products with each other.
    patterns : Patterns
        Of the sparse units.
    """

    sparse_index: int
    unit: np.ndarray
    cross: np.ndarray
    dense: np.ndarray
    patterns: Patterns


class CoefficientPrior(NamedTuple):
    """The terms −βᵀ `precision` β / 2 + `natural_mean` · β of a log prior density."""

    precision: np.ndarray | float = 0.0
    natural_mean: np.ndarray | float = 0.0


class UnitStatistics(NamedTuple):
    """What the derivatives with respect to one grouping's covariance need, for each pattern.

    With V the covariance of y, and P = V⁻¹ − V⁻¹X(XᵀV⁻¹X)⁻¹XᵀV⁻¹, these are `score_products`, the
    mean outer product of its units' scores ZᵀPy, `precision` = ZᵀPZ, and `influence` =
    ZᵀV⁻¹X(XᵀV⁻¹X)⁻¹, the change in β for a change in u.
    """

    patterns: Patterns
    score_products: np.ndarray
    precision: np.ndarray
    influence: np.ndarray


def compute_cross_products(
    structures: Structures, fixed: np.ndarray, data: WorkingData
) -> CrossProducts:
    """Form all cross-products of the random effects, the fixed effects and the response."""
    sparse_index = int(np.argmax([structure.design.shape[1] for structure in structures]))
    sparse, weights = structures[sparse_index], data.weights[:, None]
    weighted = np.column_stack([weights * fixed, data.weighted_response])
    top = fixed.T @ weighted
    dense = np.vstack([top, np.append(top[:, -1], data.squares)])
    cross = sparse.transposed_design @ weighted
    if len(structures) == 2:
        other = structures[1 - sparse_index]
        weighted_design = other.design.copy()
        weighted_design.data *= data.weights.repeat(np.diff(other.design.indptr))
        cross = np.hstack([(sparse.transposed_design @ weighted_design).toarray(), cross])
        side = other.transposed_design @ weighted
        corner = (other.transposed_design @ weighted_design).toarray()
        dense = np.block([[corner, side], [side.T, dense]])
    unit = sparse.transposed_design @ (weights * sparse.columns)
    shape = sparse.grouping.size, sparse.effect_count, -1
    patterns = Patterns.from_units(sparse)
    return CrossProducts(sparse_index, unit.reshape(shape), cross.reshape(shape), dense, patterns)


def pool_identical_units(products: CrossProducts) -> CrossProducts:
    """Merge the units whose group and products are equal, apart from those with the response."""
    unit, cross, group_index = products.unit, products.cross, products.patterns.group_index
    design_products = [part.reshape(len(unit), -1) for part in (unit, cross[..., :-1])]
    pattern_index, members = find_identical_rows(np.column_stack([group_index, *design_products]))
    sizes, responses, pooled = np.bincount(pattern_index), cross[..., -1], cross[members]
    pooled[..., -1] = np.transpose([np.bincount(pattern_index, x) / sizes for x in responses.T])
    deviations = responses - pooled[pattern_index, :, -1]
    scatter = sum_outer_products(pattern_index, deviations, deviations)
    patterns = Patterns(group_index[members], sizes, pattern_index, deviations, scatter)
    return products._replace(unit=unit[members], cross=pooled, patterns=patterns)


class Solution:
    """The posterior of all effects, given each grouping's covariance as groups × effects × effects.

    Attributes
    ----------
    log_determinant : float
        log |V| + log |XᵀV⁻¹X|, up to a constant.
    squares : float
        The penalized residual sum of squares, yᵀPy.
    coefficients, coefficient_covariance : ndarray
        The posterior mean and covariance of β.
    """

    def __init__(
        self,
        structures: Structures,
        products: CrossProducts,
        covariances: Sequence[np.ndarray],
        coefficient_count: int,
        prior: CoefficientPrior = CoefficientPrior(),  # noqa: B008
    ):
        self.structures, self.products = structures, products
        self._fixed = slice(-coefficient_count, None)
        index, patterns = products.sparse_index, products.patterns
        self._sparse_covariance = covariances[index][patterns.group_index]
        factor = np.linalg.cholesky(covariances[index])[patterns.group_index]
        identity = np.eye(factor.shape[1])
        unit_factor = np.linalg.cholesky(identity + factor.mT @ products.unit @ factor)
        self.log_determinant = float(patterns.sizes @ _compute_log_determinants(unit_factor))
        # With this H, a unit's covariance given the dense effects is K = HᵀH.
        self._unit_covariance_factor = np.linalg.solve(unit_factor, factor.mT)
        self._unit_covariance = self._unit_covariance_factor.mT @ self._unit_covariance_factor
        weighted_factor = np.sqrt(patterns.sizes)[:, None, None] * self._unit_covariance_factor
        reduced = (weighted_factor @ products.cross).reshape(-1, len(products.dense))
        schur_complement = products.dense - reduced.T @ reduced
        schur_complement[-1, -1] -= np.vdot(self._unit_covariance, patterns.scatter)

        self._data_precision = schur_complement[:-1, :-1]
        precision, right_side = self._data_precision.copy(), schur_complement[:-1, -1].copy()
        precision[self._fixed, self._fixed] += prior.precision
        right_side[self._fixed] += prior.natural_mean
        if len(structures) == 2:
            # A general inverse of a nearly singular Σ is asymmetric, by enough to make the
            # likelihood noisy in its third decimal. Inverting the factor is accurate.
            prior_factor = np.linalg.cholesky(covariances[1 - index])
            whitening, group_index = np.linalg.inv(prior_factor), structures[1 - index].group_index
            self._dense_prior_precision = (whitening.mT @ whitening)[group_index]
            self._dense_units = np.arange(len(precision) - coefficient_count).reshape(
                len(group_index), -1
            )
            precision[self._dense_blocks] += self._dense_prior_precision
            self.log_determinant += _compute_log_determinants(prior_factor)[group_index].sum()
        # The transpose has LAPACK's memory order, so it is factorized without a copy.
        self._dense_factor, status = lapack.dpotrf(precision.T, lower=True, overwrite_a=True)
        if status:
            raise np.linalg.LinAlgError("The precision of the effects is not positive definite.")
        self.log_determinant += float(_compute_log_determinants(self._dense_factor))
        self._dense_mean = lapack.dpotrs(self._dense_factor, right_side, lower=True)[0]
        self.squares = float(schur_complement[-1, -1] - right_side @ self._dense_mean)
        self.coefficients = self._dense_mean[self._fixed]
        inverse_factor = lapack.dtrtri(self._dense_factor[self._fixed, self._fixed], lower=True)[0]
        self.coefficient_covariance = inverse_factor.T @ inverse_factor

    @cached_property
    def effects(self) -> list[np.ndarray]:
        """Each grouping's posterior means, as units × effects."""
        return self._compute_effects(self._dense_mean, 0.0)

    def draw_effects(
        self, rng: np.random.Generator, residual_sd: float, draw_count: int
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Joint posterior draws of β and of each grouping's effects, with draws first."""
        normal = rng.standard_normal((len(self._dense_mean), draw_count))
        deviations = lapack.dtrtrs(self._dense_factor, normal, lower=True, trans=1)[0].T
        dense = self._dense_mean + residual_sd * deviations
        shape = *self.products.patterns.deviations.shape, draw_count
        unit_noise = residual_sd * rng.standard_normal(shape)
        return dense[:, self._fixed], self._compute_effects(dense, unit_noise)

    @cached_property
    def effect_covariances(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each grouping, the covariance of each unit's effects with themselves and with β."""
        conditional = self._unit_covariance
        with_effects = conditional + conditional @ self._cross_quadratic @ conditional
        with_coefficients = -conditional @ self._cross_covariance[..., self._fixed]
        pattern_index = self.products.patterns.pattern_index
        results = [(with_effects[pattern_index], with_coefficients[pattern_index])]
        if len(self.structures) == 2:
            covariance = self._dense_covariance
            dense = covariance[self._dense_blocks], covariance[self._dense_units, self._fixed]
            results.insert(1 - self.products.sparse_index, dense)
        return results

    @cached_property
    def scores(self) -> list[np.ndarray]:
        """Each grouping's ZᵀPy, as units × effects."""
        patterns = self.products.patterns
        residuals = self._mean_residuals[patterns.pattern_index] + patterns.deviations
        results = [np.matvec(self._shrinkage[patterns.pattern_index], residuals)]
        if len(self.structures) == 2:
            dense = np.matvec(self._dense_prior_precision, self._dense_mean[self._dense_units])
            results.insert(1 - self.products.sparse_index, dense)
        return results

    @cached_property
    def unit_statistics(self) -> list[UnitStatistics]:
        """For each grouping. The products avoid differences that would cancel at extreme SDs."""
        patterns, shrinkage = self.products.patterns, self._shrinkage
        mean_scores = np.matvec(shrinkage, self._mean_residuals)
        score_covariance = shrinkage @ patterns.scatter @ shrinkage.mT
        score_covariance /= patterns.sizes[:, None, None]
        results = [
            UnitStatistics(
                patterns,
                _compute_outer_products(mean_scores) + score_covariance,
                shrinkage @ (self.products.unit - self._cross_quadratic @ shrinkage.mT),
                shrinkage @ self._cross_covariance[..., self._fixed],
            )
        ]
        if len(self.structures) == 2:
            units, prior_precision = self._dense_units, self._dense_prior_precision
            covariance, index = self._dense_covariance[units], 1 - self.products.sparse_index
            dense = UnitStatistics(
                Patterns.from_units(self.structures[index]),
                _compute_outer_products(self.scores[index]),
                prior_precision @ (covariance @ self._data_precision[units].mT),
                -prior_precision @ covariance[..., self._fixed],
            )
            results.insert(index, dense)
        return results

    def predict_rows(self, fixed: np.ndarray) -> np.ndarray:
        """The posterior mean of each row's linear predictor."""
        pairs = zip(self.structures, self.effects, strict=True)
        return fixed @ self.coefficients + sum(x.design @ effects.ravel() for x, effects in pairs)

    def compute_row_variances(self, fixed: np.ndarray) -> np.ndarray:
        """The posterior variance of each row's linear predictor."""
        with_fixed = fixed @ self.coefficient_covariance
        variances = np.zeros(len(fixed))
        for structure, (with_effects, with_coefficients) in zip(
            self.structures, self.effect_covariances, strict=True
        ):
            with_fixed += 2 * (structure.design @ with_coefficients.reshape(-1, fixed.shape[1]))
            row_covariance = structure.design @ with_effects.reshape(-1, structure.effect_count)
            variances += np.einsum("ri,ri->r", row_covariance, structure.columns)
        if len(self.structures) == 2:
            index = self.products.sparse_index
            sparse, other = self.structures[index], self.structures[1 - index]
            crossed = self._cross_covariance[..., : self._dense_units.size]
            crossed = crossed.reshape(*crossed.shape[:2], *self._dense_units.shape)
            by_row = crossed[sparse.grouping.unit_index, :, other.grouping.unit_index]
            loadings = sparse.design @ self._unit_covariance.reshape(-1, sparse.effect_count)
            variances -= 2 * np.einsum("ri,rij,rj->r", loadings, by_row, other.columns)
        return variances + np.einsum("ri,ri->r", with_fixed, fixed)

    def _compute_effects(
        self, dense: np.ndarray, unit_noise: np.ndarray | float
    ) -> list[np.ndarray]:
        cross, patterns = self.products.cross, self.products.patterns
        factor = self._unit_covariance_factor[patterns.pattern_index]
        mean_residual = cross[..., -1:] - cross[..., :-1] @ np.atleast_2d(dense).T
        residual = mean_residual[patterns.pattern_index] + patterns.deviations[..., None]
        by_draw = (factor.mT @ (factor @ residual + unit_noise)).transpose(2, 0, 1)
        effects = [by_draw.reshape(*dense.shape[:-1], *patterns.deviations.shape)]
        if len(self.structures) == 2:
            effects.insert(1 - self.products.sparse_index, dense[..., self._dense_units])
        return effects

    @property
    def _dense_blocks(self) -> tuple[np.ndarray, np.ndarray]:
        """The index of the dense units' diagonal blocks."""
        return self._dense_units[:, :, None], self._dense_units[:, None, :]

    @cached_property
    def _shrinkage(self) -> np.ndarray:
        unit = self.products.unit
        return np.linalg.inv(np.eye(unit.shape[1]) + unit @ self._sparse_covariance)

    @cached_property
    def _mean_residuals(self) -> np.ndarray:
        """Each pattern's mean ZᵀW times the response less the dense effects."""
        return self.products.cross @ np.append(-self._dense_mean, 1)

    @cached_property
    def _dense_covariance(self) -> np.ndarray:
        lower = lapack.dpotri(self._dense_factor, lower=True)[0]
        covariance = lower + lower.T
        np.fill_diagonal(covariance, lower.diagonal())
        return covariance

    @cached_property
    def _cross_covariance(self) -> np.ndarray:
        """`cross` times the dense effects' covariance."""
        cross = self.products.cross
        product = cross.reshape(-1, cross.shape[2])[:, :-1] @ self._dense_covariance
        return product.reshape(*cross.shape[:2], -1)

    @cached_property
    def _cross_quadratic(self) -> np.ndarray:
        return self._cross_covariance @ self.products.cross[..., :-1].mT


class Evaluation(NamedTuple):
    """A likelihood at one value of the covariances, with all effects integrated out.

    `solution` is that of the `data`, from whose coefficients a likelihood's `offset` is subtracted.
    """

    log_likelihood: float
    residual_variance: float
    solution: Solution
    data: WorkingData


def _compute_log_determinants(factors: np.ndarray) -> np.ndarray:
    """Of the matrices that have these triangular factors."""
    return 2 * np.log(factors.diagonal(axis1=-2, axis2=-1)).sum(axis=-1)


def _compute_outer_products(rows: np.ndarray) -> np.ndarray:
    return rows[:, :, None] * rows[:, None]
