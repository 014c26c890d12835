"""Posterior draws from averaged samples, with the stations' gains integrated out.

A sparse array measures a few combinations of blobs very well and the rest not at all, which iterations on
the PSF would take thousands of steps to tell apart. So the blobs that the data see best are solved for
directly. The others are drawn from the prior, and the first then make up for what those do to the data.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np
from scipy import linalg, ndimage

from kinems.imaging.draws.blobs import Blobs
from kinems.sky.grid import ImageGrid
from kinems.solvers.interface import Reconstruction

MOST_BLOBS = 2000
UNSEEN = 0.01  # a blob with a lower squared signal-to-noise ratio is left to the prior
BATCH = 2000  # samples, about
FREE_PHASE = 100.0  # radians
REGISTERING = 1.4  # pixels, the σ of the blur under which a draw is registered with the model


@dataclass(frozen=True)
class Rows:
    """Calibrated samples in order of slot: an interval and band in which each station has one gain."""

    u: np.ndarray  # wavelengths
    v: np.ndarray
    model: np.ndarray  # Jy
    residual: np.ndarray
    sigma: np.ndarray
    stations: np.ndarray  # (sample, 2)
    slot: np.ndarray
    spectral: np.ndarray  # (sample, term), the p_k(ν) of `Passband`

    def __getitem__(self, chosen: np.ndarray) -> "Rows":
        return Rows(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def batches(self) -> list["Rows"]:
        """Of whole slots."""
        batch = np.searchsorted(self.slot, self.slot) // BATCH
        return [self[batch == number] for number in np.unique(batch)]

    def fringes(self, grid: ImageGrid) -> tuple[np.ndarray, np.ndarray]:
        """The two factors of exp(2πi (u l + v m)), (sample, y) and (sample, x). The w term is neglected."""
        return np.exp(2j * np.pi * np.outer(self.v, grid.north)), np.exp(
            2j * np.pi * np.outer(self.u, grid.east)
        )

    def whitened(self, changes: np.ndarray, gain_error: float | None) -> np.ndarray:
        """Changes of the visibilities (sample, column), as (2 sample, column) real ones with unit noise.

        With a `gain_error`, the noise includes each slot's gains: free phases, and ln |g| of that rms.
        """
        turned = changes * (np.exp(-1j * np.angle(self.model)) / self.sigma)[:, None]
        parts = np.array([turned.real, turned.imag])
        if gain_error is not None:
            ends, snr = np.eye(self.stations.max() + 1)[self.stations], abs(self.model) / self.sigma
            by_gains = gain_error * (ends[:, 0] + ends[:, 1]), FREE_PHASE * (ends[:, 0] - ends[:, 1])
            edges = np.flatnonzero(np.diff(self.slot, prepend=-1, append=-1))
            for slot in map(slice, edges[:-1], edges[1:]):
                for part, design in zip(parts, by_gains, strict=True):
                    modes, sizes, _ = np.linalg.svd(design[slot] * snr[slot, None], full_matrices=False)
                    part[slot] -= (modes * (1 - 1 / np.hypot(1, sizes))) @ (modes.T @ part[slot])
        return parts.reshape(-1, changes.shape[1])


def rows_by_plane(done: Reconstruction, terms: int) -> dict[tuple[int, int], Rows]:
    """For each frame and Stokes parameter that has data."""
    assert done.model is not None
    parts: dict[tuple[int, int], list[tuple[np.ndarray, ...]]] = {}
    for block, predicted in done.measurement.predict(done.model, done.observation.visibilities.blocks()):
        u, v = block.wavelengths(0), block.wavelengths(1)
        spectral = done.observation.census.passband.at(block.frequency, terms).T
        for frame, members in done.observation.frames.members(block.time):
            for stokes, weight in enumerate(block.weight):
                row, channel = np.nonzero(weight[members])
                at = members[row], channel
                model, sigma = predicted[stokes][at], done.noise_scale / np.sqrt(weight[at].astype(float))
                slot = block.time[at[0]] + 1j * block.frequency[channel]
                columns = (
                    u[at],
                    v[at],
                    model,
                    block.vis[stokes][at] - model,
                    sigma,
                    block.stations[at[0]],
                    slot,
                    spectral[channel],
                )
                parts.setdefault((frame, stokes), []).append(columns)
    found = {}
    for plane, own in parts.items():
        rows = Rows(*map(np.concatenate, zip(*own, strict=True)))
        if len(rows.slot):
            slot = np.unique(rows.slot, return_inverse=True)[1]
            found[plane] = replace(rows, slot=slot)[slot.argsort(kind="stable")]
    return found


@dataclass(frozen=True)
class SampledData:
    """One frame and Stokes parameter."""

    rows: Rows
    grid: ImageGrid
    gain_error: float | None  # the rms of ln |g|; None if the gains are known

    @classmethod
    def of(cls, rows: Rows, grid: ImageGrid, gain_error: float | None) -> "SampledData":
        """With the noise raised to the residual's, if that is higher."""
        chi2 = sum(np.sum(one.whitened(one.residual[:, None], gain_error) ** 2) for one in rows.batches())
        freedom = 2 * len(rows.slot)
        if gain_error is not None:
            gains = len(np.unique(rows.stations + 1j * rows.slot[:, None]))
            freedom = max(freedom - 2 * gains + rows.slot[-1] + 1, freedom // 4)
        return cls(replace(rows, sigma=rows.sigma * np.sqrt(max(chi2 / freedom, 1))), grid, gain_error)

    @property
    def noise(self) -> float:
        """Of the naturally weighted image, in Jy/beam."""
        return float(np.sum(self.rows.sigma**-2) ** -0.5)

    def posterior(
        self, blobs: Blobs, rms: np.ndarray, shares: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `PsfData.posterior`."""
        solved = self._best_seen(blobs, rms)
        size = np.count_nonzero(solved)
        unsolved = (rms * ~solved * rng.standard_normal(rms.shape) for _ in range(count))
        rest = np.array([list(map(blobs.image, one)) for one in unsolved])
        rest = rest.reshape(count, len(rms), *blobs.shape)
        gram = np.asarray(sum(one.T @ one for one in self._designs(blobs, rms, solved, rest)))
        unknowns = len(gram) - count - 1
        factor = linalg.cholesky(gram[:unknowns, :unknowns] + np.eye(unknowns))
        fitted = linalg.cho_solve((factor, False), gram[:unknowns, unknowns:])
        drawn = linalg.solve_triangular(factor, rng.standard_normal((unknowns, count))) - fitted[:, :count]

        def image(values: np.ndarray) -> np.ndarray:
            amplitudes = np.zeros(rms.shape)
            amplitudes[solved] = rms[solved] * values[:size]
            return blobs.image(shares @ amplitudes)

        images = np.array(list(map(image, [*drawn.T, fitted[:, -1]])))
        return np.tensordot(shares, rest, (0, 1)) + images[:-1], images[-1]

    def _best_seen(self, blobs: Blobs, rms: np.ndarray) -> np.ndarray:
        """True for the blobs whose prior the data would narrow most."""
        power = np.zeros(rms.shape)
        for rows in self.rows.batches():
            along_y, along_x = rows.fringes(self.grid)
            for term, gain in zip(power, rows.spectral.T[: len(rms)] / rows.sigma, strict=True):
                for level, (y, x) in zip(blobs.levels(term), blobs.profiles, strict=True):
                    level += abs(along_y @ y * gain[:, None]).T ** 2 @ abs(along_x @ x) ** 2
        power *= rms**2
        return power >= min(max(np.sort(power, axis=None)[-MOST_BLOBS:][0], UNSEEN), power.max())

    def _designs(
        self, blobs: Blobs, rms: np.ndarray, solved: np.ndarray, rest: np.ndarray
    ) -> Iterator[np.ndarray]:
        """For each batch, the whitened visibilities of the unknowns, of the `rest`, and of the residual.

        The unknowns are the `solved` blobs, and each station's steady error in ln |g|. The mean of those
        errors only scales the sky, and is drawn apart.
        """
        present = np.isin(np.arange(self.rows.stations.max() + 1), self.rows.stations)
        steady = np.eye(len(present))[:, present] - 1 / present.sum()
        for rows in self.rows.batches():
            (along_y, along_x), columns = rows.fringes(self.grid), []
            spectra = rows.spectral.T[: len(rms)]
            for spectrum, *term in zip(spectra, solved, rms, strict=True):
                for (y, x), chosen, own in zip(blobs.profiles, *map(blobs.levels, term), strict=True):
                    row, column = np.nonzero(chosen)
                    seen = (along_y @ y * spectrum[:, None])[:, row] * (along_x @ x)[:, column]
                    columns.append(seen * own[chosen])
            if self.gain_error:
                columns.append(self.gain_error * rows.model[:, None] * steady[rows.stations].sum(axis=1))
            columns += [(((along_y @ one) * along_x).sum(axis=2) * spectra).sum(axis=0) for one in rest]
            yield rows.whitened(np.column_stack([*columns, rows.residual]), self.gain_error)


def registered(departures: np.ndarray, model: np.ndarray) -> np.ndarray:
    """Departures (draw, y, x) from a model, without the shift of the whole sky that free phases allow."""
    slopes = np.array(np.gradient(model))
    own, theirs = (ndimage.gaussian_filter(one, REGISTERING, axes=(1, 2)) for one in (slopes, departures))
    shifts = np.linalg.lstsq(own.reshape(2, -1).T, theirs.reshape(len(theirs), -1).T)[0]
    return departures - np.tensordot(shifts.T, slopes, 1)
