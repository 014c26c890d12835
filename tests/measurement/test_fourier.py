import numpy as np
import pytest
from scipy.fft import set_workers
from scipy.signal import fftconvolve

from kinems.measurement.convolution import PsfConvolution
from kinems.measurement.fourier import quick_length


@pytest.mark.parametrize(("threads", "large"), [(1, 2**22), (3, 2**22), (3, 2**16)])
@pytest.mark.parametrize("shape", [(5, 7), (256, 200), (33, 4100)])
def test_a_convolution_in_strips_is_scipys(shape, threads, large, monkeypatch):
    monkeypatch.setattr("kinems.measurement.fourier.STRIP_VALUES", 2**14)
    monkeypatch.setattr("kinems.measurement.fourier.LARGE_VALUES", large)
    rng, (rows, columns) = np.random.default_rng(0), shape
    image, half = rng.normal(size=shape), rng.normal(size=(2 * rows - 1, 2 * columns - 1))
    psf = half + half[::-1, ::-1]
    with set_workers(threads):
        found = PsfConvolution.of(np.pad(psf, (1, 0))).normal(image)
    np.testing.assert_allclose(found, fftconvolve(image, psf, "same"), atol=1e-8)


def test_only_lengths_with_a_large_prime_factor_grow():
    lengths = [quick_length(pixels, 16) for pixels in (1, 250, 816, 848, 1616, 2048, 8192)]
    assert lengths == [16, 256, 816, 864, 1632, 2048, 8192]
