"""A list of the compact sources in a restored image.

Each peak is fitted together with its neighbours. The fit is least squares on pixels whose noise is correlated
as the beam is, so the covariance is (JᵀJ)⁻¹ Jᵀ C J (JᵀJ)⁻¹, with C = σ² · beam.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kinems.data.chunks import batched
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
MOST_STEPS, AT_ONCE = 20, 128  # of a fit, and patches
PEAK, X, Y, WIDTH, LEVEL = range(5)  # Jy/beam; beam sigmas; the area over the beam's; the background
NAMES = ("ra_deg", "dec_deg", "flux_jy", "peak_jy_beam", "fwhm_arcsec", "alpha")


class _Fits(NamedTuple):
    """Of each patch's own source."""

    values: np.ndarray  # (patch, 5): PEAK, X, Y, WIDTH and LEVEL
    covariance: np.ndarray  # (patch, 5, 5)
    left: np.ndarray  # (patch,), the rms that is left

    def errors(self) -> np.ndarray:
        """Widened where the fit leaves more than the noise, (patch, 5)."""
        variances = np.diagonal(self.covariance, axis1=1, axis2=2)
        return np.sqrt(abs(variances) * np.maximum(1, self.left**2)[:, None])


@dataclass(frozen=True)
class _Patches:
    """Pixels about peaks, in coordinates in which the beam is round and has a sigma of 1.

    The patches have equally many neighbours, and are fitted all at once, each on its own.
    """

    places: np.ndarray  # (pixel, 2)
    values: np.ndarray  # (patch, pixel), in units of the noise; NaN where the image has none
    neighbours: np.ndarray  # (patch, peak, 2), the source itself first

    def fitted(self, chosen: np.ndarray, is_resolved: bool, has_background: bool) -> _Fits:
        """Of the `chosen` patches, by Gauss-Newton steps. A background is a tilted plane."""
        seen, neighbours = np.isfinite(self.values[chosen]), self.neighbours[chosen]
        values, (patches, count, _) = np.where(seen, self.values[chosen], 0), neighbours.shape
        distances = np.linalg.norm(self.places - neighbours[:, :, None], axis=-1)
        nearest = np.where(seen[:, None], distances, np.inf).argmin(axis=-1)
        sources = np.dstack([np.take_along_axis(values, nearest, 1), neighbours, np.ones((patches, count))])
        planes = np.zeros((patches, 3))
        free = np.r_[np.tile([True, True, True, is_resolved], count), [has_background] * 3]
        slopes, left = np.zeros((patches, free.sum(), len(self.places))), np.zeros_like(values)
        moving = np.arange(patches)
        for _ in range(MOST_STEPS):
            model, every_slope = self._model(sources[moving], planes[moving])
            slopes[moving] = design = every_slope[:, free] * seen[moving, None]
            left[moving] = (values[moving] - model) * seen[moving]
            steps = np.zeros((len(moving), len(free)))
            steps[:, free] = np.linalg.solve(_curvature(design), design @ left[moving, :, None])[..., 0]
            steps /= np.maximum(1, 2 * abs(steps[:, :-3].reshape(-1, count, 4)[..., X:]).max((1, 2)))[:, None]
            sources[moving] += steps[:, :-3].reshape(-1, count, 4)
            planes[moving] += steps[:, -3:]
            sources[..., WIDTH] = sources[..., WIDTH].clip(0.5, 4 * WIDEST**2)
            has_settled = abs(steps[:, X : WIDTH + 1]).max(axis=1) < 1e-3
            has_settled &= abs(steps[:, PEAK]) < 1e-3 * abs(sources[moving, 0, PEAK])
            if not len(moving := moving[~has_settled]):
                break
        rows = np.zeros((patches, len(free), len(self.places)))
        rows[:, free] = np.linalg.inv(_curvature(slopes)) @ slopes
        rows = rows[:, [PEAK, X, Y, WIDTH, -3]]
        noise = np.exp(-((self.places[:, None] - self.places) ** 2).sum(axis=-1) / 2)
        rms = np.sqrt((left**2).sum(axis=1) / seen.sum(axis=1))
        return _Fits(np.c_[sources[:, 0], planes[:, 0]], rows @ noise @ rows.mT, rms)

    def _model(self, sources: np.ndarray, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(patch, pixel), and its slopes with each source's four values and the plane's three."""
        peak, x, y, width = np.moveaxis(sources, -1, 0)[..., None]
        across, up = (self.places[:, 0] - x) / width, (self.places[:, 1] - y) / width
        half = (across**2 + up**2) / 2
        shape = np.exp(-half * width)
        height, tilt = peak * shape, np.vstack([np.ones(len(self.places)), self.places.T])
        slopes = np.empty((len(sources), 4 * sources.shape[1] + 3, len(self.places)))
        slopes[:, PEAK:-3:4], slopes[:, -3:] = shape, tilt
        for kind, factor in ((X, across), (Y, up), (WIDTH, half)):
            np.multiply(height, factor, out=slopes[:, kind:-3:4])
        return height.sum(axis=1) + planes @ tilt, slopes

    def measured(self) -> list[tuple[np.ndarray, np.ndarray] | None]:
        """Each source's values and their covariance, by the simplest model that holds.

        None stands for a peak that is no compact source.
        """
        every = np.ones(len(self.values), bool)
        best, wide = self.fitted(every, False, False), self.fitted(every, True, True)
        floor, errors = SHAPE_ERROR * abs(best.values[:, PEAK]), wide.errors()
        is_resolved = wide.values[:, WIDTH] - 1 > NEEDED * np.hypot(errors[:, WIDTH], 3 * SHAPE_ERROR)
        has_background = abs(wide.values[:, LEVEL]) > NEEDED * np.hypot(errors[:, LEVEL], floor / 10)
        has_background |= ~is_resolved & (best.left > np.maximum(1.5, floor))  # a point alone will not do
        for kind in ((True, True), (True, False), (False, True)):
            if (chosen := (is_resolved == kind[0]) & (has_background == kind[1])).any():
                better = (one[chosen] for one in wide) if all(kind) else self.fitted(chosen, *kind)
                for kept, new in zip(best, better, strict=True):
                    kept[chosen] = new
        peak, x, y, width, level = best.values.T
        is_found = (peak > DETECTED * best.errors()[:, PEAK]) & (peak > level)
        is_compact = (width >= 1) & (width < WIDEST**2) & (np.hypot(x, y) < FWHM_PER_SIGMA / 2)
        return [
            (values, covariance * max(1.0, left**2)) if is_source else None
            for values, covariance, left, is_source in zip(*best, is_found & is_compact, strict=True)
        ]


def _curvature(slopes: np.ndarray) -> np.ndarray:
    return slopes @ slopes.mT + 1e-6 * np.eye(slopes.shape[1])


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

    alike = defaultdict(list)  # by the number of neighbours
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
        pixels, patch = peak + around, np.full(len(around), np.nan)
        inside = ((pixels >= 0) & (pixels < image.shape[::-1])).all(axis=1)
        patch[inside] = image[pixels[inside, 1], pixels[inside, 0]]
        near = (peaks[abs(peaks - peak).max(axis=1) < 2 * PATCH * reach] - peak) @ rounding.T
        distance = np.hypot(*near.T)
        near = near[distance.argsort()][: min(MOST_BLENDED, (distance < PATCH * FWHM_PER_SIGMA).sum())]
        has_pixels = np.isfinite(patch).sum() >= max(len(around) / 2, 4 * len(near) + 4)
        if has_pixels and image[y, x] >= (DETECTED - 1) * noise:
            alike[len(near)].append((peak, noise, patch / noise, near))

    rows = []
    for some in (batch for group in alike.values() for batch in batched(group, lambda _: 1, AT_ONCE)):
        places, noises, patches, neighbours = zip(*some, strict=True)
        measured = _Patches(around @ rounding.T, np.array(patches), np.array(neighbours)).measured()
        for peak, noise, found in zip(places, noises, measured, strict=True):
            if found:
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
