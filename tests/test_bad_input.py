"""Each fault gets one message, in the user's labels, with an example and a next step."""

import numpy as np
import pandas as pd
import pytest

import gtjax as gt
import oracles

DESIGN = gt.Design("item", ["judge"])
TABLE = oracles.panel(item=6, judge=3).assign(
    judge=lambda t: t["judge"].map(dict(enumerate(["Ana", "Bo", "Cy"])))
)


def spoiled(column, value):
    cells = TABLE[column].astype(object)
    cells[4] = value
    return TABLE.assign(**{column: cells})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.rename(columns={"judge": "judges"}), "no column 'judge'. Did you mean 'judges'"),
        (spoiled("score", "good"), r"'good' \(1 row\).\nThe first is row 5 \(item 1, judge 'Bo'\)"),
        (spoiled("score", np.inf), r"infinite.*\nThe first is row 5"),
        (spoiled("judge", None), "'judge' is blank in 1 rated row, first in row 5"),
        (spoiled("judge", "bo "), "differ only in case.*'Bo', 'bo '"),
        (
            pd.concat([TABLE, TABLE[4:5]]),
            r"item 1, judge 'Bo' has 2 ratings \(rows 5, 19\)(?s:.*)replicates=2",
        ),
        (TABLE.assign(score=3), "Every rating in 'score' is 3.*undefined"),
        (TABLE.assign(score=np.nan), "holds no ratings"),
        (TABLE[:0], "0 rows"),
        (np.zeros((3, 4, 5)), r"shape \(3, 4, 5\)"),
        ("ratings.csv", "gt.read"),
    ],
)
def test_bad_tables(table, message):
    with pytest.raises(gt.DataError, match=message):
        gt.fit(table, "score", DESIGN)


@pytest.mark.parametrize(
    ("table", "design", "message"),
    [
        (TABLE.query("judge == 'Bo'"), DESIGN, r"'judge' has only one level \(judge 'Bo'\)"),
        (
            TABLE.assign(task=TABLE["judge"] == "Ana"),
            gt.Design("item", ["task", "judge"]),
            'each judge appears with only one task(?s:.*)nested={"judge": "task"}',
        ),
        (
            TABLE.assign(model=TABLE["judge"] + "-1"),
            gt.Design("item", ["judge", "model"]),
            "cannot tell 'judge' from 'model'",
        ),
        (
            TABLE.assign(model="m"),
            gt.Design("item", ["judge", "model"], nested={"model": "judge"}),
            "Each judge has only one 'model'",
        ),
        (TABLE.assign(item=range(18)), DESIGN, "Each 'item' was rated only once"),
        (TABLE.assign(item=range(18)), gt.Design("item", replicates=2), "rated only once"),
    ],
)
def test_sources_that_cannot_be_told_apart(table, design, message):
    with pytest.raises(gt.DesignError, match=message):
        gt.fit(table, "score", design)


def test_a_total_beside_its_parts():
    table = TABLE.assign(other=np.sin(np.arange(18))).eval("total = score + other")
    with pytest.raises(gt.DataError, match="'score', 'other', 'total' are exact combinations"):
        gt.fit(table, ["score", "other", "total"], DESIGN)


def test_a_declared_range_catches_stray_codes():
    with pytest.raises(gt.DataError, match=r"outside its range of -9 to 9: -99 \(1 row\)"):
        gt.fit(spoiled("score", -99), "score", DESIGN, family=gt.Family("gaussian", range=(-9, 9)))


def test_too_many_parameters_are_refused_before_compiling(compilations):
    names = [f"y{k}" for k in range(60)]
    with pytest.raises(gt.DesignError, match="the limit is 4,200"):
        gt.fit(np.random.default_rng(0).normal(size=(50, 3, 60)), names, DESIGN)
    assert compilations == []


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"estimator": "rml"}, "Did you mean 'reml'"),
        ({"family": "gausian"}, "Did you mean 'gaussian'"),
        ({"covariance": {"jugde": "diagonal"}}, "Did you mean 'judge'"),
        ({"residual": "equal"}, "Unknown residual"),
        ({"control": {"max_steps": 3}}, "gt.Control"),
        ({"control": gt.Control(start={"Residual": 0})}, "above zero"),
        ({"control": gt.Control(max_bytes=10)}, "max_bytes"),
    ],
)
def test_bad_options(keywords, message):
    with pytest.raises(gt.DesignError, match=message):
        gt.fit(TABLE, "score", DESIGN, **keywords)


@pytest.mark.parametrize("family", ["gaussian", "binary"])
@pytest.mark.parametrize("words", [("FALSE", "true"), ("no", "Yes "), ("fail", "pass")])
def test_verdicts_need_no_declaring(family, words):
    table, design = oracles.panel(item=40, judge=3), gt.Design("item", ["judge"])
    passed = (table["score"] > 0.3).astype(int)
    fits = (
        gt.fit(table.assign(score=own), "score", design, family=family)
        for own in (passed, passed.map(dict(enumerate(words))))
    )
    np.testing.assert_allclose(*(fit.coef for fit in fits))
