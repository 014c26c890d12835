"""Setting JAX up for a job."""

import os
from contextlib import suppress

from platformdirs import user_cache_path

from kinems.core.threads import thread_count


def configure_jax(threads: int | None = None) -> None:
    """Keep compiled code between runs, unless the caller has a cache of its own. Imports JAX."""
    # Read when JAX first computes. The wgridder's callback needs a second thread, or it may deadlock.
    os.environ.setdefault("PJRT_NPROC", str(max(2, thread_count(threads))))
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        with suppress(OSError):  # a read-only home costs only the compile time
            jax.config.update("jax_compilation_cache_dir", str(user_cache_path("kinems", ensure_exists=True)))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
