"""The error of a fit's total flux, with what its components may have missed.

A small array can lack an extended knot and still fit its data, since the other components and the gains stand
in for it. The covariance of the components that were found says nothing of that.
"""

import numpy as np

from kinems.gaussian_fit.fit import Fit
from kinems.gaussian_fit.model import FLUX, PARAMETERS, PLACE, VARIANCE

# The prior on one more knot
REACH = 4.0  # fringes from the centroid
VARIANCES = (0.2, 0.4, 0.8)  # square fringes, for a FWHM of 1 to 2 fringes
MEAN_SHARE = 0.3  # of the total, in an exponential law
ODDS, ODDS_FOR_POINT = 30.0, 0.1  # that there is one
KNOTS = 60  # are tried, on a spiral


def flux_error(fit: Fit) -> float:
    """In Jy: that of the components, and the rms of what one more knot could add unnoticed.

    A flux f in the knot has the log likelihood p f − c f² / 2 and raises the total by k f, once all else has
    made room for it. The scale that all stations' gains share is left out, since no fit can measure it.
    """
    model, fringe, turns = fit.model, fit.epoch.fringe, np.arange(KNOTS)
    total = model.values[:, FLUX].sum()
    spiral = REACH * fringe * (turns + 0.5) / KNOTS * np.exp(1j * np.pi * (3 - np.sqrt(5)) * turns)
    knots = np.zeros((KNOTS, len(PARAMETERS)))
    knots[:, FLUX], knots[:, VARIANCE] = 1, np.resize(VARIANCES, KNOTS) * fringe**2
    knots[:, PLACE] = np.column_stack([spiral.real, spiral.imag])
    knots[:, PLACE] += model.values[:, FLUX] @ model.values[:, PLACE] / total
    pull, curvature, room = fit.admits(knots)
    is_flux = np.nonzero(model.free)[1] == FLUX

    shares, step = np.linspace(0.005, 6, 600, retstep=True)
    flux = shares[:, None] * MEAN_SHARE * total
    odds = ODDS if len(model) > 1 or model.values[0, VARIANCE] else ODDS_FOR_POINT
    likelihood = np.exp(np.minimum(pull * flux - curvature * flux**2 / 2, 50))
    weight = odds / KNOTS * np.exp(-shares[:, None]) * step * likelihood
    missed = (weight * ((1 - is_flux @ room) * flux) ** 2).sum() / (1 + weight.sum())

    variance = fit.covariance[:, FLUX, :, FLUX].sum()
    if fit.stations:
        scale = (2 * total * fit.stations.steady) ** 2 / fit.stations.shape[1]
        variance = max(variance - fit.inflation * scale, 0)
    return float(np.sqrt(max(variance, 1 / np.sum(fit.epoch.sigma**-2.0)) + missed))
