"""Improving the planes of a cube with their neighbours, once each has been deconvolved on its own.

Tile by tile, line profiles are fitted to the baselines that were not held out. If moving the planes' models
towards them predicts the held-out baselines better, they are fitted to all the data and the move is made.
Wherever the data can tell the two skies apart, as at a second line or in absorption, nothing moves.
"""

import logging
from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy import ndimage

from kinems.analysis.line_profiles import PlaneBlur, first_maps, fitted_profiles
from kinems.sky.grid import middle
from kinems.sky.plane_store import PlaneStore, plane_by_plane
from kinems.validation.held_out import DECISIVE

log = logging.getLogger(__name__)

FEWEST_PLANES, MOST_PLANES = 5, 128  # that are fitted together
WINGS = 2  # empty planes that are taken in on each side of a line
WIDEST_BAND = 0.02  # Δν/ν over which one PSF serves
TILE, OVERLAP = 128, 32  # pixels
DETECTED = 20.0  # the signal-to-noise ratio of a whole tile, below which it is passed over
FIRST_STEPS, FINAL_STEPS = 50, 50
MOST_SHARE = 0.6  # that the profiles get
LINE, LINE_SCALE = 4.0, 3  # sigmas that a line must reach over all planes, on this scale in pixels
DISTINCT, SCALES = 4.5, (0, 2, 6)  # sigmas by which two skies differ, on these scales in pixels


def share_lines(store: PlaneStore, frequencies: np.ndarray) -> list[int]:
    """The planes that gain by a "change" to their Stokes I model, which is put in the `store`.

    The store holds each plane's "model", and what `evidence_of` gives.
    """
    changed: set[int] = set()
    gain = 0.0
    for run in _runs(store, frequencies):
        rows, columns = store["mask"].shape[1:]
        for (down, down_share), (across, across_share) in product(_tiles(rows), _tiles(columns)):
            change, better = _change(store, run, np.s_[down, across])
            if change is None:
                continue
            for plane, own in zip(run, change * np.outer(down_share, across_share), strict=True):
                whole = store["change"][plane].copy() if plane in changed else np.zeros((rows, columns), "f4")
                whole[down, across] += own
                store.put("change", plane, whole)
                store.release()
            changed, gain = changed | set(run), gain + better
    if changed:
        log.info(
            f"{len(changed):,} planes share their line profiles, which lowers the held-out χ² by {gain:,.0f}"
        )
    return sorted(changed)


def _runs(store: PlaneStore, frequencies: np.ndarray) -> Iterator[list[int]]:
    """Evenly spaced planes in a row that hold a line."""
    if "weights" not in store or store.count < FEWEST_PLANES:
        return
    fitted, held_out = store["weights"].T > 0
    steps = abs(np.diff(frequencies))
    usable = fitted & np.r_[True, steps < 1.5 * np.median(steps)]
    lines, count = ndimage.label(ndimage.binary_dilation(held_out & usable, iterations=WINGS, mask=usable))
    for line in range(1, count + 1):
        planes = np.flatnonzero(lines == line)
        band = np.ptp(frequencies[planes]) / frequencies[planes[0]]
        for run in np.array_split(planes, int(np.ceil(max(len(planes) / MOST_PLANES, band / WIDEST_BAND)))):
            if len(run) >= FEWEST_PLANES:
                yield run.tolist()


def _tiles(length: int) -> list[tuple[slice, np.ndarray]]:
    """Overlapping parts of an axis, each with its share of every pixel."""
    size = min(TILE, length)
    starts = np.linspace(0, length - size, 1 + -((size - length) // (TILE - OVERLAP))).round().astype(int)
    taper, total = np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2, np.zeros(length)
    parts = [slice(start, start + size) for start in starts]
    for part in parts:
        total[part] += taper
    return [(part, taper / total[part]) for part in parts]


def _change(store: PlaneStore, run: list[int], tile: tuple[slice, slice]) -> tuple[np.ndarray | None, float]:
    """Of these planes in Jy/pixel, (plane, y, x), and the fall in held-out χ² that it was seen to give."""

    def read(stack: np.ndarray) -> np.ndarray:
        return np.array([plane[tile].copy() for plane in plane_by_plane(stack, run)])

    fitted_weight, held_weight = store["weights"][run].T[..., None, None]
    tested, weight = read(store["tested sky"]), fitted_weight + held_weight
    psfs = (middle(psf, tested.shape[1:]) for psf in plane_by_plane(store["natural psf"], run))
    blur = PlaneBlur.of(sum(psfs, 0 * tested[0]) / len(run))
    seen = blur(tested)
    if np.sum(fitted_weight * tested * seen) < DETECTED**2:
        return None, 0.0

    fitted, held, mask = (read(store[name]) for name in ("fitted residual", "held-out residual", "mask"))
    maps = first_maps(tested, faint=0.007 / np.sqrt(weight.mean()))
    maps, profiles = fitted_profiles(
        maps, seen + fitted / fitted_weight, fitted_weight, mask, blur, FIRST_STEPS
    )
    step = _towards(profiles, tested, fitted_weight, blur)
    # Moving by s · step lowers the held-out χ² by 2 s · slope − s² · curvature.
    slope, curvature = np.sum(step * held, dtype=float), np.sum(held_weight * step * blur(step), dtype=float)
    share = float(np.clip(slope / curvature, 0, MOST_SHARE)) if curvature > 0 else 0.0
    log.debug(f"Planes {run[0]} to {run[-1]} would take {share:.2f} of their line profiles")
    if not (gain := 2 * share * slope - share**2 * curvature) > DECISIVE:
        return None, 0.0
    profiles = fitted_profiles(maps, seen + (fitted + held) / weight, weight, mask, blur, FINAL_STEPS)[1]
    return share * _towards(profiles, read(store["model"][:, 0, 0]), weight, blur), gain


def _towards(profiles: np.ndarray, model: np.ndarray, weight: np.ndarray, blur: PlaneBlur) -> np.ndarray:
    """The change from the model to the profiles, faded out wherever the data of a plane would show it.

    It also fades where no line is detected, since profiles are positive and would turn noise into flux.
    """
    step = profiles - model
    line = np.sum(blur.significance(blur(profiles) * np.sqrt(weight), LINE_SCALE) ** 2, axis=0) / LINE**2
    shown, kept = blur(step) * np.sqrt(weight), line**3 / (1 + line**3)
    for width in SCALES:
        reach = 5 + 4 * width
        sigmas = ndimage.maximum_filter(abs(blur.significance(shown, width)), (1, reach, reach))
        kept = np.minimum(kept, 1 / (1 + (sigmas / DISTINCT) ** 8))
    return step * ndimage.uniform_filter(kept, (1, 3, 3))
