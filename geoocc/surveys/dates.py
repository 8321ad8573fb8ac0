"""Dates and clock times, read as written: a time zone never moves them."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

_CLOCK = r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]\.?m\.?)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)"
    rf"|\d\d?(?:st|nd|rd|th|\.)?[- /]?{_MONTH},?[- /]?(?:\d{{4}}|\d\d)|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
)
CLOCK = re.compile(_CLOCK, re.IGNORECASE)
DATE = re.compile(rf"({_DAY})(?:(?:T|,? +){_CLOCK} ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?", re.IGNORECASE)

PARTS: dict[str, Callable[[pd.DatetimeIndex], pd.Index]] = {
    "": lambda moments: moments.day_of_year,
    "year": lambda moments: moments.year,
    "month": lambda moments: moments.month,
    "hour": lambda moments: (moments - moments.normalize()) / pd.Timedelta(hours=1),
    "days": lambda moments: (moments.normalize() - pd.Timestamp("1970-01-01")).days,
}
"""The numbers that a date column offers, by the ending added to its name."""


def _hours(hour: str | None, minute: str, second: str | None, half: str | None) -> float:
    if hour is None:
        return 0.0
    if int(hour) > (12 if half else 24) or int(minute) > 59:
        return np.nan
    whole = int(hour) % 12 + 12 * (half[0] in "pP") if half else int(hour)
    return whole + int(minute) / 60 + float((second or "0").replace(",", ".")) / 3600


def parse_clocks(texts: np.ndarray) -> np.ndarray:
    """Hours after midnight, or NaN."""
    return np.array([_hours(*found.groups()) if (found := CLOCK.fullmatch(text)) else np.nan for text in texts])


def parse_dates(texts: np.ndarray) -> tuple[pd.DatetimeIndex, np.ndarray]:
    """Read one column's dates (NaT for other text), and flag those whose day and month cannot be told apart."""
    found = [DATE.fullmatch(text) for text in texts]
    codes, days = pd.factorize(np.array([match[1] if match else "" for match in found], dtype=object))
    hours = np.array([_hours(*match.groups()[1:]) if match else np.nan for match in found])
    short = {day: parts for day in days if (parts := re.fullmatch(r"(\d\d?)([-/.])(\d\d?)[-/.](\d+)", day))}
    day_first = any(int(parts[1]) > 12 or parts[2] == "." for parts in short.values())
    month_first = any(int(parts[3]) > 12 for parts in short.values())
    unclear = np.array([day in short and day_first == month_first for day in days], bool)
    unclear &= np.array([day in short and int(short[day][1]) != int(short[day][3]) for day in days], bool)

    def spelled(day: str) -> str:
        if day not in short:
            return day
        first, _, second, year = short[day].groups()
        year = year if len(year) == 4 else str(int(year) + (1900 if int(year) > 68 else 2000))
        return f"{year}-{second:0>2}-{first:0>2}" if day_first else f"{year}-{first:0>2}-{second:0>2}"

    dates = pd.DatetimeIndex(pd.to_datetime([spelled(day) for day in days], format="mixed", errors="coerce"))
    return dates[codes] + pd.to_timedelta(np.round(hours * 3600), unit="s"), unclear[codes]


def coded_dates(numbers: np.ndarray) -> pd.DatetimeIndex | None:
    """Dates from 1954 to 2063 that were saved as a spreadsheet's day count, or dates written as 20190503."""
    if ((numbers >= 20_000) & (numbers < 60_000)).all():
        return pd.Timestamp("1899-12-30") + pd.to_timedelta(np.round(numbers * 86_400), unit="s")
    if ((numbers > 1800_00_00) & (numbers < 2200_00_00)).all():
        return pd.DatetimeIndex(pd.to_datetime(numbers.astype(int).astype(str), format="%Y%m%d", errors="coerce"))
    return None
