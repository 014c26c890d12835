import gc
import os
import resource
import shutil
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from casacore import tables
from daskms import xds_from_ms

import kinems
from kinems import FitError, InputError
from kinems.errors import Failure
from kinems.io import model_column
from kinems.io.locks import write_locked
from kinems.measurement.imaging import dirty_images
from kinems.measurement.weighting import Weighting
from kinems.sky.model import Basis, SkyModel
from kinems.solvers.dirty import Dirty
from kinems.solvers.interface import Reconstruction
from tests.references import needs, wsclean
from tests.sets import (
    CIRCULAR,
    EAST,
    GRID,
    LINEAR,
    NORTH,
    PIXEL,
    STOKES,
    add_column,
    at_point,
    cells,
    column,
    dirty,
    edit,
    make_set,
    point,
    write_sky,
)  # fmt: skip

UNEQUAL = ([1.40e9, 1.41e9], [1.63e9, 1.62e9, 1.61e9], [1.50e9, 1.51e9])


def point_model(path="model.fits", stokes=STOKES, **cards):
    values = np.zeros((len(stokes), 1, 64, 64))
    values[:, 0, *PIXEL] = stokes
    return write_sky(path, values, **cards)


def contents(path):
    with tables.table(str(path), ack=False) as table:
        names = [name for name in table.colnames() if table.iscelldefined(name, 0)]
    return {name: np.concatenate([np.ravel(cell) for cell in cells(path, name)]).tobytes() for name in names}


def largest_error(path, factor=1):
    return max(
        abs(a - factor * b).max() for a, b in zip(cells(path, "MODEL_DATA"), cells(path, "DATA"), strict=True)
    )


@pytest.mark.parametrize("hands", [CIRCULAR, ("XX", "YY", "XY", "YX"), ("LL",)])
def test_every_correlation_of_unequal_windows_is_the_direct_sum(hands, monkeypatch):
    monkeypatch.setattr("kinems.io.model_column.VALUES_AT_ONCE", 700)
    before = contents(make_set(windows=UNEQUAL, hands=hands))
    assert kinems.predict(point_model(), "obs.ms").summary["rows"] == {"obs.ms": 378}
    assert largest_error("obs.ms") < 1e-5
    after = contents("obs.ms")
    assert after.pop("MODEL_DATA") and after == before


def test_unselected_rows_and_channels_keep_their_values():
    with edit(make_set(fields=("CAL", "TARGET"))) as table:
        old = np.random.default_rng(0).normal(size=(252, 3, 4)).astype(np.complex64)
        add_column(table, "MODEL_DATA", old)
    model = point_model(stokes=2 * np.array(STOKES), CRVAL1=np.degrees(1.1))
    kinems.predict(model, "obs.ms", field="TARGET", scan="2~3", spw="0:0;2")
    chosen = np.zeros(old.shape, bool)
    chosen[126 + 21 : 126 + 63, [0, 2]] = True
    new = column("obs.ms", "MODEL_DATA")
    assert (new[~chosen] == old[~chosen]).all()
    np.testing.assert_allclose(new[chosen], column("obs.ms", "DATA")[chosen], atol=1e-5)


@pytest.mark.parametrize("declared", [False, True])
def test_cells_without_a_model_get_casa_s_unit_point(declared):
    with edit(make_set(hands=LINEAR)) as table:
        if declared:
            table.addcols(tables.makearrcoldesc("MODEL_DATA", 0j, 2, valuetype="complex"))
    kinems.predict(point_model(), "obs.ms", scan="1")
    assert (column("obs.ms", "MODEL_DATA")[21:] == [1, 0, 0, 1]).all()


def test_a_model_of_one_hand_fills_only_that_hand():
    kinems.predict(point_model(stokes=[0.9], CRVAL4=-2), make_set())
    model = column("obs.ms", "MODEL_DATA")
    np.testing.assert_allclose(model[..., 3], column("obs.ms", "DATA")[..., 3], atol=1e-5)
    assert (model[..., :3] == [1, 0, 0]).all()


@pytest.mark.parametrize("step", [1e8, -1e8])
def test_each_channel_takes_its_nearest_plane(step):
    values = np.zeros((4, 3, 64, 64))
    values[:, :, *PIXEL] = np.outer(STOKES, [1, 2, 3][:: int(np.sign(step))])
    kinems.predict(
        write_sky("cube.fits", values, CRPIX3=2, CRVAL3=1.5e9, CDELT3=step), make_set(windows=UNEQUAL)
    )
    for row, factor in ((0, 1), (126, 3), (252, 2)):
        np.testing.assert_allclose(
            cells("obs.ms", "MODEL_DATA")[row], factor * cells("obs.ms", "DATA")[row], atol=1e-5
        )


def test_a_reference_pixel_between_pixels_is_honoured():
    with edit(make_set()) as table:
        table.putcol("UVW", uvw := table.getcol("UVW") * [1, 1, 0])
    kinems.predict(point_model(stokes=[1], CRPIX1=32.5, CRPIX2=32.5), "obs.ms")
    expected = point(uvw, [1.40e9, 1.41e9, 1.42e9], EAST - 0.5, NORTH + 0.5)
    np.testing.assert_allclose(column("obs.ms", "MODEL_DATA")[..., 0], expected, atol=1e-5)


@needs("wsclean")
def test_against_wsclean_on_a_wide_polarised_field(capsys):
    path = kinems.simulate(array="meerkat", channels=3, scans=2, integrations=1).path
    shutil.copytree(path, "peer.ms")
    wsclean("peer.ms", "ws", 256, 12, "-pol", "IQUV", "-niter", "1")
    rng, planes = np.random.default_rng(0), []
    for name in "IQUV":
        with fits.open(f"ws-{name}-model.fits", mode="update") as hdus:
            hdus[0].data[:] = rng.normal(size=(256, 256)) * (rng.random((256, 256)) < 0.002)
            planes.append(hdus[0].data.copy())
    fits.writeto("model.fits", np.concatenate(planes), fits.getheader("ws-I-model.fits"))
    wsclean("peer.ms", "ws", 256, 12, "-pol", "IQUV", "-predict")
    before = column(path, "DATA")
    kinems.predict("model.fits", path)
    expected = column("peer.ms", "MODEL_DATA")
    error = abs(column(path, "MODEL_DATA") - expected).max() / abs(expected).std()
    with capsys.disabled():
        print(f"\nLargest difference from wsclean -predict, over the rms: {error:.1e}")
    assert error < 1e-3
    assert (column(path, "DATA") == before).all()


class Oracle(Dirty):
    """Takes the dirty image's peak for the whole sky, which is exact for one point."""

    failure, shift = None, (0, 0)

    def reconstruct(self, observation, grid):
        images = dirty_images(observation, grid, Weighting()).dirty
        model = images * (images[:, :1] == images[:, :1].max(axis=(2, 3), keepdims=True))
        offset = np.tile([-self.shift[1] * 6e4, self.shift[0] * 6e4], (len(model), 1))
        model = np.roll(model, np.negative(self.shift), (2, 3))
        fit = {"alignment_mas": offset.tolist()}
        return Reconstruction(grid, observation, SkyModel(grid, model[None]), fit=fit, failure=self.failure)


@pytest.fixture
def save(monkeypatch):
    monkeypatch.setattr("kinems.imaging.solving.choose_imager", lambda _, options, job: Oracle(options, job))
    return lambda **options: kinems.image("obs.ms", **GRID | {"stokes": "IQUV", "save_model": True} | options)


@pytest.mark.parametrize(
    "options",
    [{"channels": 3}, {"frames": "2000s"}, {"phase_center": f"{EAST}arcmin,{NORTH}arcmin", "size": 16}],
    ids=lambda options: next(iter(options)),
)
def test_save_model_gives_the_data_of_a_cube_a_video_and_a_shifted_image(save, options):
    with edit(make_set(windows=UNEQUAL)) as table:
        for row, cell in enumerate(cells("obs.ms", "DATA")):
            window, late = row // 126, row % 126 >= 84
            table.putcell(
                "DATA", row, cell * (1 + window * ("channels" in options) + late * ("frames" in options))
            )
    save(**options)
    assert largest_error("obs.ms") < 1e-4


def test_save_model_keeps_the_spectrum_of_a_wide_band_model(save, monkeypatch):
    make_set(windows=UNEQUAL)
    terms = np.zeros((2, 1, 4, 64, 64), np.float32)
    terms[:, 0, :, *PIXEL] = np.outer([1, -0.8], STOKES)

    def reconstruct(self, observation, grid):
        return Reconstruction(grid, observation, SkyModel(grid, terms, Basis(reference_frequency=1.45e9)))

    monkeypatch.setattr(Oracle, "reconstruct", reconstruct)
    save()
    for row, frequency in zip((0, 126, 252), UNEQUAL, strict=True):
        spectrum = 1 - 0.8 * np.log(np.array(frequency)[:, None] / 1.45e9)
        expected = spectrum * cells("obs.ms", "DATA")[row]
        np.testing.assert_allclose(cells("obs.ms", "MODEL_DATA")[row], expected, atol=2e-5)


def test_an_aligned_model_is_moved_back_to_the_data(save, monkeypatch):
    with edit(make_set()) as table:  # alignment is for VLBI, where w is of no account
        table.putcol("UVW", uvw := table.getcol("UVW") * [1, 1, 0])
        table.putcol("DATA", point(uvw, [1.40e9, 1.41e9, 1.42e9])[..., None] * [1, 0, 0, 1])
    monkeypatch.setattr(Oracle, "shift", (3, -5))
    save(frames="2000s", stokes="I")
    assert largest_error("obs.ms") < 1e-4


def test_a_failed_fit_leaves_the_model(save, monkeypatch):
    kinems.predict(point_model(stokes=[5]), make_set())
    before = contents("obs.ms")
    monkeypatch.setattr(Oracle, "failure", Failure("It is wrong", "Try again"))
    with pytest.raises(FitError, match="MODEL_DATA is left"):
        save()
    assert contents("obs.ms") == before


def test_an_interrupted_write_leaves_the_old_model(monkeypatch):
    kinems.predict(point_model("old.fits", stokes=[5]), make_set(windows=UNEQUAL))
    before, files = contents("obs.ms"), set(Path("obs.ms").iterdir())
    fill = model_column._fill

    def fill_then_stop(*arguments):
        fill(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(model_column, "_fill", fill_then_stop)
    with pytest.raises(KeyboardInterrupt):
        kinems.predict(point_model(), "obs.ms")
    assert contents("obs.ms") == before and set(Path("obs.ms").iterdir()) == files


@pytest.mark.parametrize("limit", [1_000, 300_000, 900_000])
def test_a_full_disk_is_an_os_error_and_leaves_the_old_model(limit):
    """A limit on a file's size is met before the first write, at the model's last tile, and amid it."""
    windows = [np.linspace(1.4e9, 1.5e9, 20 if limit < 500_000 else 300)] * 2
    kinems.predict(point_model("old.fits", stokes=[5]), make_set(windows=windows))
    before, model, limits = contents("obs.ms"), point_model(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
    try:
        with pytest.raises(OSError, match="left as it was"):
            kinems.predict(model, "obs.ms")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents("obs.ms") == before


@contextmanager
def held_elsewhere(locked):
    script = (
        "from casacore.tables import table;"
        "t = table('obs.ms', readonly=False, lockoptions='user', ack=False);"
        f"t.lock() if {locked} else t.unlock(); print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        try:
            yield
        finally:
            holder.communicate(b"\n")


def test_a_locked_set_is_refused_before_any_work(save, monkeypatch):
    monkeypatch.setattr("kinems.io.locks.ATTEMPTS", 1)
    make_set()
    with held_elsewhere(locked=True), pytest.raises(InputError, match="locked by another process"):
        dirty()
    with held_elsewhere(locked=False):
        with pytest.raises(InputError, match="open or locked in another process"):
            save()
        assert os.listdir() == ["obs.ms"]  # noqa: PTH208
        assert save(save_model=False).summary["flux"] == pytest.approx(1, abs=1e-3)


def test_a_read_only_set_is_imaged_but_not_written(save):
    subprocess.run(["chmod", "-R", "a-w", make_set()], check=True)
    try:
        with pytest.raises(InputError, match="read-only"):
            save()
        assert not list(Path().glob("obs-*"))
        save(save_model=False)
        with pytest.raises(InputError, match="read-only"):
            kinems.predict("obs-model.fits", "obs.ms")
    finally:
        subprocess.run(["chmod", "-R", "u+w", "obs.ms"], check=True)


@pytest.mark.parametrize(
    ("cards", "words"),
    [
        ({"BUNIT": "Jy/beam"}, "not the restored image"),
        ({"CRVAL1": 80.0}, "from field 'TARGET'"),
        ({"CRVAL4": 2}, "no Stokes I"),
        ({"CRVAL4": -5}, "model of XX"),
        ({"CTYPE1": "GLON-SIN"}, "cannot be used"),
    ],
)
def test_a_model_that_would_mislead_is_refused(cards, words):
    before = contents(make_set())
    with pytest.raises(InputError, match=words):
        kinems.predict(point_model(stokes=[1], **cards), "obs.ms")
    assert contents("obs.ms") == before


def test_datasets_that_a_script_holds_see_the_new_model_and_no_files_pile_up():
    kinems.predict(point_model("old.fits", stokes=[5]), make_set())
    held, files = xds_from_ms("obs.ms"), len(list(Path("obs.ms").iterdir()))
    kinems.predict(point_model(), "obs.ms")
    assert at_point(dirty(held, data_column="MODEL_DATA", scan="2~4", spw="0:1")) == pytest.approx(
        [1], abs=1e-4
    )
    assert len(list(Path("obs.ms").iterdir())) == files


def test_a_selection_of_another_table_is_refused():
    with edit(make_set()) as table:
        table.query("SCAN_NUMBER == 1", name="part.ms").close()
    with pytest.raises(InputError, match="refers to other tables"):
        kinems.predict(point_model(), "part.ms")


def test_a_cube_is_predicted_without_being_held():
    frequency = 1.4e9 + 1e7 * np.arange(100)
    make_set(windows=(frequency,), hands=("RR",))
    cube, fluxes = np.zeros((1, 100, 256, 256), np.float32), np.linspace(1, 2, 100)
    cube[0, :, 128, 128] = fluxes
    path = write_sky("cube.fits", cube)
    kinems.predict(point_model(), "obs.ms")  # so that the libraries are loaded
    tracemalloc.start()
    kinems.predict(path, "obs.ms")
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < cube.nbytes / 3
    np.testing.assert_allclose(column("obs.ms", "MODEL_DATA")[..., 0], np.tile(fluxes, (126, 1)), atol=1e-4)


def test_a_dataset_that_is_garbage_cannot_unlock_the_set_while_it_is_written():
    cycle = [xds_from_ms(make_set())]
    cycle.append(cycle)
    with write_locked(Path("obs.ms")) as table:
        del cycle
        enough_to_collect = [[] for _ in range(500_000)]
        assert table.haslock(write=True) and enough_to_collect
    assert gc.isenabled()
