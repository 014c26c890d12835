"""Components followed from epoch to epoch, and their motion away from the core."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import ndtr, stdtrit

from kinems.gaussian_fit.fit import FEW_DEGREES, Fit
from kinems.gaussian_fit.model import FLUX, PLACE, Model
from kinems.gaussian_fit.quantities import from_core
from kinems.gaussian_fit.search import SIGNIFICANT, Search
from kinems.units import YEAR

LONGEST_ABSENCE = 2  # epochs
RECENT = 6  # epochs that predict the next
SHORTEST_TRACK = 4  # epochs
FRESH_START = 1.2  # the factor by which another fit must beat the one started from the last epoch
LEAST_ERROR = 0.01  # of a component's width at the finest fringe, since none is truly a Gaussian


@dataclass(frozen=True)
class Motion:
    """A straight line through a track's offsets from the core, in radians east and north, and years."""

    middle: float  # years since MJD 0
    place: np.ndarray  # (2,), at that time
    velocity: np.ndarray  # (2,)
    covariance: np.ndarray  # (4, 4), of the place and the velocity

    def ejection(self) -> tuple[float, float]:
        """When the line passes nearest to the core, and the error of that, in years."""
        squared = self.velocity @ self.velocity
        age = self.place @ self.velocity / squared
        slope = np.r_[self.velocity, self.place - 2 * age * self.velocity] / squared
        return float(self.middle - age), float(np.sqrt(slope @ self.covariance @ slope))


@dataclass(frozen=True)
class Track:
    frames: list[int] = field(default_factory=list)
    members: list[int] = field(default_factory=list)  # the component in each frame's fit
    years: list[float] = field(default_factory=list)
    offsets: list[np.ndarray] = field(default_factory=list)  # from the core
    covariances: list[np.ndarray] = field(default_factory=list)

    def add(self, frame: int, fit: Fit, member: int) -> None:
        offsets, covariances = from_core(fit)
        least = LEAST_ERROR * np.hypot(fit.epoch.fringe, fit.model.fwhm[member])
        self.frames.append(frame)
        self.members.append(member)
        self.years.append(fit.epoch.time / YEAR)
        self.offsets.append(offsets[member])
        self.covariances.append(covariances[member] + least**2 * np.eye(2))

    def motion(self, last: int | None = None) -> Motion:
        """From all epochs or the `last` few. Scatter beyond the places' errors widens the line's.

        The scatter is taken along and across the track apart, since blending moves a component along the jet.
        Few points measure it poorly, so it is raised until 2σ holds as often as for Gaussian errors.
        """
        recent = slice(-last if last else None, None)
        years, offsets, errors = (
            np.array(one[recent]) for one in (self.years, self.offsets, self.covariances)
        )
        middle = float(years.mean())
        if len(years) < 2:
            return Motion(middle, offsets[0], np.zeros(2), np.zeros((4, 4)))
        angle = np.arctan2(*offsets.mean(axis=0))
        axes = np.array([[np.sin(angle), np.cos(angle)], [np.cos(angle), -np.sin(angle)]])
        lines, covariance = np.zeros((2, 2)), np.zeros((2, 2, 2, 2))
        for axis in axes:
            line, own = _line(years - middle, offsets @ axis, axis @ errors @ axis)
            lines += np.outer(line, axis)
            covariance += np.einsum("ij,a,b->iajb", own, axis, axis)
        return Motion(middle, lines[0], lines[1], covariance.reshape(4, 4))

    def expected(self, year: float) -> np.ndarray:
        """Its offset from the core, moved on as far as its motion is significant."""
        if len(self.years) < 3:  # any two places lie on a line
            return self.offsets[-1]
        motion = self.motion(RECENT)
        squared = motion.velocity @ motion.velocity
        trust = squared / (squared + 9 * np.trace(motion.covariance[2:, 2:]) + 1e-300)
        return self.offsets[-1] + trust * motion.velocity * (year - self.years[-1])


def _line(years: np.ndarray, values: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value at year 0 and the slope, and their covariance, with as much jitter as brings χ² to 1."""
    design, freedom = np.column_stack([np.ones(len(years)), years / np.ptp(years)]), len(years) - 2

    def solved(jitter: float) -> tuple[np.ndarray, np.ndarray, float]:
        weighted = design.T / (variance + jitter)
        covariance = np.linalg.inv(weighted @ design)
        line = covariance @ weighted @ values
        return line, covariance, float(((values - design @ line) ** 2 / (variance + jitter)).sum())

    for jitter in np.r_[0, variance.min() * np.geomspace(0.1, 1e8, 60)]:
        line, covariance, chi2 = solved(jitter)
        if chi2 <= freedom or not freedom:
            break
    if freedom:
        covariance = covariance * max(1.0, chi2 / freedom * (stdtrit(freedom, ndtr(2)) / 2) ** 2)
    scale = np.array([1, 1 / np.ptp(years)])
    return line * scale, covariance * np.outer(scale, scale)


def follow(
    searches: Sequence[Search], starts: Callable[[int], Model], done: Callable[[float], None]
) -> tuple[list[Fit], list[Track]]:
    """Each epoch's fit, and the tracks that last. `starts` gives the components of an epoch's image.

    A fit starts from the last epoch's components, so that a jet is divided in the same way throughout. The
    epochs are gone through backwards and then forwards, so that the best division reaches all of them.
    """
    fits = []
    for frame, search in enumerate(searches):
        done(frame / len(searches))
        fits.append(search.run(starts(frame)))
    fits = _swept(searches[::-1], fits[::-1])[0][::-1]
    fits, tracks = _swept(searches, fits)
    lasting = [track for track in tracks if len(track.frames) >= min(SHORTEST_TRACK, len(fits))]
    lasting.sort(key=lambda track: float(np.hypot(*np.mean(track.offsets, axis=0))))
    return fits, _rescaled(lasting, fits)


def _swept(searches: Sequence[Search], earlier: list[Fit]) -> tuple[list[Fit], list[Track]]:
    """Each epoch fitted from the one before, unless its `earlier` fit is clearly better."""
    fits: list[Fit] = []
    tracks: list[Track] = []
    for frame, (search, fit) in enumerate(zip(searches, earlier, strict=True)):
        if fits and len(fits[-1].model) and len(fit.model):
            carried = search.run(_carried(fits[-1], tracks, frame, search, fit.model))
            if len(carried.model) and carried.cost < FRESH_START * fit.cost + SIGNIFICANT:
                fit = carried
        fits.append(fit)
        _link(tracks, fits, frame)
    return fits, tracks


def _rescaled(tracks: list[Track], fits: list[Fit]) -> list[Track]:
    """With smaller errors, if all tracks together scatter far less than the fits' misfit suggested.

    What the Gaussians lack is often the same at every epoch, and then it moves nothing.
    """
    chi2 = freedom = 0.0
    for track in (one for one in tracks if one.members[0]):
        motion = track.motion()
        left = (
            np.array(track.offsets)
            - motion.place
            - np.outer(np.subtract(track.years, motion.middle), motion.velocity)
        )
        chi2 += np.einsum("na,nab,nb", left, np.linalg.inv(track.covariances), left)
        freedom += left.size - 4
    if freedom < FEW_DEGREES:
        return tracks
    share = min(1.0, max(2 * chi2 / freedom, 1 / min(fit.inflation for fit in fits)))
    return [replace(track, covariances=[share * one for one in track.covariances]) for track in tracks]


def _carried(last: Fit, tracks: list[Track], frame: int, search: Search, start: Model) -> Model:
    """The last epoch's components where they should be now, about the core of `start` and with its flux."""
    values = last.model.values.copy()
    core = start.values[start.core(search.epoch.fringe), PLACE]
    for track in tracks:
        if track.frames[-1] == frame - 1:
            values[track.members[-1], PLACE] = core + track.expected(search.epoch.time / YEAR)
    values[:, FLUX] *= start.values[:, FLUX].sum() / values[:, FLUX].sum()
    return replace(last.model, values=values, free=np.broadcast_to(search.free, values.shape))


def _link(tracks: list[Track], fits: list[Fit], frame: int) -> None:
    """Join a frame's components to the tracks that predict them best. The cores make one track."""
    fit = fits[frame]
    offsets, covariances = from_core(fit)
    live = [one for one in tracks if frame - one.frames[-1] <= LONGEST_ABSENCE + 1 or not one.members[-1]]
    costs = np.ones((len(live), len(fit.model)))
    for row, track in zip(costs, live, strict=True):
        before, member = fits[track.frames[-1]].model, track.members[-1]
        if member:
            vague = np.trace(covariances + track.covariances[-1], axis1=1, axis2=2)
            size = np.sqrt(before.fwhm[member] * fit.model.fwhm)
            reach = np.sqrt(fit.epoch.fringe**2 + (0.6 * size) ** 2 + np.minimum(4 * vague, size**2))
            distance = np.hypot(*(offsets - track.expected(fit.epoch.time / YEAR)).T) / reach
            change = np.log(abs(fit.model.values[:, FLUX] / before.values[member, FLUX]))
            row[1:] = (distance**2 + (change / 2) ** 2)[1:]
        else:
            row[:1] = 0
    pairs = zip(*linear_sum_assignment(np.minimum(costs, 1)), strict=True)
    owners = {column: live[row] for row, column in pairs if costs[row, column] < 1}
    for member in range(len(fit.model)):
        if member not in owners:
            owners[member] = Track()
            tracks.append(owners[member])
        owners[member].add(frame, fit, member)
