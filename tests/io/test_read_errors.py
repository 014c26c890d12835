"""An input that cannot be read is refused for its true cause."""

import os
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import kinems
from kinems import InputError
from kinems.io.reader import open_recording
from tests.sets import at_point, column, dirty, edit, make_set, write_sky
from tests.uvfits_files import make_uvfits


@contextmanager
def room_for(files):
    """Lets the process open only so many more."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = max(int(handle.name) for handle in Path("/dev/fd").iterdir())
    gaps = []
    while not gaps or gaps[-1] < highest:
        gaps.append(os.open(os.devnull, os.O_RDONLY))
    resource.setrlimit(resource.RLIMIT_NOFILE, (gaps[-1] + 1 + files, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        for gap in gaps:
            os.close(gap)


@contextmanager
def as_ordinary_user():
    """Permissions do not bind root."""
    if os.geteuid():
        yield
        return
    folders = [Path.cwd(), *Path.cwd().parents[:2]]  # pytest's own, which only their owner may enter
    modes = [folder.stat().st_mode for folder in folders]
    for folder, mode in zip(folders, modes, strict=True):
        folder.chmod(mode | 0o001)
    os.setresuid(65534, 65534, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
        for folder, mode in zip(folders, modes, strict=True):
            folder.chmod(mode)


def test_more_inputs_than_files_may_be_open():
    make_set(windows=([1.4e9, 1.41e9], [1.5e9, 1.51e9], [1.6e9]))
    sets = [shutil.copytree("obs.ms", f"{n}.ms") for n in range(16)]
    files = [shutil.copy(make_uvfits(), f"{n}.uvfits") for n in range(2)]
    dirty(files[0])  # imports need files too
    with room_for(24):
        result = dirty([*sets, *files], no_report=True)
    assert at_point(result) == pytest.approx([1], abs=1e-4)
    assert result.summary["data"]["samples_used"] == 16 * 126 * 5 + 2 * 40 * 6


def test_a_set_that_is_opened_for_each_read_takes_a_selection_and_a_model(monkeypatch):
    monkeypatch.setattr("kinems.imaging.inputs.sets_that_fit", lambda paths: 0)
    monkeypatch.setattr("kinems.io.measurement_set.CHUNK_VALUES", 300)
    make_set(fields=("A", "B"))
    assert at_point(dirty(field="B", scan="2~3", spw="0:1")) == pytest.approx([2], abs=1e-3)
    kinems.predict(
        write_sky("sky.fits", np.pad(np.full((1, 1, 1, 1), 3.0), [(0, 0)] * 2 + [(8, 7)] * 2)),
        "obs.ms",
        field="A",
    )
    np.testing.assert_allclose(column("obs.ms", "MODEL_DATA")[::126, 0, 0], [3, 1], atol=1e-3)


@pytest.mark.parametrize(("make", "files"), [(make_set, 0), (make_set, 1), (make_uvfits, 0)])
def test_too_many_open_files_is_not_called_damage(make, files):
    open_recording(path := Path(make()))
    with pytest.raises(OSError, match=r"Too many open files.*ulimit"), room_for(files):
        open_recording(path)


@pytest.mark.parametrize(
    "part", ["obs.uvfits", "obs.ms", "obs.ms/table.f0", "obs.ms/ANTENNA", "obs.ms/FIELD/table.dat"]
)
def test_a_denied_permission_is_not_called_damage(part):
    open_recording(path := Path(make_uvfits() if part == "obs.uvfits" else make_set()))
    mode = Path(part).stat().st_mode
    Path(part).chmod(0)
    with pytest.raises(InputError, match="Permission denied"), as_ordinary_user():
        open_recording(path)
    Path(part).chmod(mode)


@pytest.mark.parametrize(
    ("target", "words"), [("link.ms", "symbolic link"), ("gone.ms", "link to .*gone.ms")]
)
def test_a_link_that_leads_nowhere_is_named(target, words):
    Path("link.ms").symlink_to(target)
    with pytest.raises(InputError, match=words):
        dirty("link.ms")


def test_latin_1_names():
    with edit(make_set(), "FIELD") as table:
        table.putcell("NAME", 0, "Gum_nebula")
    for part in Path("obs.ms/FIELD").glob("table.f*"):
        part.write_bytes(part.read_bytes().replace(b"Gum_nebula", "Gum_nébula".encode("latin-1")))
    assert open_recording(Path("obs.ms")).fields[0].name == "Gum_nébula"
    with pytest.raises(InputError, match="not valid UTF-8"):
        dirty(Path("obs.ms").rename(os.fsdecode(b"caf\xe9.ms")))
    Path("plain.ms").symlink_to(os.fsdecode(b"caf\xe9.ms"))
    assert at_point(dirty("plain.ms")) == pytest.approx([1], abs=1e-4)
