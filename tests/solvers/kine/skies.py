"""VLBA observations of round Gaussians, whose visibilities are worked out without kinems."""

import numpy as np

import kinems
from tests.references import UAS, C
from tests.sets import column, edit


def observe(path, components, *, frequency, gain_error=0.0, phase_error=0.0, stations=10, **coverage):
    """`components(channel, Hz)` gives rows of Jy and of µas east, north and across.

    Each station has one amplitude error, with a mean of zero, and a new phase in each scan.
    """
    coverage = {"scans": 8, "integrations": 2, "noise": 0.003} | coverage
    kinems.simulate(output=path, sky="point", frequency=frequency, **coverage)
    rng = np.random.default_rng(len(path))
    uvw, first, second, scan = (column(path, name) for name in ("UVW", "ANTENNA1", "ANTENNA2", "SCAN_NUMBER"))
    amplitude = rng.normal(0, gain_error, 10)
    gains = np.exp(amplitude - amplitude.mean() + 1j * rng.normal(0, phase_error, (scan.max() + 1, 10)))
    with edit(path) as table:
        data = table.getcol("DATA")
        data[..., [0, -1]] -= 1  # leaves the noise
        for channel, hertz in enumerate(column(f"{path}/SPECTRAL_WINDOW", "CHAN_FREQ")[0]):
            flux, east, north, fwhm = np.transpose(components(channel, hertz))
            u, v = uvw.T[:2, :, None] * hertz / C * UAS
            fringes = np.exp(2j * np.pi * (u * east + v * north))
            sky = (fringes * np.exp(-((np.pi * fwhm) ** 2) * (u**2 + v**2) / (4 * np.log(2)))) @ flux
            data[:, channel, [0, -1]] += (sky * gains[scan, first] * gains[scan, second].conj())[:, None]
        table.putcol("DATA", data)
        table.putcol("FLAG_ROW", np.maximum(first, second) >= stations)
    return path


def within(cube, east, north, radius):
    """The pixels within `radius` of a place, all in µas."""
    offsets = cube.axes.grid.offsets()
    return np.hypot(offsets[0] / UAS - east, offsets[1] / UAS - north) < radius


def centroid(cube, image):
    """µas east and north."""
    return np.array([(offset * image).sum() for offset in cube.axes.grid.offsets()]) / image.sum() / UAS
