"""Exports of Label Studio: a row for each annotation and prediction, a column for each question."""

from collections.abc import Iterator
from typing import Any

from gtjax.errors import DataError, quote
from gtjax.tables import records
from gtjax.tables.raw import RawTable
from gtjax.tables.records import Record

_IDS = ("item", "judge", "kind")
_RATINGS = ("choices", "rating", "number", "taxonomy", "pairwise")


def recognises(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    if not (isinstance(first, dict) and isinstance(first.get("data"), dict)):
        return False
    lists = [first[key] for key in ("annotations", "predictions") if key in first]
    return bool(lists) and all(
        isinstance(entries, list) and all("result" in e for e in entries if isinstance(e, dict))
        for entries in lists
    )


def to_table(document: Any) -> RawTable:
    """A task that someone skipped keeps its row, with no rating in it."""
    rows, is_rated = [], False
    seen: dict[tuple[Any, str, Any], Record] = {}
    for task in document if isinstance(document, list) else [document]:
        for judge, kind, entry in _entries(task):
            # Exports that were joined hold some annotations twice.
            key = (task["id"], kind, entry.get("id"))
            if key[2] is not None and seen.get(key) == entry:
                continue
            seen[key] = entry
            answers = {} if entry.get("was_cancelled") else _answers(entry["result"], task["id"])
            is_rated |= bool(answers)
            rows.append(
                dict(zip(_IDS, (task["id"], judge, kind), strict=True))
                | records.outcomes(answers, (*_IDS, "data"))
                | {"data": records.plain(task["data"])}
            )
    if not is_rated:
        raise DataError(
            "It holds no choices, ratings or numbers; regions and free text are not ratings. "
            "Export a project whose tasks were rated as a whole."
        )
    return records.from_log(rows, _IDS)


def _entries(task: Record) -> Iterator[tuple[Any, str, Record]]:
    for entry in task.get("annotations") or ():
        who = entry["completed_by"]
        who = who.get("email") or who["id"] if isinstance(who, dict) else who
        yield who, "ground truth" if entry.get("ground_truth") else "annotation", entry
    for entry in task.get("predictions") or ():
        if isinstance(entry, dict):  # Some exports list only the ids of predictions.
            yield entry.get("model_version") or "model", "prediction", entry


def _answers(results: Any, task: Any) -> dict[str, Any]:
    answers = {}
    for result in results or ():
        if (kind := result["type"]) not in _RATINGS:
            continue
        if (question := result["from_name"]) in answers:
            raise DataError(
                f"An annotation of task {quote(task)} answers {quote(question)} more than once, as "
                "it does for regions. Make each region a task of its own."
            )
        value = result["value"]["selected" if kind == "pairwise" else kind]
        if isinstance(value, list):
            choices = (" / ".join(c) if isinstance(c, list) else str(c) for c in value)
            value = " + ".join(sorted(choices))
        answers[question] = value
    return answers
