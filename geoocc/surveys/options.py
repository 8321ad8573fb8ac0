"""What the user says about a survey table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from geoocc.errors import GeooccError, suggestion
from geoocc.surveys.columns import Table
from geoocc.surveys.tables import Source

FORMATS = ("table", "camtrap-dp", "camtrapr", "ebird")


@dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    """The keywords of `read_surveys`, other than `detections`."""

    site: str | None = None
    sites: Source | None = None
    season: str | None = None
    season_order: Sequence[str | float] | None = None
    trials: str | int | None = None
    x: str | None = None
    y: str | None = None
    crs: Any = None
    missing: str = "error"
    sheet: str | int | None = None
    sites_sheet: str | int | None = None
    format: str | None = None
    occasion_days: float | None = None
    effort: Source | None = None
    checklists: Source | None = None

    def __post_init__(self) -> None:
        if self.missing not in ("error", "drop"):
            raise GeooccError(f"`missing` is '{self.missing}'. It must be 'error' or 'drop'.")
        if self.format is not None and self.format not in FORMATS:
            raise GeooccError(f"There is no survey format '{self.format}'. {suggestion(self.format, FORMATS)}")
        if (self.x is None) != (self.y is None):
            raise GeooccError("Give both `x` and `y`, the columns of the coordinates, or neither.")
        if isinstance(self.season_order, str):
            raise GeooccError('`season_order` must be a list of labels, such as ["spring", "autumn"].')
        if self.season_order is not None and self.season is None:
            raise GeooccError("`season_order` needs `season`, the column that holds those labels.")


@dataclass(frozen=True, eq=False)
class Opened:
    """A survey file as a plain table, with the options that its format implies.

    Attributes
    ----------
    species
        For formats in which `detections` names a species: the column made for each, or why there is none.
    """

    table: Table
    options: Options
    notes: tuple[str, ...] = ()
    dropped: dict[str, int] = field(default_factory=dict)
    species: dict[str, str | GeooccError] = field(default_factory=dict)
    sites: Table | None = None

    def column(self, name: str) -> str:
        """The column or stem that holds the detections of `name`."""
        found = self.species.get(name, name)
        if isinstance(found, GeooccError):
            raise found
        return found
