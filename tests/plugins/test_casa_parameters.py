"""The part of the CASA task that needs no CASA."""

import math
import runpy

import pytest
from astropy import units
from scipy.special import binom
from typer.testing import CliRunner

from kinems import options
from kinems.cli.app import app
from tests.peers import ROOT

TASK = runpy.run_path(ROOT / "plugins/casa/kinems_casa/parameters.py")
DEFAULTS = dict.fromkeys([*options.SELECTIONS, "field", "phasecenter"], "") | {
    "selectdata": True, "datacolumn": "corrected", "imsize": [100], "cell": [], "stokes": "I", "robust": 0.5,
    "weighting": "natural", "uvtaper": [""], "restoringbeam": [], "specmode": "mfs", "savemodel": "none",
    "niter": 0, "nsigma": 0.0, "threshold": 0.0, "scales": [], "deconvolver": "hogbom", "nterms": 2,
    "reffreq": "", "interactive": False, "nchan": -1, "start": "", "width": "", "vptable": "",
    "outframe": "LSRK", "restfreq": [], "veltype": "radio", "gridder": "standard",
}  # fmt: skip


@pytest.fixture
def parsed(monkeypatch):
    """The options that the command line makes of the task's words."""

    def parse(given, **own):
        seen = []
        monkeypatch.setattr("kinems.commands.image.image", lambda vis, chosen, progress: seen.append(chosen))
        words = TASK["flags"](TASK["translate"](given, own, DEFAULTS))
        assert CliRunner().invoke(app, ["image", "-q", *words, "--", "obs.ms"]).exit_code == 0
        return {name: getattr(seen[0], name) for name in seen[0].given()}

    return parse


def test_parameters_become_options(parsed):
    given = {
        "field": "--it's $HOME", "spw": ["0:1;3"], "imsize": [64, 64], "cell": 2.0, "datacolumn": "data",
        "uvtaper": ["3arcsec", "2arcsec", "-10deg"], "robust": 0, "specmode": "cubedata", "niter": 7,
        "restoringbeam": [{"value": 4, "unit": "arcsec"}], "savemodel": "modelcolumn", "threshold": "0.0mJy",
    }  # fmt: skip
    assert parsed(given, seed=3) == {
        "field": "--it's $HOME", "spw": "0:1;3", "size": 64, "cell": "2arcsec", "data_column": "DATA",
        "uvtaper": "3arcsec,2arcsec,-10deg", "robust": 0, "channels": 0, "seed": 3,
        "stokes": "I", "restoring_beam": "4arcsec", "save_model": True, "weighting": "natural",
        "frames": "all", "outframe": "data",
    }  # fmt: skip
    assert parsed({})["method"] == "dirty"
    assert parsed({"niter": 500}, method="kine")["steps"] == 500
    assert set(TASK["SELECTIONS"]) == set(vars(options.SelectionOptions()))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"selectdata": False, "spw": "1", "intent": "*TARGET*"}, {"spw": "1", "intent": "*TARGET*"}),
        ({"niter": 999}, {"method": None, "passes": None}),
        ({"niter": 1000}, {"method": None, "passes": None}),
        ({"interactive": 0, "nchan": 5, "scales": [0, 5], "threshold": "1mJy"}, {"channels": 1}),
        ({"stokes": "Q"}, {"stokes": "IQU"}),
        ({"phasecenter": 0}, {"phase_center": "0"}),
        ({"imsize": [32, 64], "cell": ["60arcsec", "1arcmin"]}, {"size": 32, "height": 64}),
        ({"niter": 1, "threshold": "0.5mJy", "gridder": "mosaic"}, {"threshold": 5e-4}),
        ({"niter": 1, "threshold": 0.25, "weighting": "briggsbwtaper"}, {"threshold": 0.25}),
        ({"spw": ["0", "1"], "field": ["a", "a"]}, {"spw": None, "field": "a"}),
        ({"uvtaper": ["0arcsec"]}, {"uvtaper": None}),
        ({"uvtaper": ["2arcsec", "3arcsec", "10deg"]}, {"uvtaper": "3arcsec,2arcsec,100deg"}),
        ({"specmode": "cubedata", "spw": "1", "nchan": 2, "start": 1, "width": 2},
         {"spw": "1", "channels": 2, "first_channel": "1", "width": "2"}),
        ({"specmode": "cube", "nchan": 3}, {"channels": 3, "width": "1", "outframe": "lsrk"}),
        ({"specmode": "cube", "start": {"value": -4.0, "unit": "km/s"}, "outframe": "BARY", "restfreq": 1e9},
         {"channels": 0, "first_channel": "-4.0km/s", "outframe": "bary", "restfreq": "1000000000Hz"}),
        ({"niter": 1, "deconvolver": "mtmfs", "reffreq": 1e9}, {"nterms": "2", "reffreq": "1000000000Hz"}),
        ({"niter": 1}, {"nterms": None}),
    ],
    ids=str,
)  # fmt: skip
def test_values_that_tclean_takes(parsed, given, expected):
    found = parsed(given)
    assert {name: found.get(name) for name in expected} == expected


@pytest.mark.parametrize("taper", ["910.18", "910.18lambda", ["0.91018klambda"] * 2])
def test_a_taper_in_wavelengths_has_the_width_in_tclean_s_help(parsed, taper):
    assert float(parsed({"uvtaper": taper})["uvtaper"].removesuffix("arcsec")) == pytest.approx(100, rel=1e-5)


def test_optical_velocities_put_the_first_and_last_planes_where_astropy_does(parsed):
    found = parsed(
        {"specmode": "cube", "veltype": "optical", "start": "9000km/s", "width": "-20km/s", "nchan": 11}
    )
    radio = units.Quantity(found["first_channel"]) + [0, 10] * units.Quantity(found["width"])
    frequency = radio.to("Hz", units.doppler_radio(1 * units.GHz))
    assert frequency.to_value("km/s", units.doppler_optical(1 * units.GHz)) == pytest.approx([9000, 8800])


def test_taylor_terms_give_a_power_law_s_expansion():
    """(1 + w)^α has the binomial coefficients, and α^k / k! as its terms in ln(1 + w)."""
    taylor_term = runpy.run_path(ROOT / "plugins/casa/kinems_casa/fits_parts.py")["taylor_term"]
    terms = [(-0.7) ** k / math.factorial(k) for k in (1, 2, 3)]
    assert [taylor_term(terms, k) for k in (1, 2, 3)] == pytest.approx(binom(-0.7, [1, 2, 3]))


@pytest.mark.parametrize(
    ("given", "own"),
    [
        ({"vptable": "beams.tab"}, {}),
        ({"interactive": 1}, {}),
        ({"threshold": "3sigma", "niter": 1}, {}),
        ({"specmode": "cubedata", "start": "1km/s", "veltype": "gamma"}, {}),
        ({"specmode": "cube", "start": {"refer": "BARY", "m0": {"value": 1, "unit": "m/s"}}}, {}),
        ({"specmode": "cube", "outframe": "REST"}, {}),
        ({"uvtaper": ["300m"]}, {}),
        ({"cell": ["1arcsec", "2arcsec"]}, {}),
        ({"savemodel": "virtual"}, {}),
        ({"niter": 0}, {"method": "kine"}),
        ({"nsigma": 3}, {"method": "kine"}),
        ({"imsize": 64}, {"size": 32}),
    ],
)
def test_what_cannot_be_honoured_is_refused(given, own):
    with pytest.raises(ValueError, match=r"honour|already set"):
        TASK["translate"](given, own, DEFAULTS)
