"""Self-calibration against a fitted video."""

from dataclasses import replace

import numpy as np

from kinems.calibration.jones import Jones
from kinems.measurement.equation import Measurement
from kinems.sky.faraday import LINEAR
from kinems.sky.model import SkyModel
from kinems.sky.spans import Spans
from kinems.solvers.kine.data.gains import gain_problem, log_misfit, solve_gains, unit_gains
from kinems.solvers.kine.data.samples import Samples, runs
from kinems.solvers.kine.model.spectrum import Spectrum
from kinems.solvers.kine.stations import station_levels

GAIN_STEPS = 60
FAR_OFF = 0.3  # in ln |g|
DEAD = 1e-3  # the least factor on the gain of a station that saw nothing


def predict(samples: Samples, model: SkyModel) -> np.ndarray:
    """The model's exact visibilities (sample, stokes) in Jy."""
    model, measurement = replace(model, images=model.images.astype(float)), Measurement(threads=1)
    predicted = np.empty((len(samples), model.images.shape[2]), complex)
    is_flat = model.terms == 1 and not model.parts
    for chosen, uvw, frequency in (samples.at_one_frequency() if is_flat else samples).bands():
        predicted[chosen] = measurement.transform(model, uvw, frequency, samples.time[chosen])[..., 0].T
    return predicted


def rotation_adds(samples: Samples, model: SkyModel) -> np.ndarray:
    """To the visibilities (sample, stokes), beyond a sky that keeps its polarised fractions at ν₀."""
    intensity = model.images[:, :, :1].astype(float)
    spectrum = np.divide(intensity, intensity[:1], out=np.zeros_like(intensity), where=intensity[:1] > 0)
    steady = replace(model, images=model.images[:1] * spectrum, parts=())
    added = np.zeros_like(samples.vis)
    added[:, LINEAR] = (predict(samples, model) - predict(samples, steady))[:, LINEAR]
    return added


def self_calibrate(
    samples: Samples, predicted: np.ndarray, gain_error: float, like: Jones, dropouts: bool = True
) -> tuple[Jones, int]:
    """The gains that take `predicted` to the Stokes I samples, and how many real numbers were fitted.

    Both are in units of the flux. `like` has an interval and a band for each of the samples' slots.
    With `dropouts`, a station's weak or dead scans get amplitudes of their own, whatever the `gain_error`.
    """
    parts, freedom = [], 0.0
    for run in runs(samples.frame):
        problem = gain_problem(samples[run], gain_error)
        log_gains = solve_gains(problem, log_misfit(problem, predicted[run]), unit_gains(problem), GAIN_STEPS)
        gains = np.exp(log_gains[problem.ends[:2], problem.ends[2]].T)
        if dropouts:
            gains = gains * _dropouts(samples[run], predicted[run] * gains[:, 0] * gains[:, 1].conj())
        parts.append(gains)
        freedom += float(problem.freedom)
    interval, band = like.intervals.index(samples.time), like.bands.index(samples.frequency)
    gains = np.full(like.gains.shape, np.nan, complex)
    gains[interval[:, None], band[:, None], samples.stations, 0] = np.concatenate(parts)
    return replace(like, gains=gains), round(2 * len(samples) - freedom)


def _dropouts(samples: Samples, predicted: np.ndarray) -> np.ndarray:
    """The factors (sample, 2) on the gains of stations that recorded far less than `predicted`.

    The solver weighs a sample by its own SNR, so it hardly notices them.
    """
    level, is_odd, slot = station_levels(samples, predicted)
    factors = np.where(is_odd & (level < 1), level.clip(min=DEAD), 1)
    return factors[slot[:, None], samples.stations]


def flux_in_gains(jones: Jones, frames: Spans) -> np.ndarray:
    """The factor on each frame's flux that all stations' gains have in common, (frame,).

    Multiplying the sky by f, and every gain by f^(−1/2), changes no visibility, so only the recorded
    amplitudes give the scale. Each station counts once, by its median, unless it is far off.
    """
    factors = np.ones(len(frames))
    for frame, own in frames.members(jones.intervals.middle):
        by_station = np.log(abs(jones.gains[own, ..., 0])).reshape(-1, len(jones.stations)).T
        levels = np.array([np.nanmedian(one) for one in by_station if np.isfinite(one).any()])
        if len(levels):
            factors[frame] = np.exp(2 * common_level(levels))
    return factors


def common_level(levels: np.ndarray) -> float:
    """The mean of the stations' ln |g|, without any that is far from the rest."""
    distance = abs(levels - np.median(levels))
    return float(levels[distance <= max(FAR_OFF, 3 * np.median(distance))].mean())


def spectrum_in_gains(jones: Jones, frames: Spans, spectrum: Spectrum) -> np.ndarray:
    """The c_k, from k = 1, of the spectrum that all stations' gains have in common: (frame, term − 1).

    Multiplying the sky by f(ν), and every gain by f(ν)^(−1/2), changes no visibility. Receivers' errors
    are independent, so the common part belongs to the sky: 2 ln |g| is fitted by c_0 + Σ_k c_k ln(ν/ν₀)^k.
    """
    interval, band, _, _ = solved = np.nonzero(np.isfinite(jones.gains))
    log_power, powers = 2 * np.log(abs(jones.gains[solved])), spectrum.powers(jones.bands.middle[band])[1:].T
    coefficients = np.zeros((len(frames), spectrum.terms - 1))
    for frame, own in frames.members(jones.intervals.middle[interval]):
        if len(np.unique(band[own])) >= spectrum.terms:
            design = np.column_stack([np.ones(len(own)), powers[own]])
            coefficients[frame] = np.linalg.lstsq(design, log_power[own])[0][1:]
    return coefficients
