"""Line cubes of a point whose spectrum is known in the LSRK, seen by executions months apart."""

from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import EarthLocation, SkyCoord
from astropy.io import fits
from astropy.time import Time
from astropy.utils import iers
from astropy.wcs import WCS
from scipy import ndimage
from scipy.special import erf

import kinems
from kinems.analysis.line_search import line_planes
from kinems.analysis.moments import moment_maps
from kinems.calibration.jones import Jones
from kinems.errors import InputError
from kinems.sky.cube import SkyCube
from kinems.sky.model import SkyModel
from kinems.sky.spans import Spans
from kinems.solvers.dirty import Dirty
from kinems.solvers.interface import Reconstruction
from tests.references import C
from tests.sets import PIXEL, column, dirty, edit, make_set, point, put_noise

pytestmark = pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
REST, CENTRE, SIGMA = 1.42e9, 0.3, 0.6  # the line's mean and width are in km/s, and it holds 1 Jy km/s
LINE = {"restfreq": "1.42GHz", "no_report": True}


def to_lsrk(time):
    """ν_LSRK / ν_observatory by astropy, at these seconds since MJD 0."""
    source = SkyCoord(1.0, 0.5, unit="rad")
    site = EarthLocation.from_geocentric(-1601185.0, -5041977.0, 3554876.0, unit="m")
    stamps, place = np.unique(time, return_inverse=True)
    with iers.conf.set_temp("auto_download", False):
        moment = Time(stamps / 86400, format="mjd")
        earth = source.radial_velocity_correction("barycentric", moment, site).to_value("m/s")
    apex = SkyCoord("18h", "30d", frame="fk4", equinox="B1900").icrs
    relativity = 4.65  # m/s of gravitational and transverse shift, which spectral frames leave out
    return (1 - (earth - relativity + 20e3 * np.cos(apex.separation(source).rad)) / C)[place]


def line(velocity, width):
    """The mean flux in channels of this width, both in km/s."""
    low, high = (erf((velocity + side * width / 2 - CENTRE) / SIGMA / np.sqrt(2)) for side in (-1, 1))
    return (high - low) / 2 / width + 1e-9  # exact zeros would count as flagged


def execution(path="obs.ms", day=0, shift=0.0, step=-0.25, channels=48, hours=1.0, continuum=0.0):
    """Topocentric channels `step` km/s apart, tuned to the line at the start."""
    make_set(path, windows=[np.full(channels, REST)], hands=("RR", "LL"))
    with edit(path) as table:
        time = table.getcol("TIME")
        time = time[0] + (time - time[0]) * hours * 1.2 + day * 86400.0
        doppler = to_lsrk(time)
        tuned = step * (np.arange(channels) - channels / 2 + shift)
        frequency = REST * (1 - tuned * 1e3 / C) / doppler[0]
        velocity = C / 1e3 * (1 - np.outer(doppler, frequency) / REST)
        uvw = table.getcol("UVW")
        data = point(uvw, frequency) * line(velocity, abs(step)) + continuum * point(uvw, frequency, -9, 14)
        table.putcol("TIME", time)
        table.putcol("DATA", np.repeat(data[..., None], 2, axis=2))
    with edit(path, "SPECTRAL_WINDOW") as table:
        table.putcell("CHAN_FREQ", 0, frequency)
        table.putcell("CHAN_WIDTH", 0, np.gradient(frequency))
    return path


def spectrum(path="out-dirty.fits"):
    """At the point: radio velocities in km/s as astropy reads them, and fluxes."""
    values, header = fits.getdata(path, header=True)
    frequency = WCS(header).spectral.pixel_to_world_values(np.arange(values.shape[1])) * units.Hz
    radio = units.doppler_radio(header["RESTFRQ"] * units.Hz)
    return frequency.to_value("km/s", radio), values[0, :, *PIXEL]


@pytest.mark.parametrize(
    "planes",
    [
        {"first_channel": "-4km/s", "width": "0.5km/s", "channels": 17},
        {"first_channel": "3.1km/s", "width": "-370m/s", "channels": 17},
        {"first_channel": "1419.985MHz", "width": "0.9kHz", "channels": 31},
        {"channels": 13},
    ],
    ids=str,
)
def test_executions_months_apart_add_up_to_one_line_of_the_right_flux_and_velocity(planes):
    sets = [execution("a.ms", shift=0.3, hours=9), execution("b.ms", day=90, shift=-0.45, step=0.25)]
    dirty(sets, **LINE, **planes)
    velocity, flux = spectrum()
    width = abs(velocity[1] - velocity[0])
    assert fits.getheader("out-dirty.fits")["SPECSYS"] == "LSRK"
    assert flux.sum() * width == pytest.approx(1, abs=0.002)
    assert np.average(velocity, weights=flux) == pytest.approx(CENTRE, abs=0.003)
    assert flux == pytest.approx(line(velocity, width), abs=0.015)


def test_one_window_may_hold_rows_from_different_weeks():
    dirty(execution(hours=24 * 40, channels=96), **LINE, first_channel="-1km/s", width="0.5km/s", channels=6)
    velocity, flux = spectrum()
    assert velocity == pytest.approx(-1 + 0.5 * np.arange(6), abs=1e-6)
    assert flux == pytest.approx(line(velocity, 0.5), abs=0.012)


@pytest.mark.parametrize("step", [-0.25, 0.25])
def test_channel_numbers_are_those_of_the_file(step):
    dirty(execution(step=step), **LINE, spw="0:10~40", first_channel=20, width=2, channels=3)
    assert spectrum()[0] == pytest.approx(step * (np.array([20.5, 22.5, 24.5]) - 24), abs=0.002)


def test_data_too_large_to_hold_give_the_same_cube(monkeypatch):
    options = LINE | {"first_channel": "0km/s", "width": "0.4km/s", "channels": 2}
    held = dirty(execution(), **options).dirty
    monkeypatch.setattr("kinems.data.visibilities.Visibilities.held", lambda self, most=0: self)
    np.testing.assert_allclose(dirty(**options).dirty, held, atol=1e-5)


def test_the_stated_noise_is_that_of_channels_shared_between_planes():
    with edit(execution(shift=0.5, hours=0.01)) as table:
        noise = np.random.default_rng(0).normal(size=(*table.getcol("DATA").shape, 2)) @ [1, 1j]
        table.putcol("DATA", noise)
    summary = dirty(**LINE, first_channel="-4km/s", width="0.25km/s", channels=30).summary
    assert summary["rms"] == pytest.approx(summary["thermal_rms"], rel=0.05)
    assert summary["rms"] == pytest.approx(1 / np.sqrt(4 * 126), rel=0.05)


def test_a_plane_gets_no_more_spectral_terms_than_it_has_frequencies(monkeypatch):
    asked = []

    def reconstruct(self, observation, grid):
        asked.append(self.options.nterms)
        return Reconstruction(grid, observation)

    monkeypatch.setattr("kinems.solvers.dirty.Dirty.reconstruct", reconstruct)
    dirty(make_set(), channels=0, nterms=2, no_report=True)
    assert asked == ["1"] * 3


def test_a_flagged_channel_is_not_filled_from_its_neighbours():
    with edit(execution(hours=1)) as table:
        table.putcol("FLAG", np.broadcast_to(np.arange(48)[:, None] == 24, table.getcol("FLAG").shape))
    dirty(**LINE, first_channel=23, channels=3)
    assert np.isnan(spectrum()[1]).tolist() == [False, True, False]


def test_the_model_of_a_cube_goes_back_to_each_execution_s_own_channels():
    sets = [execution("a.ms", shift=0.3), execution("b.ms", day=90, step=0.25)]
    dirty(sets, **LINE, first_channel="-3km/s", width="0.125km/s", channels=53, size=40, cell="60arcsec")
    with fits.open("out-dirty.fits") as hdus:
        at_point = hdus[0].data[0, :, 9, 2].copy()
        hdus[0].data[:] = 0
        hdus[0].data[0, :, 9, 2] = at_point
        hdus[0].header["BUNIT"] = "Jy/pixel"
        hdus.writeto("model.fits")
    kinems.predict("model.fits", sets)
    for path in sets:
        assert abs(column(path, "MODEL_DATA") - column(path, "DATA")).max() < 0.05


@pytest.mark.parametrize(("outframe", "frame"), [("auto", "TOPOCENT"), ("lsrk", "LSRK")])
def test_frequencies_in_no_named_frame_are_converted_only_on_request(outframe, frame):
    with edit(make_set(), "SPECTRAL_WINDOW") as table:
        table.putcell("MEAS_FREQ_REF", 0, 64)
    axes = dirty(channels=0, outframe=outframe, no_report=True).cubes["dirty"].axes
    assert (axes.source.spectral_frame, axes.frequencies[0] == 1.4e9) == (frame, outframe == "auto")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"first_channel": "3km/s"}, "no rest frequency"),
        ({"first_channel": "3.5"}, "not a channel number"),
        ({"continuum": "3"}, "not a range"),
        ({"continuum": "2~3GHz"}, "holds no usable channel"),
        ({"width": "0km/s"}, "is zero"),
        ({"width": "0.1Hz"}, "there is room for"),
        ({"first_channel": "300km/s", "channels": 4, **LINE}, "and the data from"),
    ],
)
def test_planes_that_cannot_be_made_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        dirty(execution(), **options)


CUBE = {"first_channel": "-2km/s", "width": "0.5km/s", "channels": 10}


@pytest.mark.parametrize("ranges", ["-7~-3km/s,3.5~7km/s", "0~8;38~47", "auto"])
def test_the_continuum_leaves_the_line_and_gets_its_own_image(ranges):
    sets = [execution("a.ms", continuum=2), execution("b.ms", day=90, step=0.25, continuum=2)]
    for path in sets:
        put_noise(0.02, path)
    result = dirty(sets, **LINE, **CUBE, continuum=ranges)
    velocity, flux = spectrum()
    assert flux == pytest.approx(line(velocity, 0.5), abs=0.012)
    assert result.continuum.squeeze()[32 + 14, 32 + 9] == pytest.approx(2, abs=0.003)
    again = dirty(sets, **LINE, **CUBE, continuum=result.summary["options"]["continuum"])
    np.testing.assert_allclose(again.dirty, result.dirty, atol=1e-5)


def test_the_thermal_noise_includes_that_of_the_subtracted_continuum():
    put_noise(0.02, path := execution())
    summary = dirty(path, first_channel="42", channels=4, continuum="0~0").summary
    assert summary["rms"] == pytest.approx(summary["thermal_rms"], rel=0.1)


def test_a_continuum_far_from_the_centre_of_a_wide_band_is_taken_out_by_its_model(monkeypatch):
    """Its fringe turns by radians across the band, so no straight line fits it. Its gains mend the line."""
    frequency, gains = np.linspace(1.3e9, 1.5e9, 21), np.exp(1j * np.arange(7))
    with edit(make_set(windows=[frequency], hands=("RR", "LL"))) as table:
        uvw = table.getcol("UVW")
        data = 5 * point(uvw, frequency, -25, 28) + (np.arange(21) == 10) * point(uvw, frequency)
        data *= (gains[table.getcol("ANTENNA1")] * gains[table.getcol("ANTENNA2")].conj())[:, None]
        table.putcol("DATA", np.repeat(data[..., None], 2, axis=2))

    def reconstruct(self, observation, grid):
        images = np.zeros((1, 1, 1, 64, 64), np.float32)
        if self.options.is_cube:
            return Reconstruction(grid, observation, SkyModel(grid, images))
        images[..., 32 + 28, 32 + 25] = 5
        band, stations = Spans(frequency[:1], frequency[-1:]), observation.visibilities.stations
        jones = Jones(observation.frames, band, stations, gains.reshape(1, 1, 7, 1))
        return Reconstruction(grid, observation, SkyModel(grid, images), gains=jones)

    monkeypatch.setattr("kinems.solvers.dirty.Dirty.reconstruct", reconstruct)
    monkeypatch.setattr("kinems.imaging.solving.choose_imager", lambda _, options, job: Dirty(options, job))
    cube = dirty(continuum="0~7,13~20", first_channel=9, channels=3, no_report=True).dirty.squeeze()
    assert cube[1, *PIXEL] == pytest.approx(1, abs=1e-3) and abs(cube[[0, 2]]).max() < 1e-3
    assert np.unique(column("out-gains.cal", "CPARAM")) == pytest.approx(np.sort(gains), abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_narrow_faint_broad_and_absorption_lines_are_found_and_noise_is_not(seed):
    cube = np.random.default_rng(seed).normal(size=(100, 32, 32)).astype(np.float32)
    cube = ndimage.convolve1d(cube, [0.41, 0.82, 0.41], axis=0, mode="wrap")  # Hanning, as at ALMA
    cube[:, 5, 5] += np.linspace(90, 110, 100)
    assert not line_planes(cube, np.ones(100)).any()
    cube[10, 20, 20] += 12
    cube[30:32, 5, 5] -= 12
    cube[60:80, 9, 25] += 4
    found = line_planes(cube, np.ones(100))
    assert found[[10, 30, 31, *range(62, 78)]].all() and found.sum() < 55


def test_a_line_that_fills_most_of_the_band_leaves_its_ends_free():
    cube = np.random.default_rng(0).normal(size=(60, 16, 16)).astype(np.float32)
    cube[:, 8, 8] += 50
    cube[9:51, 8, 8] += 30
    found = line_planes(cube, np.ones(60))
    assert found[9:51].all() and not found[:5].any() and not found[-5:].any()


def test_moment_maps_give_the_line_s_flux_and_velocity_and_the_report_its_spectrum(monkeypatch):
    def reconstruct(self, observation, grid):
        return Reconstruction(grid, observation, SkyModel(grid, np.zeros((1, 1, 1, 64, 64), np.float32)))

    monkeypatch.setattr("kinems.solvers.dirty.Dirty.reconstruct", reconstruct)
    put_noise(0.01, execution())
    dirty(restfreq="1.42GHz", **CUBE)
    (flux, cards), velocity = fits.getdata("out-moment0.fits", header=True), fits.getdata("out-moment1.fits")
    assert units.Unit(cards["BUNIT"]) == units.Jy / units.beam * units.km / units.s
    assert (flux[0, 0, *PIXEL], velocity[0, 0, *PIXEL]) == pytest.approx((1, CENTRE), abs=0.005)
    assert np.isnan(velocity).mean() > 0.9
    page = Path("out-report.html").read_text("utf-8")
    assert "3: -0.5 km/s" in page and "Spectrum of the whole model" in page and "Mean velocity" in page


def test_moment_maps_bridge_planes_that_are_flagged():
    axes = dirty(execution(), **LINE, size=16, channels=0).cubes["dirty"].axes
    image = np.ones((48, 1, 16, 16)) * line(axes.velocities / 1e3, 0.25)[:, None, None, None]
    image[[0, abs(axes.velocities - 850).argmin()]] = np.nan  # the second holds a tenth of the flux
    cube = SkyCube(image, axes, "Jy/beam")
    maps = moment_maps(cube, SkyCube(image * 0 + 1e-6, axes, "Jy/beam"), cube)
    found = [maps[name].values[0, 0, 8, 8] for name in ("moment0", "moment0-pbcor", "moment1")]
    assert found == pytest.approx([1, 1, CENTRE], abs=0.005)


def test_a_cube_larger_than_memory_has_the_same_products(monkeypatch):
    def reconstruct(self, observation, grid):
        images = np.random.default_rng(0).normal(0, 1e-4, (1, 1, 1, *grid.shape)).astype(np.float32)
        return Reconstruction(grid, observation, SkyModel(grid, images))

    monkeypatch.setattr("kinems.solvers.dirty.Dirty.reconstruct", reconstruct)
    put_noise(0.01, execution())
    cube = {"restfreq": "1.42GHz", "first_channel": "-7km/s", "width": "1km/s", "channels": 10, "height": 48}
    held = dirty(**cube)
    monkeypatch.setattr("kinems.imaging.solving.memory_for_data", lambda *_: 1e5)
    stored = dirty(**cube, output="stored")
    assert held.cubes["image"].values.flags.writeable and not stored.cubes["image"].values.flags.writeable
    assert np.isnan(stored.image[0, 0]).all() and "moment0-pbcor" in stored.cubes
    for name in held.cubes:
        assert fits.FITSDiff(f"stored-{name}.fits", f"out-{name}.fits", ignore_keywords=["HISTORY"]).identical
    assert all(stored.summary[name] == held.summary[name] for name in ("flux", "peak", "rms"))
    np.testing.assert_allclose(
        stored.moment0_pbcor[0, 0], (stored.moment0[0, 0] / stored.pb[0, 5]), atol=1e-3
    )


def test_a_cube_larger_than_the_disk_is_refused():
    with pytest.raises(InputError, match="does not fit in memory, and needs about 16TB"):
        dirty(execution(), **LINE, size=8192, cell="1arcsec", width="1m/s", channels=10_000)


def test_the_mean_velocity_follows_faint_emission_from_plane_to_plane():
    image = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(12, 1, 40, 40)), (1, 0, 1, 1))
    image *= 2 / image.std()
    axes = dirty(execution(), **LINE, size=40, channels=12).cubes["dirty"].axes
    noise = SkyCube(np.full_like(image, 0.67449), axes, "Jy/beam")
    found = moment_maps(SkyCube(image, axes, "Jy/beam"), noise)["moment1"].values[0, 0]
    emission = (image * ndimage.binary_propagation(image > 5, mask=image > 3))[:, 0]
    with np.errstate(invalid="ignore"):
        expected = np.tensordot(axes.velocities / 1e3, emission, 1) / emission.sum(axis=0)
    np.testing.assert_allclose(found, expected, atol=1e-5)
