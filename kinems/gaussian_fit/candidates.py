"""Where one more component would help most."""

import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter

from kinems.gaussian_fit.fit import Fit
from kinems.gaussian_fit.model import FLUX, PARAMETERS, PLACE, VARIANCE, Model
from kinems.measurement.wgridder import WGridder
from kinems.sky.grid import ImageGrid
from kinems.units import FWHM_PER_SIGMA

PIXELS_PER_FRINGE = 2.5
SIZES = (0.0, 1.5, 4.0, 10.0)  # FWHM in fringes
PEAKS = 2  # of each size
SPLIT = 3  # the brightest components, beside which others are tried
AROUND = np.exp(2j * np.pi * np.arange(6) / 6)


def with_one_more(fit: Fit, free: np.ndarray) -> list[Model]:
    """Models that have another component with these `free` parameters, the most promising first.

    The candidates are the residual's peaks and places beside the bright components. Each is judged by the χ²
    that it would gain if all else, the gains too, moved with it. That tells a feature from the mirror image
    which self-calibration gives it.
    """
    values = np.vstack([_peaks(fit, SIZES if free[VARIANCE] else SIZES[:1]), _neighbours(fit)])
    pull, left, _ = fit.admits(values)
    flux, fwhm = pull / left, FWHM_PER_SIGMA * np.sqrt(values[:, VARIANCE])

    models, taken = [], np.zeros(len(values), bool)
    for one in np.argsort(-flux * abs(flux) * left):
        if flux[one] > 0 and not taken[one]:
            models.append(_joined(fit, values[one], flux[one], free))
            distance = np.hypot(*(values[:, PLACE] - values[one, PLACE]).T)
            taken |= distance < 0.6 * np.maximum(np.minimum(fwhm, fwhm[one]), fit.epoch.fringe)
    return models


def _joined(fit: Fit, new: np.ndarray, flux: float, free: np.ndarray) -> Model:
    """A component that overlaps another takes its flux from that one."""
    values = np.vstack([fit.model.values, new])
    distance = np.hypot(*(values[:-1, PLACE] - new[PLACE]).T) / np.maximum(fit.model.fwhm, fit.epoch.fringe)
    if len(distance) and distance.min() < 0.7 and fit.model.free[parent := distance.argmin(), FLUX]:
        flux = min(flux, 0.3 * abs(values[parent, FLUX]))
        values[parent, FLUX] -= flux
    values[-1, FLUX] = min(flux, abs(fit.epoch.vis).max())
    return Model(values, np.vstack([fit.model.free, free]))


def _peaks(fit: Fit, sizes: tuple[float, ...]) -> np.ndarray:
    """(candidate, parameter), from the residual image smoothed to each size."""
    epoch = fit.epoch
    cell = epoch.fringe / PIXELS_PER_FRINGE
    grid = ImageGrid(2 * max(16, int(min(epoch.radius, 0.5) / cell)), cell)
    weighted = fit.residual * abs(fit.gain) / epoch.sigma
    gridder = WGridder.of_wavelengths(grid, epoch.uvw, 1)
    image = gridder.adjoint((weighted / abs(weighted).max(initial=1e-30)).astype(np.complex64), 1e-2)
    found = []
    for size in sizes:
        sigma = size * epoch.fringe / FWHM_PER_SIGMA
        smooth = gaussian_filter(image, sigma / cell, truncate=3)
        y, x = np.nonzero(smooth == maximum_filter(smooth, 3))
        for one in np.argsort(-smooth[y, x])[:PEAKS]:
            found.append([1, grid.east[x[one]], grid.north[y[one]], sigma**2, 0, 0, 0])
    return np.array(found)


def _neighbours(fit: Fit) -> np.ndarray:
    """(candidate, parameter). A close double leaves no peak in the residual of one Gaussian."""
    bright = fit.model[np.argsort(-fit.model.values[:, FLUX])[:SPLIT]]
    offsets = np.outer(np.maximum(bright.fwhm, fit.epoch.fringe) / 2, AROUND).ravel()
    values = np.zeros((len(offsets), len(PARAMETERS)))
    parents = np.repeat(bright.values, len(AROUND), axis=0)
    values[:, PLACE] = parents[:, PLACE] + np.column_stack([offsets.real, offsets.imag])
    values[:, FLUX], values[:, VARIANCE] = 1, parents[:, VARIANCE] / 2
    return values
