import numpy as np
import pytest

from kinems import InputError
from kinems.io.light_curves import read_light_curve


@pytest.mark.parametrize(
    "text",
    [
        "59000 1.5\n59002 2.5\n",
        "\ufeffMy source\r\nMJD,flux (Jy),error\r\n\r\n59002,2.5,0.1\r\n59000,1.5,0.1\r\n,,\r\n",
        "mjd;flux\n59000,0;1,5\n59002,0;2,5\n",
        "# date\tflux (mJy)\n2020-05-31\t1500\n2020-06-02 00:00:00\t2500\n",
        "3C 345\nError,Flux density (mJy),Source,MJD\n-,-,-,-\n9,1500,a,59000\n9,2500,b,59002\n",
        "0506+056 light curve\n# MJD flux_err Flux [Jy]\n59000 0.1 1.5\n59002 0.1 2.5\n",
        "| Date | Flux |\n|---|---|\n| 2020-05-31 | 1.5 |\n| 2020-06-02 | 2.5 |\n",
        '"2459000.5","1.5"\n"2459002.5","2.5"\n',
    ],
)
def test_tables_as_people_save_them(text, tmp_path):
    (tmp_path / "curve").write_text(text)
    assert read_light_curve(tmp_path / "curve")(np.array([59001 * 86400.0])) == pytest.approx([2.0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("59000 1\n59001 n/a\n", "Line 2"),
        ("59000 -1\n", "above zero"),
        ("", "no rows"),
        ("3.5 1\n", "MJD"),
        ("mjd,flux\nn/a,1\n59001,2\n", "Line 2"),
        ("01/02/2020,1\n", "YYYY-MM-DD"),
    ],
)
def test_bad_tables_name_the_cause(text, message, tmp_path):
    (tmp_path / "curve").write_text(text)
    with pytest.raises(InputError, match=message):
        read_light_curve(tmp_path / "curve")


def test_a_curve_is_not_extrapolated(tmp_path):
    (tmp_path / "curve").write_text("59000 1\n59001 2\n")
    with pytest.raises(InputError, match="Extend"):
        read_light_curve(tmp_path / "curve")(np.array([59010 * 86400.0]))
