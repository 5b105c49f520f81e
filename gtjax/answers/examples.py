"""Example ratings: public panels of LLM judges, and simulated ones that need no network."""

import math
import os
from dataclasses import dataclass
from typing import overload

import numpy as np
import pandas as pd

from gtjax.answers import public_panels
from gtjax.declare.design import Design
from gtjax.declare.family import Family
from gtjax.errors import DesignError, listing, plural, quote, require_choice
from gtjax.tables.cells import fold
from gtjax.views.table import Result, Table
from gtjax_data import hate_speech, panels

Directory = str | os.PathLike[str] | None

_TEN_SOURCES = Design(
    "item",
    ["evaluator", "prompt", "temp", "seed"],
    nested={"temp": ["evaluator", "prompt"], "seed": "temp"},
)

_SIMULATED = {
    "simulated_gaussian": (Family("gaussian"), "simulated scores around 5"),
    "simulated_ordinal": (Family("ordinal", levels=range(1, 6)), "simulated grades from 1 to 5"),
    "simulated_binary": (Family("binary", levels=(0, 1)), "simulated verdicts, 0 or 1"),
}
_SIMULATED_CREDIT = "Simulated by gtjax; no person or model rated anything"
_SIMULATED_COUNTS = {"item": 120, "judge": 5, "prompt": 3}
_SIMULATED_VARIANCES = {
    "item": 2.0,
    "judge": 0.2,
    "prompt": 0.1,
    "item:judge": 0.5,
    "item:prompt": 0.2,
    "judge:prompt": 0.1,
    "item:judge:prompt": 1.0,
}
_THRESHOLDS = {"ordinal": (-2.4, -0.8, 0.8, 2.4), "binary": (0.0,)}


@dataclass(frozen=True, eq=False, repr=False)
class Example(Result):
    """Ratings with all that a fit needs: `gt.fit(x.data, x.outcomes, x.design, family=x.family)`."""

    name: str
    coding: str
    data: pd.DataFrame
    outcomes: list[str]
    design: Design
    family: Family
    description: str
    credit: str
    licence: str
    simulated: bool

    def to_frame(self) -> pd.DataFrame:
        """A copy of the ratings."""
        return self.data.copy()

    def _tables(self) -> list[Table]:
        shape = " x ".join(plural(self.data[c].nunique(), c) for c in self.design.columns)
        title = f"{self.name}: {self.description}\n{shape}, {self.family.name}"
        columns = {name: list(map(str, self.data[name].head())) for name in self.data}
        credit = f"{self.credit}. Licence: {self.licence}."
        return [Table(title, columns, [credit], max_rows=5, total_rows=len(self.data))]


@overload
def example(
    name: None = None, *, coding: str = ..., directory: Directory = ...
) -> pd.DataFrame: ...
@overload
def example(name: str, *, coding: str = ..., directory: Directory = ...) -> Example: ...
def example(
    name: str | None = None, *, coding: str = "native", directory: Directory = None
) -> Example | pd.DataFrame:
    """Example ratings with their outcomes, design and family; without a name, the catalogue.

    Parameters
    ----------
    name
        A name from the catalogue. Those that begin with ``simulated`` work offline; the public
        panels are downloaded once, and checked against their published checksums.
    coding
        ``"native"`` keeps labels as labels. ``"manuscript"`` gives the Gaussian scores that the
        panels' author analysed.
    directory
        A folder that holds the published CSV files, to read in place of a download.

    Examples
    --------
    >>> ratings = example("simulated_ordinal")
    >>> ratings.data.shape, ratings.outcomes, ratings.family.name
    ((1800, 4), ['score'], 'ordinal')
    """
    require_choice(coding, ("native", "manuscript"), "coding")
    catalogue = _catalogue()
    if name is None:
        return catalogue
    entries = {entry["name"]: entry for entry in catalogue.to_dict("records")}
    name = next((known for known in entries if fold(known) == fold(name)), name)
    require_choice(name, entries, "example")
    entry = entries[name]
    if coding not in entry["codings"]:
        raise DesignError(
            f"{quote(name)} has no {coding} coding, only {listing(entry['codings'])}. "
            "Leave coding out."
        )
    if name in _SIMULATED:
        family, design = _SIMULATED[name][0], Design("item", ["judge", "prompt"])
        data = _simulated(family)
    else:
        data, family = public_panels.load(panels.SETS[name], coding == "native", directory)
        design = _TEN_SOURCES
    about = {key: entry[key] for key in ("description", "credit", "licence", "simulated")}
    return Example(name, coding, data, list(entry["outcomes"]), design, family, **about)


def _catalogue() -> pd.DataFrame:
    public = [
        (
            *(name, own.family, tuple(own.outcomes)),
            ("native",) if own.family == "categorical" else ("native", "manuscript"),
            *(False, own.description, panels.LICENCE),
            f"Labels by four LLMs, from {panels.CREDIT}; texts from {panels.FILES[own.file].corpus}",
        )
        for name, own in panels.SETS.items()
    ]
    simulated = [
        (name, family.name, ("score",), ("native",), True, description, "MIT", _SIMULATED_CREDIT)
        for name, (family, description) in _SIMULATED.items()
    ]
    names = "name family outcomes codings simulated description licence credit"
    return pd.DataFrame([*public, *simulated], columns=names.split())


def _simulated(family: Family) -> pd.DataFrame:
    """One draw of latent scores, which the ordinal and binary examples cut at thresholds."""
    counts, random = _SIMULATED_COUNTS, np.random.default_rng(0)
    latent = np.zeros(tuple(counts.values()))
    for source, variance in _SIMULATED_VARIANCES.items():
        shape = [count if axis in source.split(":") else 1 for axis, count in counts.items()]
        latent += random.normal(0, math.sqrt(variance), shape)
    scores = (5 + latent).round(2)
    if family.levels is not None:
        scores = np.take(family.levels, np.searchsorted(_THRESHOLDS[family.name], latent))
    labels = [range(1, counts["item"] + 1)] + [
        [f"{facet}_{number + 1}" for number in range(counts[facet])]
        for facet in ("judge", "prompt")
    ]
    index = pd.MultiIndex.from_product(labels, names=[*counts])
    return pd.DataFrame({"score": scores.ravel()}, index).reset_index()


def hate_speech_demo() -> tuple[pd.DataFrame, Design, str]:
    """Simulated ratings with the published mean squares, their design, and a label saying so."""
    levels, random = hate_speech.LEVELS, np.random.default_rng(0)
    scores = np.full(tuple(levels.values()), 2.0)
    for effect, mean_square in hate_speech.MEAN_SQUARES.items():
        members = effect.split(":")
        noise = random.standard_normal([n if axis in members else 1 for axis, n in levels.items()])
        # Centred along each of its axes, the noise lies wholly in this effect's stratum.
        for position, axis in enumerate(levels):
            if axis in members:
                noise -= noise.mean(axis=position, keepdims=True)
        df = math.prod(levels[axis] - 1 for axis in members)
        scores += noise * math.sqrt(df * mean_square / (np.mean(noise**2) * scores.size))
    index = pd.MultiIndex.from_product([range(1, n + 1) for n in levels.values()], names=[*levels])
    label = (
        "These ratings are simulated. They are rescaled to the published mean squares of a real "
        f"hate-speech panel ({hate_speech.CREDIT}), so the results below are that panel's."
    )
    return pd.DataFrame({"score": scores.ravel()}, index).reset_index(), _TEN_SOURCES, label
