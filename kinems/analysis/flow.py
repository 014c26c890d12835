"""Optical flow: the velocity of the emission at each pixel of a video, with its error.

Between each two observed frames, and within a small window,

    ∂I/∂t + v · ∇I = k I

where k lets the emission fade as it moves. One pair of frames shows only the motion across a
ridge. Many pairs share one v, and as the ridge bends they show the motion along it too. How far the pairs
disagree, how far v changes within the window, and the image's noise, give the error.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.special import ndtr, stdtrit

SMOOTHING = (3.0, 2.0, *[1.0] * 10)  # pixels, for each step from coarse to fine
MOMENTUM = 0.5  # of one step, added to the next: along a ridge each falls short, which would read slow
WINDOW = 3.0  # pixels of sigma
SIGNIFICANT = 3.0  # sigmas
DETECTED = 5.0  # sigmas of the image's noise
LEFT_OVER = 0.3  # the most of the change between frames that a real motion leaves unexplained
BLOCK = 12  # pairs of frames, which are given a flow of their own where it differs from the whole video's


@dataclass(frozen=True)
class Video:
    frames: np.ndarray  # (frame, y, x), Jy/pixel
    years: np.ndarray  # (frame,)
    noise: float  # Jy, the error of a point's flux in one frame
    resolution: float  # pixels, the sigma of the finest detail that the data show
    threshold: float  # the faintest emission that counts, over the peak

    def bright(self, frames: np.ndarray) -> np.ndarray:
        """Where frames (frame, y, x) are above both the threshold and the noise."""
        smooth = gaussian_filter(frames, (0, 1, 1))
        flux = gaussian_filter(frames, (0, self.resolution, self.resolution)) * 2 * np.pi * self.resolution**2
        return (smooth > self.threshold * smooth.max(axis=(1, 2), keepdims=True)) & (
            flux > DETECTED * self.noise
        )

    def velocity(self) -> tuple[np.ndarray, np.ndarray]:
        """For each pair of frames, pixels a year along y and x (pair, y, x, 2), and their covariance."""
        count = len(self.years) - 1
        steady = self._solved(np.zeros((*self.frames.shape[1:], 2)), slice(None), SMOOTHING)
        velocity, covariance = (np.repeat(one[None].astype(np.float32), count, axis=0) for one in steady)
        blocks = count // BLOCK if count >= 2 * BLOCK else 0
        for first, last in pairwise(np.linspace(0, count, blocks + 1).astype(int)):
            own, error = self._solved(steady[0], slice(first, last + 1), SMOOTHING[-3:])
            differs = is_significant(own - steady[0], error)
            velocity[first:last, differs], covariance[first:last, differs] = own[differs], error[differs]
        return velocity, covariance

    def _solved(
        self, velocity: np.ndarray, chosen: slice, smoothings: tuple[float, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The velocity that the chosen frames share, by Gauss and Newton from a guess, and its covariance."""
        frames, gaps = self.frames[chosen], np.diff(self.years[chosen])
        frames = frames / frames.sum(axis=(1, 2), keepdims=True).mean()
        usual, step = np.median(gaps), 0 * velocity
        for number, smoothing in enumerate(smoothings):
            smooth = gaussian_filter(frames, (0, smoothing, smoothing))
            floor = self.threshold * np.median(smooth.max(axis=(1, 2)))
            equations = _equations(smooth, gaps, velocity, floor)
            normal = _summed(equations)[..., :-1, :]
            # The ridge keeps a pixel that shows nothing from wandering.
            ridge = 1e-6 * np.array([(usual / WINDOW) ** 2] * 2 + [usual**2]) * len(gaps)
            inverse = np.linalg.inv(normal[..., :-1] + np.diag(ridge))
            solution = (inverse @ normal[..., -1:])[..., 0]
            carried = (
                MOMENTUM * step * (2 < number < len(smoothings) - 1)
            )  # on the finest scale, bar the last
            better = gaussian_filter(velocity + carried, 1, axes=(0, 1)) + solution[..., :2]
            velocity, step = better, better - velocity

        scatter = np.zeros((*velocity.shape, 2))
        for one in equations:
            own = _windowed(one[..., :-1, None] * one[..., None, :])
            pull = inverse[..., :2, :] @ (own[..., -1:] - own[..., :-1] @ solution[..., None])
            scatter += pull * pull.swapaxes(-1, -2)
        freedom = max(len(gaps) - 1, 1)
        scatter *= len(gaps) / freedom * (stdtrit(max(freedom, 3), ndtr(SIGNIFICANT)) / SIGNIFICANT) ** 2
        # Flicker can be matched by a chance shift, but that explains little of it.
        at_rest = _equations(smooth, gaps, 0 * velocity, floor)
        is_motion = _left_over(equations) < LEFT_OVER * _left_over(at_rest)
        scatter += np.where(is_motion, 0, (velocity**2).sum(axis=-1) / 4)[..., None, None] * np.eye(2)
        return velocity, scatter + _shear(velocity, equations) + self._noise_covariance(chosen)

    def _noise_covariance(self, chosen: slice) -> np.ndarray:
        """The least that noise leaves, since a video's smoothness in time can make its pairs agree.

        A feature's place is known to its noise over its slope, and to a tenth of a pixel at best.
        """
        years, sigma = self.years[chosen], self.resolution
        seen = gaussian_filter(self.frames[chosen], (0, sigma, sigma)) * 2 * np.pi * sigma**2
        slopes = np.stack(np.gradient(seen, axis=(1, 2)), axis=-1) / self.noise
        information = _windowed(np.einsum("tyxa,tyxb->yxab", slopes, slopes) / len(years))
        place = np.linalg.inv(information + np.eye(2) / self.frames.shape[-1] ** 2) + 0.1**2 * np.eye(2)
        return place / (len(years) * np.var(years))


def is_significant(velocity: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Whether velocities (..., 2) are known well enough to have a direction."""
    return (velocity**2).sum(axis=-1) > SIGNIFICANT**2 * np.trace(covariance, axis1=-2, axis2=-1)


def _equations(frames: np.ndarray, gaps: np.ndarray, velocity: np.ndarray, floor: float) -> list[np.ndarray]:
    """One for each pair. A long gap counts for no more than a usual one, since more changes in it."""
    return [
        _equation(before, after, gap, velocity, floor) * min(1.0, np.median(gaps) / gap)
        for (before, after), gap in zip(pairwise(frames), gaps, strict=True)
    ]


def _summed(equations: list[np.ndarray]) -> np.ndarray:
    """The products of each two of their columns, over all pairs and each pixel's window."""
    return _windowed(reduce(np.add, (one[..., :, None] * one[..., None, :] for one in equations)))


def _shear(velocity: np.ndarray, equations: list[np.ndarray]) -> np.ndarray:
    """The covariance of the velocity over each pixel's window, (y, x, 2, 2).

    One velocity stands for the whole window, so it is no better than that. Beside a still core, this rules.
    """
    weight = reduce(np.add, ((one[..., :2] ** 2).sum(axis=-1) for one in equations))[..., None, None] + 1e-30
    column, total = velocity[..., None], _windowed(weight)
    mean = _windowed(weight * column) / total
    return _windowed(weight * column * column.mT) / total - mean * mean.mT


def _left_over(equations: list[np.ndarray]) -> np.ndarray:
    """(y, x): the power of the change between frames that fading does not explain."""
    sums = _summed([one[..., 2:] for one in equations])
    return sums[..., 1, 1] - sums[..., 0, 1] ** 2 / (sums[..., 0, 0] + 1e-30)


def _equation(
    before: np.ndarray, after: np.ndarray, gap: float, velocity: np.ndarray, floor: float
) -> np.ndarray:
    """(y, x, 4): the factors of a change in v_y and v_x and of k, and their sum, half way between."""
    pixels, shift = np.indices(before.shape), np.moveaxis(velocity, -1, 0) * gap / 2
    first, second = (
        map_coordinates(np.log(frame.clip(min=0) + floor), pixels + sign * shift, order=3, mode="nearest")
        for frame, sign in ((before, -1), (after, 1))
    )
    mean = (first + second) / 2
    slopes = np.stack(np.gradient(mean), axis=-1) * gap
    fading = (floor * np.exp(-mean) - 1) * gap
    return np.dstack([slopes, fading, first - second])


def _windowed(values: np.ndarray) -> np.ndarray:
    return gaussian_filter(values, WINDOW, axes=(0, 1), truncate=2.5)
