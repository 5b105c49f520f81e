"""The examples. Made-up files in the public panels' schema stand in for the real ones."""

import functools
import hashlib
import http.server
import itertools
import threading

import numpy as np
import pandas as pd
import pytest

import gtjax as gt
from gtjax_data import panels

CONDITIONS = [
    "NORMAL",
    "STRESS",
    "ANXIETY",
    "DEPRESSION",
    "BIPOLAR",
    "PERSONALITY_DISORDER",
    "SUICIDAL",
]
FLAGS = ["depression", "anxiety", "suicidal", "stress", "bipolar", "personality_disorder"]
ASPECTS = ["efficacy", "safety", "burden", "cost"]
HATE = "hate_labeling_final.csv"
ROWS = 6 * 2**4
STEP = np.arange(ROWS)


@pytest.fixture
def directory(tmp_path):
    levels = [range(6), ["gpt-4o-mini", "llama-70b"], ["cot", "rubric"], [0, 0.2], [1001, 2001]]
    names = ["item_id", "evaluator", "prompt_type", "temperature", "seed"]
    ids = pd.DataFrame(itertools.product(*levels), columns=names)
    ids["text"] = 'It\'s "text"; with commas,\nand lines'
    spellings = [["false", "True "], ["0", "1"]]
    flags = {f"{f}_present": np.take(spellings[n % 2], STEP >> n & 1) for n, f in enumerate(FLAGS)}
    aspects = {
        f"ai_{aspect}": np.take(["negative", " Neutral", "POSITIVE"], (STEP + n) % 3)
        for n, aspect in enumerate(ASPECTS)
    }
    files = {
        HATE: ids.assign(severity=STEP % 3 + 1),
        "mh_labeling_final.csv": ids.assign(label=np.take(CONDITIONS, STEP % 7), **flags),
        "drug_labeling_final.csv": ids.assign(severity=STEP % 5 + 1.0, **aspects),
    }
    (tmp_path / "host").mkdir()
    for name, table in files.items():
        table.to_csv(tmp_path / "host" / name, index=False)
    return tmp_path / "host"


SCORES = {
    "hate_speech": {"score": STEP % 3 + 1},
    "mental_health_7L": {"score": STEP % 7 + 1},
    "mental_health_3L": {"score": np.take([1, 1, 2, 2, 3, 3, 3], STEP % 7)},
    "mental_health_6flag": {flag: STEP >> n & 1 for n, flag in enumerate(FLAGS)},
    "mental_health_3group": {
        "stress": STEP & 0b001000 > 0,
        "anxiety_depression": STEP & 0b000011 > 0,
        "bipolar_personality_suicidal": STEP & 0b110100 > 0,
    },
    "drug_review": {"score": STEP % 5 + 1},
    "drug_review_4aspect": {aspect: (STEP + n) % 3 + 1 for n, aspect in enumerate(ASPECTS)},
}


def test_the_catalogue_credits_eight_sets_in_fifteen_codings():
    catalogue = gt.example()
    public = catalogue[~catalogue["simulated"]]
    assert (len(public), public["codings"].map(len).sum()) == (8, 15)
    assert set(public["licence"]) == {"CC BY 4.0"}
    assert public["credit"].str.contains("10.17605/OSF.IO/K9CAJ").all()


@pytest.mark.parametrize("name", SCORES)
def test_both_codings_hold_the_same_ratings(directory, name):
    manuscript = gt.example(name, coding="manuscript", directory=directory)
    native = gt.example(name, directory=directory)
    assert list(native.data) == ["item", "evaluator", "prompt", "temp", "seed", *SCORES[name]]
    assert native.outcomes == list(SCORES[name])
    assert manuscript.family.name == "gaussian" and len(native.design.sources) == 10
    for outcome, expected in SCORES[name].items():
        np.testing.assert_array_equal(manuscript.data[outcome], expected)
        column = native.data[outcome]
        if native.family.name == "ordinal":
            assert column.cat.ordered and tuple(column.cat.categories) == native.family.levels
            column = column.cat.codes + 1
        np.testing.assert_array_equal(column, expected)


def test_the_nominal_set_has_no_scores(directory):
    nominal = gt.example("mental_health_nominal", directory=directory)
    assert nominal.data["label"].tolist() == np.take(CONDITIONS, STEP % 7).tolist()
    assert (nominal.family.name, nominal.family.reference) == ("categorical", "NORMAL")
    with pytest.raises(gt.DesignError, match="no manuscript coding"):
        gt.example("mental_health_nominal", coding="manuscript", directory=directory)


def test_wrong_names_files_and_labels(directory):
    with pytest.raises(gt.DesignError, match="Did you mean 'hate_speech'"):
        gt.example("hatespeech")
    with pytest.raises(gt.DataError, match=HATE):
        gt.example("hate_speech", directory=directory.parent)
    pd.read_csv(directory / HATE).assign(severity=STEP % 4 + 1).to_csv(directory / HATE)
    with pytest.raises(gt.DataError, match="'severity' holds 4, where only 1, 2, 3"):
        gt.example("hate_speech", directory=directory)


@pytest.fixture
def host(directory, tmp_path, monkeypatch):
    """Publishes the made-up hate-speech file on a loopback server."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{HATE}"
        md5 = hashlib.md5((directory / HATE).read_bytes()).hexdigest()
        monkeypatch.setitem(panels.FILES, HATE, panels.FILES[HATE]._replace(url=url, md5=md5))
        monkeypatch.setenv("GTJAX_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield directory / HATE
        server.shutdown()


def test_a_panel_is_downloaded_once(host):
    expected = gt.example("hate_speech", directory=host.parent).data
    pd.testing.assert_frame_equal(gt.example("hate_speech").data, expected)
    host.unlink()
    pd.testing.assert_frame_equal(gt.example("hate_speech").data, expected)


def test_a_changed_download_is_refused_and_not_kept(host, tmp_path):
    host.write_bytes(host.read_bytes().replace(b"cot", b"cod"))
    with pytest.raises(gt.DataError, match="checksum"):
        gt.example("hate_speech")
    assert list((tmp_path / "cache" / "examples").iterdir()) == []


def test_a_failed_download_points_to_the_directory(host):
    host.unlink()
    with pytest.raises(gt.DataError, match=r"Cannot download.*directory="):
        gt.example("hate_speech")


@pytest.mark.parametrize("family", ["gaussian", "ordinal", "binary"])
def test_simulated_examples_say_so_and_recover_their_item_variance(family):
    ratings = gt.example(f"simulated_{family}")
    assert ratings.simulated and "no person or model rated anything" in repr(ratings)
    fit = gt.fit(ratings.data, ratings.outcomes, ratings.design, family=ratings.family)
    item = fit.components.set_index("source").loc["item"]
    assert fit.accepted and item["lower"] < 2.0 < item["upper"]
