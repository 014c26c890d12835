import json
import re
from dataclasses import fields
from pathlib import Path

import pytest
from astropy.io import fits
from kinems_stimela import generate

from kinems.options import ImageOptions

FOLDER = Path(generate.__file__).parent


def test_the_cabs_are_current_and_have_every_option():
    text = (FOLDER / "cabs.yml").read_text(encoding="utf-8")
    assert text == generate.cabs()
    assert all(f"      {spec.name.replace('_', '-')}:\n" in text for spec in fields(ImageOptions))


@pytest.mark.peers
def test_the_example_recipe_runs(peers):
    log = peers.run("stimela", "-B", "run", FOLDER / "example.yml")
    summary = json.loads(Path("example-summary.json").read_text())
    assert len(summary["data"]["stations"]) == 26
    assert f"{summary['peak']:.4g}" in re.findall(r"peak\W+([0-9.]+)", log)
    dirty, predicted = (fits.getdata(f"{name}-dirty.fits") for name in ("example", "example-predicted"))
    assert abs(dirty - predicted).max() < 0.02 * dirty.max()


@pytest.mark.peers
def test_a_refusal_fails_the_step(peers):
    with pytest.raises(AssertionError, match="matches no window"):
        Path("bad.yml").write_text((FOLDER / "example.yml").read_text().replace('antenna: "!0"', 'spw: "9"'))
        peers.run("stimela", "-B", "run", "bad.yml")
