"""Random VLBI observations, imaged with no options but the grid, and how many of the images mislead."""

import logging
from collections import Counter

import kinems
from tests.troubled_vlbi import ARRAYS, Trial

SEEDS = range(5000, 5100)


def outcome(trial):
    try:
        errors = trial.errors(trial.image())
    except kinems.FitError:
        return "Failed"
    return "Misleading" if max(errors.values()) > 1 else "Right"


def trials():
    logging.getLogger("kinems").setLevel(logging.ERROR)
    for stations in ARRAYS:
        found = {one.seed: outcome(one) for one in map(Trial.drawn, SEEDS) if one.stations == stations}
        counts = Counter(found.values())
        yield {
            "Stations": stations,
            **{name: counts[name] for name in ("Right", "Failed", "Misleading")},
            "Misleading seeds": " ".join(str(seed) for seed in found if found[seed] == "Misleading"),
        }
