"""The order in which the gridder is given the nodes of some slabs.

The gridder visits the uv plane patch by patch. It is quicker if the rows of each lie together in memory.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kinems.measurement.folding import Slab, lay_out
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
    starts: list[np.ndarray]  # for each slab, where the nodes of each of its rows begin
    widths: list[int]  # and how many each row has
    border: int  # the first node that is set apart
    size: int

    @classmethod
    def of(cls, layout: Sequence[Slab], width: float, apart: Sequence[np.ndarray] | None = None) -> "Packing":
        """For a field that is `width` radians wide. `apart` is true for some rows of each slab."""
        alike = defaultdict(list)
        for number, slab in enumerate(layout):
            alike[slab.frequency.tobytes()].append(number)
        is_large = sum(slab.size for slab in layout) >= FEWEST_SORTED
        parts: tuple[list[Part], list[Part]] = [], []
        sizes, placed = [0, 0], []
        for numbers in alike.values():
            uvw, frequency = np.concatenate([layout[n].uvw for n in numbers]), layout[numbers[0]].frequency
            is_apart = np.concatenate([apart[n] for n in numbers]) if apart else np.zeros(len(uvw), bool)
            order = _by_patch(uvw, frequency[0], width) if is_large else np.arange(len(uvw))
            starts = np.empty(len(uvw), np.intp)
            for side, rows in enumerate((order[~is_apart[order]], order[is_apart[order]])):
                if len(rows):
                    parts[side].append((uvw.take(rows, axis=0), frequency))
                    starts[rows] = sizes[side] + len(frequency) * np.arange(len(rows))
                    sizes[side] += len(frequency) * len(rows)
            placed.append((numbers, starts, is_apart))
        by_slab: dict[int, np.ndarray] = {}
        for numbers, starts, is_apart in placed:
            ends = np.cumsum([len(layout[number].rows) for number in numbers])[:-1]
            by_slab.update(zip(numbers, np.split(starts + sizes[0] * is_apart, ends), strict=True))
        widths = [len(slab.frequency) for slab in layout]
        return cls(parts, [by_slab[number] for number in range(len(layout))], widths, sizes[0], sum(sizes))

    def nodes(self, slab: int) -> np.ndarray | slice:
        """Where that slab's flat values lie."""
        starts, width = self.starts[slab], self.widths[slab]
        if (np.diff(starts) == width).all():
            return slice(starts[0], starts[-1] + width)
        return (starts[:, None] + np.arange(width)).ravel()

    def gridder(self, grid: ImageGrid, threads: int | None) -> WGridder:
        """Of all the nodes."""
        return WGridder(grid, self.parts[0] + self.parts[1], threads)


def _by_patch(uvw: np.ndarray, frequency: float, width: float) -> np.ndarray:
    """The rows' order. The gridder mirrors each sample whose w is negative."""
    per_metre = np.copysign(frequency / SPEED_OF_LIGHT * width / PATCH_CELLS, uvw[:, 2])
    u, v = (uvw[:, :2].T * per_metre).clip(-(2**14), 2**14).astype(np.int16)
    return np.lexsort((v, u))


def predicted(
    grid: ImageGrid, image: np.ndarray, uvw: np.ndarray, frequency: np.ndarray, threads: int | None
) -> np.ndarray:
    """The visibilities (row, chan) of a (y, x) image. One in double precision is not folded."""
    if image.dtype == np.float64:
        return WGridder(grid, [(uvw, frequency)], threads).forward(image).reshape(len(uvw), -1)
    layout = lay_out(grid, uvw, frequency, np.arange(len(uvw)))
    packing = Packing.of(layout, grid.width)
    at_nodes = packing.gridder(grid, threads).forward(image)
    vis = np.empty((len(uvw), len(frequency)), np.complex64)

    def unfold(number: int) -> None:
        vis[layout[number].rows] = layout[number].unfold(at_nodes[packing.nodes(number)])

    for_each(unfold, range(len(layout)), min(thread_count(threads), len(layout) // 16))
    return vis
