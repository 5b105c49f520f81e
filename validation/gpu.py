"""Check an accelerator's results against the CPU's, and time both. Exits 1 if they differ.

    python validation/gpu.py [--attempts 1000000] [--scenario "six binary"]

Each backend runs in a process of its own. Without an accelerator, the CPU is checked against itself.
"""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np

import features
import gtjax as gt
import workloads
from benchmark import seconds, timed
from common import print_row

TOLERANCE = 1e-4


def measure(attempts: int, scenario: str) -> tuple[str, dict]:
    """The device's name, and for each piece of work its first time, warm time and coefficients."""
    ratings, known = workloads.simulated(scenario, 0)
    options = {"family": known.families[0], "estimator": "laplace"}
    pilot, many = features.piloting(100, attempts)(0), features.groups(1000)(0)
    work = {
        f"pilot, {attempts:,} attempts": lambda: pilot().replicates,
        "fit_many, 1,000 groups": lambda: many().to_frame(),
        f"{scenario}, Laplace with intervals": lambda: gt.reliability(
            gt.fit(ratings, known.outcomes, known.design, **options)
        ).to_frame(),
    }
    found = {}
    for name, function in work.items():
        first, (warm, frame) = timed(function)[0], timed(function)
        found[name] = first, warm, frame[["G", "G_lower", "G_upper"]].to_numpy()
    return jax.devices()[0].device_kind, found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=1_000_000)
    parser.add_argument("--scenario", default="six binary", choices=workloads.models())
    arguments, results, gaps = parser.parse_args(), [], []
    for platform in ("", "cpu"):
        os.environ["JAX_PLATFORMS"] = platform
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results.append(pool.submit(measure, arguments.attempts, arguments.scenario).result())
    (device, fast), (_, slow) = results
    print(f"{device} against {os.cpu_count()} CPU cores, JAX {jax.__version__}\n")
    for name in fast:
        gaps.append(np.max(np.abs(np.nan_to_num(fast[name][2]) - np.nan_to_num(slow[name][2]))))
        row = {
            "work": name,
            "device: first, warm, s": ", ".join(map(seconds, fast[name][:2])),
            "CPU: first, warm, s": ", ".join(map(seconds, slow[name][:2])),
            "warm": f"{slow[name][1] / fast[name][1]:.1f}x",
            "largest difference": f"{gaps[-1]:.1e}",
        }
        print_row(row, header=len(gaps) == 1)
    sys.exit(bool(max(gaps) > TOLERANCE))
