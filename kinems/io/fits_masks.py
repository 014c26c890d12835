"""Reading `--mask`: a FITS or CASA image of any grid, laid on another by its world coordinates."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from kinems.errors import InputError
from kinems.io.fits_coordinates import SkyCoordinates
from kinems.io.fits_files import opened
from kinems.io.fits_spectra import Spectrum, read_spectrum, spectral_axis
from kinems.io.region_masks import RegionMask, region_format
from kinems.sky.grid import ImageGrid

LEAST_OVERLAP = 0.1  # of a plane; planes that only touch, within rounding, do not share their masks


@dataclass(frozen=True)
class ImageMask:
    path: Path
    coordinates: SkyCoordinates
    planes: np.ndarray  # (plane, y, x), true where the file is finite and not zero
    spectrum: Spectrum

    def __call__(self, grid: ImageGrid) -> np.ndarray:
        """(y, x), true where any plane is."""
        mask = self.on_grid(grid)
        if not mask.any():
            cause = f"The mask {self.path} allows no emission inside the field"
            raise InputError(cause, "Check its values and coordinates, and --field")
        return mask

    def between(self, low: float, high: float) -> "ImageMask":
        """The planes that overlap this range of Hz in the mask's own frame. Beyond its ends, all of them."""
        if not (bands := self.spectrum.bands):
            return self
        steps = abs(np.diff(bands.middle))
        half = np.minimum(np.r_[steps[0], steps], np.r_[steps, steps[-1]]) / 2
        overlap = np.minimum(bands.middle + half, high) - np.maximum(bands.middle - half, low)
        chosen = overlap > LEAST_OVERLAP * np.minimum(2 * half, high - low)
        return replace(self, planes=self.planes[chosen], spectrum=Spectrum()) if chosen.any() else self

    def on_grid(self, grid: ImageGrid) -> np.ndarray:
        source, allowed = (
            self.coordinates.labelled(grid.centre.frame),
            np.count_nonzero(self.planes, axis=0) > 0,
        )
        centre = grid.centre if source.placed else source.reference
        mask = np.zeros(grid.shape, bool)
        # Each way round, since either file's pixels may fall between the other's.
        y, x = np.indices(grid.shape).reshape(2, -1)
        inside, there = _nearest(source.pixels(*centre.offsets(grid.east[x], grid.north[y])), allowed.shape)
        mask[y[inside], x[inside]] = allowed[there]
        if allowed.any():
            y, x = np.nonzero(allowed)
            east, north, towards = centre.cosines_of(*source.directions(x, y))
            mask[_nearest(grid.pixels(east[towards > 0], north[towards > 0]), grid.shape)[1]] = True
        return mask


def read_mask(path: Path) -> ImageMask | RegionMask:
    """A function from a grid to (y, x), true where emission may lie."""
    if kind := region_format(path):
        return RegionMask.read(path, kind)
    if not (path / "table.dat").is_file():
        return _read_fits(path)
    from casacore.images import image  # slow to import

    with TemporaryDirectory() as scratch:
        try:
            image(str(path.resolve())).tofits(copy := f"{scratch}/mask.fits", velocity=False)
        except RuntimeError as error:
            raise InputError(f"{path} is not a readable CASA image ({error})", "Check the path") from error
        return replace(_read_fits(Path(copy)), path=path)


def _read_fits(path: Path) -> ImageMask:
    with opened(path) as (header, values, hdus):
        coordinates, spectrum = SkyCoordinates.of(path, header).dated(), Spectrum()
        with suppress(InputError):  # planes without frequencies all hold for every plane
            spectrum = read_spectrum(path, header, hdus)
        by_plane = np.moveaxis(values, -spectral_axis(header), 0) if spectrum.bands else values[None]
        planes = np.count_nonzero(by_plane.reshape(len(by_plane), -1, *values.shape[-2:]), axis=1) > 0
    if spectrum.bands and len(spectrum.bands) != len(planes):  # a table from before the cube was cut
        spectrum = Spectrum()
    return ImageMask(path, coordinates, planes, spectrum)


def _nearest(
    pixels: Sequence[np.ndarray], shape: tuple[int, ...]
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Which of these (x, y) fall in an image, and the (y, x) indices of those that do."""
    x, y = np.floor(np.array(pixels) + 0.501)  # ties go the same way whatever the rounding errors
    inside = (x >= 0) & (y >= 0) & (x < shape[1]) & (y < shape[0])
    return inside, (y[inside].astype(int), x[inside].astype(int))
