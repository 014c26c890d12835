"""Leakage terms, solved together with the polarised sky.

To first order, circular feeds record  RL = Q + iU + I · (d_Rp · e^(2iφ_p) + conj(d_Lq) · e^(2iφ_q)).
Leakage turns with the feeds' angles φ, and the sky does not. The sky is Stokes I's image in patches, each
with its own Q/I and U/I. Everything is then linear, so the sky is integrated out exactly, and the terms'
errors include whatever it could mimic.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from kinems.calibration.leakage import in_sky_frame, undone
from kinems.data.feeds import MOUNTS, Feeds

WIDE_PRIOR = 0.1  # on each part of a term
PRIORS = (0.01, 0.02, 0.04, WIDE_PRIOR)  # of which the data choose one
MEAN_FRACTION = 0.3  # the prior on the whole source's Q/I and U/I
SKY_PRIORS = tuple(product((0.02, 0.08, 0.3), (2.0, 10.0)))  # their scatter, and its scale in fringes
NOISE_SCALES, FLOORS = 1.25 ** np.arange(-2, 7), 0.0005 * 1.6 ** np.arange(12)
USEFUL = 0.015  # a term with a larger error is no better known than it was
ROUNDS = 4
DECISIVE = 40.0  # in −2 ln(evidence)
OTHER_MOUNT = 0.1  # of the χ² that a station's terms explain, which another mount must also gain
MOST_STATIONS_SEARCHED = 32
# The matrices that a station's unknowns multiply: its two terms, and the log ratio of its two gains.
UNKNOWNS = np.array([[[0, 1], [0, 0]], [[0, 0], [1, 0]], [[0.5, 0], [0, -0.5]]])
# What is fitted, as factors on the four correlations: the cross hands, and linear feeds' difference.
FITTED = np.array([[0, 1, 0, 0], [0, 0, 1, 0], [0.5, 0, 0, -0.5]])
Q_AND_U = {"RL": np.array([[1, 1j], [1, -1j]]), "XY": np.array([[0, 1], [0, 1], [1, 0]], complex)}


@dataclass(frozen=True)
class Seen:
    """Samples of one epoch and band, less the gain that the hands share, beside Stokes I's model."""

    vis: np.ndarray  # (sample, 4), the correlations in Jy
    weight: np.ndarray  # (sample, 4), 0 if missing
    time: np.ndarray  # (sample,)
    stations: np.ndarray  # (sample, 2)
    intensity: np.ndarray  # (sample,), Jy
    patches: np.ndarray  # (sample, patch), each one's share of that
    distances: np.ndarray  # (patch, patch), in the finest fringes


class Solution(NamedTuple):
    """Arrays are (station, unknown), as in UNKNOWNS."""

    values: np.ndarray
    errors: np.ndarray
    measured: bool  # the data alone tell the typical term from the sky
    detected: bool  # the data decisively prefer these terms to none


class _System(NamedTuple):
    """Normal equations without the sky. Unknowns are ordered by mount, station, matrix and part."""

    normal: np.ndarray
    pull: np.ndarray
    design: sparse.csr_array
    target: np.ndarray
    sky: np.ndarray  # (patch × 2, unknown + 1): the sky that mimics each unknown, and the data's own
    systematic: np.ndarray  # (station,), the χ² that errors beyond the thermal noise could give its terms

    def solved(self, chosen: np.ndarray, prior: float) -> tuple[np.ndarray, np.ndarray, float]:
        """The `chosen` unknowns, their covariance, and −2 ln of their evidence over that of none."""
        normal = self.normal[np.ix_(chosen, chosen)] + np.eye(len(chosen)) / prior**2
        covariance = np.linalg.inv(normal)
        values = covariance @ self.pull[chosen]
        return values, covariance, np.linalg.slogdet(normal * prior**2)[1] - values @ self.pull[chosen]


@dataclass(frozen=True)
class LeakageFit:
    feeds: Feeds
    were_turning: bool  # the feeds' rotation was taken out after the gains acted, so they turn too

    def solve(self, groups: list[Seen]) -> tuple[Feeds, list[Solution]]:
        """The feeds with the mounts that explain the data best, and each group's terms."""
        fit, count = self, len(self.feeds.mounts)
        values = [np.zeros((count, self._unknowns), complex) for _ in groups]
        noises = [(1.0, 0.005)] * len(groups)
        for _ in range(ROUNDS):
            systems = [fit._system(*one) for one in zip(groups, values, noises, strict=True)]
            mounts = self._best_mounts(systems, np.unique(np.concatenate([one.stations for one in groups])))
            fit = replace(self, feeds=replace(self.feeds, mounts=mounts))
            chosen = self._columns(mounts, np.arange(count))
            found = [system.solved(chosen, WIDE_PRIOR)[0] for system in systems]
            values = [one.view(complex).reshape(count, -1) for one in found]
            noises = [fit._noise(*one, chosen) for one in zip(groups, systems, found, strict=True)]
        return fit.feeds, [_solution(system, chosen, count) for system in systems]

    def corrected(self, seen: Seen, values: np.ndarray) -> np.ndarray:
        """The correlations (sample, 4) without these terms."""
        matrices, ends = self._matrices(self.feeds, seen), []
        for end in 0, 1:
            parts = values[seen.stations[:, end], :, None, None] * matrices[:, end]
            gains = np.eye(2)
            if self._unknowns > 2:
                half = values[seen.stations[:, end], 2, None, None] / 2
                gains = np.cosh(half) * gains + 2 * np.sinh(half) * matrices[:, end, 2]
            ends.append(gains @ (np.eye(2) + parts[:, :2].sum(axis=1)))
        return undone(seen.vis.reshape(-1, 2, 2), seen.weight.reshape(-1, 2, 2) > 0, *ends).reshape(-1, 4)

    @property
    def _unknowns(self) -> int:
        """Linear feeds' gains mimic Stokes Q, so their ratio also needs the sky."""
        return 2 if self.feeds.is_circular else 3

    @property
    def _candidates(self) -> list[tuple[str, ...]]:
        """The stated mounts, and then each other kind for all stations."""
        count = len(self.feeds.mounts)
        return [self.feeds.mounts, *((name,) * count for name in MOUNTS if count <= MOST_STATIONS_SEARCHED)]

    def _columns(self, mounts: tuple[str, ...], stations: np.ndarray) -> np.ndarray:
        kinds = np.array([1 + list(MOUNTS).index(name) for name in mounts]) * (len(self._candidates) > 1)
        first = (kinds[stations] * len(mounts) + stations) * 2 * self._unknowns
        return (first[:, None] + np.arange(2 * self._unknowns)).ravel()

    def _matrices(self, feeds: Feeds, seen: Seen) -> np.ndarray:
        """UNKNOWNS in the sky's frame, (sample, end, unknown, 2, 2)."""
        rotation = feeds.rotation(seen.time[:, None], seen.stations)[:, :, None]
        matrices = in_sky_frame(UNKNOWNS[: self._unknowns], rotation)
        if not self.were_turning:
            matrices[:, :, 2:] = UNKNOWNS[2]
        return matrices

    def _design(self, feeds: Feeds, seen: Seen) -> sparse.csr_array:
        """How the fitted values, (sample × fitted), change with the two parts of each unknown."""
        fitted, matrices = FITTED[: self._unknowns], self._matrices(feeds, seen)
        matrices[:, 1] = matrices[:, 1].conj().mT
        change = matrices.reshape(*matrices.shape[:3], 4) @ fitted.T * seen.intensity[:, None, None, None]
        parts = change[..., None] * np.array([[1, 1j], [1, -1j]])[:, None, None]
        sample, end, unknown, row, part = np.indices(parts.shape).reshape(5, -1)
        columns = (seen.stations[sample, end] * self._unknowns + unknown) * 2 + part
        shape = len(seen.time) * len(fitted), 2 * self._unknowns * len(feeds.mounts)
        return sparse.csr_array((parts.ravel(), (sample * len(fitted) + row, columns)), shape)

    def _variance(self, seen: Seen) -> np.ndarray:
        """Of the fitted values, (sample, fitted); huge if one is missing."""
        return np.where(seen.weight > 0, 1 / seen.weight.clip(min=1e-30), 1e30) @ (
            FITTED[: self._unknowns].T ** 2
        )

    def _system(self, seen: Seen, values: np.ndarray, noise: tuple[float, float]) -> _System:
        """Linear about these `values`. `noise` is a factor on the thermal noise, and a share of Stokes I."""
        weight = 1 / (noise[0] ** 2 * self._variance(seen) + (noise[1] * abs(seen.intensity[:, None])) ** 2)
        designs = [self._design(replace(self.feeds, mounts=one), seen) for one in self._candidates]
        target = (self.corrected(seen, values) @ FITTED[: self._unknowns].T).ravel()
        target += designs[0] @ values.ravel().view(float)
        design = sparse.hstack(designs, format="csr")
        both = sparse.hstack([design, sparse.csr_array(target[:, None])], format="csr")
        weighted = sparse.csr_array(both * weight.reshape(-1, 1))
        mixing, adjoint = Q_AND_U[self.feeds.hands], seen.patches.conj().T
        by_row = [(weighted[row :: len(mixing)].T @ adjoint.T).T for row in range(len(mixing))]
        cross = np.concatenate(np.tensordot(mixing.conj().T, by_row, 1).real)
        qq, qu, uu = (
            (adjoint * (weight @ (mixing[:, a].conj() * mixing[:, b])) @ seen.patches).real
            for a, b in ((0, 0), (0, 1), (1, 1))
        )
        plain, gram = (both.conj().T @ weighted).real.toarray(), np.block([[qq, qu], [qu.T, uu]])
        beyond = (weight * (noise[1] * abs(seen.intensity[:, None])) ** 2).sum(axis=1)
        systematic = np.bincount(seen.stations.ravel(), beyond.repeat(2), len(self.feeds.mounts))
        stated = np.r_[: designs[0].shape[1], -1]

        def without_sky(prior: tuple[float, float], kept: np.ndarray | slice) -> tuple[_System, float]:
            covariance = MEAN_FRACTION**2 + prior[0] ** 2 * np.exp(-seen.distances / prior[1])
            root = np.linalg.cholesky(covariance + 1e-8 * np.eye(len(covariance)))
            root = linalg.block_diag(root, root)
            factor = linalg.cho_factor(root.T @ gram @ root + np.eye(len(root)))
            sky = root @ linalg.cho_solve(factor, root.T @ cross[:, kept])
            left = plain[kept][:, kept] - cross[:, kept].T @ sky
            cost = left[-1, -1] + 2 * np.log(np.diag(factor[0])).sum()
            return _System(left[:-1, :-1], left[:-1, -1], design, target, sky, systematic), cost

        def cost(prior: tuple[float, float]) -> float:
            system, own = without_sky(prior, stated)
            return own + system.solved(stated[:-1], WIDE_PRIOR)[2]

        return without_sky(min(SKY_PRIORS, key=cost), slice(None))[0]

    def _noise(
        self, seen: Seen, system: _System, found: np.ndarray, chosen: np.ndarray
    ) -> tuple[float, float]:
        """The likeliest for what these terms and their sky leave."""
        fractions = (system.sky[:, -1] - system.sky[:, chosen] @ found).reshape(2, -1)
        sky = seen.patches @ fractions.T @ Q_AND_U[self.feeds.hands].T
        left = abs((system.target - system.design[:, chosen] @ found).reshape(sky.shape) - sky) ** 2
        thermal = self._variance(seen)
        power = np.broadcast_to(abs(seen.intensity[:, None]) ** 2, sky.shape)[present := thermal < 1e20]

        def cost(noise: tuple[float, float]) -> float:
            variance = noise[0] ** 2 * thermal[present] + noise[1] ** 2 * power
            return float((left[present] / variance + 2 * np.log(variance)).sum())

        return min(product(NOISE_SCALES, FLOORS), key=cost)

    def _best_mounts(self, systems: list[_System], stations: np.ndarray) -> tuple[str, ...]:
        """Files often give the wrong mount, so each station may take another that is decisively better."""
        stated = mounts = self.feeds.mounts
        if len(self._candidates) == 1:
            return stated

        def cost(mounts: tuple[str, ...], stations: np.ndarray = stations) -> float:
            return sum(one.solved(self._columns(mounts, stations), WIDE_PRIOR)[2] for one in systems)

        for _ in range(3):
            before = mounts
            for station in stations.tolist():
                trials = {name: (*mounts[:station], name, *mounts[station + 1 :]) for name in MOUNTS}
                costs = {name: cost(trial) for name, trial in trials.items()}
                best = min(costs, key=costs.__getitem__)
                explained = cost(mounts, stations[stations != station]) - costs[best]
                needed = sum(DECISIVE + 2 * one.systematic[station] for one in systems)
                needed += OTHER_MOUNT * max(explained, 0)
                mounts = trials[best if costs[stated[station]] - costs[best] > needed else stated[station]]
            if mounts == before:
                break
        return mounts


def _solution(system: _System, chosen: np.ndarray, stations: int) -> Solution:
    trials = [system.solved(chosen, prior) for prior in PRIORS]
    values, covariance, cost = min(trials, key=lambda one: one[2])
    doubt = trials[-1][1]
    seen = np.diag(system.normal)[chosen].reshape(stations, -1)[:, :4].max(axis=1) > WIDE_PRIOR**-2 / 1e3
    if len(chosen) > 4 * stations:  # no rotation tells linear feeds that are all askew from the sky's angle
        askew = np.tile([1.0, 0, -1, 0, 0, 0], stations) * seen.repeat(6)
        doubt = doubt - np.outer(doubt @ askew, doubt @ askew) / max(askew @ doubt @ askew, 1e-30)
    errors, doubts = (
        np.sqrt(np.diag(one).reshape(stations, -1, 2).mean(axis=-1)) for one in (covariance, doubt)
    )
    # The prior alone would hold the mean of N stations' terms to WIDE_PRIOR / √(2N).
    limit = min(USEFUL, WIDE_PRIOR / np.sqrt(2 * max(seen.sum(), 1)) / 2)
    measured = bool(seen.any() and np.median(doubts[seen, :2]) < limit)
    return Solution(values.view(complex).reshape(stations, -1), errors, measured, bool(cost < -DECISIVE))
