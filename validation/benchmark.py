"""Time gtjax, beside its peers where they can do the work. Run it on an idle machine.

    python validation/benchmark.py [SECTION ...] [--only TEXT,TEXT] [--patience SECONDS]

Each row runs in a new process with no compile cache. "First" is the first call after imports, and
"warm" the median of the next, on new ratings (for a real panel, its rows shuffled). By default it
runs the sections that simulate their data; "panels" and "pairs" need GTJAX_TEST_DATA.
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

import jax
import pandas as pd

import features
import gtjax as gt
import peers
import workloads
from common import DATA, FACETS, machine, print_row

JOINT = ["two ordinal", "three binary", "four ordinal", "six binary", "seven classes"]
SIMULATED = ["peers", "fits", "answers", "batches", "command", "joint"]


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _import_everything) as pool:
        return pool.submit(function, *arguments).result()


def _import_everything() -> None:
    for name in gt.__all__:
        getattr(gt, name)


def peak_gigabytes() -> str:
    """Of the whole process, with the ratings and their simulation."""
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f}"


def seconds(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def feature_row(section: str, name: str) -> dict:
    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.append(event)
    )
    times, compiled = list[float](), []
    while len(times) < 2 or (len(times) < 4 and sum(times[1:]) < 3):
        work = features.SECTIONS[section][name](len(times))
        events.clear()
        times.append(timed(work)[0])
        compiled.append(sum(event.endswith("backend_compile_duration") for event in events))
        del work
    return {
        "first, s": seconds(times[0]),
        "warm, s": seconds(statistics.median(times[1:])),
        "compilations, first and later": f"{compiled[0]}, {sum(compiled[1:])}",
        "peak GB": peak_gigabytes(),
    }


def panels() -> dict[str, dict]:
    """The reference fits, and panel.csv under every source."""
    entries = json.loads((DATA / "reference.json").read_text())
    every = {"design": {"object": "item", "facets": FACETS}, "program": "lme4"}
    return entries | {"panel_gaussian_31": entries["panel_gaussian"] | every}


def simulated_panels() -> dict[str, dict]:
    """Entries like those of the reference fits, on designs that nothing was tuned on."""

    def entry(program: str, family: str, items: int, counts: dict, kept: float = 1.0) -> dict:
        design = {"object": "item", "facets": list(counts)}
        return {
            "program": program,
            "design": design,
            "family": {"name": family},
            "estimator": "reml" if family == "gaussian" else "laplace",
            "outcome": "score",
            "ratings": features.ratings(7, items, gt.Design(**design), counts, family, kept),
        }

    return {
        "scores, 2,000 x 5 x 4": entry("GeneralizIT", "gaussian", 2000, {"a": 5, "b": 4}),
        "scores, 2,000 x 7 x 3, gaps": entry("lme4", "gaussian", 2000, {"a": 7, "b": 3}, 0.85),
        "binary, 1,000 x 7 x 3, gaps": entry("glmmTMB", "binary", 1000, {"a": 7, "b": 3}, 0.85),
        "binary, 100 x 4 x 3": entry("glmmTMB", "binary", 100, features.PILOT),
    }


def load(entry: dict) -> pd.DataFrame:
    ratings = entry["ratings"] if "ratings" in entry else gt.read(DATA / entry["file"])
    return ratings.query(entry["keep_rows"]) if "keep_rows" in entry else ratings


def time_panel(entry: dict) -> tuple[float, float, float]:
    """A fit with its standard errors and coefficients."""
    design, ratings = gt.Design(**entry["design"]), load(entry)
    options = {"family": gt.Family(**entry["family"]), "estimator": entry["estimator"]}

    def work(table: pd.DataFrame) -> float:
        found = gt.fit(table, entry["outcome"], design, **options)
        gt.reliability(found)
        return found.deviance

    first, deviance = timed(lambda: work(ratings))
    shuffles = [ratings.sample(frac=1, random_state=seed) for seed in range(3 if first < 8 else 1)]
    return first, statistics.median(timed(lambda t=t: work(t))[0] for t in shuffles), deviance


def panel_row(entry: dict, patience: float) -> dict:
    """The ratios are against the fastest peer that reaches gtjax's deviance, to within one."""
    first, warm, deviance = isolated(time_panel, entry)
    design, link = gt.Design(**entry["design"]), gt.Family(**entry["family"]).link
    ratings = load(entry).rename(columns={entry["outcome"]: "y"})[[*design.columns, "y"]].dropna()
    lead = entry["program"].split("::")[0]
    programs = [lead] if lead == "ordinal" else [lead, "glmm", "mixedlm"]
    best, texts = None, []
    for program in programs:
        timing = peers.run(program, ratings, list(design.sources), link, patience)
        gap = timing.deviance - deviance
        text = (
            "failed"
            if timing.status == "failed"
            else ">" * bool(timing.status) + seconds(timing.seconds)
        )
        texts.append(f"{program} {text}" + f" ({gap:+.2f})" * (abs(gap) >= 0.01))
        if best is None or (timing.seconds < best.seconds and not timing.status and not gap > 1):
            # Only the fastest peer counts, so the rest need not run for longer than it.
            best, patience = timing, min(patience, timing.seconds)
    assert best is not None
    over = ">" * bool(best.status)
    return {
        "rows": f"{len(ratings):,}",
        "first, s": seconds(first),
        "warm, s": seconds(warm),
        "peers, s (deviance above ours)": "; ".join(texts),
        "first": f"{over}{seconds(best.seconds / first)}x",
        "warm": f"{over}{seconds(best.seconds / warm)}x",
    }


def joint_row(name: str) -> dict:
    """The first call's estimates by Laplace, then the further time that intervals take."""
    ratings, model = workloads.simulated(name, 0)
    options = {"family": model.families[0], "estimator": "laplace"}
    took, found = timed(lambda: gt.fit(ratings, model.outcomes, model.design, **options))
    further = timed(lambda: gt.reliability(found, scale="latent"))[0]
    return {
        "estimates, s": seconds(took),
        "intervals, s": seconds(further),
        "peak GB": peak_gigabytes(),
    }


def command_row(*arguments: str) -> dict:
    """Whole processes: the first with an empty compile cache, then the median of three."""
    with tempfile.TemporaryDirectory() as folder:
        features.ratings(0, 300).to_csv(f"{folder}/ratings.csv", index=False)
        settings = {
            "env": os.environ | {"GTJAX_CACHE_DIR": folder},
            "cwd": folder,
            "capture_output": True,
        }
        times = [
            timed(lambda: subprocess.run([sys.executable, *arguments], check=True, **settings))[0]
            for _ in range(4)
        ]
    return {
        "first run, s": seconds(times[0]),
        "later runs, s": seconds(statistics.median(times[1:])),
    }


def commands() -> dict[str, tuple]:
    study = "ratings.csv --object item --facets judge,prompt --outcome score"
    lines = {"--help": "", "demo": "", "read": "ratings.csv", "check": study, "fit": study}
    lines |= {"dstudy": study, "plan": f"{study} --cost 1 --items 100", "pilot": study}
    return {"import jax, pandas": (command_row, "-c", "import jax, pandas")} | {
        f"gtjax {name}": (command_row, "-m", "gtjax", name, *line.split())
        for name, line in lines.items()
    }


def jobs(section: str, patience: float) -> dict[str, tuple]:
    if section in ("panels", "peers"):
        entries = panels() if section == "panels" else simulated_panels()
        return {name: (panel_row, entry, patience) for name, entry in entries.items()}
    if section == "joint":
        return {name: (isolated, joint_row, name) for name in JOINT}
    if section == "command":
        return commands()
    return {name: (isolated, feature_row, section, name) for name in features.SECTIONS[section]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", default=SIMULATED, help=f"{SIMULATED}, panels, pairs"
    )
    parser.add_argument("--only", default="")
    parser.add_argument(
        "--patience", type=float, default=120, help="seconds before a peer is stopped"
    )
    options = parser.parse_args()
    print(machine())
    for section in options.sections:
        print(f"\n{section}\n")
        wanted = options.only.split(",")
        chosen = [
            job
            for job in jobs(section, options.patience).items()
            if any(w in job[0] for w in wanted)
        ]
        for index, (name, (function, *arguments)) in enumerate(chosen):
            print_row({"work": name, **function(*arguments)}, header=index == 0)
