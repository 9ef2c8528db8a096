"""Describe a fit in words: its data, its priors and a paragraph for a methods section."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from trialwise.diffusion.design import Design
from trialwise.diffusion.effect_tests import PARAMETER_NAMES, EffectTest
from trialwise.diffusion.fitted_model import FittedModel
from trialwise.diffusion.likelihood.contaminants import TAIL_PROBABILITY
from trialwise.diffusion.priors import (
    StudentPriors,
    get_item_sd_priors,
    get_population_priors,
    get_sd_priors,
)
from trialwise.errors import format_names
from trialwise.results.selection import describe_exclusions

FAMILY_NAMES = {
    "diffusion": "diffusion model (diffusion constant 1)",
    "lba": "linear ballistic accumulator",
}


def format_cell(cell: Mapping[Any, Any]) -> str:
    return ", ".join(cell.values()) or "all"


def list_facts(fit: FittedModel) -> list[tuple[str, str]]:
    """List what the fit used, as headings and their text."""
    design, record, rt = fit.design, fit.record, fit.trials["rt"]
    unit = {"s": "seconds", "ms": "milliseconds"}[record["rt_unit"]]
    facts = {
        "Data": _describe_size(fit),
        "Columns": _describe_columns(record),
        "Where": record["where"],
        "Excluded": _list_exclusions(record),
        "Checks": " ".join(record["data_notes"]),
        "Responses": f"{record['upper']} is upper and {record['lower']} is lower. "
        + _describe_direction(record),
        "Times": f"From {rt.min():g} to {rt.max():g} s, read as {unit}; results are in seconds. "
        + _describe_truncation(fit),
        "Formulas": _describe_formulas(design),
        "Design": _describe_variables(design),
        "Groups": _describe_group_sds(design),
        "Contaminants": _describe_contaminants(design),
    }
    if multimodal := record["several_modes"]:
        facts["Fast responses"] = (
            f"Those of participant{'s' * (len(multimodal) > 1)} {format_names(multimodal)} may be "
            "guesses or the leading edge. The fit averages over both posterior modes."
        )
    if record["prior_only"]:
        facts["Prior"] = "These draws come from the prior; the responses were ignored."
    return [(heading, text) for heading, text in facts.items() if text]


def build_methods(fit: FittedModel, tests: Sequence[EffectTest]) -> str:
    """Build a paragraph that specifies the model, its priors, the sampler and these tests."""
    design, model, record = fit.design, fit.model, fit.record
    priors = []
    for name, prior in model.priors.items():
        distribution = _format_distribution(prior.df, prior.location, prior.scale)
        text = f"{PARAMETER_NAMES[name]} ({prior.link} link) {distribution}"
        if name not in model.shared:
            text += f", SD half-{_format_distribution(prior.sd_df, 0, prior.sd_scale)}"
        priors.append(text)
    dependence = "correlated, with an LKJ(1) prior" if model.correlated else "independent"
    shared = " and the ".join(PARAMETER_NAMES[name] for name in model.shared)
    variables = _describe_variables(design)
    sentences = [
        f"We fitted a hierarchical {FAMILY_NAMES[model.family]} to {_describe_size(fit)} with "
        f"trialwise {record['version'] or '0.1.0'}, taking “{record['upper']}” as the upper "
        "response.",
        _describe_direction(record),
        record["columns"] and f"The columns were: {_describe_columns(record)}.",
        describe_exclusions(record["where"], record["left_out"]),
        _describe_truncation(fit),
        f"The formulas were {_describe_formulas(design)}.",
        variables
        and f"In them, {variables}. Factors were dummy coded, and a covariate's prior "
        "scales were per SD of that covariate.",
        "Intercepts and within-participant terms had by-participant random effects"
        f"{shared and f', except for the {shared}'}; these were normal and {dependence}.",
        _describe_group_sds(design),
        design.items
        and "Items had normal random effects on drift, with the same prior on their SD.",
        _describe_contaminants(design),
        "The priors on coefficients (centred on zero for differences and slopes) and on "
        f"between-participant SDs were: {'; '.join(priors)}.",
        _describe_sampler(fit),
        _describe_tests(tests),
    ]
    return " ".join(str(sentence) for sentence in sentences if sentence)


def build_prior_table(design: Design) -> pd.DataFrame:
    def format_sd_priors(priors: StudentPriors) -> list[str]:
        return [f"half-{text}" for text in map(_format_distribution, *priors, strict=True)]

    population_priors = list(map(_format_distribution, *get_population_priors(design), strict=True))
    sd_priors = format_sd_priors(get_sd_priors(design))[: design.random_effect_count]
    items = pd.DataFrame({"prior": format_sd_priors(get_item_sd_priors(design))})
    table = pd.concat(
        [
            design.population_coefficients.assign(quantity="mean", prior=population_priors),
            design.random_effects.assign(quantity="between-participant SD", prior=sd_priors),
            items.assign(quantity="between-item SD", parameter="drift", term="Intercept"),
        ]
    )
    table["link"] = [design.model.priors[name].link for name in table["parameter"]]
    return table.set_index(["quantity", "parameter", "term"])[["link", "prior"]]


def _describe_size(fit: FittedModel) -> str:
    items = f" and {len(fit.design.items):,} items" if fit.design.items else ""
    return f"{len(fit.trials):,} trials from {len(fit.design.participants)} participants{items}"


def _describe_columns(record: Mapping[str, Any]) -> str:
    return "; ".join(f"{role} {format_names(names)}" for role, names in record["columns"].items())


def _list_exclusions(record: Mapping[str, Any]) -> str:
    return "; ".join(f"{count:,} trials: {reason}" for reason, count in record["left_out"].items())


def _describe_direction(record: Mapping[str, Any]) -> str:
    if "stimulus" in record["columns"]:
        return "Drift points toward the correct response, and bias toward the upper one."
    return "Drift and bias point toward the upper one."


def _describe_truncation(fit: FittedModel) -> str:
    sentences, deadline = [], fit.record["deadline"]
    if fit.model.truncated:
        slowest = "each participant's slowest" if fit.model.truncated_by_participant else "slowest"
        sentences.append(
            "To allow for deadlines and trimming, the likelihood is truncated at each condition's "
            f"fastest and {slowest} response."
        )
    if deadline is not None:
        limit = f"in column {deadline!r}" if isinstance(deadline, str) else f"of {deadline:g} s"
        miss_count = fit.trials["rt"].isna().sum()
        sentences.append(
            f"{miss_count:,} trials with no response by the deadline {limit} count as censored or, "
            "in an estimated proportion, as lapses."
            if miss_count
            else f"The data hold no trials that missed the deadline {limit}."
        )
    return " ".join(sentences) or "The likelihood allows for no deadline or trimming."


def _describe_variables(design: Design) -> str:
    descriptions: dict[str, None] = {}
    for parameter, predictor in design.predictors.items():
        if parameter in design.model.shared:
            continue
        for name in [*predictor.levels, *predictor.centres]:
            level = "between" if name in predictor.between_variables else "within"
            variable_type = "factor" if name in predictor.levels else "covariate"
            centring = (
                f", centred at {centre:.4g}" if (centre := predictor.centres.get(name)) else ""
            )
            descriptions[f"{name} is a {level}-participant {variable_type}{centring}"] = None
    return "; ".join(descriptions)


def _describe_group_sds(design: Design) -> str:
    parameters = design.random_effects["parameter"][design.groups.has_group_sd].unique()
    names = ", ".join(PARAMETER_NAMES[name] for name in parameters)
    return names and f"Each group has its own between-participant SDs of {names}."


def _describe_sampler(fit: FittedModel) -> str:
    record = fit.record
    if record["method"] != "nuts":
        return f"The method was {record['method']}. {fit.diagnostics.problems[0]}"
    adaptation = f" at adapt_delta {record['adapt_delta']:g}" if record.get("adapt_delta") else ""
    if record.get("attempts", 1) > 1:
        adaptation += ", after a restart because earlier draws failed a check"
    if record.get("resampled"):
        adaptation += ", on a coarser likelihood that importance resampling corrected"
    reductions = ""
    if count := record.get("step_size_reductions"):
        reductions = (
            f" Divergent draws had been sampled again, with {count} reduction(s) of the step size."
        )
    return (
        f"Stan's NUTS sampler ran {fit.posterior.sizes['chain']} chain(s) with {record['warmup']} "
        f"warm-up iterations{adaptation}, from seed {record['seed']}. It gave "
        + " ".join(str(fit.diagnostics).split())
        + reductions
    )


def _describe_tests(tests: Sequence[EffectTest]) -> str:
    if not tests:
        return ""
    descriptions = []
    for test in tests:
        hypothesis = "equivalence" if test.bounds else test.alternative
        descriptions.append(f"{test.name} on {test.outcome.name} ({hypothesis}; {test.prior})")
    return (
        f"Bayes factors had a prior on δ, the effect divided by {tests[0].standardizer}, on the "
        f"scale of the link, with all other terms in the model. We tested "
        f"{'; '.join(descriptions)}."
    )


def _format_distribution(df: float, location: float, scale: float) -> str:
    prefix = "Normal(" if np.isinf(df) else "Cauchy(" if df == 1 else f"t({df:g}, "
    return f"{prefix}{location:z.3g}, {scale:.3g})"


def _describe_formulas(design: Design) -> str:
    return "; ".join(
        f"{name} ~ {value}" if isinstance(value, str) else f"{name} fixed at {value:g}"
        for name, value in design.model.parameters.items()
        if name not in ("contaminant", "lapse") and (value != 0 or name in ("drift", "ndt"))
    )


def _describe_contaminants(design: Design) -> str:
    model = design.model
    if not model.has_contaminants:
        return "The model has no contaminants, so the fastest responses limit non-decision time."
    rate = model.parameters["contaminant"]
    proportion = "estimated" if isinstance(rate, str) else f"fixed at {rate:g}"
    responses = "They are guesses."
    if model.guess_limit < np.inf:
        responses = (
            "Fast ones are guesses, and slow ones have their condition's response proportions; at "
            f"{model.guess_limit:.3g} s half are guesses."
        )
    return (
        f"Contaminants, whose proportion is {proportion}, have a time uniform up to "
        f"{model.contaminant_range:.3g} s ({TAIL_PROBABILITY:.0%} of them slower). {responses}"
    )
