"""Arrays in, arrays out: the numerical core of gtjax, in pure JAX.

Kernels know no labels and never raise on values: a failure is a flag in their result. They need
64-bit mode, and the caller jits them. Users reach them as ``gtjax.kernels``.
"""
