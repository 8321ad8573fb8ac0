"""Response curves: each probability along one covariate, with the others held at typical values."""

import ast
from dataclasses import replace

import numpy as np
import pandas as pd

from geoocc.model.expressions import syntax, variables
from geoocc.model.model import Part
from geoocc.model.rows import Values
from geoocc.model.terms import Smooth
from geoocc.results import kernels
from geoocc.results.fit import Fit
from geoocc.results.prediction import STATISTICS, Predictor
from geoocc.results.quantities import Quantities, fixed_variables
from geoocc.results.sources import Places, Sources
from geoocc.results.verdicts import FailedChecks

_POINTS = 61


def response_curves(fit: Fit) -> pd.DataFrame:
    """A row per `part`, `variable` and either a numeric `value` or a class's `level`, with the statistics.

    Other numbers are at their means, discounting extreme outliers, and other classes at their commonest.
    Fields and random effects are zero, and an
    auto-logistic site was empty last season.
    """
    tables = [table for part in fit.model.parts.values() for table in _curves(fit, part)]
    columns = ["part", "variable", "value", "level", *STATISTICS]
    curves = pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)
    return FailedChecks.of(fit.record).mark(curves)


def _curves(fit: Fit, part: Part) -> list[pd.DataFrame]:
    smooths = [term for term in part.terms if isinstance(term, Smooth)]
    names = fixed_variables(part) + [
        name for term in smooths for text in (term.expression, term.by or "1") for name in variables(text)
    ]
    if not (ranges := {name: _range(part, name) for name in names}):
        return []
    sources = Sources(model=fit.model, covariates=None, columns=frozenset(ranges), located=False)
    quantities = Quantities(sources, smooths_only=True)
    predictor = Predictor(fit, quantities, [(kernels.SUMMARISE, quantities.probability(part.name, 0))])
    tables = []
    for name, (values, _, levels) in ranges.items():
        held = {other: along[np.full(len(values), typical)] for other, (along, typical, _) in ranges.items()}
        held |= {other: np.full(len(values), part.variables[other].typical) for other in ranges if not ranges[other][2]}
        held[name] = values
        places = Places(sources=sources, count=len(values))
        found = predictor.summaries(replace(places, table=lambda one, _, held=held: held[one]))[0][0]  # type: ignore[misc]
        table = pd.DataFrame(found.T.astype(float), columns=list(STATISTICS))
        table["value"], table["level"] = (np.nan, levels) if levels else (values, None)
        tables.append(table.assign(part=part.name, variable=name))
    return tables


def _range(part: Part, name: str) -> tuple[Values, int, list[str]]:
    """A curve's values and, if they are classes, which is typical and their labels."""
    variable, levels = part.variables[name], part.variables[name].levels
    for text, known in part.fixed.levels.items():
        node = syntax(text)
        subject = node.args[0] if isinstance(node, ast.Call) and node.args else node
        if isinstance(subject, ast.Name) and subject.id == name:
            levels = known
    if variable.low is None or variable.high is None:
        return pd.Categorical(levels), levels.index(variable.levels[0]), levels
    if not levels:
        return np.linspace(variable.low, variable.high, _POINTS), 0, []
    numbers = np.array(levels, float)
    return numbers, int(np.abs(numbers - variable.typical).argmin()), levels
