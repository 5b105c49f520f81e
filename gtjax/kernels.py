"""The array functions under gtjax, for use inside your own JAX programs (in 64-bit mode)."""

from gtjax_kernels import coefficients, cone, linalg, search, strata

__all__ = ["coefficients", "cone", "linalg", "search", "strata"]
