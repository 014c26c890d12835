"""Fitting a cube with one Gaussian line in each pixel, whose flux, centre and width vary smoothly.

    y(c, p) = exp(A(p) − S(p) − u² / 2) / √(2π),    u = (c − V(p)) / exp(S(p))

for plane c and pixel p. All planes then measure the same three maps. The fit minimises χ²/2, taken through
the PSF, plus a penalty on each map's curvature that grows only linearly at an edge.
"""

from dataclasses import dataclass

import numpy as np
import scipy.fft
from scipy import ndimage

STIFFNESS = np.array([0.075, 0.075, 0.25], np.float32)[:, None, None]  # of A, V and S
SMOOTH = np.array([0.05, 0.1, 0.05], np.float32)[:, None, None]  # beyond this the penalty is linear
BROAD = 12  # σ in pixels
LOG_WIDTHS = -1.0, 5.0  # the limits of S


@dataclass(frozen=True)
class PlaneBlur:
    """A PSF that some planes share, as a periodic convolution. It serves for small changes of a sky."""

    gain: np.ndarray  # (y, x // 2 + 1)

    @classmethod
    def of(cls, psf: np.ndarray) -> "PlaneBlur":
        """`psf` is (y, x) with a peak of 1 in its middle. Cutting it off leaves some gains below zero."""
        return cls(scipy.fft.rfft2(scipy.fft.ifftshift(psf)).real.clip(min=0))

    @classmethod
    def of_noise(cls, psf: np.ndarray) -> "PlaneBlur":
        """The power spectrum of an image's noise, from a `psf` of twice its size.

        Each lag counts by the share of the image's pairs of pixels that have it.
        """
        rows, columns = (length // 2 for length in psf.shape)
        down, across = (1 - abs(np.arange(2 * length) / length - 1) for length in (rows, columns))
        folded = (psf * np.outer(down, across)).reshape(2, rows, 2, columns).sum(axis=(0, 2))
        return cls(scipy.fft.rfft2(folded).real.clip(min=0))

    def __call__(self, cube: np.ndarray) -> np.ndarray:
        """Jy/pixel to Jy/beam."""
        return scipy.fft.irfft2(self.gain * scipy.fft.rfft2(cube), cube.shape[-2:])

    def significance(self, dirty: np.ndarray, width: float) -> np.ndarray:
        """Images whose noise is 1, smoothed by a Gaussian of this σ in pixels, over their new noise."""
        shape = dirty.shape[-2:]
        taper = ndimage.fourier_gaussian(np.ones_like(self.gain), width, n=shape[1])
        variance = scipy.fft.irfft2(self.gain * taper**2, shape)[0, 0]
        return scipy.fft.irfft2(taper * scipy.fft.rfft2(dirty), shape) / np.sqrt(variance)


def first_maps(model: np.ndarray, faint: float) -> np.ndarray:
    """A, V and S, (3, y, x), from the moments of a (plane, y, x) model. No pixel's flux is under `faint`."""
    emission, planes = model.clip(min=0) + 1e-3 * faint, np.arange(len(model))[:, None, None]
    weight = ndimage.gaussian_filter(emission, (0, 1, 1)).astype(float) ** 2
    centre = (weight * planes).sum(axis=0) / weight.sum(axis=0)
    flux = ndimage.gaussian_filter(emission.sum(axis=0), 1) + faint
    # A Gaussian's width is its sum squared over 2√π times its sum of squares. Faint pixels say little of it.
    width = np.sum(flux**2) / (2 * np.sqrt(np.pi) * weight.sum())
    return np.array([np.log(flux), centre, np.full_like(centre, np.log(width).clip(0, LOG_WIDTHS[1]))])


def fitted_profiles(
    maps: np.ndarray, dirty: np.ndarray, weights: np.ndarray, mask: np.ndarray, blur: PlaneBlur, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Better `maps`, and their cube in Jy/pixel. `weights` (plane, 1, 1) are 1 / the variance of `dirty`."""
    from scipy.optimize import minimize  # slow to import

    planes, most = np.arange(len(dirty), dtype=np.float32)[:, None, None], np.log(abs(dirty).max()) + 3

    def cube(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        log_width = maps[2].clip(*LOG_WIDTHS)
        u = (planes - maps[1]) / np.exp(log_width)
        exponent = maps[0] - log_width - np.float32(np.log(2 * np.pi) / 2) - u * u / 2
        return np.exp(exponent.clip(most - 30, most)) * mask, u, np.exp(log_width)

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        now = flat.reshape(maps.shape).astype(np.float32)
        sky, u, width = cube(now)
        seen, weighted = blur(sky), weights * sky
        pull = (seen - dirty) * weighted
        gradient = np.array([pull.sum(0), (pull * u).sum(0) / width, (pull * (u * u - 1)).sum(0)])
        bend = _curvature(now) / SMOOTH
        penalty = np.sqrt(1 + bend * bend)
        gradient += STIFFNESS / SMOOTH * _curvature(bend / penalty)
        total = np.sum(weighted * (seen / 2 - dirty), dtype=float) + np.sum(STIFFNESS * penalty, dtype=float)
        return total, gradient.ravel().astype(float)

    settings = {"maxiter": steps, "maxcor": 5}
    maps = minimize(cost, maps.ravel(), jac=True, method="L-BFGS-B", options=settings).x.reshape(maps.shape)
    return maps, _levelled(cube(maps.astype(np.float32))[0], dirty, weights, blur)


def _levelled(sky: np.ndarray, dirty: np.ndarray, weights: np.ndarray, blur: PlaneBlur) -> np.ndarray:
    """Rescaled to leave no broad residual. Being positive, profiles take up more noise above zero."""
    for _ in range(2):
        left, flux = (
            ndimage.gaussian_filter(np.sum(weights * one, axis=0), BROAD, mode="constant")
            for one in (dirty - blur(sky), blur.gain.max() * sky)
        )
        sky = sky * (1 + (left / np.maximum(flux, np.finfo(np.float32).tiny ** 0.5)).clip(-1, 0.2))
    return sky


def _curvature(maps: np.ndarray) -> np.ndarray:
    down, across = (ndimage.correlate1d(maps, [1, -2, 1], axis, mode="nearest") for axis in (1, 2))
    return down + across
