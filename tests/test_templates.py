"""Labels, gaps and calls, fitted together on the device, against the same fits made in turn.

A `chunk` asks for the device however few the fits are.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gtjax as gt
import oracles
from gtjax.answers import refit
from gtjax.batches.drawing import Random, key_of

ONE = gt.Design("item", ["judge"])
TWO = gt.Design("item", ["judge", "prompt"])
STRATA = gt.Design("item", ["judge"], nested={"item": "topic"})
REPEATS = gt.Design("item", ["judge"], replicates=2)
CALLS = gt.Design("item", ["judge"], batch=gt.Batch(5))
LOGIT = gt.Family("ordinal", link="logit", levels=["low", "middle", "high"])
MIXED = {"a": "binary", "b": "gaussian"}


def model(design, family="gaussian", **counts):
    shape = np.eye(2) + 0.4 if family in (MIXED, "categorical") else 1.0
    variances = {s: shape * (1.0 if s.endswith("item") else 0.2) for s in design.sources}
    variances |= {"Call": 0.2} if design.batch else {}
    variances |= (
        {"Residual": np.eye(2) if family == MIXED else 1.0} if family in (MIXED, "gaussian") else {}
    )
    coef = [0.0, -0.3] if family == "categorical" else None
    return gt.Model(design, variances, {"judge": 4, **counts}, family=family, coef=coef)


@pytest.fixture
def in_turn(monkeypatch):
    """A list that grows whenever one of a batch is fitted by itself."""
    calls, original = [], refit.on_scale
    monkeypatch.setattr(refit, "on_scale", lambda *given: calls.append(1) or original(*given))
    return calls


GROUPS = {
    "binary": (model(TWO, "binary", prompt=2), {"counts": {"judge": 6}, "fixed": "prompt"}, 1e-7),
    "latent grades": (model(ONE, LOGIT), {"scale": "latent"}, 1e-6),
    "classes in strata": (model(STRATA, "categorical", topic=3), {"within": "topic"}, 1e-7),
    "mixed": (model(ONE, MIXED), {"weights": [1, 1], "outcome": "a"}, 1e-6),
    "scores with repeats": (model(REPEATS), {}, 1e-4),
    "Laplace": (model(ONE, "binary"), {"scale": "latent", "estimator": "laplace"}, 1e-3),
}


@pytest.mark.parametrize(("known", "options", "tolerance"), GROUPS.values(), ids=GROUPS)
def test_groups_of_different_sizes_with_gaps(known, options, tolerance, in_turn):
    tables = [gt.simulate(known, n_items=45 + 5 * seed, seed=seed) for seed in range(4)]
    tables[3] = tables[3].assign(**{name: tables[3][name].iloc[0] for name in known.outcomes})
    ratings = pd.concat(tables, keys=range(4), names=["task"]).reset_index(0)
    ratings = ratings.sample(frac=0.9, random_state=0, ignore_index=True)
    ratings.loc[:9, known.outcomes[0]] = np.nan
    family = dict(zip(known.outcomes, known.families, strict=True))
    arguments = {"by": "task", "family": family, **options}
    found = gt.fit_many(ratings, known.outcomes, known.design, chunk=2, **arguments).to_frame()
    assert len(in_turn) == 1
    assert "do not vary" in found["reason"].iloc[-1]
    expected = gt.fit_many(ratings, known.outcomes, known.design, **arguments).to_frame()
    assert len(in_turn) == 5
    pd.testing.assert_frame_equal(found, expected, atol=tolerance, rtol=0)


PILOTS = {
    "grades": (model(ONE, LOGIT), [20, 33], 1e-7),
    "ragged strata": (model(STRATA, topic=3), [20, 31], 1e-4),
    "calls": (model(CALLS), [30], 1e-6),
}


@pytest.mark.parametrize(("known", "items", "tolerance"), PILOTS.values(), ids=PILOTS)
def test_pilots(known, items, tolerance, in_turn, compilations):
    found = gt.pilot(known, {"n_items": items}, nsim=5, seed=0, chunk=3).replicates
    compilations.clear()
    gt.pilot(known, {"n_items": items}, nsim=7, seed=1, chunk=3)
    assert not in_turn
    assert not compilations
    expected = gt.pilot(known, {"n_items": items}, nsim=5, seed=0).replicates
    pd.testing.assert_frame_equal(found, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("kind", ["parametric", "items"])
def test_the_bootstrap(kind, in_turn):
    ratings = gt.simulate(model(STRATA, "binary", topic=3), n_items=50, seed=0)
    fit = gt.fit(ratings.sample(frac=0.9, random_state=0), "score", STRATA, family="binary")
    found = gt.bootstrap(fit, nsim=6, seed=0, kind=kind, chunk=4)
    assert not in_turn
    expected = gt.bootstrap(fit, nsim=6, seed=0, kind=kind)
    for scale in ("observed", "latent"):
        np.testing.assert_allclose(found.draws[scale], expected.draws[scale], atol=1e-6)


def test_a_group_that_cannot_tell_its_sources_apart_gets_the_reason():
    sound = gt.simulate(model(ONE, "binary"), n_items=40, seed=0)
    once = sound[sound["judge"] == sound["item"] % 4 + 1]
    ratings = pd.concat([sound, once], keys=["sound", "once"], names=["task"]).reset_index(0)
    frame = gt.fit_many(ratings, "score", ONE, by="task", family="binary", chunk=2).to_frame()
    assert frame.set_index("task")["accepted"].to_dict() == {"sound": True, "once": False}
    assert frame["reason"].str.contains("rated only once").sum() == 1


def test_drawn_scores_may_leave_the_declared_range():
    ratings = oracles.panel(0, item=30, judge=3).iloc[3:]
    ratings = ratings.assign(score=(ratings["score"] > ratings["score"].median()) * 1.0)
    fit = gt.fit(ratings, "score", ONE, family=gt.Family("gaussian", range=(0, 1)))
    assert gt.bootstrap(fit, nsim=5, seed=0).accepted == 5


def test_an_unknown_keyword_is_named():
    with pytest.raises(gt.DesignError, match=r"'fix'.*'fixed'"):
        gt.fit_many(np.ones((2, 5, 3)), "score", ONE, fix="judge")


def test_an_attempts_random_numbers_have_their_laws_and_are_unrelated():
    attempts = [Random(key_of(0), attempt) for attempt in range(300)]
    normal = np.array([random.standard_normal((100, 2)).ravel() for random in attempts])
    gumbel = np.array([random.gumbel((200,)) for random in attempts])
    assert stats.kstest(normal.ravel(), "norm").pvalue > 0.01
    assert stats.kstest(gumbel.ravel(), "gumbel_r").pvalue > 0.01
    for a, b in ((normal[1:], normal[:-1]), (normal[:, 1:], normal[:, :-1]), (normal, gumbel)):
        assert stats.pearsonr(a.ravel(), b.ravel()).pvalue > 0.01


def test_crossed_objects_with_repeats_are_resampled_whole(in_turn):
    design = gt.Design(["system", "topic"], [], replicates=2)
    variances = {"system": 0.5, "topic": 1.0, "system:topic": 0.5, "Residual": 1.0}
    ratings = gt.simulate(gt.Model(design, variances, {"system": 4}), n_items=60, seed=0)
    fit = gt.fit(ratings.sample(frac=1, random_state=0), "score", design)
    found = gt.bootstrap(fit, nsim=5, seed=0, kind="items", chunk=5)
    assert not in_turn
    expected = gt.bootstrap(fit, nsim=5, seed=0, kind="items")
    np.testing.assert_allclose(found.draws["observed"], expected.draws["observed"], atol=1e-7)
