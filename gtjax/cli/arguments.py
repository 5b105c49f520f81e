"""Parsed options become the library's arguments."""

import itertools
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import pandas as pd

from gtjax.declare.batch import Batch
from gtjax.declare.control import Control
from gtjax.declare.design import Design
from gtjax.declare.family import Family
from gtjax.errors import DesignError, listing, quote
from gtjax.tables.read import read

Assignments = Sequence[tuple[str, list[str]]]

_FILE = ("format", "wide", "sheet", "missing")
_DESIGN = ("item_interactions", "instrument_interactions", "random", "replicates")
_BATCH = ("batch_size", "batch_id", "batch_order", "batch_by", "batch_neighbor")
_MODEL = ("estimator", "covariance", "residual")
_OTHERS = ("object", "facets", "nested", "family", "levels", "link", "range", "max_steps")
_MOST_COUNTS = 1_000_000
_SPACED = "Give numbers, with a space between assignments, as in judge=3 prompt=2."


def given(options: Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that were set."""
    return {
        name: value for name in names if (value := getattr(options, name, None)) not in (None, [])
    }


def ratings(options: Namespace) -> pd.DataFrame:
    return read(options.file, **given(options, *_FILE))


def study(options: Namespace) -> dict[str, Any]:
    """The arguments of `fit` and `preflight`."""
    data = ratings(options)
    for flag, example in (("object", "item"), ("outcome", "score")):
        if not getattr(options, flag):
            raise DesignError(
                f"Name the {flag} column, as in --{flag} {example}. The columns are {listing(data, 20)}."
            )
    calls = {name.removeprefix("batch_"): value for name, value in given(options, *_BATCH).items()}
    design = Design(
        options.object,
        options.facets or (),
        nested=_merged(options.nested),
        batch=Batch(**calls) if calls else None,
        **given(options, *_DESIGN),
    )
    return {
        "outcomes": options.outcome,
        "design": design,
        "family": _families(options),
        "control": Control(**given(options, "max_steps")),
        **given(options, *_MODEL),
        "data": data,
    }


def require_no_model(options: Namespace) -> None:
    """A saved fit has its own, so these options would be ignored."""
    if names := given(options, *_FILE, *_DESIGN, *_BATCH, *_MODEL, *_OTHERS):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in names)
        raise DesignError(
            f"A saved fit already has its ratings' design and model. Leave out {flags}."
        )


def _families(options: Namespace) -> dict[str, Family]:
    """A family for each outcome, from one name, a name for each, or outcome=name."""
    outcomes, given = options.outcome, options.family or ["gaussian"]
    names = dict.fromkeys(outcomes, "gaussian")
    if all("=" in entry for entry in given):
        names |= dict(entry.split("=", 1) for entry in given)
    elif len(given) in (1, len(outcomes)):
        names = dict(zip(outcomes, itertools.cycle(given)))
    else:
        raise DesignError(
            f"Give --family one name, or one for each of the {len(outcomes)} outcomes."
        )
    levels: dict[str, tuple[str, ...]] = {}
    for entry in options.levels:
        owner, _, labels = entry.partition("=")
        owners = [owner] if owner in outcomes else [o for o in outcomes if names[o] != "gaussian"]
        if not owners:
            raise DesignError("--levels lists labels. Add --family binary, ordinal or categorical.")
        labels = labels if owner in outcomes else entry
        levels |= dict.fromkeys(owners, tuple(label.strip() for label in labels.split(",")))
    limits = options.range and [
        _number(v, "--range", "Write it as --range 1,5.") for v in options.range
    ]
    if options.link and not {"binary", "ordinal"} & set(names.values()):
        raise DesignError("--link is for labels. Add --family binary or ordinal.")
    if limits and "gaussian" not in names.values():
        raise DesignError("--range is for scores. List the labels with --levels.")
    return {
        outcome: Family(
            name,
            link=options.link if name in ("binary", "ordinal") else None,
            levels=levels.get(outcome),
            range=limits if name == "gaussian" else None,
        )
        for outcome, name in names.items()
    }


def question(options: Namespace) -> dict[str, Any]:
    """The keywords that every answer shares."""
    return {
        "nested": _merged(options.plan_nested) or None,
        "universe": _single_numbers(options.universe),
        "fixed": options.fixed,
        "object": options.measure,
        "within": options.within,
        "weights": _single_numbers(options.weights),
        **given(options, "scale"),
        "level": options.level,
        "interval": None if options.interval == "none" else options.interval,
    }


def _merged(assignments: Assignments) -> dict[str, list[str]]:
    merged: dict[str, list[str]] = {}
    for name, values in assignments:
        merged.setdefault(name, []).extend(values)
    return merged


def _number(text: str, name: str, step: str = _SPACED) -> float:
    try:
        return float(text)
    except ValueError:
        raise DesignError(
            f"{quote(name)} is given {quote(text)}, which is not a number. {step}"
        ) from None


def _single_numbers(assignments: Assignments) -> dict[str, float] | None:
    merged = _merged(assignments)
    return {name: _number(",".join(values), name) for name, values in merged.items()} or None


def counts_of(assignments: Assignments) -> dict[str, Any]:
    """Lists of counts and of ranges, such as 1-4,6,10."""
    counts: dict[str, Sequence[float]] = {}
    for name, values in _merged(assignments).items():
        parts = [_counts(value, name) for value in values]
        if any(part[_MOST_COUNTS:] for part in parts):
            raise DesignError(f"{quote(name)} is given over {_MOST_COUNTS:,} counts. Give fewer.")
        counts[name] = list(itertools.chain(*parts))
    return counts


def _counts(text: str, name: str) -> Sequence[float]:
    low, _, high = text.partition("-")
    if not (low.isdecimal() and high.isdecimal()):
        return [_number(text, name)]
    return range(min(int(low), int(high)), max(int(low), int(high)) + 1)
