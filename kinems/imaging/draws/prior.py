"""How far the true sky may lie from the model, before the data are asked.

Each blob's amplitude is an independent Gaussian. Skies have structure of similar contrast at every scale, so
its rms is a fixed share of the brightness under it. Empty sky may also hold sources too faint to detect.
"""

import numpy as np
from scipy import ndimage

from kinems.imaging.draws.blobs import Blobs

CONTRAST = 0.75  # of each level, over the local brightness
EXPONENT = 0.15  # of the mean under a blob. A plain mean would give every point source a wide halo
BLUR = 0.6  # pixels; it lets a point source move
FAINT = 0.35  # the rms of undetected emission in a beam, over the image's noise


def prior_rms(blobs: Blobs, brightness: np.ndarray, noise: float, beam_area: float) -> np.ndarray:
    """Of each blob's amplitude. `brightness` is (y, x) in Jy/pixel, and the beam's area is in pixels.

    `noise` is the naturally weighted image's, in Jy/beam.
    """
    blurred = ndimage.gaussian_filter(brightness.astype(np.float32), BLUR)
    rms = CONTRAST * blobs.means(blurred**EXPONENT) ** (1 / EXPONENT)
    levels = blobs.levels(rms)
    number = int(np.clip(np.round(np.log2(beam_area) / 2 - 1), 0, len(levels) - 1))  # half a beam apart
    levels[number][...] = np.hypot(levels[number], FAINT * noise / np.sqrt(4**number * beam_area / 2))
    return rms


def brightness_of(image: np.ndarray, total_intensity: np.ndarray) -> np.ndarray:
    """What sets the prior of any Stokes parameter or spectral term: it may err wherever Stokes I shines."""
    own, total = abs(image), abs(total_intensity)
    return (own + total * (own.sum() / total.sum())) / 2 if total.any() else own
