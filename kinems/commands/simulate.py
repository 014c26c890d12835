"""`kinems simulate`: a Measurement Set of a known sky."""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path

import numpy as np

from kinems.calibration.jones import Jones
from kinems.data.block import Block
from kinems.data.census import Census
from kinems.data.feeds import Feeds
from kinems.data.noise import measured_noise
from kinems.data.timeline import Timeline
from kinems.errors import InputError
from kinems.imaging.placement import Observer, Placement, check_band, in_frame
from kinems.io.fits_images import write_cube
from kinems.io.fits_models import FitsModel, read_model
from kinems.io.measurement_set_writer import stored_bytes, write_measurement_set
from kinems.io.output import Output, claimed, output_path, product_path
from kinems.io.paths import require_reachable, require_room, require_utf8
from kinems.io.reader import open_recording, read
from kinems.io.selection import choose_fields
from kinems.io.stations import merge_stations
from kinems.measurement.equation import Measurement
from kinems.measurement.primary_beams import Dish, known_dish
from kinems.options import SKIES, ResourceOptions, SimulateOptions
from kinems.options.choices import Choices
from kinems.options.fields import flag_name
from kinems.runtime.memory import memory_for_data
from kinems.simulation.arrays import ARRAYS, CHANNEL_FRACTION, FIRST_DAY, Array, Schedule, tracks
from kinems.simulation.instrument import drawn_gains, drawn_leakage, observe
from kinems.simulation.skies import JET_LENGTH, LAYOUTS, KnotSky
from kinems.sky.cosmology import light_speed_on_sky
from kinems.sky.cube import PER_PIXEL, Axes, SkyCube
from kinems.sky.grid import Direction, ImageGrid
from kinems.sky.model import SkyModel
from kinems.sky.source import Source
from kinems.solvers.interface import Progress, no_progress
from kinems.units import ANGLE, DEGREE

log = logging.getLogger(__name__)

NOISE_FRACTION = 0.002
TRUTH_PIXELS_PER_UNIT = 2.5
MOST_SAMPLES, SAMPLE_BYTES = 2_000_000_000, 500
LONGEST_JET = 240  # knot widths


@dataclass(frozen=True)
class Simulation:
    path: Path
    files: list[Path]
    sky: KnotSky | SkyModel
    gains: Jones
    truth: SkyCube | None  # a built-in sky at each epoch

    def __fspath__(self) -> str:
        return os.fspath(self.path)


@dataclass(frozen=True)
class _Coverage:
    blocks: Callable[[], Iterator[Block]]
    source: Source
    stations: tuple[str, ...]
    positions: np.ndarray
    feeds: str
    dishes: np.ndarray  # each station's diameter in metres; 0 where unknown
    noise_scale: float | None = None  # of a copied set, whose weights are then kept


def simulate(options: SimulateOptions, progress: Progress = no_progress) -> Simulation:
    """Write a Measurement Set of a built-in or FITS sky, seen by an array or with another set's coverage."""
    # A set is a folder, so a final slash does not mean a place within it.
    path = output_path(Path(options.output), SimulateOptions.output)
    require_utf8(path)
    both = [path, product_path(path.with_suffix(""), "truth.fits")]
    is_built_in = options.sky.strip().lower() in LAYOUTS
    inputs = [options.like, None if is_built_in else Path(options.sky).expanduser()]
    with claimed(path, options.overwrite, inputs, both, both if is_built_in else [path]) as output:
        return _simulate(options, output, progress)


def _simulate(options: SimulateOptions, output: Output, progress: Progress) -> Simulation:
    path, truth_path = output.possible
    progress("Simulating", 0, None)
    model = None if options.sky.strip().lower() in LAYOUTS else _read(options)
    coverage = _copied(options.like, options) if options.like else _observed(options, model)
    census = Census.of_blocks(coverage.blocks())
    if census is None:
        raise InputError("The source never rises for two stations at once", "Choose another --declination")
    timeline = Timeline(census.stamps)
    sky: KnotSky | SkyModel
    if model is None:
        sky = _built_in_sky(options, coverage, census, timeline.times[0])
        flux, seen = sky.flux, sky.seen_in(coverage.blocks())
    else:
        observer = Observer(coverage.source.centre, timeline.times[0], coverage.positions, census.is_vlbi)
        sky = _placed(model, observer, census.channels[:, 0], coverage.source.spectral_frame, options)
        flux, seen = _flux(model), Measurement(observer.centre).predict(sky, coverage.blocks())
    rng = np.random.default_rng(options.seed)
    gains = drawn_gains(rng, census, coverage.stations, options.gain_error, options.phase_error * DEGREE)
    if options.leakage:
        count, centre = len(coverage.stations), coverage.source.centre
        feeds = Feeds(coverage.feeds, centre, coverage.positions, ("alt-az",) * count, np.zeros(count))
        gains = replace(gains, leakage=drawn_leakage(rng, census, feeds.with_known_mounts(), options.leakage))

    def observed(block: Block, vis: np.ndarray) -> Block:
        if options.noise is None and coverage.noise_scale:
            weight = block.weight / coverage.noise_scale**2
        else:
            weight = (block.weight > 0) / np.float32(options.noise or NOISE_FRACTION * flux) ** 2
        iquv = np.pad(vis, [(0, 4 - len(vis)), (0, 0), (0, 0)]) if len(vis) < 4 else vis
        return observe(replace(block, weight=weight), iquv, gains, None if options.noise == 0 else rng)

    truth, source = None, coverage.source
    if isinstance(sky, KnotSky) and sky.has_line:  # no Doppler shift is simulated
        source = replace(source, spectral_frame="LSRK", rest_frequency=sky.frequency)
    with output.staged() as staging:
        require_room(staging.parent, stored_bytes(census.rows, int(census.samples.sum())))
        array = source, coverage.stations, coverage.positions, coverage.feeds, coverage.dishes
        write_measurement_set(staging, starmap(observed, seen), *array)
        if isinstance(sky, KnotSky):
            truth = _truth(sky, source, census, timeline.epochs().middle)
            write_cube(staging.with_name(truth_path.name), truth)
    return Simulation(path, output.written, sky, gains, truth)


def _observed(options: SimulateOptions, model: FitsModel | None) -> _Coverage:
    if options.field is not None:
        raise InputError("--field chooses a field of the --like set", "Give --like, or leave --field out")
    array = ARRAYS[options.array]
    own = model.coordinates.dated(FIRST_DAY).centre if model else Direction()
    centre = own if own.ra or own.dec else array.target  # CRVAL 0, 0 is what a sky of no place has
    if options.declination is not None:
        centre = replace(centre, dec=options.declination * DEGREE)
    names, positions = array.stations()
    frequency, width = _channels(options, array)
    cadence, duration = (options.quantity(name) or 0.0 for name in ("cadence", "duration"))
    schedule = Schedule(options.epochs, cadence, duration, options.scans, options.integrations)
    scan_samples = options.integrations * options.channels * len(names) * (len(names) - 1) // 2
    if (samples := options.epochs * options.scans * scan_samples) > MOST_SAMPLES:
        raise InputError(f"{samples:,} samples are past the limit of {MOST_SAMPLES:,}", "Ask for fewer")
    memory_for_data(
        ResourceOptions(), SAMPLE_BYTES * scan_samples, "One scan", "fewer --integrations or --channels"
    )
    source = Source(Path(options.sky).stem, centre, array.telescope)
    return _Coverage(
        lambda: tracks(positions, centre, frequency, schedule, width),
        source,
        names,
        positions,
        array.feeds,
        np.full(len(names), array.dish),
    )


def _channels(options: SimulateOptions, array: Array) -> tuple[np.ndarray, float | None]:
    """Their middles in Hz, and their width if --bandwidth sets it."""
    frequency, numbers = options.quantity("frequency") or array.frequency, np.arange(options.channels)
    if not (bandwidth := options.quantity("bandwidth")):
        return frequency * (1 + CHANNEL_FRACTION * numbers), None
    if bandwidth >= 2 * frequency:
        raise InputError("The band would reach below 0 Hz", "Lower --bandwidth, or raise --frequency")
    width = bandwidth / options.channels
    return frequency + width * (numbers - numbers.mean()), width


def _copied(path: Path, options: SimulateOptions) -> _Coverage:
    if unused := options.given("Coverage"):
        raise InputError(
            f"--like sets the coverage, so {', '.join(map(flag_name, unused))} would be ignored",
            "Leave that out",
        )
    recording = open_recording(path)
    like = read([recording], Choices(), field=options.field).held()
    Census.of(like).require_data(like.stokes)
    source = replace(like.source, name=Path(options.sky).stem)
    noise_scale = measured_noise(like).scale or 1.0
    dishes, (stations,) = np.zeros(len(like.stations)), merge_stations([recording])[2]
    dishes[stations] = np.nan_to_num(recording.dish_diameters)
    windows = recording.windows(choose_fields(recording, options.field)[0], recording.any_data())
    feeds = "XY" if any({"XX", "YY"} & set(window.correlations) for window in windows) else "RL"
    return _Coverage(like.blocks, source, like.stations, like.positions, feeds, dishes, noise_scale)


def _built_in_sky(options: SimulateOptions, coverage: _Coverage, census: Census, start: float) -> KnotSky:
    fwhm = options.quantity("fwhm") or 0.4 / census.uv_max
    length = options.quantity("length") or JET_LENGTH * fwhm
    if length > 0.5:
        raise InputError("The sky would reach beyond the horizon", "Use a smaller --fwhm or --length")
    if not JET_LENGTH * (1 - 1e-9) <= length / fwhm <= LONGEST_JET:
        cause = f"--length is {length / fwhm:.3g} times --fwhm"
        raise InputError(cause, f"Make it {JET_LENGTH} to {LONGEST_JET} times")
    layout, flux = LAYOUTS[options.sky.strip().lower()], options.quantity("flux") or 1.0
    speed = options.speed * light_speed_on_sky(options.redshift)
    spectrum = options.spectral_index, census.band[0]
    unit, dishes = length / JET_LENGTH, _dishes(coverage, census, start)
    return KnotSky(layout, flux, fwhm, unit, start, speed, options.polarisation, *spectrum, dishes)


def _dishes(coverage: _Coverage, census: Census, time: float) -> tuple[Dish | None, ...]:
    """Each station's beam. As in `image`, there are none for VLBI, or if a station with data has none."""
    dishes = tuple(
        known_dish(coverage.source.telescope, name, diameter, time, census.channels[0, 0])
        for name, diameter in zip(coverage.stations, coverage.dishes, strict=True)
    )
    return dishes if not census.is_vlbi and all(dishes[station] for station in census.stations) else ()


def _truth(sky: KnotSky, source: Source, census: Census, times: np.ndarray) -> SkyCube:
    """The sky at these times, with its spectral terms; or, if it has a line, in each channel."""
    size = round(2.4 * JET_LENGTH * TRUTH_PIXELS_PER_UNIT)
    grid, channels = ImageGrid(size, sky.unit / TRUTH_PIXELS_PER_UNIT, source.centre), census.channels[:, 0]
    axes = Axes(grid, times, tuple("IQUV"), *census.band, source)
    if sky.has_line and len(channels) > 1:
        axes = replace(axes, times=times[:1], planes=tuple((one, one) for one in channels.tolist()))
        return SkyCube(np.array([sky.render(grid, times[0], one) for one in channels]), axes, PER_PIXEL)
    truth = SkyCube(np.array([sky.render(grid, time) for time in times]), axes, PER_PIXEL)
    terms = np.array([sky.higher_terms(grid, time, channels) for time in times])
    return replace(truth, terms=terms.swapaxes(0, 1)) if terms.size else truth


def _read(options: SimulateOptions) -> FitsModel:
    """The FITS sky, scaled to --flux."""
    path, flux = Path(options.sky).expanduser(), options.quantity("flux")
    require_reachable(path)
    if not path.is_file():
        cause = f"--sky {options.sky!r} is not known"
        raise InputError(cause, f"Give a FITS file, or one of {', '.join(SKIES)}")
    if unused := sorted(set(options.given("Sky")) - {"sky", "flux"}):
        raise InputError(f"A FITS sky would ignore {', '.join(map(flag_name, unused))}", "Leave that out")
    model = read_model(path)
    model.require_intensity()
    if not model.is_in_janskys and flux is None:
        cause = f"{path} is in {model.header['BUNIT']}, which gives no flux"
        raise InputError(cause, "Give --flux, or a model in Jy/pixel")
    if _flux(model) <= 0:
        raise InputError(f"{path} has no positive flux", "Check its values")
    return model.scaled(flux / _flux(model)) if flux else model


def _flux(model: FitsModel) -> float:
    """Stokes I in Jy: of a video's first frame, or of a cube's brightest plane."""
    totals = model.images[0, :, 0].sum(axis=(1, 2))
    return float(totals.max() if model.basis.bands else totals[0])


def _placed(
    model: FitsModel, observer: Observer, channels: np.ndarray, frame: str, options: SimulateOptions
) -> SkyModel:
    """Where `predict` would put it, unless the user has asked for another part of the sky."""
    placement = Placement.of(model, observer)
    if options.declination is not None:
        placement = placement.moved_to(observer.centre)
    elif placement.distance > model.coordinates.width:
        cause = f"{model.path} lies {ANGLE.format(placement.distance, 3)} from the phase centre"
        log.warning(cause + ", and is moved there" * placement.is_elsewhere)
        if placement.is_elsewhere:
            placement = placement.moved_to(observer.centre)
    basis = placement.basis(frame)
    check_band(model, in_frame(basis, channels, observer.time))
    return replace(placement.sky(), basis=basis)
