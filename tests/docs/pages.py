"""Runs the examples on a page of the manual, as a reader would type them."""

import re
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from typer.testing import CliRunner

from kinems.cli.app import app

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


class Followed(NamedTuple):
    printed: str  # by the commands
    names: dict[str, Any]  # that the Python examples define


def follow(page):
    """Runs every `sh` and `python` block in the working folder."""
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.S)
    assert blocks
    printed, names = "", {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert (program, result.exit_code) == ("kinems", 0), f"{line}: {result.output}"
            printed += result.output
    return Followed(printed, names)
