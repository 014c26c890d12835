"""How far a jet's core moves with frequency, against the optically thin emission, which does not move."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, optimize

from kinems.sky.model import SkyModel
from kinems.sky.peaks import vertex
from kinems.solvers.kine.data.samples import Samples
from kinems.units import FREQUENCY, MAS

NARROWEST = 1.3  # the highest frequency over the lowest; a narrower band shows no shift
BLUR, CORE = 0.4, 1.5  # the sigma at which bands are compared and the core's radius, in the lowest's fringes
LEAST_THIN = 0.03  # of the flux, outside the core
REGISTERED = 0.02  # of that fringe


@dataclass(frozen=True)
class CoreShift:
    """Offsets are radians east and north, of the lowest band from the highest."""

    low: float  # Hz
    high: float
    core: np.ndarray  # with the two bands laid on each other's jet
    jet: np.ndarray  # as the model has it; zero if the bands are registered
    is_registered: bool

    def registered(self, samples: Samples, reference_frequency: float) -> Samples:
        """With each band moved, in proportion to ln(ν/ν₀), so that the jets coincide."""
        share = np.log(samples.frequency / reference_frequency) / np.log(self.high / self.low)
        turns = share * (samples.uvw[:, :2] @ self.jet)
        return replace(samples, vis=samples.vis * np.exp(2j * np.pi * turns)[:, None])

    def figures(self) -> dict[str, float]:
        east, north = (self.core / MAS).tolist()
        return {
            "low_hz": self.low,
            "high_hz": self.high,
            "east_mas": east,
            "north_mas": north,
            "misregistration_mas": float(np.hypot(*self.jet) / MAS),
        }

    def __str__(self) -> str:
        low, high, (east, north) = (
            FREQUENCY.format(self.low, 3),
            FREQUENCY.format(self.high, 3),
            self.core / MAS,
        )
        return (
            f"The core at {low} lies {east:.3f} mas east and {north:.3f} mas north of that at {high},"
            f" measured against the jet. The model registers the jet to {np.hypot(*self.jet) / MAS:.3f} mas"
        )


def core_shift(model: SkyModel, samples: Samples) -> CoreShift | None:
    """Between the lowest and the highest band of `samples`. None for a video, a narrow band, or no jet."""
    low, high = float(samples.frequency.min()), float(samples.frequency.max())
    if model.terms == 1 or high < NARROWEST * low or model.images.shape[1] > 1:
        return None
    fringe = 1 / samples.length[samples.frequency == low].max()
    pixels = fringe / model.grid.cell
    lower, upper = (
        ndimage.gaussian_filter(model.at(one)[0, 0].astype(float), BLUR * pixels) for one in (low, high)
    )
    core = _summit(upper, np.ones(upper.shape))
    radius = np.hypot(*(np.indices(upper.shape) - core[:, None, None])) / (CORE * pixels)
    thin = np.clip(2 * (radius - 1), 0, 1)
    if min((thin * one).sum() / one.sum() for one in (lower, upper)) < LEAST_THIN:
        return None

    def mismatch(move: np.ndarray) -> np.ndarray:
        first, second = thin * lower, thin * ndimage.shift(upper, move, mode="nearest")
        return (first / np.linalg.norm(first) - second / np.linalg.norm(second)).ravel()

    apart = optimize.least_squares(mismatch, np.full(2, 0.1), diff_step=1e-4).x
    moves = np.array([_summit(lower, radius < 1) - core - apart, apart])[:, ::-1] * [-1, 1] * model.grid.cell
    return CoreShift(low, high, moves[0], moves[1], bool(np.hypot(*apart) < REGISTERED * pixels))


def _summit(image: np.ndarray, within: np.ndarray) -> np.ndarray:
    """The (y, x) of the highest peak `within` some pixels, between pixels."""
    inner = (image * within)[1:-1, 1:-1]
    y, x = np.add(np.unravel_index(inner.argmax(), inner.shape), 1)
    return np.array([y, x]) + vertex(image[y - 1 : y + 2, x - 1 : x + 2])[0]
