"""Plausible skies about a model, whose spread is the error of any measurement on it.

They come from a Gaussian posterior, linearised about the model and its gains. Its mean lies off the model
wherever the residual still holds signal. The model's squared error is the posterior's variance plus the
square of that offset, so each draw also holds a random multiple of it.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinems.imaging.draws.blobs import Blobs
from kinems.imaging.draws.by_psf import PsfData
from kinems.imaging.draws.by_samples import Rows, SampledData, registered, rows_by_plane
from kinems.imaging.draws.gain_modes import amplitude_scatter, position_errors, scale_error
from kinems.imaging.draws.prior import brightness_of, prior_rms
from kinems.sky.cube import Beam
from kinems.sky.model import SkyModel
from kinems.solvers.interface import Progress, Reconstruction, no_progress

NEGLIGIBLE = 0.01  # a spectral term that makes less of the flux is not varied


@dataclass(frozen=True)
class Drawer:
    done: Reconstruction
    beam: Beam
    frequency: float  # Hz, at which the skies are drawn
    count: int
    rng: np.random.Generator
    averaged: bool  # the fit's samples are few and calibrated, as kine's are
    gain_error: float | None = None  # the rms of ln |g| that the fit assumed, if it assumed one

    def skies(self, progress: Progress = no_progress) -> np.ndarray:
        """(frame, stokes, draw, y, x) in Jy/pixel; NaN for a plane without data."""
        model = self._model.at(self.frequency)
        skies = np.full((*model.shape[:2], self.count, *model.shape[2:]), np.nan, np.float32)
        for frame, images in enumerate(model):
            scales, shifts = self._scales(), self._shifts()
            for stokes, image in enumerate(images):
                progress("Drawing skies", (frame + stokes / len(images)) / len(model), None)
                if data := self._data(frame, stokes):
                    sky = skies[frame, stokes]
                    sky[...] = self._departures(data, frame, stokes)
                    if self.averaged and self.done.gains and not stokes:
                        sky[...] = registered(sky, image)
                    sky += scales[:, None, None] * image
                    if shifts.any():
                        sky -= np.tensordot(shifts, np.gradient(image), 1)
        return skies

    @property
    def _model(self) -> SkyModel:
        assert self.done.model is not None
        return self.done.model

    def _data(self, frame: int, stokes: int) -> PsfData | SampledData | None:
        if not self.averaged:
            return PsfData.of(self.done, frame, stokes, self._terms)
        if (rows := self._rows.get((frame, stokes))) is None:
            return None
        has_gains = self.done.gains and not stokes  # the other Stokes parameters take the gains of I
        return SampledData.of(rows, self.done.grid, (self.gain_error or 0.0) if has_gains else None)

    def _departures(self, data: PsfData | SampledData, frame: int, stokes: int) -> np.ndarray:
        """From the model, (draw, y, x).

        Only a band's low end sees the widest emission, so an error in its flux can hide in the slope. The
        offset is therefore fitted with the slope, even where that is too small a part of the sky to vary.
        """
        grid, passband = self.done.grid, self.done.observation.census.passband
        images = self._spectrum(frame, self._terms)
        blobs, area = Blobs(grid.shape), self.beam.area / grid.cell**2
        widths = [1.0, *passband.leeway(self._terms).tolist()]  # a flat spectrum is uncertain too
        band_mean, *higher = (brightness_of(image, images[0, 0]) for image in images[:, stokes])
        rms = [
            prior_rms(blobs, np.maximum(own, width * band_mean), width * data.noise, area)
            for own, width in zip([band_mean, *higher], widths, strict=True)
        ]
        shares, varied = self._shares(self._terms), self._varied_terms
        departures, offset = data.posterior(
            blobs, np.array(rms[:varied]), shares[:varied], self.count, self.rng
        )
        if varied < self._terms:
            offset = data.posterior(blobs, np.array(rms), shares, 0, self.rng)[1]
        return departures + self._normal()[:, None, None] * offset

    def _spectrum(self, frame: int, terms: int) -> np.ndarray:
        """The model's y_k, (term, stokes, y, x)."""
        model = replace(self._model, images=self._model.images[:, frame, None])
        return model.over(self.done.observation.census.passband, terms)[:, 0]

    def _shares(self, terms: int) -> np.ndarray:
        """Of each y_k in the sky that is drawn."""
        return self.done.observation.census.passband.at(np.array([self.frequency]), terms)[:, 0]

    @property
    def _model_terms(self) -> int:
        return min(self._model.terms, self.done.observation.census.passband.most_terms)

    @property
    def _terms(self) -> int:
        """How many spectral terms the offset has."""
        return min(max(self._varied_terms, 2), self._model_terms)

    @cached_property
    def _varied_terms(self) -> int:
        """How many spectral terms are drawn, all together. On the PSF, each costs as much as the first."""
        if (terms := self._model_terms) == 1:
            return 1
        frames = range(self._model.images.shape[1])
        flux = np.nansum([abs(self._spectrum(frame, terms)).sum(axis=(2, 3)) for frame in frames], axis=0)
        matters = (abs(self._shares(terms))[:, None] * flux > NEGLIGIBLE * flux[0]).any(axis=1)
        return int(np.flatnonzero(matters).max(initial=0)) + 1

    def _scales(self) -> np.ndarray:
        """Each draw's factor on the whole sky."""
        if not (gains := self.done.gains):
            return np.ones(self.count)
        scatter = amplitude_scatter(gains) if self.gain_error is None else self.gain_error
        return 1 + scale_error(scatter, len(self.done.observation.census.stations)) * self._normal()

    def _shifts(self) -> np.ndarray:
        """Each draw's shift of the whole sky, (draw, 2) in pixels along y and x."""
        done = self.done
        is_relative = len(done.observation.frames) > 1 or np.any(done.fit.get("alignment_mas", 0))
        if not done.gains or is_relative:
            return np.zeros((self.count, 2))
        errors = position_errors(done.gains, done.observation)
        east, north = errors.T @ self.rng.standard_normal((len(errors), self.count)) / done.grid.cell
        return np.column_stack([north, -east])

    def _normal(self) -> np.ndarray:
        """A Gaussian number for each draw. Their sample variance is exactly 1, so few draws give it too."""
        values = self.rng.standard_normal(self.count)
        return ((values - values.mean()) / values.std(ddof=1)).astype(np.float32)

    @cached_property
    def _rows(self) -> dict[tuple[int, int], Rows]:
        return rows_by_plane(self.done, self._terms)
