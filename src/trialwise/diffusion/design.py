"""The design of a choice model on its data: coefficients, cells and design matrices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from trialwise.design import list_variables, parse_formula
from trialwise.diffusion.likelihood import contaminants, truncation
from trialwise.diffusion.likelihood.wiener import Array
from trialwise.diffusion.model import ChoiceModel
from trialwise.diffusion.predictors import MAX_RANDOM_EFFECTS, Predictor, build_predictor
from trialwise.errors import InputError

Index = NDArray[np.intp]
ITEM, UPPER_IS_CORRECT = "item_label", "upper_is_right"  # optional columns of the trials
MAX_CELLS = 200_000
MIN_GROUP_SIZE = 3  # participants, for a group to have its own SDs
BLOCK_SIZE = 200_000  # densities evaluated at once
_CELL_FIELDS = (
    "matrix",
    "participant_index",
    "is_upper",
    "upper_proportion",
    "is_miss",
    "limits",
    "drift_sign",
    "item_index",
)


class WeightedObservations(NamedTuple):
    """Weighted response times, sorted by cell and then by time. A miss is at its deadline."""

    cell: Index
    rt: Array
    weight: Array

    def select(self, index: np.ndarray) -> WeightedObservations:
        return WeightedObservations(self.cell[index], self.rt[index], self.weight[index])

    def join(self, *others: WeightedObservations) -> WeightedObservations:
        joined = WeightedObservations(*map(np.concatenate, zip(self, *others, strict=True)))
        return joined.select(np.lexsort((joined.rt, joined.cell)))


@dataclass(frozen=True)
class Groups:
    """Groups of participants, and the between-participant SDs that each of them has."""

    labels: list[str]
    index: Index  # of each participant
    sd_index: Index  # groups x random effects: positions in the list of distinct SDs

    @property
    def effect_of_sd(self) -> Index:
        """The random effect of each distinct SD."""
        first_positions = np.unique(self.sd_index, return_index=True)[1]
        return first_positions % self.sd_index.shape[1]

    @property
    def has_group_sd(self) -> NDArray[np.bool_]:
        """Whether each random effect's SD differs between groups."""
        return np.ptp(self.sd_index, axis=0) > 0


@dataclass(frozen=True)
class Design:
    """A cell holds one participant's trials with the same predictors and the same outcome.

    Each participant has D coefficients: first Q with random effects, then the shared ones. Arrays
    over participants have a row for each posterior mode; see `repeat_participants`.
    """

    model: ChoiceModel
    predictors: dict[str, Predictor]
    participants: list[str]
    groups: Groups
    population_coefficients: pd.DataFrame  # columns: parameter, term, constant, unit
    participant_coefficients: pd.DataFrame  # the same columns, with D rows
    random_effect_count: int  # Q
    expectation_matrix: Array  # participants x D x P: population to participant coefficients
    participant_of_mode: Index  # of each row of `expectation_matrix`
    matrix: Array  # cells x D
    participant_index: Index  # of each cell
    is_upper: NDArray[np.bool_]  # of each cell
    upper_proportion: Array  # of the responses in each cell's condition
    is_miss: NDArray[np.bool_]  # of each cell
    limits: Array  # cells x 3: the lower and upper truncation limits, and the deadline
    drift_sign: Array  # of each cell: -1 where drift points to the lower response, and else 1
    items: list[str]
    item_index: Index  # of each cell
    item_effects: Array  # on drift (..., items); see `with_item_effects`
    cell_index: Index  # of each trial
    observations: WeightedObservations  # the trials within their limits, with ties merged
    node_count: int | None = None  # of a coarser quadrature over across-trial variability

    @property
    def random_effects(self) -> pd.DataFrame:
        """The rows of `participant_coefficients` that vary over participants."""
        return self.participant_coefficients.head(self.random_effect_count)

    @property
    def random_expectation_matrix(self) -> Array:
        """The part of `expectation_matrix` for the `random_effects`."""
        return self.expectation_matrix[:, : self.random_effect_count]

    @property
    def first_modes(self) -> Index:
        """The index of each participant's first row in `participant_of_mode`."""
        return np.flatnonzero(np.diff(self.participant_of_mode, prepend=-1))

    def with_item_effects(self, effects: Array) -> Self:
        return replace(self, item_effects=effects)

    def build_fixed_matrix(self, parameter: str, table: pd.DataFrame) -> Array:
        """Map all population coefficients to one parameter's linear predictor at these rows."""
        matrix = np.zeros((len(table), len(self.population_coefficients)))
        columns = self.population_coefficients["parameter"] == parameter
        matrix[:, columns] = self.predictors[parameter].build_fixed_matrix(table)
        return matrix

    def build_random_matrix(self, parameter: str, table: pd.DataFrame) -> Array:
        """Map a participant's Q coefficients to one parameter's linear predictor at these rows."""
        matrix = np.zeros((len(table), self.random_effect_count))
        columns = self.random_effects["parameter"] == parameter
        matrix[:, columns] = self.predictors[parameter].build_random_matrix(table)
        return matrix

    def compute_linear_predictors(self, coefficients: Array) -> dict[str, Any]:
        """Compute each cell's linear predictors, from coefficients (..., participants, D)."""
        parameters = self.participant_coefficients["parameter"].to_numpy()
        linear = {
            name: sum(
                coefficients[..., self.participant_index, column] * self.matrix[:, column]
                for column in np.flatnonzero(parameters == name)
            )
            for name in self.predictors
        }
        if self.items:
            item_effects = self.drift_sign * self.item_effects[..., self.item_index]
            linear["drift"] = linear["drift"] + item_effects
        return linear

    def compute_parameters(self, linear: dict[str, Array], cell: Index) -> dict[str, Any]:
        """Compute every parameter's natural value in these cells, and their `upper_proportion`."""
        natural = self.model.apply_inverse_links(linear)
        parameters = {name: x[..., cell] if name in linear else x for name, x in natural.items()}
        return parameters | {"upper_proportion": self.upper_proportion[cell]}

    def compute_contaminant_density(self, observations: WeightedObservations) -> Array:
        cell = observations.cell
        return contaminants.compute_contaminant_density(
            self.model, observations.rt, self.is_upper[cell], self.upper_proportion[cell]
        )

    def compute_log_density(
        self, linear: dict[str, Array], observations: WeightedObservations
    ) -> Array:
        """Compute each observation's log density, conditional on its being in the data."""
        model, cell = self.model, observations.cell
        is_coarse = self.node_count and model.family == "diffusion"
        quadrature = {"nodes": self.node_count} if is_coarse else {}
        parameters = self.compute_parameters(linear, cell) | quadrature
        log_density = contaminants.compute_log_density(
            model, observations.rt, self.is_upper[cell], parameters
        )
        if np.isinf(self.limits[:, 1]).all():
            return log_density
        response_term, miss_term = truncation.compute_truncation_terms(
            model, self.limits, model.apply_inverse_links(linear) | quadrature
        )
        log_density = log_density + response_term[..., cell]
        return np.where(self.is_miss[cell], miss_term[..., cell], log_density)

    def compute_cell_log_likelihood(
        self, linear: dict[str, Array], observations: WeightedObservations
    ) -> Array:
        """Sum the weighted log densities in each cell that has observations."""
        starts = np.flatnonzero(np.diff(observations.cell, prepend=-1))
        weighted = self.compute_log_density(linear, observations) * observations.weight
        return np.add.reduceat(weighted, starts, axis=-1)

    def compute_log_likelihood(
        self, coefficients: Array, observations: WeightedObservations
    ) -> np.ndarray:
        """Compute each participant's log likelihood, from coefficients (participants, D)."""
        linear = self.compute_linear_predictors(coefficients)
        weighted = self.compute_log_density(linear, observations) * observations.weight
        rows = self.participant_index[observations.cell]
        return np.bincount(rows, weighted, len(self.participant_of_mode))

    def iterate_log_densities(
        self, draws: Array, observations: WeightedObservations
    ) -> Iterator[Array]:
        """Yield log densities as draws x observations, in blocks of observations."""
        count = len(observations.rt)
        block_count = min(count, 1 + count * len(draws) // BLOCK_SIZE)
        for block in np.array_split(np.arange(count), block_count):
            design, selected = self.restrict_cells(observations.select(block))
            yield design.compute_log_density(design.compute_linear_predictors(draws), selected)

    def sum_by_participant(self, cell_values: Array) -> Array:
        cells = np.arange(len(self.participant_index))
        shape = len(self.participant_of_mode), len(cells)
        indicator = sparse.csr_array((np.ones(len(cells)), (self.participant_index, cells)), shape)
        return indicator @ cell_values

    def restrict_cells(
        self, observations: WeightedObservations
    ) -> tuple[Self, WeightedObservations]:
        """Drop the cells without observations, and renumber the observations' cells."""
        cells, renumbered = np.unique(observations.cell, return_inverse=True)
        return self._select_cells(cells), observations._replace(cell=renumbered)

    def split_cells_by_limits(
        self, trial_index: Index, rt: Array, limits: Array
    ) -> tuple[Self, WeightedObservations]:
        """Return these trials as unsorted observations, in cells that have these `limits`."""
        keys = pd.DataFrame(limits).assign(cell=self.cell_index[trial_index])
        cell = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
        first_trials = np.unique(cell, return_index=True)[1]
        design = self._select_cells(self.cell_index[trial_index][first_trials])
        times = np.where(np.isnan(rt), limits[:, 2], rt)
        observations = WeightedObservations(cell, times, np.ones(len(rt)))
        return replace(design, limits=limits[first_trials]), observations

    def repeat_participants(self, participant_of_mode: Index) -> Self:
        """Return the design with a copy of each participant's cells for each of their modes."""
        cells, participant_index = _find_members(self.participant_index, participant_of_mode)
        positions, cell = _find_members(self.observations.cell, cells)
        return replace(
            self._select_cells(cells),
            expectation_matrix=self.expectation_matrix[participant_of_mode],
            participant_of_mode=participant_of_mode,
            participant_index=participant_index,
            observations=self.observations.select(positions)._replace(cell=cell),
        )

    def _select_cells(self, cells: Index) -> Self:
        return replace(self, **{name: getattr(self, name)[cells] for name in _CELL_FIELDS})


def format_coefficient_labels(coefficients: pd.DataFrame) -> list[str]:
    return list(coefficients["parameter"] + ": " + coefficients["term"])


def build_design(model: ChoiceModel, trials: pd.DataFrame) -> Design:
    """Build the design of `model` on the sorted table that `prepare_trials` returns."""
    participant_index = trials["participant"].cat.codes.to_numpy(np.intp)
    terms = [term for formula in model.formulas.values() for term in parse_formula(formula)[0]]
    table = trials[sorted(list_variables(terms))]
    rt = trials["rt"].to_numpy()
    is_miss = np.isnan(rt)
    starts_cell = ~trials.assign(rt=is_miss).duplicated().to_numpy()
    cell_index, cell_table = np.cumsum(starts_cell) - 1, table[starts_cell]
    if len(cell_table) > MAX_CELLS:
        raise InputError(
            f"The trials have {len(cell_table):,} distinct combinations of participant, predictors "
            f"and response; the limit is {MAX_CELLS:,}. Rounding a covariate makes fewer."
        )
    is_within = table.groupby(participant_index).nunique().max() > 1
    within_variables = [name for name in table if is_within[name]]
    participant_table = table[np.diff(participant_index, prepend=-1) > 0]

    # A shared parameter's participant coefficients are its population coefficients, all of them.
    predictors = {
        name: build_predictor(
            model,
            name,
            table,
            participant_index,
            table if name in model.shared else within_variables,
        )
        for name in model.formulas
    }
    order = sorted(predictors, key=lambda name: name in model.shared)
    fixed_tables, random_tables, blocks = zip(
        *(_describe_coefficients(k, predictors[k], participant_table, table) for k in order),
        strict=True,
    )
    population = pd.concat(fixed_tables, ignore_index=True)
    coefficients = pd.concat(random_tables, ignore_index=True)
    random_effects = coefficients[~coefficients["parameter"].isin(model.shared)]
    if len(random_effects) > MAX_RANDOM_EFFECTS:
        raise InputError(
            f"These formulas give each participant {len(random_effects)} coefficients; the limit "
            f"is {MAX_RANDOM_EFFECTS}."
        )
    expectation_matrix = np.zeros((len(participant_table), len(coefficients), len(population)))
    for name, block in zip(order, blocks, strict=True):
        rows, columns = np.ix_(coefficients["parameter"] == name, population["parameter"] == name)
        expectation_matrix[:, rows, columns] = block

    matrix = np.hstack([predictors[name].build_random_matrix(cell_table) for name in order])
    drift_sign = np.ones(len(cell_table))
    if UPPER_IS_CORRECT in trials:
        drift_sign[~trials[UPPER_IS_CORRECT].to_numpy(bool)[starts_cell]] = -1
        matrix[:, coefficients["parameter"] == "drift"] *= drift_sign[:, None]
    items, item_index = [], np.zeros(len(trials), np.intp)
    if ITEM in trials:
        items = list(trials[ITEM].cat.categories)
        item_index = trials[ITEM].cat.codes.to_numpy(np.intp)

    condition = truncation.find_conditions(table)
    limits = truncation.find_limits(model, trials, condition)
    is_counted = truncation.is_within_limits(rt, limits)
    if not model.has_contaminants:  # the fastest response then bounds the non-decision time
        is_counted |= rt == limits[:, 0]
    if not (is_counted & ~is_miss).any():
        raise InputError("No condition has a response between its fastest and its slowest.")
    times = np.where(is_miss, limits[:, 2], rt)
    effect_predictors = [predictors[name] for name in random_effects["parameter"]]
    return Design(
        model=model,
        predictors=predictors,
        participants=list(trials["participant"].cat.categories),
        groups=_find_groups(model, effect_predictors, participant_table),
        population_coefficients=population,
        participant_coefficients=coefficients,
        random_effect_count=len(random_effects),
        expectation_matrix=expectation_matrix,
        participant_of_mode=np.arange(len(participant_table)),
        matrix=matrix,
        participant_index=participant_index[starts_cell],
        is_upper=trials["upper"].to_numpy()[starts_cell],
        upper_proportion=_compute_upper_proportions(trials, condition)[starts_cell],
        is_miss=is_miss[starts_cell],
        limits=limits[starts_cell],
        drift_sign=drift_sign,
        items=items,
        item_index=item_index[starts_cell],
        item_effects=np.zeros(len(items)),
        cell_index=cell_index,
        observations=_merge_ties(cell_index[is_counted], times[is_counted]),
    )


def _find_groups(
    model: ChoiceModel, effect_predictors: list[Predictor], participant_table: pd.DataFrame
) -> Groups:
    """A random effect has an SD for each combination of its formula's between-participant factors.

    If one combination has fewer than `MIN_GROUP_SIZE` participants, that effect has one SD.
    """
    all_factors: dict[str, None] = {}
    sd_indices, sd_count = [], 0
    for predictor in effect_predictors:
        factors = [name for name in predictor.between_variables if name in predictor.levels]
        index = np.zeros(len(participant_table), np.intp)
        if model.group_sds and factors:
            groups = participant_table.groupby(factors, observed=True)
            if groups.size().min() >= MIN_GROUP_SIZE:
                index = groups.ngroup().to_numpy()
                all_factors |= dict.fromkeys(factors)
        sd_indices.append(sd_count + index)
        sd_count += int(index.max()) + 1
    sd_index, first_members, group_index = np.unique(
        np.column_stack(sd_indices), axis=0, return_index=True, return_inverse=True
    )
    levels = participant_table[list(all_factors)].to_numpy()[first_members]
    return Groups([", ".join(row) or "all" for row in levels], group_index, sd_index)


def _compute_upper_proportions(trials: pd.DataFrame, condition: Index) -> Array:
    """By condition and stimulus, with one added response of each kind to avoid 0 and 1."""
    group = 2 * condition + np.asarray(trials.get(UPPER_IS_CORRECT, 0))
    has_response = trials["rt"].notna()
    upper_count = np.bincount(group, trials["upper"] & has_response)
    return ((upper_count + 1) / (np.bincount(group, has_response) + 2))[group]


def _merge_ties(cell: Index, rt: Array) -> WeightedObservations:
    starts = np.flatnonzero((np.diff(cell, prepend=-1) != 0) | (np.diff(rt, prepend=-1) != 0))
    counts = np.diff(starts, append=len(rt))
    return WeightedObservations(cell[starts], rt[starts], counts.astype(float))


def _find_members(sorted_groups: Index, requested: Index) -> tuple[Index, Index]:
    """Return the positions of each requested group's members, and their index in `requested`."""
    starts = np.searchsorted(sorted_groups, requested)
    sizes = np.searchsorted(sorted_groups, requested, side="right") - starts
    request_index = np.repeat(np.arange(len(requested)), sizes)
    offsets = starts + sizes - np.cumsum(sizes)
    return np.arange(len(request_index)) + offsets[request_index], request_index


def _describe_coefficients(
    parameter: str, predictor: Predictor, participant_table: pd.DataFrame, table: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, Array]:
    """Tabulate the population and participant coefficients, and map the first to the second."""
    covariate_values = {}
    for name, centre in predictor.centres.items():
        root_mean_square = np.sqrt(np.mean((table[name] - centre) ** 2))
        covariate_values[name] = [centre - root_mean_square, centre + root_mean_square]
    grid = predictor.build_grid(covariate_values)
    fixed_table, random_table = (
        pd.DataFrame(
            {
                "parameter": parameter,
                "term": matrix.columns,
                # The coefficients that give every cell the value 1.
                "constant": np.linalg.lstsq(matrix, np.ones(len(grid)))[0].round(12),
                # The typical absolute value of the coefficient's column.
                "unit": matrix.abs().max().to_numpy(),
            }
        )
        for matrix in (predictor.build_fixed_matrix(grid), predictor.build_random_matrix(grid))
    )
    within_grid = grid.drop(columns=predictor.between_variables).drop_duplicates()
    if within_grid.shape[1] == 0:
        within_grid = within_grid.head(1)
    crossed = participant_table[predictor.between_variables].merge(within_grid, how="cross")
    fixed_matrix = predictor.build_fixed_matrix(crossed).to_numpy()
    fixed_matrix = fixed_matrix.reshape(len(participant_table), len(within_grid), -1)
    random_matrix = predictor.build_random_matrix(crossed.head(len(within_grid))).to_numpy()
    return fixed_table, random_table, np.linalg.pinv(random_matrix) @ fixed_matrix
