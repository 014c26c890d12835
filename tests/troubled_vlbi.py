"""Random VLBI observations with the troubles of real data, and what a reader of their images would get wrong.

The visibilities are direct sums. Each array has one coverage, so that its trials share their compilations.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage, optimize

import kinems
from tests.references import UAS, C
from tests.sets import column, edit

SIZE, SCANS, FREQUENCY, DECLINATION = 48, 14, 8.4e9, np.radians(62)
PIXELS_PER_FRINGE = 3.2
NOISE = 1e-4  # Jy, of a naturally weighted image
SITES = np.radians([  # latitude and longitude, roughly those of the VLBA and of ten dishes in Eurasia
    (19.8, -155.5), (34.3, -108.1), (42.9, -72.0), (32.0, -111.6), (48.1, -119.7), (30.6, -103.9),
    (17.8, -64.6), (35.8, -106.2), (41.8, -91.6), (37.2, -118.3), (50.5, 6.9), (52.9, 6.6), (53.2, -2.3),
    (57.4, 11.9), (44.5, 11.6), (36.9, 15.0), (53.1, 18.6), (40.5, -3.1), (60.5, 29.8), (43.5, 87.2),
])  # fmt: skip
ARRAYS = {4: [1, 2, 4, 6], 6: [0, 1, 2, 3, 4, 5], 10: list(range(10)), 20: list(range(20))}
SKIES = ("point", "double", "jet", "long jet")
PHASES = ("calibrated", "referenced", "free")
SCAN_TROUBLES = ("none", "none", "weak scans", "dead scans")
FRINGE_FITTED = 5.0  # the SNR of a scan that the peak must have, or its phases could not have been left free


@dataclass(frozen=True)
class Trial:
    stations: int
    sky: str
    peak: float  # the brightest component's flux, in units of NOISE
    phases: str = "calibrated"
    scans: str = "none"
    seed: int = 0

    @classmethod
    def drawn(cls, seed):
        rng = np.random.default_rng([seed, 0])
        stations, peak = int(rng.choice(list(ARRAYS))), round(10 ** rng.uniform(1, 4))
        detected = peak > FRINGE_FITTED * np.sqrt(SCANS * stations * (stations - 1) / 2)
        phases = rng.choice([*PHASES, "free"] if detected else PHASES[:2])
        return cls(stations, str(rng.choice(SKIES)), peak, str(phases), str(rng.choice(SCAN_TROUBLES)), seed)

    @cached_property
    def components(self):
        """Rows of Jy, and of pixels east, north and across."""
        rng = np.random.default_rng([self.seed, 1])
        rows = {  # relative flux, and pixels along the jet and across
            "point": [(1, 0, 0)],
            "double": [(1, 0, 1), (rng.uniform(0.1, 0.9), rng.uniform(5, 12), rng.uniform(0, 3))],
            "jet": [(1, 0, 0.7), (0.3, 3, 2), (0.15, 7, 3.5), (0.08, 12, 5)],
            "long jet": [(1, -6, 1), (0.8, 0, 2.5), (0.8, 6, 4), (0.6, 12, 5.5)],
        }[self.sky]
        flux, along, across = np.transpose(rows).astype(float)
        flux[1:] *= rng.uniform(0.6, 1.1, len(flux) - 1)
        angle = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.1, len(flux))
        east, north = rng.uniform(-3, 3, (2, 1)) + along * [np.sin(angle), np.cos(angle)]
        return np.column_stack([flux * self.peak * NOISE, east, north, across])

    def observe(self):
        """Writes a set, and gives its path and the options of its grid."""
        path = _empty_set(self.stations)
        rng = np.random.default_rng([self.seed, 2])
        first, second, scan = (column(path, name) for name in ("ANTENNA1", "ANTENNA2", "SCAN_NUMBER"))
        uv = column(path, "UVW")[:, :2] * FREQUENCY / C
        cell = round(1 / np.hypot(*uv.T).max() / PIXELS_PER_FRINGE / UAS)
        u, v = uv.T[..., None] * cell * UAS
        flux, east, north, across = self.components.T
        taper = np.exp(-((np.pi * across) ** 2) * (u**2 + v**2) / (4 * np.log(2)))
        gains = self._gains(rng)
        vis = (taper * np.exp(2j * np.pi * (u * east + v * north))) @ flux
        vis *= gains[scan - 1, first] * gains[scan - 1, second].conj()
        size = np.exp(np.random.default_rng(self.stations).normal(0, 0.25, self.stations))  # of each dish
        sigma = 1 / (size[first] * size[second])
        sigma *= NOISE * np.sqrt(2 * np.sum(sigma**-2))  # of one hand
        with edit(path) as table:
            data = np.zeros_like(table.getcol("DATA"))
            noise = rng.normal(size=(len(vis), 2, 2)) @ [1, 1j]
            data[:, 0, [0, -1]] = vis[:, None] + sigma[:, None] * noise
            table.putcol("DATA", data)
            for name in {"WEIGHT", "WEIGHT_SPECTRUM"} & set(table.colnames()):
                table.putcol(name, (np.ones_like(table.getcol(name)).T / sigma**2).T)
        return path, {"size": SIZE, "cell": f"{cell}uas"}

    def _gains(self, rng):
        """(scan, station). The mean of ln |g| is zero but for bad scans, since nothing could reveal it."""
        shape = SCANS, self.stations
        amplitude = rng.uniform(0.02, 0.1) * (rng.normal(size=shape[1]) + 0.4 * rng.normal(size=shape))
        phase = rng.normal(size=shape) * (
            np.radians(rng.uniform(3, 12)) if self.phases == "referenced" else 9
        )
        gains = np.exp((amplitude - amplitude.mean() + 1j * phase) * (self.phases != "calibrated"))
        start, station = rng.integers(SCANS - 1), rng.integers(self.stations)
        gains[start : start + 2, station] *= {"none": 1, "weak scans": 0.3, "dead scans": 0}[self.scans]
        return gains

    def image(self, **options):
        path, grid = self.observe()
        settings = grid | {"weighting": "natural", "no_report": True, "overwrite": True, "output": "trial"}
        return kinems.image(path, **settings | options)

    def restored_truth(self, result):
        """The sky at the result's beam, laid on its image; and the pixels east and north that this took."""
        cube = result.cubes["image"]
        image, beam, cell = cube.values[0, 0], cube.beam, cube.axes.grid.cell
        axes = np.array([[np.sin(beam.angle), np.cos(beam.angle)], [np.cos(beam.angle), -np.sin(beam.angle)]])
        width = axes.T @ np.diag([beam.major, beam.minor]) ** 2 @ axes / cell**2
        north, west = np.indices(image.shape) - SIZE // 2

        def sky(move):
            total = 0
            for flux, *place, across in self.components:
                offset = np.stack([-west, north], axis=-1) - place - move
                both = width + across**2 * np.eye(2)
                shape = 0.5 ** (4 * (offset @ np.linalg.inv(both) * offset).sum(axis=-1))
                total += flux * np.sqrt(np.linalg.det(width) / np.linalg.det(both)) * shape
            return total

        peak = np.unravel_index(image.argmax(), image.shape)
        starts = np.array([-west[peak], north[peak]]) - self.components[:, 1:3]
        fits = [optimize.least_squares(lambda m: (sky(m) - image).ravel() / NOISE, one) for one in starts]
        move = min(fits, key=lambda fit: fit.cost).x
        return sky(move), move

    def errors(self, result):
        """Each is over what a reader would allow for, so that one above 1 misleads. σ is the reported rms.

        `false` is the highest peak where the sky is empty, over 6σ. `knots` is the worst error of the image
        at a component, over 10% and 4σ in quadrature. `total` is that of the model's flux, over 10% and 4σ
        for each component. `place` is the error of position over a pixel and 4σ, unless the phases are free.
        """
        cube, rms = result.cubes["image"], result.summary["rms"]
        image, (truth, move) = cube.values[0, 0], self.restored_truth(result)
        empty = ndimage.maximum_filter(truth, 5) < rms
        east, north = (self.components[:, 1:3] + move).T
        pixels = SIZE // 2 + np.array([north, -east])
        found, true = (ndimage.map_coordinates(one, pixels) for one in (image, truth))
        flux = self.components[:, 0].sum()
        allowed = np.hypot(0.1 * flux, 4 * rms * len(self.components))
        wander = np.hypot(1, 2 * cube.beam.major / cube.axes.grid.cell * rms / truth.max())
        return {
            "false": float(abs(image[empty]).max(initial=0) / (6 * rms)),
            "knots": float((abs(found - true) / np.hypot(0.1 * true, 4 * rms)).max()),
            "total": float(abs(result.summary["flux"] - flux) / allowed),
            "place": float(np.hypot(*move) / wander * (self.phases != "free")),
        }


def _empty_set(stations):
    """A simulated connected array, with its dishes moved across the Earth."""
    path = Path(f"array{stations}.ms")
    if path.exists():
        return path
    coverage = {"scans": SCANS, "integrations": 3, "frequency": f"{FREQUENCY}Hz"}
    kinems.simulate(output="dishes.ms", array="vla", sky="point", overwrite=True, **coverage)
    with edit("dishes.ms") as table, table.query(f"ANTENNA2 < {stations}") as rows:
        rows.copy(str(path), deep=True, valuecopy=True).close()
    latitude, longitude = SITES[ARRAYS[stations]].T
    equator = 6.37e6 * np.cos(latitude) * np.exp(1j * longitude)
    with edit(path, "ANTENNA") as table:
        positions = np.column_stack([equator.real, equator.imag, 6.37e6 * np.sin(latitude)])
        table.putcol("POSITION", positions, 0, stations)
    with edit(path, "OBSERVATION") as table:
        table.putcell("TELESCOPE_NAME", 0, "TRIAL")
    with edit(path) as table:
        time = table.getcol("TIME") - table.getcol("TIME").mean()
        x, y, z = (positions[table.getcol("ANTENNA1")] - positions[table.getcol("ANTENNA2")]).T
        turned = (x + 1j * y) * np.exp(1j * (2 * np.pi * time / 86164 - np.angle(equator.mean())))
        tilted = (z + 1j * turned.real) * np.exp(1j * DECLINATION)
        table.putcol("UVW", np.column_stack([turned.imag, tilted.real, tilted.imag]))
    return path
