"""An edited neighbour graph, from the project file to every output."""

from pathlib import Path

import geopandas
import pytest
from studies import PROJECT, contents, write_study

import geoocc
from geoocc.cli import execute
from geoocc.gis.gal import gal_text
from geoocc.report.methods import methods
from geoocc.results.layers import write_result_layers

CELLS = '[regions]\ncell = { boundary = "halves.gpkg", size = 2500, shape = "square" }\n'
TEXT = PROJECT.replace('"scale(elev)"', '"bym(cell)"') + 'method = "laplace"\n' + CELLS


def drawn(path, layer):
    return {frozenset(pair) for pair in geopandas.read_file(path, layer=layer)[["from_id", "to_id"]].to_numpy()}


def pairs(graph):
    return {frozenset(pair) for pair, weight in graph.adjacency.items() if weight}


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """Sixteen cells, with opposite corners joined and the link from 1 to 2 cut. Returns their links."""
    monkeypatch.chdir(tmp_path)
    graph = geoocc.neighbours(write_study(tmp_path, TEXT))
    rows = {name: set(row) for name, row in graph.neighbors.items()}
    for one, other in (("1", "16"), ("16", "1"), ("1", "2"), ("2", "1")):
        rows[one] ^= {other}
    Path("edited.gal").write_text(gal_text(rows, layer="regions", column="id"))
    Path("project.toml").write_text(TEXT.replace('"square"', '"square", neighbours = "edited.gal"'))
    return pairs(graph) ^ {frozenset(["1", "16"]), frozenset(["1", "2"])}


def test_every_output_shows_the_graph_that_was_used(edited):
    assert "42 links. Against the regions that touch, the given graph adds 1 and removes 1." in str(
        geoocc.check_project("project.toml")
    )
    fit = geoocc.read_project("project.toml").fit()
    fit.write("results")
    assert pairs(geoocc.neighbours("project.toml")) == pairs(geoocc.neighbours(fit)) == edited
    cut = "halves.gpkg --size 2500 --shape square --neighbours edited.gal"
    for number, source in enumerate(["project.toml --regions cell", "results", "results/model.geoocc", cut]):
        assert execute(f"neighbours {source} --out {number}.gpkg".split()) == 0
        assert drawn(f"{number}.gpkg", "links") == edited
        assert Path(f"{number}.gal").read_text().startswith("0 16 regions id\n")
        assert pairs(geoocc.neighbours(f"{number}.gpkg", neighbours=f"{number}.gal")) == edited
    Path("edited.gal").unlink()
    loaded = geoocc.load("results")
    write_result_layers(loaded, "layers.gpkg")
    assert drawn("layers.gpkg", "links_cell") == edited
    assert "We supplied the neighbour graph of cell (links: 42; added" in methods(loaded)[0]


@pytest.mark.parametrize(
    ("line", "clue"),
    [
        ("project.toml --out edited.gpkg", "never overwritten"),
        ("halves.gpkg --size 2500 --shape square --neighbours edited.gal --out edited.gal", "never overwritten"),
        ("halves.gpkg --size 2500 --out halves.gpkg", "never overwritten"),
        ("halves.gpkg --id name --neighbours edited.gal", "match no region"),
        ("halves.gpkg --regions cell", "Leave it out"),
        ("project.toml --regions cel", "Did you mean 'cell'"),
        ("project.toml --id name", "its own IDs"),
        ("project.toml --size 100", "its own regions"),
    ],
)
def test_refusals_change_nothing(edited, capsys, line, clue):
    before = contents(Path())
    assert execute(["neighbours", *line.split()]) == 2
    assert clue in " ".join("".join(capsys.readouterr()).split())
    assert contents(Path()) == before


def test_check_names_a_one_way_link_once(tmp_path):
    regions = '[regions]\nhalf = { path = "halves.gpkg", id = "name", neighbours = "halves.gal" }\n'
    project = write_study(tmp_path, PROJECT.replace('"scale(elev)"', '"bym(half)"') + regions)
    (tmp_path / "halves.gal").write_text("0 2 halves name\nhills 1\nlow_land\nlow_land 0\n")
    (problem,) = geoocc.check_project(project).problems
    assert "hills lists low_land (line 2)" in str(problem)


def test_one_of_several_layers_must_be_chosen(tmp_path):
    project = write_study(tmp_path, TEXT + 'half = { path = "halves.gpkg", id = "name" }\n')
    with pytest.raises(geoocc.GeooccError, match="several region layers: cell, half"):
        geoocc.neighbours(project)
    assert pairs(geoocc.neighbours(project, regions="half")) == {frozenset(["hills", "low land"])}
