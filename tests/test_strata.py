"""The strata engine against a dense likelihood, and its invariances."""

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest

import gtjax as gt
import oracles
from oracles import row, variances

TWO_FACETS = gt.Design("item", ["judge", "prompt"])
CASES = {
    "crossed": (TWO_FACETS, {"item": 6, "judge": 3, "prompt": 2}),
    "nested": (
        gt.Design("item", ["task", "rater"], nested={"rater": "task"}),
        {"item": 5, "task": 3, "rater": 2},
    ),
    "replicated strata": (
        gt.Design("item", ["judge"], nested={"item": "topic"}, replicates=2),
        {"topic": 3, "item": 3, "judge": 2, "run": 2},
    ),
    "unsaturated": (
        gt.Design("item", ["judge", "prompt"], random="item + item:judge + judge:prompt"),
        {"item": 6, "judge": 3, "prompt": 2},
    ),
}


def case(name, outcomes, seed=0):
    design, sizes = CASES[name]
    table, names = oracles.grid(**sizes), list("xyz"[:outcomes])
    truth = oracles.random_covariances([*design.sources, "Residual"], outcomes, seed)
    table[names] = oracles.draw(table, truth, seed) * np.arange(1, outcomes + 1) + 3.0
    return table, names, design


@pytest.mark.parametrize("estimator", ["reml", "ml"])
@pytest.mark.parametrize("outcomes", [1, 2, 3])
@pytest.mark.parametrize("name", CASES)
def test_the_fit_minimises_the_dense_deviance(name, outcomes, estimator):
    table, names, design = case(name, outcomes, seed=outcomes + len(estimator))
    fit = gt.fit(table, names, design, estimator=estimator)

    def dense(covariances):
        return oracles.gaussian_deviance(table, names, covariances, reml=estimator == "reml")

    assert fit.accepted
    assert fit.deviance == pytest.approx(dense(fit.covariances), abs=1e-8)
    assert oracles.lowest_nearby(dense, fit.covariances, steps=8) > fit.deviance - 1e-7
    assert min(np.linalg.eigvalsh(c).min() for c in fit.covariances.values()) > -1e-12


@pytest.mark.parametrize("optimizer", ["bfgs", "lbfgs"])
@pytest.mark.parametrize("outcomes", [1, 3])
def test_every_optimizer_reaches_the_same_optimum(optimizer, outcomes):
    for seed in range(5):
        table, names, design = case("crossed", outcomes, seed)
        newton = gt.fit(table, names, design)
        other = gt.fit(table, names, design, control=gt.Control(optimizer=optimizer))
        assert other.accepted
        assert set(other.diagnostics.attempts["optimizer"]) == {optimizer}
        assert other.deviance == pytest.approx(newton.deviance, abs=1e-7)
        np.testing.assert_allclose(variances(other), variances(newton), atol=1e-4)
        assert other.components["at_boundary"].equals(newton.components["at_boundary"])


@pytest.mark.parametrize("start", [0.0, 1e-6, 1e6])
def test_far_starts_reach_the_same_optimum(start):
    table, names, design = case("crossed", 3)
    control = gt.Control(start=dict.fromkeys(design.sources, start), restarts=0)
    fit = gt.fit(table, names, design, control=control)
    assert fit.accepted
    assert fit.deviance == pytest.approx(gt.fit(table, names, design).deviance, abs=1e-7)


def test_diagonal_everywhere_is_separate_fits():
    table, names, design = case("crossed", 3)
    joint = gt.fit(table, names, design, covariance="diagonal", residual="diagonal")
    apart = [gt.fit(table, name, design) for name in names]
    assert joint.deviance == pytest.approx(sum(fit.deviance for fit in apart))
    assert joint.aic == pytest.approx(joint.deviance + 2 * 21)
    pd.testing.assert_frame_equal(
        joint.components, pd.concat([fit.components for fit in apart], ignore_index=True), atol=1e-7
    )


def test_per_source_structures_and_a_pooled_residual():
    table, names, design = case("crossed", 2, seed=4)
    fit = gt.fit(table, names, design, covariance={"judge:item": "diagonal"}, residual="pooled")
    covariances = {source: matrix.to_numpy() for source, matrix in fit.covariances.items()}
    pooled = covariances["Residual"][0, 0]
    assert covariances["item:judge"][0, 1] == 0 != covariances["item"][0, 1]
    np.testing.assert_allclose(covariances["Residual"], pooled * np.eye(2))
    for factor in (0.99, 1.0, 1.01):
        moved = covariances | {"Residual": factor * pooled * np.eye(2)}
        excess = oracles.gaussian_deviance(table, names, moved) - fit.deviance
        assert excess > 1e-5 if factor != 1 else abs(excess) < 1e-8


def test_fixed_covariances_stay_put():
    table, names, design = case("crossed", 2)
    known = np.array([[0.5, 0.2], [0.2, 0.4]])
    fit = gt.fit(table, names, design, control=gt.Control(fixed_covariances={"judge": known}))
    np.testing.assert_allclose(fit.covariances["judge"], known)
    assert fit.deviance == pytest.approx(oracles.gaussian_deviance(table, names, fit.covariances))


def test_boundaries_are_reached_exactly():
    table = oracles.panel(item=20, judge=3)
    table["score"] -= table.groupby("judge")["score"].transform("mean")
    fit = gt.fit(table, "score", gt.Design("item", ["judge"]))
    assert variances(fit)["judge"] == 0
    assert fit.components["at_boundary"].tolist() == [False, True, False]
    table, names, design = case("crossed", 3)
    assert np.linalg.matrix_rank(gt.fit(table, names, design).covariances["prompt"]) <= 1


def test_vcov_is_twice_the_inverse_of_the_dense_hessian():
    table = oracles.grid(item=12, judge=6)
    truth = {
        "item": [[2, 1], [1, 3]],
        "judge": [[2, -1], [-1, 2]],
        "Residual": [[1, 0.3], [0.3, 1]],
    }
    table[["x", "y"]] = oracles.draw(table, truth, 1)
    fit = gt.fit(table, ["x", "y"], gt.Design("item", ["judge"]))

    def dense(flat):
        matrices = [[[a, b], [b, c]] for a, b, c in flat.reshape(3, 3)]
        return oracles.gaussian_deviance(table, ["x", "y"], dict(zip(truth, matrices, strict=True)))

    point = np.ravel([c.to_numpy()[np.tril_indices(2)] for c in fit.covariances.values()])
    expected = 2 * np.linalg.inv(oracles.numerical_hessian(dense, point, 3e-4))
    np.testing.assert_allclose(fit.vcov, expected, rtol=2e-3, atol=1e-4)
    anova = gt.fit(table, ["x", "y"], fit.design, estimator="anova")
    np.testing.assert_allclose(anova.vcov, fit.vcov, atol=1e-10)


@pytest.mark.parametrize("outcomes", [1, 3])
@pytest.mark.parametrize("change", ["shuffle", "relabel", "scale", "shrink", "shift"])
def test_nothing_depends_on_order_labels_or_units(change, outcomes):
    table, names, design = case("nested", outcomes)
    changed = {
        "shuffle": lambda: table.sample(frac=1, random_state=0),
        "relabel": lambda: table.assign(
            item=table["item"].map(dict(enumerate("edcba"))),
            rater=table["rater"] - 10 * table["task"],
        ),
        "scale": lambda: table.assign(x=table["x"] * 1e6),
        "shrink": lambda: table.assign(x=table["x"] * 1e-9),
        "shift": lambda: table.assign(x=table["x"] + 1e9),
    }[change]()
    before, after = (gt.reliability(gt.fit(t, names, design)).to_frame() for t in (table, changed))
    columns = [column for column in before if column.startswith(("G", "Phi"))]
    np.testing.assert_allclose(
        after[columns], before[columns], atol=1e-6 if change == "shift" else 1e-9
    )


def test_arrays_and_other_frames_give_the_same_fit():
    table, names, design = case("crossed", 2)
    expected = gt.fit(table, names, design).deviance
    array = table[names].to_numpy().reshape(6, 3, 2, 2)
    indexed = table.set_index(["item", "judge"])
    for data in (array, polars.from_pandas(table), pyarrow.table(table), indexed):
        assert gt.fit(data, names, design).deviance == pytest.approx(expected)


@pytest.mark.parametrize("estimator", ["reml", "ml", "anova"])
def test_identical_repeats_give_the_fit_of_one_copy(estimator):
    once = oracles.panel()
    twice = gt.fit(
        pd.concat([once, once]),
        "score",
        gt.Design("item", ["judge"], replicates=2),
        estimator=estimator,
    )
    single = gt.fit(once, "score", gt.Design("item", ["judge"]), estimator=estimator)
    np.testing.assert_allclose(variances(twice)[:3], variances(single), rtol=1e-7)
    assert variances(twice)["Residual"] == pytest.approx(0, abs=1e-25)
    for column in ("G", "G_lower", "Phi_upper"):
        assert row(gt.reliability(twice))[column] == pytest.approx(
            row(gt.reliability(single))[column], abs=0.01
        )


def test_repeats_that_differ_in_one_cell_of_three_outcomes():
    table = oracles.grid(item=30, judge=4)
    table[list("xyz")] = oracles.draw(table, {"item": np.eye(3) + 1, "Residual": np.eye(3)}, 0)
    rerun = table.copy()
    rerun.loc[0, list("xyz")] += [1.0, 2.0, -1.0]
    fit = gt.fit(pd.concat([table, rerun]), list("xyz"), gt.Design("item", ["judge"], replicates=2))
    assert fit.accepted
    np.testing.assert_allclose(
        fit.covariances["Residual"], np.outer([1, 2, -1], [1, 2, -1]) / 240, rtol=1e-6
    )


def test_judges_in_perfect_agreement_are_perfectly_reliable():
    table = oracles.grid(item=10, judge=3).eval("score = item % 4")
    found = row(gt.reliability(gt.fit(table, "score", gt.Design("item", ["judge"]))))
    assert [found[k] for k in ("G", "Phi", "G_lower", "Phi_lower")] == pytest.approx([1, 1, 1, 1])


def test_a_fit_that_is_not_accepted_gives_no_answers():
    table, names, design = case("crossed", 3)
    fit = gt.fit(table, names, design, control=gt.Control(max_steps=1))
    checks = fit.diagnostics.checks.set_index("check")
    assert not fit.accepted
    assert checks.loc["stationarity", "status"] == "failed"
    assert len(fit.diagnostics.attempts) == 3
    assert "NOT ACCEPTED" in repr(fit)
    for answer in (gt.reliability, gt.icc, lambda f: gt.simulate(f, n_items=5, seed=0)):
        with pytest.raises(gt.FitError, match="stationarity"):
            answer(fit)


def test_new_data_and_more_items_compile_nothing(compilations):
    gt.reliability(gt.fit(oracles.panel(item=9, judge=3, prompt=2), "score", TWO_FACETS))
    compilations.clear()
    fit = gt.fit(oracles.panel(1, item=77, judge=4, prompt=3), "score", TWO_FACETS)
    repr(fit), repr(gt.reliability(fit))
    assert compilations == []
