"""Finding the planes of a dirty cube that hold a line, in emission or absorption."""

from itertools import compress, product

import numpy as np
from scipy import ndimage

from kinems.data.noise import robust_rms

SIGNIFICANT = 6.0  # sigmas; noise alone seldom peaks so high anywhere in a cube
BANDPASS_ERROR = 0.005  # of the continuum's peak; a weaker feature may be the telescope's
FAINTEST_WING = 0.002  # of the brightest line
WINGS = 0.2  # of a line's width are left out on either side of it, and at least one plane
FEWEST_FOR_SLOPE = 8  # planes
ROUNDS = 3


def line_planes(cube: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Which planes of `cube` (plane, y, x) differ from the continuum. `weights` are their inverse variances.

    The continuum is a straight line in each pixel: first from medians, then fitted where there is no line.
    """
    has_line, place = np.zeros(len(cube), bool), np.linspace(-1, 1, len(cube), dtype=np.float32)
    if np.count_nonzero(weights) < 3:
        return has_line
    continuum = _median_line(cube[weights > 0], place[weights > 0], place)
    for _ in range(ROUNDS):
        found = _deviating(cube - continuum, weights, float(abs(continuum).max()))
        free = (weights > 0) & ~found
        if free.sum() < 2:
            return found
        has_line = found
        # A slope from one side of the line alone would be extrapolated.
        terms = np.vander(place, 1 + (np.ptp(place[free]) > 1), increasing=True)
        root = np.sqrt(weights * free)[:, None]
        fit = (np.linalg.pinv(terms * root) * root.T).astype(np.float32)
        continuum = np.tensordot(terms, np.tensordot(fit, cube, 1), 1).astype(np.float32)
    return has_line


def _median_line(planes: np.ndarray, places: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The straight line through `planes` at their `places`, on the `wanted` ones. Lines hardly move it."""
    lag = max(1, len(planes) // 4)
    slope = np.median((planes[lag:] - planes[:-lag]) / (places[lag:] - places[:-lag])[:, None, None], axis=0)
    slope *= len(planes) >= FEWEST_FOR_SLOPE
    return np.median(planes - np.multiply.outer(places, slope), axis=0) + np.multiply.outer(wanted, slope)


def _deviating(left: np.ndarray, weights: np.ndarray, continuum_peak: float) -> np.ndarray:
    """Looks for narrow lines first, and then for faint broad ones, both compact and extended."""
    live, weights = weights > 0, (weights / weights.max()).astype(np.float32)
    floor = BANDPASS_ERROR * continuum_peak + FAINTEST_WING * abs(left[live]).max()
    side = left.shape[1] // 4
    coarse = left[:, : 4 * side, : 4 * side].reshape(-1, side, 4, side, 4).mean(axis=(2, 4))
    found = np.zeros(len(left), bool)
    for width, images in product(2 ** np.arange(max(1, int(np.log2(len(left))) - 1)), (left, coarse)):
        runs = [slice(start, start + width) for start in range(0, len(left) - width + 1, max(1, width // 2))]
        unfound = weights * ~found
        runs = [run for run in runs if unfound[run].any()]
        roots = np.sqrt([unfound[run].sum() for run in runs])
        sums = (np.tensordot(unfound[run], images[run], 1) for run in runs)
        measured = np.array([(abs(image).max(), robust_rms(image)) for image in sums]).reshape(-1, 2)
        peaks, noises = measured.T / roots
        # The noise is measured at each width, since neighbouring channels may share theirs.
        noise = np.median(noises) if runs else 0.0
        for run in compress(runs, peaks > SIGNIFICANT * noise + floor * roots):
            found[run] = True
    with_wings = found.copy()
    for (run,) in ndimage.find_objects(ndimage.label(found)[0]):
        reach = max(1, round(WINGS * (run.stop - run.start)))
        with_wings[max(0, run.start - reach) : run.stop + reach] = True
    return with_wings if (live & ~with_wings).sum() >= 2 else found
