from functools import partial

import numpy as np
import pytest
from astropy.io import fits

from kinems.analysis.polarisation import debiased
from kinems.analysis.rotation_measure import rotation_measure
from tests.references import C
from tests.sets import CIRCULAR, PIXEL, STOKES, change, column, correlate, dirty, make_set, point, put_noise


def test_debiasing_takes_out_what_noise_adds():
    noisy = abs(3 + np.random.default_rng(0).normal(size=(100_000, 2)) @ [1, 1j])
    assert noisy.mean() > 3.15
    assert debiased(noisy, 1.0).mean() == pytest.approx(3, abs=0.04)


def test_a_cube_gives_the_intensity_fraction_angle_and_rotation_measure():
    frequency = 1.3e9 + 1e7 * np.arange(8)
    turn = np.exp(2j * 150 * (C / frequency) ** 2)
    make_set(windows=(frequency,))
    change("DATA", lambda data: np.multiply(data, np.transpose([turn**0, turn, 1 / turn, turn**0]), out=data))
    put_noise(0.02)
    result, polarised = dirty(stokes="IQU", channels=8, outframe="topo"), complex(*STOKES[1:3]) * turn
    intensity, fraction, angle, rm, error = (
        one.to_numpy()[0, :, 0][:, *PIXEL]
        for one in (
            result.polarised_intensity,
            result.polarised_fraction,
            result.polarisation_angle,
            result.rm,
            result.rm_error,
        )
    )
    assert intensity == pytest.approx(abs(polarised), abs=0.006)
    assert fraction == pytest.approx(abs(polarised), abs=0.006)
    assert np.exp(2j * np.radians(angle)) == pytest.approx(polarised / abs(polarised), abs=0.02)
    assert abs(rm - 150) < 4 * error < 4


def test_one_image_of_several_bands_gives_a_faint_source_its_own_rotation_measure():
    """The bright source's sidelobes are as high as the faint one's peak."""
    sources = {(3, -4): (0.5j, 40.0), (-9, 8): (0.05, -25.0)}  # east, north: Q + iU at λ = 0, and RM
    paths, bands, channels = [], (1.2e9, 1.4e9, 1.7e9), 1e7 * np.arange(2)
    for band in bands:
        frequency = band + channels
        paths.append(path := make_set(f"{band:.0f}.ms", windows=(frequency,)))
        data = 0
        for place, (linear, rm) in sources.items():
            turned = linear * np.exp(2j * rm * (C / frequency) ** 2)
            hands = correlate(CIRCULAR, 2 * abs(turned), turned.real, turned.imag, 0).T
            data = data + point(column(path, "UVW"), frequency, *place)[..., None] * hands
        change("DATA", partial(np.copyto, src=data), path)
        put_noise(0.02, path)
    result = dirty(paths, stokes="IQU", method="auto", gains="none", nterms="2", passes=2)
    for (east, north), (_, rm) in sources.items():
        found, error = (
            one.to_numpy()[0, 0, 0, 32 + north, 32 - east] for one in (result.rm, result.rm_error)
        )
        assert abs(found - rm) < 4 * error < 6
    assert fits.getval("out-rm.fits", "BUNIT") == "rad.m-2"
    mean = abs(
        np.exp(2j * np.outer([40, -25], (C / np.add.outer(bands, channels).ravel()) ** 2)).mean(axis=1)
    )
    assert result.summary["polarisation"]["kept_by_rotation"] == pytest.approx(mean.min(), abs=0.1)
    assert result.summary["polarisation"]["rotation_undone"]
    assert dirty(paths).rm is None
    assert dirty(make_set(windows=([1.400e9, 1.401e9],)), stokes="IQU").rm is None


def test_rotation_measures_scatter_as_their_errors_say_and_noise_has_none():
    rng, squared = np.random.default_rng(0), (C / np.linspace(1e9, 2e9, 16)) ** 2
    noise = rng.normal(size=(16, 2000, 2)) @ [1, 1j]
    found, error = rotation_measure(5 * np.exp(-2j * 80 * squared)[:, None] + noise, squared)
    assert np.std((found + 80) / error) == pytest.approx(1, abs=0.15)
    assert np.isnan(rotation_measure(noise, squared)).all()
