"""Bringing windows in different spectral frames to one, so that a line falls in the same planes of a cube."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kinems.errors import InputError
from kinems.io.recording import Recording, Window
from kinems.io.sky_frames import phase_centre
from kinems.measurement.doppler import FRAMES, Doppler, observatory

log = logging.getLogger(__name__)


def in_one_frame(recordings: Sequence[Recording], windows: list[list[Window]]) -> list[list[Window]]:
    """Each recording's windows in the first of their frames that is not an observatory's own."""
    frames = list(dict.fromkeys(window.spectral_frame for group in windows for window in group))
    if len(frames) == 1:
        return windows
    if not set(frames) <= set(FRAMES):
        cause = f"The windows are in the spectral frames {' and '.join(frames)}, which cannot share a cube"
        raise InputError(cause, "Image them separately, or regrid them with CASA's mstransform")
    frame = next(frame for frame in frames if frame != "TOPOCENT")
    log.info(f"The windows are in the spectral frames {' and '.join(frames)}; all are converted to {frame}")
    return [
        [
            window if window.spectral_frame == frame else _converted(window, recording, frame)
            for window in group
        ]
        for recording, group in zip(recordings, windows, strict=True)
    ]


def _converted(window: Window, recording: Recording, frame: str) -> Window:
    """With the Doppler factor of the window's mean time. Baselines keep their lengths in wavelengths."""
    site = observatory(recording.station_positions[recording.has_data], recording.is_vlbi)
    doppler = Doppler(window.spectral_frame, frame, phase_centre(window.field)[0], site)
    (factor,) = doppler(np.array([window.time.mean().compute()]))
    scaled = {"frequency": window.frequency * factor, "channel_width": window.channel_width * factor}
    return replace(window, **scaled, uvw=window.uvw / factor, spectral_frame=frame)
