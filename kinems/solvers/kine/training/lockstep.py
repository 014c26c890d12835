"""Training a video's segments as one batch, for a GPU.

One segment is far too small to fill a GPU, and each of its steps launches hundreds of kernels. A batch of
segments shares those launches.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Lock
from typing import Any


class Lockstep:
    """Gathers one call from each thread that has `joined`, and answers them all with one of `together`.

    `together` takes a list of calls and gives a list of results. The list is always filled up to `size`, so
    that it is compiled once.
    """

    def __init__(self, together: Callable[[list[tuple]], list[Any]], size: int) -> None:
        self._together, self._size = together, size
        self._lock, self._members = Lock(), 0
        self._waiting: list[tuple[tuple, Future]] = []

    @contextmanager
    def joined(self) -> Iterator[None]:
        with self._lock:
            self._members += 1
        try:
            yield
        finally:
            with self._lock:
                self._members -= 1
                self._run_if_all_wait()

    def __call__(self, *arguments: Any) -> Any:
        result: Future = Future()
        with self._lock:
            self._waiting.append((arguments, result))
            self._run_if_all_wait()
        return result.result()

    def _run_if_all_wait(self) -> None:
        if not self._waiting or len(self._waiting) < self._members:
            return
        calls, results = zip(*self._waiting, strict=True)
        self._waiting = []
        try:
            answers = self._together([*calls, *calls[:1] * (self._size - len(calls))])
        except Exception as error:
            for result in results:
                result.set_exception(error)
        else:
            for result, answer in zip(results, answers, strict=False):
                result.set_result(answer)
