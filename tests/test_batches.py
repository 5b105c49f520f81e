"""Many fits at once: groups, pilots and the bootstrap, on any devices."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gtjax as gt
import oracles

DESIGN = gt.Design("item", ["judge"])
MODEL = gt.Model(DESIGN, {"item": 1.0, "judge": 0.2, "Residual": 1.0}, {"judge": 3})
BINARY = gt.Model(DESIGN, {"item": 1.5, "judge": 0.1}, {"judge": 4}, family="binary")
ESTIMATES = [name + suffix for name in ("G", "Phi") for suffix in ("", "_se", "_lower", "_upper")]


def test_fit_many_equals_a_loop_of_fits(compilations):
    tables = {f"t{k}": oracles.panel(k, item=10 + 3 * k, judge=2 + k % 3) for k in range(6)}
    tables["gaps"], tables["flat"] = tables["t4"].iloc[2:], tables["t0"].assign(score=1.0)
    ratings = pd.concat(tables, names=["task"]).reset_index(0).sample(frac=1, random_state=0)
    fits = gt.fit_many(ratings, "score", DESIGN, by="task", chunk=4)
    frame = fits.to_frame().set_index("task")
    assert not frame.loc["flat", "accepted"]
    assert "do not vary" in frame.loc["flat", "reason"]
    del tables["flat"]
    for task, table in tables.items():
        fit = gt.fit(table, "score", DESIGN)
        expected = gt.reliability(fit).to_frame()[ESTIMATES].iloc[0]
        np.testing.assert_allclose(frame.loc[task, ESTIMATES].astype(float), expected, atol=1e-6)
        assert fits[task].deviance == pytest.approx(fit.deviance)
    compilations.clear()
    gt.fit_many(ratings.assign(score=ratings["score"] ** 3), "score", DESIGN, by="task", chunk=4)
    assert not compilations


@pytest.mark.parametrize("scale", ["observed", "latent"])
def test_fit_many_labels(scale):
    tables = [gt.simulate(BINARY, n_items=40 + 5 * seed, seed=seed) for seed in range(3)]
    ratings = pd.concat(tables, keys=range(3), names=["task"]).reset_index(0)
    frame = gt.fit_many(
        ratings, "score", DESIGN, by="task", family="binary", scale=scale
    ).to_frame()
    fits = [gt.fit(table, "score", DESIGN, family="binary") for table in tables]
    expected = pd.concat(gt.reliability(fit, scale=scale).to_frame() for fit in fits)
    np.testing.assert_allclose(frame[ESTIMATES], expected[ESTIMATES], atol=1e-9)


@pytest.mark.parametrize("model", [MODEL, BINARY], ids=["scores", "labels"])
def test_a_replayed_attempt_refits_to_its_record(model):
    grid, final = {"n_items": [25, 40], "judge": [3, 4]}, {"judge": 5}
    pilot = gt.pilot(model, grid, nsim=5, seed=3, coefficient="Phi", target_counts=final)
    assert pilot.to_frame()["truth"].nunique() == 1
    for index, attempt in pilot.replicates.iloc[[0, 7, 19]].iterrows():
        fit = gt.fit(pilot.replay(index), "score", DESIGN, family=model.families[0])
        assert fit.nobs == attempt["n_items"] * attempt["n_judge"]
        found = oracles.row(gt.reliability(fit, counts=final, scale="observed"))
        for name in ("Phi", "Phi_lower", "Phi_upper"):
            assert found[name] == pytest.approx(attempt[name], abs=1e-6)


def test_wishart_pilots_agree_with_pilots_from_ratings():
    pilot = gt.pilot(MODEL, {"n_items": [20, 200]}, nsim=2000, seed=0, width_target=0.2)
    known, cells = dict(oracles.variances(MODEL)), oracles.grid(item=20, judge=3)
    panels = np.stack([oracles.draw(cells, known, seed).reshape(20, 3) for seed in range(1000)])
    fitted, drawn = gt.fit_many(panels, "score", DESIGN).to_frame(), pilot.replicates[:2000]
    assert stats.ks_2samp(drawn["G"], fitted["G"]).pvalue > 0.01
    assert stats.ks_2samp(drawn["width"], fitted["G_upper"] - fitted["G_lower"]).pvalue > 0.01
    summary = pilot.to_frame()
    np.testing.assert_allclose(summary["coverage"], 0.95, atol=0.015)
    assert summary["smallest"].tolist() == [False, True]
    assert "200 items" in pilot.findings()[0]
    assert pilot.plot().get_xlabel() == "Items in the pilot"


def test_failed_attempts_stay_in_the_denominators():
    rare = gt.Model(DESIGN, {"item": 0.5, "judge": 0.0}, {"judge": 2}, family="binary", coef=-2.4)
    pilot = gt.pilot(rare, {"n_items": 10}, nsim=30, seed=0)
    attempts, summary = pilot.replicates, oracles.row(pilot)
    assert 0 < attempts["accepted"].sum() < 30
    assert attempts.loc[~attempts["accepted"], "reason"].str.contains("do not vary").all()
    assert summary["success_rate"] == attempts["accepted"].sum() / 30


def test_pilots_refuse_bad_grids_before_compiling(compilations):
    with pytest.raises(gt.DesignError, match=r"'judge' must be a whole number, 2 or more"):
        gt.pilot(MODEL, {"n_items": 30, "judge": 1}, nsim=10, seed=0)
    with pytest.raises(gt.DesignError, match="limit is 1,000"):
        gt.pilot(MODEL, {"n_items": range(2, 2000)}, nsim=10, seed=0)
    assert not compilations


@pytest.mark.parametrize("kind", ["parametric", "items"])
def test_the_bootstrap_matches_the_exact_interval_for_g(kind):
    fit = gt.fit(gt.simulate(MODEL, n_items=300, seed=0), "score", DESIGN)
    drawn = gt.bootstrap(fit, nsim=1000, seed=0, kind=kind)
    found, exact = (oracles.row(gt.reliability(fit, interval=own)) for own in (drawn, "pivotal"))
    for name in ("G_lower", "G_upper"):
        assert found[name] == pytest.approx(exact[name], abs=0.012)
    assert drawn.note in " ".join(repr(gt.icc(fit, interval=drawn)).split())
    assert gt.report(fit, drawn).html.count("<img") == 3
    other = gt.fit(gt.simulate(MODEL, n_items=300, seed=1), "score", DESIGN)
    with pytest.raises(gt.DesignError, match="another fit"):
        gt.reliability(other, interval=drawn)


@pytest.mark.parametrize("kind", ["parametric", "items"])
def test_the_bootstrap_of_labels_with_gaps_matches_their_standard_errors(kind):
    ratings = gt.simulate(BINARY, n_items=200, seed=0).sample(frac=0.9, random_state=0)
    fit = gt.fit(ratings, "score", DESIGN, family="binary")
    found = gt.reliability(fit, interval=gt.bootstrap(fit, nsim=60, seed=0, kind=kind)).to_frame()
    np.testing.assert_allclose(found["G_se"], gt.reliability(fit).to_frame()["G_se"], rtol=0.3)


WORKER = """
import json, sys, jax
if len(sys.argv) > 1:
    address, rank = sys.argv[1], int(sys.argv[2])
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
import gtjax as gt
model = gt.Model(gt.Design("item", ["judge"]), {"item": 1, "judge": 0.2, "Residual": 1}, {"judge": 3})
attempts = gt.pilot(model, {"n_items": 20}, nsim=50, seed=5, chunk=16).replicates
print(json.dumps([jax.device_count(), attempts[["G", "G_lower"]].values.tolist()]))
"""


@pytest.mark.parametrize("hosts", [1, 2])
def test_a_seed_gives_the_same_attempts_on_two_devices_and_in_any_chunks(hosts):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    local = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER, *[address, str(rank)] * (hosts - 1)],
            env=local | {"JAX_NUM_CPU_DEVICES": str(2 // hosts), "JAX_PLATFORMS": "cpu"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(hosts)
    ]
    try:
        printed = [worker.communicate(timeout=200)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    expected = gt.pilot(MODEL, {"n_items": 20}, nsim=50, seed=5).replicates[["G", "G_lower"]]
    for text in printed:
        devices, attempts = json.loads(text.splitlines()[-1])
        assert devices == 2
        np.testing.assert_allclose(attempts, expected, atol=1e-12)


def test_a_pilot_of_decisions_replays_and_has_the_closed_form_as_its_truth():
    final = {"judge": 5}
    pilot = gt.pilot(
        MODEL,
        {"n_items": 30},
        nsim=3,
        seed=0,
        coefficient="consistency",
        cut=0,
        target_counts=final,
    )
    assert oracles.row(pilot)["truth"] == pytest.approx(0.5 + np.arcsin(1 / 1.24) / np.pi)
    found = gt.consistency(gt.fit(pilot.replay(2), "score", DESIGN), cut=0, counts=final)
    for name in ("consistency", "consistency_lower"):
        assert oracles.row(found)[name] == pytest.approx(pilot.replicates[name][2])
