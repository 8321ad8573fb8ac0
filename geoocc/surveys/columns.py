"""Finding a table's columns and visit stems by the names that users give."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from geoocc.errors import GeooccError, listing, suggestion
from geoocc.surveys.cells import Cells
from geoocc.surveys.spelling import as_text, folded

_NUMBERED = re.compile(r"(.+?)([._ -]?)([0-9]{1,9})")


class Table:
    """What `read_table` gave, with its geometry set apart and each column coded once, when first used."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.source: str = frame.attrs.get("source", "the table")
        self.decimal: str | None = frame.attrs.get("decimal")
        shapes = np.array([dtype.name == "geometry" for dtype in frame.dtypes], bool)
        self.geometry: Any = None
        if shapes.any():
            active = getattr(frame, "active_geometry_name", None)
            self.geometry = (frame[active] if active else frame.iloc[:, int(np.argmax(shapes))]).array
        self.frame = pd.DataFrame(frame.loc[:, ~shapes])
        self.names: list[str] = [str(name) for name in self.frame.columns]
        self._coded: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def __len__(self) -> int:
        return len(self.frame)

    def row(self, position: int) -> str:
        """Where a row is, for messages."""
        return f"{self.source}, row {self.frame.index[position]}"

    def matches(self, name: str) -> list[int]:
        """Positions of the columns with exactly this name, or else with it in another case or spacing."""
        exact = [i for i, column in enumerate(self.names) if column == as_text(name)]
        return exact or [i for i, column in enumerate(self.names) if folded(column) == folded(name)]

    def has(self, name: str | None) -> bool:
        return name is not None and bool(self.matches(name))

    def column(self, name: str, key: str | None = None) -> Cells:
        """The cells of a column that must exist; `key` is the option that named it."""
        found = self.matches(name)
        if not found:
            asked = f" (given as `{key}`)" if key else ""
            raise GeooccError(f"{self.source} has no column '{name}'{asked}. {suggestion(name, self.names)}")
        if len(found) > 1:
            raise GeooccError(f"{self.source} has {len(found)} columns named '{name}'. Rename or remove all but one.")
        return self.cells(found[0])

    def cells(self, position: int) -> Cells:
        """The cells of the column at this position."""
        series, name = self.frame.iloc[:, position], self.names[position]
        classes = isinstance(series.dtype, pd.CategoricalDtype)
        if position not in self._coded:
            self._coded[position] = _code(series)
        codes, distinct = self._coded[position]
        return Cells(name, distinct, codes, lambda row: f"{self.row(row)}, column '{name}'", self.decimal, classes)

    def text(self, name: str) -> np.ndarray:
        """A column as unpadded text, empty where missing."""
        cells = self.column(name).given()
        return np.append(cells.texts(), "")[cells.codes]

    @cached_property
    def numbered(self) -> list[tuple[str, str, int, int]]:
        """The stem, separator, number and position of each column whose name ends in a number."""
        found = ((_NUMBERED.fullmatch(name), position) for position, name in enumerate(self.names))
        return [(parts[1], parts[2], int(parts[3]), position) for parts, position in found if parts]

    def stem(self, name: str) -> dict[int, int]:
        """Column positions by visit number, in order, for y1, y2 or y.1 or y_1. Empty if `name` is no stem."""
        members = [entry for entry in self.numbered if folded(entry[0]) == folded(name)]
        if len({entry[2] for entry in members}) < len(members):
            members = [entry for entry in members if entry[0] == as_text(name)] or members
        numbers = sorted(entry[2] for entry in members)
        separators = [entry[1] for entry in members]
        mixed = len(set(separators)) > 1 and set(np.diff(numbers)) != {1}
        if mixed and len(series := {mark for mark in separators if separators.count(mark) > 1}) == 1:
            members, mixed = [entry for entry in members if entry[1] in series], False
        if mixed or len({entry[2] for entry in members}) < len(members):
            raise GeooccError(
                f"{self.source}: cannot tell which of {listing(self.names[entry[3]] for entry in members)} are the "
                f"visits of '{name}'. Number each visit once, in one style, and rename the other columns."
            )
        return {entry[2]: entry[3] for entry in sorted(members, key=lambda entry: entry[2])}

    def stems(self, visits: Iterable[int]) -> list[str]:
        """The stems that have a column for some of these visits."""
        wanted = set(visits)
        return list(dict.fromkeys(stem for stem, _, number, _ in self.numbered if number in wanted))

    def stacked(self, name: str, visits: Sequence[int]) -> Cells:
        """A stem's cells, row by row and within that visit by visit."""
        positions = self.stem(name)
        parts = {slot: self.cells(positions[visit]) for slot, visit in enumerate(visits) if visit in positions}
        typed = all(part.distinct.dtype != object for part in parts.values())
        pooled = [part.distinct if typed else part.texts() for part in parts.values()]
        merged, distinct = pd.factorize(np.concatenate(pooled))
        codes, offset = np.full((len(self), len(visits)), -1), 0
        for slot, part in parts.items():
            codes[:, slot] = np.append(merged[offset : offset + len(part.distinct)], -1)[part.codes]
            offset += len(part.distinct)

        def locate(cell: int) -> str:
            row, slot = divmod(cell, len(visits))
            return parts[slot].locate(row) if slot in parts else f"{self.row(row)}, '{name}' of visit {visits[slot]}"

        return Cells(name, distinct, codes.ravel(), locate, self.decimal, all(p.classes for p in parts.values()))


def _code(series: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, found = series.cat.codes.to_numpy(np.intp), series.cat.categories
    else:
        try:
            codes, found = pd.factorize(series)
        except TypeError:  # Lists and the like, from a JSON layer.
            codes, found = pd.factorize(series.map(str))
        if found.dtype.kind in "iuf":
            return codes, np.asarray(found.to_numpy(getattr(found.dtype, "numpy_dtype", found.dtype)))
    raw = found.to_numpy(dtype=object)
    if found.inferred_type == "string" and not re.search(r"[^!-&(-~]", "".join(raw)):
        return codes, raw  # Bare ASCII needs no cleaning, which would take a second for a million numbers.
    merged, distinct = pd.factorize(np.array([as_text(value) for value in raw], dtype=object))
    return np.append(merged, -1)[codes], distinct


def column_values(frame: pd.DataFrame, name: str, *, text: bool = False) -> pd.Series:
    """One column of what `read_table` gave, typed as `Surveys.visit_values` would type it."""
    cells = Table(frame).column(name)
    return pd.Series(cells.labels() if text else cells.values(), index=frame.index, name=name)


def derived(frame: pd.DataFrame, origin: Table) -> Table:
    """A table made from the rows of `origin`, whose row numbers are the frame's index."""
    frame.attrs = {"source": origin.source, "decimal": origin.decimal}
    return Table(frame)


def species_rows(table: Table, name: str, columns: Sequence[str]) -> np.ndarray | GeooccError:
    """Flag the rows that name a species in any of these columns, or say that none does."""
    named = [table.column(column) for column in columns if table.has(column)]
    found = np.zeros(len(table), bool)
    for cells in named:
        found |= cells.spread(np.array([folded(text) == folded(name) for text in cells.texts()])) == 1
    if found.any():
        return found
    known = [text for cells in named for text in cells.given().texts()]
    return GeooccError(f"{table.source} has no detections of '{name}'. {suggestion(name, known)}")
