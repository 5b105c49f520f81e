"""Running a kernel over many rows: in chunks of bounded memory, on every device that JAX sees."""

import functools
import os
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gtjax.errors import whole_number
from gtjax.runtime import watched

T = TypeVar("T")

# A vmapped search waits for its slowest row, so a CPU does best on few; a GPU needs many.
_CPU_ROWS, _GPU_ROWS = 256, 65_536
_CPU_BYTES = 2.5e8
# On matrices this small, trying out a GPU's kernels takes longer than the best of them saves.
_UNTUNED = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


@functools.lru_cache(maxsize=64)
def _sharded(kernel: Callable[..., Any], options: Hashable, mesh: Mesh) -> Callable[..., Any]:
    def rows(own: Any, shared: tuple[Any, ...]) -> Any:
        with jax.numpy_rank_promotion("allow"):
            return jax.vmap(lambda one: kernel(one, *shared, options))(own)

    flags = _UNTUNED if jax.default_backend() == "gpu" else {}
    if mesh.size == 1:
        return jax.jit(rows, compiler_options=flags)
    # Under plain jit, every step of the search would wait for all the devices.
    split, whole = PartitionSpec("rows"), PartitionSpec()
    mapped = jax.shard_map(
        rows, mesh=mesh, in_specs=(split, whole), out_specs=split, check_vma=False
    )
    return jax.jit(mapped, out_shardings=NamedSharding(mesh, whole), compiler_options=flags)


def _accelerator_bytes() -> float:
    """A chunk's share of what JAX may use. Two chunks are under way at once."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 16e9) / 4


def run(
    kernel: Callable[..., T],
    rows: Callable[[np.ndarray], Any],
    count: int,
    shared: tuple[Any, ...],
    options: Hashable,
    row_bytes: float,
    chunk: int | None,
) -> T:
    """Stack ``kernel(row, *shared, options)`` for `count` rows. Every host gets it all.

    `rows` makes the inputs at some positions, so that only a chunk's are ever held.
    """
    mesh = Mesh(np.array(jax.devices()), ("rows",))
    on_cpu = jax.default_backend() == "cpu"
    most, budget = (_CPU_ROWS, _CPU_BYTES) if on_cpu else (_GPU_ROWS, _accelerator_bytes())
    # Powers of sixteen, so that few sizes are ever compiled.
    enough = 16 ** -(-(-(-count // mesh.size)).bit_length() // 4)
    each = max(min(most, enough, 1 << int(np.log2(budget / row_bytes + 1))), 1)
    size = mesh.size * (each if chunk is None else -(-whole_number(chunk, "chunk") // mesh.size))
    function = _sharded(kernel, options, mesh)

    def place(tree: Any, *spec: str) -> Any:
        sharding = NamedSharding(mesh, PartitionSpec(*spec))
        with jax.enable_x64():
            return jax.tree.map(
                lambda x: jax.make_array_from_callback(
                    np.shape(x), sharding, np.asarray(x).__getitem__
                ),
                tree,
            )

    placed = place(shared)

    def one(start: int) -> T:
        picks = np.minimum(np.arange(start, start + size), count - 1)
        with jax.enable_x64():
            return jax.device_get(function(place(rows(picks), "rows"), placed))

    # One CPU device leaves cores idle on matrices this small, and a GPU would wait for its next
    # chunk. Several devices must be called in order.
    workers = 1 if mesh.size > 1 else min(os.cpu_count() or 1, 8 if on_cpu else 2)
    starts = range(0, count, size)
    pool = ThreadPoolExecutor(workers)
    try:
        done = [one(0), *watched(pool.map(one, starts[1:]), len(starts) - 1, "chunk")]
    finally:
        pool.shutdown(cancel_futures=True)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *done)
