"""Independent pieces of work, side by side on this machine's cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")


def in_threads(work: Callable[[S], T], items: Iterable[S], threads: int) -> Iterator[T]:
    """`work` on each item. The results come in order, and are never far ahead of their consumer."""
    if threads <= 1 or (isinstance(items, Sized) and len(items) == 1):
        yield from map(work, items)
        return
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def for_each(work: Callable[[S], object], items: Iterable[S], threads: int) -> None:
    """For `work` that fills in its own part of some array."""
    deque(in_threads(work, items, threads), maxlen=0)
