"""Visits, seasons, joins and the typing of columns."""

import pickle
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from geoocc.errors import GeooccError, GeooccWarning, gathering
from geoocc.surveys import column_values, read_species, read_surveys, read_table

SHARED = Path(__file__).parents[3] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the public data in ../shared is absent")
NAN = np.nan


def read(columns, **keywords):
    season = {"season": "year"} if "year" in columns else {}
    return read_surveys(pd.DataFrame(columns), **{"site": "site", "detections": "y", **season, **keywords})


def typed(*cells, **keywords):
    return column_values(read_table(pd.DataFrame({"v": cells})), "v", **keywords)


@pytest.mark.parametrize("seed", range(5))
def test_layout_and_row_order_change_nothing(tmp_path, seed):
    random = np.random.default_rng(seed)
    cells = pd.MultiIndex.from_product([[f"S{i}" for i in range(12)], [2011, 2012, 2015], range(1, 13)])
    long = cells.to_frame(index=False, name=["site", "year", "visit"]).assign(
        y=random.choice([0, 1, NAN], len(cells)), g=random.normal(size=len(cells))
    )
    wide = long.pivot(index=["site", "year"], columns="visit")
    wide.columns = [f"{stem}{'._'[seed % 2]}{visit}" for stem, visit in wide.columns]
    made = long.dropna()
    for frame in (long, wide.reset_index()):
        frame.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed).to_csv(tmp_path / "s.csv")
        surveys = pickle.loads(
            pickle.dumps(read_surveys(tmp_path / "s.csv", site="site", season="year", detections="y"))
        )
        assert_array_equal(surveys.site_ids[surveys.site], made["site"])
        assert_array_equal(surveys.season_numbers[surveys.season], made["year"])
        assert_array_equal(surveys.visit, made["visit"].astype(str))
        assert_array_equal(surveys.detections, made["y"])
        assert_array_equal(surveys.visit_values("g"), made["g"])


def test_visits_are_told_from_other_columns():
    columns = {"y.10": [1], "y.2": [0], "y.1": [0], "y.loc": [5], "y2020": [9], "y": [3.5], "x": [1]}
    columns |= {"g1": [1], "g2": [2], "g10": [3], "g2.1": [4], "g2.2": [5], "h2.1": [6], "h2.10": [7]}
    surveys = read(columns, site=None, x="x", y="y", crs="local")
    assert (list(surveys.site_ids), list(surveys.visit), list(surveys.detections)) == (
        ["1"],
        ["1", "2", "10"],
        [0, 0, 1],
    )
    assert list(surveys.visit_values("G")) == [1, 2, 3]
    assert list(surveys.visit_values("g2")) == [2, 2, 2]
    assert_array_equal(surveys.visit_values("h2"), [6, NAN, 7])
    assert surveys.has(" Y.LOC") and not surveys.has("wind")
    with pytest.raises(GeooccError, match="cannot tell"):
        read({"y1": [1], "y2": [0], "y.1": [0], "y.2": [1]}, site=None)


def test_repeated_rows():
    with pytest.raises(GeooccError, match=r"site A has more than one row.*`season`"):
        read({"site": ["A", "A"], "y1": [0, 1], "y2": [1, 1]})
    with pytest.raises(GeooccError, match="row 3 repeats row 1"):
        read({"site": "A", "visit": [1, 2, 1], "y": [1, 0, 1]})
    with pytest.warns(GeooccWarning, match="set `season`"):
        assert len(read({"site": "A", "visit": [1, 2, 1], "y": [1, 0, 0]}).site) == 3
    with pytest.raises(GeooccError, match="letter case"):
        read({"site": ["a1", "A1"], "y": [0, 1]})
    with pytest.raises(GeooccError, match="set `site`"):
        read({"y": [0, 1]}, site=None)


def test_trials():
    columns = {"site": list("ABCD"), "y": [3, 0, None, 1], "n": ["5", "0", "junk", None]}
    with pytest.raises(GeooccError, match=r"row 4.*no number of trials"):
        read(columns, trials="n")
    surveys = read(columns, trials="n", missing="drop")
    assert (list(surveys.site_ids), list(surveys.detections), list(surveys.trials)) == (["A"], [3], [5])
    assert surveys.dropped["visits with zero trials"] == surveys.dropped["visits with unknown trials"] == 1
    assert list(read({"site": ["A"], "y1": [2], "y2": [0], "n1": [4], "n2": [7]}, trials="n").trials) == [4, 7]
    for trials, message in ((2, "more than its 2 trials"), (0, "more than its 0"), (3.5, "whole number")):
        with pytest.raises(GeooccError, match=message):
            read({"site": ["A"], "y": [3], "n": [trials]}, trials="n")


def test_numeric_seasons_form_a_calendar_from_the_first_row():
    surveys = read({"site": "A", "year": [2015.0, 2012.0, 2013.0], "y": [1, None, 0]})
    assert (surveys.seasons, surveys.ordered) == (("2012", "2013", "2014", "2015"), True)
    assert list(surveys.season) == [1, 3]
    assert list(surveys.site_season_values("year")) == [2012, 2013, 2014, 2015]


@pytest.mark.parametrize("labels", [["JA19", "AP19"], ["2007-08", "2008-09"], [201912, 202001], [2019.5, 2020]])
def test_other_seasons_need_an_order(labels):
    columns = {"site": "A", "year": labels, "y": 1}
    assert not read(columns).ordered and len(read(columns).seasons) == 2
    surveys = read(columns, season_order=[labels[0], "gap", labels[1]])
    assert surveys.ordered and list(surveys.season) == [0, 2]
    assert list(surveys.visit_values("year").cat.categories) == list(surveys.seasons)
    with pytest.raises(GeooccError, match="lacks"):
        read(columns, season_order=labels[:1])


def test_mistyped_seasons():
    with pytest.raises(GeooccError, match="19 to 2019, which makes 2,001 seasons; the limit"):
        read({"site": "A", "year": [19, 2019], "y": 1})
    with pytest.raises(GeooccError, match=r"row 6.*'2O19'"):
        read({"site": "A", "year": ["2019"] * 5 + ["2O19"], "y": 1})


def test_site_seasons_are_filled_only_from_constant_columns():
    surveys = read(
        {
            "site": list("AAABBB"),
            "year": [1, 1, 2, 1, 2, 4],
            "y": [1, 0, 0, 0, None, 1],
            "elev": [5, None, 5, 7, None, 7],
            "rain": [0.1, 0.1, 0.2, 0.1, 0.2, 0.4],
            "crop": ["oat", "oat", "rye", "rye", "oat", "oat"],
            "wind": [1, 2, 3, 4, 5, 6],
            "patchy": [5, 5, None, 7, 7, 7],
        }
    )
    assert list(surveys.site_season_values("elev")) == [5] * 4 + [7] * 4
    assert_array_equal(surveys.site_season_values("rain"), [0.1, 0.2, NAN, 0.4] * 2)
    assert list(surveys.site_season_values("crop").cat.codes) == [0, 1, -1, -1, 1, 0, -1, 0]
    assert_array_equal(surveys.site_season_values("patchy"), [5, NAN, 5, 5, 7, 7, 7, 7])
    assert [surveys.level(name) for name in ("elev", "rain", "crop", "wind", "site", "year")] == [
        *("site", "season", "site-season", "visit", "site", "season")
    ]
    with pytest.raises(GeooccError, match=r"site A\. It belongs in the detection formula") as caught:
        surveys.site_season_values("wind")
    assert caught.value.sites == ("A",)

    rest = surveys.select(surveys.site == 1)
    assert (list(rest.site_ids), rest.seasons) == (["B"], surveys.seasons)
    assert list(rest.visit_values("wind")) == [4, 6]
    assert list(rest.site_season_values("elev")) == [7] * 4
    assert "1 site" in repr(rest)


def test_site_table_is_joined_as_text():
    visits = {"site": ["007", "7", "211202.10", "211202.1", "NA"], "y": 1}
    sites = pd.DataFrame({"Site": [*visits["site"], "spare"], "elev": [1, 2, 3, 4, 5, "junk"]})[::-1]
    surveys = read(visits, sites=sites)
    assert dict(zip(surveys.site_ids, surveys.site_season_values("elev"), strict=True)) == dict(
        zip(visits["site"], range(1, 6), strict=True)
    )
    assert len(read(visits, sites=pd.concat([sites, sites])).site_ids) == 5
    with pytest.raises(GeooccError, match=r"no row for surveyed site 007\..*'7' for '007'"):
        read(visits, sites=sites[:-1])
    with pytest.raises(GeooccError, match="several different rows"):
        read(visits, sites=pd.concat([sites, sites.assign(elev=0)]))
    with pytest.raises(GeooccError, match="disagrees"):
        read(visits | {"elev": 1}, sites=sites).visit_values("elev")


def test_site_table_by_season():
    sites = pd.DataFrame({"site": "A", "year": [3, 2, 1, 9], "crop": [30, 20, 10, 90]})
    surveys = read({"site": "A", "year": [1, 3], "y": 1}, sites=sites)
    assert list(surveys.site_season_values("crop")) == [10, 20, 30]
    assert list(surveys.visit_values("crop")) == [10, 30]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["TRUE", "false", "NA"], [1, 0, NAN]),
        ([True, False, None], [1, 0, NAN]),
        (["06:30", "6:45 PM", "12:00 am"], [6.5, 18.75, 0]),
        (["2020-03-01", "2019/12/31", "2019-02-01T23:30:00-08:00"], [61, 365, 32]),
        (["13/02/2019", "01/02/19", "3 Feb 2019"], [44, 32, 34]),
        (["2/13/2019", "2/1/2019 6:30", "February 3, 2019"], [44, 32, 34]),
        (["01.02.2019", "02.02.2019"], [32, 33]),
        (pd.to_datetime(["2019-02-01", None]), [32, NAN]),
        (["\N{MINUS SIGN}1.5", "1e3"], [-1.5, 1000]),
    ],
)
def test_numbers_dates_and_times(cells, expected):
    assert_array_equal(typed(*cells), expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "calm"], "row 3, column 'v': 'calm'"),
        (["1", "2", "1_0"], "'1_0'"),
        ([1, np.inf], "row 2.*finite"),
        (["(1.5)", "(2)", "3"], "plain number"),
        ([f"{i} m" for i in range(20)], "units"),
        (["01/02/2019", "03/04/2019"], "day or the month"),
        (["13/02/2019", "02/13/2019"], "day or the month"),
        (["2019-02-01", "2019-02-30"], "row 2.*not a date"),
        (["06:30", "07:00", "dawn"], "time of day"),
        (["a", "a", "A"], "only by case"),
    ],
)
def test_doubtful_cells_are_errors(cells, message):
    with pytest.raises(GeooccError, match=message):
        typed(*cells)


def test_classes():
    with pytest.warns(GeooccWarning, match="one class"):
        assert list(typed("wood", "wood ", "Wood", "None", "bog").cat.categories) == ["None", "bog", "wood"]
    assert list(typed("007", "7", "10", text=True).cat.categories) == ["007", "7", "10"]
    own = pd.DataFrame({"v": pd.Categorical(["low", "high"], ["low", "mid", "high"])})
    assert list(column_values(own, "v").cat.categories) == ["low", "high"]
    with pytest.warns(GeooccWarning, match="-9999"):
        assert_array_equal(typed("12", "-9999"), [12, NAN])


@pytest.mark.parametrize("dates", [["2019-02-01", "2021-03-01"], [43497, 44256], [20190201, 20210301]])
def test_parts_of_a_date(dates):
    surveys = read({"site": "A", "y": 1, "date": dates}, season="date_year")
    assert surveys.seasons == ("2019", "2020", "2021")
    assert [list(surveys.visit_values(name)) for name in ("date", "date_month")] == [[32, 60], [2, 3]]


def test_species_share_one_reading():
    frame = pd.DataFrame({"site": list("ABC"), "owl": [1, 0, None], "lark": [0, 0, 1], "dodo": 0, "bad": "?"})
    found = read_species(frame, site="site", detections=["owl", "lark", "dodo", "bad", "absent"])
    assert [list(found[name].site_ids) for name in ("owl", "lark")] == [["A", "B"], ["A", "B", "C"]]
    for name, message in {"dodo": "no detections", "bad": "not a detection", "absent": "no column"}.items():
        assert isinstance(found[name], GeooccError) and message in str(found[name])


def test_all_problems_are_gathered():
    columns = {"site": list("ABBCDE"), "y": [1, 0, 0, "?", 1, 1], "x": [1, 2, 3, 4, None, 6], "n": 5}
    with gathering() as problems:
        surveys = read(columns, x="x", y="n", crs="local")
    assert [problem.sites for problem in problems] == [(), ("D",), ("B",)]
    assert (list(surveys.site_ids), surveys.xy.tolist()) == (["A", "E"], [[1, 5], [6, 5]])


@needs_shared
def test_public_projects_read():
    projects = sorted(SHARED.glob("cases/*/project.toml"))
    assert projects
    for project in projects:
        keys = tomllib.loads(project.read_text())["surveys"]
        if not isinstance(keys["detections"], str) or "confirmed" in keys:
            continue  # not one species with plain detections
        keys |= {key: project.parent / keys[key] for key in ("path", "sites") if key in keys}
        cells = pd.read_csv(keys["path"]).filter(regex=rf"^{keys['detections']}[._]?\d*$")
        surveys = read_surveys(**keys)
        assert (len(surveys.site), surveys.detections.sum()) == (cells.count().sum(), cells.sum().sum())


@needs_shared
@pytest.mark.parametrize(
    ("name", "site", "stem", "covariate", "kind"),
    [
        ("widewt", "site", "y", "ivel", "float64"),
        ("csv_factor_test", None, "y", "rain", "category"),
        ("frog2001pcru", "RouteNumStopNum", "Pcru", "JulianDate", "float64"),
        ("frog2001pfer", "RouteNumStopNum", "Pfer", "Temperature", "float64"),
    ],
)
def test_unmarked_files_read_as_they_are(name, site, stem, covariate, kind):
    path = SHARED / "data" / "unmarked_csv" / f"{name}.csv"
    surveys, cells = read_surveys(path, site=site, detections=stem), pd.read_csv(path).filter(regex=f"^{stem}")
    assert (len(surveys.site), surveys.detections.sum()) == (cells.count().sum(), (cells > 0).sum().sum())
    assert surveys.visit_values(covariate).dtype == kind
