import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from casacore import tables

from kinems import InputError
from kinems.io import locks
from kinems.io.column_swap import RETIRED

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the kills need F_NOTIFY")
DATA = np.arange(60).reshape(10, 3, 2) * np.complex64(1j)
TILED = {"TYPE": "TiledShapeStMan", "NAME": "Model", "SPEC": {"DEFAULTTILESHAPE": np.int32([2, 3, 4])}}
STORAGE = {"absent": None, "tiled": TILED, "shared": {}}


def make_table(path):
    """With MODEL_DATA stored as the name says, and its rows counted only in table.lock."""
    data, model = (tables.makearrcoldesc(name, 0j, 2, valuetype="complex") for name in ("DATA", "MODEL_DATA"))
    with tables.table(path, tables.maketabdesc([data]), ack=False) as table:
        table.putinfo({"type": "Measurement Set", "readme": "The user's note"})
        if STORAGE[path] is not None:
            table.addcols(model, STORAGE[path])
            table.putcolkeyword("MODEL_DATA", "NOTE", "mine")
    with tables.table(path, readonly=False, ack=False) as table:
        table.addrows(len(DATA))
        table.putcol("DATA", DATA)
        if STORAGE[path] is not None:
            table.putcol("MODEL_DATA", np.ones_like(DATA))
    Path(path, "notes.txt").write_text("mine")
    return path


def model_of(path):
    """The values in MODEL_DATA, after the checks that any reader of a whole table would pass."""
    with tables.table(str(path), ack=False) as table:
        table.unlock()
        table.lock(write=False)  # compares table.lock with table.dat
        assert (table.getcol("DATA") == DATA).all()
        return tuple(np.unique(table.getcol("MODEL_DATA"))) if "MODEL_DATA" in table.colnames() else ()


def test_a_kill_at_any_step_leaves_the_old_or_the_new_column_and_the_next_writer_tidies_up():
    from tests.io import killed_writers

    subprocess.run([sys.executable, killed_writers.__file__, *map(make_table, STORAGE)], check=True)
    for original in STORAGE:
        copies = list(Path().glob(f"{original}-*"))
        assert len(copies) > 15
        assert set(map(model_of, copies)) == {model_of(original), (2,)}
        for path in copies:
            killed_writers.write(path, 3)
            assert model_of(path) == (3,)
            with tables.table(str(path), ack=False) as table:
                assert {name for name in table.colnames() if RETIRED not in name} == {"DATA", "MODEL_DATA"}
                assert table.getcolkeywords("MODEL_DATA") == (
                    {} if original == "absent" else {"NOTE": "mine"}
                )
            assert (path / "table.info").read_text() == Path(original, "table.info").read_text()
            assert (path / "notes.txt").exists() and len(list(path.iterdir())) == 8


@pytest.mark.parametrize("original", ["absent", "tiled"])
def test_a_writer_that_another_overtakes_is_refused_with_that_cause(original, monkeypatch):
    from tests.io import killed_writers

    make_table(original)
    lock = locks._lock

    def lock_after_another_writer(main, path, write):
        other = f"from killed_writers import write; write({str(path.resolve())!r}, 2)"
        Path(
            path, "table.lock"
        ).read_bytes()  # closing it drops the mark that this process has the table open
        subprocess.run([sys.executable, "-c", other], cwd=Path(killed_writers.__file__).parent, check=True)
        lock(main, path, write=write)

    monkeypatch.setattr(locks, "_lock", lock_after_another_writer)
    with pytest.raises(InputError, match="Another process is changing"):
        killed_writers.write(original, 3)
    assert model_of(original) == (2,)
