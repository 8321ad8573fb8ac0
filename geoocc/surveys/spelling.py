"""How people spell numbers, flags, gaps and labels."""

import datetime
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

FORMULA_ERRORS = frozenset({"#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#SPILL!", "#CALC!", "#ERROR!"})
"""What a spreadsheet shows for a broken formula: an unknown value, but no sign that a visit was not made."""

MISSING = FORMULA_ERRORS | frozenset(
    {"", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"}
    | {
        spell(word)
        for word in ("NA", "N/A", "N.A.", "NaN", "NULL", "#N/A", "#NULL!", "<NA>")
        for spell in (str, str.lower, str.title, str.upper)
    }
)
BOOLEANS = dict.fromkeys(("true", "wahr", "vrai", "verdadero"), 1.0) | dict.fromkeys(
    ("false", "falsch", "faux", "falso"), 0.0
)
FLAGS = (
    BOOLEANS
    | dict.fromkeys(("t", "yes", "y", "present", "detected"), 1.0)
    | dict.fromkeys(("f", "no", "n", "absent", "not detected"), 0.0)
)
NUMBER_LIKE = re.compile(r"[(<>~$€£]? ?[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*([eE][-+]?\d+)?[-)]?")

_PLAIN = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})
_STYLES = {
    mark: re.compile(rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?")
    for mark, group in (".,", ",.")
}


def as_text(value: object) -> str:
    """A cell as its user sees it, without padding: 7.0 is 7, and a date has no midnight."""
    if isinstance(value, str):
        text = value.strip()
        if not text.isascii():
            text = unicodedata.normalize("NFC", text.replace("\xa0", " ")).strip("\ufeff\u200b ")
        return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text
    if isinstance(value, bool | np.bool_):
        return str(value).upper()
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else str(value)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        return str(datetime.timedelta(seconds=round(value.total_seconds())))
    return "" if value is None else str(value)


def folded(text: str) -> str:
    """What is left of a name when case and spacing do not count."""
    return " ".join(as_text(text).casefold().split())


def class_key(label: str) -> str:
    """What is left of a class's label when the width of its letters and a closing full stop do not count either."""
    return folded(unicodedata.normalize("NFKC", label)).removesuffix(".")


def natural_order(labels: Sequence[str]) -> np.ndarray:
    """The indices that sort labels with their digits read as numbers: S2 before S10."""
    digits = re.compile(r"[0-9]+")
    keys = [digits.sub(lambda run: run[0].zfill(24), label) + "\0" + label for label in labels]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.intp)


def _readings(text: str) -> tuple[float, float]:
    """The number if a point marks decimals, and if a comma does; NaN where it is none."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(_PLAIN))
    bare = text.replace(" ", "").replace("'", "")
    return (
        float(bare.replace(",", "")) if _STYLES["."].fullmatch(text) else np.nan,
        float(bare.replace(".", "").replace(",", ".")) if _STYLES[","].fullmatch(text) else np.nan,
    )


def _proofs(readings: np.ndarray) -> tuple[int, int]:
    """How many numbers can only have a decimal point, and how many only a decimal comma."""
    point, comma = ~np.isnan(readings.reshape(-1, 2).T)
    return int((point & ~comma).sum()), int((comma & ~point).sum())


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that some cells prove, if they do. A few points, as in IDs, do not outweigh commas."""
    points, commas = _proofs(np.array([_readings(cell.strip()) for cell in set(cells) if "." in cell or "," in cell]))
    if commas and commas >= points:
        return ","
    return "." if points and not commas else None


def parse_numbers(texts: np.ndarray, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Read one column's texts as numbers (NaN for words), and flag those such as 1,234 that stay ambiguous.

    `decimal` is the mark that the rest of the table shows, or ";" if its only hint is that separator.
    """
    joined, unclear = "\n".join(texts), np.zeros(len(texts), bool)
    continental = decimal in (",", ";")
    if "_" not in joined and not (continental and "." in joined):
        with suppress(ValueError):
            plain = joined.replace(",", ".").split("\n") if continental else texts
            return np.array(plain, dtype=object).astype(float).reshape(len(texts)), unclear
    readings = np.array([_readings(text) for text in texts]).reshape(-1, 2)
    (point, comma), (points, commas) = readings.T, _proofs(readings)
    numbers = np.fmax(point, comma)
    for index in np.flatnonzero(np.abs(point - comma) > 0):
        if points or commas:
            mark = None if points and commas else "." if points else ","
        elif "," in texts[index]:
            mark = "," if continental else decimal
        else:
            mark = None if continental else "."
        unclear[index] = mark is None
        numbers[index] = comma[index] if mark == "," else point[index]
    return numbers, unclear
