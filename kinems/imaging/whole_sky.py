"""Putting into the model's file all that was fitted, so that a prediction from it explains the data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from kinems.imaging.continuum import Continuum
from kinems.imaging.planes import Planes
from kinems.imaging.solving import Solved
from kinems.sky.cube import Axes, SkyCube
from kinems.sky.model import Basis, Part, SkyModel
from kinems.sky.plane_store import release


def with_parts(
    model: SkyCube, planes: Sequence[Solved | None], division: Planes | None, continuum: Continuum | None
) -> SkyCube:
    """The `model` of these `planes`, with the rest of their sky and the frequencies that it covers."""

    def parts() -> Iterator[Part]:
        every = chain(
            _continuum_parts(continuum) if continuum else (),
            _outside(planes),
            _rotation(planes),
            _spectra(planes, model.axes) if division else (),
        )
        return (part for part in every if part.sky.images.any())

    return replace(model, parts=parts, borders=division.borders if division else ())


def _outside(planes: Sequence[Solved | None]) -> Iterator[Part]:
    """A cube has one frame, and a video one frequency plane."""
    for number, plane in enumerate(planes):
        for sky in plane.reconstruction.outside if plane else ():
            for frame in range(sky.images.shape[1]):
                yield Part("outside", _still(sky, frame), number + frame)
            yield from (replace(part, kind="outside", plane=number) for part in sky.parts)


def _rotation(planes: Sequence[Solved | None]) -> Iterator[Part]:
    """Of a still's Q and U, or of a wide plane's."""
    for number, plane in enumerate(planes):
        for part in plane.gridded.model.parts if plane and plane.gridded.model else ():
            yield replace(part, plane=number)
            release(part.sky.images)


def _continuum_parts(continuum: Continuum) -> Iterator[Part]:
    done = continuum.solved.reconstruction
    if done.model:
        grid = replace(done.model.grid, offset=tuple(done.shifts[0].tolist()))
        yield Part("continuum", _still(replace(done.model, grid=grid), 0))
        yield from (Part("outside", _still(sky, 0)) for sky in done.outside)


def _spectra(planes: Sequence[Solved | None], axes: Axes) -> Iterator[Part]:
    """How each wide plane of a cube departs from its own middle, which is what the primary image holds."""
    for number, (plane, frequency) in enumerate(zip(planes, axes.frequencies, strict=True)):
        if plane and (sky := plane.gridded.model) and sky.terms > 1:
            images = np.concatenate([sky.images[:1] - sky.at(frequency), sky.images[1:]])
            yield Part("spectrum", _still(replace(sky, images=images), 0), number)
            release(sky.images)


def _still(sky: SkyModel, frame: int) -> SkyModel:
    basis = Basis(reference_frequency=sky.basis.reference_frequency)
    return SkyModel(sky.grid, sky.images[:, frame : frame + 1], basis)
