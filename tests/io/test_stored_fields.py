from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import kinems

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("name", ["v1-video", "v1-static", "v2-masked"])
def test_a_released_field_gives_the_frames_that_it_gave_then(name):
    saved = np.load(STORED / f"{name}.npz")
    model = kinems.render(STORED / name, output="out", times=list(saved["mjd"])).model.to_numpy()
    assert model == pytest.approx(saved["model"], rel=1e-3, abs=1e-6)


def test_a_field_from_a_later_release_is_refused():
    save_file({"weights": np.ones(1)}, "new-field.safetensors", {"format": "kinems field", "version": "99"})
    with pytest.raises(kinems.InputError, match="Upgrade kinems"):
        kinems.render("new")
