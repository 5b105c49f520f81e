"""Gaussian panels with gaps: the blocks engine, and coefficients as collected."""

import itertools

import numpy as np
import pandas as pd
import pytest

import gtjax as gt
import oracles
from gtjax.declare.control import Recipe
from gtjax.engines import blocks, chain, tiling
from gtjax.engines.objective import Objective
from gtjax.engines.problem import Problem
from gtjax.panel.panel import build
from oracles import row, variances

ONE_FACET = gt.Design("item", ["rater"])
CASES = {
    "crowd": (ONE_FACET, lambda: oracles.crowd(0), 1),
    "unequal strata and replicates": (
        gt.Design("item", ["judge"], nested={"item": "topic"}, replicates=2),
        lambda: (
            oracles.grid(topic=3, item=4, judge=3, run=2)
            .query("item <= topic + 1")
            .sample(frac=0.8, random_state=0)
        ),
        1,
    ),
    "two outcomes, each with gaps": (
        gt.Design("item", ["judge", "prompt"]),
        lambda: oracles.grid(item=8, judge=3, prompt=2),
        2,
    ),
    "one way": (
        gt.Design("item", ["rater"], nested={"rater": "item"}),
        lambda: oracles.crowd(1),
        1,
    ),
}


def case(name):
    design, make, outcomes = CASES[name]
    table, names = make().reset_index(drop=True), list("xy"[:outcomes])
    truth = oracles.random_covariances([*design.sources, "Residual"], outcomes, 3)
    scores = oracles.draw(table, truth, 1) * [5.0, 0.1][:outcomes] + 100
    if outcomes > 1:
        scores[np.random.default_rng(0).random(scores.shape) < 0.2] = np.nan
    table[names] = scores
    return table, names, design


@pytest.mark.parametrize("estimator", ["reml", "ml"])
@pytest.mark.parametrize("name", CASES)
def test_the_fit_minimises_the_dense_deviance(name, estimator):
    table, names, design = case(name)
    fit = gt.fit(table, names, design, estimator=estimator)

    def dense(covariances):
        return oracles.gaussian_deviance(table, names, covariances, reml=estimator == "reml")

    assert fit.accepted
    assert fit.deviance == pytest.approx(dense(fit.covariances), abs=1e-6)
    assert oracles.lowest_nearby(dense, fit.covariances, steps=8) > fit.deviance - 1e-6


def test_standard_errors_and_mean_match_the_dense_model():
    table = oracles.crowd(0)
    table["x"] = oracles.draw(table, {"item": 2, "rater": 3, "Residual": 1}, 0)
    fit = gt.fit(table, "x", ONE_FACET)
    point = variances(fit)

    def dense(values):
        return oracles.gaussian_deviance(table, ["x"], dict(zip(point.index, values, strict=True)))

    hessian = oracles.numerical_hessian(dense, point.to_numpy(), 1e-3)
    np.testing.assert_allclose(fit.vcov, 2 * np.linalg.inv(hessian), rtol=1e-3)
    weights = np.linalg.solve(oracles.prior(table, point.to_dict()), np.ones(len(table)))
    assert fit.coef.item() == pytest.approx(weights @ table["x"] / weights.sum())


def test_blocks_and_strata_agree_on_a_complete_panel():
    table = oracles.grid(item=8, judge=3, prompt=2)
    names = ["x", "y"]
    design = CASES["two outcomes, each with gaps"][0]
    table[names] = oracles.draw(
        table, oracles.random_covariances([*design.sources, "Residual"], 2, 5), 5
    )
    by_strata = gt.fit(table, names, design)
    panel = build(table, names, design, "gaussian")
    by_blocks = blocks.estimate(Objective(Problem.of(panel, Recipe())))
    assert by_blocks.deviance == pytest.approx(by_strata.deviance, abs=1e-7)
    np.testing.assert_allclose(
        by_blocks.decomposition.covariances, by_strata.decomposition.covariances, atol=1e-4
    )
    np.testing.assert_allclose(
        by_blocks.decomposition.vcov, by_strata.decomposition.vcov, atol=1e-3
    )


@pytest.mark.parametrize("seed", range(4))
def test_every_kind_of_plan_gives_the_dense_deviance(seed, monkeypatch):
    """Small panels are cheapest with one level and one size of tile, so make others free."""
    monkeypatch.setattr(chain, "_LEVEL", 0.0)
    monkeypatch.setattr(tiling, "_SIZE_CLASS", -1000)
    design, table = [
        (
            gt.Design("item", ["a", "b"], nested={"item": "topic"}),
            oracles.grid(topic=3, item=4, a=3, b=3),
        ),
        (gt.Design("item", ["a", "b"], random="item + a + b"), oracles.grid(item=12, a=4, b=3)),
        (
            gt.Design(["item", "topic"], ["a"], replicates=2),
            oracles.grid(item=6, topic=5, a=3, run=2),
        ),
        (gt.Design("item", ["a", "b"], nested={"b": "a"}), oracles.grid(item=9, a=5, b=4)),
    ][seed]
    table = table[
        np.random.default_rng(seed).random(len(table)) < np.where(table["item"] < 2, 0.95, 0.45)
    ].copy()
    known = {source: 0.2 + index / 5 for index, source in enumerate([*design.sources, "Residual"])}
    table["x"] = oracles.draw(table, known, seed)
    fit = gt.fit(table, "x", design, control=gt.Control(fixed_covariances=known))
    assert fit.deviance == pytest.approx(oracles.gaussian_deviance(table, ["x"], known), abs=1e-4)


def test_identical_repeats_with_gaps_give_the_fit_of_one_copy():
    table, names, _ = case("crowd")
    twice = gt.fit(
        pd.concat([table, table[:20]]), names, gt.Design("item", ["rater"], replicates=2)
    )
    assert twice.accepted
    np.testing.assert_allclose(
        variances(twice), [*variances(gt.fit(table, names, ONE_FACET)), 0], rtol=1e-3, atol=1e-6
    )
    assert "Repeats are identical" in repr(twice)


def test_coefficients_as_collected_are_the_dense_error_variances():
    table, names, design = case("unequal strata and replicates")
    fit = gt.fit(table, names, design, estimator="anova")
    known, objects = variances(fit), oracles.indicator(table, "topic:item")
    means = objects / objects.sum(axis=0)
    facets_only = means.T @ oracles.prior(table, {"judge": known["judge"]}) @ means
    mixed = known[["topic:judge", "topic:item:judge", "Residual"]].to_dict()
    own = np.diag(means.T @ oracles.prior(table, mixed) @ means).mean()
    pairs = itertools.combinations(range(len(facets_only)), 2)
    differences = np.mean(
        [facets_only[i, i] + facets_only[j, j] - 2 * facets_only[i, j] for i, j in pairs]
    )
    found = row(gt.reliability(fit))
    assert known["judge"] > 0
    assert found["relative_error"] == pytest.approx(own + differences / 2)
    assert found["absolute_error"] == pytest.approx(own + np.diag(facets_only).mean())


def test_three_of_eight_raters_is_a_three_rater_score_and_keeps_rotating():
    teams = list(itertools.combinations(range(8), 3))
    table = pd.DataFrame(
        [(i, rater) for i, team in enumerate(teams) for rater in team], columns=["item", "rater"]
    )
    table["x"] = oracles.draw(table, {"item": 1, "rater": 1, "Residual": 1}, 0)
    fit = gt.fit(table, "x", ONE_FACET, estimator="anova")
    item, rater, noise = variances(fit)
    # Each rater meets 21 of the 56 items, so another item shares a given rater 20 times in 55.
    rotated = rater * (1 - 20 / 55)
    assert row(gt.reliability(fit))["n_rater"] == 3
    for keywords, error in [
        ({}, (noise + rotated) / 3),
        ({"counts": {"rater": 5}}, (noise + rotated) / 5),
        ({"counts": {"rater": 5}, "nested": {}}, noise / 5),
        ({"nested": {"rater": "item"}}, (noise + rater) / 3),
    ]:
        found = row(gt.reliability(fit, **keywords))
        assert found["G"] == pytest.approx(item / (item + error))
        assert found["G_lower"] < found["G"] < found["G_upper"]
    assert row(gt.reliability(fit, fixed="rater"))["absolute_error"] == pytest.approx(
        (noise + rater) * (1 / 3 - 1 / 8)
    )


def test_each_outcome_is_as_reliable_as_its_own_ratings():
    table = oracles.panel(item=20, rater=4)
    table["rare"] = np.sin(table["score"]).where(table["rater"] < 2)
    frame = gt.reliability(
        gt.fit(table, ["score", "rare"], ONE_FACET, estimator="anova"), weights=[1, 1]
    ).to_frame()
    assert frame["n_rater"].tolist() == [4, 2, 2]


def test_the_printout_counts_gaps_and_names_who_has_them():
    table = oracles.panel(item=50, rater=4)
    table.loc[(table["rater"] == 2) & (table["item"] < 20), "score"] = np.nan
    table.loc[table["item"] == 49, "score"] = np.nan
    notes = " ".join(gt.fit(table.drop([0, 1]), "score", ONE_FACET, estimator="anova").notes)
    assert "24 of 198 (12.1%) ratings are missing; 2 of 200 (1.0%) cells have no rating" in notes
    assert "rater 2 holds 81% of what is missing" in notes
    assert "no ratings: item 49" in notes


def test_a_plan_too_big_for_memory_is_refused_by_name(compilations):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"item": np.repeat(np.arange(40_000), 3), "rater": random.integers(20_000, size=120_000)}
    )
    table = table.drop_duplicates().assign(x=lambda t: random.normal(size=len(t)))
    with pytest.raises(gt.DesignError, match=r"GB, mostly for the 19,9.. levels of 'rater'"):
        gt.fit(table, "x", ONE_FACET)
    assert compilations == []
