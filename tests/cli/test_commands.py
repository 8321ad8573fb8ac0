"""Each command, as typed."""

import json
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest
from studies import CELL, PROJECT, WEST, contents, elevation, read_band, write_raster, write_study

import geoocc
from geoocc.cli import execute, options

PROGRAM = [sys.executable, "-m", "geoocc"]


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    write_study(tmp_path)
    monkeypatch.chdir(tmp_path)


def do(line, *more):
    assert execute([*line.split(), *more]) == 0


def test_help_loads_no_heavy_library_and_the_manual_has_every_command():
    code = "import sys, geoocc.cli as c; c.execute(['--help']); print({'numpy', 'rich', 'pandas'} & set(sys.modules))"
    shown = subprocess.check_output([sys.executable, "-c", code], text=True)
    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text("utf-8")
    assert shown.endswith("set()\n")
    assert all(f"  {name} " in shown and f"`{name}" in manual for name in options._ORDER.split())


def test_map_follows_the_project_and_keeps_scenarios_apart(capsys):
    text = PROJECT.replace("x =", 'season = "year"\nx =') + '[maps]\nseasons = [2021]\nonly = "occupancy"'
    write_study(Path(), text, years=(2020, 2021))
    do("fit project.toml")
    do("map results")
    assert contents(Path("results/maps")).keys() == {"occupancy_2021.tif", "occupancy_2021.qml"}
    write_raster("flipped.tif", elevation()[:, ::-1])
    assert execute(["map", "results", "--covariate", "elev=flipped.tif"]) == 2
    assert "--out" in capsys.readouterr().err
    do("map results/model.geoocc --covariate elev=flipped.tif --season 2020 --out flipped")
    flipped = read_band("flipped/maps/occupancy_2020.tif")
    assert np.allclose(flipped[:, ::-1], read_band("results/maps/occupancy_2021.tif"))


def test_zones_compare_and_cv():
    do("fit project.toml --out slope")
    do("zones slope halves.gpkg --id name --out zones.csv")
    do("zones slope halves.gpkg")
    zones = pd.read_csv("zones.csv", index_col="zone")["mean"]
    assert zones["hills"] > zones["low land"] + 0.2
    assert np.allclose(sorted(geopandas.read_file("slope/zones.gpkg", layer="zones")["mean"]), sorted(zones))
    Path("flat.toml").write_text(PROJECT.replace("scale(elev)", "1"))
    do("fit flat.toml --out flat")
    do("compare flat slope --out models.csv")
    assert pd.read_csv("models.csv")["model"].tolist() == ["slope", "flat"]
    lines = [
        "project.toml --buffer 1km",
        "--blocks project.toml",
        "project.toml --blocks 3000",
        "project.toml --blocks",
    ]
    scores = []
    for line in lines:
        do(f"cv {line}")
        scores.append(json.loads(Path("results/cv.json").read_text())["log_score"])
    assert scores[1] == scores[3] != scores[2] and np.ptp(scores) < 0.15


def test_mesh_from_each_kind_of_source():
    for source in ("halves.gpkg", "surveys.csv --crs EPSG:32633", "project.toml"):
        do(f"mesh {source} --max-edge 1km --max-edge 3km --out mesh.gpkg")
        mesh = geoocc.read_mesh("mesh.gpkg")
        assert 400 < mesh.edge_length_at([[505_000, 5_005_000]])[0] <= 1000
        assert (mesh.boundary is not None) == (source == "halves.gpkg")


def test_extract_reaches_the_recipes():
    write_raster("cover.tif", (elevation() > 95).astype("uint8"))
    line = "extract surveys.csv dem.tif wood=cover.tif far=halves.gpkg --crs 32633 --share wood=1 --distance far"
    do(f"{line} --band dem=1 --out values.csv")
    do(f"{line} --out values.gpkg")
    for table in (pd.read_csv("values.csv", dtype={"site": str}), geopandas.read_file("values.gpkg")):
        assert (table["dem"] == 10 * ((table["east"] - WEST) // CELL)).all()
        assert (table["wood"] == (table["dem"] > 95)).all() and (table["far"] == 0).all()
        assert table["site"][0] == "000"


def test_neighbours_of_regions_and_of_cells():
    do("neighbours halves.gpkg --id name --out graph.gpkg")
    assert Path("graph.gal").read_text() == "0 2 halves name\nhills 1\nlow_land\nlow_land 1\nhills\n"
    do("neighbours halves.gpkg --size 2500 --shape square --out graph.gpkg")
    assert len(geopandas.read_file("graph.gpkg", layer="links")) == 2 * 4 * 3 + 2 * 3 * 3


def test_init_simulate_and_the_plugin():
    do("simulate --sites 50 --out made")
    do("init made/surveys.csv made/elevation.tif made/boundary.gpkg --out made/mine.toml")
    do("check made/mine.toml")
    assert len(geoocc.read_project("made/mine.toml").read_surveys().site_ids) == 50
    do("qgis-plugin --out plugin.zip")
    assert any(name.endswith("metadata.txt") for name in zipfile.ZipFile("plugin.zip").namelist())


@pytest.mark.parametrize(
    ("line", "clue"),
    [
        ("fit absent.toml", "Cannot read the project file"),
        ("fit dem.tif", "not a valid project file"),
        ("run project.toml --out dem.tif", "not a folder"),
        ("fit project.toml --species [bold]x[/]", "[bold]x[/]"),
        ("check surveys.csv", "1 problem"),
        ("map surveys.csv", "not a geoocc model"),
        ("map results --covariate elev", "then ="),
        ("init dem.tif --out new.toml", "vector layer"),
        ("init surveys.csv absent.tif --out new.toml", "does not exist"),
        ("mesh halves.gpkg --out halves.gpkg", "never overwritten"),
        ("mesh surveys.csv", "--crs"),
        ("extract surveys.csv dem.tif --crs 32633 --out surveys.csv", "never overwritten"),
        ("extract surveys.csv dem.tif --categorical dme", "Did you mean 'dem'"),
        ("neighbours halves.gpkg --out halves.gpkg", "never overwritten"),
        ("simulate spacial", "Did you mean 'spatial'"),
        ("fit", "Missing argument"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(capsys, line, clue):
    before = contents(Path())
    assert execute(line.split()) == 2
    assert clue in "".join(capsys.readouterr())
    assert contents(Path()) == before


def test_a_narrow_console_gets_plain_warnings_and_progress_lines():
    table = Path("surveys.csv")
    table.write_text(table.read_text().replace("wind", "\u98a8") + "Total,,,,,,,9,9,9,9\n", encoding="utf-8")
    Path("project.toml").write_text(PROJECT.replace("wind", "\u98a8") + 'method = "mcmc"', encoding="utf-8")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "GEOOCC_PROGRESS": "lines"}
    done = subprocess.run([*PROGRAM, "fit", "."], capture_output=True, encoding="cp1252", env=environment, check=True)
    assert "detection ~ \\u98a8" in done.stdout
    assert {line.split()[0] for line in done.stderr.splitlines()} == {"Note:", "Warning:", "PROGRESS"}


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_a_batch_and_its_workers_cleanly():
    Path("project.toml").write_text(PROJECT.replace('"owl"', '["owl", "wren", "jay", "tit"]'))
    with subprocess.Popen(
        [*PROGRAM, "run", "."],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"GEOOCC_PROGRESS": "lines"},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as child:
        next(line for line in child.stderr if line.startswith("PROGRESS 0.250"))
        os.killpg(child.pid, signal.SIGINT)
        said = child.stderr.read()  # It ends only when the workers, which share it, are gone.
    assert child.returncode == 130 and "Stopped" in said and "Traceback" not in said
    assert geoocc.load("results/owl").record["converged"]


def test_sampling_is_announced_first_and_refused_past_its_budget(monkeypatch, capsys):
    Path("sparse.toml").write_text(PROJECT.replace("scale(elev)", "smooth(elev)"), "utf-8")
    do("fit sparse.toml --out kept")
    assert "Note: Sampling the exact posterior should take about" in capsys.readouterr().err
    before = contents(Path("kept"))
    monkeypatch.setattr("geoocc.limits.SAMPLING_SECONDS", 0.01)
    assert execute(["fit", "sparse.toml", "--out", "kept"]) == 2
    assert 'method = "laplace"' in capsys.readouterr().err and contents(Path("kept")) == before
