import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from safetensors.numpy import save_file

import kinems
from kinems.io.weights import read_weights, shipped_weights, write_weights
from tests.references import blurred, snr_db
from tests.sets import edit

SIZE, CELL = 96, 0.8
POINT = 30, 70


def sky(point=1.0, ring=0.0):
    y, x = np.indices((SIZE, SIZE))
    image = np.exp(-0.5 * ((np.hypot(y - 56, x - 38) - 11) / 2.5) ** 2) * (1 + np.tanh((x - 38) / 12))
    image *= ring / image.sum()
    image[POINT] += point
    return image


def write(path, values, **cards):
    header = fits.Header({"CDELT1": -CELL / 3600, "CDELT2": CELL / 3600} | cards)
    fits.writeto(path, values.astype(np.float32), header, overwrite=True)
    return path


def observe(values, cards=(), **options):
    defaults = {"array": "vla", "scans": 8, "integrations": 2, "noise": 0.02, "output": "obs.ms"}
    return kinems.simulate(sky=write("sky.fits", values, **dict(cards)), **defaults | options)


def image(**options):
    return kinems.image("obs.ms", **{"size": SIZE, "cell": f"{CELL}arcsec", "overwrite": True} | options)


def plane(cube):
    return cube.to_numpy()[0, 0, 0]


def test_a_connected_array_gets_the_gunet_and_the_true_sky():
    truth = sky(point=0.2, ring=2.0)
    observe(truth)
    result = image()
    assert result.summary["options"]["method"] == "gunet"
    assert snr_db(blurred(truth, 2), blurred(plane(result.model), 2)) > 25
    assert result.summary["flux"] == pytest.approx(2.2, rel=0.02)
    assert result.summary["rms"] == pytest.approx(result.summary["thermal_rms"], rel=0.2)


@pytest.mark.parametrize("method", ["unet", "gunet-paper"])
def test_the_papers_networks_reach_the_noise_and_the_true_sky(method):
    truth = sky(point=0.2, ring=2.0)
    observe(truth)
    result = image(method=method)
    assert snr_db(blurred(truth, 2), blurred(plane(result.model), 2)) > 22
    assert snr_db(plane(image().image), plane(result.image)) > 20
    assert result.summary["flux"] == pytest.approx(2.2, rel=0.03)
    assert result.summary["rms"] == pytest.approx(result.summary["thermal_rms"], rel=0.2)


def test_weights_for_one_pass_make_it_alone_and_then_reach_the_noise():
    """With no correction, the paper's reconstruction is the dirty image, sidelobes and all."""
    arrays = {name: np.float32(one) for name, one in read_weights(shipped_weights("unet"))[1].items()}
    arrays["params/Conv_0/kernel"] = arrays["params/Conv_0/kernel"][:, :, :1]
    arrays["params/Conv_19/kernel"] *= 0
    arrays["params/Conv_19/bias"] *= 0
    write_weights(Path("one.safetensors"), "unet", arrays, {})
    observe(sky())
    far = np.hypot(*(np.indices((SIZE, SIZE)) - np.reshape(POINT, (2, 1, 1)))) > 16
    first = plane(image(weights="one.safetensors", passes=1).model)
    assert abs(first[far]).max() > 0.02 * first.max()
    result = image(weights="one.safetensors")
    assert result.summary["flux"] == pytest.approx(1, rel=0.02)
    assert abs(plane(result.image)[far]).max() < 5 * result.summary["thermal_rms"]


@pytest.mark.parametrize("seed", range(3))
def test_noise_stays_noise(seed):
    observe(sky(point=1e-9), seed=seed)
    result = image()
    assert abs(plane(result.image - result.residual)).max() < result.summary["thermal_rms"]


@pytest.mark.parametrize("dynamic_range", [300, 1e5])
def test_a_point_has_its_flux_and_no_companions(dynamic_range):
    observe(sky(), noise=75 / dynamic_range)
    result = image()
    assert result.summary["flux"] == pytest.approx(1, rel=0.02)
    far = np.hypot(*(np.indices((SIZE, SIZE)) - np.reshape(POINT, (2, 1, 1)))) > 16
    assert abs(plane(result.image)[far]).max() < 5 * result.summary["thermal_rms"]


@pytest.mark.parametrize(("flux_unit", "weight_unit"), [(1, 1e6), (1, 1e-6), (1e-6, 1), (1e4, 1)])
def test_units_of_flux_and_weight_do_not_matter(flux_unit, weight_unit):
    observe(sky(point=0.2, ring=2.0))
    before = plane(image().model)
    with edit("obs.ms") as table:
        table.putcol("DATA", flux_unit * table.getcol("DATA"))
        for name in {"WEIGHT", "WEIGHT_SPECTRUM"} & set(table.colnames()):
            table.putcol(name, weight_unit * table.getcol(name))
    assert snr_db(before, plane(image().model) / flux_unit) > 40


def test_polarisation_keeps_its_signs():
    total = sky(point=0.2, ring=2.0)
    swing = np.linspace(0, 2 * np.pi, SIZE)
    truth = np.array([total, 0.3 * total * np.cos(2 * swing), -0.2 * total, 0 * total])
    observe(truth, {"CTYPE3": "STOKES"}, noise=0.005)
    result = image(stokes="IQUV")
    model = result.model.to_numpy()[0, 0]
    assert all(snr_db(blurred(truth[n], 3), blurred(model[n], 3)) > 20 for n in range(3))
    assert abs(model[3]).sum() < 1e-3


def test_any_size_keeps_the_sky_in_place():
    observe(sky())
    model = plane(image(size=83).model)
    assert np.unravel_index(model.argmax(), model.shape) == tuple(np.array(POINT) - SIZE // 2 + 83 // 2)


def test_a_mask_confines_the_model():
    observe(sky(point=1.0, ring=0.5))
    mask = np.zeros((SIZE, SIZE))
    mask[20:40, 60:80] = 1
    model = plane(image(mask=write("mask.fits", mask)).model)
    assert not model[mask == 0].any()
    assert model.sum() == pytest.approx(1, rel=0.03)


def test_limits_stop_early_and_a_start_goes_on():
    truth = sky(point=0.2, ring=2.0)
    observe(truth)
    early = image(passes=1, output="early")
    assert image(nsigma=1e6).summary["flux"] == 0
    resumed = image(start="early", passes=1)
    assert resumed.summary["passes"] == 1
    assert resumed.summary["chi2_history"][0] == pytest.approx(early.summary["chi2"]["vis"], rel=0.05)
    assert snr_db(truth, plane(image(start="early").model)) > snr_db(truth, plane(early.model)) + 3


def _truncated(path):
    path.write_bytes(shipped_weights("gunet").read_bytes()[:-999])


def _flipped(path):
    data = bytearray(shipped_weights("gunet").read_bytes())
    data[-999] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda path: None, {}, "does not exist"),
        (_truncated, {}, "damaged"),
        (_flipped, {}, "checksum"),
        (lambda path: save_file({"a": np.ones(2)}, path), {}, "not a kinems weights file"),
        (lambda path: save_file({}, path, {"format": "kinems weights", "version": "99"}), {}, "version 99"),
        (lambda path: write_weights(path, "gunet", {"a": np.ones(2)}, {}), {}, "do not fit"),
        (lambda path: shutil.copy(shipped_weights("unet"), path), {"method": "gunet"}, "holds unet"),
    ],
)
def test_bad_weights_are_refused(make, options, message):
    observe(sky())
    make(Path("w.safetensors"))
    with pytest.raises(kinems.InputError, match=message):
        image(weights="w.safetensors", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "dirty", "gains": "fit"}, "would ignore --gains"),
        ({"method": "kine", "gains": "none", "solint": "1min"}, "would ignore --solint"),
        ({"nterms": 6}, "needs as many frequencies"),
        ({"method": "kine", "passes": 3}, "would ignore --passes"),
        ({"cell": "10mas"}, "across the finest fringe"),
        ({"size": 9000}, "limit of 8192"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(options, message):
    observe(sky())
    with pytest.raises(kinems.InputError, match=message):
        image(**options)


def test_a_repeating_psf_does_not_split_a_real_source(real):
    result = kinems.image(real.ms("wsrt_3c343"))
    model = plane(result.model)
    assert model[128, 128] == model.max() == pytest.approx(2.9, rel=0.1)
    assert result.summary["flux"] < 4


def test_a_repeating_psf_without_a_dominant_source_is_refused(real):
    with pytest.raises(kinems.InputError, match="PSF repeats"):
        kinems.image(real.ms("lofar_bda"))
    assert {path.name for path in Path().iterdir()} == set()


def test_a_snapshot_is_imaged_only_if_calibrated():
    observe(sky(point=0.2, ring=2.0), scans=1, integrations=6)
    assert image().summary["flux"] == pytest.approx(2.2, rel=0.05)
    observe(sky(), scans=1, integrations=6, phase_error=180, overwrite=True)
    with pytest.raises(kinems.FitError, match="Calibrate it"):
        image()
    with pytest.raises(kinems.FitError, match="does not explain"):
        image(method="kine", steps=200)
    with pytest.raises(kinems.FitError, match="Calibrate it"):
        image(method="unet")


def test_a_snapshot_by_four_stations_is_refused():
    observe(sky(), scans=1)
    with pytest.raises(kinems.InputError, match="4 stations"):
        image(antenna="0~3&")


def test_uncalibrated_data_fail_where_no_neighbours_measure_the_noise():
    observe(sky(), integrations=1, phase_error=180)
    with pytest.raises(kinems.FitError, match="Calibrate it"):
        image()


def test_faint_points_have_fluxes_as_good_as_the_noise_allows():
    truth, places = np.zeros((SIZE, SIZE)), tuple(np.mgrid[12:90:18, 12:90:18].reshape(2, -1))
    truth[places] = np.geomspace(0.01, 1, 25)
    observe(truth)
    result = image(weighting="natural")
    fluxes = [plane(result.model)[y - 3 : y + 4, x - 3 : x + 4].sum() for y, x in zip(*places, strict=True)]
    assert np.sqrt(np.mean((fluxes - truth[places]) ** 2)) < 2 * result.summary["thermal_rms"]


def test_a_sparse_vlbi_array_is_left_to_kine():
    with pytest.raises(kinems.InputError, match="--method kine"):
        kinems.image(kinems.simulate(array="eht", sky="ring"), method="gunet")


def test_limits_and_a_start_hold_where_the_psf_repeats(real):
    def run(**options):
        return kinems.image(real.ms("wsrt_3c343"), overwrite=True, **options).summary

    whole, early = run(output="whole"), run(passes=1)
    assert early["passes"] == 1 < whole["passes"] and early["rms"] > whole["rms"]
    assert run(nsigma=1e6)["flux"] == 0
    assert run(start="whole", passes=1)["rms"] < 1.1 * whole["rms"]


def test_a_start_needs_a_unit_of_flux():
    observe(sky())
    with pytest.raises(kinems.InputError, match="gives no flux"):
        image(start=write("start.fits", sky(), BUNIT="K"))


@pytest.mark.parametrize("method", ["unet", "gunet-paper"])
def test_the_papers_networks_invent_no_sources_on_sparse_coverage(method):
    result = kinems.image(kinems.simulate(array="vlba", sky="point"), method=method, size=SIZE)
    restored = plane(result.image)
    far = np.hypot(*np.indices(restored.shape) - SIZE // 2) > 18  # two beams
    assert abs(restored[far]).max() < 5 * result.summary["thermal_rms"]
    assert result.summary["flux"] == pytest.approx(1, rel=0.02)


def test_the_default_field_widens_to_hold_a_source_outside():
    truth = np.zeros((400, 400))
    truth[200, 200], truth[380, 120] = 0.2, 1
    observe(truth)
    result = image(size=None, uvrange=">1km")
    assert 400 < result.summary["options"]["size"] < 500
    assert result.summary["flux"] == pytest.approx(1.2, rel=0.02)
    assert result.summary["rms"] == pytest.approx(result.summary["thermal_rms"], rel=0.2)


def test_a_few_wild_samples_do_not_fail_a_good_image():
    observe(sky(point=0.002), integrations=4)
    with edit("obs.ms") as table:
        data, rng = table.getcol("DATA"), np.random.default_rng(0)
        table.putcol("DATA", data * np.where(rng.random((len(data), 1, 1)) < 0.01, 20, 1))
    assert image().summary["chi2"]["vis"] == pytest.approx(1, rel=0.3)


def test_absorption_is_imaged():
    observe(sky(point=0.2, ring=0.5))
    with edit("obs.ms") as table:
        table.putcol("DATA", -table.getcol("DATA"))
    assert snr_db(blurred(-sky(point=0.2, ring=0.5), 3), blurred(plane(image().model), 3)) > 20
