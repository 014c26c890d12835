"""kinems replaces only what it wrote, one run at a time, and wholly or not at all."""

import csv
import errno
import fcntl
import json
import os
import shutil
import signal
import socket
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

import kinems
from kinems.io.checkpoints import CheckpointFolder
from kinems.io.output import claimed, product_path
from kinems.io.output.staging import Stage
from kinems.io.tables import write_table
from tests.sets import column, dirty, edit, make_set

STORED = Path(__file__).with_name("stored")
PREFIX = Path("out")
POSSIBLE = [product_path(PREFIX, suffix) for suffix in ("a.txt", "b.txt", "c.txt", "frames")]
OLD = dict.fromkeys(("out-a.txt", "out-b.txt", "out-frames/0", "out-frames/1"), "old")
NEW = dict.fromkeys(("out-a.txt", "out-c.txt", "out-frames/0"), "new")
SMALL = {"scans": 2, "integrations": 1}


def write(files, overwrite=True, inputs=()):
    with claimed(PREFIX, overwrite, inputs, POSSIBLE) as output, output.staged() as staging:
        for name, text in files.items():
            (staging.parent / name).parent.mkdir(exist_ok=True)
            (staging.parent / name).write_text(text)


def visible():
    return {str(path): path.read_text() for path in [*Path().glob("out-*.txt"), *Path().glob("out-frames/*")]}


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refused(cause, run, *arguments, **options):
    before = everything()
    with pytest.raises(kinems.InputError, match=cause):
        run(*arguments, **options)
    assert everything() == before


def test_a_run_removes_the_earlier_products_and_nothing_else():
    write(OLD)
    refused("Add --overwrite", write, NEW, overwrite=False)
    Path("out-frames/notes").write_text("mine")
    Path("out-b.txt").write_text("odd")  # edited, to the same size
    write(NEW)
    assert visible() == NEW | {"out-frames/notes": "mine", "out-b.txt": "odd"}
    refused("not as kinems wrote it", write, OLD)


def test_links_and_inputs_are_kept():
    write(OLD)
    refused("is an input", write, NEW, inputs=[Path("out-frames/../out-a.txt")])
    Path("link").symlink_to("out-a.txt")
    refused("is an input", write, NEW, inputs=[Path("link")])
    os.link("out-a.txt", "hard")
    write(NEW, inputs=[Path("hard"), Path("out-b.txt")])
    assert (Path("hard").read_text(), visible()) == ("old", NEW | {"out-b.txt": "old"})
    for name in ("out-frames", "out-a.txt"):
        Path(name).rename(f"moved-{name}")
        Path(name).symlink_to(f"moved-{name}")
        refused(f"{name} exists and is a symbolic link", write, NEW)


@pytest.mark.parametrize("earlier", [OLD, {}], ids=["replacing", "first"])
def test_a_kill_at_any_rename_mixes_nothing_and_the_next_run_recovers(earlier, monkeypatch):
    """A copy of the folder, taken between two steps, is what kill -9 would leave."""
    Path("run").mkdir()
    monkeypatch.chdir("run")
    write(earlier)
    rename, copies = Path.rename, (Path.cwd().with_name(f"killed{n}") for n in count())

    def rename_and_copy(*paths):
        rename(*paths)
        shutil.copytree(".", next(copies))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename_and_copy)
        write(NEW)
    killed = list(Path.cwd().parent.glob("killed*"))
    assert len(killed) > len(earlier) + len(NEW)
    for folder in killed:
        monkeypatch.chdir(folder)
        assert len(set(visible().values())) < 2
        with claimed(PREFIX, True, (), POSSIBLE):
            assert visible() == earlier
        write(NEW, overwrite=bool(earlier))
        assert visible() == NEW and [path.name for path in Path().glob(".*")] == [".out.kinems.json"]


@pytest.mark.parametrize("fault", ["signal", "full disk"])
def test_a_signal_or_an_error_at_any_rename_leaves_one_whole_set(fault, monkeypatch):
    move, handler = Stage._move, signal.signal(signal.SIGTERM, signal.default_int_handler)
    for failing in range(len(OLD) + len(NEW) + 2):
        write(OLD)

        def move_or_fail(*arguments, steps=count(), failing=failing):  # noqa: B008
            if next(steps) == failing:
                if fault == "full disk":
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                signal.raise_signal(signal.SIGTERM)
            move(*arguments)

        with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, OSError)):
            patch.setattr(Stage, "_move", staticmethod(move_or_fail))
            write(NEW)
        assert visible() == (NEW if fault == "signal" else OLD)
    assert signal.signal(signal.SIGTERM, handler) is signal.default_int_handler


@pytest.mark.parametrize("has_flock", [True, False])
def test_a_prefix_has_one_run_at_a_time(has_flock, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    if not has_flock:
        monkeypatch.setattr(fcntl, "flock", unsupported)
    Path(".out.kinems-lock").write_text(f"{socket.gethostname()} {2**22 + 1} 3\n")  # of a killed run
    with claimed(PREFIX, True, (), POSSIBLE):
        refused("Another run is writing", write, NEW)
    write(NEW)
    assert visible() == NEW


def test_a_refused_run_leaves_no_folder():
    make_set()
    refused("horizon", dirty, output="new/deeper/out", cell="10deg")
    refused("inside the input", dirty, output="obs.ms/")
    Path(".out.kinems-stage/notes").mkdir(parents=True)
    refused("kinems did not write it", dirty)


def test_a_copy_of_a_product_is_the_users():
    dirty(make_set())
    shutil.copy("out-dirty.fits", "out-static.fits")
    shutil.copy("out-dirty.fits", "other-dirty.fits")
    assert Path("out-static.fits") not in dirty().files and Path("out-static.fits").exists()
    refused("not as kinems wrote it", dirty, output="other")
    fits.setval("out-psf.fits", "OBJECT", value="mine")
    refused("out-psf.fits exists and is not as kinems wrote it", dirty)


def test_a_mask_or_start_is_never_replaced():
    dirty(make_set())
    for option in ("mask", "start"):
        refused("out-dirty.fits is an input", dirty, method="gunet", **{option: "out-dirty.fits"})


def test_products_of_release_0_4_are_replaced_unless_they_have_changed():
    def age():
        summary = json.loads(Path("out-summary.json").read_text())
        del summary["sha256"], summary["seal"], summary["record_version"]
        Path("out-pb.fits").unlink()  # that release made none
        for path in Path().glob("out-*.fits"):
            header = fits.Header({"BUNIT": "Jy/beam", "ORIGIN": "kinems 0.4.0"})
            fits.writeto(path, np.ones((2, 2), np.float32), header, overwrite=True)
        Path("out-summary.json").write_text(json.dumps(summary))

    dirty(make_set())
    age()
    shutil.copy2("out-dirty.fits", "out-model.fits")  # which a dirty run never wrote
    assert dirty().dirty.shape[-1] == fits.getdata("out-dirty.fits").shape[-1] == 64
    assert fits.getdata("out-model.fits").shape == (2, 2)
    age()
    os.utime("out-psf.fits", (0, Path("out-summary.json").stat().st_mtime + 5))
    refused("out-psf.fits exists and is not", dirty)


def test_simulate_replaces_only_its_own_set():
    refused("not as kinems wrote it", kinems.simulate, output=make_set("real.ms"), overwrite=True)
    path = kinems.simulate(output="own.ms/", **SMALL).path
    refused("is an input", kinems.simulate, output=path, like=path, overwrite=True)
    with edit(path) as table:
        table.putcol("FLAG_ROW", np.ones(table.nrows(), bool))
    kinems.simulate(output=path, overwrite=True, **SMALL)
    assert not column(path, "FLAG_ROW").any()
    refused(
        "not as kinems wrote it", kinems.simulate, output=shutil.copytree(path, "copy.ms"), overwrite=True
    )
    shutil.rmtree(path)
    shutil.copytree("real.ms", path)
    refused("not as kinems wrote it", kinems.simulate, output=path, overwrite=True)


def test_a_rendering_never_replaces_its_field_or_a_users_file():
    Path("out-video.gif").write_text("mine")
    refused(
        "out-video.gif exists and is not", kinems.render, STORED / "v1-video", output="out", overwrite=True
    )


def test_checkpoints_keep_clear_of_a_users_folder_and_files():
    Path("out-checkpoint").mkdir()
    CheckpointFolder.of(PREFIX).save("fit", {"steps": np.arange(3)})
    resumed = CheckpointFolder.of(PREFIX)
    assert list(resumed.load("fit")["steps"]) == [0, 1, 2]
    Path("out-checkpoint-2/notes.safetensors").touch()
    resumed.clear()
    assert resumed.load("fit") is None
    Path("out-checkpoint-2/notes.safetensors").unlink()
    resumed.clear()
    assert list(Path().rglob("*")) == [Path("out-checkpoint")]


def test_names_stay_text_in_a_table():
    formulas, plain = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1"], ['a,"b"', "x\ny", "Mµ"]
    write_table(Path("t.csv"), {"station": np.array(formulas + plain), "phase": np.full(9, -1.5)})
    with Path("t.csv").open(newline="", encoding="utf-8") as file:
        names, phases = zip(*list(csv.reader(file))[1:], strict=True)
    assert list(names) == [f"'{name}" for name in formulas] + plain and set(phases) == {"-1.5"}
