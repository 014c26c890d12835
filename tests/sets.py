"""Small Measurement Sets of one polarised point, written without kinems."""

from contextlib import contextmanager

import numpy as np
from astropy.io import fits
from casacore import tables

import kinems
from tests.references import C

ARCSEC = np.pi / 180 / 3600
STOKES = (1.0, 0.2, -0.3, 0.1)
EAST, NORTH = 18, -11  # the point's offset in pixels
GRID = {"size": 64, "cell": "60arcsec"}
PIXEL = 32 + NORTH, 32 - EAST
CODES = {"RR": 5, "RL": 6, "LR": 7, "LL": 8, "XX": 9, "XY": 10, "YX": 11, "YY": 12}
CIRCULAR, LINEAR = ("RR", "RL", "LR", "LL"), ("XX", "XY", "YX", "YY")
START = 59000 * 86400.0


def correlate(names, i, q, u, v):
    hands = {"RR": i + v, "RL": q + 1j * u, "LR": q - 1j * u, "LL": i - v}
    hands |= {"XX": i + q, "XY": u + 1j * v, "YX": u - 1j * v, "YY": i - q}
    return np.array([hands[name] for name in names])


def point(uvw, frequency, east=EAST, north=NORTH):
    """A unit point's visibilities (row, chan)."""
    east, north = np.array([east, north]) * 60 * ARCSEC
    path = uvw @ [east, north, np.sqrt(1 - east**2 - north**2) - 1]
    return np.exp(2j * np.pi * np.outer(path, frequency) / C)


@contextmanager
def edit(path, subtable=""):
    with tables.table(f"{path}/{subtable}", readonly=False, ack=False) as table:
        yield table


def column(path, name):
    with tables.table(str(path), ack=False) as table:
        return table.getcol(name)


def change(name, function, path="obs.ms"):
    """`function` alters the column's array in place."""
    values = column(path, name)
    function(values)
    with edit(path) as table:
        table.putcol(name, values)


def put(name, where, value):
    change(name, lambda values: values.__setitem__(where, value))


def cells(path, name):
    """A column whose rows may differ in shape."""
    with tables.table(str(path), ack=False) as table:
        return [table.getcell(name, row) for row in range(table.nrows())]


def write_sky(path, values, **cards):
    """A FITS model (stokes, frequency, y, x), by default on GRID about the first field."""
    axes = [
        ("RA---SIN", values.shape[3] // 2 + 1, np.degrees(1.0), -1 / 60),
        ("DEC--SIN", values.shape[2] // 2 + 1, np.degrees(0.5), 1 / 60),
        ("FREQ", 1, 1.4e9, 1e7),
        ("STOKES", 1, 1, 1),
    ]
    header = {
        f"{key}{number}": value
        for number, axis in enumerate(axes, 1)
        for key, value in zip(("CTYPE", "CRPIX", "CRVAL", "CDELT"), axis, strict=True)
    }
    fits.writeto(path, values, fits.Header(header | {"BUNIT": "Jy/pixel", "EQUINOX": 2000.0} | cards))
    return path


def append(table, **columns):
    start, rows = table.nrows(), len(next(iter(columns.values())))
    table.addrows(rows)
    for name, values in columns.items():
        table.putcol(name, values if isinstance(values[0], str) else np.array(values), start, rows)


def add_column(table, name, values):
    kind = {"c": "complex", "f": "float"}[values.dtype.kind]
    table.addcols(tables.makearrcoldesc(name, 0, 2, valuetype=kind))
    table.putcol(name, values)


def make_set(path="obs.ms", windows=([1.40e9, 1.41e9, 1.42e9],), hands=CIRCULAR, fields=("TARGET",), scale=1):
    """Seven stations and six scans. Field n is n + 1 times as bright as the first."""
    rng = np.random.default_rng(1)
    first, second = np.tile(np.triu_indices(7, 1), 6)
    scan = np.repeat(np.arange(6), 21)
    projected = rng.uniform(-80, 80, (6, 7, 3))
    uvw, rows = projected[scan, first] - projected[scan, second], len(scan)
    data = tables.maketabdesc([tables.makearrcoldesc("DATA", 0j, 2, valuetype="complex")])
    with tables.default_ms(str(path), data) as main:
        for field in range(len(fields)):
            for window, frequency in enumerate(windows):
                values = point(uvw, frequency)[..., None] * correlate(hands, *STOKES) * (field + 1) * scale
                ones = np.ones((rows, len(hands)))
                time = START + 600.0 * scan + 300 * field
                append(
                    main, DATA=values, FLAG=np.zeros(values.shape, bool), WEIGHT=ones, SIGMA=ones, UVW=uvw,
                    TIME=time, TIME_CENTROID=time, ANTENNA1=first, ANTENNA2=second, SCAN_NUMBER=scan + 1,
                    DATA_DESC_ID=[window] * rows, FIELD_ID=[field] * rows, INTERVAL=[10.0] * rows,
                    EXPOSURE=[10.0] * rows, STATE_ID=[-1] * rows,
                )  # fmt: skip
    with edit(path, "ANTENNA") as table:
        names, centre = [f"ea{n:02d}" for n in range(7)], [-1601185.0, -5041977.0, 3554876.0]
        pads = [f"{'NEW'[n % 3]}{n:02d}" for n in range(7)]
        append(table, NAME=names, STATION=pads, POSITION=projected[0] + centre, DISH_DIAMETER=[25.0] * 7)
    with edit(path, "SPECTRAL_WINDOW") as table:
        for frequency in windows:
            widths = {key: [[1e7] * len(frequency)] for key in ("CHAN_WIDTH", "EFFECTIVE_BW", "RESOLUTION")}
            append(
                table, CHAN_FREQ=[frequency], NUM_CHAN=[len(frequency)], MEAS_FREQ_REF=[5],
                REF_FREQUENCY=[frequency[0]], NAME=[f"BAND{table.nrows()}"], **widths,
            )  # fmt: skip
    with edit(path, "DATA_DESCRIPTION") as table:
        append(table, SPECTRAL_WINDOW_ID=list(range(len(windows))))
    with edit(path, "POLARIZATION") as table:
        products = [["RXLY".index(feed) // 2 for feed in name] for name in hands]
        append(table, CORR_TYPE=[[CODES[n] for n in hands]], NUM_CORR=[len(hands)], CORR_PRODUCT=[products])
    with edit(path, "FIELD") as table:
        centres = [[[1.0 + 0.1 * field, 0.5]] for field in range(len(fields))]
        append(
            table, NAME=list(fields), **dict.fromkeys(("PHASE_DIR", "DELAY_DIR", "REFERENCE_DIR"), centres)
        )
    with edit(path, "OBSERVATION") as table:
        append(table, TELESCOPE_NAME=["VLA"])
    return path


def add_feeds(path):
    """Circular ones, which CASA needs."""
    with edit(path, "FEED") as table:
        append(table, ANTENNA_ID=np.arange(7), NUM_RECEPTORS=[2] * 7, SPECTRAL_WINDOW_ID=[-1] * 7)
        table.putcol("RECEPTOR_ANGLE", np.zeros((7, 2)))
        table.putcol("BEAM_OFFSET", np.zeros((7, 2, 2)))
        table.putcol("POL_RESPONSE", np.tile(np.eye(2, dtype=complex), (7, 1, 1)))
        for row in range(7):
            table.putcell("POLARIZATION_TYPE", row, ["R", "L"])


def put_noise(sigma, path="obs.ms"):
    """Adds noise of this many Jy to each hand, and sets the weights to match."""
    with edit(path) as table:
        data = table.getcol("DATA")
        table.putcol("DATA", data + np.random.default_rng(2).normal(0, sigma, (*data.shape, 2)) @ [1, 1j])
        table.putcol("WEIGHT", np.full_like(table.getcol("WEIGHT"), sigma**-2))


def dirty(vis="obs.ms", **options):
    defaults = GRID | {"method": "dirty", "weighting": "natural", "overwrite": True, "output": "out"}
    return kinems.image(vis, **defaults | options)


def at_point(result):
    """Each Stokes parameter of the dirty image, where the point lies."""
    return result.dirty.to_numpy()[0, 0][:, *PIXEL]
