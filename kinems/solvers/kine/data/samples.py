"""Averaged visibilities, small enough to hold in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from kinems.calibration.jones import Jones
from kinems.data.block import Status
from kinems.data.visibilities import Visibilities, window_dataset
from kinems.units import SPEED_OF_LIGHT


@dataclass(frozen=True)
class Samples:
    """One sample for each baseline of each slot, sorted by slot.

    A slot is one averaging interval of one band, within which each station has a single gain.
    """

    vis: np.ndarray  # (sample, stokes), Jy
    sigma: np.ndarray  # (sample, stokes), Jy in each of the real and imaginary parts; inf if absent
    uvw: np.ndarray  # (sample, 3), wavelengths
    stations: np.ndarray  # (sample, 2), the lower index first
    slot: np.ndarray  # (sample,)
    frame: np.ndarray  # (sample,)
    time: np.ndarray  # (sample,), the middle of the interval, UTC seconds since MJD 0
    frequency: np.ndarray  # (sample,), the middle of the band, Hz

    def __len__(self) -> int:
        return len(self.slot)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Samples":
        return Samples(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @property
    def amplitude(self) -> np.ndarray:
        return abs(self.vis[:, 0])

    @property
    def snr(self) -> np.ndarray:
        return self.amplitude / self.sigma[:, 0]

    @property
    def image_noise(self) -> float:
        """The rms of Stokes I's naturally weighted image."""
        return float((self.sigma[:, 0] ** -2.0).sum() ** -0.5)

    @property
    def length(self) -> np.ndarray:
        """The projected baseline in wavelengths."""
        return np.hypot(self.uvw[:, 0], self.uvw[:, 1])

    @property
    def station_power(self) -> np.ndarray:
        """The squared SNR of each station's baselines together, (slot, station); NaN where it is absent."""
        slot = np.unique(self.slot, return_inverse=True)[1]
        power, count = np.zeros((2, slot.max() + 1, self.stations.max() + 1))
        np.add.at(power, (slot[:, None], self.stations), self.snr[:, None] ** 2 - 2)
        count[slot[:, None], self.stations] = 1
        return np.where(count, power, np.nan)

    @property
    def has_few_stations(self) -> bool:
        """Whether no slot has over four. N stations have N gains for N (N − 1) / 2 amplitudes."""
        return bool(np.isfinite(self.station_power).sum(axis=1).max() <= 4)

    def by_frame(self) -> list["Samples"]:
        return [self[run] for run in runs(self.frame)]

    def with_noise_budget(self, fraction: float | tuple[float, ...]) -> "Samples":
        """With `fraction` of |I| added to sigma in quadrature; it may differ by Stokes parameter."""
        return replace(self, sigma=np.hypot(self.sigma, np.multiply(fraction, self.amplitude[:, None])))

    def ignoring(self, chosen: np.ndarray) -> "Samples":
        """With no weight on the samples that are true in `chosen`."""
        return replace(self, sigma=np.where(chosen[:, None], np.inf, self.sigma))

    def divided(self, factor: np.ndarray) -> "Samples":
        """Divided by a number for each sample, the noise too."""
        return replace(self, vis=self.vis / factor[:, None], sigma=self.sigma / abs(factor[:, None]))

    def gain(self, jones: Jones) -> np.ndarray:
        """Each sample's g₁g₂*."""
        return jones.at(self.time, self.frequency, self.stations)

    def calibrated(self, jones: Jones) -> "Samples":
        return self.divided(self.gain(jones))

    def at_one_frequency(self) -> "Samples":
        """As a flat spectrum sees them, for which only `uvw` matters. They can then be gridded at once."""
        return replace(self, frequency=np.full(len(self), self.frequency.mean()))

    def bands(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each frequency: the places of its samples, their uvw in metres, and itself as one channel."""
        order = self.frequency.argsort(kind="stable")
        for run in runs(self.frequency[order]):
            frequency = self.frequency[order[run][:1]]
            yield order[run], self.uvw[order[run]] * (SPEED_OF_LIGHT / frequency), frequency

    def as_visibilities(self, original: Visibilities) -> Visibilities:
        """With a window of one channel for each band."""
        windows = []
        for chosen, uvw, frequency in self.bands():
            band, labels = self[chosen], np.zeros(len(chosen), int)
            windows.append(window_dataset(
                vis=band.vis.T[..., None].astype(np.complex64),
                weight=(band.sigma.T[..., None] ** -2.0).astype(np.float32),
                status=np.full((len(band), 1), Status.USED, np.uint8),
                uvw=uvw, time=band.time, stations=band.stations, scan=labels, observation=labels,
                frequency=frequency, channel_width=[1.0],
            ))  # fmt: skip
        return replace(original, windows=tuple(windows))


def runs(labels: np.ndarray) -> list[slice]:
    """The stretches over which `labels` stays the same."""
    edges = np.r_[0, np.flatnonzero(np.diff(labels)) + 1, len(labels)].tolist()
    return list(map(slice, edges[:-1], edges[1:]))
