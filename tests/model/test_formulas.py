import formulaic
import numpy as np
import pytest
from survey_tables import read, survey_table

from geoocc import GeooccError
from geoocc.model.design import build_design
from geoocc.model.rows import Rows

TABLE = survey_table(seasons=3)


def columns(formula, table=TABLE, part="detection", **options):
    design = build_design(read(table), **{part: formula}, **options)
    found = design.model.parts[part]
    matrix = design.histories.detection if part == "detection" else design.histories.from_empty
    own = matrix[:, found.start : found.start + len(found.transform)].toarray()
    return found.coefficient_names, own @ np.linalg.inv(found.transform), design


@pytest.mark.parametrize(
    "formula",
    [
        "scale(elev) + I(scale(elev)**2) + cover",
        "cover * wind + observer",
        "0 + cover + cover:wind",
        "cover:observer",
        "(elev + wind + cover)**2",
        "np.log(elev) + center(wind) + I(wind > 0) + {wind * wind}",
        "poly(wind, 3) + poly(elev, 2, raw=True)",
        "bs(wind, df=5)",
        "bs(wind, df=4, include_intercept=True) - 1",
        "0 + cr(wind, df=4)",
        "C(year) + C(cover, contr.treatment('marsh'))",
        "cover / wind",
    ],
)
def test_columns_and_names_are_formulaics(formula):
    names, matrix, _ = columns(formula)
    expected = formulaic.model_matrix(formula, TABLE)
    assert names == list(expected.columns)
    np.testing.assert_allclose(matrix, expected.to_numpy(float), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("formula", ["poly(wind, 3)", "bs(wind, df=5)", "0 + cc(wind, df=4)", "scale(wind)"])
def test_transforms_are_frozen_for_other_rows(formula):
    _, matrix, design = columns(formula)
    part, wind = design.model.parts["detection"], np.append(TABLE.wind.to_numpy()[:3], np.nan)
    again = part.fixed.matrix(Rows(season=np.zeros(4, int), column=lambda *_: wind), part.states)
    np.testing.assert_allclose(again[:3], matrix[:3], atol=1e-9)
    assert np.isnan(again[3]).any()


def test_occupancy_is_scaled_over_surveyed_site_seasons():
    ragged = TABLE[(TABLE.year != 2011) | (TABLE.elev > 600)]
    _, matrix, design = columns("scale(elev) + autologistic()", ragged, "occupancy")
    assert not design.cells.surveyed.all()
    scaled = matrix[design.cells.surveyed, 1]
    assert (scaled.mean(), scaled.std(ddof=1)) == pytest.approx((0, 1), abs=1e-9)


def test_similar_names_keep_their_own_scaling_and_a_caret_is_a_power():
    table = TABLE.assign(**{"a b": TABLE.wind, "a.b": 50 + 9 * TABLE.wind**2})
    _, matrix, _ = columns("scale(`a b`) + scale(a.b) + I(wind^3 + 1)", table)
    np.testing.assert_allclose(matrix[:, 1:3].std(axis=0, ddof=1), 1)
    np.testing.assert_allclose(matrix[:, 3], TABLE.wind**3 + 1, atol=1e-9)


@pytest.mark.parametrize(
    "formula",
    [
        "I(__import__('pathlib').Path({path}).touch())",
        "I(open({path}, 'w'))",
        "np.save({path}, elev)",
        "{{np.savetxt({path}, elev)}}",
        "scale(elev.tofile({path}))",
        "spatial(by=open({path}, 'w'))",
        "spatial(range=open({path}, 'w'))",
        "I([open({path}, 'w') for _ in (1,)])",
    ],
)
def test_a_formula_never_runs_code(formula, tmp_path):
    with pytest.raises(GeooccError):
        columns(formula.format(path=repr((tmp_path / "ran.npy").as_posix())), part="occupancy")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("elev^2", r"I\(x \*\* 2\)"),
        ("scale(elev)**2", r"I\(x \*\* 2\)"),
        ("elve", "Did you mean 'elev'"),
        ("spacial()", "Did you mean 'spatial'"),
        ("spatial(rang=(1, 0.5))", "Did you mean 'range'"),
        ("spatial(sigma=1)", "is not a prior"),
        ("spatial(time='rw')", "must be 'ar1' or 'iid'"),
        ("spatial():elev", "by="),
        ("(1 | site)", r"iid\(g\)"),
        ("seen ~ elev", "right-hand side"),
        ("elev +", "cannot be read"),
        ("wind", "belongs in the detection formula"),
        ("elev + I(2 * elev + 1)", "collinear with Intercept, elev"),
        ("log(elev - 600)", "not a finite number at site"),
        ("scale(cover)", "holds classes"),
        ("I(cover == 'frost')", "Did you mean 'forest'"),
        ("bym(cover)", "polygon layer"),
        ("iid(site, name='a') + ar1(year, name='a')", "two terms are called"),
        ("poly(elev, 10**9)", "at most 100"),
        ("I(" * 40 + "elev" + ")" * 40, "nested more than"),
        ("I(" + "-" * 3000 + "elev)", "nested more than|cannot be read"),
        ("*".join(f"x{index}" for index in range(40)), "expands to more than"),
        ("(" + "+".join(f"x{index}" for index in range(40)) + ")**9", "expands to more than"),
        ("elev + " * 2000 + "1", "longer than"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_named(formula, message):
    with pytest.raises(GeooccError, match=message):
        columns(formula, part="occupancy")


@pytest.mark.parametrize("name", ["l'été", "class", "1", "\u00b5g", 'a "b" + c', "x^2"])
def test_any_name_works_in_backticks(name):
    formula = f"`{name}` + I(`{name}` ** 2) + smooth(`{name}`, name='s') + iid(observer, by=`{name}`)"
    names, matrix, _ = columns(formula, TABLE.assign(**{name: TABLE.wind}))
    assert names == ["Intercept", name, f"I(`{name}` ** 2)"]
    np.testing.assert_allclose(matrix[:, 2], TABLE.wind**2, atol=1e-9)
