"""Expected richness: the sum of the species' occupancy maps, a tile at a time."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import geoocc
from geoocc import progress
from geoocc.errors import GeooccWarning, listing
from geoocc.gis.cog import CogWriter, stored_windows
from geoocc.gis.datasets import open_raster
from geoocc.gis.grid import Grid, Window
from geoocc.gis.styles import nice_limit, write_raster_style
from geoocc.results.mapfiles import MapFile, find_maps
from geoocc.results.verdicts import TAG, WARNING_TAG, FailedChecks

_TILE = 1024


def write_richness(species: Mapping[str, Path], folder: Path) -> None:
    """Write a map for each season that every species' folder of maps has, with the bands `mean` and `sd`.

    The species are fitted independently, so their variances add. A cell that any of them lacks is nodata.
    """
    found = [
        {one.season: one.path for one in find_maps(maps) if one.quantity == "occupancy"} for maps in species.values()
    ]
    seasons = [season for season in found[0] if all(season in each for each in found)]
    if not seasons:
        message = "There is no map of richness, which needs every species' map of occupancy as a probability."
        warnings.warn(message, GeooccWarning, stacklevel=2)
        return
    folder.mkdir()
    common = {"GEOOCC_SPECIES": json.dumps(list(species)), "GEOOCC_VERSION": geoocc.__version__}
    common |= _failure_tags({name: maps[seasons[0]] for name, maps in zip(species, found, strict=True)})
    paths, peaks = [], []
    for done, season in enumerate(seasons):
        first, title = found[0][season], "Expected richness" + f", {season}" * bool(season)
        file = MapFile(folder / first.name.replace("occupancy", "richness", 1), "richness", season, "sequential", title)
        grid = Grid.of(first, what="The map")
        windows = stored_windows(first, _TILE)
        with CogWriter(file.path, grid, ("mean", "sd"), tags=common | file.tags) as writer:
            for number, window in enumerate(windows, 1):
                total = np.zeros((2, *window[2:]))
                for each in found:
                    mean, sd = _read(each[season], grid, window)
                    total += mean, sd**2
                writer.write(window, np.array([total[0], np.sqrt(total[1])]))
                peaks.append(np.fmax.reduce(total[0], axis=None))
                progress.report("Richness", (done + number / len(windows)) / len(seasons))
        paths.append(file.path)
    for path in paths:
        write_raster_style(path, "sequential", limit=min(nice_limit(peaks), len(species)))


def _failure_tags(maps: Mapping[str, Path]) -> dict[str, str]:
    """A sum inherits every check that one of its species failed. `maps` has one raster of each species."""
    by_species: dict[str, tuple[str, ...]] = {}
    for name, path in maps.items():
        with open_raster(path, "The map") as dataset:
            failed = FailedChecks.parse(dataset.tags().get(TAG, ""))
        if failed:
            by_species[name] = failed.names
    every = FailedChecks(tuple(dict.fromkeys(check for checks in by_species.values() for check in checks)))
    if not every:
        return every.tags
    return every.tags | {
        WARNING_TAG: f"{every.notice} Species that failed one: {listing(by_species)}.",
        f"{TAG}_BY_SPECIES": json.dumps(by_species),
    }


def _read(path: Path, grid: Grid, window: Window) -> np.ndarray:
    """A map's mean and SD. With no template or boundary, a species surveyed at fewer sites has a grid of its own."""
    row, column, height, width = window
    with open_raster(path, "The map") as dataset:
        own = Grid.of_dataset(dataset, "The map")
        if (own.transform, own.width, own.height) == (grid.transform, grid.width, grid.height):
            return dataset.read((1, 2), window=((row, row + height), (column, column + width)), masked=True).filled(
                np.nan
            )
        rows, columns = own.positions(grid.centres(window))
        inside = (rows >= 0) & (rows < own.height) & (columns >= 0) & (columns < own.width)
        taken = np.full((2, height * width), np.nan)
        if inside.any():
            rows, columns = rows[inside].astype(int), columns[inside].astype(int)
            ranges = (rows.min(), rows.max() + 1), (columns.min(), columns.max() + 1)
            values = dataset.read((1, 2), window=ranges, masked=True).filled(np.nan)
            taken[:, inside] = values[:, rows - rows.min(), columns - columns.min()]
    return taken.reshape(2, height, width)
