"""Running tasks on a dask.distributed cluster, whose scheduler places them and repeats any that are lost."""

import gc
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import dask
import distributed

from kinems.errors import InputError
from kinems.runtime.process import PROCESS
from kinems.runtime.reduction import pairwise_reduce

log = logging.getLogger(__name__)

S = TypeVar("S")
T = TypeVar("T")

CONNECT_SECONDS = 3.0
FIRST_WORKER_SECONDS = 10.0
DESERTED_SECONDS = 60.0  # without any worker; time enough for one to be restarted


@dataclass(frozen=True)
class Cluster:
    client: distributed.Client

    @classmethod
    @contextmanager
    def connected(cls, address: str, paths: Sequence[Path]) -> Iterator["Cluster"]:
        """To the scheduler at `address`, whose workers must all see these `paths`."""
        try:
            distributed.comm.get_address_host_port(address.strip())  # without one, dask would start a cluster
            client = distributed.Client(address.strip(), timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            cause = f"No dask scheduler answers at {address!r} ({error})"
            raise InputError(
                cause, "Give the address that dask scheduler prints, as tcp://HOST:8786"
            ) from None
        with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            _check_workers(client, address, [path.resolve() for path in paths])
            yield cls(client)
            client.run(_restore_worker, on_error="ignore")
            # Workers would otherwise keep the sets open, and MODEL_DATA could not be replaced.
            client.run(gc.collect, on_error="ignore")

    @property
    def slots(self) -> int:
        """How many tasks run at once."""
        return max(1, sum(self.client.nthreads().values()))

    def map(self, work: Callable[[S], T], items: Sequence[S], report: Callable[[float], None]) -> list[T]:
        """`work` on each item. `report` is told the fraction done."""
        return self._gather(_tasks(work, items), report)

    def reduce(self, work: Callable[[S], T], items: Sequence[S], combine: Callable[[T, T], T]) -> T:
        """`work` on each item, and `combine` the results on the workers, in a tree that keeps their order."""
        merge = partial(dask.delayed(_merge), dask.delayed(cloudpickle.dumps(combine)))
        return self._gather([pairwise_reduce(merge, _tasks(work, items))], lambda fraction: None)[0]

    def _gather(self, tasks: list[Any], report: Callable[[float], None]) -> list[Any]:
        futures, staffed = self.client.compute(tasks), time.monotonic()
        try:
            while not _ended(futures):
                report(sum(future.done() for future in futures) / len(futures))
                staffed = time.monotonic() if self.client.nthreads() else staffed
                if time.monotonic() - staffed > DESERTED_SECONDS:
                    raise OSError("it has no workers left")
            results, logs = zip(*self.client.gather(futures), strict=True)
        except (distributed.KilledWorker, distributed.CancelledError, OSError) as error:
            mend = "Check the logs of its scheduler and workers; if those ran out of memory, lower --memory"
            raise OSError(f"The cluster failed ({error}). {mend}.") from error
        for level, message in (record for records in logs for record in records):
            log.log(level, message)
        return list(results)


def _ended(futures: list[distributed.Future]) -> bool:
    """Whether all are done, or one has failed, within a second."""
    try:
        with futures[0].client.as_current():
            distributed.wait(futures, timeout=1)
    except TimeoutError:
        return any(future.status == "error" for future in futures)
    return True


def _check_workers(client: distributed.Client, address: str, paths: list[Path]) -> None:
    def describe() -> tuple[str, list[Path]]:
        return version("kinems"), [path for path in paths if not path.exists()]

    try:
        client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
    except TimeoutError:
        raise InputError(f"The scheduler at {address} has no workers", f"Run dask worker {address}") from None
    for worker, found in client.run(describe, on_error="return").items():
        if isinstance(found, Exception) or found[0] != version("kinems"):
            raise InputError(f"The worker at {worker} lacks kinems {version('kinems')}", "Install it there")
        if found[1]:
            raise InputError(f"The worker at {worker} cannot see {found[1][0]}", "Use a shared file system")


def _tasks(work: Callable[[S], T], items: Sequence[S]) -> list[Any]:
    """Arguments travel as bytes, since unpickling a reader opens its set, which the scheduler must not do."""
    shared = dask.delayed(cloudpickle.dumps(work))
    return [dask.delayed(_work)(shared, cloudpickle.dumps(item)) for item in items]


def _work(work: bytes, item: bytes) -> tuple[Any, list[tuple[int, str]]]:
    """The result, and what this thread logged meanwhile."""
    logger, kept, thread = logging.getLogger("kinems"), BufferingHandler(10**6), threading.get_ident()
    kept.addFilter(lambda record: record.thread == thread)
    PROCESS.change(_logging_everything)
    logger.addHandler(kept)
    try:
        result = cloudpickle.loads(work)(cloudpickle.loads(item))
    finally:
        logger.removeHandler(kept)
    return result, [(record.levelno, record.getMessage()) for record in kept.buffer]


@contextmanager
def _logging_everything() -> Iterator[None]:
    """A worker may be a thread of the caller's own process."""
    logger = logging.getLogger("kinems")
    level = logger.level
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.setLevel(level)


def _restore_worker() -> None:
    PROCESS.restore()


def _merge(combine: bytes, a: tuple[Any, list], b: tuple[Any, list]) -> tuple[Any, list]:
    return cloudpickle.loads(combine)(a[0], b[0]), a[1] + b[1]
