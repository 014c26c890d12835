"""Compact sources' fluxes from natural weights. The network leans on flat ones, which are noisier."""

import numpy as np
from scipy import ndimage

from kinems.measurement.convolution import PsfConvolution

EDGE = 0.5  # sigmas in a pixel
SIGNIFICANT = 5.0  # sigmas in an island
MOST_PIXELS = 64
RIDGE = 0.05  # keeps islands that share a beam from trading flux
STEPS = 4


def refitted(model: np.ndarray, residual: np.ndarray, psf: PsfConvolution, noise: float) -> np.ndarray:
    """A (y, x) model in Jy/pixel, with each compact island scaled by the one factor that best fits the data.

    `residual` and `noise`, in Jy/beam, and `psf` are naturally weighted.
    """
    labels = ndimage.label(abs(model) > EDGE * noise, np.ones((3, 3)))[0].ravel()
    pixels = np.flatnonzero(labels)
    island, values = labels[pixels], model.take(pixels)
    flux, area = np.bincount(island, abs(values)), np.bincount(island)
    kept = ((flux > SIGNIFICANT * noise) & (area <= MOST_PIXELS))[island]
    if not kept.any():
        return model
    pixels, island, shape = pixels[kept], island[kept], (values / flux[island])[kept]

    def painted(fluxes: np.ndarray) -> np.ndarray:
        image = np.zeros(model.shape, np.float32)
        image.put(pixels, shape * fluxes[island])
        return image

    def measured(image: np.ndarray) -> np.ndarray:
        return np.bincount(island, shape * image.take(pixels))

    def normal(fluxes: np.ndarray) -> np.ndarray:
        return measured(psf.normal(painted(fluxes))) + RIDGE * fluxes

    from scipy.sparse.linalg import LinearOperator, cg  # slow to import

    pull = measured(residual) / noise
    operator = LinearOperator((len(pull),) * 2, normal, dtype=float)
    change = cg(operator, pull, atol=0.01, maxiter=STEPS)[0]
    return model + painted(noise * change)
