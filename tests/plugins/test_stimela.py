import json
from dataclasses import fields
from pathlib import Path

import pytest
from astropy.io import fits
from kinems_stimela import generate

from kinems.commands import COMMANDS
from kinems.options import ImageOptions
from tests.sets import make_set

FOLDER = Path(generate.__file__).parent


def test_the_cabs_are_current_and_have_every_option():
    text = (FOLDER / "cabs.yml").read_text(encoding="utf-8")
    assert text == generate.cabs()
    assert all(f"      {spec.name.replace('_', '-')}:\n" in text for spec in fields(ImageOptions))


def test_no_name_is_both_an_input_and_an_output():
    for name in generate.PRODUCTS:
        cab = generate.cab(COMMANDS[name])
        assert not cab["inputs"].keys() & cab["outputs"].keys(), name


@pytest.mark.peers
def test_the_example_recipe_runs(peers):
    peers.run("stimela", "-B", "run", FOLDER / "example.yml")
    summary = json.loads(Path("example-summary.json").read_text())
    assert len(summary["data"]["stations"]) == 26
    dirty, predicted = (fits.getdata(f"{name}-dirty.fits") for name in ("example", "example-predicted"))
    assert abs(dirty - predicted).max() < 0.02 * dirty.max()


@pytest.mark.peers
def test_a_figure_passes_to_the_next_step_and_a_refusal_fails_it(peers):
    first = {"vis": [make_set(scale=3)], "output": "a", "method": "dirty", "size": 64, "cell": "1arcmin"}
    second = first | {"output": "b", "spw": "none-{steps.first.peak}"}
    steps = {
        name: {"cab": "kinems-image", "params": one} for name, one in (("first", first), ("second", second))
    }
    included = {"_include": ["(kinems_stimela)cabs.yml"], "opts": {"backend": {"select": "native"}}}
    Path("recipe.yml").write_text(json.dumps(included | {"two": {"steps": steps}}))
    with pytest.raises(AssertionError, match=r"none-3\.0"):
        peers.run("stimela", "-B", "run", "recipe.yml")
    assert not Path("b-dirty.fits").exists()
