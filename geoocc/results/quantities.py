"""What can be predicted, each as a few operations on weighted sums of the draws. Shared steps are held once."""

import ast
from collections import Counter
from typing import NamedTuple

import numpy as np

from geoocc.errors import GeooccError, listing, suggestion
from geoocc.model.expressions import syntax, variables
from geoocc.model.model import Model, Part
from geoocc.model.rows import Rows
from geoocc.model.terms import AnyTerm, Grouped, Regional, Serial, Smooth, Spatial
from geoocc.results import kernels
from geoocc.results.forecasts import season_label
from geoocc.results.sources import Places, Sources, Unavailable

TRANSITIONS = ("equilibrium", "colonisation", "extinction")
RESERVED = ("occupancy", "detection", *TRANSITIONS, "change", "decline", "extrapolation")


class Piece(NamedTuple):
    """Part of a predictor: the "fixed" columns, or one "coefficient", one "term", or one "effect" without its `by`.

    `season` is None if it is the same in all.
    """

    part: str
    kind: str
    number: int = 0
    season: int | None = None


class Step(NamedTuple):
    """One of the kernel's operations on earlier steps. A SUM adds its pieces to its one input, if it has one.

    `corner` says which corner of a place's triangle a CORNER takes.
    """

    operation: int
    inputs: tuple[int, ...] = ()
    pieces: tuple[Piece, ...] = ()
    corner: int = 0


def surfaces(model: Model) -> dict[str, tuple[Part, AnyTerm]]:
    """The fields, regional effects and varying slopes, by name. A name that is not unique gains its part's."""
    found = [
        (part, term)
        for part, term in model.terms
        if isinstance(term, Spatial | Regional) or (isinstance(term, Grouped) and term.group in model.regions)
    ]
    uses = Counter(name.casefold() for name in [*RESERVED, *(term.name for _, term in found)])
    named: dict[str, tuple[Part, AnyTerm]] = {}
    for part, term in found:
        plain = uses[term.name.casefold()] == 1 or (part.name == "occupancy" and term.name.casefold() not in RESERVED)
        named[term.name if plain else f"{part.name}_{term.name}"] = part, term
    return named


def fixed_partner(part: Part, term: AnyTerm) -> int | None:
    """The column about whose coefficient a term varies. A plain field has none: an intercept depends on units."""
    if term.by is None:
        return None
    wanted = [(ast.dump(syntax(term.by)), None)]
    for number, column in enumerate(part.fixed.columns):
        if [(ast.dump(syntax(text)), level) for text, level in column.factors] == wanted:
            return number
    return None


def fixed_variables(part: Part) -> list[str]:
    texts = dict.fromkeys(text for column in part.fixed.columns for text, _ in column.factors)
    return list(dict.fromkeys(name for text in texts for name in variables(text)))


def unseen_classes(part: Part, text: str, rows: Rows) -> np.ndarray:
    """Which rows hold a class of this factor that the surveys never met."""
    return part.fixed.factor(text, rows, part.states) == -2


class Quantities:
    """Builds the steps for quantities, and names each by its number. What lacks an input raises `Unavailable`.

    With `smooths_only`, fields and random effects are left at zero.
    """

    def __init__(self, sources: Sources, *, smooths_only: bool = False) -> None:
        self.sources, self.model, self._smooths_only = sources, sources.model, smooths_only
        self.steps: list[Step] = []
        self.surfaces = surfaces(self.model)
        self._numbers: dict[Step, int] = {}
        self._chain: list[int] = []

    @property
    def names(self) -> list[str]:
        return ["occupancy", *(TRANSITIONS if self.model.kind != "static" else ()), *self.surfaces, "detection"]

    def get(self, name: str, season: int, *, logit: bool = False) -> int:
        """One of `names` in a season. A transition is that which leads into the season."""
        if name not in self.names:
            raise GeooccError(f"This model has no quantity '{name}'. {suggestion(name, self.names)}")
        if name in self.surfaces:
            return self._surface(*self.surfaces[name], season)
        if name == "occupancy":
            step = self._occupancy(season)
        elif name == "equilibrium":
            step = self._add(kernels.EQUILIBRIUM, self._gain(season), self._loss(season))
        elif name == "detection":
            step = self.probability(name, season)
        else:
            step = self._gain(season) if name == "colonisation" else self._loss(season)
        if not logit:
            return step
        last = self.steps[step]
        return last.inputs[0] if last.operation == kernels.SIGMOID else self._add(kernels.LOGIT, step)

    def change(self, before: int, after: int) -> int | None:
        """Occupancy in one season less that in another, or None if the model holds them equal."""
        steps = self._occupancy(after), self._occupancy(before)
        return None if steps[0] == steps[1] else self._add(kernels.DIFFERENCE, *steps)

    def probability(self, part: str, season: int) -> int:
        """The inverse logit of one part's predictor, without the auto-logistic term."""
        return self._add(kernels.SIGMOID, self._predictor(self.model.parts[part], season))

    def varies(self, name: str) -> bool:
        """Whether a surface or a transition differs between seasons."""
        if name in self.surfaces:
            part, term = self.surfaces[name]
            return self._is_seasonal(part, term, weighted=False)
        parts = [self.model.parts[one] for one in self.parts_of(name)]
        terms = any(self._is_seasonal(part, term) for part in parts for term in part.terms)
        return terms or any(self.sources.varies(part, one) for part in parts for one in part.variables)

    def parts_of(self, name: str) -> list[str]:
        """The parts that a transition, or detection, is made from."""
        if name in self.model.parts:
            return [name]
        return ["colonisation", "extinction"] if self.model.kind == "dynamic" else ["occupancy"]

    def _add(self, operation: int, *inputs: int, pieces: tuple[Piece, ...] = ()) -> int:
        if (step := Step(operation, inputs, pieces)) not in self._numbers:
            self._numbers[step] = len(self.steps)
            self.steps.append(step)
        return self._numbers[step]

    def _occupancy(self, season: int) -> int:
        if self.model.kind == "static":
            return self.probability("occupancy", season)
        chain = self._chain = self._chain or [self.probability("occupancy", 0)]
        for later in range(len(chain), season + 1):
            chain.append(self._add(kernels.CARRY, chain[-1], self._gain(later), self._loss(later)))
        return chain[season]

    def _gain(self, season: int) -> int:
        return self.probability(self.parts_of("colonisation")[0], season)

    def _loss(self, season: int) -> int:
        if self.model.kind == "dynamic":
            return self.probability("extinction", season)
        part = self.model.parts["occupancy"]
        lag = Piece(part.name, "coefficient", len(part.fixed.columns))
        staying = self._add(kernels.SUM, self._predictor(part, season), pieces=(lag,))
        return self._add(kernels.SIGMOID, self._add(kernels.NEGATE, staying))

    def _predictor(self, part: Part, season: int) -> int:
        pieces = [self._fixed(part, season)] if part.fixed.columns else []
        terms = [term for term in part.terms if isinstance(term, Smooth) or not self._smooths_only]
        pieces += [self._term(part, term, season) for term in terms]
        lasting = tuple(piece for piece in pieces if piece.season is None)
        passing = tuple(piece for piece in pieces if piece.season is not None)
        base = [self._add(kernels.SUM, pieces=lasting)] if lasting or not passing else []
        return self._add(kernels.SUM, *base, pieces=passing) if passing else base[0]

    def _surface(self, part: Part, term: AnyTerm, season: int) -> int:
        partner = fixed_partner(part, term)
        fixed = () if partner is None else (Piece(part.name, "coefficient", partner),)
        return self._add(kernels.SUM, pieces=(self._term(part, term, season, weighted=False), *fixed))

    def _fixed(self, part: Part, season: int) -> Piece:
        sources, names = self.sources, fixed_variables(part)
        for name in names:
            sources.require(part, name, season)
        for text in part.fixed.levels:
            if all(sources.everywhere(part, name, season) is not None for name in variables(text)):
                anywhere = Places(sources=sources, count=1).rows(part, season, slice(1))
                if unseen_classes(part, text, anywhere)[0]:
                    if sources.constants.keys() & set(variables(text)):
                        raise Unavailable(
                            f"The value given for {text} is a class that the surveys never met. "
                            f"Choose one of: {listing(part.fixed.levels[text], 30)}."
                        )
                    raise Unavailable(
                        f"In the {part.name} formula, {text} has no coefficient for its class in "
                        f"{season_label(self.model, season) or 'this prediction'}, which was never surveyed. "
                        "iid() and ar1() can predict other seasons."
                    )
        return Piece(part.name, "fixed", season=season if any(sources.varies(part, one) for one in names) else None)

    def _term(self, part: Part, term: AnyTerm, season: int, *, weighted: bool = True) -> Piece:
        if isinstance(term, Spatial) and not self.sources.located:
            raise Unavailable(f"{term.name} needs to know where the points are. Give them coordinates.")
        for name in _term_variables(term, weighted=weighted):
            self.sources.require(part, name, season)
        number = next(number for number, one in enumerate(part.terms) if one is term)
        seasonal = self._is_seasonal(part, term, weighted=weighted)
        return Piece(part.name, "term" if weighted else "effect", number, season if seasonal else None)

    def _is_seasonal(self, part: Part, term: AnyTerm, *, weighted: bool = True) -> bool:
        if (isinstance(term, Spatial) and term.time) or (isinstance(term, Serial) and term.first is None):
            return True
        names = _term_variables(term, weighted=weighted) + ([term.group] if isinstance(term, Grouped) else [])
        return any(self.sources.varies(part, name) for name in names)


def _term_variables(term: AnyTerm, *, weighted: bool) -> list[str]:
    """The columns that a term cannot do without. An `iid` effect can: its group is then a new one."""
    names = variables(term.by) if weighted and term.by else []
    if isinstance(term, Smooth):
        return names + variables(term.expression)
    grouped = isinstance(term, Regional) or (isinstance(term, Serial) and term.first is not None)
    return [*names, term.group] if grouped else names  # type: ignore[union-attr]
