"""Images of Q + iU in each sub-band, less a model that may rotate.

They have the whole band's imaging weights, so together they make up its image. Each one's errors need only be
small beside its own rms, which makes them much quicker than `dirty_images`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinems.data.noise import robust_rms
from kinems.data.observation import Observation
from kinems.data.sub_bands import SubBands, in_range
from kinems.measurement.convolution import PsfConvolution
from kinems.measurement.equation import Comparison, Measurement
from kinems.measurement.weighting import Weighting, densities
from kinems.runtime.memory import GRIDDER_BYTES
from kinems.runtime.resources import Resources
from kinems.runtime.spreading import side_by_side
from kinems.sky.faraday import LINEAR, as_series, behind, phasor, turned, wavelength_squared
from kinems.sky.grid import ImageGrid
from kinems.sky.model import SkyModel
from kinems.units import SPEED_OF_LIGHT

ACCURACY = 3e-2  # of each image's own rms
SERIES_BYTES = 300  # for each pixel, while a rotating model is predicted in one sub-band
LEAST_KEPT = 0.5  # of the polarised intensity; what a sub-band keeps less of is not wholly corrected
RMS_PIXELS = 256  # along each side, from which an image's rms is found


@dataclass(frozen=True)
class SubBandImages:
    """Of the sub-bands that have data, with the `screen`'s rotation since the `reference` taken out."""

    images: list[list[np.ndarray]]  # by grid and sub-band, Q + iU (y, x) in Jy/beam
    shares: np.ndarray  # (sub-band,), of the imaging weight
    noise: np.ndarray  # (sub-band,), the rms of Q or U that the weights imply, Jy/beam
    squared: np.ndarray  # (sub-band,), the weighted mean of λ² in m²
    widths: np.ndarray  # (sub-band,), of an even spread of λ² that has the same variance
    chi2: np.ndarray  # (2,), reduced, of Q and of U
    screen: float  # rad/m²
    reference: float  # Hz

    @property
    def frequency(self) -> np.ndarray:
        return SPEED_OF_LIGHT / np.sqrt(self.squared)

    @property
    def band_noise(self) -> float:
        return float(np.linalg.norm(self.shares * self.noise))

    def rms(self, grid: int = 0) -> np.ndarray:
        """Each sub-band's, whatever a few bright sources do."""
        return np.array(list(map(linear_rms, self.images[grid])))

    def derotated(self, images: Iterable[np.ndarray], measure: np.ndarray) -> Iterable[np.ndarray]:
        """Each sub-band's image as it would be at the reference, given each pixel's rotation `measure`."""
        own, origin = (measure - self.screen).astype(np.float32), wavelength_squared(self.reference)
        for image, squared, width in zip(images, self.squared, self.widths, strict=True):
            kept = np.sinc(own * np.float32(width / np.pi)).clip(min=LEAST_KEPT)
            yield image * phasor(np.float32(2 * (origin - squared)) * own) / kept

    def mean(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """Over the band."""
        return sum(map(np.multiply, self.shares.astype(np.float32), images))  # type: ignore[return-value]


def linear_rms(image: np.ndarray) -> float:
    """Of Q or U, in an image of Q + iU."""
    step = -(-max(image.shape) // RMS_PIXELS)
    return robust_rms(np.array([image.real[::step, ::step], image.imag[::step, ::step]]))


@dataclass(frozen=True)
class SubBandImager:
    """For a still's Stokes I, Q and U."""

    observation: Observation
    grid: ImageGrid
    weighting: Weighting
    measurement: Measurement
    sub_bands: SubBands
    reference: float  # Hz

    def images(self, models: Sequence[SkyModel] = (), outliers: bool = False) -> SubBandImages | None:
        """On the grid of each of the `models`; None if fewer than two sub-bands have data.

        Rotation that the models lack would pass for `outliers`, so those lose weight only if that is true.
        """
        grids, screen = [self.grid, *(model.grid for model in models[1:])], self.sub_bands.screen
        measurement, origin = self.measurement, wavelength_squared(self.reference)
        if measurement.reweighting and not outliers:
            measurement = replace(measurement, reweighting=measurement.reweighting.without_limits())
        models = [behind(model.about(self.reference), screen) for model in models]
        taper = self._taper

        def weigh(frame: int, rows: Comparison) -> tuple[list[np.ndarray], tuple]:
            frequency = rows.block.frequency
            if rows.sky is not None:
                rows = replace(rows, sky=turned(rows.sky, screen, frequency, self.reference))
            factors = self.weighting.factors(self.grid, rows.block, taper)[0]
            weight = _shared(rows.calibrated_weight) * factors
            divisor = (1 if rows.gain is None else rows.gain) * (1 if rows.peak is None else rows.peak)
            values = rows.residual if np.isscalar(divisor) else rows.residual / np.where(divisor, divisor, 1)
            values = turned(values * weight, -screen, frequency, self.reference)
            powers = (wavelength_squared(frequency) - origin) ** np.arange(3)[:, None]
            sums = [*powers @ weight.sum(axis=0, dtype=float), (weight * factors).sum(dtype=float)]
            chi2 = np.zeros(2)
            if rows.sky is not None:
                chi2 = (rows.weight * (weight > 0) * abs(rows.residual) ** 2).sum(axis=(1, 2), dtype=float)
            return list(values.astype(np.complex64, copy=False)), (
                np.r_[sums, np.count_nonzero(weight), chi2],
            )

        def imaged(limits: tuple[float, float], share: Resources) -> tuple | None:
            part = self._part(*limits, share)
            listed = np.unique(np.concatenate([one.frequency for one in part.visibilities.windows]))
            series = [as_series(model, listed) for model in models]
            series = [replace(one, images=_padded(one, series)) for one in series]
            found = measurement.adjoint(
                part, grids, series, 2, weigh, totals=lambda own: own[0][[0, 0]], accuracy=ACCURACY
            ).get(0)
            if not (found and (total := found[-1][0]) > 0):
                return None
            return [_as_complex(one, total) for one in found[:-1]], found[-1]

        piece_bytes = (GRIDDER_BYTES + SERIES_BYTES * bool(models)) * self.grid.area
        resources = self._linear.visibilities.resources
        found = list(filter(None, side_by_side(imaged, self.sub_bands.ranges, resources, piece_bytes)))
        if len(found) < 2:
            return None
        total, first, second, variance, samples, *chi2 = np.transpose([sums for _, sums in found])
        return SubBandImages(
            list(map(list, zip(*(images for images, _ in found), strict=True))),
            total / total.sum(),
            np.sqrt(variance) / total,
            origin + first / total,
            np.sqrt(12 * (second / total - (first / total) ** 2).clip(min=0)),
            np.sum(chi2, axis=1) / (2 * samples.sum()),
            screen,
            self.reference,
        )

    def psf(self, grid: ImageGrid, low: float = 0.0, high: float = np.inf) -> tuple[np.ndarray, float, float]:
        """Of the channels from `low` to `high` Hz, with no w term: its sum, its weight, and its mean λ²."""
        taper = self._taper

        def weigh(frame: int, rows: Comparison) -> tuple[list[np.ndarray], tuple]:
            weight = _shared(rows.calibrated_weight) * self.weighting.factors(self.grid, rows.block, taper)[0]
            by_channel = weight.sum(axis=0, dtype=float)
            return [weight], (by_channel.sum(), by_channel @ wavelength_squared(rows.block.frequency))

        part = self._part(low, high, self._linear.visibilities.resources)
        (psf,), total, moment = self.measurement.psfs(part, grid, 1, weigh, coplanar=True)[0]
        return psf, float(total), float(moment / (total or 1))

    def convolutions(
        self, grid: ImageGrid, ranges: Iterable[tuple[float, float]]
    ) -> dict[float, PsfConvolution]:
        """For images on `grid`, by each range's frequency. Their PSFs add up to that of the band."""
        doubled = replace(grid.with_shape(*(2 * side for side in grid.shape)), offset=(0.0, 0.0))
        found = [self.psf(doubled, *limits) for limits in ranges]
        whole = np.float32(sum(total for _, total, _ in found))
        return {
            SPEED_OF_LIGHT / squared**0.5: PsfConvolution.of(psf / whole)
            for psf, total, squared in found
            if total
        }

    @cached_property
    def _linear(self) -> Observation:
        visibilities = self.observation.visibilities
        windows = tuple(window.isel(stokes=LINEAR) for window in visibilities.windows)
        return replace(
            self.observation, visibilities=replace(visibilities, windows=windows, stokes=("Q", "U")).held()
        )

    @cached_property
    def _taper(self) -> np.ndarray | None:
        if self.weighting.scheme == "natural":
            return None
        return self.weighting.taper(densities(self.observation, self.grid)[0][LINEAR][:1])

    def _part(self, low: float, high: float, share: Resources) -> Observation:
        return replace(self._linear, visibilities=in_range(self._linear.visibilities.using(share), low, high))


def _shared(weights: np.ndarray) -> np.ndarray:
    """One weight for Q and U, (row, chan), since rotation mixes them: their harmonic mean."""
    q, u = weights
    return q if np.array_equal(q, u) else 2 * q * np.divide(u, q + u, out=np.zeros_like(u), where=u > 0)


def _as_complex(sums: np.ndarray, total: float) -> np.ndarray:
    """Q + iU in Jy/beam, from their weighted sums (2, y, x)."""
    image = np.empty_like(sums[0], np.complex64)
    np.divide(sums[0], np.float32(total), out=image.real)
    np.divide(sums[1], np.float32(total), out=image.imag)
    return image


def _padded(model: SkyModel, models: Sequence[SkyModel]) -> np.ndarray:
    """Its images, with as many terms as any of the `models`."""
    lacking = max(one.terms for one in models) - model.terms
    return np.pad(model.images, [(0, lacking)] + [(0, 0)] * 4) if lacking else model.images
