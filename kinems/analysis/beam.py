"""The restoring beam."""

from dataclasses import astuple

import numpy as np
from scipy import fft, ndimage

from kinems.sky.cube import Beam
from kinems.sky.grid import ImageGrid, middle_of
from kinems.units import FWHM_PER_SIGMA

LOBE_LEVEL = 0.35  # the main lobe is fitted down to here, as in CASA
LOBE_REACH = 128  # pixels


def fit_beam(psf: np.ndarray, cell: float) -> Beam:
    """The Gaussian that best matches the main lobe of a (y, x) PSF that peaks at 1."""
    psf = middle_of(psf, LOBE_REACH).astype(float)
    reach = len(psf) // 2
    east, north = np.broadcast_arrays(*ImageGrid(len(psf), 1.0).offsets())
    labels = ndimage.label((psf > LOBE_LEVEL) & _falling(psf, reach))[0]
    lobe = (labels == labels[reach, reach]) | ((abs(east) <= 1) & (abs(north) <= 1))
    east, north, level = east[lobe], north[lobe], psf[lobe].clip(0.01, 1)
    # ln PSF is a quadratic form; weighting by the PSF makes this a fit to the PSF itself, nearly.
    terms = np.column_stack([east**2, 2 * east * north, north**2]) * level[:, None]
    ee, en, nn = np.linalg.lstsq(terms, -2 * np.log(level) * level)[0]
    curvature, directions = np.linalg.eigh([[ee, en], [en, nn]])
    major, minor = FWHM_PER_SIGMA * cell / np.sqrt(curvature.clip(min=(FWHM_PER_SIGMA / len(psf)) ** 2))
    return Beam(
        float(major), float(minor), float((np.arctan2(*directions[:, 0]) + np.pi / 2) % np.pi - np.pi / 2)
    )


def typical_beam(beams: list[Beam]) -> Beam:
    """The one of median area."""
    return sorted(beams, key=lambda beam: beam.major * beam.minor)[len(beams) // 2]


def common_beam(beams: list[Beam]) -> Beam:
    """The beam of least area that encloses all of them."""
    common = max(beams, key=lambda beam: beam.major * beam.minor)
    if not all(map(common.encloses, beams)):
        common = _enclosing_ellipse(beams)
    growth = max(map(common.excess, beams))  # near 1; the beam then just touches another
    return Beam(common.major * growth, common.minor * growth, common.angle)


def _enclosing_ellipse(beams: list[Beam]) -> Beam:
    """The smallest ellipse around all the beams, with a margin of 1% for the rounding of the search."""
    from astropy import units
    from radio_beam import Beams, commonbeam  # slow to import

    # radio-beam's tolerances are absolute, and suit beams of about an arcsecond.
    scale = max(beam.major for beam in beams)
    major, minor, angle = np.transpose([astuple(beam) for beam in beams])
    scaled = Beams(major / scale * units.arcsec, minor / scale * units.arcsec, angle * units.rad)
    found = commonbeam.common_manybeams_mve(scaled, epsilon=0.01, auto_increase_epsilon=False)
    major, minor = (float(width.to_value("arcsec")) * scale for width in (found.major, found.minor))
    return Beam(major, minor, float(found.pa.to_value("rad") + np.pi / 2) % np.pi - np.pi / 2)


def smooth(images: np.ndarray, old: Beam, new: Beam, cell: float) -> np.ndarray:
    """Jy/beam (..., y, x) at one beam to Jy/beam at another that encloses it."""
    rows, columns = _padded(images, new, cell).shape
    u, v = -fft.rfftfreq(columns, cell), fft.fftfreq(rows, cell)[:, None]
    gain = new.major * new.minor / (old.major * old.minor)
    response = gain * np.exp(np.minimum(new.exponent(u, v) - old.exponent(u, v), 0))
    return _filtered(images, response, (rows, columns))


def convolve(model: np.ndarray, beam: Beam, cell: float) -> np.ndarray:
    """Jy/pixel (..., y, x) to Jy/beam."""
    padded = _padded(model, beam, cell)
    return _filtered(model, fft.rfft2(fft.ifftshift(beam.at(*padded.offsets()))), padded.shape)


def _padded(images: np.ndarray, beam: Beam, cell: float) -> ImageGrid:
    margin = min(max(images.shape[-2:]), int(4 * beam.major / cell) + 2)
    return ImageGrid(1, cell).with_shape(*(fft.next_fast_len(side + margin) for side in images.shape[-2:]))


def _filtered(images: np.ndarray, response: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """`response` multiplies the real FFT of each image, padded to `shape`."""
    rows, columns = images.shape[-2:]
    planes = [
        fft.irfft2(fft.rfft2(plane, shape) * response, shape)[:rows, :columns].astype(np.float32)
        for plane in images.reshape(-1, rows, columns)
    ]
    return np.reshape(planes, images.shape)


def _falling(psf: np.ndarray, centre: int) -> np.ndarray:
    """Where the PSF is no higher than one pixel nearer its centre; sparse arrays' sidelobes join the lobe."""
    offsets = np.indices(psf.shape) - centre
    radius = np.hypot(*offsets).clip(min=1)
    return psf <= ndimage.map_coordinates(psf, centre + offsets * (1 - 1 / radius), order=1) + 1e-3
