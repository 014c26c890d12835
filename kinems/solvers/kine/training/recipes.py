"""The two ways to train a field: `fast`, and the published one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from kinems.solvers.kine.model.architecture import Architecture
from kinems.solvers.kine.training.optimisers import Adamax, Soap

BLOCK = 50  # steps in one call of the compiled loop
AT_NOISE = 1.6  # times the thermal χ², in every frame
LEVELLED = 0.65  # χ² at the end of the first cycle, over that half way through it
PROTECTION, KNOT_PROTECTION = 3.0, 1.0  # in units of ln χ²
WINDOW, PATIENCE = 100, 1000  # steps: of the paper's running mean, and for which it must have stopped falling


@dataclass(frozen=True)
class Recipe(ABC):
    steps: int  # at most
    tolerance: float
    start_steps: int

    @abstractmethod
    def architecture(
        self, size: int, polarisation: str, *, core: bool, rapid: bool, static: bool
    ) -> Architecture:
        """`core` if one peak dominates the sky; `rapid` if it varies within an epoch."""

    @abstractmethod
    def start_rates(self) -> np.ndarray:
        """The learning rate of each step towards the start image."""

    @abstractmethod
    def rates(self, step: int) -> np.ndarray:
        """The learning rates of the block that begins at `step`."""

    @abstractmethod
    def finished(self, history: np.ndarray, excess: float) -> bool:
        """From each step's χ² so far, and the worst frame's χ² over what thermal noise would give."""

    def has_levelled(self, history: np.ndarray) -> bool:
        """Whether further steps could only help by finding emission that the model lacks."""
        return False

    @property
    def trial_steps(self) -> int:
        """How many of the first steps leave out the baselines on which the fit is then tested."""
        return 0

    def sets_aside(self, history: np.ndarray) -> bool:
        """Whether to keep a copy of the weights as they are after these steps."""
        return len(history) == self.trial_steps

    def protection(self, step: int) -> float:
        """The cost, in the block that begins at `step`, of letting the start's emission go dark."""
        return 0.0

    def expected_steps(self, step: int) -> int:
        """A guess, after `step` steps, at how many there will be."""
        return self.steps

    def refines(self, step: int) -> bool:
        """Whether to move the sampled points to where the field is now bright."""
        return False


@dataclass(frozen=True)
class Fast(Recipe):
    """Cycles of SOAP, each ending at a rate of zero, until the noise is reached or a cycle gains little."""

    cycle: int  # the steps of the first
    later_cycle: int
    trial_share: float = 0.6  # of the first cycle

    def architecture(
        self, size: int, polarisation: str, *, core: bool, rapid: bool, static: bool
    ) -> Architecture:
        return Architecture(size, 32, 5, polarisation, octaves=4 * rapid, stretched=core, static=static)

    def start_rates(self) -> np.ndarray:
        return 5e-3 * _ramp(np.arange(self.start_steps), self.start_steps)

    def rates(self, step: int) -> np.ndarray:
        begun, length = self._cycle_of(step)
        return (2e-3 if begun else 3e-3) * _ramp(step - begun + np.arange(BLOCK), length)

    def finished(self, history: np.ndarray, excess: float) -> bool:
        if self._cycle_of(len(history))[0] != len(history):
            return False
        ends = history[self.cycle - 1 :: self.later_cycle]
        return excess < AT_NOISE or (len(ends) > 1 and ends[-1] > (1 - self.tolerance) * ends[-2])

    @property
    def trial_steps(self) -> int:
        return int(self.trial_share * min(self.cycle, self.steps)) // BLOCK * BLOCK

    def protection(self, step: int) -> float:
        """The first cycle may put a faint knot out, as the core rules its gradient. Later ones relight it."""
        begun, length = self._cycle_of(step)
        return PROTECTION * (begun > 0) * max(0, 1 - (step - begun) / (0.5 * length))

    def expected_steps(self, step: int) -> int:
        return sum(self._cycle_of(max(step, min(self.cycle, self.steps - 1))))

    def refines(self, step: int) -> bool:
        return step > 0 and step - self._cycle_of(step)[0] in (0, 4 * BLOCK, 8 * BLOCK)

    def _cycle_of(self, step: int) -> tuple[int, int]:
        """Its first step and its length."""
        if step < self.cycle:
            return 0, min(self.cycle, self.steps)
        begun = step - (step - self.cycle) % self.later_cycle
        return begun, min(self.later_cycle, self.steps - begun)


@dataclass(frozen=True)
class FastJet(Fast):
    """For several epochs of a core and its jet. The first cycle does the work, and short ones may follow."""

    def architecture(
        self, size: int, polarisation: str, *, core: bool, rapid: bool, static: bool
    ) -> Architecture:
        return Architecture(size, 32, 5, polarisation, stretched=True, flowing=True)

    def rates(self, step: int) -> np.ndarray:
        begun, length = self._cycle_of(step)
        return (1e-3 if begun else 3e-3) * _ramp(step - begun + np.arange(BLOCK), length, falling=1)

    def has_levelled(self, history: np.ndarray) -> bool:
        half = self.cycle // 2
        return len(history) == self.cycle and history[-1] > LEVELLED * np.median(history[half : half + BLOCK])

    def protection(self, step: int) -> float:
        """Every cycle begins by keeping the start's knots lit."""
        begun, length = self._cycle_of(step)
        return (PROTECTION if begun else KNOT_PROTECTION) * max(0, 1 - (step - begun) / (0.3 * length))


@dataclass(frozen=True)
class Paper(Recipe):
    """Adamax at a fixed rate, until χ² is about 1 and its running mean has stopped falling."""

    def architecture(
        self, size: int, polarisation: str, *, core: bool, rapid: bool, static: bool
    ) -> Architecture:
        depth = 6 if polarisation else 4
        return Architecture(
            size, 256, depth, polarisation, octaves=6 if rapid else 4, static=static, published=True
        )

    def start_rates(self) -> np.ndarray:
        return np.full(self.start_steps, 1e-2)

    def rates(self, step: int) -> np.ndarray:
        return np.full(BLOCK, 1e-3)

    def finished(self, history: np.ndarray, excess: float) -> bool:
        if len(history) < WINDOW + PATIENCE:
            return False
        means = np.convolve(history, np.ones(WINDOW) / WINDOW, "valid")
        before, since = means[:-PATIENCE].min(), means[-PATIENCE:].min()
        return means[-1] < 1.5 and since > (1 - self.tolerance) * before

    def sets_aside(self, history: np.ndarray) -> bool:
        """At a fixed rate χ² flares up every few hundred steps, so the best block gives the result."""
        return history[-1] == history[BLOCK - 1 :: BLOCK].min()


def recipe_for(name: str, steps: int | None, tolerance: float | None, video: bool, jet: bool) -> Recipe:
    """`jet` if the frames are whole epochs of a source with a core, and no static field is wanted."""
    steps = steps and -(-steps // BLOCK) * BLOCK
    if name == "paper":
        most = steps or 20_000
        start_steps = min(3000, -(-most // (2 * BLOCK)) * BLOCK)
        return Paper(most, 0.01 if tolerance is None else tolerance, start_steps)
    tolerance = 0.15 if tolerance is None else tolerance
    if video and jet:
        return FastJet(steps or 4600, tolerance, 300, 1600, 600, trial_share=0.4)
    cycle = 2000 if video else 1000
    return Fast(steps or 4 * cycle, tolerance, 600 if video else 300, cycle, cycle)


def optimiser(architecture: Architecture) -> Adamax | Soap:
    if architecture.published:
        return Adamax()
    return Soap(b1=0.98, refresh=2) if architecture.flowing else Soap()


def _ramp(steps: np.ndarray, length: int, falling: float = 0.7) -> np.ndarray:
    """Up over one block, level, then down to zero over the `falling` share of the steps."""
    return np.minimum(1, (steps + 1) / BLOCK) * np.minimum(1, (1 - steps / length) / falling)
