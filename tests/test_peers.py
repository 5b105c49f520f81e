"""What users of other programs look for, against SciPy and closed forms."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import gtjax as gt
import oracles
from oracles import row

DESIGN = gt.Design("item", ["judge"])


def test_bca_limits_match_scipy():
    random = np.random.default_rng(1)
    scores = random.exponential(1.5, (40, 1)) + random.normal(size=(40, 4)) + np.arange(4)

    def item_and_g(items):
        own = scores[items] - scores[items].mean(axis=0)
        between = 4 * own.mean(axis=1).var(ddof=1)
        within = np.sum((own - own.mean(axis=1, keepdims=True)) ** 2) / (3 * (len(own) - 1))
        return np.array([(between - within) / 4, 1 - within / between])

    fit = gt.fit(scores, "score", DESIGN)
    plain = gt.bootstrap(fit, nsim=2000, seed=0, kind="items")
    item, _, residual = plain.draws["observed"][:, 0]
    drawn = SimpleNamespace(bootstrap_distribution=np.array([item, item / (item + residual / 4)]))
    lower, upper = stats.bootstrap(
        [np.arange(40)], item_and_g, n_resamples=0, bootstrap_result=drawn
    ).confidence_interval
    corrected = plain.bca()
    found = row(gt.reliability(fit, interval=corrected))
    assert (found["G_lower"], found["G_upper"]) == pytest.approx((lower[1], upper[1]), abs=1e-3)
    limits = corrected.to_frame().loc[0, ["lower", "upper"]].tolist()
    assert limits == pytest.approx([lower[0], upper[0]], rel=0.02)
    assert found["G_lower"] > row(gt.reliability(fit, interval=plain))["G_lower"] + 0.02
    assert "BCa" in repr(gt.icc(fit, interval=corrected))
    with pytest.raises(gt.DesignError, match="without bca"):
        gt.score_error(fit, interval=corrected)
    with pytest.raises(gt.DesignError, match='kind="items"'):
        gt.bootstrap(fit, nsim=2000, seed=0).bca()


def test_bca_limits_of_labels_are_near_the_percentiles_on_both_scales():
    model = gt.Model(DESIGN, {"item": 1.5, "judge": 0.1}, {"judge": 4}, family="binary")
    fit = gt.fit(gt.simulate(model, n_items=230, seed=0), "score", DESIGN, family="binary")
    plain = gt.bootstrap(fit, nsim=300, seed=0, kind="items")
    corrected = plain.bca()
    assert corrected.left_out["latent"].shape[-1] == 200
    found, percentiles = (
        gt.reliability(fit, interval=own).to_frame()[["G_lower", "G_upper"]]
        for own in (corrected, plain)
    )
    np.testing.assert_allclose(found, percentiles, atol=0.015)


def test_a_scenario_replaces_only_what_it_names():
    table = oracles.grid(item=30, judge=4)
    known = {"item": np.eye(2) + 0.5, "judge": 0.3 * np.eye(2), "Residual": np.eye(2)}
    table[["a", "b"]] = oracles.draw(table, known, 0)
    options = {"estimator": "ml", "covariance": "diagonal"}
    fit = gt.fit(table, ["a", "b"], DESIGN, **options)
    model = gt.Model.like(fit, {"judge": 2.0}, coef={"b": 7.0})
    assert model.coef.tolist() == [fit.coef["a"], 7.0]
    item, _, residual = (own.loc["a", "a"] for own in fit.covariances.values())
    phi = row(gt.reliability(model, outcome="a"))["Phi"]
    assert phi == pytest.approx(item / (item + (2.0 + residual) / 4))
    pilot = gt.pilot(model, {"n_items": 10}, nsim=2, seed=0, outcome="a")
    again = gt.fit(pilot.replay(0), ["a", "b"], DESIGN, **options)
    expected = row(gt.reliability(again, outcome="a"))["G"]
    assert pilot.replicates["G"][0] == pytest.approx(expected, abs=1e-4)
    for wrong in ({"variances": {"jugde": 1.0}}, {"variances": 1.0}, {"coef": {"c": 1.0}}):
        with pytest.raises(gt.DesignError):
            gt.Model.like(fit, **wrong)


def test_a_scenario_of_labels_keeps_their_names_and_other_thresholds():
    family = gt.Family("ordinal", levels=["low", "mid", "high"])
    model = gt.Model(DESIGN, {"item": 1.0, "judge": 0.0}, {"judge": 4}, family=family)
    fit = gt.fit(gt.simulate(model, n_items=100, seed=0)[3:], "score", DESIGN, family=family)
    same = gt.reliability(gt.Model.like(fit), scale="latent")
    assert row(same)["G"] == pytest.approx(row(gt.reliability(fit, scale="latent"))["G"])
    moved = gt.Model.like(fit, {"item": 3.0, "judge": 0.0}, coef={"score[low|mid]": -2.0})
    shares = gt.simulate(moved, n_items=20_000, seed=0)["score"].value_counts(normalize=True)
    expected = stats.norm.cdf([-2.0, -fit.coef.iloc[1]], scale=2.0)
    assert shares[["low", "high"]].tolist() == pytest.approx(expected, abs=0.01)
