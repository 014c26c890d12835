"""A fitted field: a video that is continuous in time.

A long video is cut into segments, each with its own weights. Neighbours share at least one frame
and are blended smoothly across it.
"""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from kinems.measurement.resampling import resample
from kinems.runtime.checkpoints import Arrays
from kinems.sky.grid import ImageGrid
from kinems.solvers.kine.model.architecture import Architecture, Placement
from kinems.solvers.kine.model.sampling import Sampling
from kinems.solvers.kine.model.window import Window

BLEND = 0.1  # of the gaps on either side of the shared frames


@dataclass(frozen=True)
class Segment:
    variables: dict[str, Any]
    sampling: Sampling
    core: np.ndarray
    times: np.ndarray  # (frame,), UTC seconds since MJD 0
    flux: np.ndarray  # (frame,), Jy

    def placement(self, times: np.ndarray) -> Placement:
        phase = (
            (times - self.times[0]) / np.ptp(self.times) if len(self.times) > 1 else np.full(len(times), 0.5)
        )
        steady = self.flux.min() / np.interp(times, self.times, self.flux)
        return Placement(self.sampling, self.core, phase.astype(np.float32), steady.astype(np.float32))

    def render(self, architecture: Architecture, time: float) -> np.ndarray:
        """(stokes + 1, y, x) in Jy/pixel; the extra plane is the static part of Stokes I."""
        unit = _render(architecture, self.variables, self.placement(np.array([time])))
        return np.interp(time, self.times, self.flux) * np.asarray(unit)


@partial(jax.jit, static_argnums=0)
def _render(architecture: Architecture, variables: dict[str, Any], placement: Placement) -> jax.Array:
    frames = architecture.frames(architecture.outputs(variables, placement)[0], placement)
    return jax.numpy.concatenate([frames._replace(flux=jax.numpy.ones(1)).stokes()[0], frames.static])


@dataclass(frozen=True)
class FittedField:
    architecture: Architecture
    window: Window
    members: list[list[Segment]]  # for each seed of an ensemble, its segments in order of time

    def render(self, times: np.ndarray, fitted: ImageGrid, grid: ImageGrid) -> Arrays:
        """Cubes (frame, stokes, y, x) in Jy/pixel: "model", and "spread", "static" and "dynamic" if fitted.

        Each frame is evaluated alone, so none depends on which others are asked for.
        """
        mean, spread = [], []
        for time in times:
            frames = (self.window.pasted(self._blended(segments, time), fitted) for segments in self.members)
            members = np.array(
                [one if grid == fitted else resample(one, fitted, grid) for one in frames], np.float32
            )
            mean.append(members.mean(axis=0))
            if len(members) > 1:
                spread.append(members[:, :-1].std(axis=0, ddof=1))
        model, static = np.split(np.array(mean), [-1], axis=1)
        cubes = {"model": model} | ({"spread": np.array(spread)} if spread else {})
        if self.architecture.static:
            cubes |= {"static": static, "dynamic": (model[:, :1] - static).clip(min=0)}
        return cubes

    def _blended(self, segments: list[Segment], time: float) -> np.ndarray:
        handed_on = np.array([1.0, *map(partial(_handover, time), segments, segments[1:]), 0.0])
        weights = -np.diff(np.minimum.accumulate(handed_on))
        parts = [
            weight * one.render(self.architecture, time)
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
        settings = {"architecture": asdict(self.architecture), "corner": self.window.corner}
        return settings, {name: np.asarray(leaf) for name, leaf in flatten_dict(tree, sep="/").items()}

    @classmethod
    def restored(cls, settings: dict[str, Any], arrays: Arrays) -> "FittedField":
        members = _in_order(unflatten_dict(arrays, sep="/"))
        architecture = Architecture(**settings["architecture"])
        window = Window(architecture.size, tuple(settings["corner"]))
        return cls(
            architecture, window, [[_from_tree(tree) for tree in _in_order(member)] for member in members]
        )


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
    return Segment(tree["variables"], sampling, tree["core"], tree["times"], tree["flux"])


def _in_order(numbered: dict[str, Any]) -> list[Any]:
    return [numbered[key] for key in sorted(numbered, key=int)]
