"""Reading lazy windows piece by piece, so that memory does not grow with the data."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import dask
import numpy as np
import xarray as xr
from dask.core import flatten
from dask.optimization import cull

from kinems.data.block import Block
from kinems.runtime.resources import CHUNK_BYTES, Resources, thread_count
from kinems.runtime.threads import in_threads

S = TypeVar("S")
T = TypeVar("T")

CHUNK_SAMPLES = 2**20  # smaller pieces are joined up to this size
MOST_READERS = 8  # casacore reads under the GIL, so more threads only wait


@dataclass(frozen=True)
class Piece:
    """Some rows of one window."""

    window: int  # its place among the windows
    held: dict[str, np.ndarray]
    keys: dict[str, list[Any]]  # for each array that is not held, its parts in the chunk's graph


@dataclass(frozen=True)
class Chunk:
    """Pieces that are read together: a file may hold its windows' rows in turn."""

    pieces: list[Piece]
    graph: dict[Hashable, Any]

    def blocks(self) -> list[Block]:
        return [Block(**arrays) for arrays in self.read(*Block.__dataclass_fields__)]

    def read(self, *names: str) -> list[dict[str, np.ndarray]]:
        """These fields of each piece's Block. Only the columns that they need are read."""
        keys = [key for piece in self.pieces for name in names for key in piece.keys.get(name, ())]
        parts = dict(zip(keys, dask.get(cull(self.graph, keys)[0], keys), strict=True)) if keys else {}

        def array(piece: Piece, name: str) -> np.ndarray:
            if name in piece.held:
                return piece.held[name]
            own = [parts[key] for key in piece.keys[name]]
            return np.concatenate(own, axis=int(own[0].ndim == 3)) if own[1:] else own[0]

        return [{name: array(piece, name) for name in names} for piece in self.pieces]


def chunks_of(windows: Sequence[xr.Dataset]) -> list[Chunk]:
    """A lazy window's attribute `reads` names, for each of its dask chunks, the read that it comes from."""
    graph: dict[Hashable, Any] = {}
    held, keys, chunks = [], [], []
    reads: dict[Hashable, list[tuple[int, int, int]]] = defaultdict(list)
    for number, window in enumerate(windows):
        arrays = {str(name): variable.data for name, variable in window.variables.items()}
        lazy = {name: array for name, array in arrays.items() if dask.is_dask_collection(array)}
        held.append({name: array for name, array in arrays.items() if name not in lazy})
        keys.append({name: list(flatten(array.__dask_keys__())) for name, array in lazy.items()})
        if not lazy:
            reads[number] = [(number, 0, window.sizes["row"])]
            continue
        for layer in window.__dask_graph__().layers.values():
            graph.update(layer)
        for place, (read, rows) in enumerate(zip(window.reads, window.chunks["row"], strict=True)):
            reads[read].append((number, place, rows))
    row_samples = [window.sizes["stokes"] * window.sizes["chan"] for window in windows]

    def samples(read: list[tuple[int, int, int]]) -> int:
        return sum(rows * row_samples[number] for number, _, rows in read)

    for group in batched(reads.values(), samples, CHUNK_SAMPLES):
        by_window = defaultdict(list)
        for number, place, _ in (part for read in group for part in read):
            by_window[number].append(place)
        pieces = [
            Piece(
                number,
                held[number],
                {name: [every[place] for place in places] for name, every in keys[number].items()},
            )
            for number, places in by_window.items()
        ]
        wanted = [key for piece in pieces for own in piece.keys.values() for key in own]
        chunks.append(Chunk(pieces, cull(graph, wanted)[0]))
    return chunks


@dataclass(frozen=True)
class Stream:
    """The chunks that one process goes through."""

    chunks: Sequence[Chunk]
    resources: Resources

    def blocks(self, measure: Callable[[Block], T]) -> Iterator[T]:
        """`measure` every block, in order."""
        for results in self.map(lambda chunk: list(map(measure, chunk.blocks())), self.chunks):
            yield from results

    def map(self, work: Callable[[S], T], items: Iterable[S]) -> Iterator[T]:
        """In order, on as many threads as there is memory for chunks, and never far ahead of the consumer."""
        affordable = int(self.resources.memory / 3 / CHUNK_BYTES)
        threads = max(1, min(thread_count(self.resources.threads), MOST_READERS, affordable))
        return in_threads(work, items, threads)


def batched(items: Iterable[T], size: Callable[[T], float], most: float) -> Iterator[list[T]]:
    """Runs of items whose sizes add up to `most` or less, or that hold one item."""
    batch: list[T] = []
    total = 0.0
    for item in items:
        if batch and total + size(item) > most:
            yield batch
            batch, total = [], 0.0
        batch.append(item)
        total += size(item)
    if batch:
        yield batch


def merged_by_key(combine: Callable[[T, T], T], a: dict[S, T], b: dict[S, T]) -> dict[S, T]:
    return a | b | {key: combine(a[key], b[key]) for key in a.keys() & b.keys()}
