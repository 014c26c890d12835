"""Q and U in a few parts of a still image's band, from which its rotation measure is fitted.

A part's image is the whole band's model plus the residual of that part's calibrated data. Faraday rotation
can leave all of the polarised flux in that residual, and a bright source's sidelobes would then give their
angles to its neighbours. So the residual is CLEANed first.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from kinems.analysis.beam import convolve, fit_beam
from kinems.data.census import Census
from kinems.data.noise import robust_rms
from kinems.data.observation import Observation
from kinems.data.visibilities import Visibilities
from kinems.errors import InputError
from kinems.measurement.imaging import dirty_images
from kinems.measurement.weighting import Weighting
from kinems.runtime.resources import Resources
from kinems.runtime.spreading import side_by_side
from kinems.sky.cube import PER_BEAM, Axes, Beam, SkyCube
from kinems.sky.spectrum import shows_rotation
from kinems.solvers.interface import Reconstruction

MOST_PARTS = 8
PART_BYTES = 200  # for each pixel, while one part is imaged
LINEAR = slice(1, 3)  # Q and U among the Stokes parameters
MAJOR_CYCLES, MOST_COMPONENTS, MOST_PIXELS = 5, 1000, 5000  # the last two in each cycle
GAIN, DEPTH = 0.1, 0.25  # of a component, and of the peak that a cycle cleans down to
WORTH_CLEANING, FLOOR = 6.0, 3.0  # thermal sigmas
ABOVE_SIDELOBES = 4.0  # times the residual's rms


@dataclass(frozen=True)
class SubBand:
    frequency: float  # Hz, at the weighted mean of λ²
    image: np.ndarray  # (2, y, x), Q and U in Jy/beam
    beam: Beam
    noise: float  # Jy/beam, the larger of the thermal noise and the residual's rms


def sub_bands(done: Reconstruction, weighting: Weighting) -> tuple[SubBand, ...]:
    """There are none without Q and U, for a video, or if the band is too narrow to show Faraday rotation."""
    observation = done.observation
    visibilities, channels = observation.visibilities, observation.census.channels[:, 0]
    if "U" not in visibilities.stokes or len(observation.frames) > 1 or not shows_rotation(channels):
        return ()
    listed = np.unique(np.concatenate([window.frequency for window in visibilities.windows]))
    windows = tuple(window.isel(stokes=LINEAR) for window in visibilities.windows)
    linear = replace(visibilities, windows=windows, stokes=("Q", "U")).held()  # one reading for all parts

    def imaged(limits: tuple[float, float], share: Resources) -> SubBand | None:
        part = _part(linear.using(share), *limits).held()
        if (census := Census.of(part)).stokes_samples.all():
            with suppress(InputError):  # all of this part's baselines are too long for the pixels
                return _imaged(done, Observation(part, census, observation.frames), weighting)
        return None

    ranges = _ranges(listed[(listed >= channels.min()) & (listed <= channels.max())])
    found = side_by_side(imaged, ranges, linear.resources, PART_BYTES * done.grid.area)
    return tuple(one for one in found if one and np.isfinite(one.image).all())


def as_cube(parts: tuple[SubBand, ...], axes: Axes) -> tuple[SkyCube, np.ndarray]:
    """With a plane for each part, on the still image's `axes`; and each plane's noise."""
    axes = replace(axes, stokes=("Q", "U"), planes=tuple((one.frequency, one.frequency) for one in parts))
    beams = tuple(one.beam for one in parts)
    cube = SkyCube(np.array([one.image for one in parts]), axes, PER_BEAM, beams[0], beams)
    return cube, np.array([one.noise for one in parts])


def _ranges(frequency: np.ndarray) -> list[tuple[float, float]]:
    """Runs of these ascending frequencies, each within an equal share of their range of λ².

    A band that is narrow beside the gaps thus stays whole. Its halves would seem to tell between RMs that
    differ by whole turns across a gap, and noise would choose among them.
    """
    ranges: list[tuple[float, float]] = []
    for one in frequency.tolist():
        if (
            ranges
            and ranges[-1][0] ** -2 - one**-2 <= (frequency[0] ** -2 - frequency[-1] ** -2) / MOST_PARTS
        ):
            ranges[-1] = ranges[-1][0], one
        else:
            ranges.append((one, one))
    return ranges


def _part(visibilities: Visibilities, low: float, high: float) -> Visibilities:
    """The channels from `low` to `high` Hz."""
    windows = []
    for window in visibilities.windows:
        frequency = window.frequency.to_numpy()
        first, end = frequency.searchsorted(low), frequency.searchsorted(high, side="right")
        if first < end:
            windows.append(window.isel(chan=slice(first, end)))
    return replace(visibilities, windows=tuple(windows))


def _imaged(done: Reconstruction, part: Observation, weighting: Weighting) -> SubBand:
    passband, measurement = part.census.passband, done.measurement
    frequency = float(passband.weights @ passband.frequency**-2.0) ** -0.5
    if measurement.reweighting:  # rotation that the model lacks would pass for outliers
        measurement = replace(measurement, reweighting=measurement.reweighting.without_limits())
    whole = (done.model, *done.outside) if done.model else ()
    models = [replace(model, images=model.over(passband, 1)[:, :, LINEAR]) for model in whole]
    for cycles_left in range(MAJOR_CYCLES, -1, -1):
        images = dirty_images(part, done.grid, weighting, models, measurement)
        left, psf = (images.dirty if images.residual is None else images.residual)[0], images.psf[0, 0]
        thermal, rms = done.noise_scale * float(images.noise.mean()), robust_rms(left)
        is_bright = np.hypot(*left).max() > max(WORTH_CLEANING * thermal, ABOVE_SIDELOBES * rms)
        if not (models and cycles_left and is_bright):
            break
        models[0].images[0, 0] += _components(left, psf, FLOOR * thermal)
    beam = fit_beam(np.nan_to_num(psf), done.grid.cell)
    if models:
        left = left + convolve(models[0].images[0, 0], beam, done.grid.cell)
    return SubBand(frequency, left, beam, max(thermal, rms))


def _components(residual: np.ndarray, psf: np.ndarray, floor: float) -> np.ndarray:
    """Clark's minor cycle on Q + iU, which favours no angle: (2, y, x), from Jy/beam to Jy/pixel."""
    intensity = np.hypot(*residual)
    floor = max(floor, DEPTH * intensity.max())
    y, x = np.nonzero(intensity > floor)
    brightest = np.argsort(-intensity[y, x])[:MOST_PIXELS]
    y, x = y[brightest], x[brightest]
    left, found = residual[0, y, x] + 1j * residual[1, y, x], np.zeros_like(residual)
    floor = abs(left[-1]) if len(left) == MOST_PIXELS else floor
    rows, columns = psf.shape
    padded = np.pad(psf, [(rows - rows // 2, rows // 2), (columns - columns // 2, columns // 2)])
    for _ in range(MOST_COMPONENTS):
        peak = abs(left).argmax()
        if abs(left[peak]) < floor:
            break
        flux = GAIN * left[peak]
        found[:, y[peak], x[peak]] += flux.real, flux.imag
        left -= flux * padded[rows + y - y[peak], columns + x - x[peak]]
    return found
