import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from PIL import Image

import kinems
from kinems.sky.grid import ImageGrid
from kinems.solvers.kine.model.window import Window
from kinems.solvers.kine.training.video import VideoFit
from tests.references import UAS, aligned_snr, blurred, peak, snr_db
from tests.sets import column, edit

DAY = 86400.0
GRID = {"size": 96, "cell": "100uas"}
KNOTS = {"sky": "knots", "fwhm": "160uas", "speed": 22.7, "integrations": 1}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Eleven epochs, so two segments, through unknown gains: the simulation, the result and its prefix."""
    prefix = tmp_path_factory.mktemp("video") / "knots"
    simulation = kinems.simulate(output=f"{prefix}.ms", epochs=11, gain_error=0.05, phase_error=180, **KNOTS)
    return simulation, kinems.image(simulation, output=prefix, **GRID), prefix


def fidelity(simulation, cube):
    """Each frame's SNR in dB at three pixels' resolution, with no shift allowed."""
    truths = (simulation.sky.render(cube.axes.grid, time)[0] for time in cube.axes.times)
    return [
        snr_db(blurred(truth, 3), blurred(frame * truth.sum() / frame.sum(), 3))
        for truth, frame in zip(truths, cube.values[:, 0], strict=True)
    ]


def test_every_frame_matches_its_epoch_with_the_core_at_the_centre(fitted):
    simulation, result, _ = fitted
    assert min(fidelity(simulation, result.cubes["model"])) > 24
    assert abs(np.array([peak(frame) for frame in result.model.to_numpy()[:, 0, 0]]) - 48).max() < 0.2


def test_segments_that_train_as_one_batch_as_on_a_gpu_each_fit_their_own_epochs(fitted, monkeypatch):
    monkeypatch.setattr(VideoFit, "_batch_size", lambda video, operator: len(video.runs))
    with suppress(kinems.FitError):  # so few steps need not reach the noise
        kinems.image(fitted[0], output="batch", steps=100, **GRID)
    model, alone = fits.getdata("batch-model.fits")[0], fitted[1].model.to_numpy()[:, 0, 0]
    likeness = [[snr_db(blurred(one, 3), blurred(frame, 3)) for one in alone] for frame in model]
    assert list(np.argmax(likeness, axis=1)) == list(range(11))
    assert np.diagonal(likeness).min() > 15


def test_the_empty_sky_is_dark_right_up_to_the_knots(fitted):
    simulation, result, _ = fitted
    cube = result.cubes["model"]
    for time, frame in zip(cube.axes.times, cube.values[:, 0], strict=True):
        truth = simulation.sky.render(cube.axes.grid, time)[0]
        assert np.sqrt(np.mean(frame[truth < 1e-7 * truth.max()] ** 2)) < 3e-6 * frame.max()


def test_the_cube_its_frames_and_the_animation_agree(fitted):
    simulation, result, prefix = fitted
    times, epoch = column(simulation.path, "TIME"), column(simulation.path, "OBSERVATION_ID")
    dates = fits.getdata(f"{prefix}-model.fits", "TIMES")["MJD"]
    assert dates == pytest.approx([times[epoch == one].mean() / DAY for one in range(11)], abs=0.05)
    frame, header = fits.getdata(f"{prefix}-frames/t0007-model.fits", header=True)
    assert (frame[0, 0] == result.model[7, 0, 0]).all()
    assert (header["MJD-OBS"], header["CTYPE3"]) == (pytest.approx(dates[7], abs=1e-6), "FREQ")
    with Image.open(f"{prefix}-video.gif") as animation:
        assert animation.n_frames == 11


def test_a_rendered_frame_is_the_fitted_one_whatever_else_is_asked_for(fitted):
    _, result, prefix = fitted
    dates = result.summary["mjd"]
    assert (kinems.render(prefix, output="all").model == result.model).all()
    alone = kinems.render(prefix, output="one", times=[dates[3] + 20]).model
    among = kinems.render(prefix, output="two", times=[dates[0], dates[3] + 20]).model
    assert (alone.to_numpy()[0] == among.to_numpy()[1]).all()


@pytest.mark.parametrize("cell", ["37uas", "250uas"])
def test_rendering_on_other_pixels_keeps_flux_and_position(fitted, cell):
    _, result, prefix = fitted
    model = kinems.render(prefix, output="out", cell=cell).model
    for one in (lambda cube: cube, lambda cube: cube * cube.east * 1e3):
        assert one(model).sum(("north", "east")).to_numpy() == pytest.approx(
            one(result.model).sum(("north", "east")).to_numpy(), abs=0.008
        )


def test_the_video_is_right_between_epochs_and_has_no_jump_between_segments(fitted):
    simulation, _, prefix = fitted
    cube = kinems.render(prefix, output="fine", every="4d").cubes["model"]
    assert min(fidelity(simulation, cube)) > 20
    shapes = np.array([blurred(frame / frame.sum(), 3) for frame in cube.values[:, 0]])
    steps = np.linalg.norm(np.diff(shapes, axis=0), axis=(1, 2))
    assert steps.max() < 4 * np.median(steps)


def test_times_outside_the_video_and_damaged_fields_are_refused(fitted):
    with pytest.raises(kinems.InputError, match="outside the fitted frames"):
        kinems.render(fitted[2], output="out", times="1999-01-01")
    Path("cut-field.safetensors").write_bytes(Path(f"{fitted[2]}-field.safetensors").read_bytes()[:-100])
    with pytest.raises(kinems.InputError, match="damaged"):
        kinems.render("cut")


def test_flow_and_tracks_measure_the_knots_speed(fitted):
    motion = kinems.flow(fitted[2], output="out", redshift=0.593)
    east = motion.beta.east.to_numpy()
    clear = motion.beta.isel(east=(east < -1e-3) & (east > -3e-3))
    assert float(clear.sel(direction="speed").median()) == pytest.approx(22.7, rel=0.1)
    assert float(clear.sel(direction="east").median()) < -15
    moving = [one["beta"] for one in motion.summary["components"] if one["frames"] > 10 and one["beta"] > 3]
    assert len(moving) >= 3
    assert np.median(moving) == pytest.approx(22.7, rel=0.05)
    assert fits.getval("out-flow.fits", "BUNIT") == "mas/yr"
    assert len(motion.beta.time) == 10 and set(motion.tracks["mjd"]) == set(fitted[1].summary["mjd"])
    knots = [one for one in motion.summary["components"][1:] if one["frames"] > 10]
    assert all(abs(one["beta"] - 22.7) < 3 * one["beta_error"] < 1 for one in knots)
    # Knots leave the core whenever they have travelled 3, 9, 15... of the sky's units.
    sky = fitted[0].sky
    for one in knots:
        days = sky.unit / sky.speed * 365.25
        late = (one["ejection_mjd"] - sky.start / DAY) % (6 * days) - 3 * days
        assert abs(late) < 3 * one["ejection_mjd_error"] < 60


def test_flow_without_the_data_measures_the_video_and_says_so(fitted, caplog):
    Path("alone-field.safetensors").write_bytes(Path(f"{fitted[2]}-field.safetensors").read_bytes())
    motion = kinems.flow("alone", redshift=0.593, every="100d")
    moving = [one["beta"] for one in motion.summary["components"][1:] if one["frames"] > 8]
    assert np.median(moving) == pytest.approx(22.7, rel=0.05)
    assert "fitted to the video itself" in caplog.text


def test_an_empty_epoch_is_left_out_and_the_rest_keep_their_dates_and_light_curve(caplog):
    simulation = kinems.simulate(epochs=4, phase_error=180, **KNOTS)
    with edit(simulation.path) as table:
        table.putcol("FLAG_ROW", table.getcol("OBSERVATION_ID") == 1)
    dates = simulation.truth.axes.times / DAY
    Path("curve.csv").write_text("MJD,Jy\n" + "".join(f"{date},{2 + n}\n" for n, date in enumerate(dates)))
    result = kinems.image(
        simulation, light_curve="curve.csv", data_products="cphase,logcamp", gain_error=1, steps=300, **GRID
    )
    assert "no usable data" in caplog.text
    assert result.summary["mjd"] == pytest.approx(dates[[0, 2, 3]], abs=1e-6)
    assert result.summary["flux_by_frame"] == pytest.approx([2, 4, 5], rel=1e-4)


def test_a_video_holds_still_on_a_chosen_knot():
    simulation = kinems.simulate(epochs=4, cadence="40d", **KNOTS)
    knots = simulation.sky.knots(simulation.truth.axes.times[0])[1]
    feature = f"{knots.east[2] / UAS:.0f}uas,{knots.north[2] / UAS:.0f}uas"
    model = kinems.image(simulation, align=feature, steps=500, **GRID).model.to_numpy()[:, 0, 0]
    assert abs(np.array([peak(frame[43:54, 43:54]) for frame in model]) - 5).max() < 0.5


def test_closures_from_a_gaussian_start_hold_a_chosen_knot_still_and_let_the_core_recede():
    simulation = kinems.simulate(epochs=3, phase_error=180, scans=6, **KNOTS)
    knots = [simulation.sky.knots(time)[1] for time in simulation.truth.axes.times]
    east, north = np.array([(one.east[2], one.north[2]) for one in knots]).T / UAS
    options = {"start": "600uas", "gains": "selfcal", "steps": 400, "size": 64, "cell": "150uas"}
    with suppress(kinems.FitError):  # so few steps need not reach the noise
        kinems.image(simulation, output="out", align=f"{east[0]}uas,{north[0]}uas", **options)
    cores = np.array([peak(frame) for frame in fits.getdata("out-model.fits")[0]])
    assert cores == pytest.approx(32 + np.column_stack([-north, east]) / 150, abs=0.5)


def test_static_and_dynamic_fields_part_a_ring_from_its_hotspot():
    night = {"array": "eht", "declination": -29, "duration": "2h", "scans": 24, "integrations": 1}
    simulation = kinems.simulate(sky="hotspot", **night)
    result = kinems.image(
        simulation, frames="scan", static=True, gains="none", size=32, cell="4uas", steps=500
    )
    cube = result.cubes["model"]
    truth = np.array([simulation.sky.render(cube.axes.grid, time)[0] for time in cube.axes.times])
    assert aligned_snr(truth.min(axis=0), result.static[0, 0, 0], 4) > 15
    moving = zip(truth - truth.min(axis=0), result.dynamic.to_numpy()[:, 0, 0], strict=True)
    misses = [np.hypot(*(peak(blurred(true, 3)) - peak(blurred(found, 3)))) for true, found in moving]
    assert np.median(misses) < 1.5


def test_emission_that_the_window_misses_is_fitted_after_all(monkeypatch):
    simulation = kinems.simulate(epochs=2, **KNOTS)
    monkeypatch.setattr(Window, "around", lambda *_: Window(48, (24, 24)))
    model = kinems.image(simulation, steps=400, gains="none", **GRID).cubes["model"]
    truth = simulation.sky.render(ImageGrid(96, 100 * UAS), model.axes.times[0])[0]
    assert model.values[0, 0, :, 72:].sum() == pytest.approx(truth[:, 72:].sum(), rel=0.15)


def test_frames_sharded_over_devices_give_the_same_sky():
    simulation = kinems.simulate(epochs=3, phase_error=180, **KNOTS)
    flags = "--xla_force_host_platform_device_count=2 --xla_dump_to=dump --xla_dump_hlo_module_re=_train"
    command = [sys.executable, "-m", "kinems", "image", "simulated.ms"]
    command += ["--size=96", "--cell=100uas", "--steps=600"]
    environment = {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    subprocess.run(command, check=True, env=os.environ | environment, timeout=600)
    (compiled_once,) = Path("dump").glob("*after_optimizations.txt")
    assert "all-reduce" in compiled_once.read_text()
    assert min(fidelity(simulation, kinems.render("simulated").cubes["model"])) > 22


def test_a_render_replaces_all_of_an_earlier_one_but_never_the_fit(fitted):
    prefix = fitted[2]
    assert Path("out-video.gif") in kinems.render(prefix, output="out").files
    kinems.render(prefix, output="out", times=fitted[1].summary["mjd"][0], overwrite=True)
    assert list(Path().glob("out*")) == [Path("out-model.fits")]
    with pytest.raises(kinems.InputError, match="prefix of a fit"):
        kinems.render(prefix, output=prefix, overwrite=True)
