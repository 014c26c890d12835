"""What a video of a jet prefers where the data do not decide: thin ridges, and dark sky between them.

Its frames share their evidence, so they can bear priors that would break a still into filaments.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.ndimage import maximum_filter

from kinems.solvers.kine.training.curvature import curvature

RIDGE_COST = 2.5  # χ² for each square fringe, and each direction in which it is rough
RIDGE_ROUGH = 5.0  # the curvature of log intensity, per square fringe, at which that cost levels off
LIT_COST = 10.0  # χ² for each square fringe and each nat of brightness above LIT
LIT = 10.0  # sigmas in a square fringe
FAINTEST_KNOT = 1e-4  # of the start's peak


def ridge_roughness(level: Array, pixel_area: Array) -> Array:
    """Σ ln(1 + λ²) over both principal curvatures λ of log intensity (y, x), in units of RIDGE_ROUGH.

    Each direction levels off alone, so a limb may be sharp across and must still be smooth along its length.
    """
    up, across, twist = (part * (1 / (RIDGE_ROUGH * pixel_area)) for part in curvature(level))
    squares, determinant = up**2 + across**2 + 2 * twist**2, up * across - twist**2
    return RIDGE_COST * pixel_area * jnp.log(1 + squares + determinant**2).sum()


def lit_area(shape: Array, noise: Array, pixel_area: Array) -> Array:
    """Each frame's χ² for the area that it lights. Images (frame, y, x) and `noise` are in units of the flux.

    The data cannot see a faint skirt within a beam of a bright knot, and it is such skirts, not the noise,
    that limit the dynamic range. A faint flux F costs F / σ, which is a threshold of half a sigma.
    """
    faint = (LIT * noise * pixel_area)[:, None, None]
    return LIT_COST * pixel_area * jnp.log(1 + shape * (1 / faint)).sum(axis=(1, 2))


def knot_weights(start: np.ndarray) -> np.ndarray:
    """Positive on the peaks of start images (frame, y, x), and zero elsewhere."""
    relative = start / start.max(axis=(1, 2), keepdims=True)
    peaks = (relative == maximum_filter(relative, (1, 3, 3))) & (relative > FAINTEST_KNOT)
    return (peaks * relative**0.25).astype(np.float32)
