"""Real transforms of padded NumPy images by ducc0, which skip the rows that are only padding."""

import numpy as np
from ducc0 import fft

ACROSS, UP = (-1,), (-2,)


def padded_spectrum(image: np.ndarray) -> np.ndarray:
    """Of (..., y, x) images padded to twice their size."""
    rows, columns = image.shape[-2:]
    padded = np.zeros((*image.shape[:-1], 2 * columns), np.result_type(image, np.float32))
    padded[..., :columns] = image
    waves = np.zeros((*image.shape[:-2], 2 * rows, columns + 1), np.result_type(padded, np.complex64))
    fft.r2c(padded, ACROSS, out=waves[..., :rows, :])
    return fft.c2c(waves, UP, out=waves)


def cropped_image(spectrum: np.ndarray) -> np.ndarray:
    """The inverse of `padded_spectrum`."""
    rows, columns = spectrum.shape[-2] // 2, spectrum.shape[-1] - 1
    waves = fft.c2c(spectrum, UP, forward=False, inorm=2)[..., :rows, :]
    return fft.c2r(waves, ACROSS, 2 * columns, forward=False, inorm=2, allow_overwriting_input=True)[
        ..., :columns
    ]
