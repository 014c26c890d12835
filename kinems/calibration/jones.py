"""What each station does to the signal: the one gain type, for fitting, applying, simulating and writing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kinems.calibration.leakage import Leakage, undone
from kinems.data.block import Block, Status
from kinems.data.feeds import Feeds
from kinems.data.stokes import HAND_PAIRS
from kinems.sky.spans import Spans


@dataclass(frozen=True)
class Jones:
    """The terms J of V_pq = J_p · M_pq · J_qᴴ, where M is what a perfect telescope would record.

    J = G·D·P: gains, leakage and the feeds' rotation. Most data have had P taken out, which leaves
    J = G·P⁻¹·D·P. G is diag(g_1, g_2), a gain for each hand, and is constant over an interval and a band.
    A time or frequency outside all of them takes the nearest.

    `correct_correlations` takes out all of J. The methods on Stokes parameters apply only G.
    """

    intervals: Spans  # UTC seconds since MJD 0
    bands: Spans  # from each one's lowest channel to its highest, Hz
    stations: tuple[str, ...]  # in the order that a Block's `stations` index
    gains: np.ndarray  # (interval, band, station, hand); NaN if unsolved. A single hand stands for both
    leakage: Leakage | None = None
    rotation: Feeds | None = None  # if P is still in the data

    def at(self, time: np.ndarray, frequency: np.ndarray, stations: np.ndarray) -> np.ndarray:
        """g_p · conj(g_q), or 0 where either is unsolved. `stations` is (..., 2); the arguments broadcast.

        Where the hands differ, this is the mean over both: the factor on Stokes I when the two parallel
        hands see the same sky.
        """
        slot = self.intervals.index(time) * len(self.bands) + self.bands.index(frequency)
        by_hand = self.gains.reshape(-1, self.gains.shape[-1])
        first, second = (by_hand[slot * len(self.stations) + stations[..., end]] for end in (0, 1))
        factor = (first * second.conj()).mean(axis=-1)
        return np.where(np.isfinite(factor), factor, 0)

    def of(self, block: Block) -> np.ndarray:
        """g_p · conj(g_q) for the block's samples, (row, chan); 0 where either is unsolved."""
        factor, band = self._by_band(block)
        return factor[:, band]

    def corrupt(self, block: Block) -> Block:
        """What the telescope would record of the block's values. Samples without a solution are dropped.

        The weights stay, since they describe the noise of recorded data.
        """
        factor, band = self._by_band(block)
        return _scaled(block, factor, (factor != 0).astype(np.float32), band)

    def correct(self, block: Block) -> Block:
        """V / (g_p · conj(g_q)), with weights times |g_p · g_q|². Samples without a solution are dropped."""
        factor, band = self._by_band(block)
        power = factor.real**2 + factor.imag**2
        inverse = np.divide(1, factor, out=np.zeros_like(factor), where=power > 0)
        return _scaled(block, inverse, power, band)

    def correct_correlations(
        self,
        values: np.ndarray,
        weights: np.ndarray,
        names: Sequence[str],
        time: np.ndarray,
        frequency: np.ndarray,
        stations: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """J_p⁻¹ · V · J_q⁻ᴴ, and its weights. Those are 0 for a value that is missing or has no solution.

        `values` and `weights` are (row, chan, corr), and `names` the correlations, such as RL. `time` is
        (row,), `frequency` (chan,), and `stations` (row, 2). Leakage mixes the correlations, so give a
        flagged value no weight.
        """
        bands, band = np.unique(self.bands.index(frequency), return_inverse=True)
        slots = self.intervals.index(time)[:, None], bands
        first, second = (self.gains[*slots, stations[:, end, None]][..., [0, -1]] for end in (0, 1))
        by_pair = (first[..., :, None] * second[..., None, :].conj()).reshape(len(time), len(bands), 4)
        # Stokes parameters, which some files hold instead, take the mean over the parallel hands.
        by_pair = np.dstack([by_pair, by_pair[..., [0, 3]].mean(axis=-1)])
        pairs = np.array([HAND_PAIRS.get(name, 4) for name in names])
        factor = np.nan_to_num(by_pair[..., pairs]).astype(values.dtype)[:, band]
        values = np.divide(values, factor, out=np.zeros_like(values), where=factor != 0)
        weights = weights * (factor.real**2 + factor.imag**2)
        if not (self.leakage or self.rotation) or pairs.max() == 4:
            return values, weights
        square, present = (np.zeros((*values.shape[:2], 4), kind) for kind in (values.dtype, bool))
        square[..., pairs], present[..., pairs] = values, (weights > 0) & np.isfinite(values)
        ends = (self._mixing(time[:, None], frequency, stations[:, end, None]) for end in (0, 1))
        mended = undone(*(one.reshape(*values.shape[:2], 2, 2) for one in (square, present)), *ends)
        # Without a parallel hand, nothing tells how much leaked.
        known = present[..., pairs] & present[..., [0, 3]].any(axis=-1, keepdims=True)
        return np.where(known, mended.reshape(square.shape)[..., pairs], values), np.where(known, weights, 0)

    def __mul__(self, other: "Jones") -> "Jones":
        """Both sets of terms at once, on intervals and bands as short as either's. Only one may leak."""
        if self.stations != other.stations:
            raise ValueError("Jones terms of different stations cannot be multiplied")
        intervals, bands = _overlaid(self.intervals, other.intervals), _overlaid(self.bands, other.bands)
        first, second = (
            one.gains[np.ix_(one.intervals.index(intervals.start), one.bands.index(bands.start))]
            for one in (self, other)
        )
        mixing = self.leakage or other.leakage, self.rotation or other.rotation
        return Jones(intervals, bands, self.stations, first * second, *mixing)

    def table(self) -> dict[str, np.ndarray]:
        """Columns, with a row for each gain that was solved. `hand` is there only if the hands differ."""
        interval, band, station, hand = solved = np.nonzero(np.isfinite(self.gains))
        return {
            "mjd": self.intervals.mjd[interval],
            "frequency_hz": self.bands.middle[band],
            "station": np.array(self.stations)[station],
            **({"hand": hand} if self.gains.shape[-1] > 1 else {}),
            "amplitude": abs(self.gains[solved]),
            "phase_deg": np.angle(self.gains[solved], deg=True),
        }

    def _mixing(self, time: np.ndarray, frequency: np.ndarray, stations: np.ndarray) -> np.ndarray:
        """G⁻¹·J, (row, chan or 1, 2, 2), for `time` and `stations` that are (row, 1)."""
        turn = self.rotation.rotation(time, stations) if self.rotation else np.eye(2)
        if self.leakage is None:
            return turn
        in_one_band = np.ptp(self.leakage.bands.index(frequency)) == 0
        return turn @ self.leakage.at(time, frequency[:1] if in_one_band else frequency, stations)

    def _by_band(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """g_p · conj(g_q) as (row, band) for the bands that the block touches, and each channel's column."""
        if self.gains.shape[-1] > 1 and len(block.vis) > 1:
            raise ValueError("Gains that differ by hand mix the Stokes parameters, and suit only Stokes I")
        bands, column = np.unique(self.bands.index(block.frequency), return_inverse=True)
        factor = self.at(block.time[:, None], self.bands.middle[bands], block.stations[:, None])
        return factor.astype(np.complex64), column


def by_hand(hands: Sequence[Jones]) -> Jones:
    """From each hand's own terms, which have the same intervals and bands."""
    return replace(hands[0], gains=np.concatenate([one.gains for one in hands], axis=-1))


def product_of(first: Jones | None, second: Jones | None) -> Jones | None:
    """Where None stands for no terms."""
    return first * second if first and second else first or second


def _scaled(block: Block, on_vis: np.ndarray, on_weight: np.ndarray, band: np.ndarray) -> Block:
    """The block times factors (row, band). A sample whose weight this takes to zero counts as flagged."""
    status = block.status
    if not on_weight.all():
        dropped = (on_weight == 0)[:, band] & (status == Status.USED)
        status = np.where(dropped, np.uint8(Status.FLAGGED), status)
    if on_vis.shape[1] > 1:  # a single band broadcasts
        on_vis, on_weight = on_vis[:, band], on_weight[:, band]
    return replace(block, vis=block.vis * on_vis, weight=block.weight * on_weight, status=status)


def _overlaid(first: Spans, second: Spans) -> Spans:
    """Spans that are cut wherever either of the two is."""
    ends = np.unique(np.concatenate([first.start, first.end, second.start, second.end]))
    return Spans.cut(ends, (np.diff(first.index(ends)) > 0) | (np.diff(second.index(ends)) > 0))
