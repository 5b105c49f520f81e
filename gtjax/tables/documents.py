"""JSON and JSON Lines: which tool wrote a document, or where its table lies."""

import json
import re
from collections.abc import Sequence
from typing import Any

from gtjax.errors import DataError, listing, quote
from gtjax.tables import inspect_ai, label_studio, limits, promptfoo, records
from gtjax.tables.raw import RawTable
from gtjax.tables.records import Record

TOOLS = {"inspect": inspect_ai, "promptfoo": promptfoo, "labelstudio": label_studio}

_GAP = re.compile(r"\s*")


def read(text: str, tool: str | None) -> RawTable:
    """The table in one JSON document, or in one record after another."""
    document = _parse(text)
    if isinstance(document, dict) and "gtjax_format" in document:
        raise DataError("It is a saved fit, not ratings. Open it with gt.load.")
    for name, module in TOOLS.items():
        if tool in (None, name) and module.recognises(document):
            try:
                return module.to_table(document)
            except (AttributeError, LookupError, TypeError) as error:
                raise DataError(
                    f"It looks like format {name!r}, but is incomplete ({error!r}). Export it again "
                    "or, to take its fields as they are, pass format='json'."
                ) from None
    if tool in TOOLS:
        raise DataError(f"It does not have the structure of format {tool!r}. Leave format out.")
    return records.to_table(_records(document))


def _parse(text: str) -> Any:
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)
    values, end = [], 0
    try:
        while (gap := _GAP.match(text, end)) and gap.end() < len(text):
            value, end = decoder.raw_decode(text, gap.end())
            values.append(value)
    except json.JSONDecodeError as error:
        raise DataError(
            f"It is not valid JSON at line {error.lineno:,}, column {error.colno:,}: {error.msg}. "
            "Correct that line, or remove it if it was cut short."
        ) from None
    except RecursionError:
        raise limits.too_deep() from None
    return values[0] if len(values) == 1 else values


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The json module would keep the last value of a repeated key, and say nothing."""
    found = dict(pairs)
    if len(found) < len(pairs) and (lost := [k for k, value in pairs if found[k] != value]):
        raise DataError(f"An object has two values for the key {quote(lost[0])}. Keep one.")
    return found


def _records(document: Any) -> Sequence[Record]:
    if isinstance(document, list):
        for number, record in enumerate(document, 1):
            if not isinstance(record, dict):
                raise DataError(
                    f"Record {number:,} is {quote(record)}, not an object. Write each rating as "
                    'an object, such as {"item": 1, "judge": "a", "score": 4}.'
                )
        return document
    if not isinstance(document, dict):
        return _records([document])
    values = list(document.values())
    if {"columns", "data"} <= document.keys() <= {"columns", "data", "index"}:
        return _from_split(document)
    tables = [key for key, value in document.items() if _is_table(value)]
    if len(tables) == 1:
        # Plain values beside the records, such as the judge's name, hold for them all.
        shared = {k: v for k, v in document.items() if not isinstance(v, list | dict)}
        return [shared | dict(record) for record in _records(document[tables[0]])]
    if tables and len(tables) == len(values):
        return [_keyed(key, record) for key in tables for record in _records(document[key])]
    if tables:
        raise DataError(f"It holds several tables: {listing(tables)}. Save each in its own file.")
    if values and all(isinstance(value, list) for value in values):
        return _zipped(list(document), values)
    if values and all(isinstance(value, dict) for value in values):
        return _from_mapping(document)
    return [document]


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(record, dict) for record in value)


def _keyed(key: Any, record: Record) -> Record:
    if "key" in record:
        raise DataError("Its records are listed by key, and have a field 'key'. Rename the field.")
    return {"key": key, **record}


def _zipped(names: Sequence[str], columns: Sequence[Sequence[Any]]) -> list[Record]:
    if len(set(map(len, columns))) > 1:
        raise DataError(
            f"Its lists {listing(names)} differ in length. Put null for a missing rating."
        )
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _from_split(document: Record) -> list[Record]:
    """The form that pandas calls "split"."""
    try:
        rows = [
            _without_repeats(list(zip(document["columns"], row, strict=True)))
            for row in document["data"]
        ]
        keys = document.get("index")
        return [*rows] if keys is None else [_keyed(*pair) for pair in zip(keys, rows, strict=True)]
    except DataError:
        raise
    except (TypeError, ValueError):
        raise DataError(
            "Its data do not match its columns. Save it as a list of objects."
        ) from None


def _from_mapping(document: Record) -> list[Record]:
    """A row for each outer key or, where the inner keys are row numbers, for each of those."""
    inner = list(dict.fromkeys(key for value in document.values() for key in value))
    if all(key.isdigit() for key in inner):
        limits.require_size(len(inner), len(document))
        return [_keyed(key, {n: c.get(key) for n, c in document.items()}) for key in inner]
    return [_keyed(key, record) for key, record in document.items()]
