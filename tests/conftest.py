import os

import pytest
from hypothesis import settings

from tests import peers as peer_programs
from tests import real_data

settings.register_profile("kinems", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("kinems")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    """Finds a real observation by name."""
    if not os.environ.get(real_data.VARIABLE):
        pytest.skip(f"{real_data.VARIABLE} is not set")
    return real_data.RealData(tmp_path_factory.mktemp("real"))


@pytest.fixture(scope="session")
def peers(tmp_path_factory):
    """Runs other programs, for the tests marked `peers`."""
    if not os.environ.get(peer_programs.VARIABLE):
        pytest.fail(f"{peer_programs.VARIABLE} is not set; see docs/development.md", pytrace=False)
    return peer_programs.Peers(tmp_path_factory.mktemp("bin"))
