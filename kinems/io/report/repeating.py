"""The command that repeats a run, and the options that shaped it."""

import shlex
from dataclasses import fields, replace
from html import escape
from pathlib import Path
from typing import Any

from kinems.io.report.words import table
from kinems.options import ImageOptions
from kinems.options.invocation import HELD_DATASET, current_invocation, option_words
from kinems.sky.cube import Axes


def repeating(summary: dict[str, Any], axes: Axes) -> str:
    """Every option that is listed can be typed, and then changes nothing."""
    invocation, values = current_invocation(), summary["options"]
    command = replace(invocation, typed=invocation.typed | {"overwrite": True}).line
    advice = (
        f"To do it again, run this in {Path.cwd()}. It replaces these products, unless you give another -o."
    )
    if HELD_DATASET in command:
        advice = (
            f"The data came from a script; {HELD_DATASET} stands for them in the command that does the same."
        )
    # Of the summary's values, only those that have a reason are certain to do the same when typed.
    typed = invocation.typed if invocation.command == "image" else {}
    chosen = {
        _typed(name, values[name]): why for name, why in summary["reasons"].items() if name not in typed
    }
    defaults = {
        spec.name: spec.default
        for spec in fields(ImageOptions)
        if spec.default is not None
        and spec.default is not False
        and spec.name not in {*typed, *summary["reasons"]}
        and _has_effect(spec.name, spec.metadata["group"], summary, axes)
    }

    def listed(name: str, heading: str, options: dict[str, Any]) -> str:
        words = "".join(f"<code>{escape(_typed(*option))}</code> " for option in options.items())
        return f'<h3>{heading}</h3><p id="{name}">{words or "None."}</p>'

    return (
        f"<p>kinems {escape(summary['versions']['kinems'])} made this page. {escape(advice)}</p>"
        f'<p class="controls"><code id="command">{escape(command)}</code>'
        '<button type="button" id="copy">Copy</button></p>'
        + listed("typed", "Options that were typed", typed)
        + "<h3>Options chosen from the data</h3>"
        + f'<div id="chosen">{table(chosen) if chosen else "None."}</div>'
        + listed("defaults", "Defaults that had an effect", defaults)
    )


def _typed(name: str, value: Any) -> str:
    return shlex.join(option_words(name, value))


def _has_effect(name: str, group: str, summary: dict[str, Any], axes: Axes) -> bool:
    values = summary["options"]
    fits, in_cube = values["method"] != "dirty", bool(axes.planes)
    by_group = {
        "kine": values["method"] == "kine",
        "gunet and unet": values["method"] in ("gunet", "gunet-paper", "unet"),
        "Calibration": fits,
        "Cube": in_cube,
    }
    by_name = {
        "seed": values["method"] == "kine" or bool(values["draws"]),
        "nterms": fits,
        "draws": False,  # by default there are none
        "robust": values["weighting"] == "briggs",
        "pblimit": summary["primary_beam"] is not None,
        "align": axes.is_video,
        "leakage": len(axes.stokes) > 1,
        "hand_weights": axes.stokes[0] == "I",
    }
    return by_group.get(group.split(":")[0], True) and by_name.get(name, True)
