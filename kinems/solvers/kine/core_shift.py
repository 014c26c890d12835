"""How far a jet's core moves with frequency, against the optically thin emission, which does not move."""

import numpy as np
from scipy import ndimage, optimize

from kinems.sky.model import SkyModel
from kinems.sky.peaks import vertex
from kinems.units import FREQUENCY, MAS

NARROWEST = 1.3  # the highest frequency over the lowest; a narrower band shows no shift
BLUR, CORE = 0.4, 1.5  # the sigma at which bands are compared and the core's radius, in the lowest's fringes
LEAST_THIN = 0.03  # of the flux, outside the core


def core_shift(model: SkyModel, low: float, high: float, fringe: float) -> dict[str, float] | None:
    """The core's place at `low` Hz less that at `high`, with the two laid on each other's jet.

    `fringe` is the finest at `low`, in radians. `misregistration_mas` is how far apart the model has the two
    jets. None for a video, a narrow band, or a source with no jet.
    """
    if model.terms == 1 or high < NARROWEST * low or model.images.shape[1] > 1:
        return None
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
    north, west = (_summit(lower, radius < 1) - core - apart) * model.grid.cell / MAS
    return {
        "low_hz": low,
        "high_hz": high,
        "east_mas": float(-west),
        "north_mas": float(north),
        "misregistration_mas": float(np.hypot(*apart) * model.grid.cell / MAS),
    }


def describe(shift: dict[str, float]) -> str:
    low, high = (FREQUENCY.format(shift[name], 3) for name in ("low_hz", "high_hz"))
    return (
        f"The core at {low} lies {shift['east_mas']:.3f} mas east and {shift['north_mas']:.3f} mas north"
        f" of that at {high}, measured against the jet. The model registers the jet to"
        f" {shift['misregistration_mas']:.3f} mas between them"
    )


def _summit(image: np.ndarray, within: np.ndarray) -> np.ndarray:
    """The (y, x) of the highest peak `within` some pixels, between pixels."""
    inner = (image * within)[1:-1, 1:-1]
    y, x = np.add(np.unravel_index(inner.argmax(), inner.shape), 1)
    return np.array([y, x]) + vertex(image[y - 1 : y + 2, x - 1 : x + 2])[0]
