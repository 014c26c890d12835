import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS
from scipy import ndimage

import kinems
from kinems.calibration.jones import Jones
from kinems.sky.grid import ImageGrid
from kinems.sky.spans import Spans
from kinems.solvers.kine.calibration import flux_in_gains
from kinems.solvers.kine.data.gains import gain_problem, log_misfit, solve_gains, unit_gains
from kinems.solvers.kine.data.samples import Samples
from kinems.solvers.kine.plan.components import Components
from tests.sets import column, edit
from tests.troubled_vlbi import NOISE, SCANS, Trial


def solved_amplitudes(gains, sigma, gain_error):
    """Of a point of 1 Jy, seen through `gains` (slot, station)."""
    rng, (slots, stations) = np.random.default_rng(0), gains.shape
    pairs = np.tile(np.transpose(np.triu_indices(stations, 1)), (slots, 1))
    slot, zeros = np.repeat(np.arange(slots), len(pairs) // slots), np.zeros(len(pairs))
    vis = gains[slot[:, None], pairs].prod(axis=1) + sigma * rng.normal(size=(len(pairs), 2)) @ [1, 1j]
    samples = Samples(vis[:, None], np.full((len(vis), 1), sigma), zeros, pairs, slot, zeros, zeros, zeros)
    problem = gain_problem(samples, gain_error)
    return np.exp(
        solve_gains(problem, log_misfit(problem, np.ones(len(vis))), unit_gains(problem), 60).real.T
    )


def test_noise_does_not_raise_the_gains_of_weak_samples():
    assert solved_amplitudes(np.ones((200, 10)), 1 / 3, 0.2).mean() == pytest.approx(1, abs=0.015)


def test_a_bad_scan_gets_its_own_gain_and_spares_the_other_stations():
    gains = np.ones((10, 6))
    gains[3, 2] = 0.3
    assert solved_amplitudes(gains, 0.01, 0.02) == pytest.approx(gains, abs=0.02)


def test_the_flux_scale_is_that_of_the_sound_stations():
    times, band = np.arange(5.0), Spans(np.ones(1), np.ones(1))
    gains = 0.9 * np.exp(np.tile([0.05, -0.05, 0.02, -0.02, -1], (5, 1)))
    gains[1, 0], gains[2, 1] = 0.2, np.nan
    jones = Jones(Spans(times, times), band, tuple("ABCDE"), gains[:, None, :, None])
    assert flux_in_gains(jones, Spans(times[:1], times[-1:])) == pytest.approx([0.81])


def test_a_station_with_weak_scans_is_named_and_does_no_harm():
    trial = Trial(6, "point", 3000, "free", "weak scans")
    result = trial.image(solint="15s")
    assert max(trial.errors(result).values()) < 1
    assert len(np.unique(result.gains["mjd"])) == 2 * SCANS
    assert result.summary["rms"] >= result.summary["thermal_rms"]
    weakest = result.gains["station"][result.gains["amplitude"].argmin()]
    (note,) = (note for note in result.summary["notes"] if " records " in note)
    assert note.startswith(weakest) and f"in 4 of {2 * SCANS} intervals" in note


def test_four_stations_give_a_bright_jets_flux_but_not_a_faint_ones():
    bright = Trial(4, "long jet", 1200, "free", "dead scans", seed=1000)
    result, true = bright.image(steps=300), bright.components[:, 0].sum()
    assert abs(result.summary["flux"] - true) < 3 * result.summary["flux_error"] < 0.1 * true
    assert result.summary["chi2"]["vis"] < 2
    faint = Trial(4, "jet", 227, "referenced", "dead scans", seed=3719)
    with pytest.raises(kinems.FitError, match="could miss a knot") as failure:
        faint.image(steps=300)
    summary = failure.value.result.summary
    assert abs(summary["flux"] - faint.components[:, 0].sum()) < 3 * summary["flux_error"]


@pytest.mark.parametrize("trial", [Trial(4, "point", 2500, seed=2074), Trial(10, "point", 3000, seed=3)])
def test_a_point_between_pixels_keeps_its_flux_and_its_place_on_the_sky(trial):
    path = f"array{trial.stations}.ms"
    result, (flux, east, north, _) = trial.image(steps=300, save_model=True), trial.components[0]
    assert result.summary["flux"] == pytest.approx(flux, abs=4 * NOISE)
    with fits.open("trial-model.fits") as hdus, edit(path, "FIELD") as field:
        image, wcs = hdus[0].data.squeeze(), WCS(hdus[0].header).celestial
        place, cell = wcs.pixel_to_world(*ndimage.center_of_mass(image)[::-1]), hdus[0].header["CDELT2"]
        centre = SkyCoord(*field.getcell("PHASE_DIR", 0)[0], unit="rad", frame=place.frame)
    assert [one.deg / cell for one in centre.spherical_offsets_to(place)] == pytest.approx(
        [east, north], abs=0.03
    )
    left = column(path, "DATA") - column(path, "MODEL_DATA")
    assert abs(left[:, 0, 0]).mean() < 0.03 * flux


def test_a_faint_point_gains_no_flux_from_the_noise():
    grid, errors = ImageGrid(48, 1 / 3.2e8), []
    pairs = np.tile(np.transpose(np.triu_indices(6, 1)), (20, 1))
    for seed in range(30):
        rng, zeros = np.random.default_rng(seed), np.zeros(len(pairs), int)
        uvw, sigma = rng.uniform(-7e7, 7e7, (len(pairs), 3)) * [1, 1, 0], np.sqrt(len(pairs))
        vis = 15 * np.exp(2j * np.pi * uvw[:, 0] * 7.4 * grid.cell) + sigma * rng.normal(size=(300, 2)) @ [
            1,
            1j,
        ]
        samples = Samples(vis[:, None], sigma + zeros[:, None], uvw, pairs, zeros, zeros, zeros, 1e9 + zeros)
        errors.append(Components.of(samples, 0.0, grid, gains=False).flux - 15)
    assert abs(np.mean(errors)) < 0.6 and np.std(errors) < 1.5
