import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from kinems.analysis.sources import compact_sources
from kinems.sky.cube import PER_BEAM, Axes, Beam, SkyCube
from kinems.sky.grid import Direction, ImageGrid
from kinems.sky.source import Source

CELL, SIGMAS = 1e-6, np.array([2.0, 1.4])  # the beam's, in pixels along y and x


def listed(sky, rng, response=1.0):
    """For a sky in Jy/beam, under a noise of 1 that is correlated as the beam is."""
    noise = gaussian_filter(rng.normal(size=sky.shape), SIGMAS / np.sqrt(2), mode="wrap")
    noise /= noise.std()
    axes = Axes(
        ImageGrid(len(sky), CELL, Direction(1, 0)), np.zeros(1), ("I",), 1e9, 1e6, Source("", Direction())
    )
    planes = {"image": sky + noise, "residual": noise, "pb": np.full(sky.shape, response)}
    beam = Beam(*SIGMAS * CELL * 2.3548, 0)
    return compact_sources(
        {name: SkyCube(one[None, None], axes, PER_BEAM, beam) for name, one in planes.items()}, 1
    )


def blob(size, y, x, width=0.0):
    """1 Jy, with a sigma of its own."""
    sigmas, (rows, columns) = np.hypot(SIGMAS, width), np.ogrid[:size, :size]
    return np.exp(-(((rows - y) / sigmas[0]) ** 2 + ((columns - x) / sigmas[1]) ** 2) / 2) * np.prod(
        SIGMAS / sigmas
    )


def test_errors_of_points_are_their_scatter_after_the_beam_is_divided_out():
    rng = np.random.default_rng(0)
    places = np.mgrid[20:250:24, 20:250:24].reshape(2, -1).T + rng.random((100, 2))
    table = listed(sum(15 * blob(256, *place) for place in places), rng, response=0.5)
    found = 128 + np.radians([table["dec_deg"], np.degrees(1) - table["ra_deg"]]).T / CELL
    offsets = found - places[np.linalg.norm(found[:, None] - places, axis=-1).argmin(axis=1)]
    errors = np.radians([table["dec_deg_error"], table["ra_deg_error"]]).T / CELL
    sigmas = np.column_stack([(table["flux_jy"] - 30) / table["flux_jy_error"], offsets / errors])
    assert len(sigmas) == 100
    assert np.sqrt(np.mean(sigmas**2, axis=0)) == pytest.approx(1, abs=0.2)


def test_blends_and_resolved_sources_keep_their_flux_and_a_halo_is_no_source():
    sky = 400 * blob(128, 20, 20, 1.5) + 200 * blob(128, 20, 90) + 100 * blob(128, 20, 95)
    table = listed(sky + 5000 * blob(128, 85, 60, 14) + 60 * blob(128, 75, 50), np.random.default_rng(1))
    assert (abs(table["flux_jy"] - [400, 200, 100, 60]) < 3 * table["flux_jy_error"]).all()
    assert table["fwhm_arcsec"][0] == pytest.approx(1.5 * 2.3548 * CELL * 206265, rel=0.1)
