"""Number formats, sentences and the table of tests, on records that need no model."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from trialwise import InputError
from trialwise.design import Cells, build_term_contrast
from trialwise.results import (
    Description,
    EquivalenceTest,
    Estimate,
    HypothesisTest,
    Outcome,
    Tests,
    WaldTest,
    build_sentence,
    format_bayes_factor,
    format_estimate,
    format_p,
    validate_alternative,
    validate_bounds,
)
from trialwise.results.error_bars import compute_within_margins
from trialwise.results.selection import describe_exclusions

CELLS = Cells({"cue": ["invalid", "valid"], "side": ["left", "right"], "dose": list("abc")}, {})
RECORD = HypothesisTest(
    contrast=build_term_contrast(CELLS, "cue"),
    outcome=Outcome("rt", "rt", "mean rt", " ms"),
    prior="δ ~ Normal(0, 1)",
    log_bf10=math.log(12_000),
    log_bf10_error=0.001,
    wald=WaldTest(25, 1, 29, estimate=-20, standard_error=4),
    effect=Estimate(-20, -28.2, -11.8),
    delta=Estimate(-0.25, -0.4, -0.1),
)


def tabulate(*records, adjusted=False):
    return Tests("Title", records, replace, adjusted)


def test_sentence_has_direction_size_interval_statistic_p_and_bayes_factor():
    assert build_sentence(RECORD) == (
        "The evidence favoured an effect of cue on rt, BF10 = 1.2 × 10⁴, F(1, 29) = 25.00, "
        "p < .001. The estimated mean rt was lower for valid than for invalid, with a difference "
        "of -20.0 ms, 95% CrI [-28.2, -11.8]; δ = -0.25, 95% CrI [-0.40, -0.10]."
    )


def test_sentence_names_the_factors_of_an_interaction():
    record = replace(RECORD, contrast=build_term_contrast(CELLS, "cue:side"))
    assert "cue (valid − invalid) × side (right − left)" in build_sentence(record)


@pytest.mark.parametrize(
    ("log_bf10", "bound", "expected"),
    [
        (-2, None, "favoured no effect of cue on rt, although the p-value was below .05, BF10 ="),
        (0.5, None, "was inconclusive about an effect"),
        (5, "lower", "favoured an effect of cue on rt, BF10 > 148"),
        (5, "upper", "was inconclusive"),
        (-5, "lower", "was inconclusive"),
    ],
)
def test_sentence_conclusion_matches_the_bayes_factor(log_bf10, bound, expected):
    assert expected in build_sentence(replace(RECORD, log_bf10=log_bf10, bound=bound))


def test_one_sided_p_is_the_tail_of_the_signed_t():
    less, greater = (replace(RECORD, alternative=side) for side in ("less", "greater"))
    assert less.p == pytest.approx(stats.t.cdf(-5, 29))
    assert less.p == pytest.approx(RECORD.p / 2) == pytest.approx(1 - greater.p)
    assert "t(29) = -5.00" in build_sentence(less)


def test_tests_without_p_values_have_no_frequentist_columns():
    record = replace(RECORD, wald=None, p_b="< .001", equivalence=EquivalenceTest(-5, 5))
    tests = tabulate(record, record, adjusted=True)
    assert not {"p", "p_holm", "f"} & set(tests.table)
    assert "lay outside the equivalence bounds of -5 and 5 ms" in tests.sentences[0]
    assert "pB" in tests.to_apa_table() and "pB" in repr(tests)


def test_apa_table_is_text_and_leaves_undefined_cells_empty():
    omnibus = HypothesisTest(
        contrast=build_term_contrast(CELLS, "dose"),
        outcome=RECORD.outcome,
        prior="another prior",
        log_bf10=0,
        wald=WaldTest(3, 2, 58, 0.75),
    )
    tests = tabulate(RECORD, omnibus)
    assert tests.to_apa_table().loc["dose"].to_dict() == {
        "Contrast": "",
        "Estimate [95% CrI]": "",
        "F": "3.00",
        "df": "1.50, 43.50",
        "p": f"{stats.f.sf(3, 1.5, 43.5):.3f}"[1:],
        "BF10": "1.00",
        "δ [95% CrI]": "",
    }
    assert "δ ~ Normal(0, 1), for cue" in repr(tests)
    assert repr(pickle.loads(pickle.dumps(tests))) == repr(tests)


@pytest.mark.parametrize(("log_bf10", "error", "count"), [(1, 0.06, 1), (20, 0.5, 0), (20, 2, 1)])
def test_notes_warn_of_a_monte_carlo_error_that_matters(log_bf10, error, count):
    assert len(tabulate(replace(RECORD, log_bf10=log_bf10, log_bf10_error=error)).notes) == count


def test_format_bayes_factor_round_trips():
    digits = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
    for log_bf in [*np.random.default_rng(1).normal(0, 8, 2000), math.log(9_970), -math.log(1001)]:
        text = format_bayes_factor(log_bf)
        assert float(text.replace(" × 10", "e").translate(digits)) == pytest.approx(
            math.exp(log_bf), rel=0.05
        )
        assert not text.startswith("10.0 ×") and "e" not in text


def test_format_p_never_rounds_across_alpha():
    for p in np.random.default_rng(1).uniform(0.049, 0.051, 500):
        assert (float(format_p(p)) < 0.05) == (p < 0.05) or abs(p - 0.05) < 1e-6


def test_format_estimate_has_no_negative_zero():
    assert format_estimate(-1e-9, -1, 1) == "0.00 [-1.00, 1.00]"


def test_description_escapes_labels_in_html():
    table = pd.DataFrame({"<i>": ["<i>"]}, index=["a:<i>"])
    html = Description("<i>", [("<i>", "<i>")], {"<i>": table}, ["<i>"])._repr_html_()
    assert "<i>" not in html and "a:<wbr>&lt;i&gt;" in html


@pytest.mark.parametrize("bounds", [5, (5,), (5, -5), (1, 2), (-1, math.inf), ("a", "b"), None])
def test_validate_bounds_rejects_all_but_an_interval_around_zero(bounds):
    with pytest.raises(InputError, match="bounds must be two finite numbers"):
        validate_bounds(bounds, RECORD.contrast)


def test_validate_alternative_rejects_unknown_names_and_omnibus_tests():
    with pytest.raises(InputError, match="got 'larger'"):
        validate_alternative("larger", RECORD.contrast)
    with pytest.raises(InputError, match="dose has 2"):
        validate_alternative("less", build_term_contrast(CELLS, "dose"))


def test_within_margins_of_two_cells_match_the_paired_t_test():
    values = np.random.default_rng(1).normal(size=(12, 2)) + 100 * np.arange(12)[:, None]
    participant, cue = np.indices(values.shape).reshape(2, -1)[:, 1:]  # the first is incomplete
    lower, upper = stats.ttest_rel(*values[1:].T).confidence_interval()
    margins = compute_within_margins(values[participant, cue], participant, cue, 2)
    assert margins.tolist() == pytest.approx([(upper - lower) / 2 / math.sqrt(2)] * 2)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("acc==1 & !practice", "acc was 1 and practice was false"),
        (
            "notna(`key rt`) and (a < 2 or b)",
            "key rt was recorded and (a was below 2 or b was true)",
        ),
        ("not repeats_previous(id, rt)", "the values of id, rt did not repeat the previous row"),
    ],
)
def test_describe_exclusions_words_the_condition(where, expected):
    assert describe_exclusions(where, {}) == f"We analysed the trials in which {expected}."
