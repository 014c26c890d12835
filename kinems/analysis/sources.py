"""A list of the compact sources in a restored image.

Each peak is fitted together with its neighbours. The fit is least squares on pixels whose noise is correlated
as the beam is, so the covariance is (JᵀJ)⁻¹ Jᵀ C J (JᵀJ)⁻¹, with C = σ² · beam.
"""

from dataclasses import dataclass

import numpy as np

from kinems.data.noise import robust_rms
from kinems.runtime.checkpoints import Arrays
from kinems.sky.cube import Beam, SkyCube
from kinems.sky.grid import ImageGrid
from kinems.units import ARCSEC, DEGREE, FWHM_PER_SIGMA

DETECTED = 5.0  # sigmas
NEEDED = 3.0  # sigmas by which a size or a background must differ from zero to be fitted
PATCH, SURROUNDINGS = 1.7, 12  # beams, in radius: what is fitted, and where the noise is measured
WIDEST = 2.0  # times the beam's FWHM, for a source that is still compact
SHAPE_ERROR = 0.01  # of a peak: how well a point's pixels, once restored, match the beam
LEAST_ERROR, LEAST_INDEX_ERROR = 1e-3, 3e-3  # of any flux, as a fraction, and of any spectral index
MOST_PEAKS, MOST_BLENDED, MOST_PIXELS = 5000, 4, 300
PEAK, X, Y, WIDTH, LEVEL = range(5)  # Jy/beam; beam sigmas; the area over the beam's; the background
NAMES = ("ra_deg", "dec_deg", "flux_jy", "peak_jy_beam", "fwhm_arcsec", "alpha")


@dataclass(frozen=True)
class _Patch:
    """Pixels about a peak, in coordinates in which the beam is round and has a sigma of 1."""

    places: np.ndarray  # (pixel, 2)
    values: np.ndarray  # (pixel,), in units of the noise
    neighbours: np.ndarray  # (peak, 2), the source itself first

    def fitted(self, is_resolved: bool, has_background: bool) -> tuple[np.ndarray, np.ndarray, float]:
        """The source's PEAK, X, Y, WIDTH and LEVEL, their covariance, and the rms that is left.

        A background is a tilted plane.
        """
        count = len(self.neighbours)
        nearest = ((self.places[:, None] - self.neighbours) ** 2).sum(axis=-1).argmin(axis=0)
        sources = np.column_stack([self.values[nearest], self.neighbours, np.ones(count)])
        plane, tilt = np.zeros(3), np.column_stack([np.ones(len(self.places)), self.places])
        free = np.r_[np.tile([True, True, True, is_resolved], count), [has_background] * 3]
        for _ in range(20):
            offset = (self.places[:, None] - sources[:, X:WIDTH]) / sources[:, WIDTH, None]
            half = (offset**2).sum(axis=-1) / 2
            shape = np.exp(-half * sources[:, WIDTH])
            slopes = np.dstack([shape, (sources[:, PEAK] * shape)[..., None] * np.dstack([offset, half])])
            design = np.hstack([slopes.reshape(len(shape), -1), tilt])[:, free]
            left = self.values - shape @ sources[:, PEAK] - tilt @ plane
            solver = np.linalg.solve(design.T @ design + 1e-6 * np.eye(free.sum()), design.T)
            step = np.zeros(len(free))
            step[free] = solver @ left
            moves = step[:-3].reshape(count, 4)
            step /= max(1.0, 2 * abs(moves[:, X:]).max())
            sources, plane = sources + moves, plane + step[-3:]
            sources[:, WIDTH] = sources[:, WIDTH].clip(0.5, 4 * WIDEST**2)
            if abs(moves[0, X:]).max() < 1e-3 and abs(moves[0, PEAK]) < 1e-3 * abs(sources[0, PEAK]):
                break
        rows = np.zeros((len(free), len(left)))
        rows[free] = solver
        rows = rows[[PEAK, X, Y, WIDTH, -3]]
        noise = np.exp(-((self.places[:, None] - self.places) ** 2).sum(axis=-1) / 2)
        return np.r_[sources[0], plane[0]], rows @ noise @ rows.T, float(np.sqrt(np.mean(left**2)))

    def measured(self) -> tuple[np.ndarray, np.ndarray] | None:
        """By the simplest model that holds. None for a peak that is no compact source."""
        values, covariance, left = self.fitted(False, False)
        floor = SHAPE_ERROR * abs(values[PEAK])
        wide, wide_covariance, wide_left = self.fitted(True, True)
        errors = np.sqrt(np.diag(wide_covariance).clip(0) * max(1.0, wide_left**2))
        is_resolved = wide[WIDTH] - 1 > NEEDED * np.hypot(errors[WIDTH], 3 * SHAPE_ERROR)
        has_background = abs(wide[LEVEL]) > NEEDED * np.hypot(errors[LEVEL], floor / 10)
        if is_resolved and has_background:
            values, covariance, left = wide, wide_covariance, wide_left
        elif is_resolved or has_background:
            values, covariance, left = self.fitted(is_resolved, has_background)
        elif left > max(1.5, floor):  # neither shows alone, but a point will not do
            values, covariance, left = self.fitted(False, True)
        covariance = covariance * max(1.0, left**2)
        is_found = (
            values[PEAK] > DETECTED * np.sqrt(abs(covariance[PEAK, PEAK])) and values[PEAK] > values[LEVEL]
        )
        is_compact = 1 <= values[WIDTH] < WIDEST**2 and np.hypot(*values[X:WIDTH]) < FWHM_PER_SIGMA / 2
        return (values, covariance) if is_found and is_compact else None


def compact_sources(
    cubes: dict[str, SkyCube], thermal: float, spectral_noise: float = 1.0, wander: float = 0.0
) -> Arrays:
    """A row for each source of Stokes I, brightest first, from a still image's products.

    `thermal` is the image's noise in Jy/beam by the weights, since a fit takes some out of the residual.
    `spectral_noise` is the factor by which spectral terms raise the noise of a flux at one frequency.
    `wander` is the error of the whole field's position, over the beam's FWHM.
    """
    grid, beam = cubes["image"].axes.grid, cubes["image"].beam
    assert beam is not None
    image, residual = (cubes[name].values[0, 0] for name in ("image", "residual"))
    # From x and y in pixels to the coordinates in which the beam is round.
    rounding = np.linalg.inv(np.linalg.cholesky(beam.covariance)) * [-grid.cell, grid.cell]
    reach = beam.major / grid.cell
    around = _disc(rounding, reach)
    everywhere = robust_rms(residual[:: 1 + len(residual) // 512, :: 1 + len(residual) // 512])
    least = max(everywhere, min(thermal, 2 * everywhere), 1e-7 * float(np.nanmax(image)))
    peaks = _peaks(image, (DETECTED - 1) * least)

    rows = []
    for peak in peaks:
        x, y = peak
        box = tuple(
            slice(
                max(0, at - int(SURROUNDINGS * reach)), at + int(SURROUNDINGS * reach) + 1, int(1 + reach / 2)
            )
            for at in (y, x)
        )
        local = robust_rms(residual[box])
        noise = local if local > 1.2 * least else least
        pixels = (peak + around)[((peak + around >= 0) & (peak + around < image.shape[::-1])).all(axis=1)]
        pixels = pixels[np.isfinite(image[pixels[:, 1], pixels[:, 0]])]
        near = (peaks[abs(peaks - peak).max(axis=1) < 2 * PATCH * reach] - peak) @ rounding.T
        distance = np.hypot(*near.T)
        near = near[distance.argsort()][: min(MOST_BLENDED, (distance < PATCH * FWHM_PER_SIGMA).sum())]
        if len(pixels) < max(len(around) / 2, 4 * len(near) + 4) or image[y, x] < (DETECTED - 1) * noise:
            continue
        patch = _Patch(
            (pixels - peak) @ rounding.T, image[pixels[:, 1], pixels[:, 0]] / np.float64(noise), near
        )
        if found := patch.measured():
            values, covariance = found
            covariance[PEAK, PEAK] += spectral_noise**2 - 1 + (LEAST_ERROR * values[PEAK]) ** 2
            covariance[X:WIDTH, X:WIDTH] += (wander * FWHM_PER_SIGMA) ** 2 * np.eye(2)
            rows.append(_row(values, covariance, peak, np.linalg.inv(rounding), noise, grid, beam, cubes))
    table = np.reshape(rows, (-1, len(NAMES), 2))
    table = table[np.isfinite(table[:, 2, 0])]
    table = table[np.argsort(-table[:, 2, 0])]
    return {"source": np.arange(len(table))} | {
        name + end: table[:, column, part]
        for column, name in enumerate(NAMES)
        for part, end in enumerate(("", "_error"))
    }


def _disc(rounding: np.ndarray, reach: float) -> np.ndarray:
    """The x and y steps to the pixels of a patch, thinned if the beam has many."""
    half = int(PATCH * reach) + 2
    steps = np.indices((2 * half + 1,) * 2).reshape(2, -1).T - half
    steps = steps[(np.hypot(*(steps @ rounding.T).T) < PATCH * FWHM_PER_SIGMA) | (abs(steps).max(axis=1) < 2)]
    return steps[(steps % int(np.ceil(np.sqrt(len(steps) / MOST_PIXELS))) == 0).all(axis=1)]


def _peaks(image: np.ndarray, level: float) -> np.ndarray:
    """x and y of the brightest pixels above `level` that top their eight neighbours, (peak, 2)."""
    y, x = np.add(np.nonzero(image[1:-1, 1:-1] > level), 1)
    for up, across in ((0, 1), (1, -1), (1, 0), (1, 1)):
        tops = (image[y, x] > image[y + up, x + across]) & (image[y, x] >= image[y - up, x - across])
        y, x = y[tops], x[tops]
    return np.column_stack([x, y])[np.argsort(-image[y, x])[:MOST_PEAKS]]


def _row(
    values: np.ndarray, covariance: np.ndarray, peak: np.ndarray, to_pixels: np.ndarray, noise: float,
    grid: ImageGrid, beam: Beam, cubes: dict[str, SkyCube],
) -> np.ndarray:  # fmt: skip
    """Each of NAMES and its error. Outside the primary beam's limit the flux is NaN."""
    x, y = peak + to_pixels @ values[X:WIDTH]
    ra, dec = grid.centre.offsets(
        np.array(grid.east[0] - x * grid.cell), np.array(grid.north[0] + y * grid.cell)
    )
    across, up = np.sqrt(np.diag(to_pixels @ covariance[X:WIDTH, X:WIDTH] @ to_pixels.T)) * grid.cell / DEGREE
    at = (0, 0, peak[1], peak[0])
    janskys = noise / cubes["pb"].values[at] if "pb" in cubes else noise
    slope = np.array([values[WIDTH], 0, 0, values[PEAK], 0])
    width = np.sqrt(beam.major * beam.minor * (values[WIDTH] - 1)) / ARCSEC
    width_error = width * np.sqrt(covariance[WIDTH, WIDTH]) / (2 * (values[WIDTH] - 1)) if width else np.nan
    index, index_error = (cubes[n].values[at] if n in cubes else np.nan for n in ("alpha", "alpha-error"))
    return np.array([
        (ra / DEGREE, across / np.cos(dec)),
        (dec / DEGREE, up),
        (janskys * values[PEAK] * values[WIDTH], janskys * np.sqrt(slope @ covariance @ slope)),
        (janskys * values[PEAK], janskys * np.sqrt(covariance[PEAK, PEAK])),
        (width, width_error),
        (index, np.hypot(index_error, LEAST_INDEX_ERROR)),
    ])  # fmt: skip
