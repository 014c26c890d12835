"""Transforms of NumPy images padded to twice their size, by ducc0's FFTs.

They skip the rows that are only padding, and use as many threads as `scipy.fft.set_workers` allows.
"""

from collections.abc import Callable

import numpy as np
from ducc0 import fft
from scipy.fft import get_workers

from kinems.runtime.threads import for_each

ACROSS, UP = (-1,), (-2,)
STRIP_VALUES = 2**18  # of an image that are transformed at once, and so stay in the cache
LARGE_VALUES = 2**22  # fewer do not repay starting threads
QUICK_FACTORS = 2 * 3 * 5 * 7 * 11 * 13 * 17 * 19 * 23  # a larger prime in a length about doubles the time
VECTOR = 16  # values that the processor takes at once


def quick_length(pixels: int, step: int) -> int:
    """The first multiple of `step` that holds so many pixels, and that is quick to transform."""
    count = max(1, -(-pixels // step))
    while QUICK_FACTORS ** count.bit_length() % count:  # it has some other prime factor
        count += 1
    return count * step


def padded_transform(image: np.ndarray) -> np.ndarray:
    """(..., y, x) to (..., 2 rows, columns + 1)."""
    rows, columns = image.shape[-2:]
    waves = np.zeros((*image.shape[:-2], 2 * rows, columns + 1), np.result_type(image, np.complex64))
    _transform_rows(image, waves[..., :rows, :])
    return fft.c2c(waves, UP, out=waves, nthreads=get_workers())


def cropped_inverse(spectrum: np.ndarray) -> np.ndarray:
    """The inverse of `padded_transform`."""
    waves = fft.c2c(spectrum, UP, forward=False, inorm=2, nthreads=get_workers())
    return _restored_rows(waves[..., : waves.shape[-2] // 2, :])


def convolved(image: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
    """The same as `cropped_inverse(spectrum * padded_transform(image))`, with no padded image held whole."""
    rows, columns = image.shape[-2:]
    waves = np.empty((*image.shape[:-1], columns + 1), np.result_type(image, spectrum, np.complex64))
    _transform_rows(image, waves)
    shape = *np.broadcast_shapes(image.shape[:-2], spectrum.shape[:-2]), rows, columns + 1
    blurred = waves if shape == waves.shape else np.empty(shape, waves.dtype)

    def filter_columns(strips: list[slice], threads: int) -> None:
        width = strips[0].stop - strips[0].start
        ahead = np.empty((*waves.shape[:-2], 2 * rows, width), waves.dtype)
        back = ahead if blurred is waves else np.empty((*shape[:-2], 2 * rows, width), waves.dtype)
        for strip in strips:
            padded, product = (one[..., : strip.stop - strip.start] for one in (ahead, back))
            padded[..., :rows, :], padded[..., rows:, :] = waves[..., strip], 0
            np.multiply(fft.c2c(padded, UP, out=padded, nthreads=threads), spectrum[..., strip], out=product)
            fft.c2c(product, UP, forward=False, inorm=2, out=product, nthreads=threads)
            blurred[..., strip] = product[..., :rows, :]

    _in_strips(filter_columns, columns + 1, 2 * rows)
    return _restored_rows(blurred)


def psf_spectrum(psf: np.ndarray, out: np.ndarray) -> None:
    """Fills `out`, (2 rows, columns + 1), with the real transform of a PSF that peaks on (rows, columns)."""
    out[...] = fft.r2c(psf, nthreads=get_workers()).real
    _move_origin(out)


def psf_image(spectrum: np.ndarray) -> np.ndarray:
    """The inverse of `psf_spectrum`."""
    waves = spectrum.astype(np.result_type(spectrum, np.complex64))
    _move_origin(waves)
    psf = _staggered((len(waves), 2 * (waves.shape[1] - 1)), spectrum.dtype)
    return fft.c2r(waves, None, psf.shape[1], False, 2, psf, get_workers(), allow_overwriting_input=True)


def _staggered(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array. Rows that lie a power of two apart would compete for one place in the cache."""
    return np.empty((*shape[:-1], shape[-1] + VECTOR), dtype)[..., : shape[-1]]


def _move_origin(spectrum: np.ndarray) -> None:
    """Between the image's middle and its corner."""
    spectrum[1::2, ::2] *= -1
    spectrum[::2, 1::2] *= -1


def _transform_rows(image: np.ndarray, waves: np.ndarray) -> None:
    """Fills `waves`, (..., y, columns + 1)."""
    rows, columns = image.shape[-2:]

    def transform(strips: list[slice], threads: int) -> None:
        buffer = np.zeros((*image[..., strips[0], :].shape[:-1], 2 * columns), waves.real.dtype)
        for strip in strips:
            padded = buffer[..., : strip.stop - strip.start, :]
            padded[..., :columns] = image[..., strip, :]
            fft.r2c(padded, ACROSS, out=waves[..., strip, :], nthreads=threads)

    _in_strips(transform, rows, 2 * columns)


def _restored_rows(waves: np.ndarray) -> np.ndarray:
    """The inverse of `_transform_rows`."""
    rows, columns = waves.shape[-2], waves.shape[-1] - 1
    image = np.empty((*waves.shape[:-1], columns), waves.real.dtype)

    def restore(strips: list[slice], threads: int) -> None:
        buffer = _staggered((*image[..., strips[0], :].shape[:-1], 2 * columns), image.dtype)
        for strip in strips:
            padded = buffer[..., : strip.stop - strip.start, :]
            fft.c2r(waves[..., strip, :], ACROSS, 2 * columns, False, inorm=2, out=padded, nthreads=threads)
            image[..., strip, :] = padded[..., :columns]

    _in_strips(restore, rows, 2 * columns)
    return image


def _in_strips(work: Callable[[list[slice], int], None], lines: int, length: int) -> None:
    """`work` is given strips together, so that one buffer serves them, and the threads that ducc may use.

    A line has this `length`. A smaller image is one strip, since ducc's threads are already running.
    """
    values = lines * length
    if values < LARGE_VALUES:
        work([slice(0, lines)], get_workers() if values > STRIP_VALUES else 1)
        return
    step = VECTOR * max(1, STRIP_VALUES // (length * VECTOR))
    strips = [slice(start, min(start + step, lines)) for start in range(0, lines, step)]
    threads = max(1, min(get_workers(), len(strips) // 4))
    for_each(lambda own: work(own, 1), [strips[first::threads] for first in range(threads)], threads)
