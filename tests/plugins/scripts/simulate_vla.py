"""Run by CASA's Python: writes vla.ms, with a calibrator, a 1.8 Jy target and 20° phase errors.

CASA lays out the observation; the visibilities are a direct sum.
"""

import casatools
import numpy as np

# Flux in Jy, east and north offsets and FWHM in arcseconds.
SKY = [(1.0, 0.0, 0.0, 0), (0.3, 21.3, -14.6, 0), (0.1, -40.2, 33.7, 0), (0.4, -12.0, -25.0, 9)]
NOISE, PHASE_ERROR = 0.02, np.radians(20)  # Jy in each part of a correlation

simulator, measures, table = casatools.simulator(), casatools.measures(), casatools.table()
layout = np.genfromtxt(casatools.ctsys.resolve("alma/simmos/vla.c.cfg"), usecols=(0, 1, 2))
simulator.open("vla.ms")
simulator.setconfig(
    telescopename="VLA", x=layout[:, 0], y=layout[:, 1], z=layout[:, 2], dishdiameter=[25.0] * 27,
    mount=["alt-az"], antname=[f"ea{n + 1:02d}" for n in range(27)], coordsystem="global",
    referencelocation=measures.observatory("VLA"),
)  # fmt: skip
windows = {"low": ("4.9GHz", 4), "high": ("5.1GHz", 6)}
for name, (frequency, channels) in windows.items():
    simulator.setspwindow(name, frequency, "16MHz", "16MHz", "TOPO", channels, "RR RL LR LL")
simulator.setfeed("perfect R L")
simulator.setfield("CAL", measures.direction("J2000", "13h20m00", "+32d00m00"))
simulator.setfield("TARGET", measures.direction("J2000", "13h31m08", "+30d30m00"))
simulator.setauto(autocorrwt=0.0)
simulator.settimes("60s", usehourangle=True, referencetime=measures.epoch("UTC", "2020/01/01/00:00:00"))
for scan, start in enumerate(np.linspace(-9000, 9000, 8)):
    for name in windows:
        simulator.observe("TARGET" if scan % 4 else "CAL", name, f"{start:.0f}s", f"{start + 180:.0f}s")
simulator.close()

rng = np.random.default_rng(0)
table.open("vla.ms/SPECTRAL_WINDOW")
frequencies = [table.getcell("CHAN_FREQ", row) for row in range(2)]
table.close()
table.open("vla.ms", nomodify=False)
table.removecols(["MODEL_DATA", "CORRECTED_DATA"])
times = np.unique(table.getcol("TIME"))
gains = np.exp(1j * rng.normal(0, PHASE_ERROR, (len(times), 27)))
for window, frequency in enumerate(frequencies):
    rows = table.query(f"DATA_DESC_ID == {window}")
    u, v, w = rows.getcol("UVW")[:, None] * frequency[:, None] / 299792458.0
    sky = 0
    for flux, *angles in SKY:
        east, north, fwhm = np.radians(angles) / 3600
        size = np.exp(-((np.pi * fwhm) ** 2) * (u**2 + v**2) / (4 * np.log(2)))
        sky += flux * size * np.exp(2j * np.pi * (u * east + v * north - w * (east**2 + north**2) / 2))
    sky[:, rows.getcol("FIELD_ID") == 0] = 1
    gain = gains[times.searchsorted(rows.getcol("TIME"))]
    first, second = (gain[np.arange(len(gain)), rows.getcol(f"ANTENNA{end}")] for end in (1, 2))
    data = np.array([1, 0, 0, 1])[:, None, None] * sky * first * second.conj()
    rows.putcol("DATA", data + rng.normal(0, NOISE, (*data.shape, 2)) @ [1, 1j])
    rows.putcol("SIGMA", np.full(data.shape[::2], NOISE))
    rows.putcol("WEIGHT", np.full(data.shape[::2], NOISE**-2))
    rows.close()
table.close()
