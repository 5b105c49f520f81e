"""Names with fields in them, such as `{judge}_run{run}`: of columns, sheets and files."""

import difflib
import glob
import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from gtjax.errors import DataError, listing, quote
from gtjax.tables import limits
from gtjax.tables.cells import fold

_TOKEN = re.compile(r"(\{[^{}]*\}|\*)")
_JOINERS = re.compile(r"[-_ ]+")

Fields = dict[str, str]


class Pattern:
    """`{name}` takes any text, `{name:a|b}` one of those listed, and `*` skips text."""

    def __init__(self, text: str, within: str = ".") -> None:
        """`within` is the regular expression for one character of a field."""
        self.text, self._within = text, within
        self.parts = _TOKEN.split(text)  # Literal text, with a token at each odd position.
        tokens = [part[1:-1].partition(":") for part in self.parts[1::2] if part != "*"]
        self.listed = {name.strip(): values.split("|") for name, _, values in tokens if values}
        self.names = list(dict.fromkeys(name.strip() for name, _, _ in tokens))
        if "" in self.names or re.search("[{}]", "".join(self.parts[::2])):
            raise DataError(
                f"The pattern {quote(text)} has a brace without a name or a partner. Write each "
                "field as in '{judge}_run{run}'."
            )

    def fields_of(self, names: Iterable[str]) -> dict[str, Fields]:
        """The fields in each name that matches, whatever its letter case."""
        names = list(names)
        shortest, longest = self._split(names, "?"), self._split(names, "")
        self._require_no_misspelling(names, shortest)
        if shortest == longest:
            return shortest
        # In gpt_4o_cot, {judge}_{prompt} could break at either underscore. The other names tell.
        full = [split for split in (shortest, longest) if self._is_crossed(split)]
        if len(full) == 1:
            return full[0]
        name = next(name for name in shortest if shortest[name] != longest[name])
        field = self.names[-1]
        raise DataError(
            f"{quote(self.text)} can split {quote(name)} as {listing(shortest[name].values())} or as "
            f"{listing(longest[name].values())}. List the values of a field in the pattern, as in "
            f"{{{field}:{longest[name][field]}|...}}."
        )

    def nearly_matching(self, names: Iterable[str]) -> dict[str, Fields]:
        """The names that would match if a space, an underscore and a hyphen were all alike."""
        plain = {_JOINERS.sub("_", name): name for name in names}
        loose = Pattern(_JOINERS.sub("_", self.text))._split(list(plain), "?")
        return {plain[name]: fields for name, fields in loose.items()}

    def _require_no_misspelling(self, names: list[str], matched: Mapping[str, Fields]) -> None:
        """With 'lama' listed for 'llama', that judge's ratings would be left out."""
        for field, values in self.listed.items():
            absent = set(map(fold, values)) - {fold(fields[field]) for fields in matched.values()}
            free = Pattern(re.sub(r":[^{}]*}", "}", self.text), self._within)
            others = free._split([name for name in names if name not in matched], "?")
            unlisted = {fold(own[field]) for own in others.values()} - set(map(fold, values))
            for value in sorted(absent):
                if near := difflib.get_close_matches(value, unlisted, n=1, cutoff=0.85):
                    raise DataError(
                        f"{quote(self.text)} lists {field} {quote(value)}, which matches nothing. "
                        f"Did you mean {quote(near[0])}? Correct it, or take it off the list."
                    )

    def _split(self, names: list[str], laziness: str) -> dict[str, Fields]:
        pieces, seen = [], set()
        for position, part in enumerate(self.parts):
            if position % 2 == 0 or part == "*":
                pieces.append(f"{self._within}*{laziness}" if position % 2 else re.escape(part))
                continue
            name, _, values = part[1:-1].partition(":")
            group = f"field{self.names.index(name.strip())}"
            choices = "|".join(re.escape(value.strip()) for value in values.split("|"))
            body = choices or f"{self._within}+{laziness}"
            pieces.append(f"(?P={group})" if group in seen else f"(?P<{group}>{body})")
            seen.add(group)
        expression = re.compile("".join(pieces), re.IGNORECASE)
        return {
            name: dict(zip(self.names, map(str.strip, match.groups()), strict=True))
            for name in names
            if (match := expression.fullmatch(name))
        }

    def _is_crossed(self, split: Mapping[str, Fields]) -> bool:
        levels = [len({fields[name] for fields in split.values()}) for name in self.names]
        return math.prod(levels) == len({tuple(fields.values()) for fields in split.values()})


def files(source: str) -> dict[Path, Fields]:
    """The file that a path names, or those that a pattern matches, with their fields."""
    path = Path(os.path.expanduser(source))
    if not _TOKEN.search(source) or os.path.exists(path):
        return {path: {}}
    pattern = Pattern(path.as_posix(), within="[^/]")
    wildcard = re.sub(r"\*+", "*", "*".join(map(glob.escape, pattern.parts[::2])))
    # From the first field on, letter case is free: a file saved as .CSV must not be left out.
    start = wildcard.rfind("/", 0, wildcard.index("*")) + 1
    wildcard = wildcard[:start] + re.sub(
        "[a-zA-Z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", wildcard[start:]
    )
    found = list(map(Path, itertools.islice(glob.iglob(wildcard), limits.MAX_FILES + 1)))
    if len(found) > limits.MAX_FILES:
        raise DataError(
            f"{quote(source)} matches more than {limits.MAX_FILES:,} files, which is the limit. "
            "Narrow the pattern, or join the files."
        )
    # Excel keeps a lock file, named ~$..., beside each open workbook.
    names = sorted(p.as_posix() for p in found if not (p.is_dir() or p.name.startswith("~$")))
    if not (matched := pattern.fields_of(names)):
        raise DataError(
            f"No file matches {quote(source)}. Check the folder and the suffix; a field stands for "
            "part of one name, and does not reach into subfolders."
        )
    return {Path(name): fields for name, fields in matched.items()}
