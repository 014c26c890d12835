"""The choices that the log prints, passed back as options, repeat the run."""

import re
import shlex
from dataclasses import fields

import numpy as np
import pytest

import kinems
from kinems.options import ImageOptions
from kinems.options.choices import Choices
from kinems.options.fields import value_type
from kinems.solvers.kine.reconstruction import Reconstructor
from tests.sets import make_set, put_noise

TYPES = {spec.name: value_type(spec) for spec in fields(ImageOptions)}


def logged(caplog):
    """As a shell would split them. Of two for one option the later counts, as on the command line."""
    typed = (re.match(r"--\S+ ('.*'|\S+)(?=: )", message) for message in caplog.messages)
    pairs = [
        (flag[2:].replace("-", "_"), value) for flag, value in (shlex.split(one[0]) for one in typed if one)
    ]
    assert len(pairs) == sum(message.startswith("--") for message in caplog.messages)
    return {name: TYPES[name](value) for name, value in pairs}


class Planned(Exception):
    """Holds the plan, which with the seed decides a whole fit."""


@pytest.mark.parametrize(
    ("observation", "given"),
    [
        ({}, {}),
        ({"gain_error": 0.1, "phase_error": 180, "epochs": 2}, {}),
        ({"gain_error": 0.1, "phase_error": 180}, {"recipe": "paper"}),
        ({"array": "eht", "sky": "ring", "fwhm": "10uas", "phase_error": 180}, {"data_products": "cphase"}),
    ],
    ids=["calibrated", "video", "paper", "sparse"],
)
def test_kine_makes_the_same_plan(observation, given, caplog, monkeypatch):
    def stop(self, plan):
        raise Planned(plan)

    def plan(**options):
        with pytest.raises(Planned) as stopped:
            kinems.image("simulated.ms", **given, **options)
        return stopped.value.args[0]

    monkeypatch.setattr(Reconstructor, "_fit", stop)
    kinems.simulate(**{"scans": 5, "integrations": 3, "sky": "point"} | observation)
    with caplog.at_level("INFO", "kinems"):
        first = plan()
    options = logged(caplog)
    assert {"cell", "size", "gains", "average"} <= options.keys()
    again = plan(**options)
    np.testing.assert_equal(vars(again.prepared.samples), vars(first.prepared.samples))
    for name in vars(first).keys() - {"prepared", "provisional"}:
        np.testing.assert_equal(getattr(again, name), getattr(first, name), name)


def test_a_dirty_image_is_the_same(caplog):
    put_noise(0.05, make_set(fields=("3C 48's jet",), hands=("RR",)))
    with caplog.at_level("INFO", "kinems"):
        first = kinems.image("obs.ms", method="dirty", no_report=True)
    options = logged(caplog)
    assert {"cell", "size", "stokes", "field", "frames", "data_column"} <= options.keys()
    again = kinems.image("obs.ms", method="dirty", no_report=True, output="again", **options)
    assert (again.dirty == first.dirty).all()


def test_only_what_all_planes_chose_is_an_option_of_a_cube(caplog):
    whole, planes = Choices(), [Choices(for_one_plane=True), Choices(for_one_plane=True)]
    with caplog.at_level("INFO", "kinems"):
        for plane, error in zip(planes, (0.1, 0.2), strict=True):
            plane.record("gains", "fit", "the phases are not calibrated")
            plane.record("gain_error", error, "as measured")
        whole.adopt(planes)
    assert logged(caplog) == whole.values == {"gains": "fit"}
