"""A call from Python leaves the process as it was."""

import copy
import gc
import logging
import os
import signal
import warnings
from pathlib import Path

import dask
import jax
import matplotlib as mpl
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import kinems
from kinems.runtime import memory
from kinems.runtime.compilation_cache import trim
from kinems.runtime.libraries import running
from kinems.runtime.process import PROCESS
from tests.mosaics import Mosaic
from tests.sets import dirty, make_set
from tests.troubled import POINTS, Observation

FIELD = Path(__file__).parents[1] / "io" / "stored" / "v1-video"


def settings():
    return {
        "jax": dict(jax.config.values),
        "dask": copy.deepcopy(dask.config.config),
        "matplotlib": dict.copy(mpl.rcParams),
        "threads": {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
        "environment": {key: value for key, value in os.environ.items() if not key.startswith("PYTEST")},
        "signals": [signal.getsignal(number) for number in signal.Signals],
        "logging": [(log.level, log.handlers[:]) for log in map(logging.getLogger, (None, "kinems"))],
        "others": (gc.get_threshold(), np.geterr(), warnings.filters[:]),
    }


def test_calls_restore_every_setting_and_never_tune_the_allocator(monkeypatch):
    def calls():
        dirty(threads=1)
        kinems.render(FIELD, output="video", size=8, overwrite=True)
        with pytest.raises(kinems.InputError):
            dirty(cell="10deg")

    monkeypatch.setattr(PROCESS, "is_ours", False)  # the tests of the command line share this process
    monkeypatch.setattr(memory, "_LIBC", None)
    make_set()
    calls()  # libraries set things of their own as they are imported
    before = settings()
    calls()
    assert settings() == before
    assert before["jax"]["jax_compilation_cache_dir"] == os.environ.get("JAX_COMPILATION_CACHE_DIR")
    assert "scheduler" not in before["dask"] and "PJRT_NPROC" not in before["environment"]


def test_calls_that_overlap_restore_the_settings_when_the_last_ends():
    first, second = (running(kinems.options.ResourceOptions()) for _ in range(2))
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert dask.config.get("scheduler") is dask.get
    second.__exit__(None, None, None)
    assert "scheduler" not in dask.config.config


def test_a_caller_with_64_bit_jax_gets_the_same_fit():
    kinems.simulate(sky="point", scans=6, integrations=1)
    options = {"size": 16, "steps": 100, "gains": "none", "overwrite": True, "no_report": True}
    expected = kinems.image("simulated.ms", **options).model
    jax.config.update("jax_enable_x64", True)
    try:
        with jax.enable_x64(True):
            assert (kinems.image("simulated.ms", **options).model == expected).all()
        assert jax.numpy.ones(1).dtype == np.float64
    finally:
        jax.config.update("jax_enable_x64", False)


def test_the_compilation_cache_keeps_the_entries_used_last():
    for name, used, written in (("a", 9, 1), ("b", 2, 2), ("c", 3, 3), ("d", 1, 4)):
        Path(f"{name}-cache").write_bytes(bytes(100))
        os.utime(f"{name}-cache", (used, written))
    Path("notes").write_bytes(bytes(1000))
    trim(Path(), 250)
    assert sorted(path.name for path in Path().glob("[a-z]*")) == ["a-cache", "d-cache", "notes"]


def a_cube():
    Observation(POINTS, band=0.001, channels=3).image(channels=3)


def a_boxed_image():
    Observation(POINTS).image(size=512)


def a_mosaic():
    Mosaic(dumps=4).image()


@pytest.mark.parametrize("job", [a_cube, a_boxed_image, a_mosaic])
def test_no_image_waits_for_the_garbage_collector(job):
    """It seldom runs during a job, so a cube would keep such images for every plane."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        job()
        gc.collect()
        left = gc.get_referents(*gc.garbage)
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    ours = {type(one).__name__ for one in left if type(one).__module__.startswith("kinems.")}
    assert not ours and not [one.shape for one in left if isinstance(one, np.ndarray) and one.size > 64**2]
