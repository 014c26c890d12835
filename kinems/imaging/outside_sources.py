"""Sources beyond the field, whose sidelobes stay in the residual or pass for emission."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kinems.data.noise import robust_rms
from kinems.imaging.residuals import PlaneData
from kinems.measurement.equation import Measurement
from kinems.measurement.resolution import LARGEST_DEFAULT_SIZE, size_to_cover
from kinems.sky.grid import ImageGrid
from kinems.sky.model import SkyModel

WIDER = 4  # the area searched, over the field
PIXEL_BYTES = 200  # to image it, with room left for the data
SIGNIFICANT = 8.0  # times the rms; sidelobes and noise together make peaks nearly this high
SIDELOBES = 0.5  # of the highest peak; fainter ones may be its own
SMALL_SIZE, MOST_GRIDS = 32, 16  # pixels of a source's own grid, and how many there may be
MARGIN, LEAST_GROWTH = 1.2, 1.5

Fit = tuple[PlaneData, Measurement, Sequence[SkyModel]]  # a frame, and its models on each grid


def sources_outside(*fits: Fit) -> list[ImageGrid]:
    """A small grid about each of the residual's highest peaks, until one lies on a grid of the models.

    The residual is the sum of those of the `fits`, which all have the same grids.
    """
    data, _, models = fits[0]
    field, visibilities = data.grid, data.observation.visibilities
    affordable = np.sqrt(visibilities.resources.memory / PIXEL_BYTES)
    most = int(min(WIDER * field.size, 2 * LARGEST_DEFAULT_SIZE, affordable))
    wide = replace(field, size=size_to_cover(2.0, field.cell, 0, most // 16 * 16))
    if wide.size <= field.size:
        return []
    residual = np.zeros(wide.shape, np.float32)
    for frame, measurement, (sky, *outside) in fits:
        widened = replace(sky, grid=wide, images=field.padded(sky.images, wide))
        residual += frame.rough_residual(measurement, [widened, *outside])
    floor = max(SIGNIFICANT * robust_rms(residual[::3, ::3]), SIDELOBES * residual.max())
    found: list[ImageGrid] = []
    while len(models) + len(found) <= MOST_GRIDS and residual.max() > floor:
        y, x = np.unravel_index(residual.argmax(), residual.shape)
        place = float(wide.east[x]), float(wide.north[y])
        if any(_is_on(one.grid, *place) for one in models):
            break
        found.append(replace(field.with_shape(SMALL_SIZE, SMALL_SIZE), offset=place))
        residual[max(y - SMALL_SIZE, 0) : y + SMALL_SIZE, max(x - SMALL_SIZE, 0) : x + SMALL_SIZE] = 0
    return found


def _is_on(grid: ImageGrid, east: float, north: float) -> bool:
    return bool(grid.east[-1] < east < grid.east[0] and grid.north[0] < north < grid.north[-1])


def uncovered(grid: ImageGrid, others: Sequence[ImageGrid]) -> np.ndarray:
    """True for the pixels (y, x) that lie on none of the other grids, so that no source is modelled twice."""
    free = np.ones(grid.shape, bool)
    for other in others:
        rows, columns = (
            (own > theirs.min() - grid.cell / 2) & (own < theirs.max() + grid.cell / 2)
            for own, theirs in ((grid.north, other.north), (grid.east, other.east))
        )
        free[np.ix_(rows, columns)] = False
    return free


def holding(field: ImageGrid, outside: Sequence[ImageGrid]) -> ImageGrid | None:
    """A wider field that holds these grids too, if one of the default sizes can."""
    reach = max(max(map(abs, one.offset)) for one in outside)
    width = max(2 * MARGIN * reach, LEAST_GROWTH * field.width)
    wider = replace(field, size=size_to_cover(width, field.cell, 0, LARGEST_DEFAULT_SIZE))
    return wider if wider.size > field.size and wider.reach > reach else None
