"""Writing a new Measurement Set."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from casacore import tables

from kinems.data.block import Block
from kinems.data.stokes import MS_CODES, stokes_factors
from kinems.io.recording import SPECTRAL_FRAMES
from kinems.sky.source import Source

INTERVAL = 10.0  # seconds
_ARRAY_COLUMNS = {"DATA": (0j, "complex"), "WEIGHT_SPECTRUM": (0.0, "float"), "FLAG": (False, "boolean")}


def stored_bytes(rows: int, samples: int) -> int:
    """A bound on a set's size. Its tiles hold 256 rows, and up to 16 channels of four correlations."""
    channels = samples / rows
    padded = min(2 * channels, channels + 15)
    return round((rows + 256) * (49 * padded + 250)) + 500_000


def write_measurement_set(
    path: Path,
    blocks: Iterable[Block],
    source: Source,
    names: tuple[str, ...],
    positions: np.ndarray,
    feeds: str,
    dishes: np.ndarray,
) -> None:
    """Store IQUV `blocks` as four correlations of "RL" or "XY" `feeds`; zero weights become flags.

    `positions` (station, 3) and the diameters of the `dishes` (station,) are in metres.
    """
    correlations = [first + second for first in feeds for second in feeds]
    from_stokes = np.array(list(map(stokes_factors, correlations)))
    columns = tables.maketabdesc([
        tables.makearrcoldesc(name, value, 2, [], "TiledShapeStMan", f"Tiled{name}", valuetype=kind)
        for name, (value, kind) in _ARRAY_COLUMNS.items()
    ])  # fmt: skip
    tiles = {
        f"Tiled{name}": {"DEFAULTTILESHAPE": np.array([4, 16, 256], np.int32)} for name in _ARRAY_COLUMNS
    }
    windows: dict[bytes, Block] = {}
    epochs: dict[int, tuple[float, float]] = {}
    with tables.default_ms(str(path), columns, tables.makedminfo(columns, tiles)) as main:
        main.addreadmeline("Simulated by kinems")
        for block in blocks:
            windows.setdefault(block.frequency.tobytes(), block.rows(slice(0)))
            for epoch in np.unique(block.observation).tolist():
                times = np.r_[block.time[block.observation == epoch], epochs.get(epoch, ())]
                epochs[epoch] = times.min(), times.max()
            labels = {
                "DATA_DESC_ID": np.full(len(block.time), list(windows).index(block.frequency.tobytes())),
                "OBSERVATION_ID": (block.observation[:, None] == list(epochs)).argmax(axis=1),
            }
            _append(main, len(block.time), **labels, **_main_columns(block, from_stokes))

    def fill(subtable: str, *rows: dict[str, Any]) -> None:
        with tables.table(str(path / subtable), readonly=False, ack=False) as table:
            for row in rows:
                cells = {
                    name: [one] if isinstance(one, str) else np.array([one]) for name, one in row.items()
                }
                _append(table, 1, **cells)

    start, centre = min(epochs.values())[0], [[source.centre.ra, source.centre.dec]]
    fill("ANTENNA", *(_antenna(*station) for station in zip(names, positions, dishes, strict=True)))
    fill("FEED", *(_feed(antenna, feeds, start) for antenna in range(len(names))))
    fill("SPECTRAL_WINDOW", *(_spectral_window(block, source.spectral_frame) for block in windows.values()))
    fill("DATA_DESCRIPTION", *({"SPECTRAL_WINDOW_ID": window} for window in range(len(windows))))
    fill(
        "OBSERVATION", *({"TELESCOPE_NAME": source.telescope, "TIME_RANGE": span} for span in epochs.values())
    )
    directions = dict.fromkeys(("PHASE_DIR", "DELAY_DIR", "REFERENCE_DIR"), centre)
    fill("FIELD", {"NAME": source.name, "TIME": start, "SOURCE_ID": -1, **directions})
    types, products = [MS_CODES[name] for name in correlations], [[0, 0], [0, 1], [1, 0], [1, 1]]
    fill("POLARIZATION", {"NUM_CORR": 4, "CORR_TYPE": types, "CORR_PRODUCT": products})


def _append(table: tables.table, rows: int, **columns: Any) -> None:
    start = table.nrows()
    table.addrows(rows)
    for name, values in columns.items():
        table.putcol(name, values, start, rows)


def _main_columns(block: Block, from_stokes: np.ndarray) -> dict[str, np.ndarray]:
    rows = len(block.time)
    spectrum = np.repeat(block.weight[0, ..., None] / 2, 4, axis=-1)  # each Stokes parameter averages two
    weight = spectrum.max(axis=1)
    return {
        "DATA": (np.moveaxis(block.vis, 0, -1) @ from_stokes.T).astype(np.complex64),
        "FLAG": spectrum == 0,
        "WEIGHT_SPECTRUM": spectrum,
        "WEIGHT": weight,
        "SIGMA": np.where(weight > 0, weight, 1) ** -0.5,
        "UVW": block.uvw,
        "TIME": block.time,
        "TIME_CENTROID": block.time,
        "ANTENNA1": block.stations[:, 0].copy(),
        "ANTENNA2": block.stations[:, 1].copy(),
        "SCAN_NUMBER": block.scan,
        "INTERVAL": np.full(rows, INTERVAL),
        "EXPOSURE": np.full(rows, INTERVAL),
        "STATE_ID": np.full(rows, -1),
    }


def _antenna(name: str, position: np.ndarray, dish: float) -> dict[str, Any]:
    kind = {"TYPE": "GROUND-BASED", "MOUNT": "ALT-AZ", "DISH_DIAMETER": dish}
    return {"NAME": name, "STATION": name, "POSITION": position, **kind}


def _feed(antenna: int, feeds: str, start: float) -> dict[str, Any]:
    return {
        "ANTENNA_ID": antenna, "BEAM_ID": -1, "SPECTRAL_WINDOW_ID": -1, "TIME": start, "INTERVAL": 1e30,
        "NUM_RECEPTORS": 2, "POLARIZATION_TYPE": list(feeds), "RECEPTOR_ANGLE": np.zeros(2),
        "BEAM_OFFSET": np.zeros((2, 2)), "POL_RESPONSE": np.eye(2, dtype=np.complex64),
    }  # fmt: skip


def _spectral_window(block: Block, frame: str) -> dict[str, Any]:
    code = {name: code for code, name in SPECTRAL_FRAMES.items()}[frame or "TOPOCENT"]
    return {
        "NUM_CHAN": len(block.frequency), "CHAN_FREQ": block.frequency, "REF_FREQUENCY": block.frequency[0],
        "TOTAL_BANDWIDTH": block.channel_width.sum(), "MEAS_FREQ_REF": code, "NET_SIDEBAND": 1,
        **dict.fromkeys(("CHAN_WIDTH", "EFFECTIVE_BW", "RESOLUTION"), block.channel_width),
    }  # fmt: skip
