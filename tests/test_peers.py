"""What users of other programs look for, against SciPy and closed forms."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import linalg, special, stats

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


def test_the_sampled_deviance_matches_quadrature():
    design = gt.Design("item", ["judge"], random="item")
    model = gt.Model(design, {"item": 3.0}, {"judge": 4}, family="binary", coef=0.3)
    ratings = gt.simulate(model, n_items=15, seed=1)
    fit = gt.fit(ratings, "score", design, family="binary", estimator="laplace")
    nodes, weights = special.roots_hermitenorm(200)
    chance = stats.norm.cdf(fit.coef.item() + nodes * np.sqrt(oracles.variances(fit)["item"]))
    passes = ratings.groupby("item")["score"].sum().to_numpy()[:, None]
    exact = (
        -2 * np.log(chance**passes * (1 - chance) ** (4 - passes) @ weights / weights.sum()).sum()
    )
    found = fit.laplace_check(nsim=20_000)
    assert found["deviance"] == pytest.approx(exact, abs=4 * found["deviance_se"])
    assert abs(fit.deviance - exact) > 8 * found["deviance_se"]
    with pytest.raises(gt.DesignError, match="no Laplace"):
        gt.fit(ratings, "score", design).laplace_check()


def test_the_sampled_deviance_of_crossed_classes_matches_plain_monte_carlo():
    table = oracles.grid(item=3, judge=3).assign(label=list("aabbbcacc"))
    known = {"item": np.array([[3.0, 1.0], [1.0, 2.0]]), "judge": np.full((2, 2), 1.0)}
    control = gt.Control(fixed_covariances=known)
    fit = gt.fit(table, "label", DESIGN, family="categorical", control=control)
    effects = np.random.default_rng(0).multivariate_normal(
        np.tile(fit.coef, 9), oracles.prior(table, known), 400_000
    )
    chances = special.softmax(np.pad(effects.reshape(-1, 9, 2), ((0, 0), (0, 0), (1, 0))), axis=-1)
    exact = -2 * np.log(chances[:, range(9), table["label"].map("abc".index)].prod(axis=1).mean())
    assert fit.laplace_check(nsim=20_000)["deviance"] == pytest.approx(exact, abs=0.04)
    assert abs(fit.deviance - exact) > 0.1


def test_latent_matrices_give_the_canonical_reliabilities():
    universe = np.array([[4.0, 1.0], [1.0, 1.0]])
    family = gt.Family("categorical", levels=list("abc"))
    model = gt.Model(DESIGN, {"item": universe, "judge": 0.2}, {"judge": 3}, family=family)
    result = gt.reliability(model, scale="latent")
    u, e = result.matrices["universe_variance"], result.matrices["relative_error"]
    expected = linalg.eigvalsh(universe, universe + np.pi**2 / 6 * (np.eye(2) + 1) / 3)
    np.testing.assert_allclose(np.sort(np.linalg.eigvals(np.linalg.solve(u + e, u))), expected)
    assert row(result)["G"] == pytest.approx(expected.mean())


def test_membership_shows_the_inferred_calls():
    table = oracles.panel(item=6, judge=2).assign(sent=lambda own: -own["item"])
    design = gt.Design("item", ["judge"], batch=gt.Batch(3, order="sent"))
    found = table.join(gt.preflight(table, "score", design).membership)
    assert found["position"].tolist() == ((5 - table["item"]) % 3 + 1).tolist()
    calls = found.groupby("call").agg({"item": frozenset, "judge": "nunique"})
    assert set(calls["item"]) == {frozenset([0, 1, 2]), frozenset([3, 4, 5])}
    assert calls["judge"].tolist() == [1] * 4
    assert gt.preflight(table, "score", DESIGN).membership is None
