"""Pieces of work in threads, which stop when nobody waits for them any longer."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from threading import Event
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")

_ABANDONED: ContextVar[tuple[Event, ...]] = ContextVar("abandoned", default=())  # one for each enclosing call


class Abandoned(BaseException):
    """Ends a thread's work, as Ctrl-C ends the main thread's."""


def in_threads(work: Callable[[S], T], items: Iterable[S], threads: int) -> Generator[T, None, None]:
    """`work` on each item. The results come in order, and are never far ahead of their consumer.

    After Ctrl-C or an error, the work that is still running ends at its own next call of this function.
    """
    is_alone = threads <= 1 or (isinstance(items, Sized) and len(items) == 1)
    items = map(_unless_abandoned, items)
    if is_alone:
        yield from map(work, items)
        return
    abandoned, pending = Event(), deque[Future[T]]()

    def watched(item: S) -> T:
        _ABANDONED.set((*_ABANDONED.get(), abandoned))
        return work(_unless_abandoned(item))

    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                pending.append(pool.submit(copy_context().run, watched, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            abandoned.set()


def for_each(work: Callable[[S], object], items: Iterable[S], threads: int) -> None:
    """For `work` that fills in its own part of some array."""
    deque(in_threads(work, items, threads), maxlen=0)


def _unless_abandoned(item: S) -> S:
    if any(event.is_set() for event in _ABANDONED.get()):
        raise Abandoned
    return item
