"""Neighbour graphs in the model file, in format versions 1 and 2."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from landscape import DISTRICTS, UTM, survey_table
from libpysal.graph import Graph

import geoocc

RING = {"a": ["b", "e"], "b": ["a", "c"], "c": ["b", "d"], "d": ["c", "e"], "e": ["a", "d"]}


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    """The contents of a model file whose five districts in a row were joined into a ring."""
    table = survey_table().query("year == 2019").assign(days=5)
    surveys = geoocc.read_surveys(table, site="site", detections="seen", trials="days", x="east", y="north", crs=UTM)
    district = {"path": DISTRICTS, "id": "code", "neighbours": Graph.from_dicts(RING)}
    fit = geoocc.fit(surveys, occupancy="bym(district)", regions={"plain": DISTRICTS, "district": district})
    fit.write(folder := tmp_path_factory.mktemp("ring"))
    with zipfile.ZipFile(folder / "model.geoocc") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def load(members, folder):
    with zipfile.ZipFile(folder / "model.geoocc", "w") as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)
    return geoocc.load(folder)


def test_version_2_keeps_the_graph(members, tmp_path):
    assert json.loads(members["model.json"])["format_version"] == 2
    regions = load(members, tmp_path).model.regions
    assert regions["district"].neighbour_ids() == RING
    assert regions["district"].neighbours_given and regions["district"].id_column == "code"
    assert not regions["plain"].neighbours_given and len(regions["plain"].pairs) == 4


def test_in_version_1_the_regions_that_touch_are_neighbours(members, tmp_path):
    manifest = json.loads(members["model.json"]) | {"format_version": 1}
    del manifest["graphs"]
    old = load(members | {"model.json": json.dumps(manifest), "links/1.npy": None}, tmp_path)
    assert old.model.regions["district"].neighbour_ids() == RING | {"a": ["b"], "e": ["d"]}
    assert not old.model.regions["district"].neighbours_given


def test_a_released_model_can_be_saved_again(tmp_path):
    old = geoocc.load(Path(__file__).parent / "formats" / "version-1.geoocc")
    old.write(tmp_path)
    new = geoocc.load(tmp_path)
    np.testing.assert_array_equal(new.draws, old.draws)
    assert new.model.parts == old.model.parts


@pytest.mark.parametrize("links", [None, [[0, 5]], [[-1, 2]], [[1, 1]], [[0, 1], [0, 1]], [[0.0, 1.0]], [0, 1]])
def test_damaged_links_are_refused(members, tmp_path, links):
    content = None
    if links is not None:
        np.save(stream := io.BytesIO(), np.array(links))
        content = stream.getvalue()
    with pytest.raises(geoocc.GeooccError, match="damaged"):
        load(members | {"links/1.npy": content}, tmp_path)
