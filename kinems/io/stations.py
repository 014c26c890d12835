"""One list of stations for all inputs."""

from collections.abc import Sequence

import numpy as np

from kinems.io.recording import Recording

SAME_STATION = 5.0  # metres; allows for decades of plate motion


def merge_stations(recordings: Sequence[Recording]) -> tuple[list[str], np.ndarray, list[np.ndarray]]:
    """The stations' names and positions, and for each recording the station of every antenna row."""
    names: list[str] = []
    positions: list[np.ndarray] = []
    known: dict[str, list[int]] = {}
    used: set[int] = set()
    maps = []
    for recording in recordings:
        places = []
        for name, position in zip(recording.station_names, recording.station_positions, strict=True):
            namesakes = known.setdefault(name.strip(), [])
            near = [
                place for place in namesakes if np.linalg.norm(position - positions[place]) < SAME_STATION
            ]
            if not near:
                near = [len(names)]
                names.append(name.strip())
                positions.append(position)
                namesakes.append(near[0])
            places.append(near[0])
        maps.append(np.array(places, np.int32))
        used.update(maps[-1][recording.has_data].tolist())
    for namesakes in known.values():  # one without data must not take the plain name
        for number, place in enumerate(sorted(namesakes, key=lambda place: place not in used)[1:], 2):
            names[place] += f"#{number}"
    return names, np.array(positions), maps
