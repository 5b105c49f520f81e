"""Source formulas such as ``"item + judge * prompt + item:judge"``."""

import re
from collections.abc import Sequence

from gtjax.errors import DesignError, quote, suggestion

MAX_SOURCES = 4096
MAX_CHARACTERS = 200_000
MAX_DEPTH = 50

Term = frozenset[str]

_TOKEN = re.compile(r"`[^`]*`|[+*/:()]|[^+*/:()`]+|`")


def parse(formula: str, columns: Sequence[str]) -> set[Term]:
    """Expand a formula into sets of columns.

    ``a:b`` is an interaction, ``a * b`` is ``a + b + a:b`` and ``a / b`` is ``a + a:b``.
    Backticks quote a name that holds an operator. An intercept (0 or 1) is ignored.
    """
    if len(formula) > MAX_CHARACTERS:
        raise DesignError(f"A formula may hold {MAX_CHARACTERS:,} characters at most.")
    parser = _Parser(formula, columns)
    terms = parser.sum(0)
    if parser.tokens:
        raise parser.error(f"{quote(parser.tokens[-1])} is out of place")
    return terms - {frozenset()}


class _Parser:
    """Recursive descent, from the loosest operator to the tightest."""

    def __init__(self, formula: str, columns: Sequence[str]) -> None:
        self.formula, self.columns = formula, columns
        tokens = (token.strip() for token in _TOKEN.findall(formula.strip().removeprefix("~")))
        self.tokens = [token for token in tokens if token][::-1]

    def error(self, problem: str) -> DesignError:
        return DesignError(
            f"Cannot read the formula {quote(self.formula)}: {problem}.\n"
            'Join names with + : * / and brackets, as in "item + judge * prompt + item:judge".'
        )

    def take(self, *operators: str) -> str | None:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in operators else None

    def sum(self, depth: int) -> set[Term]:
        terms = self.product(depth)
        while self.take("+"):
            terms |= self.product(depth)
        return terms

    def product(self, depth: int) -> set[Term]:
        terms = self.interaction(depth)
        while operator := self.take("*", "/"):
            right = self.interaction(depth)
            if operator == "*":
                terms |= right | self.interact(terms, right)
            else:
                terms |= self.interact({frozenset().union(*terms)}, right)
        return terms

    def interaction(self, depth: int) -> set[Term]:
        terms = self.atom(depth)
        while self.take(":"):
            terms = self.interact(terms, self.atom(depth))
        return terms

    def interact(self, left: set[Term], right: set[Term]) -> set[Term]:
        if len(left) * len(right) > 16 * MAX_SOURCES:
            raise self.error(f"it expands past the limit of {MAX_SOURCES:,} sources")
        return {a | b for a in left for b in right}

    def atom(self, depth: int) -> set[Term]:
        if self.take("("):
            if depth == MAX_DEPTH:
                raise self.error(f"brackets may go {MAX_DEPTH} deep at most")
            terms = self.sum(depth + 1)
            if not self.take(")"):
                raise self.error("a bracket is not closed")
            return terms
        if not self.tokens or self.tokens[-1] in "+*/:)`":
            raise self.error("a name is missing")
        name = self.tokens.pop().strip("`")
        if name in self.columns:
            return {frozenset([name])}
        if name in ("0", "1"):
            return {frozenset()}
        raise DesignError(
            f"random= names {quote(name)}, which is not a column of the design. "
            + suggestion(name, self.columns)
        )
