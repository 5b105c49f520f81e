"""Every reference fit by lme4, glmmTMB and ordinal, refitted. Exits 1 if any is missed.

python validation/reference.py
"""

import json
import sys

import gtjax as gt
from benchmark import load
from common import DATA, print_row


def compare(entry: dict) -> dict:
    design, best = gt.Design(**entry["design"]), entry.get("optimum", entry)
    family = gt.Family(**entry["family"])
    fit = gt.fit(load(entry), entry["outcome"], design, family=family, estimator=entry["estimator"])
    found, total = fit.components.set_index("source")["variance"], sum(best["variances"].values())
    gap = max(
        abs(found[design.name(design.closure(source.split(":"))) or source] - variance) / total
        for source, variance in best["variances"].items()
    )
    excess = fit.deviance - best["deviance"]
    return {
        "deviance above the reference": f"{excess:+.5f}",
        "largest difference in a variance, as a share of the total": f"{gap:.1e}",
        "agrees": fit.accepted and abs(excess) <= 0.01 and gap < 2e-3,
    }


if __name__ == "__main__":
    rows = []
    for name, entry in json.loads((DATA / "reference.json").read_text()).items():
        rows.append({"fit": name, "program": entry["program"], **compare(entry)})
        print_row(rows[-1], header=len(rows) == 1)
    sys.exit(not all(row["agrees"] for row in rows))
