"""Faraday rotation across a cube's planes: the polarisation angle is χ₀ + RM · λ²."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kinems.analysis.beam import common_beam, smooth
from kinems.sky.cube import SkyCube
from kinems.sky.plane_store import plane_by_plane
from kinems.sky.spectrum import Passband, shows_rotation
from kinems.units import SPEED_OF_LIGHT

log = logging.getLogger(__name__)

FAINTEST = 6.0  # sigmas of polarised intensity, over all planes
STEPS = 8  # of the search, in a turn of Q + iU across the band
MOST_TRIALS = 4001
DEPOLARISED = 0.95  # of the polarised intensity; a band whose mean keeps less is worth a warning
UNIT = "rad.m-2"


def rotation_measure_maps(image: SkyCube, noise: np.ndarray) -> dict[str, SkyCube]:
    """RM and its error at the planes' common resolution, NaN where faint. `noise` is that of Q, (plane,)."""
    used = np.flatnonzero(noise > 0) if image.axes.planes else np.empty(0, int)
    squared = (SPEED_OF_LIGHT / image.axes.frequencies[used]) ** 2
    if not shows_rotation(image.axes.frequencies[used]):
        return {}
    linear = slice(first := image.axes.stokes.index("Q"), first + 2)
    beam = common_beam([image.beams[plane] for plane in used]) if image.beams else image.beam
    assert beam

    def in_sigmas() -> Iterator[np.ndarray]:
        for plane, values in zip(used, plane_by_plane(image.values, used), strict=True):
            own = image.beams[plane] if image.beams else beam
            q, u = smooth(values[linear], own, beam, image.axes.grid.cell) if own != beam else values[linear]
            # In a wider beam the noise grows at most as the root of its area.
            growth = np.sqrt(beam.major * beam.minor / (own.major * own.minor))
            yield (q + 1j * u) / (noise[plane] * growth)

    bright = sum(abs(one) ** 2 - 2 for one in in_sigmas()) > FAINTEST**2 / 2
    maps = np.full((2, *image.axes.grid.shape), np.nan, np.float32)
    maps[:, bright] = rotation_measure(np.array([one[bright] for one in in_sigmas()]), squared)
    flat = replace(image.axes, planes=(), shifts=(), stokes=("I",))
    return {
        name: SkyCube(one[None, None], flat, UNIT, beam)
        for name, one in zip(("rm", "rm-error"), maps, strict=True)
    }


def report_rotation(maps: dict[str, SkyCube], passband: Passband) -> dict[str, float]:
    """Says what the rotation in these `rotation_measure_maps` costs an image of the whole band.

    Gives figures for the summary.
    """
    rm, error = (maps[name].values[np.isfinite(maps[name].values)] for name in ("rm", "rm-error"))
    if not rm.size:
        log.info("No pixel is polarised brightly enough for a rotation measure")
        return {}
    sure = np.where(abs(rm) > 3 * error, rm, 0)
    examples = np.quantile(sure, np.linspace(0.05, 0.95, 19), method="nearest")
    turns = np.exp(2j * np.outer(examples, (SPEED_OF_LIGHT / passband.frequency) ** 2))
    kept = abs(turns @ passband.weights)
    best = error.argmin()
    log.info(f"Where it is best known, the rotation measure is {rm[best]:,.1f} ± {error[best]:,.2f} rad/m²")
    if kept.min() < DEPOLARISED:
        log.warning(
            f"Where the rotation measure is {examples[kept.argmin()]:,.0f} rad/m², the band's mean keeps"
            f" about {kept.min():.0%} of the polarised intensity. Q, U and the maps of polarised intensity,"
            " fraction and angle are not corrected for that. Use --channels to image each frequency"
        )
    return {
        "rotation_measure": float(rm[best]),
        "rotation_measure_error": float(error[best]),
        "kept_by_rotation": float(kept.min()),
    }


def rotation_measure(polarised: np.ndarray, squared: np.ndarray) -> np.ndarray:
    """RM and its error in rad/m², (2, pixel), from Q + iU in sigmas, (plane, pixel), at these λ² in m².

    The RM that adds the planes up best is sought among those that turn the angle by under 90° between
    typical neighbours. A straight line through the angles that remain then refines it.
    """
    limit, squared = np.pi / 2 / np.median(np.diff(np.sort(squared))), squared - squared.mean()
    count = min(MOST_TRIALS, int(2 * limit * np.ptp(squared) / np.pi * STEPS) + 1)
    weighted = polarised * abs(polarised)
    best, found = np.zeros((2, polarised.shape[1]))
    for trial in np.linspace(-limit, limit, count + 2)[1:-1]:
        power = abs(np.exp(-2j * trial * squared) @ weighted)
        best, found = np.maximum(best, power), np.where(power > best, trial, found)
    aligned = polarised * np.exp(-2j * found * squared[:, None])
    mean = np.exp(1j * np.angle((aligned * abs(aligned)).sum(axis=0)))
    along, angles = (aligned / mean).real, np.angle(aligned / mean) / 2
    weight = 4 * along.clip(min=1e-6) ** 2
    offset = squared[:, None] - squared @ weight / weight.sum(axis=0)
    information = (weight * offset**2).sum(axis=0)
    found = found + (weight * offset * angles).sum(axis=0) / information
    # One bright plane alone gives no slope.
    known = (along.sum(axis=0) > FAINTEST * np.sqrt(len(squared))) & (information**-0.5 < limit / FAINTEST)
    return np.where(known, [found, information**-0.5], np.nan)
