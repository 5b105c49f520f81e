"""Situations in which people who evaluate language models have been misled by other tools."""

import numpy as np
import pytest

import gtjax as gt
import oracles

DESIGN = gt.Design("item", ["judge"])


def test_runs_with_equal_accuracy_and_opposite_verdicts_are_unreliable():
    first = np.arange(40) % 2
    reruns = gt.Design("item", replicates=2)
    alike, opposite = (
        oracles.row(gt.reliability(gt.fit(np.column_stack([first, second]), "passed", reruns)))["G"]
        for second in (first, 1 - first)
    )
    assert (alike, opposite) == (pytest.approx(1), 0)


def test_a_mistake_that_all_judges_share_counts_as_signal_and_the_printout_says_so():
    shared_mistake = oracles.panel(0, {"item": 1.0, "Residual": 0.5}, item=200, judge=4)
    study = gt.dstudy(gt.fit(shared_mistake, "score", DESIGN), {"judge": range(1, 7)})
    assert np.all(np.diff(study.to_frame()["G"], 2) < 0)
    assert "a mistake that every rating shares counts as signal" in " ".join(repr(study).split())


def test_regrading_gives_a_flip_rate_and_the_repeats_needed():
    labels = oracles.panel(0, {"item": 3.0, "Residual": 1.0}, item=500, run=2)["score"] > 0
    labels = labels.to_numpy().reshape(500, 2)
    fit = gt.fit(labels, "passed", gt.Design("item", replicates=2), family="binary")
    frame = gt.consistency(fit, counts={"replicates": [1, 3, 5]}).meeting(0.8).to_frame()
    assert frame["consistency"][0] == pytest.approx(
        np.mean(labels[:, 0] == labels[:, 1]), abs=0.002
    )
    assert frame["fewest_ratings"].tolist() == [False, True, False]


def test_generator_noise_is_told_from_grader_noise_and_flickering_items_are_listed():
    table = oracles.panel(
        0, {"item": 1, "item:output": 0.5, "Residual": 0.1}, item=300, output=3, grading=2
    )
    table.loc[(table["item"] == 7) & (table["output"] == 0), "score"] += 6
    fit = gt.fit(
        table, "score", gt.Design("item", ["output"], nested={"output": "item"}, replicates=2)
    )
    np.testing.assert_allclose(oracles.variances(fit), [1, 0.5, 0.1], rtol=0.2)
    assert fit.effects("item").nlargest(1, "instability")["item"].item() == 7


def test_position_in_a_run_can_be_a_facet_with_an_error_for_each_item():
    table = oracles.panel(0, {"item": 1.0, "position": 0.2, "Residual": 0.3}, item=50, position=4)
    fit = gt.fit(table, "score", gt.Design("item", ["position"]))
    within_items = table.groupby("item")["score"].var().mean()
    assert oracles.row(gt.score_error(fit))["error_sd"] == pytest.approx(np.sqrt(within_items / 4))


def test_one_rating_for_each_item_says_what_to_collect():
    with pytest.raises(gt.DesignError, match="rated twice or more"):
        gt.fit(oracles.panel(item=20, judge=4).query("item % 4 == judge"), "score", DESIGN)


def test_two_judges_give_an_exact_answer_and_a_wide_interval():
    scores = oracles.panel(3, item=200, judge=2)["score"].to_numpy().reshape(200, 2)
    fit, differences = gt.fit(scores, "score", DESIGN), scores[:, 0] - scores[:, 1]
    expected = differences.mean() ** 2 / 2 - differences.var(ddof=1) / 400
    assert oracles.variances(fit)["judge"] == pytest.approx(expected)
    found = oracles.row(gt.reliability(fit))
    assert found["Phi_lower"] < found["Phi"] - 0.3


@pytest.mark.parametrize("estimator", ["auto", "laplace"])
def test_grades_with_a_variance_at_zero_still_get_intervals(estimator):
    grades = np.digitize(
        oracles.panel(item=10, judge=4)["score"].to_numpy().reshape(10, 4), [-0.5, 0.5]
    )
    rotated = np.vstack([np.roll(grades, shift, axis=1) for shift in range(4)])
    fit = gt.fit(rotated, "grade", DESIGN, family="ordinal", estimator=estimator)
    assert oracles.variances(fit)["judge"] == 0
    assert gt.reliability(fit).to_frame().eval("0 < Phi_lower < Phi < Phi_upper < 1").all()
