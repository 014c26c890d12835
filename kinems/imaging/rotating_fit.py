"""Fitting a still's Q and U again with a model that rotates, where Faraday rotation shows in its sub-bands.

Each major cycle images the exact residual in every sub-band, and improves a `RotatingSky` on each grid. The
first few also measure the rotation anew, since a bright source's sidelobes hide its neighbours' at first.
"""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.fft import set_workers

from kinems.data.sub_bands import frequency_ranges
from kinems.imaging.rotation import Band
from kinems.measurement.convolution import PsfConvolution
from kinems.measurement.sub_band_images import SubBandImages, linear_rms
from kinems.measurement.weighting import Weighting
from kinems.runtime.resources import thread_count
from kinems.sky.faraday import with_rotating
from kinems.sky.model import Basis, SkyModel
from kinems.sky.spectrum import Passband
from kinems.solvers.interface import Job, Reconstruction, Rotated
from kinems.solvers.rotating_sky import RotatingSky
from kinems.validation.verdict import AT_NOISE, Score

log = logging.getLogger(__name__)

MATERIAL_TURN = 0.5  # radians of Q + iU across the band, which cost its mean 1% of the polarised intensity
MUCH_BETTER = 0.8  # the share of the plain model's residual under which a smaller turn matters too
MEASURING_CYCLES, MOST_CYCLES = 4, 14
USUAL_TERMS = 4  # of the polarised fraction across the band; up to PSFS if these leave a residual
PROGRESS, PEAK_PROGRESS = 0.97, 0.85  # a cycle must take the residual's rms or peak to this share
NOISE_PEAK = 6.0  # sigmas that noise alone seldom reaches
PSFS = 8  # parts of the band, between major cycles
UNCARRIED, CARRYING = 5.0, 10.0  # sigmas of residual that add to the template, and the factor on them


def rotating_fit(weighting: Weighting, job: Job, plane: float | None, done: Reconstruction) -> Rotated | None:
    """None if the model that is `done` will do. `plane` is as in `Band.of`."""
    assert done.model is not None
    if not (band := Band.of(done, replace(weighting, uv_taper=None), plane)):
        return None
    models = done.model, *done.outside
    if not (plain := band.imager.images(models)):
        return None
    turn = max(band.rotation(plain, one, grid).largest_turn(plain.squared) for grid, one in enumerate(models))
    level = _Misfit.of(plain).rms
    at_noise = AT_NOISE * done.noise_scale
    if not turn or (turn < MATERIAL_TURN and level < at_noise):
        return None
    del plain
    with set_workers(thread_count(done.observation.visibilities.resources.threads)):
        found = _Fit(band, done, job).run()
    needed = max(level, at_noise) if turn > MATERIAL_TURN else MUCH_BETTER * level
    log.debug(f"Q + iU turns by {turn:.3g} rad, and leaves {level:.3g}σ; a rotating model {found.scores[0]}")
    return found if found.scores[0].image_rms < needed else None


@dataclass(frozen=True)
class _Fit:
    band: Band
    done: Reconstruction
    job: Job

    def run(self) -> Rotated:
        passband, most_terms = self.done.observation.census.passband, len(self._psfs[0])
        terms = min(USUAL_TERMS, most_terms)
        skies = [RotatingSky.unpolarised(self._template(model), passband, terms) for model in self._models]
        left = self._residuals([replace(sky.model, rotation=None) for sky in skies])
        empty = now = _Misfit.of(left)
        best, scale = (skies, now), self.band.noise_scale
        for cycle in range(MOST_CYCLES):
            self.job.progress("Fitting Faraday rotation", cycle / MOST_CYCLES, None)
            skies = [self._improved(sky, left, grid, cycle) for grid, sky in enumerate(skies)]
            left = self._residuals([sky.model for sky in skies], outliers=cycle >= MEASURING_CYCLES - 1)
            before, now = now, _Misfit.of(left, skies[0].measure)
            log.debug(f"Rotating model, cycle {cycle + 1}: {now.scores[0]}, peak {now.peak:.3g}")
            best = (skies, now) if now.rms < max(best[1].rms, scale) else best
            is_noise = now.rms < AT_NOISE * scale and now.peak < NOISE_PEAK * scale
            has_stalled = now.rms > PROGRESS * before.rms and now.peak > PEAK_PROGRESS * before.peak
            has_stalled = has_stalled and cycle >= MEASURING_CYCLES
            if (cycle and is_noise) or (has_stalled and terms == most_terms):
                break
            if has_stalled:  # a beam may hold several rotation measures
                terms, skies = most_terms, [sky.with_terms(most_terms) for sky in skies]
        model, *outside = map(with_rotating, self._models, (sky.model for sky in best[0]))
        return Rotated(model, tuple(outside), best[1].scores, empty.scores)

    @property
    def _models(self) -> tuple[SkyModel, ...]:
        assert self.done.model is not None
        return self.done.model, *self.done.outside

    @cached_property
    def _psfs(self) -> list[dict[float, PsfConvolution]]:
        """For each grid."""
        ranges = frequency_ranges(self.band.imager.sub_bands.frequency, PSFS)
        return [self.band.imager.convolutions(model.grid, ranges) for model in self._models]

    def _template(self, model: SkyModel) -> SkyModel:
        """Its Stokes I, without the terms that only Q, U or V have."""
        intensity = model.images[:, :, :1]
        terms = 1 + np.flatnonzero(intensity.any(axis=(1, 2, 3, 4))).max(initial=0)
        basis = Basis(reference_frequency=model.basis.reference_frequency)
        return SkyModel(model.grid, intensity[:terms].astype(np.float32), basis).about(
            self.band.imager.reference
        )

    def _residuals(self, models: list[SkyModel], outliers: bool = False) -> SubBandImages:
        left = self.band.imager.images(models, outliers)
        assert left
        return left

    def _improved(self, before: RotatingSky, left: SubBandImages, grid: int, cycle: int) -> RotatingSky:
        sky, cell, beam = before, before.template.grid.cell, self.band.beam
        if cycle < MEASURING_CYCLES:
            sky = replace(sky, measure=self.band.rotation(left, sky.model, grid).filled(beam.major / cell))
        residuals = list(left.derotated(left.images[grid], sky.measure))
        mean = left.mean(residuals)
        noise = max(self.band.noise_scale * left.band_noise, linear_rms(mean))
        if 0 < cycle < MEASURING_CYCLES:
            uncarried = abs(mean) * (abs(mean) > UNCARRIED * noise)
            if self.job.mask and not grid:
                uncarried *= self.job.mask(self.done.grid)
            images = sky.template.images.copy()
            images[0, 0, 0] += CARRYING * uncarried / (beam.area / cell**2)
            sky = replace(sky, template=replace(sky.template, images=images))
        return sky.improved(before, Passband(left.frequency, left.shares), residuals, self._psfs[grid], noise)


class _Misfit(NamedTuple):
    """The residual over the noise that the weights imply, in the sub-bands or their mean if that is worse."""

    rms: float
    peak: float
    chi2: np.ndarray  # of Q and of U

    @classmethod
    def of(cls, left: SubBandImages, measure: np.ndarray | None = None) -> "_Misfit":
        mean = left.mean(left.images[0] if measure is None else left.derotated(left.images[0], measure))
        images, noise = [mean, *left.images[0]], np.array([left.band_noise, *left.noise])
        powers = np.array([np.mean(abs(one) ** 2, dtype=float) / 2 for one in images]) / noise**2
        peaks = np.array([abs(one).max() for one in images]) / noise
        return cls(max(powers[0], powers[1:].mean()) ** 0.5, peaks.max(), left.chi2)

    @property
    def scores(self) -> tuple[Score, Score]:
        q, u = (Score(chi2, chi2, float(self.rms)) for chi2 in self.chi2.tolist())
        return q, u
