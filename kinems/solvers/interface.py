"""What an imaging method takes and gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from kinems.calibration.jones import Jones
from kinems.data.observation import Observation
from kinems.errors import Failure
from kinems.measurement.equation import Measurement
from kinems.options.choices import Choices
from kinems.runtime.checkpoints import Arrays, Checkpoints
from kinems.sky.grid import ImageGrid
from kinems.sky.model import SkyModel

Progress = Callable[[str, float, float | None], None]  # stage, fraction done, χ²


def no_progress(stage: str, fraction: float, chi2: float | None) -> None:
    """The progress callback of a caller who wants none."""


@dataclass(frozen=True)
class Job:
    """An imager's surroundings. The sky callbacks stand for files that the user gave."""

    choices: Choices = field(default_factory=Choices)
    progress: Progress = no_progress
    checkpoints: Checkpoints | None = None
    start: Callable[[ImageGrid, np.ndarray], np.ndarray] | None = None  # grid, times → (frame, y, x)
    start_has_flux: bool = False  # it is in Jy/pixel, and no mere shape
    light_curve: Callable[[np.ndarray], np.ndarray] | None = None  # times → Jy
    mask: Callable[[ImageGrid], np.ndarray] | None = None  # grid → (y, x), true where emission may lie
    phases: Jones | None = None  # that all planes of a cube share; see `SharesPhases`

    def __getstate__(self) -> dict[str, Any]:
        """On a cluster's worker there is nobody to show progress to."""
        return vars(self) | {"progress": no_progress}


@dataclass(frozen=True)
class Reconstruction:
    """`observation` is what the model explains: averaged and calibrated, if the method did so."""

    grid: ImageGrid
    observation: Observation
    model: SkyModel | None = None  # with a plane for each frame
    extras: Arrays = field(default_factory=dict)  # more cubes (frame, stokes, y, x) in Jy/pixel, by name
    fit: dict[str, Any] = field(default_factory=dict)  # figures for the summary
    gains: Jones | None = None
    fitted_field: tuple[dict[str, Any], Arrays] | None = None  # settings and weights to save
    failure: Failure | None = None
    outside: tuple[SkyModel, ...] = ()  # sources beyond the field, which the residual also leaves out
    measurement: Measurement = field(default_factory=Measurement)  # through which the model explains the data
    wider: ImageGrid | None = None  # to image instead, since there are sources outside `grid`


class Imager(Protocol):
    """Made from the options and a Job. Only `reconstruct` is given one frequency plane at a time."""

    def working_memory(self, observation: Observation, grid: ImageGrid) -> float:
        """The bytes that `reconstruct` needs, besides the data and the finished images."""

    def choose_grid(self, observation: Observation) -> ImageGrid: ...

    def check(self, observation: Observation, grid: ImageGrid) -> None:
        """Refuse, quickly, what the method cannot image."""

    def reconstruct(self, observation: Observation, grid: ImageGrid) -> Reconstruction: ...


@runtime_checkable
class SharesPhases(Protocol):
    """An imager whose gains would otherwise give each plane of a cube an origin of its own."""

    def shared_phases(
        self, observation: Observation, edges: Sequence[tuple[float, float]], grid: ImageGrid
    ) -> Jones | None:
        """Station phases to take out of every plane, if they need any. `edges` are the planes' in Hz."""
