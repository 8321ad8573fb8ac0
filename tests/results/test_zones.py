"""Zone means, against averages of the draws over cells."""

import numpy as np
import pytest
import shapely
from geopandas import GeoDataFrame
from landscape import BOUNDARY, CENTRES, DISTRICTS, NORTH, UTM, WEST, coefficients, effects, fitted, read, static_logits
from rigid import with_a_rigid_field
from scipy.special import expit

from geoocc.errors import GeooccError
from geoocc.results import zones
from geoocc.results.scores import statistics

pytestmark = pytest.mark.filterwarnings("ignore:'cover' has classes")


def cells(row, column, height, width):
    west, north = WEST + 100 * column, NORTH - 100 * row
    return shapely.box(west, north - 100 * height, west + 100 * width, north)


def test_zones_average_each_draw_over_their_area(tmp_path_factory):
    fit = with_a_rigid_field(fitted(tmp_path_factory, "static"))
    psi = expit(static_logits(fit))
    shapes = {
        "block": cells(10, 10, 5, 8),
        "cut": cells(10, 10.5, 1, 1.5),
        "edge": cells(30, -2, 2, 10),
        "far": cells(500, 500, 2, 2),
        "speck": cells(12.5, 12.5, 1e-4, 1e-4),
        "world": cells(-2000, -2000, 4000, 4000),
    }
    layer = GeoDataFrame({"name": list(shapes)}, geometry=list(shapes.values()), crs=UTM)
    found = fit.zones(layer, id="name").set_index("zone")
    mapped, grid = shapely.contains_xy(BOUNDARY, *CENTRES.T) & np.isfinite(psi[:, 0]), psi.reshape(40, 50, -1)
    wanted = {
        "block": (grid[10:15, 10:18].mean(axis=(0, 1)), 1),
        "cut": ((grid[10, 10] + 2 * grid[10, 11]) / 3, 1),
        "edge": (grid[30:32, 2:8].mean(axis=(0, 1)), 0.6),
        "speck": (grid[12, 12], 1),
        "world": (psi[mapped].mean(axis=0), mapped.sum() / 4000**2),
    }
    for name, (draws, share) in wanted.items():
        assert found.loc[name, list(statistics(draws))].to_dict() == pytest.approx(statistics(draws), abs=1e-3)
        assert found.loc[name, "mapped_share"] == pytest.approx(share, rel=1e-3)
    assert (np.isnan(found.loc["far", "mean"]), found.loc["far", "mapped_share"]) == (True, 0)
    assert "change" not in found
    with pytest.raises(GeooccError, match="lies on the map"):
        fit.zones(shapes["far"])


def test_change_and_decline_are_joint(tmp_path_factory):
    fit = fitted(tmp_path_factory, "trend")
    found = fit.zones(DISTRICTS.to_crs(4326), id="code", change=(2020, 2022))
    assert (found.crs, found["season"].tolist()) == (4326, ["2020", "2022"] * 5)
    before, after = found[::2].reset_index(), found[1::2].reset_index()
    assert before["change"].isna().all()
    assert after["change"].to_numpy() == pytest.approx((after["mean"] - before["mean"]).to_numpy(), abs=1e-6)
    slopes = effects(fit, "slope") + coefficients(fit)["scale(year)"]
    assert after["p_decline"].to_numpy() == pytest.approx((slopes < 0).mean(axis=1), abs=0.002)


def test_a_sample_of_cells_gives_the_trend(tmp_path_factory, tmp_path, monkeypatch):
    fit = fitted(tmp_path_factory, "autologistic")
    means = [np.nanmean(read(path)[0]) for path in fit.write_maps(tmp_path, only="occupancy")]
    assert zones.season_trend(fit)["mean"].tolist() == pytest.approx(means, abs=1e-4)
    monkeypatch.setattr(zones, "_CELLS_FOR_TREND", 300)
    assert zones.season_trend(fit)["mean"].tolist() == pytest.approx(means, abs=0.01)
