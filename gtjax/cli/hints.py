"""The library's messages name Python's keywords. A hint gives the options that stand for them."""

import re
import sys
from argparse import Namespace

_SAME = (
    *("format", "wide", "sheet", "missing", "facets", "replicates", "family", "levels", "random"),
    *("estimator", "covariance", "residual", "fixed", "universe", "weights", "scale"),
)
_OPTIONS = {name: f"--{name}" for name in _SAME} | {
    "nested": "--nested CHILD=PARENT",
    "id": "--batch-id",
}


def show(text: str, options: Namespace) -> None:
    """Print, to standard error, the options for whatever a message names."""
    names = dict.fromkeys(re.findall(r"\b(\w+)=", text))
    pairs = [f"{n}= is {_OPTIONS[n]}" for n in names if n in _OPTIONS and _OPTIONS[n] not in text]
    if "to_frame()" in text and not getattr(options, "csv", None):
        pairs.append("--json or --csv FILE gives every row")
    if pairs:
        sys.stdout.flush()
        print(f"On the command line, {'; '.join(pairs)}.", file=sys.stderr)
