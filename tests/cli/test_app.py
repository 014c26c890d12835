import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

import kinems
from kinems.cli import display
from kinems.cli.app import app
from tests.sets import edit, make_set

DIRTY = ["--method", "dirty", "--size", "64", "--cell", "1arcmin"]


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def all_flagged():
    with edit(make_set()) as table:
        table.putcol("FLAG_ROW", np.ones(table.nrows(), bool))


@pytest.mark.parametrize(
    ("prepare", "options", "words"),
    [
        (lambda: None, [], ["does not exist", "Check the path"]),
        (lambda: Path("obs.ms").mkdir(), [], ["not a Measurement Set", "Give"]),
        (lambda: Path("obs.ms").write_text("text"), [], ["neither a Measurement Set", "Check"]),
        (all_flagged, [], ["flagged: 378", "Check the flags"]),
        (make_set, ["--cell", "2parsec"], ["'2parsec' is not an angle", "0.1mas"]),
        (lambda: make_set(fields=("CAL", "[red]SRC")), [], ["2 fields", "--field", "1 ([red]SRC)"]),
        (make_set, ["--field", "nothing"], ["matches no fields", "0 (TARGET)"]),
        (make_set, ["--size", "99999"], ["out of range", "16,384"]),
        (make_set, [*DIRTY, "--flux", "1"], ["would ignore --flux"]),
        (make_set, [*DIRTY, "--cell", "10deg"], ["horizon", "smaller"]),
        (make_set, ["--method", "kine", "--data-products", "phase"], ["not known", "cphase"]),
    ],
)
def test_bad_input_exits_2_with_cause_and_mend_and_writes_nothing(prepare, options, words, tmp_path):
    prepare()
    before = set(tmp_path.iterdir())
    result = run("image", "obs.ms", *options)
    assert result.exit_code == 2
    assert all(word in result.stderr for word in words), result.stderr
    assert set(tmp_path.iterdir()) == before


def test_products_are_named_after_the_input_and_replaced_only_on_request(tmp_path):
    make_set()
    assert run("image", "obs.ms", *DIRTY).exit_code == 0
    assert {path.name for path in tmp_path.iterdir()} == {
        "obs.ms", "obs-dirty.fits", "obs-psf.fits", "obs-pb.fits", "obs-summary.json", "obs-report.html",
    }  # fmt: skip
    refused = run("image", "obs.ms", *DIRTY, "--robust", "1")
    assert (refused.exit_code, "--overwrite" in refused.stderr) == (2, True)
    assert run("image", "obs.ms", *DIRTY, "--robust", "1", "--overwrite").exit_code == 0
    assert json.loads(Path("obs-summary.json").read_text())["options"]["robust"] == 1


def test_a_failed_write_leaves_the_earlier_products(monkeypatch, tmp_path):
    run("image", make_set(), *DIRTY)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()}

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("kinems.commands.image.write_summary", full_disk)
    assert run("image", "obs.ms", *DIRTY, "--robust", "2", "--overwrite").exit_code == 1
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()} == before


def test_info_prints_names_as_text():
    assert "[bold]SRC" in run("info", make_set(fields=("CAL", "[bold]SRC"))).stdout


@pytest.mark.parametrize("array", ["vla", "vlba"])
def test_info_imports_no_jax(array):
    path = kinems.simulate(array=array, scans=6, integrations=1).path
    command = [sys.executable, "-X", "importtime", "-m", "kinems", "info", path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "image would choose" in done.stdout and "jax" not in done.stderr
    assert "astropy" not in done.stderr


def test_a_small_deconvolution_imports_no_jax():
    path = kinems.simulate(array="vla", sky="point", scans=6, integrations=1).path
    command = [sys.executable, "-X", "importtime", "-m", "kinems", "image", path, "--size", "32"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "times the thermal noise" in done.stdout
    assert "jaxlib" not in done.stderr and "astropy.coordinates" not in done.stderr


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "kinems", "image", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--weighting" in done.stdout
    assert not imported & {"jax", "numpy", "dask", "astropy"}


def test_a_final_slash_names_a_folder():
    assert run("image", make_set(), *DIRTY, "-o", "new/").exit_code == 0
    assert Path("new/obs-dirty.fits").exists()


def test_a_latin_1_prefix_is_written_and_shown():
    prefix = os.fsdecode(b"caf\xe9/caf\xe9")
    done = run("image", make_set(), *DIRTY, "-o", prefix)
    assert done.exit_code == 0 and r"caf\xe9-dirty.fits" in done.stdout
    assert json.loads(Path(f"{prefix}-summary.json").read_bytes())["options"]["output"] == prefix
    assert run("image", "obs.ms", *DIRTY, "-o", prefix, "--overwrite").exit_code == 0
    assert "not valid UTF-8" in run("simulate", "-o", prefix).stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("image obs.ms -o loop/out", "symbolic links"),
        ("image obs.ms --mask loop", "form a loop"),
        ("image obs.ms --start loop", "form a loop"),
        ("image obs.ms --weights broken", "link to"),
        ("image obs.ms -o notes/out", "Not a directory"),
        (f"image obs.ms -o {'x' * 250}", "name too long"),
        ("simulate --sky loop", "form a loop"),
        ("render loop", "form a loop"),
        ("export loop", "form a loop"),
    ],
)
def test_a_bad_path_is_refused_for_its_true_cause(command, cause):
    make_set()
    Path("notes").touch()
    Path("loop").symlink_to("loop")
    Path("broken").symlink_to("nothing")
    result = run(*command.split())
    assert result.exit_code == 2 and cause in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("error", "mend"),
    [
        (RuntimeError("RegularFileIO: error in open or create of file x: Too many open files"), "ulimit -n"),
        (ImportError("x.so: cannot open shared object file: Too many open files"), "ulimit -n"),
        (RuntimeError("FiledesIO::write - write error in x: No space left on device"), "Free some space"),
    ],
)
def test_an_exhausted_system_exits_1_whichever_library_meets_it(error, mend, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr("kinems.commands.image.write_summary", fail)
    result = run("image", make_set(), *DIRTY)
    assert result.exit_code == 1 and mend in result.stderr


def test_a_table_of_speeds_loses_no_digit_on_a_narrow_terminal(capsys):
    motion = {"speed_mas_yr": 0.3202, "direction_deg": 256.25, "beta": 11.41, "ejection_mjd": 58302.0}
    errors = dict(zip((f"{name}_error" for name in motion), (0.0054, 0.97, 0.19, 13.0), strict=True))
    display.show(SimpleNamespace(summary={"components": [{"component": 1} | motion | errors]}, files=[]))
    shown = capsys.readouterr().out.split()
    assert {f"{value:g}" for value in (motion | errors).values()} <= set(shown)
