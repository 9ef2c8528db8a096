"""`trialwise mixed`."""

from argparse import Namespace
from typing import Any

import trialwise
from trialwise.cli.contrasts import (
    DEFAULT_PRIOR_HELP,
    build_tests_group,
    parse_tests,
    resolve_arguments,
)
from trialwise.cli.data import FILES, TRIALS, read_data
from trialwise.cli.differences import (
    analyse_differences,
    build_differences_group,
    get_score_builders,
    list_score_tables,
)
from trialwise.cli.options import Option, OptionGroup, get_arguments, validate_dependencies
from trialwise.cli.outputs import (
    APA,
    LME4,
    REPORT,
    build_output_group,
    list_table_files,
    print_result,
    save_exports,
    save_report,
    save_results,
    validate_outputs,
)
from trialwise.cli.ttest import MEASURE

SUMMARY = "a linear or logistic mixed model, with a Bayes factor and a p-value for each term"
MODEL = OptionGroup(
    "mixed model",
    Option(
        "--formula",
        "F",
        'the fixed effects, such as "group * cue + age"; a column of numbers is a covariate, '
        "unless it has two values or is written C(column)",
        required=True,
    ),
    Option("--binary", None, "a logistic model, for a measure that is 0 or 1"),
    Option("--success", "LABEL", "a logistic model of this label against all others"),
)
_PRIORS = OptionGroup(
    "Bayes factors",
    Option(
        "--prior-scale",
        "R",
        f"a fixed SD for δ's prior (default: {DEFAULT_PRIOR_HELP})",
        type=float,
    ),
    Option("--effect-scale", "X", "or on the effect, on the model scale", type=float),
    Option("--anova", None, "only the F tests, which are quicker"),
)
_TESTS = build_tests_group("TERM", "a one-sided test of a term; needs --alternative")
_DIFFERENCES = build_differences_group("cue at session=1")
_OUTPUT = build_output_group(REPORT, APA, LME4)
GROUPS = (FILES, TRIALS, MEASURE, MODEL, _PRIORS, _TESTS, _DIFFERENCES, _OUTPUT)


def run(options: Namespace) -> None:
    validate_dependencies(options, test=["alternative"])
    requests = parse_tests(options, _TESTS)
    outputs = ("out", "report", "apa", "lme4")
    if "anova" in options and get_arguments(options, _TESTS, _DIFFERENCES, *outputs):
        raise trialwise.InputError("--anova only prints. Omit it for contrasts or files.")
    table_names = ["terms", "cells", "sds", "participants", *["items"] * ("item" in options)]
    validate_outputs(options, _OUTPUT, table_names + list_score_tables(options))
    data = read_data(options, MEASURE)
    arguments = get_arguments(options, TRIALS, MEASURE, MODEL, _PRIORS)
    is_anova = arguments.pop("anova", False)
    fit = trialwise.fit_mixed(data, **arguments)
    if is_anova:
        summary = {"terms": fit.anova().reset_index().to_dict("records")}
        return print_result(options, summary, str(fit.describe(bayes=False)))

    functions: dict[str, Any] = {
        "test": fit.test_one_sided,
        "simple": fit.simple,
        "pairs": fit.pairs,
        "contrast": fit.contrast,
        "trends": fit.test_trends,
        "equivalence": fit.test_equivalence,
    }
    follow_ups = [functions[x.test_type](x.term, **resolve_arguments(x, data)) for x in requests]
    differences = analyse_differences(fit, options)
    builders = [lambda: fit.terms.table, fit.cells, fit.sds, fit.participants, fit.items]
    tables = dict(zip(table_names, builders, strict=False))
    tables |= get_score_builders(options, differences)
    summary = {}
    if "json" in options or "out" in options:  # it repeats the work of the printout
        summary = fit.to_dict() | list_table_files(options, tables)
        summary["follow_ups"] = [tests.to_dict() for tests in follow_ups]
        summary["individual_differences"] = [result.to_dict() for result in differences]
    print_result(options, summary, "\n\n".join(map(str, [fit, *follow_ups, *differences])))
    save_results(options, summary, tables)
    save_exports(options, fit, [fit.terms, *follow_ups])
    if "report" in options:
        from trialwise.report import mixed_report

        save_report(options, mixed_report, fit, follow_ups, differences)
