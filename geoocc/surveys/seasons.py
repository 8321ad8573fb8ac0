"""The calendar of seasons."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geoocc import limits
from geoocc.errors import GeooccError, listing
from geoocc.surveys.cells import Cells
from geoocc.surveys.spelling import as_text, folded, natural_order

_WHOLE = re.compile(r"([-+]?\d{1,15})([.,]0+)?")
_FIRST_CODE = 10_000
"""Whole numbers from here up, such as 201901, are codes: their differences do not count steps."""


@dataclass(frozen=True, eq=False)
class Calendar:
    """Every season of the study, with those that nobody surveyed."""

    labels: tuple[str, ...] = ("",)
    numbers: np.ndarray | None = None
    ordered: bool = True

    def index(self, cells: Cells) -> np.ndarray:
        """Each cell's season, or -1."""
        position = {_key(label): index for index, label in enumerate(self.labels)}
        return np.array([position.get(_key(text), -1) for text in cells.texts()] + [-1])[cells.codes]

    def describe(self, column: str) -> str:
        """One line for `geoocc check`."""
        if not self.ordered:
            return f"Seasons: '{column}', in no known order: {listing(self.labels)}."
        return f"Seasons: '{column}', {len(self.labels):,} from {self.labels[0]} to {self.labels[-1]}."


def _whole(label: str) -> int | None:
    found = _WHOLE.fullmatch(label)
    return int(found[1]) if found else None


def _key(label: str) -> int | str:
    number = _whole(label)
    return folded(label) if number is None else number


def build_calendar(cells: Cells, made: np.ndarray, order: Sequence[str | float] | None) -> Calendar:
    """Lay out the seasons of a column. `made` flags the rows with a visit: only they can be in error."""
    cells = cells.given()
    texts, weights = cells.texts(), cells.take(np.flatnonzero(made)).tally()
    if not weights.any():
        raise GeooccError(cells.complaint(made, "is no season. Write the season in every row."))
    if order is not None:
        return _listed(cells, texts[weights > 0], tuple(as_text(label) for label in order))
    numbers = np.array([_whole(text) for text in texts], dtype=float)
    whole = ~np.isnan(numbers)
    words = np.array([not re.fullmatch(r"[-+]?[\d.,]+", text) for text in texts], bool) & (weights > 0)
    if words.any() and weights[whole].sum() > 4 * weights[words].sum():
        problem = "is not a number like the other seasons. Correct it, or list every season in `season_order`."
        raise GeooccError(cells.complaint(np.append(words, False)[cells.codes] & made, problem))
    if whole.any() and whole[weights > 0].all() and numbers[whole].min() < _FIRST_CODE:
        first, last = int(numbers[whole].min()), int(numbers[whole].max())
        _check_size(last - first + 1, f"'{cells.name}' runs from {first} to {last}, which makes")
        return Calendar(tuple(map(str, range(first, last + 1))), np.arange(first, last + 1, dtype=float))
    spellings: dict[int | str, str] = {}
    for _, text in sorted(zip(-weights, texts, strict=True)):
        spellings.setdefault(_key(text), text)
    labels = list(spellings.values())
    _check_size(len(labels), f"'{cells.name}' holds")
    if cells.classes:
        return Calendar(tuple(text for text in texts if text in labels), None, len(labels) == 1)
    return Calendar(tuple(labels[index] for index in natural_order(labels)), None, len(labels) == 1)


def _listed(cells: Cells, surveyed: np.ndarray, labels: tuple[str, ...]) -> Calendar:
    _check_size(len(labels), "`season_order` lists")
    keys = [_key(label) for label in labels]
    if repeated := [label for label, key in zip(labels, keys, strict=True) if keys.count(key) > 1]:
        raise GeooccError(f"`season_order` lists {listing(repeated)} more than once. List each season once.")
    if unlisted := [text for text in surveyed if _key(text) not in keys]:
        raise GeooccError(
            f"'{cells.name}' holds seasons that `season_order` lacks: {listing(unlisted)}. "
            "List every season there, earliest first."
        )
    numeric = all(isinstance(key, int) and key < _FIRST_CODE for key in keys)
    return Calendar(labels, np.array(keys, dtype=float) if numeric else None)


def _check_size(count: int, subject: str) -> None:
    if count > limits.SEASONS:
        raise GeooccError(
            f"{subject} {count:,} seasons; the limit is {limits.SEASONS:,}. Look for a mistyped season, "
            "group dates into years or periods, or list the seasons in `season_order`."
        )
