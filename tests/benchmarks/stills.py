"""Published images of real sources, observed in simulation. None of them is ever trained on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from astropy.io import fits

import kinems
from tests.real_data import RealData
from tests.references import C, snr_db
from tests.sets import edit

CASES = {  # image, array, hours, input SNR in dB, pixels to the finest fringe
    "30 Doradus, MeerKAT, 8 h": ("30dor_256", "meerkat", 8, 30, 2),
    "M31, MeerKAT, 1 h": ("M31", "meerkat", 1, 30, 2),
    "30 Doradus, VLA, 6 h": ("30dor_256", "vla", 6, 30, 3),
    "3C 353, VLA, 6 h": ("3c353_gdth", "vla", 6, 20, 3),
}
DUMPS_AN_HOUR = {"meerkat": 15, "vla": 120}


class Still(NamedTuple):
    path: Path
    truth: np.ndarray  # Jy/pixel
    cell: float  # arcsec

    @property
    def grid(self):
        return {"size": len(self.truth), "cell": f"{self.cell}arcsec"}

    def scores(self, model):
        """SNR and log-SNR in dB."""
        logarithms = (np.log1p(1000 * one.clip(0) / self.truth.max()) for one in (self.truth, model))
        return snr_db(self.truth, model), snr_db(*logarithms)


def observe(image, array, hours, input_snr, per_fringe):
    truth = np.squeeze(fits.getdata(RealData(".").files(f"images/{image}.fits")[0])).clip(0)
    size = 256 * int(np.ceil((max(truth.shape) - 1) / 256))
    truth = truth[:size, :size] / truth.max()
    gap = size - np.array(truth.shape)
    truth = np.pad(truth, np.c_[gap // 2, gap - gap // 2])
    schedule = {"array": array, "duration": f"{hours}h", "scans": hours * DUMPS_AN_HOUR[array]}
    schedule |= {"integrations": 1, "frequency": "1.4GHz", "output": "still.ms", "overwrite": True}
    with edit(kinems.simulate(sky="point", **schedule).path) as table:
        cell = round(
            np.degrees(C / 1.4e9 / np.hypot(*table.getcol("UVW").T[:2]).max()) * 3600 / per_fringe, 4
        )
    sky = "sky.fits"
    fits.writeto(sky, truth, fits.Header({"CDELT1": -cell / 3600, "CDELT2": cell / 3600}), overwrite=True)
    with edit(kinems.simulate(sky=sky, noise=0, **schedule).path) as table:
        noise = np.sqrt(np.mean(abs(table.getcol("DATA")[..., 0]) ** 2) / 2) * 10 ** (-input_snr / 20)
    return Still(kinems.simulate(sky=sky, noise=float(noise), **schedule).path, truth, cell)
