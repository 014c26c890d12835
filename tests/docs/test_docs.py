import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import ROOT, follow

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_the_options_page_is_current():
    page = subprocess.run(
        [sys.executable, ROOT / "docs/generate_options.py"], capture_output=True, check=True
    )
    assert page.stdout == (ROOT / "docs/options.md").read_bytes()


def anchors(page):
    """Those of the headings, as GitHub spells them."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_guides_examples_run():
    follow("guide.md")
    summary = json.loads(Path("vla-summary.json").read_text())
    assert summary["flux"] == pytest.approx(1, rel=0.02)
    assert summary["rms_over_thermal"] < 1.1
