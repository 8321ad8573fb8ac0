"""Recognising a survey format, and opening it as a plain table."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from geoocc.errors import GeooccError
from geoocc.surveys import camtrap_dp, camtrapr, ebird
from geoocc.surveys.columns import Table
from geoocc.surveys.options import Opened, Options
from geoocc.surveys.places import has_places
from geoocc.surveys.spelling import folded
from geoocc.surveys.tables import Source, read_table

_OWN_KEYS = {"occasion_days": "camtrap-dp", "effort": "camtrapr", "checklists": "ebird"}


def open_surveys(path: Source, species: Sequence[str], options: Options) -> Opened:
    """Read the survey file and the site table, and fill in what the format itself says."""

    def has_surveys(frame: pd.DataFrame) -> bool:
        table = Table(frame)
        stems = {folded(entry[0]) for entry in table.numbered}
        found = any(table.has(name) or folded(name) in stems for name in species)
        return found and (options.site is None or table.has(options.site))

    def has_sites(frame: pd.DataFrame) -> bool:
        return Table(frame).has(options.site) and not has_surveys(frame)

    kind = options.format or ("camtrap-dp" if camtrap_dp.recognise(path) else None)
    if kind == "camtrap-dp":
        opened = camtrap_dp.read(path, species, options)
    else:
        table = Table(read_table(path, sheet=options.sheet, wanted=has_surveys))
        if kind == "camtrapr" or (kind is None and camtrapr.recognise(table, options)):
            kind, opened = "camtrapr", camtrapr.read(table, species, options)
        elif kind == "ebird" or (kind is None and ebird.recognise(table, options)):
            kind, opened = "ebird", ebird.read(table, species, options)
        else:
            opened = Opened(table, options)
    for key, owner in _OWN_KEYS.items():
        if getattr(options, key) is not None and kind != owner:
            raise GeooccError(f"`{key}` belongs to the format '{owner}', and {opened.table.source} is not. Remove it.")
    options, sites = opened.options, None
    if options.sites is not None:
        sites = Table(read_table(options.sites, sheet=options.sites_sheet, wanted=has_sites))
        if isinstance(options.sites, pd.DataFrame):
            sites.source = "the site table"
    if kind in ("camtrap-dp", "ebird") and options.x is None:
        degrees = replace(options, x="longitude", y="latitude", crs=options.crs or "EPSG:4326")
        if all(table is None or table.geometry is None for table in (opened.table, sites)):
            options = degrees if has_places(opened.table, degrees) else options
    return replace(opened, sites=sites, options=options)
