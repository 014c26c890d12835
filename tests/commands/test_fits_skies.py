"""A FITS sky is where astropy reads it to be, and has the spectrum that its header gives."""

from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import FK4, FK5, ICRS, EarthLocation, SkyCoord
from astropy.io import fits
from astropy.time import Time
from astropy.utils import iers
from astropy.wcs import WCS

import kinems
from kinems import InputError
from kinems.imaging.inputs import observe, open_inputs
from kinems.imaging.start_images import Start
from kinems.io.fits_masks import read_mask
from kinems.options import ImageOptions
from kinems.options.choices import Choices
from kinems.runtime.resources import Resources
from kinems.sky.grid import Direction, ImageGrid
from tests.references import C
from tests.sets import ARCSEC, PIXEL, START, cells, column, edit, make_set, point, write_sky

pytestmark = pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
CENTRE = SkyCoord(1.0, 0.5, unit="rad", frame="fk5")
CHANNELS = np.array([1.40e9, 1.41e9, 1.42e9])
GRID = ImageGrid(96, 60 * ARCSEC, Direction(1.0, 0.5))


def projected(name, **cards):
    return {"CTYPE1": f"RA---{name}", "CTYPE2": f"DEC--{name}"} | cards


def about(frame, **cards):
    place = CENTRE.transform_to(frame, merge_attributes=False).spherical
    return {"CRVAL1": place.lon.deg, "CRVAL2": place.lat.deg} | cards


B1950 = FK4(obstime=Time(START / 86400, format="mjd"))
HEADERS = {
    "between pixels": {"CRPIX1": 20.3, "CRPIX2": 14.5, "CDELT1": 1 / 60},
    "off the image": {"CRPIX1": 140.0, "CRVAL1": CENTRE.ra.deg - 2.2},
    "NCP": projected("NCP"),
    "slant": {"PV2_1": -0.4, "PV2_2": 1.2},
    "TAN": projected("TAN", CRVAL2=CENTRE.dec.deg + 0.1),
    "CAR": projected("CAR", CRVAL2=0.0, CRPIX2=16 - 60 * CENTRE.dec.deg),
    "CROTA": {"CROTA2": 33.0, "CDELT2": 0.01},
    "skewed": {"CD1_1": -0.01, "CD1_2": 0.004, "CD2_1": 0.007, "CD2_2": 0.012},
    "LONPOLE": {"LONPOLE": 150.0},
    "swapped": {
        "CTYPE1": "DEC--SIN",
        "CTYPE2": "RA---SIN",
        "CRVAL1": CENTRE.dec.deg,
        "CRVAL2": CENTRE.ra.deg,
    },
    "ICRS": about(ICRS(), RADESYS="ICRS"),
    "J1975": about(FK5(equinox="J1975"), RADESYS="FK5", EQUINOX=1975.0),
    "FK4": about(B1950, EQUINOX=1950.0),
    "Galactic": about("galactic", CTYPE1="GLON-TAN", CTYPE2="GLAT-TAN"),
}


def sparse_sky(name):
    """The file, and its points' fluxes and arcminutes east and north by astropy."""
    values, (y, x), flux = np.zeros((1, 1, 30, 40)), ([3, 25, 16], [36, 2, 21]), np.array([1.0, 0.5, 0.25])
    values[0, 0, y, x] = flux
    path = Path(write_sky("sky.fits", values, **HEADERS[name]))
    places = WCS(fits.getheader(path)).celestial.pixel_to_world(x, y)
    if name == "FK4":
        places = SkyCoord(places.ra, places.dec, frame=B1950)
    places = places.transform_to(FK5(), merge_attributes=False)
    radius, angle = np.sin(CENTRE.separation(places).rad) / 60 / ARCSEC, CENTRE.position_angle(places).rad
    return path, flux, radius * np.sin(angle), radius * np.cos(angle)


def observation():
    return observe(open_inputs("obs.ms"), ImageOptions(), Choices(), Resources())


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("set"))
        make_set()
        return Path("obs.ms").resolve(), observation()


@pytest.mark.parametrize("name", HEADERS)
def test_predict_start_and_mask_put_pixels_where_astropy_does(name, observed):
    ms, data = observed
    path, flux, east, north = sparse_sky(name)
    kinems.predict(path, ms)
    uvw = column(ms, "UVW")
    expected = sum(one * point(uvw, CHANNELS, *place) for one, *place in zip(flux, east, north, strict=True))
    np.testing.assert_allclose(column(ms, "MODEL_DATA")[..., 0], expected, atol=4e-5)

    (image,) = Start.read(str(path)).sky(data, GRID, np.array([START])).images[0, :, 0]
    centroid = [(image * offset).sum() / 60 / ARCSEC for offset in GRID.offsets()]
    assert [image.sum(), *centroid] == pytest.approx([flux.sum(), flux @ east, flux @ north], abs=0.01)

    y, x = np.nonzero(read_mask(path)(GRID))
    distance = np.hypot(48 - x - east[:, None], y - 48 - north[:, None])  # (point, allowed pixel)
    assert distance.min(axis=0).max() < 0.75 and distance.min(axis=1).max() < 0.75


@pytest.mark.parametrize("name", ["between pixels", "Galactic"])
@pytest.mark.parametrize("coverage", [{"like": "obs.ms"}, {"array": "vla", "scans": 1, "integrations": 1}])
def test_simulate_and_predict_agree(name, coverage):
    make_set()
    path = sparse_sky(name)[0]
    simulated = kinems.simulate(sky=str(path), noise=0, **coverage).path
    kinems.predict(path, simulated)
    np.testing.assert_allclose(column(simulated, "DATA"), column(simulated, "MODEL_DATA"), atol=1e-4)
    assert column(simulated / "FIELD", "PHASE_DIR").ravel() == pytest.approx([1.0, 0.5], abs=1e-9)


def test_icrs_data_and_a_model_about_the_same_numbers_in_fk5_share_a_frame():
    """As WSClean labels them."""
    with edit(make_set(), "FIELD") as table:
        table.putcolkeyword("PHASE_DIR", "MEASINFO", {"type": "direction", "Ref": "ICRS"})
    values = np.zeros((1, 1, 64, 64))
    values[..., *PIXEL] = 1
    kinems.predict(write_sky("sky.fits", values), "obs.ms")
    expected = point(column("obs.ms", "UVW"), CHANNELS)
    np.testing.assert_allclose(column("obs.ms", "MODEL_DATA")[..., 0], expected, atol=2e-5)


REST, WIDTH, PLANES = 1.4204e9, 500.0, 64  # the Earth's turning moves the line by a few channels
VELOCITY = {"CRVAL3": 0.0, "CDELT3": -C * WIDTH / REST}
AXES = {
    "FREQ": {"CRVAL3": REST / 1e6, "CDELT3": WIDTH / 1e6, "CUNIT3": "MHz", "SPECSYS": "BARYCENT"},
    "VRAD": VELOCITY | {"CTYPE3": "VRAD", "RESTFRQ": REST, "SPECSYS": "BARYCENT"},
    "AIPS": VELOCITY | {"CTYPE3": "VELO-HEL", "RESTFREQ": REST, "VELREF": 258},
}


@pytest.mark.parametrize("axis", AXES)
def test_each_sample_takes_the_plane_at_its_frequency_in_the_cube_s_frame(axis):
    times = START + 14400.0 * np.arange(6)
    site = EarthLocation.from_geocentric(-1601185.0, -5041977.0, 3554876.0, "m")
    with iers.conf.set_temp("auto_download", False):
        towards = CENTRE.radial_velocity_correction(obstime=Time(times / 86400, format="mjd"), location=site)
    # astropy's is an optical velocity, with 4.7 m/s of relativistic time dilation.
    to_barycentre = 1 / (1 + towards.to_value(units.m / units.s) / C)
    frequency = (REST + WIDTH * np.arange(20, 40, 0.77)) / to_barycentre.mean()
    with edit(make_set(windows=[frequency])) as table:
        table.putcol("TIME", times.repeat(21))
    values = np.zeros((1, PLANES, 4, 4))
    values[0, :, 2, 2] = np.arange(PLANES)  # each plane's flux is its number
    kinems.predict(write_sky("cube.fits", values, **AXES[axis]), "obs.ms")
    expected = (np.outer(to_barycentre, frequency) - REST) / WIDTH
    assert np.ptp(expected[:, 0]) > 4
    assert abs(column("obs.ms", "MODEL_DATA")[::21, :, 0] - expected).max() < 0.55


def test_simulate_keeps_the_spectral_frame_of_the_set_that_it_copies():
    with edit(make_set(windows=[1.41e9 + 1e3 * np.arange(-1, 2)]), "SPECTRAL_WINDOW") as table:
        table.putcell("MEAS_FREQ_REF", 0, 1)
    values = np.zeros((1, 3, 4, 4))
    values[0, :, 2, 2] = 1, 2, 3
    path = write_sky("cube.fits", values, CRVAL3=1.41e9, CRPIX3=2, CDELT3=1e3, SPECSYS="LSRK")
    simulated = kinems.simulate(sky=path, like="obs.ms", noise=0).path
    np.testing.assert_allclose(column(simulated, "DATA")[..., 0], [[1, 2, 3]] * 126, atol=1e-5)
    assert column(simulated / "SPECTRAL_WINDOW", "MEAS_FREQ_REF") == [1]


@pytest.mark.parametrize(
    ("cards", "words"),
    [
        ({"SPECSYS": "SOURCE"}, "SPECSYS SOURCE"),
        ({"CTYPE3": "VRAD"}, "RESTFRQ"),
        ({"RADESYS": "GAPPT"}, "GAPPT"),
        ({"CTYPE1": "OFFSET", "CTYPE2": "FREQ"}, "sky projection"),
        ({"CDELT1": -40.0, "CDELT2": 40.0}, "beyond the horizon"),
    ],
)
def test_coordinates_that_cannot_be_honoured_are_refused_by_name(cards, words, observed):
    with pytest.raises(InputError, match=words):
        kinems.predict(write_sky("cube.fits", np.ones((1, 2, 4, 4)), **cards), observed[0])


def test_spectral_terms_reach_predict_simulate_and_start():
    windows = [1.0e9, 1.2e9], [2.0e9, 1.9e9, 1.7e9]
    terms = np.zeros((3, 1, 1, 64, 64))
    terms[:, 0, 0, *PIXEL] = 2, -1.4, 0.3
    path = write_sky("sky.fits", terms[0], CRVAL3=1.3e9)
    fits.append(path, terms[1:], fits.Header({"EXTNAME": "TERMS", "TERMSVER": 1}))

    def spectrum(frequency):
        return np.polyval([0.3, -1.4, 2], np.log(np.array(frequency) / 1.3e9))

    kinems.predict(path, make_set(windows=windows))
    simulated = kinems.simulate(sky=path, like="obs.ms", noise=0).path
    for ms, name in (("obs.ms", "MODEL_DATA"), (simulated, "DATA")):
        frequencies = cells(f"{ms}/SPECTRAL_WINDOW", "CHAN_FREQ")
        for cell, uvw, window in zip(*(cells(ms, one) for one in (name, "UVW", "DATA_DESC_ID")), strict=True):
            expected = spectrum(frequencies[window]) * point(uvw[None], frequencies[window])[0]
            np.testing.assert_allclose(cell[:, 0], expected, atol=5e-5)
    data, start = observation(), Start.read(path)
    assert start.sky(data, GRID, np.array([START])).at(data.census.band[0]).sum() == pytest.approx(
        spectrum(data.census.band[0])
    )
    assert start.sky(data, GRID, np.array([START])).at(1e9).sum() == pytest.approx(spectrum(1e9))
    fits.setval(path, "TERMSVER", value=2, extname="TERMS")
    with pytest.raises(InputError, match="Upgrade kinems"):
        kinems.predict(path, "obs.ms")


@pytest.mark.parametrize("epochs", [1, 2])
def test_a_built_in_sky_has_its_spectral_index_and_its_truth_predicts_it(epochs):
    short = {
        "scans": 1,
        "integrations": 1,
        "channels": 300,
        "epochs": epochs,
        "noise": 0,
        "polarisation": 0.3,
    }
    path = kinems.simulate(sky="point", flux="2Jy", spectral_index=-1.5, **short).path
    (frequency,) = column(path / "SPECTRAL_WINDOW", "CHAN_FREQ")
    expected = 2 * (frequency / frequency[[0, -1]].mean()) ** -1.5
    np.testing.assert_allclose(column(path, "DATA")[0, :, 0], expected, rtol=1e-5)
    kinems.predict("simulated-truth.fits", path)
    np.testing.assert_allclose(column(path, "MODEL_DATA"), column(path, "DATA"), atol=2e-4)
