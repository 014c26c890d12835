"""Setting up the libraries, and the cluster, for a job."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
from threadpoolctl import threadpool_limits

from kinems.options import ResourceOptions
from kinems.runtime.compilation_cache import cache_folder, trim
from kinems.runtime.memory import memory_for_data, share_one_heap
from kinems.runtime.process import PROCESS, loading
from kinems.runtime.resources import Resources, thread_count

# JAX's defaults, for which the networks and fields are written. With them a seed gives the same image.
JAX_ARITHMETIC = {
    "jax_enable_x64": False,
    "jax_numpy_rank_promotion": "allow",
    "jax_numpy_dtype_promotion": "standard",
    "jax_default_prng_impl": "threefry2x32",
}
PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


@contextmanager
def running(
    options: ResourceOptions, scheduler: str | None = None, inputs: Sequence[Path] = (), one_heap: bool = True
) -> Iterator[Resources]:
    if one_heap:
        share_one_heap()
    memory, cluster = memory_for_data(options), None
    with PROCESS.borrowed(), ExitStack() as stack:
        PROCESS.change(_without_library_threads)
        if scheduler is not None:
            from kinems.runtime.cluster import Cluster  # slow to import

            cluster = stack.enter_context(Cluster.connected(scheduler, inputs))
        yield Resources(options.threads, memory, cluster)


@contextmanager
def _without_library_threads() -> Iterator[None]:
    """kinems shares out the cores itself, so BLAS and dask start no threads of their own."""
    # To choose a way of rechunking by itself, dask would import its cluster package, which is slow.
    settings = {"scheduler": dask.get, "array.rechunk.method": "tasks"}
    with threadpool_limits(1, "blas"), dask.config.set(settings):
        yield


def configure_jax(threads: int | None = None) -> None:
    """Imports JAX, and sets it up until the call to kinems ends."""
    PROCESS.change(_jax_threads, threads)
    PROCESS.change(_gpu_memory_on_demand)
    PROCESS.change(_jax_settings)


@contextmanager
def _jax_threads(threads: int | None) -> Iterator[None]:
    """JAX fixes its threads for good when it first computes, so a caller who uses it keeps every core."""
    if "PJRT_NPROC" in os.environ:
        yield
        return
    count = thread_count(None if PROCESS.caller_has_jax else threads)
    os.environ["PJRT_NPROC"] = str(max(2, count))  # with one, the wgridder's callback may deadlock
    try:
        yield
    finally:
        os.environ.pop("PJRT_NPROC", None)


@contextmanager
def _gpu_memory_on_demand() -> Iterator[None]:
    """JAX would take three quarters of a GPU when it first computes. A user's own setting stands."""
    is_ours = PREALLOCATE not in os.environ
    os.environ.setdefault(PREALLOCATE, "false")
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop(PREALLOCATE, None)


@contextmanager
def _jax_settings() -> Iterator[None]:
    """Single precision, and a cache of compiled code unless the caller has one."""
    with loading("jax"):
        import jax
        from jax.experimental.compilation_cache.compilation_cache import reset_cache

    settings: dict[str, Any] = dict(JAX_ARITHMETIC)
    with ThreadPoolExecutor(1) as other:  # in this thread, a `with` block would hide the process's values
        before = other.submit(lambda: dict(jax.config.values)).result()
    with ExitStack() as undo:
        if before["jax_compilation_cache_dir"] is None and (folder := cache_folder()):
            settings |= {
                "jax_compilation_cache_dir": str(folder),
                "jax_persistent_cache_min_compile_time_secs": 0,
            }
            undo.callback(trim, folder)
            undo.callback(reset_cache)  # or JAX would go on using the folder for the caller's code
        for name, value in settings.items():
            undo.callback(jax.config.update, name, before[name])
            jax.config.update(name, value)
        yield
