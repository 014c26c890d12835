import shutil
from contextlib import chdir

import pytest

from tests.peers import SCRIPTS


@pytest.fixture(scope="session")
def _pristine_vla(peers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vla")
    with chdir(folder):
        peers.run("python", SCRIPTS / "simulate_vla.py")
    return folder / "vla.ms"


@pytest.fixture
def vla(_pristine_vla, tmp_path):
    """A copy of the simulated VLA set, as vla.ms in the working directory."""
    return shutil.copytree(_pristine_vla, tmp_path / "vla.ms")
