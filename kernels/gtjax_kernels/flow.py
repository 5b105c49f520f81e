"""Control flow that is traced for JAX's arrays and plain Python for the host's."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from gtjax_kernels import linalg

State = TypeVar("State")


def _is_traced(tree: Any) -> bool:
    return linalg.namespace(*jax.tree.leaves(tree)) is jnp


def repeat(
    unfinished: Callable[[State], Any], step: Callable[[State], State], state: State
) -> State:
    """Step for as long as the state is unfinished."""
    while not _is_traced(state):
        if not unfinished(state):
            return state
        state = step(state)
    return jax.lax.while_loop(unfinished, step, state)


def fold(step: Callable[..., State], state: State, *stacks: Any) -> State:
    """Step once for each row of the stacks."""
    if _is_traced((state, stacks)):
        return jax.lax.scan(lambda own, row: (step(own, *row), None), state, stacks)[0]
    for row in zip(*stacks, strict=True):
        state = step(state, *row)
    return state


def choose(condition: Any, if_true: State, if_false: State) -> State:
    """One of two trees of arrays."""
    if _is_traced(condition):
        return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
    return if_true if condition else if_false


def each(function: Callable[[Any], State], rows: Any, together: int | None = None) -> State:
    """Stack a function's results over rows. A trace takes some of them `together`."""
    if _is_traced(rows):
        return jax.lax.map(function, rows, batch_size=together)
    return jax.tree.map(lambda *parts: linalg.namespace(*parts).stack(parts), *map(function, rows))
