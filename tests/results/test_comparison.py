"""Information criteria against brute force, and the table that compares them."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from judged import fit, simulate
from scipy import stats
from scipy.special import expit

import geoocc
from geoocc.results.comparison import compare


@pytest.fixture(scope="module")
def table():
    return simulate(1, trials=3)


@pytest.fixture(scope="module")
def fits(table):
    return {"flat": fit(table, "1"), "right": fit(table), "noisy": fit(table, "noise")}


def test_waic_and_dic_match_brute_force(table, fits):
    result = fits["right"]
    occupancy, detection = (part.transform @ result.draws[part.start :][:2] for part in result.model.parts.values())

    def likelihood(occupancy, detection):
        cover, wind, found, days = (table[[name]].to_numpy() for name in ("cover", "wind", "found", "days"))
        visits = stats.binom.pmf(found, days, expit(detection[0] + wind * detection[1])).reshape(200, 4, -1)
        psi, blank = expit(occupancy[0] + cover[::4] * occupancy[1]), found.reshape(200, 4).sum(axis=1)[:, None] == 0
        return psi * visits.prod(axis=1) + (1 - psi) * blank

    each = likelihood(occupancy, detection)
    pointwise = -2 * (np.log(each.mean(axis=1)) - np.log(each).var(axis=1, ddof=1))
    at_mean = -2 * np.log(likelihood(occupancy.mean(axis=1), detection.mean(axis=1))).sum()
    np.testing.assert_allclose(result.cells["waic"], pointwise, rtol=1e-5)
    row = compare(result).iloc[0]
    assert row["waic"] == pytest.approx(pointwise.sum(), abs=1e-3)
    assert row["dic"] == pytest.approx(-4 * np.log(each).sum(axis=0).mean() - at_mean, abs=1e-3)


def test_ovenbird_waic_matches_spoccupancy():
    folder = Path(__file__).parents[3] / "shared" / "cases" / "ovenbird-plain"
    if not folder.exists():
        pytest.skip("the reference cases are absent")
    project = tomllib.loads((folder / "project.toml").read_text())
    options = {key: folder / one if key in ("path", "sites") else one for key, one in project["surveys"].items()}
    result = geoocc.fit(geoocc.read_surveys(**options), priors=project["priors"], **project["model"])
    assert result.record["waic"] == pytest.approx(1278.2, abs=1)


def test_the_best_comes_first_with_differences(fits):
    found = compare(fits).set_index("model")
    assert found.index[0] == "right" and list(found["rank"]) == [1, 2, 3] and found["waic"].is_monotonic_increasing
    difference = fits["flat"].cells["waic"] - fits["right"].cells["waic"]
    assert found.loc["flat", "waic_difference"] == pytest.approx(difference.sum())
    assert found.loc["flat", "waic_difference_se"] == pytest.approx(np.sqrt(200 * difference.var()))
    assert found["log_marginal_likelihood"].idxmax() == "right" and "aic" not in found


def test_paths_sequences_and_arguments_agree(fits, tmp_path):
    fits["flat"].write(tmp_path / "flat")
    fits["right"].save(tmp_path / "right.geoocc")
    paths = [tmp_path / "flat" / "model.geoocc", str(tmp_path / "right.geoocc")]
    assert list(compare(paths)["model"]) == list(compare(*paths)["model"]) == ["right", "flat"]
    assert list(compare(fits["flat"], fits["right"])["model"]) == ["model 2", "model 1"]
    assert compare(paths[0], paths[0])["model"].nunique() == 2


def test_maximum_likelihood_is_ranked_apart(table, fits):
    found = compare({"a": fit(table, "1", method="ml"), "b": fit(table, method="ml"), "c": fits["flat"]})
    assert list(found["model"]) == ["c", "b", "a"] and list(found["rank"]) == [1, 1, 2]
    assert list(found["aic"].isna()) == list(found["waic"].notna()) == [True, False, False]
    assert found["aic_weight"].sum() == pytest.approx(1)
    assert found["aic"][1] == pytest.approx(8 - 2 * found["log_likelihood"][1])


def test_other_rows_are_refused_with_the_difference(table, fits):
    changed = table.assign(found=np.where(table["site"] == 9, table["days"], table["found"]))
    for other, words in [
        (table[table["site"] != 7], "only 'model 1' has site 7"),
        (table.drop(index=20), "visits or trials differ at site 5"),
        (changed, "detections differ at site 9"),
    ]:
        with pytest.raises(geoocc.GeooccError, match=f"different rows.*{words}"):
            compare(fits["right"], fit(other))
    assert len(compare(fits["right"], fit(table.sample(frac=1, random_state=0)))) == 2


@pytest.mark.parametrize("given", [[], [3], "nowhere.geoocc"])
def test_what_is_not_a_model_is_refused(given):
    with pytest.raises(geoocc.GeooccError):
        compare(given)
