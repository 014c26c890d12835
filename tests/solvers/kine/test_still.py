import json
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

import kinems
from tests.references import aligned_snr, angle_between, blurred, polarisation, snr_db
from tests.sets import edit

GRID = {"size": 64, "cell": "100uas"}
CORRUPT = {"gain_error": 0.05, "phase_error": 180}


def jet(**options):
    return kinems.simulate(**{"output": "jet.ms", "fwhm": "160uas", "integrations": 2} | options)


def truth_and_model(simulation, result):
    """(stokes, y, x) of each, on the result's grid."""
    cube = result.cubes["model"]
    return simulation.sky.render(cube.axes.grid, cube.axes.times[0]), cube.values[0]


def test_calibrated_data_give_the_sky_in_place_with_no_options():
    simulation = jet(noise=0.02)
    result = kinems.image(simulation)
    truth, model = truth_and_model(simulation, result)
    assert result.summary["options"]["gains"] == "none"
    assert snr_db(blurred(truth[0], 3), blurred(model[0], 3)) > 25
    assert model.sum() == pytest.approx(1, rel=0.05)
    assert result.summary["rms"] < 1.3 * result.summary["thermal_rms"]
    assert fits.getdata("jet-model.fits")[0, 0] == pytest.approx(model[0])
    assert {"size", "cell", "data_products"} <= json.loads(Path("jet-summary.json").read_text())[
        "reasons"
    ].keys()


def test_corrupt_gains_are_noticed_and_recovered():
    simulation = jet(**CORRUPT)
    result = kinems.image(simulation, **GRID)
    truth, model = truth_and_model(simulation, result)
    assert aligned_snr(truth[0], model[0], 3) > 24
    stations = np.unique(result.gains["station"])
    names = list(result.summary["data"]["stations"])
    found = [result.gains["amplitude"][result.gains["station"] == name].mean() for name in stations]
    true = abs(simulation.gains.gains[0, 0, [names.index(name) for name in stations], 0])
    assert np.std(np.log(found / true)) < 0.4 * np.std(np.log(true))
    assert Path("jet-gains.csv").read_text().startswith("mjd,")


@pytest.mark.parametrize("products", ["cphase,logcamp", "amp,cphase,camp"])
def test_closures_alone_give_the_sky(products):
    simulation = jet(**CORRUPT)
    result = kinems.image(simulation, **GRID, data_products=products, flux=1)
    truth, model = truth_and_model(simulation, result)
    assert result.summary["options"]["gains"] == "selfcal"
    assert aligned_snr(truth[0], model[0], 3) > 22
    assert model.sum() == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize(
    ("errors", "gains"), [({}, "none"), (CORRUPT, "auto")], ids=["calibrated", "corrupt"]
)
def test_polarisation_has_iau_angles(errors, gains):
    simulation = jet(polarisation=0.15, noise=1e-3, **errors)
    truth, model = truth_and_model(simulation, kinems.image(simulation, **GRID, stokes="IQUV", gains=gains))
    truth, model = ([blurred(plane, 3) for plane in cube] for cube in (truth, model))
    bright = truth[0] > 0.05 * truth[0].max()
    (true_fraction, true_angle), (fraction, angle) = (
        polarisation([plane[bright] for plane in cube]) for cube in (truth, model)
    )
    assert angle_between(angle, true_angle).max() < 3
    assert abs(fraction / true_fraction - 1).max() < 0.1
    assert abs(model[3]).max() < 0.003 * model[0].max()


def test_a_mask_holds_in_the_model_and_in_its_saved_field():
    simulation, mask = jet(), np.zeros((64, 64), np.float32)
    mask[22:52, 22:62] = 1
    step = 100e-6 / 3600
    fits.writeto("mask.fits", mask, fits.Header({"CDELT1": -step, "CDELT2": step}))
    truth, model = truth_and_model(
        simulation, kinems.image(simulation, **GRID, mask="mask.fits", gains="none")
    )
    assert snr_db(blurred(truth[0], 3), blurred(model[0], 3)) > 25
    assert model[0][mask == 0].max() < 1e-25
    assert kinems.render("jet").model.to_numpy()[0, 0] == pytest.approx(model, rel=1e-5, abs=1e-25)


def test_an_interrupted_fit_resumes_to_the_same_image():
    simulation, options = jet(), GRID | {"gains": "none"}
    fractions = []

    def interrupt(stage, fraction, chi2):
        if chi2 is not None and fraction > 0.2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kinems.image(simulation, progress=interrupt, **options)
    assert not Path("jet-model.fits").exists()
    resumed = kinems.image(
        simulation, progress=lambda _, part, chi2: chi2 and fractions.append(part), **options
    )
    assert fractions[0] > 0.2
    assert not Path("jet-checkpoint").exists()
    assert (resumed.model == kinems.image(simulation, output="whole", **options).model).all()


@pytest.mark.parametrize("start", ["first", "first-model.fits", "jet-truth.fits"])
def test_a_saved_field_or_an_image_starts_a_fit(start):
    simulation = jet()
    kinems.image(simulation, output="first", gains="none", **GRID)
    result = kinems.image(simulation, start=start, steps=200, gains="none", **GRID)
    truth, model = truth_and_model(simulation, result)
    assert snr_db(blurred(truth[0], 3), blurred(model[0], 3)) > 25


def test_the_papers_recipe_finds_a_ring():
    simulation = kinems.simulate(sky="ring", fwhm="200uas", noise=0.02, scans=6, integrations=1)
    result = kinems.image(simulation, recipe="paper", size=16, cell="150uas", steps=600)
    truth, model = truth_and_model(simulation, result)
    assert snr_db(blurred(truth[0], 2), blurred(model[0], 2)) > 15


def test_a_fit_that_cannot_explain_the_data_fails_with_its_products_written():
    with pytest.raises(kinems.FitError, match="does not explain") as failure:
        kinems.image(jet(**CORRUPT), gains="none", steps=300, **GRID)
    assert failure.value.result.summary["chi2"]["vis"] > 10
    assert Path("jet-residual.fits").exists()


def test_too_few_stations_for_closures_are_refused():
    with edit(jet(**CORRUPT).path) as table:
        table.putcol("FLAG_ROW", table.getcol("ANTENNA2") > 2)
    with pytest.raises(kinems.InputError, match="logcamp needs 4 stations"):
        kinems.image("jet.ms", data_products="cphase,logcamp", **GRID)


def test_a_gain_error_that_no_term_would_use_is_refused():
    with pytest.raises(kinems.InputError, match="would ignore --gain-error"):
        kinems.image(jet(), **GRID, gains="none", gain_error=0.1)


def test_a_connected_array_gets_gains_only_if_the_fit_fails_without():
    def run(**errors):
        kinems.simulate(array="vla", sky="point", scans=4, integrations=2, overwrite=True, **errors)
        return kinems.image(
            "simulated.ms", method="kine", size=32, steps=300, antenna="0~9&", overwrite=True
        ).summary

    assert run()["options"]["gains"] == "none"
    summary = run(phase_error=30)
    assert summary["options"]["gains"] == "fit" and summary["flux"] == pytest.approx(1, rel=0.03)


def test_a_source_on_the_edge_of_the_field_fails():
    kinems.simulate(sky="point", output="point.ms", integrations=2)
    with pytest.raises(kinems.FitError, match="edge of the field"):
        kinems.image("point.ms", **GRID, phase_center="3mas,0mas", gains="none", steps=300)
