"""G and Phi: for the panel as collected, for a plan, or for a grid of plans."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gtjax.answers import grid as grids
from gtjax.answers import scores
from gtjax.answers.coefficient_tables import DStudy, Reliability
from gtjax.answers.protocol import Protocol
from gtjax.answers.scores import Interval, Score, Uncertainty, estimate_columns
from gtjax.declare.names import Names
from gtjax.errors import DesignError
from gtjax.results.study import Study


def reliability(
    fit: Study,
    *,
    counts: Any = None,
    nested: Mapping[str, Names] | None = None,
    universe: Mapping[str, float] | None = None,
    fixed: Names | None = None,
    object: Names | None = None,
    within: Names | None = None,
    outcome: Names | None = None,
    weights: Any = None,
    scale: str | None = None,
    level: float = 0.95,
    interval: Interval = "pivotal",
) -> Reliability:
    """How reliable an object's mean rating is.

    G is for ranking objects against each other. Phi is for reading a score by itself, as against
    a pass mark, so it also counts the luck of drawing harsh or lenient judges.

    Parameters
    ----------
    fit
        An accepted fit, or a `Model`.
    counts
        Planned levels by facet (per parent if nested), and ``"replicates"``. One left out stays as
        collected. May be a grid.
    nested
        Nesting that the plan adds: ``{"rater": "item"}`` gives each item its own raters.
    universe
        The size of a facet that has only so many levels.
    fixed
        Facets whose fitted levels are the only ones of interest.
    object
        Another column to measure, from the same fit.
    within
        A stratum inside which objects are compared.
    outcome
        The outcome to report; by default all.
    weights
        Weights by outcome for a composite score, used as given.
    scale
        ``"observed"`` or ``"latent"``.
    level
        The intervals' confidence level.
    interval
        ``"pivotal"``, ``"delta"`` (Wald on the logit), the result of `bootstrap`, or None.

    Examples
    --------
    >>> import gtjax as gt
    >>> variances = {"item": 1.0, "judge": 1.0, "Residual": 1.0}
    >>> model = gt.Model(gt.Design("item", ["judge"]), variances, {"judge": 2})
    >>> reliability(model, counts={"judge": 3}).to_frame()[["G", "Phi"]].values.round(2).tolist()
    [[0.75, 0.6]]
    """
    uncertainty = Uncertainty.of(fit, interval, level)
    protocol = Protocol.of(
        fit.layout,
        counts=counts,
        nested=nested,
        universe=universe,
        fixed=fixed,
        object=object,
        within=within,
    )
    chosen = scores.select(fit, outcome, weights, scale)
    parts = [_rows(score, protocol.on(score.layout), uncertainty) for score in chosen]
    frame, single = (pd.concat(frames) for frames in zip(*parts, strict=True))
    frame = frame.sort_index(kind="stable").reset_index(drop=True)
    return Reliability(fit, protocol, chosen, uncertainty, frame, single.reset_index(drop=True))


def dstudy(fit: Study, grid: Any = None, **keywords: Any) -> DStudy:
    """G and Phi for each of several planned panels: a decision study.

    Parameters
    ----------
    fit
        An accepted fit, or a `Model`.
    grid
        A dict of lists of counts, to be crossed, or a table with a row for each plan.
    **keywords
        Those of `reliability`. `counts` sets the facets that the grid leaves out.

    Examples
    --------
    >>> import gtjax as gt
    >>> variances = {"item": 1.0, "judge": 0.0, "Residual": 1.0}
    >>> model = gt.Model(gt.Design("item", ["judge"]), variances, {"judge": 2})
    >>> frame = dstudy(model, {"judge": range(1, 9)}).meeting(0.8).to_frame()
    >>> frame.loc[frame["fewest_ratings"], "n_judge"].item()
    4
    """
    counts = keywords.pop("counts", None)
    if grid is None and counts is None:
        raise DesignError('Give the counts to compare, as in gt.dstudy(fit, {"judge": [1, 2, 3]}).')
    if grid is not None and counts is not None:
        grid = grids.read(grid, "The grid")
        if not isinstance(counts, Mapping) or any(name in grid for name in counts):
            raise DesignError("Beside a grid, counts is a dict of the facets that it leaves out.")
        grid = {**grid, **counts} if isinstance(grid, dict) else grid.assign(**counts)
    return DStudy(**vars(reliability(fit, counts=counts if grid is None else grid, **keywords)))


def _rows(
    score: Score, protocol: Protocol, uncertainty: Uncertainty
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A score's row for each allocation, and its row for a single rating."""
    plans = [protocol.one_rating(), protocol, *[protocol.all_random()] * bool(protocol.universe)]
    weights = np.concatenate([plan.weights for plan in plans])
    answer, sums = score.coefficients(weights, uncertainty), weights @ score.components

    def estimates(rows: slice, suffix: str = "") -> dict[str, np.ndarray]:
        return estimate_columns(f"G{suffix}", answer, (rows, 0)) | estimate_columns(
            f"Phi{suffix}", answer, (rows, 1)
        )

    planned = slice(1, protocol.rows + 1)
    columns = {
        **score.labels,
        **protocol.allocations(),
        **estimates(planned),
        "universe_variance": sums[planned, 0],
        "relative_error": sums[planned, 1],
        "absolute_error": sums[planned, 1] + sums[planned, 2],
        **(estimates(slice(planned.stop, None), "_random") if protocol.universe else {}),
    }
    return pd.DataFrame(columns), pd.DataFrame(score.labels | estimates(slice(1)))
