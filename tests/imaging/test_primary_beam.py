"""Skies seen through a primary beam. The beams and the visibilities are computed here."""

import logging

import numpy as np
import pytest
from astropy.io import fits
from scipy.special import j1

from kinems.errors import InputError
from tests.imaging.test_loop import CELL, SIZE, Observation
from tests.references import C
from tests.sets import START, change, dirty, edit, make_set, write_sky
from tests.uvfits_files import make_uvfits

ARCMIN = np.pi / 180 / 60
# Jy at the band's middle; pixels east and north; spectral index. The beam falls to 21% at the last.
POINTS = np.array([(0.5, 2, -3, -0.7), (1, -20, -17, 0.3), (1, 12, 32, -1.0), (1, 36, -17, -0.7)])


def vla_beam(arcmin, frequency):
    """The upgraded VLA's fit at 1,488 MHz."""
    x = (arcmin * frequency / 1e9) ** 2
    return np.maximum(1 - 1.455e-3 * x + 7.92e-7 * x**2 - 1.63e-10 * x**3, 0)


def airy(arcmin, frequency, diameter):
    """The voltage of an ALMA dish."""
    x, hole = np.pi * diameter * np.sin(arcmin * ARCMIN) * frequency / C, 0.75 / diameter
    return (2 * j1(x) / x - hole * 2 * j1(hole * x) / x) / (1 - hole**2)


def radii(east=0, north=0):
    """Arcminutes from this place, for each pixel of the small sets' grid."""
    y, x = np.indices((64, 64)) - 32
    return np.hypot(-x - east, y - north)


def named_set(telescope, diameters=25.0, path="obs.ms", windows=([1.488e9],)):
    make_set(path, windows)
    with edit(path, "OBSERVATION") as table:
        table.putcell("TELESCOPE_NAME", 0, telescope)
    with edit(path, "ANTENNA") as table:
        table.putcol("DISH_DIAMETER", np.broadcast_to(diameters, 7).astype(float))
    return path


def assert_beam(found, expected, limit=0.2):
    found = np.asarray(found).squeeze()
    assert np.isnan(found[expected < limit - 1e-3]).all()
    np.testing.assert_allclose(found[expected > limit + 1e-3], expected[expected > limit + 1e-3], atol=1e-3)


def test_an_octave_gives_the_skys_fluxes_and_indices_out_to_the_limit():
    observation = Observation(points=[], band=2 / 3, channels=12)
    observation.sigma *= 4  # too much noise to find the beam's curvature in each spectrum
    frequency = observation.middle * (1 + np.linspace(-1, 1, 12) / 3)
    with edit("obs.ms") as main:
        uvw = main.getcol("UVW")
    # A file gives the VLA a beam 11 times as narrow, so that the image can be small.
    pixels = np.hypot(*np.indices((SIZE, SIZE)) - SIZE // 2)
    beam = vla_beam(pixels * 0.152, frequency[:, None, None]) + 1e-6
    cards = {"CRVAL1": 0.0, "CRVAL2": 0.0, "CDELT1": -CELL / 3600, "CDELT2": CELL / 3600}
    write_sky("beam.fits", beam[None], **cards, CRVAL3=frequency[0], CDELT3=frequency[1] - frequency[0])
    places = [(SIZE // 2 + int(north), SIZE // 2 - int(east)) for _, east, north, _ in POINTS]
    for (flux, east, north, index), (y, x) in zip(POINTS, places, strict=True):
        cosines = np.array([east, north]) * CELL / 60 * ARCMIN
        path = uvw @ [*cosines, np.sqrt(1 - cosines @ cosines) - 1]
        spectrum = flux * (frequency / observation.middle) ** index * beam[:, y, x]
        observation.vis += spectrum * np.exp(2j * np.pi * np.outer(path, frequency / C))

    result = observation.image(primary_beam="beam.fits")
    image, alpha, error, response = (
        fits.getdata(f"obs-{name}.fits").squeeze()[*np.transpose(places)]
        for name in ("image-pbcor", "alpha", "alpha-error", "pb")
    )
    np.testing.assert_allclose(image, POINTS[:, 0], rtol=0.03)
    np.testing.assert_allclose(alpha, POINTS[:, 3], atol=0.06)
    assert response[-1] < 0.23 and error[-1] > 3 * error[0]
    np.testing.assert_allclose(result.model_pbcor, result.model / result.pb.to_numpy(), rtol=1e-6)
    assert np.isnan(result.alpha.to_numpy()[np.isnan(result.pb.to_numpy())]).all()


def test_one_term_has_the_bands_weighted_mean_beam_and_a_cube_each_planes_own():
    frequency = np.array([1.46e9, 1.51e9])
    named_set("EVLA", windows=frequency[:, None])
    change("WEIGHT", lambda weight: weight[126:].__imul__(3))
    beams = vla_beam(radii(), frequency[:, None, None])
    assert_beam(dirty().pb, (beams[0] + 3 * beams[1]) / 4)
    cube = dirty(channels=2, stokes="IQUV", outframe="topo", pblimit=0.5).pb
    assert_beam(cube, np.repeat(beams[:, None], 4, axis=1), 0.5)


def test_the_beam_stays_on_the_pointing():
    named_set("EVLA")
    assert_beam(dirty(phase_center="5arcmin,-8arcmin").pb, vla_beam(radii(-5, 8), 1.488e9))
    # As if another program had moved the phase centre 6′ south.
    change("REFERENCE_DIR", lambda values: values.__iadd__([0, 6 * ARCMIN]), "obs.ms/FIELD")
    assert_beam(dirty().pb, vla_beam(radii(0, 6), 1.488e9))


def test_uvfits_states_its_pointing():
    pointing = {"OBSRA": np.degrees(1.0), "OBSDEC": np.degrees(0.5) + 0.1}
    beam = dirty(make_uvfits(TELESCOP="EVLA", **pointing)).pb.to_numpy().squeeze()
    assert np.unravel_index(np.nanargmax(beam), beam.shape) == (32 + 6, 32)


def test_unlike_dishes_give_the_weighted_rms_of_their_voltage_products():
    named_set("ALMA", [12, 12, 12, 12, 7, 7, 7], windows=([4e9],))
    large, small = (airy(radii() + 1e-9, 4e9, diameter) for diameter in (10.7, 6.25))
    assert_beam(dirty().pb, np.sqrt((6 * large**4 + 12 * (large * small) ** 2 + 3 * small**4) / 21))
    assert_beam(dirty(antenna="ea04,ea05,ea06&").pb, small**2)


def test_two_arrays_in_two_sets_are_weighted_by_their_data():
    sets = [named_set("ALMA", size, f"{size}.ms", ([4e9],)) for size in (12, 7)]
    change("WEIGHT", lambda weight: weight.__imul__(0.25), "7.ms")
    large, small = (airy(radii() + 1e-9, 4e9, diameter) ** 2 for diameter in (10.7, 6.25))
    assert_beam(dirty(sets).pb, np.sqrt(0.8 * large**2 + 0.2 * small**2))


def test_pointings_that_nearly_agree_have_their_mean_beam():
    sets = [named_set("EVLA", path=path) for path in ("a.ms", "b.ms")]
    change("REFERENCE_DIR", lambda values: values.__iadd__([0, 2 * ARCMIN]), "b.ms/FIELD")
    change("WEIGHT", lambda weight: weight.__imul__(0.25), "b.ms")
    assert_beam(dirty(sets).pb, 0.8 * vla_beam(radii(), 1.488e9) + 0.2 * vla_beam(radii(0, 2), 1.488e9))


@pytest.mark.parametrize(("telescope", "diameter"), [("LOFAR", 30), ("", 25), ("ALMA", 0)])
def test_no_beam_is_guessed(telescope, diameter, caplog):
    caplog.set_level(logging.INFO, "kinems")
    result = dirty(named_set(telescope, diameter))
    assert result.pb is None and result.summary["primary_beam"] is None
    assert "--primary-beam none: " in caplog.text


def test_the_vla_of_before_2010_has_its_own_beam():
    named_set("VLA")
    assert "upgraded" in dirty().summary["primary_beam"]
    assert dirty(primary_beam="none").pb is None
    change("TIME", lambda time: time.__isub__(START / 10))
    x = (radii() * 1.488) ** 2
    assert_beam(dirty().pb, 1 - 1.343e-3 * x + 6.579e-7 * x**2 - 1.186e-10 * x**3)


def test_a_fits_beam_lies_where_its_coordinates_say_and_is_unknown_where_blank():
    named_set("LOFAR")
    beam = np.exp(-((radii(4, 7) / 25) ** 2))
    write_sky("beam.fits", np.where(beam > 0.5, beam, np.nan)[None, None], BUNIT="Jy/beam")
    found = dirty(primary_beam="beam.fits", phase_center="3arcmin,0arcmin").pb.to_numpy().squeeze()
    expected = np.exp(-((radii(1, 7) / 25) ** 2))
    assert np.isnan(found[expected < 0.5]).all()
    np.testing.assert_allclose(found[expected > 0.55], expected[expected > 0.55], atol=1e-3)


@pytest.mark.parametrize(
    ("values", "cards", "message"),
    [
        (np.full((1, 1, 8, 8), 100.0), {}, "peaks at 100"),
        (np.ones((1, 3, 8, 8)), {"CRVAL3": 5e9}, "runs from 5GHz"),
        (np.ones((1, 3, 8, 8)), {"CTYPE3": "TIME"}, "neither frequencies"),
    ],
)
def test_a_file_that_is_not_these_datas_beam_is_refused(values, cards, message):
    with pytest.raises(InputError, match=message):
        dirty(make_set(), primary_beam=write_sky("beam.fits", values, **cards))


def test_the_default_field_ends_with_the_beam():
    named_set("EVLA")
    change("UVW", lambda uvw: uvw[0].__imul__(0.1))  # one very short baseline
    sizes = [
        dirty(size=None, cell="20arcsec", primary_beam=beam).dirty.shape[-1] for beam in ("auto", "none")
    ]
    edge = vla_beam(np.array([sizes[0] / 2, sizes[0] / 2 - 8]) / 3, 1.488e9)
    assert edge[0] < 0.02 < edge[1] and sizes[1] > 1.5 * sizes[0]
