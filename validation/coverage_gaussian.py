"""Coverage and width of 95% intervals for G and Phi, on simulated Gaussian panels.

python validation/coverage_gaussian.py [--panels 2000] [--only TEXT]
"""

import argparse
from typing import NamedTuple

import numpy as np
import pandas as pd

import gtjax as gt
from common import HATE_SPEECH, TEN_COUNTS, TEN_SOURCES, print_row

TARGET = 0.93


class Cell(NamedTuple):
    """A scenario. `variances` follow the design's sources, then the residual."""

    name: str
    design: gt.Design
    items: int
    counts: dict[str, int]
    variances: list
    question: dict | None = None


ONE = gt.Design("item", ["judge"])
TWO = gt.Design("item", ["judge", "prompt"])
ADDITIVE = gt.Design("item", ["judge", "prompt"], random="item + judge + prompt + item:judge")
NESTED = gt.Design("item", ["task", "rater"], nested={"rater": "task"})
REPEATED = gt.Design("item", ["judge"], replicates=2)
USUAL = [1, 0.2, 0.05, 0.3, 0.1, 0.03, 0.5]
HATE = list(HATE_SPEECH.values())
TRAITS = [0.5 * (np.eye(6) + 1) * variance for variance in (1, 0.2, 1)]
COMPOSITE = {"weights": [1] * 6, "outcome": "composite"}

CELLS = [
    Cell("100 x 3, judge half of item", ONE, 100, {"judge": 3}, [1, 0.5, 1]),
    Cell("1,000 x 4", ONE, 1000, {"judge": 4}, [1, 0.3, 1]),
    Cell("500 x 3 x 2", TWO, 500, {"judge": 3, "prompt": 2}, USUAL),
    Cell("30 x 3, weak signal", ONE, 30, {"judge": 3}, [0.1, 0.1, 1]),
    Cell("100 x 4 x 3", TWO, 100, {"judge": 4, "prompt": 3}, USUAL),
    Cell("10 x 2", ONE, 10, {"judge": 2}, [1, 0.3, 1]),
    Cell("300 x 2", ONE, 300, {"judge": 2}, [1, 0.3, 1]),
    Cell("100 x 2 x 2", TWO, 100, {"judge": 2, "prompt": 2}, USUAL),
    Cell("100 x 3, judge zero", ONE, 100, {"judge": 3}, [1, 0, 1]),
    Cell("50 x 3, item zero", ONE, 50, {"judge": 3}, [0, 0.2, 1]),
    Cell(
        "100 x 3 x 2, all but item zero", TWO, 100, {"judge": 3, "prompt": 2}, [1, 0, 0, 0, 0, 0, 1]
    ),
    Cell(
        "100 x 4 x 3, one rating",
        TWO,
        100,
        {"judge": 4, "prompt": 3},
        USUAL,
        {"counts": {"judge": 1, "prompt": 1}},
    ),
    Cell(
        "100 x 3 x 2, planned 10 x 5",
        TWO,
        100,
        {"judge": 3, "prompt": 2},
        USUAL,
        {"counts": {"judge": 10, "prompt": 5}},
    ),
    Cell(
        "100 x 4 x 3, prompt fixed", TWO, 100, {"judge": 4, "prompt": 3}, USUAL, {"fixed": "prompt"}
    ),
    Cell(
        "100 x 3 x 2, four sources",
        ADDITIVE,
        100,
        {"judge": 3, "prompt": 2},
        [1, 0.2, 0.1, 0.3, 0.5],
    ),
    Cell("40 x (2 raters in 3 tasks)", NESTED, 40, {"task": 3, "rater": 2}, [1, 0.3, 0.5, 0.3, 1]),
    Cell("200 x 4, 2 replicates", REPEATED, 200, {"judge": 4}, [1, 0.2, 0.3, 0.1]),
    Cell("100 x 3, composite of six", ONE, 100, {"judge": 3}, TRAITS, COMPOSITE),
    Cell("ten sources", TEN_SOURCES, 100, TEN_COUNTS, HATE),
    Cell("ten sources, two zero", TEN_SOURCES, 100, TEN_COUNTS, [HATE[0], 0, 0, *HATE[3:]]),
]


def study(cell: Cell, panels: int) -> dict:
    """Simulate, fit and score one cell. A missing interval counts as a miss."""
    sources, question = [*cell.design.sources, "Residual"], cell.question or {}
    model = gt.Model(cell.design, dict(zip(sources, cell.variances, strict=True)), cell.counts)
    truth = gt.reliability(model, **question).to_frame().iloc[0]
    found: dict[str, list] = {"pivotal": [], "delta": []}
    for seed in range(panels):
        fit = gt.fit(gt.simulate(model, n_items=cell.items, seed=seed), model.outcomes, cell.design)
        for interval, frames in found.items():
            frames.append(gt.reliability(fit, interval=interval, **question).to_frame())
    pivotal, delta = (pd.concat(frames) for frames in found.values())
    assert pivotal.eval(
        "G_lower <= G <= G_upper and Phi_lower <= Phi <= Phi_upper"
        " and Phi_lower <= G_lower and Phi_upper <= G_upper"
    ).all()
    row = {"panel": cell.name}
    for name in ("G", "Phi"):
        for label, frame in ((name, pivotal), (f"{name}, delta", delta)):
            lower, upper = frame[f"{name}_lower"], frame[f"{name}_upper"]
            covered = ((lower <= truth[name]) & (truth[name] <= upper)).mean()
            miss = " MISS" * bool(frame is pivotal and covered < TARGET)
            row[label] = f"{covered:.3f} ({(upper - lower).mean():.2f}){miss}"
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--panels", type=int, default=2000)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    for index, cell in enumerate(cell for cell in CELLS if options.only in cell.name):
        print_row(study(cell, options.panels), header=index == 0)
