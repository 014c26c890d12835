"""A mask that is a cube gives each plane its own."""

from collections.abc import Callable

import numpy as np

from kinems.data.observation import Observation
from kinems.io.fits_masks import ImageMask
from kinems.measurement.doppler import FRAMES, Doppler, observatory
from kinems.sky.grid import ImageGrid
from kinems.sky.model import SkyModel
from kinems.solvers.dirty import Dirty
from kinems.solvers.interface import Reconstruction

Mask = Callable[[ImageGrid], np.ndarray]


def mask_of_plane(mask: Mask | None, plane: Observation, borders: tuple[float, float]) -> Mask | None:
    """`borders` are in Hz in the plane's own frame."""
    if not isinstance(mask, ImageMask):
        return mask
    source = plane.visibilities.source
    frames = source.spectral_frame, mask.spectrum.frame or source.spectral_frame
    if frames[0] == frames[1]:
        return mask.between(*borders)
    if not set(frames) <= set(FRAMES):
        return mask
    site = observatory(plane.visibilities.positions, plane.census.is_vlbi)
    (factor,) = Doppler(*frames, source.centre, site)(plane.frames.start)
    return mask.between(borders[0] * factor, borders[1] * factor)


class Blank(Dirty):
    """The imager of a plane whose mask is empty: its model is too."""

    def reconstruct(self, observation: Observation, grid: ImageGrid) -> Reconstruction:
        shape = 1, 1, len(observation.visibilities.stokes), *grid.shape
        return Reconstruction(grid, observation, SkyModel(grid, np.zeros(shape, np.float32)))
