"""Designs, published components and reporting that the studies share."""

import os
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

import gtjax as gt

DATA = Path(os.environ.get("GTJAX_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))

FACETS = ["evaluator", "prompt", "temp", "seed"]
TEN_SOURCES = gt.Design("item", FACETS, nested={"temp": ["evaluator", "prompt"], "seed": "temp"})
TEN_COUNTS = {"evaluator": 4, "prompt": 3, "temp": 6, "seed": 3}
# REML estimates from the hate-speech mean squares of Liu (2026), in the order of the sources.
HATE_SPEECH = dict(
    zip(
        [*TEN_SOURCES.sources, "Residual"],
        [
            0.445494,
            0.002874,
            0.001484,
            0.070985,
            0.004846,
            0.00398,
            0.050002,
            0.002547,
            0.005441,
            0.001598,
            0.073044,
        ],
        strict=True,
    )
)


def machine() -> str:
    """The hardware and versions that a figure was measured on."""
    device = jax.devices()[0].device_kind
    versions = f"Python {platform.python_version()}, JAX {jax.__version__}"
    return f"{os.cpu_count()} cores ({platform.machine()}, {device}), {versions}"


def print_row(row: Mapping[str, Any], header: bool = False) -> None:
    """One row of a Markdown table, at once, so that a long study shows its progress."""
    if header:
        print(_line(list(row)), _line(["---"] * len(row)), sep="\n")
    print(_line([f"{v:.3f}" if isinstance(v, float) else str(v) for v in row.values()]), flush=True)


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
