"""The tables and keywords of UVFITS mean what AIPS Memo 117 says."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from astropy.coordinates import FK4, FK5, SkyCoord
from astropy.io import fits
from astropy.time import Time
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kinems
from kinems import InputError
from kinems.io.reader import open_recording, read
from kinems.options.choices import Choices
from tests.references import C
from tests.sets import at_point, dirty
from tests.uvfits_files import (
    ANTENNAS,
    DAY_ZERO,
    DAYS,
    FIRST,
    FREQUENCY,
    OFFSETS,
    STEP,
    UVW,
    make_uvfits,
    setup_table,
    source_table,
    table,
    windows,
)  # fmt: skip

ROWS = np.arange(len(DAYS))
ONE_SOURCE = {"SOURCE": np.ones(len(DAYS))}
REST = 1.4001e9


def source(path="obs.uvfits", **options):
    return read([open_recording(Path(path))], Choices(), **options).source


@pytest.mark.parametrize(
    ("cdelt", "widths", "sidebands", "steps"),
    [
        (1, (1, 1), (-1, -1), (1, 1)),  # AIPS, which has turned a lower sideband round
        (1, (1, -1), (1, -1), (1, -1)),
        (-1, (-1, 1), (1, 1), (-1, 1)),
        (-1, (1, 1), (-1, 1), (-1, 1)),  # a writer that drops the sign
    ],
)
def test_channels_run_as_their_widths_say(cdelt, widths, sidebands, steps):
    expected = FIRST + np.array(OFFSETS)[:, None] + STEP * np.outer(steps, range(3))
    setups = setup_table({"CH WIDTH": STEP * np.array(widths), "SIDEBAND": sidebands})
    make_uvfits(setups, CDELT4=cdelt * STEP)
    np.testing.assert_array_equal([window.frequency for window in windows()], expected)


def test_each_source_has_its_own_frequency_offsets():
    sources = source_table({"FREQOFF": [0.0, 0.0], "RAEPO": 10.0}, {"FREQOFF": [2e8, 3e8]})
    seen = FREQUENCY + np.array([[2e8], [3e8]])
    make_uvfits(sources, frequency=seen, parameters={"SOURCE": 1 + ROWS % 2})
    np.testing.assert_array_equal([window.frequency for window in windows()], [*FREQUENCY, *seen])
    result = dirty("obs.uvfits", field="SRC2", spw="1:1.7505~1.753GHz")
    assert at_point(result) == pytest.approx([1], abs=1e-4)
    assert result.summary["data"]["samples_used"] == 20 * 2


@pytest.mark.parametrize(
    ("epoch", "telescope", "frame"),
    [
        (1950.0, "WSRT", FK4(obstime=Time(DAY_ZERO + 1.25, format="mjd"))),
        (1950.0, "VLA", FK4(obstime="B1979.9")),
        (2010.0, "VLA", FK5(equinox="J2010")),
    ],
)
def test_a_sources_epoch_overrides_the_headers(epoch, telescope, frame):
    make_uvfits(source_table({"EPOCH": epoch}), parameters=ONE_SOURCE, TELESCOP=telescope)
    expected = SkyCoord(1.0, 0.5, unit="rad", frame=frame).transform_to(FK5(), merge_attributes=False)
    centre = source().centre
    assert (centre.ra, centre.dec) == pytest.approx((expected.ra.rad, expected.dec.rad), abs=1e-9)


@pytest.mark.parametrize(
    ("cards", "frame"),
    [
        ({}, "TOPOCENT"),
        ({"VELREF": 258}, "BARYCENT"),
        ({"VELREF": 257, "SPECSYS": "TOPOCENT", "ALTRVAL": 1e4}, "TOPOCENT"),
        ({"SPECSYS": "LSRK", "ALTRVAL": 1e4}, "LSRK"),
        ({"SPECSYS": "BARY"}, "BARYCENT"),
        ({"SPECSYS": "LSRD"}, "LSRD"),
        ({"VELREF": 257, "ALTRVAL": 9e6}, "LSRK"),  # not a velocity of these channels
    ],
)
def test_the_header_names_the_spectral_frame_and_rest_frequency(cards, frame):
    found = source(make_uvfits(RESTFREQ=REST, **cards))
    assert (found.spectral_frame, found.rest_frequency) == (frame, REST)
    np.testing.assert_array_equal(windows()[0].frequency, FREQUENCY[0])


@pytest.mark.parametrize("place", ["header", "table"])
@pytest.mark.parametrize("definition", ["RADIO", "OPTICAL"])
def test_a_channels_stated_velocity_sets_the_frequencies(place, definition):
    rest = 1.42e9
    wanted = FREQUENCY[0, 1] * (1 + 3e4 / C)  # the observatory recedes at 30 km/s
    velocity = C * (1 - wanted / rest if definition == "RADIO" else rest / wanted - 1)
    if place == "header":
        make_uvfits(RESTFREQ=rest, ALTRVAL=velocity, ALTRPIX=2, VELREF=1 + 256 * (definition == "RADIO"))
    else:
        line = {"RESTFREQ": [rest, 0], "LSRVEL": [velocity, 0]}
        make_uvfits(source_table(line, VELTYP="LSR", VELDEF=definition), parameters=ONE_SOURCE, ALTRPIX=2)
    first = windows()[0]
    assert (first.spectral_frame, first.rest_frequency) == ("LSRK", rest)
    assert first.frequency[1] == pytest.approx(wanted, abs=1)
    np.testing.assert_allclose(first.uvw.compute() * first.frequency[1], UVW * FREQUENCY[0, 1], rtol=1e-6)


def test_a_real_cube_has_its_published_velocities(real):
    (window,) = windows(real.files("uvfits/DMTau.CO21.uvfits")[0])
    velocity = C / 1e3 * (1 - window.frequency / window.rest_frequency)
    assert velocity[[0, -1]] == pytest.approx([3.83, 8.23], abs=0.01)


def pair(most):
    return st.tuples(st.integers(0, most), st.integers(0, most))


ENTRIES = st.fixed_dictionaries({
    "SOURCE": st.integers(0, 2), "SUBARRAY": st.integers(0, 2), "FREQ ID": st.integers(-1, 2),
    "ANTS": pair(5), "IFS": pair(2), "CHANS": pair(3), "PFLAGS": st.tuples(*[st.booleans()] * 4),
    "TIME RANGE": st.sampled_from([(0.0, 0.0), (0.0, 999.0), (DAYS[10], DAYS[20]), (DAYS[30], DAYS[30])]),
})  # fmt: skip


def flag_table(entries, version=1):
    return table("FG", entries, version, formats={"TIME RANGE": "2E"})


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(ENTRIES, min_size=4, max_size=12))
def test_every_column_of_the_flag_table_is_applied(entries):
    labels = {"SOURCE": 1 + ROWS % 2, "FREQ ID": 1 + ROWS // 2 % 2, "SUBARRAY": 1 + ROWS // 4 % 2}
    parameters = {name.replace("FREQ ID", "FREQSEL"): values for name, values in labels.items()}
    make_uvfits(flag_table(entries), setup_table({}, {}), source_table({}, {}), parameters=parameters)

    def covers(entry, row, band, channel, hand):
        (start, end), named = entry["TIME RANGE"], [number for number in entry["ANTS"] if number]
        ranges = (entry["IFS"], band), (entry["CHANS"], channel)
        return (
            all(entry[name] <= 0 or entry[name] == labels[name][row] for name in labels)
            and (not end or start <= DAYS[row] <= end)
            and set(named) <= set(ANTENNAS[:, row])
            and len(set(named)) == len(named)
            and all(first <= place + 1 <= (last or 99) for (first, last), place in ranges)
            and entry["PFLAGS"][hand]
        )

    for window in windows():
        cells = product(window.row.compute(scheduler="sync"), [window.id % 2], range(3), range(4))
        expected = [any(covers(entry, *cell) for entry in entries) for cell in cells]
        assert window.flag.compute(scheduler="sync").ravel().tolist() == expected


def test_only_the_last_flag_table_counts_and_its_bits_name_the_hands():
    def flags(antenna, bits, version):
        return flag_table([{"ANTS": (antenna, 0), "PFLAGS": np.array(bits, bool)}], version)

    make_uvfits(flags(3, (0, 1, 0, 0), 2), flags(1, (1, 1, 1, 1), 1), hands=("LL",))
    np.testing.assert_array_equal(windows()[0].flag.compute()[:, 0, 0], (ANTENNAS == 3).any(axis=0))


def test_integers_are_scaled():
    with fits.open(make_uvfits()) as hdus:
        header, stored = hdus[0].header, np.asarray(hdus[0].data)
        rest = Path("obs.uvfits").read_bytes()[hdus.fileinfo(1)["hdrLoc"] :]
        values = stored.view(">f4").reshape(len(stored), -1).astype(float)
    scales = np.r_[[1e-15] * 3, 1, 1e-8, [1e-6] * (values.shape[1] - 5)]
    values[:, 5:] -= 0.25
    header.update({f"PSCAL{n + 1}": scales[n] for n in range(5)}, BITPIX=32, BSCALE=1e-6, BZERO=0.25)
    body = np.rint(values / scales).astype(">i4").tobytes()
    Path("whole.uvfits").write_bytes(header.tostring().encode() + body + bytes(-len(body) % 2880) + rest)
    np.testing.assert_allclose(windows("whole.uvfits")[1].data, windows()[1].data, atol=2e-6)


@pytest.mark.parametrize(
    ("cards", "words"),
    [
        ({"CTYPE2": ""}, "no COMPLEX axis"),
        ({"CRVAL4": 0.0}, "no reference frequency"),
        ({"CRVAL3": 9}, "codes"),
    ],
)
def test_a_header_that_cannot_be_read_is_refused_for_its_fault(cards, words):
    with pytest.raises(InputError, match=words):
        windows(make_uvfits(**cards))


@pytest.mark.parametrize(
    ("extension", "words"),
    [("UV_DATA", "FITS-IDI.*importfitsidi"), ("AIPS UV", "FITAB.*importuvfits"), ("BEAMS", "FITS image")],
)
def test_other_fits_files_are_refused_by_name(extension, words):
    fits.HDUList([fits.PrimaryHDU(), fits.BinTableHDU(name=extension)]).writeto("other.fits")
    with pytest.raises(InputError, match=words):
        kinems.info("other.fits")


@pytest.mark.parametrize(
    ("tables", "named"),
    [([("CL", 1)], None), ([("CL", 1), ("CL", 2)], "(CL)"), ([("SN", 1), ("BP", 1)], "(BP, SN)")],
)
def test_solutions_that_aips_has_not_applied_are_named(tables, named, caplog):
    open_recording(Path(make_uvfits(*(table(name, [{"TIME": 1.25}], version) for name, version in tables))))
    assert [named in message for message in caplog.messages] == [True] * bool(named)
