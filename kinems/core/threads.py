"""How many cores a job may use."""

import os


def thread_count(wanted: int | None = None) -> int:
    if wanted:
        return wanted
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
