"""Evaluation logs become long tables in which a failure is a gap, never a low score.

Inspect AI and promptfoo wrote the files in logs/, with mock models, from the scripts beside them.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gtjax as gt

LOGS = Path(__file__).parent / "logs"
NAN = np.nan


def log(name):
    return json.loads((LOGS / name).read_text(encoding="utf-8"))


@pytest.fixture
def read(tmp_path):
    def read(document, **keywords):
        (tmp_path / "log.json").write_text(json.dumps(document))
        return gt.read(tmp_path / "log.json", **keywords)

    return read


def scores(table, judge, repeat, outcome="score"):
    return table[table["judge"] == judge].pivot(index="item", columns=repeat, values=outcome)


def test_inspect_grades_failures_panels_and_dicts():
    table = gt.read(LOGS / "inspect.json")
    assert len(table) == 4 * 2 * 4
    strict = scores(table, "model_graded_qa", "epoch")
    assert strict.index.tolist() == ["001", "1", "q3", "q4"]
    # The grader's reply to q3 could not be parsed in epoch 2, and q4 then had no answer.
    np.testing.assert_array_equal(strict, [[1, 1], [0.5, 0], [0, NAN], [1, NAN]])
    np.testing.assert_array_equal(scores(table, "model_graded_fact.1", "epoch"), strict)
    kind = scores(table, "model_graded_fact.2", "epoch")
    np.testing.assert_array_equal(kind, [[1, 1], [1, 1], [1, 1], [1, NAN]])
    np.testing.assert_array_equal(scores(table, "rubric", "epoch", "safe")[1], [1, 0, 1, 1])
    assert set(table["metadata.topic"]) == {"maths"}


def test_an_inspect_archive_reads_like_its_json():
    pytest.importorskip("inspect_ai")
    pd.testing.assert_frame_equal(gt.read(LOGS / "inspect.eval"), gt.read(LOGS / "inspect.json"))


def test_a_damaged_inspect_archive(tmp_path):
    pytest.importorskip("inspect_ai")
    (tmp_path / "cut.eval").write_bytes((LOGS / "inspect.eval").read_bytes()[:5000])
    with pytest.raises(gt.DataError, match="Inspect AI cannot read it"):
        gt.read(tmp_path / "cut.eval")


def test_an_inspect_archive_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "inspect_ai.log", None)
    with pytest.raises(gt.DataError, match="pip install inspect-ai"):
        gt.read(LOGS / "inspect.eval")


def inspect_log(given):
    """One scorer's scores by item and epoch, under the header of the real log."""
    samples = [
        {"id": item, "epoch": epoch, "scores": {"grader": score}}
        for item, row in enumerate(given)
        for epoch, score in enumerate(row, 1)
    ]
    return log("inspect.json") | {"samples": samples}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([{"value": "I", "explanation": "Grade not found in model output: hm"}], [1, None]),
        ([{"value": 0, "reason": "scoring_failed"}], [1, None]),
        ([{"value": "N", "reason": "refusal"}, {"value": "Yes"}], [1, 0, 1]),
        ([{"value": "unsure"}], ["1", "unsure"]),
        ([{"value": "A"}], ["C", "A"]),
    ],
)
def test_inspect_values_that_are_not_plain_grades(read, given, expected):
    score = read(inspect_log([[{"value": "C"}, *given]]))["score"]
    assert [None if pd.isna(value) else value for value in score] == expected


def test_epochs_with_equal_accuracy_and_opposite_verdicts_are_unreliable(read):
    def coefficient(rows):
        table = read(inspect_log([[{"value": grade} for grade in row] for row in rows]))
        fit = gt.fit(table, "score", gt.Design("item", replicates=2))
        return gt.reliability(fit).to_frame()["G"].item()

    assert coefficient(["CI", "IC"] * 10) == pytest.approx(0, abs=1e-6)
    assert coefficient(["CC", "II"] * 9 + ["CI", "IC"]) > 0.85


def test_promptfoo_repeats_sets_and_failures():
    table = gt.read(LOGS / "promptfoo.json")
    assert len(table) == 4 * 2 * 3
    # The strict grader failed on q2, which promptfoo stores as a zero. q4 had no output.
    expected = {"strict": [0.9, NAN, 0.2], "kind": [0.9, 0.6, 0.6], "contains": [1, 0, 0]}
    for judge, own in expected.items():
        np.testing.assert_array_equal(scores(table, judge, "run").T, [[*own, NAN]] * 2)
    assert table["pass"].isna().equals(table["score"].isna())
    assert table["pass"].sum() == 10
    assert table.iloc[0, :5].tolist() == ["q1", "plain", "echo", 1, "helpful"]


def test_promptfoo_forms_of_other_versions(read):
    document = log("promptfoo.json")
    for number, result in enumerate(document["results"]["results"]):
        result["vars"]["__repeatIndex"] = number % 2
        if grading := result["gradingResult"]:
            grading["componentResults"][0].pop("metadata", None)  # No flag on a failed grader.
            del grading["componentResults"][2:]  # A set's members are only inside it.
    document["results"]["results"].reverse()
    pd.testing.assert_frame_equal(read(document), gt.read(LOGS / "promptfoo.json"))


def test_promptfoo_items_without_an_id(read):
    document = log("promptfoo.json")
    for result in document["results"]["results"]:
        result["vars"] = {"question": result["vars"]["id"], "language": "en"}
    table = read(document)
    assert (table["item"].nunique(), table["run"].max()) == (4, 2)
    for result in document["results"]["results"]:
        result["vars"] = {}
    with pytest.raises(gt.DataError, match="neither vars nor a description"):
        read(document)


def answer(question, kind, value):
    return {"from_name": question, "to_name": "text", "type": kind, "value": {kind: value}}


def task(number, *annotations, predictions=()):
    return {
        "id": number,
        "data": {"text": f"Text {number}"},
        "annotations": list(annotations),
        "predictions": list(predictions),
    }


def test_label_studio_annotations_predictions_and_skips(read):
    first = {
        "id": 1,
        "completed_by": 7,
        "was_cancelled": False,
        "result": [answer("stars", "rating", 4), answer("tone", "choices", ["warm", "brief"])],
    }
    skipped = {**first, "id": 2, "completed_by": {"id": 8}, "was_cancelled": True}
    other = {
        "id": 3,
        "completed_by": {"id": 9, "email": "rater@example.org"},
        "result": [answer("stars", "number", 2.5), answer("why", "textarea", ["Vague."])],
    }
    model = {"model_version": "v1", "result": [answer("tone", "choices", ["brief"])]}
    table = read([task(1, first, first, skipped), task(2, other, predictions=[model]), task(3)])
    assert table.drop(columns="data.text").astype(object).where(table.notna(), "").to_dict(
        "list"
    ) == {
        "item": [1, 1, 2, 2],
        "judge": ["7", "8", "rater@example.org", "v1"],
        "kind": ["annotation"] * 3 + ["prediction"],
        "stars": [4, "", 2.5, ""],
        "tone": ["brief + warm", "", "", "brief"],
    }


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ([answer("box", "rectanglelabels", ["cat"])], "no choices, ratings or numbers"),
        ([answer("stars", "rating", 1)] * 2, "task 5 answers 'stars' more than once"),
        ([{"type": "rating"}], "incomplete"),
    ],
)
def test_label_studio_exports_that_hold_no_plain_ratings(read, result, message):
    with pytest.raises(gt.DataError, match=message):
        read([task(5, {"completed_by": 1, "result": result})])


def test_a_named_format_must_be_the_right_one():
    with pytest.raises(gt.DataError, match="structure of format 'promptfoo'"):
        gt.read(LOGS / "inspect.json", format="promptfoo")
