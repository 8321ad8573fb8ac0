"""Seasons by name, and draws of the effects that the surveys never met: new groups and later seasons."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import ndtri

from geoocc import limits
from geoocc.errors import GeooccError, listing
from geoocc.gis.mesh import Mesh
from geoocc.inference.cholesky import Pattern
from geoocc.model.model import Model
from geoocc.model.terms import AnyTerm, Grouped, Serial, Spatial
from geoocc.results.fit import Fit

_RANGES = 20  # A field's innovations need a factorisation for each range, so draws with like ranges share one.


def season_number(model: Model, season: int) -> float | None:
    """A season's number. Past the calendar's end it has one only if the calendar is evenly spaced."""
    if (numbers := model.season_numbers) is None:
        return None
    if season < len(numbers):
        return numbers[season]
    steps = set(np.diff(numbers).tolist()) or {1.0}
    return numbers[-1] + steps.pop() * (season + 1 - len(numbers)) if len(steps) == 1 else None


def season_label(model: Model, season: int) -> str:
    """A season's label. A forecast with no number is "+1", "+2" and so on."""
    if season < len(model.seasons):
        return model.seasons[season]
    number = season_number(model, season)
    return f"+{season + 1 - len(model.seasons)}" if number is None else f"{number:.0f}"


def season_index(model: Model, wanted: Any) -> int:
    """A season's place in the calendar, which for a forecast lies past its end."""
    text, count = _plain(wanted), len(model.seasons)
    if text in (known := [_plain(label) for label in model.seasons]):
        return known.index(text)
    if model.season_column is None:
        raise GeooccError(f"There is no season '{wanted}', because the surveys had no `season` column. Leave it out.")
    if model.ordered:
        for season in range(count, limits.SEASONS + 1):
            if text in (season_label(model, season), f"+{season + 1 - count}"):
                return season
    later = f" Forecasts are {season_label(model, count)}, {season_label(model, count + 1)} and so on."
    raise GeooccError(
        f"There is no season '{wanted}'. The model's are {listing(model.seasons, 30)}.{later * model.ordered}"
    )


def chosen_seasons(model: Model, wanted: Any) -> list[int]:
    """The places of one season or several, in order. None means all of the calendar."""
    if wanted is None:
        return list(range(len(model.seasons)))
    if not (found := {season_index(model, one) for one in ([wanted] if np.isscalar(wanted) else wanted)}):
        raise GeooccError("The list of seasons is empty. Name some, or leave it out for all.")
    return sorted(found)


def season_pair(model: Model, change: Any) -> tuple[int, int]:
    """The seasons that a change is from and to."""
    pair = [] if np.isscalar(change) else [season_index(model, one) for one in change]
    if len(pair) != 2 or pair[0] == pair[1] or (model.ordered and pair[0] > pair[1]):
        raise GeooccError(f"`change` is {change!r}, but it must be two different seasons, the earlier first.")
    return pair[0], pair[1]


def _plain(season: Any) -> str:
    text = " ".join(str(season).split()).casefold()
    return str(int(whole[1])) if (whole := re.fullmatch(r"(-?\d{1,15})(\.0*)?", text)) else text


def normal_scores(random: np.random.Generator, rows: int, draws: int) -> np.ndarray:
    """Rows of shuffled normal quantiles, which add less Monte Carlo error than independent values do."""
    quantiles = ndtri((np.arange(draws) + 0.5) / draws)
    return random.permuted(np.tile(quantiles, (rows, 1)), axis=1)


def new_effects(fit: Fit, term: AnyTerm, ahead: int) -> Iterator[np.ndarray]:
    """Blocks of rows that continue a term's draws, to `ahead` seasons past the calendar's end.

    Each draw uses its own hyperparameters. A season's noise has its own seed, so that it is the same whichever other
    seasons are asked for.
    """
    own = {one.parameter: fit.hyperparameters[term.first_hyperparameter + k] for k, one in enumerate(term.priors)}
    draws, mesh = fit.draws.shape[1], fit.model.mesh

    def random(step: int) -> np.random.Generator:
        return np.random.default_rng([fit.record["seed"], term.start, step])

    def scores(rows: int, step: int) -> np.ndarray:
        return normal_scores(random(step), rows, draws)

    if isinstance(term, Grouped):
        yield own["sigma"] * scores(1, 0)
        return
    if isinstance(term, Serial):
        width, noises = 1, (scores(1, step) for step in range(ahead if term.first is None else term.size))
    elif isinstance(term, Spatial) and term.time and mesh and ahead:
        width = len(mesh.nodes)
        if (size := 4 * width * ahead * draws) > limits.MODEL_BYTES / 4:
            raise GeooccError(
                f"Forecasting {term.name} {ahead:,} seasons ahead needs {size / 2**30:.1f} GB. Ask for a nearer season."
            )
        noises = _unit_fields(mesh, own["range"], map(random, range(ahead)))  # type: ignore[assignment]
    else:
        return
    rho, latest = own.get("rho", 0.0), fit.draws[term.start + term.size - width : term.start + term.size]
    for noise in noises:
        yield (latest := rho * latest + own["sigma"] * np.sqrt(1 - rho**2) * noise)


def _unit_fields(mesh: Mesh, ranges: np.ndarray, generators: Iterator[np.random.Generator]) -> Iterator[np.ndarray]:
    """Matérn fields of unit variance: with precision tau² K N⁻¹ K, a draw is K⁻¹ N^½ noise / tau."""
    mass, stiffness = mesh.mass().diagonal(), mesh.stiffness()
    pattern = Pattern(stiffness, np.column_stack([mesh.nodes, np.zeros(len(mass))]))
    values, bins = pattern.values(stiffness), np.array_split(np.argsort(ranges, kind="stable"), _RANGES)
    for generator in generators:
        field = generator.standard_normal((len(mass), len(ranges)))
        for members in filter(len, bins):
            kappa2, operator = 8 / np.median(ranges[members]) ** 2, values.copy()
            operator[pattern.diagonal] += kappa2 * mass
            factor = pattern.factorise(operator)
            assert factor is not None
            field[:, members] = factor.solve(np.sqrt(mesh.noise.at(kappa2))[:, None] * field[:, members]) * math.sqrt(
                4 * math.pi * kappa2
            )
        yield field
