"""Neighbour graphs that users bring: GAL files, and libpysal's Graph and W."""

import re
import subprocess
import sys

import geopandas
import libpysal
import numpy as np
import pytest
import scipy.sparse as sp
from libpysal.graph import Graph, read_gal
from shapely import box

import geoocc
from geoocc.errors import GeooccError, GeooccWarning
from geoocc.gis.crs import Plane
from geoocc.gis.gal import gal_text
from geoocc.gis.regions import cut_regions, links, read_regions
from geoocc.model.blocks import prior_block
from geoocc.model.terms import Regional, Statement

pytestmark = pytest.mark.filterwarnings("error::geoocc.errors.GeooccWarning")

# Four regions in a row and an island, in an order that is not that of their IDs.
CODES = ["low land", "007", "Åre", "10", "isle"]
LAYER = geopandas.GeoDataFrame({"code": CODES}, geometry=[box(x, 0, x + 1, 1) for x in (0, 1, 2, 3, 9)], crs=32633)
FERRY = "0 5 districts code\nlow_land 1\n007\n007 2\nlow_land Åre\nÅre 2\n007 10\n10 2\nÅre isle\nisle 1\n10\n"


def chain(names):
    """Each name linked to the next."""
    return {name: [names[k] for k in (i - 1, i + 1) if 0 <= k < len(names)] for i, name in enumerate(names)}


def as_sets(neighbours):
    return {name: set(others) for name, others in neighbours.items()}


def used(graph, layer=LAYER, id="code"):
    return as_sets(read_regions(layer, id=id, neighbours=graph).neighbour_ids())


def with_header(header, neighbours):
    text = gal_text({str(name): list(map(str, row)) for name, row in neighbours.items()}, layer="a", column="b")
    return header + "\n" + text.partition("\n")[2]


@pytest.fixture
def gal(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "edited.gal").write_bytes(text.encode(encoding))
        return tmp_path / "edited.gal"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", " \r\r\n"])
def test_encodings_and_line_ends(gal, encoding, ending):
    assert used(gal(FERRY.replace("\n", ending), encoding)) == as_sets(chain(CODES))


@pytest.mark.parametrize("header", ["5", "0 5", '0 5 "my districts" CODE', "0 5 unknown unknown", "0\t5\tx\tabsent"])
def test_headers_over_ids(gal, header):
    assert used(gal(with_header(header, chain(CODES)))) == as_sets(chain(CODES))


@pytest.mark.parametrize("island", ["isle 0\n\n", "isle 0\n"])
def test_an_island_may_lack_its_empty_line(gal, island):
    text = with_header("0 5 a code\n" + island[:-1], chain(CODES[:4]))
    assert used(gal(text)) == as_sets(chain(CODES[:4])) | {"isle": set()}


@pytest.mark.parametrize("first", [0, 1])
def test_record_numbers_follow_the_layer_and_not_the_sorted_ids(gal, first):
    records = chain(range(first, first + 5))
    for header in ("5", "0 5 unknown unknown", "0 5 NA NA", "0 5 districts"):
        with pytest.warns(GeooccWarning, match="features in order"):
            assert used(gal(with_header(header, records))) == as_sets(chain(CODES))
    assert used(gal(with_header("0 5 districts ogc_fid", records))) == as_sets(chain(CODES))
    assert used(gal(with_header("5", records)), id=None) == as_sets(chain("12345"))
    with pytest.raises(GeooccError, match="match no region"):
        used(gal(with_header("0 5 districts code", records)))


def test_records_of_one_region_are_merged(gal):
    path = gal(with_header("0 5 districts ogc_fid", chain(range(5))))
    assert used(path, LAYER.assign(code=list("aabbc"))) == as_sets(chain("abc"))


def test_a_header_that_names_another_column_is_followed(gal):
    layer = LAYER.assign(code=[1, 2, 3, 4, 5], POLY_ID=[3, 1, 5, 2, 4])
    assert used(gal(with_header("0 5 districts POLY_ID", chain("31524"))), layer) == as_sets(chain("12345"))


@pytest.mark.parametrize("codes", [list("31524"), ["03", "01", "05", "02", "04"]])
def test_numbers_that_could_be_ids_or_records(gal, codes):
    layer = LAYER.assign(code=codes)
    for written, reading in (("31524", "values of 'code'"), ("12345", "features in order")):
        with pytest.warns(GeooccWarning, match=reading):
            assert used(gal(with_header("5", chain(written))), layer) == as_sets(chain(codes))
    apart = layer.set_geometry([box(2 * x, 0, 2 * x + 1, 1) for x in range(5)], crs=32633)
    with pytest.raises(GeooccError, match=r"'0 5 regions code' for IDs, or '0 5 regions ogc_fid'"):
        used(gal(with_header("5", chain("12345"))), apart)


@pytest.mark.parametrize(
    ("old", "new", "clues"),
    [
        ("isle 1\n10", "isle 0\n", ["asymmetric", "10 lists isle (line 8)"]),
        ("isle 1\n10", "isle 2\n10 isle", ["own neighbours: isle (line 10)"]),
        ("isle 1\n10", "isle 2\n10 10", ["repeated: isle lists 10 (line 10)"]),
        ("isle 1\n10", "isle 1\n10\nisle 1\n10", ["more than one entry: isle (line 10), isle (line 12)"]),
        ("isle 1\n10", "", ["missing from the graph: isle", "no entry of their own: 10 lists isle", "counts 5"]),
        ("007", "7", ["match no region: 7 (line 4)", "missing from the graph: 007"]),
        ("0 5", "0 6", ["counts 6 regions, but it lists 5"]),
        ("10 2", "10 1", ["line 8: the count of neighbours for 10 is 1, but line 9 lists 2"]),
        ("10 2", "10 two", ["line 8: expected"]),
        ("low_land 1", "low land 1", ["line 2: expected", "underscore"]),
        ("isle 1\n10", "isle 1", ["line 10: the file ends"]),
        ("0 5 districts code\n", "", ["line 1: a GAL file starts"]),
        (FERRY, "", ["line 1: a GAL file starts"]),
        (FERRY, "0 5 districts code\n007 10 1.5", ["line 2: expected"]),
    ],
)
def test_faults_in_a_file_are_named(gal, old, new, clues):
    with pytest.raises(GeooccError) as raised:
        used(gal(FERRY.replace(old, new)))
    assert all(clue in str(raised.value) for clue in [*clues, "edited.gal"]), raised.value


def test_what_is_no_graph_is_refused(tmp_path):
    LAYER.to_file(tmp_path / "a.gpkg")
    for given, clue in [(tmp_path / "no.gal", "Cannot read"), (tmp_path / "a.gpkg", "line 1"), ([1], "is a list")]:
        with pytest.raises(GeooccError, match=clue):
            used(given)


@pytest.mark.parametrize("kind", [Graph.from_dicts, libpysal.weights.W])
def test_graphs_by_text_and_by_number(kind):
    assert used(kind(chain(CODES))) == as_sets(chain(CODES))
    codes = ["007", "10", "02", "5", "040"]
    for numbers in ([7, 10, 2, 5, 40], [7.0, 10.0, 2.0, 5.0, 40.0]):
        assert used(kind(chain(numbers)), LAYER.assign(code=codes)) == as_sets(chain(codes))
    with pytest.raises(GeooccError, match="match no region: 7"):
        used(kind(chain([7, 10, 2, 5, 40])), LAYER.assign(code=["007", "07", "02", "5", "040"]))
    with pytest.raises(GeooccError, match=re.escape("set_index('code')")):
        used(kind(chain(range(5))))
    assert used(kind(chain(range(5))), id=None) == as_sets(chain("12345"))


@pytest.mark.parametrize("kind", [Graph.from_dicts, libpysal.weights.W])
@pytest.mark.parametrize(
    ("change", "clue"),
    [({"low land": ["007", "isle"]}, "one way only: low land lists isle"), ({"isle": ["10", "isle"]}, "own.*: isle")],
)
def test_faults_in_a_graph_are_named(kind, change, clue):
    with pytest.raises(GeooccError, match=clue):
        used(kind(chain(CODES) | change))


def test_weights_count_only_as_links():
    with pytest.warns(GeooccWarning, match="unequal weights"):
        assert used(Graph.from_dicts(chain(CODES)).transform("R")) == as_sets(chain(CODES))
    weights = {name: [2.0] * len(row) for name, row in chain(CODES).items()}
    cut = Graph.from_dicts(chain(CODES), weights | {"10": [2.0, 0.0], "isle": [0.0]})
    assert used(cut) == used(None)
    with pytest.raises(GeooccError, match="weights: isle to 10"):
        used(Graph.from_dicts(chain(CODES), weights | {"isle": [-1.0]}))


def test_what_comes_out_goes_back_in_and_libpysal_agrees(gal):
    layer = LAYER.assign(code=["007", "010", "002", "005", "040"])
    graph, expected = geoocc.neighbours(layer, id="code"), used(None, layer)
    assert graph.isolates.tolist() == ["040"]
    assert used(graph, layer) == expected
    path = gal(gal_text(expected, layer="my districts", column="code"))
    assert path.read_text().startswith("0 5 my_districts code\n")
    assert used(path, layer) == expected
    numbered = read_gal(path)
    assert set(numbered.neighbors[10]) == {7, 2}
    assert used(numbered, layer) == expected
    numbered.to_gal(path)
    assert used(path, layer) == expected
    with pytest.raises(GeooccError, match="'a b', 'a_b'"):
        gal_text({"a b": [], "a_b": []}, layer="a", column="b")


def test_a_graph_for_other_cells_gets_a_warning():
    cells = cut_regions(box(0, 0, 60, 60), size=10, shape="square")
    shuffled = cells.assign(id=np.random.default_rng(0).permutation(cells["id"]))
    with pytest.warns(GeooccWarning, match="of its 110 links join"):
        read_regions(cells, neighbours=geoocc.neighbours(shuffled))


def test_record_numbers_of_a_table_in_another_order_are_refused(gal):
    cells = cut_regions(box(0, 0, 60, 60), size=10, shape="square")
    rows = read_regions(cells).neighbour_ids()
    shuffled = cells.assign(code="c" + cells["id"].astype(str)).sample(frac=1, random_state=0)
    with pytest.raises(GeooccError, match=r"not the IDs in 'code'.*'0 36 regions ogc_fid'"):
        used(gal(with_header("36", rows)), shuffled)
    with pytest.warns(GeooccWarning, match="of its 110 links join"):
        used(gal(with_header("0 36 regions ogc_fid", rows)), shuffled)


def test_the_graph_is_drawn_and_survives_reprojection(gal):
    regions = read_regions(LAYER.set_geometry(LAYER.translate(5e5, 5e6)), id="code", neighbours=gal(FERRY))
    moved = read_regions(regions, plane=Plane.around(np.array([[0.0, 5e6]]), 32634))
    assert moved.crs != regions.crs
    assert as_sets(moved.neighbour_ids()) == as_sets(chain(CODES))
    assert links(regions).set_index(["from_id", "to_id"]).length["10", "isle"] == pytest.approx(6)
    assert regions.edits() == (1, 0)


def test_a_file_is_read_without_libpysal(gal):
    code = (
        "import sys, shapely; from geoocc.gis.regions import read_regions; "
        "read_regions(shapely.box(0, 0, 1, 1), neighbours=sys.argv[1]); print('libpysal' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, gal("1\n1 0\n")], text=True).strip() == "False"


@pytest.mark.parametrize(
    "components",
    [[CODES], [CODES[:2], CODES[2:4], CODES[4:]], [CODES[:2], CODES[2:]], [[code] for code in CODES]],
    ids=["ferry", "split", "both", "no links"],
)
def test_the_bym_prior_follows_the_graph(gal, components):
    graph = {name: row for component in components for name, row in chain(component).items()}
    regions = read_regions(LAYER, id="code", neighbours=gal(gal_text(graph, layer="a", column="code")))
    ids, structured = regions.ids.tolist(), np.eye(5)
    for component in (one for one in components if len(one) > 1):
        steps = np.diff(np.eye(len(component)), axis=0)
        inverse, places = np.linalg.pinv(steps.T @ steps), [ids.index(name) for name in component]
        structured[np.ix_(places, places)] = inverse / np.exp(np.log(inverse.diagonal()).mean())
    term = Regional(name="", size=5, group="r", labels=ids, priors=[Statement("sigma"), Statement("mix")])
    block = prior_block(term, None, {"r": regions})
    weighed = block.precision.weigh([1.5, 0.7])
    pieces = zip(weighed.weights, block.precision.matrices, strict=True)
    precision = sum(weight * sp.csr_array(matrix).toarray() for weight, matrix in pieces)
    covariance = block.basis @ np.linalg.inv(precision) @ block.basis.T
    np.testing.assert_allclose(covariance, 1.5**2 * (0.7 * structured + 0.3 * np.eye(5)), atol=1e-10)
    assert weighed.log_determinant == pytest.approx(np.linalg.slogdet(precision)[1])
