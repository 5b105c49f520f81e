"""How table-level functions run JAX: in 64 bits, on few shapes, optionally from a disk cache."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")

_PATIENCE = 2.0
# On arrays below this size, optimising the machine code takes longer than it ever saves.
_SMALL = 30_000
# Arrays are padded to about the first of these, and up to the second by as much as double.
_SMALLEST, _ROOMY = 2048, 12_000
_UNOPTIMISED = {"xla_backend_optimization_level": 0}


def device_for(long: bool) -> Any:
    """Where one fit's work runs. Only `long` work repays compiling for an accelerator."""
    chosen = jax.config.values["jax_default_device"]
    if isinstance(chosen, jax.Device):
        return chosen
    try:
        return jax.local_devices(backend=chosen or (None if long else "cpu"))[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out.
        return jax.local_devices()[0]


def compiled(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    """Jit a kernel so that it runs in 64-bit mode whatever the user's setting, NumPy out.

    Unoptimised code compiles in about 60% of the time and runs at half the speed. By default the
    size of the arguments decides; a caller that knows better passes `optimise`. It runs where any
    argument has been placed, or else as short work does. Inside a trace it is just the kernel.
    """
    optimised = jax.jit(function, static_argnames=static)
    quick = jax.jit(function, static_argnames=static, compiler_options=_UNOPTIMISED)

    @functools.wraps(function)
    def run(*arguments: Any, optimise: bool | None = None, **keywords: Any) -> Any:
        leaves = jax.tree.leaves(arguments)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return function(*arguments, **keywords)
        if optimise is None:
            optimise = max(getattr(leaf, "size", 1) for leaf in leaves) > _SMALL
        placed = (leaf.device for leaf in leaves if isinstance(leaf, jax.Array))
        with jax.enable_x64(), jax.default_device(next(placed, device_for(long=False))):
            return jax.device_get((optimised if optimise else quick)(*arguments, **keywords))

    return run


def on_host(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run a kernel on NumPy's arrays, for work so small that compiling it could never pay."""
    return np.errstate(all="ignore")(function)


def padded_size(size: int) -> int:
    """Round up by at most a quarter, to a size that many inputs share and so compile once."""
    step = 1 << max(size.bit_length() - 3, 0)
    return -(-size // step) * step


def roomy_size(size: int, entries_each: float = 1.0) -> int:
    """`padded_size`, but a power of two while the array is so small that compiling costs far more."""
    if size * entries_each > _ROOMY:
        return padded_size(size)
    return 1 << (max(size, int(_SMALLEST / entries_each / 2) + 1) - 1).bit_length()


class Progress:
    """A bar that appears once work has taken two seconds, on a terminal or in a notebook only."""

    def __init__(self) -> None:
        self._begun = time.monotonic()
        self._bar: Any = None
        self._watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())

    def show(self, text: str, done: float) -> None:
        """Report the stage, and the share of it that is done."""
        if self._bar is None and self._watched and time.monotonic() - self._begun > _PATIENCE:
            from tqdm import tqdm

            self._bar = tqdm(total=1.0, leave=False, bar_format="gtjax |{bar:20}| {desc}")
        if self._bar is not None:
            self._bar.n = min(done, 1.0) if done > 0 else 0.0
            self._bar.set_description_str(text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def watched(steps: Iterable[T], total: int, noun: str) -> Iterator[T]:
    """The same steps, with a progress bar once they have taken a while."""
    with contextlib.closing(Progress()) as bar:
        for done, step in enumerate(steps, 1):
            bar.show(f"{noun} {done:,} of {total:,}", done / total)
            yield step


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
