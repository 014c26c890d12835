"""Each walk-through, followed to the letter, and its results against the sky that it simulates."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

from tests.docs.pages import DOCS, follow


def followed(name):
    """What the page's Python defines. The lines that it quotes must be printed, whatever their numbers."""
    page = f"walkthroughs/{name}.md"
    printed, names = follow(page)

    def wording(text):
        return " ".join(re.sub(r"-?\d[\d.,]*(e-?\d+)?", "0", text).split())

    for block in re.findall(r"```text\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.S):
        assert [line for line in block.splitlines() if wording(line) not in wording(printed)] == []
    return names


def test_continuum():
    points, summary = followed("continuum")["points"], json.loads(Path("field-summary.json").read_text())
    assert summary["rms_over_thermal"] < 1.1
    assert summary["self_calibration"]["phase_rms_deg"] == pytest.approx(15, rel=0.15)
    with fits.open("field-truth.fits") as truth:
        x, y = WCS(truth[0].header).celestial.world_to_pixel_values(points["ra_deg"], points["dec_deg"])
        pixels = 0, 0, np.round(y).astype(int), np.round(x).astype(int)
        flux, slope, total = truth[0].data[pixels], truth["TERMS"].data[0][pixels], truth[0].data[0].sum()
    assert len(points) == 6
    assert np.all(abs(points["flux_jy"] - flux) < 0.03 * flux + 3 * points["flux_jy_error"])
    assert np.all(abs(points["alpha"] - slope / flux) < 0.03 + 3 * points["alpha_error"])
    assert np.nansum(fits.getdata("field-model-pbcor.fits")) == pytest.approx(total, rel=0.03)


def test_line():
    names = followed("line")
    true = fits.getdata("disc-truth.fits")[0, ::-1].sum(axis=(1, 2))
    continuum = (true[0] + true[-1]) / 2
    assert names["spectrum"] == pytest.approx(true[14:35] - continuum, abs=0.04)
    assert names["line_flux"] == pytest.approx(0.499 * (true - continuum).sum(), rel=0.02)
    assert names["mean_velocity"] == pytest.approx(0, abs=0.03)
    image, header = fits.getdata("disc-continuum-pbcor.fits", header=True)
    beam = np.pi / np.log(16) * header["BMAJ"] * header["BMIN"] / header["CDELT2"] ** 2
    assert image.sum() / beam == pytest.approx(continuum, rel=0.05)
    east, west = fits.getdata("disc-moment1.fits").squeeze()[32, [22, 42]]
    assert (east, west) == pytest.approx((2, -2), abs=0.3)  # 3.5 km/s · √(0.23″ / 0.6″), blurred


def test_polarisation():
    names = followed("polarisation")
    truth, header = fits.getdata("quasar-truth.fits", header=True)
    north, west = (np.indices(truth.shape[2:]) - 72) * header["CDELT2"] * 3.6e6
    i, q, u, _ = truth[:, 0, np.hypot(west - 2.8, north - 1.3) < 0.6].sum(axis=-1)
    true = np.array([1000 * i, 100 * np.hypot(q, u) / i, np.degrees(np.arctan2(u, q)) / 2 % 180])
    assert np.all(abs(names["values"] - true) < 3 * names["errors"])
    assert np.all(names["errors"] < [4, 1, 2])
    terms = Table.read("quasar-leakage.csv")
    assert np.sqrt(np.mean(terms["real"] ** 2 + terms["imaginary"] ** 2)) == pytest.approx(0.03, rel=0.3)


def test_video():
    followed("video")
    tracks = Table.read("jet-tracks.csv")
    knots = tracks[tracks["component"] > 0]
    assert len(set(knots["component"])) == 4
    assert np.all(abs(knots["beta"] - 11.4) < 3 * knots["beta_error"])
    assert knots["beta_error"].max() < 0.5
    assert len(fits.getdata("jet-render-model.fits")[0]) in (20, 21)
    assert Path("jet-render-video.gif").exists() and Path("jet-model.h5").exists()
