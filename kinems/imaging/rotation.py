"""Faraday rotation across a still's band: its rotation measure, and Q and U with that rotation undone."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from kinems.analysis.beam import LOBE_REACH, convolve, fit_beam
from kinems.analysis.rotation_measure import Rotation
from kinems.data.block import Block
from kinems.data.observation import Observation
from kinems.data.sub_bands import SubBands, cancels_in_band
from kinems.data.visibilities import mapped
from kinems.measurement.equation import Measurement
from kinems.measurement.mosaic_view import FieldBeams
from kinems.measurement.sub_band_images import SubBandImager, SubBandImages
from kinems.measurement.weighting import Weighting
from kinems.sky.cube import Beam
from kinems.sky.faraday import LINEAR, behind, linear_at, wavelength_squared
from kinems.sky.model import SkyModel
from kinems.sky.spectrum import shows_rotation
from kinems.solvers.interface import Reconstruction

log = logging.getLogger(__name__)

FEWEST, FEW, USUAL, MOST = 4, 8, 32, 256  # sub-bands
RARE = 1000.0  # rad/m²; the FEWEST will do in a band so narrow that they reach this rotation measure
USUAL_PIXELS = 2**22  # of all sub-bands together; large images have fewer than USUAL unless data need them
PIXEL_BYTES = 32  # of a sub-band: its residual, an earlier one, and room to work


def may_show_rotation(observation: Observation) -> bool:
    """Whether it has Q and U, in a band that is wide enough."""
    census = observation.census
    has_linear = "U" in observation.visibilities.stokes and census.stokes_samples[LINEAR].all()
    return bool(has_linear and shows_rotation(census.channels[:, 0]))


def check_video(observation: Observation) -> None:
    """Warn if Faraday rotation, which a video's model lacks, shows in its middle frame."""
    frames, middle = observation.frames, len(observation.frames) // 2
    if middle and may_show_rotation(observation):
        span = frames.start[middle], frames.end[middle]
        if cancels_in_band(observation.visibilities, observation.census.channels[:, 0], span):
            log.warning(
                "Q and U change across the band, as by Faraday rotation, and each frame of a video holds only"
                " their mean. Image each epoch as a still, or choose fewer channels with --spw"
            )


@dataclass(frozen=True)
class Band:
    """The sub-bands of a still's calibrated data."""

    imager: SubBandImager
    noise_scale: float  # the thermal noise of an image, over what the weights state

    @classmethod
    def of(cls, done: Reconstruction, weighting: Weighting, plane: float | None) -> "Band | None":
        """None without Q and U, for a video, or if the band is too narrow to show Faraday rotation.

        `plane` is the frequency of a cube's plane, in Hz. That has sub-bands only if it loses polarisation.
        """
        observation, grid = done.observation, done.grid
        visibilities, census = observation.visibilities, observation.census
        if len(observation.frames) > 1 or not may_show_rotation(observation):
            return None
        listed = np.unique(np.concatenate([window.frequency for window in visibilities.windows]))
        listed = listed[(listed >= census.channels[0, 0]) & (listed <= census.channels[-1, 0])]
        if not shows_rotation(listed):  # kine may have averaged them
            return None
        if plane and not cancels_in_band(visibilities, listed):
            return None
        affordable = int(min(MOST, visibilities.resources.memory / PIXEL_BYTES / grid.area))
        is_narrow = RARE * np.ptp(wavelength_squared(listed)) < FEWEST * np.pi / 2
        usual = int(np.clip(USUAL_PIXELS // grid.area, FEWEST if is_narrow else FEW, USUAL))
        sub_bands = SubBands.of(visibilities, listed, usual, affordable)
        has_spectra = done.model is not None and done.model.terms > 1
        reference = (done.model and has_spectra and done.model.basis.reference_frequency) or census.band[0]
        imager = SubBandImager(observation, grid, weighting, done.measurement, sub_bands, plane or reference)
        return cls(imager, done.noise_scale)

    @cached_property
    def beam(self) -> Beam:
        grid = self.imager.grid
        psf, total, _ = self.imager.psf(grid.with_shape(*np.minimum(grid.shape, 2 * LOBE_REACH).tolist()))
        return fit_beam(psf / total, grid.cell)

    def rotation(self, left: SubBandImages, model: SkyModel | None, grid: int = 0) -> Rotation:
        """Of the `model`, restored, plus the residuals that it `left` on the grid of that number."""
        images = left.images[grid]
        if model is not None:
            model = behind(model.about(left.reference), left.screen)
            skies = (linear_at(model, frequency) for frequency in left.frequency)
            blurred = (convolve(np.array([one.real, one.imag]), self.beam, model.grid.cell) for one in skies)
            images = [image + (q + 1j * u) for image, (q, u) in zip(images, blurred, strict=True)]
        noise = np.maximum(self.noise_scale * left.noise, left.rms(grid))
        found = Rotation.of(lambda: zip(images, noise, strict=True), left.squared, model is None)
        return replace(found, measure=found.measure + np.float32(left.screen), screen=left.screen)


@dataclass(frozen=True)
class Derotated:
    """What the sub-bands add to a still's products."""

    rotation: Rotation
    linear: np.ndarray | None  # (2, y, x), the dirty or residual Q and U, derotated; None if needless

    def kept(self, put: Callable[[str, np.ndarray], np.ndarray]) -> "Derotated":
        """With its images given to `put`, which keeps them by name."""
        measure, error = put("rotation", np.array([self.rotation.measure, self.rotation.error]))
        linear = None if self.linear is None else put("derotated", self.linear)
        return Derotated(replace(self.rotation, measure=measure, error=error), linear)


def derotated(
    done: Reconstruction, weighting: Weighting, beam: Beam, plane: float | None
) -> Derotated | None:
    """None for data that cannot show rotation. `beam` is the band's, and `plane` as in `Band.of`."""
    if not (band := Band.of(done, weighting, plane)):
        return None
    models = [model.rotating or model for model in (done.model, *done.outside)] if done.model else []
    rotates = bool(models) and models[0].rotation is not None
    if not (left := band.imager.images(models, outliers=rotates)):
        return None
    rotation, measure = band.rotation(left, next(iter(models), None)), models[0].rotation if models else None
    if not models and rotation.largest_turn(left.squared):
        measure = rotation.filled(beam.major / done.grid.cell)
    if measure is None:
        return Derotated(rotation, None)
    mean = left.mean(left.derotated(left.images[0], measure))
    return Derotated(rotation, np.array([mean.real, mean.imag]))


def without_rotation(done: Reconstruction) -> Reconstruction:
    """With what its model's rotation changes taken from both the model and the data."""
    if done.model is None or not done.model.rotating:
        return done
    models, visibilities, jones = (
        (done.model, *done.outside),
        done.observation.visibilities,
        done.measurement.jones,
    )

    def changed(telescope: Measurement, block: Block) -> Block:
        change = np.zeros_like(block.vis)
        for model in models:
            telescope.add_parts(change, model, block.uvw, block.frequency, block.time, block.stations)
        return replace(block, vis=block.vis - (change * jones.of(block) if jones else change))

    windows = []
    for window in visibilities.windows:
        telescope = Measurement(
            threads=visibilities.resources.threads, beams=FieldBeams.of(visibilities, window)
        )
        channels = window.frequency.to_numpy(), window.channel_width.to_numpy()
        windows.append(mapped(window, partial(changed, telescope), *channels))
    observation = replace(done.observation, visibilities=replace(visibilities, windows=tuple(windows)).held())
    model, *outside = (replace(one, parts=()) for one in models)
    return replace(done, observation=observation, model=model, outside=tuple(outside))
