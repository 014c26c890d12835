"""Setting up the libraries, and the cluster, for a job."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dask
from platformdirs import user_cache_path
from threadpoolctl import threadpool_limits

from kinems.options import ResourceOptions
from kinems.runtime.memory import memory_for_data, share_one_heap
from kinems.runtime.resources import Resources, thread_count


@contextmanager
def running(
    options: ResourceOptions, scheduler: str | None = None, inputs: Sequence[Path] = (), one_heap: bool = True
) -> Iterator[Resources]:
    """kinems shares out the cores itself, so BLAS and dask start no threads of their own."""
    if one_heap:
        share_one_heap()
    memory, cluster = memory_for_data(options), None
    with (
        threadpool_limits(1, "blas"),
        dask.config.set(scheduler=dask.get),
        ExitStack() as stack,
    ):
        if scheduler is not None:
            from kinems.runtime.cluster import Cluster  # slow to import

            cluster = stack.enter_context(Cluster.connected(scheduler, inputs))
        yield Resources(options.threads, memory, cluster)


def configure_jax(threads: int | None = None) -> None:
    """Keep compiled code between runs, unless the caller has a cache of its own. Imports JAX."""
    # Read when JAX first computes. The wgridder's callback needs a second thread, or it may deadlock.
    os.environ.setdefault("PJRT_NPROC", str(max(2, thread_count(threads))))
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        with suppress(OSError):  # a read-only home costs only the compile time
            jax.config.update("jax_compilation_cache_dir", str(user_cache_path("kinems", ensure_exists=True)))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
