"""One state of the loop: a model of the sky and the telescope, and how well it explains the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kinems.calibration.gain_sums import Cells
from kinems.calibration.jones import Jones, by_hand
from kinems.calibration.reweighting import Reweighting
from kinems.calibration.self_calibration import GainFit, SelfCalibration, Step
from kinems.imaging.residuals import Residuals
from kinems.measurement.equation import Measurement
from kinems.runtime.checkpoints import Arrays
from kinems.sky.box import Box
from kinems.sky.grid import ImageGrid
from kinems.sky.model import Basis, SkyModel
from kinems.sky.spectrum import Passband
from kinems.solvers.interface import SkyFit
from kinems.validation.held_out import DECISIVE, PredictionTest
from kinems.validation.verdict import Verdict

ABOUT_AS_WELL = 1.2  # the ratio of two held-out images' rms
_NUMBERS = ("calibrates", "signed", "cautious", "weighs_baselines", "depth", "errors", "cycles")


@dataclass(frozen=True)
class Model:
    """All that is fitted, and the settings under which the fit goes on."""

    grids: tuple[ImageGrid, ...]  # the field's, and then those of sources outside it
    skies: tuple[SkyFit, ...]  # one on each grid
    gains: GainFit | None = None
    reweighting: Reweighting | None = None
    box: Box | None = None  # outside which the field's sky is empty
    hands: tuple[GainFit, ...] = ()  # each one's own gains, which then stand for the shared ones
    calibrates: bool = False  # the gains are solved in each cycle
    signed: bool = False  # emission may be negative
    cautious: bool = False  # the sky is fitted no deeper than it predicts
    weighs_baselines: bool = False
    depth: float = np.inf  # the noise that the solver was last given, over what the weights state
    errors: float = 0.0  # the least that it may be given: the level of errors that nothing predicts
    cycles: int = 0  # since the settings last changed

    def __str__(self) -> str:
        steps = [f"{step.kind} in {len(step.starts)}" for step in self.gains.steps] if self.gains else []
        settings = [name.replace("_", " ") for name in _NUMBERS if getattr(self, name) is True]
        flux = self.skies[0].images[0].sum()
        return ", ".join(
            [
                f"{flux:.4g} Jy, {self.terms} terms, {len(self.grids)} grids, noise {self.depth:.3g}",
                *([f"box {self.box.columns} × {self.box.rows}"] if self.box else []),
                *settings,
                *steps[-1:],
            ]
        )

    @property
    def terms(self) -> int:
        return len(self.skies[0].images)

    @property
    def measurement(self) -> Measurement:
        if self.hands:
            return Measurement(jones=by_hand([one.jones for one in self.hands]), reweighting=self.reweighting)
        jones = self.gains.jones if self.gains and not self.gains.is_unity else None
        return Measurement(jones=jones, reweighting=self.reweighting)

    @property
    def gain_table(self) -> Jones | None:
        if self.hands:
            return by_hand([one.solved for one in self.hands])
        return self.gains.solved if self.gains else None

    def sky_models(self, passband: Passband, reference: float) -> list[SkyModel]:
        """One for each grid, with spectra about the `reference` frequency in Hz."""
        matrix, basis = (
            np.float32(passband.to_powers(self.terms, reference)),
            Basis(reference_frequency=reference),
        )
        return [
            SkyModel(grid, np.tensordot(matrix, sky.images, 1)[:, None, None], basis)
            for grid, sky in zip(self.grids, self.skies, strict=True)
        ]

    def with_terms(self, terms: int) -> "Model":
        return replace(self, skies=tuple(sky.with_terms(terms) for sky in self.skies))

    def with_grids(self, more: Sequence[ImageGrid]) -> "Model":
        """With an empty sky on each of these too."""
        skies = (SkyFit.empty(grid, self.terms) for grid in more)
        return replace(self, grids=(*self.grids, *more), skies=(*self.skies, *skies))

    def stored(self) -> Arrays:
        """For a checkpoint. The hands' own gains are left out, and solved again."""
        arrays = {name: np.array(getattr(self, name)) for name in _NUMBERS}
        arrays["grids"] = np.array([(*grid.shape, *grid.offset) for grid in self.grids])
        for number, sky in enumerate(self.skies):
            arrays |= {f"{number} {name}": array for name, array in vars(sky).items() if array is not None}
        if self.box:
            arrays["box"] = np.array(self.box)
        if self.reweighting:
            arrays |= vars(self.reweighting)
        if self.gains:
            arrays |= {"gains": np.ascontiguousarray(self.gains.gains).view(float), "seen": self.gains.seen}
            for number, step in enumerate(self.gains.steps):
                arrays[f"step {number:03d} {step.kind}"] = np.array([step.by_band, *step.starts])
        return arrays

    @classmethod
    def restored(cls, arrays: Arrays, first: "Model", cells: Cells | None) -> "Model":
        """Without `cells` no gains were solved, and those of the `first` model stand."""
        grids = tuple(
            replace(first.grids[0].with_shape(int(rows), int(columns)), offset=(east, north))
            for rows, columns, east, north in arrays["grids"].tolist()
        )
        skies = tuple(
            SkyFit(arrays[f"{number} images"], arrays.get(f"{number} memory"), arrays.get(f"{number} ratios"))
            for number in range(len(grids))
        )
        steps = tuple(
            Step(name.split()[-1], tuple(arrays[name][1:].tolist()), bool(arrays[name][0]))
            for name in sorted(arrays)
            if name.startswith("step")
        )
        return cls(
            grids,
            skies,
            GainFit(cells, arrays["gains"].view(complex), arrays["seen"], steps)
            if cells and "gains" in arrays
            else first.gains,
            Reweighting(arrays["factors"], arrays["limits"], arrays["ring_limits"])
            if "ring_limits" in arrays
            else None,
            Box(*arrays["box"].tolist()) if "box" in arrays else None,
            **{name: arrays[name].item() for name in _NUMBERS},
        )


@dataclass(frozen=True)
class Iterate:
    model: Model
    held_out: np.ndarray  # (station, station)
    residuals: Residuals
    verdict: Verdict

    @property
    def images(self) -> list[np.ndarray]:
        """The fitted baselines' residuals on each grid in Jy/beam, laid out as in `Residuals`."""
        return self.residuals.in_janskys(self.held_out)

    @property
    def chi2(self) -> np.ndarray:
        """On each baseline, without its own factor, so that any two iterates can be compared."""
        return self.residuals.tally.chi2 / (self.model.reweighting.factors if self.model.reweighting else 1)

    @property
    def test(self) -> PredictionTest:
        """On the held-out baselines or, if there are none, on all."""
        score, samples = self.verdict.held_out, self.residuals.tally.samples
        coherence = max(1, score.image_rms**2 / score.chi2) if score.chi2 else 1
        return PredictionTest(np.triu(samples * self.held_out if self.held_out.any() else samples), coherence)

    def predicts_better(self, other: "Iterate") -> bool:
        """Of two that predict about as well, one that has not fitted errors is the better."""
        if self.verdict.is_overfitted != other.verdict.is_overfitted:
            honest, overfitted = (other, self) if self.verdict.is_overfitted else (self, other)
            if honest.verdict.held_out.image_rms < ABOUT_AS_WELL * overfitted.verdict.held_out.image_rms:
                return honest is self
        if abs(gain := self.test.gain(other.chi2, self.chi2)) > DECISIVE:
            return gain > 0
        return self.verdict.held_out.image_rms < other.verdict.held_out.image_rms


def self_calibration(model: Model, residuals: Residuals, cells: Cells) -> SelfCalibration | None:
    """The gain solver, against a model whose residuals these are; None if the model is empty."""
    if residuals.gain_sums is None:
        return None
    gains, tally = model.gains or GainFit.unity(cells), residuals.tally
    return SelfCalibration(gains, *residuals.gain_sums.dense(cells, gains.gains), tally.chi2, tally.samples)
