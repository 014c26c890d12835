"""From tclean's parameters to kinems's options. kinems itself checks their values."""

from __future__ import annotations

import re
from typing import Any

SELECTIONS = ("field", "spw", "scan", "intent", "timerange", "uvrange", "antenna")
MOST_PASSES = 1000

# Those whose meaning kinems gives for some or all values, with a test of the value.
_HONOURED = {
    **dict.fromkeys(
        "vis imagename imsize cell stokes weighting robust niter nsigma startmodel restart mask uvtaper"  # noqa: SIM905
        " restoringbeam phasecenter selectdata wprojplanes".split(),
        lambda value: True,
    ),
    **dict.fromkeys(SELECTIONS, lambda value: not isinstance(value, list) or len(set(value)) <= 1),
    "datacolumn": lambda value: value.lower() in ("data", "corrected"),
    "savemodel": lambda value: value in ("none", "modelcolumn"),
    "specmode": lambda value: value in ("mfs", "cont", "cube", "cubedata"),
    "gridder": lambda value: value in ("standard", "wproject", "widefield"),  # the w term is always exact
    "pblimit": lambda value: value < 0,  # no primary beam, so no mask from it
    "threshold": lambda value: re.fullmatch(r"[0.]*\s*[mu]?(Jy)?", str(value)),
    "calcpsf": lambda value: True,  # they only save time
    "calcres": lambda value: True,
}
_INSTEAD = {
    "threshold": "use nsigma",
    "savemodel": "use 'modelcolumn'",
    "nchan": "select channels with spw, and bin them with channels=N",
    "usemask": "give a mask image, or none",
    "deconvolver": "leave it out, or choose with method=",
}


def translate(given: dict[str, Any], own: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Options of `kinems image`, from the `given` tclean parameters and kinems's `own`; no files."""
    refused = [
        f"{name}={value!r} ({_INSTEAD.get(name, 'leave it out')})"
        for name, value in given.items()
        if _items(value) != _items(defaults[name]) and not (name in _HONOURED and _HONOURED[name](value))
    ]
    if refused:
        raise ValueError(f"kinems cannot honour {', '.join(refused)}")
    values = {**defaults, **given}
    cube = values["specmode"].startswith("cube")
    options = {
        **{name: ",".join(_items(values[name])[:1]) for name in SELECTIONS if values["selectdata"]},
        # Like tclean, kinems takes DATA if there is no CORRECTED_DATA.
        "data_column": "DATA" if values["datacolumn"].lower() == "data" else None,
        "size": _square("imsize", given.get("imsize", "")),
        "cell": _square("cell", values["cell"], "arcsec"),
        "stokes": values["stokes"],
        "weighting": values["weighting"],
        "robust": values["robust"],
        "uvtaper": _ellipse(values["uvtaper"]),
        "restoring_beam": _ellipse(values["restoringbeam"]),
        "phase_center": values["phasecenter"],
        "channels": 0 if cube else None,
        "save_model": values["savemodel"] == "modelcolumn",
        "frames": "all",
        **_stopping(values["niter"], values["nsigma"], own.get("method", "auto"), "niter" in given),
    }
    overridable = ("channels", "frames", "method")
    options = {
        name: value for name, value in options.items() if value not in (None, "") and value is not False
    }
    if clashes := [name for name in own if name in ("output", "start", *options) and name not in overridable]:
        raise ValueError(f"tclean's parameters already set {', '.join(clashes)}")
    return {**options, **own}


def flags(options: dict[str, Any]) -> list[str]:
    """Command-line words. A value shares its flag's word, so it is never taken for another flag."""
    return [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={','.join(_items(value))}")
        for name, value in options.items()
        if value is not None and value is not False
    ]


def _stopping(niter: int, nsigma: float, method: str, explicit: bool) -> dict[str, Any]:
    """niter is a cap, of which kinems seldom needs much. Naming a method asks for deconvolution."""
    if niter == 0 and method not in ("auto", "dirty") and explicit:
        raise ValueError(f"niter=0 makes a dirty image, so method={method!r} cannot be honoured")
    if method == "dirty" or (niter == 0 and method == "auto"):
        return {"method": "dirty"}
    if method == "kine":
        if nsigma:
            raise ValueError("kine stops on χ², so it cannot honour nsigma (use tolerance=)")
        return {"steps": niter or None}
    return {"passes": niter if 0 < niter < MOST_PASSES else None, "nsigma": nsigma or None}


def _items(value: Any) -> list[str]:
    """A value or a list as text, without blanks. CASA's quantities are dictionaries."""
    values = value if isinstance(value, (list, tuple)) else [value]
    texts = (f"{one['value']}{one['unit']}" if isinstance(one, dict) else str(one).strip() for one in values)
    return [re.sub(r"^(-?[0-9]+)\.0$", r"\1", text) for text in texts if text]


def _with_unit(text: str, unit: str) -> str:
    return text + unit * text[-1].isdigit()


def _square(name: str, value: Any, unit: str = "") -> str | None:
    sides = {_with_unit(side, unit) for side in _items(value)}
    if len(sides) > 1:
        raise ValueError(f"kinems cannot honour {name}={value!r} (images and pixels are square)")
    return next(iter(sides), None)


def _ellipse(value: Any) -> str:
    parts = _items(value)
    return parts[0] if len(parts) > 1 and parts[0] == parts[1] else ",".join(parts)
