"""Self-calibration against a fitted video."""

from dataclasses import replace

import numpy as np

from kinems.calibration.jones import Jones
from kinems.measurement.wgridder import WGridder
from kinems.sky.grid import ImageGrid
from kinems.solvers.kine.data.gains import gain_problem, log_misfit, solve_gains, unit_gains
from kinems.solvers.kine.data.samples import Samples, runs

GAIN_STEPS = 60


def predict(samples: Samples, model: np.ndarray, grid: ImageGrid) -> np.ndarray:
    """The exact visibilities (sample, stokes) of a (frame, stokes, y, x) model, in its units."""
    parts = []
    for frame, images in zip(samples.by_frame(), model, strict=True):
        gridder = WGridder.of_wavelengths(grid, frame.uvw, threads=1)
        parts.append(np.column_stack([gridder.forward(image.astype(float)) for image in images]))
    return np.concatenate(parts)


def self_calibrate(
    samples: Samples, predicted: np.ndarray, gain_error: float, like: Jones
) -> tuple[Jones, int]:
    """The gains that take `predicted` to the Stokes I samples, and how many real numbers were fitted.

    Both are in units of the flux. `like` has an interval and a band for each of the samples' slots.
    """
    parts, freedom = [], 0.0
    for run in runs(samples.frame):
        problem = gain_problem(samples[run], gain_error)
        log_gains = solve_gains(problem, log_misfit(problem, predicted[run]), unit_gains(problem), GAIN_STEPS)
        parts.append(np.exp(log_gains[problem.ends[:2], problem.ends[2]].T))
        freedom += float(problem.freedom)
    interval, band = like.intervals.index(samples.time), like.bands.index(samples.frequency)
    gains = np.full(like.gains.shape, np.nan, complex)
    gains[interval[:, None], band[:, None], samples.stations, 0] = np.concatenate(parts)
    return replace(like, gains=gains), round(2 * len(samples) - freedom)
