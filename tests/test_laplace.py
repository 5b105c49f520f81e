"""Labels by Laplace's method, against a dense one."""

import io
import sys

import numpy as np
import pandas as pd
import pytest

import gtjax as gt
import oracles
from gtjax import runtime
from oracles import row, variances

DESIGN = gt.Design("item", ["judge"])
FAMILIES = {
    "probit": {"a": "binary"},
    "ordinal logit": {
        "a": gt.Family("ordinal", link="logit", levels=["low", "mid", "high", "top"])
    },
    "classes": {"a": gt.Family("categorical", levels=["x", "y", "z"], reference="y")},
    "joint": {
        "a": gt.Family("ordinal", levels=[1, 2, 3]),
        "b": "gaussian",
        "c": gt.Family("binary", link="logit"),
    },
}


def ratings(name, seed=1):
    known = {
        "item": 2.0,
        "judge": 0.7,
        **({"Residual": np.diag([1, 1, np.pi**2 / 3])} if name == "joint" else {}),
    }
    table = gt.simulate(
        gt.Model(DESIGN, known, {"judge": 6}, family=FAMILIES[name]), n_items=16, seed=seed
    )
    table.loc[[3, 40], "a"] = np.nan
    return table


def laplace(table, family, **keywords):
    return gt.fit(table, list(family), DESIGN, family=family, estimator="laplace", **keywords)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_fit_is_a_minimum_of_the_dense_laplace_deviance(name):
    table = ratings(name)
    fit = laplace(table, FAMILIES[name])
    assert fit.accepted
    assert fit.deviance == pytest.approx(oracles.laplace_deviance(table, fit), abs=1e-6)
    random = np.random.default_rng(0)
    for _ in range(2):
        size = len(fit.covariances["item"])
        turns = 1e-3 * random.normal(size=(2, size, size))
        shift = 1e-3 * random.normal(size=len(fit.coef))

        def moved(sign, turns=turns, shift=shift, size=size):
            covariances = dict(fit.covariances)
            for source, turn in zip(("item", "judge"), np.eye(size) + sign * turns, strict=True):
                covariances[source] = turn @ covariances[source].to_numpy() @ turn.T
            return oracles.laplace_deviance(table, fit, covariances, fit.coef + sign * shift)

        assert abs(moved(1) - moved(-1)) < 1e-6 < moved(1) - fit.deviance


@pytest.mark.parametrize("name", ["probit", "ordinal logit"])
def test_the_hessian_matches_finite_differences(name):
    table = ratings(name, seed=2)
    fit = laplace(table, FAMILIES[name])

    def dense(point):
        covariances = {"item": point[0], "judge": point[1], "Residual": 1.0}
        return oracles.laplace_deviance(
            table, fit, covariances, pd.Series(point[2:], fit.coef.index)
        )

    hessian = oracles.numerical_hessian(dense, np.r_[variances(fit)[:2], fit.coef], 1e-3)
    np.testing.assert_allclose(fit.vcov.iloc[:2, :2], 2 * np.linalg.inv(hessian)[:2, :2], rtol=1e-3)


@pytest.mark.parametrize("optimizer", ["lbfgs", "newton"])
def test_every_optimizer_reaches_the_same_optimum(optimizer):
    table, family = ratings("probit"), FAMILIES["probit"]
    other = laplace(table, family, control=gt.Control(optimizer=optimizer))
    assert other.accepted
    np.testing.assert_allclose(variances(other), variances(laplace(table, family)), rtol=1e-4)


def coefficients(fit):
    return gt.reliability(fit, scale="latent").to_frame().filter(regex="^(G|Phi)")


def test_which_label_is_positive_does_not_matter():
    table = ratings("probit")
    flipped = table.assign(a=table["a"].map({0: "PASS", 1: "fail "}))
    one, other = (laplace(t, {"a": "binary"}) for t in (table, flipped))
    np.testing.assert_allclose(coefficients(other), coefficients(one), atol=1e-6)
    assert other.coef.item() == pytest.approx(-one.coef.item())


@pytest.mark.parametrize("covariance", ["unstructured", "exchangeable"])
def test_the_reference_class_does_not_matter(covariance):
    table = ratings("classes")
    one, other = (
        laplace(table, {"a": gt.Family("categorical", reference=r)}, covariance=covariance)
        for r in "xz"
    )
    assert one.deviance == pytest.approx(other.deviance, abs=1e-7)
    np.testing.assert_allclose(coefficients(other), coefficients(one), atol=1e-4)
    np.testing.assert_allclose(one.probabilities(), other.probabilities(), atol=1e-4)
    if covariance == "exchangeable":
        assert one.correlations["item"].iloc[0, 1] == pytest.approx(0.5)


def test_the_categorical_coefficient_is_the_mean_eigenvalue():
    item, judge = np.array([[3.0, 1.0], [1.0, 1.0]]), np.array([[0.2, -0.1], [-0.1, 0.9]])
    model = gt.Model(
        DESIGN, {"item": item, "judge": judge}, {"judge": 3}, family=FAMILIES["classes"]
    )
    found, noise = row(gt.reliability(model, scale="latent")), np.pi**2 / 6 * (np.eye(2) + 1)
    assert found["G"] == pytest.approx(np.trace(np.linalg.solve(item + noise / 3, item)) / 2)
    assert found["Phi"] == pytest.approx(
        np.trace(np.linalg.solve(item + (noise + judge) / 3, item)) / 2
    )


def test_latent_coefficients_use_the_link_s_residual():
    fit = laplace(ratings("ordinal logit").dropna(), FAMILIES["ordinal logit"])
    item, judge, _ = variances(fit)
    found = row(gt.reliability(fit, counts={"judge": 2}, nested={}, scale="latent"))
    assert found["G"] == pytest.approx(item / (item + np.pi**2 / 6))
    assert found["Phi"] == pytest.approx(item / (item + np.pi**2 / 6 + judge / 2))
    assert 0 < found["Phi_lower"] < found["G_lower"] < found["G"] < found["G_upper"] < 1


def test_fixed_covariances_and_probabilities():
    table, known = ratings("probit"), {"item": 0.0, "judge": 0.0}
    fit = laplace(table, FAMILIES["probit"], control=gt.Control(fixed_covariances=known))
    chances = fit.probabilities()
    assert chances.index.equals(table.dropna().index)
    np.testing.assert_allclose(chances[1], table["a"].mean(), atol=1e-5)
    np.testing.assert_allclose(chances.sum(axis=1), 1)


def test_an_unused_level_is_left_out_and_said_so():
    table = ratings("ordinal logit")
    wider = gt.Family("ordinal", link="logit", levels=["low", "mid", "unused", "high", "top"])
    fit = laplace(table, {"a": wider})
    assert fit.deviance == pytest.approx(laplace(table, FAMILIES["ordinal logit"]).deviance)
    assert "No rating in 'a' is 'unused'" in repr(fit)


@pytest.mark.parametrize(
    "labels",
    [
        "item % 2",
        "(item % 2) * (judge > 0)",
        "(item == 0) * (judge < 2)",
        "judge % 2",
        "(item == judge) * (item < 2)",
    ],
)
def test_degenerate_labels_fit_or_say_why_not(labels):
    table = oracles.grid(item=200, judge=5).eval(f"a = {labels}").astype(int)
    fit = laplace(table, {"a": "binary"})
    assert np.isfinite(variances(fit)).all()
    if fit.accepted:
        assert np.isfinite(coefficients(fit).drop(columns=["G_se", "Phi_se"])).all(axis=None)
    else:
        assert fit.diagnostics.failures


@pytest.mark.parametrize(
    ("values", "family", "message"),
    [
        (
            [0, 1, 2, 5, 5],
            gt.Family("ordinal", levels=[0, 1, 2]),
            r"outside its levels \(0, 1, 2\): 5 \(8 rows\)",
        ),
        (["bad", "good", "fair", "bad"], "ordinal", r"no order: 'bad' \(10 rows\)"),
        ([1, 2.5, 3, 1], "ordinal", r"fractional.*2.5 \(5 rows\)"),
        ([0, 1, 2, 1], "binary", r"has 3 labels: 1 \(10 rows\)"),
        (["Yes", "yes "], "binary", "Every rating"),
    ],
)
def test_bad_labels_are_listed_with_their_counts(values, family, message):
    table = oracles.grid(item=5, judge=4).assign(a=np.resize(values, 20))
    with pytest.raises(gt.DataError, match=message):
        gt.fit(table, "a", DESIGN, family=family)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_only(terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(runtime, "_PATIENCE", 0.0)
    laplace(ratings("probit"), FAMILIES["probit"])
    assert ("deviance" in stream.getvalue()) == terminal
