"""Calibrated and predicted copies, against gains and skies that the tests put in."""

import hashlib
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits

import kinems
from kinems.calibration.jones import Jones
from kinems.imaging.calibrated import write_calibrated
from kinems.imaging.inputs import open_inputs
from kinems.options import ImageOptions
from kinems.options.invocation import HISTORY_PREFIX
from kinems.sky.spans import Spans
from tests import uvfits_files
from tests.real_data import M87, M87_DAYS
from tests.sets import (
    CIRCULAR,
    PIXEL,
    START,
    STOKES,
    add_column,
    add_feeds,
    cells,
    change,
    column,
    dirty,
    edit,
    make_set,
    put,
    write_sky,
)  # fmt: skip
from tests.uvfits_files import ANTENNAS, DAY_ZERO, DAYS, FREQUENCY, make_uvfits, table

UVFITS_HANDS = [0, 1, 0, 1], [0, 1, 1, 0]  # each station's feed in RR, LL, RL and LR
SET_HANDS = [0, 0, 1, 1], [0, 1, 0, 1]


def random_gains(times, frequencies, stations):
    """For each hand."""
    shape = len(times), len(frequencies), len(stations), 2
    gains = np.exp(np.random.default_rng(0).normal(0, 0.3, (*shape, 2)) @ [1, 5j])
    return Jones(Spans(times, times), Spans(frequencies, frequencies), tuple(stations), gains)


def calibrate(paths, gains, **options):
    write_calibrated(Path("out"), [(0, np.inf, gains)], open_inputs(paths), ImageOptions(**options), "")


def groups(path):
    """Values and weights, (row, IF, chan, corr)."""
    values = fits.getdata(path).data[:, 0, 0]
    return values[..., :2] @ [1, 1j], np.array(values[..., 2])


def digest(path):
    files = sorted(one for one in [Path(path), *Path(path).rglob("*")] if one.is_file())
    return [hashlib.sha256(one.read_bytes()).digest() for one in files if one.name != "table.lock"]


def uvfits_gains():
    times = (DAY_ZERO + np.unique(DAYS)) * 86400
    return random_gains(times, FREQUENCY[:, 1], [f"S{n}" for n in range(1, 6)])


def test_uvfits_is_divided_by_each_hands_gains_and_its_weights_follow():
    path = make_uvfits(table("SN", [{"TIME": 0.0}]), table("NX", [{"TIME": 0.0}]))
    before, jones = digest(path), uvfits_gains()
    jones.gains[2, 1, 3, 0] = np.nan
    calibrate(path, jones)
    first, second = (
        jones.gains[np.repeat(np.arange(4), 10), :, ends - 1][..., hands]
        for ends, hands in zip(ANTENNAS, UVFITS_HANDS, strict=True)
    )
    factor = np.repeat((first * second.conj())[:, :, None], 3, axis=2)
    (old, _), (new, weight), solved = groups(path), groups("out-calibrated.uvfits"), np.isfinite(factor)
    assert new[solved] == pytest.approx(old[solved] / factor[solved], rel=1e-5)
    assert weight[solved] == pytest.approx(abs(factor[solved]) ** 2, rel=1e-5)
    assert (~solved).sum() == 24 and (weight[~solved] <= 0).all()
    with fits.open(path) as original, fits.open("out-calibrated.uvfits") as copy:
        assert [hdu.name for hdu in copy[1:]] == ["AIPS AN", "AIPS FQ", "AIPS NX"]
        assert fits.TableDataDiff(original[1].data, copy[1].data).identical
        for name in original[0].parnames:
            assert (original[0].data.par(name) == copy[0].data.par(name)).all()
    assert digest(path) == before


def test_a_uvfits_copy_holds_the_selection_and_the_flag_tables_flags():
    flags = table("FG", [{"ANTS": [1, 2]}])
    path = make_uvfits(flags, table("NX", [{"TIME": 0.0}]))
    calibrate(path, None, antenna="!S5", spw="1:1~2")
    kept = (ANTENNAS != 5).all(axis=0)
    (old, _), (new, weight) = groups(path), groups("out-calibrated.uvfits")
    expected = np.zeros(weight.shape, bool)
    expected[ANTENNAS[1, kept] != 2, 1, 1:] = True
    assert ((weight > 0) == expected).all() and (new[expected] == old[kept][expected]).all()
    assert "AIPS NX" not in [name for _, name, *_ in fits.info("out-calibrated.uvfits", False)]


@pytest.mark.parametrize("kind", [">i2", ">i4"])
def test_scaled_integers_without_weights_become_floats(kind):
    with fits.open(make_uvfits()) as hdus:
        header, stored, start = hdus[0].header.copy(), np.array(hdus[0].data), hdus[1].fileinfo()["hdrLoc"]
    scales = [1e-10] * 3 + [1, 1 / 48]
    parameters = np.column_stack([stored[name] for name in stored.dtype.names[:5]]) / scales
    values = stored["DATA"][..., :2].reshape(len(stored), -1) / 1e-4
    body = np.hstack([parameters, values]).round().astype(kind).tobytes()
    header.update({f"PSCAL{n}": scale for n, scale in enumerate(scales, 1)})
    header.update(BITPIX=8 * int(kind[-1]), NAXIS2=2, BSCALE=1e-4)
    tables = Path("obs.uvfits").read_bytes()[start:]
    Path("obs.uvfits").write_bytes(header.tostring().encode() + body + bytes(-len(body) % 2880) + tables)
    calibrate("obs.uvfits", None)
    for old, new in zip(*map(uvfits_files.windows, ("obs.uvfits", "out-calibrated.uvfits")), strict=True):
        for name in ("data", "weight", "uvw", "time", "antenna2"):
            assert (getattr(old, name) == getattr(new, name)).all().compute()


def set_gains():
    return random_gains(
        START + 600.0 * np.arange(6), np.array([1.4e9, 1.42e9]), [f"ea{n:02d}" for n in range(7)]
    )


def test_a_set_is_split_and_calibrated_from_the_column_that_was_imaged():
    path = make_set(windows=([1.42e9, 1.4e9], [1.401e9]), fields=("OTHER", "TARGET"))
    with edit(path) as main:
        add_column(main, "CORRECTED_DATA", np.zeros((main.nrows(), 1, 4), np.complex64))
        for row, values in enumerate(cells(path, "DATA")):
            main.putcell("CORRECTED_DATA", row, 3 * values)
        main.putcell("FLAG", 300, np.ones((2, 4), bool))
    before, jones = digest(path), set_gains()
    calibrate(path, jones, field="TARGET")
    assert digest(path) == before
    copy, rows = "out-calibrated.ms", np.flatnonzero(column(path, "FIELD_ID") == 1)
    for name in ("TIME", "UVW", "ANTENNA1", "ANTENNA2", "DATA_DESC_ID", "FIELD_ID", "SCAN_NUMBER"):
        assert (column(copy, name) == column(path, name)[rows]).all()
    labels = zip(*(column(copy, name) for name in ("SCAN_NUMBER", "ANTENNA1", "ANTENNA2")), strict=True)
    written = zip(*(cells(copy, name) for name in ("DATA", "WEIGHT_SPECTRUM", "FLAG")), strict=True)
    old = cells(path, "CORRECTED_DATA")
    for row, (scan, first, second), (data, weight, flag) in zip(rows, labels, written, strict=True):
        gains = jones.gains[scan - 1, [1, 0] if len(data) == 2 else [0]]
        factor = gains[:, first, SET_HANDS[0]] * gains[:, second, SET_HANDS[1]].conj()
        assert data == pytest.approx(old[row] / factor, rel=1e-5)
        assert weight == pytest.approx(abs(factor) ** 2 * ~flag, rel=1e-5) and (flag == (row == 300)).all()
    assert (column(copy, "WEIGHT") * column(copy, "SIGMA") ** 2)[rows != 300] == pytest.approx(1, rel=1e-5)
    with edit(copy) as main:
        assert "CORRECTED_DATA" not in main.colnames()


def test_each_plane_of_a_cube_has_its_own_gains_and_other_channels_are_flagged():
    path, jones = make_set(), set_gains()
    doubling = replace(jones, gains=np.full_like(jones.gains[..., :1], 2))
    bands = [(1.395e9, 1.405e9, doubling), (1.405e9, 1.415e9, None)]
    write_calibrated(Path("out"), bands, open_inputs(path), ImageOptions(channels=2), "TOPOCENT")
    assert column("out-calibrated.ms", "DATA")[:, :2] == pytest.approx(
        column(path, "DATA")[:, :2] / [[4], [1]]
    )
    assert (column("out-calibrated.ms", "FLAG") == [[False], [False], [True]]).all()


def test_several_copies_image_as_the_originals_did_with_their_gains():
    common = {"sky": "point", "gain_error": 0.1, "phase_error": 180, "scans": 4}
    paths = [kinems.simulate(**common, output=f"{name}.ms", seed=seed, frequency=f"{15 + seed / 10}GHz").path
             for seed, name in enumerate("ba")]  # fmt: skip
    grid = {"size": 32, "cell": "0.1mas", "weighting": "natural"}
    first = kinems.image(paths, **grid, steps=100, nterms=1, gains="fit", save_calibrated=True, output="out")
    copies = sorted(Path("out-calibrated").iterdir())
    assert [one.name for one in copies] == ["0-b.ms", "1-a.ms"] and Path("out-calibrated") in first.files
    again = dirty(copies, **grid, output="again")
    assert abs(again.dirty.to_numpy() - first.dirty.to_numpy()).max() < 2e-3
    assert again.dirty.max() > 0.9 > 0.5 > dirty(paths, **grid, output="raw").dirty.max()
    assert "--save-calibrated" in cells(copies[0] / "HISTORY", "MESSAGE")[-1]
    change("FLAG", lambda flag: flag[0].fill(True), copies[0])
    dirty(paths, **grid)
    assert list(Path("out-calibrated").iterdir()) == copies[:1]  # the one with the user's own flags


def test_a_file_in_the_copys_way_is_refused_before_the_fit():
    Path("out-calibrated.uvfits").write_text("mine")
    with pytest.raises(kinems.InputError, match=r"out-calibrated\.uvfits exists"):
        kinems.image(make_uvfits(), save_calibrated=True, output="out", overwrite=True)
    with pytest.raises(kinems.InputError, match="would ignore --save-calibrated"):
        dirty(make_set(), save_calibrated=True)


def point_model(path="sky.fits"):
    sky = np.zeros((4, 1, 64, 64), np.float32)
    sky[:, 0, *PIXEL] = STOKES
    return write_sky(path, 2 * sky)


def test_predict_writes_a_copy_of_uvfits_and_fills_a_set_beside_it():
    path, model = make_uvfits(), point_model()
    before = digest(path)
    assert kinems.predict(model, [path, make_set()]).files == [Path("obs-predicted.uvfits"), Path("obs.ms")]
    (old, old_weight), (new, weight) = groups(path), groups("obs-predicted.uvfits")
    assert new == pytest.approx(2 * old, abs=2e-4) and (weight == old_weight).all() and digest(path) == before
    assert column("obs.ms", "MODEL_DATA") == pytest.approx(2 * column("obs.ms", "DATA"), abs=2e-4)
    for options, cause in (({}, "--overwrite"), ({"output": path, "overwrite": True}, "is an input")):
        with pytest.raises(kinems.InputError, match=cause):
            kinems.predict(model, path, **options)
    with pytest.raises(kinems.InputError, match="needs no -o"):
        kinems.predict(model, "obs.ms", output="copy.ms")


def test_headers_carry_the_command_as_text():
    name = "it's é\n" + " " * 9 + "AIPS WTSCAL = -1 AIPS   CLEAN BMAJ= 1 " * 3
    Path(make_uvfits()).rename(name)
    dirty(name, robust=1, weighting="briggs")
    kinems.predict(point_model(), name, output="copy.uvfits")
    escaped = name.encode("unicode_escape").decode().replace("\\n", "\\x0a")
    for path, words in (
        ("copy.uvfits", ["predict", "sky.fits", escaped, "--output", "copy.uvfits"]),
        ("out-dirty.fits", ["image", escaped, "--overwrite", "--output", "out", "--method", "dirty", "--size",
                            "64", "--cell", "60arcsec", "--robust", "1.0"]),
    ):  # fmt: skip
        version, *cards = fits.getheader(path)["HISTORY"]
        assert version.startswith("kinems 0.") and all(card.startswith(HISTORY_PREFIX) for card in cards)
        assert shlex.split("".join(card.removeprefix(HISTORY_PREFIX) for card in cards)) == ["kinems", *words]


@pytest.mark.peers
def test_casa_reads_both_kinds_of_copy(peers, real):
    path = make_set(hands=CIRCULAR)
    add_feeds(path)
    put("FLAG", np.s_[5], True)
    calibrate(path, set_gains())
    calibrate(real.files("uvfits/3C345MAR18.UVP"), None)
    code = """
        from casatasks import importuvfits, listobs, split, visstat
        importuvfits("out-calibrated.uvfits", "imported.ms")
        split("out-calibrated.ms", "split.ms", datacolumn="data")
        listobs("out-calibrated.ms")
        result = [visstat(one)["DATA_DESC_ID=0"]["mean"] for one in ("split.ms", "imported.ms")]
    """
    of_set, of_uvfits = peers.python(code)
    values, weight = groups("out-calibrated.uvfits")
    assert of_uvfits == pytest.approx(abs(values[:, 0][weight[:, 0] > 0]).mean(), rel=1e-3)
    flag = column("out-calibrated.ms", "FLAG")
    assert of_set == pytest.approx(abs(column("out-calibrated.ms", "DATA")[~flag]).mean(), rel=1e-4)
    assert column("split.ms", "WEIGHT") == pytest.approx(column("out-calibrated.ms", "WEIGHT"), rel=0.5)


@pytest.mark.peers
def test_eht_imaging_finds_the_fits_chi2_in_the_copy(peers, real):
    path = real.files(M87_DAYS)[-1]
    kinems.image(path, **M87, save_calibrated=True, output="out")
    kinems.predict("out-model.fits", "out-calibrated.uvfits", output="model.uvfits")
    code = """
        import ehtim, numpy as np
        from astropy.io import fits
        pixels, header = fits.getdata("out-model.fits", header=True)
        # eht-imaging's origin is the image's middle, which a pixel is only if their number is odd.
        pixels, cell = np.pad(pixels.squeeze(), (0, 1))[::-1].astype(float), np.radians(header["CDELT2"])
        result = []
        for path in paths:
            data = ehtim.obsdata.load_uvfits(path)
            point = ehtim.observing.pulses.deltaPulse2D
            sky = ehtim.image.Image(pixels, cell, data.ra, data.dec, rf=data.rf, pulse=point)
            result.append([data.chisq(sky, name, ttype="direct") for name in ("vis", "cphase")])
    """
    (raw, closures), (calibrated, same) = peers.python(code, paths=[str(path), "out-calibrated.uvfits"])
    (data, weight), (model, _) = groups("out-calibrated.uvfits"), groups("model.uvfits")
    residual, weight = (data - model)[..., :2].mean(axis=-1), 4 / (1 / weight[..., :2]).sum(axis=-1)
    assert calibrated == pytest.approx(np.mean(weight * abs(residual) ** 2) / 2, rel=1e-4)
    assert same == pytest.approx(closures, rel=1e-4) and raw > calibrated
