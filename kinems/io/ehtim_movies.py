"""The HDF5 layout that eht-imaging's `movie.load_hdf5` reads."""

from io import BytesIO
from pathlib import Path

import h5py
import numpy as np

from kinems.io.fits_models import FitsModel
from kinems.units import DAY, DEGREE


def write_movie(path: Path, video: FitsModel) -> None:
    """eht-imaging centres an image between its edges, so the frames are padded to an odd size."""
    assert video.times is not None
    sky = video.sky()
    centre = sky.grid.centre
    day = int(video.times[0] // DAY)
    header = {
        "mjd": day,
        "psize": sky.grid.cell,
        "source": video.header.get("OBJECT", ""),
        "ra": centre.ra / DEGREE / 15,
        "dec": centre.dec / DEGREE,
        "rf": video.header.get("FREQ", 0.0),
        "polrep": "stokes",
        "pol_prim": "I",
    }
    with h5py.File(memory := BytesIO(), "w") as file:  # HDF5 crashes if the disk fills under it
        file.create_dataset("header", (0,), dtype="S1").attrs.update(
            {name: np.bytes_(str(value)) for name, value in header.items()}
        )
        file["times"] = (video.times - day * DAY) / 3600
        for name in video.stokes if video.stokes[1:] else "I":
            frames = np.pad(sky.images[0, :, "IQUV".index(name)], [(0, 0), (0, 1), (0, 1)])
            file.create_dataset(name, data=frames[:, ::-1], compression="gzip")
    path.write_bytes(memory.getbuffer())
