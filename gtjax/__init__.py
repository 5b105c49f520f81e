"""Generalizability theory on JAX: how much of a score is the item, and how many judges you need.

>>> import gtjax as gt
>>> design = gt.Design("item", ["judge"])
>>> model = gt.Model(design, {"item": 1.0, "judge": 0.2, "Residual": 1.0}, {"judge": 4})
>>> fit = gt.fit(gt.simulate(model, n_items=200, seed=1), "score", design)
>>> bool(0.7 < gt.reliability(fit).to_frame()["G"].item() < 0.9)
True
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gtjax.answers.agreement import agreement as agreement
    from gtjax.answers.consistency import consistency as consistency
    from gtjax.answers.examples import example as example
    from gtjax.answers.icc import icc as icc
    from gtjax.answers.plan import plan as plan
    from gtjax.answers.preflight import preflight as preflight
    from gtjax.answers.reliability import dstudy as dstudy
    from gtjax.answers.reliability import reliability as reliability
    from gtjax.answers.score_error import score_error as score_error
    from gtjax.answers.simulate import simulate as simulate
    from gtjax.batches.bootstrap import bootstrap as bootstrap
    from gtjax.batches.estimator import Estimator as Estimator
    from gtjax.batches.many import fit_many as fit_many
    from gtjax.batches.pilot import pilot as pilot
    from gtjax.declare.batch import Batch as Batch
    from gtjax.declare.control import Control as Control
    from gtjax.declare.design import Design as Design
    from gtjax.declare.family import Family as Family
    from gtjax.engines.fitting import fit as fit
    from gtjax.errors import DataError as DataError
    from gtjax.errors import DesignError as DesignError
    from gtjax.errors import FitError as FitError
    from gtjax.results.fit import Fit as Fit
    from gtjax.results.model import Model as Model
    from gtjax.runtime import enable_compile_cache as enable_compile_cache
    from gtjax.sharing.report import report as report
    from gtjax.sharing.storage import load as load
    from gtjax.tables.read import read as read

__version__ = "0.1.0"

# Names load on first use, so that `gtjax --help` does not wait for JAX and pandas.
_HOMES = {
    "Control": "declare.control",
    "DataError": "errors",
    "Design": "declare.design",
    "DesignError": "errors",
    "Family": "declare.family",
    "Fit": "results.fit",
    "FitError": "errors",
    "Model": "results.model",
    "consistency": "answers.consistency",
    "dstudy": "answers.reliability",
    "enable_compile_cache": "runtime",
    "example": "answers.examples",
    "fit": "engines.fitting",
    "icc": "answers.icc",
    "Batch": "declare.batch",
    "Estimator": "batches.estimator",
    "fit_many": "batches.many",
    "pilot": "batches.pilot",
    "bootstrap": "batches.bootstrap",
    "preflight": "answers.preflight",
    "score_error": "answers.score_error",
    "plan": "answers.plan",
    "agreement": "answers.agreement",
    "report": "sharing.report",
    "load": "sharing.storage",
    "read": "tables.read",
    "reliability": "answers.reliability",
    "simulate": "answers.simulate",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "kernels":
        return importlib.import_module("gtjax.kernels")
    if name not in _HOMES:
        raise AttributeError(f"module 'gtjax' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"gtjax.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "kernels"]
