"""Kills, full disks, damaged inputs and limits. Earlier products and the data survive, and a rerun works."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

import kinems
from tests.sets import at_point, column, dirty, edit, make_set, put_noise, write_sky

COMMAND = "image obs.ms -o out --size 64 --cell 60arcsec --overwrite -q"


def run(command, before="", **limits):
    """The command line in a process of its own, after some Python and under these limits."""
    # A shell makes its background jobs ignore SIGINT.
    script = "import os, resource, signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    script += "".join(
        f"resource.setrlimit({getattr(resource, name)}, ({n}, {n}))\n" for name, n in limits.items()
    )
    script += f"{before}\nfrom kinems.cli.app import app\napp()"
    return subprocess.run([sys.executable, "-c", script, *command.split()], capture_output=True, text=True)


def signal_after(module, name, number):
    """Python that makes the process signal itself once a function has returned."""
    return f"""
import {module} as module
original = module.{name}
def wrapped(*arguments):
    result = original(*arguments)
    module.{name} = lambda *arguments: os.kill(os.getpid(), {number}) or original(*arguments)
    return result
module.{name} = wrapped
"""


def visible():
    return {path: path.read_bytes() for path in Path().glob("out-*.*") if path.is_file()}


def test_a_kill_while_writing_fits_leaves_the_earlier_products_and_the_rerun_tidies_up():
    dirty(make_set())
    before = visible()
    killed = run(f"{COMMAND} --method dirty", signal_after("kinems.imaging.products", "write_cube", 9))
    assert killed.returncode == -9 and visible() == before
    assert list(Path().glob(".*"))
    assert at_point(dirty()) == pytest.approx([1], abs=1e-4)
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(("number", "status"), [(9, -9), (2, 130), (15, 130)], ids=["KILL", "INT", "TERM"])
def test_a_stopped_fit_leaves_the_earlier_products_and_resumes(number, status, caplog):
    put_noise(0.05, make_set())
    whole = dirty(method="gunet")
    before = visible()
    stopped = run(COMMAND, signal_after("kinems.imaging.cycles", "Cycles.improved", number))
    assert stopped.returncode == status and visible() == before
    with caplog.at_level("INFO", "kinems"):
        resumed = dirty(method="gunet")
    assert "Resuming" in caplog.text
    assert (resumed.model == whole.model).all() and not Path("out-checkpoint").exists()


def test_a_full_disk_leaves_the_earlier_products():
    dirty(make_set())
    before = visible()
    full = run(f"{COMMAND} --method dirty", RLIMIT_FSIZE=10_000)
    assert full.returncode == 1 and "Traceback" not in full.stderr
    assert visible() == before and not list(Path().glob(".*"))


def test_a_full_disk_stops_a_simulation_without_an_abort():
    full = run("simulate --array vla --channels 16", RLIMIT_FSIZE=2_000_000)
    assert full.returncode == 1 and "simulated.ms could not be written: File too large" in full.stderr
    assert not list(Path().iterdir())


def test_a_full_disk_leaves_the_data_and_the_earlier_model():
    path = kinems.simulate(output="obs.ms", array="vla", channels=32, scans=2).path
    fits.writeto("sky.fits", np.eye(16), fits.Header({"CDELT1": -1e-4, "CDELT2": 1e-4}))
    kinems.predict("sky.fits", path, scan="1")
    before = [column(path, name) for name in ("DATA", "MODEL_DATA")]
    full = run("predict sky.fits obs.ms", RLIMIT_FSIZE=1_000_000)
    assert full.returncode == 1 and "left as it was" in full.stderr, full.stderr
    np.testing.assert_array_equal([column(path, name) for name in ("DATA", "MODEL_DATA")], before)
    kinems.predict("sky.fits", path)
    assert (column(path, "MODEL_DATA")[-1] != before[1][-1]).any()


@pytest.mark.parametrize(
    "name", ["table.dat", "table.f0_TSM1", "table.f1_TSM1", "table.f2_TSM1", "ANTENNA/table.f0"]
)
def test_a_truncated_table_is_refused(name):
    part = kinems.simulate(output="obs.ms", array="vla", channels=4).path / name
    os.truncate(part, part.stat().st_size // 2)
    with pytest.raises(kinems.InputError, match="damaged"):
        dirty()
    assert not visible()


def test_a_truncated_file_is_refused_whichever_window_it_holds():
    windows = [[1.3e9, 1.31e9, 1.32e9], *([1.4e9 + n * 1e7] for n in range(9))]
    path = kinems.simulate(like=make_set("like.ms", windows), output="obs.ms").path
    for part in path.glob("table.f*_TSM1"):
        whole = part.read_bytes()
        part.write_bytes(b"")
        with pytest.raises(kinems.InputError, match="damaged"):
            dirty()
        part.write_bytes(whole)
    assert len(list(path.glob("table.f*_TSM2"))) == 3


def test_an_image_too_large_for_a_memory_cap_is_refused_and_a_small_one_is_made():
    make_set()
    large = run("image obs.ms --method dirty --size 16384 --cell 1arcsec", RLIMIT_DATA=2 * 10**9)
    assert large.returncode == 2 and "and there is 2GB" in large.stderr
    assert run(f"{COMMAND} --method dirty --threads 2", RLIMIT_DATA=2 * 10**9).returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": "100MB"}, "--memory allows 100MB"),
        (
            {"memory": "2 GiB", "size": 4096, "cell": "20arcsec", "method": "gunet"},
            "4096 × 4096 pixels needs",
        ),
        ({"memory": "8"}, "not an amount of memory"),
        ({"size": 16384, "cell": "1arcsec", "frames": "scan"}, "past the limit"),
    ],
)
def test_limits_are_refused(options, message):
    with pytest.raises(kinems.InputError, match=message):
        dirty(make_set(), **options)


def test_a_simulation_or_a_training_past_its_limit_is_refused():
    with pytest.raises(kinems.InputError, match="Training needs about 43TB"):
        kinems.train(size=1024, batch=4096)
    with pytest.raises(kinems.InputError, match="past the limit"):
        kinems.simulate(array="meerkat", epochs=10_000, channels=512)


@pytest.mark.parametrize(
    "name", ['it\'s "3C" 345 & <b>', "Sgr A★ µ", "END\nBUNIT = 'K'", "x" * 200, "') DROP; $1"]
)
def test_names_and_paths_stay_text(name):
    path = make_set("my 'data' [1] & µ.ms", fields=("CAL", name))
    with edit(path, "ANTENNA") as table:
        table.putcell("NAME", 0, name)
    result = dirty(f"{path}/", field="1", output="out dir/it's [µ]")
    assert at_point(result) == pytest.approx([2], abs=1e-3)
    assert result.summary["data"]["stations"][0] == result.summary["options"]["field"] == name
    header = fits.getheader(result.files[0])
    assert header["BUNIT"] == "Jy/beam"
    assert name.startswith(header["OBJECT"].encode().decode("unicode_escape")) and len(header["OBJECT"]) > 5
    model = write_sky("my model.fits", np.ones((1, 1, 8, 8)), CRVAL1=np.degrees(1.1))
    assert kinems.predict(model, path, field="1").summary["rows"] == {path: 126}
