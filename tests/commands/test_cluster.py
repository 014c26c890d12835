"""Two worker processes give the local result."""

import os
import signal
import socket
from contextlib import suppress
from pkgutil import resolve_name

import numpy as np
import pytest
from distributed import Client, WorkerPlugin

import kinems
from tests.clusters import cluster
from tests.mosaics import GRID, Mosaic
from tests.sets import column, dirty, make_set, put_noise
from tests.troubled import Observation

WINDOWS = (1.0e9 + 1e7 * np.arange(16), 1.4e9 + 1e7 * np.arange(16))


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster")) as (address, _):
        yield address


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr("kinems.io.measurement_set.CHUNK_VALUES", 2000)
    monkeypatch.setattr("kinems.data.chunks.CHUNK_SAMPLES", 500)


def tasks_run(address):
    with Client(address, set_as_default=False) as client:
        return np.array(list(client.run(lambda dask_worker: dask_worker.state.executed_count).values()))


@pytest.mark.parametrize("options", [{"stokes": "IQUV"}, {"frames": "scan"}, {"channels": 7}])
def test_chunks_and_planes_spread_over_workers(address, options):
    make_set(windows=WINDOWS)
    before = tasks_run(address)
    spread = dirty(scheduler=address, weighting="briggs", **options)
    assert (tasks_run(address) > before).all()
    local = dirty(weighting="briggs", **options)
    np.testing.assert_allclose(spread.dirty, local.dirty, atol=2e-5)
    np.testing.assert_allclose(spread.psf, local.psf, atol=2e-5)
    assert spread.summary["data"] == local.summary["data"]


def test_a_model_is_fitted_and_saved_and_a_changed_set_is_read_anew(address):
    make_set(windows=WINDOWS)
    put_noise(0.05)
    spread = dirty(scheduler=address, method="gunet", save_model=True)
    assert abs(column("obs.ms", "MODEL_DATA")[..., 0]).mean() == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(spread.image, dirty(method="gunet").image, atol=3e-4)
    put_noise(1.0)
    np.testing.assert_allclose(dirty(scheduler=address).dirty, dirty().dirty, atol=2e-5)


def test_gains_are_solved_from_data_that_the_workers_read(address, monkeypatch):
    monkeypatch.setattr("kinems.io.measurement_set.CHUNK_VALUES", 40_000)
    data = Observation()
    data.corrupt(0.05, 20)
    assert data.image(scheduler=address).summary["self_calibration"]
    data.assert_right(0.03)


def test_a_videos_segments_spread_over_workers(address):
    path = kinems.simulate(sky="point", epochs=10, scans=6, integrations=1).path
    options = {"size": 16, "steps": 200, "gains": "none", "overwrite": True}
    spread, local = kinems.image(path, scheduler=address, **options), kinems.image(path, **options)
    with Client(address, set_as_default=False) as client:
        assert all(
            client.run(lambda: "kinems.solvers.kine.training.fitting" in __import__("sys").modules).values()
        )
    np.testing.assert_allclose(spread.model, local.model, atol=1e-3 * local.model.max().item())


def noisy():
    make_set(windows=WINDOWS)
    put_noise(0.05)


@pytest.mark.parametrize(
    "options", [{"stokes": "IQUV", "passes": 3}, {"channels": 2}, {"draws": 2, "passes": 3}]
)
def test_deconvolution_is_the_same_on_one_core_on_several_and_on_workers(address, options):
    noisy()
    options = options | {"method": "gunet", "nterms": 1}
    alone, before = dirty(threads=1, **options), tasks_run(address)
    for other in dirty(threads=3, **options), dirty(scheduler=address, **options):
        for name in alone.cubes.keys() & {"image", "error"}:
            np.testing.assert_allclose(other.cubes[name].values, alone.cubes[name].values, atol=3e-4)
    assert (tasks_run(address) > before).all()


def test_pointings_spread_over_workers(address):
    Mosaic().write()
    before, options = tasks_run(address), GRID | {"method": "dirty", "overwrite": True}
    spread = kinems.image("obs.ms", scheduler=address, **options)
    assert (tasks_run(address) > before).all()
    local = kinems.image("obs.ms", threads=1, **options)
    np.testing.assert_allclose(spread.dirty, local.dirty, atol=2e-5 * local.dirty.max().item())


@pytest.mark.parametrize(
    ("victim", "options"),
    [
        ("kinems.measurement.wgridder:WGridder.adjoint", {"weighting": "briggs"}),
        (
            "kinems.solvers.learned.solver:NetworkSolver.step",
            {"method": "gunet", "stokes": "IQUV", "passes": 3},
        ),
    ],
)
def test_a_worker_killed_midway_changes_nothing(victim, options, tmp_path):
    class DieMidway(WorkerPlugin):
        def setup(self, worker):
            path, name = victim.rsplit(".", 1)
            original = getattr(owner := resolve_name(path), name)

            def fatal(*arguments, **keywords):
                with suppress(FileExistsError), (tmp_path / "victim").open("x"):
                    os.kill(os.getpid(), signal.SIGKILL)
                return original(*arguments, **keywords)

            setattr(owner, name, fatal)

    noisy()
    with cluster(tmp_path) as (address, workers), Client(address, set_as_default=False) as client:
        client.register_plugin(DieMidway())
        spread = dirty(scheduler=address, **options)
        assert {worker.poll() for worker in workers} == {None, -signal.SIGKILL}
    for name, cube in dirty(**options).cubes.items():
        if name in ("dirty", "image"):
            np.testing.assert_allclose(
                spread.cubes[name].values, cube.values, atol=2e-5 if name == "dirty" else 3e-4
            )


def test_a_cluster_without_workers_is_refused(tmp_path, monkeypatch):
    make_set()
    monkeypatch.setattr("kinems.runtime.cluster.FIRST_WORKER_SECONDS", 0.2)
    with cluster(tmp_path, 0) as (address, _), pytest.raises(kinems.InputError, match="has no workers"):
        dirty(scheduler=address)


@pytest.mark.parametrize("pattern", ["tcp://127.0.0.1:{}", "127.0.0.1:port", "pigeon://127.0.0.1:{}", " "])
def test_an_unreachable_scheduler_is_refused(pattern, monkeypatch):
    make_set()
    monkeypatch.setattr("kinems.runtime.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as silent, pytest.raises(kinems.InputError, match="No dask scheduler answers"):
        silent.bind(("127.0.0.1", 0))
        dirty(scheduler=pattern.format(silent.getsockname()[1]))
