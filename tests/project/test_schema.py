"""The project file, as people type and save it."""

import re
import tomllib
from inspect import signature

import pytest
from studies import PROJECT

import geoocc
from geoocc.errors import GeooccError
from geoocc.gis import recipes
from geoocc.project import schema
from geoocc.project.syntax import read_toml, to_toml

TEXT = PROJECT.replace("surveys.csv", "data/new é.csv").replace(
    '"dem.tif"', '{ path = "Users/t.tif", categorical = true }'
)
SAVED = {
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "cp1252": TEXT.encode("cp1252"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "key case": TEXT.replace("[surveys]", "[Surveys]").replace("path =", "PATH =").encode(),
    "backslashes": TEXT.replace("/", "\\").replace("Users", ".\\Users").encode(),
    "doubled backslashes": TEXT.replace("/", "\\\\").encode(),
    "curly quotes": re.sub('"(.*?)"', "\u201c\\1\u201d", TEXT).encode("cp1252"),
    "curly single quotes": re.sub('"(.*?)"', "\u2018\\1\u2019", TEXT).encode(),
    "fenced": f"```toml{TEXT}```".encode(),
    "pasted": TEXT.replace(" = ", "\xa0= ").replace("true", "TRUE").encode(),
}


def read(folder, data):
    (folder / "project.toml").write_bytes(data.encode() if isinstance(data, str) else data)
    return geoocc.read_project(folder)


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_reads_the_same(tmp_path, way):
    project = read(tmp_path, SAVED[way])
    assert project == read(tmp_path, TEXT)
    assert project.surveys["path"] == str(tmp_path / "data" / "new é.csv")


def test_text_survives_writing_and_reading(tmp_path):
    for text in ['a"b', "C:\\new\\x", "line\nbreak", "\u201cq\u201d = True # x", "\x7f\t\xa0", "'''"]:
        (tmp_path / "a.toml").write_text(f"key = {to_toml(text)}  # it's \"odd", encoding="utf-8")
        assert read_toml(tmp_path / "a.toml") == tomllib.loads(f"key = {to_toml(text)}") == {"key": text}


def test_a_formula_keeps_its_line_breaks(tmp_path):
    assert read(tmp_path, PROJECT.replace('"wind"', '"wind +\\nrain"')).model["detection"] == "wind +\nrain"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[model]", "[modle]", "no table 'modle'. Did you mean 'model'"),
        ("occupancy =", "ocupancy =", "Did you mean 'occupancy'"),
        ("site =", "method =", r"belongs under \[model\]"),
        ('x = "east"', 'x = "east"\nX = "e"', "`x` is given twice"),
        ('"owl"', "3", "`detections` must be a column"),
        ('"owl"', "owl", "line 5.*\n  detections = owl\n.*quotation marks"),
        ('detections = "owl"', "", "needs `detections`"),
        ('"dem.tif"', '{ path = "a", categoricl = true }', "Did you mean 'categorical'"),
        ('"dem.tif"', '"https://example.invalid/a.tif"', "on this computer"),
        ("[model]", '[regions]\ncell = { size = "1 km" }\n[model]', "needs a `boundary`"),
        ('"wind"', "[" * 5000, "too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_are_named(tmp_path, old, new, message):
    with pytest.raises(GeooccError, match=message):
        read(tmp_path, PROJECT.replace(old, new))


def test_the_file_offers_every_option_of_the_library():
    assert schema._SETTINGS["surveys"].keys() == signature(geoocc.read_surveys).parameters.keys()
    assert schema._LAYERS["covariates"].keys() == recipes._KEYS.keys()
    assert all(getattr(geoocc, name).__name__ == name for name in geoocc.__all__)


@pytest.mark.parametrize("region", ['path = "halves.gpkg"', 'boundary = "halves.gpkg", size = "2500 m"'])
def test_a_file_of_neighbours_is_one_of_the_inputs(tmp_path, region):
    (tmp_path / "edited.gal").write_text("2\na 1\nb\nb 1\na\n")
    (tmp_path / "project.toml").write_text(
        f'[surveys]\npath = "s.csv"\ndetections = "y"\n[regions]\nhalf = {{ {region}, neighbours = "edited.gal" }}\n'
    )
    project = geoocc.read_project(tmp_path)
    assert project.regions["half"]["neighbours"] == str(tmp_path / "edited.gal")
    assert tmp_path / "edited.gal" in project.inputs()
