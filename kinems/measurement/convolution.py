"""The normal operator of coplanar data: a convolution with a PSF of twice the image's size."""

from typing import Any, NamedTuple

import numpy as np
import scipy.fft

from kinems.measurement.fourier import convolved, cropped_inverse, padded_transform

Array = Any  # NumPy's or JAX's

FLAT_FIELD = 0.03  # radians of w phase, below which the PSF is taken as exact


class PsfConvolution(NamedTuple):
    """Re Φ* W Φ, at a cost that does not depend on the number of samples. A pytree."""

    spectrum: Array  # (..., 2 rows, columns + 1), the real transform of the PSF

    @classmethod
    def of(cls, psf: Array) -> "PsfConvolution":
        """`psf` is (..., 2 rows, 2 columns), with its peak on pixel (rows, columns)."""
        fft = _fft(psf)
        return cls(fft.rfft2(fft.ifftshift(psf, axes=(-2, -1))).real)

    def normal(self, image: Array) -> Array:
        """Jy/pixel (y, x) to Jy/beam (..., y, x)."""
        if isinstance(image, np.ndarray) and isinstance(self.spectrum, np.ndarray):
            return convolved(image, self.spectrum)
        return cropped_image(self.spectrum * padded_spectrum(image))

    def coarser(self, factor: int) -> "PsfConvolution":
        """For pixels `factor` times as wide: only the samples inside their Nyquist limit are kept."""
        return PsfConvolution(low_frequencies(self.spectrum, factor))


def padded_spectrum(image: Array) -> Array:
    """The real transform of (..., y, x) images padded to twice their size."""
    if isinstance(image, np.ndarray):
        return padded_transform(image)
    return _fft(image).rfft2(image, (2 * image.shape[-2], 2 * image.shape[-1]))


def cropped_image(spectrum: Array) -> Array:
    """The inverse of `padded_spectrum`."""
    if isinstance(spectrum, np.ndarray):
        return cropped_inverse(spectrum)
    rows, columns = spectrum.shape[-2] // 2, spectrum.shape[-1] - 1
    return _fft(spectrum).irfft2(spectrum, (2 * rows, 2 * columns))[..., :rows, :columns]


def low_frequencies(spectrum: Array, factor: int) -> Array:
    """The part of a padded spectrum where |u| and |v| are under 1/`factor` of their limit."""
    rows, columns = spectrum.shape[-2] // (2 * factor), (spectrum.shape[-1] - 1) // factor
    parts = [spectrum[..., :rows, : columns + 1], spectrum[..., -rows:, : columns + 1]]
    return spectrum.__array_namespace__().concatenate(parts, axis=-2)


def _fft(array: Array) -> Any:
    return scipy.fft if isinstance(array, np.ndarray) else array.__array_namespace__().fft
