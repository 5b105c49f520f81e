"""Results of promptfoo: a row for each assertion on each output."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from gtjax.errors import DataError
from gtjax.tables import records
from gtjax.tables.raw import RawTable
from gtjax.tables.records import Record

_IDS = ("item", "prompt", "provider", "run", "assertion", "judge")
_PROVIDER_ERROR = 2
_MODEL_GRADED = (
    *("rubric", "model-graded", "factuality", "g-eval", "answer-relevance", "context-"),
    *("conversation-relevance", "goal-success", "select-best", "similar", "classifier"),
)
# Not every failure of a grader is flagged; the rest show only in how their reason begins.
_GRADER_FAILURES = (
    *("Could not extract JSON", "Could not perform remote grading", "Error parsing output"),
    *("API error", "API call error", "Invalid select-best verdict", "Invalid similarity score"),
    *("Embedding not found", "Unknown error fetching"),
)


def recognises(document: Any) -> bool:
    results = document.get("results") if isinstance(document, dict) else None
    return isinstance(results, dict) and (
        "evalId" in document or {"results", "stats"} <= results.keys()
    )


def to_table(document: Record) -> RawTable:
    """An output that failed keeps its rows, with no rating in them."""
    results = sorted(document["results"]["results"], key=lambda r: (r["testIdx"], r["promptIdx"]))
    defaults = (document.get("config") or {}).get("defaultTest")
    defaults = defaults if isinstance(defaults, dict) else {}
    rows: list[Record] = []
    runs: Counter[tuple[str, int]] = Counter()
    for result, item in zip(results, _items(results), strict=True):
        runs[item, result["promptIdx"]] += 1
        output = (
            item,
            result["prompt"].get("label") or result["promptIdx"],
            _name(result["provider"]),
            runs[item, result["promptIdx"]],
        )
        seen: Counter[tuple[str, str]] = Counter()
        for verdict in _verdicts(result):
            assertion = verdict.get("assertion") or {"type": "custom"}
            name = assertion.get("metric") or assertion["type"]
            judge = _judge(assertion, result.get("testCase") or {}, defaults)
            seen[name, judge] += 1
            name = name if seen[name, judge] == 1 else f"{name} {seen[name, judge]}"
            rated = {} if _has_failed(verdict, assertion) else verdict
            rows.append(
                dict(zip(_IDS, (*output, name, judge), strict=True))
                | {"score": rated.get("score"), "pass": rated.get("pass")}
                | {"vars": records.plain(_variables(result))}
            )
    if not rows:
        raise DataError("It holds no graded outputs. Give the tests assertions, and run it again.")
    return records.from_log(rows, _IDS)


def _variables(result: Record) -> Record:
    return {k: v for k, v in (result.get("vars") or {}).items() if not k.startswith("__")}


def _items(results: Sequence[Record]) -> list[str]:
    """A name for each test that its repeats share, and that another file would give it too."""
    variables = list(map(_variables, results))
    descriptions = [(result.get("testCase") or {}).get("description") for result in results]
    whole = [
        json.dumps([text, own] if text else own, sort_keys=True, ensure_ascii=False)
        for text, own in zip(descriptions, variables, strict=True)
    ]
    if "{}" in whole:
        raise DataError(
            "A test has neither vars nor a description, so its repeats cannot be found. Give each "
            "test an id among its vars, and do not strip them from the output."
        )
    only = [next(iter(own.values())) if len(own) == 1 else None for own in variables]
    for names in ([own.get("id") for own in variables], descriptions, only):
        if None not in names and len(set(map(str, names))) == len(set(whole)):
            return list(map(str, names))
    return whole


def _verdicts(result: Record) -> Iterator[Record]:
    grading = result.get("gradingResult")
    if grading and result.get("failureReason") != _PROVIDER_ERROR:
        return _leaves(grading.get("componentResults") or ())
    planned = (result.get("testCase") or {}).get("assert") or ()
    return ({"assertion": own} for entry in planned for own in entry.get("assert") or [entry])


def _leaves(components: Sequence[Record]) -> Iterator[Record]:
    """The members of a set, once: promptfoo lists them inside it, and again after it."""

    def gist(verdicts: Sequence[Record]) -> list[Any]:
        return [(verdict.get("score"), verdict.get("reason")) for verdict in verdicts]

    for place, component in enumerate(components, 1):
        if not (members := component.get("componentResults")):
            yield component
        elif gist(components[place : place + len(members)]) != gist(members):
            yield from _leaves(members)


def _is_model_graded(assertion: Record) -> bool:
    return any(part in assertion["type"] for part in _MODEL_GRADED)


def _has_failed(verdict: Record, assertion: Record) -> bool:
    if (verdict.get("metadata") or {}).get("graderError"):
        return True
    reason = str(verdict.get("reason"))
    return (
        _is_model_graded(assertion)
        and not verdict.get("score")
        and (reason == "No output" or reason.startswith(_GRADER_FAILURES))
    )


def _judge(assertion: Record, test: Record, defaults: Record) -> str:
    """The grading model or, where a rule or a person graded, the type of the assertion."""
    if not _is_model_graded(assertion):
        return assertion["type"]
    places = (assertion, test.get("options"), defaults.get("options"), defaults)
    return next((_name(p["provider"]) for p in places if p and p.get("provider")), "default")


def _name(provider: Any) -> str:
    if not isinstance(provider, dict):
        return str(provider)
    inner = provider.get("text") or provider.get("embedding") or provider.get("modelName")
    return provider.get("label") or provider.get("id") or _name(inner or "default")
