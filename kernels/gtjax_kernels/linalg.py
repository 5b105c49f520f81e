"""Small-matrix algebra shared by the kernels."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt

_PIVOT_LOOP = 300
# Up to this size, Gauss-Jordan steps across a whole batch beat a LAPACK call for each system.
_SMALL_SYSTEM = 16

Inverse = tuple[Float[Array, "*batch n n"], Float[Array, "*batch"]]


def namespace(*arrays: Any) -> Any:
    """NumPy for host arrays, and ``jax.numpy`` if any is JAX's.

    A one-off pass written against this runs on the host without compiling, and unchanged inside
    a trace.
    """
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):
            return jnp
    return np


def frozen(tree: Any) -> Any:
    """The same values, as constants to differentiation."""
    return jax.tree.map(
        lambda leaf: leaf if namespace(leaf) is np else jax.lax.stop_gradient(leaf), tree
    )


def totals(
    codes: Int[Any, " row"], values: Float[Any, "row *rest"], count: int
) -> Float[Any, "count *rest"]:
    """Sums of the rows that share each code."""
    if namespace(codes, values) is jnp:
        return jax.ops.segment_sum(values, codes, count)
    if values.ndim == 1:
        return np.bincount(codes, values, count)
    sums = np.zeros((count, *values.shape[1:]))
    np.add.at(sums, codes, values)
    return sums


def ranks(keys: Float[Any, " n"]) -> Int[Any, " n"]:
    """Each key's place in rising order, from zero. Ties keep their order."""
    xp = namespace(keys)
    return xp.argsort(xp.argsort(keys, stable=True))


def running_maximum(values: Float[Any, " n"]) -> Float[Any, " n"]:
    """The largest value so far."""
    return np.maximum.accumulate(values) if namespace(values) is np else jax.lax.cummax(values)


def static() -> Any:
    """Mark a field of a registered dataclass as part of its structure, not an array."""
    return dataclasses.field(metadata={"static": True})


@functools.cache
def symmetric_basis(dimension: int) -> Float[np.ndarray, "entry dim dim"]:
    """An orthonormal basis of the symmetric matrices, row by row through the lower triangle."""
    rows, columns = entry_positions(dimension)
    entries = np.arange(len(rows))
    basis = np.zeros((len(rows), dimension, dimension))
    basis[entries, rows, columns] = np.where(rows == columns, 1.0, math.sqrt(0.5))
    basis[entries, columns, rows] = basis[entries, rows, columns]
    return basis


def packed_dimension(entries: int) -> int:
    """The side of a symmetric matrix with this many distinct entries."""
    return math.isqrt(2 * entries)


@functools.cache
def entry_positions(dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each packed entry."""
    return np.tril_indices(dimension)


def pack(matrices: Float[Any, "*batch dim dim"]) -> Float[Any, "*batch entry"]:
    """Coordinates in `symmetric_basis`. Traces of products become dot products."""
    if matrices.shape[-1] == 1:
        return matrices[..., 0]
    basis = symmetric_basis(matrices.shape[-1])
    return matrices.reshape(*matrices.shape[:-2], basis[0].size) @ basis.reshape(len(basis), -1).T


def unpack(entries: Float[Any, "*batch entry"]) -> Float[Any, "*batch dim dim"]:
    """The inverse of `pack`."""
    if entries.shape[-1] == 1:
        return entries[..., None]
    basis = symmetric_basis(packed_dimension(entries.shape[-1]))
    return (entries @ basis.reshape(len(basis), -1)).reshape(*entries.shape[:-1], *basis.shape[1:])


def congruence(left: Float[Any, "*batch out dim"]) -> Float[Any, "*batch out_entry entry"]:
    """The matrix that takes ``pack(X)`` to ``pack(left @ X @ left.T)``."""
    basis = symmetric_basis(left.shape[-1])[(None,) * (left.ndim - 2)]
    left = left[..., None, :, :]
    return pack(left @ basis @ left.mT).mT


def transform_vcov(
    vcov: Float[Any, "parameter parameter"], change: Float[Any, "out entry"], sources: int
) -> Float[Any, "changed changed"]:
    """The covariance of packed matrices after the same linear change to each."""
    size = sources * change.shape[1]
    blocks = vcov[:size, :size].reshape(sources, change.shape[1], sources, -1) @ change.T
    return (change @ blocks.reshape(sources, change.shape[1], -1)).reshape(
        sources * len(change), -1
    )


def eigh(
    matrices: Float[Any, "*batch n n"],
) -> tuple[Float[Any, "*batch n"], Float[Any, "*batch n n"]]:
    """Eigenvalues and eigenvectors, without a LAPACK call for each 1 x 1 matrix."""
    if matrices.shape[-1] == 1:
        return matrices[..., 0], namespace(matrices).ones_like(matrices)
    if isinstance(matrices, np.ndarray):
        # LAPACK raises on NaN, which has to travel on as a failure.
        finite = np.isfinite(matrices).all()
        return np.linalg.eigh(matrices) if finite else (matrices[..., 0] * np.nan, matrices)
    vectors, values = jax.lax.linalg.eigh(matrices, symmetrize_input=False)
    return values, vectors


def positive_part(matrices: Float[Any, "*batch n n"]) -> Float[Any, "*batch n n"]:
    """The nearest positive semidefinite matrices."""
    values, vectors = eigh(matrices)
    return (vectors * namespace(values).maximum(values, 0.0)[..., None, :]) @ vectors.mT


def smooth_positive_part(matrices: Float[Array, "*batch n n"]) -> Float[Array, "*batch n n"]:
    """`positive_part`, with three exact derivatives even where eigenvalues are repeated.

    Eigenvectors have no derivative there, but the span of the positive ones does. It is followed
    by chord steps on its Riccati equation, each of which gains one order.
    """
    if matrices.shape[-1] == 1:
        return jnp.where(matrices > 0, matrices, 0.0)
    values, vectors = eigh(frozen(matrices))
    inside = values > 1e-13 * jnp.max(jnp.abs(values), axis=-1, keepdims=True)
    across = ~inside[..., :, None] & inside[..., None, :]
    gaps = jnp.maximum(values[..., None, :] - values[..., :, None], 1e-300)
    rotated, turn = vectors.mT @ matrices @ vectors, _identity_like(matrices)
    for _ in range(3):
        step = jnp.where(across, jnp.linalg.solve(turn, rotated @ turn), 0.0)
        step /= jnp.where(across, gaps, 1.0)
        turn += step - step.mT
    projector = (turn * inside[..., None, :]) @ jnp.linalg.inv(turn)
    return vectors @ projector @ rotated @ vectors.mT


def square_root(matrices: Float[Any, "*batch n n"]) -> Float[Any, "*batch n n"]:
    """Symmetric roots of their positive parts. An eigenvalue that is rounding error counts as zero."""
    xp, (values, vectors) = namespace(matrices), eigh(matrices)
    kept = xp.where(values > 1e-13 * values[..., -1:], xp.abs(values), 0.0)
    return (vectors * xp.sqrt(kept)[..., None, :]) @ vectors.mT


def _differentiable_by_products(
    factorise: Callable[[Array], Inverse],
) -> Callable[[Array], Inverse]:
    """Differentiate an inverse and log-determinant without differentiating their factorisation.

    The rule calls the function itself, so derivatives of every order are matrix products.
    """

    def plain(matrices: Array) -> Inverse:
        if matrices.shape[-1] == 1:
            return 1.0 / matrices, namespace(matrices).log(matrices[..., 0, 0])
        return factorise(matrices)

    invert = jax.custom_jvp(plain)

    @invert.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Inverse, Inverse]:
        (inverse, logdet), (change,) = invert(*primals), tangents
        trace = jnp.sum(inverse.mT * change, axis=(-2, -1))
        return (inverse, logdet), (-product(product(inverse, change), inverse), trace)

    @functools.wraps(factorise)
    def either(matrices: Array) -> Inverse:
        return (plain if namespace(matrices) is np else invert)(matrices)

    return either


def _inverse_factor(matrices: Float[Any, "*batch n n"]) -> Float[Any, "*batch n n"]:
    """The inverses of Cholesky's factors; NaN unless they exist."""
    if namespace(matrices) is jnp:
        factor = jax.lax.linalg.cholesky(matrices, symmetrize_input=False)
        return jax.lax.linalg.triangular_solve(
            factor, _identity_like(matrices), left_side=True, lower=True
        )
    try:
        return np.linalg.inv(np.linalg.cholesky(matrices))
    except np.linalg.LinAlgError:
        return np.full_like(matrices, np.nan)


def solve_definite(matrix: Float[Any, "n n"], vector: Float[Any, " n"]) -> Float[Any, " n"]:
    """The solution if the matrix is positive definite, and otherwise NaN."""
    if namespace(matrix) is np:
        try:
            np.linalg.cholesky(matrix)
            return np.linalg.solve(matrix, vector)
        except np.linalg.LinAlgError:
            return vector * np.nan
    if len(vector) > _SMALL_SYSTEM:
        factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
        return jax.scipy.linalg.cho_solve((factor, True), vector)

    def eliminate(index: Array, rows: Array) -> Array:
        row, column = (jax.lax.dynamic_index_in_dim(rows, index, axis) for axis in (0, 1))
        pivot = jax.lax.dynamic_index_in_dim(row, index, 1)
        row /= jnp.where(pivot > 0, pivot, jnp.nan)
        return jnp.where(jnp.arange(len(rows))[:, None] == index, row, rows - column * row)

    return jax.lax.fori_loop(0, len(vector), eliminate, jnp.column_stack([matrix, vector]))[:, -1]


def product(
    left: Float[Array, "*batch n k"], right: Float[Array, "*batch k m"]
) -> Float[Array, "*batch n m"]:
    """``left @ right``, as plain arithmetic where XLA would surround a trivial product with copies."""
    if left.shape[-1] == 1:
        return left * right
    if left.ndim > 3 and 1 in (left.shape[-2], right.shape[-1]):
        return jnp.sum(left[..., None] * right[..., None, :, :], axis=-2)
    return left @ right


def times(
    matrices: Float[Array, "n dim dim"], vectors: Float[Array, "n dim"]
) -> Float[Array, "n dim"]:
    """Each matrix times its vector."""
    return jnp.sum(matrices * vectors[:, None, :], axis=-1)


def diagonal(matrices: Float[Array, "*batch n n"]) -> Float[Array, "*batch n"]:
    """The diagonals, as a strided slice, which compiles faster than a gather."""
    if namespace(matrices) is np:
        return matrices.diagonal(axis1=-2, axis2=-1)
    flat = matrices.reshape(*matrices.shape[:-2], -1)
    return jax.lax.slice_in_dim(flat, 0, None, matrices.shape[-1] + 1, axis=-1)


def _identity_like(matrices: Array) -> Array:
    return jnp.broadcast_to(jnp.eye(matrices.shape[-1]), matrices.shape)


@_differentiable_by_products
def invert_definite(matrices: Float[Array, "*batch n n"]) -> Inverse:
    """Inverses and log-determinants of positive definite matrices; NaN for any other."""
    half = _inverse_factor(matrices)
    return half.mT @ half, -2.0 * namespace(half).log(diagonal(half)).sum(axis=-1)


@_differentiable_by_products
def invert(matrices: Float[Array, "*batch n n"]) -> Inverse:
    """Inverses and log-determinants of matrices whose determinants are positive."""
    # LAPACK is column-major, so working on the transpose spares two copies.
    factors, _, permutation = jax.lax.linalg.lu(matrices.mT)
    solve = functools.partial(jax.lax.linalg.triangular_solve, factors, left_side=True)
    unpermuted = solve(
        solve(_identity_like(matrices), lower=True, unit_diagonal=True), lower=False
    ).mT
    logdet = jnp.sum(jnp.log(jnp.abs(diagonal(factors.mT))), axis=-1)
    if matrices.shape[-1] > _PIVOT_LOOP:
        return jnp.take_along_axis(unpermuted, jnp.argsort(permutation)[..., None], axis=-2), logdet
    # The permutation is read off a product, since XLA's loop over pivots is slow to compile.
    return jnp.round(unpermuted @ matrices).mT @ unpermuted, logdet


def take(values: Float[Array, "n *rest"], index: UInt[Any, "*picks"]) -> Float[Array, "..."]:
    """Rows by index. Unsigned indices that are in bounds compile to no checks."""
    return values.at[index].get(mode="promise_in_bounds")


def add_at(values: Float[Array, "n *rest"], index: UInt[Any, "*picks"], updates: Array) -> Array:
    """Rows added by index; the transpose of `take`."""
    return values.at[index].add(updates, mode="promise_in_bounds")
