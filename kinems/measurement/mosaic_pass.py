"""One pass of a mosaic's data through the gridder, pointing by pointing.

    image = Σ_f a_f · dirty_f / Σ_f W_f · a_f²,  times Σ_f W_f

dirty_f is the weighted sum that pointing f grids, and W_f the sum of its weights. The symbols are those of
`kinems.sky.mosaic`. Like one pointing's, the image is then a sum, which the total weight turns into Jy/beam.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kinems.data.chunks import Stream
from kinems.data.visibilities import Visibilities
from kinems.measurement.mosaic_view import MosaicView
from kinems.measurement.streaming import GriddingPass, Sums, add_sums
from kinems.runtime.memory import GRIDDER_BYTES
from kinems.runtime.resources import CHUNK_BYTES, Resources
from kinems.runtime.spreading import spread
from kinems.sky.grid import ImageGrid
from kinems.sky.lattice import Box
from kinems.sky.model import SkyModel

LEAST_WEIGHT = 1e-3  # of the usual one; a pixel that only flagged pointings see is left faint


@dataclass
class _Images:
    """The two sums of one frame on one grid, each (count, y, x)."""

    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def empty(cls, count: int, grid: ImageGrid) -> "_Images":
        return cls(*np.zeros((2, count, *grid.shape), np.float32))

    def add(self, box: Box, beam: np.ndarray, dirty: np.ndarray, weights: np.ndarray) -> None:
        self.values[:, *box] += beam * dirty
        self.weights[:, *box] += weights.astype(np.float32)[:, None, None] * beam**2

    def normalised(self, totals: np.ndarray) -> np.ndarray:
        shares = self.weights / np.where(totals > 0, totals, 1).astype(np.float32)[:, None, None]
        return self.values / np.maximum(shares, LEAST_WEIGHT)


def over_pointings(
    visibilities: Visibilities,
    grids: Sequence[ImageGrid],
    models: Sequence[SkyModel],
    count: int,
    one_pass: Callable[..., GriddingPass],
    totals: Callable[[tuple], np.ndarray] | None,
) -> Sums:
    """As `Measurement.adjoint`. `one_pass` takes one pointing's grids and models.

    Without `totals`, every W_f is taken as the pointing's share of the natural weights.
    """
    mosaic, resources = visibilities.mosaic, visibilities.resources
    assert mosaic
    views = [MosaicView.of(mosaic, grid, *visibilities.frequency_range) for grid in grids]
    numbers = [number for number, part in enumerate(visibilities.by_pointing) if part.windows]
    boxes = {
        number: [(place, box) for place, view in enumerate(views) if (box := view.imaged(number))]
        for number in numbers
    }
    largest = max((grids[place].part(*box).area for own in boxes.values() for place, box in own), default=0)
    piece_bytes = CHUNK_BYTES + (GRIDDER_BYTES + 8 * count) * largest

    def gridded(number: int, share: Resources) -> Sums:
        seen = [own for view, model in zip(views, models, strict=False) if (own := view.seen(number, model))]
        gridding = one_pass(
            [grids[place].part(*box) for place, box in boxes[number]],
            seen,
            model_grids=[model.grid for model in seen],
            baselines=visibilities.pointing_rows[number].baselines,
        )
        part = visibilities.by_pointing[number]
        return gridding.over(part) if share.cluster else gridding.run(Stream(part.chunks, share))

    images: dict[int, list[_Images]] = {}
    sums: Sums = {}
    for number, found in zip(numbers, spread(gridded, numbers, resources, piece_bytes), strict=True):
        beams = [views[place].weighting(number) for place, _ in boxes[number]] if count else []
        for frame, own in found.items():
            further = own[len(boxes[number]) :]
            weights = totals(further) if totals else np.full(count, mosaic.pointings[number].share)
            if frame not in images:
                images[frame] = [_Images.empty(count, grid) for grid in grids]
            for (place, box), beam, dirty in zip(boxes[number], beams, own, strict=False):
                images[frame][place].add(box, beam, dirty, weights)
            sums = add_sums(sums, {frame: (weights, *further)})
    return {
        frame: (*(one.normalised(weights) for one in images[frame]), *further)
        for frame, (weights, *further) in sums.items()
    }
