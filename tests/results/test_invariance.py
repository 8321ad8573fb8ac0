"""A fit depends on the survey, and not on how it was written down."""

import numpy as np
import pytest
from pyproj import Transformer
from survey_tables import read, survey_table

import geoocc

FIXED = {"occupancy": "elev + I(elev**2) + cover + cover:elev", "detection": "wind"}
FIELD = {"occupancy": "elev + spatial() + spatial(by=slope)", "detection": "wind", "method": "laplace"}


def psi(surveys, model):
    fit = geoocc.fit(surveys, **model)
    return fit.fitted().set_index("site")["psi"], fit.record["log_marginal_likelihood"]


@pytest.fixture(scope="module", params=[(FIXED, 0), (FIXED, 1), (FIELD, 2)], ids=["fixed0", "fixed1", "field"])
def case(request):
    model, seed = request.param
    table = survey_table(seed, sites=250, visits=4)
    table["slope"] = np.sin(table.elev)
    model = model | ({"mesh": {"max_edge": "3 km"}} if model is FIELD else {})
    return table, model, *psi(read(table), model)


def test_row_order_and_layout(case):
    table, model, expected, _ = case
    np.testing.assert_array_equal(psi(read(table.sample(frac=1, random_state=0)), model)[0], expected)
    wide = table.pivot(index=["site", "year", "east", "north", "elev", "cover", "slope"], columns="visit")
    wide.columns = [f"{name}.{visit}" for name, visit in wide.columns]
    np.testing.assert_allclose(psi(read(wide.reset_index()), model)[0], expected, atol=1e-9)


def test_site_names(case):
    table, model, expected, _ = case
    names = {site: f"{999 - index:04}" for index, site in enumerate(expected.index)}
    found = psi(read(table.assign(site=table.site.map(names))), model)[0]
    np.testing.assert_allclose(found[list(names.values())], expected, atol=1e-4)


def test_units_of_covariates(case):
    table, model, expected, evidence = case
    changed = table.assign(elev=table.elev * 3.28 + 1000, wind=table.wind / 1000 + 273, slope=table.slope * 100)
    found, found_evidence = psi(read(changed), model)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert found_evidence == pytest.approx(evidence, abs=1e-3)


@pytest.mark.parametrize(("crs", "rms"), [("+proj=utm +zone=33 +datum=WGS84 +units=ft", 0.003), ("EPSG:4326", 0.01)])
def test_units_and_crs_of_coordinates(case, crs, rms):
    table, model, expected, _ = case
    east, north = Transformer.from_crs("EPSG:32633", crs, always_xy=True).transform(table.east, table.north)
    found = psi(read(table.assign(east=east, north=north), crs=crs), model)[0]
    assert np.sqrt(np.mean((found - expected) ** 2)) < rms
