import dataclasses
import io

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import gtjax as gt
import oracles
from gtjax.views.table import Table

HOSTILE = "<b>$\\x{$"


def results(facet="judge"):
    table = oracles.panel().rename(columns={"judge": facet})
    fit = gt.fit(table, "score", gt.Design("item", [facet]))
    return [fit, gt.reliability(fit), gt.dstudy(fit, {facet: [1, 2, 8]}).meeting(0.8), gt.icc(fit)]


def test_the_printout_of_a_model():
    known = {"item": 1.0, "judge": 0.6, "Residual": 0.4}
    assert repr(gt.Model(gt.Design("item", ["judge"]), known, {"judge": 2})).splitlines() == [
        "Model with given components",
        "",
        "  Source    Variance  Share",
        "  item        1.0000  50.0%",
        "  judge       0.6000  30.0%",
        "  Residual    0.4000  20.0%",
        "",
        "50% of the variance in one rating is the item itself. The largest source of error is judge (30%):",
        "  one judge scores everything higher than another.",
    ]


def test_reliability_also_prints_one_rating():
    result = results()[1]
    assert f"{result.one_rating['G'].item():.3f}" in repr(result)


def test_labels_stay_text_in_notebooks_and_figures():
    for result in results(HOSTILE):
        assert "<b>" not in result._repr_html_()
        ax = plt.subplots()[1]
        assert result.plot(ax=ax) is ax
        ax.figure.savefig(io.BytesIO(), format="png")


def test_figures_show_the_frames():
    fit, _, study, _ = results()
    assert [bar.get_width() for bar in fit.plot().patches] == fit.components["share"].tolist()
    curve, target = study.plot(coefficient="Phi", target=0.7).lines
    assert list(curve.get_ydata()) == study.to_frame()["Phi"].tolist()
    assert list(target.get_ydata()) == [0.7, 0.7]


def test_results_cannot_be_changed():
    for result in results():
        frame = result.to_frame()
        frame.iloc[0, 0] = "changed"
        assert result.to_frame().iloc[0, 0] != "changed"
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(result, dataclasses.fields(result)[0].name, None)


def test_whole_numbers_keep_every_digit():
    table = Table.of("Cells", pd.DataFrame({"item": [12345.0, None, 0.123456]}))
    assert table.columns["item"] == ["12,345", "", "0.1235"]
