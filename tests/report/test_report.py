import base64
import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import shapely
from bs4 import BeautifulSoup
from matplotlib.text import Text
from PIL import Image
from scipy import stats

import geoocc
from geoocc.gis.crs import Plane
from geoocc.model.terms import Statement
from geoocc.report import notebook_html
from geoocc.report.estimates import coefficient_priors, hyperparameter_prior
from geoocc.report.methods import methods
from geoocc.report.subject import Subject
from geoocc.report.view import View
from geoocc.simulation import simulate
from geoocc.simulation.landscape import CRS_CODE, island

HOSTILE = ['<b>&"', "$x$", r"$\broken{$", "{{ 7 * 7 }}", "<script>alert(1)</script>"]
PLACED = {"x": "x", "y": "y", "crs": CRS_CODE}


def surveys(table, **options):
    season = "year" if "year" in table else None
    return geoocc.read_surveys(table, site="site", season=season, detections="detected", **options)


def report(fit, folder, **options):
    fit.write_report(folder / "report.html", **options)
    return BeautifulSoup((folder / "report.html").read_text(encoding="utf-8"), "html.parser")


def figures(page):
    return [article["id"].removeprefix("figure-") for article in page.select("article[id]")]


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("é layers")
    island().write_rasters(folder)
    return folder


@pytest.fixture(scope="module")
def spatial(layers):
    """A loaded model with a field and a trend, and its maps on a coarse grid in degrees."""
    profile = {"width": 110, "height": 50, "count": 1, "dtype": "uint8", "crs": "EPSG:4326"}
    with rasterio.open(layers / "grid.tif", "w", transform=rasterio.Affine(0.01, 0, -15.55, 0, -0.01, 54.6), **profile):
        pass
    fit = geoocc.fit(
        surveys(simulate("varying-coefficient", sites=150, seasons=2).surveys, **PLACED),
        occupancy="scale(elev) + scale(year) + spatial(range=('20 km', 0.4), name='<b>$x$')",
        covariates={"elev": layers / "elevation.tif"},
        mesh={"boundary": island().boundary, "max_edge": "6 km"},
        template=layers / "grid.tif",
        priors={"detection": "logistic(0.5, 2)"},
        method="laplace",
    )
    fit.save(layers / "model.geoocc")
    fit.write_maps(layers / "maps")
    return geoocc.load(layers / "model.geoocc")


@pytest.fixture(scope="module")
def plain():
    table = simulate("static", sites=200).surveys
    table["kind"] = np.array(HOSTILE)[table["site"].str[1:].astype(int) % len(HOSTILE)]
    table["team"] = np.array(HOSTILE)[table.index % len(HOSTILE)]
    return geoocc.fit(surveys(table), occupancy="kind", detection="wind + iid(team)", method="laplace")


def test_a_report_is_one_offline_file_with_the_checks_first(spatial, layers, tmp_path):
    page = report(spatial, tmp_path, maps=layers / "maps")
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]
    assert [section["id"] for section in page("section")] == ["checks", "maps", "estimates", "change", "fit", "methods"]
    maps = ["map", "bounds", "seasons", "fields", "extrapolation", "mesh"]
    assert figures(page) == [*maps, "effects", "priors", "curves", "trend", "change", "residuals", "fit-test"]
    assert not page(["script", "link", "b"]) and all(link["href"].startswith("#") for link in page("a"))
    for image in page("img"):
        data = base64.b64decode(image["src"].removeprefix("data:image/png;base64,"), validate=True)
        assert image["alt"] and np.asarray(Image.open(io.BytesIO(data))).std() > 5


@pytest.mark.parametrize("written", [True, False])
def test_a_pixel_shows_the_cell_under_it_whatever_the_crs(spatial, layers, written):
    atlas = Subject(spatial, layers / "maps" if written else None).atlas
    grid, shown = atlas.view.grid(90), atlas.read(atlas.named("occupancy")[-1], "sd", 90).ravel()
    to_degrees = pyproj.Transformer.from_crs(CRS_CODE, 4326, always_xy=True)
    places = zip(*to_degrees.transform(*grid.centres((0, 0, grid.height, grid.width)).T), strict=True)
    with rasterio.open(layers / "maps" / "occupancy_2020.tif") as raster:
        expected = np.array([values[0] for values in raster.sample(places, indexes=2)])
    both = (expected >= 0) & np.isfinite(shown)
    assert both.mean() > 0.3 and np.mean((expected >= 0) != np.isfinite(shown)) < 0.002
    assert np.allclose(shown[both], expected[both], atol=1e-4)


def test_the_trend_is_the_mean_of_the_maps(spatial, layers):
    trend = Subject(spatial).area_trend
    for season, mean in zip(trend["season"], trend["mean"], strict=True):
        with rasterio.open(layers / "maps" / f"occupancy_{season}.tif") as raster:
            assert mean == pytest.approx(raster.read(1, masked=True).mean(), abs=0.01)


@pytest.mark.filterwarnings("ignore:.*stretches distances")
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:2263", "EPSG:32618"])
def test_the_scale_bar_is_true_on_the_ground(plain, crs):
    xy = np.column_stack(pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform([-74.2, -73.6], [40.6, 40.9]))
    plane = Plane.around(xy, crs)
    points = shapely.points(np.resize(xy, (len(plain.site_ids), 2)))
    fit = replace(plain, model=replace(plain.model, plane=plane), site_geometry=points)
    figure = fit.plot("sites")
    (bar,), (words,) = (figure.findobj(lambda one, gid=gid: one.get_gid() == gid) for gid in ("scale bar", "scale"))
    middle = View.of(fit).bounds[1::2].mean()
    ends = plane.unproject([[x, middle] for x in bar.get_xdata()[[0, -1]]], "EPSG:4326")
    assert words.get_text() == "10 km"
    assert pyproj.Geod(ellps="WGS84").inv(*ends.ravel())[2] == pytest.approx(10_000, rel=0.002)
    across, down = bar.axes.transData.transform([1, 1]) - bar.axes.transData.transform([0, 0])
    assert across == pytest.approx(down)


def test_names_stay_text_in_the_page_the_notebook_and_the_plots(plain, tmp_path):
    check = {"name": "<i>", "passed": False, "message": HOSTILE[-1], "advice": "Do <this>."}
    fit = replace(plain, record=plain.record | {"checks": [*plain.record["checks"], check]})
    page = report(fit, tmp_path)
    assert "Do <this>." in page.select("#checks dd")[0].text + page.select("#checks .failed dd")[-1].text
    assert "failed the checks of" in page.select_one("#methods").text and "no coordinates" in page.text
    for soup in (page, BeautifulSoup(notebook_html(fit), "html.parser")):
        assert not soup(["b", "i", "script"]) and sum(name in soup.text for name in HOSTILE) >= len(HOSTILE) - 1
    for name in ("effects", "groups", "priors", "curves"):
        figure = plain.plot(name)
        figure.savefig(io.BytesIO(), dpi=30)
        dollars = [text for text in figure.findobj(Text) if "$" in text.get_text()]
        assert dollars and not any(text.get_parse_math() for text in dollars)


def test_twenty_seasons_and_sixty_coefficients_by_maximum_likelihood(tmp_path):
    table = simulate("dynamic", sites=120, seasons=20).surveys
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(len(table), 60))).add_prefix("noise_")
    made = surveys(table.join(noise)[table["year"] != 2025], **PLACED)
    formulas = {"detection": " + ".join(noise), "colonisation": "1", "extinction": "1"}
    page = report(geoocc.fit(made, method="ml", **formulas), tmp_path)
    assert {"seasons", "turnover", "trend"} <= set(figures(page)) and "priors" not in figures(page)
    assert len(page.select("#figure-seasons img")) == 6 and "6 of the 20 seasons" in page.text
    assert "12 of 60 curves" in page.text and all(name in page.select_one("table").text for name in noise)
    assert "maximum likelihood" in page.select_one("#methods").text
    assert "credible" not in page.text and "prior" not in page.select_one("#methods").text


def test_the_methods_say_what_ran(spatial):
    text = " ".join(methods(spatial))
    for words in (
        "150 sites over 2 seasons (2019 to 2020)",
        "P(range < 20 km) = 0.4",
        "logistic(0.5, 2) for every detection coefficient",
        "Other coefficients had normal priors",
        f"{len(spatial.model.mesh.nodes)} nodes",
        "Laplace",
        f"geoocc {geoocc.__version__}",
    ):
        assert words in text
    assert "Monte Carlo" not in text


def test_the_priors_drawn_are_those_stated():
    table = simulate("static", sites=100).surveys
    priors = {"occupancy.Intercept": "normal(1, 3)", "detection.wind": "logistic(-1, 0.5)"}
    parts = geoocc.fit(surveys(table), detection="wind", priors=priors).model.parts
    at = np.linspace(-6, 6, 13)
    intercept, wind = coefficient_priors(parts["detection"])
    assert np.allclose(coefficient_priors(parts["occupancy"])[0].below(at), stats.norm.cdf(at, 1, 3))
    assert np.allclose(wind.below(at), stats.logistic.cdf(at, -1, 0.5))
    # By default the prior is on the mean logit, so the intercept is that less the slope times the mean wind.
    random = np.random.default_rng(1)
    sample = random.normal(0, 1.75, 50_000) - table["wind"].mean() * random.logistic(-1, 0.5, 50_000)
    assert np.allclose(intercept.below(at), (sample[:, None] < at).mean(axis=0), atol=0.025)
    for parameter, below in (("range", 0.2), ("sigma", 0.8), ("rho", 0.9), ("mix", 0.6)):
        assert hyperparameter_prior(Statement(parameter, 0.6, 0.2)).below(0.6) == pytest.approx(below, abs=0.002)


def test_a_figure_that_does_not_apply_is_refused_with_those_that_do(plain):
    with pytest.raises(geoocc.GeooccError, match=r"no coordinates.*effects, groups, priors, curves, residuals"):
        plain.plot("map")


def test_maps_of_another_model_are_refused(spatial, layers, tmp_path):
    other = geoocc.fit(surveys(simulate("static", sites=60).surveys, **PLACED))
    with pytest.raises(geoocc.GeooccError, match="other formulas"):
        other.write_report(tmp_path / "report.html", maps=layers / "maps")
    assert not list(tmp_path.iterdir())


def test_a_missing_layer_costs_only_the_maps_and_an_input_is_never_replaced(tmp_path):
    simulate("static", sites=60).write(tmp_path)
    made = geoocc.read_surveys(tmp_path / "surveys.csv", site="site", detections="detected", **PLACED)
    fit = geoocc.fit(made, occupancy="scale(elev)", covariates={"elev": tmp_path / "elevation.tif"})
    with pytest.raises(geoocc.GeooccError, match="inputs"):
        fit.write_report(tmp_path / "elevation.tif")
    (tmp_path / "elevation.tif").unlink()
    page = report(fit, tmp_path)
    assert figures(page)[0] == "sites" and "elevation.tif" in page.select_one("#checks").text


def test_plots_leave_matplotlib_as_it_was(spatial, layers):
    script = (
        "import sys, geoocc, matplotlib; before = list(dict.items(matplotlib.rcParams))\n"
        "geoocc.load(sys.argv[1]).plot('mesh').canvas.draw()\n"
        "assert 'matplotlib.pyplot' not in sys.modules and list(dict.items(matplotlib.rcParams)) == before"
    )
    done = subprocess.run([sys.executable, "-c", script, layers / "model.geoocc"], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
