"""The planes, coordinates and beams of the FITS files that kinems writes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import given, settings
from hypothesis import strategies as st

import kinems
from kinems.analysis.beam import common_beam
from kinems.imaging import planes
from kinems.io.fits_images import write_cube
from kinems.sky.cube import PER_PIXEL, Axes, Beam, SkyCube
from kinems.sky.grid import Direction, ImageGrid
from kinems.sky.source import Source
from tests.sets import ARCSEC, PIXEL, START, STOKES, column, dirty, make_set, put

pytestmark = pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
GAPPED = ([1.40e9, 1.41e9], [1.60e9, 1.61e9, 1.62e9])


def written(centre, **source):
    axes = Axes(
        ImageGrid(8, ARCSEC, centre), np.array([START]), ("I",), 1e9, 1e6, Source("", centre, **source)
    )
    write_cube(Path("sky.fits"), SkyCube(np.zeros((1, 1, 8, 8)), axes, PER_PIXEL))
    return fits.getheader("sky.fits")


@pytest.mark.parametrize("dec", [-90, 90])
def test_east_is_a_quarter_turn_on_at_either_pole(dec):
    header = written(Direction(np.radians(20), np.radians(dec)))
    assert WCS(header).celestial.pixel_to_world_values(1, 4) == pytest.approx(
        (110, dec - np.sign(dec) / 1200)
    )


@pytest.mark.parametrize("rest", [None, 1.420405752e9])
def test_the_spectral_frame_and_rest_frequency_are_the_source_s(rest):
    header = written(Direction(), spectral_frame="LSRK", rest_frequency=rest)
    assert (header["SPECSYS"], header.get("RESTFRQ")) == ("LSRK", rest)


def test_stokes_v_is_the_fourth_plane_of_an_iv_product():
    dirty(make_set(), stokes="IV", no_report=True)
    values, header = fits.getdata("out-dirty.fits", header=True)
    np.testing.assert_allclose(values[:, 0, *PIXEL], [STOKES[0], np.nan, np.nan, STOKES[3]], atol=1e-3)
    assert WCS(header).sub(["stokes"]).pixel_to_world_values([0, 3]).tolist() == [1, 4]


def test_a_cube_states_its_median_beam():
    dirty(make_set(), channels=0, no_report=True)
    with fits.open("out-dirty.fits") as hdus:
        assert hdus[0].header["BMAJ"] * 3600 == pytest.approx(hdus["BEAMS"].data["BMAJ"][1])


def test_a_cube_across_a_gap_gives_true_frequencies_and_can_be_predicted():
    cube = dirty(make_set(windows=GAPPED), channels=0, outframe="topo", no_report=True).cubes["dirty"]
    with fits.open("out-dirty.fits") as hdus:
        world = WCS(hdus[0].header, hdus, key="F").pixel_to_world_values(32, 32, np.arange(5), 0)
        assert world[2] == pytest.approx(np.concatenate(GAPPED))
        assert hdus[0].shape[1] == 5 and not WCS(hdus[0].header).has_spectral
    fluxes = np.zeros_like(cube.values)
    fluxes[:, 0, 32, 32] = [1, 2, 3, 4, 5]
    write_cube(Path("model.fits"), replace(cube, values=fluxes, unit=PER_PIXEL, beam=None, beams=()))
    make_set("upper.ms", windows=GAPPED[1:])
    kinems.predict("model.fits", "upper.ms")
    assert column("upper.ms", "MODEL_DATA")[0, :, 0] == pytest.approx([3, 4, 5], abs=1e-3)


def divided(windows, wanted):
    """`windows` are (first frequency, width, channels)."""
    made = [
        np.column_stack([first + width * np.arange(count), np.full(count, width or 1e-9)])
        for first, width, count in windows
    ]
    return planes.divided(made, wanted)


@pytest.mark.parametrize(
    ("windows", "wanted", "edges"),
    [
        ([(10, 1, 4)], 2, [(10, 11), (12, 13)]),
        ([(10, 1, 4), (100, 1, 6)], 2, [(10, 13), (100, 105)]),
        ([(10, 1, 4), (100, 1, 6)], 5, [(10, 11), (12, 13), (100, 101), (102, 103), (104, 105)]),
        ([(10, 1, 2), (100, 8, 2)], 0, [(10, 10), (11, 11), (100, 100), (108, 108)]),
        ([(10, 1, 2), (10.25, 1, 2)], 0, [(10, 10), (11, 11)]),  # two days, with a Doppler shift
        ([(10.75, 1, 2), (10, 1, 2)], 0, [(9.75, 9.75), (10.75, 10.75), (11.75, 11.75)]),
        ([(10, 1, 3)], 2, [(9.5, 11), (11, 12.5)]),
        ([(10, 0, 1), (20, 0, 1)], 0, [(10, 10), (20, 20)]),
    ],
)
def test_planes_follow_the_channels(windows, wanted, edges):
    assert list(divided(windows, wanted)[1]) == edges


@settings(deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.floats(100, 300), st.sampled_from([0.5, 1, 30]), st.integers(1, 8)),
        min_size=1,
        max_size=4,
    ),
    st.data(),
)
def test_planes_rise_and_every_one_holds_data(windows, data):
    wanted = data.draw(st.integers(1, len(divided(windows, 0)[0])))
    borders, edges = divided(windows, wanted)
    low, high = np.transpose(borders)[..., None]
    first, width, count = np.transpose(windows)
    assert len(borders) == wanted and (np.diff(np.mean(edges, axis=1)) > 0).all()
    assert ((low < first + width * (count - 0.5)) & (high > first - width / 2)).any(axis=1).all()


def test_a_plane_that_cannot_be_imaged_is_blank(caplog):
    make_set()
    short = np.hypot(*column("obs.ms", "UVW")[:, :2].T) < 60
    put("FLAG", (short, 1), True)  # what is left of this channel is too long for the pixels
    cube = dirty(channels=0, cell="600arcsec", no_report=True).dirty[0, :, 0]
    assert np.isnan(cube).all(["north", "east"]).to_numpy().tolist() == [False, True, False]
    assert "too long" in caplog.text


@pytest.mark.parametrize("seed", range(6))
def test_the_common_beam_is_the_smallest_that_encloses_all(seed):
    rng, scale = np.random.default_rng(seed), 10.0 ** (seed - 10)
    first, second = (
        Beam(rng.uniform(2, 3) * scale, rng.uniform(0.5, 1) * scale, rng.uniform(-2, 2)) for _ in "ab"
    )
    inner = Beam(first.major / 2, first.minor / 2, first.angle)
    common = common_beam([first, inner, second])
    # Where the first beam is a unit circle, the answer is the second with its short axes raised to 1.
    stretch = np.linalg.eigvals(np.linalg.solve(first.covariance, second.covariance)).real.clip(min=1)
    least = first.major * first.minor * np.sqrt(stretch.prod())
    assert common.major * common.minor / least == pytest.approx(1, abs=0.005)
    assert common.encloses(first) and common.encloses(second)
