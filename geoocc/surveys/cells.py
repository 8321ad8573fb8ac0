"""The cells of one column, and their reading as numbers, counts, dates or classes."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from geoocc.errors import GeooccError, GeooccWarning, listing, refuse
from geoocc.surveys import dates
from geoocc.surveys.spelling import (
    BOOLEANS,
    FLAGS,
    FORMULA_ERRORS,
    MISSING,
    NUMBER_LIKE,
    as_text,
    class_key,
    folded,
    natural_order,
    parse_numbers,
)

_NO_DATA = (-999.0, -9999.0, -99999.0, -32768.0)
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* ?(%|°.*|[kcm]?m[2²]?|ha|ft|min|h|s|km/h|m/s|mph)")


@dataclass(frozen=True, eq=False)
class Cells:
    """Cells held as codes into their distinct values, so that each value is read once.

    Attributes
    ----------
    distinct
        Unpadded text, or numbers if the source had typed them.
    codes
        Each cell's position in `distinct`, or -1 if there is no such cell.
    locate
        Says where a cell is, for messages.
    classes
        Whether the source declared `distinct` to be classes, in that order.
    """

    name: str
    distinct: np.ndarray
    codes: np.ndarray
    locate: Callable[[int], str]
    decimal: str | None = None
    classes: bool = False

    def take(self, positions: np.ndarray) -> "Cells":
        """The cells at these positions; -1 gives a missing one."""
        codes = np.append(self.codes, -1)[positions]
        return replace(self, codes=codes, locate=lambda cell: self.locate(int(positions[cell])))

    def texts(self) -> np.ndarray:
        """The distinct values as text."""
        if self.distinct.dtype == object:
            return self.distinct
        return np.array([as_text(value) for value in self.distinct], dtype=object)

    def given(self) -> "Cells":
        """The same cells, keeping only distinct values that occur and do not stand for 'missing'."""
        keep = self.tally() > 0
        if self.distinct.dtype == object:
            keep &= ~pd.Index(self.distinct, dtype=object).isin(MISSING)
        renumbered = np.append(np.where(keep, np.cumsum(keep) - 1, -1), -1)
        return replace(self, distinct=self.distinct[keep], codes=renumbered[self.codes])

    def tally(self) -> np.ndarray:
        """How many cells hold each distinct value."""
        return np.bincount(self.codes + 1, minlength=len(self.distinct) + 1)[1:]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A number per cell, from a number per distinct value."""
        return np.append(values, np.nan)[self.codes]

    def complaint(self, cells: np.ndarray, problem: str) -> str:
        """A message that names the first of the flagged cells, and counts the others."""
        first, others = int(np.argmax(cells)), int(cells.sum()) - 1
        value = as_text(self.distinct[self.codes[first]]) if self.codes[first] >= 0 else ""
        more = f" (and {others:,} more)" if others else ""
        return f"{self.locate(first)}{more}: '{value[:60]}' {problem}"

    def _reject(self, values: np.ndarray, problem: str, strict: np.ndarray | None = None) -> None:
        if values.any():
            cells = np.append(values, False)[self.codes] & (True if strict is None else strict)
            if cells.any():
                raise GeooccError(self.complaint(cells, problem))

    def _parsed(self, strict: np.ndarray | None = None) -> np.ndarray:
        if self.distinct.dtype != object:
            return self.distinct.astype(float)
        numbers, unclear = parse_numbers(self.distinct, self.decimal)
        problem = "could have a decimal mark or a thousands separator. Save numbers as 1234.5, with no separator."
        self._reject(unclear, problem, strict)
        return np.where(unclear, np.nan, numbers)

    def numbers(self) -> np.ndarray:
        """A number per cell, NaN where missing. Anything else is an error."""
        cells = self.given()
        return cells.spread(cells._checked(cells._parsed(), None))

    def _checked(self, numbers: np.ndarray, strict: np.ndarray | None) -> np.ndarray:
        problem = "is not a plain, finite number. Correct it, or leave it blank if it is unknown."
        self._reject(~np.isfinite(numbers), problem, strict)
        numbers = np.where(np.isfinite(numbers), numbers, np.nan)
        coded = np.isin(numbers, _NO_DATA) | (numbers < -1e38)
        if coded.any() and not (numbers[~coded] < max(numbers[coded].max(), -1e6) / 4).any():
            message = f"'{self.name}': {listing(map(as_text, numbers[coded]))} is read as a code for a missing value."
            warnings.warn(message, GeooccWarning, stacklevel=2)
            numbers[coded] = np.nan
        return numbers

    def counts(self, rule: str) -> np.ndarray:
        """A whole number from 0 per cell, NaN where missing or refused. Yes and no are 1 and 0."""
        broken = np.append(pd.Index(self.distinct, dtype=object).isin(FORMULA_ERRORS), False)
        if broken.any() and (flagged := broken[self.codes]).any():
            refuse(self.complaint(flagged, "is a spreadsheet's error. Correct the formula, or empty the cell."))
        cells = self.given()
        numbers = cells._parsed()
        for index in np.flatnonzero(np.isnan(numbers)):
            numbers[index] = FLAGS.get(folded(cells.distinct[index]), np.nan)
        wrong = ~((numbers >= 0) & (numbers < 2**31) & (numbers == np.floor(numbers)))
        if wrong.any():
            refuse(cells.complaint(np.append(wrong, False)[cells.codes], rule))
        return cells.spread(np.where(wrong, np.nan, numbers))

    def labels(self) -> pd.Categorical:
        """The cells as classes. Words that differ only by case or spacing are one class."""
        cells = self.given()
        texts = cells.texts()
        if self.classes:
            return pd.Categorical.from_codes(cells.codes, pd.Index(texts))
        spellings: dict[str, list[str]] = {}
        for _, text in sorted(zip(-cells.tally(), texts, strict=True)):
            spellings.setdefault(class_key(text), []).append(text)
        mixed = [group for group in spellings.values() if len(group) > 1]
        for first, second, *_ in mixed:
            if len(first) < 3 and first.casefold() == second.casefold():
                problem = f"differs from '{first}' only by case. Spell one class one way, or rename the other."
                cells._reject(texts == second, problem)
        if mixed:
            merged = listing(" = ".join(group) for group in mixed)
            warnings.warn(f"'{self.name}': read as one class each: {merged}.", GeooccWarning, stacklevel=2)
        levels = sorted(group[0] for group in spellings.values())
        if all(NUMBER_LIKE.fullmatch(level) for level in levels):
            levels = [levels[index] for index in natural_order(levels)]
        position = {class_key(level): index for index, level in enumerate(levels)}
        codes = np.array([position[class_key(text)] for text in texts] + [-1])[cells.codes]
        return pd.Categorical.from_codes(codes, pd.Index(levels))

    def values(self, *, part: str = "", strict: np.ndarray | None = None) -> np.ndarray | pd.Categorical:
        """Numbers if most cells are numbers, dates or times, and otherwise classes.

        `part` is one of `dates.PARTS`. Only the `strict` cells (default: all) decide the type and can be
        errors; the others are missing if they do not fit.
        """
        if self.classes and not part:
            return self.labels()
        cells = self.given()
        weights = (cells if strict is None else cells.take(np.flatnonzero(strict))).tally()
        weights = weights if weights.any() else cells.tally()

        def mostly(flags: np.ndarray) -> bool:
            return bool(2 * weights[flags].sum() >= weights.sum())

        def matching(pattern: re.Pattern[str]) -> np.ndarray:
            return np.array([bool(pattern.fullmatch(text)) for text in cells.distinct], bool)

        numbers, moments = cells._parsed(strict), None
        if mostly(~np.isnan(numbers)):
            numbers = cells._checked(numbers, strict)
            known = np.isfinite(numbers) & (weights > 0)
            if known.any() and re.search("date|datum|fecha", folded(self.name)):
                moments = dates.coded_dates(np.where(known, numbers, numbers[known][0]))
                moments = None if moments is None else moments.where(known)
        elif mostly(matching(dates.DATE)):
            moments, unclear = dates.parse_dates(cells.distinct)
            cells._reject(unclear, "could have the day or the month first. Save dates as 2019-05-31.", strict)
            moments = moments.where(~unclear)
        elif mostly(matching(dates.CLOCK)):
            numbers = dates.parse_clocks(cells.distinct)
            cells._reject(np.isnan(numbers), "is not a time of day. Write it as 06:30, or leave it blank.", strict)
        elif not part:
            words = [folded(text) for text in cells.distinct]
            truths = FLAGS if set(cells.distinct[weights > 0]) == {"T", "F"} else BOOLEANS
            if mostly(np.array([word in truths for word in words])):
                numbers = cells._checked(
                    np.where(np.isnan(numbers), [truths.get(w, np.nan) for w in words], numbers), strict
                )
            elif mostly(matching(NUMBER_LIKE)) or (len(words) > 8 and mostly(matching(_WITH_UNIT))):
                cells._reject(np.isnan(numbers), "is not a plain number. Remove units and other signs.", strict)
            else:
                return cells.labels()
        if moments is not None:
            cells._reject(moments.isna(), "is not a date. Write it as 2019-05-31, or leave it blank.", strict)
            numbers = np.asarray(dates.PARTS[part](moments), dtype=float)
        elif part and len(numbers):
            raise GeooccError(f"'{self.name}' does not hold dates, so there is no '{self.name}_{part}'.")
        return cells.spread(numbers)
