"""Recognising the products of releases up to 0.4, which recorded no checksums."""

import re
from pathlib import Path
from typing import Any

CLOCK_SLACK = 0.1  # seconds by which copying a run's files may put one after its summary
HEAD_BYTES = 16 * 2880

# How each kind of product begins. ORIGIN was a header's last card, so one that a tool added to is not ours.
_SIGNATURES = {
    r".*\.fits": rb"(?s)SIMPLE .{73}BITPIX  = +-32 .*ORIGIN  = 'kinems 0\.[0-4]\.\d+' +END ",
    r".*-report\.html": rb"(?s)<!doctype html>.* \xc2\xb7 kinems</title>",
    r".*-gains\.csv": rb"mjd,frequency_hz,station,amplitude,phase_deg\r\n",
    r".*-tracks\.csv": rb"component,mjd,flux_jy,east_mas,north_mas,fwhm_mas",
    r".*-video\.gif": rb"GIF89a\x90\x01\x90\x01",  # 400 pixels a side
    r".*(-flow|^demo)\.png": rb"(?s)\x89PNG.{12}\0\0(\x04\x4c\0\0\x01\xcc|\x06\x90\0\0\x01\x72).*Matplotlib",
    r".*": rb'(?s).{8}\{"__metadata__":.*"format":"kinems (field|weights)"',
}
_IMAGE_PRODUCTS = {  # and the options with which they were written
    r"-((dirty|psf)\.fits|summary\.json|video\.gif|frames/[^/]*)": lambda options: True,
    r"-report\.html": lambda options: not options.get("no_report"),
    r"-(static|dynamic)\.fits": lambda options: options.get("static"),
    r"-spread\.fits": lambda options: options.get("ensemble", 1) > 1,
    r"-(model|image|residual)\.fits": lambda options: options.get("method") != "dirty",
    r"-(field\.safetensors|gains\.csv|gains\.cal(/.*)?)": lambda options: options.get("method") == "kine",
}


def is_old_image(item: Path, summary_path: Path, summary: dict[str, Any]) -> bool:
    """Whether `item` is a product of the run that this summary describes."""
    if "kinems" not in summary.get("versions", {}):
        return False
    name = str(item.relative_to(summary_path.parent)).removeprefix(summary_path.name.rpartition("-")[0])
    options = summary.get("options", {})
    expected = any(wrote(options) for end, wrote in _IMAGE_PRODUCTS.items() if re.fullmatch(end, name))
    if not expected or _is_later(item, summary_path):
        return False
    return item == summary_path or (_is_caltable(item) if item.is_dir() else _has_signature(item))


def is_old(item: Path, target: Path) -> bool:
    """Whether `item` is a product of one of the other commands, which wrote no summary."""
    if item.is_dir():
        try:
            return item == target and _is_simulation(item)
        except RuntimeError:  # casacore cannot read it
            return False
    written_last = (target.with_name(f"{target.name}-{suffix}") for suffix in ("flow.png", "video.gif"))
    last = next(filter(Path.is_file, written_last), None)
    kinds = "model|spread|truth" + "|static|dynamic|flow|flow-beta" * (last is not None)
    if item.suffix == ".fits" and not re.search(rf"-({kinds})\.fits$", item.name):
        return False
    return not (last and _is_later(item, last)) and _has_signature(item)


def _is_later(item: Path, last: Path) -> bool:
    """What is later than a run's last file has been edited, or put there, since."""
    data = item / "table.f0" if item.is_dir() and (item / "table.f0").exists() else item
    return data.stat().st_mtime > last.stat().st_mtime + CLOCK_SLACK


def _has_signature(item: Path) -> bool:
    is_frame = re.fullmatch(r"t\d{4,}-(model|image|dirty|psf)\.fits", item.name)
    if item.parent.name.endswith("-frames") and not is_frame:
        return False
    with item.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if head.startswith(b"\x89HDF"):
        return _is_movie(item)
    return any(re.fullmatch(end, item.name) and re.match(start, head) for end, start in _SIGNATURES.items())


def _is_caltable(path: Path) -> bool:
    return _label(path).startswith(b"Type = Calibration")


def _label(table: Path) -> bytes:
    return (table / "table.info").read_bytes() if (table / "table.info").is_file() else b""


def _is_simulation(path: Path) -> bool:
    """A telescope's set, or one that CASA has worked on, has a history, states or a source table.

    Later releases name themselves in the set's label, and a set of theirs without a record is a copy.
    """
    from casacore import tables

    def read(subtable: str, column: str) -> list[Any]:
        with tables.table(str(path / subtable), ack=False, lockoptions="usernoread") as table:
            return [table.getcell(column, row) for row in range(table.nrows())]

    parts = {part.name for part in path.iterdir()}
    if (
        b"kinems" in _label(path)
        or "SOURCE" in parts
        or not {"HISTORY", "STATE", "FEED", "table.f0_TSM1"} <= parts
    ):
        return False
    description = (path / "table.dat").read_bytes()
    return (
        all(name in description for name in (b"TiledDATA", b"TiledFLAG", b"TiledWEIGHT_SPECTRUM"))
        and b"CORRECTED_DATA" not in description
        and not read("HISTORY", "TIME") + read("STATE", "SIG")
        and read("FIELD", "SOURCE_ID") == [-1]
        and set(read("FEED", "INTERVAL")) == {1e30}
        and set(read("ANTENNA", "DISH_DIAMETER")) == {25.0}
        and read("ANTENNA", "NAME") == read("ANTENNA", "STATION")
    )


def _is_movie(path: Path) -> bool:
    """eht-imaging's own movies have the same layout, but another type for the empty header."""
    import h5py

    with h5py.File(path, locking=False) as file:
        header = file.get("header")
        return header is not None and header.dtype == "S1" and "pol_prim" in header.attrs and "times" in file
