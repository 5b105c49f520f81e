import io
import json
import os
import subprocess
import sys

import pandas as pd
import pytest

import gtjax as gt
import oracles
from gtjax.cli.main import main

OPTIONS = ["--object", "item", "--facets", "judge,prompt", "--outcome", "score"]


@pytest.fixture
def ratings(tmp_path):
    oracles.panel(item=20, judge=3, prompt=2).to_csv(tmp_path / "ratings.csv", index=False)
    return str(tmp_path / "ratings.csv")


def test_the_demo_says_it_is_simulated(capsys, tmp_path):
    assert main(["demo", "--report", str(tmp_path / "demo.html")]) == 0
    assert "simulated" in (tmp_path / "demo.html").read_text(encoding="utf-8")
    printed = capsys.readouterr().out
    assert "simulated" in printed
    assert "0.949" in printed


def test_json_holds_the_library_s_numbers(ratings, capsys):
    assert main(["fit", ratings, *OPTIONS, "--fixed", "prompt", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    fit = gt.fit(gt.read(ratings), "score", gt.Design("item", ["judge", "prompt"]))
    assert document["deviance"] == fit.deviance
    assert document["reliability"] == gt.reliability(fit, fixed="prompt").to_frame().to_dict(
        "records"
    )


def test_dstudy_crosses_its_grid_and_saves_a_figure(ratings, tmp_path, capsys):
    grid = ["--grid", "judge=1-4", "prompt=1,3", "--target", "0.8"]
    assert (
        main(["dstudy", ratings, *OPTIONS, *grid, "--json", "--plot", str(tmp_path / "d.png")]) == 0
    )
    assert len(json.loads(capsys.readouterr().out)["dstudy"]) == 8
    assert (tmp_path / "d.png").read_bytes().startswith(b"\x89PNG")
    assert main(["dstudy", ratings, *OPTIONS]) == 0


def test_bad_input_exits_2_with_one_message(ratings, capsys):
    assert main(["fit", ratings, *OPTIONS[:-1], "scor"]) == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.startswith("Error: There is no column 'scor'. Did you mean 'score'?")


def test_a_fit_that_is_not_accepted_exits_1(ratings, capsys):
    assert main(["fit", ratings, *OPTIONS, "--estimator", "ml", "--max-steps", "0"]) == 1
    assert "not accepted" in capsys.readouterr().err


def test_help_loads_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "gtjax", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--facets" in done.stdout
    assert "numpy" not in done.stderr


def test_a_saved_fit_serves_every_command(ratings, tmp_path, capsys):
    saved, page = str(tmp_path / "fit.json"), tmp_path / "report.html"
    extras = ["--error", "mean", "--agreement", "--effects", "item"]
    assert main(["fit", ratings, *OPTIONS, *extras, "--save", saved, "--report", str(page)]) == 0
    assert "Krippendorff" in page.read_text()
    for command, *own in (
        ["dstudy", "--cut", "0"],
        ["plan", "--cost", "0.01", "--study-items", "100", "--budget", "5"],
        ["pilot", "--grid", "n_items=20,40", "--nsim", "20", "--width-target", "0.3"],
    ):
        capsys.readouterr()
        assert main([command, saved, *own, "--json"]) == 0
        from_fit = json.loads(capsys.readouterr().out)
        assert main([command, ratings, *OPTIONS, *own, "--json"]) == 0
        assert json.loads(capsys.readouterr().out) == from_fit
    assert main(["check", saved]) == 0
    assert main(["dstudy", saved, "--cut", "0", "--coefficient", "Phi"]) == 2
    assert main(["dstudy", saved, "--facets", "judge"]) == 2
    assert "Leave out --facets" in capsys.readouterr().err


def test_check_exits_2_where_fit_would(ratings, capsys):
    assert main(["check", ratings, *OPTIONS, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cells"][0] == {"status": "complete", "cells": 120}
    assert (
        main(["check", ratings, "--object", "item", "--facets", "judge", "--outcome", "score"]) == 2
    )
    assert "--replicates 2" in " ".join(capsys.readouterr().out.split())


def test_no_file_is_overwritten_by_accident(ratings, tmp_path, capsys):
    (tmp_path / "old.csv").write_text("old")
    assert main(["fit", ratings, *OPTIONS, "--save", ratings, "--overwrite"]) == 2
    assert main(["fit", ratings, *OPTIONS, "--csv", str(tmp_path / "old.csv")]) == 2
    assert (tmp_path / "old.csv").read_text() == "old"
    assert len(gt.read(ratings)) == 120


def test_csv_holds_no_formula(tmp_path):
    table = oracles.panel(item=20, judge=4).rename(columns={"judge": "@judge"})
    table["@judge"] = table["@judge"].map(dict(enumerate(["=1+1", "+a", "-b", "c;=2"])))
    table.to_parquet(tmp_path / "ratings.parquet")
    options = [
        "--object",
        "item",
        "--facets",
        "@judge",
        "--outcome",
        "score",
        "--effects",
        "@judge",
    ]
    assert (
        main(["fit", str(tmp_path / "ratings.parquet"), *options, "--csv", str(tmp_path / "o.csv")])
        == 0
    )
    written = pd.read_csv(tmp_path / "o.csv")
    assert sorted(written["'@judge"]) == ["'+a", "'-b", "'=1+1", "c;=2"]
    assert written["estimate"].min() < 0


def test_wide_files_are_stacked(tmp_path, capsys):
    (tmp_path / "wide.csv").write_text("item,a_run1,b_run1\nq1,1,2\nq2,3,4\n")
    assert main(["read", str(tmp_path / "wide.csv"), "--wide", "{judge}_run{run}"]) == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out))["judge"].tolist() == [
        "a",
        "b",
        "a",
        "b",
    ]


def test_a_run_from_the_compile_cache_prints_the_same_and_nothing_else(ratings):
    command = [sys.executable, "-m", "gtjax", "fit", ratings, *OPTIONS]
    fresh = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    first, second = (
        subprocess.run(command, capture_output=True, text=True, env=fresh) for _ in range(2)
    )
    assert "G study" in first.stdout
    assert (second.stdout, second.stderr) == (first.stdout, "")


def test_a_grid_mixes_ranges_and_counts(ratings, capsys):
    assert main(["dstudy", ratings, *OPTIONS, "--grid", "judge=1-3,5", "--json"]) == 0
    assert [row["n_judge"] for row in json.loads(capsys.readouterr().out)["dstudy"]] == [1, 2, 3, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "The columns are 'item', 'judge', 'prompt', 'score'"),
        (["--object", "item", "--outcome", "score"], "facets= is --facets"),
        ([*OPTIONS, "--range", "1-5"], "--range 1,5"),
        ([*OPTIONS, "--save", "absent/fit.json"], "no folder 'absent'"),
    ],
)
def test_the_next_step_is_one_that_the_command_takes(ratings, capsys, options, message):
    assert main(["fit", ratings, *options]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out


def test_a_figure_without_a_suffix_replaces_no_file(ratings, tmp_path):
    (tmp_path / "old.png").write_text("old")
    assert main(["fit", ratings, *OPTIONS, "--plot", str(tmp_path / "old")]) == 2
    assert (tmp_path / "old.png").read_text() == "old"


def test_read_prints_any_label_in_any_locale_without_jax(tmp_path):
    (tmp_path / "ratings.csv").write_text("judge,score\n评委,1\n", encoding="utf-8")
    command = [sys.executable, "-X", "importtime", "-m", "gtjax", "read", tmp_path / "ratings.csv"]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, check=True
    )
    assert "评委" in done.stdout.decode()
    assert b"jaxlib" not in done.stderr
