"""Time gtjax, beside its peers where they can do the work. Run it on an idle machine.

python validation/benchmark.py panels|joint|scale|command [--only TEXT,TEXT] [--patience SECONDS]

Each row runs in a new process with no compile cache. "First" is the first call after imports, and
"warm" the next, on new ratings (for a real panel, its rows shuffled).
"""

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import pandas as pd

import gtjax as gt
import peers
import workloads
from common import DATA, FACETS, TEN_SOURCES, machine, print_row
from gtjax import dstudy, fit, reliability


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_gigabytes() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f}"


def seconds(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def panels() -> dict[str, dict]:
    """The reference fits, with the peers to run on each, and panel.csv under every source."""
    entries = json.loads((DATA / "reference.json").read_text())
    for entry in entries.values():
        program = entry["program"].split("::")[0]
        entry["peers"] = [program] if program == "ordinal" else [program, "mixedlm"]
    entries["panel_gaussian"]["peers"] += ["lme4"]
    entries["panel_gaussian_31"] = entries["panel_gaussian"] | {
        "design": {"object": "item", "facets": FACETS},
        "peers": ["GeneralizIT", "lme4"],
    }
    return entries


def load(entry: dict) -> pd.DataFrame:
    ratings = gt.read(DATA / entry["file"])
    return ratings.query(entry["keep_rows"]) if "keep_rows" in entry else ratings


def time_panel(entry: dict) -> tuple[float, float, float]:
    """A fit with its standard errors and coefficients."""
    design, family, ratings = (
        gt.Design(**entry["design"]),
        gt.Family(**entry["family"]),
        load(entry),
    )

    def work(table: pd.DataFrame) -> float:
        found = fit(table, entry["outcome"], design, family=family, estimator=entry["estimator"])
        reliability(found)
        return found.deviance

    first, deviance = timed(lambda: work(ratings))
    shuffles = [ratings.sample(frac=1, random_state=seed) for seed in range(3)]
    return first, statistics.median(timed(lambda t=t: work(t))[0] for t in shuffles), deviance


def panel_row(entry: dict, patience: float) -> dict:
    first, warm, deviance = isolated(time_panel, entry)
    design = gt.Design(**entry["design"])
    ratings = load(entry).rename(columns={entry["outcome"]: "y"})[[*design.columns, "y"]].dropna()
    link, timings = gt.Family(**entry["family"]).link, []
    for program in entry["peers"]:
        timings.append(peers.run(program, ratings, list(design.sources), link, patience))
        # Only the fastest peer counts, so the rest need not run for longer than it.
        patience = min(patience, timings[-1].seconds)
    best = min(timings, key=lambda timing: (timing.seconds, bool(timing.status)))
    over = ">" * bool(best.status)

    def describe(timing: peers.Timing) -> str:
        if timing.status:
            return f"{timing.program} {'failed' if timing.status == 'failed' else f'>{seconds(timing.seconds)}'}"
        return f"{timing.program} {seconds(timing.seconds)} ({timing.deviance - deviance:+.2f})".removesuffix(
            " (+nan)"
        )

    return {
        "rows": f"{len(ratings):,}",
        "first, s": seconds(first),
        "warm, s": seconds(warm),
        "peers, s (deviance above ours)": "; ".join(map(describe, timings)),
        "first": f"{over}{best.seconds / first:.2g}x",
        "warm": f"{over}{best.seconds / warm:,.1f}x",
    }


def joint_row(name: str, items: int = 100, warm: bool = False) -> dict:
    """Estimates, then the further time that intervals take."""
    row = {}
    for seed, call in enumerate(["first", "warm"] if warm else ["first"]):
        ratings, model = workloads.simulated(name, seed, items)
        family = model.families[0]
        estimator, scale = ("laplace", "latent") if family.is_discrete else ("reml", None)
        took, found = timed(
            lambda r=ratings, m=model, f=family, e=estimator: fit(
                r, m.outcomes, m.design, family=f, estimator=e
            )
        )
        further = timed(lambda f=found, s=scale: reliability(f, scale=s))[0]
        row[call] = f"{seconds(took)} + {seconds(further)}"
    return {"first, s": row["first"], "warm, s": row.get("warm", ""), "peak GB": peak_gigabytes()}


def dstudy_row() -> dict:
    found = fit(workloads.simulated("six gaussian", 0)[0], "score1", TEN_SOURCES)
    grids = [{facet: range(start, start + 10) for facet in FACETS} for start in (1, 2)]
    first, warm = (timed(lambda grid=grid: dstudy(found, grid))[0] for grid in grids)
    return {"first, s": seconds(first), "warm, s": seconds(warm), "peak GB": peak_gigabytes()}


def rows_row(items: int, counts: dict[str, int]) -> dict:
    """The peak includes simulating the table and holding it."""
    design = gt.Design("item", list(counts))
    model, times = gt.Model(design, dict.fromkeys([*design.sources, "Residual"], 1.0), counts), []
    for seed in (0, 1):
        ratings = gt.simulate(model, n_items=items, seed=seed)
        times.append(timed(lambda r=ratings: reliability(fit(r, "score", design)))[0])
        del ratings
    return {
        "first, s": seconds(times[0]),
        "warm, s": seconds(times[1]),
        "peak GB": peak_gigabytes(),
    }


def command_row(*arguments: str) -> dict:
    """Whole processes: the first with an empty compile cache, then the median of five."""
    with tempfile.TemporaryDirectory() as cache:
        settings = {
            "env": os.environ | {"GTJAX_CACHE_DIR": cache},
            "capture_output": True,
            "check": True,
        }
        times = [
            timed(lambda: subprocess.run([sys.executable, *arguments], **settings))[0]
            for _ in range(6)
        ]
    return {
        "first run, s": seconds(times[0]),
        "later runs, s": seconds(statistics.median(times[1:])),
    }


ESSAYS = "--object essay --facets judge --replicates 2 --outcome ideas,organization,voice,word_choice,fluency,conventions"
JOINT = ["two ordinal", "three binary", "four ordinal", "six binary", "seven classes"]


def jobs(section: str, patience: float) -> dict[str, tuple]:
    if section == "panels":
        return {name: (panel_row, entry, patience) for name, entry in panels().items()}
    if section == "joint":
        return {name: (isolated, joint_row, name, 100, name in JOINT[:2]) for name in JOINT}
    if section == "scale":
        return {
            "30 x 4": (isolated, rows_row, 30, {"judge": 4}),
            "10 million rows": (isolated, rows_row, 500_000, {"judge": 5, "prompt": 4}),
            "six Gaussian outcomes": (isolated, joint_row, "six gaussian", 100, True),
            "D study of 10,000": (isolated, dstudy_row),
            "binary, 100 items": (isolated, joint_row, "one binary", 100, True),
            "binary, 1,000 items": (isolated, joint_row, "one binary", 1000, True),
        }
    return {
        "import jax, pandas": (command_row, "-c", "import jax, pandas"),
        "gtjax --help": (command_row, "-m", "gtjax", "--help"),
        "gtjax fit, six traits": (
            command_row,
            "-m",
            "gtjax",
            "fit",
            str(DATA / "essays_llm.csv"),
            *ESSAYS.split(),
        ),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=["panels", "joint", "scale", "command"])
    parser.add_argument("--only", default="")
    parser.add_argument(
        "--patience", type=float, default=120, help="seconds before a peer is stopped"
    )
    options = parser.parse_args()
    print(machine(), end="\n\n")
    wanted = options.only.split(",")
    chosen = {
        n: job
        for n, job in jobs(options.section, options.patience).items()
        if any(w in n for w in wanted)
    }
    for index, (name, (function, *arguments)) in enumerate(chosen.items()):
        print_row({"work": name, **function(*arguments)}, header=index == 0)
