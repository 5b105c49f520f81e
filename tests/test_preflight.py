"""The audit before a fit, and the traps that a printout names."""

import numpy as np
import pandas as pd
import pytest

import gtjax as gt
import oracles

DESIGN = gt.Design("item", ["judge"])


def test_cells_are_counted_with_examples():
    table = oracles.panel(item=6, judge=3, run=2).drop([0, 8, 9, 34, 35])
    table = pd.concat([table, table.loc[[20]]])
    audit = gt.preflight(table, "score", gt.Design("item", ["judge"], replicates=2))
    assert audit.cells["cells"].tolist() == [14, 1, 1, 2]
    assert audit.examples[["item", "judge", "status"]].values.tolist() == [
        [0, 0, "under-filled"],
        [3, 1, "over-filled"],
        [1, 1, "missing"],
        [5, 2, "missing"],
    ]
    assert audit.checks["status"].tolist() == ["passed", "failed", "not assessed", "not assessed"]
    assert "NOT ready" in repr(audit)


def test_missing_cells_respect_nesting():
    table = oracles.panel(item=5, task=2, rater=2).eval("rater = 2 * task + rater").drop(7)
    nested = gt.Design("item", ["task", "rater"], nested={"rater": "task"})
    audit = gt.preflight(table, "score", nested)
    assert audit.examples.iloc[:, :4].values.tolist() == [[1, 1, 3, "missing"]]
    assert audit.sources["levels"].tolist() == [5, 2, 10, 4, 19]
    assert (audit.feasible, audit.engine) == (True, "blocks")


def test_a_vast_grid_is_never_built():
    random = np.random.default_rng(0)
    table = pd.DataFrame({name: random.permutation(6000) // 2 for name in ("item", "a", "b", "c")})
    design = gt.Design("item", ["a", "b", "c"], random="item + a + b + c")
    control = gt.Control(max_bytes=1e7)
    audit = gt.preflight(table.assign(y=random.random(6000)), "y", design, control=control)
    assert audit.cells["cells"].tolist() == [6000, 0, 0, 3000**4 - 6000]
    assert len(audit.examples) == 10
    assert "GB" in audit.problem


@pytest.mark.parametrize(
    "spoil",
    [
        lambda t: t.assign(score=3.0),
        lambda t: t.assign(score=t["score"].astype(object).mask(t.index == 3, "oops")),
        lambda t: pd.concat([t, t]),
        lambda t: t.query("judge == 0"),
        lambda t: t.assign(judge=range(len(t))),
    ],
)
def test_it_refuses_what_fit_refuses_in_the_same_words(spoil):
    table = spoil(oracles.panel())
    audit = gt.preflight(table, "score", DESIGN)
    with pytest.raises((gt.DataError, gt.DesignError)) as refusal:
        gt.fit(table, "score", DESIGN)
    assert (audit.feasible, audit.problem) == (False, str(refusal.value))
    assert "failed" in repr(audit)


def test_profiles_and_plots():
    labels = [["a", "a", "a"], ["a", "b", "a"], ["c", "b", None], ["b", "b", "b"]]
    table = oracles.grid(item=4, judge=3).assign(kind=np.ravel(labels))
    audit = gt.preflight(table, "kind", DESIGN, family="categorical")
    by_item = audit.categories.query("column == 'item'")
    assert by_item[["count", "coverage"]].values.tolist() == [[5, 0.5], [5, 0.75], [1, 0.25]]
    assert audit.variation["examples"][0] == ("item 0", "item 3")
    assert audit.sources["parameters"].tolist() == [3, 3, 0]
    assert [len(audit.plot(kind=kind).patches) for kind in ("cells", "sources")] == [4, 3]
    assert audit.plot(kind="outcomes").images[0].get_array().shape == (2, 3)


def notes(table, design=DESIGN, **options):
    return " ".join(gt.preflight(table, "score", design, **options).notes)


def test_an_ordinary_panel_has_no_traps():
    assert not any(notes(oracles.panel(seed, item=60, judge=5)) for seed in range(10))


def test_cached_repeats_are_named_and_still_fit():
    table, repeated = oracles.panel(item=40, judge=3), gt.Design("item", ["judge"], replicates=2)
    fit = gt.fit(pd.concat([table, table]), "score", repeated)
    assert "exact copies" in " ".join(fit.notes)
    assert oracles.variances(fit)["Residual"] == 0
    rerun = table.assign(score=table["score"] + (table["judge"] != 1) * np.sin(table.index + 1))
    assert "The repeats of judge 1 are all exact copies" in notes(
        pd.concat([table, rerun]), repeated
    )


@pytest.mark.parametrize(("noise", "kind"), [(0.0, "exact"), (0.02, "near")])
def test_copied_judges_are_named(noise, kind):
    scores = oracles.panel(item=60, judge=5)["score"].to_numpy().reshape(60, 5).copy()
    scores[:, 3] = scores[:, 1] + np.random.default_rng(0).normal(0, noise, 60)
    assert f"judge are {kind} copies of each other (1, 3)" in notes(scores)


def test_real_copied_judges_are_named(shared):
    ratings = shared("llmjudge_trec.csv").rename(columns={"relevance": "score"})
    found = notes(ratings, gt.Design("pair", ["judge"], nested={"pair": "query"}))
    assert found.split("copies of each other (")[1].split(")")[0].count("'j") >= 6


def test_wrong_nesting_is_named_either_way():
    table = oracles.panel(0, {"item": 1, "rater": 2, "Residual": 0.5}, item=20, task=4, rater=4)
    nested = gt.Design("item", ["task", "rater"], nested={"rater": "task"})
    assert "'rater' is declared nested in 'task', but the same labels recur" in notes(table, nested)
    with pytest.raises(gt.DesignError, match=r'nested=\{"rater": "task"\}'):
        gt.fit(
            table.eval("rater = 4 * task + rater"), "score", gt.Design("item", ["task", "rater"])
        )


def test_a_rare_label_is_named_beside_both_scales():
    labels = np.zeros((325, 4))
    labels[[3, 70], [0, 2]] = 1
    fit = gt.fit(labels, "score", DESIGN, family="binary")
    assert "Rare in the 1,300 ratings of 'score': 1 (2)" in " ".join(fit.notes)
    printed = gt.reliability(fit)
    assert printed.to_frame()["scale"].tolist() == ["observed", "latent"]
    assert " ".join(repr(printed).split()).count("Reliability is not accuracy") == 1


def test_failures_are_counted_by_judge():
    table = oracles.panel(item=40, judge=3)
    table.loc[[1, 4, 7, 2], "score"] = np.nan
    assert "Missing by judge: 1 (3), 2 (1)." in notes(table)
