"""The observed source."""

from dataclasses import dataclass

from kinems.sky.grid import Direction


@dataclass(frozen=True)
class Source:
    """What was observed, as a FITS header needs it."""

    name: str
    centre: Direction
    telescope: str = ""
    spectral_frame: str = "TOPOCENT"
    observed: tuple[float, float] | None = None  # RA and Dec of the file's own centre, if `centre` is another
    rest_frequency: float | None = None  # Hz, of the line that was observed, if the file records one
    is_astrometric: bool = False  # VLBI data have shown that their coordinates hold, whatever their centre

    @property
    def observed_centre(self) -> Direction:
        return Direction(*self.observed, self.centre.frame) if self.observed else self.centre
