"""The checks behind a fit's one verdict."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from gtjax.views.table import Result, Table


class Check(NamedTuple):
    """One test of a fit. `passed` is None where it was not assessed."""

    check: str
    passed: bool | None
    measurement: float
    limit: float
    detail: str
    binding: bool = True  # Whether failing it rejects the fit.

    @property
    def status(self) -> str:
        return {True: "passed", False: "failed", None: "not assessed"}[self.passed]


class Attempt(NamedTuple):
    """One run of the optimiser."""

    start: str
    optimizer: str
    steps: int
    deviance: float
    stationarity: float
    selected: bool


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Result):
    """Each check as passed, failed or not assessed, with its measurement, and each attempt."""

    engine: str
    _checks: tuple[Check, ...]
    _attempts: tuple[Attempt, ...] = ()

    @property
    def accepted(self) -> bool:
        """Whether every numerical check passed. Adequacy describes the estimator, not the search."""
        return not self.failures

    @property
    def failures(self) -> list[str]:
        """What each failed check found."""
        return [
            f"{check.check} is {check.measurement:.3g} against a limit of {check.limit:.3g}"
            for check in self._checks
            if check.passed is False and check.binding
        ]

    @property
    def checks(self) -> pd.DataFrame:
        """`check`, `status`, `measurement`, `limit` and `detail`."""
        frame = pd.DataFrame(self._checks).drop(columns=["passed", "binding"])
        frame.insert(1, "status", [check.status for check in self._checks])
        return frame

    @property
    def attempts(self) -> pd.DataFrame:
        """A row for each run of the optimiser; `selected` marks the one reported."""
        return pd.DataFrame(self._attempts, columns=Attempt._fields)

    def with_check(self, check: Check) -> "Diagnostics":
        return replace(self, _checks=(*self._checks, check))

    def to_frame(self) -> pd.DataFrame:
        """The checks."""
        return self.checks

    def _tables(self) -> list[Table]:
        checks, attempts = self._checks, self._attempts
        verdict = "accepted" if self.accepted else "NOT accepted"
        tables = [
            Table(
                f"Diagnostics: {verdict} ({self.engine} engine)",
                {
                    "Check": [c.check for c in checks],
                    "Status": [c.status for c in checks],
                    "Measured": [
                        "" if c.passed is None else f"{c.measurement:.3g}" for c in checks
                    ],
                    "Limit": ["" if c.passed is None else f"{c.limit:.3g}" for c in checks],
                    "Meaning": [c.detail for c in checks],
                },
            )
        ]
        if attempts:
            columns = {
                "Start": [a.start for a in attempts],
                "Optimizer": [a.optimizer for a in attempts],
                "Steps": [str(a.steps) for a in attempts],
                "Deviance": [f"{a.deviance:.4f}" for a in attempts],
                "Stationarity": [f"{a.stationarity:.3g}" for a in attempts],
                "Selected": ["yes" if a.selected else "" for a in attempts],
            }
            tables.append(Table("Attempts", columns))
        return tables
