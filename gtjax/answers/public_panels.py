"""The public panels: fetched once, checked, and coded."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gtjax.declare.family import Family
from gtjax.errors import DataError, listing, quote
from gtjax.tables import cells, frames
from gtjax.tables.read import read
from gtjax_data import panels


def load(
    chosen: panels.OutcomeSet, native: bool, directory: str | os.PathLike[str] | None
) -> tuple[pd.DataFrame, Family]:
    """One outcome set's table and family: in its own labels, or as Gaussian scores."""
    path = _downloaded(chosen.file) if directory is None else Path(directory, chosen.file)
    table = read(path)
    try:
        ids = frames.select(table, list(panels.IDS.values()))
        data = pd.DataFrame(dict(zip(panels.IDS, ids.values(), strict=True)))
        for outcome, names in chosen.outcomes.items():
            columns = frames.select(table, names)
            data[outcome] = np.max([_scores(n, columns[n], chosen) for n in names], axis=0)
    except DataError as error:
        raise DataError(f"{str(path)!r} is not the published file. {error}") from None
    if not native or chosen.family == "gaussian":
        return data, Family("gaussian")
    if chosen.family == "binary":
        return data, Family("binary", levels=(0, 1))
    levels, ordered = list(chosen.scores), chosen.family == "ordinal"
    for outcome in chosen.outcomes:
        data[outcome] = pd.Categorical.from_codes(data[outcome] - 1, levels, ordered)
    return data, Family(chosen.family, levels=levels, reference=None if ordered else levels[0])


def _downloaded(name: str) -> Path:
    import platformdirs
    import pooch

    file = panels.FILES[name]
    cache = Path(os.environ.get("GTJAX_CACHE_DIR") or platformdirs.user_cache_dir("gtjax"))
    try:
        # Compiled kernels share this folder, so it must be private whoever makes it.
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Path(pooch.retrieve(file.url, f"md5:{file.md5}", name, cache / "examples"))
    except OSError as error:
        problem = f"Cannot download {name} into {str(cache)!r} ({type(error).__name__})."
    except ValueError:
        problem = f"The download of {name} does not have the published checksum, and was deleted."
    raise DataError(
        f"{problem} Try again, or save {file.url} under that name and pass its folder as "
        "directory=. The simulated examples need no network."
    )


def _scores(name: str, column: pd.Series, chosen: panels.OutcomeSet) -> np.ndarray:
    codes, labels = pd.factorize(column, use_na_sentinel=False)
    keys: list[Any] = [
        str(label).strip().upper() if np.isnan(number) else number
        for label, number in zip(labels, cells.as_numbers(labels), strict=True)
    ]
    if stray := [
        label for label, key in zip(labels, keys, strict=True) if key not in chosen.scores
    ]:
        raise DataError(
            f"{quote(name)} holds {listing(stray)}, where only {listing(chosen.scores)} belong. "
            "Download it again."
        )
    return np.array([chosen.scores[key] for key in keys])[codes]
