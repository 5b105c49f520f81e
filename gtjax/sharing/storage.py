"""`Fit.save` and `gt.load`: a versioned JSON document. docs/sharing.md describes the format."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import gtjax
from gtjax.errors import DataError
from gtjax.results.fit import Fit
from gtjax.sharing import files, schema
from gtjax.sharing.files import PathLike

FORMAT = 1
_MARK = "gtjax_format"


def save(fit: Fit, path: PathLike) -> None:
    """See `Fit.save`."""
    content = schema.encode(fit)
    document = {_MARK: FORMAT, "written_by": gtjax.__version__, "sha256": _digest(content)}
    files.write(path, json.dumps(document | {"fit": content}, allow_nan=False) + "\n")


def load(path: PathLike) -> Fit:
    """Open a fit that `Fit.save` wrote. It gives the same coefficients and intervals.

    The file holds no ratings, so `effects`, `probabilities`, named contrasts and the bootstrap of
    objects need a new fit.
    """
    name = repr(os.fspath(path))
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise DataError(f"Cannot open {name}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{name} is damaged, or is not a saved fit: it is not JSON ({error}). Save the fit "
            "again or, if it holds ratings, open it with gt.read."
        ) from None
    if not (isinstance(document, dict) and isinstance(document.get(_MARK), int)):
        raise DataError(f"{name} is not a saved fit. If it holds ratings, open it with gt.read.")
    if document[_MARK] > FORMAT:
        raise DataError(
            f"{name} has format version {document[_MARK]}, from a newer gtjax; this one reads up to "
            f"{FORMAT}. Upgrade gtjax."
        )
    damaged = DataError(
        f"{name} is damaged: it has changed since it was saved, by an edit or by a tool that "
        "rewrites numbers. Use the original file, or save the fit again."
    )
    if document[_MARK] < 1 or document.get("sha256") != _digest(document.get("fit")):
        raise damaged
    try:
        return schema.decode(document["fit"])
    except (LookupError, TypeError, ValueError, AttributeError):
        raise damaged from None


def is_saved_fit(path: PathLike) -> bool:
    """Whether a file opens as `save` writes it."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as stream:
        return f'"{_MARK}"'.encode() in stream.read(64)


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
