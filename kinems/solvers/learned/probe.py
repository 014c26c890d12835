"""Trying one of the paper's networks on a point source, since on sparse coverage they keep its sidelobes.

Later passes then fit the data around those false sources, so the residual does not show them.
"""

import logging

import numpy as np
from scipy import ndimage

from kinems.errors import InputError
from kinems.measurement.convolution import PsfConvolution
from kinems.measurement.weighting import FLAT
from kinems.solvers.learned.networks import TRAINED_CYCLES, Network
from kinems.solvers.learned.problem import Estimate, Problem

log = logging.getLogger(__name__)

MOST_FALSE = 0.02  # of the point


def require_clean_point(network: Network, problem: Problem, insist: bool) -> None:
    """If the user would `insist`, false sources get only a warning."""
    if (share := _false_sources(network, problem)) <= MOST_FALSE:
        return
    cause = (
        f"On this coverage, {network.name} turns a point's sidelobes into false sources of {share:.1%} of it"
    )
    if not insist:
        raise InputError(cause, "Use --method gunet; to study the network itself, set --passes")
    log.warning(cause)


def _false_sources(network: Network, problem: Problem) -> float:
    """The brightest that is made of a noiseless 1 Jy point, in Jy/beam."""
    mask = np.asarray(problem.mask)
    place = np.unravel_index(ndimage.distance_transform_cdt(np.pad(mask, 1))[1:-1, 1:-1].argmax(), mask.shape)
    point = np.zeros_like(mask)
    point[place] = 1
    dirty = PsfConvolution(np.asarray(problem.psf.spectrum)).normal(point)
    estimate = Estimate.of(0 * point, dirty)
    for _ in range(TRAINED_CYCLES):
        estimate = network.improve(estimate, problem)
    lobes = ndimage.label(dirty[FLAT] > 0.5)[0]
    lobe = lobes == lobes[place]
    variance = lobe.sum() / (2 * np.pi * np.log(2))  # of the round beam of that area, in square pixels
    restored = 2 * np.pi * variance * ndimage.gaussian_filter(np.asarray(estimate.model), np.sqrt(variance))
    far = ~ndimage.binary_dilation(lobe, iterations=int(3 * np.sqrt(variance)) + 1)
    return float(abs(restored[far]).max(initial=0))
