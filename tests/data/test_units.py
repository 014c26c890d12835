import math
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinems import InputError
from kinems.units import ANGLE, BASELINE, DURATION, FLUX, FREQUENCY

DIMENSIONS = st.sampled_from([ANGLE, BASELINE, DURATION, FLUX, FREQUENCY])


@pytest.mark.parametrize("text", ["100uas", "100 µas", "100μas", "0.1MAS", " 1e-4arcsec ", '.0001"'])
def test_angles_as_people_type_them(text):
    assert ANGLE.parse(text, "--cell") == pytest.approx(math.radians(1e-4 / 3600))


@given(DIMENSIONS, st.text() | st.from_regex(r"[-+]?[0-9.e]{1,8} ?[a-zA-Zµ]{0,7}", fullmatch=True))
def test_any_text_gives_a_value_or_our_own_error(dimension, text):
    with suppress(InputError):
        assert 0 < dimension.parse(text, "--option") < math.inf


@given(DIMENSIONS, st.floats(1e-14, 1e12))
def test_a_formatted_quantity_reads_back(dimension, value):
    assert dimension.parse(dimension.format(value), "--option") == pytest.approx(value, rel=1e-3)
