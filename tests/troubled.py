"""Connected-array observations with the troubles of real data. The visibilities are direct sums."""

import numpy as np
from astropy.io import fits
from casacore import tables

import kinems
from tests.sets import edit

SIZE, CELL = 96, 0.8  # as for the networks' own tests, so that they share a compilation
RADIAN = np.degrees(3600)
# Jy at the band's middle; pixels east and north; spectral index.
POINTS = np.array([(1, -21.3, -17.6, -0.9), (0.3, 12.4, 20.2, 0.4), (0.1, 25.5, -8.3, -0.3)])
NOISE = 2e-4  # of a naturally weighted image


class Observation:
    """A VLA track, whose `vis` (row, chan) a test may spoil before it is imaged."""

    def __init__(self, points=POINTS, band=0.001, channels=2, seed=0, **coverage):
        coverage = {"scans": 8, "integrations": 3} | coverage
        kinems.simulate(
            output="obs.ms", array="vla", sky="point", channels=channels, overwrite=True, **coverage
        )
        with tables.table("obs.ms/SPECTRAL_WINDOW", readonly=False, ack=False) as windows:
            self.middle = windows.getcol("CHAN_FREQ").mean()
            frequency = self.middle * (1 + band * np.linspace(-0.5, 0.5, channels))
            windows.putcol("CHAN_FREQ", frequency[None])
        with edit("obs.ms") as main:
            uvw, self.first, self.second = (main.getcol(name) for name in ("UVW", "ANTENNA1", "ANTENNA2"))
            self.dump = np.unique(main.getcol("TIME"), return_inverse=True)[1]
        self.rng, self.points = np.random.default_rng(seed), np.reshape(points, (-1, 4))
        self.vis = np.zeros((len(uvw), channels), complex)
        for flux, east, north, index in self.points:
            cosines = np.array([east, north]) * CELL / RADIAN
            path = uvw @ [*cosines, np.sqrt(1 - cosines @ cosines) - 1]
            fringe = np.exp(2j * np.pi * np.outer(path, frequency / 299792458))
            self.vis += flux * (frequency / self.middle) ** index * fringe
        self.fringes = uvw[:, :2].T * (self.middle / 299792458 * CELL / RADIAN)  # turns a pixel, (2, row)
        self.difference = 0  # half of one hand less the other
        self.sigma = NOISE * np.sqrt(self.vis.size)

    def noise(self, shape):
        return self.sigma * (self.rng.normal(size=shape) + 1j * self.rng.normal(size=shape))

    def add_nebula(self, flux, side):
        """Gaussian clumps on a plateau of `side` × `side` pixels, which has half of the flux."""
        u, v = self.fringes
        vis = np.sinc(side * u) * np.sinc(side * v) + 0j
        for width, (east, north) in zip(
            self.rng.uniform(1, 5, 12), self.rng.normal(0, 9, (12, 2)), strict=True
        ):
            vis += np.exp(2j * np.pi * (u * east + v * north) - 2 * (np.pi * width) ** 2 * (u**2 + v**2)) / 12
        self.vis += flux / 2 * vis[:, None]

    def corrupt(self, amplitude, degrees):
        """With new gains in each scan; gives them, (dump, station)."""
        logs = self.rng.normal(size=(8, 27)) * amplitude + 1j * self.rng.normal(size=(8, 27)) * np.radians(
            degrees
        )
        gains = np.exp(logs - logs.mean()).repeat(3, axis=0)
        self.vis *= (gains[self.dump, self.first] * gains[self.dump, self.second].conj())[:, None]
        return gains

    def image(self, **options):
        with edit("obs.ms") as main:
            data = np.zeros_like(main.getcol("DATA"))
            data[..., [0, -1]] = (self.vis + self.noise(self.vis.shape))[..., None]
            data[..., 0] += self.difference
            data[..., -1] -= self.difference
            main.putcol("DATA", data)
            for name in {"WEIGHT", "WEIGHT_SPECTRUM"} & set(main.colnames()):
                main.putcol(name, np.full_like(main.getcol(name), 0.5 / self.sigma**2))
        settings = {"size": SIZE, "cell": f"{CELL}arcsec", "weighting": "natural", "no_report": True}
        return kinems.image("obs.ms", overwrite=True, **settings | options)

    def errors(self, path="obs-image.fits"):
        """Each point's flux over the true one, and the image's worst error away from them, in sigmas."""
        image, header = fits.getdata(path, header=True)
        image, angle = image.squeeze().astype(float), np.radians(header["BPA"])
        y, x = np.indices(image.shape) - len(image) // 2
        ratios, away = [], np.ones(image.shape, bool)
        for flux, east, north, index in self.points[abs(self.points[:, 1:3]).max(axis=1) < len(image) / 2]:
            turned = ((y - north) + 1j * (-x - east)) * np.exp(-1j * angle) * CELL / 3600
            beam = 0.5 ** (4 * ((turned.real / header["BMAJ"]) ** 2 + (turned.imag / header["BMIN"]) ** 2))
            true = flux * (header["CRVAL3"] / self.middle) ** index
            ratios.append((image * beam).sum() / (beam**2).sum() / true)
            away &= beam < 1e-5
        return np.array(ratios), abs(image[away]).max() / NOISE

    def assert_right(self, flux_error=0.02):
        ratios, worst = self.errors()
        assert abs(ratios - 1).max(initial=0) < flux_error
        assert worst < 6
