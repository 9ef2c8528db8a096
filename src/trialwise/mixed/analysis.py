"""A data set with its mixed model and its prior, on which any contrast can be tested."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trialwise.design import Contrast, Term
from trialwise.mixed.contrast_test import ContrastTest
from trialwise.mixed.covariates import split_covariates
from trialwise.mixed.inference import linear, logistic
from trialwise.mixed.inference.threads import limit_threads
from trialwise.mixed.matrices import ModelMatrices, build_matrices
from trialwise.mixed.model import MixedModel
from trialwise.mixed.response_scale import Measure
from trialwise.mixed.structure import (
    choose_structures,
    drop_spurious_loadings,
    expand_covariance_for_contrast,
    find_contrast_directions,
    find_spherical_clusters,
)
from trialwise.posterior.effect_priors import EffectSizePrior, get_default_prior
from trialwise.trials import CheckedTrials
from trialwise.trials.participants import combine_labels


@dataclass(frozen=True, eq=False)
class Analysis:
    """The state that `fit_mixed` and `ttest` share.

    Attributes
    ----------
    measure : Measure
        What was analysed.
    prior : EffectSizePrior or None
        Of every Bayes factor, or None for each contrast's default.
    values : ndarray
        Each trial's response, on the model scale.
    model : MixedModel
        With the main covariance structure.
    cell_variances : ndarray
        Each design cell's residual variance, relative to their mean.
    block, participant, item : sequence of str
        The columns that named the blocks, the participants and the items.
    """

    measure: Measure
    prior: EffectSizePrior | None
    values: np.ndarray
    model: MixedModel
    cell_variances: np.ndarray
    block: Sequence[str] = ()
    participant: Sequence[str] = ()
    item: Sequence[str] = ()
    _expanded_models: dict[bytes, MixedModel] = field(default_factory=dict)

    @property
    def matrices(self) -> ModelMatrices:
        return self.model.matrices

    def test(self, contrast: Contrast) -> ContrastTest:
        """Test a contrast, in a model that leaves its variance free."""
        model = self.get_model(contrast, len(self.model.structures))
        is_within = not set(contrast.variables).isdisjoint(self.matrices.participants.varying)
        prior = self.prior or get_default_prior(is_within)
        return ContrastTest(contrast, model, prior, model.score_rows)

    def get_model(self, contrast: Contrast, grouping_count: int = 1) -> MixedModel:
        """The main model, or one in which the first groupings' variances of `contrast` are free."""
        structures = list(self.model.structures)
        for index, structure in enumerate(structures[:grouping_count]):
            directions = find_contrast_directions(self.matrices, structure, contrast)
            structures[index] = expand_covariance_for_contrast(structure, directions)
            if structures[index] is not structure:
                continue
            for cluster in find_spherical_clusters(structure, directions):
                if cluster.has_loadings:
                    scores = self.model.reml.evaluation.solution.scores[index]
                    structures[index] = drop_spurious_loadings(structure, cluster, scores)
        if structures == list(self.model.structures):
            return self.model
        key = b"".join(str(x.clusters).encode() + x.basis.tobytes() for x in structures)
        return self._expanded_models.setdefault(key, MixedModel(self.matrices, structures))


@limit_threads()
def build_analysis(
    checked: CheckedTrials,
    measure: Measure,
    terms: Sequence[Term],
    *,
    item: Sequence[str] = (),
    block: Sequence[str] = (),
    has_blocks: bool = True,
    prior: EffectSizePrior | None = None,
    origin: float = 0,
    splits_covariates: bool = True,
) -> Analysis:
    """Build the model of `terms` for validated trials, with the response measured from `origin`."""
    table, participant = checked.table, checked.participant.cat.codes.to_numpy()
    recorded = table[measure.value].to_numpy()
    values = (np.log(recorded) if measure.log else recorded) - origin
    units = {"participant": checked.participant}
    if item:
        units["item"] = combine_labels(table[list(item)])
    matrices = build_matrices(
        values,
        table,
        terms,
        units,
        is_binary=measure.binary,
        block_labels=table.groupby(list(block), observed=True).ngroup().to_numpy()
        if block
        else None,
        has_blocks=has_blocks,
        participant_means=split_covariates(table, participant, terms) if splits_covariates else {},
    )
    row_precision = (logistic if measure.binary else linear).compute_row_precision(matrices)
    # One value for each cell makes the model the repeated-measures ANOVA.
    is_anova = not matrices.has_residual and bool(matrices.participants.varying)
    structures = choose_structures(matrices, row_precision, is_pooled=is_anova)
    cell_variances = np.ones(matrices.cell_index.max() + 1)
    if matrices.has_residual and not measure.binary and len(cell_variances) > 1:
        cell_variances = linear.estimate_cell_variances(matrices, structures)
        row_precision = row_precision / cell_variances[matrices.cell_index]
        structures = [replace(x, row_precision=row_precision) for x in structures]
    model = MixedModel(matrices, structures)
    return Analysis(measure, prior, values, model, cell_variances, block, checked.id_columns, item)
