"""What papers tabulate of each component, with errors from the fit's covariance."""

import numpy as np

from kinems.gaussian_fit.fit import Fit
from kinems.gaussian_fit.model import EAST, FLUX, INDEX, NORTH, PLACE, PLUS, SHAPE, VARIANCE
from kinems.runtime.checkpoints import Arrays
from kinems.units import DAY, DEGREE, FWHM_PER_SIGMA, MAS, SPEED_OF_LIGHT

BOLTZMANN = 1.380649e-23  # J/K
JANSKY = 1e-26  # W/m²/Hz
RESOLVED = 3.0  # sigmas by which a size must differ from zero
LIMIT = 2.0  # sigmas


def from_core(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Each one's offset east and north of the first, in radians, and its covariance (component, 2, 2)."""
    places, covariance = fit.model.values[:, PLACE], fit.covariance[:, PLACE][..., PLACE]
    with_core = covariance[:, :, :1].sum(axis=2)
    own = np.einsum("iaib->iab", covariance)
    return places - places[:1], own + own[:1] - with_core - with_core.swapaxes(1, 2)


def polar(vectors: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, ...]:
    """The length of each vector east and north, its error, its position angle in degrees, and that one's."""
    length, angle = np.hypot(*vectors.T), np.arctan2(*vectors.T)
    along, across = (
        np.column_stack([np.sin(angle), np.cos(angle)]),
        np.column_stack([np.cos(angle), -np.sin(angle)]),
    )
    radial, sideways = (_spread(direction, covariance) for direction in (along, across))
    turn = np.minimum(sideways / (length + 1e-300), np.pi)
    return length, radial, angle / DEGREE % 360, turn / DEGREE


def component_table(fit: Fit, redshift: float | None = None) -> Arrays:
    """A row for each component. What a component lacks, such as a limit if it is resolved, is NaN."""
    values, errors, count = fit.model.values.T, fit.errors.T, len(fit.model)
    radius, radius_error, angle, angle_error = polar(*from_core(fit))
    columns = {
        "component": np.arange(count),
        "mjd": np.full(count, fit.epoch.time / DAY),
        "frequency_hz": np.full(count, fit.epoch.middle_frequency),
        **with_error("flux_jy", values[FLUX], errors[FLUX]),
        **with_error("east_mas", values[EAST] / MAS, errors[EAST] / MAS),
        **with_error("north_mas", values[NORTH] / MAS, errors[NORTH] / MAS),
        **with_error("radius_mas", radius / MAS, radius_error / MAS),
        **with_error("position_angle_deg", *np.where(radius > 0, [angle, angle_error], np.nan)),
        **_sizes(fit, 1 + (redshift or 0.0)),
        **with_error("alpha", *np.where(fit.model.free[:, INDEX], [values[INDEX], errors[INDEX]], np.nan)),
    }
    return columns | {"chi2": np.full(count, fit.reduced_chi2)}


def with_error(name: str, value: np.ndarray, error: np.ndarray) -> Arrays:
    return {name: value, f"{name}_error": error}


def _sizes(fit: Fit, to_rest_frame: float) -> Arrays:
    """The major axis, the shape and the brightness temperature at the peak.

    T = λ² S / (2k Ω), with Ω = 2π s √(1 − e²) in the terms of `model.py`.
    """
    values, covariance = fit.model.values, np.einsum("iaib->iab", fit.covariance)
    flux, variance = values[:, FLUX], values[:, VARIANCE]
    elongation, elongation_error, twice_angle, twice_error = polar(
        values[:, SHAPE][:, ::-1], covariance[:, SHAPE, SHAPE][:, ::-1, ::-1]
    )
    elongation, is_sized = elongation.clip(max=1), fit.model.free[:, VARIANCE]
    direction = np.column_stack([np.cos(twice_angle * DEGREE), np.sin(twice_angle * DEGREE)])

    def axis(sign: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The variance along the major or the minor axis, its error, and its slope by each parameter."""
        slope = np.zeros(values.shape)
        slope[:, VARIANCE], slope[:, SHAPE] = 1 + sign * elongation, sign * variance[:, None] * direction
        return variance * (1 + sign * elongation), _spread(slope, covariance), slope

    (major, major_error, major_slope), (minor, minor_error, minor_slope) = axis(1), axis(-1)
    # The FWHM is a square root, so its error is half of the longer way to the ends of the 2σ interval.
    lowest, fwhm, highest = FWHM_PER_SIGMA * np.sqrt(
        (major + np.outer([-LIMIT, 0, LIMIT], major_error)).clip(0)
    )
    is_resolved, has_area = major > RESOLVED * major_error, minor > RESOLVED * minor_error
    kelvins = (
        to_rest_frame * JANSKY * (SPEED_OF_LIGHT / fit.epoch.middle_frequency) ** 2 / (4 * np.pi * BOLTZMANN)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        temperature = kelvins * flux / np.sqrt(major * minor)
        slope = -(major_slope / major[:, None] + minor_slope / minor[:, None]) / 2
        slope[:, FLUX] = 1 / flux
        largest = np.sqrt((major + LIMIT * major_error) * (minor + LIMIT * minor_error))
        least = kelvins * (flux - fit.errors[:, FLUX]).clip(0) / largest
        temperatures = np.where(
            has_area, [temperature, abs(temperature) * _spread(slope, covariance)], np.nan
        )
    extremes = (elongation + np.outer([-1, 0, 1], elongation_error)).clip(0, 1)
    rounder, ratio, thinner = np.sqrt((1 - extremes) / (1 + extremes))
    is_shaped = fit.model.free[:, PLUS] | (elongation > 0)
    return {
        **with_error("fwhm_mas", fwhm / MAS, np.maximum(fwhm - lowest, highest - fwhm) / LIMIT / MAS),
        "fwhm_limit_mas": np.where(is_sized & ~is_resolved, highest / MAS, np.nan),
        **with_error("axial_ratio", ratio, np.maximum(rounder - ratio, ratio - thinner)),
        **with_error("major_angle_deg", twice_angle / 2, np.where(is_shaped, twice_error / 2, 0)),
        **with_error("tb_k", *temperatures),
        "tb_limit_k": np.where(is_sized & ~has_area, least, np.nan),
    }


def _spread(slopes: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The error of each row's quantity that has these slopes."""
    return np.sqrt(np.einsum("ia,iab,ib->i", slopes, covariance, slopes).clip(min=0))
