"""What each command does: options become calls to the library."""

import contextlib
import itertools
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import gtjax as gt
from gtjax.answers.protocol import Protocol
from gtjax.cli import output
from gtjax.declare.design import REPLICATES
from gtjax.declare.family import Family
from gtjax.errors import DesignError, quote
from gtjax.results.fit import Fit


def run(options: Namespace) -> None:
    """Run the parsed command."""
    # The cache only saves time, so a read-only home folder must not stop the command.
    with contextlib.suppress(OSError):
        gt.enable_compile_cache()
    {"demo": _demo, "fit": _fit, "dstudy": _dstudy}[options.command](options)


def _demo(options: Namespace) -> None:
    from gtjax.answers.examples import hate_speech_demo

    ratings, design, label = hate_speech_demo()
    fit = gt.fit(ratings, "score", design)
    grid = {"evaluator": [1, 2, 3, 4], "prompt": [1, 2, 3], "temp": 1, "seed": 1}
    study = gt.dstudy(fit, grid).meeting(0.9, "Phi")
    results = {"data": label, "fit": fit, "reliability": gt.reliability(fit), "dstudy": study}
    output.show(options, results, figure=study)


def _fit(options: Namespace) -> None:
    fit = _accepted_fit(options)
    counts = _counts(options.counts) or None
    reliability = gt.reliability(fit, counts=counts, **_question(options))
    output.show(options, {"fit": fit, "reliability": reliability}, figure=fit)


def _dstudy(options: Namespace) -> None:
    fit, question = _accepted_fit(options), _question(options)
    grid = _counts([*options.counts, *options.grid]) or _default_grid(fit, question)
    study = gt.dstudy(fit, grid, **question)
    if options.target is not None:
        study = study.meeting(options.target, options.coefficient)
    output.show(options, {"dstudy": study}, figure=study, coefficient=options.coefficient)


def _accepted_fit(options: Namespace) -> Fit:
    for flag, example in (("object", "item"), ("outcome", "score")):
        if not getattr(options, flag):
            raise DesignError(f"Name the {flag} column, as in --{flag} {example}.")
    design = gt.Design(
        options.object,
        options.facets or (),
        nested=_merged(options.nested),
        item_interactions=options.item_interactions,
        instrument_interactions=options.instrument_interactions,
        random=options.random,
        replicates=options.replicates,
    )
    fit = gt.fit(
        gt.read(options.file, missing=options.missing or ()),
        options.outcome,
        design,
        family=_families(options),
        estimator=options.estimator,
        covariance=options.covariance,
        residual=options.residual,
        control=gt.Control(max_steps=options.max_steps),
    )
    if not fit.accepted:
        output.show(options, {"diagnostics": fit.diagnostics})
        fit.require_accepted()
    return fit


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
    return {
        outcome: Family(
            name,
            link=options.link if name in ("binary", "ordinal") else None,
            levels=levels.get(outcome),
        )
        for outcome, name in names.items()
    }


def _question(options: Namespace) -> dict[str, Any]:
    """The keywords that every answer shares."""
    return {
        "nested": _merged(options.plan_nested) or None,
        "universe": _single_numbers(options.universe),
        "fixed": options.fixed,
        "object": options.measure,
        "within": options.within,
        "weights": _single_numbers(options.weights),
        "level": options.level,
        "interval": None if options.interval == "none" else options.interval,
    }


def _default_grid(fit: Fit, question: dict[str, Any]) -> dict[str, list[int]]:
    """A few counts of the first two facets that can vary, or else of the replicates."""
    keys = ("universe", "fixed", "object")
    protocol = Protocol.of(fit.layout, **{key: question[key] for key in keys})
    varied = [facet for facet in protocol.facets if facet not in (question["fixed"] or ())]
    varied += [REPLICATES] * fit.layout.replicated
    return {
        name: [count for count in counts if count <= protocol.universe.get(name, count)]
        for name, counts in zip(varied, ([1, 2, 3, 4, 5, 6, 8, 10], [1, 2, 3]), strict=False)
    }


Assignments = Sequence[tuple[str, list[str]]]


def _merged(assignments: Assignments) -> dict[str, list[str]]:
    merged: dict[str, list[str]] = {}
    for name, values in assignments:
        merged.setdefault(name, []).extend(values)
    return merged


def _number(text: str, name: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise DesignError(
            f"{quote(name)} is given {quote(text)}, which is not a number. "
            "Put a space between assignments, as in judge=3 prompt=2."
        ) from None


def _single_numbers(assignments: Assignments) -> dict[str, float] | None:
    merged = _merged(assignments)
    return {name: _number(",".join(values), name) for name, values in merged.items()} or None


def _counts(assignments: Assignments) -> dict[str, Sequence[float]]:
    """Lists of counts, or one range such as 1-10."""
    counts: dict[str, Sequence[float]] = {}
    for name, values in _merged(assignments).items():
        low, _, high = values[0].partition("-")
        if len(values) == 1 and low.isdigit() and high.isdigit():
            counts[name] = range(int(low), int(high) + 1)
        else:
            counts[name] = [_number(value, name) for value in values]
    return counts
