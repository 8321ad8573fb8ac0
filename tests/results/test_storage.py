import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from geopandas import GeoDataFrame
from survey_tables import read, survey_table

import geoocc
from geoocc import GeooccError, limits
from geoocc.results.storage import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "formats"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    table = survey_table(seasons=3, sites=60)
    table["site"] = table.site.replace({"S0": "007", "S1": "=1+1"})
    model = {"occupancy": "poly(elev, 2) + cover + spatial(name='field')", "detection": "wind + iid(observer)"}
    fit = geoocc.fit(read(table), mesh={"max_edge": "5 km"}, method="laplace", **model)
    fit.write(folder := tmp_path_factory.mktemp("results"))
    return fit, folder


def rewritten(folder, target, change):
    with zipfile.ZipFile(folder / "model.geoocc") as source, zipfile.ZipFile(target, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, change(name, source.read(name)))
    return target


def edited(edit):
    def change(name, content):
        if name != "model.json":
            return content
        edit(manifest := json.loads(content))
        return json.dumps(manifest)

    return change


def test_a_loaded_model_is_the_saved_one(saved):
    fit, folder = saved
    loaded = geoocc.load(folder / "model.geoocc")
    assert loaded.model.parts == fit.model.parts and loaded.record == json.loads((folder / "fit.json").read_text())
    np.testing.assert_array_equal(loaded.draws, fit.draws)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    pd.testing.assert_frame_equal(loaded.fitted(), fit.fitted())


def test_fitted_table_keeps_ids_as_text_and_knows_what_was_seen(saved):
    fit, folder = saved
    table = pd.read_csv(folder / "fitted.csv", dtype={"site": str})
    assert list(table.columns) == ["site", "season", "psi", "psi_sd", "occupied"]
    assert {"007", "'=1+1"} <= set(table.site)
    seen = fit.cells.detections > 0
    assert (table.occupied[seen] == 1).all() and (table.occupied[~seen] < table.psi[~seen]).all()


def test_export_to_arviz(saved):
    pytest.importorskip("arviz")
    mean = saved[0].summary().query("parameter == 'range'")["mean"].item()
    assert float(saved[0].to_arviz().posterior["occupancy:field:range"].mean()) == pytest.approx(mean)


def pickled(name, content):
    np.save(stream := io.BytesIO(), np.array([print], object))
    return stream.getvalue() if name == "draws.npy" else content


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (edited(lambda manifest: manifest.update(format_version=FORMAT_VERSION + 1, parts=0)), "Upgrade geoocc"),
        (edited(lambda manifest: manifest["parts"][0]["terms"][0].update(start=10**6)), "damaged"),
        (edited(lambda manifest: manifest["parts"][0]["terms"][0].update(by="exec('1')")), "not allowed"),
        (edited(lambda manifest: manifest.pop("seasons")), "damaged"),
        (lambda name, content: content[:-8] if name == "draws.npy" else content, "damaged"),
        (pickled, "damaged"),
    ],
)
def test_altered_models_are_refused(saved, tmp_path, change, message):
    with pytest.raises(GeooccError, match=message):
        geoocc.load(rewritten(saved[1], tmp_path / "altered.geoocc", change))


def test_broken_missing_and_oversized_files_are_refused(saved, tmp_path, monkeypatch):
    content, path = (saved[1] / "model.geoocc").read_bytes(), tmp_path / "broken.geoocc"
    with pytest.raises(GeooccError, match="Cannot read"):
        geoocc.load(path)
    middle = len(content) // 2
    for broken in (b"", content[:middle], content[:middle] + b"flipped" + content[middle + 7 :]):
        path.write_bytes(broken)
        with pytest.raises(GeooccError, match="damaged"):
            geoocc.load(path)
    monkeypatch.setattr(limits, "MODEL_BYTES", 1000)
    with pytest.raises(GeooccError, match="unpacks to"):
        geoocc.load(saved[1])


@pytest.mark.parametrize("version", sorted(path.stem.removeprefix("version-") for path in FIXTURES.glob("*.csv")))
def test_every_format_version_still_opens_and_predicts_the_same(version):
    fit = geoocc.load(FIXTURES / f"version-{version}.geoocc")
    expected = pd.read_csv(FIXTURES / f"version-{version}.csv")
    points = GeoDataFrame(
        expected[["elev", "cover"]], geometry=shapely.points(expected[["east", "north"]]), crs="EPSG:32633"
    )
    np.testing.assert_allclose(fit.predict(points, seasons=2012)["mean"], expected["psi"], atol=1e-4)
