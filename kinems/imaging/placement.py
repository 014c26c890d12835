"""Where a FITS model lies in the sky of an observation."""

import logging
from pathlib import Path

from kinems.io.centres import CATALOGUE_DRIFT
from kinems.io.fits_models import FitsModel, reference_point
from kinems.sky.grid import Direction
from kinems.units import ANGLE, DEGREE

log = logging.getLogger(__name__)


def observed_centre(path: Path, model: FitsModel) -> Direction | None:
    """The phase centre of the data from which the model was made."""
    if "OBSRA" in model.header and "OBSDEC" in model.header:
        return Direction(model.header["OBSRA"] * DEGREE, model.header["OBSDEC"] * DEGREE)
    return reference_point(path, model.header)


def tangent_point(path: Path, model: FitsModel, centre: Direction, *, drifts: bool) -> Direction:
    """The model's reference point, for data phased to `centre`; that centre, if the file names none.

    If the centre `drifts`, as VLBI catalogue positions do, the model moves with it.
    """
    reference, observed = reference_point(path, model.header), observed_centre(path, model)
    if reference is None or observed is None:
        return centre
    if not drifts or (drift := observed.separation(centre)) > CATALOGUE_DRIFT:
        return reference
    if drift > 0.01 * model.grid.cell:
        log.warning(f"{path} was made about a centre {ANGLE.format(drift, 3)} away, and is moved to this one")
    return centre.offset(*observed.cosines(reference))
