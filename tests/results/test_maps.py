"""Rasters: their values, names and tags, and what must not change them."""

import gc
import tomllib
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
from landscape import (
    BOUNDARY,
    CENTRES,
    COLUMN,
    COVER,
    DISTRICTS,
    ELEVATION,
    SHAPE,
    UTM,
    coefficients,
    effects,
    exact,
    fitted,
    raster,
    read,
    static_logits,
    survey_table,
)
from pyproj import CRS
from raster_files import lattice, write_raster
from rigid import with_a_rigid_field
from scipy.special import expit

import geoocc
from geoocc import parallel, progress
from geoocc.errors import GeooccError, GeooccWarning
from geoocc.gis.crs import transform_xy
from geoocc.gis.grid import Grid
from geoocc.gis.mesh import Mesh
from geoocc.results.layers import write_result_layers
from geoocc.results.mapfiles import distinct_names
from geoocc.results.mapnames import plain_names
from geoocc.results.maps import find_maps, render_maps
from geoocc.results.sources import Places

SHARED = Path(__file__).parents[3] / "shared"
INSIDE = shapely.contains_xy(BOUNDARY, *CENTRES.T)
pytestmark = pytest.mark.filterwarnings("ignore:'cover' has classes")


def names(paths):
    return [path.stem for path in paths]


def test_a_map_matches_all_the_draws_and_says_what_it_is(tmp_path_factory, tmp_path):
    fit, reports = with_a_rigid_field(fitted(tmp_path_factory, "static")), []
    with pytest.warns(GeooccWarning, match=r"9 \(3 cells\)"), progress.listening(lambda *said: reports.append(said)):
        paths = fit.write_maps(tmp_path)
    assert names(paths) == ["occupancy", "field", "extrapolation"]
    assert {path.name for path in tmp_path.iterdir()} == {p.stem + end for p in paths for end in (".tif", ".qml")}
    assert ("Mapping", 1) in reports
    wanted = np.where(INSIDE, exact(expit(static_logits(fit))), np.nan)
    assert read(paths[0]) == pytest.approx(wanted, abs=2e-4, nan_ok=True)
    with rasterio.open(paths[0]) as dataset:
        assert dataset.descriptions == ("mean", "sd", "lower", "median", "upper")
        assert (dataset.shape, dataset.transform, dataset.crs, dataset.nodata) == (SHAPE, lattice(100), UTM, -9999)
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        tags = dataset.tags()
    assert tags["GEOOCC_FORMULA_OCCUPANCY"] == fit.model.parts["occupancy"].formula
    assert "P(sigma > 1) = 0.5" in tags["GEOOCC_PRIORS"]
    beyond, strange = read(paths[2]).reshape(2, *SHAPE)
    surveyed = fit.model.parts["occupancy"].variables["elev"]
    assert beyond[3, 3] == pytest.approx((2000 - surveyed.high) / (surveyed.high - surveyed.low))
    assert np.argwhere(strange == 1).tolist() == [[5, 3], [5, 4], [5, 5]]
    assert (beyond[20, 10], np.isnan(beyond[4, 4])) == (0, True)


def test_maps_do_not_depend_on_tiles_threads_or_saving(tmp_path_factory, tmp_path):
    for name in ("static", "spacetime", "dynamic"):
        fit = fitted(tmp_path_factory, name)
        options = {} if name == "static" else {"seasons": [2021, 2023], "only": ["occupancy", "decline"]}
        fit.save(tmp_path / "model.geoocc")
        with parallel.using(1):
            whole = render_maps(fit, tmp_path / "whole", **options)
        with parallel.using(3):
            tiled = render_maps(geoocc.load(tmp_path / "model.geoocc"), tmp_path / "tiled", tile=17, **options)
        for one, other in zip(whole, tiled, strict=True):
            assert np.array_equal(read(one.path), read(other.path), equal_nan=True)


def test_a_slope_has_its_fixed_part_and_decides_the_decline(tmp_path_factory, tmp_path):
    fit = fitted(tmp_path_factory, "trend")
    written = render_maps(fit, tmp_path)
    assert written == find_maps(tmp_path)
    seasons = [f"occupancy_{year}" for year in range(2019, 2023)]
    others = ["slope", "change_2019_2022", "decline_2019_2022", "extrapolation"]
    assert names(one.path for one in written) == seasons + others
    slopes = effects(fit, "slope") + coefficients(fit)["scale(year)"]
    known, district = INSIDE & np.isfinite(ELEVATION.ravel()), COLUMN.ravel() // 10
    first, last, slope, change, decline = (read(written[k].path)[:, known] for k in (0, 3, 4, 5, 6))
    assert slope[:5] == pytest.approx(exact(slopes)[:, district[known]], abs=1e-4)
    assert np.array_equal(slope[5], 1.0 * (slope[2] > 0) - (slope[4] < 0))
    assert (slope[5] == -1).any()
    assert change[0] == pytest.approx(last[0] - first[0], abs=1e-5)
    assert decline[0] == pytest.approx((slopes < 0).mean(axis=1)[district[known]], abs=0.0011)

    assert write_result_layers(fit, tmp_path / "layers.gpkg")
    layers = {
        name: pyogrio.read_dataframe(tmp_path / "layers.gpkg", layer=name)
        for name, _ in pyogrio.list_layers(tmp_path / "layers.gpkg")
    }
    assert set(layers["layer_styles"]["f_table_name"]) == {"sites", "regions_district", "links_district"}
    assert layers["regions_district"]["slope_mean"].to_numpy() == pytest.approx(slopes.mean(axis=1), abs=1e-5)
    assert len(layers["links_district"]) == 4
    both = layers["sites"].merge(fit.fitted(), on=["site", "season"])
    assert len(both) == 450
    assert both["psi_x"].equals(both["psi_y"])


def test_chains_and_space_time_fields_name_their_seasons(tmp_path_factory, tmp_path):
    paths = fitted(tmp_path_factory, "dynamic").write_maps(tmp_path, seasons=[2019, 2021], logit=True)
    assert names(paths)[:5] == [
        "occupancy_2019_logit",
        "occupancy_2021_logit",
        "equilibrium_logit",
        "colonisation_2021_logit",
        "extinction_logit",
    ]
    paths = fitted(tmp_path_factory, "spacetime").write_maps(tmp_path, only="Field", seasons=2025, change=(2020, 2024))
    assert names(paths) == ["field_2025", "change_2020_2024", "decline_2020_2024"]


def test_a_scenario_takes_its_template_along(tmp_path_factory, tmp_path):
    fit = fitted(tmp_path_factory, "factor")
    finer = write_raster(tmp_path / "finer.tif", np.full((80, 100), 600, np.float32), lattice(50))
    (path,) = fit.write_maps(tmp_path, only="occupancy", seasons=2020, covariates={"elev": finer})
    wanted = fit.predict(CENTRES[1000], seasons=2020, covariates={"elev": 600})["mean"].item()
    assert Grid.of(path).width == 100
    assert (np.nanmin(read(path)[0]), np.nanmax(read(path)[0])) == pytest.approx((wanted, wanted))


def test_a_template_in_degrees_and_a_mesh_as_the_mask(tmp_path_factory, tmp_path):
    fit = fitted(tmp_path_factory, "spacetime")
    mesh = fit.model.mesh
    fit = replace(fit, model=replace(fit.model, mesh=Mesh(mesh.nodes, mesh.triangles, mesh.crs)))
    template = write_raster(tmp_path / "t.tif", np.ones((40, 60), np.uint8), lattice(0.01, 14.7, 54.3), "EPSG:4326")
    (path,) = fit.write_maps(tmp_path, only="occupancy", seasons=2020, template=template)
    xy, found = transform_xy(Grid.of(path).centres((0, 0, 40, 60)), 4326, UTM), read(path)[0]
    assert np.array_equal(on := np.isfinite(found), shapely.contains_xy(mesh.outline, *xy.T))
    assert 20 < on.sum() < 2000
    assert found[on] == pytest.approx(fit.predict(xy[on], seasons=2020)["mean"].to_numpy(), abs=1e-6)


def test_what_cannot_be_mapped_is_left_out_unless_asked_for(tmp_path_factory, tmp_path):
    fit = fitted(tmp_path_factory, "table")
    with pytest.warns(GeooccWarning, match="--covariate litter=PATH"):
        assert names(fit.write_maps(tmp_path)) == ["field"]
    with pytest.raises(GeooccError, match="litter"):
        fit.write_maps(tmp_path, only="occupancy")
    litter = raster(tmp_path / "litter.tif", np.zeros(SHAPE, np.float32))
    (path,) = fit.write_maps(tmp_path, only="occupancy", covariates={"litter": litter})
    wanted = fit.predict(CENTRES[INSIDE], covariates={"litter": 0})["mean"]
    assert read(path)[0, INSIDE] == pytest.approx(wanted.to_numpy(), abs=1e-6)
    with pytest.warns(GeooccWarning, match="2021"):
        assert "occupancy_2021" not in names(fitted(tmp_path_factory, "factor").write_maps(tmp_path))
    with pytest.raises(GeooccError, match="two seasons"):
        fit.write_maps(tmp_path, only="change")

    nowhere = replace(fit, model=replace(fit.model, plane=None), site_geometry=None)
    with pytest.raises(GeooccError, match="no coordinates"):
        nowhere.write_maps(tmp_path / "none")
    with pytest.warns(GeooccWarning, match="no coordinates"):
        assert render_maps(nowhere, tmp_path / "none") == []
    assert not write_result_layers(nowhere, tmp_path / "none" / "layers.gpkg")
    assert not (tmp_path / "none").exists()


def test_inputs_and_earlier_maps_stay_whole(tmp_path_factory, tmp_path):
    fit = fitted(tmp_path_factory, "static")
    layer = raster(tmp_path / "field.tif", ELEVATION)
    fit.write_maps(tmp_path, only="occupancy")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(GeooccError, match="never overwritten"):
        fit.write_maps(tmp_path, covariates={"elev": layer})
    blank = raster(tmp_path.parent / "blank.tif", np.full(SHAPE, np.nan, np.float32))
    with pytest.raises(GeooccError, match="No cell"):
        fit.write_maps(tmp_path, only="occupancy", covariates={"elev": blank})
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}
    (tmp_path / "kept.tif").write_bytes(before[tmp_path / "occupancy.tif"])
    assert [one.path.name for one in find_maps(tmp_path)] == ["occupancy.tif"]


def test_names_are_safe_and_distinct_on_windows():
    given = ["../up", "a:b", "a/b", "A_B", "nul", "COM1.x", "end. ", "", "é" * 200, "spatial(time='ar1')"]
    wanted = ["_up", "a_b", "a_b~2", "A_B~3", "_nul", "_COM1.x", "end", "_", "é" * 50, "spatial(time='ar1')"]
    assert distinct_names(given) == wanted


def fit_case(name, **changes):
    folder = SHARED / "cases" / name
    if not folder.exists():
        pytest.skip("the reference data are not beside this checkout")
    project = tomllib.loads((folder / "project.toml").read_text())
    surveys = geoocc.read_surveys(**project["surveys"] | {"path": folder / project["surveys"]["path"]})
    layers = {"covariates": {key: folder / path for key, path in project.get("covariates", {}).items()}}
    layers |= {"mesh": folder / project["mesh"]["path"], "priors": project["priors"]}
    return geoocc.fit(surveys, **project["model"] | layers | changes)


def test_the_tutorials_map_recovers_its_truth(tmp_path):
    data = SHARED / "data" / "tutorial"
    fit = fit_case("tutorial-spatial", mesh={"boundary": data / "boundary.gpkg", "max_edge": (15, 30)})
    mean, _, lower, _, upper = read(fit.write_maps(tmp_path, only="occupancy")[0])
    truth = read(data / "true_occ_probs.tif")[0]
    assert np.sqrt(np.mean((mean - truth) ** 2)) < 0.085
    assert np.mean((lower <= truth) & (truth <= upper)) >= 0.88


def test_the_tutorials_trend_map_recovers_its_truth(tmp_path):
    data = SHARED / "data" / "tutorial"
    (path,) = fit_case("tutorial-svc").write_maps(
        tmp_path, only="occupancy", seasons=5, template=data / "x_covariat.tif"
    )
    assert np.sqrt(np.mean((read(path)[0] - read(data / "spatio_svc_probs.tif")[4]) ** 2)) < 0.13


@pytest.mark.parametrize("occupancy", ["0 + spatial()", "wet"])
def test_a_world_template_across_the_antimeridian(tmp_path, occupancy):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"lon": random.uniform(179, 181, 80), "lat": random.uniform(-18, -16, 80), "days": 4})
    table = table.assign(seen=random.binomial(4, 0.5 * (table["lon"] > 180)), lon=(table["lon"] + 180) % 360 - 180)
    surveys = geoocc.read_surveys(table, detections="seen", trials="days", x="lon", y="lat", crs=4326)
    wet = write_raster(tmp_path / "wet.tif", random.random((60, 1440)), lattice(0.25, -180, -10), "EPSG:4326")
    fit = geoocc.fit(surveys, occupancy=occupancy, covariates={"wet": wet}, method="laplace")
    (path,) = fit.write_maps(tmp_path, only="occupancy")
    centres = Grid.of(path).centres((0, 0, 60, 1440))
    near = (np.abs(centres[:, 0]) > 179) & (np.abs(centres[:, 1] + 17) < 1)
    found = read(path)[0, near]
    assert found == pytest.approx(fit.predict(centres[near])["mean"].to_numpy(), abs=1e-6)
    zone = fit.zones(shapely.Polygon([(179, -18), (-179, -18), (-179, -16), (179, -16)]))
    assert (zone["mean"].item(), zone["mapped_share"].item()) == pytest.approx((found.mean(), 1), abs=0.005)


def test_a_huge_template_is_cut_to_the_study_area(tmp_path_factory, tmp_path):
    fit, country = fitted(tmp_path_factory, "static"), Grid((100, 0, 0, 0, -100, 6_500_000), 9000, 9000, CRS(UTM))
    cut, whole = (
        fit.write_maps(tmp_path / n, only="occupancy", template=t)[0] for n, t in (("a", country), ("b", None))
    )
    assert np.array_equal(read(cut), read(whole).reshape(5, *SHAPE)[:, 2:-2, 2:-2].reshape(5, -1), equal_nan=True)


def test_an_unnamed_term_has_a_plain_name_and_the_mask_of_occupancy(tmp_path):
    table = survey_table().query("year == 2019")
    surveys = geoocc.read_surveys(table, site="site", detections="seen", trials=5, x="east", y="north", crs=UTM)
    cover = {"path": raster(tmp_path / "cover.tif", COVER), "categorical": True}
    fit = geoocc.fit(
        surveys,
        occupancy="cover + scale(elev) + spatial() + spatial(by=scale(elev)) + iid(district)",
        detection="spatial()",
        covariates={"elev": raster(tmp_path / "elev.tif", ELEVATION), "cover": cover},
        regions={"district": DISTRICTS},
        mesh={"boundary": BOUNDARY, "max_edge": (2000, 4000)},
        method="laplace",
    )
    paths = fit.write_maps(tmp_path / "all")
    assert names(paths)[:5] == ["occupancy", "field", "slope_elev", "district_effect", "detection_field"]
    mapped = np.isfinite(read(paths[0])[0])
    assert mapped.sum() == INSIDE.sum() - 4
    for path in paths[1:5]:
        assert (np.isfinite(read(path)) == mapped).all()
    for name in ("spatial()", "field"):
        (alone,) = fit.write_maps(tmp_path / "alone", only=name)
        assert (alone.name, find_maps(alone.parent)[0].quantity) == ("field.tif", "spatial()")
        assert np.array_equal(read(alone), read(paths[1]), equal_nan=True)
        points = fit.predict(CENTRES[mapped], quantity=name)
        assert points["mean"].to_numpy() == pytest.approx(read(alone)[0, mapped], abs=1e-6)

    occupancy = fit.model.parts["occupancy"]
    terms = [msgspec.structs.replace(term, name="Field") if term.by else term for term in occupancy.terms]
    renamed = replace(fit.model, parts=fit.model.parts | {"occupancy": msgspec.structs.replace(occupancy, terms=terms)})
    assert (plain_names(renamed)["Field"], plain_names(renamed)["spatial()"]) == ("Field", "field2")


@pytest.mark.parametrize("name", ["static", "trend"])
def test_tiles_are_freed_without_the_garbage_collector(tmp_path_factory, tmp_path, name):
    fit = fitted(tmp_path_factory, name)
    gc.collect()
    gc.disable()
    try:
        render_maps(fit, tmp_path, tile=20)
        kept = sum(type(one) is Places for one in gc.get_objects())
    finally:
        gc.enable()
    assert kept == 0
