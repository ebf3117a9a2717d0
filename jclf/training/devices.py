"""Where arrays live, how work is spread over devices, and at what precision."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree
from numpy.typing import DTypeLike

AXIS = "seeds"
BLOCK_ROWS = 512
SMALL_CELLS = 200_000
"""Up to this many rows × columns, compiling a program takes longer than running it."""
HOST_BYTES = 1_000_000_000
"""What one job may assume of a device that does not say how much memory it has free, such as a CPU."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def local_mesh(start: int = 0, stop: int | None = None) -> Mesh:
    return Mesh(np.array(jax.local_devices()[start:stop]), (AXIS,))


def first_device(mesh: Mesh) -> Mesh:
    return Mesh(mesh.devices[:1], (AXIS,))


def host_mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices(backend="cpu")[:1]), (AXIS,))


def by_default_on(mesh: Mesh) -> AbstractContextManager:
    """JAX traces a program again under each setting of this, so it is set only where that changes something."""
    device = mesh.devices[0]
    return nullcontext() if device == jax.local_devices()[0] else jax.default_device(device)


def on_accelerator() -> bool:
    """An accelerator wants one wide `vmap` and loops of fixed length. A CPU is faster with a seed for each core.

    JCLF_ACCELERATOR_PATH=1 takes the accelerator's way on a CPU, to check it.
    """
    return jax.default_backend() != "cpu" or os.environ.get("JCLF_ACCELERATOR_PATH") == "1"


def free_bytes(mesh: Mesh) -> int:
    """On the device of the mesh that has the least."""
    reports = [device.memory_stats() or {} for device in mesh.devices]
    return min(r["bytes_limit"] - r["bytes_in_use"] if "bytes_limit" in r else HOST_BYTES for r in reports)


def is_out_of_memory(error: BaseException) -> bool:
    """XLA's errors have no classes of their own. On a GPU, memory may also run out while it tries kernels."""
    status, _, message = str(error).lower().partition(":")
    is_hidden = status in ("internal", "not_found") and ("out of memory" in message or "all configs failed" in message)
    return isinstance(error, MemoryError) or status == "resource_exhausted" or is_hidden


def worker_meshes(seeds: int) -> list[Mesh]:
    """A mesh for each job that can run at once. Seeds are sharded over devices, and spare devices take other jobs."""
    devices = jax.local_device_count()
    size = max(size for size in range(1, min(seeds, devices) + 1) if devices % size == 0)
    meshes = [local_mesh(start, start + size) for start in range(0, devices, size)]
    return meshes if on_accelerator() else meshes * max(1, cores() // devices)


def rounded_up(size: int, steps: int = 4) -> int:
    """One of a few sizes between each power of 2 and the next, so that similar shapes share a compiled program."""
    step = max(1, (1 << size.bit_length()) // (2 * steps))
    return size + -size % step


def shared_shape(rows: int, columns: int) -> tuple[int, int]:
    """A shape to pad to. The smallest data is padded most: there compiling costs far more than the wasted work."""
    if rows * columns > SMALL_CELLS or columns > 128:
        return rows, columns
    if rows * columns > 8_000:
        return rounded_up(rows, 8), rounded_up(max(columns, 8), 4)
    return rounded_up(max(rows, 128), 2), rounded_up(max(columns, 8), 1 if columns <= 32 else 2)


def in_blocks(function: Callable[[PyTree], PyTree], rows: PyTree) -> PyTree:
    """Apply it to a block of rows at a time, so that a network's values stay in cache. The last block overlaps.

    The rows run along the first axis of the arguments, and along the last axis of the results.
    """
    count = len(jax.tree.leaves(rows)[0])
    if count <= BLOCK_ROWS:
        return function(rows)

    def block(start: Any) -> PyTree:
        return function(jax.tree.map(lambda array: jax.lax.dynamic_slice_in_dim(array, start, BLOCK_ROWS), rows))

    def fill(index: Any, answers: PyTree) -> PyTree:
        put = partial(jax.lax.dynamic_update_slice_in_dim, start_index=index * BLOCK_ROWS, axis=-1)
        return jax.tree.map(put, answers, block(index * BLOCK_ROWS))

    blank = jax.tree.map(lambda part: jnp.zeros((*part.shape[:-1], count), part.dtype), jax.eval_shape(block, 0))
    return jax.lax.fori_loop(0, math.ceil(count / BLOCK_ROWS), fill, blank)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros on a 64-byte boundary, which JAX on a CPU uses in place instead of copying."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def replicate(tree: PyTree, mesh: Mesh) -> PyTree:
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec()))


def shard(tree: PyTree, mesh: Mesh) -> PyTree:
    """Split every leaf's first axis over the mesh."""
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec(AXIS)))


def full_precision[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Keep float32 products in float32. By default recent GPUs round them to TF32, and TPUs to bfloat16."""

    @wraps(function)
    def precise(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("float32"):
            return function(*args, **kwargs)

    return precise


@contextmanager
def host_float64() -> Iterator[None]:
    """Run JAX in float64 on the CPU, for this thread only. Accelerators are slow at it or lack it."""
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield


def describe() -> str:
    devices = jax.devices()
    return f"{len(devices)} x {devices[0].device_kind}" if len(devices) > 1 else devices[0].device_kind
