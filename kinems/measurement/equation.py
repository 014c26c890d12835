"""The measurement equation: what a telescope would record of a sky.

    V_pq(t, ν) = J_p(t, ν) · F[ A_f(ν) · Σ_k b_k(t, ν) x_k ] · J_q(t, ν)ᴴ

The images x_k and their basis b are a `SkyModel`, A_f is what pointing f of a mosaic sees of them, F is the
Fourier transform about the data's phase centre, and J is a station's `Jones` term. Any link may be the
identity.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from kinems.calibration.jones import Jones
from kinems.calibration.reweighting import Reweighting
from kinems.data.block import Block
from kinems.data.chunks import CHUNK_SAMPLES, batched
from kinems.data.observation import Observation
from kinems.measurement.mosaic_pass import over_pointings
from kinems.measurement.mosaic_view import FieldBeams
from kinems.measurement.packing import predicted
from kinems.measurement.phase_shift import PhaseShift
from kinems.measurement.scattered import predicted_points
from kinems.measurement.streaming import GriddingPass, Sums
from kinems.sky.faraday import LINEAR, as_series, behind, runs_of, turned
from kinems.sky.grid import Direction, ImageGrid
from kinems.sky.model import Basis, SkyModel
from kinems.units import SPEED_OF_LIGHT

SAME_CENTRE = 1e-6  # pixels


@dataclass(frozen=True)
class Comparison:
    """Some rows as recorded, beside a model. Arrays are (stokes, row, chan), or broadcast to that."""

    block: Block
    sky: np.ndarray | None  # the model's visibilities M, before the gains; None without a model
    gain: np.ndarray | None  # G = g_p · conj(g_q); None where it is 1
    reweighting: Reweighting | None
    peak: np.ndarray | None = None  # (chan,), of a mosaic's sensitivity, by which its images are divided

    @cached_property
    def residual(self) -> np.ndarray:
        """V − G·M, in Jy."""
        if self.sky is None:
            return self.block.vis
        return self.block.vis - (self.sky if self.gain is None else self.gain * self.sky)

    @cached_property
    def misfit(self) -> np.ndarray:
        """|V − G·M|² times the recorded weight, which is 2 on average for thermal noise."""
        return self.block.weight * (self.residual.real**2 + self.residual.imag**2)

    @cached_property
    def weight(self) -> np.ndarray:
        """Of the recorded values, after any reweighting."""
        if self.reweighting is None:
            return self.block.weight
        return self.reweighting.weights(self.block, self.misfit)

    @property
    def outliers(self) -> np.ndarray:
        if self.reweighting is None:
            return np.zeros((1, 1, 1), bool)
        return self.reweighting.outliers(self.block, self.misfit)

    @property
    def calibrated_weight(self) -> np.ndarray:
        """Of V / G."""
        weight = self._scaled_weight if self.peak is None else self._scaled_weight * self.peak
        return weight if self.gain is None else weight * (self.gain.real**2 + self.gain.imag**2)

    def calibrated(self, values: np.ndarray) -> np.ndarray:
        """`values` / G, times the weight that they then have: what the adjoint grids."""
        return self._scaled_weight * (values if self.gain is None else self.gain.conj() * values)

    @cached_property
    def _scaled_weight(self) -> np.ndarray:
        """A mosaic's peak acts as a gain that all stations share."""
        return self.weight if self.peak is None else self.weight * self.peak


Weigh = Callable[[int, Comparison], tuple[list[np.ndarray], tuple]]


@dataclass(frozen=True)
class Measurement:
    centre: Direction | None = None  # the data's phase centre, if it is not the centre of the model's grid
    jones: Jones | None = None
    threads: int | None = None
    reweighting: Reweighting | None = None
    beams: FieldBeams | None = None  # to `predict` or `transform` one field of a mosaic

    def predict(self, model: SkyModel, blocks: Iterable[Block]) -> Iterator[tuple[Block, np.ndarray]]:
        """Each block with what it would record of the model, (stokes, row, chan) in Jy.

        Small blocks are transformed together, and so share the gridder's FFTs.
        """
        for _, alike in groupby(blocks, lambda block: block.frequency.tobytes()):
            for batch in batched(alike, lambda block: block.status.size, 2 * CHUNK_SAMPLES):
                uvw = np.concatenate([block.uvw for block in batch])
                time = np.concatenate([block.time for block in batch])
                ends = np.cumsum([len(block.time) for block in batch])[:-1]
                stations = np.concatenate([block.stations for block in batch])
                parts = np.split(self.transform(model, uvw, batch[0].frequency, time, stations), ends, axis=1)
                for block, vis in zip(batch, parts, strict=True):
                    yield block, vis if self.jones is None else vis * self.jones.of(block)

    def transform(
        self,
        model: SkyModel,
        uvw: np.ndarray,
        frequency: np.ndarray,
        time: np.ndarray,
        stations: np.ndarray | None = None,
    ) -> np.ndarray:
        """What a telescope without errors would record, (stokes, row, chan) in Jy.

        `uvw` is (row, 3) in metres, and the frequencies ascend. The precision is that of the model.
        `stations`, (row, 2), are needed only for a mosaic by unlike dishes.
        """
        if model.parts:
            vis = self.transform(replace(model, parts=()), uvw, frequency, time, stations)
            return self.add_parts(vis, model, uvw, frequency, time, stations)

        if model.rotation is not None:
            return self._rotating(model, uvw, frequency, time, stations)

        grid = model.grid
        if self.centre is not None and self.centre.separation(grid.centre) > SAME_CENTRE * grid.cell:
            shift = PhaseShift(self.centre, grid.centre)
            about_model = replace(self, centre=None).transform(
                model, shift.baselines(uvw), frequency, time, stations
            )
            return about_model * shift.fringe(uvw, frequency)

        if (
            model.images.shape[:3] == (1, 1, 1)
            and not self.beams
            and model.offsets is None
            and model.images.any()
        ):
            return self._fourier(model, model.images[0, 0, 0], uvw, frequency)[None]  # with no copy

        vis = np.zeros((model.images.shape[2], len(uvw), len(frequency)), np.result_type(model.images, 1j))
        if self.beams:
            for rows, seen in self.beams.seen(model, frequency, len(uvw), stations):
                vis[:, rows] = replace(self, beams=None).transform(seen, uvw[rows], frequency, time[rows])
            return vis * self.beams.mosaic.peak(frequency)

        weights = model.basis.spectral(frequency, model.terms).astype(model.images.dtype)
        for plane, rows, channels in model.basis.planes(time, frequency):
            images = model.images[:, plane]
            for term, stokes in np.argwhere(images.any(axis=(2, 3))):
                own = self._fourier(model, images[term, stokes], uvw[rows], frequency[channels])
                vis[stokes, rows, channels] += own * weights[term, channels] if term else own
            if model.offsets is not None and model.offsets[plane].any():
                turns = np.outer(uvw[rows, :2] @ model.offsets[plane], frequency[channels] / SPEED_OF_LIGHT)
                vis[:, rows, channels] *= np.exp(2j * np.pi * turns)
        return vis

    def add_parts(
        self,
        vis: np.ndarray,
        model: SkyModel,
        uvw: np.ndarray,
        frequency: np.ndarray,
        time: np.ndarray,
        stations: np.ndarray | None,
    ) -> np.ndarray:
        """Add the `transform` of each of the model's parts to `vis`, in the Stokes parameters that it has."""
        everywhere = None, np.arange(len(uvw)), slice(None)
        for plane, rows, channels in (everywhere, *model.basis.planes(time, frequency)):
            samples = uvw[rows], frequency[channels], time[rows], None if stations is None else stations[rows]
            for sky in (part.sky for part in model.parts if part.plane == plane):
                own = self.transform(replace(sky, images=sky.images[:, :, : len(vis)]), *samples)
                vis[: len(own), rows, channels] += own
        return vis

    def _rotating(
        self,
        model: SkyModel,
        uvw: np.ndarray,
        frequency: np.ndarray,
        time: np.ndarray,
        stations: np.ndarray | None,
    ) -> np.ndarray:
        """The `transform` of a model with a `rotation`, which has only Q and U."""
        reference = model.basis.reference_frequency
        assert model.rotation is not None and reference
        vis = np.zeros((model.images.shape[2], len(uvw), len(frequency)), np.result_type(model.images, 1j))
        screen = float(model.rotation.min() + model.rotation.max()) / 2  # which takes no more transforms
        own = behind(model, screen)
        for run in runs_of(own, frequency) if len(vis) >= LINEAR.stop else ():
            linear = self.transform(as_series(own, frequency[run]), uvw, frequency[run], time, stations)
            vis[LINEAR, :, run] = turned(linear, screen, frequency[run], reference)
        return vis

    def _fourier(
        self, model: SkyModel, image: np.ndarray, uvw: np.ndarray, frequency: np.ndarray
    ) -> np.ndarray:
        """F of one of the model's images, (row, chan)."""
        if model.places is None:
            return predicted(model.grid, image, uvw, frequency, self.threads)
        bright = image != 0
        return predicted_points(model.places[:, bright], image[bright], uvw, frequency, self.threads)

    def adjoint(
        self,
        observation: Observation,
        grids: Sequence[ImageGrid],
        models: Sequence[SkyModel],
        count: int,
        weigh: Weigh,
        frames: Sequence[int] | None = None,
        stokes: slice = slice(None),
        totals: Callable[[tuple], np.ndarray] | None = None,
        **settings: Any,
    ) -> Sums:
        """Compare the data with a sky, in one pass, and image whatever `weigh` makes of that.

        The sky is the sum of `models`, without their parts: one on each of the `grids`, or none. Their planes
        are the `frames`, and their Stokes parameters are the data's `stokes`. `weigh` takes a frame and some
        of its rows, and gives `count` arrays (row, chan) to be gridded, and further values to be added up.

        The result holds, for each frame, the images (count, y, x) on each grid and then those sums.

        Each pointing of a mosaic is imaged through its own beam. `totals` takes a pointing's sums, and
        gives the weight behind each of its `count` images, so that a point reads the same everywhere.
        """
        visibilities = observation.visibilities

        def one_pass(grids: Sequence[ImageGrid], seen: Sequence[SkyModel], **more: Any) -> GriddingPass:
            has_sky = bool(models)
            if (wanted := settings.get("baselines")) is not None and "baselines" in more:
                more["baselines"] = wanted if more["baselines"] is None else wanted & more["baselines"]
            return self._pass(
                observation, count, weigh, frames, stokes, has_sky, grids, seen, **settings | more
            )

        if visibilities.mosaic:
            return over_pointings(visibilities, grids, models, count, one_pass, totals)
        return one_pass(grids, models).over(visibilities)

    def psfs(
        self,
        observation: Observation,
        grid: ImageGrid,
        count: int,
        weigh: Weigh,
        frames: Sequence[int] | None = None,
        stokes: slice = slice(None),
        **settings: Any,
    ) -> Sums:
        """As `adjoint`, for a `weigh` that gives weights: with no model, and through no beam."""
        # Outliers are few, and only a model can tell them.
        plain = replace(self, reweighting=self.reweighting and self.reweighting.without_limits())
        gridding = plain._pass(observation, count, weigh, frames, stokes, False, [grid], (), **settings)
        return gridding.over(observation.visibilities)

    def _pass(
        self,
        observation: Observation,
        count: int,
        weigh: Weigh,
        frames: Sequence[int] | None,
        stokes: slice,
        has_sky: bool,
        grids: Sequence[ImageGrid],
        models: Sequence[SkyModel],
        **settings: Any,
    ) -> GriddingPass:
        """A pointing that sees no part of a sky has no `models` of it."""
        frames = range(len(observation.frames)) if frames is None else frames
        terms, basis = (models[0].terms, models[0].basis) if models else (0, Basis())
        mosaic = observation.visibilities.mosaic

        def compare(frame: int, block: Block, parts: list[np.ndarray]) -> tuple[list[np.ndarray], tuple]:
            block = replace(block, vis=block.vis[stokes], weight=block.weight[stokes])
            sky, peak = None, mosaic.peak(block.frequency) if mosaic else None
            if terms:
                by_term = np.reshape(parts, (terms, *block.vis.shape))
                weights = basis.spectral(block.frequency, terms).astype(np.float32)
                sky = sum(map(np.multiply, by_term[1:], weights[1:]), by_term[0])
                sky = sky if peak is None else sky * peak
            elif has_sky:
                sky = np.zeros_like(block.vis)
            gain = None if self.jones is None else self.jones.of(block)[None]
            return weigh(frame, Comparison(block, sky, gain, self.reweighting, peak))

        images = {
            frame: [
                one.images[:, plane].reshape(-1, *one.grid.shape).astype(np.float32, copy=False)
                for one in models
            ]
            for plane, frame in enumerate(frames)
        }
        return GriddingPass(grids, observation.frames, images, count, compare, **settings)
