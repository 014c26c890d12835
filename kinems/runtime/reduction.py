"""Combining many partial results."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def pairwise_reduce(combine: Callable[[T, T], T], values: Iterable[T]) -> T:
    """As `functools.reduce`, but in a tree, so that a growing result is not copied for every value."""
    partial: list[T] = []
    for count, value in enumerate(values, 1):
        partial.append(value)
        for _ in range((count & -count).bit_length() - 1):
            partial[-2:] = [combine(*partial[-2:])]
    while partial[1:]:
        partial[-2:] = [combine(*partial[-2:])]
    return partial[0]
