"""Gridding only as many of a baseline's channels as the field of view needs, with no smearing.

Along a row, every pixel's fringe is exp(iτν) with a delay τ that the baseline and the field bound. So it is
a fixed mixture of its values in a few channels, the *nodes*. Degridding needs only those, and gridding, its
transpose, first folds every channel onto them.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from kinems.data.block import slabs
from kinems.sky.grid import ImageGrid
from kinems.units import SPEED_OF_LIGHT

ERROR = 2e-6  # rms over the delays, for the worst channel
FEWEST_CHANNELS = 12
SEGMENT_CHANNELS = 256  # folded together; the cost for each sample grows with their number
WORTHWHILE = 0.85  # nodes for each channel
LEVELS = 3  # phase ranges are rounded up to the squares of multiples of 1 / LEVELS, so that few bases serve


@dataclass(frozen=True)
class Slab:
    """Rows of similar length, and their nodes."""

    rows: np.ndarray
    uvw: np.ndarray  # (row, 3), metres
    frequency: np.ndarray  # (node,), Hz
    bases: tuple[np.ndarray, ...]  # (chan, node) for each segment; none if every channel is a node

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.frequency)

    def fold(self, values: np.ndarray) -> np.ndarray:
        """Weighted values (row, chan) to the flat ones at the nodes that have the same dirty image."""
        return _times_diagonal(values, list(self.bases)).ravel()

    def unfold(self, values: np.ndarray) -> np.ndarray:
        """A model's flat visibilities at the nodes to (row, chan)."""
        return _times_diagonal(values.reshape(len(self.rows), -1), [basis.T for basis in self.bases])


def lay_out(grid: ImageGrid, uvw: np.ndarray, frequency: np.ndarray, rows: np.ndarray) -> list[Slab]:
    """These `rows` of `uvw`, in metres, as slabs for images on `grid`."""
    runs = slabs(len(rows), len(frequency))
    if len(frequency) < FEWEST_CHANNELS:
        return [Slab(rows[run], uvw[rows[run]], frequency, ()) for run in runs]
    half = grid.reach
    path = abs(uvw) @ [half, half, 1 - np.sqrt(max(0, 1 - 2 * half**2))]  # metres, to the worst corner
    rows = rows[path[rows].argsort(kind="stable")]
    segments = np.array_split(frequency, -(-len(frequency) // SEGMENT_CHANNELS))
    widths = np.array([segment[-1] - segment[0] for segment in segments])
    places = [
        np.round((one - one[0]) / (width or 1), 10).tobytes()
        for one, width in zip(segments, widths, strict=True)
    ]

    def slab(rows: np.ndarray) -> Slab:
        levels = np.floor(LEVELS * np.sqrt(1.03 * np.pi * path[rows[-1]] * widths / SPEED_OF_LIGHT)) + 1
        nodes, bases = zip(*map(_basis, places, levels.tolist()), strict=True)
        kept = np.concatenate([segment[own] for segment, own in zip(segments, nodes, strict=True)])
        folded = (kept, bases) if len(kept) < WORTHWHILE * len(frequency) else (frequency, ())
        return Slab(rows, uvw[rows], *folded)

    return [slab(rows[run]) for run in runs]


@lru_cache(maxsize=512)
def _basis(places: bytes, level: float) -> tuple[np.ndarray, np.ndarray]:
    """The nodes among channels at `places` from 0 to 1, and the (chan, node) matrix that interpolates them.

    The fringes' correlation between channels is a sinc. Its pivoted Cholesky factor takes, one by one, the
    channel that the nodes so far predict worst.
    """
    x, phase_range = np.frombuffer(places), 2 * (level / LEVELS) ** 2
    factor, left = np.zeros((len(x), len(x))), np.ones(len(x))
    nodes: list[int] = []
    while left[node := int(left.argmax())] > ERROR**2:
        count = len(nodes)
        column = np.sinc(phase_range / np.pi * (x - x[node])) - factor[:count, node] @ factor[:count]
        factor[count] = column / np.sqrt(left[node])
        left -= factor[count] ** 2
        left[node] = 0
        nodes.append(node)
    factor, ascending = factor[: len(nodes)], np.sort(nodes)
    return ascending, np.linalg.solve(factor[:, ascending], factor).T.astype(np.float32)


def _times_diagonal(values: np.ndarray, blocks: list[np.ndarray]) -> np.ndarray:
    """`values` times the block-diagonal matrix of `blocks`; the identity, if there are none."""
    if len(blocks) < 2:
        return values @ blocks[0] if blocks else values
    parts = np.split(values, np.cumsum([len(block) for block in blocks[:-1]]), axis=1)
    return np.concatenate([part @ block for part, block in zip(parts, blocks, strict=True)], axis=1)
