"""What the loop found, in words for the log and in figures for the summary."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinems.calibration.reweighting import OUTLIER
from kinems.calibration.self_calibration import COHERENT
from kinems.data.observation import Observation
from kinems.data.timeline import iso_date
from kinems.errors import Failure
from kinems.imaging.loop import Solution
from kinems.options import ImageOptions
from kinems.sky.model import SkyModel
from kinems.units import ARCSEC, DEGREE

log = logging.getLogger(__name__)

MOST_NAMED = 12


@dataclass(frozen=True)
class Findings:
    observation: Observation
    options: ImageOptions
    solutions: dict[tuple[int, int], Solution]  # by frame and Stokes parameter
    outside: tuple[SkyModel, ...]

    @property
    def _first(self) -> Solution:
        return next(iter(self.solutions.values()))

    def failure(self) -> Failure | None:
        frames, names = self.observation.frames, self.observation.visibilities.stokes
        if self._positions_are_lost and self.options.gains == "auto" and not self.options.start:
            return Failure(
                "The stations' phases are uncalibrated, so the sources' places in this image are arbitrary",
                "Calibrate it; or accept that with --gains fit, or give a --start that has the true places",
            )
        for (frame, stokes), solution in self.solutions.items():
            if failure := solution.validated.failure(solution.empty, solution.partial):
                when = f" at {iso_date(frames.middle[frame])}" * (len(frames) > 1)
                cause = f"The model does not explain Stokes {names[stokes]}{when}: {failure.cause}"
                return Failure(cause, _advice(solution) or failure.mend)
        return None

    def figures(self) -> dict[str, Any]:
        first, names, final = self._first, self.observation.visibilities.stokes, dict[str, list[float]]()
        for (_, stokes), solution in self.solutions.items():
            chi2 = solution.final.fitted.chi2 / solution.final.noise_scale**2
            final.setdefault(f"vis_{names[stokes]}" if stokes else "vis", []).append(chi2)
        means, scale = (
            {name: float(np.mean(values)) for name, values in final.items()},
            first.final.noise_scale,
        )
        return {
            "chi2": means,
            "chi2_thermal": means,
            "chi2_by_frame": final.get("vis", []),
            "chi2_history": [one / scale**2 for one in first.history],
            "noise_scale": scale,
            "noise_measured": scale == first.final.noise.scale,
            "validation": {"held_out_baselines": first.held_out} | first.validated.describe(first.empty),
            "limited_by": self._limit(),
            "passes": max(solution.passes for solution in self.solutions.values()),
            "major_cycles": max(len(solution.history) - 1 for solution in self.solutions.values()),
            "self_calibration": self._gains(),
            "down_weighted": self._down_weighted(),
            "outside_sources": self._outside_sources(),
            "notes": [*self._notes(), *self._warnings()],
        }

    def log(self) -> None:
        """A cube's planes are many, so they speak only of trouble."""
        for note in self._notes():
            log.log(logging.INFO if not self.options.is_cube else logging.DEBUG, note)
        for warning in self._warnings():
            log.warning(warning)

    def _notes(self) -> Iterator[str]:
        first = self._first
        if first.model.terms > 1 and self.options.nterms == "auto":
            yield f"The spectrum has {first.model.terms} terms, since a flat one predicts the data worse"
        if gains := self._gains():
            sizes = {"phase": f"{gains['phase_rms_deg']:.2g}°", "amplitude": f"{gains['amplitude_rms']:.2%}"}
            solved = " and ".join(
                f"{kind}s every {seconds:.0f} s ({size} rms)"
                for kind, size in sizes.items()
                if (seconds := gains[f"{kind}_interval_s"]) is not None
            )
            yield f"Self-calibration improves prediction, with {solved}" + ", for each hand" * bool(
                first.model.hands
            )
        if words := _in_words(self._down_weighted()):
            yield f"Down-weighted for fitting far worse than the rest: {words}"
        for source in self._outside_sources():
            place = f"{source['east_arcsec']:.4g}″ east and {source['north_arcsec']:.4g}″ north"
            yield f"Subtracted {source['flux']:.3g} Jy outside the field, at {place}"
        if first.held_out:
            fitted, held_out, _ = first.validated.describe(first.empty).values()
            yield f"χ² was {held_out:.3g} on {first.held_out} held-out baselines, {fitted:.3g} on the rest"

    def _warnings(self) -> Iterator[str]:
        """Of an image that does not fail."""
        if self.failure():
            return
        if self._positions_are_lost:
            yield "The stations' phases were uncalibrated, so the data do not fix the sources' places"
        if limit := self._limit():
            yield f"The image does not reach the thermal noise: {limit}"

    @property
    def _positions_are_lost(self) -> bool:
        gains = self._first.model.gains
        return bool(gains and gains.steps and gains.coherence < COHERENT)

    def _limit(self) -> str | None:
        """Why the worst plane is not at the noise; None if all are."""
        worst = max(self.solutions.values(), key=lambda one: one.final.fitted.image_rms / one.final.thermal)
        if worst.final.at_noise:
            return None
        if worst.partial:
            return "--passes, --nsigma or --threshold stopped it"
        if worst.at_precision:
            return "its dynamic range is at kinems's limit, and false features may reach 10⁻⁵ of the peak"
        if worst.forbidden:
            return f"{' and '.join(worst.forbidden)}. {_advice(worst)}"
        if worst.final.noise_scale != worst.final.noise.scale:
            return (
                "either the weights understate the noise, which these data cannot measure, or errors remain"
            )
        return "errors or emission remain that nothing here predicts, and they are left in the residual"

    def _gains(self) -> dict[str, float | None] | None:
        gains = self._first.model.gains
        if not (gains and gains.steps):
            return None
        fits = self._first.model.hands or (gains,)
        gains, solved = fits[0], np.concatenate([one.gains[one.working] for one in fits])
        return {
            "phase_interval_s": gains.shortest("phase"),
            "amplitude_interval_s": gains.shortest("amplitude"),
            "phase_rms_deg": float(np.sqrt(np.mean(np.angle(solved) ** 2)) / DEGREE),
            "amplitude_rms": float(abs(solved).std()),
        }

    def _down_weighted(self) -> dict[str, Any]:
        """A station is named if most of its baselines would be, and outliers count if chance gives fewer."""
        model, tally, names = self._first.model, self._first.tally, self.observation.visibilities.stations
        present, outliers = tally.samples > 0, int(tally.outliers.sum() / 2)
        noisy = present & (model.reweighting.factors < 1 if model.reweighting else False)
        stations = noisy.sum(axis=1) > present.sum(axis=1) / 2
        dead = (
            (model.gains.seen & ~model.gains.working).any(axis=(0, 1))
            if model.gains
            else np.zeros_like(stations)
        )
        pairs = np.argwhere(np.triu(noisy & ~(stations | dead) & ~(stations | dead)[:, None]))
        return {
            "dead_stations": [names[number] for number in np.flatnonzero(dead)],
            "noisy_stations": [names[number] for number in np.flatnonzero(stations & ~dead)],
            "baselines": [f"{names[first]}&{names[second]}" for first, second in pairs],
            "samples": outliers if outliers > 5 * (1 + tally.samples.sum() / 2 * np.exp(-OUTLIER)) else 0,
        }

    def _outside_sources(self) -> list[dict[str, float]]:
        """Each at the middle of its grid, with its apparent flux in Jy, averaged over any frames."""
        return [
            {
                "east_arcsec": one.grid.offset[0] / ARCSEC,
                "north_arcsec": one.grid.offset[1] / ARCSEC,
                "ra_deg": one.grid.centre.offset(*one.grid.offset).ra / DEGREE,
                "dec_deg": one.grid.centre.offset(*one.grid.offset).dec / DEGREE,
                "flux": float(one.images[0, :, 0].sum(axis=(1, 2)).mean()),
            }
            for one in self.outside
        ]


def _in_words(down_weighted: dict[str, Any]) -> str:
    """The summary's entry of that name, in words; empty if nothing was down-weighted."""
    parts = [
        f"{kind.replace('_', ' ')} {', '.join(names[:MOST_NAMED])}"
        + f" and {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED)
        for kind in ("dead_stations", "noisy_stations", "baselines")
        if (names := down_weighted[kind])
    ]
    return "; ".join(
        parts + [f"{down_weighted['samples']:,} outlying samples"] * bool(down_weighted["samples"])
    )


def _advice(solution: Solution) -> str:
    """The options that would let the loop mend what it saw."""
    return f"Use {' and '.join(solution.forbidden.values())}" if solution.forbidden else ""
