"""Giving a station's two hands one gain, before any method images the data."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinems.calibration.gain_sums import Cells
from kinems.calibration.hand_gains import HandRatios, HandSums, still_turning
from kinems.calibration.jones import Jones, product_of
from kinems.calibration.leakage import cost_of_leakage
from kinems.calibration.self_calibration import GainFit
from kinems.data.block import Block
from kinems.data.correlations import Correlations, by_correlation
from kinems.data.noise import measured_noise
from kinems.data.observation import Observation
from kinems.data.visibilities import Visibilities, mapped
from kinems.errors import InputError
from kinems.imaging.inputs import held_if_small
from kinems.options import ImageOptions

log = logging.getLogger(__name__)

INTERVAL = 300.0  # seconds
# The rms of ln r. Below it, Stokes I is off by under 0.1%, and a polarised sky could mimic it in XX / YY.
MATERIAL = 0.04
UNEXPLAINED = 4.0  # sigmas by which the stations' mean ratio may exceed what their scatter would give
FAINT_V = 0.005  # of Stokes I; an error that all stations share may be as large


def with_equal_hands(observation: Observation, options: ImageOptions) -> tuple[Observation, Jones | None]:
    """Also what was taken out: the ratio of each station's gains, and the feeds' rotation if it was there.

    In a connected array's Stokes I the loop does this, if it finds a need, and so saves a pass over the data.
    """
    census, told = observation.census, options.circular_fraction is not None
    wanted = census.is_vlbi or len(observation.visibilities.stokes) > 1 or told
    allowed = options.method != "dirty" and options.gains != "none" and not options.is_cube
    correlations = observation.correlations() if wanted and allowed else None
    if told and not (correlations and correlations.feeds.is_circular):
        cause = "--circular-fraction would be ignored: it sets the gains of circular feeds' two hands"
        raise InputError(cause, "Leave it out for linear feeds, one hand, a cube, a mosaic or --gains none")
    if correlations is None:
        return observation, None
    correlations = replace(correlations, visibilities=held_if_small(correlations.visibilities))
    cells, feeds = Cells.of(observation, INTERVAL), correlations.feeds
    variance = (measured_noise(observation.visibilities).scale or 1.0) ** 2
    sums, jones = HandSums.of(correlations, cells, variance, circular=feeds.is_circular), None
    if census.is_vlbi and still_turning(
        sums if feeds.is_circular else HandSums.of(correlations, cells, variance, circular=True), cells, feeds
    ):
        log.info("The feeds' rotation is still in the data, and is taken out")
        jones = replace(GainFit.unity(cells).jones, rotation=feeds)
        sums = HandSums.of(_corrected(correlations, jones), cells, variance, circular=feeds.is_circular)
    # Once linear feeds' rotation is out, XX and YY each mix both gains.
    if feeds.is_circular or not jones:
        found = HandRatios.solved(sums, cells, may_drift=feeds.is_circular)
        choice = _Choice(found, observation, options, feeds.hands, sums.has_lone_hands)
        for level, finding in choice.findings():
            log.log(level, finding)
        ratios = choice.needed
        jones = replace(ratios.jones, rotation=feeds if jones else None) if ratios else jones
    if jones is None:
        return replace(observation, correlations=lambda: correlations), None
    return _with_jones_out(observation, correlations, jones), jones


def hands_without_leakage(
    observation: Observation, options: ImageOptions, first: Jones | None, leakage: Jones
) -> tuple[Jones | None, list[str]]:
    """What circular feeds' ratios still need once the `leakage` is known, and notes on that.

    RR takes in d · LR, so a polarised source seems to give each station a ratio of about d · P / I. The
    `first` ratios, which `with_equal_hands` took out of the `observation`, therefore made false Stokes V.
    """
    correlations = observation.correlations()
    if options.gains == "none" or not (correlations and correlations.feeds.is_circular):
        return None, []
    cells, correlations = Cells.of(observation, INTERVAL), _corrected(correlations, leakage)
    put_back = replace(first, gains=1 / first.gains, rotation=None) if first else None
    correlations = _corrected(correlations, put_back) if put_back else correlations
    variance = (measured_noise(observation.visibilities).scale or 1.0) ** 2
    sums = HandSums.of(correlations, cells, variance, circular=True)
    found = HandRatios.solved(sums, cells, may_drift=True)
    choice = _Choice(found, observation, options, "RL", sums.has_lone_hands)
    has_note = choice.mean_v and options.circular_fraction is None and "V" in observation.visibilities.stokes
    notes = [f"The hands are solved again with the leakage out. {choice.mean_v}"] if has_note else []
    return product_of(put_back, choice.needed.jones if choice.needed else None), notes


def check_leakage(observation: Observation, options: ImageOptions, method: str) -> None:
    """Refuse `--leakage fit` where nothing would solve it, and otherwise say what leakage may cost."""
    is_polarised = "Q" in observation.visibilities.stokes
    if is_polarised and method == "kine" and not options.is_cube and options.leakage != "none":
        return
    if options.leakage == "fit":
        cause = "Leakage is solved only by kine, for a still or a video with Stokes Q and U"
        raise InputError(cause, "Give --method kine and --stokes IQU, or leave out --leakage")
    if is_polarised and method != "dirty":
        is_unasked = observation.census.is_vlbi and options.leakage == "auto"
        cost = cost_of_leakage(len(observation.census.stations))
        log.log(logging.WARNING if is_unasked else logging.INFO, f"Leakage is not solved. {cost}")


def _with_jones_out(observation: Observation, correlations: Correlations, jones: Jones) -> Observation:
    """With Stokes parameters formed anew, from its `correlations` less `jones`."""
    stokes = _formed(correlations, jones, observation.visibilities.stokes)
    mended = _corrected(correlations, jones)
    visibilities = held_if_small(replace(observation.visibilities, windows=stokes.windows))
    return replace(
        observation, visibilities=visibilities, densities={}, hands=list, correlations=lambda: mended
    )


@dataclass(frozen=True)
class _Choice:
    """Whether the solved `ratios` are taken out, and what then becomes of the mean of Stokes V."""

    ratios: HandRatios
    observation: Observation
    options: ImageOptions
    hands: str
    has_lone_hands: bool

    @cached_property
    def needed(self) -> HandRatios | None:
        """None if they would change nothing that is imaged."""
        ratios, told = self.ratios, self.options.circular_fraction
        if not ratios.seen.any():
            return None
        if told is not None:
            return ratios.leaving(told)
        exact = self.hands == "RL" and (len(self.observation.visibilities.stokes) > 1 or self.has_lone_hands)
        if abs(ratios.scatter) <= (0 if exact else MATERIAL):
            return None
        if not self._mean_is_doubtful:
            return ratios.about_median()
        return ratios.leaving(ratios.recorded_fraction) if self._v_stands_out else ratios

    @property
    def _v_stands_out(self) -> bool:
        """Whether the stations' mean ratio is too large for the mean of their independent errors."""
        return abs(self.ratios.recorded_fraction) > max(UNEXPLAINED * self._v_error, FAINT_V)

    @property
    def _v_error(self) -> float:
        return self.ratios.scatter.real / self._stations**0.5

    @property
    def _stations(self) -> int:
        return int(self.ratios.seen.any(axis=(0, 1)).sum())

    @property
    def _mean_is_doubtful(self) -> bool:
        return self.hands == "RL" and self.observation.census.is_vlbi and self.ratios.differ

    def findings(self) -> Iterator[tuple[int, str]]:
        """For the log, each with its level."""
        ratios, hands, stokes = self.ratios, self.hands, self.observation.visibilities.stokes
        if not ratios.seen.any():
            return
        scatter, stations = ratios.scatter, self._stations
        if self.needed:
            sizes = (
                f"{hands[0]}/{hands[1]} scatters by {scatter.real:.1%} and {np.degrees(scatter.imag):.1f}°"
            )
            yield logging.INFO, f"Each hand has its own gains: between stations, {sizes}"
        if self.needed and "Q" in stokes and (turn := np.degrees(scatter.imag) / 2 / np.sqrt(stations)) > 2:
            cost = f"all polarisation angles may be off by {turn:.0f}° or more. Only a calibrator can tell"
            yield logging.WARNING, f"The phases between the hands were not calibrated, so {cost}"
        if self.mean_v:
            yield logging.INFO, self.mean_v

    @property
    def mean_v(self) -> str | None:
        """What became of the mean of Stokes V, in words."""
        ratios, told = self.ratios, self.options.circular_fraction
        if not ratios.seen.any():
            return None
        recorded = ratios.recorded_fraction
        if told is not None:
            return f"V/I is taken as {told:.2%} on average; the data as recorded give {recorded:.2%}"
        if self.needed and self._mean_is_doubtful:
            finding = f"Stokes V is taken as zero on average; the data as recorded give V/I = {recorded:.2%}"
            if self._v_stands_out:
                finding = f"Stokes V keeps its recorded mean, V/I = {recorded:.2%} ± {self._v_error:.2%}"
            return f"{finding}. If the source has a known V/I, give it with --circular-fraction"
        if "V" in self.observation.visibilities.stokes and self.hands == "RL" and not ratios.differ:
            return "The stations agree on the ratio of their hands, so Stokes V is as recorded"
        return None


def _corrected(correlations: Correlations, jones: Jones) -> Correlations:
    visibilities = _formed(correlations, jones, correlations.visibilities.stokes)
    were_turning = correlations.were_turning or jones.rotation is not None
    return replace(correlations, visibilities=visibilities, were_turning=were_turning)


def _formed(correlations: Correlations, jones: Jones, parameters: tuple[str, ...]) -> Visibilities:
    recorded, names = correlations.visibilities, correlations.names
    forming = replace(correlations, visibilities=replace(recorded, windows=()))  # light enough to send

    def change(block: Block) -> Block:
        mended = jones.correct_correlations(
            *by_correlation(block), names, block.time, block.frequency, block.stations
        )
        return forming.refilled(block, *mended, parameters)

    windows = tuple(
        mapped(one, change, one.frequency.to_numpy(), one.channel_width.to_numpy(), len(parameters))
        for one in recorded.windows
    )
    return replace(recorded, windows=windows, stokes=parameters)
