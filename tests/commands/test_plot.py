"""`kinems plot`, against a point whose visibilities are known."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import kinems
from kinems.commands import plot
from tests.sets import ARCSEC, EAST, NORTH, PIXEL, change, column, edit, make_set, put_noise, write_sky

SIGMA = 0.02


def point_model():
    sky = np.zeros((1, 1, 64, 64), np.float32)
    sky[0, 0, *PIXEL] = 1
    return write_sky("sky.fits", sky)


def apply_gains(gains):
    """(scan, station)"""
    scan, first, second = (column("obs.ms", name) for name in ("SCAN_NUMBER", "ANTENNA1", "ANTENNA2"))
    factor = gains[scan - 1, first] * gains[scan - 1, second].conj()
    change("DATA", lambda values: values.__imul__(factor[:, None, None]))


def test_the_points_are_the_visibilities_whichever_way_baselines_are_stored():
    with edit(make_set()) as main:
        backwards = main.selectrows(np.arange(0, main.nrows(), 2))
        first, second, uvw, data = map(backwards.getcol, ("ANTENNA1", "ANTENNA2", "UVW", "DATA"))
        for name, values in {"ANTENNA1": second, "ANTENNA2": first, "UVW": -uvw, "DATA": data.conj()}.items():
            backwards.putcol(name, values)
        backwards.close()
    excerpt = kinems.plot("obs.ms", model=point_model(), format="svg").excerpt
    cells = excerpt.cells
    expected = np.exp(2j * np.pi * 60 * ARCSEC * (EAST * cells["u"] + NORTH * cells["v"]))
    assert len(cells) == 126 and cells["data"] == pytest.approx(cells["model"], abs=1e-3)
    assert cells["data"] == pytest.approx(expected, abs=0.1)  # but for the w term
    closures = excerpt.closure_phases()
    assert len(closures) == 20 and max(abs(one["data"]).max() for one in closures.values()) < 1e-3


def test_chi2_finds_a_station_that_is_weak_for_two_scans_among_unknown_phases():
    make_set(windows=(1.4e9 + 1e5 * np.arange(16),))
    gains = np.exp(2j * np.pi * np.random.default_rng(0).random((6, 7)))
    gains[2:4, 5] *= 0.3
    apply_gains(gains)
    put_noise(SIGMA)
    common = {"model": point_model(), "format": "svg", "overwrite": True}
    chi2 = kinems.plot("obs.ms", gains="phase", **common).excerpt.chi2
    assert chi2[2:4, 5] == pytest.approx(0.7**2 / SIGMA**2, rel=0.15)
    assert np.delete(chi2, [2, 3], axis=0).mean() == pytest.approx(1, abs=0.15)
    assert "for ea05 in the" in Path("obs-plot-chi2.svg").read_text()
    assert kinems.plot("obs.ms", gains="fit", **common).excerpt.chi2.max() < 2
    assert kinems.plot("obs.ms", **common).excerpt.chi2.min() > 100


def test_averages_are_short_enough_to_keep_the_amplitude_and_few_are_held(monkeypatch):
    make_set(windows=(1.4e9 + 1e6 * np.arange(64),))
    change("DATA", lambda values: values.__imul__(np.exp(0.1j * np.arange(64))[:, None]))
    put_noise(SIGMA)
    monkeypatch.setattr(plot, "MOST_POINTS", 100)
    result = kinems.plot("obs.ms", format="svg")
    cells = result.excerpt.cells
    assert abs(cells["data"]).mean() == pytest.approx(1, abs=0.03)
    assert 0 < np.count_nonzero(~np.isin(cells["stations"], list(result.excerpt.baselines)).all(axis=1)) < 150
    assert [one.stem.split("-")[-1] for one in result.files] == list(plot.SHEETS[:5])


def test_contours_lie_where_the_image_has_their_levels_and_names_stay_text():
    make_set(fields=("<b>&\x01",))
    y, x = np.indices((64, 64))
    image = 8 * np.exp(-((y - PIXEL[0]) ** 2 + (x - PIXEL[1]) ** 2) / 18)
    image[:8, :8] = -0.2 * 0.67449  # the only negative pixels, as if the rms were 0.2
    write_sky("image.fits", image[None, None], BUNIT="Jy/beam", BMAJ=0.1, BMIN=0.05, BPA=30.0)
    kinems.plot("obs.ms", image="image.fits", format="svg")
    sheet = ElementTree.parse("obs-plot-contours.svg").getroot()
    words = "".join(sheet.itertext())
    assert (
        "<b>&?" in words
        and "Peak 8 Jy/beam. Contours at 0.6 Jy/beam" in words
        and "6 × 3 arcmin at 30°" in words
    )
    _, *paths = (one.get("d") for one in sheet.iter() if one.get("class") == "contour")
    for level, path in zip([0.6, 1.2, 2.4, 4.8], paths, strict=True):
        across, down = np.array(re.findall(r"[0-9.]+", path), float).reshape(-1, 2).T
        radius = np.hypot(across - 0.5 - PIXEL[1], 63.5 - down - PIXEL[0])
        assert radius == pytest.approx(np.sqrt(18 * np.log(8 / level)), abs=0.1)


@pytest.mark.parametrize(("kind", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_every_sheet_is_written_in_the_format(kind, start):
    files = kinems.plot(make_set(), model=point_model(), format=kind, antenna="0,1,2&").files
    assert [one.name for one in files] == [f"obs-plot-{sheet}.{kind}" for sheet in plot.SHEETS]
    assert all(one.read_bytes().startswith(start) for one in files)


@pytest.mark.parametrize(
    ("options", "cause"), [({"gains": "fit"}, "Give --model"), ({"image": "sky.fits"}, "not in Jy/beam")]
)
def test_refusals(options, cause):
    point_model()
    with pytest.raises(kinems.InputError, match=cause):
        kinems.plot(make_set(), **options)
