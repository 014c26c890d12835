"""Prints cabs.yml from kinems's option definitions: `python -m kinems_stimela.generate`."""

import json
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from kinems.commands import COMMANDS, Command
from kinems.options.fields import value_type

POSITIONAL = {"required": True, "policies": {"positional": True}}
ARGUMENTS = {
    "vis": {
        "info": "Measurement Sets or UVFITS files.",
        "dtype": "List[Union[MS, File]]",
        "required": True,
        "policies": {"positional": True, "repeat": "list"},
    },
    "model": {"info": "A FITS model in Jy/pixel.", "dtype": "File", **POSITIONAL},
    "prefix": {"info": "The prefix of a kine run.", "dtype": "str", **POSITIONAL},
}
# Each product, and whether every run writes it.
PRODUCTS = {
    "image": {
        "model.fits": False, "image.fits": False, "residual.fits": False, "dirty.fits": True,
        "psf.fits": True, "sources.csv": False,
        "gains.cal": False, "report.html": False, "summary.json": True,
        "draws.fits": False, "error.fits": False,
    },
    "predict": {},
    "plot": {},
    "simulate": {},
    "train": {},
    "render": {"model.fits": True},
    "modelfit": {"components.csv": True},
    "flow": {"flow.fits": True, "tracks.csv": True},
    "export": {},
}  # fmt: skip
WRITTEN = {"simulate": "MS", "train": "File", "export": "File"}  # what --output is, unless it is a prefix
FIGURES = {"model-flux": r"^Flux (\S+) Jy", "peak": r"[Pp]eak (\S+) Jy/beam", "rms": r"rms (\S+) Jy/beam"}


def parameter(spec: Field) -> dict[str, Any]:
    """No default is repeated here: an option that a recipe leaves out is left to kinems."""
    rules, kind = spec.metadata, value_type(spec)
    default = "" if spec.default is None or spec.default is False else f" Default: {spec.default}."
    # --weights also takes the word "shipped".
    dtype = "str" if kind is Path and spec.name in ("output", "weights") else kind.__name__
    described: dict[str, Any] = {"info": rules["help"] + default, "dtype": dtype}
    if dtype == "Path":
        described["dtype"] = "Union[File, Directory]"
    if rules["choices"] and not rules["unit"]:
        described["choices"] = list(rules["choices"])
    return described


def cab(command: Command) -> dict[str, Any]:
    inputs = {name: dict(ARGUMENTS[name]) for name in command.arguments}
    inputs |= {spec.name.replace("_", "-"): parameter(spec) for spec in fields(command.options)}
    outputs = {
        "caltable" if suffix.endswith(".cal") else suffix.split(".")[0]: {
            "dtype": "Directory" if suffix.endswith(".cal") else "File",
            "implicit": f"{{current.output}}-{suffix}",
            "must_exist": always,
        }
        for suffix, always in PRODUCTS[command.name].items()
    }
    # Stimela refuses a cab that has one name among both its inputs and its outputs.
    outputs = {f"{name}-file" if name in inputs else name: one for name, one in outputs.items()}
    if "vis" in inputs:
        inputs["vis"]["writable"] = True
    if command.name in WRITTEN:
        outputs["output"] = inputs.pop("output") | {"dtype": WRITTEN[command.name], "required": True}
    elif "output" in inputs and command.name != "predict":  # which needs it only for UVFITS
        inputs["output"] |= {"info": "Prefix of the products.", "required": True}
    described = {"info": command.help, "command": f"kinems {command.name}", "policies": {"prefix": "--"}}
    if command.name == "image":
        outputs |= {name: {"info": "Of Stokes I, in Jy or Jy/beam.", "dtype": "float"} for name in FIGURES}
        wranglers = {pattern: [f"PARSE_OUTPUT:{name}:1:float"] for name, pattern in FIGURES.items()}
        described["management"] = {"wranglers": wranglers}
    return described | {"inputs": inputs, "outputs": outputs}


def as_yaml(mapping: dict[str, Any], depth: int = 0) -> str:
    """JSON values are YAML too."""
    return "".join(
        "  " * depth
        + (key if key.replace("-", "_").isidentifier() else json.dumps(key))
        + (
            f":\n{as_yaml(value, depth + 1)}"
            if isinstance(value, dict) and value
            else f": {json.dumps(value, ensure_ascii=False)}\n"
        )
        for key, value in mapping.items()
    )


def cabs() -> str:
    described = {f"kinems-{name}": cab(COMMANDS[name]) for name in PRODUCTS}
    return "# Written by `python -m kinems_stimela.generate`.\n" + as_yaml({"cabs": described})


if __name__ == "__main__":
    print(cabs(), end="")
