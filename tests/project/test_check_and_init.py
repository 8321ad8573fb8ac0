"""`check` finds everything at once, and `init` writes a project that runs."""

import tomllib
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest
from studies import PROJECT, elevation, write_raster, write_study

import geoocc
from geoocc.errors import GeooccError
from geoocc.project.init import init_project

DATA = Path(__file__).parents[3] / "shared" / "data"


def init(folder, *names, **stated):
    said = init_project(
        str(folder / names[0]), [str(folder / one) for one in names[1:]], folder / "new.toml", stated=stated
    )
    assert "geoocc run" in said, said
    return geoocc.read_project(folder / "new.toml")


def test_check_lists_every_problem_and_places_the_sites(tmp_path):
    text = PROJECT.replace("scale(elev)", "elev + cover + slope").replace("[model]", 'cover = "absent.tif"\n[model]')
    path = write_study(tmp_path, text + 'metod = "ml"\n[priors]\noccupancy = "cauchy"\n[mesh]\nmax_edge = "3 kg"\n')
    table = pd.read_csv(tmp_path / "surveys.csv", dtype={"site": str})
    table.loc[table["site"] == "001", ["east", "north"]] = 0
    table.loc[table["site"] == "002", "east"] = 515_000
    table.loc[12, "wind"] = np.nan
    table.to_csv(tmp_path / "surveys.csv", index=False)
    findings = geoocc.check_project(path, write_sites=True)
    clues = ["metod", "(0, 0)", "cauchy", "absent.tif", "outside the raster", "'slope'", "'wind' is missing", "3 kg"]
    assert [sum(clue in str(one) for one in findings.problems) for clue in clues] == [1] * 8, findings
    assert len(findings.problems) == 8
    layer = geopandas.read_file(findings.layer, layer="problems").set_index("site")
    assert layer.geometry.x[["001", "002"]].tolist() == [0, 515_000] and "003" in layer.index

    findings = geoocc.check_project(write_study(tmp_path), write_sites=True)
    assert not findings.problems and not (tmp_path / "results/problems.gpkg").exists()
    assert all(clue in repr(findings) for clue in ("Detections: owl", "EPSG:32633", "elev (layer)", " MB"))


def test_check_goes_on_without_the_surveys(tmp_path):
    (tmp_path / "project.toml").write_text(PROJECT.replace("scale(elev)", "open(elev"))
    report = repr(geoocc.check_project(tmp_path))
    assert all(clue in report for clue in ("3 problems", "surveys.csv", "dem.tif", "occupancy formula"))


def test_a_blank_formula_is_a_problem(tmp_path):
    path = write_study(tmp_path, PROJECT.replace('"scale(elev)"', '""').replace('"wind"', '" "'))
    found = [str(problem).partition(".")[0] for problem in geoocc.check_project(path).problems]
    assert found == ["The occupancy formula is blank", "The detection formula is blank"]
    with pytest.raises(GeooccError, match="occupancy formula is blank"):
        geoocc.read_project(path).fit()


@pytest.mark.parametrize(
    ("years", "trend"), [((2015, 2020, 2021), "scale(year)"), (range(2018, 2022), "scale(year) + iid(year)")]
)
def test_the_trend_that_init_offers_allows_for_noise_if_enough_seasons_were_surveyed(tmp_path, years, trend):
    write_study(tmp_path, years=years)
    project = init(tmp_path, "surveys.csv", "dem.tif")
    offered = next(line for line in project.path.read_text().splitlines() if line.startswith("# occupancy"))
    project.model.update(tomllib.loads(offered.removeprefix("# ")))
    assert project.model["occupancy"] == f"scale(dem) + spatial() + {trend}"
    assert not geoocc.check_project(project).problems


def test_init_finds_the_role_of_each_file(tmp_path):
    write_study(tmp_path, years=(2020, 2021))
    write_raster(tmp_path / "2 land cover.tif", (elevation() > 90).astype("uint8"))
    odd = 'owl "x" \\n # [model]'
    table = pd.read_csv(tmp_path / "surveys.csv", dtype=str).rename(columns={"owl": odd})
    table.to_csv(tmp_path / "surveys.csv", index=False)
    project = init(tmp_path, "surveys.csv", "dem.tif", "2 land cover.tif", "halves.gpkg")
    found = [project.surveys[key] for key in ("site", "season", "detections", "x", "y", "crs")]
    assert found == ["site", "year", odd, "east", "north", "EPSG:32633"]
    assert project.model["occupancy"] == "scale(dem) + layer_2_land_cover + spatial()"
    assert project.regions["halves"]["id"] == "name"
    assert tomllib.loads(project.path.read_text("utf-8"))["covariates"]["dem"] == "dem.tif"
    with pytest.raises(GeooccError, match="never overwritten"):
        init(tmp_path, "surveys.csv")


def test_init_reads_camera_traps(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/deployments.csv").write_text(
        "deploymentID,latitude,longitude,deploymentStart,deploymentEnd\n"
        + "".join(f"d{i},51.{i},4.{i},2020-05-01T00:00:00Z,2020-05-2{i}T00:00:00Z\n" for i in range(6))
    )
    (tmp_path / "package/observations.csv").write_text(
        "deploymentID,eventStart,scientificName\nd1,2020-05-02T00:00:00Z,Meles meles\n"
        + "".join(f"d{i},2020-05-1{i}T00:00:00Z,Vulpes vulpes\n" for i in range(4))
    )
    project = init(tmp_path, "package")
    assert (project.surveys["detections"], project.model["detection"]) == ("Vulpes vulpes", "log(effort)")
    assert len(project.fit().fitted()) == 6

    project.path.unlink()
    (tmp_path / "fox__history.csv").write_text('"","o1","o2"\n"A",1,0\n"B",0,NA\n"C",1,1\n')
    (tmp_path / "effort.csv").write_text('"","o1","o2"\n"A",7,3\n"B",5,NA\n"C",7,7\n')
    (tmp_path / "cameras.csv").write_text("Trap,lon,lat\nC,4.1,51.1\nB,4.2,51.3\nA,4.3,51.2\n")
    project = init(tmp_path, "fox__history.csv", "cameras.csv", "effort.csv")
    assert (project.surveys["site"], project.surveys["crs"]) == ("Trap", "EPSG:4326")
    assert project.model["detection"] == "log(effort)"


def test_init_reads_ebird(tmp_path):
    header = "SAMPLING EVENT IDENTIFIER\tLOCALITY ID\tLATITUDE\tLONGITUDE\tALL SPECIES REPORTED"
    rows = [f"S{i}\tL{i % 3}\t42.{i % 3}\t-76.{i % 3}\t1" for i in range(9)]
    (tmp_path / "sampling.txt").write_text("\n".join([header, *rows]))
    seen = [f"Wood Thrush\tX\t{row}" for row in rows[:4]]
    (tmp_path / "ebd.txt").write_text("\n".join([f"COMMON NAME\tOBSERVATION COUNT\t{header}", *seen]))
    surveys = init(tmp_path, "ebd.txt", "sampling.txt").read_surveys()
    assert (len(surveys.site), surveys.detections.sum()) == (9, 4)


@pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are not beside this checkout")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("blog/data.csv", {"site": "site", "season": "year", "detections": "y", "trials": "J"}),
        ("mallard/mallard.csv", {"site": "site", "detections": "y"}),
        ("opossum/opossum_det_hist.csv", {"site": "Site", "season": "Season", "detections": "Week"}),
        ("unmarked_csv/csv_factor_test.csv", {"detections": "y"}),
        ("unmarked_csv/frog2001pcru.csv", {"site": "RouteNumStopNum", "detections": "Pcru"}),
    ],
)
def test_init_on_public_tables(tmp_path, name, expected):
    project = init(tmp_path, DATA / name)
    assert {key: value for key, value in project.surveys.items() if key != "path"} == expected
    assert project.fit().record["converged"]
