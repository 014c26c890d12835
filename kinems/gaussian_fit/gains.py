"""Station gains as nuisance parameters, with V = g₁ g₂* M.

Phases are free in every slot. ln |g| is a steady part for each station plus a drift for each slot, both with
Gaussian priors. As these widen, the fit becomes one to the closure phases and closure amplitudes, with their
full covariance.

In the frame of the model's phase, amplitudes move only the real part of a residual and phases only the
imaginary part. Each then has one small matrix for each slot.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from kinems.gaussian_fit.epoch import Epoch

USUAL_ERROR = 0.1  # of a station's amplitude, which counts as two stations when the scatter is measured
LEAST_DRIFT = 1e-3
BAD_SCAN, BAD_DRIFT = 0.3, 2.0  # the least departure of ln |g| that counts as a bad scan, and the prior there
PHASE_RIDGE = 0.1  # per square radian; steadies the phase that all stations share


@dataclass(frozen=True)
class Stations:
    """Which gains each sample depends on, and their priors."""

    epoch: Epoch
    steady: float = USUAL_ERROR  # the prior's width for ln |g|
    drift: float = 0.03
    bad_scans: np.ndarray | bool = False  # (slot, station), true where the drift is free

    @cached_property
    def shape(self) -> tuple[int, int]:
        return self.epoch.slot.max() + 1, self.epoch.stations.max() + 1

    @cached_property
    def ends(self) -> np.ndarray:
        """(2, sample): the places of each sample's two gains in a flat (slot, station) array."""
        return self.epoch.slot * self.shape[1] + self.epoch.stations.T

    @cached_property
    def incidence(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """(gain, sample): how a sample's log amplitude, and how its phase, changes with each gain's."""
        count = len(self.epoch)
        places, shape = (self.ends.ravel(), np.tile(np.arange(count), 2)), (np.prod(self.shape), count)
        amplitude, phase = (sparse.csr_array((np.repeat([1.0, s], count), places), shape) for s in (1, -1))
        return amplitude, phase

    def on_baselines(self, log_gains: np.ndarray) -> np.ndarray:
        """g₁ g₂* for each sample."""
        first, second = np.exp(log_gains).ravel()[self.ends]
        return first * second.conj()

    def by_baseline(self, values: np.ndarray) -> np.ndarray:
        """The sums of real `values` (sample,) as upper triangles, (slot, station, station)."""
        slots, count = self.shape
        places = self.ends[0] * count + self.epoch.stations[:, 1]
        return np.bincount(places, values, slots * count**2).reshape(slots, count, count)

    def first_phases(self, model: np.ndarray) -> np.ndarray:
        """ln g from each slot's leading eigenvector, which needs no guess."""
        products = self.epoch.vis * model.conj() / self.epoch.sigma**2
        upper = self.by_baseline(products.real) + 1j * self.by_baseline(products.imag)
        return 1j * np.angle(np.linalg.eigh(upper + upper.conj().swapaxes(1, 2))[1][..., -1])

    def prior_pull(self, log_gains: np.ndarray) -> np.ndarray:
        """The prior's precision matrix times ln |g|."""
        return self.precision * (log_gains.real - self.steady_part(log_gains))

    @cached_property
    def precision(self) -> np.ndarray:
        """1/σ² of each drift, (slot, station)."""
        return np.broadcast_to(np.where(self.bad_scans, BAD_DRIFT, self.drift) ** -2.0, self.shape)

    @cached_property
    def steady_precision(self) -> np.ndarray:
        """1/σ² of each steady part if the gains were known, (station,)."""
        return self.precision.sum(axis=0) + self.steady**-2

    def steady_part(self, log_gains: np.ndarray) -> np.ndarray:
        """Of ln |g|, (station,)."""
        return (self.precision * log_gains.real).sum(axis=0) / self.steady_precision

    def sparing_bad_scans(self, log_gains: np.ndarray) -> "Stations":
        """With a free drift for each gain that is far from its station's median."""
        distance = abs(log_gains.real - np.median(log_gains.real, axis=0))
        return replace(self, bad_scans=distance > max(BAD_SCAN, 6 * np.median(distance)))


@dataclass(frozen=True)
class GainCurvature:
    """The gains' normal equations, about a model whose samples have this signal-to-noise ratio."""

    stations: Stations
    snr: np.ndarray  # (sample,)

    @cached_property
    def _inverses(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each slot's for amplitudes and for phases, and Woodbury's, which joins the slots."""
        stations, count = self.stations, self.stations.shape[1]
        weight = stations.by_baseline(self.snr**2)
        weight = weight + weight.swapaxes(1, 2)
        unit, degree = np.eye(count), np.eye(count) * weight.sum(axis=-1, keepdims=True)
        amplitude = np.linalg.inv(degree + weight + unit * stations.precision[:, None])
        taken = stations.precision[..., None] * amplitude * stations.precision[:, None]
        joining = np.linalg.inv(np.diag(stations.steady_precision) - taken.sum(axis=0))
        return amplitude, np.linalg.inv(degree - weight + PHASE_RIDGE * unit), joining

    def pulls(self, rows: np.ndarray) -> np.ndarray:
        """How `rows` (row, sample), in sigmas and in the model's phase, pull on the gains.

        The result is (amplitude or phase, slot, station, row).
        """
        parts = zip(self.stations.incidence, (rows.real, rows.imag), strict=True)
        pulls = np.array(
            [matrix @ np.multiply(part.T, self.snr[:, None], order="C") for matrix, part in parts]
        )
        return pulls.reshape(2, *self.stations.shape, len(rows))

    def solved(self, pulls: np.ndarray) -> np.ndarray:
        """The change of the gains that answers `pulls`, in their shape."""
        amplitude, phase, joining = self._inverses
        alone, precision = amplitude @ pulls[0], self.stations.precision[..., None]
        steady = joining @ (precision * alone).sum(axis=0)
        return np.array([alone + amplitude @ (precision * steady), phase @ pulls[1]])

    @cached_property
    def counts(self) -> tuple[float, float, float]:
        """How many steady amplitudes, drifts and phases the data determine, as opposed to the priors."""
        stations, (amplitude, phase, joining) = self.stations, self._inverses
        slots, count = stations.shape
        with_steady = amplitude * stations.precision[:, None] - np.eye(count)  # how the drifts follow it
        variance = np.einsum("sii->si", amplitude) + (with_steady @ joining * with_steady).sum(axis=-1)
        steady = count - np.trace(joining) / stations.steady**2
        return (
            steady,
            (1 - stations.precision * variance).sum(),
            slots * count - PHASE_RIDGE * np.einsum("sii->", phase),
        )

    def measured_priors(self, log_gains: np.ndarray, inflation: float, steady: bool) -> Stations:
        """With the widths that the solved gains show, by MacKay's update; the `steady` one only if asked."""
        stations = self.stations
        steadies, (of_steady, of_drift, _) = stations.steady_part(log_gains), self.counts
        drifts = np.where(stations.bad_scans, 0, log_gains.real - steadies)
        of_drift -= np.count_nonzero(stations.bad_scans)
        drift = np.sqrt((drifts**2).sum() / max(of_drift * inflation, 1e-9))
        width = np.sqrt(((steadies**2).sum() + 2 * USUAL_ERROR**2) / (of_steady + 2))
        return replace(
            stations,
            drift=float(np.clip(drift, LEAST_DRIFT, 0.5)),
            steady=width if steady else stations.steady,
        )
