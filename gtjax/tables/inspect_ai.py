"""Logs of Inspect AI: a row for each sample, epoch and scorer."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gtjax.errors import DataError
from gtjax.tables import records
from gtjax.tables.cells import fold
from gtjax.tables.raw import RawTable, cell_text
from gtjax.tables.records import Record

_IDS = ("task", "model", "item", "epoch", "judge")
_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}
_WORDS = {"yes": 1, "true": 1, "no": 0, "false": 0}
_FAILURES = ("grader_failed", "scoring_failed", "excluded")
# Older logs grade a reply that could not be parsed as incorrect, and say so only in words.
_OLD_FAILURE = "Grade not found in model output"


def recognises(document: Any) -> bool:
    return (
        isinstance(document, dict)
        and "status" in document
        and isinstance(document.get("eval"), dict)
        and "task" in document["eval"]
    )


def read_archive(path: Path) -> RawTable:
    """A .eval file, through Inspect's own reader."""
    try:
        from inspect_ai.log import read_eval_log
    except ImportError:
        raise DataError(
            "A .eval log needs Inspect AI. Install it with pip install inspect-ai, or "
            "convert the log with inspect log convert --to json."
        ) from None
    try:
        log = read_eval_log(path, format="eval", exclude_fields={"events", "store", "attachments"})
    except Exception as error:  # The reader passes on whatever its archive and parser raise.
        raise DataError(f"Inspect AI cannot read it ({error}). Copy the log again.") from None
    wanted = {"id", "epoch", "scores", "metadata", "invalidation"}
    return to_table(
        {
            "eval": log.eval.model_dump(include={"task", "model"}),
            "samples": [sample.model_dump(include=wanted) for sample in log.samples or ()],
        }
    )


def to_table(log: Record) -> RawTable:
    """A sample that failed keeps its rows, with no rating in them."""
    samples = log.get("samples") or ()
    verdicts = [dict(_verdicts(sample.get("scores") or {})) for sample in samples]
    judges = dict.fromkeys(judge for own in verdicts for judge in own)
    panels = {scorer for scorer, place in judges if place}
    columns: dict[str, list[Record]] = {}
    for scorer, place in judges:
        given = [
            None if sample.get("invalidation") else own.get((scorer, place))
            for sample, own in zip(samples, verdicts, strict=True)
        ]
        # A panel that failed outright has no votes, and is not a judge beside its own members.
        if place or scorer not in panels or any(map(cell_text, given)):
            columns[f"{scorer}.{place}" if place else scorer] = _ratings(given)
    if not columns:
        raise DataError("It holds no scored samples. Score it first, with inspect score.")
    task, model = log["eval"]["task"], log["eval"]["model"]
    rows = [
        dict(zip(_IDS, (task, model, sample["id"], sample["epoch"], judge), strict=True))
        | records.outcomes(ratings[row], (*_IDS, "metadata"))
        | {"metadata": records.plain(sample.get("metadata"))}
        for row, sample in enumerate(samples)
        for judge, ratings in columns.items()
    ]
    return records.from_log(rows, _IDS)


def _verdicts(scores: Record) -> Iterator[tuple[tuple[str, int], Any]]:
    """Values by scorer and, for a panel of graders, by place in it, counted from one."""
    for scorer, score in scores.items():
        panel, value = (score.get("metadata") or {}).get("panel"), score["value"]
        if isinstance(panel, dict) and "votes" in panel:
            value = panel["votes"]
        elif score.get("reason") in _FAILURES or _OLD_FAILURE in (score.get("explanation") or ""):
            # A list marks its own failures, and its explanation may be that of only one grader.
            value = value if isinstance(value, list) else None
        for place, vote in enumerate(value, 1) if isinstance(value, list) else [(0, value)]:
            yield (scorer, place), vote


def _ratings(values: list[Any]) -> list[Record]:
    """One judge's values by outcome. Text that is not one of Inspect's grades stays as it is."""
    named = [
        value if isinstance(value, dict) else {} if value is None else {"score": value}
        for value in values
    ]
    letters = {v for own in named for v in own.values() if re.fullmatch("[A-Z]", str(v))}
    # Among A, B and C, the C does not mean correct.
    grades = _GRADES if letters <= _GRADES.keys() else {}
    return [
        {name: grades.get(str(v), _WORDS.get(fold(v), v)) for name, v in own.items()}
        for own in named
    ]
