"""Independent work, such as planes, pointings, Stokes parameters and draws, over cores and over a cluster.

Each piece is given its own share of the `Resources`. Results and log messages come in the order of the
pieces, wherever and whenever they ran.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from itertools import pairwise
from threading import get_ident
from typing import TypeVar, cast

import numpy as np

from kinems.runtime.resources import Resources, thread_count
from kinems.runtime.threads import in_threads

S = TypeVar("S")
T = TypeVar("T")

TASKS_PER_SLOT = 2  # of a cluster; each is sent the whole work and pays for the gridder's FFTs, so few
MOST_SIDE_BY_SIDE = 8  # Python runs one thread at a time, so further cores go to the libraries within each

_HELD: ContextVar[list[logging.LogRecord] | None] = ContextVar("held", default=None)


def spread(
    work: Callable[[S, Resources], T],
    items: Sequence[S],
    resources: Resources,
    piece_bytes: float,
    report: Callable[[float], None] = lambda fraction: None,
) -> Iterator[T]:
    """`work` on each item: on the cluster's workers if there is one, and `side_by_side` on each machine.

    Items too few to keep half of the cluster busy stay here, and may use it for their passes over the data.
    `report` is told the fraction that the cluster has done.
    """
    if resources.cluster is None or len(items) <= max(1, resources.cluster.slots // 2):
        return side_by_side(work, items, resources, piece_bytes)
    on_worker = partial(_on_worker, work, resources, piece_bytes)
    runs = resources.cluster.map(on_worker, shared_out(items, resources.cluster.slots), report)
    return (result for run in runs for result in run)


def shared_out(items: Sequence[S], slots: int) -> list[Sequence[S]]:
    """A few runs of the items for each of a cluster's `slots`."""
    edges = np.linspace(0, len(items), min(len(items), TASKS_PER_SLOT * slots) + 1).astype(int)
    return [items[start:end] for start, end in pairwise(edges)]


def side_by_side(
    work: Callable[[S, Resources], T], items: Sequence[S], resources: Resources, piece_bytes: float
) -> Iterator[T]:
    """On this machine's cores. The caller has set aside one piece's `piece_bytes`.

    As many more run at once as fit in half of the memory that is left.
    """
    threads, spare = thread_count(resources.threads), max(resources.memory, 0)
    count = min(threads, len(items), MOST_SIDE_BY_SIDE, 1 + int(spare / 2 / max(piece_bytes, 1)))
    if count <= 1:
        yield from (work(item, resources) for item in items)
        return
    share = replace(resources, threads=threads // count, memory=(spare - (count - 1) * piece_bytes) / count)
    for name in [name for name in list(logging.root.manager.loggerDict) if name.startswith("kinems.")]:
        logging.getLogger(name).addFilter(_is_not_held)

    def quietly(item: S) -> tuple[list[logging.LogRecord], T | None, Exception | None]:
        _HELD.set(records := list[logging.LogRecord]())
        try:
            return records, work(item, share), None
        except Exception as error:
            return records, None, error

    with closing(in_threads(quietly, items, count)) as outcomes:
        for records, result, error in outcomes:
            for record in records:
                record.thread = get_ident()  # by which a cluster's worker knows its task's messages
                logging.getLogger(record.name).handle(record)
            if error:
                raise error
            yield cast(T, result)


def _is_not_held(record: logging.LogRecord) -> bool:
    if (held := _HELD.get()) is not None:
        held.append(record)
    return held is None


def _on_worker(
    work: Callable[[S, Resources], T], resources: Resources, piece_bytes: float, items: Sequence[S]
) -> list[T]:
    return list(side_by_side(work, items, resources, piece_bytes))
