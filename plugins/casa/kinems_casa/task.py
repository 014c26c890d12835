"""The task: one tclean call as runs of kinems, and their products as CASA images."""

from __future__ import annotations

import inspect
import json
import os
import re
import shlex
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from casatasks import casalog, tclean

from kinems_casa import inputs, ownership
from kinems_casa.fits_parts import spectral_terms
from kinems_casa.images import Layout, convert, divide, smooth
from kinems_casa.parameters import (
    STOKES,
    departures,
    flags,
    frequency,
    items,
    restoring_beam,
    translate,
)  # fmt: skip
from kinems_casa.program import run
from kinems_casa.selections import imaged_sets, of_each_set

_TCLEAN = inspect.signature(tclean)
_DEFAULTS = {name: parameter.default for name, parameter in _TCLEAN.parameters.items()}
_IMAGES = ("image", "model", "residual", "psf", "pb")
_MOST_TERMS = 6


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


@dataclass(frozen=True)
class _Names:
    """Of one call's files."""

    name: str  # imagename
    stokes: list[str]  # of each run. RRLL and XXYY take one for each hand
    has_terms: bool  # deconvolver='mtmfs'

    @property
    def prefixes(self) -> list[str]:
        return [f"{self.name}-{hand}" for hand in self.stokes] if self.stokes[1:] else [self.name]

    def fits(self, product: str) -> list[str]:
        return [f"{prefix}-{product}.fits" for prefix in self.prefixes]

    def image(self, product: str, term: int = 0) -> Path:
        suffix = f".tt{term}" if self.has_terms and product in _IMAGES else ""
        return Path(f"{self.name}.{product.replace('-', '.')}{suffix}")

    @property
    def corrected(self) -> Path:
        return Path(f"{self.image('image')}.pbcor")

    @property
    def products(self) -> list[tuple[str, int]]:
        """Each image that the call may write, with its Taylor term."""
        wide_band = [("alpha", 0), ("alpha-error", 0), *(("model", term) for term in range(1, _MOST_TERMS))]
        return [(product, 0) for product in _IMAGES] + wide_band * self.has_terms


def _task(command: list[str], given: dict[str, Any], own: dict[str, Any], scratch: Path) -> dict[str, Any]:
    options, values = translate(given, own, _DEFAULTS), {**_DEFAULTS, **given}
    sets, named, masks, starts = (_paths(values[key]) for key in ("vis", "imagename", "mask", "startmodel"))
    if len(named) != 1 or not sets:
        raise ValueError("kinems needs vis and one imagename")
    runs, planes = STOKES[values["stokes"]]
    names = _Names(
        named[0] if values["restart"] else _unused(named[0]), runs, values["deconvolver"] == "mtmfs"
    )
    layout = Layout(
        planes, [int(side) for side in items(given.get("imsize", ""))], frequency(values["restfreq"])
    )
    is_dirty = options.get("method") == "dirty"
    models = _start_models(names, starts, values["stokes"], is_dirty, scratch)
    selections = of_each_set(values, len(sets))
    if is_dirty and models:
        if not options.get("save_model"):
            raise ValueError(
                "With niter=0, kinems can only save the existing model; set savemodel='modelcolumn'"
            )
        _save_model(command, models, sets, selections)
        casalog.post("Saved the model; the images are as they were", "INFO", "kinems")
        return {}

    ownership.require_replaceable(
        [*(names.image(*one) for one in names.products), names.corrected], [*sets, *masks, *starts]
    )
    for line in [] if is_dirty else departures(given, _DEFAULTS):
        casalog.post(line, "WARN", "kinems")
    if "phase_center" in options:
        options["phase_center"] = inputs.equatorial(options["phase_center"], sets[0])
    with imaged_sets(sets, values, Path(names.name).absolute().parent) as (imaged, further):
        saves_later = imaged != sets and options.pop("save_model", False)
        options.update(further)
        if masks and not is_dirty:
            if masks[1:] or not inputs.is_image(masks[0]):
                masks = [inputs.region_mask(masks, command, options, imaged, layout, scratch)]
            options["mask"] = inputs.as_fits(masks[0], scratch / "mask.fits")
        for prefix, stokes, start in zip(names.prefixes, runs, models or [None] * len(runs)):  # noqa: B905
            settings = {**options, "stokes": stokes, "start": start, "output": prefix, "overwrite": True}
            run([*command, "image", *flags(settings), "--", *imaged])
    if saves_later and not is_dirty:
        _save_model(command, names.fits("model"), sets, selections)
    summary = json.loads(Path(f"{names.prefixes[0]}-summary.json").read_text(encoding="utf-8"))
    ownership.remove(names.corrected)
    _write_images(names, layout, summary, values, is_dirty)
    if values["pbcor"] and values["restoration"]:
        _write_corrected(names, layout, summary, is_dirty)
    return summary


def _paths(value: Any) -> list[str]:
    listed = value if isinstance(value, (list, tuple)) else [value]
    return [os.path.expanduser(str(one)) for one in listed if str(one)]  # noqa: PTH111


def _unused(name: str) -> str:
    """For restart=False: as in tclean, name_2, name_3 and so on once there are images with this name."""
    pattern = re.compile(rf"{re.escape(Path(name).name)}(?:_(\d+))?\.({'|'.join(_IMAGES)})(\.tt0)?")
    taken = [
        int(found[1] or 1) for path in Path(name).parent.glob("*") if (found := pattern.fullmatch(path.name))
    ]
    return f"{name}_{max(taken) + 1}" if taken else name


def _start_models(names: _Names, given: list[str], stokes: str, only_saved: bool, scratch: Path) -> list[str]:
    """A FITS model for each run to go on from, or none. As in tclean, imagename.model comes first."""
    earlier = names.image("model")
    if earlier.exists():
        if given:
            raise ValueError(f"There are both a startmodel and {earlier}. Remove one of them")
        # The FITS files also hold the spectral terms, and the Stokes planes that were not asked for.
        if ownership.is_as_written(earlier, names.fits("model")):
            return [
                shutil.copyfile(path, scratch / f"{number}-start.fits").as_posix()
                for number, path in enumerate(names.fits("model"))
            ]
        given = [str(path) for path in (earlier, names.image("model", 1)) if path.exists()][
            : 1 + names.has_terms
        ]
    if given[1:] and (only_saved or not names.has_terms):
        raise ValueError(
            f"kinems takes one model, without Taylor terms, and there are {given}. CASA's ft saves those"
        )
    if given and (names.stokes[1:] or stokes[0] in "QUV"):
        raise ValueError(
            f"With stokes={stokes!r}, kinems goes on only from its own unchanged model, not {given[0]}"
        )
    return [inputs.as_fits(path, scratch / "start.fits") for path in given[:1]]


def _save_model(
    command: list[str], models: list[str], sets: list[str], selections: list[dict[str, str]]
) -> None:
    for model in models:
        for path, selection in zip(sets, selections):  # noqa: B905
            run([*command, "predict", *flags(selection), "--", model, path])


def _write_images(
    names: _Names, layout: Layout, summary: dict[str, Any], values: dict[str, Any], is_dirty: bool
) -> None:
    """Those of an earlier call that this one does not make are removed, so that two calls' never mix."""
    terms = 1 + len(spectral_terms(names.fits("model")[0])) if names.has_terms and not is_dirty else 1
    for product, term in names.products:
        # Without deconvolution, tclean's residual and restored image are the dirty image.
        sources = names.fits("dirty" if is_dirty and product in ("image", "residual") else product)
        is_made = term < terms and not (is_dirty and product not in ("image", "residual", "psf", "pb"))
        is_made &= product != "pb" or bool(summary["primary_beam"])
        is_made &= terms > 1 or "alpha" not in product
        if not (is_made and (values["restoration"] or product in ("model", "residual", "psf", "pb"))):
            ownership.remove(names.image(product, term))
            continue
        planes = replace(layout, stokes=[]) if "alpha" in product else layout
        with ownership.replacing(names.image(product, term), sources) as draft:
            convert(sources, draft, planes, summary, term)
            if is_dirty and product == "image":
                smooth(draft, restoring_beam(values["restoringbeam"]))


def _write_corrected(names: _Names, layout: Layout, summary: dict[str, Any], is_dirty: bool) -> None:
    """From kinems's own corrected image, since dividing a mosaic by its beam moves sources outwards."""
    if not summary["primary_beam"]:
        raise ValueError(
            f"{names.image('image')} is written, but pbcor=True needs a primary beam, and none was applied."
            " Give a FITS beam as primary_beam"
        )
    with ownership.replacing(names.corrected, []) as draft:
        if is_dirty:
            divide(names.image("image"), names.image("pb"), draft)
        else:
            convert(names.fits("image-pbcor"), draft, layout, summary)
