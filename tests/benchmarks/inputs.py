"""The simulated inputs of the `features` benchmark, each made on first use."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import kinems
from kinems.simulation.arrays import ARRAYS
from tests.sets import write_sky


@dataclass(frozen=True)
class Sky:
    """Points from 0.1 mJy to 1 Jy, and perhaps a ring."""

    name: str
    size: int
    cell: float  # arcseconds
    count: int
    ring: float  # Jy
    coverage: dict

    @property
    def model_name(self):
        return Path(f"sky-{self.size}.fits")

    @property
    def simulation(self):
        return self.coverage | {"sky": str(self.model_name), "noise": 0.05}

    def points(self):
        rng, image = np.random.default_rng(7), np.zeros((self.size, self.size))
        places = rng.integers(self.size // 20, self.size - self.size // 20, (2, self.count))
        image[tuple(places)] = 10 ** rng.uniform(-4, 0, self.count)
        return image

    def image(self):
        radius = np.hypot(*np.indices((self.size, self.size)) - self.size // 2)
        ring = np.exp(-0.5 * ((radius - 20) / 4) ** 2)
        return self.points() + self.ring * ring / ring.sum()

    def model(self):
        if not self.model_name.exists():
            ra, dec = np.degrees([(centre := ARRAYS[self.coverage["array"]].target).ra, centre.dec])
            grid = {"CRVAL1": ra, "CRVAL2": dec, "CDELT1": -self.cell / 3600, "CDELT2": self.cell / 3600}
            units = {"CUNIT1": "deg", "CUNIT2": "deg"}
            write_sky(self.model_name, self.image()[None, None].astype(np.float32), **grid, **units)
        return self.model_name

    def path(self):
        path = Path(f"{self.size}-{self.coverage['integrations']}.ms")
        if not path.exists():
            self.model()
            kinems.simulate(output=path, **self.simulation)
        return path


_MEERKAT = {"array": "meerkat", "frequency": "1.3GHz", "channels": 64, "duration": "5h", "scans": 150}
SMALL = Sky(
    "VLA, 0.3M, 256²", 256, 0.8, 20, 2.0, {"array": "vla", "channels": 8, "scans": 30, "integrations": 4}
)
LARGE = Sky("MeerKAT, 19M, 2048²", 2048, 2.0, 300, 0.0, _MEERKAT | {"integrations": 1})
LONGER = Sky("MeerKAT, 194M, 2048²", 2048, 2.0, 300, 0.0, _MEERKAT | {"integrations": 10})


def jet(epochs):
    path = Path(f"jet-{epochs}.ms")
    if not path.exists():
        errors = {"gain_error": 0.05, "phase_error": 180}
        kinems.simulate(output=path, sky="knots", fwhm="100uas", length="2.4mas", epochs=epochs, **errors)
    return path


def video():
    if not Path("video-model.fits").exists():
        kinems.image(jet(24), size=64, cell="0.08mas", output="video")
    return "video"
