"""The report as a user meets it, in Chromium."""

import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from typer.testing import CliRunner

import kinems
from kinems.cli.app import app
from tests.sets import EAST, NORTH, change, dirty, make_set

pytestmark = pytest.mark.peers


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        program = os.environ.get("KINEMS_TEST_BROWSER") or shutil.which("chromium")
        context = driver.chromium.launch(executable_path=program).new_context(
            offline=True, permissions=["clipboard-read", "clipboard-write"]
        )
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        yield page
        assert errors == []


def visit(page, name="out-report.html"):
    page.goto(Path(name).resolve().as_uri())


def visible_frames(page):
    script = (
        "parts => parts.filter(one => getComputedStyle(one).display != 'none').map(one => one.dataset.frame)"
    )
    return set(page.locator("[data-frame]").evaluate_all(script))


def figure(page, title):
    return page.locator(f'svg[aria-label="{title}"]')


def run(words):
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == 0, done.output


def test_a_video_plays_and_its_command_and_options_repeat_it(page):
    path = kinems.simulate(sky="point", epochs=3, scans=4, phase_error=180, polarisation=0.2).path
    result = kinems.image(path, size=32, stokes="IQU", steps=100, threads=1, output="it's")
    visit(page, "it's-report.html")
    assert visible_frames(page) == {"0"}
    for button, frame in (("#next", 1), ("#previous", 0), ("#previous", 2)):
        page.click(button)
        assert visible_frames(page) == {str(frame)}
        stated = re.search(
            r"flux (\S+) Jy, peak (\S+) Jy/beam, rms (\S+)", page.inner_text("#player")
        ).groups()
        model, image = (result.cubes[name].values[frame, 0] for name in ("model", "image"))
        expected = model.sum(), image.max(), result.summary["rms_by_frame"][frame]
        assert list(map(float, stated)) == pytest.approx(expected, rel=5e-3)

    Path("other.html").write_text("<p>Elsewhere</p>")
    visit(page, "other.html")
    page.go_back()
    page.wait_for_selector('#player [data-frame="2"]')
    assert page.input_value("#player input") == "2" and visible_frames(page) == {"2"}
    page.click("#play")
    page.wait_for_selector('#player [data-frame="1"]')
    page.click("#play")

    page.click("#copy")
    assert page.locator("#player").bounding_box()["y"] == 0 and page.evaluate("scrollY") > 1000
    assert "P = √(Q² + U²) in Jy/beam. White ticks" in figure(page, "Linear polarisation").text_content()
    assert figure(page, "Flux of the whole model").is_visible()
    assert re.search("data.*model.*averages", figure(page, "Amplitude against baseline").text_content())
    text = page.inner_text("body")
    assert f"kinems {result.summary['versions']['kinems']} made this page" in text
    assert (
        "The model fits the data" in text
        and "times what the weights state" in text
        and "budget of 1%" in text
    )

    listed = " ".join(page.locator("#typed code, #chosen th, #defaults code").all_inner_texts())
    assert "--steps 100" in page.inner_text("#typed") and "--recipe fast" in page.inner_text("#defaults")
    assert "--outframe" not in listed and "--pblimit" not in listed
    page.wait_for_selector("#copy:has-text('Copied')")
    for words in (
        shlex.split(page.evaluate("navigator.clipboard.readText()"))[1:],
        ["image", str(path), *shlex.split(listed), "--overwrite"],
    ):
        Path("it's-model.fits").unlink()
        run(words)
        assert fits.getdata("it's-model.fits").swapaxes(0, 1) == pytest.approx(
            result.cubes["model"].values, abs=1e-6
        )


def test_a_cube_opens_on_its_brightest_plane_and_names_each(page):
    make_set(windows=(1.4e9 + 1e3 * np.arange(9),))
    change("DATA", lambda values: values.__imul__(np.where(np.arange(9) == 6, 3, 1)[:, None]))
    dirty(channels=0, outframe="data")
    visit(page)
    assert visible_frames(page) == {"6"} and "peak 3 Jy/beam" in page.inner_text("#player")
    labels = [label.partition(":")[2] for label in page.locator("#player b").all_text_contents()]
    assert len(set(labels)) == 9 and figure(page, "Spectrum of the brightest pixel").is_visible()


def test_pictures_open_on_the_source_and_their_axes_follow_a_zoom(page):
    dirty(make_set(), size=256, cell="30arcsec", weighting="uniform")
    visit(page)
    picture = figure(page, "Dirty image, linear scale")

    def view():
        return np.array(picture.locator(".sky").get_attribute("viewBox").split(), float)[:3]

    def middle():
        """The east offset there, as the labels give it."""
        labels = picture.locator('.scales text[y="316"], .scales text[y="316.0"]').all()
        places, values = (
            [float(one.get_attribute("x")) for one in labels],
            [float(one.text_content()) for one in labels],
        )
        return np.polyval(np.polyfit(places, values, 1), 150)

    source, opening = np.array([128.5 - 2 * EAST, 127.5 - 2 * NORTH]), view()
    assert (abs(opening[:2] + opening[2] / 2 - source) < opening[2] / 2).all()
    page.click("#whole")
    assert view().tolist() == [0, 0, 256]
    picture.scroll_into_view_if_needed()
    box = picture.locator("rect").bounding_box()
    page.click("#in")
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + round(box["width"] * EAST / 64), y, steps=1)
    page.mouse.up()
    assert view() == pytest.approx([64 - 2 * EAST, 64, 128], abs=1) and middle() == pytest.approx(
        EAST, abs=0.7
    )
    page.click("#source")
    assert (view() == opening).all()
    assert "03h49m10.98708s +28°38′52.4031″ (J2000)" in page.inner_text("body")
    assert "2020-05-31 00:00 to 2020-05-31 00:50 UTC" in page.inner_text("body")
