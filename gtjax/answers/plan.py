"""`gt.plan`: the cheapest panel that is reliable enough."""

import datetime
import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gtjax.answers import coefficient_tables as tables
from gtjax.answers import costs, scores
from gtjax.answers.coefficient_tables import TIE, Reliability
from gtjax.answers.consistency import consistency
from gtjax.answers.reliability import reliability
from gtjax.errors import DesignError, plural, proportion, quote, require_choice, whole_number
from gtjax.results.study import Study, require_study
from gtjax.views import plots, table
from gtjax.views.table import Result, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ERRORS = ["relative_error", "absolute_error"]
_SHOWN = 15


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Result):
    """Every candidate with its cost and coefficient. `record` holds the prices and the question."""

    study: Study
    record: Mapping[str, Any]
    _answer: Reliability
    _frame: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """A row for each candidate, in the order given. Each `_change` is against the baseline."""
        return self._frame.copy()

    @property
    def contributions(self) -> pd.DataFrame:
        """Each source's part in each candidate's errors, and how far below the baseline's it is."""
        frame, candidates = self._answer.contributions, len(self._frame)
        frame.insert(0, "candidate", np.repeat(range(candidates), len(frame) // candidates))
        for name in _ERRORS:
            parts = frame[name].to_numpy().reshape(candidates, -1)
            frame[f"{name}_reduction"] = (parts[self.record["baseline"]] - parts).ravel()
        return frame

    @property
    def sentence(self) -> str:
        """The recommendation."""
        frame, name, target = self._frame, self.record["coefficient"], self.record["target"]
        if not frame["feasible"].any():
            return "No candidate meets the constraints. Relax them, or add candidates."
        reached, cheapest = frame["minimum_cost"].any(), frame[frame["minimum_cost"]]
        pool = cheapest if reached else frame[frame["feasible"]]
        row = pool.sort_values([self._screened, name], ascending=False).iloc[0]
        lower, panel = row[f"{name}_lower"], tables.panel_phrase(self._answer.protocol, row)
        # Rounding must not seem to carry it over the target.
        places = 2 if (round(row[name], 2) >= target) == (row[name] >= target) else 4
        text = (
            f"{panel} reaches {name} {row[name]:.{places}f} for {self._money(row['total_cost'])}."
        )
        if self._screened != name and math.isnan(lower):
            return (
                f"No candidate reaches {name} {target:g}: there is no lower limit to screen. {text}"
            )
        if self._screened != name:
            text += f" Its lower limit is {lower:.3f}."
        elif reached and lower < target:
            text += f" It may be as low as {lower:.2f}."
        if not reached:
            allowed = "" if frame["feasible"].all() else " within the constraints"
            return f"No candidate{allowed} reaches {name} {target:g}. The nearest: {text}"
        return text + f" {len(cheapest)} candidates tie at that cost." * (len(cheapest) > 1)

    def findings(self) -> list[str]:
        """The recommendation, with the size of the study."""
        return [f"For {plural(self.record['study_items'], 'item')}: {self.sentence}"]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each candidate's coefficient against its cost, with the cheapest that is enough."""
        frame, currency = self._frame, self.record["currency"]
        best = [
            tables.panel_phrase(self._answer.protocol, row)
            for _, row in frame[frame["minimum_cost"]].head(3).iterrows()
        ]
        label = f"Total cost{f' ({currency})' if currency else ''}"
        return plots.frontier(
            frame, self.record["coefficient"], label, "\n".join(best), self.record["target"], ax
        )

    @property
    def _screened(self) -> str:
        return self.record["coefficient"] + "_lower" * (self.record["screening"] == "lower")

    def _money(self, amount: float) -> str:
        number = f"{amount:,.2f}".removesuffix(".00") if amount >= 1 else f"{amount:.3g}"
        return f"{number} {self.record['currency']}" if self.record["currency"] else number

    def _tables(self) -> list[Table]:
        frame, record = self._frame.sort_values("total_cost", kind="stable"), self.record
        shown, notes = frame, []
        if len(frame) > _SHOWN:
            shown = frame[frame["pareto"] | frame["minimum_cost"] | ~frame["pareto"].any()]
            centre = np.argmax([*shown["minimum_cost"], shown["feasible"].any()])
            shown = shown.iloc[max(min(centre - _SHOWN // 2, len(shown) - _SHOWN), 0) :][:_SHOWN]
            notes.append(f"Only some candidates are shown; to_frame() has all {len(frame):,}.")
        verdicts = [~shown["feasible"], shown["minimum_cost"], shown["meets_target"]]
        columns = {
            **tables.count_cells(self._answer.protocol, shown),
            "Cost": table.counts(shown["total_cost"])
            if shown["total_cost"].mod(1).eq(0).all()
            else table.magnitudes(shown["total_cost"], min(frame["total_cost"].min() * 100, 100)),
            **tables.estimate_cells(shown, [record["coefficient"]], self._answer.uncertainty),
            "Target": list(np.select(verdicts, ["ruled out", "met, cheapest", "met"], "")),
            "Best buy": ["yes" if best else "" for best in shown["pareto"]],
        }
        dated = f", at prices of {record['cost_date']}" if record["cost_date"] else ""
        title = (
            f"Plan: {self._screened.replace('_lower', ', at its lower limit,')} of {record['target']:g} "
            f"on {plural(record['study_items'], 'item')}\nCost: {record['cost']}{dated}"
        )
        notes.append("A best buy is a candidate that no other beats on both cost and reliability.")
        notes += [
            *tables.extrapolation_notes(shown),
            *tables.shared_notes(frame, self._answer.protocol, self._answer.uncertainty),
            self.sentence,
        ]
        return [Table(title, table.without_blanks(columns), notes)]


def plan(
    fit: Study,
    candidates: Any,
    *,
    cost: Any,
    target: float,
    study_items: int,
    coefficient: str = "G",
    cut: float | None = None,
    screening: str = "point",
    constraints: Any = None,
    baseline: int = 0,
    currency: str | None = None,
    cost_date: str | datetime.date | None = None,
    **keywords: Any,
) -> Plan:
    """Price each candidate panel, and find the cheapest that reaches a target.

    Parameters
    ----------
    fit
        An accepted fit, or a `Model`.
    candidates
        A dict of lists of counts, to be crossed, or a table with a row for each candidate.
    cost
        A price per rating; a table of cost parts with a row for each candidate; or a function that
        takes the candidates (`n_<facet>`, `ratings_per_item`, `study_items`, `total_ratings`,
        `total_calls`) and gives totals, such a table, or a dict of ``"costs"``, ``"resources"`` and
        ``"assumptions"``.
    target, coefficient, cut
        The value that ``"G"``, ``"Phi"`` or ``"consistency"`` must reach. `cut` is for the last.
    study_items
        The number of objects to be rated. It changes the cost alone.
    screening
        ``"point"`` screens the estimate, and ``"lower"`` its lower limit.
    constraints
        True or false for each candidate, a table of such columns, or a function that gives either
        from the priced candidates. A candidate whose answer is missing is ruled out.
    baseline
        The position of the candidate against which changes are shown.
    currency, cost_date
        Recorded and printed; nothing is converted.
    **keywords
        Those of `reliability`. With several outcomes, give `outcome` or `weights`.

    Examples
    --------
    >>> import gtjax as gt
    >>> variances = {"item": 1.0, "judge": 0.0, "Residual": 1.0}
    >>> model = gt.Model(gt.Design("item", ["judge"]), variances, {"judge": 2})
    >>> options = {"cost": 0.02, "target": 0.8, "study_items": 800, "currency": "USD"}
    >>> plan(model, {"judge": range(1, 9)}, **options).sentence
    '4 judges reaches G 0.80 for 64 USD.'
    """
    require_study(fit)
    require_choice(coefficient, ("G", "Phi", "consistency"), "coefficient")
    require_choice(screening, ("point", "lower"), "screening")
    target, items = proportion(target, "target"), whole_number(study_items, "study_items")
    if cut is not None and coefficient != "consistency":
        raise DesignError('cut is a pass mark for coefficient="consistency". Set both, or neither.')
    if candidates is None or "counts" in keywords:
        raise DesignError('Give every count in the candidates, as in {"judge": [1, 2, 3]}.')
    score = scores.single(fit, *(keywords.get(name) for name in ("outcome", "weights", "scale")))
    keywords |= {"counts": candidates, "outcome": score.outcome, "scale": score.scale}
    keywords["weights"] = score.weights if score.kind == "composite" else None
    answer = reliability(fit, **keywords)
    frame = answer.to_frame()
    if whole_number(baseline, "baseline", least=0) >= len(frame):
        raise DesignError(f"baseline is a position among the {len(frame):,} candidates, from 0.")
    if coefficient == "consistency":
        frame = frame.join(consistency(fit, cut=cut, **keywords).to_frame().loc[:, "consistency":])

    size, each = answer.protocol.call_size, frame["ratings_per_item"].astype(float)
    if each.max() * items >= 2**53:
        raise DesignError("That is too many ratings to count. Lower study_items, or the counts.")
    frame["study_items"], frame["total_ratings"] = items, np.rint(each * items).astype(np.int64)
    frame["total_calls"] = np.rint(each * -(-items // size)).astype(np.int64)
    priced = costs.priced(cost, frame)
    frame["total_cost"] = priced.parts.sum(axis=1)
    if clash := set(priced.resources) & set(frame):
        raise DesignError(
            f"The plan has a column {quote(clash.pop())} already. Rename that resource."
        )
    frame = frame.join(priced.parts.add_prefix("cost_")).join(priced.resources)
    broken = costs.violations(constraints, frame)
    value = frame[coefficient + "_lower" * (screening == "lower")].to_numpy()
    frame = frame.assign(**_choices(frame["total_cost"].to_numpy(), value, broken == "", target))
    frame["ruled_out_by"] = broken
    for name in ("total_cost", coefficient, *_ERRORS):
        frame[f"{name}_change"] = frame[name] - frame[name].iloc[int(baseline)]
    record = {
        "coefficient": coefficient,
        "cut": cut,
        "target": target,
        "screening": screening,
        "study_items": items,
        "baseline": int(baseline),
        "cost": priced.description,
        "currency": currency,
        "cost_date": _date(cost_date),
    }
    return Plan(fit, MappingProxyType(record), answer, frame)


def _choices(
    cost: np.ndarray, value: np.ndarray, feasible: np.ndarray, target: float
) -> dict[str, np.ndarray]:
    """The cheapest candidates that are enough, and those that no other dominates."""
    order = np.argsort(cost)
    tier = np.empty(len(cost), dtype=int)
    tier[order] = np.cumsum(np.r_[0, np.diff(cost[order]) > TIE * cost[order][1:]])
    meets, usable = value >= target - TIE, feasible & ~np.isnan(value)
    best = np.full(tier.max() + 1, -np.inf)
    np.maximum.at(best, tier[usable], value[usable])
    cheaper = np.maximum.accumulate(np.r_[-np.inf, best[:-1]])
    return {
        "feasible": feasible,
        "meets_target": meets,
        "minimum_cost": feasible & meets & (tier == tier[feasible & meets].min(initial=len(cost))),
        "pareto": usable & (value >= best[tier] - TIE) & (value > cheaper[tier] + TIE),
        "cost_rank": pd.Series(tier).where(feasible).rank(method="min").to_numpy(),
    }


def _date(date: Any) -> str | None:
    try:
        return (
            None if date is None else datetime.datetime.fromisoformat(str(date)).date().isoformat()
        )
    except ValueError:
        raise DesignError(f"cost_date is a date such as '2026-10-09'; got {quote(date)}.") from None
