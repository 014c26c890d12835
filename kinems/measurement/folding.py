"""Gridding only as many of a baseline's channels as the field of view needs, with no smearing.

Along a row, every pixel's fringe is exp(iτν) with a delay τ that the baseline and the field bound. So it is
a fixed mixture of its values in a few channels, the *nodes*. Degridding needs only those, and gridding, its
transpose, first folds every channel onto them.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import numpy as np

from kinems.data.block import slabs
from kinems.sky.grid import ImageGrid
from kinems.units import SPEED_OF_LIGHT

ERROR = 2e-6  # rms over the delays, for the worst channel; it suits the gridder's full accuracy
FEWEST_CHANNELS = 6
SEGMENT_CHANNELS = 256  # folded together; the cost for each sample grows with their number
WORTHWHILE = 0.85  # nodes for each channel
LEVELS = 6  # phase ranges are rounded up to the squares of multiples of 1 / LEVELS, so that few bases serve
RUN_SAMPLES = 2**14  # that share their nodes; fewer would need fewer nodes, but cost more calls


@dataclass(frozen=True)
class Run:
    """Neighbouring rows of a slab, and the nodes that they share."""

    place: slice  # among the slab's rows
    uvw: np.ndarray  # (row, 3), metres
    frequency: np.ndarray  # (node,), Hz
    bases: tuple[np.ndarray, ...]  # (chan, node) for each segment; none if every channel is a node

    @property
    def size(self) -> int:
        return len(self.uvw) * len(self.frequency)

    def fold(self, values: np.ndarray) -> np.ndarray:
        """Weighted values (row, chan) to those (row, node) that have the same dirty image."""
        return _times_diagonal(values, list(self.bases))

    def unfold(self, values: np.ndarray) -> np.ndarray:
        """A model's visibilities, from (row, node) to (row, chan)."""
        return _times_diagonal(values, [basis.T for basis in self.bases])


@dataclass(frozen=True)
class Slab:
    """Rows of similar length, few enough to be worked on in the cache."""

    rows: np.ndarray
    uvw: np.ndarray  # (row, 3), metres
    band: "_Band"
    path: (
        np.ndarray | None
    )  # (row,), ascending: metres of delay at the field's worst corner. None: no folding

    def runs(self, error: float = ERROR) -> list[Run]:
        """Whose nodes give every channel to this relative `error`."""
        count, channels = len(self.rows), self.band.frequency
        if self.path is None:
            return [Run(slice(0, count), self.uvw, channels, ())]
        step, runs, start = max(1, RUN_SAMPLES // len(channels)), [], 0
        ends = [*range(step, count, step), count]
        found = [(end, *self.band.nodes(self.path[end - 1], error)) for end in ends]
        for _, alike in groupby(found, lambda one: len(one[1])):
            *_, (end, nodes, bases) = alike  # those of the longest rows serve the shorter ones too
            runs.append(Run(slice(start, end), self.uvw[start:end], nodes, bases))
            start = end
        return runs


def lay_out(grid: ImageGrid, uvw: np.ndarray, frequency: np.ndarray, rows: np.ndarray) -> list[Slab]:
    """These `rows` of `uvw`, in metres, as slabs for images on `grid`."""
    parts, band, uvw = slabs(len(rows), len(frequency)), _Band(frequency), uvw.take(rows, axis=0)
    if len(frequency) < FEWEST_CHANNELS:
        return [Slab(rows[part], uvw[part], band, None) for part in parts]
    half = grid.reach
    path = abs(uvw) @ np.array([half, half, 1 - np.sqrt(max(0, 1 - 2 * half**2))])
    order = path.argsort()
    rows, uvw, path = rows[order], uvw.take(order, axis=0), path[order]
    return [Slab(rows[part], uvw[part], band, path[part]) for part in parts]


class _Band:
    """A window's channels, in the segments that are folded together."""

    def __init__(self, frequency: np.ndarray):
        self.frequency = frequency
        self._segments = np.array_split(frequency, -(-len(frequency) // SEGMENT_CHANNELS))
        self._widths = np.array([segment[-1] - segment[0] for segment in self._segments])
        self._places = [
            np.round((one - one[0]) / (width or 1), 10).tobytes()
            for one, width in zip(self._segments, self._widths, strict=True)
        ]

    def nodes(self, path: float, error: float) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """The `frequency` and the `bases` of a `Run` whose delays reach `path` metres."""
        fringes, most = self._widths * (path / SPEED_OF_LIGHT), WORTHWHILE * len(self.frequency)
        if 2 * fringes.sum() < most:  # no fewer nodes than two to a fringe can serve
            levels = np.floor(LEVELS * np.sqrt(1.03 * np.pi * fringes)) + 1
            nodes, bases = zip(
                *map(_basis, self._places, levels.tolist(), [error] * len(levels)), strict=True
            )
            if sum(map(len, nodes)) < most:
                return np.concatenate(list(map(np.take, self._segments, nodes))), bases
        return self.frequency, ()


@lru_cache(maxsize=512)
def _basis(places: bytes, level: float, error: float) -> tuple[np.ndarray, np.ndarray]:
    """The nodes among channels at `places` from 0 to 1, and the (chan, node) matrix that interpolates them.

    The fringes' correlation between channels is a sinc. Its pivoted Cholesky factor takes, one by one, the
    channel that the nodes so far predict worst.
    """
    x, phase_range = np.frombuffer(places), 2 * (level / LEVELS) ** 2
    factor, left = np.zeros((len(x), len(x))), np.ones(len(x))
    nodes: list[int] = []
    while left[node := int(left.argmax())] > error**2:
        count = len(nodes)
        column = np.sinc(phase_range / np.pi * (x - x[node])) - factor[:count, node] @ factor[:count]
        factor[count] = column / np.sqrt(left[node])
        left -= factor[count] ** 2
        left[node] = 0
        nodes.append(node)
    factor, ascending = factor[: len(nodes)], np.sort(nodes)
    return ascending, np.linalg.solve(factor[:, ascending], factor).T.astype(np.complex64, order="C")


def _times_diagonal(values: np.ndarray, blocks: list[np.ndarray]) -> np.ndarray:
    """`values` times the block-diagonal matrix of `blocks`; the identity, if there are none."""
    if len(blocks) < 2:
        return values @ blocks[0] if blocks else values
    parts = np.split(values, np.cumsum([len(block) for block in blocks[:-1]]), axis=1)
    return np.concatenate([part @ block for part, block in zip(parts, blocks, strict=True)], axis=1)
