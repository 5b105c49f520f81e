"""The array functions under gtjax, for use inside your own JAX programs (in 64-bit mode)."""

from gtjax_kernels import (
    blocks,
    coefficients,
    cone,
    decisions,
    flow,
    laplace,
    linalg,
    pairs,
    posterior,
    replicates,
    search,
    sites,
    strata,
    wishart,
)

__all__ = [
    "blocks",
    "coefficients",
    "cone",
    "decisions",
    "flow",
    "laplace",
    "linalg",
    "pairs",
    "posterior",
    "replicates",
    "search",
    "sites",
    "strata",
    "wishart",
]
