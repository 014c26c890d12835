"""The frequencies of a UVFITS file's channels.

Channel k of an IF is at CRVAL + IF FREQ + FREQOFF + (k − CRPIX) · CH WIDTH, where the header gives CRVAL
and CRPIX, the FQ table IF FREQ and CH WIDTH, and the SU table FREQOFF.
"""

import numpy as np
from astropy.io import fits

from kinems.io.recording import SpectralWindow
from kinems.io.uvfits.groups import Groups
from kinems.io.uvfits.sources import SourceEntry
from kinems.units import SPEED_OF_LIGHT

FASTEST_OBSERVATORY = 52e3  # m/s in the LSR: the Sun's 20 km/s, and the Earth's orbit and spin


def read_setups(hdus: fits.HDUList, groups: Groups) -> dict[int, list[SpectralWindow]]:
    """The IFs of each frequency setup that has rows, before any source's offset."""
    reference, step = groups.card("CRVAL", "FREQ"), groups.card("CDELT", "FREQ", 1.0)
    listed = {1: (np.zeros(1), np.array([step]))}
    if "AIPS FQ" in hdus:
        listed = {
            int(row["FRQSEL"]): (np.array(row["IF FREQ"], float, ndmin=1), _steps(row, step))
            for row in hdus["AIPS FQ"].data
        }
    used = np.unique(groups.setup).tolist()
    if len(listed) == len(used) == 1:  # a setup that was split out may keep its old number on one side
        listed = dict(zip(used, listed.values(), strict=True))
    channels, bands = groups.steps("FREQ"), groups.card("NAXIS", "IF", 1)
    if any(setup not in listed or len(listed[setup][0]) != bands for setup in used):
        raise ValueError("its FQ table does not list every IF")
    return {
        setup: [
            SpectralWindow("", start + channels * width, np.full(len(channels), abs(width)), start)
            for start, width in zip(reference + listed[setup][0], listed[setup][1], strict=True)
        ]
        for setup in used
    }


def _steps(row: fits.FITS_record, cdelt: float) -> np.ndarray:
    """The change in Hz from one channel to the next, in each IF.

    CH WIDTH carries the sign. SIDEBAND only tells where the signal came from, since AIPS puts the channels
    of a lower sideband in rising order. But some writers drop the sign: then CDELT, which describes the
    first IF, is negative although its CH WIDTH is positive, and SIDEBAND tells which IFs run the same way.
    """
    widths = np.array(row["CH WIDTH"], float, ndmin=1)
    if cdelt < 0 and (widths > 0).all():
        lower = np.atleast_1d(row["SIDEBAND"]) < 0
        widths = np.where(lower == lower[0], -widths, widths)
    rounded = np.isclose(abs(widths), abs(cdelt), rtol=1e-6, atol=0)  # CH WIDTH has single precision
    return np.where(widths == 0, cdelt, np.where(rounded, np.copysign(cdelt, widths), widths))


def observed_spectrum(
    bands: list[SpectralWindow], source: SourceEntry, setup: int, cdelt: float
) -> tuple[list[np.ndarray], float]:
    """A source's channels in each IF, in Hz, and the Doppler factor that takes them to its spectral frame."""
    described = source.setup <= 0 or source.setup == setup
    offsets = np.resize(source.offsets * described, len(bands))
    frequencies = [band.frequency + offset for band, offset in zip(bands, offsets, strict=True)]
    if not described or source.spectral_frame in (None, "TOPOCENT"):
        return frequencies, 1.0
    for band, frequency in enumerate(frequencies):
        if in_frame := source.frame_frequency(band):
            step = frequency[1] - frequency[0] if len(frequency) > 1 else cdelt
            doppler = in_frame / (frequency[0] + source.channel * step)
            # A velocity that the observatory's motion cannot explain is not this IF's, or was never set.
            if abs(doppler - 1) < FASTEST_OBSERVATORY / SPEED_OF_LIGHT:
                return frequencies, float(doppler)
    return frequencies, 1.0
