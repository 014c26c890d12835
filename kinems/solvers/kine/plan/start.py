"""Start images, each summing to 1."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.optimize import nnls

from kinems.measurement.resampling import rebin
from kinems.sky.cube import Beam
from kinems.sky.grid import ImageGrid
from kinems.solvers.kine.data.samples import Samples
from kinems.units import FWHM_PER_SIGMA

UNSEEN_FLUX = 1.4  # a resolved source's flux over its short-baseline amplitude, as a first guess
BLUR = 0.22  # sigma, in fringes
FAINT = 0.003  # of the peak; a sparse fit breaks such emission into dots
HALO = 0.05  # of the faint emission
FLOOR = 1e-6  # of the peak: a pixel that starts dark gets no gradient
MOST_IN_FLOOR = 0.01  # of the flux
COMPACT = 4.0  # fringes, as a FWHM


def is_sparse_and_resolved(samples: Samples) -> bool:
    """Whether six sites or fewer see no core to self-calibrate on, so that doing so would invent a structure.

    In a source a few fringes wide, such as a ring, only a dominant peak is a core. The jet of a far wider
    one is resolved out, so whatever keeps the amplitudes from falling to nothing is a core, however faint.
    """
    distinct = np.unique(
        np.column_stack([samples.slot, np.round(100 * abs(samples.uvw[:, :2]) / samples.length.max())]),
        axis=0,
    )
    if len(distinct) / len(np.unique(samples.slot)) > 15:
        return False
    floor = np.quantile(samples.amplitude, 0.1)  # a core fills the nulls
    if not is_compact(samples):
        return bool(floor < 0.1)
    return bool(floor < 0.25) or not has_core(samples, 0.45)


def is_compact(samples: Samples) -> bool:
    """Whether the source is only a few fringes wide, for samples in units of the flux."""
    return bool(gaussian_width(samples) * samples.length.max() <= COMPACT)


def has_core(samples: Samples, share: float = 0.1) -> bool:
    """Whether the long baselines hold `share` of the flux, for samples in units of it."""
    return bool(np.median(samples.amplitude[samples.length > samples.length.max() / 2]) > share)


def gaussian_width(samples: Samples) -> float:
    """The FWHM in radians of the Gaussian that, with a point, best fits the amplitudes.

    They are in units of those on the shortest baselines.
    """
    length, amplitude = np.r_[0, samples.length], np.r_[1, samples.amplitude / UNSEEN_FLUX]
    weight = np.r_[np.sqrt(len(samples)), np.ones(len(samples))]
    widths = np.geomspace(1 / length.max(), 1 / max(samples.length.min(), length.max() / 30), 60)

    def error(width: float) -> float:
        gaussian = np.exp(-2 * (np.pi * width / FWHM_PER_SIGMA * length) ** 2)
        return nnls(np.column_stack([gaussian * weight, weight]), amplitude * weight)[1]

    return float(min(widths, key=error))


def gaussian(grid: ImageGrid, fwhm: float, centre: tuple[float, float] = (0.0, 0.0)) -> np.ndarray:
    east, north = grid.offsets()
    return floored(Beam(fwhm, fwhm, 0.0).at(east - centre[0], north - centre[1]))


def blurred_disc(grid: ImageGrid, diameter: float, centre: tuple[float, float] = (0.0, 0.0)) -> np.ndarray:
    east, north = grid.offsets()
    disc = np.hypot(east - centre[0], north - centre[1]) <= max(diameter / 2, grid.cell)
    return floored(gaussian_filter(disc.astype(float), diameter / 6 / grid.cell))


def softened(sparse: np.ndarray, coarse: ImageGrid, grid: ImageGrid, fringe: float) -> np.ndarray:
    """A sparse image on `grid`, blurred by half a fringe and with a faint halo into which it can grow."""
    image = gaussian_filter(rebin(sparse, coarse, grid), BLUR * fringe / grid.cell, mode="constant")
    return with_halo(image, fringe / grid.cell)


def with_halo(image: np.ndarray, fringe: float) -> np.ndarray:
    """`fringe` is in pixels."""
    faint = image.clip(max=FAINT * image.max())
    return floored(image + HALO * gaussian_filter(faint, 4 * BLUR * fringe, mode="constant"))


def floored(image: np.ndarray) -> np.ndarray:
    image = image.clip(min=0) if image.max() > 0 else np.ones_like(image)
    image = image + min(FLOOR * image.max(), MOST_IN_FLOOR * image.mean())
    return image / image.sum()


def centroid(image: np.ndarray, grid: ImageGrid) -> tuple[float, float]:
    """East and north in radians."""
    east, north = ((image * offset).sum() / max(image.sum(), 1e-30) for offset in grid.offsets())
    return float(east), float(north)
