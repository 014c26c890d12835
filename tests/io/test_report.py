import base64
import io
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kinems
from kinems.io.report import words
from tests.sets import PIXEL, STOKES, dirty, make_set

NASTY = "</title><script>alert(1)</script>&"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_the_page_stands_alone_and_names_stay_text():
    dirty(make_set(fields=(NASTY,)))
    page = Page(Path("out-report.html").read_text(encoding="utf-8"))
    links = [
        value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")
    ]
    assert links and all(link.startswith("data:") for link in links)
    assert len(page.all("script")) == 1 and NASTY in page.text


def test_north_is_up_east_is_left_and_ticks_follow_the_electric_vector():
    dirty(make_set(), stokes="IQU")
    page = Page(Path("out-report.html").read_text(encoding="utf-8"))
    picture = np.array(Image.open(io.BytesIO(base64.b64decode(page.all("image")[0]["href"].split(",")[1]))))
    assert np.unravel_index(picture.argmax(), picture.shape) == (63 - PIXEL[0], PIXEL[1])
    (path,) = (one["d"] for one in page.all("path") if one.get("class") == "ticks")
    ticks = np.array(re.findall(r"-?[0-9.]+", path), float).reshape(-1, 4)
    x, y, right, down = ticks[np.hypot(*ticks[:, 2:].T).argmax()]
    assert np.array([x + right / 2, 64 - y - down / 2]) == pytest.approx(np.add(PIXEL[::-1], 0.5), abs=0.01)
    assert np.arctan(right / down) == pytest.approx(np.arctan2(STOKES[2], STOKES[1]) / 2, abs=0.01)


def test_no_report_leaves_it_out():
    assert "out-report.html" not in [path.name for path in dirty(make_set(), no_report=True).files]


def test_the_player_gives_no_plane_less_noise_than_it_has():
    path = kinems.simulate(array="vla", sky="point", channels=6, scans=6, integrations=1, noise=0.1).path
    result = kinems.image(path, size=32, channels=6, output="out", threads=1)
    text = Page(Path("out-report.html").read_text(encoding="utf-8")).text
    stated = [float(one) for one in re.findall(r"Jy/beam, rms (\S+) Jy/beam", text)]
    residuals = np.sqrt(np.mean(result.cubes["residual"].values[:, 0] ** 2, axis=(1, 2)))
    assert (residuals < 0.97 * np.array(stated)).any()
    assert stated == pytest.approx(result.summary["rms_by_plane"], rel=5e-3)
    assert stated == pytest.approx(np.maximum(residuals, result.summary["thermal_rms"]), rel=0.06)


@pytest.mark.parametrize(
    ("thermal", "budgeted", "verdict"),
    [
        (1.1, 0.9, "data to within the noise."),
        (4.0, 1.1, "up to 2 times the noise, but within the noise and its budget."),
        (9.0, 4.0, "up to 3 times the noise."),
    ],
)
def test_the_verdict_credits_the_noise_budget_only_where_it_is_enough(thermal, budgeted, verdict):
    summary = {"chi2": {"vis": budgeted}, "chi2_thermal": {"vis": thermal}, "options": {"noise_budget": 0.01}}
    assert verdict in words._fit(summary)
