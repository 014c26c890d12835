"""Mosaics of known skies. The beams, the baselines about each pointing and the sums are computed here."""

import numpy as np
from astropy.io import fits
from scipy.special import j1

import kinems
from tests.references import C
from tests.sets import ARCSEC, START, append, edit, make_set

RA, DEC, CELL = 1.0, 0.5, 1.6
GRID = {"size": 96, "cell": f"{CELL}arcsec", "weighting": "natural", "no_report": True, "overwrite": True}
ROW = [(-30, 0), (0, 0), (30, 0), (-15, 26), (15, 26)]  # arcseconds east and north
CENTRE = np.array([0, 13])  # of those
# Jy at 100 GHz; pixels east and north of the mosaic's centre; spectral index.
POINTS = np.array([(1, -25, -10, 2.0), (0.5, 2, 3, -0.7), (0.3, 16, 17, 0.0), (0.4, 30, -14, 1.0)])


def axes(ra, dec):
    """The unit vectors towards the east, the north and the place itself, as rows."""
    towards = np.array([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])
    east = np.array([-np.sin(ra), np.cos(ra), 0])
    return np.array([east, np.cross(towards, east), towards])


def direction(arcsec, about=(RA, DEC)):
    cosines = np.array(arcsec) * ARCSEC
    x, y, z = [*cosines, np.sqrt(1 - cosines @ cosines)] @ axes(*about)
    return np.arctan2(y, x), np.arcsin(z)


def voltage(angle, frequency, dish):
    """ALMA's 12 m or 7 m pattern."""
    diameter = np.where(dish == 12, 10.7, 6.25)
    x, hole = np.pi * diameter * (angle + 1e-12) * frequency / C, 0.75 / diameter
    return (2 * j1(x) / x - hole * 2 * j1(hole * x) / x) / (1 - hole**2)


class Mosaic:
    """One ALMA set, whose `vis` (row, chan) a test may change before it is written."""

    def __init__(
        self, aims=ROW, points=POINTS, frequency=(1e11,), dishes=(12,) * 20, dumps=8, path="obs.ms", seed=0
    ):
        self.path, self.points, self.frequency = path, np.reshape(points, (-1, 4)), np.array(frequency)
        self.rng, self.dishes = np.random.default_rng(seed), np.array(dishes)
        self.positions = self.rng.normal(size=(len(dishes), 3)) * self.rng.uniform(8, 30, (len(dishes), 1))
        pairs = np.transpose(np.triu_indices(len(dishes), 1))
        self.dump, pair = np.indices((dumps * len(aims), len(pairs))).reshape(2, -1)
        self.first, self.second = pairs[pair].T
        self.field, self.aims = self.dump % len(aims), [direction(aim) for aim in aims]
        turn, (x, y, z) = (
            2 * self.dump / self.dump.max(),
            (self.positions[self.first] - self.positions[self.second]).T,
        )
        baselines = np.column_stack(
            [x * np.cos(turn) - y * np.sin(turn), x * np.sin(turn) + y * np.cos(turn), z]
        )
        own = np.array([axes(*aim) for aim in self.aims])[self.field]
        self.uvw = np.einsum("rij,rj->ri", own, baselines)
        self.vis = np.zeros((len(pair), len(frequency)), complex)
        for flux, east, north, index in self.points:
            away = axes(*direction((east * CELL, north * CELL), direction(CENTRE)))[2] - own[:, 2]
            angle = np.linalg.norm(away, axis=1)[:, None]
            beams = [
                voltage(angle, self.frequency, self.dishes[end, None]) for end in (self.first, self.second)
            ]
            fringe = np.exp(2j * np.pi * np.outer((baselines * away).sum(axis=1), self.frequency / C))
            self.vis += flux * (self.frequency / 1e11) ** index * beams[0] * beams[1] * fringe

    def write(self, noise=2e-4, telescope="ALMA"):
        """`noise` is that of an image of all the data as one pointing."""
        self.sigma, rows, count = noise * np.sqrt(self.vis.size), len(self.vis), len(self.dishes)
        make_set(self.path, (self.frequency,), ("XX", "YY"))
        data = self.vis[..., None] + self.rng.normal(0, self.sigma * np.sqrt(2), (*self.vis.shape, 2, 2)) @ [
            1,
            1j,
        ]
        with edit(self.path) as main:
            main.removerows(range(main.nrows()))
            time, weight = START + 30.0 * self.dump, np.full((rows, 2), 0.5 / self.sigma**2)
            append(
                main, DATA=data, FLAG=np.zeros(data.shape, bool), WEIGHT=weight, SIGMA=weight**-0.5,
                UVW=self.uvw, TIME=time, ANTENNA1=self.first, ANTENNA2=self.second, FIELD_ID=self.field,
                SCAN_NUMBER=self.dump // len(self.aims) + 1, DATA_DESC_ID=[0] * rows, INTERVAL=[30.0] * rows,
                FLAG_ROW=[False] * rows, OBSERVATION_ID=[0] * rows, STATE_ID=[-1] * rows,
            )  # fmt: skip
        with edit(self.path, "ANTENNA") as table:
            table.removerows(range(table.nrows()))
            names, site = [f"{self.path[0]}{n}" for n in range(count)], [2225142.0, -5440307.0, -2481029.0]
            append(
                table,
                NAME=names,
                STATION=names,
                POSITION=self.positions + site,
                DISH_DIAMETER=1.0 * self.dishes,
            )
        with edit(self.path, "FIELD") as table:
            table.removerows([0])
            places = dict.fromkeys(("PHASE_DIR", "DELAY_DIR", "REFERENCE_DIR"), np.array(self.aims)[:, None])
            append(table, NAME=["CLOUD"] * len(self.aims), **places)
        with edit(self.path, "OBSERVATION") as table:
            table.putcell("TELESCOPE_NAME", 0, telescope)
        return self.path

    def image(self, **options):
        return kinems.image(self.write(), **GRID | options)

    def at_points(self, product, prefix="obs"):
        """(..., point)."""
        values = fits.getdata(f"{prefix}-{product}.fits").squeeze()
        east, north = self.points[:, 1:3].T.astype(int)
        return values[..., values.shape[-2] // 2 + north, values.shape[-1] // 2 - east]
