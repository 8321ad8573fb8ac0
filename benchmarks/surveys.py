"""Time reading and checking a million survey visits, with `read_surveys` and as a whole `geoocc check`.

`long` is a CSV with a row per visit, `wide` one with a row per site and season, and `layer` a GeoPackage with a point
per visit. Sites have text IDs and coordinates in degrees. Visits have a number and a label as covariates.
"""

import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import pandas as pd
from timing import best_of, choose, command, header, parser, row

import geoocc

SEASONS, VISITS = 5, 4
FILES = {"long": "long.csv", "wide": "wide.csv", "layer": "layer.gpkg"}
MODEL = '[model]\noccupancy = "scale(elev) + spatial()"\ndetection = "wind + sky"\n'


def visits(rows: int) -> pd.DataFrame:
    random, count = np.random.default_rng(1), rows // (SEASONS * VISITS)
    sites = pd.DataFrame({"site": [f"S{number:06}" for number in range(count)]})
    for name, (low, high) in {"lon": (8, 14), "lat": (48, 53), "elev": (0, 900)}.items():
        sites[name] = random.uniform(low, high, count).round(5)
    years = sites.merge(pd.DataFrame({"year": range(2020, 2020 + SEASONS)}), how="cross")
    table = years.merge(pd.DataFrame({"visit": range(1, VISITS + 1)}), how="cross")
    present = np.repeat(random.random(len(years)) < 0.5, VISITS)
    return table.assign(
        y=random.binomial(1, 0.4 * present),
        wind=random.gamma(2, size=len(table)).round(1),
        sky=random.choice(["clear", "cloud", "rain"], len(table)),
    )


def write(table: pd.DataFrame, layout: str, path: Path) -> dict[str, Any]:
    """Save the visits in a layout, and return the options that read them."""
    options = {"path": str(path), "site": "site", "season": "year", "detections": "y"}
    if layout == "layer":
        points = geopandas.points_from_xy(table["lon"], table["lat"], crs="EPSG:4326")
        geopandas.GeoDataFrame(table.drop(columns=["lon", "lat"]), geometry=points).to_file(path)
        return options
    if layout == "wide":
        table = table.pivot(index=["site", "year", "lon", "lat", "elev"], columns="visit")
        table = table.set_axis([f"{stem}_{visit}" for stem, visit in table.columns], axis=1).reset_index()
    table.to_csv(path, index=False)
    return options | {"x": "lon", "y": "lat", "crs": "EPSG:4326"}


def main() -> None:
    options = parser(__doc__).parse_args()
    layouts = choose(options, FILES, quick=list(FILES))
    table, repeats = (visits(20_000), 1) if options.quick else (visits(1_000_000), 2)
    header("Layout", "Visits read", "File MB", "`read_surveys` s", "`geoocc check` s", "Peak MB")
    for layout in layouts:
        with tempfile.TemporaryDirectory() as scratch:
            path, project = Path(scratch) / FILES[layout], Path(scratch) / "project.toml"
            reading = write(table, layout, path)
            keys = "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in reading.items())
            project.write_text(f"[surveys]\n{keys}{MODEL}", encoding="utf-8")
            seconds, surveys = best_of(partial(geoocc.read_surveys, **reading), repeats)
            run = command("check", project)
            row(layout, len(surveys.site), path.stat().st_size / 1e6, seconds, run.seconds, run.megabytes)


if __name__ == "__main__":
    main()
