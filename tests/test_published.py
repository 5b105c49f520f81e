"""Textbook tables, mGENOVA, and other programs' fits of real panels."""

import numpy as np
import pytest

import gtjax as gt
from gtjax.answers.examples import hate_speech_demo
from oracles import row, variances

TEXTBOOK = {
    "brennan1": gt.Design("person", ["item"]),
    "brennan2": gt.Design("person", ["item"], nested={"item": "person"}),
    "brennan3": gt.Design("person", ["item", "occasion"]),
    "brennan4": gt.Design("person", ["task", "rater"], nested={"rater": "task"}),
}


def assert_coefficients(result, expected):
    found = row(result)
    assert (found["G"], found["Phi"]) == pytest.approx((expected["G"], expected["Phi"]), abs=1e-5)


@pytest.mark.parametrize("estimator", ["anova", "reml"])
@pytest.mark.parametrize("name", TEXTBOOK)
def test_balanced_textbook_tables(shared, name, estimator):
    expected = shared("textbook_expected.json")[f"textbook_{name}"]["recomputed"]
    fit = gt.fit(shared(f"textbook_{name}.csv"), "score", TEXTBOOK[name], estimator=estimator)
    *named, (_, residual) = expected["variance_components"].items()
    assert variances(fit).to_dict() == pytest.approx(
        {**dict(named), "Residual": residual}, abs=1e-6
    )
    assert_coefficients(gt.reliability(fit), expected)
    for facet in fit.design.facets:
        if f"{facet}_fixed" in expected:
            assert_coefficients(gt.reliability(fit, fixed=facet), expected[f"{facet}_fixed"])
    for plan in expected.get("d_study", []):
        assert_coefficients(gt.dstudy(fit, {"item": [plan["n_item"]]}), plan)


def test_the_six_intraclass_correlations(shared):
    expected = shared("textbook_expected.json")["textbook_shrout_fleiss"]["recomputed"]
    fit = gt.fit(shared("textbook_shrout_fleiss.csv"), "score", gt.Design("target", ["rater"]))
    found = gt.icc(fit).to_frame()
    assert len(found) == 6
    for form, value in zip(found["shrout_fleiss"], found["ICC"], strict=True):
        assert value == pytest.approx(expected[form.replace("k", "4")], abs=1e-5)


@pytest.mark.parametrize("analysis", [0, 1])
def test_mgenova_six_trait_matrices(shared, analysis):
    entry = shared("textbook_expected.json")["essays_llm"]
    traits, expected = entry["traits"], entry["analyses"][analysis]
    essays = shared("essays_llm.csv")
    essays = essays[(essays["run"] == 1) & essays["judge"].isin(expected["judges"])]
    fit = gt.fit(essays, traits, gt.Design("essay", ["judge"]), estimator="anova")
    quoted = expected["quoted"]
    for found, matrix in zip(
        fit.covariances.values(), quoted["covariance_components"].values(), strict=True
    ):
        np.testing.assert_allclose(found, matrix, atol=6e-6)
    frame = gt.reliability(fit, weights=dict.fromkeys(traits, 1 / 6)).to_frame()
    for name in ("G", "Phi"):
        published = [*quoted[f"{name}_by_trait"], quoted["composite_equal_weights"][name]]
        # mGENOVA lets a composite's judge variance go negative, and so Phi exceed G.
        published[-1] = min(published[-1], quoted["composite_equal_weights"]["G"])
        np.testing.assert_allclose(frame[name], published, atol=1e-5)


def test_hate_speech_reml_finds_the_evaluator_variance_that_lme4_missed():
    ratings, design, label = hate_speech_demo()
    fit = gt.fit(ratings, "score", design)
    assert "simulated" in label
    assert variances(fit)["evaluator"] == pytest.approx(0.002874, abs=5e-7)
    found = row(gt.reliability(fit))
    assert (found["G"], found["Phi"]) == pytest.approx((0.948998, 0.945799), abs=5e-7)


def test_hate_speech_leaves_a_start_on_the_false_boundary():
    ratings, design, _ = hate_speech_demo()
    stuck = {"evaluator": 0.0, "prompt": 0.000995, "evaluator:prompt": 0.005936}
    held = gt.fit(
        ratings, "score", design, control=gt.Control(start=stuck, max_steps=0, restarts=0)
    )
    freed = gt.fit(ratings, "score", design, control=gt.Control(start=stuck))
    assert not held.accepted
    assert held.deviance - freed.deviance == pytest.approx(0.84, abs=0.01)


def test_hate_speech_saturated_anova_marks_eleven_truncations():
    ratings, design, _ = hate_speech_demo()
    fit = gt.fit(ratings, "score", gt.Design("item", design.facets), estimator="anova")
    components = fit.components
    assert components["truncated"].sum() == 11
    np.testing.assert_allclose(components["variance"], components["raw"].clip(lower=0))
    # The published figure precedes the rounding of the 16 mean squares that it combines.
    assert variances(fit)["item"] == pytest.approx(0.445696, abs=16 * 5e-5 / 216)
    assert np.isnan(fit.deviance)
    assert "truncated" in repr(fit)


@pytest.mark.parametrize(
    ("name", "design"),
    [
        ("brennan_missing", gt.Design("person", ["item"])),
        ("rajaratnam", gt.Design("person", ["subtest", "item"], nested={"item": "subtest"})),
    ],
)
def test_unbalanced_textbook_tables_by_henderson_s_method(shared, name, design):
    expected = shared("textbook_expected.json")[f"textbook_{name}"]["recomputed"]
    fit = gt.fit(shared(f"textbook_{name}.csv"), "score", design, estimator="anova")
    *named, (_, residual) = expected["variance_components"].items()
    assert variances(fit).to_dict() == pytest.approx(
        {**dict(named), "Residual": residual}, abs=1e-6
    )
    # The table's G for missing items leaves out that persons met different ones.
    assert_coefficients(gt.reliability(fit, nested={}), expected)


@pytest.mark.parametrize(
    "name",
    ["convabuse_gaussian", "convabuse_ordinal", "mqm_gaussian", "saq_human_binary", "panel_binary"],
)
def test_reference_fits_by_blocks(shared, name):
    """validation/reference.py runs every entry."""
    entry = shared("reference.json")[name]
    design = gt.Design(**entry["design"])
    family = gt.Family(**entry["family"])
    best = entry.get("optimum", entry)
    fit = gt.fit(
        shared(entry["file"]), entry["outcome"], design, family=family, estimator=entry["estimator"]
    )
    assert fit.accepted
    assert fit.deviance == pytest.approx(best["deviance"], abs=0.01)
    for source, variance in best["variances"].items():
        source = source if source == "Residual" else design.name(design.closure(source.split(":")))
        assert variances(fit)[source] == pytest.approx(variance, rel=5e-3, abs=1e-4)


@pytest.mark.parametrize("name", ["panel_gaussian", "hanna_gaussian", "essays_gaussian"])
def test_reference_fits(shared, name):
    entry = shared("reference.json")[name]
    fit = gt.fit(shared(entry["file"]), entry["outcome"], gt.Design(**entry["design"]))
    assert fit.accepted
    assert entry["deviance"] - 0.01 < fit.deviance <= entry["deviance"] + 1e-4
    assert variances(fit).to_dict() == pytest.approx(entry["variances"], rel=5e-3, abs=1e-4)
    assert fit.coef.item() == pytest.approx(entry["coef"], abs=1e-6)
