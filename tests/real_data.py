"""Public observations, in the folder that KINEMS_TEST_DATA names. docs/development.md lists them."""

import os
import subprocess
from pathlib import Path

VARIABLE = "KINEMS_TEST_DATA"
CLEAN_IMAGE = "references/0506+056.u.2010_07_12.icn.fits"
M87_DAYS = "uvfits/eht_m87_2017/SR1_*_lo_*.uvfits"
M87 = {"flux": 0.6, "size": 64, "cell": "2uas"}


class RealData:
    def __init__(self, scratch):
        self.folder, self.scratch = Path(os.environ[VARIABLE]), Path(scratch)

    def ms(self, name):
        path = self.scratch / f"{name}.ms"
        if not path.exists():
            subprocess.run(
                ["tar", "-xf", self.folder / "ms" / f"{name}.ms.tar.xz", "-C", self.scratch], check=True
            )
        return path

    def files(self, pattern):
        found = sorted(self.folder.glob(pattern))
        assert found, f"nothing matches {pattern}"
        return found

    def difmap_fluxes(self):
        """The total flux of MOJAVE's Gaussian fit to each epoch of TXS 0506+056, by ISO date."""
        return {
            path.stem[-10:].replace("_", "-"): sum(
                float(line.split()[0].rstrip("v"))
                for line in path.read_text().splitlines()
                if line.strip()[:1].isdigit()
            )
            for path in self.files("references/mojave_0506_gaussians/*.mod")
        }
