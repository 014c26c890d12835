"""Every option, defined once. The command line, the Python functions and the options page read these."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kinems.options.fields import Options, option
from kinems.units import ANGLE, BASELINE, DURATION, FLUX, FREQUENCY, MEMORY

LARGEST_SIZE = 16384
MOST_PLANES = 10_000
MOST_TERMS = 6
MOST_COMPONENTS = 30
NAMED_AVERAGES = {"scan": 1e9, "none": 1e-3}  # the seconds that each stands for
DATA_PRODUCTS = ("vis", "amp", "logamp", "cphase", "camp", "logcamp")
ARRAYS = ("vlba", "eht", "vla", "meerkat", "alma")
SKIES = (
    "core-jet",
    "ring",
    "point",
    "radio-galaxy",
    "disc",
    "winding-jet",
    "knots",
    "knots-on-jet",
    "hotspot",
)
OUTFRAMES = {  # tclean's names, and those of FITS
    "auto": "LSRK",
    "lsrk": "LSRK",
    "lsrd": "LSRD",
    "bary": "BARYCENT",
    "geo": "GEOCENTR",
    "topo": "TOPOCENT",
    "galacto": "GALACTOC",
    "lgroup": "LOCALGRP",
    "cmb": "CMBDIPOL",
    "data": None,
}
SELECTIONS = {  # each with an example
    "spw": "0:0;2~3 or *:0~63^2",
    "scan": "3,7~8",
    "intent": "*TARGET* or CALIBRATE_PHASE#ON_SOURCE",
    "timerange": "07:55:00~07:58:00",
    "uvrange": "2~8klambda or >1km",
    "antenna": "ea01&ea02 or !ea05",
}


def _seed() -> Any:
    return option(0, "Seed of every random choice.", within=(0, 2**31 - 1))


def _selection(name: str, subject: str) -> Any:
    return option(None, f"{subject}, as in {SELECTIONS[name]}.", group="Selection")


def _average(auto: str, group: str) -> Any:
    help = f"Longest average in time. auto: {auto}."
    return option("auto", help, group=group, choices=("auto", *NAMED_AVERAGES), unit=DURATION)


def _data_column() -> Any:
    return option(None, "The column to read. Default: CORRECTED_DATA if filled, else DATA.", group="Data")


@dataclass(frozen=True, kw_only=True)
class SelectionOptions(Options):
    """In CASA's syntax."""

    field: str | None = option(
        None,
        "Field numbers, names or patterns; several make a mosaic. Default: the target fields.",
        group="Selection",
    )
    spw: str | None = _selection("spw", "Spectral windows and their channels")
    scan: str | None = _selection("scan", "Scan numbers")
    intent: str | None = option(
        None,
        f"Scan intents, as in {SELECTIONS['intent']}. Default: the target's scans, where they are marked.",
        group="Selection",
    )
    timerange: str | None = _selection("timerange", "Times")
    uvrange: str | None = _selection("uvrange", "Projected baseline lengths")
    antenna: str | None = _selection("antenna", "Antennas or baselines")


@dataclass(frozen=True, kw_only=True)
class ResourceOptions(Options):
    threads: int | None = option(
        None,
        "Cores to use. Default: all, or on a cluster one for each task.",
        group="Resources",
        within=(1, 4096),
    )
    memory: str | None = option(
        None,
        "Most memory to use; on a cluster, for each task. Default: the machine's.",
        group="Resources",
        unit=MEMORY,
    )


@dataclass(frozen=True, kw_only=True)
class InfoOptions(SelectionOptions):
    data_column: str | None = _data_column()


@dataclass(frozen=True, kw_only=True)
class StreamingOptions(ResourceOptions, SelectionOptions):
    """Of the commands that pass over the visibilities."""


@dataclass(frozen=True, kw_only=True)
class WritingOptions(Options):
    overwrite: bool = option(False, "Replace existing products.")


@dataclass(frozen=True, kw_only=True)
class PredictOptions(WritingOptions, StreamingOptions):
    output: Path | None = option(
        None, "For UVFITS: the copy to write, or its folder. Default: STEM-predicted.uvfits.", short="-o"
    )
    part: str = option(
        "all",
        "Of a kinems model: its image, the continuum and outside sources that were subtracted, or all.",
        choices=("all", "image", "subtracted"),
    )


@dataclass(frozen=True, kw_only=True)
class ImageOptions(WritingOptions, StreamingOptions):
    scheduler: str | None = option(
        None, "Address of a dask.distributed cluster to run on.", group="Resources"
    )
    output: Path | None = option(None, "Prefix of the files. Default: the first input's name.", short="-o")
    method: str = option(
        "auto",
        "How to image. auto: kine for VLBI, few stations, videos, or if a kine option is given; else gunet.",
        choices=("auto", "kine", "gunet", "gunet-paper", "unet", "dirty"),
    )
    seed: int = _seed()
    draws: int = option(
        0, "Plausible skies to draw, whose spread gives error bars; 16 is usual.", within=(0, 1000)
    )
    save_model: bool = option(False, "Also fill MODEL_DATA of the selected rows and channels.")
    no_report: bool = option(False, "Do not write the HTML report.")

    data_column: str | None = _data_column()
    stokes: str | None = option(
        None,
        "What to image. Default: I, or the only hand present. pseudoI is I, but keeps samples that have"
        " one hand flagged, as kinems always does for VLBI.",
        group="Data",
        choices=("I", "IQU", "IV", "IQUV", "pseudoI", "RR", "LL", "XX", "YY"),
    )
    hand_weights: str = option(
        "variance",
        "How two hands' weights combine: the inverse variance of their mean, or the smaller, as in WSClean.",
        group="Data",
        choices=("variance", "smaller"),
    )
    frames: str = option(
        "auto",
        "One image of all the data, or a video with a frame for each epoch, scan or duration. auto: epoch"
        " for VLBI, else all.",
        group="Data",
        choices=("auto", "all", "epoch", "scan"),
        unit=DURATION,
    )
    nterms: str = option(
        "auto",
        "Terms in each pixel's spectrum: 1 is flat, and 2 adds a slope. auto: as many as the data need.",
        group="Data",
        choices=("auto", *map(str, range(1, MOST_TERMS + 1))),
    )
    reffreq: str | None = option(
        None,
        "The frequency at which a wide-band image shows the sky. Default: the band's weighted middle.",
        group="Data",
        unit=FREQUENCY,
    )

    channels: int = option(
        None,
        "Number of planes in a cube. 0 covers the band, with a plane for each channel or --width. Default:"
        " 1, or 0 with --width, --first-channel or --continuum.",
        group="Cube",
        within=(0, MOST_PLANES),
    )
    first_channel: str | None = option(
        None,
        "The first plane: a channel number, a frequency or a radio velocity. Default: the band's edge.",
        group="Cube",
    )
    width: str | None = option(
        None, "The step between planes, in channels, frequency or velocity; it may be negative.", group="Cube"
    )
    continuum: str = option(
        "none",
        "Subtract the continuum: give the line-free ranges, as in -20~-8km/s,8~20km/s, or auto to find them.",
        group="Cube",
    )
    separate_planes: bool = option(
        False, "Deconvolve each plane alone, without line profiles from its neighbours.", group="Cube"
    )
    restfreq: str | None = option(
        None,
        "The line's rest frequency. Default: the one that the data record.",
        group="Cube",
        unit=FREQUENCY,
    )
    outframe: str = option(
        "auto",
        "A cube's velocity frame. auto: lsrk, if the data name their frame. data: keep the data's frame.",
        group="Cube",
        choices=tuple(OUTFRAMES),
    )

    size: int | None = option(
        None, "Width and height in pixels. Default: from the data.", group="Image", within=(8, LARGEST_SIZE)
    )
    height: int | None = option(
        None,
        "Pixels from south to north, for a rectangular image; --size is then its width.",
        group="Image",
        within=(8, LARGEST_SIZE),
    )
    cell: str | None = option(
        None, "Pixel size. Default: from the longest baseline.", group="Image", unit=ANGLE
    )
    weighting: str = option(
        "briggs",
        "Weights of the dirty image, PSF and residual.",
        group="Image",
        choices=("natural", "uniform", "briggs"),
    )
    robust: float = option(
        0.5, "Briggs weighting: -2 is near uniform, 2 near natural.", group="Image", within=(-5, 5)
    )
    uvtaper: str | None = option(
        None,
        "Gaussian taper: its FWHM on the sky, MAJOR,MINOR,ANGLE, or the baseline at which weights halve.",
        group="Image",
    )
    restoring_beam: str | None = option(
        None,
        "A FWHM; or MAJOR,MINOR,ANGLE; or common, for one beam in all planes. Default: fitted to the PSF.",
        group="Image",
    )
    phase_center: str | None = option(
        None,
        "Image centre, as in 'J2000 13h31m08.3 +30d30m33', or its offset from the data's as EAST,NORTH.",
        group="Image",
    )
    start: str | None = option(
        None,
        "The sky to start from: a FITS or Difmap model, an earlier run's prefix, or for kine a Gaussian's"
        " FWHM. Default: from the data.",
        group="Image",
    )
    mask: Path | None = option(
        None,
        "Where emission may lie: non-zero pixels of a FITS or CASA image or cube, or CRTF or DS9 regions.",
        group="Image",
    )
    primary_beam: str = option(
        "auto",
        "The beam to correct for: none, or a FITS file of its power. auto: the telescope's, if known.",
        group="Image",
    )
    pblimit: float = option(
        0.2, "Corrected images are blank where the primary beam is lower.", group="Image", within=(0, 1)
    )

    gains: str = option(
        "auto",
        "Self-calibration. none: trust the data. fit: solve gains with the image. selfcal: with kine, solve"
        " them after it. auto: solve them if the data need it.",
        group="Calibration",
        choices=("auto", "none", "fit", "selfcal"),
    )
    leakage: str = option(
        "auto",
        "Solve for polarisation leakage (D-terms). auto: kine does, where the feeds' rotation allows.",
        group="Calibration",
        choices=("auto", "none", "fit"),
    )
    circular_fraction: float | None = option(
        None,
        "The source's mean V/I, which fixes the ratio of the hands' gains. Default: 0 for VLBI.",
        group="Calibration",
        within=(-0.99, 0.99),
    )
    solint: str | None = option(
        None,
        "Time between gain solutions. Default: from the data.",
        group="Calibration",
        unit=DURATION,
    )
    save_calibrated: bool = option(
        False, "Also write a self-calibrated copy of the data, in the input's format.", group="Calibration"
    )

    weights: Path | None = option(
        None, "A network from kinems train. Default: the one that comes with kinems.", group="gunet and unet"
    )
    passes: int | None = option(
        None, "Most passes of the network. Default: until the noise is reached.", group="gunet and unet",
        within=(1, 1000),
    )  # fmt: skip
    nsigma: float | None = option(
        None, "Stop once the residual's peak is this many times the noise.", group="gunet and unet",
        within=(0, 1e9),
    )  # fmt: skip
    threshold: float | None = option(
        None,
        "Stop once the residual's peak is below this many Jy/beam.",
        group="gunet and unet",
        within=(0, 1e9),
    )

    data_products: str | None = option(
        None,
        f"What to fit, as a list from {','.join(DATA_PRODUCTS)}: visibilities, amplitudes, closure phases and"
        " closure amplitudes. Default: from the data.",
        group="kine: data",
    )
    gain_error: float | None = option(
        None,
        "Expected fractional error of a station's amplitude. Default: from the data.",
        group="kine: data",
        within=(0, 1),
    )
    noise_budget: float = option(
        0.01, "Fraction of each amplitude added to its noise.", group="kine: data", within=(0, 1)
    )
    average: str = _average("within scans, as smearing and coherence allow", "kine: data")
    smearing: float = option(
        0.05,
        "Fraction of the amplitude that averaging may lose at the image's edge.",
        group="kine: data",
        within=(0, 0.5),
    )
    min_baseline: str = option(
        "auto",
        "Shortest baseline fitted. auto: leave out those within one site.",
        group="kine: data",
        choices=("auto", "none"),
        unit=BASELINE,
    )
    flux: str | None = option(
        None,
        "Fix the total flux inside the image, in Jy. Default: from the data.",
        group="kine: data",
        unit=FLUX,
    )
    light_curve: Path | None = option(
        None, "Fix each frame's flux, from a table of dates and fluxes.", group="kine: data"
    )

    recipe: str = option(
        "fast",
        "Which network and optimiser to use; paper is the published method, and far slower.",
        group="kine: fit",
        choices=("fast", "paper"),
    )
    entropy: float | None = option(
        None,
        "Strength of the pull towards the start image: the χ² that one unit of relative entropy costs."
        " Default: the recipe's.",
        group="kine: fit",
        within=(0, 1e6),
    )
    smoothness: float | None = option(
        None,
        "Higher values give a smoother image. Default: 1, or 0 for the paper's recipe.",
        group="kine: fit",
        within=(0, 1000),
    )
    steps: int | None = option(
        None, "Most steps of each fit. Default: the recipe's.", group="kine: fit", within=(50, 10**6)
    )
    tolerance: float | None = option(
        None,
        "Stop when χ² falls by less than this fraction. Default: the recipe's.",
        group="kine: fit",
        within=(0, 1),
    )
    align: str = option(
        "auto",
        "What to hold still in a video: core, none, or the feature at EAST,NORTH in the first frame.",
        group="kine: fit",
    )
    static: bool = option(False, "Fit a video as a steady sky plus a changing one.", group="kine: fit")

    @property
    def primary_beam_file(self) -> Path | None:
        is_word = self.primary_beam.strip().casefold() in ("auto", "none")
        return None if is_word else Path(os.path.expanduser(self.primary_beam))  # noqa: PTH111

    def input_paths(self) -> list[Path]:
        return [*super().input_paths(), *filter(None, [self.primary_beam_file])]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.channels is None:
            object.__setattr__(self, "channels", 0 if self._asks_for_planes else 1)

    @property
    def is_cube(self) -> bool:
        return self.channels != 1 or self._asks_for_planes

    @property
    def subtracts_continuum(self) -> bool:
        return self.continuum.strip().casefold() != "none"

    @property
    def _asks_for_planes(self) -> bool:
        return self.first_channel is not None or self.width is not None or self.subtracts_continuum


@dataclass(frozen=True, kw_only=True)
class PlotOptions(WritingOptions, StreamingOptions):
    output: Path | None = option(None, "Prefix of the figures. Default: STEM-plot.", short="-o")
    model: Path | None = option(None, "A FITS model in Jy/pixel, to draw beside the data.")
    image: Path | None = option(
        None, "A FITS image to contour. Default: the one beside the model, or else the model."
    )
    format: str = option(
        "png", "File format; pdf and svg are vector drawings.", choices=("png", "pdf", "svg")
    )
    data_column: str | None = _data_column()
    stokes: str | None = option(
        None,
        "What to plot. Default: I, or the only hand present.",
        group="Data",
        choices=("I", "pseudoI", "RR", "LL", "XX", "YY"),
    )
    average: str = _average("up to 5 minutes, as far as the phases hold", "Data")
    gains: str = option(
        "auto",
        "Self-calibrate against the model: none, phase, or fit for amplitudes too. auto: phase for VLBI.",
        group="Data",
        choices=("auto", "none", "phase", "fit"),
    )


@dataclass(frozen=True, kw_only=True)
class RenderOptions(WritingOptions):
    output: Path | None = option(None, "Prefix of the products. Default: PREFIX-render.", short="-o")
    times: str | None = option(None, "MJDs or ISO dates, separated by commas. Default: the fitted frames.")
    every: str | None = option(None, "Evenly spaced frames, this far apart.", unit=DURATION)
    size: int | None = option(
        None,
        "Width and height in pixels. Default: enough for the fitted field of view.",
        within=(8, LARGEST_SIZE),
    )
    cell: str | None = option(None, "Pixel size. Default: as fitted.", unit=ANGLE)


@dataclass(frozen=True, kw_only=True)
class FlowOptions(WritingOptions):
    output: Path | None = option(None, "Prefix of the products. Default: PREFIX.", short="-o")
    every: str | None = option(
        None, "Time between velocity maps. Default: one map between each two epochs.", unit=DURATION
    )
    redshift: float | None = option(None, "Also give speeds in units of c.", within=(1e-4, 20))
    threshold: float = option(
        1e-3, "Faintest emission to measure, as a fraction of the peak.", within=(1e-8, 1)
    )
    components: int = option(8, "Most Gaussian components in a frame.", within=(1, MOST_COMPONENTS))


@dataclass(frozen=True, kw_only=True)
class ExportOptions(WritingOptions):
    output: Path | None = option(
        None, "The file to write. Default: the model's name with .h5, .mod or -cc.fits.", short="-o"
    )
    format: str = option(
        "auto",
        "The program to write for. auto: by the ending of -o, or else ehtim for a video, difmap for an"
        " image, and aips for a Difmap model.",
        choices=("auto", "ehtim", "difmap", "aips"),
    )


@dataclass(frozen=True, kw_only=True)
class ModelfitOptions(WritingOptions, StreamingOptions):
    output: Path | None = option(None, "Prefix of the files. Default: the first input's name.", short="-o")
    redshift: float | None = option(
        None, "Give brightness temperatures in the source's frame.", within=(1e-4, 20)
    )

    data_column: str | None = _data_column()
    frames: str = option(
        "epoch",
        "One model for each epoch, all data, each scan, or each duration.",
        group="Data",
        choices=("epoch", "all", "scan"),
        unit=DURATION,
    )
    phase_center: str | None = option(
        None, "The centre of the search, written as for kinems image.", group="Data"
    )

    start: str | None = option(
        None,
        "Start from a Difmap model, a FITS image or CC table, or the prefix of a run.",
        group="Model",
    )
    components: int | None = option(
        None, "Most components. Default: 10, or those that --start lists.", group="Model",
        within=(1, MOST_COMPONENTS),
    )  # fmt: skip
    shape: str = option(
        "auto",
        "The components' shape. auto: round Gaussians, or as --start lists them.",
        group="Model",
        choices=("auto", "point", "round", "elliptical"),
    )
    radius: str | None = option(
        None,
        "How far from the centre to look. Default: 32 λ/B for the longest baseline B.",
        group="Model",
        unit=ANGLE,
    )

    gains: str = option(
        "auto",
        "Station gains: none, fit, or closures, which also leaves every amplitude free. auto: fit if needed.",
        group="Calibration",
        choices=("auto", "none", "fit", "closures"),
    )
    gain_error: float | None = option(
        None, "Expected fractional error of a station's amplitude. Default: from the data.",
        group="Calibration", within=(1e-4, 1),
    )  # fmt: skip
    solint: str | None = option(
        None, "Time between gain solutions. Default: the averaging time.", group="Calibration", unit=DURATION
    )


@dataclass(frozen=True, kw_only=True)
class SimulateOptions(WritingOptions):
    output: Path = option(Path("simulated.ms"), "The Measurement Set to write.", short="-o")
    seed: int = _seed()

    sky: str = option("core-jet", f"A FITS model in Jy/pixel, or one of {', '.join(SKIES)}.", group="Sky")
    flux: str | None = option(
        None, "Total flux in Jy. Default: 1, or the FITS model's.", group="Sky", unit=FLUX
    )
    fwhm: str | None = option(
        None, "Size of the sky's knots. Default: 0.4 λ/B for the longest baseline B.", group="Sky", unit=ANGLE
    )
    length: str | None = option(
        None, "Size of the whole source. Default: 24 times --fwhm.", group="Sky", unit=ANGLE
    )
    speed: float = option(11.4, "Apparent speed of the knots, in units of c.", group="Sky", within=(0, 1000))
    redshift: float = option(
        0.593, "Of the source, to turn --speed into a proper motion.", group="Sky", within=(1e-4, 20)
    )
    polarisation: float = option(0.0, "Linearly polarised fraction.", group="Sky", within=(0, 1))
    spectral_index: float = option(
        0.0, "Flux goes as frequency to this power; --flux is at mid-band.", group="Sky", within=(-10, 10)
    )

    array: str = option("vlba", "Station layout.", group="Coverage", choices=ARRAYS)
    frequency: str | None = option(
        None,
        "Frequency of the first channel, or with --bandwidth of mid-band. Default: the array's usual one.",
        group="Coverage",
        unit=FREQUENCY,
    )
    bandwidth: str | None = option(
        None, "Width of the whole band. Default: 0.1% for each channel.", group="Coverage", unit=FREQUENCY
    )
    channels: int = option(1, "Number of channels.", group="Coverage", within=(1, 512))
    declination: float | None = option(
        None, "In degrees. Default: one that suits the array.", group="Coverage", within=(-90, 90)
    )
    duration: str = option("8h", "Length of each epoch.", group="Coverage", unit=DURATION)
    scans: int = option(12, "Scans in each epoch.", group="Coverage", within=(1, 10_000))
    integrations: int = option(
        4, "Ten-second integrations in each scan.", group="Coverage", within=(1, 10_000)
    )
    epochs: int = option(1, "Number of epochs.", group="Coverage", within=(1, 10_000))
    cadence: str = option("80d", "Time between epochs.", group="Coverage", unit=DURATION)
    like: Path | None = option(
        None, "Take coverage, flags and noise from this set or UVFITS file.", group="Copy"
    )
    field: str | None = option(None, "The field of that set.", group="Copy")

    noise: float | None = option(
        None, "Stokes I noise of a sample, in Jy. Default: 0.2% of the flux.", group="Errors", within=(0, 1e9)
    )
    gain_error: float = option(
        0.0, "Fractional scatter of station amplitudes.", group="Errors", within=(0, 1)
    )
    phase_error: float = option(
        0.0, "Scatter of station phases, in degrees.", group="Errors", within=(0, 1000)
    )
    leakage: float = option(
        0.0, "Rms size of the terms by which each hand leaks into the other.", group="Errors", within=(0, 0.5)
    )


@dataclass(frozen=True, kw_only=True)
class TrainOptions(WritingOptions):
    output: Path = option(Path("weights.safetensors"), "The weights file to write.", short="-o")
    network: str | None = option(
        None,
        "What to train. Default: gunet, or the network of --weights.",
        choices=("gunet", "gunet-paper", "unet"),
    )
    weights: Path | None = option(
        None, "Go on from this file, or give shipped for the network that comes with kinems."
    )
    seed: int = _seed()

    strategy: str = option(
        "distribution",
        "Train on ever new coverages, on one other, or on the true one. A transfer ends on the true one.",
        group="Coverage",
        choices=("distribution", "single", "true", "distribution-transfer", "single-transfer"),
    )
    array: str | None = option(
        None, "Default: any, which invents arrays. gauss is the paper's coverage.", group="Coverage",
        choices=("any", "gauss", *ARRAYS),
    )  # fmt: skip
    like: Path | None = option(None, "Take the coverage from this set or UVFITS file.", group="Coverage")
    field: str | None = option(None, "The field of that set.", group="Coverage")
    cell: str | None = option(
        None, "Pixel size for that set. Default: as image would choose.", group="Coverage", unit=ANGLE
    )

    skies: Path | None = option(None, "A folder of FITS images. Default: generated skies.", group="Training")
    recipe: str = option(
        "fast",
        "paper: one pass, Adam, squared error, and an input SNR of 30 dB.",
        group="Training",
        choices=("fast", "paper"),
    )
    size: int = option(64, "Pixels a side; a multiple of 16.", group="Training", within=(32, 1024))
    batch: int = option(4, "Images in a step; a multiple of 4.", group="Training", within=(4, 4096))
    steps: int | None = option(
        None, "Steps to take. Default: 2,000, or as --time allows.", group="Training", within=(1, 10**8)
    )
    time: str | None = option(None, "Train for this long.", group="Training", unit=DURATION)


@dataclass(frozen=True, kw_only=True)
class DemoOptions(WritingOptions):
    output: Path = option(Path("kinems-demo"), "The folder to write in.", short="-o")
