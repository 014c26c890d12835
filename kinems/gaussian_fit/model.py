"""The components' parameters, and their visibilities.

    V = S · (ν/ν₀)^α · exp(−2π² s (u² + v² + e₁ (v² − u²) + 2 e₂ uv)) · exp(2πi (ul + vm + w(n − 1)))

s is the mean of the variances along the two axes, and (e₁, e₂) is the elongation at twice the major axis's
angle. Unlike a FWHM, s has a finite error even for a point, which gives the limit on its size.
"""

from dataclasses import dataclass, replace

import numpy as np

from kinems.gaussian_fit.epoch import Epoch
from kinems.sky.gaussians import Gaussians
from kinems.units import FWHM_PER_SIGMA

PARAMETERS = FLUX, EAST, NORTH, VARIANCE, PLUS, CROSS, INDEX = range(7)
PLACE, SHAPE = slice(EAST, NORTH + 1), slice(PLUS, CROSS + 1)
IN_DIFMAP = [0, 1, 1, 2, 3, 3, 4]  # the column of `Gaussians.varied` for each parameter


@dataclass(frozen=True)
class Model:
    values: np.ndarray  # (component, parameter), in Jy and radians
    free: np.ndarray  # (component, parameter)

    @classmethod
    def empty(cls) -> "Model":
        return cls(np.zeros((0, len(PARAMETERS))), np.zeros((0, len(PARAMETERS)), bool))

    @classmethod
    def of(cls, sky: Gaussians, free: np.ndarray) -> "Model":
        """`free` is for each parameter, or for each of each component."""
        total = sky.major**2 + sky.minor**2
        elongation = (sky.major**2 - sky.minor**2) / np.where(total > 0, total, 1) * np.exp(2j * sky.angle)
        variance = total / 2 / FWHM_PER_SIGMA**2
        columns = sky.flux, sky.east, sky.north, variance, elongation.real, elongation.imag, sky.index
        return cls(np.column_stack(columns), np.broadcast_to(free, (len(sky), len(PARAMETERS))))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: np.ndarray | list[int]) -> "Model":
        return Model(self.values[chosen], self.free[chosen])

    def __add__(self, other: "Model") -> "Model":
        return Model(np.vstack([self.values, other.values]), np.vstack([self.free, other.free]))

    @property
    def fwhm(self) -> np.ndarray:
        return FWHM_PER_SIGMA * np.sqrt(self.values[:, VARIANCE])

    def sky(self, frequency: float) -> Gaussians:
        flux, east, north, _, plus, cross, index = self.values.T
        elongation = np.hypot(plus, cross).clip(max=1)
        major, minor = self.fwhm * np.sqrt([1 + elongation, 1 - elongation])
        varied = self.free[:, [FLUX, EAST, VARIANCE, PLUS, INDEX]]
        return Gaussians(
            flux, east, north, major, minor, np.arctan2(cross, plus) / 2, index, frequency, None, varied
        )

    def core(self, fringe: float) -> int:
        """The component that is brightest at a resolution of half the finest `fringe`."""
        return int((self.values[:, FLUX] / (self.fwhm**2 + (fringe / 2) ** 2)).argmax())

    def moved(self, offset: np.ndarray) -> "Model":
        """By radians east and north, for all components or for each."""
        values = self.values.copy()
        values[:, PLACE] += offset
        return replace(self, values=values)

    def patterns(self, epoch: Epoch) -> np.ndarray:
        """Each component's visibilities for a flux of 1 Jy, (component, sample)."""
        _, east, north, variance, plus, cross, index = self.values.T
        squared = (east**2 + north**2).clip(max=1)
        turns = np.column_stack([east, north, -squared / (1 + np.sqrt(1 - squared))]) @ epoch.uvw.T
        taper = -2 * np.pi**2 * variance
        exponent = np.column_stack([taper, taper * plus, taper * cross, index]) @ epoch.factors
        # Single precision is several times faster, and is ample once the whole turns are gone.
        phase = (turns - np.rint(turns)).astype(np.float32) * np.float32(2 * np.pi)
        amplitude = np.exp(exponent.astype(np.float32).clip(min=-40))
        patterns = np.empty(phase.shape, complex)
        patterns.real, patterns.imag = amplitude * np.cos(phase), amplitude * np.sin(phase)
        return patterns

    def slopes(self, epoch: Epoch, patterns: np.ndarray) -> np.ndarray:
        """dV by each free parameter, (parameter, sample), given the `patterns` times any factor."""
        radial, along_plus, along_cross, log_frequency = epoch.factors
        u, v, w = epoch.uvw.T
        slopes = np.empty((self.free.sum(), len(epoch)), complex)
        for row, component, parameter in zip(slopes, *np.nonzero(self.free), strict=True):
            flux, east, north, variance, plus, cross, _ = self.values[component]
            if parameter == FLUX:
                factor = 1.0
            elif parameter in (EAST, NORTH):
                factor = 2j * np.pi * flux * (u - w * east if parameter == EAST else v - w * north)
            elif parameter == VARIANCE:
                factor = -2 * np.pi**2 * flux * (radial + plus * along_plus + cross * along_cross)
            elif parameter == INDEX:
                factor = flux * log_frequency
            else:
                factor = -2 * np.pi**2 * flux * variance * (along_plus if parameter == PLUS else along_cross)
            np.multiply(patterns[component], factor, out=row)
        return slopes

    def stepped(self, step: np.ndarray) -> "Model":
        """With a step added to the free parameters, as far as each component stays a Gaussian of its sign."""
        values = self.values.copy()
        values[self.free] += step
        old = self.values[:, FLUX]
        values[:, FLUX] = np.where(values[:, FLUX] * old < 0.1 * old**2, 0.1 * old, values[:, FLUX])
        values[:, VARIANCE] = values[:, VARIANCE].clip(min=0)
        values[:, SHAPE] /= np.hypot(*values[:, SHAPE].T).clip(min=1)[:, None]
        values[:, INDEX] = values[:, INDEX].clip(-10, 10)
        return replace(self, values=values)
