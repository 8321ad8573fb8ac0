import json
import tomllib

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from scipy.special import expit, k1

from geoocc.errors import GeooccError
from geoocc.simulation import MODELS, simulate, write_demo
from geoocc.simulation.fields import besag_york_mollie, matern
from geoocc.simulation.landscape import island
from geoocc.simulation.writing import MANIFEST


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_field_has_the_matern_covariance():
    random, reach = np.random.default_rng(1), 16
    fields = np.array([matern(random, (96, 128), reach) for _ in range(60)])
    assert (fields**2).mean() == pytest.approx(1, abs=0.04)
    for lag in (2, 8, 16):
        scaled = np.sqrt(8) * lag / reach
        assert (fields[:, lag:] * fields[:, :-lag]).mean() == pytest.approx(scaled * k1(scaled), abs=0.04)
        assert (fields[..., lag:] * fields[..., :-lag]).mean() == pytest.approx(scaled * k1(scaled), abs=0.04)
    assert abs((fields[:, 0] * fields[:, -1]).mean()) < 0.15


def test_regional_effects_are_centred_and_scaled_and_an_island_is_independent():
    squares = np.array([shapely.box(x, 0, x + 1, 1) for x in (0, 1, 2, 3, 4, 9)])
    random = np.random.default_rng(1)
    draws = np.array([besag_york_mollie(random, squares, 1.0) for _ in range(1500)])
    assert np.allclose(draws[:, :5].sum(axis=1), 0)
    assert np.exp(np.log(draws[:, :5].var(axis=0)).mean()) == pytest.approx(1, abs=0.1)
    assert draws[:, 5].var() == pytest.approx(1, abs=0.1)


def test_the_landscape_has_islands_and_cover_that_follows_the_terrain():
    land = island()
    assert land.boundary.is_valid and len(land.boundary.geoms) >= 5
    heights = pd.Series(land.elevation[land.land]).groupby(land.cover[land.land])
    assert heights.size().index.tolist() == [1, 2, 3, 4] and heights.size().min() > 0.08 * land.land.sum()
    assert heights.mean()[1] < heights.mean()[2] < heights.mean()[3]
    assert shapely.area(land.districts).sum() == pytest.approx(land.boundary.area)
    assert shapely.intersects_xy(land.districts[land.district[::50]], land.xy[::50]).all()


@pytest.mark.parametrize("model", MODELS)
def test_states_follow_psi_and_detections_need_an_occupied_site(model):
    made = simulate(model, sites=3000, seed=5)
    for name in made.surfaces:
        truth = made.psi[made.psi["species"] == name] if "species" in made.psi else made.psi
        for _, band in truth.groupby(pd.qcut(truth["psi"], 3), observed=True):
            assert band["occupied"].mean() == pytest.approx(band["psi"].mean(), abs=0.05)
        visits = made.surveys.rename(columns={"year": "season"}).merge(truth)
        assert visits.groupby("occupied")[name].max().gt(0).tolist() == [False, True]


def test_the_design_is_as_asked():
    made = simulate("dynamic", sites=900, seasons=3, visits=5, detection=0.2)
    visits = made.surveys.rename(columns={"year": "season"}).merge(made.psi)
    assert visits[["site", "season", "visit"]].nunique().tolist() == [900, 3, 5]
    wind = (visits["wind"] - visits["wind"].mean()) / visits["wind"].std()
    present = visits["occupied"] == 1
    assert visits["detected"][present].mean() == pytest.approx(expit(np.log(0.25) - wind / 2).mean(), abs=0.015)


def test_a_seed_repeats():
    first, again, other = (simulate(sites=50, seed=seed).surveys for seed in (3, 3, 4))
    assert first.equals(again) and not first.equals(other)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "spacial"}, "Did you mean 'spatial'"),
        ({"model": "dynamic", "seasons": 1}, "seasons for 'dynamic'"),
        ({"sites": 0}, "sites"),
        ({"visits": 2.5}, "whole number"),
        ({"detection": 1}, "probability"),
        ({"detection": float("nan")}, "probability"),
        ({"seed": -1}, "seed"),
        ({"sites": 10**6, "visits": 500}, "limit"),
    ],
)
def test_an_impossible_design_is_refused(arguments, message):
    with pytest.raises(GeooccError, match=message):
        simulate(**arguments)


def test_a_written_project_is_labelled_and_its_true_surface_agrees_with_the_sites(tmp_path):
    made = simulate("regional", sites=80, seasons=3)
    path = made.write(tmp_path / "é two words")
    text = path.read_text(encoding="utf-8")
    assert "SIMULATED" in text
    assert (path.parent / tomllib.loads(text)["regions"]["district"]["path"]).is_file()
    with rasterio.open(path.parent / "true_occupancy.tif") as raster:
        assert raster.crs.to_epsg() == 32628 and raster.descriptions == ("psi 2019", "psi 2020", "psi 2021")
        values = np.array(list(raster.sample(made.surveys.drop_duplicates("site")[["x", "y"]].to_numpy())))
    assert np.allclose(values.T.ravel(), made.psi["psi"])


def test_writing_again_replaces_only_its_own_files(tmp_path):
    simulate("regional", sites=20).write(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    assert write_demo(tmp_path) == write_demo(tmp_path) == tmp_path / "project.toml"
    assert "spatial(" in (tmp_path / "project.toml").read_text()
    assert not (tmp_path / "districts.gpkg").exists()
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["project.toml", "surveys.csv", "boundary.gpkg", "boundary.gpkg-wal", MANIFEST])
@pytest.mark.parametrize("earlier", [False, True])
def test_a_file_that_is_foreign_or_edited_is_never_replaced(tmp_path, name, earlier):
    made = simulate("static", sites=20)
    if earlier or name.endswith("-wal"):
        made.write(tmp_path)
    with (tmp_path / name).open("ab") as file:
        file.write(b"# mine")
    before = contents(tmp_path)
    with pytest.raises(GeooccError, match=name.removesuffix("-wal")):
        made.write(tmp_path)
    assert contents(tmp_path) == before


def test_an_edited_file_that_is_no_longer_needed_stays(tmp_path):
    simulate("regional", sites=20).write(tmp_path)
    (tmp_path / "districts.gpkg").write_text("mine")
    simulate("static", sites=20).write(tmp_path)
    assert (tmp_path / "districts.gpkg").read_text() == "mine"
    assert "districts.gpkg" not in json.loads((tmp_path / MANIFEST).read_text())
