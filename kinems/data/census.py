"""What one pass over the visibilities tells: how much is usable, and where it lies."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinems.data.block import Block, Status
from kinems.data.visibilities import Visibilities
from kinems.errors import InputError
from kinems.runtime.reduction import pairwise_reduce
from kinems.sky.spectrum import Passband
from kinems.units import SPEED_OF_LIGHT

VLBI_BASELINE = 500e3  # metres
FEW_STATIONS = 4  # so few make a sparse array, whatever their baselines
SNAPSHOT_SECONDS = 900.0  # in which the Earth turns under 4°
LAST_TIME = 1e11  # seconds since MJD 0; the year 5027


@dataclass(frozen=True)
class Census:
    """Counts cover all samples; the rest describes the usable ones."""

    rows: int
    used_rows: int
    samples: np.ndarray  # count for each Status
    stokes_samples: np.ndarray  # usable count for each Stokes parameter
    stamps: np.ndarray  # (n, 4), distinct rows of time, observation, scan, and 1 if usable; by time
    stations: np.ndarray  # indices of those with data
    channels: np.ndarray  # (n, 2), distinct rows of frequency and width in Hz; by frequency
    channel_weights: np.ndarray  # (n,), each one's sum of the first Stokes parameter's weights
    uv_min: float  # wavelengths
    uv_max: float
    w_max: float
    longest_baseline: float  # metres

    @classmethod
    def of(cls, visibilities: Visibilities) -> "Census":
        return visibilities.reduce(cls.of_block, cls.merged)

    @classmethod
    def of_blocks(cls, blocks: Iterable[Block]) -> "Census | None":
        counts = list(map(cls.of_block, blocks))
        return pairwise_reduce(cls.merged, counts) if counts else None

    @classmethod
    def of_block(cls, block: Block) -> "Census":
        usable = block.status == Status.USED
        live = usable.any(axis=1)
        per_metre = block.frequency / SPEED_OF_LIGHT
        lowest = per_metre[usable.argmax(axis=1)[live]]
        highest = per_metre[::-1][usable[:, ::-1].argmax(axis=1)[live]]
        uvw = block.uvw[live]
        projected = np.hypot(uvw[:, 0], uvw[:, 1])
        stamps = np.column_stack([block.time, block.observation, block.scan, live])
        changed = np.r_[True, (stamps[1:] != stamps[:-1]).any(axis=1)]
        return cls(
            rows=len(live),
            used_rows=int(live.sum()),
            samples=np.array([np.count_nonzero(block.status == status.value) for status in Status]),
            stokes_samples=np.array([np.count_nonzero(plane > 0) for plane in block.weight]),
            stamps=np.unique(stamps[changed], axis=0),
            stations=np.unique(block.stations[live]),
            channels=np.column_stack([block.frequency, block.channel_width])[usable.any(axis=0)],
            channel_weights=block.weight[0].sum(axis=0, dtype=float)[usable.any(axis=0)],
            uv_min=float((projected * lowest).min(initial=np.inf)),
            uv_max=float((projected * highest).max(initial=0)),
            w_max=float((abs(uvw[:, 2]) * highest).max(initial=0)),
            longest_baseline=float(np.linalg.norm(uvw, axis=1).max(initial=0)),
        )

    def merged(self, other: "Census") -> "Census":
        channels, place = np.unique(
            np.concatenate([self.channels, other.channels]), axis=0, return_inverse=True
        )
        weights = np.concatenate([self.channel_weights, other.channel_weights])
        return Census(
            rows=self.rows + other.rows,
            used_rows=self.used_rows + other.used_rows,
            samples=self.samples + other.samples,
            stokes_samples=self.stokes_samples + other.stokes_samples,
            stamps=np.unique(np.concatenate([self.stamps, other.stamps]), axis=0),
            stations=np.union1d(self.stations, other.stations),
            channels=channels,
            channel_weights=np.bincount(place, weights, len(channels)),
            uv_min=min(self.uv_min, other.uv_min),
            uv_max=max(self.uv_max, other.uv_max),
            w_max=max(self.w_max, other.w_max),
            longest_baseline=max(self.longest_baseline, other.longest_baseline),
        )

    @property
    def is_vlbi(self) -> bool:
        return self.longest_baseline > VLBI_BASELINE

    @property
    def is_snapshot(self) -> bool:
        return bool(np.ptp(self.stamps[self.stamps[:, 3] > 0, 0]) < SNAPSHOT_SECONDS)

    @property
    def band(self) -> tuple[float, float]:
        """The middle and the width of the frequencies used, in Hz."""
        frequency, width = self.channels.T
        low, high = (frequency - width / 2).min(), (frequency + width / 2).max()
        return float((low + high) / 2), float(high - low)

    @cached_property
    def passband(self) -> Passband:
        return Passband(self.channels[:, 0], self.channel_weights / self.channel_weights.sum())

    @property
    def dropped(self) -> dict[str, int]:
        """The number of samples lost to each cause that occurred."""
        lost = (status for status in Status if status and self.samples[status])
        return {status.name.lower().replace("_", " "): int(self.samples[status]) for status in lost}

    def require_data(self, stokes: tuple[str, ...]) -> None:
        if not self.used_rows:
            causes = ", ".join(f"{cause}: {count:,}" for cause, count in self.dropped.items())
            mend = "Check the flags and weights, or choose another --field or --data-column"
            if self.samples[Status.ONE_HAND_FLAGGED]:
                mend = "Use --stokes pseudoI to keep the samples that have one good hand"
            raise InputError(f"No usable data: every sample is dropped ({causes})", mend)
        if not ((self.stamps[:, 0] >= 0) & (self.stamps[:, 0] < LAST_TIME)).all():
            raise InputError("Some times are not seconds since MJD 0", "Correct the TIME column")
        if self.uv_max == 0:
            raise InputError("Every UVW is zero", "Recompute the UVW column, for example with CASA's fixvis")
        if empty := [name for name, count in zip(stokes, self.stokes_samples, strict=True) if not count]:
            cause = f"No usable data for Stokes {' and '.join(empty)}: the hands are flagged or empty"
            raise InputError(cause, "Use --stokes I")
