"""`--intent`: scans by their purpose, as in `*TARGET*` or `CALIBRATE_PHASE#ON_SOURCE`.

Each row of a Measurement Set names a state, whose OBS_MODE lists its intents with commas between them.
"""

import re
from collections.abc import Collection, Mapping

from kinems.io.selection.terms import BadTerm, named, numbered_or_named, split

# A source is seen, but while the antennas nod, change focus or look at a load, or the receivers are set up.
_INSTRUMENTAL = re.compile(
    "OFF_SOURCE|ATMOSPHERE|POINTING|FOCUS|SIDEBAND_RATIO|SYSTEM_CONFIGURATION|MAP_ANTENNA|MAP_PRIMARY_BEAM",
    re.IGNORECASE,
)


def select_states(text: str, modes: Mapping[int, str]) -> set[int]:
    """The states that a term names by number, or that have an intent which fits a term."""
    intents = [(state, intent) for state, mode in modes.items() for intent in mode.split(",")]
    names = {place: intent for place, (_, intent) in enumerate(intents)}
    chosen: set[int] = set()
    for term in split(text, ","):
        found = {intents[place][0] for place in named(term, names)} or numbered_or_named(term, modes)
        if not found:
            raise BadTerm(f"{term!r} matches none of the intents {' '.join(sorted(set(names.values())))}")
        chosen |= found
    return chosen


def is_target(mode: str) -> bool:
    """The VLA and ALMA write OBSERVE_TARGET#..., and MeerKAT writes TARGET."""
    return any("TARGET" in one.upper() and not _INSTRUMENTAL.search(one) for one in mode.split(","))


def default_states(states: Collection[int], modes: Mapping[int, str]) -> set[int]:
    """Which of a field's states to image.

    A target keeps its target scans, and any scans of unknown purpose. A calibrator keeps those that are
    not instrumental, if it has any.
    """
    unknown = {state for state in states if not modes.get(state)}
    if targets := {state for state in states if is_target(modes.get(state, ""))}:
        return targets | unknown
    return {state for state in states if not _INSTRUMENTAL.search(modes.get(state, ""))} or set(states)
