import numpy as np
import pytest
from astropy.io import fits
from PIL import Image

import kinems
from tests.sets import ARCSEC, EAST, NORTH, PIXEL, START, STOKES, dirty, make_set

pytestmark = pytest.mark.peers
LAYOUTS = {
    "still": {"stokes": "IQUV"},
    "cube": {"channels": 3, "outframe": "topo", "stokes": "IQUV"},
    "video": {"frames": "scan", "stokes": "IQU"},
    "uneven": {"frames": "1500s"},
}
# casaviewer listens on every interface, so it gets a network that has only loopback.
ISOLATED = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec xvfb-run -a "$@"', "sh")


@pytest.fixture
def products():
    make_set()
    return {name: dirty(output=name, **options) for name, options in LAYOUTS.items()}


def test_casa_reads_coordinates_beams_and_units(peers, products):
    script = """
        import casatools
        image, result = casatools.image(), {}
        for name in names:
            image.open(f"{name}-dirty.fits")
            coordinates, last = image.coordsys(), int(image.shape()[2]) - 1
            result[name] = {
                "world": image.toworld([x, y, last, 0])["numeric"], "axes": coordinates.names(),
                "frames": coordinates.referencecode(), "stokes": coordinates.stokes(),
                "unit": image.brightnessunit(), "beam": image.restoringbeam(last, 0),
                "pixel": image.getchunk()[x, y, last], "mjd": coordinates.epoch()["m0"]["value"],
            }
            image.done()
    """
    found = peers.python(script, names=list(LAYOUTS), x=PIXEL[1], y=PIXEL[0])
    third = {"still": 1.41e9, "cube": 1.42e9, "video": 3000, "uneven": 2}
    for name, seen in found.items():
        (ra, dec), stokes = seen["world"][:2], LAYOUTS[name].get("stokes", "I")
        east = np.cos(dec) * np.sin(ra - 1.0)
        north = np.sin(dec) * np.cos(0.5) - np.cos(dec) * np.sin(0.5) * np.cos(ra - 1.0)
        assert np.array([east, north]) / (60 * ARCSEC) == pytest.approx([EAST, NORTH], abs=1e-6)
        assert seen["world"][2] == pytest.approx(third[name])
        assert (seen["unit"], seen["stokes"], seen["frames"][0]) == ("Jy/beam", list(stokes), "J2000")
        assert seen["pixel"] == pytest.approx([STOKES["IQUV".index(one)] for one in stokes], abs=1e-3)
        assert seen["mjd"] == pytest.approx(START / 86400, abs=0.02)
        summary = products[name].summary
        beam = summary["planes"][-1]["beam"] if name == "cube" else summary["beam"]
        read = [seen["beam"][key]["value"] for key in ("major", "minor", "positionangle")]
        assert read == pytest.approx(list(beam.values()), rel=1e-5)
    assert "TOPO" in found["cube"]["frames"]


def test_casaviewer_draws_a_cube_and_a_video(peers, products):
    script = """
        import sys
        from casaviewer import imview
        from casaviewer.private import viewertool
        viewertool.app_path = sys.prefix + "/squashfs-root/AppRun"
        for name in ("cube", "video"):
            for plane in (0, 2):
                raster = {"file": f"{name}-dirty.fits"}
                imview(raster=raster, zoom={"channel": plane}, out=f"{name}{plane}.png")
    """
    peers.python(script, under=ISOLATED)
    for name in ("cube", "video"):
        first, last = (
            np.array(Image.open(f"{name}{plane}.png").convert("RGB").resize((400, 400))) for plane in (0, 2)
        )
        assert len(np.unique(first.reshape(-1, 3), axis=0)) > 50
        assert (first != last).any(axis=2).mean() > 0.05


def test_eht_imaging_loads_images_and_exported_movies(peers, products):
    model = fits.open("video-dirty.fits")
    model[0].data[:] = 0
    model[0].data[:, :, *PIXEL] = np.outer(STOKES[:3], np.arange(1, 7))
    model[0].header["BUNIT"] = "Jy/pixel"
    model.writeto("model.fits")
    kinems.export("model.fits")
    script = """
        import ehtim, numpy as np
        still, movie = ehtim.image.load_fits("still-dirty.fits"), ehtim.movie.load_hdf5("model.h5")
        frame = movie.get_frame(3)
        frame.pulse = ehtim.observing.pulses.deltaPulse2D
        peak = still.ivec.argmax()
        result = {
            "still": (still.ra, still.dec, still.rf, still.mjd, still.psize),
            "movie": (movie.ra, movie.dec, movie.rf, movie.mjd, movie.psize),
            "ratios": [plane[peak] / still.ivec[peak] for plane in (still.qvec, still.uvec, still.vvec)],
            "times": movie.times, "vis": frame.sample_uv(np.array([[130.0, -70.0]]), ttype="direct")[:3],
        }
    """
    found = peers.python(script)
    for name in ("still", "movie"):
        assert found[name] == pytest.approx((12 / np.pi, np.degrees(0.5), 1.41e9, 59000, 60 * ARCSEC))
    assert found["ratios"] == pytest.approx(STOKES[1:], abs=1e-3)
    assert found["times"] == pytest.approx(np.arange(6) / 6, abs=1e-6)
    fringe = np.exp(2j * np.pi * (130 * EAST - 70 * NORTH) * 60 * ARCSEC)
    assert np.ravel(found["vis"]) == pytest.approx(4 * fringe * np.array(STOKES[:3]), abs=1e-5)


def test_eht_imaging_reads_an_iv_product_as_i_and_v(peers):
    dirty(make_set(), stokes="IV")
    script = """
        import ehtim
        image = ehtim.image.load_fits("out-dirty.fits")
        result = image.vvec[image.ivec.argmax()] / image.ivec.max()
    """
    assert peers.python(script) == pytest.approx(STOKES[3], abs=1e-3)


def test_casa_opens_a_cube_across_a_gap(peers):
    dirty(make_set(windows=([1.40e9, 1.41e9], [1.60e9, 1.61e9])), channels=0)
    script = """
        import casatools
        image = casatools.image()
        image.open("out-dirty.fits")
        result = image.toworld([32, 32, 3, 0])["numeric"], image.restoringbeam()
    """
    world, beam = peers.python(script)
    assert world[:3] == pytest.approx([1.0, 0.5, 3]) and not beam
