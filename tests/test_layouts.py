"""Wide tables and folders of files hold the same ratings as the long table they came from."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

import gtjax as gt
from gtjax.tables import limits

IDS = ["item", "judge", "run"]


def panel(seed):
    """Awkward ids, with gaps, in any order."""
    random = np.random.default_rng(seed)
    items = random.choice(["001", "1", "NA", "q 7", "é", "1.10", "1.1"], 5, replace=False)
    judges = random.choice(["gpt_4o", "llama-3.1", "Zoë", "o1 mini"], 3, replace=False)
    cells = itertools.product([*items.tolist(), "last"], judges.tolist(), (1, 2, 10))
    table = pd.DataFrame(cells, columns=IDS)
    table["score"] = random.integers(4, 21, len(table)) / 4
    table.loc[random.random(len(table)) < 0.15, "score"] = np.nan
    return table.sample(frac=1, random_state=seed)


def assert_same(table, expected):
    table, expected = (
        t[[*IDS, "score"]].sort_values(IDS, ignore_index=True) for t in (table, expected)
    )
    pd.testing.assert_frame_equal(table, expected)


SAVE = {
    "csv": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=","),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "parquet": lambda table, path: table.to_parquet(path, index=False),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
}


@pytest.mark.parametrize("suffix", SAVE)
@pytest.mark.parametrize("seed", range(5))
def test_widening_and_reading_back_changes_nothing(tmp_path, suffix, seed):
    long = panel(seed)
    names = long["judge"] + "_run" + long["run"].astype(str)
    wide = long.assign(name=names).pivot(index="item", columns="name", values="score")
    SAVE[suffix](wide.reset_index(), tmp_path / f"wide.{suffix}")
    assert_same(gt.read(tmp_path / f"wide.{suffix}", wide="{judge}_run{run}"), long)
    assert_same(gt.read(wide, wide="{judge}_run{run}"), long)


@pytest.mark.parametrize("suffix", SAVE)
@pytest.mark.parametrize("seed", range(3))
def test_splitting_into_files_and_reading_back_changes_nothing(tmp_path, suffix, seed):
    long = panel(seed)
    for (judge, run), part in long.groupby(["judge", "run"]):
        (tmp_path / judge).mkdir(exist_ok=True)
        SAVE[suffix](part[["item", "score"]], tmp_path / judge / f"run{run}.{suffix}")
    assert_same(gt.read(tmp_path / "{judge}" / f"run{{run}}.{suffix}"), long)


def test_raters_in_rows_or_in_columns_give_one_answer():
    long = gt.example("simulated_gaussian").data.query("prompt == 'prompt_1' and item <= 20")
    wide = long.pivot(index="item", columns="judge", values="score")
    tables = [long, gt.read(wide, wide="{judge}"), gt.read(wide.T[::-1], wide="{item}")]
    fits = [gt.fit(table, "score", gt.Design("item", ["judge"])) for table in tables]
    answers = [gt.reliability(fit).to_frame()[["G", "Phi"]] for fit in fits]
    np.testing.assert_allclose(answers[1:], [answers[0]] * 2)


def test_the_score_field_names_outcomes_and_case_is_free():
    table = {"item": [1], "GPT_tone": [4], "gpt_Safe": ["yes"], "o1_Tone": [2], "o1_safe": ["no"]}
    assert gt.read(table, wide="{judge}_{score}").to_dict("list") == {
        "item": [1, 1],
        "judge": ["GPT", "o1"],
        "tone": [4, 2],
        "Safe": ["yes", "no"],
    }


def test_other_columns_settle_where_a_name_splits():
    names = ["gpt_4o_cot", "gpt_4o_plain", "o1_cot", "o1_plain"]
    table = gt.read({"item_id": [1]} | {name: [1] for name in names}, wide="{judge}_{prompt}")
    assert table["judge"].tolist() == ["gpt_4o", "gpt_4o", "o1", "o1"]


def test_nested_json_is_a_wide_table(tmp_path):
    path = tmp_path / "ratings.jsonl"
    path.write_text(json.dumps({"item": 1, "scores": {"a": [4, 5], "b": [2, None]}}))
    table = gt.read(path, wide="scores.{judge}.{run}")
    assert table[["judge", "run"]].to_numpy().tolist() == [["a", 1], ["a", 2], ["b", 1], ["b", 2]]
    np.testing.assert_array_equal(table["score"], [4, 5, 2, np.nan])
    ratings = [{"judge": "a", "score": 4}, {"judge": "b", "score": 2}]
    path.write_text("\n".join(json.dumps({"item": n, "ratings": ratings}) for n in (1, 2)))
    table = gt.read(path, wide="ratings.{slot}.{score}")
    assert table[["judge", "score"]].to_dict("records") == ratings * 2


def test_a_missing_code_spares_the_ids_of_a_wide_table():
    table = gt.read({"item": [9, 1], "a": [9, 2], "b": [3, 4]}, wide="{judge}", missing=9)
    assert table["item"].tolist() == [9, 9, 1, 1]
    np.testing.assert_array_equal(table["score"], [np.nan, 3, 2, 4])


@pytest.mark.parametrize(
    ("columns", "wide", "message"),
    [
        ({"a": [1, 2]}, "judge", "has no field"),
        ({"a": [1, 2]}, "{judge", "brace"),
        ({"a": [1, 2]}, "{judge}_run{run}", "No column matches.*'item', 'a'"),
        ({"a": [1, 2], "Mean": [1, 2]}, "{judge}", "'Mean'.*summary"),
        ({"a": [1, 2], "text": ["x", "y"]}, "{judge}", "text in 'text'"),
        ({"item": [1, 1], "a": [1, 2]}, "{judge}", "'item' is not an id"),
        ({"a_run1": [1, 2], "b run1": [1, 2]}, "{judge}_run{run}", "'b run1' nearly matches"),
        ({"a_run1": [1, 2], "A_run1": [1, 2]}, "{judge}_run{run}", "'a_run1', 'A_run1' apart"),
        ({"a_run1": [1, 2], "score": [1, 2]}, "{judge}_run{run}", "already 'score'"),
        ({"a_b_c": [1, 2]}, "{judge}_{prompt}", "can split 'a_b_c'"),
    ],
)
def test_a_doubtful_wide_table_names_the_cause(columns, wide, message):
    with pytest.raises(gt.DataError, match=message):
        gt.read({"item": ["q1", "q2"]} | columns, wide=wide)


def test_the_first_judge_is_not_taken_for_an_id():
    with pytest.raises(gt.DataError, match="'a' is not an id"):
        gt.read({"a": [70, 55, 90], "b": [65, 50, 92], "c": [72, 60, 85]}, wide="{judge}")
    for ids in ([3, 1, 2], [5321, 88, 1042]):
        assert gt.read({"essay": ids, "b": [1, 5, 3]}, wide="{judge}")["essay"].tolist() == ids


def test_listed_values_pick_the_columns():
    table = {"item": [1], "text": ["x"], "a": [1], "b": [2], "mean": [1.5]}
    assert gt.read(table, wide="{judge:a|b}")["score"].tolist() == [1, 2]
    assert gt.read(table, wide="{judge:a|b|absent}")["score"].tolist() == [1, 2]


def test_a_misspelt_listed_value_leaves_no_judge_out(tmp_path):
    with pytest.raises(gt.DataError, match=r"'lama', which matches nothing.*mean 'llama'"):
        gt.read({"item": [1], "gpt": [1], "llama": [2]}, wide="{judge:gpt|lama}")
    for judge in ("gpt", "llama"):
        (tmp_path / f"{judge}.csv").write_text("item,score\n1,2\n")
    with pytest.raises(gt.DataError, match="mean 'llama'"):
        gt.read(tmp_path / "{judge:gpt|lama}.csv")


@pytest.fixture
def folder(tmp_path):
    def read(files, **keywords):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        return gt.read(tmp_path / "{judge}.csv", **keywords)

    return read


def test_files_may_differ_in_dialect_order_and_case(folder):
    table = folder({"001.csv": "item,score\n07,1.5\n", "1.CSV": "Score ;ITEM\n2,5;7\n"})
    assert table.to_dict("list") == {
        "judge": ["001", "1"],
        "item": ["07", "7"],
        "score": [1.5, 2.5],
    }


def test_each_file_may_be_wide(folder):
    table = folder({f"{j}.csv": "item,run1,run2\nq,1,2\n" for j in "ab"}, wide="run{run}")
    assert table[["judge", "run"]].to_numpy().tolist() == [["a", 1], ["a", 2], ["b", 1], ["b", 2]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "No file matches"),
        ({"a.csv": "item,score\n1,2\n", "b.csv": ""}, r"b\.csv.*empty"),
        ({"a.csv": "item,score\n1,2\n", "b.csv": "item,grade\n1,2\n"}, "'grade' where.*'score'"),
        ({"a.csv": "item,judge,score\n1,b,2\n"}, "gives judge 'a'.*holds 'b'"),
        ({f"{name}.csv": "item,score\n1,2\n" for name in "abc"}, "more than 2 files"),
    ],
)
def test_a_doubtful_folder_names_the_cause(folder, monkeypatch, files, message):
    monkeypatch.setattr(limits, "MAX_FILES", 2)
    with pytest.raises(gt.DataError, match=message):
        folder(files)
