"""Reading `--primary-beam FILE`: a power pattern on any grid, with one plane or several frequencies."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kinems.errors import InputError
from kinems.sky.grid import Direction, ImageGrid
from kinems.units import FREQUENCY

if TYPE_CHECKING:
    from kinems.io.fits_coordinates import SkyCoordinates

HIGHEST = 2.0  # a beam that was scaled to 1 at its pointing may be somewhat higher elsewhere
ROUNDING = 1e-3  # of a pixel


@dataclass(frozen=True)
class FitsBeam:
    """A PrimaryBeam."""

    name: str
    planes: np.ndarray  # (plane, y, x); 0 where blank
    frequency: np.ndarray | None  # (plane,), ascending, in Hz; None if one plane serves the whole band
    coordinates: "SkyCoordinates"
    pointing: Direction  # where the reference pixel lies, if the file does not say
    follows: bool = False  # it lies there whatever the file says, as for each pointing of a mosaic

    def on(self, grid: ImageGrid) -> "_FitsMap":
        stored = self.coordinates.labelled(grid.centre.frame)
        ra, dec = grid.centre.offsets(*np.broadcast_arrays(*grid.offsets()))
        if self.follows or not (stored.placed and stored.wcs.wcs.crval.any()):
            ra, dec = stored.reference.offsets(*self.pointing.cosines_of(ra, dec)[:2])
        x, y = stored.pixels(ra, dec)
        return _FitsMap(self, np.nan_to_num(np.array([y, x], np.float32), nan=-1))

    def reach(self, centre: Direction, frequency: float, level: float) -> float:
        if not self.follows:
            return np.inf
        y, x = np.nonzero(np.tensordot(self.mixture(np.array([frequency]))[0], self.planes, 1) >= level)
        east, north, _ = self.coordinates.reference.cosines_of(*self.coordinates.directions(x, y))
        return centre.separation(self.pointing) + float(np.hypot(east, north).max(initial=0))

    def mixture(self, frequency: np.ndarray) -> np.ndarray:
        """Each plane's part in the beam at these frequencies, (chan, plane), by linear interpolation."""
        if self.frequency is None:
            return np.ones((len(frequency), 1))
        return np.transpose([np.interp(frequency, self.frequency, one) for one in np.eye(len(self.planes))])


@dataclass(frozen=True)
class _FitsMap:
    """A BeamMap. It is unknown off the file's edges, and where a plane that it needs is blank."""

    beam: FitsBeam
    pixels: np.ndarray  # (2, y, x), the file's y and x at each of the grid's pixels

    def summed(self, frequency: np.ndarray, weights: np.ndarray) -> np.ndarray:
        parts = weights @ self.beam.mixture(frequency)
        planes = self.beam.planes[parts != 0]
        return _sampled(np.tensordot(parts[parts != 0], planes, 1) * planes.all(axis=0), self.pixels)

    def spectra(self, frequency: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        parts = self.beam.mixture(frequency)
        used, pixels = np.flatnonzero(parts.any(axis=0)), self.pixels[:, y, x]
        return parts[:, used] @ [_sampled(self.beam.planes[plane], pixels) for plane in used]


def _sampled(plane: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Linear interpolation at (2, ...) pixels; NaN wherever a zero, or the space around, would enter it."""
    from scipy.ndimage import map_coordinates  # slow to import

    values, known = (
        map_coordinates(one, pixels, np.float32, order=1, mode="grid-constant") for one in (plane, plane != 0)
    )
    return np.where(known > 1 - ROUNDING, values, np.nan)


def beam_for_mosaic(path: Path, band: tuple[float, float]) -> FitsBeam:
    """Its reference pixel lies on whichever `pointing` it is then given."""
    return replace(read_beam(path, Direction(), np.array(band)), follows=True)


def read_beam(path: Path, pointing: Direction, frequency: np.ndarray) -> FitsBeam:
    """For data with these channels, in Hz. Of several polarisations the first is taken."""
    from kinems.io.fits_coordinates import SkyCoordinates  # astropy is slow to import
    from kinems.io.fits_files import opened
    from kinems.io.fits_spectra import read_spectrum

    with opened(path) as (header, values, hdus):
        coordinates = SkyCoordinates.of(path, header).dated()
        bands = read_spectrum(path, header, hdus).bands
        for axis in range(3, header["NAXIS"] + 1):
            if str(header.get(f"CTYPE{axis}", "")).strip().upper() == "STOKES":
                values = values.take([0], -axis)
    planes = values.reshape(-1, *coordinates.shape).astype(np.float32)
    if len(planes) != (len(bands) if bands else 1):
        cause = f"The primary beam {path} has planes that are neither frequencies nor Stokes parameters"
        raise InputError(cause, "Extract the one plane that you want")
    if not 0 < planes.max() <= HIGHEST:
        cause = f"{path} peaks at {planes.max():.3g}, and a primary beam is 1 at its centre"
        raise InputError(cause, "Give the power pattern, divided by its value there")
    if not bands:
        return FitsBeam(str(path), planes, None, coordinates, pointing)
    order = np.argsort(bands.middle)
    own = bands.middle[order]
    # An outer plane also stands for the frequencies up to one step beyond it.
    if frequency.min() < 2 * own[0] - own[1] or frequency.max() > 2 * own[-1] - own[-2]:
        spans = (
            " to ".join(FREQUENCY.format(end, 4) for end in np.sort(one)[[0, -1]]) for one in (own, frequency)
        )
        cause = "The primary beam {} runs from {}, and the data from {}".format(path, *spans)
        raise InputError(cause, "Give a beam that spans the data, or choose channels with --spw")
    return FitsBeam(str(path), planes[order], own, coordinates, pointing)
