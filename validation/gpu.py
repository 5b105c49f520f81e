"""Check an accelerator's results against the CPU's, and time both. Exits 1 if they differ.

    python validation/gpu.py [--only TEXT,TEXT]

Each backend runs in a process of its own, one after the other. Without an accelerator, the CPU is
checked against itself.
"""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import numpy as np

import features
import gtjax as gt
import workloads
from benchmark import seconds, timed
from common import print_row

TOLERANCE = 1e-4


def six_outcomes(intervals: bool) -> features.Work:
    def prepare(seed: int) -> Callable[[], Any]:
        ratings, known = workloads.simulated("six binary", seed)
        options = {"family": "binary", "estimator": "laplace"}
        question = {"scale": "latent", "interval": "pivotal" if intervals else None}
        return lambda: gt.reliability(
            gt.fit(ratings, known.outcomes, known.design, **options), **question
        )

    return prepare


WORK: dict[str, features.Work] = {
    "pilot, 1,000,000 attempts": features.piloting(100, 1_000_000),
    "binary pilot, 20,000 attempts": features.piloting(100, 20_000, "binary"),
    "fit_many, 1,000 groups": features.groups(1000),
    "fit_many, 1,000 groups with gaps": features.groups(1000, kept=0.9),
    "six binary outcomes by Laplace": six_outcomes(intervals=False),
    "the same with intervals": six_outcomes(intervals=True),
}


def measure(name: str) -> tuple[str, list[float], np.ndarray]:
    """The device's name, the first and warm times, and the coefficients."""
    work = WORK[name](0)
    # The fit without intervals has already been compiled and timed twice.
    runs = [timed(work) for _ in range(1 if name.endswith("with intervals") else 2)]
    print(name, jax.default_backend(), *(seconds(time) for time, _ in runs), file=sys.stderr)
    result = runs[-1][1]
    frame = result.replicates if hasattr(result, "replicates") else result.to_frame()
    coefficients = np.nan_to_num(frame[["G", "G_lower", "G_upper"]].to_numpy())
    return jax.devices()[0].device_kind, [time for time, _ in runs], coefficients


def backend(platform: str) -> ProcessPoolExecutor:
    os.environ["JAX_PLATFORMS"] = platform
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    pool.submit(jax.device_count).result()
    return pool


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    wanted, gaps = parser.parse_args().only.split(","), []
    with backend("") as accelerator, backend("cpu") as cpu:
        for name in (name for name in WORK if any(text in name for text in wanted)):
            (device, fast, found), (_, slow, expected) = (
                pool.submit(measure, name).result() for pool in (accelerator, cpu)
            )
            if not gaps:
                print(f"{device} against {os.cpu_count()} CPU cores, JAX {jax.__version__}\n")
            gaps.append(np.abs(found - expected).max())
            row = {
                "work": name,
                "device: first, warm, s": ", ".join(map(seconds, fast)),
                "CPU: first, warm, s": ", ".join(map(seconds, slow)),
                "warm": f"{slow[-1] / fast[-1]:.1f}x",
                "largest difference": f"{gaps[-1]:.1e}",
            }
            print_row(row, header=len(gaps) == 1)
    sys.exit(bool(max(gaps) > TOLERANCE))
