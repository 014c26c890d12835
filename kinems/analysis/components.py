"""Round Gaussian components of a video, and their tracks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.optimize import least_squares, linear_sum_assignment
from skimage.feature import peak_local_max

from kinems.sky.grid import ImageGrid
from kinems.units import FWHM_PER_SIGMA, YEAR

SMOOTHING = 0.7  # pixels; makes even a one-pixel source a Gaussian that can be fitted
LONGEST_ABSENCE = 2  # frames


class Component(NamedTuple):
    flux: float  # Jy
    east: float  # radians
    north: float
    fwhm: float


def fit_components(image: np.ndarray, grid: ImageGrid, threshold: float, most: int) -> list[Component]:
    """One Gaussian at each of the brightest peaks of a (y, x) image, all fitted together."""
    smooth = gaussian_filter(image.astype(float), SMOOTHING)
    peak = smooth.max()
    peaks = peak_local_max(smooth, threshold_rel=threshold, num_peaks=most, exclude_border=False)
    bright = smooth > 0.3 * threshold * peak
    y, x = np.nonzero(bright)
    values = smooth[bright] / peak
    weight = (values + threshold) ** -0.5  # so that faint components count

    def terms(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        log_height, centre_y, centre_x, sigma = parameters.reshape(4, -1, 1)
        up, across = (y - centre_y) / sigma, (x - centre_x) / sigma
        return weight * np.exp(log_height - (up**2 + across**2) / 2), up, across, sigma

    def jacobian(parameters: np.ndarray) -> np.ndarray:
        each, up, across, sigma = terms(parameters)
        return np.concatenate([each, *(each * slope / sigma for slope in (up, across, up**2 + across**2))]).T

    guess = np.array([np.log(smooth[*peaks.T] / peak), *peaks.T, np.full(len(peaks), 1.5)])
    low, high = (
        guess + np.array([[-5], [-3], [-3], [SMOOTHING - 1.5]]),
        guess + np.array([[1], [3], [3], [grid.size]]),
    )
    fit = least_squares(
        lambda parameters: terms(parameters)[0].sum(axis=0) - weight * values,
        guess.ravel(), jacobian, (low.ravel(), high.ravel()), max_nfev=40,
    )  # fmt: skip
    log_height, centre_y, centre_x, sigma = fit.x.reshape(4, -1)
    flux = 2 * np.pi * sigma**2 * np.exp(log_height) * peak
    north, west = (np.array([centre_y, centre_x]) - grid.size // 2) * grid.cell
    fwhm = FWHM_PER_SIGMA * grid.cell * np.sqrt((sigma**2 - SMOOTHING**2).clip(min=0))
    return list(map(Component._make, np.column_stack([flux, -west, north, fwhm]).tolist()))


@dataclass(frozen=True)
class Track:
    frames: list[int]
    components: list[Component]

    def velocity(self, times: np.ndarray, last: int | None = None) -> np.ndarray:
        """East and north in radians a year, from a straight line through all points or the `last` few."""
        recent = slice(-last if last else None, None)
        if len(self.frames) < 2:
            return np.zeros(2)
        years = (times[self.frames[recent]] - times[self.frames[0]]) / YEAR
        return np.polyfit(years, np.array(self.components[recent])[:, 1:3], 1)[0]


def link(frames: list[list[Component]], times: np.ndarray, cell: float) -> list[Track]:
    """Join each frame's components to the tracks that predict them best."""
    tracks: list[Track] = []
    for frame, components in enumerate(frames):
        live = [track for track in tracks if frame - track.frames[-1] <= LONGEST_ABSENCE + 1]
        costs = np.array(
            [[_mismatch(track, one, times, frame, cell) for one in components] for track in live]
        )
        costs = costs.reshape(len(live), len(components))
        pairs = zip(*linear_sum_assignment(np.minimum(costs, 1)), strict=True)
        owners = {column: live[row] for row, column in pairs if costs[row, column] < 1}
        for column, component in enumerate(components):
            if column not in owners:
                owners[column] = Track([], [])
                tracks.append(owners[column])
            owners[column].frames.append(frame)
            owners[column].components.append(component)
    return tracks


def _mismatch(track: Track, component: Component, times: np.ndarray, frame: int, cell: float) -> float:
    """Below 1 for a component near where the track should be, with about its flux."""
    last = track.components[-1]
    expected = (
        np.array(last[1:3]) + track.velocity(times, 6) * (times[frame] - times[track.frames[-1]]) / YEAR
    )
    distance = np.hypot(*(component[1:3] - expected)) / max(2.5 * cell, 0.7 * min(last.fwhm, component.fwhm))
    return float(distance**2 + (np.log(component.flux / last.flux) / 1.5) ** 2)
