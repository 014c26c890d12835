"""Holding a video still on one feature. The data are shifted, so the fit itself is aligned."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter

from kinems.errors import InputError
from kinems.sky.grid import ImageGrid
from kinems.sky.peaks import vertex
from kinems.solvers.kine.data.samples import Samples
from kinems.units import ANGLE


def parse_feature(text: str) -> tuple[float, float] | None:
    """East and north in radians from `--align`; None for one of its words."""
    if text.strip().lower() in ("auto", "core", "none"):
        return None
    if text.count(",") != 1:
        raise InputError(
            f"--align {text!r} is not known", "Give core, none, or EAST,NORTH such as -1.2mas,0.5mas"
        )
    east, north = (ANGLE.parse(part, "--align", positive=False) for part in text.split(","))
    return east, north


def track(video: np.ndarray, grid: ImageGrid, feature: tuple[float, float] | None) -> np.ndarray:
    """A feature's east and north offsets (frame, 2) in a smooth video (frame, y, x).

    Without a `feature` in the first frame it is the core: the peak of the frame that a peak dominates most.
    From there each frame is matched to its neighbour, so a knot that outshines the core is not taken for it.
    """
    first = 0 if feature else int(video.max(axis=(1, 2)).argmax())
    guess = np.array(np.unravel_index(video[first].argmax(), grid.shape), float)
    if feature:
        guess = grid.size // 2 + np.array([feature[1], -feature[0]]) / grid.cell
    pixels = np.empty((len(video), 2))
    pixels[first] = _nearest_peak(video[first], guess)
    for frame in (*range(first + 1, len(video)), *range(first - 1, -1, -1)):
        known = frame - 1 if frame > first else frame + 1
        spectra = np.fft.rfft2(video[[frame, known]] ** 0.75, (2 * grid.size,) * 2)
        match = np.fft.fftshift(np.fft.irfft2(spectra[0] * spectra[1].conj()))
        moved = np.array(np.unravel_index(match.argmax(), match.shape)) - grid.size
        pixels[frame] = _nearest_peak(video[frame], pixels[known] + moved)
    return (pixels - grid.size // 2)[:, ::-1] * [-grid.cell, grid.cell]


def recentred(samples: Samples, offsets: np.ndarray) -> Samples:
    """With the point at each frame's offset moved to the phase centre."""
    turns = (samples.uvw[:, :2] * offsets[samples.frame]).sum(axis=1, keepdims=True)
    return replace(samples, vis=samples.vis * np.exp(-2j * np.pi * turns))


def _nearest_peak(image: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The (y, x) of a local maximum, refined by a parabola through the logarithm."""
    inner = np.s_[1:-1, 1:-1]
    peaks = np.argwhere(((image == maximum_filter(image, 3)) & (image > 2e-3 * image.max()))[inner]) + 1
    if not len(peaks):
        return guess
    y, x = peaks[np.linalg.norm(peaks - guess, axis=1).argmin()]
    return np.array([y, x]) + vertex(np.log(image[y - 1 : y + 2, x - 1 : x + 2]))[0]
