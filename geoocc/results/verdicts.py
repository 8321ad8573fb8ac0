"""A check's verdict as it is recorded, and what every output says of the checks that its fit failed."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import pandas as pd

from geoocc.errors import GeooccWarning

Check = dict[str, Any]
Table = TypeVar("Table", bound=pd.DataFrame)

COMPUTATION = ("convergence", "approximation")
"""If one of these fails, the numbers are not the model's posterior. The other checks judge the model itself."""

COLUMN, TAG, WARNING_TAG = "failed_checks", "GEOOCC_FAILED_CHECKS", "GEOOCC_WARNING"
_ADVICE = "fit.json, the report and Fit.checks()"


class FailedCheckWarning(GeooccWarning):
    """A result comes from a fit that failed a check."""


def verdict(name: str, passed: Any, message: str, advice: str) -> Check:
    return {"name": name, "passed": bool(passed), "message": message, "advice": "" if passed else advice}


@dataclass(frozen=True)
class FailedChecks:
    """The names of the checks that a fit failed. It is false if there are none, and as text it lists them."""

    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> Self:
        """From a fit's record, or anything else that has a list of `checks`."""
        return cls(tuple(check["name"] for check in record.get("checks", ()) if not check["passed"]))

    @classmethod
    def parse(cls, text: str) -> Self:
        """From a table's column or a raster's tag."""
        if text in ("", "none"):
            return cls()
        return cls(tuple(text.split(", ")))

    def __bool__(self) -> bool:
        return bool(self.names)

    def __str__(self) -> str:
        return ", ".join(self.names)

    @property
    def computation(self) -> tuple[str, ...]:
        """The failures that make every number unreliable."""
        return tuple(name for name in self.names if name in COMPUTATION)

    @property
    def notice(self) -> str:
        """What to tell someone who sees a result without its fit. It is empty if no check failed."""
        if not self.names:
            return ""
        checks = "check" if len(self.names) == 1 else "checks"
        if self.computation:
            return f"Do not rely on these results: the fit was not computed accurately. Failed {checks}: {self}."
        return f"These results may mislead: the model may not suit the data. Failed {checks}: {self}."

    @property
    def tags(self) -> dict[str, str]:
        """For a raster. GeoTIFF drops an empty tag, so passing is spelled out."""
        if not self.names:
            return {TAG: "none"}
        return {TAG: str(self), WARNING_TAG: self.notice}

    def mark(self, table: Table) -> Table:
        """The table with a column that names the failures in every row, so that they survive a filter or a join."""
        return table.assign(**{COLUMN: str(self)})

    def warn(self, *, stacklevel: int = 2, advice: str = _ADVICE) -> None:
        """Warn if any check failed. `advice` says where to read more."""
        if self.names:
            message = f"{self.notice} The advice is in {advice}."
            warnings.warn(message, FailedCheckWarning, stacklevel=stacklevel + 1)

    def warn_if_unreliable(self, *, stacklevel: int = 2, advice: str = _ADVICE) -> None:
        """Warn if a check of the computation failed."""
        if self.computation:
            self.warn(stacklevel=stacklevel + 1, advice=advice)
