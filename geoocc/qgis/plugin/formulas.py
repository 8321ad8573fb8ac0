"""From the fields, layers and model that a user picks, to geoocc's formulas."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from . import PluginError

_NUMBERED = re.compile(r"(.+?)[._ -]?([0-9]{1,9})")
_LOOK_ALIKES = str.maketrans("`\n", "' ")
_FIELD = "spatial(name='field')"
# A line takes two seasons, and at least two more are needed to see how far seasons stray from it. The plugin runs in
# QGIS's Python, so it cannot import geoocc's own constant.
SEASONS_FOR_NOISE = 4


@dataclass(frozen=True)
class Model:
    """A choice in the dialog. `terms` may mention {season} and {region}."""

    label: str
    terms: tuple[str, ...] = ()
    seasons: bool = False
    dynamic: bool = False
    trend: bool = False


# Scripts and saved Processing models choose by position, so new ones go last.
MODELS = (
    Model("Spatial: covariates and a smooth surface", (_FIELD,)),
    Model("Covariates only"),
    Model("Regional: an effect for each region", ("bym({region}, name='regional')",)),
    Model("Space-time: a surface that changes by season", ("spatial(time='ar1', name='field')",), seasons=True),
    Model(
        "Local trends: a trend that varies smoothly in space",
        ("scale({season})", _FIELD, "spatial(by=scale({season}), name='trend')"),
        seasons=True,
        trend=True,
    ),
    Model(
        "Regional trends: a trend for each region",
        ("scale({season})", "bym({region}, name='regional')", "bym({region}, by=scale({season}), name='trend')"),
        seasons=True,
        trend=True,
    ),
    Model("Auto-logistic: occupancy depends on last season's", ("autologistic()",), seasons=True),
    Model("Auto-logistic with a smooth surface", ("autologistic()", _FIELD), seasons=True),
    Model("Dynamic: colonisation and extinction", seasons=True, dynamic=True),
)


def writable(name: str) -> str:
    """The name, or its nearest look-alike that can stand between backticks."""
    return name.translate(_LOOK_ALIKES)


def quoted(name: str) -> str:
    """A field's or layer's name as it is written in a formula."""
    name = writable(name)
    return name if name.isascii() and name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def term(name: str, function: str = "") -> str:
    """The name inside a call such as scale(), or alone, so that geoocc tells numbers from classes."""
    return f"{function}({quoted(name)})" if function else quoted(name)


def distinct(name: str, taken: Iterable[str]) -> str:
    """A layer's name, fit for a formula and for NAME=PATH, with a number if `taken` has it in some letter case."""
    used, number = {other.casefold() for other in taken}, 1
    name = " ".join(unicodedata.normalize("NFKC", name).replace("=", " ").split())
    found = name = writable(name) if any(map(str.isalpha, name)) else f"layer {name}".strip()
    while found.casefold() in used:
        number += 1
        found = f"{name} ({number})"
    return found


def build_formulas(
    model: Model, *, occupancy: Sequence[str], detection: Sequence[str], season: str = "", region: str = ""
) -> dict[str, str]:
    """Each part's formula, from the terms of its covariates."""
    title = model.label.partition(":")[0]
    if model.seasons and not season:
        raise PluginError(f"The model '{title}' needs several seasons. Choose the season field, or another model.")
    regional = any("{region}" in text for text in model.terms)
    if regional and not region:
        raise PluginError(f"The model '{title}' needs a layer of regions. Choose one, or another model.")
    names = {"season": quoted(season) if model.seasons else "", "region": quoted(region)}
    parts = {"occupancy": [*occupancy, *(text.format(**names) for text in model.terms)], "detection": [*detection]}
    if region and not regional:
        parts["occupancy"] += [text.format(**names) for text in MODELS[2].terms]
    if model.dynamic:
        parts |= {"colonisation": [*occupancy], "extinction": [*occupancy]}
    return {part: " + ".join(dict.fromkeys(terms)) or "1" for part, terms in parts.items()}


def with_season_noise(occupancy: str, season: str, seasons: int) -> str:
    """A trend model's formula, allowing for good and bad seasons if enough were surveyed."""
    return f"{occupancy} + {term(season, 'iid')}" if seasons >= SEASONS_FOR_NOISE else occupancy


@dataclass
class Columns:
    """A survey table's fields, with the new names that make geoocc read exactly those that were picked.

    geoocc takes a wide table's visits from a stem, as y for y1, y2, y3. A user may pick only some of those, or fields
    called May, June and July.
    """

    fields: Sequence[str]
    visits: list[int] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)

    def detections(self, picked: Sequence[str]) -> str:
        """The column or stem for the picked detection fields. Call this first, since it numbers the visits."""
        if len(picked) == 1:
            return picked[0]
        series = self._series(picked[0])
        own = {number: name for number, name in series.items() if name in picked}
        if len(own) < len(picked):
            own = dict(enumerate(sorted(picked, key=self.fields.index), 1))
        self.visits = sorted(own)
        return self._stem(own, "detections")

    def trials(self, picked: Sequence[str]) -> str | None:
        """The column or stem for the picked fields of trials."""
        if len(picked) < 2 or self._is_per_visit(picked[0]):
            return self.covariate(picked[0]) if picked else None
        if len(picked) != len(self.visits):
            raise PluginError("Choose one field of trials, or one for each detection field.")
        ordered = sorted(picked, key=self.fields.index)
        return self._stem({visit: ordered[place] for place, visit in enumerate(self.visits)}, "trials")

    def covariate(self, name: str) -> str:
        """A detection covariate's column, or its stem if the table has it for each visit."""
        return self._stem(self._series(name), "covariate") if self._is_per_visit(name) else name

    def _is_per_visit(self, name: str) -> bool:
        return bool(self.visits) and set(self.visits) <= set(self._series(name))

    def _series(self, name: str) -> dict[int, str]:
        """The fields that share this one's stem, by number."""
        found = (
            _NUMBERED.fullmatch(other) for other in self.fields if _stem_of(other).lower() == _stem_of(name).lower()
        )
        return {int(parts[2]): parts[0] for parts in found if parts}

    def _stem(self, members: dict[int, str], fallback: str) -> str:
        first = next(iter(members.values()))
        if first in self.renamed:
            return _stem_of(self.renamed[first])
        stem = _stem_of(first)
        rivals = [name for name in self.fields if stem.lower() in (name.lower(), _stem_of(name).lower())]
        if members == self._series(first) and len(rivals) == len(members):
            return stem
        stem = f"{stem if set(members.values()) <= set(rivals) else fallback} by visit"
        stem = distinct(stem, map(_stem_of, [*self.fields, *self.renamed.values()]))
        self.renamed.update({name: f"{stem}_{number}" for number, name in members.items()})
        return stem


def _stem_of(name: str) -> str:
    return parts[1] if (parts := _NUMBERED.fullmatch(name)) else name
