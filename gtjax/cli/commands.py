"""What each command does, but for `read`, which needs no JAX."""

import contextlib
from argparse import Namespace
from dataclasses import replace
from typing import Any

import gtjax as gt
from gtjax.answers.protocol import Protocol
from gtjax.cli import arguments, output
from gtjax.declare.design import REPLICATES
from gtjax.errors import DataError, DesignError
from gtjax.results.fit import Fit
from gtjax.sharing import storage


def run(options: Namespace) -> None:
    """Run the parsed command."""
    output.require_free(options)
    # The cache only saves time, so a read-only home folder must not stop the command.
    with contextlib.suppress(OSError):
        gt.enable_compile_cache()
    commands = {
        "demo": _demo,
        "check": _check,
        "fit": _fit,
        "dstudy": _dstudy,
        "plan": _plan,
        "pilot": _pilot,
    }
    commands[options.command](options)


def _demo(options: Namespace) -> None:
    from gtjax.answers.examples import hate_speech_demo

    ratings, design, label = hate_speech_demo()
    fit = gt.fit(ratings, "score", design)
    grid = {"evaluator": [1, 2, 3, 4], "prompt": [1, 2, 3], "temp": 1, "seed": 1}
    study = gt.dstudy(fit, grid).meeting(0.9, "Phi")
    results = {"data": label, "fit": fit, "reliability": gt.reliability(fit), "dstudy": study}
    # A report or a saved fit must also say where its ratings came from.
    credited = replace(fit, general_notes=(label, *fit.general_notes))
    output.show(options, results, credited, figure=study)


def _check(options: Namespace) -> None:
    if storage.is_saved_fit(options.file):
        fit, _ = _accepted_fit(options)
        output.show(options, {"diagnostics": fit.diagnostics}, figure=fit)
        return
    audit = gt.preflight(**arguments.study(options))
    output.show(options, {"checks": audit}, figure=audit if audit.panel else None)
    if not audit.feasible:
        raise DataError("These ratings cannot be fitted as declared. The audit says why.")


def _fit(options: Namespace) -> None:
    fit, study = _accepted_fit(options)
    question = _question(options, fit)
    question["counts"] = arguments.counts_of(options.counts) or None
    results: dict[str, Any] = {"fit": fit, "reliability": gt.reliability(fit, **question)}
    if options.agreement:
        fit.ratings()
        results["agreement"] = gt.agreement(
            study["data"], fit.outcomes, fit.design, family=study["family"]
        )
    if options.error:
        kind = "aggregate" if options.error == "mean" else "contrasts"
        results["score_error"] = gt.score_error(fit, **{kind: options.error}, **question)
    if options.effects:
        results["effects"] = fit.effects(options.effects)
    output.show(options, results, fit, figure=fit)


def _dstudy(options: Namespace) -> None:
    fit, _ = _accepted_fit(options)
    question, grid = _question(options, fit), _grid(options, fit)
    if options.cut is not None and options.coefficient in ("G", "Phi"):
        raise DesignError(
            "--cut is a pass mark for --coefficient consistency. Leave one of them out."
        )
    if options.coefficient == "consistency" or options.cut is not None:
        study: Any = gt.consistency(fit, cut=options.cut, counts=grid, **question)
        style = {}
    else:
        study, style = gt.dstudy(fit, grid, **question), arguments.given(options, "coefficient")
    if options.target is not None:
        study = study.meeting(options.target, **style)
    output.show(options, {"dstudy": study}, fit, figure=study, **style)


def _plan(options: Namespace) -> None:
    fit, _ = _accepted_fit(options)
    names = (
        "cost",
        "target",
        "study_items",
        "coefficient",
        "cut",
        "screening",
        "currency",
        "cost_date",
    )
    budget = options.budget
    plan = gt.plan(
        fit,
        _grid(options, fit),
        constraints=None if budget is None else lambda c: {"budget": c["total_cost"] <= budget},
        **arguments.given(options, *names),
        **_question(options, fit),
    )
    output.show(options, {"plan": plan}, fit, figure=plan)


def _pilot(options: Namespace) -> None:
    fit, _ = _accepted_fit(options)
    grid = arguments.counts_of(options.grid)
    pilot = gt.pilot(
        fit,
        {"n_items": grid.pop("items", [30, 60, 120, 240]), **grid},
        target_counts=arguments.counts_of(options.counts) or None,
        **arguments.given(options, "nsim", "seed", "coefficient", "cut", "width_target"),
        **_question(options, fit),
    )
    output.show(options, {"pilot": pilot}, fit, figure=pilot)


def _accepted_fit(options: Namespace) -> tuple[Fit, dict[str, Any]]:
    """The fit, and the arguments that it came from unless it was a saved one."""
    study: dict[str, Any] = {}
    if storage.is_saved_fit(options.file):
        arguments.require_no_model(options)
        fit = storage.load(options.file)
    else:
        fit = gt.fit(**(study := arguments.study(options)))
    if not fit.accepted:
        output.show(Namespace(json=options.json), {"diagnostics": fit.diagnostics})
        fit.require_accepted()
    return fit, study


def _question(options: Namespace, fit: Fit) -> dict[str, Any]:
    """With a saved fit, --outcome picks among its outcomes."""
    picks = options.outcome and tuple(options.outcome) != fit.outcomes
    return arguments.question(options) | {"outcome": options.outcome if picks else None}


def _grid(options: Namespace, fit: Fit) -> dict[str, Any]:
    """As given, or else a few counts of the first two facets that can vary, or of the replicates."""
    if grid := arguments.counts_of([*options.counts, *options.grid]):
        return grid
    question = arguments.question(options)
    keys = ("universe", "fixed", "object")
    protocol = Protocol.of(fit.layout, **{key: question[key] for key in keys})
    varied = [facet for facet in protocol.facets if facet not in (question["fixed"] or ())]
    varied += [REPLICATES] * fit.layout.replicated
    return {
        name: [count for count in counts if count <= protocol.universe.get(name, count)]
        for name, counts in zip(varied, ([1, 2, 3, 4, 5, 6, 8, 10], [1, 2, 3]), strict=False)
    }
