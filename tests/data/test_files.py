import numpy as np
import pandas as pd
import pytest

import truncstats as ts
from truncstats.data.files import FileOptions, read_table

pytestmark = pytest.mark.filterwarnings("ignore:Line . was taken as the header")
CLEAN = pd.DataFrame({"wage": [1.5, 1234.25, np.nan], "région": ["NA", "EU", "NA"], "n": [1, 2, 3]})
TEXT = "wage,région,n\n1.5,NA,1\n1234.25,EU,2\n,NA,3\n"


def read(tmp_path, text, saved_as="utf-8", **options):
    (path := tmp_path / "data.csv").write_bytes(text.encode(saved_as))
    return read_table(path, FileOptions(**options)).reset_index(drop=True)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace(",", "\t"),
        TEXT.replace(",", ";").replace(".", ","),
        TEXT.replace(",", ";").replace("1234.", "1 234,").replace(".", ","),
        TEXT.replace("1234.25", '"1,234.25"'),
        TEXT.replace(",", " , "),
        TEXT.replace("\n,", "\n.,"),
        TEXT.replace("\n,", "\nNA,"),
        TEXT.replace("\n", ",,\n\n,,,\n"),
        "Wages in 2024\n\n" + TEXT,
        "Wages of men, by region, in dollars\n" + TEXT,
        "Table 1,,\nYear:,2024,\n\n" + TEXT,
        CLEAN.to_csv(),
    ],
)
def test_text_files_as_people_save_them(tmp_path, text):
    pd.testing.assert_frame_equal(
        read(tmp_path, text), CLEAN, check_dtype=False, check_column_type=False
    )


@pytest.mark.parametrize(
    "text", ["wage\n1.5\n2\n2.25\n", "Hourly wages of men\nwage\n1,5\n2\n2,25\n"]
)
def test_one_column(tmp_path, text):
    assert read(tmp_path, text).to_dict("list") == {"wage": [1.5, 2, 2.25]}


@pytest.mark.parametrize("suffix", ["xlsx", "dta", "parquet"])
def test_other_formats(tmp_path, suffix):
    frame, path = (
        CLEAN.rename(columns={"région": "region"}).assign(x=1.234),
        tmp_path / f"a.{suffix}",
    )
    if suffix == "xlsx":
        frame.to_excel(path, startrow=2, startcol=1, index=False)
    else:
        frame.to_stata(path, write_index=False) if suffix == "dta" else frame.to_parquet(path)
    found = read_table(path, FileOptions()).reset_index(drop=True)
    pd.testing.assert_frame_equal(found, frame, check_dtype=False, check_column_type=False)


@pytest.mark.parametrize(
    ("text", "saved_as", "words", "cure"),
    [
        (TEXT, "cp1252", "--encoding", {"encoding": "cp1252"}),
        (TEXT, "utf-16", "--encoding", {"encoding": "utf-16"}),
        ("a;b\n1.234;1\n2.500;2\n", "ascii", r"1.234 \(line 2\).*--decimal", {"decimal": ","}),
        ("2020,2021\n1,2\n3,4\n", "ascii", "--header-line", {"header_line": 1}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(tmp_path, text, saved_as, words, cure):
    with pytest.raises(ts.DataError, match=words):
        read(tmp_path, text, saved_as)
    assert len(read(tmp_path, text, saved_as, **cure)) > 1


def test_a_line_with_too_many_cells_is_named(tmp_path):
    with pytest.raises(ts.DataError, match="from line 3"):
        read(tmp_path, "a,b\n1,2\n1,5,2\n3,4\n5,6\n")


def test_bounds_and_stray_text_stay_text(tmp_path):
    frame = read(tmp_path, "a;b\n<0,5;1,5\n2,5;oops\n>2.400;3,5\n")
    assert frame.to_dict("list") == {"a": ["<0.5", "2.5", ">2400"], "b": ["1.5", "oops", "3.5"]}


def test_stray_quotes_do_not_swallow_rows(tmp_path):
    with pytest.raises(ts.DataError, match="row 3 runs on over 2 lines"):
        read(tmp_path, 'a,note\n1,ok\n2,"\n3,ok\n4,"\n5,ok\n')


def test_a_row_of_totals_is_not_data(tmp_path):
    with pytest.warns(ts.DataWarning, match="Left out Total and Mean"):
        assert list(read(tmp_path, "Site,2024\nid,a\nx,1\ny,3\nTotal,4\nMean,2\n")["a"]) == [1, 3]
