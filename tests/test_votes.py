"""Labels by default: the pairwise estimator, the observed scale, and vote consistency."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gtjax as gt
import oracles

DESIGN = gt.Design("item", ["judge"])


def one_rating(fit, **keywords):
    counts = dict.fromkeys([*fit.design.facets, "replicates"], 1)
    return gt.reliability(fit, counts=counts, nested={}, **keywords).to_frame().set_index("scale")


def test_three_unanimous_raters_match_exact_integration(shared):
    design = gt.Design("response", ["rater"], nested={"response": "question"})
    fit = gt.fit(shared("saq_human.csv"), "correct", design, family="binary")
    assert fit.estimator == "pairwise"
    assert one_rating(fit).loc["latent", "G"] == pytest.approx(0.984, abs=0.005)


def test_a_sparse_crowd_matches_exact_integration(shared):
    design = gt.Design("item", ["rater"], random=["item", "rater"], replicates=3)
    fit = gt.fit(shared("convabuse.csv"), "severity", design, family="ordinal")
    assert one_rating(fit).loc["latent", "G"] == pytest.approx(0.9, abs=0.02)
    assert 0.4 < oracles.variances(fit)["rater"] < 0.9


@pytest.mark.parametrize(
    ("family", "cuts", "truth"),
    [
        (gt.Family("binary"), [0.0], 0.9),
        (gt.Family("binary", link="logit"), [2.0], 0.6),
        (gt.Family("ordinal"), [-1.0, -0.3, 0.3, 1.0], 0.3),
    ],
)
def test_the_default_is_unbiased_and_covers(family, cuts, truth):
    noise = stats.logistic if family.link == "logit" else stats.norm
    item, rows = noise.var() * truth / (1 - truth), []
    for seed in range(200):
        random = np.random.default_rng(seed)
        latent = random.normal(0, np.sqrt(item), (400, 1)) + random.normal(0, 0.4, 3)
        labels = np.digitize(latent + noise.rvs(size=(400, 3), random_state=random), cuts)
        labels = np.where(random.random((400, 3)) < 0.1, np.nan, labels)
        rows.append(one_rating(gt.fit(labels, "y", DESIGN, family=family)).loc["latent"])
    found = pd.DataFrame(rows)
    assert found["G"].mean() == pytest.approx(truth, abs=0.015)
    assert (
        found.eval(f"G_lower <= {truth} <= G_upper").mean() >= 0.92 - 2 * (0.92 * 0.08 / 200) ** 0.5
    )


def test_laplace_reports_its_own_bias():
    model = gt.Model(DESIGN, {"item": 9.0, "judge": 0.0}, {"judge": 3}, family="binary")
    ratings = gt.simulate(model, n_items=600, seed=0)
    fit = gt.fit(ratings, "score", DESIGN, family="binary", estimator="laplace")
    check = fit.diagnostics.checks.set_index("check").loc["adequacy"]
    assert (fit.accepted, check["status"]) == (True, "failed")
    assert one_rating(fit).loc["latent", "G"] + check["measurement"] == pytest.approx(0.9, abs=0.03)


def test_classes_with_few_ratings_give_only_the_observed_scale():
    model = gt.Model(
        DESIGN, {"item": 3.0, "judge": 0.1}, {"judge": 3}, family="categorical", coef=[0, -1]
    )
    ratings = gt.simulate(model, n_items=200, seed=0)
    fit = gt.fit(ratings, "score", DESIGN, family="categorical")
    assert "withheld" in " ".join(fit.notes)
    classes = pd.get_dummies(ratings["score"]).to_numpy(float).reshape(200, 3, 3)
    items = classes.mean(axis=1, keepdims=True) - classes.mean(axis=(0, 1))
    left = classes - items - classes.mean(axis=0)
    expected = 1 - (np.sum(left**2) / (199 * 2)) / (3 * np.sum(items**2) / 199)
    assert oracles.row(gt.reliability(fit))["G"] == pytest.approx(expected)
    with pytest.raises(gt.DesignError, match="withheld"):
        gt.reliability(fit, scale="latent")


def two_panels(name, judges, items=1_200_000):
    """Each item's labels from two panels of new judges."""
    random, size = np.random.default_rng(judges), 3 if name == "categorical" else 1
    latent = random.normal(0, np.sqrt(2.0), (items, 1, 1, size))
    latent = latent + random.normal(0, np.sqrt(0.3), (items, 2, judges, size))
    if name == "categorical":
        return np.argmax(
            latent + np.array([0, 0.5, -1]) + random.gumbel(size=latent.shape), axis=-1
        )
    cuts = {"binary": [-0.5], "ordinal": [-1.0, 0.5]}[name]
    return np.digitize(latent[..., 0] + random.normal(size=latent.shape[:-1]), cuts)


@pytest.mark.parametrize(
    ("name", "coef"), [("binary", 0.5), ("ordinal", [-1, 0.5]), ("categorical", [0.5, -1])]
)
@pytest.mark.parametrize("judges", [1, 4])
def test_observed_phi_and_consistency_match_brute_force(name, coef, judges):
    model = gt.Model(DESIGN, {"item": 2.0, "judge": 0.3}, {"judge": judges}, family=name, coef=coef)
    labels = two_panels(name, judges)
    votes = (labels[..., None] == np.arange(3)).sum(axis=2)
    winners = votes == votes.max(axis=-1, keepdims=True)
    agreement = np.prod(winners / winners.sum(axis=-1, keepdims=True), axis=1).sum(axis=1).mean()
    shares = np.mean(winners / winners.sum(axis=-1, keepdims=True), axis=(0, 1))
    found = oracles.row(gt.consistency(model))
    assert found["consistency"] == pytest.approx(agreement, abs=0.003)
    assert found["diversity"] == pytest.approx(1 - shares @ shares, abs=0.003)
    means = votes if name == "categorical" else labels.mean(axis=2, keepdims=True)
    means = means - means.mean(axis=(0, 1))
    phi = np.sum(means[:, 0] * means[:, 1]) / np.sum(means**2) * 2
    assert oracles.row(gt.reliability(model, scale="observed"))["Phi"] == pytest.approx(
        phi, abs=0.004
    )


def test_observed_g_matches_brute_force():
    random = np.random.default_rng(0)
    latent = random.normal(0, np.sqrt(2.0), (2, 1, 400_000, 1)) + random.normal(
        0, 0.8, (2, 400_000, 3)
    )
    means = (latent + random.normal(size=latent.shape) > -0.5).mean(axis=-1)
    differences = means[0] - means[1]
    model = gt.Model(DESIGN, {"item": 2.0, "judge": 0.64}, {"judge": 3}, family="binary", coef=0.5)
    found = oracles.row(gt.reliability(model, scale="observed"))["G"]
    assert found == pytest.approx(np.corrcoef(differences)[0, 1], abs=0.003)


def test_a_cut_score_matches_the_bivariate_normal():
    model = gt.Model(DESIGN, {"item": 1.0, "judge": 0.4, "Residual": 0.8}, {"judge": 3}, coef=3.0)
    found = oracles.row(gt.consistency(model, cut=3.5))
    law = stats.multivariate_normal(cov=0.4 * np.eye(2) + 1)
    assert found["consistency"] == pytest.approx(law.cdf([0.5] * 2) + law.cdf([-0.5] * 2), abs=1e-4)
    assert found["Phi_lambda"] == pytest.approx(1.25 / 1.65)
    passing = stats.norm.sf(0.5, scale=np.sqrt(1.4))
    assert found["diversity"] == pytest.approx(2 * passing * (1 - passing))


def test_predicted_votes_match_disjoint_sets_of_real_judges(shared):
    ratings = shared("saq_llm.csv").query("rubric == 'crit' and run == 1")
    design = gt.Design("response", ["judge"], nested={"response": "question"})
    fit = gt.fit(ratings, "correct", design, family="binary")
    table = ratings.pivot_table("correct", ["question", "response"], "judge").dropna().to_numpy()
    random = np.random.default_rng(0)
    for row in gt.consistency(fit, counts={"judge": [1, 3, 5]}).to_frame().itertuples():
        splits = (
            random.permutation(table.shape[1])[: 2 * row.n_judge] for _ in itertools.repeat(0, 300)
        )
        votes = [table[:, own].reshape(len(table), 2, -1).mean(axis=2) > 0.5 for own in splits]
        seen = np.mean([own[:, 0] == own[:, 1] for own in votes])
        # One judge is matched by construction. Larger panels assume normal items, which these are not.
        assert row.consistency == pytest.approx(seen, abs=0.005 if row.n_judge == 1 else 0.02)
        assert row.consistency_lower < row.consistency < row.consistency_upper


def test_no_limit_of_consistency_is_below_random_decisions():
    example = gt.example("simulated_ordinal")
    fit = gt.fit(example.data, "score", example.design, family="ordinal")
    assert 1 / 5 <= oracles.row(gt.consistency(fit, counts={"judge": 1}))["consistency_lower"] < 0.3
