"""Every public function as a piece of work to time, at several sizes.

Each entry takes a seed and returns the call to be timed, so that preparing its input is not.
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import gtjax as gt
import workloads
from common import DATA, FACETS, TEN_SOURCES

Work = Callable[[int], Callable[[], Any]]

ONE, TWO = gt.Design("item", ["judge"]), gt.Design("item", ["judge", "prompt"])
PILOT = {"judge": 4, "prompt": 3}
FOLDER = tempfile.TemporaryDirectory()


def model(design: gt.Design, counts: dict, family: str = "gaussian") -> gt.Model:
    variances = {source: 1.5 if source.endswith("item") else 0.15 for source in design.sources}
    variances |= {"Residual": 1.0} if family == "gaussian" else {}
    coef = {"ordinal": [-1.5, -0.5, 0.5, 1.5], "categorical": [0.0, -0.3, -0.6]}.get(family)
    return gt.Model(design, variances, counts, family=family, coef=coef)


def ratings(
    seed: int,
    items: int,
    design: gt.Design = TWO,
    counts: dict = PILOT,
    family: str = "gaussian",
    kept: float = 1.0,
) -> pd.DataFrame:
    table = gt.simulate(model(design, counts, family), n_items=items, seed=seed)
    return table if kept == 1 else table.sample(frac=kept, random_state=seed)


def fitting(
    items: int,
    design: gt.Design = TWO,
    counts: dict = PILOT,
    family: str = "gaussian",
    kept: float = 1.0,
    growth: float = 0.0,
) -> Work:
    """A fit with its coefficients. With `growth`, each call has that share more items than the first."""

    def prepare(seed: int) -> Callable[[], Any]:
        table = ratings(seed, round(items * (1 + growth * seed)), design, counts, family, kept)
        return lambda: gt.reliability(gt.fit(table, "score", design, family=family))

    return prepare


def asking(question: Callable[[gt.Fit], Any], items: int = 100, family: str = "gaussian") -> Work:
    return lambda seed: functools.partial(
        question, gt.fit(ratings(seed, items, family=family), "score", TWO, family=family)
    )


def with_table(work: Callable[[pd.DataFrame], Any], items: int, kept: float = 1.0) -> Work:
    return lambda seed: functools.partial(work, ratings(seed, items, kept=kept))


def scenario(name: str, estimator: str = "auto", items: int = 100) -> Work:
    def prepare(seed: int) -> Callable[[], Any]:
        table, known = workloads.simulated(name, seed, items)
        options = {"family": known.families[0], "estimator": estimator}
        return lambda: gt.reliability(gt.fit(table, known.outcomes, known.design, **options))

    return prepare


def real(file: str, outcome: str, design: gt.Design, estimator: str = "pairwise") -> Work:
    def prepare(seed: int) -> Callable[[], Any]:
        table = gt.read(DATA / file).sample(frac=1, random_state=seed)
        return lambda: gt.reliability(
            gt.fit(table, outcome, design, family="binary", estimator=estimator)
        )

    return prepare


def piloting(items: int, nsim: int, family: str = "gaussian", **options: Any) -> Work:
    known = model(TWO, PILOT, family)
    return lambda seed: functools.partial(
        gt.pilot, known, {"n_items": items}, nsim=nsim, seed=seed, **options
    )


def groups(count: int, family: str = "gaussian", kept: float = 1.0) -> Work:
    """Groups of 30 to 100 items, in one long table."""

    def prepare(seed: int) -> Callable[[], Any]:
        sizes = np.random.default_rng(seed).integers(30, 101, count)
        table = ratings(seed, int(sizes.sum()), family=family, kept=kept)
        table["task"] = np.repeat(np.arange(count), sizes)[table["item"] - 1]
        return lambda: gt.fit_many(table, "score", TWO, by="task", family=family)

    return prepare


@functools.cache
def _differentiable(items: int, gradient: bool) -> Callable[[Any], Any]:
    jax.config.update("jax_enable_x64", True)
    estimator = gt.Estimator(TWO, {"item": items, **PILOT})
    return jax.jit((jax.value_and_grad if gradient else lambda f: f)(lambda s: estimator(s).G))


def estimating(items: int, gradient: bool) -> Work:
    """A hundred calls, since one is too quick to time."""

    def prepare(seed: int) -> Callable[[], Any]:
        function = _differentiable(items, gradient)
        scores = jax.device_put(ratings(seed, items)["score"].to_numpy().reshape(items, 4, 3))
        return lambda: [jax.block_until_ready(function(scores)) for _ in range(100)]

    return prepare


def reading(work: Callable[[Path], Any]) -> Work:
    def prepare(seed: int) -> Callable[[], Any]:
        table, path = ratings(seed, 83_334).round(3), Path(FOLDER.name, "ratings.csv")
        table.assign(**{c: c + table[c].astype(str) for c in TWO.columns}).to_csv(path, index=False)
        return functools.partial(work, path)

    return prepare


def _read_and_code(path: Path) -> Any:
    from gtjax.panel.panel import build

    return build(gt.read(path), "score", TWO, "gaussian")


def _saved_and_loaded(fit: gt.Fit) -> gt.Fit:
    fit.save(Path(FOLDER.name, "fit.json"))
    return gt.load(Path(FOLDER.name, "fit.json"))


def _report(fit: gt.Fit) -> Any:
    grid = {"judge": range(1, 9), "prompt": [1, 2, 3]}
    plan = gt.plan(fit, grid, cost=0.01, target=0.8, study_items=1000)
    return gt.report(fit, gt.dstudy(fit, grid), plan, gt.score_error(fit, aggregate="mean"))


def _large_dstudy(seed: int) -> Callable[[], Any]:
    fit = gt.fit(workloads.simulated("six gaussian", seed)[0], "score1", TEN_SOURCES)
    return lambda: gt.dstudy(fit, dict.fromkeys(FACETS, range(1, 11)))


STRATA = gt.Design("item", ["judge"], nested={"item": "topic"})
CALLS = gt.Design("item", ["judge", "prompt"], batch=gt.Batch(20))
THREE = gt.Design("item", ["judge", "prompt", "order"])
SAQ = gt.Design("response", ["judge", "rubric"], nested={"response": "question"}, replicates=3)
WIDE_GRID = {"judge": range(1, 101), "prompt": range(1, 101)}

FITS: dict[str, Work] = {
    "30 x 4": fitting(30, ONE, {"judge": 4}),
    "300 x 4 x 3, 10% more items each call": fitting(300, growth=0.1),
    "10 million rows": fitting(500_000, TWO, {"judge": 5, "prompt": 4}),
    "six outcomes, ten sources": scenario("six gaussian"),
    "300 x 4 x 3, 10% missing": fitting(300, kept=0.9),
    "the same, 10% more items each call": fitting(300, kept=0.9, growth=0.1),
    "3,000 x 4 x 3, 10% missing": fitting(3000, kept=0.9),
    "500 x 3 x 2 x 2, 10% missing": fitting(
        500, THREE, {"judge": 3, "prompt": 2, "order": 2}, kept=0.9
    ),
    "1,000 in 23 ragged strata x 5": fitting(1000, STRATA, {"topic": 23, "judge": 5}),
    "crowd: 5,000 items, 4 of 200 raters": fitting(5000, ONE, {"judge": 200}, kept=0.02),
    "310 x 4 x 3 in calls of 20": fitting(310, CALLS),
    "binary, 300 x 4 x 3": fitting(300, family="binary"),
    "binary, 10% more items each call": fitting(300, family="binary", growth=0.1),
    "binary, 30,000 x 4 x 3": fitting(30_000, family="binary"),
    "five grades, 300 x 4 x 3": fitting(300, family="ordinal"),
    "four classes, 300 x 4 x 3": fitting(300, family="categorical"),
    "binary, ten sources, auto": scenario("one binary"),
    "binary, ten sources, Laplace": scenario("one binary", "laplace"),
    "the same, 1,000 items": scenario("one binary", "laplace", 1000),
    "six binary outcomes, pairwise": scenario("six binary", "pairwise"),
}
PAIRS: dict[str, Work] = {
    "saq_human, pairwise": real(
        "saq_human.csv",
        "correct",
        gt.Design("response", ["rater"], nested={"response": "question"}),
    ),
    "panel b, pairwise": real("panel.csv", "b", TEN_SOURCES),
    "saq_llm, pairwise": real("saq_llm.csv", "correct", SAQ),
    "saq_llm, auto": real("saq_llm.csv", "correct", SAQ, "auto"),
}
ANSWERS: dict[str, Work] = {
    "dstudy, 10,000 allocations, ten sources": _large_dstudy,
    "plan, 10,000 candidates": asking(
        lambda f: gt.plan(f, WIDE_GRID, cost=0.01, target=0.9, study_items=500)
    ),
    "consistency of votes, 5 panels": asking(
        lambda f: gt.consistency(f, counts={"judge": [1, 3, 5, 7, 9]}), family="binary"
    ),
    "consistency at a cut, 100 panels": asking(
        lambda f: gt.consistency(f, cut=0, counts={"judge": range(1, 101)})
    ),
    "score_error, 4,950 pairs": asking(lambda f: gt.score_error(f, contrasts="pairs")),
    "score_error, mean of 10,000 items": asking(
        lambda f: gt.score_error(f, aggregate="mean"), 10_000
    ),
    "effects of 100 items": asking(lambda f: f.effects("item")),
    "effects of 10,000 items": asking(lambda f: f.effects("item"), 10_000),
    "simulate, a million rows": asking(lambda f: gt.simulate(f, n_items=83_334, seed=0)),
    "save and load": asking(_saved_and_loaded),
    "report, with its three answers": asking(_report),
    "preflight, a million rows": with_table(lambda t: gt.preflight(t, "score", TWO), 83_334),
    "preflight, the same with 10% missing": with_table(
        lambda t: gt.preflight(t, "score", TWO), 92_600, 0.9
    ),
    "agreement, a million rows": with_table(
        lambda t: gt.agreement(t.round(), "score", TWO), 83_334
    ),
    "read, a million rows": reading(gt.read),
    "read and code them": reading(_read_and_code),
    "pandas.read_csv of them": reading(pd.read_csv),
}
BATCHES: dict[str, Work] = {
    "pilot, 10,000 attempts of 100 x 4 x 3": piloting(100, 10_000),
    "the same with 100,000 items": piloting(100_000, 10_000),
    "binary pilot, 1,000 attempts": piloting(100, 1000, "binary"),
    "latent binary pilot, 1,000 attempts": piloting(100, 1000, "binary", scale="latent"),
    "five-grade pilot, 1,000 attempts": piloting(100, 1000, "ordinal"),
    "fit_many, 1,000 groups": groups(1000),
    "fit_many, 1,000 binary groups with gaps": groups(1000, "binary", kept=0.9),
    "fit_many, 100 binary groups": groups(100, "binary"),
    "fit_many, 30 groups with gaps": groups(30, kept=0.9),
    "fit_many, 500 groups with gaps": groups(500, kept=0.9),
    "bootstrap, 1,000 binary": asking(
        lambda f: gt.bootstrap(f, nsim=1000, seed=0), family="binary"
    ),
    "bootstrap, 1,000 parametric": asking(lambda f: gt.bootstrap(f, nsim=1000, seed=0)),
    "bootstrap, 1,000 of items": asking(lambda f: gt.bootstrap(f, nsim=1000, seed=0, kind="items")),
    "Estimator, 100 values of G": estimating(100, False),
    "the same with gradients": estimating(100, True),
    "Estimator, 10,000 items": estimating(10_000, False),
    "10,000 items with gradients": estimating(10_000, True),
}
SECTIONS = {"fits": FITS, "pairs": PAIRS, "answers": ANSWERS, "batches": BATCHES}
