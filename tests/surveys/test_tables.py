"""Files as people save them give the clean file's table, or a message that names the cause."""

import csv
import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import pyogrio
import pytest

from geoocc.errors import GeooccError, GeooccWarning
from geoocc.surveys import column_values, read_surveys, read_table, write_table

CLEAN = """site,year,habitat,wind,y
007,2019,forêt,1.25,0
007,2019,forêt,0.5,1
007,2021,forêt,-2.75,NA
211202.10,2019,open field,1234.5,0
211202.1,2021,marsh,3.5,1
"""
KEYS = {"site": "site", "season": "year", "detections": "y"}


def assert_clean(surveys):
    assert list(surveys.site_ids[surveys.site]) == ["007", "007", "211202.1", "211202.10"]
    assert list(surveys.season) == [0, 0, 2, 0]
    assert list(surveys.detections) == [0, 1, 1, 0]
    assert list(surveys.visit_values("wind")) == [1.25, 0.5, 3.5, 1234.5]
    assert list(surveys.visit_values("habitat")) == ["forêt", "forêt", "marsh", "open field"]


def saved(tmp_path, text, encoding="utf-8"):
    (tmp_path / "s.csv").write_bytes(text.encode(encoding))
    return tmp_path / "s.csv"


def respelled(separator, mark):
    rows, out = list(csv.reader(CLEAN.splitlines())), io.StringIO()
    csv.writer(out, delimiter=separator).writerows([*row[:3], row[3].replace(".", mark), row[4]] for row in rows)
    return out.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("mark", ".,")
def test_separators_marks_and_encodings(tmp_path, separator, mark, encoding):
    assert_clean(read_surveys(saved(tmp_path, respelled(separator, mark), encoding), **KEYS))


@pytest.mark.parametrize(
    "text",
    [
        "Owl survey, spring\n\nExported,2024-01-31\nYear,2019\n" + CLEAN,
        "sep=;\n" + respelled(";", ","),
        "Owls, larks, and so on\nBy A, B, C\nSaved, today\n" + respelled(";", ","),
        "Where,,Conditions,,\n" + CLEAN,
        CLEAN.replace("\n007,2021", "\n\n,,,,\n   \n007,2021") + ",,,,\n\nSource: field sheets\n",
        CLEAN.replace("site,year,habitat,wind,y", " SITE ,Year, Habitat,WIND ,Y"),
        CLEAN.replace("y\n", "y\n,(yr),,(m/s),\n", 1),
        CLEAN.replace("\n211202.10", "\nsite,year,habitat,wind,y\n211202.10"),
        CLEAN.replace("\n", ",\r"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("2019", "2019.0"),
        CLEAN.replace("1234.5", '"1,234.5"'),
        respelled(";", ",").replace("1234,5", "1.234,5"),
        respelled(";", ",").replace("1234,5", "1\xa0234,5"),
        CLEAN.replace("forêt,0.5", "fore\u0302t,5e-1"),
        CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",Yes\n"),
        CLEAN.replace(",1\n", ",12\n"),
        *(CLEAN.replace("-2.75,NA", f"rain,{gap}") for gap in ("", "-", ".", "n/a")),
    ],
)
def test_layouts_and_spellings(tmp_path, text):
    assert_clean(read_surveys(saved(tmp_path, text), **KEYS))


def test_a_total_row_is_no_site(tmp_path):
    with pytest.warns(GeooccWarning, match="row 7"):
        assert_clean(read_surveys(saved(tmp_path, CLEAN + "Total,8078,,1237,2\n"), **KEYS))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("site,year,y\n", "no rows"),
        (CLEAN.replace("1.25", "1,25"), "row 2: more cells"),
        (CLEAN.replace("forêt,0.5", "0.5"), "row 3: fewer cells"),
        (CLEAN.replace("open field", '"open field'), "quotation mark"),
        (CLEAN.replace("wind", "y"), "2 columns named 'y'"),
        ("Title\n\n" + CLEAN.replace("0.5,1", "0.5,maybe"), "row 5, column 'y': 'maybe'"),
        (CLEAN.replace("0.5,1", "0.5,-1"), "'-1' is not a detection"),
        (CLEAN.replace("0.5,1", "0.5,0.5"), "'0.5' is not a detection"),
        (CLEAN.replace("211202.10", ""), "row 5.* no site ID"),
        (CLEAN.replace("211202.10,2019", "211202.10,"), "row 5.* no season"),
        (CLEAN.replace(",1\n", ",0\n"), "no detections"),
    ],
)
def test_refusals_name_the_cause(tmp_path, text, message):
    with pytest.raises(GeooccError, match=message):
        read_surveys(saved(tmp_path, text), **KEYS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a,b\n"1,234",1\n987,2\n', None),
        ("a;b\n1.234;0,5\n987;2\n", None),
        ("a;b\n1.234;1\n987;2\n", None),
        ('a,b\n"1,234",0.5\n987,2\n', 1234),
        ("a;b\n1,234;1\n987;2\n", 1.234),
        ("a;b\n1.234;0.5\n987;2\n", 1.234),
        ('a,b,c\n1.234,"1,2",0.5\n987,2,0.25\n', 1.234),
    ],
)
def test_three_digits_after_a_mark(tmp_path, text, expected):
    table = read_table(saved(tmp_path, text))
    if expected is None:
        with pytest.raises(GeooccError, match="thousands separator"):
            column_values(table, "a")
    else:
        assert list(column_values(table, "a")) == [expected, 987]


def test_a_class_named_total_and_a_huge_cell_are_data(tmp_path):
    table = read_table(saved(tmp_path, f'site,cloud,wkt\n1,Total,"{"1 2," * 50_000}"\n2,Total,\n'))
    assert list(table["site"]) == ["1", "2"]


def test_row_names_from_r(tmp_path):
    for header in ('"","site","y"', '"site","y"'):
        table = read_table(saved(tmp_path, f'{header}\n"1","A",0\n"2","B",1\n'))
        assert list(table["site"]) == ["A", "B"]


def test_workbook_with_notes_sites_and_merged_cells(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    visits, sites = book.create_sheet("Visits"), book.create_sheet("Sites")
    for row in (
        ["Owl survey"],
        [],
        ["site", "date", "time", "y"],
        [7, datetime.date(2019, 2, 1), datetime.time(6, 30), True],
        [None, datetime.datetime(2019, 2, 3, 12), datetime.time(7, 15), False],
    ):
        visits.append(row)
    visits.merge_cells("A4:A5")
    sites.append(["site", "elev"])
    sites.append([7, 1.234])
    book.save(path := tmp_path / "owls.XLSX")
    surveys = read_surveys(path, sites=path, site="site", detections="y")
    assert list(surveys.site_ids) == ["7"]
    assert [list(surveys.visit_values(name)) for name in ("date", "time", "elev")] == [
        [32, 34],
        [6.5, 7.25],
        [1.234] * 2,
    ]

    book.copy_worksheet(visits).title = "2020"
    book.save(path)
    with pytest.raises(GeooccError, match=r"several sheets.*Visits, 2020"):
        read_surveys(path, site="site", detections="y")
    assert len(read_surveys(path, site="site", detections="y", sheet="visits").site) == 2


@pytest.mark.parametrize("name", ["s.xlsx", "s.gpkg", "s.csv", "s.zip", "s.json"])
def test_random_bytes_are_refused(tmp_path, name):
    (tmp_path / name).write_bytes(np.random.default_rng(1).bytes(3000))
    with pytest.raises(GeooccError, match=name):
        read_surveys(tmp_path / name, site="site", detections="y")


def test_written_text_stays_text(tmp_path):
    ids = ["007", "=1+1", "@x", "-5", "-A1", "+cmd", "forêt", 'a,"b"']
    write_table(pd.DataFrame({"site": ids, "=name": -1.5}), path := tmp_path / "out.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    rows = list(csv.reader(path.read_text("utf-8-sig").splitlines()))
    assert [row[0] for row in rows[1:]] == ["007", "'=1+1", "'@x", "-5", "'-A1", "'+cmd", "forêt", 'a,"b"']
    assert [row[1] for row in rows[:2]] == ["'=name", "-1.5"]
    assert set(column_values(read_table(path), "site", text=True)) == set(ids)


def test_opendocument_spreadsheet(tmp_path):
    pyogrio.write_dataframe(pd.read_csv(io.StringIO(CLEAN), dtype={"site": str}), tmp_path / "s.ods")
    assert_clean(read_surveys(tmp_path / "s.ods", **KEYS))
