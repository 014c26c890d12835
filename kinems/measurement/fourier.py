"""Convolving NumPy images by ducc0's FFTs, which skip the rows that are only padding."""

import numpy as np
from ducc0 import fft


def convolved(image: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
    """(..., y, x) images, padded to twice their size, times a real transform, and cropped again."""
    rows, columns = image.shape[-2:]
    across, up = (-1,), (-2,)
    padded = np.zeros((*image.shape[:-1], 2 * columns), np.result_type(image, np.float32))
    padded[..., :columns] = image
    waves = np.zeros((*image.shape[:-2], 2 * rows, columns + 1), np.result_type(padded, np.complex64))
    fft.r2c(padded, across, out=waves[..., :rows, :])
    waves = fft.c2c(waves, up, out=waves) * spectrum
    fft.c2c(waves, up, forward=False, inorm=2, out=waves)
    return fft.c2r(waves[..., :rows, :], across, 2 * columns, forward=False, inorm=2)[..., :columns]
