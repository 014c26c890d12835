"""From tclean's parameters to kinems's options. kinems itself checks their values."""

from __future__ import annotations

import math
import re
from typing import Any

SELECTIONS = ("field", "spw", "scan", "intent", "timerange", "uvrange", "antenna")
MOST_PASSES = 1000
SPEED_OF_LIGHT = 299792458.0  # m/s

# For each value of tclean's stokes, the --stokes of each run of kinems, and the planes that are kept.
STOKES = {
    **{name: (["IQU"], list(name)) for name in ("Q", "U", "IQ", "QU", "IQU")},
    **{name: (["IV"], list(name)) for name in ("V", "IV")},
    **{name: (["IQUV"], list(name)) for name in ("UV", "IQUV")},
    **{name: ([name], [name]) for name in ("I", "RR", "LL", "XX", "YY")},
    **{name: ([name[:2], name[2:]],) * 2 for name in ("RRLL", "XXYY")},
    "pseudoI": (["pseudoI"], ["I"]),
}

# How CLEAN finds its components. kinems has its own way, so these are accepted, and the log says so.
CLEAN_CONTROLS = (
    "deconvolver", "scales", "smallscalebias", "fusedthreshold", "largestscale", "gain", "cycleniter",
    "cyclefactor", "minpsffraction", "maxpsffraction", "nmajor", "fastnoise", "usemask", "sidelobethreshold",
    "noisethreshold", "lownoisethreshold", "negativethreshold", "smoothfactor", "minbeamfrac", "cutthreshold",
    "growiterations", "dogrowprune", "minpercentchange", "pbmask",
)  # fmt: skip
# These change only tclean's speed, its log, or a gridder that is refused. The w term is always exact.
_WITHOUT_EFFECT = (
    "selectdata", "calcpsf", "calcres", "parallel", "verbose", "fullsummary", "facets", "wprojplanes",
    "psfphasecenter", "mosweight", "aterm", "psterm", "wbawp", "conjbeams", "cfcache",
    "usepointing", "computepastep", "rotatepastep", "pointingoffsetsigdev", "normtype", "noise",
)  # fmt: skip
_HONOURED = (
    "pbcor", "pblimit",
    "vis", "imagename", "imsize", "cell", "phasecenter", "robust", "uvtaper", "restoringbeam", "restoration",
    "niter", "nsigma", "startmodel", "restart", "mask", "restfreq", "nterms", "reffreq", "nchan",
    "threshold", "perchanweightdensity", *SELECTIONS,
)  # fmt: skip
_CHOICES = {
    "datacolumn": ("data", "observed", "corrected"),
    "savemodel": ("none", "modelcolumn"),
    "specmode": ("mfs", "cont", "mvc", "cube", "cubedata"),
    "gridder": ("standard", "ft", "gridft", "wproject", "wprojectft", "widefield", "mosaic", "mosaicft"),
    "weighting": ("natural", "uniform", "briggs", "briggsbwtaper"),
    "usemask": ("user", "auto-multithresh", "pb"),
    "projection": ("sin",),
    "stokes": tuple(STOKES),
}
_OUTFRAMES = ("", "lsrk", "lsrd", "bary", "geo", "topo", "galacto", "lgroup", "cmb")
_INSTEAD = {
    **{name: f"use one of {', '.join(choices)}" for name, choices in _CHOICES.items()},
    **dict.fromkeys(("start", "width"), "give a channel number, a frequency or a velocity, without a frame"),
    "veltype": "give radio or optical velocities, or frequencies",
    "vptable": "give a FITS beam as primary_beam",
    "outframe": f"use one of {', '.join(_OUTFRAMES[1:]).upper()}",
}
_RADIANS = {"rad": 1.0, "deg": math.pi / 180, "arcmin": math.pi / 10800, "arcsec": math.pi / 648000}
_RADIANS.update(dict.fromkeys(("mas", "marcsec"), _RADIANS["arcsec"] / 1e3))
_RADIANS.update(dict.fromkeys(("uas", "uarcsec"), _RADIANS["arcsec"] / 1e6))
_SPEEDS, _JANSKYS = {"m/s": 1.0, "km/s": 1e3}, {"jy": 1.0, "mjy": 1e-3, "ujy": 1e-6}
_WAVELENGTHS = {"lambda": 1.0, "klambda": 1e3, "mlambda": 1e6, "glambda": 1e9}


def translate(given: dict[str, Any], own: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Options of `kinems image`, from the `given` tclean parameters and kinems's `own`; no files."""
    values = {**defaults, **given}
    stopping = _stopping(
        values["niter"],
        values["nsigma"],
        _threshold(values["threshold"]),
        own.get("method", "auto"),
        "niter" in given,
    )
    is_dirty, is_cube = stopping.get("method") == "dirty", values["specmode"].startswith("cube")
    refused = [
        f"{name}={given[name]!r} ({_INSTEAD.get(name, 'leave it out')})"
        for name in changed(given, defaults)
        if not _is_honoured(name, values, is_cube)
    ]
    if refused:
        raise ValueError(f"kinems cannot honour {', '.join(refused)}")
    options = {
        # tclean applies the selection whatever selectdata is; that only folds the parameters away in inp.
        **{name: ",".join(items(values[name])[:1]) for name in SELECTIONS if not differs(values[name])},
        # Like tclean, kinems takes DATA if there is no CORRECTED_DATA.
        "data_column": None if values["datacolumn"].lower() == "corrected" else "DATA",
        **_size([int(side) for side in items(given.get("imsize", ""))], own.get("method")),
        "cell": _cell(values["cell"]),
        "stokes": STOKES[values["stokes"]][0][0],
        "weighting": values["weighting"].replace("bwtaper", ""),
        "robust": values["robust"],
        "uvtaper": _ellipse("uvtaper", values["uvtaper"]),
        "restoring_beam": None if is_dirty else restoring_beam(values["restoringbeam"]),
        "phase_center": ",".join(items(values["phasecenter"])),
        "save_model": values["savemodel"] == "modelcolumn",
        # In tclean a minus sign only keeps the other images unmasked, as they always are here.
        "pblimit": abs(given["pblimit"]) if "pblimit" in given else None,
        "frames": "all",
        **(_planes(values) if is_cube else {}),
        **({} if is_cube or is_dirty else _spectrum(given, defaults)),
        **stopping,
    }
    overridable = ("channels", "frames", "method", "passes")
    options = {
        name: value for name, value in options.items() if value not in (None, "") and value is not False
    }
    if clashes := [name for name in own if name in ("output", "start", *options) and name not in overridable]:
        raise ValueError(f"tclean's parameters already set {', '.join(clashes)}")
    return {**options, **own}


def changed(given: dict[str, Any], defaults: dict[str, Any]) -> list[str]:
    """The parameters that do not have tclean's default, however it is spelt."""
    return [
        name
        for name, value in given.items()
        if value != defaults[name] and (_is_measure(value) or items(value) != items(defaults[name]))
    ]


def differs(selection: Any) -> bool:
    """Whether it is a list that asks different things of different sets."""
    return isinstance(selection, (list, tuple)) and len({str(one).strip() for one in selection}) > 1


def departures(given: dict[str, Any], defaults: dict[str, Any]) -> list[str]:
    """Lines for the log, on what is accepted but not done as tclean does it."""
    values = {**defaults, **given}
    controls = [
        name for name in changed(given, defaults) if name in CLEAN_CONTROLS and given[name] != "mtmfs"
    ]
    lines = [f"kinems does not use CLEAN, so these change nothing: {', '.join(controls)}"] * bool(controls)
    shares_density = values["weighting"] != "natural" and not values.get("perchanweightdensity", True)
    if values["specmode"].startswith("cube") and (shares_density or values["weighting"] == "briggsbwtaper"):
        lines.append(
            "Each plane is weighted by its own density of samples, so the beams may differ from tclean's"
        )
    return lines


def flags(options: dict[str, Any]) -> list[str]:
    """Command-line words. A value shares its flag's word, so it is never taken for another flag."""
    return [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={','.join(items(value))}")
        for name, value in options.items()
        if value is not None and value is not False
    ]


def items(value: Any) -> list[str]:
    """A value or a list as text, without blanks. CASA's quantities are dictionaries."""
    values = value if isinstance(value, (list, tuple)) else [value]
    texts = (f"{one['value']}{one['unit']}" if isinstance(one, dict) else str(one).strip() for one in values)
    return [re.sub(r"^(-?[0-9]+)\.0$", r"\1", text) for text in texts if text]


def frequency(value: Any) -> str:
    """The first of perhaps several, with its unit; or nothing."""
    return "".join(text + "Hz" * text[-1].isdigit() for text in items(value)[:1])


def restoring_beam(value: Any) -> str:
    """Nothing, 'common', a FWHM, or MAJOR,MINOR,ANGLE."""
    return "common" if items(value) == ["common"] else _ellipse("restoringbeam", value)


def _is_honoured(name: str, values: dict[str, Any], is_cube: bool) -> bool:
    """Whether kinems does what this value asks, or tclean too would pass over it."""
    value = values[name]
    if name in _CHOICES:
        return (value.lower() if name in ("datacolumn", "projection") else value) in _CHOICES[name]
    if name in ("start", "width"):
        return not (is_cube and _is_measure(value))
    is_natural = values["weighting"] == "natural"
    conditional = {
        "npixels": is_natural,
        "outframe": values["specmode"] != "cube" or str(value).lower() in _OUTFRAMES,
        "veltype": not is_cube or str(value).lower() in ("radio", "optical") or not _has_velocity(values),
        "interpolation": True,  # channels are shared between planes by their overlap
    }
    return bool(conditional.get(name, name in (*_HONOURED, *CLEAN_CONTROLS, *_WITHOUT_EFFECT)))


def _size(sides: list[int], method: str | None) -> dict[str, Any]:
    """kine's fields are square, so its oblong images are cut from one."""
    if len(set(sides)) > 1 and method != "kine":
        return {"size": sides[0], "height": sides[1]}
    return {"size": max(sides, default=None)}


def _threshold(value: Any) -> float:
    """In Jy/beam. A bare number is in Jy."""
    number, unit = _quantity("".join(items(value)).replace("/beam", "") or "0", "threshold", _JANSKYS, "jy")
    return number * _JANSKYS[unit]


def _stopping(niter: int, nsigma: float, threshold: float, method: str, explicit: bool) -> dict[str, Any]:
    """Any niter above 0 asks for deconvolution, and so does naming a method, whose work it then caps."""
    if niter == 0 and method not in ("auto", "dirty") and explicit:
        raise ValueError(f"niter=0 makes a dirty image, so method={method!r} cannot be honoured")
    if method == "dirty" or (niter == 0 and method == "auto"):
        return {"method": "dirty"}
    if method == "kine":
        if nsigma or threshold:
            raise ValueError("kine stops on χ², so it cannot honour nsigma or threshold (use tolerance=)")
        return {"steps": niter or None}
    return {
        "passes": niter if method != "auto" and 0 < niter < MOST_PASSES else None,
        "nsigma": nsigma or None,
        "threshold": threshold or None,
    }


def _is_measure(value: Any) -> bool:
    """CASA's measures are dictionaries that name a frame."""
    return isinstance(value, dict) and "refer" in value


def _has_velocity(values: dict[str, Any]) -> bool:
    return any("m/s" in str(values[name]) for name in ("start", "width"))


def _planes(values: dict[str, Any]) -> dict[str, Any]:
    start, width = ("".join(items(values[name])) for name in ("start", "width"))
    count = max(values["nchan"], 0)
    if str(values["veltype"]).lower() == "optical" and "m/s" in start:
        start, width = _as_radio(start, width, count)
    return {
        "channels": count,
        "first_channel": start,
        # Alone, nchan counts single channels, where --channels would divide the whole band.
        "width": width or ("1" if count and not start else ""),
        "outframe": values["outframe"].lower() if values["specmode"] == "cube" else "data",
        "restfreq": frequency(values["restfreq"]),
    }


def _as_radio(start: str, width: str, count: int) -> tuple[str, str]:
    """Optical velocities as radio ones. The planes are even in frequency, and the first and last are kept."""

    def speed(text: str, name: str) -> float:
        number, unit = _quantity(text, name, _SPEEDS, "m/s")
        return number * _SPEEDS[unit]

    def radio(optical: float) -> float:
        return optical / (1 + optical / SPEED_OF_LIGHT)

    first, steps = speed(start, "start"), max(count - 1, 1)
    if "m/s" in width:
        width = f"{(radio(first + steps * speed(width, 'width')) - radio(first)) / steps:.12g}m/s"
    return f"{radio(first):.12g}m/s", width


def _spectrum(given: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Without mtmfs or a number of terms, kinems takes as many as the data need."""
    terms = given.get("nterms", defaults["nterms"] if given.get("deconvolver") == "mtmfs" else None)
    return {"nterms": terms, "reffreq": frequency(given.get("reffreq", ""))}


def _quantity(text: str, name: str, units: dict[str, float], default: str) -> tuple[float, str]:
    """The number, and its unit in lower case."""
    match = re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(\S*)", text.lower())
    if match is None or (match[2] or default) not in units:
        raise ValueError(
            f"kinems cannot honour {text!r} in {name} (give a number and one of {', '.join(units)})"
        )
    return float(match[1]), match[2] or default


def _radians(text: str, name: str, default: str = "arcsec") -> float:
    number, unit = _quantity(text, name, _RADIANS, default)
    return number * _RADIANS[unit]


def _cell(value: Any) -> str | None:
    sides = items(value)
    if len(set(sides)) > 1 and not math.isclose(*(_radians(side, "cell") for side in (sides[0], sides[-1]))):
        raise ValueError(f"kinems cannot honour cell={value!r} (pixels are square)")
    return sides[0] + "arcsec" * (sides[0][-1] in "0123456789.") if sides else None


def _ellipse(name: str, value: Any) -> str:
    """A Gaussian on the sky, as a FWHM or MAJOR,MINOR,ANGLE; nothing if it has no width.

    A taper's widths may instead be the baselines at which the weights halve. Each is then the width
    2 ln 2 / (π baseline) on the sky, along the same direction, so the longer becomes the minor axis.
    """
    parts, widths = items(value), []
    if len(parts) > 3:
        raise ValueError(f"kinems cannot honour {name}={value!r} (give two widths and an angle at most)")
    units, default = ({**_RADIANS, **_WAVELENGTHS}, "lambda") if name == "uvtaper" else (_RADIANS, "arcsec")
    for part in parts[:2]:
        number, unit = _quantity(part, name, units, default)
        size = number * units[unit]
        widths.append(2 * math.log(2) / (math.pi * size) if unit in _WAVELENGTHS and size else size)
    if not any(widths):
        return ""
    angle = math.degrees(_radians(parts[2], name, "deg")) if parts[2:] else 0.0
    major, minor = (f"{width / _RADIANS['arcsec']:.10g}arcsec" for width in (max(widths), min(widths)))
    return major if major == minor else f"{major},{minor},{angle + 90 * (widths[0] < widths[1]):.10g}deg"
