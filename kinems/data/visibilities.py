"""Lazy, chunked Stokes visibilities, and the one way to stream over them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr

from kinems.data.block import Block
from kinems.data.chunks import Chunk, Stream, chunks_of
from kinems.runtime.reduction import pairwise_reduce
from kinems.runtime.resources import Resources
from kinems.runtime.spreading import shared_out
from kinems.sky.mosaic import Mosaic
from kinems.sky.source import Source

T = TypeVar("T")

HELD_SHARE = 0.5  # of the memory

DIMENSIONS = {
    "vis": ("stokes", "row", "chan"),
    "weight": ("stokes", "row", "chan"),
    "status": ("row", "chan"),
    "uvw": ("row", "axis"),
    "time": ("row",),
    "stations": ("row", "end"),
    "scan": ("row",),
    "observation": ("row",),
    "frequency": ("chan",),
    "channel_width": ("chan",),
}


def window_dataset(reads: Sequence[Hashable] = (), **arrays: Any) -> xr.Dataset:
    """One spectral window from dask or NumPy arrays named and shaped as the fields of `Block`."""
    return xr.Dataset(
        {name: (dims, arrays[name]) for name, dims in DIMENSIONS.items()}, attrs={"reads": reads}
    )


def mapped(
    window: xr.Dataset,
    change: Callable[[Block], Block],
    frequency: np.ndarray,
    channel_width: np.ndarray,
    planes: int | None = None,
) -> xr.Dataset:
    """The window with `change` applied to its blocks, lazily if it is lazy.

    `change` keeps the rows. It may alter their values, weights, status and uvw, and gives these channels.
    Give `planes` if it changes the number of Stokes parameters.
    """
    arrays = {name: window.variables[name].data for name in DIMENSIONS}
    if isinstance(arrays["vis"], np.ndarray):
        return window_dataset(**vars(change(Block(**arrays)))).assign_attrs(window.attrs)
    by_row = [name for name, dims in DIMENSIONS.items() if "row" in dims]
    channels = {name: array for name, array in arrays.items() if name not in by_row}

    def changed(*parts: np.ndarray) -> Block:
        return change(Block(**dict(zip(by_row, parts, strict=True)), **channels))

    inputs = [item for name in by_row for item in (arrays[name], DIMENSIONS[name])]
    unique = f"mapped-{uuid4().hex}"  # hashing `change` would take long if it holds a model
    blocks = da.blockwise(changed, ("row",), *inputs, concatenate=True, meta=np.empty(0, object), name=unique)
    sizes = dict(window.sizes) | {"chan": len(frequency), "stokes": planes or window.sizes["stokes"]}
    for name in ("vis", "weight", "status", "uvw"):
        dims = DIMENSIONS[name]
        arrays[name] = da.blockwise(
            getattr, dims, blocks, ("row",), name, None,
            new_axes={dim: sizes[dim] for dim in dims if dim != "row"},
            meta=np.empty((0,) * len(dims), arrays[name].dtype),
        )  # fmt: skip
    arrays |= {"frequency": frequency, "channel_width": channel_width}
    return window_dataset(**arrays).assign_attrs(window.attrs)


@dataclass(frozen=True)
class PointingRows:
    """The rows that one pointing of a mosaic recorded with one pair of dishes."""

    fields: frozenset[tuple[int, int]]  # each one's input and number, as in a window's attribute `field`
    baselines: np.ndarray | None = None  # (station, station), if those fields have others too


@dataclass(frozen=True)
class Visibilities:
    """About one phase centre, as xarray datasets that each hold rows of one window, field and input."""

    windows: tuple[xr.Dataset, ...]
    stokes: tuple[str, ...]
    stations: tuple[str, ...]
    positions: np.ndarray  # (station, 3), metres
    source: Source
    resources: Resources = field(default_factory=Resources)
    mosaic: Mosaic | None = None
    pointing_rows: tuple[PointingRows, ...] = ()  # for each of the mosaic's pointings

    @cached_property
    def by_pointing(self) -> list["Visibilities"]:
        """The windows of each of `pointing_rows`, which may be none."""
        by_field = defaultdict(list)
        for window in self.windows:
            by_field[window.attrs["field"]].append(window)
        return [
            replace(self, windows=tuple(one for key in sorted(rows.fields) for one in by_field[key]))
            for rows in self.pointing_rows
        ]

    @cached_property
    def frequency_range(self) -> tuple[float, float]:
        """The lowest and the highest channel's, in Hz."""
        ends = np.array([window.variables["frequency"].values[[0, -1]] for window in self.windows])
        return float(ends.min()), float(ends.max())

    @cached_property
    def chunks(self) -> list[Chunk]:
        return chunks_of(self.windows)

    @cached_property
    def is_lazy(self) -> bool:
        return any(window.chunks for window in self.windows)

    @property
    def nbytes(self) -> int:
        return sum(window.nbytes for window in self.windows)

    def held(self, most: float = np.inf) -> "Visibilities":
        """In memory, so that later passes do not read again, if that takes at most `most` bytes and fits.

        With a cluster they stay lazy: its workers read for themselves.
        """
        resources = self.resources
        if not self.is_lazy or resources.cluster or self.nbytes > min(most, HELD_SHARE * resources.memory):
            return self
        pieces = (piece for chunk in self.chunks for piece in chunk.pieces)
        read = Stream(self.chunks, resources).blocks(lambda block: window_dataset(**vars(block)))
        windows = (
            window.assign_attrs(self.windows[piece.window].attrs | window.attrs)
            for piece, window in zip(pieces, read, strict=True)
        )
        return replace(self, windows=tuple(windows)).without(self.nbytes)

    def using(self, resources: Resources) -> "Visibilities":
        """With a share of the resources, or with those of a cluster's worker."""
        return self if resources is self.resources else replace(self, resources=resources)

    def without(self, memory: float) -> "Visibilities":
        """With `memory` bytes fewer to work in."""
        return replace(self, resources=replace(self.resources, memory=self.resources.memory - memory))

    def blocks(self) -> Iterator[Block]:
        """Every block in turn, read in this process."""
        return (block for chunk in self.chunks for block in chunk.blocks())

    def reduce(self, measure: Callable[[Block], T], combine: Callable[[T, T], T]) -> T:
        """`measure` every block and `combine` the results in a tree, in the blocks' order."""
        return self.reduce_streams(lambda stream: pairwise_reduce(combine, stream.blocks(measure)), combine)

    def reduce_streams(self, measure: Callable[[Stream], T], combine: Callable[[T, T], T]) -> T:
        """`measure` all chunks as one stream or, on a cluster, as several whose results are combined."""
        chunks, cluster = self.chunks, self.resources.cluster
        if cluster is None or not self.is_lazy:
            return measure(Stream(chunks, self.resources))
        streams = [Stream(run, self.resources) for run in shared_out(chunks, cluster.slots)]
        return cluster.reduce(measure, streams, combine)
