"""A fitted field: a video that is continuous in time.

A long video is cut into segments, each with its own weights. Neighbours share at least one frame
and are blended smoothly across it.
"""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy.ndimage import shift

from kinems.measurement.resampling import resample
from kinems.runtime.checkpoints import Arrays, named_leaves, nested
from kinems.sky.grid import ImageGrid
from kinems.solvers.kine.model.architecture import Architecture, Placement
from kinems.solvers.kine.model.compiling import Program
from kinems.solvers.kine.model.sampling import Sampling
from kinems.solvers.kine.model.spectrum import series, series_length
from kinems.solvers.kine.model.window import Window

BLEND = 0.1  # of the gaps on either side of the shared frames


@dataclass(frozen=True)
class Segment:
    variables: dict[str, Any]
    sampling: Sampling
    core: np.ndarray
    times: np.ndarray  # (frame,), UTC seconds since MJD 0
    flux: np.ndarray  # (frame,), Jy at ν₀
    spectrum: np.ndarray  # (frame, term − 1), the whole source's coefficients c_k

    def placement(self, times: np.ndarray) -> Placement:
        phase = (
            (times - self.times[0]) / np.ptp(self.times) if len(self.times) > 1 else np.full(len(times), 0.5)
        )
        steady = self.flux.min() / np.interp(times, self.times, self.flux)
        spectrum = np.reshape([np.interp(times, self.times, c) for c in self.spectrum.T], (-1, len(times))).T
        return Placement(
            self.sampling, self.core, *(one.astype(np.float32) for one in (phase, steady, spectrum))
        )

    def moved(self, architecture: Architecture, pixels: np.ndarray) -> "Segment":
        """The same sky, (y, x) `pixels` farther along."""
        sampling = self.sampling
        if sampling.chosen:
            image = shift(self.at(architecture, self.times[0])[0][0], pixels, order=1)
            sampling = Sampling.adapted(image, tuple(map(len, sampling.chosen)))
        params = architecture.moved(self.variables["params"], pixels)
        core = (self.core + pixels).astype(np.float32)
        return replace(self, variables=self.variables | {"params": params}, core=core, sampling=sampling)

    def render(self, architecture: Architecture, time: float, length: int) -> np.ndarray:
        """The first `length` terms in ln(ν/ν₀), as (term, stokes + 1, y, x) in Jy/pixel.

        The extra plane is the static part of Stokes I.
        """
        unit, coefficients = self.at(architecture, time)
        return np.interp(time, self.times, self.flux) * unit * series(coefficients, length)[:, None]

    def at(self, architecture: Architecture, time: float) -> tuple[np.ndarray, np.ndarray]:
        """Images (stokes + 1, y, x) of unit flux at ν₀, and the spectrum's coefficients (term − 1, y, x)."""
        images, coefficients, *_ = self._evaluated(architecture, time)
        return images, coefficients

    def published_flux(self, architecture: Architecture) -> np.ndarray:
        """Each frame's flux over `flux`, (frame,), for a network whose outputs are absolute."""
        return np.array([self._evaluated(architecture, time)[2] for time in self.times])

    def _evaluated(self, architecture: Architecture, time: float) -> tuple[np.ndarray, ...]:
        return jax.device_get(_evaluate(architecture, self.variables, self.placement(np.array([time]))))


@partial(Program, static=1)
def _evaluate(
    architecture: Architecture, variables: dict[str, Any], placement: Placement
) -> tuple[jax.Array, ...]:
    frames = architecture.frames(architecture.outputs(variables, placement)[0], placement)
    unit = frames._replace(flux=jax.numpy.ones(1)).stokes()[0]
    return jax.numpy.concatenate([unit, frames.static]), frames.spectrum[0], frames.flux[0]


@dataclass(frozen=True)
class FittedField:
    architecture: Architecture
    window: Window
    members: list[list[Segment]]  # segments in order of time; a stored field may be the mean of several
    series_length: int = 1  # the terms of ln(ν/ν₀) that give its spectra across the fitted band

    def tilted(self, times: np.ndarray, coefficients: np.ndarray) -> "FittedField":
        """With `coefficients` (frame, term − 1) added to every pixel's c_k, at the fitted frames' `times`."""
        members = [
            [
                replace(one, spectrum=one.spectrum + coefficients[times.searchsorted(one.times)])
                for one in member
            ]
            for member in self.members
        ]
        return replace(self, members=members)

    def scaled(self, times: np.ndarray, factors: np.ndarray) -> "FittedField":
        """With the flux multiplied by `factors` (frame,), at the fitted frames' `times`."""
        members = [
            [replace(one, flux=one.flux * factors[times.searchsorted(one.times)]) for one in member]
            for member in self.members
        ]
        return replace(self, members=members)

    def moved(self, pixels: np.ndarray) -> "FittedField":
        members = [[one.moved(self.architecture, pixels) for one in member] for member in self.members]
        return replace(self, members=members)

    def spanning(self, ends: np.ndarray) -> "FittedField":
        """With a series long enough for a band whose `ends` are these values of ln(ν/ν₀)."""
        if self.architecture.terms == 1:
            return self
        segments = [segment for member in self.members for segment in member]
        frames = (segment.at(self.architecture, time) for segment in segments for time in segment.times)
        return replace(self, series_length=max(series_length(unit[0], c, ends) for unit, c in frames))

    def render(self, times: np.ndarray, fitted: ImageGrid, grid: ImageGrid) -> tuple[np.ndarray, Arrays]:
        """The images of a `SkyModel`, (term, frame, stokes, y, x), and other cubes at ν₀, all in Jy/pixel.

        Those are (frame, stokes, y, x): "static" and "dynamic" if fitted.
        Each frame is evaluated alone, so none depends on which others are asked for.
        """
        mean = []
        for time in times:
            frames = (self.window.pasted(self._blended(segments, time), fitted) for segments in self.members)
            members = np.array([_resampled(one, fitted, grid) for one in frames], np.float32)
            mean.append(members.mean(axis=0))
        model, static = np.split(np.stack(mean, axis=1), [-1], axis=2)
        cubes: Arrays = {}
        if self.architecture.static:
            cubes |= {"static": static[0], "dynamic": (model[0, :, :1] - static[0]).clip(min=0)}
        return model, cubes

    def _blended(self, segments: list[Segment], time: float) -> np.ndarray:
        handed_on = np.array([1.0, *map(partial(_handover, time), segments, segments[1:]), 0.0])
        weights = -np.diff(np.minimum.accumulate(handed_on))
        parts = [
            weight * one.render(self.architecture, time, self.series_length)
            for weight, one in zip(weights, segments, strict=True)
            if weight
        ]
        return np.sum(parts, axis=0)

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        """Settings and arrays from which `restored` builds this field again."""
        tree = {
            str(member): {str(index): _as_tree(segment) for index, segment in enumerate(segments)}
            for member, segments in enumerate(self.members)
        }
        settings = {
            "architecture": asdict(self.architecture),
            "corner": self.window.corner,
            "series_length": self.series_length,
        }
        return settings, named_leaves(tree)

    @classmethod
    def restored(cls, settings: dict[str, Any], arrays: Arrays) -> "FittedField":
        members = _in_order(nested(arrays))
        architecture = Architecture(**settings["architecture"])
        window = Window(architecture.size, tuple(settings["corner"]))
        return cls(
            architecture,
            window,
            [[_from_tree(tree) for tree in _in_order(member)] for member in members],
            settings.get("series_length", 1),
        )


def _resampled(terms: np.ndarray, fitted: ImageGrid, grid: ImageGrid) -> np.ndarray:
    """(term, stokes, y, x) on other pixels. Spectral terms follow Stokes I as polarisation does."""
    if grid == fitted:
        return terms
    return resample(terms.reshape(-1, *fitted.shape), fitted, grid).reshape(*terms.shape[:2], *grid.shape)


def _handover(time: float, earlier: Segment, later: Segment) -> float:
    """How far `later` has taken over, from 0 to 1."""
    first, last = later.times[0], earlier.times[-1]
    start = first - BLEND * (first - earlier.times[earlier.times < first][-1])
    end = last + BLEND * (later.times[later.times > last][0] - last)
    progress = np.interp(time, [start, (first + last) / 2, end], [0, 0.5, 1])
    return float(progress**2 * (3 - 2 * progress))


def _as_tree(segment: Segment) -> dict[str, Any]:
    chosen = {str(level): points for level, points in enumerate(segment.sampling.chosen)}
    return vars(segment) | {"sampling": {"pixels": segment.sampling.pixels, "chosen": chosen}}


def _from_tree(tree: dict[str, Any]) -> Segment:
    sampling = Sampling(tree["sampling"]["pixels"], tuple(_in_order(tree["sampling"].get("chosen", {}))))
    return Segment(
        tree["variables"],
        sampling,
        tree["core"],
        tree["times"],
        tree["flux"],
        tree.get("spectrum", np.zeros((len(tree["times"]), 0))),
    )


def _in_order(numbered: dict[str, Any]) -> list[Any]:
    return [numbered[key] for key in sorted(numbered, key=int)]
