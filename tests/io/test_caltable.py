import numpy as np
import pytest
from casacore import tables

import kinems
from kinems.calibration.jones import Jones
from kinems.sky.spans import Spans
from kinems.solvers.dirty import Dirty
from kinems.solvers.interface import Reconstruction
from tests.sets import GRID, START, column, edit, make_set

INTERVALS = ([0, 10, 20, 30], [40], [50])  # seconds; the nearest middle is not always the right one
FREQUENCIES = (1.42e9, 1.41e9, 1.40e9)


def phase(interval, band, station):
    return 20.0 * interval + 7 * band + station


@pytest.fixture
def solve(monkeypatch):
    """Images with an imager that gives known gains, and none for the last station."""

    def run(paths, bands, **options):
        values = 1.5 * np.exp(1j * np.radians(phase(*np.indices((len(INTERVALS), len(bands), 7)))))
        values[..., 6] = np.nan
        times = Spans(*(START + np.array([end(one) for one in INTERVALS]) for end in (min, max)))
        edges = Spans(*(np.array([end(band) for band in bands]) for end in (min, max)))
        gains = Jones(times, edges, tuple(f"ea{n:02d}" for n in range(7)), values[..., None])

        def reconstruct(_, observation, grid):
            return Reconstruction(grid, observation, gains=gains)

        monkeypatch.setattr(Dirty, "reconstruct", reconstruct)
        for path in paths:
            with edit(make_set(path, windows=(FREQUENCIES,))) as table:
                table.putcol("TIME", START + 10.0 * (table.getcol("SCAN_NUMBER") - 1))
                table.putcol("SCAN_NUMBER", np.ones(table.nrows(), int))
        kinems.image(paths, **GRID, method="dirty", output="out", **options)

    return run


@pytest.mark.parametrize(
    ("bands", "kind", "band_of_channel"),
    [([FREQUENCIES], "G Jones", [0]), ([[1.40e9, 1.41e9], [1.42e9]], "B Jones", [1, 0, 0])],
)
def test_interpolation_gives_each_sample_the_gain_that_was_solved_for_it(solve, bands, kind, band_of_channel):
    solve(["obs.ms"], bands)
    with tables.table("out-gains.cal", ack=False) as table:
        assert table.info()["subType"] == table.getkeyword("VisCal") == kind
        time, antenna, gain, flag = map(table.getcol, ("TIME", "ANTENNA1", "CPARAM", "FLAG"))
    assert (flag == (antenna == 6)[:, None, None]).all()
    assert column("out-gains.cal/SPECTRAL_WINDOW", "NUM_CHAN") == [len(band_of_channel)]
    for channel, band in enumerate(band_of_channel):
        found = np.interp(START + 10 * np.arange(6), time[antenna == 2], gain[antenna == 2, channel, 1])
        expected = 1.5 * np.exp(1j * np.radians(phase(np.array([0, 0, 0, 0, 1, 2]), band, 2)))
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_several_sets_each_get_a_table(solve, tmp_path):
    solve(["a.ms", "b.ms"], [FREQUENCIES])
    assert sorted(path.name for path in (tmp_path / "out-gains.cal").iterdir()) == ["0-a.cal", "1-b.cal"]
    with tables.table("out-gains.cal/1-b.cal::ANTENNA", ack=False) as antennas:
        assert antennas.nrows() == 7


def test_a_rerun_may_change_between_one_set_and_several(solve, tmp_path):
    table = tmp_path / "out-gains.cal"
    solve(["a.ms"], [FREQUENCIES])
    solve(["b.ms", "c.ms"], [FREQUENCIES], overwrite=True)
    assert sorted(path.name for path in table.iterdir()) == ["0-b.cal", "1-c.cal"]
    (table / "mine.txt").write_text("notes")
    with pytest.raises(kinems.InputError, match="not as kinems wrote it"):
        solve(["d.ms"], [FREQUENCIES], overwrite=True)
    (table / "mine.txt").unlink()
    solve(["e.ms"], [FREQUENCIES], overwrite=True)
    assert (table / "table.dat").is_file() and not (table / "0-b.cal").exists()
