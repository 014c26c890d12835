import csv
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

import kinems
from kinems.imaging.component_lists import read_sky
from tests.real_data import CLEAN_IMAGE
from tests.solvers.kine.skies import observe

JET = np.array([[0.6, 0, 0, 0], [0.2, -500, 200, 300], [0.1, -1500, 900, 600]])  # Jy, and µas
COLUMNS = ("flux_jy", "east_mas", "north_mas", "fwhm_mas")
TRUTH = JET * [1, 1e-3, 1e-3, 1e-3]
START = "! by hand\n0.5v 0v 0v\n0.2v 0.5v -60v 0.25 1 0 1\n0.1v 1.7v -60v 0.5v 1 0 1\n"


def jet(path="jet.ms", **errors):
    return observe(path, lambda channel, hertz: JET, frequency="15GHz", noise=0.01, **errors)


def sigmas(table):
    found, errors = (np.transpose([table[name + end] for name in COLUMNS]) for end in ("", "_error"))
    return ((found - TRUTH) / np.where(errors > 1e-6, errors, np.inf)).ravel()


@pytest.mark.parametrize(
    ("errors", "gains"),
    [({}, "auto"), ({"gain_error": 0.1, "phase_error": 3}, "auto"), ({"phase_error": 3}, "closures")],
)
def test_a_jet_is_found_from_nothing_within_its_errors(errors, gains):
    result = kinems.modelfit(jet(**errors), gains=gains)
    assert result.summary["epochs"][0]["gains"] == bool(errors)
    assert abs(sigmas(result.components)).max() < 3.5
    assert result.components["radius_mas_error"].max() < 0.02
    with Path("jet-components.csv").open() as table:
        core, _, knot = csv.DictReader(table)
    assert 0 < float(core["fwhm_limit_mas"]) < 0.1
    assert (core["tb_k"], knot["fwhm_limit_mas"]) == ("nan", "nan")
    kelvins = 1.222e12 * float(knot["flux_jy"]) / (float(knot["fwhm_mas"]) * 15) ** 2
    assert float(knot["tb_k"]) == pytest.approx(kelvins, rel=1e-3)


def test_errors_are_the_scatter_over_epochs():
    simulation = kinems.simulate(sky="core-jet", epochs=12, gain_error=0.1, phase_error=180, integrations=1)
    table, knots = kinems.modelfit(simulation).components, simulation.sky.knots(0)[1]
    truths = [knots.flux, *np.degrees([knots.east, knots.north, knots.width]) * 3.6e6]
    for name, truth in zip(COLUMNS, truths, strict=True):
        z = (table[name].reshape(12, 5) - truth)[:, 1:] / table[f"{name}_error"].reshape(12, 5)[:, 1:]
        assert 0.5 < np.sqrt(np.mean(z**2)) < 1.5
    assert len(list(Path("simulated-components").glob("*.mod"))) == 12


def test_a_difmap_start_holds_what_it_does_not_mark():
    Path("start.mod").write_text(START)
    table = kinems.modelfit(jet(), start="start.mod").components
    assert (table["fwhm_mas"][1], table["fwhm_mas_error"][1]) == (pytest.approx(0.25), 0)
    assert table["east_mas"] == pytest.approx(TRUTH[:, 1], abs=0.03)


def test_models_pass_through_both_formats_and_start_a_fit():
    kinems.modelfit(jet())
    kinems.export("jet-components.mod", output="cc.fits")
    table = fits.getdata("cc.fits", "AIPS CC")
    found = np.transpose([table[name] for name in ("FLUX", "DELTAX", "DELTAY", "MAJOR AX")])
    assert found * [1, 3.6e6, 3.6e6, 3.6e6] == pytest.approx(TRUTH, abs=0.05)
    with fits.open("cc.fits") as hdus:
        hdus[0].writeto("pixels.fits")
    kinems.export("pixels.fits")
    for start in ("cc.fits", "pixels.fits", "pixels.mod"):
        result = kinems.modelfit(jet(f"{start}.ms", phase_error=3), start=start)
        assert result.components["north_mas"] == pytest.approx(TRUTH[:, 2], abs=0.03)


@pytest.mark.parametrize(
    ("text", "cause"), [("1 2 three", "Line 1"), ("!", "no comp"), ("1 0 0 1 1 0 6", "type 6")]
)
def test_a_bad_model_is_refused(text, cause):
    Path("bad.mod").write_text(text)
    with pytest.raises(kinems.InputError, match=cause):
        kinems.export("bad.mod")


@pytest.mark.parametrize("gains", ["auto", "none"])
def test_noise_gives_no_component(gains):
    with pytest.raises(kinems.FitError, match="No component"):
        kinems.modelfit(kinems.simulate(sky="point", flux=1e-6, noise=0.1), gains=gains)


def test_a_real_clean_table_lies_on_its_images_emission(real):
    path = real.folder / CLEAN_IMAGE
    sky, image, overlaps = read_sky(path)[0], fits.getdata(path)[0, 0], []
    for shift in (0, 1):  # in the jet, the pixels under the components are brighter than their mirror images
        x, y = np.rint(np.degrees([sky.east * (2 * shift - 1), sky.north]) * 3.6e7 + [[255], [256]]).astype(
            int
        )
        overlaps.append((sky.flux * image[y, x])[abs(x - 255) > 4].sum())
    assert overlaps[0] > 1.5 * overlaps[1]


def test_a_mojave_epoch_fits_no_worse_than_difmaps_components(real):
    vis, theirs = real.files("uvfits/mojave_0506/*2010_07_12*"), real.files("references/*/*2010_07_12.mod")
    ours, refined = (kinems.modelfit(vis, start=start, overwrite=True) for start in (None, theirs[0]))
    assert ours.summary["epochs"][0]["chi2"] <= refined.summary["epochs"][0]["chi2"] + 1e-3
    assert sorted(refined.components["flux_jy"]) == pytest.approx(
        sorted(read_sky(theirs[0])[0].flux), rel=0.1
    )
