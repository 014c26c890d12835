"""The few Gaussians that explain a simple source, which give its flux and gains where an image could not.

An image has far more freedom than a small array or a faint source can fix. Being positive, it uses that
freedom to gain flux, and the gains hide the excess. If a few Gaussians explain the data, the data give no
reason for more. The field then starts from them and keeps their flux and gains.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinems.gaussian_fit.epoch import Epoch
from kinems.gaussian_fit.fit import Fit
from kinems.gaussian_fit.model import FLUX, PLACE, VARIANCE
from kinems.gaussian_fit.search import AT_NOISE, FINE, Search
from kinems.gaussian_fit.total_flux import flux_error
from kinems.sky.grid import ImageGrid
from kinems.solvers.kine.calibration import common_level
from kinems.solvers.kine.data.samples import Samples
from kinems.solvers.kine.plan import start
from kinems.solvers.kine.plan.coarse_images import CoarseImage
from kinems.solvers.kine.training.position import displacement

FEW_STATIONS, FAINT = 7, 500.0  # with more stations and a higher total SNR, an image needs no help
MOST_SAMPLES = 20_000  # beyond them, the search would take longer than the field's fit
MOST_COMPONENTS = 6
DETECTED = 11.0  # the χ² that a component must gain, beyond what the highest peak of the noise would
GAIN_PRICE = 1.4  # the χ² that each solved gain must gain, where noise alone gives 1
LEAST_SEEN = 0.15  # of a component's flux, by some baseline
RESOLVED = 2.0  # sigmas; a lone component whose size is less certain is a point
LEAST_ENTROPY = 100.0
SHARPEST = 0.15  # square pixels, added to each component of the start image
BETWEEN_PIXELS = 100.0  # the χ² that a core may cost by lying there


@dataclass(frozen=True)
class Components:
    fit: Fit
    grid: ImageGrid
    located: bool  # the recorded phases give the position; otherwise the core is at the centre

    @classmethod
    def of(cls, thermal: Samples, budget: float, grid: ImageGrid, gains: bool) -> "Components | None":
        """For one epoch's samples in Jy; None if a few Gaussians on `grid` do not explain them.

        They are fitted with the noise `budget`, but must reach the thermal noise, or the budget would hide a
        faint jet. `gains` may be solved, and are kept if they explain more than noise.
        """
        samples = thermal.with_noise_budget(budget)
        stations, signal = len(np.unique(samples.stations)), np.sum(thermal.snr**2 - 2)
        if len(samples) > MOST_SAMPLES or (stations > FEW_STATIONS and signal > FAINT**2):
            return None
        epoch = _epoch(samples, grid)
        price = DETECTED + 4 * np.log(grid.width / epoch.fringe)
        search = Search(epoch, MOST_COMPONENTS + 1, gains="fit" if gains else "none", significant=price)
        fit, located = search.run(), not gains
        chi2 = np.sum(abs(fit.residual * epoch.sigma / thermal.sigma[:, 0]) ** 2)
        explains = chi2 < AT_NOISE * (fit.freedom + 3 * np.sqrt(2 * fit.freedom))
        if not (explains and 0 < len(fit.model) <= MOST_COMPONENTS):
            return None
        if gains and (move := displacement(samples, fit.sky, grid)) is not None:
            fit, located = fit.moved(move), True
            plain = replace(search, gains="none").run(fit.model)
            spent = GAIN_PRICE * sum(fit.gain_curvature.counts) + price * (len(fit.model) - len(plain.model))
            fit = plain if 0 < len(plain.model) <= MOST_COMPONENTS and plain.chi2 < fit.chi2 + spent else fit
        found = cls(_as_point(fit), grid, located)
        reach = abs(found._pixels).max(axis=1) + 2 * np.sqrt(found._variances)
        is_seen = abs(fit.patterns).max(axis=1).min() > LEAST_SEEN
        return found if is_seen and reach.max() < grid.size / 2 else None

    def __str__(self) -> str:
        count = len(self.fit.model)
        found = f"{count} Gaussians explain" if count > 1 else "One Gaussian explains"
        return f"{found} the data with {self.flux:.3g} ± {self.flux_error:.2g} Jy, which the fit keeps"

    @property
    def flux(self) -> float:
        """In Jy."""
        return float(self.fit.model.values[:, FLUX].sum() * self._scale)

    @cached_property
    def flux_error(self) -> float:
        return flux_error(self.fit)

    @property
    def entropy(self) -> float:
        """The pull towards them, in χ² a nat. It lets in new emission at a few σ, however bright they are."""
        snr = self.flux * np.sum(self.fit.epoch.sigma**-2.0) ** 0.5
        return float(f"{max(snr, LEAST_ENTROPY):.2g}")

    @property
    def gain(self) -> np.ndarray:
        """Each sample's g₁g₂*."""
        return self.fit.gain / self._scale

    @property
    def core_offset(self) -> np.ndarray:
        """Radians east and north of the nearest pixel, if the core is too sharp to lie there; else zeros.

        Positive pixels spread a source that is a share t of a pixel from one over a variance of t (1 − t).
        """
        fit, core = self.fit, self.fit.model.core(self.fit.epoch.fringe)
        offset = self._pixels[core] - self._pixels[core].round()
        excess = max(np.mean(abs(offset) * (1 - abs(offset))) - self._variances[core], 0)
        loss = 2 * np.pi**2 * fit.epoch.factors[0] * self.grid.cell**2 * excess
        chi2 = np.sum((fit.model.values[core, FLUX] * abs(fit.gain) * loss / fit.epoch.sigma) ** 2)
        return offset * self.grid.cell * (chi2 > BETWEEN_PIXELS)

    def image(self) -> np.ndarray:
        """A start image (y, x) that sums to 1, about the point at `core_offset`."""
        (east, north), centre = self.grid.offsets(), self.core_offset
        image = np.zeros(self.grid.shape)
        for one in self.fit.model.values:
            (x, y), variance = one[PLACE] - centre, one[VARIANCE] + SHARPEST * self.grid.cell**2
            shape = np.exp(-((east - x) ** 2 + (north - y) ** 2) / (2 * variance))
            image += one[FLUX] * shape / shape.sum()
        return start.with_halo(image, self.fit.epoch.fringe / self.grid.cell)

    def as_coarse_image(self) -> CoarseImage:
        if (stations := self.fit.stations) is None:
            return CoarseImage(self.image(), True, True, 0.0, 0.0, 1, None)
        scatter = float(np.hypot(stations.steady, stations.drift))
        return CoarseImage(self.image(), self.located, False, scatter, stations.drift, 1, None)

    @property
    def _scale(self) -> float:
        """The factor on the flux that leaves none in the gains."""
        stations = self.fit.stations
        return float(np.exp(2 * common_level(stations.steady_part(self.fit.log_gains)))) if stations else 1.0

    @property
    def _pixels(self) -> np.ndarray:
        """East and north of the centre, (component, 2)."""
        return self.fit.model.values[:, PLACE] / self.grid.cell

    @property
    def _variances(self) -> np.ndarray:
        return self.fit.model.values[:, VARIANCE] / self.grid.cell**2


def _epoch(samples: Samples, grid: ImageGrid) -> Epoch:
    stations, slot = (np.unique(one, return_inverse=True)[1] for one in (samples.stations, samples.slot))
    vis, sigma = samples.vis[:, 0], samples.sigma[:, 0]
    return Epoch(vis, sigma, samples.uvw, stations, slot, samples.frequency, samples.time[0], grid.width / 2)


def _as_point(fit: Fit) -> Fit:
    """A lone component loses a size that is not detected. No size is negative, so noise only adds flux."""
    if len(fit.model) > 1 or fit.model.values[0, VARIANCE] > RESOLVED * fit.errors[0, VARIANCE]:
        return fit
    values, free = fit.model.values.copy(), fit.model.free.copy()
    values[0, VARIANCE], free[0, VARIANCE] = 0, False
    return fit.with_model(replace(fit.model, values=values, free=free)).improved(*FINE)
