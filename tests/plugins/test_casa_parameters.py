"""The part of the CASA task that needs no CASA."""

import runpy

import pytest
from typer.testing import CliRunner

from kinems import options
from kinems.cli.app import app
from tests.peers import ROOT

TASK = runpy.run_path(ROOT / "plugins/casa/kinems_casa/parameters.py")
DEFAULTS = dict.fromkeys([*options.SELECTIONS, "field", "phasecenter"], "") | {
    "selectdata": True, "datacolumn": "corrected", "imsize": [100], "cell": [], "stokes": "I", "robust": 0.5,
    "weighting": "natural", "uvtaper": [""], "restoringbeam": [], "specmode": "mfs", "savemodel": "none",
    "niter": 0, "nsigma": 0.0, "threshold": 0.0, "scales": [],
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
        "uvtaper": "3arcsec,2arcsec,-10deg", "robust": 0, "channels": 0, "passes": 7, "seed": 3,
        "stokes": "I", "restoring_beam": "4arcsec", "save_model": True, "weighting": "natural",
        "frames": "all",
    }  # fmt: skip
    assert parsed({})["method"] == "dirty"
    assert parsed({"niter": 500}, method="kine")["steps"] == 500
    assert set(TASK["SELECTIONS"]) == set(vars(options.SelectionOptions()))


@pytest.mark.parametrize(
    ("given", "own"),
    [
        ({"scales": [0, 5]}, {}),
        ({"threshold": "0.01mJy"}, {}),
        ({"field": ["0", "1"]}, {}),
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
