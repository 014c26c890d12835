"""Lists of selections, one for each set. kinems takes one for all, so CASA copies out what differs."""

from __future__ import annotations

import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator  # noqa: UP035

from casatasks import casalog, mstransform
from casatools import table

from kinems_casa.parameters import SELECTIONS, differs, items


def of_each_set(values: dict[str, Any], count: int) -> list[dict[str, str]]:
    """What tclean's parameters select in each of `count` sets."""
    selections: list[dict[str, str]] = [{} for _ in range(count)]
    for name in SELECTIONS:
        listed = values[name] if differs(values[name]) else [items(values[name])[:1]] * count
        if len(listed) != count:
            raise ValueError(f"{name} has {len(listed)} entries, and vis has {count}")
        for selection, own in zip(selections, map(items, listed)):  # noqa: B905
            selection.update({name: own[0]} if own else {})
    return selections


@contextmanager
def imaged_sets(
    sets: list[str], values: dict[str, Any], folder: Path
) -> Iterator[tuple[list[str], dict[str, str]]]:
    """The sets to give kinems, and options that they need. Copies lie in the `folder` while they are used."""
    differing = [name for name in SELECTIONS if differs(values[name])]
    if not differing:
        yield sets, {}
        return
    selections = of_each_set(values, len(sets))
    counts_channels = values["specmode"].startswith("cube") and "".join(items(values["start"])).isdigit()
    if counts_channels and "spw" in differing and ":" in selections[0].get("spw", ""):
        raise ValueError("With channels selected set by set, give start as a frequency or a velocity")
    casalog.post(
        f"The sets differ in {', '.join(differing)}, so the selected data are copied", "INFO", "kinems"
    )
    with tempfile.TemporaryDirectory(prefix=".kinems-", dir=folder) as scratch:
        copies = [str(Path(scratch, str(number), Path(path).name)) for number, path in enumerate(sets)]
        for path, copy, selection in zip(sets, copies, selections):  # noqa: B905
            Path(copy).parent.mkdir()
            own = {name: selection.get(name, "") for name in differing}
            # With their old numbers, the fields and windows answer to the selections that the sets share.
            mstransform(path, copy, datacolumn=_column(path, values["datacolumn"]), reindex=False, **own)
        yield copies, {name: "*" for name in differing if name in ("field", "spw")}


def _column(path: str, wanted: str) -> str:
    """Like tclean, this takes DATA if there is no CORRECTED_DATA."""
    main = table(path)
    try:
        return (
            "corrected" if wanted.lower() == "corrected" and "CORRECTED_DATA" in main.colnames() else "data"
        )
    finally:
        main.done()
