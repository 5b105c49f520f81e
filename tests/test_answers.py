"""Coefficients against arithmetic done by hand, and intervals against exact ones."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import gtjax as gt
import oracles
from gtjax_kernels import coefficients
from oracles import row, variances

DESIGN = gt.Design("item", ["judge", "prompt"])
KNOWN = {
    "item": 10.0,
    "judge": 2.0,
    "prompt": 3.0,
    "item:judge": 4.0,
    "item:prompt": 5.0,
    "judge:prompt": 6.0,
    "Residual": 7.0,
}
MODEL = gt.Model(DESIGN, KNOWN, {"item": 50, "judge": 4, "prompt": 3})
ONE_FACET = gt.Design("item", ["judge"])


@pytest.fixture(scope="module")
def fit():
    return gt.fit(oracles.panel(3, KNOWN, item=40, judge=4, prompt=3), "score", DESIGN)


def parts(result):
    found = row(result)
    return (
        found["universe_variance"],
        found["relative_error"],
        found["absolute_error"] - found["relative_error"],
    )


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, (10, 4 / 4 + 5 / 3 + 7 / 12, 2 / 4 + 3 / 3 + 6 / 12)),
        ({"counts": {"judge": 2}}, (10, 4 / 2 + 5 / 3 + 7 / 6, 2 / 2 + 3 / 3 + 6 / 6)),
        ({"fixed": "prompt"}, (10 + 5 / 3, 4 / 4 + 7 / 12, 2 / 4 + 6 / 12)),
        ({"universe": {"prompt": 6}}, (10 + 5 / 6, 4 / 4 + 5 / 6 + 7 / 12, 2 / 4 + 3 / 6 + 6 / 12)),
        (
            {"fixed": ["prompt"], "universe": {"judge": 8}},
            (10 + 5 / 3 + 4 / 8 + 7 / 24, 4 / 8 + 7 / 24, 2 / 8 + 6 / 24),
        ),
        ({"nested": {"judge": "item"}}, (10, 6 / 4 + 5 / 3 + 13 / 12, 3 / 3)),
        ({"nested": {"prompt": "judge"}}, (10, 4 / 4 + 12 / 12, 2 / 4 + 9 / 12)),
        ({"object": "judge"}, (2, 4 / 50 + 6 / 3 + 7 / 150, 10 / 50 + 3 / 3 + 5 / 150)),
    ],
)
def test_each_source_plays_its_textbook_role(keywords, expected):
    result = gt.reliability(MODEL, **keywords)
    universe, relative, further = expected
    assert parts(result) == pytest.approx(expected)
    assert row(result)["G"] == pytest.approx(universe / (universe + relative))
    assert row(result)["Phi"] == pytest.approx(universe / (universe + relative + further))
    assert result.contributions["absolute_error"].sum() == pytest.approx(relative + further)
    assert np.isnan(row(result)["G_lower"])


def test_all_random_figures_stand_beside_finite_ones():
    fixed, free = gt.reliability(MODEL, fixed="prompt"), gt.reliability(MODEL)
    assert row(fixed)["G_random"] == row(free)["G"] < row(fixed)["G"]
    assert f"{row(free)['Phi']:.3f}" in repr(fixed)


def test_strata_count_as_signal_unless_compared_within():
    design = gt.Design("answer", ["judge"], nested={"answer": "question"})
    known = {"question": 1, "answer": 2, "judge": 3, "question:judge": 4, "Residual": 5}
    model = gt.Model(design, known, {"judge": 2, "answer": 10})
    assert parts(gt.reliability(model)) == pytest.approx((3, 9 / 2, 3 / 2))
    assert parts(gt.reliability(model, within="question")) == pytest.approx((2, 5 / 2, 7 / 2))
    assert parts(gt.reliability(model, object="question")) == pytest.approx(
        (1, 0.2 + 2 + 0.25, 1.5)
    )


def test_a_replicated_residual_is_error_even_with_every_facet_fixed():
    design = gt.Design("item", ["judge"], replicates=2)
    model = gt.Model(design, {"item": 1, "judge": 2, "item:judge": 3, "Residual": 4}, {"judge": 2})
    result = gt.reliability(model, fixed="judge", counts={"replicates": 5})
    assert parts(result) == pytest.approx((1 + 3 / 2, 4 / 10, 0))


def test_a_composite_is_the_fit_of_the_weighted_score():
    table = oracles.grid(item=30, judge=5)
    table[["x", "y"]] = oracles.draw(
        table, dict.fromkeys(["item", "judge", "Residual"], np.eye(2) + 1), 0
    )
    joint = gt.reliability(gt.fit(table, ["x", "y"], ONE_FACET), weights={"x": 2, "y": -0.5})
    direct = gt.reliability(gt.fit(table.eval("z = 2 * x - 0.5 * y"), "z", ONE_FACET)).to_frame()
    composite = joint.to_frame().query("kind == 'composite'")
    np.testing.assert_allclose(composite.select_dtypes("number"), direct.select_dtypes("number"))
    weights = np.array([2, -0.5])
    assert weights @ joint.matrices["absolute_error"] @ weights == pytest.approx(
        direct["absolute_error"][0]
    )


@pytest.mark.parametrize("df", [1, 2, 2.5, 30, 1e6])
def test_chi_square_quantiles(df):
    probabilities = np.array([0.0005, 0.025, 0.5, 0.975, 0.9995])
    found = coefficients.chi_square_quantiles(probabilities, np.float64(df))
    np.testing.assert_allclose(found, stats.chi2.ppf(probabilities, df), rtol=3e-4)


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_the_pivotal_interval_for_g_is_the_exact_f_interval(level):
    fit = gt.fit(oracles.panel(item=30, judge=4), "score", ONE_FACET)
    found = row(gt.reliability(fit, level=level))
    exact = 1 - (1 - found["G"]) * stats.f.ppf([(1 + level) / 2, (1 - level) / 2], 29, 87)
    assert [found["G_lower"], found["G_upper"]] == pytest.approx(exact, abs=0.003)


def test_the_delta_interval_is_wald_on_the_logit():
    fit = gt.fit(oracles.panel(item=30, judge=4), "score", ONE_FACET)
    found = row(gt.reliability(fit, interval="delta"))
    g = found["G"]
    se = (1 - g) * np.sqrt(2 / 29 + 2 / 87)
    limits = special.expit(special.logit(g) + np.array([-1, 1]) * 1.959964 * se / (g * (1 - g)))
    assert [found["G_se"], found["G_lower"], found["G_upper"]] == pytest.approx([se, *limits])
    assert np.isnan(row(gt.reliability(fit, interval=None))["G_lower"])


def test_intervals_exist_nest_and_cover_with_two_judges_and_weak_signal():
    truth, covered = {"item": 0.1, "judge": 0.3, "Residual": 1.0}, []
    for seed in range(300):
        fit = gt.fit(oracles.panel(seed, truth, item=15, judge=2), "score", ONE_FACET)
        r = row(gt.reliability(fit))
        assert 0 <= r["Phi_lower"] <= r["G_lower"] <= r["G"] <= r["G_upper"] <= 1
        assert r["Phi_lower"] <= r["Phi"] <= r["Phi_upper"] <= r["G_upper"]
        covered.append(
            [r["G_lower"] <= 1 / 6 <= r["G_upper"], r["Phi_lower"] <= 2 / 15 <= r["Phi_upper"]]
        )
    assert np.mean(covered, axis=0).min() > 0.92


def test_a_grid_equals_its_rows_one_at_a_time(fit):
    frame = gt.dstudy(fit, {"judge": range(1, 11), "prompt": range(1, 9)}).to_frame()
    assert len(frame) == 80
    for index in (0, 37, 79):
        counts = frame.loc[[index], ["n_judge", "n_prompt"]]
        assert row(gt.reliability(fit, counts=counts)) == pytest.approx(frame.loc[index].to_dict())
    assert frame["extrapolated"].equals((frame["n_judge"] > 4) | (frame["n_prompt"] > 3))


def test_meeting_marks_every_tie_for_fewest_ratings():
    grid = pd.DataFrame({"judge": [1, 2, 3, 4], "prompt": [1, 3, 2, 4]})
    study = gt.dstudy(MODEL, grid)
    frame = study.meeting(0.6).to_frame()
    assert frame["meets_target"].tolist() == [False, True, True, True]
    assert frame["fewest_ratings"].tolist() == [False, True, True, False]
    assert "No allocation here reaches Phi 0.99" in repr(study.meeting(0.99, "Phi"))
    assert "meets_target" not in study.to_frame()


def test_a_one_way_design_has_only_the_one_way_icc():
    table = oracles.panel(variances={"item": 1.0, "Residual": 1.0})
    frame = gt.icc(gt.fit(table, "score", gt.Design("item", [], replicates=4))).to_frame()
    f = stats.f_oneway(*(rows for _, rows in table.groupby("item")["score"])).statistic
    assert frame["mcgraw_wong"].tolist() == ["ICC(1)", "ICC(k)"]
    assert frame["ICC"].tolist() == pytest.approx([(f - 1) / (f + 3), 1 - 1 / f])


def test_simulated_ratings_have_the_model_s_components():
    design = gt.Design("item", ["judge"], nested={"item": "topic"}, replicates=2)
    singular = np.array([[1.0, -2.0], [-2.0, 4.0]])
    known = {
        "topic": 0,
        "item": singular,
        "judge": 0.5,
        "topic:judge": 0.3,
        "item:judge": 1,
        "Residual": 2,
    }
    model = gt.Model(design, known, {"topic": 20, "judge": 3}, coef={"x": 5, "y": -5})
    table = gt.simulate(model, n_items=600, counts={"judge": 40}, seed=1)
    assert len(table) == 600 * 40 * 2
    found = gt.fit(table, ["x", "y"], design)
    error = (variances(found) - variances(model)).abs().to_numpy()
    assert (error < 4 * found.components["se"].fillna(1e-2)).all()
    assert found.correlations["topic:item"].loc["x", "y"] < -0.99
    np.testing.assert_allclose(found.coef, [5, -5], atol=0.5)
    assert table.equals(gt.simulate(model, n_items=600, counts={"judge": 40}, seed=1))


def test_a_model_takes_a_fit_s_covariances(fit):
    model = gt.Model(DESIGN, fit.covariances, {"judge": 4, "prompt": 3})
    assert row(gt.reliability(model))["Phi"] == pytest.approx(row(gt.reliability(fit))["Phi"])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"counts": {"jugde": 2}}, "Did you mean 'judge'"),
        ({"counts": {"item": 2}}, "not a facet"),
        ({"counts": {"judge": 0}}, "whole number"),
        ({"counts": {"judge": [1, 2.5]}}, "2.5"),
        ({"counts": {"judge": []}}, "empty"),
        ({"counts": 3}, "counts by facet"),
        ({"counts": {"judge": range(1, 10**9)}}, "the limit is 100,000"),
        ({"counts": {"replicates": 2}}, "one rating per cell"),
        ({"counts": {"judge": 5}, "fixed": "judge"}, "universe holds only 4"),
        ({"universe": {"judge": 3}}, "universe holds only 3"),
        ({"fixed": ["judge", "prompt"]}, "no error"),
        ({"fixed": "promt"}, "Did you mean 'prompt'"),
        ({"within": "judge"}, "stratum"),
        ({"weights": {"scor": 1}}, "Did you mean 'score'"),
        ({"weights": {"score": 0}}, "not be zero"),
        ({"scale": "latent"}, "no latent scale"),
        ({"level": 95}, "between 0 and 1"),
        ({"interval": "wald"}, "Unknown interval"),
    ],
)
def test_bad_questions_say_what_is_wrong(keywords, message):
    with pytest.raises(gt.DesignError, match=message):
        gt.reliability(MODEL, **keywords)


@pytest.mark.parametrize(
    ("known", "counts", "message"),
    [
        ({"item": 1, "Residual": 1}, {"judge": 2}, "says nothing of 'judge'"),
        ({"item": 1, "judge": -1, "Residual": 1}, {"judge": 2}, "negative"),
        ({"item": 1, "judge": 1, "Residual": 1}, {}, "levels of 'judge'"),
    ],
)
def test_bad_models_say_what_is_wrong(known, counts, message):
    with pytest.raises(gt.DesignError, match=message):
        gt.Model(ONE_FACET, known, counts)


def test_a_labelled_coef_is_read_by_its_labels():
    family, coef = gt.Family("categorical", levels=list("abc")), {"y[c]": 1.0, "y[b]": -1.0}
    model = gt.Model(ONE_FACET, {"item": 1, "judge": 0}, {"judge": 3}, family=family, coef=coef)
    assert model.coef.to_dict() == coef


@pytest.mark.parametrize(("library", "table"), [("polars", "DataFrame"), ("pyarrow", "table")])
def test_counts_complete_a_grid_from_any_library(library, table):
    grid = getattr(pytest.importorskip(library), table)({"judge": [1, 2]})
    frame = gt.dstudy(MODEL, grid, counts={"prompt": 5}).to_frame()
    assert frame[["n_judge", "n_prompt"]].values.tolist() == [[1, 5], [2, 5]]


def test_an_outcome_with_its_own_gaps_is_answered_from_its_own_rows():
    table = oracles.panel(0, item=60, judge=4).assign(full=oracles.panel(1, item=60, judge=4).score)
    table.loc[(table["item"] >= 15) | (table["judge"] == 0), "score"] = np.nan
    joint = gt.fit(table, ["full", "score"], ONE_FACET, covariance="diagonal", residual="diagonal")
    result = gt.reliability(joint, outcome="score")
    error = result.matrices["absolute_error"].loc["score", "score"]
    assert error == pytest.approx(row(result)["absolute_error"])
    found, alone = (
        row(gt.consistency(own, cut=1.0, outcome="score"))["Phi_lambda_se"]
        for own in (joint, gt.fit(table.dropna(), "score", ONE_FACET))
    )
    assert found == pytest.approx(alone, rel=0.01)


def test_an_icc_of_planned_rotating_raters_is_one_way():
    model = gt.Model(ONE_FACET, {"item": 1.0, "judge": 2.0, "Residual": 1.0}, {"judge": 4})
    frame = gt.icc(model, nested={"judge": "item"}).to_frame().set_index("shrout_fleiss")
    assert frame["ICC"].to_dict() == pytest.approx({"ICC(1,1)": 1 / 4, "ICC(1,k)": 1 / (1 + 3 / 4)})
