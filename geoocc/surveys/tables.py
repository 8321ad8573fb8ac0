"""Tables as people save them: delimited text, workbooks and layers in, CSV out."""

import csv
import io
import os
import re
import warnings
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from geoocc.errors import GeooccError, GeooccWarning, listing, suggestion
from geoocc.files import decode_text
from geoocc.gis.layers import layer_names, read_layer, split_source
from geoocc.surveys.spelling import FLAGS, MISSING, NUMBER_LIKE, as_text, decimal_mark, folded

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

ROW_NAMES = "row_name"
"""The name given to a first column that has none, as R writes its row names."""

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_TEXT = {".csv", ".tsv", ".tab", ".txt", ".dat", ""}
_SAMPLE_ROWS = 200
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|summe|gesamt|mean|average):?")


def is_plain_table(source: str | os.PathLike[str]) -> bool:
    """Whether the file is delimited text or a workbook, rather than a layer."""
    path = split_source(source)[0]
    return path.suffix.lower() in _TEXT | _WORKBOOKS and not path.is_dir()


def read_table(
    source: Source, *, sheet: str | int | None = None, wanted: Callable[[pd.DataFrame], bool] | None = None
) -> pd.DataFrame:
    """Read a table, whatever its separator and encoding, without its title, blank and total rows.

    Parameters
    ----------
    source
        Delimited text, a workbook, a layer that GDAL reads, or a DataFrame.
    sheet
        A workbook's sheet (by name, or by number from 1) or a file's layer.
    wanted
        Tells the right sheet from the others when `sheet` is not given.

    Returns
    -------
    DataFrame
        Cells of text files and workbooks are text as typed; `column_values` gives them a type. Layers and
        DataFrames keep their types and geometry. The index is the row's number as its user sees it.
    """
    if isinstance(source, pd.DataFrame):
        named = [name for name in source.index.names if name is not None and name not in source.columns]
        return _numbered(source.reset_index(named) if named else source, "the table")
    if not isinstance(source, str | os.PathLike):
        raise GeooccError(f"A table must be a path or a DataFrame, not {type(source).__name__}.")
    path, choices = split_source(source)
    if not path.exists():
        raise GeooccError(f"{path} does not exist. Check the name and the folder.")
    try:
        if path.suffix.lower() in _WORKBOOKS:
            return _read_workbook(path, choices.get("layername", sheet), wanted)
        if path.suffix.lower() in _TEXT and not path.is_dir():
            return parse_table(path.read_bytes(), path.name)
    except OSError as error:
        raise GeooccError(f"{path} cannot be read: {error.strerror or error}. Is it open elsewhere?") from error
    return _numbered(_read_features(source, sheet, wanted), path.name)


def _read_features(source: Any, sheet: str | int | None, wanted: Callable[[pd.DataFrame], bool] | None) -> pd.DataFrame:
    """A layer, or a table with no geometry such as a GeoPackage or a .dbf can hold."""
    import pyogrio

    path, choices = split_source(source)
    kinds, layer = layer_names(path), choices.get("layername", None if sheet is None else str(sheet))
    try:
        if layer is None and "layerid" not in choices:
            names = list(kinds)
            if wanted and len(names) > 1:
                names = [name for name in names if wanted(pyogrio.read_dataframe(path, layer=name, max_features=1))]
            layer = names[0] if len(names) == 1 else None
        if layer in kinds and kinds[layer] is None:
            return pyogrio.read_dataframe(path.absolute(), layer=layer)
    except (OSError, RuntimeError, ValueError) as error:
        raise GeooccError(f"{path} is damaged, or is not a table. Export it again. ({error})") from error
    return read_layer(source, what="the table", layer=layer)


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write UTF-8 CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = pd.DataFrame(frame).set_axis(range(frame.shape[1]), axis=1)
    for position in safe.columns:
        if not pd.api.types.is_numeric_dtype(safe[position]):
            safe[position] = safe[position].astype(object).map(_escaped)
    text = safe.to_csv(index=False, header=[_escaped(str(name)) for name in frame.columns], lineterminator="\r\n")
    # Excel needs the byte-order mark only to see accents, and some other readers trip over it.
    Path(path).write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def _escaped(value: Any) -> Any:
    if not isinstance(value, str) or not value.lstrip().startswith(("=", "+", "-", "@")):
        return value
    return value if re.fullmatch(r" *(-|[-+][\d.,]+([eE][-+]?\d+)?) *", value) else "'" + value


def _numbered(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    if frame.empty:
        raise GeooccError(f"{name} has no rows of data.")
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    frame.columns = pd.Index([as_text(column) for column in frame.columns])
    frame.attrs = {"source": name, "decimal": frame.attrs.get("decimal")}
    return frame


def parse_table(data: bytes, name: str) -> pd.DataFrame:
    """Read delimited text from its bytes; `name` is for messages."""
    if not data:
        raise GeooccError(f"{name} is empty. Export the table again.")
    text = decode_text(data).replace("\0", "")
    if text.startswith(("PK\x03\x04", "ÐÏ\x11à")):
        raise GeooccError(f"{name} is a workbook or an archive, not text. Give it its own extension, such as .xlsx.")
    head = text[:1_000_000]
    csv.field_size_limit(2**31 - 1)  # A polygon written as text outgrows the default.
    # eBird's files never quote, and their comments hold unpaired quotation marks.
    quoting: Any = csv.QUOTE_NONE if "\tSAMPLING EVENT IDENTIFIER\t" in head[:5000] else csv.QUOTE_MINIMAL

    def split(part: str, separator: str) -> Any:
        return csv.reader(io.StringIO(part, newline=None), delimiter=separator, skipinitialspace=True, quoting=quoting)

    try:
        samples = {separator: list(islice(split(head, separator), _SAMPLE_ROWS)) for separator in "\t;|,"}
        separator = max(samples, key=lambda candidate: _count_names(samples[candidate]))
        rows = samples[separator]
        if max(map(len, rows), default=0) < 2:
            separator, rows = " ", list(islice(split(head, " "), _SAMPLE_ROWS))
        if not any(map(_filled, rows)):
            raise GeooccError(f"{name} is empty. Export the table again.")
        start = _find_header(rows)
        body = pd.read_csv(
            io.StringIO(text, newline=None),
            sep=separator,
            header=None,
            names=range(max(map(len, rows))),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            quoting=quoting,
        )
        header = rows[start]
        if _has_bare_row_names(head, rows, start):
            header = ["", *header]
        frame = _tidy(body, header, start, name)
        _check_short_rows(frame, len(header), lambda: split(text, separator))
    except (csv.Error, pd.errors.ParserError) as error:
        raise GeooccError(
            f"{name} is not a regular table ({str(error).split('error: ')[-1].strip()}). "
            "Look there for a stray separator or an unclosed quotation mark."
        ) from error
    mark = decimal_mark(cell for row in rows[start + 1 :] for cell in row)
    frame.attrs["decimal"] = mark or (";" if separator == ";" else None)
    return frame


def _filled(row: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _is_value(cell: str) -> bool:
    return bool(NUMBER_LIKE.fullmatch(cell)) or cell in MISSING or (len(cell) > 1 and cell.casefold() in FLAGS)


def _find_header(rows: Sequence[Sequence[str]]) -> int:
    """The row with the most different names, among those above the first full row of values."""
    filled = [_filled(row) for row in rows]
    widest = max(map(len, filled))
    full = max(0.6 * widest, min(widest, 3))
    end = next((i for i, row in enumerate(filled) if len(row) >= full and any(map(_is_value, row))), len(rows))
    if not any(len(row) >= max(widest / 2, min(widest, 2)) for row in filled[:end]):
        end += 1  # Some names are numbers, so that row was the header.
    return int(np.argmax([len(set(row)) for row in filled[:end]]))


def _count_names(rows: Sequence[Sequence[str]]) -> int:
    """How many believable column names a separator gives."""
    if sum(len(row) > 1 for row in rows) < min(2, len(rows)) or not any(map(_filled, rows)):
        return 0
    return sum(not re.search(r"[;\t|]", cell) and not _is_value(cell) for cell in _filled(rows[_find_header(rows)]))


def _has_bare_row_names(head: str, rows: Sequence[Sequence[str]], start: int) -> bool:
    """R's write.table starts each row with a quoted name, and leaves that column out of the header."""
    lines = head.splitlines()[1 : len(rows)]
    longer = all(len(row) == len(rows[0]) + 1 and row[-1] for row in rows[1:] if row)
    numbered = all(line.startswith(f'"{i}"') for i, line in enumerate(lines, 1) if line)
    return start == 0 and longer and numbered and bool(lines)


def _check_short_rows(frame: pd.DataFrame, width: int, rows: Callable[[], Any]) -> None:
    """A row may stop before its last visits or remarks. Any other short row has lost a cell, so the rest shifted."""
    blank = frame.iloc[:, -1].to_numpy() == ""
    if not 0 < blank.mean() < 0.5 or frame.columns[-1][-1].isdigit():
        return
    if not _is_value(frame.iloc[int(np.argmin(blank)), -1].strip()):
        return
    suspects = set(frame.index[blank])
    short = [i for i, row in enumerate(rows(), 1) if i in suspects and len(row) < width and len(_filled(row)) > 1]
    if short:
        raise GeooccError(
            f"{frame.attrs['source']}, row {listing(short)}: fewer cells than the header's {width}. "
            "Add the missing separator, so that each value is under its name."
        )


def _tidy(body: pd.DataFrame, header: Sequence[str], start: int, name: str) -> pd.DataFrame:
    """Name the columns, and leave out what is not data: titles, blank rows, repeated headers and totals."""
    body = body.set_axis(pd.RangeIndex(1, len(body) + 1)).iloc[start + 1 :]
    names = [as_text(cell) for cell in header] + [""] * (body.shape[1] - len(header))
    columns = [body[position].to_numpy() for position in body.columns]
    keep = np.ones(len(body), bool)
    for unwanted in ([""] * len(names), names):
        rows = np.flatnonzero(columns[0] == unwanted[0])
        for cells, text in zip(columns[1:], unwanted[1:], strict=False):
            rows = rows[np.array([cell.strip() == text for cell in cells[rows]], bool)]
        keep[rows] = False
    for row in np.flatnonzero(keep)[::-1]:
        cells = _filled([column[row] for column in columns])
        label = next((cell for cell in cells if not _is_value(cell)), "")
        summary = _TOTAL.fullmatch(folded(label)) and (label == cells[0] or label.startswith(("Total", "TOTAL")))
        if summary and sum((column == label).sum() for column in columns) <= 1:
            warnings.warn(f"{name}, row {body.index[row]}: left out the '{label}' row.", GeooccWarning, stacklevel=2)
        elif cells and not cells[0].startswith("```"):
            break
        keep[row] = False
    if not keep.any():
        raise GeooccError(f"{name} has no rows of data below its column names. Export the table again.")
    used = [i for i, title in enumerate(names) if title or any(cell.strip() for cell in columns[i][keep])]
    if used[-1] >= len(header):
        rows = body.index[keep & (columns[used[-1]] != "")]
        raise GeooccError(
            f"{name}, row {listing(rows)}: more cells than the header's {len(header)}. "
            "Put quotation marks round any value that holds the separator, such as a decimal comma."
        )
    frame = (body if keep.all() else body[keep]).iloc[:, used]
    frame.columns = pd.Index([names[i] or (f"unnamed ({i + 1})" if i else ROW_NAMES) for i in used])
    frame.attrs = {"source": name, "decimal": None}
    return frame


def _read_workbook(path: Path, sheet: str | int | None, wanted: Callable[[pd.DataFrame], bool] | None) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
        titles = [entry.name for entry in book.sheets_metadata if entry.visible == SheetVisibleEnum.Visible]
        if sheet is not None:
            known = {str(i): title for i, title in enumerate(titles, 1)} | {folded(t): t for t in book.sheet_names}
            if folded(str(sheet)) not in known:
                raise GeooccError(f"{path.name} has no sheet '{sheet}'. {suggestion(str(sheet), book.sheet_names)}")
            titles = [known[folded(str(sheet))]]
        tables, problems, merges = {}, [], path.suffix.lower() != ".ods"
        for title in titles:
            try:
                name = path.name if len(book.sheet_names) == 1 else f"{path.name} (sheet {title})"
                tables[title] = _read_sheet(book.get_sheet_by_name(title, load_merged_cells=merges), name, merges)
            except GeooccError as problem:
                problems.append(problem)
    except CalamineError as error:
        raise GeooccError(f"{path.name} cannot be read as a workbook ({error}). Save it again as .xlsx.") from error
    if not tables:
        raise problems[0] if problems else GeooccError(f"{path.name} has no visible sheet. Name one with `sheet`.")
    largest = max(tables.values(), key=lambda table: table.size)
    fitting = [title for title, table in tables.items() if wanted and wanted(table)]
    fitting = fitting or [title for title, table in tables.items() if table.columns.equals(largest.columns)]
    if len(fitting) > 1:
        raise GeooccError(
            f"{path.name} has several sheets that could be the table: {listing(fitting)}. "
            "Name one with `sheet` (`sites_sheet` for the site table), or put their rows in one sheet."
        )
    return tables[fitting[0]]


def _read_sheet(sheet: Any, name: str, merges: bool) -> pd.DataFrame:
    from python_calamine import CellError

    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True) if sheet.height else []
    rows = [[cell.value if isinstance(cell, CellError) else as_text(cell) for cell in row] for row in cells]
    if not any(map(_filled, rows[:_SAMPLE_ROWS])):
        raise GeooccError(f"{name} is empty.")
    start = _find_header(rows[:_SAMPLE_ROWS])
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]
    return _tidy(pd.DataFrame(rows, dtype=object), rows[start], start, name)
