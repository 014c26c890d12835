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
        'MJD,flux (mJy)\n59000,"1,500.0"\n59002,"2,500.0"\n',
        "MJD;flux (mJy)\n59000;1.500,0\n59002;2.500,0\n",
        "date,time,flux\n2020-05-30,12:00,1.25\n2020-06-02,00:00,2.5\n",
        "MJD,error,S15\nd,Jy,uJy\n59000,0.1,1.5e6\n59002,,2.5e6\n",
        "# fluxes in mJy, rms 0.1 Jy\n59000 1500 # calm\n59002 2500\n",
        "# rms 2 mJy\n# Flux against time\n59000  1.5\n59002  2.5\n",
        "3C 345 as seen from 2020-05-31 to 2020-06-02\nMJD,flux\n59000,1.5 Jy\n59002,2500 mJy\n",
        "Light curve\n2020/05/31\t1.5\t0.1\n2020/06/02\t2.5\t0.1\n2020/06/02\t2.5\t0.1\n",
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
        ("2020-May-31T07:00 1.25\n59001 0.5\n", "Line 1"),
        ("MJD,flux\n#DIV/0!,1\n59001,2\n", "Line 2"),
        ("59000 n/a\n59001 0.5\n", "Line 1"),
        ("MJD,flux\n59000,\n59001,2\n", "Line 2.*empty"),
        ("MJD,flux\n59000,1,250.5\n", "line 2 has 3 cells"),
        ("59000,1,250.5\n", "split in two"),
        ("MJD flux error\n59000 1 0.1\n59001 0.1\n", "line 3 has 2 cells"),
        ("MJD;flux\n59000;1,250\n", "decimals or thousands"),
        ("MJD;flux\n59000;999,5\n59001;1.250\n", "decimals or thousands"),
        ("MJD,flux_15,flux_43\n59000,1,2\n", "flux_15.*flux_43"),
        ("MJD,log flux\n59000,1\n", "not in Jy"),
        ("MJD,flux,error (mJy)\n59000,1,2\n", "has none"),
        ("MJD,GHz,flux\n59000,15,1\n59000,43,2\n", "another flux"),
        ('MJD,flux,note\n59000,1,"calm\n59001,2,\n', "quotation mark"),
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
