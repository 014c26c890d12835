"""Choosing the imaging method."""

from functools import cache

from kinems.data.census import FEW_STATIONS
from kinems.data.observation import Observation
from kinems.errors import InputError
from kinems.imaging.deconvolution import Deconvolution
from kinems.io.weights import read_weights, shipped_weights
from kinems.measurement.snapshots import require_coverage
from kinems.options import ImageOptions
from kinems.options.fields import flag_name
from kinems.solvers.dirty import Dirty
from kinems.solvers.interface import Imager, Job
from kinems.solvers.learned import Learned
from kinems.solvers.learned.networks import NAMES, Network

SPARSE_VLBI = 9
MANY_STATIONS = 32
OPTION_GROUPS = {"kine": ("kine",), "gunet": NAMES}  # and the methods that read them


def choose_imager(observation: Observation, options: ImageOptions, job: Job) -> Imager:
    weights = read_weights(options.weights) if options.weights else None
    trained_for = weights and weights[0]
    method = options.method
    if method == "auto":
        method = job.choices.record("method", *_automatic(observation, options, trained_for))
    for group, readers in OPTION_GROUPS.items():
        if method not in readers and (unused := options.given(group)):
            cause = f"--method {method} would ignore {', '.join(map(flag_name, unused))}"
            raise InputError(cause, "Leave that out")
    if method == "dirty":
        if unused := options.given("Calibration"):
            raise InputError(
                f"--method dirty would ignore {', '.join(map(flag_name, unused))}", "Leave that out"
            )
        return Dirty(options, job)
    require_coverage(observation.census)
    if method == "kine":
        if observation.visibilities.mosaic:
            raise InputError("kine images one pointing", "Use --method gunet, or choose one --field")
        if options.solint and options.gains == "none":
            raise InputError("--gains none would ignore --solint", "Leave one of them out")
        from kinems.solvers.kine import Kine  # its parts of SciPy are slow to import

        return Kine(options, job)
    if options.start is not None and not job.start_has_flux:
        cause = f"--method {method} cannot start from a Gaussian, or from an image whose BUNIT gives no flux"
        raise InputError(cause, "Give --start a FITS model in Jy/pixel")
    stations = len(observation.census.stations)
    if observation.census.is_vlbi and stations < SPARSE_VLBI and not weights:
        cause = (
            f"The shipped {method} would turn the gain errors of {stations} VLBI stations into false emission"
        )
        raise InputError(cause, "Use --method kine, which solves for them")
    if weights and method not in (weights[0], weights[0].removesuffix("-paper")):
        raise InputError(f"{options.weights} holds {weights[0]}, not {method}", "Leave --method out")
    network = Network.restored(*weights) if weights else _shipped_network(method)
    return Deconvolution(Learned(options, job, network))


@cache
def _shipped_network(name: str) -> Network:
    """Read once, for all of a cube's planes and all of a script's calls."""
    return Network.restored(*read_weights(shipped_weights(name)))


def _automatic(observation: Observation, options: ImageOptions, trained_for: str | None) -> tuple[str, str]:
    """The method, and why."""
    stations = len(observation.census.stations)
    if trained_for:
        return trained_for, "the network of --weights"
    for method in OPTION_GROUPS:
        if given := options.given(method):
            return method, f"{flag_name(given[0])} is one of its options"
    if observation.visibilities.mosaic:
        return "gunet", "the data were seen through several primary beams"
    if options.leakage == "fit":
        return "kine", "it solves for leakage"
    if stations <= FEW_STATIONS:
        return "kine", f"{stations} stations make a sparse array"
    if stations <= MANY_STATIONS and observation.census.is_vlbi:
        return "kine", "these are VLBI baselines"
    if stations <= MANY_STATIONS and len(observation.frames) > 1:
        return "kine", "it fits a video as one field"
    return "gunet", f"{stations} stations" + " in a connected array" * (not observation.census.is_vlbi)
