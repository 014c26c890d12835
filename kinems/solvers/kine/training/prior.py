"""What a fit prefers where the data do not decide."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from kinems.solvers.kine.model.architecture import Frames
from kinems.solvers.kine.training.curvature import curvature
from kinems.solvers.kine.training.jet_prior import lit_area, ridge_roughness

DYNAMIC_COST = 0.5  # added to the loss if all of the flux varies: a video is as static as the data allow
PIN_COST = 0.3
DIMMED = 3.0  # nats below the start at which emission counts as lost
ROUGHNESS_COST = 15.0  # χ² for each square fringe of rough emission
DARK = 3.6e-4  # of the flux in a square fringe; fainter emission is never rough
ROUGH = 11.0  # the curvature of log intensity, per square fringe, at which the cost levels off
FAR_CHI2, STRAYING_COST = 10.0, 10.0  # the cost is in units of ln χ²
BEAM = 0.5  # the sigma of a naturally weighted beam, in fringes
INDEX_STEP = 1.0  # the expected change of the spectral index over a fringe
INDEX_SPREAD = 3.0  # and its expected distance from the whole source's


class Prior(NamedTuple):
    """Every leaf starts with a frame axis. The frames of an epoch share one pull."""

    log_start: Any  # (frame, y, x), each frame summing to 1
    entropy: Any  # χ² a nat of divergence from the start
    steadiness: Any  # χ² a nat of divergence from the frames' mean, or None
    smoothness: Any  # a factor on the cost of roughness, or None
    haze: Any  # the sigmas at which flux beyond what the shortest baselines show must be detected
    threshold: Any  # the sigmas that the residual must reach to put flux where none is detected
    noise: Any  # of a naturally weighted image, in units of the flux and with the noise budget
    pixel_area: Any  # in square fringes
    free_flux: Any  # 1 if the flux is fitted and 0 if it is held
    free_spectrum: Any  # (frame, term − 1), the same for each coefficient of the whole source's spectrum
    spectral_pull: Any  # a factor on the cost of a spectrum that changes across the image
    pinned: Any  # 1 if gains leave the position free, so that the peak is held on `pin`
    pin: Any  # (frame, 2), a pixel (y, x)
    knots: Any  # (frame, y, x), positive on the start's peaks, in a video of a jet; otherwise None

    def penalty(self, frames: Frames, freedom: Array, roughening: Array, unseen: Array, band: Array) -> Array:
        """In units of the reduced χ² of data with this `freedom`. `roughening` scales `smoothness`.

        `band` holds ascending values of ln(ν/ν₀) that span the data, (frame, node).
        """
        # A pedestal is smooth and near the start. Only the lowest band has the baselines that forbid one.
        log_shape = frames.log_shape_at(band[:, 0])
        shape = jnp.exp(log_shape)
        chi2 = self.entropy @ _divergence(log_shape, self.log_start) + self.haze @ unseen
        if self.smoothness is not None:
            level = jnp.log(shape + DARK * self.pixel_area[:, None, None])
            roughness = _roughness if self.knots is None else ridge_roughness
            chi2 += (self.smoothness * roughening) @ jax.vmap(roughness)(level, self.pixel_area)
        if self.steadiness is not None and len(shape) > 1:
            chi2 += self.steadiness @ _divergence(log_shape, jnp.log(shape.mean(axis=0) + 1e-12))
        if frames.spectrum.shape[1]:
            chi2 += self.entropy @ _divergence(frames.log_shape_at(band[:, -1]), log_shape)
            chi2 += self.spectral_pull @ jax.vmap(_unevenness)(frames.spectrum, shape, self.pixel_area)
        drift = (self.pinned * jax.vmap(_tilt)(frames.log_shape, self.pin)).mean()
        return chi2 / freedom + PIN_COST * drift - DYNAMIC_COST * frames.static.sum() / len(shape)

    def undetected(self, frames: Frames, chi2: Array) -> Array:
        """The χ² of flux where the sky is too faint to detect, given each frame's reduced `chi2`.

        A flux F costs 2 T F / σ in the dark, which puts none under a residual peak of less than T sigmas.
        The cost fades where the model at the beam's resolution passes that level, so sources keep their flux.
        """
        if self.knots is not None:
            cost = lit_area(jnp.exp(frames.log_shape), self.noise * jnp.sqrt(chi2), self.pixel_area)
            return cost @ (1 / jnp.maximum(chi2, 1))
        image = frames.flux[:, None, None] * jnp.exp(frames.log_shape)
        pixels = jnp.arange(image.shape[-1])
        beam = jnp.exp(-0.5 * (pixels[:, None] - pixels) ** 2 * self.pixel_area[0] / BEAM**2)
        noise, threshold = (self.noise * jnp.sqrt(chi2))[:, None, None], self.threshold[:, None, None]
        detection = jax.lax.stop_gradient(beam @ image @ beam) / (noise * threshold + 1e-12)
        cost = (2 * threshold / noise * image / (1 + detection**2)).sum(axis=(1, 2))
        return cost @ (1 / jnp.maximum(chi2, 1))  # a knot that an early model puts out would stay dark

    def dimming(self, log_shape: Array) -> Array:
        """How far frames have fallen below their start. Unlike χ², this still pulls on a dark knot."""
        weight = jnp.exp(self.log_start / 2) if self.knots is None else self.knots
        fallen = jax.nn.relu(self.log_start - log_shape - DIMMED)
        return (weight * jnp.log(1 + fallen**2)).sum() / weight.sum()


def straying(log_flux: Array, spectrum: Array, chi2: Array) -> Array:
    """Holds each frame's flux and spectrum near their first estimates, for as long as its χ² is far from 1.

    The arguments are the changes from those, (frame,) and (frame, term − 1). A smooth start lacks power on
    the longest baselines, and would otherwise supply it by brightening the whole image, or its highest band.
    """
    unfitted = jax.lax.stop_gradient(jax.nn.relu(1 - FAR_CHI2 / chi2))
    return STRAYING_COST * (unfitted * (log_flux**2 + (spectrum**2).sum(axis=1))).mean()


def _divergence(log_shape: Array, log_reference: Array) -> Array:
    """Kullback and Leibler's Σ p ln(p / q) for each frame, in nats."""
    return (jnp.exp(log_shape) * (log_shape - log_reference)).sum(axis=(1, 2))


def _roughness(level: Array, pixel_area: Array) -> Array:
    """Curvature of log intensity. The cost grows slowly past ROUGH, so compact knots stay compact."""
    up, across, twist = curvature(level)
    squares = (up**2 + across**2 + 2 * twist**2) / (ROUGH * pixel_area) ** 2
    return ROUGHNESS_COST * pixel_area * jnp.log1p(squares).sum()


def _unevenness(spectrum: Array, shape: Array, pixel_area: Array) -> Array:
    """χ² of one frame's coefficients c_k, (term − 1, y, x), against a spectrum that is the same everywhere.

    That is ∫ (|∇c_k|² / INDEX_STEP² + (c_k − mean)² / INDEX_SPREAD²) dA, with lengths in fringes.
    """
    mean = (spectrum * jax.lax.stop_gradient(shape)).sum(axis=(1, 2), keepdims=True)
    steps = (jnp.diff(spectrum, axis=1) ** 2).sum() + (jnp.diff(spectrum, axis=2) ** 2).sum()
    return steps / INDEX_STEP**2 + pixel_area * ((spectrum - mean) ** 2).sum() / INDEX_SPREAD**2


def _tilt(log_shape: Array, pixel: Array) -> Array:
    """Zero if a peak lies exactly on this (y, x) pixel."""
    near = jax.lax.dynamic_slice(log_shape, pixel - 1, (3, 3))
    return jnp.log1p((near[2, 1] - near[0, 1]) ** 2 + (near[1, 2] - near[1, 0]) ** 2)
