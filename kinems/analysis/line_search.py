"""Finding the planes of a dirty cube that hold a line, in emission or absorption."""

from itertools import compress, product

import numpy as np
from scipy import ndimage

from kinems.data.noise import robust_rms

SIGNIFICANT = 6.0  # sigmas; noise alone seldom peaks so high anywhere in a cube
BANDPASS_ERROR = 0.005  # of the continuum's peak; a weaker feature may be the telescope's
FAINTEST_WING = 0.002  # of the brightest line
FOLLOWED_TO = 0.3  # of its level where it was detected
WINGS = 0.15  # of a line's width are left out on either side of it
FEWEST_FOR_SLOPE = 8  # planes
CROWDED = 0.2  # of the planes; with more in lines, the medians may not be the continuum
FAINTEST_SHARE = 0.2
ROUNDS = 3


def line_planes(cube: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Which planes of `cube` (plane, y, x) differ from the continuum. `weights` are their inverse variances.

    The continuum is a straight line in each pixel. Medians give a first one, unless a line fills most of
    the band: then the faintest planes do. Observers tune a line to the band's middle, so the search that
    leaves more free towards its ends is believed.
    """
    live, place = weights > 0, np.linspace(-1, 1, len(cube), dtype=np.float32)
    if live.sum() < 3:
        return np.zeros(len(cube), bool)
    found = _searched(cube, weights, place, _median_line(cube[live], place[live], place))
    if found[live].mean() > CROWDED:
        power = cube.var(axis=(1, 2))
        faintest = weights * (power <= np.quantile(power[live], FAINTEST_SHARE))
        other = _searched(cube, weights, place, _fitted_line(cube, faintest, place))
        found = min(found, other, key=lambda planes: (place[planes] ** 2).sum())
    return _with_wings(found)


def _searched(cube: np.ndarray, weights: np.ndarray, place: np.ndarray, continuum: np.ndarray) -> np.ndarray:
    """From a first `continuum`, which is fitted again to the planes that show no line."""
    for _ in range(ROUNDS):
        found = _deviating(cube - continuum, weights, float(abs(continuum).max()))
        if not (weights * ~found).any():
            break
        continuum = _fitted_line(cube, weights * ~found, place)
    return found


def _fitted_line(cube: np.ndarray, weights: np.ndarray, place: np.ndarray) -> np.ndarray:
    """By least squares. It is flat if the planes that have weight span under half of the band."""
    terms = np.vander(place, 1 + (np.ptp(place[weights > 0]) > 1), increasing=True).astype(np.float32)
    root = np.sqrt(weights)[:, None]
    fit = (np.linalg.pinv(terms * root) * root.T).astype(np.float32)
    return np.tensordot(terms, np.tensordot(fit, cube, 1), 1)


def _with_wings(found: np.ndarray) -> np.ndarray:
    """Each line is widened, but takes at most a third of the free planes on either side."""
    lines = [run for (run,) in ndimage.find_objects(ndimage.label(found)[0])]
    gaps = np.r_[[line.start for line in lines], len(found)] - np.r_[0, [line.stop for line in lines]]
    widened = found.copy()
    for line, before, after in zip(lines, gaps[:-1] // 3, gaps[1:] // 3, strict=True):
        reach = max(1, round(WINGS * (line.stop - line.start)))
        widened[line.start - min(reach, before) : line.stop + min(reach, after)] = True
    return widened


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
            found[_whole_line(images, unfound, run)] = True
    return found


def _whole_line(images: np.ndarray, weights: np.ndarray, run: slice) -> slice:
    """The planes around `run` over which the pixel that stands out in it stays so."""
    total = np.tensordot(weights[run], images[run], 1) / weights[run].sum()
    y, x = np.unravel_index(abs(total).argmax(), total.shape)
    excess = images[:, y, x] / total[y, x] - FOLLOWED_TO
    # Each side ends where the sum of the excess peaks, so that one noisy plane does not end it.
    before, after = (
        np.r_[0, side.cumsum()].argmax() for side in (excess[: run.start][::-1], excess[run.stop :])
    )
    return slice(run.start - before, run.stop + after)
