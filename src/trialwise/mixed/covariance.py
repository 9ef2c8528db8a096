"""The covariance matrices of random effects: their structure, coordinates and prior.

Covariances are relative to the residual variance. For each group of units, Σ = F Fᵀ:

- The rows of F that belong to one term are scaled together, so that the mean of their variances is
  τ² = c sinh²(x), where c is the sampling variance of such an effect in a typical unit. The prior
  is flat in x, so p(τ) ∝ 1/√(τ² + c), and a term of any size can vanish as a whole.
- The first column of F holds the slopes' loadings on the intercept. For a single slope the
  correlation with the intercept is tanh(z), and z has a normal prior.
- The effects of an unstructured cluster have exp(S/2) as their block of F, where S is symmetric
  with independent normal entries. That prior favours no direction, and so no coding of levels.

The coordinates of z and S are divided by their approximate posterior SD given τ, which removes the
funnel that would otherwise form near τ = 0.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from trialwise.design.aggregation import build_transposed_design
from trialwise.design.coding import build_helmert_matrix
from trialwise.mixed.matrices import Grouping

#: The prior SD of Fisher's z for one correlation, which is then nearly uniform from −1 to 1.
FISHER_Z_SD = 0.9
_JITTER = 1e-7  # added to each variance, relative to itself plus c, so that Σ has an inverse


class Cluster(NamedTuple):
    """Random effects that are independent of all others, given the intercept.

    Attributes
    ----------
    terms : list of ndarray
        The columns that share each scale τ.
    is_unstructured : bool
        Whether the effects covary freely. Otherwise they are independent, with one SD.
    has_loadings : bool
        Whether they correlate with the intercept.
    """

    terms: list[np.ndarray]
    is_unstructured: bool = False
    has_loadings: bool = False

    @property
    def columns(self) -> np.ndarray:
        return np.concatenate(self.terms)

    @property
    def is_spherical(self) -> bool:
        """Whether several effects are constrained to one SD."""
        return len(self.columns) > 1 and not self.is_unstructured

    @property
    def parameter_count(self) -> int:
        size = len(self.columns)
        return (math.comb(size + 1, 2) if self.is_unstructured else 1) + size * self.has_loadings


class _ShapeParameters(NamedTuple):
    """The entries of z and S, for one group of units."""

    generators: np.ndarray  # parameters × effects × effects: S, with z in its first column
    prior_sd: np.ndarray
    term_pairs: np.ndarray  # the two terms whose reliabilities decide the information about each
    cluster_index: np.ndarray


@dataclass(frozen=True, eq=False)
class RandomEffectsCovariance:
    """The structure of one grouping's covariance matrices.

    Attributes
    ----------
    grouping : Grouping
        Participants or items.
    basis : ndarray
        The effects are the grouping's columns times this. Blocks come last, as columns of zeros.
    clusters : list of Cluster
        The first is the intercept.
    group_index : ndarray
        Each unit's group. Each group has its own covariance matrix.
    group_names : list of str
        Of those groups.
    row_precision : ndarray
        Of each row's mean, relative to the residual variance.
    """

    grouping: Grouping
    basis: np.ndarray
    clusters: list[Cluster]
    group_index: np.ndarray
    group_names: list[str]
    row_precision: np.ndarray

    @property
    def effect_count(self) -> int:
        return self.basis.shape[1]

    @property
    def parameter_count(self) -> int:
        return len(self.group_names) * sum(x.parameter_count for x in self.clusters)

    @cached_property
    def columns(self) -> np.ndarray:
        """The design matrix of one unit's effects, as rows × effects."""
        columns, start = self.grouping.columns @ self.basis, len(self.basis)
        for block_index in self.grouping.block_indices:
            columns[np.arange(len(columns)), start + block_index] = 1
            start += block_index.max() + 1
        return columns

    @cached_property
    def design(self) -> Any:
        """The sparse design matrix Z of all units' effects."""
        design = build_transposed_design(self.grouping.unit_index, self.columns.copy()).T
        design.eliminate_zeros()
        return design

    @cached_property
    def transposed_design(self) -> Any:
        return self.design.T.tocsr()

    @cached_property
    def group_sizes(self) -> np.ndarray:
        return np.bincount(self.group_index)

    @cached_property
    def group_df(self) -> np.ndarray:
        """Each group's units, minus its mean and its part of any other between-unit coefficient."""
        other_count = max(self.grouping.size - self.grouping.df - len(self.group_sizes), 0)
        return self.group_sizes * (1 - other_count / self.grouping.size) - 1

    @cached_property
    def terms(self) -> list[np.ndarray]:
        return [term for cluster in self.clusters for term in cluster.terms]

    @cached_property
    def term_index(self) -> np.ndarray:
        """Each effect's term."""
        index = np.empty(self.effect_count, dtype=int)
        for number, term in enumerate(self.terms):
            index[term] = number
        return index

    @cached_property
    def term_averages(self) -> np.ndarray:
        """The matrix that averages effects within terms."""
        membership = np.eye(len(self.terms))[self.term_index]
        return membership / membership.sum(axis=0)

    @cached_property
    def sampling_variance(self) -> np.ndarray:
        """c, as groups × terms."""
        unit_index, variances = self.grouping.unit_index, []
        for squares in (self.columns**2 @ self.term_averages).T:
            information = np.bincount(unit_index, self.row_precision * squares)
            # A unit with no information about an effect counts as a single row.
            unit_variances = 1 / np.maximum(information, self.row_precision.min())
            variances.append(np.bincount(self.group_index, unit_variances) / self.group_sizes)
        return np.transpose(variances)

    @cached_property
    def cholesky_patterns(self) -> np.ndarray:
        """For each parameter of a REML fit, the entries of Σ's Cholesky factor that equal it.

        Spherical terms have no loadings here, as in the ANOVA whose correction their tests take.
        """
        entries: list[tuple[Any, Any]] = []
        for cluster in self.clusters:
            columns = np.sort(cluster.columns)
            if cluster.is_spherical:
                entries.append((columns, columns))
                continue
            entries += [(row, column) for row in columns for column in columns if column <= row]
            entries += [(row, 0) for row in columns if cluster.has_loadings]
        patterns = np.zeros((len(entries), self.effect_count, self.effect_count))
        for pattern, entry in zip(patterns, entries, strict=True):
            pattern[entry] = 1
        return patterns

    @property
    def is_scale(self) -> np.ndarray:
        """Which coordinates are an x, and so positive."""
        per_group = self.parameter_count // len(self.group_names)
        return np.tile(np.arange(per_group) < len(self.terms), len(self.group_names))

    @property
    def cluster_index(self) -> np.ndarray:
        """Each coordinate's cluster, numbered over all groups."""
        of_terms = [index for index, x in enumerate(self.clusters) for _ in x.terms]
        offsets = len(self.clusters) * np.arange(len(self.group_names))[:, None]
        return (offsets + np.concatenate([of_terms, self._shape.cluster_index])).ravel()

    def compute_coordinates(self, covariance: np.ndarray) -> np.ndarray:
        """Coordinates with the τ of `covariance`, but away from zero, and with no correlations."""
        variances = np.diagonal(covariance, axis1=1, axis2=2) @ self.term_averages
        coordinates = np.zeros(self.parameter_count)
        ratios = variances / self.sampling_variance + 1 / np.sqrt(self.group_sizes)[:, None]
        coordinates[self.is_scale] = np.arcsinh(np.sqrt(ratios)).ravel()
        return coordinates

    def compute_covariance(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Σ as draws × groups × effects × effects, and the log prior density of each draw."""
        by_group = coordinates.reshape(len(coordinates), len(self.group_names), -1)
        scales, standardized = np.split(by_group, [len(self.terms)], axis=2)
        reliability = np.tanh(scales) ** 2
        shape = self._shape
        information = self.group_sizes[:, None] * reliability[..., shape.term_pairs].prod(axis=-1)
        conditional_sd = (shape.prior_sd**-2 + information) ** -0.5
        parameters = standardized * conditional_sd
        log_prior = np.log(conditional_sd) - (parameters / shape.prior_sd) ** 2 / 2

        # Correlations this extreme have no prior mass, and clipping them prevents overflow.
        factor = np.tensordot(np.clip(parameters, -10, 10), shape.generators, 1)
        for cluster in self.clusters:
            _exponentiate_cluster(factor, cluster)
        variances = self.sampling_variance * np.sinh(scales) ** 2
        variances /= np.vecdot(factor, factor) @ self.term_averages
        factor *= np.sqrt(variances)[..., self.term_index, None]
        return self.add_jitter(factor @ factor.mT), log_prior.sum(axis=(1, 2))

    def add_jitter(self, covariance: np.ndarray) -> np.ndarray:
        """Make covariance matrices positive definite, in place."""
        variances = np.einsum("...ii->...i", covariance)
        variances += _JITTER * (variances + self.sampling_variance[:, self.term_index])
        return covariance

    def with_clusters(self, clusters: list[Cluster]) -> RandomEffectsCovariance:
        return replace(self, clusters=clusters)

    @cached_property
    def _shape(self) -> _ShapeParameters:
        identity, parameters = np.eye(self.effect_count), []

        def add_parameter(generator: np.ndarray, sd: float, row: int, column: int) -> None:
            parameters.append((generator, sd, self.term_index[[row, column]], cluster_index))

        for cluster_index, cluster in enumerate(self.clusters):  # noqa: B007
            size = len(cluster.columns)
            if cluster.has_loadings:
                for row in cluster.columns:
                    loading = np.outer(identity[row], identity[0])
                    add_parameter(loading, FISHER_Z_SD / size ** (1 / 3), row, 0)
            if cluster.is_unstructured:
                sd = FISHER_Z_SD * math.sqrt(2 / size)
                for row, column in combinations(cluster.columns, 2):
                    entry = np.outer(identity[row], identity[column])
                    add_parameter(entry + entry.T, sd, row, column)
                for term in cluster.terms:  # the trace within a term is left to its τ
                    for contrast in math.sqrt(2) * build_helmert_matrix(len(term)).T:
                        add_parameter(np.diag(contrast @ identity[term]), sd, term[0], term[0])
        generators, prior_sd, term_pairs, indices = ([x[k] for x in parameters] for k in range(4))
        return _ShapeParameters(
            np.array(generators).reshape(-1, *identity.shape),
            np.array(prior_sd),
            np.array(term_pairs, dtype=int).reshape(-1, 2),
            np.array(indices, dtype=int),
        )


def _exponentiate_cluster(factor: np.ndarray, cluster: Cluster) -> None:
    """Replace a cluster's z and S in `factor` by its unscaled rows of F."""
    columns = cluster.columns
    if cluster.has_loadings:
        z = factor[..., columns, 0]
        norm = np.sqrt(np.vecdot(z, z) + 1e-30)[..., None]
        factor[..., columns, 0] = math.sqrt(len(columns)) * np.sinh(norm) / norm * z
    if cluster.is_unstructured:
        eigenvalues, eigenvectors = np.linalg.eigh(factor[..., columns[:, None], columns])
        scaled = eigenvectors * np.exp(eigenvalues / 2)[..., None, :]
        factor[..., columns[:, None], columns] = scaled @ eigenvectors.mT
    else:
        factor[..., columns, columns] = 1
