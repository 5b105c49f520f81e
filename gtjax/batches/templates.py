"""Batches with labels, gaps or calls: every panel is laid on the same rows, and fitted in one trace.

A fit that the trace has any doubt of is not `sound`. The caller gives those to `gt.fit`, for its
checks, restarts and messages.
"""

import functools
import hashlib
import math
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from gtjax.answers.protocol import Protocol
from gtjax.answers.refit import REFUSALS
from gtjax.answers.scores import Uncertainty, forms_of
from gtjax.batches import devices
from gtjax.batches.drawing import Resampled, Simulated
from gtjax.declare.control import Recipe
from gtjax.declare.design import Design
from gtjax.declare.family import Family
from gtjax.engines import adequacy, traced
from gtjax.engines.objective import Objective
from gtjax.engines.problem import Problem
from gtjax.engines.traced import Found, Traced
from gtjax.results.draws import DRAWS
from gtjax_kernels import coefficients
from gtjax_kernels.coefficients import Answer

# What makes an attempt's values inside the trace; or, on the host, each panel's values as they are.
Panels = Simulated | Resampled | Callable[[int], np.ndarray]

# With fewer fits than this, compiling the batch takes longer than fitting them in turn.
FEWEST = 300
# A panel with more rows keeps a device busy by itself, unless it only takes one pass.
_MOST_ROWS, _MOST_COMPLETE_ROWS = 65_536, 4_000_000


def is_worthwhile(count: int, chunk: int | None, fewest: int = FEWEST) -> bool:
    return count >= fewest or chunk is not None


def _most_rows(families: Mapping[str, Family], masked: bool) -> int:
    plain = not (masked or any(family.is_discrete for family in families.values()))
    return _MOST_COMPLETE_ROWS if plain else _MOST_ROWS


class Answers(NamedTuple):
    """G and Phi of each score, and the plan that they are for where a panel's gaps decide it."""

    sound: Bool[Any, "*panel"]
    answer: Answer  # Each field is (*panel, score, 2).
    allocation: dict[str, Float[Any, "*panel score"]]


@dataclass(frozen=True)
class Template:
    """Rows, a model and a question. Equal ones share their compiled code."""

    key: bytes = field(repr=False)
    masked: bool
    latent: bool
    problem: Problem = field(compare=False, repr=False)
    chunk: int | None = field(compare=False)
    row_bytes: float = field(default=0.0, compare=False)

    @classmethod
    def of(
        cls,
        design: Design,
        ids: Mapping[str, np.ndarray],
        families: Mapping[str, Family],
        recipe: Recipe,
        masked: bool,
        latent: bool,
        chunk: int | None,
    ) -> "Template | None":
        """None where these panels are to be fitted in turn."""
        if len(ids[design.columns[0]]) > _most_rows(families, masked) or recipe.control.restarts:
            return None
        try:
            problem = Problem.of(traced.stand_ins(design, ids, families), recipe)
            if latent and problem.estimator == "auto" and adequacy.rules_out_laplace(problem):
                problem = replace(problem, estimator="pairwise")
            key = hashlib.sha256(pickle.dumps((design, ids, families, recipe))).digest()
            template = cls(key, masked, latent, problem, chunk)
            # Alone, a Laplace fit reuses its last mode and factors. On a CPU that outweighs batching.
            slower = latent and template._by_blocks and jax.default_backend() == "cpu" and not chunk
            if slower or not template._is_traceable:
                return None
            return replace(template, row_bytes=template._working_bytes())
        except REFUSALS:
            return None

    @classmethod
    def grid(
        cls,
        design: Design,
        sizes: Sequence[int],
        families: Mapping[str, Family],
        recipe: Recipe,
        latent: bool,
        chunk: int | None,
        masked: bool = True,
    ) -> "Template | None":
        """For panels that each fill some of a grid with these sizes, or all of it."""
        if math.prod(sizes) > _most_rows(families, masked):
            return None
        return cls.of(
            design, traced.grid_ids(design, sizes), families, recipe, masked, latent, chunk
        )

    def covariances(self, panels: Panels, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Which fits are sound, and their covariances: as scored, then on any latent scale."""
        return self._run(_covariances, panels, count, ())

    def answers(
        self,
        panels: Panels,
        count: int,
        scores: Sequence[np.ndarray],
        uncertainty: Uncertainty,
        plan: np.ndarray | dict[str, Any],
    ) -> Answers:
        """For scores with these weights by outcome. A `plan` is source weights, or keywords for them."""
        weights, keywords = (None, plan) if isinstance(plan, dict) else (plan, None)
        question = tuple(map(tuple, scores)), uncertainty, pickle.dumps(keywords)
        return self._run(_answers, panels, count, (weights,), *question)

    @property
    def _by_blocks(self) -> bool:
        problem = self.problem
        if problem.panel.has_labels:
            return self.latent and problem.estimator == "laplace"
        return self.masked or not Problem.by_strata(problem.panel)

    @property
    def _is_traceable(self) -> bool:
        """Henderson's method, and a choice of estimator that looks at the ratings, need the host."""
        estimator = self.problem.estimator
        if self.latent and estimator != "laplace":
            families = self.problem.panel.families
            return estimator == "pairwise" and all(f.name != "categorical" for f in families)
        too_large = len(self.problem.panel.values) > _MOST_ROWS
        return not (self._by_blocks and (estimator == "anova" or too_large))

    def _working_bytes(self) -> float:
        problem = self.problem
        rows, outcomes = problem.panel.values.shape
        drawn = 8.0 * 40 * (problem.constraints.cone.held.size * DRAWS + rows * outcomes)
        return drawn + (Objective(problem).tiling.bytes if self._by_blocks else 0.0)

    def _run(
        self,
        kernel: Callable[..., Any],
        panels: Panels,
        count: int,
        shared: tuple[Any, ...],
        *question: Any,
    ) -> Any:
        source: Any = panels
        rows: Any = np.asarray
        if callable(panels):
            source, rows = None, lambda picks: np.stack([*map(functools.cache(panels), picks)])
        options = (self, *question)
        return devices.run(
            kernel, rows, count, (source, *shared), options, self.row_bytes, self.chunk
        )

    def traced(self, own: Array, source: Any) -> tuple[Traced, Array]:
        """One panel's fit, and whether it is ordinary. If not, stand-ins keep its search short."""
        values = own if source is None else source.values(own)
        ordinary = Traced(self.problem, values, self.masked).is_ordinary()
        values = jnp.where(ordinary, values, self.problem.panel.values)
        return Traced(self.problem, values, self.masked, differentiable=False), ordinary


def _covariances(own: Array, source: Any, options: tuple[Template]) -> tuple[Array, list[Array]]:
    fit, ordinary = options[0].traced(own, source)
    found: list[Found] = [fit.scored(), *([fit.model()] if options[0].latent else [])]
    flags = [ordinary, *(part.converged for part in found)]
    return jnp.stack(flags).all(), [part.covariances for part in found]


def _answers(row: Array, source: Any, weights: Any, options: tuple[Any, ...]) -> Answers:
    template, scores, uncertainty, keywords = options
    fit, sound = template.traced(row, source)
    found = fit.model() if template.latent else fit.scored()
    decomposition, settled = found.assess()
    answers, allocations = [], []
    for score in map(np.array, scores):
        own, allocation = weights, {}
        if own is None:
            stand_in = Protocol.of(template.problem.layout, **pickle.loads(keywords))
            protocol = stand_in.on(fit.layout(np.flatnonzero(score)))
            own, allocation = protocol.weights, protocol.sizes()
            # A fixed facet's universe is its number of levels, which gaps may have lowered.
            for facet in protocol.universe:
                sound &= protocol.layout.counts[facet] == stand_in.layout.counts[facet]
        measure: Any = decomposition.measure(forms_of(decomposition, score), uncertainty.interval)
        answers.append(
            coefficients.study(
                own, measure.components, measure.vcov, measure.draws, uncertainty.level
            )
        )
        allocations.append(allocation)
    answer, allocation = (
        jax.tree.map(lambda *each: jnp.concatenate(each), *parts)
        for parts in (answers, allocations)
    )
    sound &= found.converged & settled & jnp.isfinite(answer.estimate).all()
    return Answers(sound, answer, allocation)
