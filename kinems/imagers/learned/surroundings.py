"""Sources beyond a default field, whose sidelobes keep the residual above the noise."""

from dataclasses import replace

import numpy as np

from kinems.core.grid import ImageGrid
from kinems.core.imager import Observation
from kinems.core.noise import robust_rms
from kinems.imagers.learned.plane import Plane
from kinems.imagers.learned.problem import FLAT
from kinems.operators.resolution import LARGEST_DEFAULT_SIZE, size_to_cover
from kinems.operators.snapshots import SPECKLE

SIDELOBES = 0.3  # of the brightest source outside; fainter peaks may be its own
PIXEL_BYTES = 200  # to image the residual, with room left for the data
MARGIN, LEAST_GROWTH = 1.2, 1.5


def wider_grid(observation: Observation, grid: ImageGrid, model: np.ndarray) -> ImageGrid | None:
    """One that also holds the brightest sources that a (y, x) Stokes I model in Jy/pixel leaves outside."""
    affordable = 16 * int(np.sqrt(observation.visibilities.resources.memory / PIXEL_BYTES) / 16)
    widest = replace(grid, size=size_to_cover(2.0, grid.cell, 0, min(LARGEST_DEFAULT_SIZE, affordable)))
    if (margin := (widest.size - grid.size) // 2) <= 0:
        return None
    residual = Plane(observation, widest, 0, 0).misfit(np.pad(model, margin)).images[FLAT]
    speckles, peak = SPECKLE * robust_rms(residual[::4, ::4]), residual.max()
    if not peak > max(speckles, residual[margin:-margin, margin:-margin].max()):
        return None
    reach = abs(widest.north[np.argwhere(residual > max(speckles, SIDELOBES * peak))]).max()
    width = max(2 * MARGIN * reach, LEAST_GROWTH * grid.width)
    return replace(grid, size=size_to_cover(width, grid.cell, grid.size, widest.size))
