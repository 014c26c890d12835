"""Self-calibration against a fitted video."""

from dataclasses import dataclass

import numpy as np

from kinems.calibration.jones import Gains
from kinems.measurement.wgridder import WGridder
from kinems.sky.grid import ImageGrid
from kinems.solvers.kine.data.gains import gain_problem, log_misfit, solve_gains, unit_gains
from kinems.solvers.kine.data.preparation import Prepared
from kinems.solvers.kine.data.samples import Samples, runs

GAIN_STEPS = 60


def predict(samples: Samples, model: np.ndarray, grid: ImageGrid) -> np.ndarray:
    """The exact visibilities (sample, stokes) of a (frame, stokes, y, x) model, in its units."""
    parts = []
    for frame, images in zip(samples.by_frame(), model, strict=True):
        gridder = WGridder.of_wavelengths(grid, frame.uvw, threads=1)
        parts.append(np.column_stack([gridder.forward(image.astype(float)) for image in images]))
    return np.concatenate(parts)


@dataclass(frozen=True)
class Solution:
    on_samples: np.ndarray  # (sample,), g₁g₂*
    ends: np.ndarray  # (sample, 2), g₁ and g₂
    solved: int  # real numbers that were fitted


def self_calibrate(samples: Samples, predicted: np.ndarray, gain_error: float) -> Solution:
    """Gains for each slot, from Stokes I samples and a model's prediction, both in units of the flux."""
    parts, freedom = [], 0.0
    for run in runs(samples.frame):
        problem = gain_problem(samples[run], gain_error)
        log_gains = solve_gains(problem, log_misfit(problem, predicted[run]), unit_gains(problem), GAIN_STEPS)
        parts.append(np.exp(log_gains[problem.ends[:2], problem.ends[2]].T))
        freedom += float(problem.freedom)
    ends = np.concatenate(parts)
    return Solution(ends[:, 0] * ends[:, 1].conj(), ends, round(2 * len(samples) - freedom))


def station_gains(prepared: Prepared, solution: Solution, names: tuple[str, ...]) -> Gains:
    samples, intervals, bands = prepared.samples, prepared.averaged.intervals, prepared.averaged.bands
    interval, band, frequencies = intervals.index(samples.time), bands.index(samples.frequency), bands.middle
    frequencies[band] = samples.frequency
    values = np.full((len(intervals), len(bands), len(names)), np.nan, complex)
    values[interval[:, None], band[:, None], samples.stations] = solution.ends
    return Gains(intervals, bands, frequencies, names, values)
