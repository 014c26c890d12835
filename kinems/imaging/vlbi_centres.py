"""Whether VLBI inputs with different phase centres share their coordinates, or only their source.

Phase referencing keeps the source's place on the sky, wherever the data were correlated. Fringe fitting and
self-calibration put it at each input's own centre, whatever the catalogue said in that year. No header
tells which was done, so the source is looked for in each input.
"""

import logging
import operator
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kinems.data.block import Block, row_sums
from kinems.data.census import Census
from kinems.data.noise import measured_noise, robust_rms
from kinems.data.observation import Observation
from kinems.data.timeline import Timeline
from kinems.data.visibilities import Visibilities
from kinems.io.centres import SAME_PHASE
from kinems.measurement.equation import Comparison, Measurement
from kinems.sky.grid import Direction, ImageGrid
from kinems.units import ANGLE

log = logging.getLogger(__name__)

PIXELS_PER_FRINGE = 2.5
NEAR, FAR = 128, 1024  # pixels across the first search, and across the second
ZOOM = 32  # times smaller are the pixels on which a peak is placed
DETECTED = 7.0  # times the rms about it; scattered phases and noise make no peak so high
DOMINANT = 0.5  # of the mean amplitude; a lower peak may be the sidelobe of one farther out
STEADIER = 2.0  # times less must the source move on the sky than it does about the centres
FRINGE_SECONDS = 60.0


def are_phase_referenced(visibilities: Visibilities, aim: Direction | None) -> bool:
    """For data whose windows are each still about their own `centre`. The log gives the reason.

    `aim` is where the user expects the source, if not at those centres.
    """
    parts = _by_centre(visibilities)
    apart = max((one.centre.separation(other.centre) for one in parts for other in parts), default=0)
    if not any(apart > SAME_PHASE * one.fringe for one in parts):
        return False
    is_referenced, reason = _verdict(parts, aim)
    outcome = "all move to the first" if is_referenced else "they are laid on top of each other"
    level = logging.INFO if is_referenced else logging.WARNING
    log.log(level, f"Phase centres differ by up to {ANGLE.format(apart, 3)}. {reason}, so {outcome}")
    return is_referenced


def _verdict(parts: list["_Part"], aim: Direction | None) -> tuple[bool, str]:
    places = _sources(parts, aim)
    if any(place is None and not one.has_fringes() for one, place in zip(parts, places, strict=True)):
        return True, "The source is too faint to have been fringe fitted"
    found = [(one.centre, place) for one, place in zip(parts, places, strict=True) if place]
    if len(found) < 2:
        return False, "The phases give the source no position"
    on_sky = np.array([found[0][0].cosines(place) for _, place in found])
    about_centres = np.array([centre.cosines(place) for centre, place in found])
    if STEADIER**2 * on_sky.var(axis=0).sum() < about_centres.var(axis=0).sum():
        return True, "The source keeps its place on the sky, as after phase referencing"
    return False, "The source does not keep its place on the sky, as after self-calibration"


def _sources(parts: list["_Part"], aim: Direction | None) -> list[Direction | None]:
    """Where each is brightest: near its centre, or else where another's source is, or else farther out."""
    peaks = [one.peak(NEAR, one.centre) for one in parts]
    for size in NEAR, FAR, NEAR:
        for number, one in enumerate(parts):
            if peaks[number].share < DOMINANT:
                about = max(peaks, key=_share).place if size == NEAR else aim or one.centre
                if about:
                    peaks[number] = max(peaks[number], one.peak(size, about), key=_share)
    return [peak.place for peak in peaks]


class _Peak(NamedTuple):
    place: Direction | None = None  # None if there is none
    share: float = 0.0  # of the mean amplitude of the visibilities


_share = operator.attrgetter("share")


@dataclass(frozen=True)
class _Part:
    """The data that share one phase centre."""

    centre: Direction
    observation: Observation

    @property
    def fringe(self) -> float:
        """The finest, in radians."""
        return 1 / self.observation.census.uv_max

    def peak(self, size: int, about: Direction) -> _Peak:
        """The highest peak in a dirty image of `size` pixels, if it stands out from its surroundings."""
        grid = ImageGrid(size, self.fringe / PIXELS_PER_FRINGE, self.centre, self.centre.cosines(about))
        image, y, x = self._image_and_peak(grid)
        around = image[max(y - NEAR // 2, 0) : y + NEAR // 2, max(x - NEAR // 2, 0) : x + NEAR // 2]
        if not image[y, x] > DETECTED * robust_rms(around):
            return _Peak()
        fine = ImageGrid(4 * ZOOM, grid.cell / ZOOM, self.centre, (float(grid.east[x]), float(grid.north[y])))
        image, y, x = self._image_and_peak(fine)
        return _Peak(self.centre.offset(fine.east[x], fine.north[y]), float(image[y, x]))

    def has_fringes(self) -> bool:
        """Whether the signal in a minute on one baseline has more power than the noise, on average."""

        def powers(block: Block) -> np.ndarray:
            minute = (block.time // FRINGE_SECONDS).astype(int)
            group = np.unique(np.column_stack([minute, block.stations]), axis=0, return_inverse=True)[1]
            sums = row_sums(block.weight[0] * block.vis[0])
            real, imag, weight = (
                np.bincount(group, one) for one in (sums.real, sums.imag, row_sums(block.weight[0]))
            )
            used = weight > 0
            return np.array([np.sum((real**2 + imag**2)[used] / weight[used]), 2 * used.sum()])

        visibilities = self.observation.visibilities
        total, noise = visibilities.reduce(powers, operator.add)
        return bool(total > 2 * noise * measured_noise(visibilities).thermal(np.inf) ** 2)

    def _image_and_peak(self, grid: ImageGrid) -> tuple[np.ndarray, int, int]:
        """Naturally weighted and over the mean amplitude, with the row and column of its highest pixel."""

        def weigh(frame: int, rows: Comparison) -> tuple[list[np.ndarray], tuple]:
            weighted = rows.calibrated(rows.residual)[0]
            return [weighted], (abs(weighted).sum(dtype=float),)

        (image,), total = Measurement().adjoint(self.observation, [grid], [], 1, weigh, accuracy=1e-4)[0]
        return image / total, *divmod(int(image.argmax()), grid.size)


def _by_centre(visibilities: Visibilities) -> list[_Part]:
    """Those that have usable data; none if all share one centre."""
    windows, parts = defaultdict(list), []
    for window in visibilities.windows:
        windows[window.attrs["centre"]].append(window)
    for centre, own in windows.items() if len(windows) > 1 else ():
        data = replace(visibilities, windows=tuple(own)).held(
            visibilities.resources.memory / 4 / len(windows)
        )
        if (census := Census.of(data)).samples[0] and census.uv_max:
            parts.append(_Part(centre, Observation(data, census, Timeline(census.stamps).whole())))
    return parts
