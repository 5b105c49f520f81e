"""Saved fits and reports."""

import base64
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gtjax as gt
import oracles

SAVED = Path(__file__).parent / "saved"
DESIGN = gt.Design("item", ["judge"])
MARKUP = "<script>alert(1)</script>$x^$"


def ratings(seed=0):
    table = oracles.panel(seed, item=24, judge=4, run=2)
    return table.assign(
        other=table["score"] ** 2,
        passed=table["score"] > 0,
        grade=pd.cut(table["score"], [-99, -0.5, 0.5, 99], labels=["poor", "fair", "good"]),
    )


def example(name):
    table, repeated = ratings(), gt.Design("item", ["judge"], replicates=2)
    calls = gt.Design(
        "item", ["judge", "run"], random="item + judge", batch=gt.Batch(5, neighbor=1)
    )
    options = {
        "gaussian": (table, ["score", "other"], repeated, {}),
        "anova": (table[3:], "score", repeated, {"estimator": "anova"}),
        "calls": (table, "score", calls, {"control": gt.Control(fixed_covariances={"judge": 0.3})}),
        "binary": (table[3:], "passed", repeated, {"family": "binary"}),
        "ordinal": (table, "grade", repeated, {"family": "ordinal", "estimator": "laplace"}),
        "categorical": (table, "grade", repeated, {"family": "categorical"}),
    }[name]
    return gt.fit(*options[:3], **options[3])


NAMES = ["gaussian", "anova", "calls", "binary", "ordinal", "categorical"]


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_fit_gives_the_same_answers(name, tmp_path):
    fit = example(name)
    fit.save(tmp_path / "fit.json")
    loaded = gt.load(tmp_path / "fit.json")
    assert (repr(loaded), repr(loaded.diagnostics)) == (repr(fit), repr(fit.diagnostics))
    assert (loaded.design, loaded.fingerprint) == (fit.design, fit.fingerprint)
    for answer in (
        lambda own: gt.dstudy(own, {"judge": [1, 5]}).to_frame(),
        lambda own: gt.reliability(own, interval="delta").to_frame(),
        lambda own: gt.score_error(own, aggregate="mean").to_frame()[
            ["error_sd", "error_sd_upper"]
        ],
        lambda own: gt.simulate(own, n_items=10, seed=0),
    ):
        pd.testing.assert_frame_equal(answer(loaded), answer(fit))
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "fit.json").read_text()
    with pytest.raises(gt.DataError, match="needs the ratings"):
        loaded.effects("item")


@pytest.mark.parametrize("name", NAMES)
def test_format_1_still_opens(name):
    expected = pd.read_csv(SAVED / "format1" / "expected.csv").query("name == @name").loc[:, "G":]
    fit = gt.load(SAVED / "format1" / f"{name}.json")
    np.testing.assert_allclose(
        gt.reliability(fit).to_frame()[expected.columns], expected, atol=1e-6
    )
    assert "G study" in repr(fit)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:200], "damaged.*not JSON.*column"),
        (lambda text: text.replace('"nobs": 192', '"nobs": 193'), "damaged: it has changed"),
        (lambda text: json.dumps([1]), "not a saved fit"),
        (
            lambda text: text.replace('"gtjax_format": 1', '"gtjax_format": 99'),
            "version 99.*Upgrade",
        ),
    ],
)
def test_a_newer_or_damaged_file_is_refused(spoil, message, tmp_path):
    (tmp_path / "fit.json").write_text(spoil((SAVED / "format1" / "gaussian.json").read_text()))
    with pytest.raises(gt.DataError, match=message):
        gt.load(tmp_path / "fit.json")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "fit.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(gt.DataError, match="No space"):
        gt.load(SAVED / "format1" / "gaussian.json").save(tmp_path / "fit.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.fixture(scope="module")
def page():
    table = oracles.panel(item=40, judge=3).rename(columns={"score": MARKUP})
    table.loc[1:60:3, MARKUP] = np.nan
    table = table.assign(
        item="secret" + table["item"].astype(str), judge="secret" + table["judge"].astype(str)
    )
    design = gt.Design("item", ["judge"], batch=gt.Batch(10, by="judge"))
    fit = gt.fit(table, MARKUP, design)
    assert "secret" in repr(fit)
    return gt.report(
        fit,
        gt.preflight(table, MARKUP, design),
        gt.agreement(table, MARKUP, design),
        gt.dstudy(fit, {"judge": range(1, 9)}).meeting(0.8),
        gt.score_error(
            fit, contrasts={"secret1 gain": {"secret1": 1, "secret2": -1}}, aggregate="mean"
        ),
        gt.plan(fit, {"judge": range(1, 9)}, cost=0.1, target=0.8, study_items=50, currency=MARKUP),
    )


def test_a_report_holds_no_label_markup_or_remote_asset(page):
    figures = re.findall(r'base64,([^"]*)"', page.html)
    drawings = "".join(base64.b64decode(figure).decode() for figure in figures)
    text = re.sub(r'base64,[^"]*"', "", page.html)
    assert len(figures) == 6
    assert not re.search("secret|<script", text + drawings)
    assert "//" not in text
    assert re.findall("<h2>(.*?)</h2>", text) == [
        "Findings",
        "Figures",
        "Tables",
        "Diagnostics",
        "Versions",
    ]


def test_a_report_does_not_overwrite_unless_told_to(page, tmp_path):
    (tmp_path / "report.html").write_text("old")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        page.save(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text() == "old"
    page.save(tmp_path / "report.html", overwrite=True)
    assert (tmp_path / "report.html").read_text() == page.html


def test_a_report_refuses_results_from_other_ratings():
    fit, other = gt.fit(oracles.panel(0), "score", DESIGN), oracles.panel(1)
    for result in (
        gt.reliability(gt.fit(other, "score", DESIGN)),
        gt.preflight(other, "score", DESIGN),
        gt.agreement(other, "score", DESIGN),
    ):
        with pytest.raises(gt.DesignError, match="another fit"):
            gt.report(fit, result)


@pytest.mark.parametrize("width", [375, 1280])
def test_a_report_fits_a_browser_window(page, tmp_path, width):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the path")
    page.save(tmp_path / "report.html")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        tab, requests = browser.new_page(viewport={"width": width, "height": 800}), []
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto((tmp_path / "report.html").as_uri())
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert MARKUP in tab.inner_text("h1")
        assert {url.partition(":")[0] for url in requests} <= {"file", "data"}
        browser.close()
