"""Many fits in one call, and fits inside a JAX program."""
