"""Items rated several to a call."""

import numpy as np
import pytest

import gtjax as gt
import oracles

KNOWN = {"item": 1.0, "judge": 0.2, "call": 0.5, "Residual": 0.6}


def called(seed=0, items=12, judges=4, size=4, regroup=False):
    table, random = oracles.grid(judge=judges, item=items), np.random.default_rng(seed)
    seats = np.concatenate(
        [random.permutation(items) if regroup else range(items) for _ in range(judges)]
    )
    table = table.assign(call=table["judge"] * items + seats // size, seat=seats % size)
    return table.assign(score=oracles.draw(table, KNOWN, seed)[:, 0])


def design(*size, **batch):
    return gt.Design("item", ["judge"], batch=gt.Batch(*size, **batch))


def named_as_columns(fit):
    return {source.replace("Call", "call"): own for source, own in fit.covariances.items()}


@pytest.mark.parametrize(
    ("table", "declared", "engine"),
    [
        (called(), design(4), "strata"),
        (called(), design(id="call"), "strata"),
        (called(items=14), design(4), "blocks"),
        (called(regroup=True), design(id="call"), "blocks"),
    ],
    ids=["inferred", "recorded", "short last batch", "regrouped"],
)
def test_the_call_source_minimises_the_dense_likelihood(table, declared, engine):
    fit = gt.fit(table, "score", declared)
    assert (fit.accepted, fit.diagnostics.engine) == (True, engine)
    assert fit.sources == ("item", "judge", "Call", "Residual")

    def dense(covariances):
        return oracles.gaussian_deviance(table, ["score"], covariances)

    assert fit.deviance == pytest.approx(dense(named_as_columns(fit)), abs=1e-5)
    assert oracles.lowest_nearby(dense, named_as_columns(fit)) > fit.deviance - 1e-4
    for result in (
        fit,
        gt.reliability(fit),
        gt.score_error(fit),
        gt.preflight(table, "score", declared),
    ):
        assert "Calls are modelled" in repr(result)


def test_labels_have_a_call_source_under_both_estimators():
    table = called(items=24, regroup=True).eval("score = score > 0").astype({"score": int})
    fit = gt.fit(table, "score", design(id="call"), family="binary", estimator="laplace")
    dense = oracles.laplace_deviance(table, fit, named_as_columns(fit))
    assert fit.deviance == pytest.approx(dense, abs=1e-5)
    tables = (called(seed, items=3000, size=10).eval("score = score > 0") for seed in range(10))
    found = (
        sum(oracles.variances(gt.fit(t, "score", design(10), family="binary")) for t in tables) / 10
    )
    np.testing.assert_allclose(found[["item", "Call"]], np.array([1.0, 0.5]) / 0.6, rtol=0.1)


def test_one_call_for_each_judge_is_said_to_be_the_judge():
    fit = gt.fit(called(), "score", design(12))
    assert "Call" not in fit.sources
    assert "just as judge does" in " ".join(repr(fit).split())
    assert oracles.row(gt.reliability(fit))["batch_status"] == "not modelled"


@pytest.mark.parametrize("regroup", [False, True])
def test_correlation_by_distance_recovers_a_moving_average(regroup):
    table = called(items=2000, judges=4, size=10, regroup=regroup).sort_values(["call", "seat"])
    shocks = np.random.default_rng(1).normal(size=(len(table) // 10, 11))
    table["score"] = oracles.draw(table, {"item": 1.0, "judge": 0.2}, 0)[:, 0]
    table["score"] += (shocks[:, 1:] + shocks[:, :-1]).ravel()
    fit = gt.fit(table, "score", design(id="call", order="seat", neighbor=2, by="judge"))
    frame = fit.call_correlations
    by_distance, by_judge = frame.dropna(subset="distance"), frame[frame["pattern"] == "judge"]
    assert np.all(np.abs(by_distance["correlation"] - [0.5, 0.0]) < 3 * by_distance["se"])
    assert by_distance["se"].max() < 0.03
    assert by_judge["level"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("change", "declared", "message"),
    [
        ("call = call % 12", design(id="call"), "call 0 spans conditions: judge 0 and judge 1"),
        ("call = call", design(3, id="call"), "holds 4 ratings, which exceeds the size of 3"),
        (
            "item = item // 2",
            gt.Design("item", ["judge"], replicates=2, batch=gt.Batch(id="call")),
            "call 0 repeats item 0",
        ),
    ],
)
def test_improper_calls_are_named(change, declared, message):
    table = called().eval(change)
    with pytest.raises(gt.DataError, match=message):
        gt.fit(table, "score", declared)
    checks = gt.preflight(table, "score", declared).checks.set_index("check")
    assert message in checks.loc["calls", "detail"]


def test_the_audit_tells_fixed_batches_from_regrouped_ones():
    fixed = gt.preflight(called(items=14), "score", design(4)).calls
    assert fixed[["calls", "short", "batches", "fixed_batches"]].tolist() == [16, 4, 4, True]
    assert not gt.preflight(called(regroup=True), "score", design(id="call")).calls["fixed_batches"]


def test_real_calls(shared):
    ratings = shared("moves_temperature.csv").assign(first=lambda t: 1.0 * (t["move"] == "M1"))
    declared = gt.Design(
        "sentence",
        ["temperature", "run"],
        nested={"sentence": "article", "run": "temperature"},
        random="article + sentence + temperature + sentence:temperature",
        batch=gt.Batch(id=["article", "temperature", "run"]),
    )
    fit = gt.fit(ratings, "first", declared)
    assert fit.accepted
    assert oracles.variances(fit)["Call"] > 0


def test_correlation_by_level_leaves_out_the_other_facet():
    table = oracles.grid(judge=3, prompt=3, item=1500).eval(
        "call = (3 * judge + prompt) * 300 + item // 5"
    )
    known = {"item": 1.0, "item:prompt": 2.0, "call": 0.5, "Residual": 0.5}
    table["score"] = oracles.draw(table, known, 0)[:, 0]
    declared = gt.Design("item", ["judge", "prompt"], batch=gt.Batch(id="call", by="judge"))
    frame = gt.fit(table, "score", declared).call_correlations
    assert np.all(np.abs(frame["correlation"] - 0.5) < 3 * frame["se"])
    assert frame["se"].max() < 0.08


def test_deviances_match_lme4_and_glmmtmb():
    """Theirs are for y ~ 1 + (1 | item) + (1 | judge) + (1 | call), by validation/peers.R."""
    table, declared = called(items=60, regroup=True), design(id="call")
    assert gt.fit(table, "score", declared).deviance == pytest.approx(763.007637, abs=1e-4)
    labels = gt.fit(
        table.eval("score = score > 0"), "score", declared, family="binary", estimator="laplace"
    )
    assert labels.deviance == pytest.approx(297.387229, abs=0.01)
