"""Bringing windows to one spectral frame, so that a line falls in the same planes of a cube."""

import logging
from collections.abc import Sequence

import numpy as np
import xarray as xr

from kinems.data.tuning import Tuning
from kinems.errors import InputError
from kinems.io.recording import Recording, Window
from kinems.io.sky_frames import phase_centre
from kinems.measurement.doppler import FRAMES, Doppler, observatory
from kinems.options import OUTFRAMES

log = logging.getLogger(__name__)

DRIFT_STEP = 300.0  # seconds; over which the observatory's velocity is linear to 3 cm/s


def cube_frame(outframe: str, windows: Sequence[Window]) -> str:
    """The frame that `--outframe` asks for; the windows' own if they cannot be converted."""
    frames = list(dict.fromkeys(window.spectral_frame for window in windows))
    if outframe == "auto" and not any(window.states_frame for window in windows):
        log.warning(
            "The data name no spectral frame, so the cube keeps their frequencies."
            " If these are topocentric, --outframe lsrk converts them"
        )
        return frames[0]
    if set(frames) <= set(FRAMES):
        return OUTFRAMES[outframe] or next((frame for frame in frames if frame != "TOPOCENT"), frames[0])
    if frames[1:]:
        cause = f"The windows are in the spectral frames {' and '.join(frames)}, which cannot share a cube"
        raise InputError(cause, "Image them separately, or regrid them with CASA's mstransform")
    if outframe not in ("auto", "data"):
        cause = f"The data are in the spectral frame {frames[0]}, which cannot be converted to {outframe}"
        raise InputError(cause, "Leave --outframe out")
    return frames[0]


def doppler_factors(window: Window, recording: Recording, frame: str) -> tuple[np.ndarray, np.ndarray]:
    """Times that span the window's rows, and at each the frequency in `frame` over the recorded one."""
    if window.spectral_frame == frame:
        return np.zeros(1), np.ones(1)
    stamps = np.unique(np.nan_to_num(window.time.compute(), posinf=0, neginf=0))
    steps = np.unique(np.floor((stamps - stamps[0]) / DRIFT_STEP))
    times = stamps[0] + DRIFT_STEP * np.union1d(steps, steps + 1)
    site = observatory(recording.station_positions[recording.has_data], recording.is_vlbi)
    return times, Doppler(window.spectral_frame, frame, phase_centre(window.field)[0], site)(times)


def in_frame(dataset: xr.Dataset, window: Window, recording: Recording, frame: str) -> xr.Dataset:
    """The window's lazy `dataset` with its `Tuning`. Baselines keep their lengths in wavelengths."""
    times, factors = doppler_factors(window, recording, frame)
    first, frequency = factors[0], window.frequency * factors[0]
    numbers = np.arange(len(frequency)) if window.channels is None else window.channels
    step = window.channel_width[0] * first
    if len(numbers) > 1:
        step = (frequency[-1] - frequency[0]) / (numbers[-1] - numbers[0])
    tuning = Tuning(times, factors / first, float(frequency[0] - step * numbers[0]), float(step))
    scales = {"frequency": first, "channel_width": first, "uvw": 1 / first}
    scaled = {name: (dataset[name].dims, dataset[name].data * scale) for name, scale in scales.items()}
    return dataset.assign(scaled).assign_attrs(tuning=tuning)
