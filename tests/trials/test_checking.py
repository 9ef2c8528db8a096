"""Conversion, selection and validation of trials."""

import ast
import re

import numpy as np
import pandas as pd
import pytest

from trialwise.trials import (
    InputError,
    check_trials,
    example_data,
    match_level,
    read_trials,
    validate_between,
)
from trialwise.trials.columns import convert_and_count_labels


def check_columns(participant="id", **columns):
    """Check a column `x` or `rt` of one participant's trials."""
    options = {
        key: columns.pop(key)
        for key in ["where", "labels", "as_is", "ignore_case"]
        if key in columns
    }
    data = pd.DataFrame({"id": "p", **columns})
    numeric = [name for name in ["x", "rt"] if name in columns]
    return check_trials(data, participant=participant, numeric=numeric, **options)


def parse_remedy(error, name):
    """The argument that a message offers, as it would be pasted."""
    text = re.search(rf"""{name}=('[^']*'|"[^"]*"|\[.*?\])""", str(error.value))[1]
    return {name: ast.literal_eval(text)}


def test_check_trials_selects_the_papers_trials():
    checked = check_trials(
        example_data("speed_acc"),
        participant="id",
        positive=["rt"],
        where="!censor & frequency == 'low' & condition == 'accuracy' & response == stim_cat",
    )
    assert (len(checked.table), checked.participant.nunique()) == (2438, 17)


def test_check_trials_counts_each_exclusion_once_and_preserves_input():
    data = pd.DataFrame(
        {
            "id": [1, 1, None, 2, 2, 2, 2, 3, 3, 3],
            "RT ": [0.5, 0, 0.4, -1, -0.001, np.inf, None, 0.7, 0.8, 0.9],
            "key": ["a", "a", "a", "b", "b", "b", "b", " ", "b", "c"],
        },
        index=[7] * 10,
    )
    before = data.copy()
    checked = check_trials(data, participant="id", positive=["rt"], labels=["key"])
    assert checked.left_out == {
        "missing id": 1,
        "missing key": 1,
        "missing rt": 1,
        "infinite rt": 1,
        "rt of zero or less": 3,
    }
    assert checked.table["rt"].to_dict() == {0: 0.5, 1: 0.8, 2: 0.9}
    assert checked.participant.to_dict() == {0: "1", 1: "3", 2: "3"}
    assert list(checked.participant.cat.categories) == ["1", "3"]
    assert data.equals(before)


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["Word", " word", "word\u00a0", "WORD.", "non  word"], ["non word", "word"]),
        (["e\u0301", "é", "CS+", "CS-", "None"], ["CS+", "CS-", "é", "None"]),
        ([10.0, 2, "2.0", -1, 0.5, 0.25], ["-1", "0.25", "0.5", "2", "10"]),
        (["s10", "s2", "S2", "s2"], ["s2", "s10"]),
    ],
)
def test_labels_are_normalized_in_any_row_order(cells, levels):
    for order in [cells, cells[::-1]]:
        assert list(check_columns(c=order, labels=["c"]).table["c"].cat.categories) == levels


def test_categorical_keeps_order_and_drops_unused_levels():
    cells = pd.Categorical(["a", "z"], ["z", "unused", "a"])
    assert list(check_columns(c=cells, labels=["c"]).table["c"].cat.categories) == ["z", "a"]


def test_match_level_ignores_case_and_notation():
    assert match_level(["0", "1"], 1.0, "c") == "1"
    assert match_level(["False", "True"], "1", "c") == "True"
    assert match_level(["word", "nonword"], " Word", "c") == "word"
    with pytest.raises(InputError, match="Did you mean 'word'"):
        match_level(["word", "nonword"], "wrod", "c")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["0,5", "1,234", "None"], [0.5, 1.234]),
        (["1,234.5", "650"], [1234.5, 650]),
        (["1.234,5", "650,25"], [1234.5, 650.25]),
        (["1\u202f234,5", " −2e1 "], [1234.5, -20]),
        (["1.234", "0.650"], [1.234, 0.65]),
        (pd.Categorical(["30", "10"]), [30, 10]),
        (["TRUE", "false"], [1, 0]),
    ],
)
def test_read_numbers_accepts_any_single_notation(cells, numbers):
    assert check_columns(x=cells).table["x"].tolist() == numbers


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["650", "1.234"], "'1.234'.*row 2.*ambiguous"),
        (["650", "1,234"], "ambiguous"),
        (["0.5", "0.6", "0,7"], "'0,7'.*row 3"),
        (["0.5", "timeout"], "'timeout'.*row 2"),
        ([np.nan, np.nan], "No trials are left.*missing x: 2"),
    ],
)
def test_read_numbers_rejects_ambiguous_cells(cells, cause):
    with pytest.raises(InputError, match=cause):
        check_columns(x=cells)


TIMES = [*np.linspace(0.4, 0.9, 30)]


@pytest.mark.parametrize("name", ["rt", "x"])
@pytest.mark.parametrize("codes", [[-1], [-0.001], [-999], [-5, -5, -5]])
def test_negative_code_among_positive_values_is_excluded(name, codes):
    values = {name: TIMES + codes}
    assert check_columns(**values).left_out == {f"{name} of zero or less": len(codes)}
    assert check_columns(**values, as_is=[name]).left_out == {}


@pytest.mark.parametrize("name", ["rt", "x"])
@pytest.mark.parametrize(
    ("inliers", "outliers"),
    [
        (TIMES, [0]),
        (TIMES, [1091]),
        (TIMES, [1091, 654, 876]),
        (TIMES, [999] * 40),
        (TIMES, [998, 999, 999, -999, -998]),
        (TIMES, [-5, -5]),
        ([*TIMES, -0.03], [-1, -1]),
        ([1000 * x for x in TIMES], [9999, 0, 0]),
        ([1000 * x for x in TIMES], [2000] * 3),
        ([0, 1, 1] * 20, [-1]),
        ([0, 1, 1] * 20, [-9, 99]),
        ([1, 2, 3, 4, 5] * 20, [9] * 3),
    ],
)
def test_outliers_are_rejected_until_excluded_or_accepted(name, inliers, outliers):
    values = {name: inliers + outliers}
    with pytest.raises(InputError, match=f"in {len(outliers)} of .*outliers") as error:
        check_columns(**values)
    assert check_columns(**values, **parse_remedy(error, "where")).table[name].tolist() == inliers
    assert (
        check_columns(**values, **parse_remedy(error, "as_is")).table[name].tolist()
        == inliers + outliers
    )


def test_negative_code_is_not_assumed_among_integer_scores():
    assert check_columns(x=[-1, *range(3, 60)]).left_out == {}
    with pytest.raises(InputError, match="outliers"):
        check_columns(x=[-1, *range(12, 60)])
    assert check_columns(x=[-1, *range(300, 900, 10)]).left_out == {"x of zero or less": 1}


def test_remedy_preserves_where_and_quotes_column():
    data = pd.DataFrame({"id": 1, "RT (s)": [*TIMES, 1091], "k": range(31)})
    columns = {"participant": "id", "numeric": ["RT (s)"]}
    with pytest.raises(InputError) as error:
        check_trials(data, **columns, where="k < 3 or k > 5")
    assert len(check_trials(data, **columns, **parse_remedy(error, "where")).table) == 27


def test_outlier_without_influence_gets_note():
    data = pd.DataFrame({"id": 1, "rt": [*TIMES * 500, 60]})
    (note,) = check_trials(data, participant="id", positive=["rt"]).notes
    assert "'60' in 1 of 15001 trials" in note


def test_outliers_exclude_tied_fast_guesses():
    data = pd.DataFrame({"id": 1, "rt": [*TIMES * 10, *[0.09] * 3]})
    assert check_trials(data, participant="id", times=["rt"], contaminants=False).notes == ()


def test_outlier_gets_note_if_contaminants_are_modelled():
    data = pd.DataFrame({"id": 1, "rt": [*TIMES * 10, 600]})
    assert "'600'" in check_trials(data, participant="id", times=["rt"], contaminants=True).notes[0]
    with pytest.raises(InputError, match="outliers"):
        check_trials(data, participant="id", times=["rt"], contaminants=False)


def test_covariate_outlier_is_rejected_but_design_values_are_not():
    data = pd.DataFrame({"id": range(30), "age": [*range(20, 49), 999], "soa": [0, 50, 1000] * 10})
    data = pd.concat([data] * 10)
    assert check_trials(data, participant="id", predictors=["soa"]).notes == ()
    with pytest.raises(InputError, match="age < 999"):
        check_trials(data, participant="id", predictors=["age"])


def test_outliers_include_one_participant_on_another_scale():
    data = pd.DataFrame({"id": np.arange(300) // 30, "x": np.tile(TIMES, 10) - 0.6})
    data.loc[data["id"] == 3, "x"] += 80
    with pytest.raises(InputError, match=r"in 30 of 300.*outliers"):
        check_trials(data, participant="id", numeric=["x"])


def test_outliers_exclude_a_whole_condition():
    data = pd.DataFrame({"id": 1, "c": list("abc") * 10, "x": TIMES})
    data["x"] += 50 * (data["c"] == "c")
    assert not check_trials(data, participant="id", numeric=["x"], labels=["c"]).left_out


@pytest.mark.parametrize("trials", [40, 400, 4000])
@pytest.mark.parametrize("role", ["numeric", "positive"])
def test_outliers_exclude_skewed_response_times(trials, role):
    rng = np.random.default_rng(trials)
    for digits in [2, 3, 8] * 8:
        ex_gaussian = rng.normal(0.4, 0.04, trials) + rng.exponential(0.3, trials)
        for rt in [ex_gaussian, rng.lognormal(-0.5, 0.6, trials)]:
            data = pd.DataFrame({"id": np.arange(trials) % 10, "rt": rt.round(digits)})
            assert not check_trials(data, participant="id", **{role: ["rt"]}).left_out


def test_outliers_in_example_data_are_one_20_minute_trial():
    words, speeded = example_data("fhch2010"), example_data("speed_acc")
    assert check_trials(words, participant="id", numeric=["rt"], labels=["item"]).notes == ()
    assert check_trials(speeded, participant="id", numeric=["rt"], where="!censor").notes == ()
    assert not check_trials(speeded, participant="id", positive=["rt"]).left_out
    with pytest.raises(InputError, match=r"'1174\.8'"):
        check_trials(speeded, participant="id", numeric=["rt"])


@pytest.mark.parametrize(
    "where", ["rt != 'timeout'", "RT != 'timeout' and RT > 0.2", "rt > 0.2 and rt != 'timeout'"]
)
def test_text_among_numbers_is_excluded_by_where(where):
    assert check_columns(rt=[*TIMES, "timeout"], where=where).table["rt"].tolist() == TIMES


@pytest.mark.parametrize("where", [None, "rt > 0.2"])
def test_text_among_numbers_is_rejected_by_default(where):
    with pytest.raises(InputError, match=r"'timeout'.*row 31") as error:
        check_columns(rt=[*TIMES, "timeout"], where=where)
    assert (
        check_columns(rt=[*TIMES, "timeout"], **parse_remedy(error, "where")).table["rt"].tolist()
        == TIMES
    )


@pytest.mark.parametrize("name", ["EFFORT", "rt", "latency", "score"])
def test_column_name_does_not_affect_values(name):
    data = pd.DataFrame({"participant": np.arange(110) % 5, name: np.arange(110) % 11 * 10})
    checked = check_trials(
        data, participant="participant", numeric=[name], where="participant != 4"
    )
    assert checked.table[name].tolist() == data.query("participant != 4")[name].tolist()


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("c", ["ts", "tS"] * 20),
        ("c", ["s", "S", "t"] * 20),
        ("c", ["AA", "Aa", "aa"] * 20),
        ("c", ["May", "may", *(f"word{i}" for i in range(30))] * 5),
        ("id", ["aB", "Ab", "c"] * 20),
    ],
)
def test_ambiguous_spellings_need_as_is_or_ignore_case(column, cells):
    def levels(**choice):
        checked = check_columns(**{column: cells}, labels=[column], **choice)
        return len(checked.table[column].cat.categories), len(checked.notes)

    with pytest.raises(InputError, match="letter case") as error:
        levels()
    assert levels(**parse_remedy(error, "as_is")) == (len(set(cells)), 0)
    assert levels(**parse_remedy(error, "ignore_case")) == (len({x.lower() for x in cells}), 1)


@pytest.mark.parametrize(
    ("cells", "variant"), [(["a"] * 30 + ["A"], "A"), (["easy", "easy", "EASY"], "EASY")]
)
def test_variant_spellings_are_merged_and_reported(cells, variant):
    checked = check_columns(c=cells, labels=["c"])
    assert set(checked.table["c"]) == {cells[0]}
    assert f"{variant!r} counted as {cells[0]!r}" in checked.notes[0]


def test_where_validates_only_referenced_spellings():
    sounds = ["s", "S", "t"] * 10
    assert len(check_columns(c=sounds, where="c == 't'").table) == 10
    with pytest.raises(InputError, match="letter case"):
        check_columns(c=sounds, where="c == 's'")
    assert len(check_columns(c=sounds, where="c == 's'", as_is=["c"]).table) == 10
    assert len(check_columns(c=sounds, where="c == 's'", ignore_case=["c"]).table) == 20


def test_missing_labels_are_items_if_trial_count_is_typical(tmp_path):
    words = ["NA", "nan", "NULL", "None", *(f"word{i}" for i in range(30))]
    pd.DataFrame({"id": 1, "c": words * 10 + ["NaN", ""]}).to_csv(tmp_path / "a.csv")
    checked = check_trials(read_trials(tmp_path / "a.csv"), participant="id", labels=["c"])
    assert (set(checked.table["c"]), checked.left_out) == (set(words), {"missing c": 2})
    assert check_columns(c=["a", "b", "NA"] * 10, labels=["c"]).left_out == {"missing c": 10}


@pytest.mark.parametrize(
    "values", [[0, 1, 1, 0], range(30), np.linspace(-1, 1, 21), np.linspace(-1e-9, 1e-9, 21)]
)
def test_valid_zeros_and_negative_values_are_included(values):
    assert check_columns(x=values).left_out == {}


def simulate_sessions(rng, participant_count=6, trials=20):
    """Response times in seconds, with a file for each participant and condition."""
    participant, hard = (
        np.repeat(np.arange(participant_count), trials),
        np.tile([0, 1], participant_count * trials // 2),
    )
    rt = rng.lognormal(rng.normal(-0.5, 0.3, participant_count)[participant], 0.4)
    return pd.DataFrame({"id": participant, "hard": hard, "file": 2 * participant + hard, "rt": rt})


@pytest.mark.parametrize("in_ms", ["id == 4", "id != 4", "id < 3", "file == 9", "hard == 1"])
@pytest.mark.parametrize("where", [None, "rt < 3", "RT > 200"])
def test_mixed_units_are_rejected_despite_cutoff(in_ms, where):
    data = simulate_sessions(np.random.default_rng(1))
    data.loc[data.eval(in_ms), "rt"] *= 1000
    with pytest.raises(InputError, match="seconds and milliseconds"):
        check_trials(data, participant="id", numeric=["rt"], where=where)


def test_mixed_units_are_rejected_under_any_column_name():
    data = (
        simulate_sessions(np.random.default_rng(1)).drop(columns="file").rename(columns={"rt": "x"})
    )
    one_participant = data.assign(x=data["x"] * np.where(data["id"] == 4, 1000, 1))
    with pytest.raises(InputError, match="rarer unit is in id '4'"):
        check_trials(one_participant, participant="id", numeric=["x"], labels=["hard"])
    assert check_trials(one_participant, participant="id", numeric=["x"], where="id != 4").left_out

    one_condition = data.assign(x=data["x"] * 1000 ** data["hard"])
    with pytest.raises(InputError, match="mix units"):
        check_trials(one_condition, participant="id", times=["x"], labels=["hard"])
    columns = {"participant": "id", "positive": ["x"], "labels": ["hard"]}
    with pytest.raises(InputError, match="mix units") as error:
        check_trials(one_condition, **columns)
    assert not check_trials(one_condition, **columns, **parse_remedy(error, "as_is")).left_out


@pytest.mark.parametrize("proportion", [0.1, 0.5, 0.9])
def test_mixed_units_within_participants_are_rejected(proportion):
    rng = np.random.default_rng(1)
    data = simulate_sessions(rng).drop(columns="file")
    data.loc[rng.random(len(data)) < proportion, "rt"] *= 1000
    with pytest.raises(InputError, match="seconds and milliseconds") as error:
        check_trials(data, participant="id", numeric=["rt"])
    if (
        proportion != 0.5
    ):  # or some participants' medians are in each unit, which no cutoff may hide
        checked = check_trials(
            data, participant="id", numeric=["rt"], **parse_remedy(error, "where")
        )
        assert len(checked.table) == (data["rt"] > 50).value_counts().max()


def test_outlier_in_seconds_is_influential_on_log_scale():
    data = pd.DataFrame({"id": 1, "rt": [*np.linspace(400, 900, 300), 1.091]})
    with pytest.raises(InputError, match="outliers") as error:
        check_trials(data, participant="id", positive=["rt"])
    checked = check_trials(data, participant="id", positive=["rt"], **parse_remedy(error, "where"))
    assert len(checked.table) == 300


def test_mixed_units_are_resolved_by_excluding_participant():
    data = simulate_sessions(np.random.default_rng(1)).rename(columns={"id": "participant"})
    data.loc[data["participant"] == 4, "rt"] *= 1000
    for where in ["participant != 4", "participant != 4 and rt < 30"]:
        checked = check_trials(data, participant="participant", numeric=["rt"], where=where)
        assert len(checked.table) == 100


def test_mixed_units_have_no_false_positives():
    rng = np.random.default_rng(1)
    for trials in [2, 4, 20] * 5:
        data = simulate_sessions(rng, trials=trials)
        data["signed"] = rng.normal(size=len(data))
        data["titre"] = data["rt"] * rng.lognormal(0, 3, 6)[data["id"]]
        data.loc[:1, "rt"] = [600, 0.001]  # a break, and an anticipation
        data.loc[(data["id"] == 5) & (trials > 2), "rt"] = 999  # someone who missed every trial
        options = {"numeric": ["rt", "signed"], "positive": ["titre"], "where": "rt < 500"}
        checked = check_trials(data, participant="id", labels=["hard"], **options)
        assert len(checked.table) >= 5 * trials - 1


def test_predictors_are_numbers_or_labels_without_typing_errors():
    data = pd.DataFrame(
        {"id": 1, "age": [str(age) for age in range(20, 40)], "hand": ["l", "r"] * 10}
    )
    table = check_trials(data, participant="id", predictors=["age", "hand"]).table
    assert (table["age"].dtype, table["hand"].dtype) == (float, "category")
    with pytest.raises(InputError, match="'2l'"):
        check_trials(data.replace("21", "2l"), participant="id", predictors=["age"])


def test_ids_may_be_in_index_and_none_is_missing():
    data = pd.DataFrame({"x": [1, 2, 3]}, pd.Index(["a", "None", "b"], name="id"))
    checked = check_trials(data, participant="id")
    assert (checked.participant.tolist(), checked.left_out) == (["a", "b"], {"missing id": 1})


def test_invalid_columns_and_ids_are_rejected():
    with pytest.raises(InputError, match="Did you mean 'subject'"):
        check_columns("subjetc", subject=[1])
    with pytest.raises(InputError, match="2 columns are named"):
        check_trials(pd.DataFrame([[1, 2]], columns=["id", "id"]), participant="id")
    with pytest.raises(InputError, match="leading zeros"):
        check_columns(id=["01", "1"])
    with pytest.raises(InputError, match="summary row"):
        check_columns(id=["1", "Total"])


WHERE = pd.DataFrame(
    {
        "id": range(5),
        "rt": [0.1, 0.5, 2.0, None, 4.0],
        "key.corr": [1, 0, 1, 1, None],
        "trial type": ["Go", "go ", "a&b", "stop", None],
    }
)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("0.2 < rt <= 2", [1, 2]),
        ("rt > 0.2 & key.corr == 1", [2]),
        ("rt > 3 || key.corr == TRUE", [0, 2, 3, 4]),
        ("!key.corr", [1]),
        ("rt != 0.5", [0, 2, 4]),
        ("not (rt > 1)", [0, 1]),
        ("`trial type` == 'GO'", [0, 1]),
        ("`trial type` not in ['a&b', 'go']", [3]),
        ("id in [1, '2'] or isna(rt)", [1, 2, 3]),
        ("rt.notna() and id % 2 == 0 and abs(-rt * 1000) > 150", [2, 4]),
        ("id == rt", [2, 4]),
        ("rt.between(0.5, 4) & ~id.isin([2, 9])", [1, 4]),
    ],
)
def test_where_selects_expected_trials(where, expected):
    checked = check_trials(WHERE, participant="id", where=where)
    assert checked.participant.astype(int).tolist() == expected
    assert sum(checked.left_out.values()) == len(WHERE) - len(expected)


@pytest.mark.parametrize(
    "where",
    [
        "rt.to_csv({path!r})",
        "open({path!r}, 'w')",
        "__import__('pathlib').Path({path!r}).touch()",
        "rt.__class__ == 1",
        "rt > 9 ** 9 ** 9",
        "[x for x in rt]",
        "rt = 1",
        "rt",
        "1 == 1",
        "",
        "(" * 900 + "rt" + ")" * 900,
        "`trial type` != 'stpo'",
        "rt > 0" + " or rt > 0" * 500,
    ],
    ids=lambda where: where[:20],
)
def test_where_rejects_code_and_invalid_syntax(tmp_path, where):
    with pytest.raises(InputError, match="where="):
        check_trials(WHERE, participant="id", where=where.format(path=str(tmp_path / "made")))
    assert not list(tmp_path.iterdir())


def build_reused_ids(column, *sizes):
    rows = [(i, f"level {j}") for j, size in enumerate(sizes) for i in range(size)]
    return pd.DataFrame(rows * 20, columns=["id", column])


@pytest.mark.parametrize(
    "data", [build_reused_ids("expertise", 8, 10, 37), build_reused_ids("Group", 20, 20)]
)
def test_reused_ids_are_rejected_without_group_in_model(data):
    column = data.columns[1]
    with pytest.raises(InputError, match=rf"reused.*participant=\['id', '{column}'\]"):
        check_trials(data, participant="id")
    assert check_trials(data, participant=["id", column]).participant.nunique() == len(data) / 20
    assert check_trials(data, participant="id", same_people=column).left_out == {}
    assert len(check_trials(data, participant="id", where=f"{column} == 'level 0'").table) > 0


@pytest.mark.parametrize(
    "data", [build_reused_ids("load", 20, 17, 19), build_reused_ids("session", 30, 10)]
)
def test_reused_ids_exclude_within_designs_with_missing_cells(data):
    checked = check_trials(data, participant="id", predictors=[data.columns[1]])
    assert len(checked.table) == len(data)
    with pytest.raises(InputError, match=r"reused.*within="):
        validate_between(checked, data.columns[1])


@pytest.mark.parametrize("name", ["site", "side", "group"])
def test_reused_ids_exclude_unused_within_participant_columns(name):
    data = pd.DataFrame({"id": np.repeat(range(10), 40), name: ["left", "right"] * 200})
    data["junk"] = [[], {"a": 1}, None, "1,234"] * 100
    assert check_trials(data, participant="id").participant.nunique() == 10
    blocked = data.sort_values([name, "id"]).rename(columns={name: "site"})
    assert check_trials(blocked, participant="id").participant.nunique() == 10


def test_reused_ids_in_equal_groups_are_detected_in_any_row_order():
    data = build_reused_ids("group", 20, 20)
    for ordered in [data.sort_values(["id", "group"]), data.sort_values(["group", "id"]), data]:
        with pytest.raises(InputError, match="reused"):
            check_trials(ordered, participant="id")
    typo = build_reused_ids("group", 20)
    typo.loc[0, "group"] = "levle 0"
    assert check_trials(typo, participant="id").participant.nunique() == 20


def test_reused_ids_exclude_unbalanced_data():
    rng = np.random.default_rng(1)
    for max_trials in [2, 4, 8, 30] * 10:
        ids = np.repeat(np.arange(20), rng.integers(1, max_trials + 1, 20))
        data = pd.DataFrame({"id": ids, "correct": rng.random(ids.size) < rng.uniform(0.5, 1)})
        assert len(check_trials(data, participant="id").table) == ids.size


def test_reused_ids_exclude_rare_flag_in_long_session():
    data = pd.DataFrame({"id": np.repeat(np.arange(10), [40] + [20] * 9)})
    assert len(check_trials(data.assign(blink=data.index == 0), participant="id").table) == 220


def test_reused_id_in_two_files_is_rejected():
    data = build_reused_ids("file", 50).assign(file=lambda x: x["id"], id=lambda x: x["id"] % 49)
    with pytest.raises(InputError, match=r"same_people=\['file'\]"):
        check_trials(data, participant="id")


AGES = [23, 33, 33, 34, 36, 36, 39, 43, 49, 50, 51, 55, 55, 56, 58, 60, 65, 66, 68]


def check_covariate(values):
    data = pd.DataFrame({"id": range(len(values)), "x": values})
    return check_trials(data, participant="id", predictors=["x"])


@pytest.mark.parametrize(
    ("inliers", "codes"),
    [
        (AGES, [-99]),
        (AGES, [-1]),
        (AGES, [99, 99]),
        (AGES, [-77, 888]),
        (AGES, [-99, -98]),
        (AGES, [-99] * 15),
        ([*range(18, 26)] * 3, [0]),
        ([1, 2] * 10, [9]),
        ([1000 * age for age in AGES], [-99]),
    ],
)
def test_covariate_codes_are_rejected(inliers, codes):
    with pytest.raises(InputError, match=f"in {len(codes)} of .*missing-value codes"):
        check_covariate(inliers + codes)


@pytest.mark.parametrize(
    "values",
    [
        range(10),
        range(1, 6),
        range(-9, 10),
        range(70, 100),
        [0, 0.5, 1],
        [1, 3, 9],
        [2, 4, 6, 8],
        [1, 2, 4, 8, 16, 32, 64],
        [0, 100, 110, 120],
        [-1000, -200, 0, 200],
        [33, 66, 99],
        [0, *np.linspace(1.5, 20, 1000)],
        [*range(18, 26), 45],
        np.random.default_rng(1).lognormal(3, 1, 200).round(),
    ],
)
def test_covariate_design_values_are_accepted(values):
    assert check_covariate([*values] * 4).table["x"].tolist() == [*values] * 4


@pytest.mark.parametrize("values", [[1, 2, 3], [-1, 0, 1], [0, 1, 2, 3], ["4", "5", "6"]])
def test_consecutive_integer_predictor_is_ambiguous(values):
    with pytest.raises(InputError, match=r"C\(x\).*as_is=\['x'\]"):
        check_covariate(values * 4)


def test_success_codes_all_other_labels_as_failures_with_a_note():
    data = pd.DataFrame({"id": 1, "x": ["Correct", "wrong", "timeout", None, "correct"]})
    checked = check_trials(data, participant="id", binary=["x"], success="CORRECT")
    assert (checked.table["x"].tolist(), checked.left_out) == ([1, 0, 0, 1], {"missing x": 1})
    assert "'timeout', 'wrong' all counted as failures" in checked.notes[-1]
    with pytest.raises(InputError, match="Did you mean 'wrong'"):
        check_trials(data, participant="id", binary=["x"], success="wrnog")


@pytest.mark.parametrize("dtype", ["int64", "uint8", "Int64"])
def test_convert_and_count_labels_treats_integers_as_their_text(dtype):
    column = pd.Series(np.random.default_rng(1).integers(0, 120, 200), dtype=dtype, name="id")
    if dtype == "Int64":
        column = (column - 60).mask(column % 7 == 0)
    labels, trial_counts = convert_and_count_labels(column)
    expected_labels, expected_counts = convert_and_count_labels(column.astype("string"))
    pd.testing.assert_series_equal(labels, expected_labels)
    assert trial_counts == expected_counts
