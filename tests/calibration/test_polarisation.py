"""Each hand's gains and leakage, on VLBA data of polarised points that are worked out without kinems."""

import csv
from pathlib import Path

import numpy as np
import pytest

import kinems
from kinems.calibration.jones import Jones, product_of
from kinems.calibration.leakage import Leakage
from kinems.calibration.leakage_fit import LeakageFit, Seen
from kinems.errors import InputError
from kinems.imaging.hands import hands_without_leakage, with_equal_hands
from kinems.imaging.inputs import observe, open_inputs
from kinems.options import ImageOptions
from kinems.options.choices import Choices
from kinems.sky.spans import Spans
from tests.references import UAS, C
from tests.sets import CIRCULAR, CODES, LINEAR, column, correlate, edit

PLACES = np.array([[0, 0], [600, 400]]) * UAS
SKY = np.array([[1.0, 0.02, -0.03, 0], [0.3, -0.03, 0.04, 0]])  # each point's I, Q, U and V
NOISE = 0.002


def record(names=CIRCULAR, ratio=0.0, leakage=0.0, turning=False, nasmyth=(), sky=SKY, duration="8h"):
    """Writes obs.ms. Gives the terms (station, hand), and each point's fringe (row, point)."""
    kinems.simulate(
        output="obs.ms", sky="point", scans=14, integrations=2, polarisation=0.1, duration=duration
    )
    rng = np.random.default_rng(3)
    time, uvw, *ends = (column("obs.ms", name) for name in ("TIME", "UVW", "ANTENNA1", "ANTENNA2"))
    (ra, dec), (x, y, z) = column("obs.ms/FIELD", "PHASE_DIR")[0, 0], column("obs.ms/ANTENNA", "POSITION").T
    hour = np.radians(280.46062 + 360.98564737 * (time[:, None] / 86400 - 51544.5)) + np.arctan2(y, x) - ra
    latitude = np.arctan2(z, 0.9933 * np.hypot(x, y))
    angle = np.arctan2(np.sin(hour), np.tan(latitude) * np.cos(dec) - np.sin(dec) * np.cos(hour))
    elevation = np.arcsin(np.sin(latitude) * np.sin(dec) + np.cos(latitude) * np.cos(dec) * np.cos(hour))
    angle[:, list(nasmyth)] += elevation[:, list(nasmyth)]
    cos, sin, turn = np.cos(angle), np.sin(angle), np.exp(1j * angle)
    rotation = [[1 / turn, 0 * cos], [0 * cos, turn]] if names == CIRCULAR else [[cos, sin], [-sin, cos]]
    rotation = np.moveaxis(rotation, (0, 1), (2, 3))
    terms, logs = rng.normal(size=(2, 10, 2, 2)) @ [1, 1j]
    logs = ratio * (logs[:, 0] - 1j * np.median(logs[:, 0].imag) - (names == LINEAR) * logs[:, 0].real.mean())
    jones = (np.eye(2) + leakage * terms[..., None] * (1 - np.eye(2))) @ rotation
    jones = np.exp(logs[:, None, None] * [[0.5], [-0.5]]) * (jones if turning else rotation.conj().mT @ jones)
    fringes = np.exp(
        2j * np.pi * uvw[:, :2] @ PLACES.T * column("obs.ms/SPECTRAL_WINDOW", "CHAN_FREQ")[0] / C
    )
    first, second = (jones[np.arange(len(time)), end] for end in ends)
    data = first @ (fringes @ correlate(names, *sky.T).T).reshape(-1, 2, 2) @ second.conj().mT
    with edit("obs.ms") as table:
        table.putcol("DATA", data.reshape(-1, 1, 4) + rng.normal(0, NOISE, (len(time), 1, 4, 2)) @ [1, 1j])
        table.putcol("WEIGHT", np.full((len(time), 4), NOISE**-2))
    with edit("obs.ms", "POLARIZATION") as table:
        table.putcell("CORR_TYPE", 0, np.array([CODES[name] for name in names]))
    return leakage * terms, fringes


def equalised(**options):
    options = ImageOptions(**options)
    return with_equal_hands(observe(open_inputs("obs.ms"), options, Choices()), options)


def values(visibilities):
    return np.concatenate([block.vis[..., 0].T for block in visibilities.blocks()])


def rms(difference):
    return np.sqrt(np.mean(abs(difference) ** 2))


@pytest.mark.parametrize("turning", [False, True])
def test_unequal_hands_leave_no_trace_in_any_stokes_parameter(turning, caplog):
    fringes = record(ratio=0.3, turning=turning)[1]
    with caplog.at_level("INFO", "kinems"):
        observation, _ = equalised(stokes="IQUV")
    assert rms(values(observation.visibilities) - fringes @ SKY) < 1.5 * NOISE
    assert "Stokes V is taken as zero" in caplog.text


@pytest.mark.parametrize(("ratio", "told"), [(0.0, None), (0.1, 0.05)])
def test_stokes_v_stays_in_calibrated_data_or_if_it_is_given(ratio, told):
    sky = SKY + 0.05 * SKY[:, :1] * [0, 0, 0, 1]
    fringes = record(ratio=ratio, sky=sky)[1]
    found = values(equalised(stokes="IV", circular_fraction=told)[0].visibilities)
    assert rms(found[:, 1] - fringes @ sky[:, 3]) < 1.5 * NOISE


def test_stokes_v_that_the_stations_errors_cannot_explain_is_kept():
    sky = SKY + 0.05 * SKY[:, :1] * [0, 0, 0, 1]
    fringes = record(ratio=0.01, sky=sky)[1]
    found = values(equalised(stokes="IV")[0].visibilities)
    fractions = (found[:, 1] / (fringes @ sky[:, 0])).real
    assert fractions.mean() == pytest.approx(0.05, abs=2 * 0.01 / np.sqrt(10))
    assert fractions.std() < 1.5 * NOISE


def test_a_station_with_one_hand_is_used():
    fringes = record(ratio=0.1)[1]
    with edit("obs.ms") as table:
        flags, lone = table.getcol("FLAG"), table.getcol("ANTENNA1") == 0
        flags[lone, :, :2] = True
        table.putcol("FLAG", flags)
    observation = equalised()[0]
    gain = values(observation.visibilities)[lone, 0] / (fringes @ SKY[:, 0])[lone]
    assert observation.census.dropped == {}
    assert rms(gain / gain.mean() - 1) < 0.01  # one gain for that station, whichever other it is joined to


def solved(fringes, **options):
    observation = equalised(stokes="IQU", **options)[0]
    correlations = observation.correlations()
    (block,) = correlations.visibilities.blocks()
    vis, weight = (
        one[1:, :, 0].T.astype(kind) for one, kind in ((block.vis, complex), (block.weight, float))
    )
    seen = Seen(
        vis, weight, block.time, block.stations, fringes @ SKY[:, 0], fringes * SKY[:, 0], 1 - np.eye(2)
    )
    feeds, (solution,) = LeakageFit(correlations.feeds, correlations.were_turning).solve([seen])
    return feeds, solution


@pytest.mark.parametrize("turning", [False, True])
@pytest.mark.parametrize("names", [CIRCULAR, LINEAR])
def test_leakage_is_solved_for_either_kind_of_feed(names, turning):
    terms, fringes = record(names, ratio=0.03, leakage=0.03, turning=turning)
    feeds, solution = solved(fringes)
    # `record` ignores precession, and linear feeds that are turned by half a degree leak by as much.
    assert rms(solution.values[:, :2] - terms) < (0.006 if turning and names == LINEAR else 0.002)
    assert set(feeds.mounts) == {"alt-az"}
    assert solution.measured


@pytest.mark.parametrize(("ratio", "circular"), [(0.0, 0.01), (0.05, 0.0)])
def test_leakage_of_a_polarised_source_leaves_no_false_stokes_v(ratio, circular):
    """RR takes in d · LR, which passes for unequal hands until the leakage is known."""
    sky = SKY * [1, 5, 5, 0] + circular * SKY[:, :1] * [0, 0, 0, 1]
    terms, fringes = record(ratio=ratio, leakage=0.04, sky=sky)
    observation, first = equalised(stokes="IQUV")
    assert rms(values(observation.visibilities)[:, 3] - fringes @ sky[:, 3]) > 2 * NOISE

    always, terms = Spans(np.zeros(1), np.zeros(1)), terms[None, None]
    leakage = Leakage(always, always, terms, 0 * terms.real, observation.correlations().feeds)
    leaks = Jones(always, always, first.stations, np.ones((1, 1, 10, 1), complex), leakage)
    again = hands_without_leakage(observation, ImageOptions(stokes="IQUV"), first, leaks)[0]
    data, time, *ends = (column("obs.ms", name) for name in ("DATA", "TIME", "ANTENNA1", "ANTENNA2"))
    frequency = column("obs.ms/SPECTRAL_WINDOW", "CHAN_FREQ")[0]
    found = product_of(first * leaks, again).correct_correlations(
        data, np.ones(data.shape), CIRCULAR, time, frequency, np.transpose(ends)
    )[0]
    assert rms(found[:, 0] @ [0.5, 0, 0, -0.5] - fringes @ sky[:, 3]) < 1.1 * NOISE


@pytest.mark.parametrize("names", [CIRCULAR, LINEAR])
def test_feeds_that_do_not_turn_cannot_measure_leakage(names):
    fringes = record(names)[1]
    with edit("obs.ms", "ANTENNA") as table:
        table.putcol("MOUNT", ["EQUATORIAL"] * 10)
    solution = solved(fringes)[1]
    assert not solution.measured
    assert not solution.detected


def test_wrong_mounts_and_mirrored_positions_in_the_file_are_found():
    terms, fringes = record(leakage=0.03, nasmyth=[2, 7])
    with edit("obs.ms", "ANTENNA") as table:
        table.putcol("POSITION", table.getcol("POSITION") * [1, -1, 1])
    feeds, solution = solved(fringes)
    assert np.flatnonzero(np.array(feeds.mounts) == "nasmyth-r").tolist() == [2, 7]
    assert rms(solution.values - terms) < 0.002


def test_an_image_and_its_calibrated_copy_are_free_of_leakage_and_unequal_hands():
    terms, fringes = record(ratio=0.1, leakage=0.03)
    options = {"size": 32, "cell": "100uas", "steps": 300, "no_report": True, "save_calibrated": True}
    result = kinems.image("obs.ms", output="out", stokes="IQU", gains="auto", **options)
    with Path("out-leakage.csv").open() as table:
        found = [complex(float(row["real"]), float(row["imaginary"])) for row in csv.DictReader(table)]
    assert rms(found - terms.ravel()) < 0.003
    flux = result.model.sum(("north", "east")).to_numpy()[0, 0]
    assert flux[1:] == pytest.approx(SKY.sum(axis=0)[1:3], abs=0.003)
    copy = column("out-calibrated.ms", "DATA")[:, 0]
    expected = fringes @ correlate(CIRCULAR, *SKY.T).T
    assert rms(copy / copy[:, :1] - expected / expected[:, :1]) < 0.008
    assert set(result.gains["hand"]) == {0, 1}


@pytest.mark.parametrize("options", [{"leakage": "fit"}, {"circular_fraction": 0.01, "gains": "none"}])
def test_options_that_would_be_ignored_are_refused(options):
    record()
    with pytest.raises(InputError, match=r"[Ll]eakage|circular-fraction"):
        kinems.image("obs.ms", **options)
