"""One pass of the data through the wgridder, in bounded memory.

Chunks are taken in batches, each of which pays once for the gridder's FFTs. A batch is degridded, read and
folded, and gridded; while it is read, the gridder works on its neighbours.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, pairwise
from operator import add, iadd
from typing import NamedTuple

import numpy as np

from kinems.data.block import Block
from kinems.data.chunks import Chunk, Stream, batched, merged_by_key
from kinems.data.visibilities import Visibilities
from kinems.measurement.folding import Slab, lay_out
from kinems.measurement.packing import Packing
from kinems.measurement.wgridder import WGridder
from kinems.sky.grid import ImageGrid
from kinems.sky.spans import Spans

FEWEST_NODES = 6_000_000  # in a batch, if memory allows
NODES_PER_PIXEL = 2  # with fewer, the FFTs cost more than the gridding
SMALL_NODES, SMALL_SIZE = 1_000_000, 1024  # up to both, an image gets one thread and so repeats bit for bit
NODE_BYTES = 50  # at worst, besides its values: a row's coordinates and the gridder's index

Sums = dict[int, tuple]  # for each frame, values that add up


class _Placed(NamedTuple):
    """A slab of a chunk's block."""

    block: int
    frame: int
    slab: Slab
    is_apart: np.ndarray  # for each of its rows


@dataclass
class _Batch:
    """Every dictionary is by frame."""

    chunks: list[tuple[Chunk, list[tuple[_Placed, int]]]]  # with each slab's number in its packing
    packings: dict[int, Packing]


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

    def over(self, visibilities: Visibilities) -> Sums:
        """For each frame that has rows, its images (count, y, x) on each grid, then its further values."""
        return visibilities.reduce_streams(self.run, add_sums)

    def run(self, stream: Stream) -> Sums:
        """As `over`, in this process."""
        images: dict[int, list[np.ndarray]] = {}
        totals: Sums = {}
        threads = stream.resources.threads

        def degrid(batch: _Batch) -> dict[int, list[np.ndarray]]:
            grids = self.grids if self.model_grids is None else self.model_grids
            found = {}
            for frame, packing in batch.packings.items():
                gridders = [packing.gridder(grid, threads) for grid in grids]
                found[frame] = [
                    reduce(iadd, map(WGridder.forward, gridders, parts))
                    for parts in zip(*self.models[frame], strict=True)
                ]
            return found

        def grid(batch: _Batch, values: dict[int, np.ndarray]) -> None:
            for frame, packing in batch.packings.items():
                if frame not in images:  # laid out as the gridder's are, so that adding is quick
                    images[frame] = [
                        np.zeros((self.count, *one.shape[::-1]), np.float32).swapaxes(1, 2)
                        for one in self.grids
                    ]
                usual, apart = values[frame][:, : packing.border], values[frame][:, packing.border :]
                sides = (0, usual), (len(usual), apart[: self.apart_count])
                for one, sums in zip(self.grids, images[frame], strict=True):
                    for parts, (first, own) in zip(packing.parts, sides, strict=True):
                        if parts:
                            self._add_images(stream, WGridder(one, parts, threads), own, sums[first:])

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

    def _add_images(self, stream: Stream, gridder: WGridder, values: np.ndarray, sums: np.ndarray) -> None:
        """Adds each row's image to the `sums`. Stokes parameters that share weights share a PSF."""
        small = values.shape[1] <= SMALL_NODES and gridder.grid.size <= SMALL_SIZE
        adjoint = partial((replace(gridder, threads=1) if small else gridder).adjoint, accuracy=self.accuracy)
        firsts = [n for n, one in enumerate(values) if not n or not _are_equal(one, values[n - 1])]
        images = (stream.map if small else map)(adjoint, [values[first] for first in firsts])
        for first, last in pairwise([*firsts, len(values)]):
            sums[first:last] += next(images)

    def _batches(self, stream: Stream) -> Iterator[_Batch]:
        node_bytes = NODE_BYTES + 8 * (
            self.count + max((len(one[0]) for one in self.models.values() if one), default=0)
        )
        wanted = max(FEWEST_NODES, NODES_PER_PIXEL * max((one.area for one in self.grids), default=0))
        most = min(wanted, stream.resources.memory / 3 / node_bytes)  # two batches are in hand at once
        laid_out = ((chunk, placed) for chunk in stream.chunks if (placed := self._lay_out(chunk)))
        for members in batched(laid_out, lambda member: sum(one.slab.size for one in member[1]), most):
            chunks, by_frame = [], defaultdict[int, list[_Placed]](list)
            for chunk, placed in members:
                numbered = []
                for one in placed:
                    numbered.append((one, len(by_frame[one.frame])))
                    by_frame[one.frame].append(one)
                chunks.append((chunk, numbered))
            packings = {
                frame: Packing.of(
                    [one.slab for one in own], self._widest.width, [one.is_apart for one in own]
                )
                for frame, own in by_frame.items()
            }
            yield _Batch(chunks, packings)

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
                    placed.append(_Placed(block, frame, slab, is_apart))
        return placed

    def _fold(
        self, stream: Stream, batch: _Batch, predicted: dict[int, list[np.ndarray]]
    ) -> tuple[dict[int, np.ndarray], Sums]:
        """Each frame's values at the nodes, (count, node), and its further values."""
        count = self.count - self.apart_count
        values = {frame: np.empty((count, one.size), np.complex64) for frame, one in batch.packings.items()}

        def fold(member: tuple[Chunk, list[tuple[_Placed, int]]]) -> Sums:
            blocks = member[0].blocks()
            sums: Sums = {}
            for (block, frame, slab, _), number in member[1]:
                nodes = batch.packings[frame].nodes(number)
                models = [slab.unfold(model[nodes]) for model in predicted[frame]]
                weighted, further = self.weigh(frame, blocks[block].rows(slab.rows), models)
                for folded, one in zip(values[frame], weighted, strict=True):
                    folded[nodes] = slab.fold(one)
                sums = add_sums(sums, {frame: further})
            return sums

        totals: Sums = {}
        for sums in stream.map(fold, batch.chunks):
            totals = add_sums(totals, sums)
        return values, totals


def _are_equal(one: np.ndarray, other: np.ndarray) -> bool:
    """Most that differ do so in their first values."""
    return np.array_equal(one[:1000], other[:1000]) and np.array_equal(one, other)


def add_sums(a: Sums, b: Sums) -> Sums:
    return merged_by_key(lambda one, other: tuple(map(add, one, other)), a, b)
