"""Bias, error and coverage of the default fit of labels, on simulated panels.

python validation/labels.py [--panels 400] [--only TEXT] [--workers 2]

The coefficient is that of one rating. Coverage is the lower of one rating's and the whole panel's.
"""

import argparse
import math
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd

import gtjax as gt
from common import print_row

BIAS, RMSE_RATIO, ACCEPTED, COVERAGE = 0.015, 1.15, 0.99, 0.92
# The estimator that was not chosen can take far longer, so it is run on only this many panels.
COMPARED = 100


class Cell(NamedTuple):
    """Judge variance is a share of the rest; `prevalence` is that of any label but the first."""

    family: str
    link: str
    items: int
    judges: int
    prompts: int
    runs: int
    reliability: float
    prevalence: float
    judge: float
    missing: float = 0.0
    run_noise: float = 0.7  # The share of a rating's error that a rerun changes.

    @property
    def name(self) -> str:
        counts = " x ".join(str(n) for n in (self.items, self.judges, self.prompts) if n > 1)
        runs = f", {self.runs} {'near-identical ' * (self.run_noise < 0.2)}runs" * (self.runs > 1)
        family = self.family if self.family == "nominal" else f"{self.family} {self.link}"
        return (
            f"{family}, {counts}{runs}{', 20% missing' * bool(self.missing)}; "
            f"{self.reliability:g}, {self.prevalence:.0%}, {self.judge:g}"
        )

    def model(self) -> gt.Model:
        facets = ["judge", "prompt"][: 1 + (self.prompts > 1)]
        design = gt.Design("item", facets, replicates=self.runs)
        noise = {"probit": 1.0, "logit": math.pi**2 / 3, "softmax": math.pi**2 / 6}[self.link]
        shares = {"item:judge": 0.5, "item:prompt": 0.2, "item:judge:prompt": 0.3}
        shares = {source: share for source, share in shares.items() if source in design.sources}
        error = noise / (self.run_noise if shares else 1.0)
        variances = {
            source: (error - noise) * share / sum(shares.values())
            for source, share in shares.items()
        }
        variances["item"] = error * self.reliability / (1 - self.reliability)
        rest = variances["item"] + error
        outer = {"judge": 1.0, "prompt": 0.2, "judge:prompt": 0.2}
        variances |= {
            s: self.judge * rest * share for s, share in outer.items() if s in design.sources
        }
        spread, cut = math.sqrt(sum(variances.values()) + noise), statistics.NormalDist().inv_cdf
        first = 1 - self.prevalence
        if self.family == "binary":
            family, coef = gt.Family("binary", link=self.link), -cut(first) * spread
        elif self.family == "ordinal":
            first = 0.2 if self.prevalence == 0.5 else first
            family = gt.Family("ordinal", link=self.link)
            coef = [cut(p) * spread for p in np.linspace(first, 1, 5)[:-1]]
        else:
            family = gt.Family("categorical")
            coef = spread * np.array(
                [-0.2, -0.4, -0.6] if self.prevalence == 0.5 else [-2.3, -2.5, -2.7]
            )
        counts = dict(zip(facets, (self.judges, self.prompts), strict=False))
        return gt.Model(design, variances, counts, family=family, coef=coef)


CELLS = [
    Cell("binary", "probit", 300, 3, 1, 1, 0.9, 0.5, 0.0),
    Cell("binary", "probit", 300, 3, 1, 1, 0.3, 0.1, 0.1),
    Cell("binary", "probit", 300, 3, 1, 1, 0.6, 0.5, 0.25, missing=0.2),
    Cell("binary", "logit", 300, 3, 1, 1, 0.6, 0.1, 0.25),
    Cell("binary", "logit", 300, 5, 1, 1, 0.3, 0.5, 0.1),
    Cell("binary", "probit", 300, 5, 1, 1, 0.9, 0.1, 0.25, missing=0.2),
    Cell("binary", "logit", 300, 5, 1, 1, 0.9, 0.5, 0.1),
    Cell("binary", "probit", 300, 4, 3, 1, 0.3, 0.5, 0.25),
    Cell("binary", "logit", 300, 4, 3, 1, 0.6, 0.1, 0.0, missing=0.2),
    Cell("binary", "probit", 300, 2, 2, 3, 0.6, 0.5, 0.1, run_noise=0.1),
    Cell("binary", "probit", 300, 4, 1, 3, 0.9, 0.1, 0.1, run_noise=0.1),
    Cell("binary", "probit", 100, 4, 3, 18, 0.6, 0.5, 0.1),
    Cell("binary", "logit", 100, 4, 3, 18, 0.3, 0.1, 0.25, missing=0.2),
    Cell("binary", "probit", 100, 4, 3, 18, 0.9, 0.1, 0.0),
    Cell("binary", "probit", 100, 4, 3, 18, 0.9, 0.5, 0.1),
    Cell("binary", "probit", 100, 4, 3, 18, 0.6, 0.5, 0.1, run_noise=0.1),
    Cell("ordinal", "probit", 300, 3, 1, 1, 0.9, 0.5, 0.25),
    Cell("ordinal", "logit", 300, 3, 1, 1, 0.3, 0.5, 0.0, missing=0.2),
    Cell("ordinal", "probit", 300, 5, 1, 1, 0.6, 0.1, 0.1),
    Cell("ordinal", "logit", 300, 5, 1, 1, 0.9, 0.1, 0.0),
    Cell("ordinal", "probit", 300, 4, 3, 1, 0.6, 0.5, 0.1, missing=0.2),
    Cell("ordinal", "probit", 300, 2, 2, 3, 0.3, 0.1, 0.25, run_noise=0.1),
    Cell("ordinal", "probit", 100, 4, 3, 18, 0.9, 0.5, 0.25),
    Cell("ordinal", "probit", 100, 4, 3, 18, 0.3, 0.1, 0.0),
    Cell("nominal", "softmax", 300, 3, 1, 1, 0.9, 0.5, 0.1),
    Cell("nominal", "softmax", 300, 5, 1, 1, 0.3, 0.1, 0.25, missing=0.2),
    Cell("nominal", "softmax", 300, 2, 2, 3, 0.6, 0.5, 0.0, run_noise=0.1),
    Cell("nominal", "softmax", 100, 4, 1, 54, 0.6, 0.5, 0.1),
]


def coefficients(study: gt.Fit | gt.Model, model: gt.Model, **keywords: object) -> pd.DataFrame:
    """One rating's and the whole panel's coefficients, by scale."""
    counts = {name: [1, count] for name, count in model.layout.counts.items()}
    frame = gt.reliability(study, counts=pd.DataFrame(counts), nested={}, **keywords).to_frame()
    return frame.assign(one=frame["ratings_per_item"] == 1).set_index(["scale", "one"])


def panel(cell: Cell, model: gt.Model, seed: int) -> pd.DataFrame:
    ratings = gt.simulate(model, n_items=cell.items, seed=seed)
    return ratings[np.random.default_rng([seed, 1]).random(len(ratings)) >= cell.missing]


def study(cell: Cell, panels: int) -> dict:
    """A panel with no accepted fit counts as a miss for coverage."""
    model, frames, chosen = cell.model(), [], []
    errors: dict[str, list[float]] = {"auto": [], "laplace": [], "pairwise": []}
    truth, family = coefficients(model, model), model.families[0]
    for seed in range(panels):
        ratings = panel(cell, model, 10_000 * CELLS.index(cell) + seed)
        fit = gt.fit(ratings, "score", model.design, family=family)
        if not fit.accepted:
            continue
        frames.append(coefficients(fit, model))
        chosen.append(fit.estimator)
        if cell.family == "nominal" or seed >= COMPARED:
            continue
        for estimator, found in errors.items():
            same = estimator in ("auto", fit.estimator)
            other = (
                fit
                if same
                else gt.fit(ratings, "score", model.design, family=family, estimator=estimator)
            )
            if other.accepted:
                variances = other.components.set_index("source")["variance"]
                inner = variances[variances.index.str.contains("item|Residual")]
                found.append(inner["item"] / inner.sum() - cell.reliability)
    whole = pd.concat(frames).join(truth[["G", "Phi"]].add_suffix("_true"))
    row = {
        "panel; reliability, prevalence, judge variance": cell.name,
        "Laplace chosen": f"{chosen.count('laplace') / panels:.0%}",
    }

    def mark(text: str, miss: bool) -> str:
        return f"**{text}**" if miss else text

    rmse = {
        estimator: math.sqrt(np.mean(np.square(found)))
        for estimator, found in errors.items()
        if found
    }
    ratio = rmse["auto"] / min(rmse["laplace"], rmse["pairwise"]) if rmse else math.nan
    accepted = sum(frame.filter(like="er").notna().all(axis=None) for frame in frames) / panels
    row["accepted"] = mark(f"{accepted:.1%}", accepted < ACCEPTED)
    row["Laplace bias"] = f"{np.mean(errors['laplace']):+.3f}" if rmse else ""
    row["RMSE ratio"] = mark(f"{ratio:.2f}", ratio > RMSE_RATIO) if rmse else ""
    for scale in ("latent", "observed"):
        rows = whole[whole.index.get_level_values("scale") == scale].droplevel("scale")
        if len(rows) < 0.2 * panels:
            row |= {f"{scale} bias": "withheld", f"{scale} coverage of G, Phi": ""}
            continue
        bias, shown = (rows["G"] - rows["G_true"])[True].mean(), len(rows) / 2 / len(frames)
        row[f"{scale} bias"] = mark(f"{bias:+.3f}", abs(bias) > BIAS)
        covered = [
            rows.eval(f"{c}_lower <= {c}_true <= {c}_upper").groupby("one").sum().min()
            / (shown * panels)
            for c in ("G", "Phi")
        ]
        # Two Monte Carlo standard errors are allowed.
        floor = COVERAGE - 2 * math.sqrt(COVERAGE * (1 - COVERAGE) / (shown * panels))
        row[f"{scale} coverage of G, Phi"] = ", ".join(
            mark(f"{rate:.3f}", rate < floor) for rate in covered
        )
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--panels", type=int, default=400)
    parser.add_argument("--only", default="")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    cells = [cell for cell in CELLS if options.only in cell.name]
    with ProcessPoolExecutor(
        options.workers, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for index, row in enumerate(pool.map(study, cells, [options.panels] * len(cells))):
            print_row(row, header=index == 0)
