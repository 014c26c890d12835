import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kinems.cli.app import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_options_page_is_current():
    page = subprocess.run(
        [sys.executable, ROOT / "docs/generate_options.py"], capture_output=True, check=True
    )
    assert page.stdout == (ROOT / "docs/options.md").read_bytes()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_guides_examples_run():
    blocks = re.findall(
        r"```(sh|python)\n(.*?)```", (ROOT / "docs/guide.md").read_text(encoding="utf-8"), re.S
    )
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, {})
            continue
        for line in code.splitlines():
            result = CliRunner().invoke(app, shlex.split(line, comments=True)[1:], catch_exceptions=False)
            assert result.exit_code == 0, f"{line}: {result.output}"
