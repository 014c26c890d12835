"""Sharing out `--memory`: images take what they need, and the data stream through the rest."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from kinems.errors import InputError
from kinems.options import ImageOptions, ResourceOptions
from kinems.runtime.process import PROCESS
from kinems.runtime.resources import CHUNK_BYTES, machine_memory
from kinems.units import MEMORY

LIBRARY_BYTES = 0.25e9
LEAST_FOR_DATA = 2 * CHUNK_BYTES
AMPLE_BYTES = 4e9
GRIDDER_BYTES = 50  # for each pixel of a plane
DIRTY_BYTES, RESTORED_BYTES = 32, 72  # for each value of a cube: its products, and copies while they are made
DIRTY_DISK, RESTORED_DISK = 24, 110  # for each value of a cube on disk: its working files, and its products
MODEL_BYTES = 8  # for each value of a model, and one copy
DRAW_BYTES = 8  # for each value of each drawn sky, and one copy
ROOM_TO_GROW = 4  # times a fit's needs, for one that runs beside others and may want more spectral terms
MOST_VALUES = 2**30  # in a video
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # of glibc's mallopt
_LIBC = ctypes.CDLL(None)
_GLIBC = hasattr(_LIBC, "malloc_trim")


def memory_for_data(
    options: ResourceOptions, taken: float = 0.0, purpose: str = "Reading the data", less: str = ""
) -> float:
    """The bytes left once `taken` are spent on `purpose`. Too few are refused; `less` names a mend."""
    wanted, machine = options.quantity("memory"), machine_memory()
    limit, needed = min(wanted or machine, machine), LIBRARY_BYTES + taken + LEAST_FOR_DATA
    if needed > limit:
        owner, mend = (
            ("--memory allows", "Raise --memory") if limit < machine else ("there is", "Find more memory")
        )
        cause = f"{purpose} needs about {MEMORY.format(needed, 2)}, and {owner} {MEMORY.format(limit, 2)}"
        raise InputError(cause, mend + f", or use {less}" * bool(less))
    return limit - LIBRARY_BYTES - taken


def image_memory(options: ImageOptions, shape: tuple[int, int], planes: int, working: float = 0.0) -> float:
    """The bytes that `planes` images of this `shape` need, with the `working` bytes of their imager."""
    rows, columns = shape
    values = planes * rows * columns
    if values > MOST_VALUES:
        cause = f"The cube would have {values:,} pixels, past the limit of {MOST_VALUES:,}"
        raise InputError(cause, "Use a smaller --size, longer --frames, or fewer --channels or --stokes")
    value_bytes = DIRTY_BYTES if options.method == "dirty" else RESTORED_BYTES + DRAW_BYTES * options.draws
    # The imager has finished, and has left only its model, before the products are made.
    needed = GRIDDER_BYTES * rows * columns + max(value_bytes * values, working + MODEL_BYTES * values)
    memory_for_data(
        options,
        needed,
        f"Imaging {f'{planes:,} planes of ' * (planes > 1)}{columns} × {rows} pixels",
        "fewer --draws, " * bool(options.draws)
        + "a smaller --size, longer --frames, or fewer --channels or --stokes",
    )
    return needed


def cube_disk(options: ImageOptions, values: int) -> int:
    """The bytes of disk that a cube of this many values needs if it is not kept in memory."""
    return values * (DIRTY_DISK if options.method == "dirty" else RESTORED_DISK + DRAW_BYTES * options.draws)


def _may_tune() -> bool:
    """glibc's settings can be neither read nor put back, so a caller's process keeps its own."""
    return _GLIBC and PROCESS.is_ours


def share_one_heap() -> None:
    """Lets threads that start from now on reuse what the others free."""
    if _may_tune():
        _LIBC.mallopt(M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    """To the system. glibc otherwise keeps whatever lies between arrays that are still in use."""
    if _GLIBC:
        _LIBC.malloc_trim(0)


@contextmanager
def keeping_freed_memory(spare: float, taken: float) -> Iterator[None]:
    """Faulting large arrays in anew can take a third of the time. Keeping them can double the memory.

    So they are kept only if the `spare` bytes are many beside those `taken`.
    """
    if not _may_tune() or spare < 4 * taken + AMPLE_BYTES:
        yield
        return
    _LIBC.mallopt(M_MMAP_MAX, 0)
    _LIBC.mallopt(M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        _LIBC.mallopt(M_MMAP_MAX, 2**16)
        _LIBC.mallopt(M_TRIM_THRESHOLD, 2**26)
        return_freed_memory()
