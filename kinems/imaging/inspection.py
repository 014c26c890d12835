"""Comparing any data with any model, for `kinems plot`."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from kinems.calibration.jones import Jones
from kinems.data.block import Block
from kinems.data.chunks import Stream
from kinems.data.noise import measured_noise, spread_chunks
from kinems.data.observation import Observation
from kinems.errors import InputError
from kinems.imaging.mosaics import field_beams
from kinems.imaging.placement import Observer, Placement, check_band, in_frame
from kinems.io.fits_models import FitsModel
from kinems.io.recording import Recording
from kinems.io.selection import choose_fields
from kinems.io.stations import merge_stations
from kinems.measurement.equation import Comparison, Measurement
from kinems.measurement.excerpt import LONGEST_AVERAGE, WIDEST_BAND, CellSums, Excerpt, Excerpter
from kinems.measurement.mosaic_view import FieldBeams
from kinems.options import NAMED_AVERAGES, PlotOptions
from kinems.sky.model import SkyModel
from kinems.units import ANGLE

log = logging.getLogger(__name__)

COHERENT = 0.97  # the share of the amplitude that averaging must keep
GAIN_ERRORS = {"phase": 0.0, "fit": 0.2}  # by which a station's amplitude is expected to be off

Beams = dict[tuple[int, int], FieldBeams]  # by the input's place and the field's number


def placed(model: FitsModel, observation: Observation) -> Placement:
    visibilities, census = observation.visibilities, observation.census
    positions = visibilities.positions[census.stations]
    placement = Placement.of(
        model, Observer(visibilities.source.centre, census.stamps[0, 0], positions, census.is_vlbi)
    )
    if placement.is_elsewhere:
        cause = f"{model.path} lies {ANGLE.format(placement.distance, 3)} from the data's phase centre"
        raise InputError(cause, "Choose the model's own --field, or correct its CRVAL")
    return placement


def beams_for(model: FitsModel | None, recordings: Sequence[Recording], options: PlotOptions) -> Beams:
    """Those through which each field sees the model; none unless that is a mosaic's."""
    if not (model and model.mosaic):
        return {}
    (names, _, station_maps), found = merge_stations(recordings), {}
    for number, (recording, stations) in enumerate(zip(recordings, station_maps, strict=True)):
        antenna = np.zeros(len(names), int)  # of each station
        antenna[stations[recording.has_data]] = np.flatnonzero(recording.has_data)
        for field in choose_fields(recording, options.field, options.intent):
            mosaic, pointings = field_beams(model.mosaic(), recording, field)
            by_station = [(n, None if own is None else own[np.ix_(antenna, antenna)]) for n, own in pointings]
            found[number, field.id] = FieldBeams(mosaic, by_station)
    return found


def compared(
    observation: Observation,
    model: FitsModel | None,
    beams: Beams,
    options: PlotOptions,
    most_cells: int,
) -> Excerpt:
    """The data's averages, beside the model's and with χ² if there is a model."""
    visibilities, sky, jones = observation.visibilities, None, None
    if model is None and options.gains in GAIN_ERRORS:
        raise InputError(f"--gains {options.gains} needs a sky to calibrate against", "Give --model")
    if len(beams) > 1 and options.gains in GAIN_ERRORS:
        raise InputError(f"--gains {options.gains} takes one pointing of a mosaic", "Choose one with --field")
    noise = measured_noise(visibilities).scale
    log.info(
        f"The measured noise is {noise:.3g} times what the weights state"
        if noise
        else "The weights give the noise"
    )
    measurement = Measurement(
        visibilities.source.centre, threads=options.threads, beams=next(iter(beams.values()), None)
    )
    if model:
        placement = placed(model, observation)
        sky = placement.sky()
        sky = replace(
            sky, images=sky.images[:, :, :1], basis=placement.basis(visibilities.source.spectral_frame)
        )
        check_band(model, in_frame(sky.basis, observation.census.channels[:, 0], placement.observer.time))
        jones = _gains(observation, measurement, sky, options, noise or 1.0)

    def predicted(sky: SkyModel, stream: Stream) -> Iterator[tuple[Block, np.ndarray]]:
        """A mosaic's model is seen through each window's own beam."""
        for chunk in stream.chunks:
            for piece, block in zip(chunk.pieces, chunk.blocks(), strict=True):
                own = beams[visibilities.windows[piece.window].attrs["field"]]
                yield from replace(measurement, beams=own).predict(sky, [block])

    def comparisons(stream: Stream) -> Iterator[Comparison]:
        blocks = (block for chunk in stream.chunks for block in chunk.blocks())
        pairs: Iterator[tuple[Block, np.ndarray | None]] = ((block, None) for block in blocks)
        if sky:
            pairs = predicted(sky, stream) if beams else measurement.predict(sky, blocks)
        return (
            Comparison(block, values, jones.of(block)[None] if jones else None, None)
            for block, values in pairs
        )

    seconds = options.quantity("average") or NAMED_AVERAGES.get(options.average)
    excerpter = Excerpter.of(observation, most_cells, seconds=seconds)
    if options.average == "auto":
        excerpter = _coherent(excerpter, observation, jones, noise or 1.0, most_cells)
    sums = visibilities.reduce_streams(
        lambda stream: reduce(add, map(excerpter.measure, comparisons(stream))), add
    )
    return excerpter.finished(sums).with_noise(noise or 1.0)


def _coherent(
    excerpter: Excerpter, observation: Observation, jones: Jones | None, noise: float, most_cells: int
) -> Excerpter:
    """With shorter intervals and narrower bands for as long as the phases turn within them."""
    spread = spread_chunks(observation.visibilities)

    def measure(block: Block) -> CellSums:
        return excerpter.measure(Comparison(block, None, jones.of(block)[None] if jones else None, None))

    for factor in (4, 16, 1000):
        if reduce(add, spread.blocks(measure)).coherence(noise) > COHERENT:
            break
        seconds = min(
            LONGEST_AVERAGE / factor, (excerpter.intervals.end - excerpter.intervals.start).max() / 2
        )
        excerpter = Excerpter.of(
            observation, most_cells, seconds=max(seconds, 1e-3), fraction=WIDEST_BAND / factor
        )
    return excerpter


def _gains(
    observation: Observation, measurement: Measurement, sky: SkyModel, options: PlotOptions, noise: float
) -> Jones | None:
    """Against the model. VLBI phases are seldom calibrated, and would hide every other misfit."""
    kind = options.gains
    if kind == "auto":
        kind = "phase" if observation.census.is_vlbi else "none"
        why = (
            "VLBI phases are solved against the model"
            if kind == "phase"
            else "the data are taken as calibrated"
        )
        log.info(f"--gains {kind}: {why}")
    if kind == "none":
        return None
    from kinems.solvers.kine.calibration import self_calibrate  # slow to import
    from kinems.solvers.kine.data.averaging import Averager

    averager = Averager(observation.visibilities, observation.census, observation.frames, noise)
    averaged = averager.coherent(LONGEST_AVERAGE / 10, WIDEST_BAND / 5)
    samples = averaged.samples
    predicted = samples.vis[:, 0].copy()
    for chosen, uvw, frequency in samples.bands():
        predicted[chosen] = measurement.transform(
            sky, uvw, frequency, samples.time[chosen], samples.stations[chosen]
        )[0, :, 0]
    gains, _ = self_calibrate(
        samples, predicted, GAIN_ERRORS[kind], averaged.unit_gains, dropouts=kind == "fit"
    )
    return gains
