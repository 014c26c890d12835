"""What the loop tries when a model predicts worse than the noise allows.

Each remedy looks for its own sign in the residuals, and gives the changed model or None. The loop keeps the
outcome only if it predicts the held-out baselines better.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from kinems.calibration.reweighting import Reweighting
from kinems.calibration.self_calibration import COHERENT
from kinems.data.noise import robust_rms
from kinems.imaging.boxes import grown, has_sky_outside
from kinems.imaging.cycles import Cycles
from kinems.imaging.iterate import Iterate, Model
from kinems.imaging.outside_sources import sources_outside
from kinems.measurement.weighting import FLAT, NATURAL
from kinems.sky.grid import middle_of
from kinems.solvers.diffuse import diffuse_emission
from kinems.solvers.interface import SkyFit
from kinems.validation.verdict import AT_NOISE

SIGNIFICANT = 6.0  # sigmas; noise alone seldom peaks so high anywhere in an image
BEYOND_CHANCE = 4.5  # sigmas; nor so high on the emission alone
MARGIN = 1.3  # on the errors that a sky was seen to take up
WORTHWHILE = 0.1  # the share of the excess χ² that must be at stake to solve for each hand
HARMLESS_GAINS = 0.02  # rms; at the noise, smaller errors change no flux by more than calibration does


@dataclass
class Remedies:
    cycles: Cycles
    start: Model  # to begin again from
    signal: float  # the reduced χ² of no model at all
    likely_terms: int  # that an ordinary spectrum would need at this signal-to-noise ratio
    most_terms: int | None  # that there is memory for; None if the user fixed their number
    may_calibrate: bool
    may_edit: bool  # by modelling sources outside the field, and by weighing baselines
    forbidden: dict[str, str] = field(default_factory=dict)  # what would have helped, and how to allow it
    _tried_hands: bool = False
    _diffuse_chi2: np.ndarray | None = None  # on each baseline, when diffuse emission was last added
    _searched_at: float = 0.0  # the residual in which no source was found outside the field

    def next(self, now: Iterate, stalled: bool) -> Model | None:
        """Remedies with a clear sign are tried at once, and the others when the fit has `stalled`."""
        # What is left of diffuse emission would pass for negative emission, gain errors or bad baselines.
        model = (self._wider_box(now) or self._diffuse_emission(now)) if stalled else None
        model = model or self._negative_emission(now, stalled) or self._spectrum(now)
        if not self.cycles.solvers(now)[0].reaches_noise:
            model = model or (self._outside_sources(now) if stalled else None)
        elif stalled and not now.verdict.at_noise:
            # Gains could move a bright source from outside the field into it, so such sources come first.
            model = model or self._outside_sources(now) or self._gains(now, stalled)
            model = model or self._hands(now) or self._caution(now) or self._baseline_weights(now)
        else:
            if stalled and robust_rms(now.images[0][NATURAL]) > AT_NOISE * self.cycles.thermal_rms(now):
                model = model or self._outside_sources(now)  # which only the short baselines may show
            model = model or self._gains(now, stalled)
        return model and replace(model, cycles=0)

    def _afresh(self, now: Iterate, model: Model) -> Model:
        """With the first sky again, since this one has taken up errors that are about to be explained."""
        outside = (SkyFit.empty(grid, model.terms) for grid in model.grids[1:])
        skies = self.start.skies[0].with_terms(model.terms), *outside
        return replace(
            model, skies=skies, depth=now.verdict.held_out.image_rms, reweighting=self.start.reweighting
        )

    def _wider_box(self, now: Iterate) -> Model | None:
        if not (box := now.model.box):
            return None
        wider = grown(box, self.cycles, now, now.model.skies[0].images[0], now.images[0])
        if not now.verdict.at_noise and wider == box and has_sky_outside(box, now):
            wider = None
        return None if wider == box else self._afresh(now, replace(now.model, box=wider))

    def _diffuse_emission(self, now: Iterate) -> Model | None:
        """It must explain most of what is not noise, and predict better than it did before."""
        model, cycles, verdict = now.model, self.cycles, now.verdict
        if model.signed or not now.held_out.any():
            return None
        residual, psf = now.images[0][NATURAL], cycles.hessian(now).psf(NATURAL)
        if not (found := diffuse_emission(residual, psf, cycles.thermal_rms(now), cycles.mask, SIGNIFICANT)):
            return None
        (emission, gain), (sky, *outside) = found, model.skies
        values = now.residuals.tally.samples[~now.held_out].sum()  # each baseline twice, for its two parts
        if not verdict.at_noise and gain < values * (verdict.fitted.chi2 / verdict.noise_scale**2 - 1) / 2:
            return None
        images = np.concatenate([sky.images[:1] + emission, sky.images[1:]])
        model = replace(model, skies=(replace(sky, images=images), *outside))
        chi2 = cycles.judged(model, now.held_out).chi2
        if not all(now.test.improves(one, chi2) for one in (now.chi2, self._diffuse_chi2) if one is not None):
            return None
        if model.box:  # the emission may reach beyond it
            return self._afresh(now, replace(now.model, box=None))
        self._diffuse_chi2 = chi2
        return model

    def _negative_emission(self, now: Iterate, stalled: bool) -> Model | None:
        """A point between pixels rings negative too, but beside more that is positive."""
        if now.model.signed:
            return None
        residual = now.images[0][FLAT]
        unpredicted = max(1, now.verdict.held_out.image_rms / (now.verdict.fitted.image_rms or 1))
        limit = SIGNIFICANT * robust_rms(residual[::2, ::2]) * unpredicted
        flux = 9 * ndimage.uniform_filter(now.model.skies[0].images[0], 3)
        found = stalled and not now.verdict.at_noise and -residual.min() > max(residual.max(), limit)
        if not found and -flux.min() > limit:
            flux = 2 * np.pi * 1.5**2 * ndimage.gaussian_filter(now.model.skies[0].images[0], 1.5)
            found = (-flux > np.maximum(3 * ndimage.maximum_filter(flux, 13), limit)).any()
        return replace(now.model, signed=True) if found else None

    def _spectrum(self, now: Iterate) -> Model | None:
        """The sign is that the next term's residual resembles the emission, and more than the mean's does."""
        model, images = now.model, now.images[0]
        if len(images) == model.terms + 1:
            return None
        sky, noise = model.skies[0].images[0], robust_rms(images[-1][::2, ::2])
        size = np.sqrt(ndimage.uniform_filter(sky**2, 5).clip(min=0) * 25 + noise**2)
        mean, higher = (abs(25 * ndimage.uniform_filter(sky * images[n], 5) / size) for n in (FLAT, -1))
        if not higher.max() > max(mean.max(), SIGNIFICANT * noise):
            return None
        if now.verdict.at_noise and _best_match(sky, images[-1], higher) < BEYOND_CHANCE:
            return None
        if self.most_terms is None or model.terms >= self.most_terms:
            advice = "a larger --memory" if self.most_terms else "--nterms auto"
            self.forbidden["the sources' spectra change across the band"] = advice
            return None
        if model.terms > 1:
            return model.with_terms(model.terms + 1)
        return self._afresh(now, model.with_terms(min(max(2, self.likely_terms), self.most_terms)))

    def _gains(self, now: Iterate, stalled: bool) -> Model | None:
        """An unfinished sky looks a little like gain errors, so only large ones are taken up early."""
        verdict, test = now.verdict, now.test
        if now.model.calibrates or not now.held_out.any() or (verdict.at_noise and not stalled):
            return None
        found = self.cycles.searched_gains(now.model, now.residuals, now)
        if found is None or not found.steps:
            return None
        halves_chi2 = found.improvement * test.coherence > np.log(2) * 2 * test.samples.sum()
        if not stalled and not (halves_chi2 and found.coherence > COHERENT):
            return None
        if (
            verdict.at_noise
            and found.scatter < HARMLESS_GAINS
            and (now.model.gains or found.only_dead().is_unity)
        ):
            return None
        if not self.may_calibrate:
            self.forbidden["the stations' gains are in error"] = "--gains fit"
            return None
        model = replace(now.model, errors=0.0, signed=self.start.signed)
        if not model.gains and not found.only_dead().is_unity:
            # The sky is distorted by a dead station, and the other stations' gains by that sky.
            return self._afresh(now, replace(model, gains=found.only_dead()))
        if verdict.at_noise:
            return replace(now.model, gains=found, calibrates=True)
        return self._afresh(now, replace(model, gains=found, calibrates=True, cautious=True))

    def _hands(self, now: Iterate) -> Model | None:
        """Hands with different gains leave errors in Stokes I that no shared gain can take out."""
        if not now.model.calibrates or self._tried_hands:
            return None
        self._tried_hands = True
        if not (hands := self.cycles.hand_gains(now.model, now)):
            return None
        # With gains g ± d, Stokes I holds the sky times d_p · conj(d_q) besides.
        first, second = (one.gains[hands[0].working & hands[1].working] for one in hands)
        error = np.mean(abs(first - second) ** 2 / 4) if first.size else 0.0
        excess = now.verdict.fitted.chi2 - now.verdict.noise_scale**2
        if not error**2 * self.signal > WORTHWHILE * abs(excess):
            return None
        return self._afresh(now, replace(now.model, hands=hands, errors=0.0))

    def _caution(self, now: Iterate) -> Model | None:
        """Begin again, with the errors that the sky took up counted as noise."""
        model, errors = now.model, now.verdict.fitted_errors
        if not now.verdict.is_overfitted or errors < model.errors:
            return None
        return self._afresh(now, replace(model, cautious=True, errors=MARGIN * errors))

    def _outside_sources(self, now: Iterate) -> Model | None:
        model, level = now.model, now.verdict.fitted.image_rms
        if not self.may_edit or 0.5 < self._searched_at / level < 2:
            return None
        found = sources_outside((self.cycles.data, model.measurement, self.cycles.sky_models(model)))
        if not found:
            self._searched_at = level
            return None
        wider = model.with_grids(found)
        if model.grids[1:]:  # the brightest are out already, and the sky owes little to these
            return wider
        return self._afresh(now, replace(self.start, grids=wider.grids, skies=model.skies, box=model.box))

    def _baseline_weights(self, now: Iterate) -> Model | None:
        reweighting = Reweighting.of(now.residuals.tally, baselines=True)
        if now.model.weighs_baselines or not self.may_edit or (reweighting.factors == 1).all():
            return None
        return replace(now.model, reweighting=reweighting, weighs_baselines=True)


def _best_match(sky: np.ndarray, residual: np.ndarray, promise: np.ndarray) -> float:
    """How well the `residual` matches the `sky`, in sigmas, in the 5 × 5 squares of most `promise`.

    Noise is correlated over a beam, and so matches smooth emission far better than it does a point. Each
    square's sigma is therefore measured, by laying it on other parts of the residual.
    """
    places = np.unravel_index(np.argpartition(promise, -50, axis=None)[-50:], promise.shape)
    shapes, beneath = (sliding_window_view(np.pad(one, 2), (5, 5))[places] for one in (sky, residual))
    elsewhere = sliding_window_view(middle_of(residual, 128), (5, 5))[::3, ::3]
    sigmas = np.array(list(map(robust_rms, np.tensordot(shapes, elsewhere, ((1, 2), (2, 3))))))
    return float((abs((shapes * beneath).sum(axis=(1, 2))) / np.maximum(sigmas, 1e-30)).max())
