"""The task: parameters and images to kinems's forms, the subprocess, and its products to CASA's."""

from __future__ import annotations

import inspect
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from casatasks import casalog, importfits, makemask, tclean
from casatools import image as ImageTool
from casatools import table as TableTool

from kinems_casa.parameters import SELECTIONS, flags, translate

_TCLEAN = inspect.signature(tclean)
_DEFAULTS = {name: parameter.default for name, parameter in _TCLEAN.parameters.items()}
_IMAGES = ("image", "model", "residual", "psf")
_LSRK = 1


def kinems(*arguments: Any, command: str | list[str] | None = None, **keywords: Any) -> dict[str, Any]:
    """Image as `tclean` would, and return kinems's summary.

    Takes tclean's parameters, and any option of `kinems image` as a keyword, such as `method="kine"`.
    `command` starts kinems; its default is $KINEMS_COMMAND, or else `kinems`.
    Raises ValueError for a parameter that kinems cannot honour, and RuntimeError if kinems fails.
    """
    casalog.origin("kinems")
    try:
        own = {name: keywords.pop(name) for name in list(keywords) if name not in _DEFAULTS}
        given = dict(_TCLEAN.bind(*arguments, **keywords).arguments)
        command = command or os.environ.get("KINEMS_COMMAND", "kinems")
        with tempfile.TemporaryDirectory(prefix="kinems-") as scratch:
            return _task(
                shlex.split(command) if isinstance(command, str) else command, given, own, Path(scratch)
            )
    except Exception as error:
        casalog.post(str(error), "SEVERE", "kinems")
        raise


def _task(command: list[str], given: dict[str, Any], own: dict[str, Any], scratch: Path) -> dict[str, Any]:
    options, values = translate(given, own, _DEFAULTS), {**_DEFAULTS, **given}
    sets = [
        os.fspath(one)
        for one in (values["vis"] if isinstance(values["vis"], (list, tuple)) else [values["vis"]])
    ]
    name = os.fspath(values["imagename"])
    if not name or not sets or not all(sets):
        raise ValueError("kinems needs vis and imagename")
    if values["specmode"] == "cube":
        _require_lsrk(sets)
    if start := _start(name, values):
        options["start"] = _as_fits(start, scratch / "start.fits")
    if values["mask"] and options.get("method") != "dirty":
        mask = values["mask"]
        if not _is_image(mask):
            mask = _region_mask(mask, command, options, sets, scratch)
        options["mask"] = _as_fits(mask, scratch / "mask.fits")

    if options.get("method") == "dirty" and start:
        if not options.get("save_model"):
            raise ValueError(f"With niter=0, kinems can only save {start}; set savemodel='modelcolumn'")
        selection = {key: options[key] for key in SELECTIONS if key in options}
        _run([*command, "predict", *flags(selection), "--", options["start"], *sets])
        casalog.post(f"Saved {start}; the images are as they were", "INFO", "kinems")
        return {}
    _run([*command, "image", *flags({**options, "output": name, "overwrite": True}), "--", *sets])
    for product in _IMAGES:
        # Without deconvolution, tclean's residual and restored image are the dirty image.
        stand_in = options.get("method") == "dirty" and product in ("image", "residual")
        if (path := Path(f"{name}-{'dirty' if stand_in else product}.fits")).exists():
            importfits(str(path), f"{name}.{product}", overwrite=True)
    return json.loads(Path(f"{name}-summary.json").read_text(encoding="utf-8"))


def _start(name: str, values: dict[str, Any]) -> str:
    """The model to go on from. As in tclean, that is imagename.model if there is one."""
    earlier = f"{name}.model"
    if not values["restart"] and any(Path(f"{name}.{product}").exists() for product in _IMAGES):
        raise ValueError(
            f"restart=False, but there are images named {name}. Remove them, or change imagename"
        )
    if values["startmodel"] and Path(earlier).exists():
        raise ValueError(f"There are both a startmodel and {earlier}. Remove one of them")
    return earlier if Path(earlier).exists() else values["startmodel"]


def _only(source: Any) -> str:
    """A path, or the only one in a list; else nothing."""
    source = source[0] if isinstance(source, list) and len(source) == 1 else source
    return os.fspath(source) if isinstance(source, (str, os.PathLike)) else ""


def _is_image(source: Any) -> bool:
    # Unlike Path's, these tests allow text that is too long for a path, as a region's may be.
    if os.path.isfile(path := _only(source)):  # noqa: PTH113
        with Path(path).open("rb") as file:
            return file.read(6) == b"SIMPLE"
    return os.path.isdir(path)  # noqa: PTH112


def _as_fits(source: Any, scratch: Path) -> str:
    """The path of a FITS file, or of a CASA image's copy in `scratch`."""
    if not _is_image(source):
        raise ValueError(f"{source!r} is not one CASA or FITS image")
    if Path(_only(source)).is_file():
        return _only(source)
    image = ImageTool()
    image.open(_only(source))
    try:
        image.tofits(str(scratch), history=False)
    finally:
        image.done()
    return str(scratch)


def _region_mask(
    regions: Any, command: list[str], options: dict[str, Any], sets: list[str], scratch: Path
) -> str:
    """A CASA image of the regions, drawn on a dirty image of the same grid."""
    if not {"size", "cell"} <= options.keys():
        raise ValueError(f"The mask {regions!r} is not an image, and a region needs imsize and cell")
    kept = (*SELECTIONS, "size", "cell", "phase_center", "data_column", "frames")
    grid = {key: options[key] for key in kept if key in options}
    dirty = {**grid, "method": "dirty", "no_report": True, "quiet": True, "output": scratch / "grid"}
    _run([*command, "image", *flags(dirty), "--", *sets])
    template, mask = str(scratch / "grid.image"), str(scratch / "regions.mask")
    importfits(str(scratch / "grid-dirty.fits"), template)
    makemask(mode="copy", inpimage=template, inpmask=regions, output=mask)
    return mask


def _require_lsrk(sets: list[str]) -> None:
    for path in sets:
        table = TableTool()
        table.open(f"{path}/SPECTRAL_WINDOW")
        frames = set(table.getcol("MEAS_FREQ_REF"))
        table.close()
        if frames != {_LSRK}:
            raise ValueError(
                f"kinems does not convert the frequencies of {path} to LSRK."
                " Use specmode='cubedata', or regrid the set first with mstransform"
            )


def _run(command: list[str]) -> None:
    """Run kinems with its output in CASA's log."""
    if shutil.which(command[0]) is None:
        raise RuntimeError(f"{command[0]} was not found. Set KINEMS_COMMAND to the kinems program's path")
    casalog.origin("kinems")
    casalog.post(shlex.join(command), "INFO", "kinems")
    # These would make kinems's Python load CASA's modules.
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONHOME", "PYTHONPATH")}
    environment.update(PYTHONIOENCODING="utf-8", NO_COLOR="1")
    lines = []
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        encoding="utf-8", errors="replace",
    ) as process:  # fmt: skip
        assert process.stdout is not None
        try:
            for line in process.stdout:
                lines.append(line.rstrip())
                casalog.post(lines[-1], "WARN" if line.startswith("Warning:") else "INFO", "kinems")
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        said = [line for line in lines if line.startswith("Error:")] or lines[-12:]
        raise RuntimeError("\n".join([f"kinems ended with status {process.returncode}", *said]))
