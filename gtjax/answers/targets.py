"""Weighted sums of objects' scores, and how much of each source is left in them."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from gtjax.answers.protocol import Protocol
from gtjax.answers.scores import Score
from gtjax.declare.design import CALL, REPLICATES, ancestry
from gtjax.declare.formula import Term
from gtjax.errors import DataError, DesignError, is_number, listing, quote, suggestion
from gtjax.panel.grouping import Codes, Grouping, first_rows
from gtjax.results.fit import Fit
from gtjax.results.study import Study
from gtjax.tables.cells import fold

MAX_PAIRED = 200
_MAX_WEIGHTS = 50_000_000
_EXAMPLE = '{"a against b": {"a": 1, "b": -1}}'


class Target(NamedTuple):
    """`names_objects` says whether its name gives away an object's label."""

    name: str
    kind: str
    weights: Mapping[int, float] | None  # By position among the objects. None is their mean.
    names_objects: bool = False


@dataclass(frozen=True, eq=False)
class Objects:
    """The measured objects of one score: where their rows lie and, if kept, their labels and means."""

    outcome: str
    protocol: Protocol
    grouping: Grouping
    labels: pd.DataFrame | None
    means: np.ndarray | None

    @classmethod
    def of(cls, study: Study, score: Score, protocol: Protocol, order: Sequence[str]) -> "Objects":
        """Labels list any strata, then the columns in the `order` that the user named them."""
        layout = protocol.layout
        columns = [column for column in layout.design.columns if column in protocol.objects]
        named = sorted(columns, key=lambda column: order.index(column) if column in order else -1)
        if isinstance(study, Fit) and (panel := study.panel) is not None:
            members = np.flatnonzero(score.weights).tolist()
            rows = np.flatnonzero(~np.isnan(panel.values[:, members]).any(axis=1))
            grouping, means = layout.grouping or panel.grouping, None
            owner, count = grouping.groups(columns)
            if score.scale == "observed" and study.families[members[0]].name != "categorical":
                scores = sum(score.weights[a] * panel.scored(a)[rows] for a in members)
                means = np.bincount(owner, scores) / np.bincount(owner)
            labels = {c: panel.labels(c, rows[first_rows(owner, count)]) for c in named}
            return cls(score.outcome, protocol, grouping, pd.DataFrame(labels), means)
        if layout.grouping is not None:
            return cls(score.outcome, protocol, layout.grouping, None, None)
        if unknown := [column for column in columns if column not in layout.counts]:
            raise DesignError(
                f"Give the Model a count of {listing(unknown)} too. They are then numbered from 1."
            )
        sizes = {column: round(layout.counts[column]) for column in columns}
        codes = dict(
            zip(sizes, np.indices(tuple(sizes.values())).reshape(len(sizes), -1), strict=True)
        )
        numbered = None if isinstance(study, Fit) else pd.DataFrame(codes)[named] + 1
        if layout.calls and layout.has_calls:
            whole = protocol.objects == layout.design.closure(layout.design.objects)
            codes[CALL] = np.arange(math.prod(sizes.values())) // (
                layout.calls.size if whole else 1
            )
            sizes[CALL] = int(codes[CALL][-1]) + 1
        return cls(score.outcome, protocol, Grouping(codes, sizes), numbered, None)

    @property
    def count(self) -> int:
        return self.grouping.levels(self.protocol.objects)

    @functools.cached_property
    def names(self) -> pd.Index:
        """Each object's label, after those of its strata where they are needed to tell it apart."""
        if self.labels is None:
            raise DataError(
                "A saved fit, one made with keep_data=False, or a Model like one, does not know the "
                'objects\' labels. Fit the ratings again, or ask for aggregate="mean".'
            )
        own = self.labels[[c for c in self.labels if c in self.protocol.object_columns]]
        table = self.labels if own.duplicated().any() else own
        return pd.Index(list(map(_text, table.itertuples(index=False))))

    def targets(self, contrasts: Any, aggregate: Any) -> list[Target]:
        """Check the user's arguments."""
        found = []
        if isinstance(contrasts, str) and contrasts == "pairs":
            if self.count > MAX_PAIRED:
                raise DesignError(
                    f'"pairs" compares at most {MAX_PAIRED} objects, and there are {self.count:,} of '
                    f"{quote(self.protocol.object_name)}. Name the contrasts, or set object=."
                )
            found += [
                Target(f"{first} - {second}", "contrast", {a: 1.0, b: -1.0}, True)
                for (a, first), (b, second) in itertools.combinations(enumerate(self.names), 2)
            ]
        elif contrasts is not None:
            found += self._named(contrasts, "contrast", f'contrasts takes "pairs", or {_EXAMPLE}')
        if isinstance(aggregate, str) and aggregate == "mean":
            found.append(Target("mean", "aggregate", None))
        elif aggregate is not None:
            usage = 'aggregate takes "mean", or {"both": {"a": 0.5, "b": 0.5}}'
            found += self._named(aggregate, "aggregate", usage)
        if len(found) * self.count > _MAX_WEIGHTS:
            raise DesignError(f"Ask for {_MAX_WEIGHTS // self.count:,} targets at most at a time.")
        return found

    def _named(self, given: Any, kind: str, usage: str) -> list[Target]:
        if not isinstance(given, Mapping | pd.DataFrame):
            raise DesignError(f"{usage}; got {quote(given)}.")
        positions, found = {fold(name): index for index, name in enumerate(self.names)}, []
        for name, own in given.items():
            if not isinstance(own, Mapping | pd.Series):
                raise DesignError(f"{usage}; got {quote(given)}.")
            weights, what = dict[int, float](), f"The {kind} {quote(name)}"
            for label, weight in own.items():
                if (position := positions.get(fold(_text(label)))) is None:
                    raise DataError(
                        f"{what} names {quote(label)}, but no such {self.protocol.object_name} has a "
                        f"rating of {quote(self.outcome)}. {suggestion(_text(label), self.names[:5000])}"
                    )
                if not (is_number(weight) and abs(weight) < 1e50):
                    raise DesignError(
                        f"{what} needs a number for {quote(label)}; got {quote(weight)}."
                    )
                weights[position] = weights.get(position, 0.0) + weight
            size, total = sum(map(abs, weights.values())), sum(weights.values())
            if not size:
                raise DesignError(f"{what} has no weights but zero. Give it at least one.")
            if kind == "contrast" and abs(total) > 1e-9 * size:
                raise DesignError(
                    f"{what} has weights that sum to {total:g}. Make them sum to 0, or pass it "
                    "in aggregate=."
                )
            named = any(fold(self.names[position]) in fold(name) for position in weights)
            found.append(Target(str(name), kind, weights, named))
        return found

    def matrix(self, targets: list[Target]) -> Float[np.ndarray, "target object"]:
        """The targets' weights."""
        matrix = np.zeros((len(targets), self.count))
        for row, target in zip(matrix, targets, strict=True):
            if target.weights is None:
                row[:] = 1.0 / self.count
            else:
                row[list(target.weights)] = list(target.weights.values())
        return matrix

    def source_weights(self, matrix: np.ndarray) -> Float[np.ndarray, "allocation target 2 source"]:
        """Each source's weight in the targets' universe variance and error.

        A source adds its weight in one object's score, times the sum over its levels of the squared
        total weight on each. So whatever two objects share cancels from their difference.
        """
        protocol, layout = self.protocol, self.protocol.layout
        rows, parts = first_rows(*self.grouping.groups(protocol.objects)), []
        universe, error = protocol.weights[:, 0], protocol.weights[:, 1:].sum(axis=1)
        finite = protocol.all_random().weights[:, 1:].sum(axis=1) - error

        @functools.cache
        def by_groups(columns: Term) -> np.ndarray:
            level = self.grouping.groups(columns)[0][rows]
            return _squared_totals(matrix, np.arange(self.count), level, np.ones(self.count))

        for index, term in enumerate(layout.terms):
            planned = ancestry(protocol.nesting, term)
            alike = protocol.crossed or planned != term or term <= protocol.objects
            # Objects that a plan gives their own judges no longer share calls.
            regrouped = CALL not in term or (planned - term) & protocol.objects
            if layout.grouping is None or (alike and regrouped):
                own = by_groups(planned & (protocol.objects | {CALL}))
                errors = np.outer(error[:, index], own)
            else:
                own = self._as_collected(matrix, index)
                errors = np.outer(error[:, index] + finite[:, index], own)
                errors -= np.outer(finite[:, index], by_groups(term & protocol.objects))
            signal = np.outer(universe[:, index], by_groups(term & protocol.objects))
            parts.append(np.stack([signal, np.where(errors > 1e-14 * errors.max(), errors, 0)], -1))
        return np.stack(parts, axis=-1)

    def _as_collected(self, matrix: np.ndarray, source: int) -> np.ndarray:
        """The same where objects met different levels. A plan evens out how many each meets."""
        layout, objects = self.protocol.layout, self.protocol.objects
        term = layout.terms[source]
        rows, shares, _ = layout.shares(objects, term)
        owner = self.grouping.groups(objects)[0][rows]
        level = rows if REPLICATES in term else self.grouping.groups(term)[0][rows]
        squares = np.bincount(owner, shares**2)
        if layout.rating_terms[source].isdisjoint(self.protocol.planned):
            squares[:] = squares.mean()
        return _squared_totals(matrix, owner, level, shares / np.sqrt(squares[owner]))


def _squared_totals(
    matrix: np.ndarray, owner: Codes, level: Codes, shares: np.ndarray
) -> np.ndarray:
    if np.bincount(level).max() == 1:
        return matrix**2 @ np.bincount(owner, shares**2)
    if len(matrix) <= matrix.shape[1]:
        return np.array([np.sum(np.bincount(level, row[owner] * shares) ** 2) for row in matrix])
    loadings = np.zeros((matrix.shape[1], level.max() + 1))
    loadings[owner, level] = shares
    return np.sum(matrix @ (loadings @ loadings.T) * matrix, axis=1)


def _text(label: Any) -> str:
    """A label, or a tuple of them, as text in which 1 and 1.0 are alike."""
    if isinstance(label, tuple):
        return ", ".join(map(_text, label))
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
