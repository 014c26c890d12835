"""One pass of the data through the wgridder, in bounded memory.

Chunks are taken in batches, each of which pays once for the gridder's FFTs. A batch is degridded, read and
folded, and gridded; while it is read, the gridder works on its neighbours.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, pairwise
from operator import add, iadd
from typing import NamedTuple, TypeVar

import numpy as np

from kinems.data.block import Block
from kinems.data.chunks import Chunk, Stream, batched, merged_by_key
from kinems.data.visibilities import Visibilities
from kinems.measurement.folding import ERROR, Run, lay_out
from kinems.measurement.packing import Packing
from kinems.measurement.wgridder import WGridder
from kinems.runtime.memory import GRIDDER_BYTES
from kinems.runtime.resources import thread_count
from kinems.runtime.spreading import MOST_SIDE_BY_SIDE
from kinems.runtime.threads import in_threads
from kinems.sky.grid import ImageGrid
from kinems.sky.spans import Spans

FEWEST_NODES = 6_000_000  # in a batch, if memory allows
NODES_PER_PIXEL = 2  # with fewer, the FFTs cost more than the gridding
SMALL_NODES, SMALL_SIZE = 1_000_000, 1024  # up to both, an image gets one thread and so repeats bit for bit
NODE_BYTES = 50  # at worst, besides its values: a row's coordinates and the gridder's index
SPARE_PIXELS = 2_000_000  # of the further small images that may be transformed at the same time

S = TypeVar("S")
T = TypeVar("T")
Sums = dict[int, tuple]  # for each frame, values that add up


class _Placed(NamedTuple):
    """A slab of a chunk's block."""

    block: int
    frame: int
    rows: np.ndarray
    is_apart: np.ndarray  # for each of its rows
    degridded: list[Run]  # none without a model
    gridded: list[Run]  # none without images; they need less accuracy than a model, and so fewer nodes

    @property
    def size(self) -> int:
        return max(sum(run.size for run in runs) for runs in (self.degridded, self.gridded))


@dataclass
class _Batch:
    """Every dictionary is by frame."""

    chunks: list[tuple[Chunk, list[tuple[_Placed, int]]]]  # with each slab's number in its packings
    degridded: dict[int, Packing]
    gridded: dict[int, Packing]


@dataclass(frozen=True)
class GriddingPass:
    """`weigh` takes a frame, some of its rows, and each of its models' visibilities there, (row, chan).

    It gives `count` weighted arrays (row, chan) to be gridded, and further values to be added up. With
    several grids, a model has a part on each, and each array is imaged on all of them.
    """

    grids: Sequence[ImageGrid]
    frames: Spans
    models: Mapping[int, Sequence[np.ndarray]]  # by frame to image and by grid, (model, y, x) in Jy/pixel
    count: int
    weigh: Callable[[int, Block, list[np.ndarray]], tuple[list[np.ndarray], tuple]]
    accuracy: float | None = None  # of the images, if they need less than the gridder's own
    coplanar: bool = False  # take every w as zero
    model_grids: Sequence[ImageGrid] | None = None  # if the models do not lie on `grids`
    baselines: np.ndarray | None = None  # (station, station), true for those to take, if not all
    apart: np.ndarray | None = None  # (station, station), true for those that have images of their own
    apart_count: int = 0  # the last images are theirs, of the first arrays; `weigh` gives so many fewer
    lean: bool = False  # transform large images one at a time, which is a little slower

    def over(self, visibilities: Visibilities) -> Sums:
        """For each frame that has rows, its images (count, y, x) on each grid, then its further values."""
        return visibilities.reduce_streams(self.run, add_sums)

    def run(self, stream: Stream) -> Sums:
        """As `over`, in this process."""
        images: dict[int, list[np.ndarray]] = {}
        totals: Sums = {}

        def grid(batch: _Batch, values: dict[int, np.ndarray]) -> None:
            for frame in values.keys() - images.keys():
                images[frame] = [np.zeros((self.count, *one.shape), np.float32) for one in self.grids]
            self._add_images(stream, batch, values, images)

        degrid = partial(self._degrid, stream)
        with ThreadPoolExecutor(1) as gridder:
            degridded = gridded = None
            for batch, following in pairwise(chain(self._batches(stream), [None])):
                assert batch is not None
                predicted = degridded.result() if degridded else degrid(batch)
                degridded = gridder.submit(degrid, following) if following else None
                values, sums = self._fold(stream, batch, predicted)
                totals = add_sums(totals, sums)
                del predicted
                if gridded:
                    gridded.result()
                if following:
                    gridded = gridder.submit(grid, batch, values)
                else:
                    grid(batch, values)
                del values
        return {frame: (*images[frame], *rest) for frame, rest in totals.items()}

    def _degrid(self, stream: Stream, batch: _Batch) -> dict[int, list[np.ndarray]]:
        """Each frame's models at the nodes."""
        grids = self.grids if self.model_grids is None else self.model_grids

        def forward(job: tuple[int, tuple[np.ndarray, ...]], threads: int) -> np.ndarray:
            frame, parts = job
            own = (one.using(threads) for one in gridders[frame])
            return reduce(iadd, map(WGridder.forward, own, parts))

        gridders = {
            frame: [packing.gridder(grid, None) for grid in grids]
            for frame, packing in batch.degridded.items()
        }
        jobs = [(frame, parts) for frame in gridders for parts in zip(*self.models[frame], strict=True)]
        found: dict[int, list[np.ndarray]] = {frame: [] for frame in gridders}
        for (frame, _), nodes in zip(jobs, self._at_once(stream, forward, jobs, grids), strict=True):
            found[frame].append(nodes)
        return found

    def _add_images(
        self,
        stream: Stream,
        batch: _Batch,
        values: dict[int, np.ndarray],
        images: dict[int, list[np.ndarray]],
    ) -> None:
        """Adds each row's image to its sum. Stokes parameters that share weights share a PSF."""
        jobs = []
        for frame, packing in batch.gridded.items():
            usual, apart = values[frame][:, : packing.border], values[frame][:, packing.border :]
            sides = (0, usual), (len(usual), apart[: self.apart_count])
            for parts, (offset, own) in zip(packing.parts, sides, strict=True):
                firsts = [n for n, one in enumerate(own) if not n or not _are_equal(one, own[n - 1])]
                for grid, sums in zip(self.grids, images[frame], strict=True) if parts else ():
                    gridder = WGridder(grid, parts)
                    for first, last in pairwise([*firsts, len(own)]):
                        jobs.append((gridder, own[first], sums[offset + first : offset + last]))

        def add_image(job: tuple[WGridder, np.ndarray, np.ndarray], threads: int) -> None:
            gridder, nodes, sums = job
            is_small = len(nodes) <= SMALL_NODES and gridder.grid.size <= SMALL_SIZE
            sums += gridder.using(1 if is_small else threads).adjoint(nodes, self.accuracy)

        self._at_once(stream, add_image, jobs, self.grids)

    def _at_once(
        self, stream: Stream, transform: Callable[[S, int], T], jobs: Sequence[S], grids: Sequence[ImageGrid]
    ) -> list[T]:
        """`transform` takes a job and its number of threads. The gridder leaves some idle, so jobs overlap.

        Each has a uv grid of its own, so at most two large ones do, if a third of the memory allows.
        """
        threads, area = thread_count(stream.resources.threads), max((grid.area for grid in grids), default=1)
        spare = min(stream.resources.memory / 3 / GRIDDER_BYTES, max(0 if self.lean else area, SPARE_PIXELS))
        count = max(1, min(threads, len(jobs), MOST_SIDE_BY_SIDE, 1 + int(spare / area)))
        last = len(jobs) % count  # so many are left to share all the threads
        shares = [threads // count] * (len(jobs) - last) + [threads // max(last, 1)] * last
        return list(in_threads(lambda pair: transform(*pair), list(zip(jobs, shares, strict=True)), count))

    def _batches(self, stream: Stream) -> Iterator[_Batch]:
        node_bytes = NODE_BYTES + 8 * (
            self.count + max((len(one[0]) for one in self.models.values() if one), default=0)
        )
        wanted = max(FEWEST_NODES, NODES_PER_PIXEL * max((one.area for one in self.grids), default=0))
        most = min(wanted, stream.resources.memory / 3 / node_bytes)  # two batches are in hand at once
        laid_out = ((chunk, placed) for chunk in stream.chunks if (placed := self._lay_out(chunk)))
        for members in batched(laid_out, lambda member: sum(one.size for one in member[1]), most):
            chunks, by_frame = [], defaultdict[int, list[_Placed]](list)
            for chunk, placed in members:
                numbered = []
                for one in placed:
                    numbered.append((one, len(by_frame[one.frame])))
                    by_frame[one.frame].append(one)
                chunks.append((chunk, numbered))
            width = self._widest.width
            degridded, gridded = {}, {}
            for frame, own in by_frame.items():
                degridded[frame] = Packing.of([one.degridded for one in own], width)
                gridded[frame] = Packing.of(
                    [one.gridded for one in own], width, [one.is_apart for one in own]
                )
            yield _Batch(chunks, degridded, gridded)

    @property
    def _widest(self) -> ImageGrid:
        grids = *self.grids, *(self.model_grids or ())
        return max(grids, key=lambda grid: grid.reach, default=ImageGrid(1, 0.0))

    def _lay_out(self, chunk: Chunk) -> list[_Placed]:
        placed, widest = [], self._widest
        columns = ["uvw", "time", "frequency"]
        columns += ["stations"] * (self.baselines is not None or self.apart is not None)
        for block, arrays in enumerate(chunk.read(*columns)):
            uvw = arrays["uvw"] * [1, 1, not self.coplanar]
            for frame, rows in self.frames.members(arrays["time"]):
                if self.baselines is not None:
                    rows = rows[self.baselines[*arrays["stations"][rows].T]]
                layout = lay_out(widest, uvw, arrays["frequency"], rows) if frame in self.models else []
                for slab in layout:
                    is_apart = np.zeros(len(slab.rows), bool)
                    if self.apart is not None:
                        is_apart = self.apart[*arrays["stations"][slab.rows].T]
                    degridded = slab.runs() if self.models[frame] else []
                    gridded = slab.runs(self.accuracy or ERROR) if self.count else []
                    placed.append(_Placed(block, frame, slab.rows, is_apart, degridded, gridded))
        return placed

    def _fold(
        self, stream: Stream, batch: _Batch, predicted: dict[int, list[np.ndarray]]
    ) -> tuple[dict[int, np.ndarray], Sums]:
        """Each frame's values at the nodes, (count, node), and its further values."""
        count = self.count - self.apart_count
        values = {frame: np.empty((count, one.size), np.complex64) for frame, one in batch.gridded.items()}

        def fold_slab(blocks: list[Block], member: tuple[_Placed, int]) -> Sums:
            (block, frame, rows, *_), number = member
            models = [batch.degridded[frame].unfold(number, model) for model in predicted[frame]]
            weighted, further = self.weigh(frame, blocks[block].rows(rows), models)
            for nodes, one in zip(values[frame], weighted, strict=True):
                batch.gridded[frame].fold(number, one, nodes)
            return {frame: further}

        def fold_chunk(member: tuple[Chunk, list[tuple[_Placed, int]]]) -> Sums:
            each = map if batch.chunks[1:] else stream.map  # a lone chunk's slabs share the threads
            return reduce(add_sums, each(partial(fold_slab, member[0].blocks()), member[1]))

        return values, reduce(add_sums, stream.map(fold_chunk, batch.chunks))


def _are_equal(one: np.ndarray, other: np.ndarray) -> bool:
    """Most that differ do so in their first values."""
    return np.array_equal(one[:1000], other[:1000]) and np.array_equal(one, other)


def add_sums(a: Sums, b: Sums) -> Sums:
    return merged_by_key(lambda one, other: tuple(map(add, one, other)), a, b)
