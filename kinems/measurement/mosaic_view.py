"""The primary beams' link of the measurement equation, for a mosaic on one grid.

Each pointing works on its own box of pixels, so that the cost is that of the pointings' areas.
The symbols are those of `kinems.sky.mosaic`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import fft

from kinems.data.visibilities import Visibilities
from kinems.sky.grid import ImageGrid
from kinems.sky.lattice import Box, Lattice
from kinems.sky.model import SkyModel
from kinems.sky.mosaic import FLOOR, FrequencyNodes, Mosaic, box_of

SEEN = 2 * FLOOR  # a pointing's model is predicted wherever its beam is above this
IMAGED = 0.01  # and its residual is imaged wherever it has this share of a pixel's weight
ROUNDING = 2e-4  # in ln ν; bands that differ by less share a view
KEPT_VIEWS = 16
COARSER = 4  # knots for one of those at which the PSF's taper is found


class _Pointing(NamedTuple):
    """a_f at the knots in a box, (node, y, x), and the pixels that it is applied to."""

    values: np.ndarray
    knots: Box
    predicted: Box
    imaged: Box | None


class FieldBeams(NamedTuple):
    """The pointings of a mosaic that one field's rows belong to. Unlike dishes make several."""

    mosaic: Mosaic
    pointings: Sequence[tuple[int, np.ndarray | None]]  # each one's number, and its baselines if not all

    @classmethod
    def of(cls, visibilities: Visibilities, window: xr.Dataset) -> "FieldBeams | None":
        """None unless the visibilities are a mosaic."""
        if not visibilities.mosaic:
            return None
        every, field = enumerate(visibilities.pointing_rows), window.attrs["field"]
        return cls(visibilities.mosaic, [(n, rows.baselines) for n, rows in every if field in rows.fields])

    def seen(
        self, model: SkyModel, frequency: np.ndarray, count: int, stations: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, SkyModel]]:
        """For each pointing, which of `count` rows are its own, and the model times its a_f."""
        low, high = self.mosaic.band
        view = MosaicView.of(self.mosaic, model.grid, min(frequency[0], low), max(frequency[-1], high))
        for number, baselines in self.pointings:
            rows = np.arange(count)
            if baselines is not None:
                assert stations is not None
                rows = rows[baselines[*stations.T]]
            if len(rows) and (own := view.seen(number, model)):
                yield rows, own


@dataclass(frozen=True)
class MosaicView:
    mosaic: Mosaic
    lattice: Lattice
    nodes: FrequencyNodes

    @classmethod
    def of(cls, mosaic: Mosaic, grid: ImageGrid, low: float, high: float) -> "MosaicView":
        """For data from `low` to `high` Hz."""
        low, high = np.exp(np.round(np.log([low, high]) / ROUNDING) * ROUNDING).tolist()
        band = low, high
        # A view holds a copy of the mosaic without its views, or the two would form a cycle.
        view = mosaic.views.pop((grid, band), None) or cls(
            replace(mosaic, views={}), mosaic.lattice(grid), FrequencyNodes.of(band)
        )
        mosaic.views[grid, band] = view
        for oldest in list(mosaic.views)[:-KEPT_VIEWS]:
            mosaic.views.pop(oldest, None)
        return view

    def seen(self, number: int, model: SkyModel) -> SkyModel | None:
        """The model times a_f, on the pointing's own pixels; None if it sees none of this grid.

        Both are polynomials in ln ν, so their product has more spectral terms than the model.
        """
        if (pointing := self._pointings[number]) is None:
            return None
        reference = model.basis.reference_frequency or float(self.nodes.frequency.mean())
        powers = np.tensordot(self.nodes.to_powers(reference), pointing.values, 1)
        images = model.images[..., *pointing.predicted]
        product = np.zeros((model.terms + len(powers) - 1, *images.shape[1:]), images.dtype)
        for order, beam in enumerate(self.lattice.at_pixels(powers, pointing.knots, pointing.predicted)):
            product[order : order + model.terms] += beam * images
        basis = replace(model.basis, reference_frequency=reference)
        return replace(model, grid=model.grid.part(*pointing.predicted), images=product, basis=basis)

    def imaged(self, number: int) -> Box | None:
        """The pixels for which the pointing's data count."""
        pointing = self._pointings[number]
        return pointing and pointing.imaged

    def weighting(self, number: int) -> np.ndarray:
        """a_f at the band's middle on those pixels, (y, x)."""
        pointing = self._pointings[number]
        assert pointing and pointing.imaged
        return self.lattice.at_pixels(self._at_middle(pointing.values), pointing.knots, pointing.imaged)

    def taper(self) -> np.ndarray:
        """By which a mosaic's PSF falls faster than one pointing's, on twice the grid's size.

        A source at x leaves sidelobes at x′ only in pointings that see both, Σ_f s_f · a_f(x) · a_f(x′).
        This is the mean of that for each x − x′, over the part of the mosaic that is sensitive.
        """
        knots, every = self.lattice.knots, np.s_[::COARSER, ::COARSER]
        sensitivity = self._at_middle(self._sensitivity)[every]
        inside = np.minimum(2 * sensitivity / sensitivity.max(), 1)
        shape = [2 * side + 4 for side in inside.shape]
        shared = np.zeros((shape[0], shape[1] // 2 + 1))
        for pointing, own in zip(self._pointings, self.mosaic.pointings, strict=True):
            if pointing:
                whole = np.zeros(knots.shape)
                whole[pointing.knots] = self._at_middle(pointing.values)
                shared += own.share * abs(fft.rfft2(whole[every] * inside, shape)) ** 2
        pairs = fft.irfft2(abs(fft.rfft2(inside, shape)) ** 2, shape)
        mean = fft.irfft2(shared, shape) / (pairs + 1e-3 * pairs[0, 0])
        spectrum = fft.rfft2(mean).real.clip(min=0)  # a solver needs a PSF with no negative weight
        taper = fft.fftshift(fft.irfft2(spectrum, shape))

        grid = self.lattice.grid
        lags = Lattice(
            ImageGrid(1, grid.cell).with_shape(*(2 * side for side in grid.shape)), COARSER * knots.cell
        )
        held = ImageGrid(1, lags.step).with_shape(*shape)
        north, east = (
            np.rint(one).astype(int) for one in held.pixels(lags.knots.east, lags.knots.north)[::-1]
        )
        return lags.at_pixels(taper.take(north, 0, mode="clip").take(east, 1, mode="clip") / taper.max())

    def _at_middle(self, values: np.ndarray) -> np.ndarray:
        middle = np.exp(np.log(self.nodes.frequency).mean())
        return np.tensordot(self.nodes.to_powers(middle)[0], values, 1)

    @cached_property
    def _sensitivity(self) -> np.ndarray:
        return self.mosaic.sensitivity(self.lattice.knots, self.nodes.frequency)

    @cached_property
    def _pointings(self) -> list[_Pointing | None]:
        return list(map(self._pointing, range(len(self.mosaic.pointings))))

    def _pointing(self, number: int) -> _Pointing | None:
        lattice = self.lattice
        response = self.mosaic.response(number, lattice.knots, self.nodes.frequency)
        values = response / self._sensitivity
        counts = self.mosaic.pointings[number].share * self._at_middle(values) ** 2 > IMAGED
        wanted = box_of(counts | (abs(response) > SEEN).any(axis=0))
        if not (wanted and (predicted := lattice.pixels_of(wanted))):
            return None
        counted = box_of(counts)
        imaged = counted and lattice.pixels_of(counted)
        if imaged:  # a small box is widened, and must stay within the other
            predicted = _union(predicted, imaged)
        knots = lattice.knots_of(predicted)
        return _Pointing(values[:, *knots].astype(np.float32), knots, predicted, imaged)


def _union(one: Box, other: Box) -> Box:
    rows, columns = (
        slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(one, other, strict=True)
    )
    return rows, columns
