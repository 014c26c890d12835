"""The cores, memory and cluster that a job may use."""

import os
import resource
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dask.system import CPU_COUNT

if TYPE_CHECKING:
    from kinems.runtime.cluster import Cluster

CHUNK_BYTES = 100e6  # to read and work on a chunk of visibilities
CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def thread_count(wanted: int | None = None) -> int:
    return wanted or CPU_COUNT


def machine_memory() -> float:
    """The bytes that this machine has, or that a container or `ulimit` leaves to this process."""
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    texts = [path.read_text().strip() for path in map(Path, CGROUP_LIMITS) if path.exists()]
    limits += [int(text) for text in texts if text.isdigit()]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(one for one in (installed, *limits) if one > 0)


@dataclass(frozen=True)
class Resources:
    threads: int | None = None  # the user's limit
    memory: float = 1e9  # bytes left for visibilities
    cluster: "Cluster | None" = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Sent to a worker, they become those of one task there: the worker decides how many run at once."""
        return Resources, (self.threads or 1, self.memory)
