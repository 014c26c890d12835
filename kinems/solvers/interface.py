"""What an imaging method takes and gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from kinems.calibration.jones import Jones, product_of
from kinems.data.observation import Observation
from kinems.errors import Failure
from kinems.measurement.equation import Measurement
from kinems.measurement.hessian import Hessian
from kinems.options.choices import Choices
from kinems.runtime.checkpoints import Arrays, Checkpoints
from kinems.sky.grid import ImageGrid
from kinems.sky.model import SkyModel
from kinems.units import MAS
from kinems.validation.verdict import Score

Progress = Callable[[str, float, float | None], None]  # stage, fraction done, χ²


def no_progress(stage: str, fraction: float, chi2: float | None) -> None:
    """The progress callback of a caller who wants none."""


@dataclass(frozen=True)
class Job:
    """An imager's surroundings. The sky callbacks stand for files that the user gave."""

    choices: Choices = field(default_factory=Choices)
    progress: Progress = no_progress
    checkpoints: Checkpoints | None = None
    start: Callable[[ImageGrid, np.ndarray], SkyModel] | None = None  # grid, times → Stokes I
    start_has_flux: bool = False  # it is in Jy/pixel, and no mere shape
    light_curve: Callable[[np.ndarray], np.ndarray] | None = None  # times → Jy
    mask: Callable[[ImageGrid], np.ndarray] | None = None  # grid → (y, x), true where emission may lie
    phases: Jones | None = None  # that all planes of a cube share; see `SharesPhases`
    scratch: Path | None = None  # a folder for large images that are not in use
    # From solved leakage to what the hands' ratios then still need, and notes on that.
    mend_hands: Callable[[Jones], tuple[Jones | None, list[str]]] | None = None
    # From a still to one whose Q and U have Faraday rotation, if its data show any.
    rotate: Callable[["Reconstruction"], "Rotated | None"] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """On a cluster's worker there is nobody to show progress to."""
        return vars(self) | {"progress": no_progress, "mend_hands": None, "rotate": None}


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
    noise_scale: float = 1.0  # the thermal noise of an image, over what the weights state
    sample_noise: float = 1.0  # that of one of `observation`'s samples, likewise
    wider: ImageGrid | None = None  # to image instead, since there are sources outside `grid`
    evidence: Arrays = field(default_factory=dict)  # with which a cube's planes can improve each other
    hands: Jones | None = None  # taken out before `gains`: the hands' ratios, leakage, and feed rotation

    @property
    def shifts(self) -> np.ndarray:
        """By which the data have an aligned model east and north of its grid, (frame, 2) in radians."""
        none = np.zeros((len(self.observation.frames), 2))
        return none if self.gains else MAS * np.array(self.fit.get("alignment_mas", none))  # gains take it up

    @property
    def all_gains(self) -> Jones | None:
        """For a table: `gains` with the hands' ratios."""
        return product_of(self.gains, self.hands if self.hands and (self.hands.gains != 1).any() else None)


@dataclass(frozen=True)
class Rotated:
    """A still's models with Faraday rotation, and how well they explain Q and U."""

    model: SkyModel
    outside: tuple[SkyModel, ...]
    scores: tuple[Score, Score]  # on all the data
    empty: tuple[Score, Score]  # of no model at all


@dataclass(frozen=True)
class SkyFit:
    """A solver's estimate of the sky on one grid, and what it needs in order to go on."""

    images: np.ndarray  # (term, y, x), the y_k of `Passband` in Jy/pixel
    memory: np.ndarray | None = None  # a network's, from its last pass
    ratios: np.ndarray | None = None  # the maps of `SpectralTerms`

    @classmethod
    def empty(cls, grid: ImageGrid, terms: int) -> "SkyFit":
        return cls(np.zeros((terms, *grid.shape), np.float32))

    def with_terms(self, terms: int) -> "SkyFit":
        """Without its highest terms, or with more that are zero."""

        def resized(array: np.ndarray, length: int) -> np.ndarray:
            return np.pad(array[:length], [(0, max(0, length - len(array)))] + [(0, 0)] * (array.ndim - 1))

        ratios = None if self.ratios is None else resized(self.ratios, terms - 1)
        return SkyFit(resized(self.images, terms), self.memory, ratios)


class Solver(Protocol):
    """Improves the sky on one grid by means of its PSF. It knows nothing of visibilities, gains or cycles.

    Residuals are (term + 1, y, x) in Jy/beam: term 0 under natural weights, then each term under flat ones.
    `noise` is their rms under the two weightings, (2,).
    """

    @property
    def cycle_passes(self) -> int:
        """How many make a major cycle."""

    @property
    def reaches_noise(self) -> bool:
        """Whether it can fit a sky down to the noise. If not, its own errors would pass for the data's."""

    @property
    def psf_is_exact(self) -> bool:
        """Whether so many passes can run without an exact residual."""

    def step(
        self, fit: SkyFit, residual: np.ndarray, noise: np.ndarray, passes: int
    ) -> tuple[SkyFit, np.ndarray]:
        """A better sky, and the residuals that the PSF predicts for it."""

    def is_at_rest(self, fit: SkyFit, noise: float) -> bool:
        """Whether the last pass moved no flux that stands out, against the natural `noise` or its source."""

    def polished(self, fit: SkyFit, residual: np.ndarray, noise: np.ndarray) -> SkyFit:
        """With last touches, for a sky that has reached the noise."""


class SolverMaker(Protocol):
    def __call__(
        self,
        hessian: Hessian,
        grid: ImageGrid,
        mask: np.ndarray,
        peak: float,
        signed: bool,
        threads: int | None,
    ) -> Solver:
        """`peak` is the dirty image's in Jy/beam, and `signed` allows negative emission."""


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
