"""Faraday rotation across a cube's planes or a still's sub-bands: the polarisation angle is χ₀ + RM · λ²."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd

import numpy as np
from scipy import ndimage

from kinems.analysis.beam import common_beam, smooth
from kinems.sky.cube import Axes, Beam, SkyCube
from kinems.sky.faraday import phasor, wavelength_squared
from kinems.sky.plane_store import plane_by_plane
from kinems.sky.spectrum import Passband, shows_rotation

log = logging.getLogger(__name__)

FAINTEST = 6.0  # sigmas of polarised intensity, over all planes
CHANCE = 0.003  # that noise passes for polarisation somewhere in an image, at some RM
STEPS = 8  # of the search, in a turn of Q + iU across the band
MOST_TRIALS, BATCH = 4001, 2**22  # the second counts pixels times trials
AMBIGUOUS, AMBIGUOUS_SHARE = 16.0, 0.03  # the χ², and share of the power, that a turn in a gap must gain
ONE_SCREEN = 0.8  # of a dirty pixel's power, which its RM must explain
NEARBY = 2.0  # beams
DEPOLARISED = 0.95  # of the polarised intensity; a band whose mean keeps less is worth a word
UNIT = "rad.m-2"


@dataclass(frozen=True)
class Rotation:
    """Maps (y, x) in rad/m², which are NaN where the polarisation is faint."""

    measure: np.ndarray
    error: np.ndarray
    screen: float = 0.0  # the best guess if no pixel is known

    @classmethod
    def of(
        cls,
        planes: Callable[[], Iterable[tuple[np.ndarray, float]]],
        squared: np.ndarray,
        has_sidelobes: bool = False,
    ) -> "Rotation":
        """`planes` gives Q + iU and its noise at each of these λ², in m².

        A sidelobe changes with frequency too, so if the images have any, a pixel must turn steadily.
        """
        power = reduce(iadd, ((abs(image) / np.float32(noise)) ** 2 for image, noise in planes()))
        y, x = np.nonzero(power > 2 * len(squared) + FAINTEST**2 / 2)
        polarised, shape = np.array([image[y, x] / noise for image, noise in planes()]), power.shape
        faintest = max(FAINTEST, np.sqrt(2 * np.log(power.size * len(squared) / CHANCE)))
        found = rotation_measure(polarised, squared, faintest)
        if has_sidelobes:
            angles = np.angle(polarised) - 2 * np.nan_to_num(found[0]) * squared[:, None]
            power = abs(polarised) ** 2
            steady = abs((power * np.exp(1j * angles)).sum(axis=0)) + 2 * len(squared)
            found[:, steady < ONE_SCREEN * power.sum(axis=0)] = np.nan
        maps = np.full((2, *shape), np.nan, np.float32)
        maps[:, y, x] = found
        return cls(*maps)

    @classmethod
    def mean(cls, several: Sequence["Rotation"]) -> "Rotation":
        """Weighted by their errors."""
        total = sum(np.nan_to_num(one.error**-2) for one in several)
        total = np.where(total, total, np.float32(np.nan))
        measure = sum(np.nan_to_num(one.measure / one.error**2) for one in several) / total
        return cls(measure, total**-0.5, float(np.median([one.screen for one in several])))

    def largest_turn(self, squared: np.ndarray) -> float:
        """Of Q + iU across these λ², in radians, among pixels that surely have rotation; 0 if none has."""
        known = np.isfinite(self.measure)
        size, error = abs(self.measure[known]), self.error[known]
        return float(2 * size[size > FAINTEST * error].max(initial=0) * np.ptp(squared))

    def filled(self, beam: float) -> np.ndarray:
        """With a faint pixel given the RM of a bright one nearby, or else the median. `beam` is in pixels."""
        if (unknown := np.isnan(self.measure)).all():
            return np.full(self.measure.shape, self.screen, np.float32)
        distance, nearest = ndimage.distance_transform_edt(unknown, return_indices=True)
        return np.where(distance < NEARBY * beam, self.measure[*nearest], np.median(self.measure[~unknown]))

    def cubes(self, axes: Axes, beam: Beam) -> dict[str, SkyCube]:
        """By their products' names."""
        flat = replace(axes, planes=(), shifts=(), stokes=("I",))
        maps = {"rm": self.measure, "rm-error": self.error}
        return {name: SkyCube(one[None, None], flat, UNIT, beam) for name, one in maps.items()}

    def report(self, passband: Passband, is_undone: bool) -> dict[str, float]:
        """Says what the rotation costs a mean over the band, and gives figures for the summary."""
        known = np.isfinite(self.measure)
        rm, error = self.measure[known], self.error[known]
        if not rm.size:
            log.info("No pixel is polarised brightly enough for a rotation measure")
            return {}
        sure = np.where(abs(rm) > FAINTEST * error, rm, 0)
        examples = np.quantile(sure, np.linspace(0.05, 0.95, 19), method="nearest")
        kept = abs(np.exp(2j * np.outer(examples, wavelength_squared(passband.frequency))) @ passband.weights)
        best = error.argmin()
        log.info(
            f"Where it is best known, the rotation measure is {rm[best]:,.1f} ± {error[best]:,.2f} rad/m²"
        )
        if kept.min() < DEPOLARISED:
            cost = (
                f"Where the rotation measure is {examples[kept.argmin()]:,.0f} rad/m², the band's mean keeps"
                f" about {kept.min():.0%} of the polarised intensity"
            )
            if is_undone:
                log.info(f"{cost}, so the rotation is undone in the maps of intensity, fraction and angle")
            else:
                log.warning(
                    f"{cost}. No rotating model fitted better. Use --channels to image each frequency"
                )
        return {
            "rotation_measure": float(rm[best]),
            "rotation_measure_error": float(error[best]),
            "kept_by_rotation": float(kept.min()),
            "rotation_undone": is_undone,
        }


def rotation_measure_maps(
    image: SkyCube, noise: np.ndarray, derotated: Mapping[int, np.ndarray | None], within: Sequence[Rotation]
) -> dict[str, SkyCube]:
    """A cube's RM and its error, at the planes' common resolution. `noise` is that of Q, (plane,).

    Some planes' Q and U are `derotated`. The search is about the RM found `within` single planes, if any,
    which tells how many whole turns lie between them.
    """
    used = np.flatnonzero(noise > 0) if image.axes.planes else np.empty(0, int)
    if not shows_rotation(image.axes.frequencies[used]):
        return {}
    linear = slice(first := image.axes.stokes.index("Q"), first + 2)
    beam = common_beam([image.beams[plane] for plane in used]) if image.beams else image.beam
    assert beam
    cell, squared = image.axes.grid.cell, wavelength_squared(image.axes.frequencies)
    guess = Rotation.mean(within).filled(beam.major / cell) if within else None

    def planes() -> Iterator[tuple[np.ndarray, float]]:
        for plane, values in zip(used, plane_by_plane(image.values, used), strict=True):
            own = image.beams[plane] if image.beams else beam
            q, u = values = values[linear] if (found := derotated.get(int(plane))) is None else found
            if own != beam:
                q, u = smooth(values, own, beam, cell)
            turn = 1 if guess is None else phasor(-2 * (squared[plane] - squared.mean()) * guess)
            # In a wider beam the noise grows at most as the root of its area.
            growth = np.sqrt(beam.major * beam.minor / (own.major * own.minor))
            yield (q + 1j * u) * turn, noise[plane] * growth

    found = Rotation.of(planes, squared[used])
    return (found if guess is None else replace(found, measure=found.measure + guess)).cubes(image.axes, beam)


def rotation_measure(polarised: np.ndarray, squared: np.ndarray, faintest: float = FAINTEST) -> np.ndarray:
    """RM and its error in rad/m², (2, pixel), from Q + iU in sigmas, (plane, pixel), at these λ² in m².

    The RM that adds the planes up best is sought among those that turn the angle by under 90° between
    typical neighbours. What then lies across the planes' mean, against λ², refines it.
    """
    squared = squared - squared.mean()
    found, limit = _searched(polarised, squared)
    for _ in range(3):
        aligned = polarised * np.exp(-2j * found * squared[:, None])
        aligned *= np.exp(-1j * np.angle(aligned.sum(axis=0)))
        # Each plane's own intensity counts only as far as the planes differ by more than their noise.
        mean, scatter = aligned.real.mean(axis=0), aligned.real.var(axis=0)
        size = (mean + (aligned.real - mean) * (1 - 1 / np.maximum(scatter, 1))).clip(min=1e-6)
        offset = squared[:, None] - squared @ size**2 / (size**2).sum(axis=0)
        information = 4 * (size**2 * offset**2).sum(axis=0)
        found = found + 2 * (size * offset * aligned.imag).sum(axis=0) / information
    # One bright plane alone gives no slope.
    known = (mean * np.sqrt(len(squared)) > faintest) & (information**-0.5 < limit / FAINTEST)
    return np.where(known, [found, information**-0.5], np.nan)


def _searched(polarised: np.ndarray, squared: np.ndarray) -> tuple[np.ndarray, float]:
    """Each pixel's best trial of RM, and the largest that was tried.

    RMs that differ by whole turns across a gap between bands fit almost alike, and the least is taken
    unless another is clearly better.
    """
    gaps, step = np.diff(np.sort(squared)), np.pi / STEPS / np.ptp(squared)
    steps = min(int(np.ceil(np.pi / 2 / np.median(gaps) / step)) - 1, MOST_TRIALS // 2)
    trials = step * np.arange(-steps, steps + 1)
    turns = (np.exp(-2j * np.outer(squared, trials)) / np.sqrt(len(squared))).astype(np.complex64)
    doubt = (abs(trials) * gaps.max() * 4 / np.pi - 2).clip(0, 1).astype(np.float32)
    found = []
    for some in np.array_split(
        polarised.T.astype(np.complex64), 1 + polarised.shape[1] * len(trials) // BATCH
    ):
        power = abs(some @ turns) ** 2
        found.append(trials[(power - doubt * (AMBIGUOUS + AMBIGUOUS_SHARE * power)).argmax(axis=1)])
    return np.concatenate(found), float(trials[-1] + step)
