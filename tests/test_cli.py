import json
import subprocess
import sys

import pytest

import gtjax as gt
import oracles
from gtjax.cli.main import main

OPTIONS = ["--object", "item", "--facets", "judge,prompt", "--outcome", "score"]


@pytest.fixture
def ratings(tmp_path):
    oracles.panel(item=20, judge=3, prompt=2).to_csv(tmp_path / "ratings.csv", index=False)
    return str(tmp_path / "ratings.csv")


def test_the_demo_says_it_is_simulated(capsys):
    assert main(["demo"]) == 0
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
