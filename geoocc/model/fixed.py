"""Fixed effects: their columns, frozen for prediction, and their priors."""

import math
import re
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from geoocc import limits
from geoocc.errors import GeooccError, listing, suggestion
from geoocc.model.expressions import Classes, States, evaluate
from geoocc.model.formula import Formula
from geoocc.model.rows import Rows, codes_among

INTERCEPT_SD, EFFECT_SD = 1.75, 2.0
_LOST = 1e-11  # a column that adds less than this share of its length to those before it adds only rounding errors
_PRIOR = re.compile(r"\s*(normal|logistic)\s*\(([^,]+),([^,]+)\)\s*", re.IGNORECASE)


class Column(msgspec.Struct, frozen=True):
    """A product of factors, each an expression with one of its classes or basis columns, or with None."""

    name: str
    factors: list[tuple[str, str | None]]


class Fixed(msgspec.Struct):
    """One part's fixed effects.

    The engine works with the columns `matrix(rows) @ transform`, which are orthonormal but for outliers, so that no
    choice of units can upset it. Coefficients as written are `transform` times the engine's.
    """

    columns: list[Column]
    levels: dict[str, list[str]]
    transform: list[list[float]]

    def matrix(self, rows: Rows, states: States, *, tame: bool = False) -> np.ndarray:
        """The columns as written. Rows with a missing value, or a class that the surveys never met, are NaN.

        With `tame`, they are computed from covariates whose outliers have been taken in.
        """
        values: dict[str, Any] = {}
        matrix = np.ones((len(rows), len(self.columns)), order="F")
        for index, column in enumerate(self.columns):
            for text, level in column.factors:
                if text not in values:
                    values[text] = self.factor(text, rows, states, tame=tame)
                if text in self.levels:
                    matrix[:, index] *= np.where(
                        values[text] < 0, np.nan, values[text] == self.levels[text].index(str(level))
                    )
                else:
                    matrix[:, index] *= values[text] if level is None else values[text][level]
        matrix[np.isinf(matrix)] = np.nan
        return matrix

    def factor(self, text: str, rows: Rows, states: States, *, tame: bool = False) -> Any:
        found = evaluate(text, rows, states, tame=tame and text not in self.levels)
        if text in self.levels:
            return codes_among((found if isinstance(found, Classes) else Classes(found)).values, self.levels[text])
        if isinstance(found, pd.Categorical):
            raise GeooccError(f"{text} held numbers when the model was fitted, but now holds classes or text.")
        return found

    def orthonormal(self, matrix: np.ndarray) -> np.ndarray:
        return matrix @ np.array(self.transform).reshape(len(self.columns), len(self.columns))


def learn_columns(formula: Formula, rows: Rows, states: States, training: np.ndarray) -> Fixed:
    """Freeze levels and transforms. formulaic decides, on a stand-in table, which classes each term leaves out."""
    import formulaic

    levels: dict[str, list[str]] = {}
    members: dict[str, list[Any]] = {}
    stand_in = {}
    alias = {name: f"f{index}" for index, name in enumerate(formula.factors)}
    for name, text in formula.factors.items():
        found = evaluate(text, rows, states, training)
        found = Classes(found) if isinstance(found, pd.Categorical) else found
        members[name] = list(found) if isinstance(found, dict) else [None]
        stand_in[alias[name]] = pd.Categorical(["a", "b"]) if isinstance(found, Classes) else np.ones(2)
        if isinstance(found, Classes):
            present = [str(level) for level in found.values.remove_unused_categories().categories]
            if unknown := [level for level in found.first if level not in present]:
                raise GeooccError(f"{name} has no class '{unknown[0]}'. {suggestion(unknown[0], present)}")
            if len(present) < 2:
                raise GeooccError(f"{name} has only the class '{listing(present)}' in these surveys. Remove the term.")
            levels[text] = members[name] = list(dict.fromkeys(found.first + present))
    written = " + ".join(["0", *(":".join(alias[name] for name in term) or "1" for term in formula.fixed)])
    structure = formulaic.model_matrix(written, pd.DataFrame(stand_in, index=[0, 1]), context={}).model_spec.structure
    names = {short: name for name, short in alias.items()}
    columns: list[Column] = []
    for scoped in (scoped for row in structure for scoped in row.scoped_terms):
        choices = []
        for factor in scoped.factors:
            name, reduced = names[factor.factor.expr], factor.reduced
            choices.append(
                [
                    (name if one is None else f"{name}[{'T.' * reduced}{one}]", (formula.factors[name], one))
                    for one in members[name][reduced:]
                ]
            )
        if len(columns) + math.prod(map(len, choices)) > limits.FIXED_COLUMNS:
            raise GeooccError(
                f"'{formula.text[:80]}' makes more than {limits.FIXED_COLUMNS:,} coefficients. Use iid() for a column "
                "with many classes, and check that a column of numbers was not read as text."
            )
        for picked in product(*choices[::-1]):
            label = ":".join(label for label, _ in picked[::-1]) or "Intercept"
            columns.append(Column(label, [factor for _, factor in picked[::-1]]))
    return Fixed(columns, levels, [])


def sequence(fixed: Fixed) -> tuple[list[int], int]:
    """Columns in the order intercept, classes, the rest; and how many are not the rest."""
    kinds = [
        0 if not column.factors else 1 if all(text in fixed.levels for text, _ in column.factors) else 2
        for column in fixed.columns
    ]
    return np.argsort(kinds, kind="stable").tolist(), sum(kind < 2 for kind in kinds)


def orthonormalise(fixed: Fixed, matrix: np.ndarray, tame: np.ndarray, part: str) -> None:
    """Set `fixed.transform`, refusing a column that adds nothing to those before it.

    It makes the `tame` columns orthonormal. The default priors are set on those, so outliers have no say in them.
    """
    order, count = sequence(fixed)[0], len(fixed.columns)
    if not count:
        return
    upper = _triangle(matrix[:, order])
    lengths = np.linalg.norm(upper, axis=0)
    # The spread about the first column is the yardstick, since a year or an easting is nearly all mean.
    redundant = np.abs(upper.diagonal()) <= np.maximum(1e-6 * np.linalg.norm(upper[1:], axis=0), 1e-12 * lengths)
    if redundant.any():
        index, names = int(np.argmax(redundant)), [fixed.columns[column].name for column in order]
        shares = np.abs(solve_triangular(upper[:index, :index], upper[:index, index])) * lengths[:index]
        partners = [name for name, share in zip(names, shares, strict=False) if share > 1e-5 * lengths[index]]
        cause = f"is collinear with {listing(partners)}" if partners else "is zero in every row"
        raise GeooccError(
            f"In the {part} formula, {names[index]} {cause}, so its effect cannot be estimated. Remove one such term, "
            "merge rare classes, or use scale() on a column before taking its powers."
        )
    if not np.array_equal(tame, matrix):
        upper = _tame_triangle(matrix[:, order], tame[:, order])
    transform = np.empty((count, count))
    transform[order] = solve_triangular(upper * np.sign(upper.diagonal())[:, None], np.eye(count))
    fixed.transform = transform.tolist()


def _triangle(matrix: np.ndarray) -> np.ndarray:
    """The square factor R of the columns' QR decomposition, per row."""
    count = matrix.shape[1]
    upper = np.zeros((count, count))
    upper[: len(matrix)] = np.linalg.qr(matrix / math.sqrt(len(matrix)), mode="r")
    return upper


def _tame_triangle(matrix: np.ndarray, tame: np.ndarray) -> np.ndarray:
    """A column that only outliers inform, such as a spline's beyond a far knot, has to keep them."""
    columns = np.where(np.isfinite(tame), tame, matrix)
    for _ in range(columns.shape[1]):
        upper = _triangle(columns)
        lost = np.abs(upper.diagonal()) <= _LOST * np.linalg.norm(upper, axis=0)
        if not lost.any():
            return upper
        first = int(np.argmax(lost))
        columns[:, first] = matrix[:, first]
    return _triangle(matrix)


class CoefficientPrior(msgspec.Struct, frozen=True):
    family: str
    location: float
    scale: float

    @classmethod
    def parse(cls, text: Any, key: str) -> "CoefficientPrior":
        match = _PRIOR.fullmatch(str(text))
        try:
            if match and math.isfinite(float(match[2])) and 1e-100 < float(match[3]) < 1e100:
                return cls(match[1].lower(), float(match[2]), float(match[3]))
        except ValueError:
            pass
        raise GeooccError(
            f'The prior for \'{key}\' is {text!r}. Write "normal(mean, sd)" or "logistic(location, scale)", '
            "with a positive spread."
        )

    def __str__(self) -> str:
        return f"{self.family}({self.location:g}, {self.scale:g})"


def chosen_priors(priors: Mapping[str, Any], names: Mapping[str, list[str]]) -> dict[str, dict[str, CoefficientPrior]]:
    """The user's prior for each coefficient that has one, by part. `names` lists each part's coefficients."""
    flat: dict[str, Any] = {}
    for key, value in priors.items():  # TOML reads an unquoted detection.Intercept as a table
        flat |= {f"{key}.{name}": one for name, one in value.items()} if isinstance(value, Mapping) else {key: value}
    targets = {part: (part, columns) for part, columns in names.items()}
    targets |= {f"{part}.{name}": (part, [name]) for part, columns in names.items() for name in columns}
    squeezed = {"".join(key.split()): target for key, target in targets.items()}
    chosen: dict[str, dict[str, CoefficientPrior]] = {part: {} for part in names}
    for key in sorted(flat, key=lambda key: "." in key):
        if (target := squeezed.get("".join(key.split()))) is None:
            raise GeooccError(
                f"There is a prior for '{key}', but the model has no such coefficient. {suggestion(key, targets)}"
            )
        chosen[target[0]] |= dict.fromkeys(target[1], CoefficientPrior.parse(flat[key], key))
    return chosen


class Beliefs(NamedTuple):
    """`contrasts @ x - location` is standard normal, or standard logistic in the flagged rows."""

    contrasts: np.ndarray
    location: np.ndarray
    logistic: np.ndarray


def beliefs(fixed: Fixed, chosen: Mapping[str, CoefficientPrior], lagged: str | None) -> Beliefs:
    """The prior on the engine's coefficients, with the auto-logistic one, if it is named, after the columns.

    By default the mean logit, each difference between two classes, and the effect of one SD of each other column (net
    of those before it) are normal. None of these changes with a column's units, origin or reference class. The
    means and SDs are those of the tame columns, from which `orthonormalise` made the engine's.
    """
    (order, simple), count = sequence(fixed), len(fixed.columns)
    written = np.eye(count + bool(lagged))
    written[:count, :count] = np.array(fixed.transform).reshape(count, count)[order]
    contrasts = np.eye(len(written)) / EFFECT_SD
    intercept = int(count > 0 and not fixed.columns[order[0]].factors)
    contrasts[:intercept, :intercept] = 1 / INTERCEPT_SD
    classes = slice(intercept, simple)
    contrasts[classes, classes] = written[classes, classes] / EFFECT_SD
    names = [fixed.columns[index].name for index in order] + ([lagged] if lagged else [])
    for text in fixed.levels:
        rows = [row for row, index in enumerate(order) if [one for one, _ in fixed.columns[index].factors] == [text]]
        rows = [row for row in rows if names[row] not in chosen]
        if 0 < len(rows) < len(fixed.levels[text]):  # differences from one reference class share its uncertainty
            contrasts[rows] = np.linalg.solve(np.linalg.cholesky((np.eye(len(rows)) + 1) / 2), contrasts[rows])
    location, logistic = np.zeros(len(names)), np.zeros(len(names), bool)
    for row, name in enumerate(names):
        if prior := chosen.get(name):
            contrasts[row], location[row] = written[row] / prior.scale, prior.location / prior.scale
            logistic[row] = prior.family == "logistic"
    return Beliefs(contrasts, location, logistic)
