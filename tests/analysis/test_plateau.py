import numpy as np
import pytest
from scipy.signal import fftconvolve

from kinems.analysis.beam import convolve
from kinems.analysis.plateau import has_plateau, in_beam_units
from kinems.sky.cube import Beam

Y, X = np.indices((129, 129)) - 64
BEAM = Beam(4.0, 4.0, 0.0)


def gaussian(fwhm, x=0, y=0):
    return 0.5 ** (4 * ((X - x) ** 2 + (Y - y) ** 2) / fwhm**2)


PSF = 0.8 * gaussian(4) + 0.2 * gaussian(28)


def test_only_a_psf_with_a_plateau_is_treated():
    assert has_plateau(PSF, BEAM, 1.0)
    assert not has_plateau(0.9 * gaussian(4) + 0.1 * gaussian(12), BEAM, 1.0)


def test_a_faint_source_beside_a_bright_one_gets_its_flux_and_the_noise_is_kept():
    faint, bright = gaussian(12, -20) / gaussian(12).sum(), 100.0 * ((X == 35) & (Y == 0))
    model = 0.8 * faint + bright
    noise = np.random.default_rng(0).normal(0, 1e-4, PSF.shape)
    residual = fftconvolve(0.2 * faint, PSF, "same") + noise
    added, near = in_beam_units(residual, model, PSF, BEAM, 1.0), np.hypot(X + 20, Y) < 24

    def flux(residual):
        return (convolve(model, BEAM, 1.0) + residual)[near].sum() / gaussian(4).sum()

    assert flux(residual) > 2 and flux(added) == pytest.approx(1, abs=0.02)
    assert added[abs(Y) > 30].std() == pytest.approx(1e-4, rel=0.05)


def test_an_empty_model_leaves_the_residual():
    residual = np.random.default_rng(0).normal(size=PSF.shape)
    assert np.array_equal(in_beam_units(residual, 0 * residual, PSF, BEAM, 1.0), residual)
