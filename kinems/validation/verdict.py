"""How well a model predicts the data: those that it was fitted to, and those that were held out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kinems.data.noise import Noise
from kinems.errors import Failure
from kinems.validation.tally import Tally

AT_NOISE = 1.1  # times the thermal noise
PREDICTED = 1.3  # the same for held-out baselines, whose residual also holds a right model's own noise
DOUBT = 3.0  # sigmas by which the measured noise may fall short of the true one
OVERFITTED = 2.0  # held-out over fitted squared residuals; right images stay near 1, and wrong ones pass 3
UNEXPLAINED = 0.3  # the share of the signal's power that a model may leave; wrong ones leave nearly all


class Score(NamedTuple):
    """Of some baselines. Each figure is 1 for thermal noise, if the weights state it truly."""

    chi2: float  # reduced
    typical_chi2: float  # of the median baseline
    image_rms: float  # of the residual over the thermal; errors that add up raise it long before χ²

    def __str__(self) -> str:
        return f"χ² {self.chi2:.4g}, median {self.typical_chi2:.4g}, image {self.image_rms:.3g}"

    @classmethod
    def of(cls, tally: Tally, baselines: np.ndarray, image: np.ndarray) -> "Score":
        """`image` is the flat-weighted sum of the residuals of the `baselines` that are true."""
        baselines = baselines & (tally.samples > 0)
        chi2, values = tally.chi2[baselines], 2 * tally.samples[baselines]
        rms = np.sqrt(np.mean(np.square(image, dtype=float)))
        return cls(
            float(chi2.sum() / values.sum()),
            float(np.median(chi2 / values)),
            float(rms / tally.image_noise(baselines)),
        )


@dataclass(frozen=True)
class Verdict:
    fitted: Score
    held_out: Score  # the same as `fitted`, if no baseline is held out
    noise: Noise  # measured without the model
    scaled: bool = False  # the scores are already against that noise, whatever the residual shows

    @property
    def noise_scale(self) -> float:
        """The true noise of a sample over what its weight states."""
        return 1.0 if self.scaled else self.noise.thermal(np.sqrt(self.held_out.chi2))

    @property
    def thermal(self) -> float:
        """The `image_rms` of a perfect model."""
        return self.noise_scale * self.noise.smoothing

    @property
    def expected(self) -> float:
        """The held-out `image_rms` of a right model, to which the noise that it has fitted adds."""
        return self.thermal**2 / float(
            np.clip(self.fitted.image_rms, self.thermal / OVERFITTED, self.thermal)
        )

    @property
    def at_noise(self) -> bool:
        """Few samples measure the noise only roughly, so its error adds in quadrature to what is allowed."""
        fitted, held_out = 1 + np.hypot([AT_NOISE - 1, PREDICTED - 1], DOUBT * self.noise.error)
        return bool(
            self.fitted.image_rms < fitted * self.thermal
            and self.held_out.image_rms < held_out * self.expected
        )

    @property
    def fitted_errors(self) -> float:
        """What the model took up that it cannot predict, as an `image_rms`.

        It is the held-out image, times the share of its excess χ² that a typical fitted baseline lacks.
        The typical one counts, since a few baselines are hard to predict from even a right model.
        """
        held = self.held_out
        excess = held.chi2 - min(self.noise_scale**2, self.fitted.typical_chi2)
        share = (held.typical_chi2 - self.fitted.typical_chi2) / excess if excess > 0 else 0
        return float(np.sqrt(np.clip(share, 0, 1) * max(held.image_rms**2 - self.expected**2, 0)))

    @property
    def is_overfitted(self) -> bool:
        """Whether those errors outweigh the residual, so that false features would stand above it."""
        return self.fitted_errors > max(self.fitted.image_rms, self.thermal)

    def failure(self, empty: "Verdict", partial: bool = False, limit: float = OVERFITTED) -> Failure | None:
        """Why the model cannot be trusted, if it cannot. `empty` is the verdict on no model at all.

        A `partial` model was stopped by the user, and need not explain everything. `limit` is the highest
        ratio of held-out to fitted χ² that passes.
        """
        held, variance = self.held_out, self.noise_scale**2
        mend = "Calibrate it, or use a larger --size or --mask; --method dirty shows the data as they are"
        if not np.isfinite(held.chi2):
            return Failure("it is not finite", mend)
        if (ratio := held.typical_chi2 / max(self.fitted.typical_chi2, variance)) > limit:
            return Failure(
                f"χ² is {ratio:.3g} times as high on baselines that were held out of the fit", mend
            )
        left, signal = (one.image_rms**2 - self.thermal**2 for one in (held, empty.held_out))
        typical_left, typical_signal = (max(one.typical_chi2 - variance, 0) for one in (held, empty.held_out))
        share = 1 if partial else UNEXPLAINED
        # A few baselines that are hard to predict can rule the image, so the typical one must agree.
        if left > max(share * signal, 3 * self.thermal**2) and typical_left >= share * typical_signal:
            chi2, before = held.chi2 / variance, empty.held_out.chi2 / variance
            return Failure(
                f"it leaves {left / max(signal, left):.0%} of the signal;"
                f" χ² is {chi2:.3g}, and was {before:.3g} with no model",
                mend,
            )
        return None

    def describe(self, empty: "Verdict") -> dict[str, float]:
        """Reduced χ² against the measured noise, for the summary."""
        scores = {"fitted": self.fitted, "held_out": self.held_out, "held_out_with_no_model": empty.held_out}
        return {f"chi2_{name}": score.chi2 / self.noise_scale**2 for name, score in scores.items()}
