"""The planner against brute force."""

import numpy as np
import pandas as pd
import pytest

import gtjax as gt
import oracles

DESIGN = gt.Design("item", ["judge", "prompt"])
GRID = {"judge": range(1, 7), "prompt": range(1, 5)}
USUAL = {"cost": 0.01, "target": 0.8, "study_items": 100}


@pytest.fixture(scope="module")
def fit():
    known = dict.fromkeys(DESIGN.sources, 0.1) | {"item": 1.0, "Residual": 0.7}
    return gt.fit(oracles.panel(0, known, item=80, judge=4, prompt=3), "score", DESIGN)


@pytest.mark.parametrize("screening", ["point", "lower"])
@pytest.mark.parametrize(("coefficient", "cut"), [("G", None), ("Phi", None), ("consistency", 0.0)])
def test_choices_match_brute_force(fit, coefficient, cut, screening):
    def cost(c):
        parts = {"tokens": c["total_ratings"] / 100, "setup": 2 * c["n_judge"] + 2 * c["n_prompt"]}
        return {
            "costs": parts,
            "resources": {"hours": c["n_judge"] * 3},
            "assumptions": "list prices",
        }

    options = {"coefficient": coefficient, "cut": cut, "screening": screening, "cost": cost}
    options |= {"target": 0.7, "constraints": lambda c: {"time": c["hours"] < 18}}
    plan, rows = gt.plan(fit, GRID, **USUAL | options), []
    for judges in GRID["judge"]:
        for prompts in GRID["prompt"]:
            counts = {"judge": judges, "prompt": prompts}
            own = (
                gt.reliability(fit, counts=counts)
                if cut is None
                else gt.consistency(fit, cut=cut, counts=counts)
            )
            value = oracles.row(own)[coefficient + "_lower" * (screening == "lower")]
            rows.append((judges * prompts + 2 * judges + 2 * prompts, value, judges < 6))
    allowed = [(price, value) for price, value, ok in rows if ok]
    least = min((price for price, value in allowed if value >= 0.7), default=None)

    def dominated(price, value):
        return any(p <= price and v >= value and (p, v) != (price, value) for p, v in allowed)

    expected = [
        [
            price,
            ok,
            value >= 0.7,
            ok and value >= 0.7 and price == least,
            ok and not dominated(price, value),
        ]
        for price, value, ok in rows
    ]
    columns = ["total_cost", "feasible", "meets_target", "minimum_cost", "pareto"]
    assert plan.to_frame()[columns].values.tolist() == expected
    assert plan.record["cost"] == "list prices"


def test_ties_the_sentence_and_gains_by_source():
    known = dict.fromkeys(DESIGN.sources, 0.0) | {"item": 1.0, "judge": 0.3, "Residual": 1.0}
    model = gt.Model(DESIGN, known, {"judge": 2, "prompt": 2})
    plan = gt.plan(model, GRID, **USUAL, baseline=1, currency="USD", cost_date="2026-10-09")
    assert plan.to_frame().query("minimum_cost")["n_judge"].tolist() == [1, 2, 4]
    assert "reaches G 0.80 for 4 USD. 3 candidates tie" in plan.sentence
    assert "2026-10-09" in repr(plan)
    gains = plan.contributions.query("n_judge == 3 and n_prompt == 2").set_index("source")
    np.testing.assert_allclose(
        gains["absolute_error_reduction"][["judge", "Residual"]], [0.2, 1 / 3]
    )
    assert plan.plot().get_xlabel() == "Total cost (USD)"


def test_an_unreachable_target_shows_the_nearest(fit):
    plan = gt.plan(fit, GRID, **USUAL | {"target": 0.999})
    assert not plan.to_frame()["minimum_cost"].any()
    assert plan.sentence.startswith(
        "No candidate reaches G 0.999. The nearest: 6 judges x 4 prompts"
    )


def test_an_unknown_constraint_rules_a_candidate_out(fit):
    allowed = pd.DataFrame({"staff": [True, None, False]})
    frame = gt.plan(fit, {"judge": [1, 2, 3]}, **USUAL, constraints=allowed).to_frame()
    assert frame["ruled_out_by"].tolist() == ["", "staff (unknown)", "staff"]


def test_calls_are_counted_for_pricing():
    declared = gt.Design("item", ["judge"], batch=gt.Batch(30))
    model = gt.Model(declared, {"item": 1, "judge": 0, "Call": 0.5, "Residual": 0.5}, {"judge": 2})
    plan = gt.plan(model, {"judge": range(1, 6)}, **USUAL | {"cost": lambda c: c["total_calls"]})
    assert plan.sentence == "4 judges reaches G 0.80 for 16."


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        (-1, "zero or more; got -1"),
        (None, "price per rating"),
        ({"api": [1, -2]}, "'api' of candidate 1 is negative"),
        ({"api": [np.nan, 2]}, "'api' of candidate 0 is missing"),
        ({"api": [1, 2, 3]}, "2 candidates, but the cost 'api' has 3 values"),
    ],
)
def test_bad_costs_are_named(fit, cost, message):
    with pytest.raises(gt.DesignError, match=message):
        gt.plan(fit, {"judge": [1, 2]}, **USUAL | {"cost": cost})
