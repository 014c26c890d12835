"""Sources beyond the field, whose sidelobes stay in the residual or pass for emission."""

from dataclasses import dataclass, replace

import numpy as np

from kinems.data.noise import robust_rms
from kinems.data.observation import Observation
from kinems.measurement.resolution import LARGEST_DEFAULT_SIZE, size_to_cover
from kinems.measurement.snapshots import SPECKLE
from kinems.sky.grid import ImageGrid
from kinems.solvers.learned.plane import Plane
from kinems.solvers.learned.problem import FLAT, SIZE_STEP

WIDER = 4  # the surroundings, over the field
PIXEL_BYTES = 200  # to image them, with room left for the data
SIDELOBES = 0.3  # of the brightest source outside; fainter peaks may be its own
MARGIN, LEAST_GROWTH = 1.2, 1.5


@dataclass(frozen=True)
class Surroundings:
    field: ImageGrid
    widest: ImageGrid
    contrast: float  # the brightest source outside the field, over the brightest inside
    reach: float  # radians from the centre, along either axis, of the brightest sources

    @classmethod
    def of(cls, observation: Observation, field: ImageGrid, model: np.ndarray) -> "Surroundings | None":
        """If a (y, x) Stokes I model in Jy/pixel leaves its brightest source outside."""
        affordable = np.sqrt(observation.visibilities.resources.memory / PIXEL_BYTES)
        most = int(min(WIDER * field.size, LARGEST_DEFAULT_SIZE, affordable))
        widest = replace(field, size=size_to_cover(2.0, field.cell, 0, most // SIZE_STEP * SIZE_STEP))
        before, after = field.margin_in(widest)
        if before <= 0:
            return None
        padded = np.pad(model, (before, after))
        residual = Plane(observation, widest, 0, 0).misfit(padded).images[FLAT]
        speckles, peak = SPECKLE * robust_rms(residual[::4, ::4]), residual.max()
        inside = abs(residual[before : before + field.size, before : before + field.size]).max()
        if not peak > max(speckles, inside):
            return None
        bright = np.argwhere(residual > max(speckles, SIDELOBES * peak))
        return cls(field, widest, float(peak / inside), float(abs(widest.north[bright]).max()))

    @property
    def grid(self) -> ImageGrid:
        """One that holds those sources too."""
        width = max(2 * MARGIN * self.reach, LEAST_GROWTH * self.field.width)
        return replace(self.field, size=size_to_cover(width, self.field.cell, 0, self.widest.size))
