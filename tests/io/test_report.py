import base64
import io
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kinems
from kinems.io.report.plots import SIDE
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
    assert np.array([x + right / 2, SIDE - y - down / 2]) * 64 / SIDE == pytest.approx(
        np.add(PIXEL[::-1], 0.5), abs=0.01
    )
    assert np.arctan(right / down) == pytest.approx(np.arctan2(STOKES[2], STOKES[1]) / 2, abs=0.01)


def test_no_report_leaves_it_out():
    assert "out-report.html" not in [path.name for path in dirty(make_set(), no_report=True).files]


CHROMIUM = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    " --disable-component-update --enable-logging=stderr --virtual-time-budget=9000 --dump-dom"
)
PROBE = """<script>
const visible = () => [...new Set([...document.querySelectorAll("[data-frame]")]
    .filter(part => getComputedStyle(part).display !== "none").map(part => part.dataset.frame))].join();
const [slider, button] = ["input", "button"].map(name => document.querySelector(name));
const seen = [visible()];
slider.value = 2;
slider.dispatchEvent(new Event("input"));
seen.push(visible());
button.click();
setTimeout(() => { button.click(); seen.push(visible()); }, 1250);
const pictures = [...document.querySelectorAll("image")].map(
    picture => Object.assign(new Image(), {src: picture.getAttribute("href")}));
setTimeout(() => {
    document.title = [...seen, visible(), pictures.filter(picture => picture.naturalWidth).length].join(" ");
}, 3000);
</script>"""


@pytest.mark.peers
def test_chromium_draws_every_part_and_plays_the_video(tmp_path):
    path = kinems.simulate(sky="point", epochs=3, scans=4, phase_error=180, polarisation=0.2).path
    kinems.image(path, size=32, stokes="IQU", steps=200, output="out")
    probed = tmp_path / "probed.html"
    probed.write_text(Path("out-report.html").read_text(encoding="utf-8") + PROBE, encoding="utf-8")
    flags = CHROMIUM.split() + ["--no-sandbox"] * (os.geteuid() == 0)
    browser = os.environ.get("KINEMS_TEST_BROWSER") or shutil.which("chromium")
    done = subprocess.run(
        [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", probed.as_uri()],
        capture_output=True, text=True, timeout=120, check=True,
    )  # fmt: skip
    assert "<title>0 2 1 1 21</title>" in done.stdout
    assert "CONSOLE" not in done.stderr
    for caption in (
        "Model, log",
        "Restored image, linear",
        "Residual, log",
        "uv coverage",
        "against model",
        "χ² history",
        "Gain phase",
        "Electric vectors",
    ):
        assert caption in done.stdout
