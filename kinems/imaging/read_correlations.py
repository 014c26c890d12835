"""The correlations behind an observation's Stokes parameters, with the feeds that took them."""

from collections.abc import Callable, Sequence

import numpy as np

from kinems.data.correlations import Correlations
from kinems.data.feeds import Feeds
from kinems.data.visibilities import Visibilities
from kinems.io.reader import uses_either_hand
from kinems.io.recording import Recording
from kinems.io.stations import merge_stations
from kinems.options import ImageOptions

ROWS_CHECKED = 1000


def read_correlations(
    recordings: Sequence[Recording], options: ImageOptions, opened: Callable[..., Visibilities]
) -> Correlations | None:
    """`opened` reads the job's selection. None unless all windows are of one kind of feed."""
    if (visibilities := opened(correlations=True)).stokes[1:] == ():
        return None
    mounts, offsets = ["alt-az"] * len(visibilities.stations), np.zeros(len(visibilities.stations))
    for recording, stations in zip(recordings, merge_stations(recordings)[2], strict=True):
        for antenna in np.flatnonzero(recording.has_data):
            mounts[stations[antenna]] = recording.mounts[antenna]
            offsets[stations[antenna]] = np.nan_to_num(recording.feed_angles[antenna])
    feeds = Feeds(
        visibilities.stokes[2], visibilities.source.centre, visibilities.positions, tuple(mounts), offsets
    )
    rows = visibilities.chunks[0].read("time", "stations", "uvw")[0]
    feeds = feeds.right_handed(*(rows[name][:ROWS_CHECKED] for name in ("time", "stations", "uvw")))
    either_hand = uses_either_hand(recordings, options.stokes)
    return Correlations(
        visibilities, feeds.with_known_mounts(), either_hand, options.hand_weights == "smaller"
    )
