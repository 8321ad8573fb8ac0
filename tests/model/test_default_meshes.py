"""The mesh and range prior that are chosen when the user gives none."""

import numpy as np
import pytest
from judged import read, simulate

from geoocc import GeooccWarning, limits
from geoocc.gis.ground import diameter, lone_sites, range_scale
from geoocc.gis.meshing import build_mesh
from geoocc.model.design import build_design
from geoocc.model.refinement import MOST_MOVEMENT, refine_mesh

PARK = np.random.default_rng(0).uniform(0, 40, (300, 2))


def refined(table, **options):
    return refine_mesh(build_design(read(table), occupancy="cover + spatial()", detection="wind", **options))


@pytest.mark.parametrize("gap", [300, 1000, 30_000])
def test_the_gap_between_two_parks_changes_neither_prior_nor_edges(gap):
    sites = np.vstack([PARK[:150], PARK[150:] + np.array([gap, 0])])
    mesh = build_mesh(sites=sites)
    assert 12 < range_scale(sites) < 25
    assert mesh.edge_length_at(sites).max() < 4 and len(mesh.nodes) < 2000
    assert mesh.edge_length_at([(gap / 2, 20)])[0] > 12


def test_a_filled_area_keeps_a_quarter_of_its_diameter_and_routes_count_as_sites():
    assert range_scale(PARK) == pytest.approx(diameter(PARK) / 4)
    stops = np.repeat(PARK[:150], 10, axis=0) + np.random.default_rng(1).normal(0, 0.01, (1500, 2))
    assert range_scale(stops) > 2 and len(build_mesh(sites=stops).nodes) < 4000


def test_a_lone_far_site_is_named_and_harms_nothing():
    table = simulate(1, sites=200)
    before = refined(table)
    table.loc[table["site"] == 17, "north"] += 1500
    with pytest.warns(GeooccWarning, match="Site 17 is further"):
        after = refined(table)
    priors = [one.design.model.terms[0][1].priors[0].value for one in (before, after)]
    assert priors[1] == pytest.approx(priors[0], rel=0.35) and after.edge == pytest.approx(before.edge, rel=0.35)
    assert not lone_sites(PARK).any()


def test_a_short_range_refines_the_mesh_but_never_the_users(monkeypatch):
    table = simulate(1, sites=2000, field=2, reach=5)
    found = refined(table)
    assert found.edge < 0.7 * found.record["first_edge"] and found.record["movement"] < MOST_MOVEMENT
    given = refined(table, mesh={"max_edge": 10})
    assert given.record is None and len(given.design.model.mesh.nodes) < 400
    monkeypatch.setattr(limits, "REFINED_NODES", 1500)
    held = refined(table)
    assert held.record["at_budget"] and len(held.design.model.mesh.nodes) < 1600


def test_an_absent_field_refines_nothing():
    record = refined(simulate(1, sites=600)).record
    assert record["edge"] == record["first_edge"] and not record["at_budget"]
