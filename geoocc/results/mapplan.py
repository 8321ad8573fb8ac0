"""Which maps a fit gives, and what each is called."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geoocc.errors import GeooccError, GeooccWarning, listing, suggestion
from geoocc.results import kernels
from geoocc.results.forecasts import chosen_seasons, season_label, season_pair
from geoocc.results.mapfiles import MapFile, distinct_names
from geoocc.results.mapnames import plain_names
from geoocc.results.prediction import STATISTICS
from geoocc.results.quantities import TRANSITIONS, Quantities
from geoocc.results.sources import Unavailable

_CHANGES = ("change", "decline")


@dataclass(frozen=True)
class Planned:
    """A map, the name that it would like, its bands, and the `Predictor` output that fills them, if one does.

    If it has `masks`, it has values only in the cells where one of those outputs does.
    """

    stem: str
    quantity: str
    season: str
    kind: str
    title: str
    bands: tuple[str, ...]
    output: tuple[int, int] | None = None
    masks: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Plan:
    """The maps, and the part, name and season of each raster covariate that extrapolation is judged on."""

    maps: list[Planned]
    watched: list[tuple[str, str, int]]

    @property
    def outputs(self) -> list[tuple[int, int]]:
        """What a `Predictor` must compute for the maps and their masks, each once."""
        wanted = (output for one in self.maps for output in (one.output, *one.masks) if output)
        return list(dict.fromkeys(wanted))

    def files(self, folder: Path) -> list[MapFile]:
        """Where each map goes. Probabilities are named first, so that no field's name can take theirs."""
        ranked = sorted(self.maps, key=lambda one: one.kind != "probability")
        stems = dict(zip(ranked, distinct_names(one.stem for one in ranked), strict=True))
        return [
            MapFile(folder / f"{stems[one]}.tif", one.quantity, one.season, one.kind, one.title) for one in self.maps
        ]


def plan_maps(
    quantities: Quantities, *, only: str | Sequence[str] | None, seasons: Any, change: Any, logit: bool
) -> Plan:
    """The maps to write. Raises `Unavailable` if there are none, or if one that was asked for cannot be made."""
    model = quantities.model
    chosen = chosen_seasons(model, seasons)
    pair = (chosen[0], chosen[-1]) if change is None else season_pair(model, change)
    watched = _watched(quantities, chosen)
    maps: list[Planned] = []
    lacking: dict[str, list[str]] = {}
    for name in _wanted(quantities, only, change is not None):
        asked, found, reasons = only is not None or (change is not None and name in _CHANGES), [], []
        for season in _seasons_of(quantities, name, chosen):
            try:
                if name == "extrapolation":
                    found += _extrapolation(watched, asked)
                elif name in _CHANGES:
                    found += _change(quantities, name, pair, asked) if asked or model.ordered else []
                else:
                    found.append(_quantity(quantities, name, season, chosen, logit))
            except Unavailable as error:
                reasons.append(str(error))
        if reasons and asked and (seasons is not None or not found):
            raise Unavailable(reasons[0])
        maps += found
        for reason in reasons:
            lacking.setdefault(reason, []).append(name)
    if lacking and not any(one.output for one in maps):
        raise Unavailable(next(iter(lacking)))
    for reason, names in lacking.items():
        warnings.warn(f"Maps of {listing(names)} were left out. {reason}", GeooccWarning, stacklevel=4)
    return Plan(maps, watched)


def _wanted(quantities: Quantities, only: str | Sequence[str] | None, change: bool) -> list[str]:
    known = [*quantities.names, *_CHANGES, "extrapolation"]
    if only is None:
        return [name for name in known if name != "detection"]
    plain = plain_names(quantities.model)
    spellings = {text: name for name, text in plain.items()} | {name: name for name in known}
    spellings = {text.casefold(): name for text, name in spellings.items()} | spellings
    names = set()
    for given in map(str, [only] if isinstance(only, str) else only):
        if (name := spellings.get(given) or spellings.get(given.strip().casefold())) is None:
            hint = suggestion(given, [plain.get(name, name) for name in known])
            raise GeooccError(f"This model has no map called '{given}'. {hint}")
        names.add(name)
    if not names:
        raise GeooccError("`only` is empty. Name some maps, or leave it out for all.")
    if change and names.isdisjoint(_CHANGES):
        names.update(_CHANGES)
    return [name for name in known if name in names]


def _seasons_of(quantities: Quantities, name: str, chosen: list[int]) -> list[int]:
    """The seasons in which a quantity gets a map. Nothing leads into the first season."""
    if name == "occupancy":
        return chosen
    if name not in quantities.names or not quantities.varies(name):
        return chosen[:1]
    later = ([season for season in chosen if season] or [1]) if name in TRANSITIONS else chosen
    return later[-1:] if name == "equilibrium" else later


def _quantity(quantities: Quantities, name: str, season: int, chosen: list[int], logit: bool) -> Planned:
    model, output = quantities.model, (kernels.SUMMARISE, quantities.get(name, season, logit=logit))
    dated = (name == "occupancy" or quantities.varies(name)) and (len(model.seasons) > 1 or chosen != [0])
    label = season_label(model, season) if dated else ""
    stem = plain_names(model).get(name, name)
    if dated and name != "equilibrium":
        stem = f"{stem}_{label}"
    when = f", {label}" * dated + " (forecast)" * (dated and season >= len(model.seasons))
    if name in quantities.surfaces:
        part, term = quantities.surfaces[name]
        title = f"{term.name}: slope of {term.by} in {part.name}" if term.by else f"{term.name} in {part.name}"
        masks = _occupancy_masks(quantities, [season] if dated else chosen, logit)
        return Planned(stem, name, label, "diverging", title + when, (*STATISTICS, "sign"), output, masks)
    title = "Equilibrium occupancy" if name == "equilibrium" else name.capitalize()
    if logit:
        return Planned(
            f"{stem}_logit", f"{name}_logit", label, "diverging", f"{title} (logit){when}", STATISTICS, output
        )
    return Planned(stem, name, label, "probability", title + when, STATISTICS, output)


def _occupancy_masks(quantities: Quantities, seasons: list[int], logit: bool) -> tuple[tuple[int, int], ...]:
    """The outputs of occupancy that show where it is mapped in any of these seasons. None, if it cannot be mapped."""
    sources, outputs = quantities.sources, []
    for season in seasons:
        with suppress(Unavailable):
            outputs.append((kernels.SUMMARISE, quantities.get("occupancy", season, logit=logit)))
    recipes = sources.covariates.recipes.values() if sources.covariates else ()
    # Only a layer for each season can make one season's gaps differ from another's.
    return tuple(outputs if any(recipe.seasonal for recipe in recipes) else outputs[:1])


def _change(quantities: Quantities, name: str, pair: tuple[int, int], asked: bool) -> list[Planned]:
    if pair[0] == pair[1] or (step := quantities.change(*pair)) is None:
        if asked:
            raise Unavailable(
                "A map of change needs two seasons, and a model in which occupancy differs between them, such as one "
                "with a trend, ar1(), spatial(time='ar1') or autologistic()."
            )
        return []
    before, after = (season_label(quantities.model, season) for season in pair)
    stem, span = f"{name}_{before}_{after}", f"{before} to {after}"
    if name == "decline":
        output = kernels.SHARE_NEGATIVE, step
        return [Planned(stem, name, span, "risk", f"Probability of decline, {span}", ("probability",), output)]
    output = kernels.SUMMARISE, step
    return [Planned(stem, name, span, "diverging", f"Change in occupancy, {span}", (*STATISTICS, "sign"), output)]


def _extrapolation(watched: list[tuple[str, str, int]], asked: bool) -> list[Planned]:
    if asked and not watched:
        raise Unavailable("A map of extrapolation needs a raster covariate, and occupancy depends on none.")
    title, bands = "Distance beyond the surveyed range", ("beyond_range", "unseen_class")
    return [Planned("extrapolation", "extrapolation", "", "sequential", title, bands)] if watched else []


def _watched(quantities: Quantities, chosen: list[int]) -> list[tuple[str, str, int]]:
    sources, model, watched = quantities.sources, quantities.model, []
    for part in (part for part in model.parts.values() if part.name != "detection"):
        used = list(range(chosen[-1] + 1)) if model.kind != "static" else chosen
        if model.kind == "dynamic":
            used = used[:1] if part.name == "occupancy" else used[1:] or [1]
        for name, variable in part.variables.items():
            if sources.origin(part, name) == "covariate" and (variable.levels or variable.low is not None):
                for season in used if sources.varies(part, name) else [0]:
                    try:
                        sources.require(part, name, season)
                    except Unavailable:
                        continue  # that season is not mapped either
                    watched.append((part.name, name, season))
    return watched
