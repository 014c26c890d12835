"""Draws the manual's pictures: `python -m tests.docs.pictures [NAME...]`.

It also prints what each walk-through does, for the figures that the page quotes. `readme` needs WSClean and
KINEMS_TEST_DATA.
"""

import contextlib
import sys
import tempfile

import numpy as np
from astropy.io import fits
from astropy.table import Table
from matplotlib.colors import AsinhNorm, CenteredNorm, Normalize
from matplotlib.figure import Figure
from PIL import Image
from scipy.signal import fftconvolve

import kinems
from tests.benchmarks.learned import MULTISCALE, clean
from tests.docs.pages import DOCS, follow
from tests.real_data import RealData

PER_DEGREE = {"arcmin": 60, "arcsec": 3600, "mas": 3.6e6}


def sheet(rows, columns, size=(3.0, 3.2)):
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns).ravel()


def save(figure, name):
    """With 256 colours, which keeps the file small."""
    path = DOCS / "images" / f"{name}.png"
    figure.savefig(path, dpi=90, bbox_inches="tight")
    Image.open(path).convert("RGB").quantize(256, dither=Image.Dither.NONE).save(path, optimize=True)


def show(panel, path, title, unit, norm, label=None, *, scale=1e3, plane=0, colours="inferno", values=None):
    """One plane of Stokes I times `scale`, or these `values` on the file's grid. `label` adds a bar."""
    data, header = fits.getdata(path, header=True)
    size, cell = header["NAXIS1"], header["CDELT2"] * PER_DEGREE[unit]
    low, high = cell * (np.array([-0.5, size - 0.5]) - size // 2)
    values = scale * (data[0, plane] if values is None else values)
    drawn = panel.imshow(values, colours, norm, origin="lower", extent=(-low, -high, low, high))
    panel.set(title=title, xlabel=f"east ({unit})")
    if label:
        bar = panel.figure.colorbar(drawn, ax=panel, location="bottom", label=label, format="%g", pad=0.03)
        if isinstance(norm, AsinhNorm):
            decades = 10.0 ** np.arange(np.ceil(np.log10(norm.linear_width)), np.log10(norm.vmax))
            bar.set_ticks([0, *decades])
            bar.minorticks_off()


def readme():
    path = RealData(".").ms("alma_hd142527_b9")
    result = kinems.image(path, output="out")
    header = fits.getheader("out-image.fits")
    beam = "-beam-shape {major_arcsec}asec {minor_arcsec}asec {angle_deg}".format(**result.summary["beam"])
    clean(path, header["NAXIS1"], header["CDELT2"] * 3600, f"{MULTISCALE} -weight briggs 0.5 {beam}")
    print(*result.summary["notes"], sep="\n")
    figure, panels = sheet(1, 2, (3.3, 2.9))
    norm = AsinhNorm(60, vmin=-25, vmax=1e3 * result.summary["peak"])
    for panel, (title, prefix) in zip(panels, {"kinems": "out", "WSClean": "peer"}.items(), strict=True):
        show(panel, f"{prefix}-image.fits", title, "arcsec", norm)
        panel.set(xlim=(2.6, -2.6), ylim=(-2.6, 2.6))
        print(title, fits.getdata(f"{prefix}-residual.fits").std())
    figure.colorbar(panel.images[0], ax=panels, label="mJy/beam", ticks=[0, 50, 100, 200, 400], format="%g")
    save(figure, "readme")


def continuum():
    print(follow("walkthroughs/continuum.md").printed)
    figure, panels = sheet(1, 3, (3.0, 3.8))
    norm = AsinhNorm(0.5, vmin=-0.3, vmax=160)
    show(panels[0], "field-dirty.fits", "Dirty image", "arcmin", norm, "mJy/beam")
    show(panels[1], "field-image-pbcor.fits", "Restored image", "arcmin", norm, "mJy/beam")
    index = Normalize(-1.4, 0.6)
    show(panels[2], "field-alpha.fits", "Spectral index", "arcmin", index, "α", scale=1, colours="turbo_r")
    save(figure, "continuum")

    figure, panels = sheet(1, 4, (2.6, 3.5))
    runs = {
        "Noise alone": None,
        "Gain errors": {"gains": "none", "nterms": 4},
        "No spectrum": {"nterms": 1},
        "Stopped early": {"threshold": 0.02},
    }
    for number, (panel, (title, options)) in enumerate(zip(panels, runs.items(), strict=True)):
        prefix = f"bad{number}" if options else "field"
        if options:
            with contextlib.suppress(kinems.FitError):
                kinems.image("field.ms", size=192, cell="4arcsec", output=prefix, no_report=True, **options)
        show(panel, f"{prefix}-residual.fits", title, "arcmin", CenteredNorm(), "mJy/beam", colours="RdBu_r")
    save(figure, "residuals")


def line():
    printed, names = follow("walkthroughs/line.md")
    print(printed)
    figure, panels = sheet(2, 4, (2.6, 3.2))
    for panel, plane in zip(panels, (6, 8, 10, 13), strict=False):
        title = f"{names['velocity'][plane]:g} km/s".replace("-", "−")
        show(panel, "disc-image.fits", title, "arcsec", Normalize(-5, 190), "mJy/beam", plane=plane)
    show(panels[4], "disc-continuum.fits", "Continuum", "arcsec", Normalize(), "mJy/beam")
    show(panels[5], "disc-moment0.fits", "Moment 0", "arcsec", Normalize(), "Jy/beam km/s", scale=1)
    speeds = CenteredNorm(0, 3)
    show(panels[6], "disc-moment1.fits", "Moment 1", "arcsec", speeds, "km/s", scale=1, colours="coolwarm")
    true = fits.getdata("disc-truth.fits")[0].sum(axis=(1, 2))[::-1]
    true -= (true[0] + true[-1]) / 2
    print("True line flux:", 0.499 * true.sum())
    panels[7].plot(0.499 * (np.arange(49) - 24), true, color="grey", label="truth")
    panels[7].plot(names["velocity"], names["spectrum"], "o", markersize=4, label="kinems")
    panels[7].set(title="Spectrum (Jy)", xlabel="velocity (km/s)", xlim=(-6, 6))
    panels[7].legend(loc="lower center", handlelength=1, frameon=False)
    save(figure, "line")


def polarisation():
    print(follow("walkthroughs/polarisation.md").printed)
    figure, panels = sheet(1, 3, (3.0, 3.5))
    image, header = fits.getdata("quasar-image.fits", header=True)
    truth, cell = fits.getdata("quasar-truth.fits")[:3, 0], fits.getval("quasar-truth.fits", "CDELT2")
    north, west = cell * (np.indices((41, 41)) - 20)
    sin, cos = np.sin(np.radians(header["BPA"])), np.cos(np.radians(header["BPA"]))
    along, across = (north * cos - west * sin) / header["BMAJ"], (north * sin + west * cos) / header["BMIN"]
    blurred = fftconvolve(truth, 16.0 ** -(along**2 + across**2)[None], "same")
    norm = AsinhNorm(3, vmin=-0.5, vmax=500)
    show(panels[0], "quasar-truth.fits", "True sky", "mas", norm, "mJy/beam", values=blurred[0])
    show(panels[1], "quasar-image.fits", "Restored image", "mas", norm, "mJy/beam")
    show(panels[2], "quasar-error.fits", "Error", "mas", AsinhNorm(0.1, vmin=0), "mJy/beam")
    angles = (
        np.arctan2(blurred[2], blurred[1]) / 2,
        np.radians(fits.getdata("quasar-polarisation-angle.fits")),
    )
    drawn = (blurred[0], cell, 4), (image[0, 0], header["CDELT2"], 3)
    for panel, angle, (intensity, pixel, step) in zip(panels, angles, drawn, strict=False):
        angle = np.where(intensity > 0.005, np.squeeze(angle), np.nan)[::step, ::step]
        offsets = (pixel * PER_DEGREE["mas"] * (np.arange(len(intensity)) - len(intensity) // 2))[::step]
        ticks = {"pivot": "middle", "headwidth": 0, "headlength": 0, "headaxislength": 0, "width": 0.005}
        panel.quiver(-offsets, offsets, -np.sin(angle), np.cos(angle), color="cyan", scale=28, **ticks)
    for panel in panels:
        panel.set(xlim=(1.8, -4.6), ylim=(-2.2, 3.2))
    save(figure, "polarisation")


def video():
    print(follow("walkthroughs/video.md").printed)
    figure, panels = sheet(1, 4, (2.7, 2.7))
    days = fits.getdata("jet-model.fits", "TIMES")["MJD"]
    for panel, frame in zip(panels, (0, 3, 5), strict=False):
        norm = AsinhNorm(0.1, vmin=0, vmax=100)
        show(panel, "jet-model.fits", f"Day {days[frame] - days[0]:.0f}", "mas", norm, plane=frame)
        panel.set(xlim=(0.8, -4.4), ylim=(-2.2, 2.2))
    tracks = Table.read("jet-tracks.csv")
    for track in tracks[tracks["component"] > 0].group_by("component").groups:
        (drawn,) = panels[3].plot(track["mjd"] - days[0], track["radius_mas"], "o-", markersize=4)
        words = f"{track['beta'][0]:.1f} ± {track['beta_error'][0]:.1f} c"
        panels[3].text(0, track["radius_mas"][0] + 0.3, words, color=drawn.get_color())
    panels[3].set(title="Tracks", xlabel="day", ylabel="distance from the core (mas)", ylim=(0, 4.2))
    save(figure, "video")


if __name__ == "__main__":
    PICTURES = {one.__name__: one for one in (readme, continuum, line, polarisation, video)}
    for name in sys.argv[1:] or PICTURES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            PICTURES[name]()
