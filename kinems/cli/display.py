"""What the terminal shows: the log and progress on stderr, results on stdout."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table

LOG_SECONDS = 15.0  # between progress lines, when there is no terminal to draw a bar on


class _Console(Console):
    def print(self, *parts: Any, **style: Any) -> None:
        """The bytes of a name that is not UTF-8 are shown as escapes, as in caf\\xe9."""
        shown = (
            os.fspath(part).encode(errors="surrogateescape").decode(errors="backslashreplace")
            if isinstance(part, str | os.PathLike)
            else part
            for part in parts
        )
        super().print(*shown, **style)


# Names in the data are text, never markup.
_out = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_err = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        _err.print("Warning: " * warning + record.getMessage(), style="yellow" if warning else None)


@contextmanager
def progress(quiet: bool) -> Iterator[Callable[[str, float, float | None], None]]:
    """Shows the log, and gives a progress callback."""
    log, handler = logging.getLogger("kinems"), _Log()
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.addHandler(handler)
    columns = (
        bars.SpinnerColumn(), "{task.description}", bars.BarColumn(), "{task.fields[chi2]}",
        bars.TimeElapsedColumn(), bars.TimeRemainingColumn(compact=True), "left",
    )  # fmt: skip
    bar = bars.Progress(*columns, console=_err, transient=True, disable=quiet or not _err.is_terminal)
    task = bar.add_task("Starting", total=None, chi2="")
    logged = time.monotonic()

    def update(stage: str, fraction: float, chi2: float | None) -> None:
        nonlocal logged
        if stage != bar.tasks[0].description:
            bar.reset(task, description=stage, chi2="")
        if chi2 is None and not fraction:
            return
        misfit = "" if chi2 is None else f"χ² {chi2:.3g}"
        bar.update(task, completed=fraction, total=1, chi2=misfit)
        if not _err.is_terminal and time.monotonic() - logged > LOG_SECONDS:
            logged, left = time.monotonic(), bar.tasks[0].time_remaining
            parts = f"{stage}: {fraction:.0%}", misfit, f"about {left:.0f} s left" if left else ""
            log.info(", ".join(filter(None, parts)))

    try:
        with bar:
            yield update
    finally:
        log.removeHandler(handler)


def fail(message: str) -> None:
    _err.print(f"Error: {message}", style="red")


def show(result: Any) -> None:
    if isinstance(result, dict):
        _show_info(result)
        return
    summary = getattr(result, "summary", {})
    if "chi2" in summary and summary["chi2"] == summary["chi2_thermal"]:
        _out.print(f"χ²: {', '.join(f'{name} {value:.3g}' for name, value in summary['chi2'].items())}")
    elif "chi2" in summary:
        both = (
            f"{name} {summary['chi2_thermal'][name]:.3g} ({value:.3g})"
            for name, value in summary["chi2"].items()
        )
        _out.print(f"χ², and in brackets with the noise budget: {', '.join(both)}")
    figures = {"flux": "Jy", "peak": "Jy/beam", "rms": "Jy/beam"}
    if line := ", ".join(
        f"{name} {summary[name]:.4g} {unit}" for name, unit in figures.items() if name in summary
    ):
        _out.print(line[0].upper() + line[1:])
    if "flux_error" in summary:
        _out.print(f"The flux's error is {summary['flux_error']:.2g} Jy")
    if "rms_over_thermal" in summary:
        _out.print(f"The rms is {summary['rms_over_thermal']:.3g} times the thermal noise")
    if summary.get("components"):
        _table("Components", list(map(_with_errors, summary["components"])))
    _out.print("Wrote", *result.files, sep="\n  ")


def _show_info(report: dict[str, Any]) -> None:
    for described in report["inputs"]:
        _out.print(f"{described['path']} ({described['telescope']})", style="bold")
        _table("Fields", described["fields"])
        _table("Windows", described["windows"])
    for name, value in report.get("data", {}).items():
        label = name.replace("_", " ").capitalize()
        if name == "epochs":
            _table(label, value)
        elif isinstance(value, dict):
            _out.print(
                f"{label}: {', '.join(f'{cause} {count:,}' for cause, count in value.items()) or 'none'}"
            )
        else:
            _out.print(f"{label}: {' '.join(value) if isinstance(value, list) else value}")
    if "refusal" in report:
        _out.print(f"image would refuse: {report['refusal']}", style="yellow")
    else:
        _table(
            "image would choose", [{"option": name, **choice} for name, choice in report["choices"].items()]
        )


def _with_errors(row: dict[str, Any]) -> dict[str, Any]:
    """Each value and its error share a cell, which is blank if the value does not apply."""
    cells = {name: value for name, value in row.items() if not name.endswith("_error")}
    for name, value in cells.items():
        if (error := row.get(f"{name}_error")) is not None:
            decimals = max(1 - math.floor(math.log10(error)), 0) if 0 < error < math.inf else 2
            cells[name] = "" if math.isnan(value) else f"{value:.{decimals}f} ± {error:.{decimals}f}"
    return cells


def _table(title: str, rows: list[dict[str, Any]]) -> None:
    widths = {name: max(len(str(row[name])) for row in rows) for name in rows[0]}
    widths = {name: width for name, width in widths.items() if width}
    # Numbers stay on one line, and long names are folded, since their ends may tell them apart.
    columns = (
        Column(name.replace("_", " "), overflow="fold", min_width=width if width < 11 else None)
        for name, width in widths.items()
    )
    table = Table(*columns, title=title, title_justify="left", box=None)
    for row in rows:
        table.add_row(*(str(row[name]) for name in widths))
    _out.print(table, "")
