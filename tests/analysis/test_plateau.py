import numpy as np
import pytest
from scipy import fft
from scipy.signal import fftconvolve

from kinems.analysis.beam import fit_beam
from kinems.analysis.plateau import has_plateau, in_beam_units
from kinems.sky.cube import Beam

Y, X = np.indices((192, 161)) - np.array([96, 80])[:, None, None]


def gaussian(fwhm, x=0, y=0):
    """Oval, and aslant."""
    return 0.5 ** (4 * ((X - x) ** 2 + (X - x) * (Y - y) / 2 + (Y - y) ** 2 / 2) / fwhm**2)


def test_only_a_psf_with_a_plateau_is_treated():
    beam = fit_beam(gaussian(4), 1.0)
    assert has_plateau(0.95 * gaussian(4) + 0.05 * gaussian(16), beam, 1.0)
    assert not has_plateau(gaussian(4), beam, 1.0)
    assert not has_plateau(np.sinc(X / 3) * np.sinc(Y / 3), Beam(3.6, 3.6, 0), 1.0)


@pytest.mark.parametrize(("height", "width"), [(0.1, 14), (0.2, 24)])
@pytest.mark.parametrize("size", [0.1, 8, 20])
def test_emission_that_no_model_holds_gets_its_flux_and_the_noise_is_kept(height, width, size):
    psf = (1 - height) * gaussian(4) + height * gaussian(width)
    beam, source = fit_beam(psf, 1.0), gaussian(size, -9, 12) / gaussian(size).sum()
    white = fft.fft2(np.random.default_rng(0).normal(size=psf.shape))
    noise = fft.ifft2(white * np.sqrt(abs(fft.fft2(psf)))).real
    signal = fftconvolve(source, np.pad(psf, [(0, 1), (0, 0)]), "same") * 1e-2 * noise.std()
    flat_noise = in_beam_units(noise, psf, beam, 1.0)
    flat_signal = in_beam_units(noise + signal, psf, beam, 1.0) - flat_noise
    aperture = gaussian(1.5 * np.hypot(size, 8), -9, 12) > 1 / 16

    def flux(image):
        return image[aperture].sum() / beam.at(-X, Y).sum() / (1e-2 * noise.std())

    assert flux(signal) > 1.5 and flux(flat_signal) == pytest.approx(1, abs=0.1)
    assert flat_noise.std() == pytest.approx(noise.std(), rel=0.02)
    assert size > 1 or 0.9 < flat_signal.max() / signal.max() < 1.01
