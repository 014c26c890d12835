from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from PIL import Image

import kinems
from tests.mosaics import Mosaic, voltage
from tests.references import C, aligned_snr, fringes, needs, wsclean
from tests.sets import CIRCULAR, LINEAR, column, correlate, make_set

SHORT = {"scans": 2, "integrations": 1}


@pytest.mark.parametrize("array", ["vlba", "eht", "vla", "meerkat", "alma"])
def test_the_data_are_the_direct_sum_of_the_true_sky(array):
    path = kinems.simulate(array=array, noise=0, polarisation=0.2, **SHORT).path
    truth, header = fits.getdata("simulated-truth.fits", header=True)
    uvw = column(path, "UVW")[:40] * column(path / "SPECTRAL_WINDOW", "CHAN_FREQ")[0, 0] / C
    stokes = np.tensordot(
        truth[:, 0], fringes(truth.shape[-1], np.radians(header["CDELT2"]), uvw), ([1, 2], [1, 2])
    )
    expected = correlate(LINEAR if array in ("meerkat", "alma") else CIRCULAR, *stokes).T
    assert column(path, "DATA")[:40, 0] == pytest.approx(expected, abs=1e-3)
    positions = column(path / "ANTENNA", "POSITION")
    baselines = positions[column(path, "ANTENNA1")] - positions[column(path, "ANTENNA2")]
    assert np.linalg.norm(column(path, "UVW"), axis=1) == pytest.approx(np.linalg.norm(baselines, axis=1))


def test_noise_matches_the_weights():
    path = kinems.simulate(sky="point", noise=0.1).path
    residual = column(path, "DATA") - correlate(CIRCULAR, 1, 0, 0, 0)
    assert np.mean(abs(residual) ** 2 * column(path, "WEIGHT_SPECTRUM")) == pytest.approx(2, rel=0.05)
    assert np.std(residual[..., [0, 3]].mean(axis=-1).real) == pytest.approx(0.1, rel=0.05)


def test_gains_belong_to_stations():
    simulation = kinems.simulate(sky="point", noise=0, gain_error=0.1, phase_error=60)
    first, second, scan = (column(simulation.path, name) for name in ("ANTENNA1", "ANTENNA2", "SCAN_NUMBER"))
    gains = simulation.gains.gains[:, 0, :, 0]
    expected = gains[scan - 1, first] * gains[scan - 1, second].conj()
    assert column(simulation.path, "DATA")[:, 0, 0] == pytest.approx(expected, abs=1e-5)
    assert np.degrees(np.angle(gains)).std() == pytest.approx(60, rel=0.2)


def test_a_fits_sky_is_seen_with_another_sets_coverage():
    sky = np.zeros((32, 32))
    sky[20, 9] = 3
    fits.writeto(
        "sky.fits", sky, fits.Header({"CDELT1": -1 / 60, "CDELT2": 1 / 60, "CRPIX1": 17, "CRPIX2": 17})
    )
    path = kinems.simulate(sky="sky.fits", like=make_set(windows=([1.4e9],)), noise=0).path
    assert column(path, "UVW") == pytest.approx(column("obs.ms", "UVW"))
    expected = 3 * fringes(32, np.radians(1 / 60), column(path, "UVW") * 1.4e9 / C)[:, 20, 9]
    assert column(path, "DATA")[:, 0, 0] == pytest.approx(expected, abs=1e-4)


@needs("wsclean")
def test_wsclean_reads_a_simulated_set():
    path = kinems.simulate(array="vla", sky="point", flux="2Jy", **SHORT).path
    assert wsclean(path, "peer", 64, 0.1)("dirty")[32, 32] == pytest.approx(2, rel=0.01)


def test_the_demo_draws_a_faithful_image():
    cube = kinems.demo().cubes["model"]
    sky = kinems.simulate().sky.render(cube.axes.grid, cube.axes.times[0])[0]
    assert aligned_snr(sky, cube.values[0, 0], 4) > 22
    with Image.open(Path("kinems-demo/demo.png")) as picture:
        assert picture.width > 3 * picture.height


def seen_through(power, truth, header, uvw, frequency):
    """The direct sum of an image (y, x) times a beam, which is a function of the angle in radians."""
    cell = np.radians(header["CDELT2"])
    angle = cell * np.hypot(*(np.indices(truth.shape) - len(truth) // 2))
    return np.tensordot(fringes(len(truth), cell, uvw * frequency / C), truth * power(angle), 2)


def test_a_wide_band_is_the_true_spectrum_seen_through_the_beam():
    band = {"frequency": "1.5GHz", "bandwidth": "1GHz", "channels": 2}
    path = kinems.simulate(array="vla", sky="radio-galaxy", length="4arcmin", noise=0, **band, **SHORT).path
    assert column(path / "SPECTRAL_WINDOW", "CHAN_FREQ")[0] == pytest.approx([1.25e9, 1.75e9])
    assert column(path / "SPECTRAL_WINDOW", "CHAN_WIDTH")[0] == pytest.approx([5e8, 5e8])
    truth, header = fits.getdata("simulated-truth.fits", header=True)
    terms = np.concatenate([truth[None], fits.getdata("simulated-truth.fits", "TERMS")])[:, 0, 0]
    for channel, frequency in enumerate([1.25e9, 1.75e9]):
        sky = np.polynomial.polynomial.polyval(np.log(frequency / header["CRVAL3"]), terms)
        fwhm = np.radians(42 / 60) * 1e9 / frequency  # NRAO's rule of thumb
        expected = seen_through(
            lambda angle, fwhm=fwhm: 0.5 ** (2 * angle / fwhm) ** 2,
            sky, header, column(path, "UVW")[:20], frequency,
        )  # fmt: skip
        assert column(path, "DATA")[:20, channel, 0] == pytest.approx(expected, abs=3e-3)


def test_a_line_is_the_true_cube_seen_through_almas_beam():
    path = kinems.simulate(array="alma", sky="disc", bandwidth="6MHz", channels=3, noise=0, **SHORT).path
    truth, header = fits.getdata("simulated-truth.fits", header=True)
    assert (header["SPECSYS"], header["RESTFRQ"]) == ("LSRK", pytest.approx(230.538e9))
    assert truth[0, 1].sum() == pytest.approx(1, rel=1e-3)
    assert truth[0, 0, :, :72].sum() > 1.2 * truth[0, 0, :, 72:].sum()  # the east recedes
    for channel, frequency in enumerate(column(path / "SPECTRAL_WINDOW", "CHAN_FREQ")[0]):
        expected = seen_through(
            lambda angle, frequency=frequency: voltage(angle, frequency, 12) ** 2,
            truth[0, channel], header, column(path, "UVW")[:20], frequency,
        )  # fmt: skip
        assert column(path, "DATA")[:20, channel, 0] == pytest.approx(expected, abs=1e-3)


def test_a_copy_keeps_the_feeds_and_sees_the_sky_through_each_baseline_s_own_dishes():
    dishes = np.array([7, 12, 7, 12, 12])
    like = Mosaic(aims=[(0, 0)], dishes=dishes, dumps=2).write()
    path = kinems.simulate(like=like, fwhm="1.5arcsec", length="40arcsec", noise=0).path
    assert column(path / "ANTENNA", "DISH_DIAMETER") == pytest.approx(dishes)
    assert column(path / "POLARIZATION", "CORR_TYPE").tolist() == [[9, 10, 11, 12]]  # XX, XY, YX, YY
    truth, header = fits.getdata("simulated-truth.fits", header=True)
    ends = dishes[[column(path, "ANTENNA1"), column(path, "ANTENNA2")]].T
    for vis, uvw, (p, q) in zip(column(path, "DATA")[:, 0, 0], column(path, "UVW"), ends, strict=True):
        expected = seen_through(
            lambda angle, p=p, q=q: voltage(angle, 1e11, p) * voltage(angle, 1e11, q),
            truth[0, 0], header, uvw[None], 1e11,
        )  # fmt: skip
        assert vis == pytest.approx(expected[0], abs=3e-3)


def test_leakage_turns_with_the_feeds():
    """An unpolarised point gives RL = d_R · e^(2iφ_p) + conj(d_L) · e^(2iφ_q)."""
    simulation = kinems.simulate(sky="point", noise=0, leakage=0.05)
    path, leakage = simulation.path, simulation.gains.leakage
    terms, ends = leakage.terms[0, 0], (column(path, "ANTENNA1"), column(path, "ANTENNA2"))
    first, second = (np.exp(2j * leakage.feeds.angles(column(path, "TIME"), end)) for end in ends)
    expected = terms[ends[0], 0] * first + terms[ends[1], 1].conj() * second
    assert column(path, "DATA")[:, 0, 1] == pytest.approx(expected, abs=1e-5)
    assert np.sqrt(np.mean(abs(terms) ** 2)) == pytest.approx(0.05, rel=0.3)


def test_a_band_cannot_reach_below_zero():
    with pytest.raises(kinems.InputError, match="below 0 Hz"):
        kinems.simulate(frequency="1GHz", bandwidth="2GHz")
