"""How table-level functions run JAX: in 64 bits, on few shapes, optionally from a disk cache."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax


def compiled(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    """Jit a kernel so that it runs in 64-bit mode whatever the user's setting, NumPy out."""
    jitted = jax.jit(function, static_argnames=static)

    @functools.wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        with jax.enable_x64():
            return jax.device_get(jitted(*arguments, **keywords))

    return run


def padded_size(size: int, least: int = 1) -> int:
    """Round up by at most a quarter, to a size that many inputs share and so compile once."""
    step = 1 << max(size.bit_length() - 3, 0)
    return max(least, -(-size // step) * step)


def enable_compile_cache(directory: str | os.PathLike[str] | None = None) -> None:
    """Keep compiled kernels on disk, so that later processes skip compiling.

    This sets JAX's persistent cache for the whole process. The command line calls it; the library
    never does.

    Parameters
    ----------
    directory
        By default `GTJAX_CACHE_DIR`, or else a private folder in the user's cache. Whoever can
        write to it can run code as you.
    """
    import platformdirs

    folder = Path(
        directory or os.environ.get("GTJAX_CACHE_DIR") or platformdirs.user_cache_dir("gtjax")
    )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
