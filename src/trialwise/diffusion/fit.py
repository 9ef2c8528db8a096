"""Fit a hierarchical choice model: prepare the trials, build the design and sample."""

import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Literal

import pandas as pd

from trialwise.design import list_variables, parse_formula
from trialwise.diffusion.design import build_design
from trialwise.diffusion.inference.sampler import SamplerSettings, sample_posterior
from trialwise.diffusion.likelihood.truncation import is_trimmed
from trialwise.diffusion.model import ChoiceModel, Prior, build_model
from trialwise.diffusion.preparation import TrialColumns, prepare_trials
from trialwise.diffusion.result import DiffusionFit
from trialwise.errors import InputError
from trialwise.sampling import SamplerWarning


def fit_diffusion(
    data: pd.DataFrame,
    *,
    participant: str | Sequence[str],
    rt: str,
    response: str,
    upper: object,
    rt_unit: str = "s",
    stimulus: str | None = None,
    item: str | Sequence[str] = (),
    deadline: float | str | None = None,
    drift: str | float = "1",
    boundary: str | float = "1",
    ndt: str | float = "1",
    bias: str | float = "1",
    drift_sd: str | float | None = None,
    start_range: str | float | None = None,
    ndt_range: str | float | None = None,
    urgency: str | float | None = None,
    family: str = "diffusion",
    contaminants: bool | float = True,
    contaminant_range: float | None = None,
    truncated: bool | Literal["condition", "participant"] = True,
    priors: Mapping[str, Prior] | None = None,
    shared: Sequence[str] | None = None,
    correlated: bool = True,
    group_sds: bool = True,
    where: str | None = None,
    same_people: str | Sequence[str] = (),
    as_is: str | Sequence[str] = (),
    ignore_case: str | Sequence[str] = (),
    prior_only: bool = False,
    method: str = "nuts",
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    adapt_delta: float | None = None,
    seed: int = 1,
    cores: int | None = None,
    progress: bool = True,
) -> DiffusionFit:
    """Fit a hierarchical diffusion model, or a linear ballistic accumulator (LBA).

    Each parameter takes a formula (text, such as ``"0 + condition"``) or a fixed value (a number).
    The intercept and every within-participant term get by-participant random effects.

    Parameters
    ----------
    data : DataFrame
        One row per trial.
    participant : str or sequence of str
        The column, or columns, that identify a participant.
    rt, response : str
        The columns of the response times and of the two responses.
    upper : object
        The label in column `response` that stands for the upper boundary.
    rt_unit : {"s", "ms"}
        The unit of column `rt`. Results are always in seconds.
    stimulus : str, optional
        The column of the correct response, in the responses' own labels. Drift then points toward
        the correct response, while bias stays toward `upper`.
    item : str or sequence of str
        The column, or columns, that identify an item. Each item gets a random effect on drift.
    deadline : float or str, optional
        In seconds, or a column in `rt_unit`. A trial with no response, or no time below the
        deadline, is then a miss. An estimated proportion of all trials, `lapse`, are misses that
        have nothing to do with the deadline.
    drift, boundary, ndt, bias : str or float
        Drift rate, boundary separation, non-decision time and relative starting point.
    drift_sd, start_range, ndt_range : str or float, optional
        Across-trial variability (sv, sz and st0). The diffusion model has none by default.
    urgency : str or float, optional
        The accumulators' mean rate, for the LBA only.
    family : {"diffusion", "lba"}
    contaminants : bool or float
        True estimates the proportion of contaminants, a number fixes it, and False omits them.
    contaminant_range : float, optional
        Their range in seconds; three times the 95th percentile of the times by default.
    truncated : bool, "condition" or "participant"
        True allows for deadlines and trimming: the likelihood is conditional on each condition's
        fastest and slowest responses. The slowest is each participant's own if their slow tails
        look trimmed. "participant" always takes their own, and "condition" never. False assumes
        that no response was removed.
    priors : mapping of str to Prior, optional
        The link and priors of any parameter.
    shared : sequence of str, optional
        Parameters without random effects. By default these are the contaminant rate, `drift_sd`
        and `start_range`, which one participant's data hardly identify.
    correlated : bool
        Whether the random effects are correlated.
    group_sds : bool
        Whether each group in a parameter's formula has its own between-participant SDs of that
        parameter. That needs 3 participants in every group. False assumes equal SDs.
    where : str, optional
        Keep the trials that meet this condition, such as ``"rt > 0.2"``.
    same_people : str or sequence of str
        Columns that look like groups with reused ids, but do vary within a participant.
    as_is : str or sequence of str
        Columns in which outliers are real values, and different spellings are different labels.
    ignore_case : str or sequence of str
        Columns in which labels that differ only in letter case are one.
    prior_only : bool
        Ignore the responses, and sample from the prior.
    method : {"nuts", "advi", "advi_full_rank", "pathfinder"}
        All but NUTS are variational approximations.
    chains : int
    warmup, draws : int, optional
        Iterations per chain. By default, chains grow until they pass the convergence checks.
    adapt_delta : float, optional
        Stan's target acceptance rate. By default, each divergence reduces the step size.
    seed : int
    cores : int, optional
        The maximum number of chains that run at once; all cores by default.
    progress : bool
        Whether to show progress on standard error.

    Returns
    -------
    DiffusionFit

    Examples
    --------
    >>> import trialwise
    >>> trials = trialwise.example_data("speed_acc").query("not censor")
    >>> fit = trialwise.fit_diffusion(
    ...     trials, participant="id", rt="rt", response="response", upper="nonword",
    ...     stimulus="stim_cat", boundary="condition",
    ... )  # doctest: +SKIP
    """
    settings = SamplerSettings(
        method, bool(prior_only), chains, warmup, draws, adapt_delta, int(seed), cores, progress
    )
    if (stimulus is not None or len(item)) and not isinstance(drift, str):
        raise InputError(f"stimulus and item act on drift, so it needs a formula; got {drift}.")
    parameters = {
        "drift": drift,
        "boundary": boundary,
        "ndt": ndt,
        "bias": bias,
        "drift_sd": drift_sd,
        "start_range": start_range,
        "ndt_range": ndt_range,
        "urgency": urgency,
        "contaminant": "1" if contaminants is True else contaminants,
    }
    formulas = [value for value in parameters.values() if isinstance(value, str)]
    trials, record = prepare_trials(
        data,
        formulas,
        TrialColumns(participant, rt, response, upper, rt_unit, stimulus, item, deadline),
        where=where,
        contaminants=bool(contaminants),
        same_people=same_people,
        as_is=as_is,
        ignore_case=ignore_case,
    )
    if trials["rt"].isna().any():
        parameters["lapse"] = "1"
    if contaminant_range is None:
        contaminant_range = 3 * trials["rt"].quantile(0.95, interpolation="lower")
    if truncated is True:
        variables = list_variables(
            term for formula in formulas for term in parse_formula(formula)[0]
        )
        truncated = "participant" if is_trimmed(trials, variables) else "condition"
    median_rt = float(trials["rt"].median())
    model = build_model(
        family,
        parameters,
        priors or {},
        ["contaminant", "drift_sd", "start_range"] if shared is None else shared,
        correlated,
        contaminant_range,
        # Truncation limits come from the responses, which a sample from the prior ignores.
        truncated=False if prior_only else truncated,
        guess_limit=median_rt,
        group_sds=group_sds,
    )
    _validate_fixed_ndt(model, median_rt)

    posterior, sample_stats, sampler_record = sample_posterior(
        build_design(model, trials), settings
    )
    record |= sampler_record | {"version": version("trialwise")}
    fit = DiffusionFit(model, trials, posterior, sample_stats, record)
    for message in fit.diagnostics.problems + fit.cautions:
        warnings.warn(message, SamplerWarning, stacklevel=2)
    return fit


def _validate_fixed_ndt(model: ChoiceModel, median_rt: float) -> None:
    ndt = model.parameters["ndt"]
    if model.has_contaminants and not isinstance(ndt, str) and ndt >= median_rt:
        raise InputError(
            f"A non-decision time of {ndt:g} s is above the median response time, {median_rt:g} s, "
            "so contaminants would make up most of the data. Fixed values are in seconds, whatever "
            "the unit of the data."
        )
