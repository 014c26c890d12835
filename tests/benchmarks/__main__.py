"""Timed runs, which print the tables of docs/benchmarks.md and redraw its pictures."""

import argparse
import contextlib
import tempfile

from tests.benchmarks import (
    cubes,
    features,
    learned,
    mosaics,
    observations,
    recipes,
    scale,
    strategies,
    troubles,
    validation,
    vlbi,
)

BENCHMARKS = {
    "features": features.features,
    "real": observations.real,
    "peer": observations.peer,
    "sgra": observations.sgr_a,
    "validation": lambda: validation.validate(20),
    "validation-full": lambda: validation.validate(116),
    "recipes": recipes.compare,
    "speed": scale.speed,
    "scaling": scale.scaling,
    "stills": learned.known_skies,
    "connected": learned.connected,
    "published": learned.published,
    "troubles": troubles.compare,
    "mosaics": mosaics.scaling,
    "cubes": cubes.scaling,
    "vlbi": vlbi.trials,
    "large": learned.large,
    "strategies": strategies.compare,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="+", choices=BENCHMARKS)
for name in parser.parse_args().names:
    print(f"\n## {name}\n")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for number, row in enumerate(BENCHMARKS[name]()):
            for cells in [row, ["---"] * len(row)] * (number == 0) + [row.values()]:
                print("|", " | ".join(map(str, cells)), "|", flush=True)
