"""Information criteria against brute force, and the table that compares them."""

import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from judged import fit, simulate
from scipy import stats
from scipy.special import expit

import geoocc
from geoocc.results.comparison import compare, describe_comparison
from geoocc.results.verdicts import FailedCheckWarning, verdict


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


def altered(result, *, failed=None, waic_error=None, **record):
    """The fit as if it had been recorded otherwise."""
    checks = [verdict(failed, False, "Found.", "Advice.")] if failed else []
    diagnostics = {key: value for key, value in result.record["diagnostics"].items() if key != "waic_error"}
    if waic_error is not None:
        diagnostics["waic_error"] = waic_error
    return replace(result, record=result.record | {"checks": checks, "diagnostics": diagnostics} | record)


@pytest.mark.parametrize("check", ["convergence", "approximation"])
def test_an_unreliable_fit_is_last_unranked_and_no_baseline(table, fits, check):
    others = {"flat": altered(fits["flat"], failed="mesh"), "noisy": fits["noisy"], "ml": fit(table, method="ml")}
    with pytest.warns(FailedCheckWarning, match=f"'right' is not ranked. It failed {check}"):
        found = compare({"right": altered(fits["right"], failed=check)} | others)
    last = found.iloc[-1]
    assert last["model"] == "right" and last["waic"] == found["waic"].min() and check in last["not_ranked"]
    assert last[["rank", "waic_difference", "waic_difference_se"]].isna().all()
    assert found.iloc[:-1].equals(compare(others)) and list(found["rank"][:-1]) == [1, 2, 1]
    text = describe_comparison(found)
    assert text.endswith(last["not_ranked"]) and "NA" not in text


def test_unreliable_fits_take_no_weight_and_may_be_all_there_is(table, fits):
    bad = altered(fit(table, method="ml"), failed="convergence")
    with pytest.warns(geoocc.GeooccWarning):
        found = compare(bad, fit(table, "1", method="ml"))
        none = compare(bad, altered(fits["flat"], waic=np.nan))
    assert found["aic_weight"].tolist() == pytest.approx([1, np.nan], nan_ok=True)
    assert none["rank"].isna().all() and "not a finite number" in none["not_ranked"][1]


@pytest.mark.parametrize(("best", "other"), [(None, 4.0), (3.0, None), (3.0, 4.0)])
def test_the_error_of_an_approximate_waic_widens_its_differences(fits, best, other):
    pair = [
        altered(fits[name], method="mcmc" if error is None else "laplace", waic_error=error)
        for name, error in (("right", best), ("flat", other))
    ]
    variance = 200 * (fits["flat"].cells["waic"] - fits["right"].cells["waic"]).var()
    found = compare(pair)
    wanted = np.sqrt(variance + (best or 0) ** 2 + (other or 0) ** 2)
    assert found["waic_difference_se"].tolist() == pytest.approx([0, wanted])
    assert found["waic_error"].tolist() == pytest.approx([best or np.nan, other or np.nan], nan_ok=True)


def test_an_approximation_of_unknown_error_is_ranked_only_among_its_like(table, fits):
    old = {name: altered(fits[name], method="laplace") for name in ("right", "flat")}
    assert list(compare(old, fit(table, method="ml"))["rank"]) == [1, 2, 1]
    with pytest.warns(geoocc.GeooccWarning, match="by the method alone"):
        found = compare(old | {"exact": altered(fits["noisy"], method="mcmc")})
    assert list(found["model"]) == ["exact", "right", "flat"]
    assert list(found["rank"].isna()) == [False, True, True]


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
