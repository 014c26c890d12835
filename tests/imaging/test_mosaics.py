"""Several pointings, imaged jointly."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

import kinems
from kinems.errors import InputError
from tests.mosaics import CELL, CENTRE, GRID, POINTS, ROW, Mosaic, voltage
from tests.sets import ARCSEC, change, column, write_sky


def assert_model_saved(data):
    assert np.std(column(data.path, "MODEL_DATA")[..., 0] - data.vis) < 0.25 * data.sigma


def test_fluxes_beam_and_noise_are_right_and_the_model_is_saved():
    data = Mosaic()
    result = data.image(save_model=True)
    np.testing.assert_allclose(data.at_points("image-pbcor"), POINTS[:, 0], rtol=0.01)
    y, x = (np.indices((96, 96)) - 48) * CELL
    angles = [np.hypot(CENTRE[0] - x - east, CENTRE[1] + y - north) * ARCSEC for east, north in ROW]
    sensitivity = np.sqrt(np.mean(voltage(np.array(angles), 1e11, 12) ** 4, axis=0))
    beam = result.pb.to_numpy().squeeze()
    np.testing.assert_allclose(beam[beam > 0], (sensitivity / sensitivity.max())[beam > 0], atol=1e-3)
    assert result.summary["thermal_rms"] == pytest.approx(2e-4 / sensitivity.max(), rel=0.05)
    assert result.summary["rms_over_thermal"] == pytest.approx(1, abs=0.1)
    assert_model_saved(data)
    for field in (None, "3"):
        plots = kinems.plot(data.path, model="obs-model.fits", field=field, format="svg", overwrite=True)
        assert np.nanmean(plots.excerpt.chi2) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("weighting", ["natural", "uniform"])
def test_a_dirty_point_has_its_flux_even_if_a_pointing_is_mostly_flagged(weighting):
    data = Mosaic(points=POINTS[:1])
    data.write()
    change("FLAG", lambda flag: flag.__setitem__((data.field == 0) & (data.first > 2), True))
    kinems.image("obs.ms", **GRID | {"method": "dirty", "weighting": weighting})
    assert data.at_points("dirty") / data.at_points("pb") == pytest.approx(1, abs=0.005)
    assert fits.getdata("obs-psf.fits").max() == pytest.approx(1, abs=1e-3)


def test_gains_and_spectra_are_solved():
    data = Mosaic(frequency=np.linspace(0.9e11, 1.1e11, 4))
    logs = data.rng.normal(size=(8, 20)) * 0.02 + 0.15j * data.rng.normal(size=(8, 20))
    gains = np.exp(logs - logs.mean()).repeat(5, axis=0)
    data.vis *= (gains[data.dump, data.first] * gains[data.dump, data.second].conj())[:, None]
    summary = data.image(reffreq="100GHz").summary
    assert summary["self_calibration"] and summary["rms_over_thermal"] < 1.2
    np.testing.assert_allclose(data.at_points("image-pbcor"), POINTS[:, 0], rtol=0.02)
    np.testing.assert_allclose(data.at_points("alpha"), POINTS[:, 3], atol=0.1)


def test_unlike_dishes_in_two_sets_each_have_their_own_beam():
    mixed = Mosaic(aims=ROW[:3], dishes=[12] * 13 + [7] * 7, path="mixed.ms")
    other = Mosaic(aims=ROW[3:], seed=1)
    result = kinems.image([other.write(), mixed.write()], **GRID, save_model=True)
    np.testing.assert_allclose(other.at_points("image-pbcor"), POINTS[:, 0], rtol=0.01)
    assert result.summary["chi2"]["vis"] == pytest.approx(1, abs=0.1)
    assert_model_saved(mixed)


def test_pointings_a_twelfth_of_a_beam_apart_each_have_their_own():
    data = Mosaic(aims=[(0, 13), (4.5, 13)])
    summary = data.image().summary
    np.testing.assert_allclose(data.at_points("image-pbcor")[1:3], POINTS[1:3, 0], rtol=0.01)
    assert summary["chi2"]["vis"] == pytest.approx(1, abs=0.1) and summary["self_calibration"] is None


def test_a_cube_loses_its_continuum_and_keeps_its_line():
    frequency = 1e11 + 1e7 * np.arange(6)
    data, line = (
        Mosaic(frequency=frequency, dumps=4),
        Mosaic(points=[0.2, -10, 8, 0], frequency=frequency, dumps=4),
    )
    data.vis[:, 2] += line.vis[:, 2]
    data.image(channels=0, continuum="0~1,3~5", outframe="topo", save_model=True)
    assert_model_saved(data)
    np.testing.assert_allclose(line.at_points("image-pbcor")[:, 0], [0, 0, 0.2, 0, 0, 0], atol=0.004)
    assert abs(data.at_points("image")).max() < 0.004


def test_the_default_image_holds_every_pointing_and_a_small_one_drops_the_far_ones(caplog):
    caplog.set_level("INFO", "kinems")
    path = Mosaic(aims=[(east, 13) for east in range(-150, 151, 30)], dumps=2).write()
    result = kinems.image(path, method="dirty", no_report=True)
    beam = result.pb.to_numpy().squeeze()
    assert beam.shape[1] > 2 * beam.shape[0] and np.isnan([*beam[[0, -1]].flat, *beam[:, [0, -1]].flat]).all()
    kinems.image(path, **GRID | {"method": "dirty", "size": 32})
    assert "A mosaic of 5 pointings" in caplog.text


def test_an_unknown_telescope_needs_a_beam_which_then_follows_each_pointing():
    data = Mosaic()
    with pytest.raises(InputError, match="needs the primary beam"):
        kinems.image(data.write(telescope="ATCA"), **GRID)
    beam = voltage(np.hypot(*np.indices((300, 300)) - 150) * ARCSEC, 1e11, 12) ** 2
    write_sky("béam.fits", beam[None, None], CDELT1=-1 / 3600, CDELT2=1 / 3600, CRVAL3=1e11)
    kinems.image("obs.ms", **GRID, primary_beam="béam.fits", save_model=True)
    np.testing.assert_allclose(data.at_points("image-pbcor"), POINTS[:, 0], rtol=0.01)
    assert_model_saved(data)
    Path("béam.fits").rename("moved.fits")
    kinems.image("obs.ms", **GRID, primary_beam="moved.fits", start="obs", passes=1, output="again")
    np.testing.assert_allclose(data.at_points("image-pbcor", "again"), POINTS[:, 0], rtol=0.01)


def test_far_fields_and_kine_are_refused():
    with pytest.raises(InputError, match="too far apart for a mosaic"):
        kinems.image(Mosaic(aims=[(0, 0), (400, 0)], dumps=2, path="far.ms").write())
    with pytest.raises(InputError, match="one pointing"):
        Mosaic(dumps=2).image(method="kine")
