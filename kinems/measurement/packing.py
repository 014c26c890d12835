"""The order in which the gridder is given the nodes of some slabs.

The gridder visits the uv plane patch by patch. It is quicker if the rows of each lie together in memory.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kinems.measurement.folding import Run, lay_out
from kinems.measurement.wgridder import WGridder
from kinems.runtime.resources import thread_count
from kinems.runtime.threads import for_each
from kinems.sky.grid import ImageGrid
from kinems.units import SPEED_OF_LIGHT

FEWEST_SORTED = 1_000_000  # nodes; fewer stay in the cache
PATCH_CELLS = 11  # along each side, of the image's own uv cells

Part = tuple[np.ndarray, np.ndarray]  # as in `WGridder`


@dataclass(frozen=True)
class Packing:
    """Nodes are in one flat array, with those of any rows that are set apart at its end."""

    parts: tuple[list[Part], list[Part]]  # of the other rows, and of those set apart
    layout: Sequence[list[Run]]  # the runs of each slab
    starts: dict[tuple[int, int], np.ndarray]  # for each slab and run, where the nodes of each row begin
    border: int  # the first node that is set apart
    size: int

    @classmethod
    def of(
        cls, layout: Sequence[list[Run]], width: float, apart: Sequence[np.ndarray] | None = None
    ) -> "Packing":
        """For a field that is `width` radians wide. `apart` is true for some rows of each slab."""
        alike = defaultdict[bytes, dict[tuple[int, int], Run]](dict)
        for slab, runs in enumerate(layout):
            for number, run in enumerate(runs):
                alike[run.frequency.tobytes()][slab, number] = run
        is_large = sum(run.size for runs in layout for run in runs) >= FEWEST_SORTED
        parts: tuple[list[Part], list[Part]] = [], []
        sizes, placed = [0, 0], []
        for own in alike.values():
            uvw, frequency = (
                np.concatenate([run.uvw for run in own.values()]),
                next(iter(own.values())).frequency,
            )
            is_apart = np.zeros(len(uvw), bool)
            if apart:
                is_apart = np.concatenate([apart[slab][run.place] for (slab, _), run in own.items()])
            order = _by_patch(uvw, frequency[0], width) if is_large else np.arange(len(uvw))
            starts = np.empty(len(uvw), np.intp)
            for side, rows in enumerate((order[~is_apart[order]], order[is_apart[order]])):
                if len(rows):
                    parts[side].append((uvw.take(rows, axis=0), frequency))
                    starts[rows] = sizes[side] + len(frequency) * np.arange(len(rows))
                    sizes[side] += len(frequency) * len(rows)
            placed.append((own, starts, is_apart))
        by_run: dict[tuple[int, int], np.ndarray] = {}
        for own, starts, is_apart in placed:
            ends = np.cumsum([len(run.uvw) for run in own.values()])[:-1]
            by_run.update(zip(own, np.split(starts + sizes[0] * is_apart, ends), strict=True))
        return cls(parts, layout, by_run, sizes[0], sum(sizes))

    def fold(self, slab: int, values: np.ndarray, nodes: np.ndarray) -> None:
        """Puts that slab's weighted `values`, (row, chan), in their places among all the `nodes`."""
        for number, run in enumerate(self.layout[slab]):
            _rows_from(nodes, run)[self.starts[slab, number]] = run.fold(values[run.place])

    def unfold(self, slab: int, nodes: np.ndarray) -> np.ndarray:
        """That slab's visibilities, (row, chan), from a model's at all the `nodes`."""
        runs = enumerate(self.layout[slab])
        return np.concatenate([run.unfold(_rows_from(nodes, run)[self.starts[slab, n]]) for n, run in runs])

    def gridder(self, grid: ImageGrid, threads: int | None) -> WGridder:
        """Of all the nodes."""
        return WGridder(grid, self.parts[0] + self.parts[1], threads)


def _rows_from(nodes: np.ndarray, run: Run) -> np.ndarray:
    """A view with one of the run's rows starting at every node. Whole rows copy far quicker than nodes."""
    width = len(run.frequency)
    return np.ndarray((len(nodes) - width + 1, width), nodes.dtype, nodes.data, strides=nodes.strides * 2)


def _by_patch(uvw: np.ndarray, frequency: float, width: float) -> np.ndarray:
    """The rows' order. The gridder mirrors each sample whose w is negative."""
    per_metre = np.copysign(frequency / SPEED_OF_LIGHT * width / PATCH_CELLS, uvw[:, 2])
    u, v = (uvw[:, :2].T * per_metre).clip(-(2**14), 2**14).astype(np.int16)
    return np.lexsort((u, v))


def predicted(
    grid: ImageGrid, image: np.ndarray, uvw: np.ndarray, frequency: np.ndarray, threads: int | None
) -> np.ndarray:
    """The visibilities (row, chan) of a (y, x) image. One in double precision is not folded."""
    if image.dtype == np.float64:
        return WGridder(grid, [(uvw, frequency)], threads).forward(image).reshape(len(uvw), -1)
    layout = lay_out(grid, uvw, frequency, np.arange(len(uvw)))
    packing = Packing.of([slab.runs() for slab in layout], grid.width)
    at_nodes = packing.gridder(grid, threads).forward(image)
    vis = np.empty((len(uvw), len(frequency)), np.complex64)

    def unfold(number: int) -> None:
        vis[layout[number].rows] = packing.unfold(number, at_nodes)

    for_each(unfold, range(len(layout)), min(thread_count(threads), len(layout) // 16))
    return vis
