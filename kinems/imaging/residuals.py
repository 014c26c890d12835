"""The exact passes through one frame and Stokes parameter of the data: PSFs, and residuals of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
from scipy.fft import set_workers

from kinems.calibration.gain_sums import Cells, GainSums
from kinems.data.block import row_sums
from kinems.data.observation import Observation
from kinems.measurement.equation import Comparison, Measurement
from kinems.measurement.hessian import Hessian
from kinems.measurement.mosaic_view import MosaicView
from kinems.measurement.weighting import FLAT, NATURAL, Weighting, cell_factors, densities, flat_taper
from kinems.runtime.resources import thread_count
from kinems.sky.grid import ImageGrid
from kinems.sky.model import SkyModel
from kinems.units import SPEED_OF_LIGHT
from kinems.validation.tally import Tally

RESIDUAL_ACCURACY = 1e-3  # errors are relative to the residual, and the next major cycle mends them
ROUGH_ACCURACY, WIDE_FIELD = 1e-2, 1.0  # enough beyond this w phase in radians, where the PSF errs far more
PSF_ACCURACY = 1e-4  # it only steers the steps between exact residuals


@dataclass(frozen=True)
class Residuals:
    """Images are weighted sums, (term + 1, y, x): term 0 with natural weights, then each with flat ones."""

    fitted: list[np.ndarray]  # on each grid
    held_out: np.ndarray | None  # (2, y, x), of term 0 on the first grid
    tally: Tally
    moment: np.ndarray  # a sum that changes with the data's phases, which χ² alone would not
    gain_sums: GainSums | None

    def in_janskys(self, held_out: np.ndarray) -> list[np.ndarray]:
        """The fitted baselines' images in Jy/beam."""
        natural, flat = self.tally.weights(~held_out)
        totals = np.array([natural, *[flat] * (len(self.fitted[0]) - 1)], np.float32)[:, None, None]
        return [np.divide(sums, totals, order="C") for sums in self.fitted]

    def joined(self) -> "Residuals":
        """Term 0 on the first grid, with no baseline held out."""
        whole = self.fitted[0][:2] if self.held_out is None else self.fitted[0][:2] + self.held_out
        return replace(self, fitted=[whole], held_out=None)


@dataclass(frozen=True)
class PlaneData:
    observation: Observation
    grid: ImageGrid
    frame: int
    stokes: int
    spectral: int = FLAT  # the weighting of the higher terms; `Residuals.in_janskys` assumes this one

    @property
    def is_empty(self) -> bool:
        return not self._density.any()

    def hessian(self, measurement: Measurement, baselines: np.ndarray, terms: int) -> Hessian:
        """Of the `baselines` that are true in a (station, station) array."""
        passband, orders = self.observation.census.passband, Hessian.orders(terms, self.spectral)

        def weigh(frame: int, rows: Comparison) -> tuple[list[np.ndarray], tuple]:
            block, factors = rows.block, self._factors(rows)
            natural = rows.calibrated_weight[0] * (factors > 0)
            weights = natural, natural * factors
            spectral = passband.chebyshev(block.frequency, 2 * terms - 1).astype(np.float32)
            totals = np.array([one.sum(dtype=float) for one in (*weights, weights[FLAT] * factors)])
            w_squared = block.uvw[:, 2] ** 2 @ (natural @ np.float32(block.frequency / SPEED_OF_LIGHT) ** 2)
            return [weights[one] * spectral[order] if order else weights[one] for one, order in orders], (
                totals,
                w_squared,
            )

        # Without w a PSF is symmetric, so only its lower half is gridded.
        doubled = self.grid.with_shape(*(2 * side for side in self.grid.shape))
        lower = doubled.part(np.s_[: self.grid.shape[0] + 2], np.s_[:])
        settings: dict[str, Any] = self._plane | {"coplanar": True, "baselines": baselines}
        found = measurement.psfs(
            self.observation, lower, len(orders), weigh, accuracy=PSF_ACCURACY, **settings
        )
        (halves, totals, w_squared), visibilities = found[self.frame], self.observation.visibilities
        halves /= np.array([totals[one] or 1 for one, _ in orders], np.float32)[:, None, None]
        if mosaic := visibilities.mosaic:
            halves *= MosaicView.of(mosaic, self.grid, *visibilities.frequency_range).taper()[
                : lower.shape[0]
            ]
        with set_workers(thread_count(visibilities.resources.threads)):
            spectra = Hessian.spectra_of(map(_mirrored, halves), len(orders), self.grid.shape)
        return Hessian(
            passband,
            terms,
            spectra,
            totals[[0, 1]],
            totals[[0, 2]],
            w_squared,
            self.observation.primary_beam,
            self.spectral,
        )

    def residuals(
        self,
        measurement: Measurement,
        grids: Sequence[ImageGrid],
        models: Sequence[SkyModel],
        held_out: np.ndarray,
        terms: int,
        cells: Cells | None = None,
        with_held_out: bool = True,
    ) -> Residuals:
        """Of the data less the `models`. No `terms` give no images, and `cells` give sums for gains.

        Unless `with_held_out`, those baselines are left out of the tally too.
        """
        polynomials = self.observation.census.passband.polynomials(max(terms, 1))[1:]
        count, holds = len(held_out), bool(terms and with_held_out and held_out.any())

        def weigh(frame: int, rows: Comparison) -> tuple[list[np.ndarray], tuple]:
            block, factors, values = rows.block, self._factors(rows), []
            on_grid = factors > 0
            weight = rows.weight[0] * on_grid
            if terms:
                natural = rows.calibrated(rows.residual)[0] * on_grid
                values = [natural, natural * factors]
                values += [
                    values[self.spectral] * np.float32(one(np.log(block.frequency))) for one in polynomials
                ]
            tally = Tally.of(
                block,
                count,
                weight,
                rows.misfit[0],
                rows.calibrated_weight[0] * on_grid,
                factors,
                rows.outliers[0],
            )
            moment = block.uvw[:, 0] @ row_sums(values[NATURAL]) if terms else 0j
            if cells is None or rows.sky is None:
                return values, (tally, moment)
            return values, (tally, moment, cells.sums(block, weight, rows.residual[0], rows.sky[0]))

        images = (terms and terms + 1) + 2 * holds

        def totals(sums: tuple) -> np.ndarray:
            fitted = sums[0].weights(~held_out)
            higher = [fitted[self.spectral]] * (terms - 1)
            return np.array([*fitted, *higher, *sums[0].weights(held_out)][:images])

        is_wide = self.grid.w_phase(self.observation.census.w_max) > WIDE_FIELD
        accuracy = ROUGH_ACCURACY if is_wide else RESIDUAL_ACCURACY
        settings: dict[str, Any] = self._plane | {"totals": totals, "accuracy": accuracy}
        if holds:
            settings |= {"apart": held_out, "apart_count": 2}
        elif not with_held_out:
            settings["baselines"] = ~held_out
        found = measurement.adjoint(self.observation, grids, models, images, weigh, **settings)[self.frame]
        tally, moment, *gain_sums = found[len(grids) :]
        return Residuals(
            [one[: terms + 1] for one in found[: len(grids)]],
            found[0][-2:] if holds else None,
            tally,
            np.array(moment),
            next(iter(gain_sums), None),
        )

    def rough_residual(self, measurement: Measurement, models: Sequence[SkyModel]) -> np.ndarray:
        """To search for sources: the flat-weighted sum (y, x) on the first model's grid."""

        def weigh(frame: int, rows: Comparison) -> tuple[list[np.ndarray], tuple]:
            factors = self._factors(rows)
            total = (rows.calibrated_weight[0] * factors).sum(dtype=float)
            return [rows.calibrated(rows.residual)[0] * factors], (np.array([total]),)

        settings: dict[str, Any] = self._plane | {"accuracy": ROUGH_ACCURACY, "totals": itemgetter(0)}
        grids = [one.grid for one in models]
        found = measurement.adjoint(self.observation, grids, models, 1, weigh, **settings)
        return found[self.frame][0][0]

    @property
    def _density(self) -> np.ndarray:
        return densities(self.observation, self.grid)[self.frame][self.stokes, None]

    @cached_property
    def _taper(self) -> np.ndarray:
        return cell_factors(flat_taper(self._density))

    def _factors(self, rows: Comparison) -> np.ndarray:
        """Flat weights over natural ones, (row, chan); zero for samples too long for the pixels."""
        return Weighting().factors(self.grid, rows.block, self._taper)[0]

    @property
    def _plane(self) -> dict[str, Any]:
        return {"frames": [self.frame], "stokes": slice(self.stokes, self.stokes + 1)}


def _mirrored(lower: np.ndarray) -> np.ndarray:
    """A whole PSF, from its rows up to the one past the peak."""
    rows = len(lower) - 2
    psf = np.empty((2 * rows, lower.shape[1]), np.float32)
    psf[: rows + 1] = lower[: rows + 1]
    psf[rows + 1 :, 1:], psf[rows + 1 :, 0] = psf[rows - 1 : 0 : -1, :0:-1], psf[rows - 1 : 0 : -1, 0]
    return psf
