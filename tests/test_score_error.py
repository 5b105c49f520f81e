"""Errors of weighted scores, and predicted effects, against dense covariance matrices."""

import numpy as np
import pandas as pd
import pytest

import gtjax as gt
import oracles
from test_calls import called, design, named_as_columns

DESIGN = gt.Design("item", ["judge"])
CONTRASTS = {"same call": {0: 1, 1: -1}, "apart": {0: 1, 5: -1}}
AGGREGATE = {"three": {0: 0.5, 1: 0.25, 7: 0.25}}


def row_weights(table, weights):
    return (
        table["item"].map(weights).fillna(0) / table.groupby("item")["item"].transform("size")
    ).values


@pytest.mark.parametrize(
    ("table", "declared"),
    [
        (called(), DESIGN),
        (called(), design(4)),
        (called(regroup=True).drop([1, 17, 18, 29]), design(id="call")),
    ],
    ids=["no calls", "fixed batches", "gaps and regrouped calls"],
)
def test_errors_match_the_dense_covariance(table, declared):
    fit = gt.fit(table, "score", declared)
    found = gt.score_error(fit, contrasts=CONTRASTS, aggregate=AGGREGATE)
    frame, parts = found.to_frame().set_index("target"), found.contributions.set_index("target")
    for name, weights in (CONTRASTS | AGGREGATE).items():
        own = row_weights(table, weights)
        dense = [own @ oracles.prior(table, {s: c}) @ own for s, c in named_as_columns(fit).items()]
        np.testing.assert_allclose(parts.loc[name, "error_variance"], [0, *dense[1:]], atol=1e-12)
        assert frame.loc[name, "reliability"] == pytest.approx(dense[0] / sum(dense))
        assert frame.loc[name, "error_sd"] == pytest.approx(np.sqrt(sum(dense[1:])))
        assert frame.loc[name, "estimate"] == pytest.approx(own @ table["score"])
    assert frame.loc["one item", "reliability"] == pytest.approx(
        oracles.row(gt.reliability(fit))["Phi"]
    )
    assert frame.eval("error_sd_lower < error_sd < error_sd_upper").all()
    pairs = gt.score_error(fit, contrasts="pairs").to_frame().set_index("target")
    assert pairs.loc["0 - 5", "error_sd"] == pytest.approx(frame.loc["apart", "error_sd"])


def test_a_call_cancels_within_a_batch_and_stays_between_batches():
    known = {"item": 1.0, "judge": 0.2, "Call": 0.5, "Residual": 0.6}
    model = gt.Model(design(4), known, {"item": 12, "judge": 3})
    contrasts = {"same call": {1: 1, 2: -1}, "apart": {1: 1, 5: -1}}
    frame = gt.score_error(model, contrasts=contrasts, counts={"judge": [1, 5]}).to_frame()
    np.testing.assert_allclose(frame["error_variance"], np.outer([1, 0.2], [1.3, 1.2, 2.2]).ravel())


def test_the_standard_error_of_the_mean_matches_simulation():
    known, cells = {"item": 1.0, "judge": 0.1, "Residual": 0.8}, oracles.grid(item=20, judge=3)
    panels = [cells.assign(score=oracles.draw(cells, known, seed)[:, 0]) for seed in range(1500)]
    model = gt.Model(DESIGN, known, {"item": 20, "judge": 3})
    expected = gt.score_error(model, aggregate="mean").to_frame()["error_sd"].iloc[-1]
    assert np.std([panel["score"].mean() for panel in panels]) == pytest.approx(expected, rel=0.05)
    fits = (gt.fit(panel, "score", DESIGN) for panel in panels[:150])
    rows = pd.concat(gt.score_error(fit, aggregate="mean").to_frame().tail(1) for fit in fits)
    assert rows.eval("lower < 0 < upper").mean() > 0.92


def test_systems_differ_by_topic_too(shared):
    ratings = shared("hanna_llm.csv").query("coherence > 0")
    fit = gt.fit(ratings, "coherence", gt.Design(["system", "topic"], ["judge", "prompt"]))
    pairs = gt.score_error(fit, object="system", contrasts="pairs").to_frame().iloc[1:]
    assert len(pairs) == 55
    np.testing.assert_allclose(pairs["error_sd"], 0.146, atol=0.005)


@pytest.mark.parametrize(
    ("contrasts", "message"),
    [
        ({"x": {0: 1, 99: -1}}, "'x' names 99, but no such item has a rating of 'score'"),
        ({"x": {0: 1, 1: 1}}, "sum to 2"),
        ({0: 1, 1: -1}, 'takes "pairs"'),
        (np.array([1, -1]), 'takes "pairs"'),
    ],
)
def test_bad_contrasts_are_named(contrasts, message):
    with pytest.raises(ValueError, match=message):
        gt.score_error(gt.fit(called(), "score", DESIGN), contrasts=contrasts)


@pytest.mark.parametrize("random", [None, "question + item + item:judge + question:judge"])
def test_effects_are_the_dense_best_linear_predictions(random):
    nested = gt.Design("item", ["judge"], nested={"item": "question"}, replicates=2, random=random)
    table = oracles.grid(question=4, item=3, judge=3, run=2).sample(frac=0.85, random_state=0)
    table["score"] = 5 + 3 * oracles.draw(table, dict.fromkeys([*nested.sources, "Residual"], 1), 4)
    fit = gt.fit(table, "score", nested)
    assert fit.deviance == pytest.approx(
        oracles.gaussian_deviance(table, ["score"], fit.covariances)
    )
    inverse = np.linalg.inv(oracles.prior(table, fit.covariances))
    projection = inverse - np.outer(inverse.sum(0), inverse.sum(0)) / inverse.sum()
    for source in nested.sources:
        z, variance = oracles.indicator(table, source), oracles.variances(fit)[source]
        found = fit.effects(source)
        np.testing.assert_allclose(
            found["estimate"], variance * z.T @ projection @ table["score"], atol=1e-4
        )
        errors = variance - variance**2 * np.diag(z.T @ projection @ z)
        np.testing.assert_allclose(found["se"], np.sqrt(errors), atol=1e-4)
    spread = table.groupby(["question", "item"])["score"].std()
    np.testing.assert_allclose(fit.effects("item")["instability"], spread)


def test_leaving_out_a_noisy_judge_raises_g():
    table = oracles.panel(item=60, judge=4)
    table["score"] += (table["judge"] == 2) * np.random.default_rng(0).normal(0, 3, len(table))
    found = gt.fit(table, "score", DESIGN).effects("judge")
    assert (found["G_change"] > 0).tolist() == [False, False, True, False]
    without = gt.reliability(gt.fit(table.query("judge != 2"), "score", DESIGN))
    assert found["G_without"][2] == pytest.approx(oracles.row(without)["G"])


def test_items_with_their_own_judges_share_no_call():
    fit, own = gt.fit(called(), "score", design(4)), {"judge": "item"}
    found = gt.score_error(fit, contrasts=CONTRASTS, nested=own).to_frame()["error_variance"]
    np.testing.assert_allclose(
        found, oracles.variances(fit).iloc[1:].sum() / 4 * np.array([1, 2, 2])
    )
    plan = gt.plan(fit, {"judge": 4}, cost=1, target=0.5, study_items=12, nested=own)
    assert oracles.row(plan)["total_calls"] == 48


def test_tuples_follow_the_order_in_which_the_object_was_named():
    table = oracles.panel(item=4, judge=3, prompt=2)
    fit = gt.fit(table, "score", gt.Design("item", ["judge", "prompt"]))
    found = gt.score_error(fit, object=["judge", "item"], aggregate={"one": {(1, 2): 1}}).to_frame()
    assert found["estimate"][1] == pytest.approx(
        table.query("judge == 1 and item == 2")["score"].mean()
    )
