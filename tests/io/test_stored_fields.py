from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from safetensors.numpy import save_file

import kinems
from kinems.io.archives import read_field, write_field
from kinems.units import DAY, MAS

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("name", ["v1-video", "v1-static", "v2-masked", "v3-video", "v4-jet"])
def test_a_released_field_gives_the_frames_that_it_gave_then(name):
    saved = np.load(STORED / f"{name}.npz")
    model = kinems.render(STORED / name, output="out", times=list(saved["mjd"])).model.to_numpy()
    assert model == pytest.approx(saved["model"], rel=1e-3, abs=1e-6)


def test_a_released_field_gives_the_spectrum_that_it_gave_then():
    model = kinems.render(STORED / "v3-spectral", output="out").cubes["model"]
    saved = np.load(STORED / "v3-spectral.npz")
    assert model.values == pytest.approx(saved["model"], rel=1e-3, abs=1e-6)
    assert model.terms == pytest.approx(saved["terms"], rel=1e-3, abs=1e-6)


def test_a_field_from_a_later_release_is_refused():
    save_file({"weights": np.ones(1)}, "new-field.safetensors", {"format": "kinems field", "version": "99"})
    with pytest.raises(kinems.InputError, match="Upgrade kinems"):
        kinems.render("new")


def test_a_rendered_video_keeps_each_frames_place_in_the_data():
    axes, settings, arrays = read_field(STORED / "v1-video-field.safetensors")
    shifts = np.arange(2.0 * len(axes.times)).reshape(-1, 2)  # mas
    spans = tuple((time - 100, time + 100) for time in axes.times.tolist())
    aligned = replace(axes, spans=spans, shifts=tuple(map(tuple, (shifts * MAS).tolist())))
    write_field(Path("aligned-field.safetensors"), aligned, settings, arrays)
    kinems.render("aligned", output="all", size=8)
    assert fits.getdata("all-model.fits", "SHIFTS")["OFFSET"] == pytest.approx(shifts)
    assert fits.getdata("all-model.fits", "TIMES")["END"] * DAY == pytest.approx(axes.times + 100, abs=0.01)
    kinems.render("aligned", output="one", size=8, times=(0.2 * axes.times[0] + 0.8 * axes.times[1]) / DAY)
    assert fits.getdata("one-model.fits", "SHIFTS")["OFFSET"] == pytest.approx(shifts[1:2])
