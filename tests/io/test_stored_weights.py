import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from kinems.io.weights import read_weights
from kinems.solvers.learned.networks import Network
from kinems.solvers.learned.problem import Estimate, Problem

STORED = Path(__file__).with_name("stored") / "v1-weights.json"


def answer(name, shapes):
    """Some pixels after one pass, with seeded weights in a version 1 file."""
    rng = np.random.RandomState(0)
    arrays = {
        key: np.float16(
            rng.normal(key.endswith(("var", "scale")), 0.5 / np.sqrt(np.prod(shape[:-1]) + 30), shape)
        )
        for key, shape in sorted(shapes.items())
    }
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays.values())).hexdigest()
    save_file(arrays, "old", {"format": "kinems weights", "version": "1", "network": name, "sha256": digest})
    radius = np.hypot(*np.indices((64, 64)) - 32)
    psfs = np.exp(-((radius / np.reshape([3, 2], (2, 1, 1))) ** 2))
    problem = Problem.of(psfs, np.array([0.5, 1]), np.ones((32, 32)), *np.array([0, 0.1]))
    truth = 50 * rng.rand(32, 32) ** 9
    estimate = Estimate.of(truth / 2, problem.psf.normal(truth / 2))
    return (
        Network.restored(*read_weights(Path("old")))
        .checked()
        .improve(estimate, problem)
        .model[::8, 5]
        .tolist()
    )


@pytest.mark.parametrize("name", ["gunet", "gunet-paper", "unet"])
def test_released_weights_give_what_they_gave_then(name):
    stored = json.loads(STORED.read_text())[name]
    assert answer(name, stored["shapes"]) == pytest.approx(stored["answer"], rel=2e-3, abs=2e-3)
