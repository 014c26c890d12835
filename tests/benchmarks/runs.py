"""Whole processes, timed."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from astropy.io import fits
from matplotlib.figure import Figure

from kinems.options.fields import flag_name

PICTURES = Path(__file__).parents[2] / "docs" / "images"


# A child inherits its parent's peak memory, so a small process starts it. Status 3 still leaves products.
LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
assert subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=open("errors.log", "a")) in (0, 3)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)
"""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def timed(*command, cold=False, environment=os.environ):
    """With `cold`, the process finds no compiled code from earlier ones."""
    environment = environment | (
        {"XDG_CACHE_HOME": str(Path(f"cache-{time.time()}").absolute())} if cold else {}
    )
    if command[0] == "wsclean":  # it refuses to start otherwise
        environment |= {"OPENBLAS_NUM_THREADS": "1"}
    launch = [sys.executable, "-c", LAUNCHER, *map(str, command)]
    return Cost(*map(float, subprocess.check_output(launch, env=environment).split()))


def kinems_command(*arguments, cold=False, **options):
    flags = [flag_name(name) + (f"={value}" if value is not True else "") for name, value in options.items()]
    return timed(sys.executable, "-m", "kinems", *arguments, *flags, cold=cold)


def python_calls(call, repeated):
    """The cost of a process that makes the `call`, and the seconds that it takes when `repeated` there."""
    if not repeated:
        return timed(sys.executable, "-c", f"import kinems; {call}"), None
    second = f"t = time.perf_counter(); {call}; open('again.txt', 'w').write(str(time.perf_counter() - t))"
    both = timed(sys.executable, "-c", f"import time, kinems; {call}; {second}")
    again = float(Path("again.txt").read_text())
    return both._replace(seconds=both.seconds - again), again


def image(*vis, **options):
    """Writes products with the prefix `out`."""
    return kinems_command("image", *vis, output="out", overwrite=True, quiet=True, **options)


def summary():
    return json.loads(Path("out-summary.json").read_text())


def frames(product="model"):
    """Stokes I, (frame, y, x)."""
    return fits.getdata(f"out-{product}.fits")[0].astype(float)


def draw(name, rows, depth):
    """`rows` maps a label to images on one scale, logarithmic down to 1/`depth` of the first row's peak."""
    first = np.asarray(next(iter(rows.values())))
    figure = Figure((2.1 * len(first) + 0.3, 2.1 * len(rows)), layout="constrained")
    for panels, (label, images) in zip(
        figure.subplots(len(rows), len(first), squeeze=False), rows.items(), strict=True
    ):
        for panel, one in zip(panels, images, strict=True):
            panel.imshow(
                np.arcsinh(depth * one / first.max()),
                "inferno",
                origin="lower",
                vmin=0,
                vmax=np.arcsinh(depth),
            )
            panel.set(xticks=[], yticks=[])
        panels[0].set_ylabel(label)
    PICTURES.mkdir(exist_ok=True)
    figure.savefig(PICTURES / f"{name}.png", dpi=80)
