"""How time and memory grow with a line cube's planes."""

import kinems
from tests.benchmarks.runs import image, summary

CHANNEL = 384e3  # Hz, about 0.5 km/s


def scaling():
    """A rotating disc seen by ALMA, whose dust and gas are in every plane."""
    for planes in (20, 100, 500):
        kinems.simulate(
            output=f"{planes}.ms", array="alma", sky="disc", flux=2, channels=planes,
            bandwidth=f"{planes * CHANNEL}Hz", duration="2h", scans=2, integrations=2, noise=0.05,
        )  # fmt: skip
        cost = image(f"{planes}.ms", size=128, cell="0.06arcsec", channels=planes, memory="1GB")
        found = summary()
        yield {
            "Planes": planes,
            "Time": f"{cost.seconds:.1f} s",
            "GB": f"{cost.gigabytes:.2f}",
            "Residual over thermal": f"{found['rms_over_thermal']:.2f}",
        }
