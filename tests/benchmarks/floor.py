"""The least that a dirty image and PSF cost with ducc0 alone: SET SIZE CELL_ARCSEC."""

import sys

import numpy as np
from casacore import tables
from ducc0.wgridder import vis2dirty

path, size, cell = sys.argv[1], int(sys.argv[2]), np.radians(float(sys.argv[3]) / 3600)
with tables.table(path, ack=False) as main, tables.table(f"{path}::SPECTRAL_WINDOW", ack=False) as windows:
    uvw, data, flag, weight = map(main.getcol, ("UVW", "DATA", "FLAG", "WEIGHT_SPECTRUM"))
    frequency = windows.getcell("CHAN_FREQ", 0)
vis = np.ascontiguousarray(data[..., 0])
for _ in range(2):
    vis2dirty(
        uvw=uvw, freq=frequency, vis=vis, npix_x=size, npix_y=size, pixsize_x=cell, pixsize_y=cell,
        epsilon=1e-5, do_wgridding=True, nthreads=0,
    )  # fmt: skip
