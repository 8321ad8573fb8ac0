"""Time every command and public function on a small and a large simulated study with a spatial field.

Commands run in a new process, imports included. Functions run warm in this one. Name a command as `fit`, and a function
as `geoocc.fit` or `Fit.predict`. With --quick, only the small study is timed.
"""

import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import geopandas
import rasterio
import shapely
from timing import Failed, best_of, choose, command, header, parser, row

import geoocc
from geoocc.project.schema import read_project
from geoocc.results.comparison import compare
from geoocc.simulation import simulate


@dataclass(frozen=True)
class Size:
    sites: int
    edge: int  # of the mesh, in metres
    zone: int  # the width of a hexagonal zone, in metres
    zoom: int  # how many times finer than the simulated rasters the covariates are


SIZES = {"Small": Size(300, 5_000, 10_000, 1), "Large": Size(10_000, 1_200, 1_000, 4)}


class Study:
    """A simulated project, with what the steps need made on first use and before any clock starts."""

    def __init__(self, size: Size, folder: Path) -> None:
        self.size, self.folder, self.edges = size, folder, (size.edge, 4 * size.edge)
        simulation = simulate("spatial", sites=size.sites)
        self.project = simulation.write(folder)
        self.project.write_text(re.sub("max_edge = .*", f"max_edge = {list(self.edges)}", self.project.read_text()))
        self.table, self.boundary = folder / "surveys.csv", folder / "boundary.gpkg"
        self.elevation, self.cover = folder / "elevation.tif", folder / "landcover.tif"
        self.cells = refine(self.elevation, size.zoom)
        refine(self.cover, size.zoom)
        self.settings = read_project(self.project)
        self.surveys = self.settings.read_surveys()
        sites, self.crs = simulation.surveys.drop_duplicates("site"), self.settings.surveys["crs"]
        self.points = geopandas.GeoDataFrame(geometry=shapely.points(sites[["x", "y"]]), crs=self.crs)
        self.zones = geoocc.cut_regions(self.boundary, size=size.zone)
        self.mesh = geoocc.build_mesh(self.boundary, max_edge=self.edges)
        self.point_file, self.zone_file, self.mesh_file = (folder / f"{n}.gpkg" for n in ("points", "zones", "mesh"))
        self.points.to_file(self.point_file)
        self.zones.to_file(self.zone_file)
        self.mesh.save(self.mesh_file)

    def __str__(self) -> str:
        counts = self.size.sites, len(self.mesh.nodes), self.cells, len(self.zones)
        return "{:,} sites, {:,} mesh nodes, {:,} raster cells and {:,} zones".format(*counts)

    def fitting(self, **changes: Any) -> Callable[[], geoocc.Fit]:
        layers: dict[str, Any] = {"covariates": self.settings.covariates, "mesh": self.settings.mesh}
        return partial(geoocc.fit, self.surveys, **layers, **(self.settings.model | changes))

    @cached_property
    def fit(self) -> geoocc.Fit:
        return self.fitting()()

    @cached_property
    def model(self) -> Path:
        self.fit.save(self.folder / "field.geoocc")
        return self.folder / "field.geoocc"

    @cached_property
    def rival(self) -> Path:
        self.fitting(occupancy="scale(elev)")().save(self.folder / "plain.geoocc")
        return self.folder / "plain.geoocc"

    def out(self, name: str = "out") -> Path:
        """A path that nothing has been written to."""
        return Path(tempfile.mkdtemp(dir=self.folder)) / name


def refine(path: Path, zoom: int) -> int:
    """Split each cell of a raster, and return how many there are."""
    with rasterio.open(path) as raster:
        values, profile = raster.read(1).repeat(zoom, 0).repeat(zoom, 1), raster.profile
    profile.update(height=values.shape[0], width=values.shape[1])
    profile["transform"] *= rasterio.Affine.scale(1 / zoom)
    with rasterio.open(path, "w", **profile) as raster:
        raster.write(values, 1)
    return values.size


COMMANDS: dict[str, Callable[[Study], list[Any]]] = {
    "demo": lambda s: [s.out()],
    "simulate": lambda s: ["--sites", s.size.sites, "--out", s.out()],
    "init": lambda s: [s.table, s.elevation, s.cover, s.boundary, "--crs", s.crs, "--out", s.out("project.toml")],
    "check": lambda s: [s.project],
    "fit": lambda s: [s.project, "--out", s.out()],
    "run": lambda s: [s.project, "--out", s.out()],
    "map": lambda s: [s.model, "--out", s.out()],
    "cv --buffer": lambda s: ["5 km", s.project, "--out", s.out()],
    "cv --blocks": lambda s: ["20 km", s.project, "--out", s.out()],
    "compare": lambda s: [s.model, s.rival],
    "zones": lambda s: [s.model, s.zone_file, "--out", s.out("zones.gpkg")],
    "mesh": lambda s: [s.boundary, "--max-edge", s.edges[0], "--max-edge", s.edges[1], "--out", s.out("mesh.gpkg")],
    "extract": lambda s: [s.point_file, s.elevation, "--out", s.out("values.gpkg")],
    "neighbours": lambda s: [s.zone_file, "--out", s.out("links.gpkg")],
    "qgis-plugin": lambda s: ["--out", s.out("plugin.zip")],
}
SIZELESS = {"demo", "qgis-plugin"}
FUNCTIONS: dict[str, Callable[[Study], Callable[[], Any]]] = {
    "geoocc.read_surveys": lambda s: partial(geoocc.read_surveys, **s.settings.surveys),
    "geoocc.build_mesh": lambda s: partial(geoocc.build_mesh, s.boundary, max_edge=s.edges),
    "geoocc.read_mesh": lambda s: partial(geoocc.read_mesh, s.mesh_file),
    "Mesh.precision": lambda s: lambda: geoocc.Mesh(s.mesh.nodes, s.mesh.triangles, s.mesh.crs).precision("10 km"),
    "Mesh.projector": lambda s: lambda: geoocc.Mesh(s.mesh.nodes, s.mesh.triangles, s.mesh.crs).projector(s.points),
    "Mesh.save": lambda s: partial(s.mesh.save, s.out("mesh.gpkg")),
    "geoocc.extract": lambda s: partial(geoocc.extract, s.points, s.settings.covariates),
    "geoocc.cut_regions": lambda s: partial(geoocc.cut_regions, s.boundary, size=s.size.zone),
    "geoocc.neighbours": lambda s: partial(geoocc.neighbours, s.zones),
    "geoocc.fit": lambda s: s.fitting(),
    "Fit.summary": lambda s: s.fit.summary,
    "Fit.fitted": lambda s: s.fit.fitted,
    "Fit.checks": lambda s: s.fit.checks,
    "Fit.curves": lambda s: s.fit.curves,
    "Fit.plot": lambda s: s.fit.plot,
    "Fit.predict": lambda s: partial(s.fit.predict, s.points),
    "Fit.zones": lambda s: partial(s.fit.zones, s.zones),
    "Fit.write_maps": lambda s: partial(s.fit.write_maps, s.out()),
    "Fit.write_report": lambda s: partial(s.fit.write_report, s.out("report.html")),
    "Fit.write": lambda s: partial(s.fit.write, s.out()),
    "Fit.save": lambda s: partial(s.fit.save, s.out("model.geoocc")),
    "geoocc.load": lambda s: partial(geoocc.load, s.model),
    "results.compare": lambda s: partial(compare, s.model, s.rival),
}


def measure(name: str, study: Study) -> tuple[float, float | None]:
    if name in FUNCTIONS:
        work = FUNCTIONS[name](study)
        if study.size == SIZES["Small"]:  # The first call loads libraries and compiled loops.
            work()
        return best_of(work, 2, patience=1)[0], None
    run = command(*name.split(), *COMMANDS[name](study))
    return run.seconds, run.megabytes


def main() -> None:
    options = parser(__doc__).parse_args()
    known = [*COMMANDS, *FUNCTIONS]
    names, failures = choose(options, known, quick=known), []
    sizes = {title: size for title, size in SIZES.items() if title == "Small" or not options.quick}
    with tempfile.TemporaryDirectory() as scratch:
        studies = {title: Study(size, Path(scratch) / title) for title, size in sizes.items()}
        header("Command or function", *(f"{title} {unit}" for title in studies for unit in ("s", "peak MB")))
        for name in names:
            cells: list[Any] = []
            for study in studies.values():
                try:
                    cells += [None, None] if cells and name in SIZELESS else measure(name, study)
                except (Failed, geoocc.GeooccError) as error:
                    cells += ["failed", None]
                    failures.append(f"{name}: {error}")
            row(f"`{name}`" if name in FUNCTIONS else f"`geoocc {name}`", *cells)
        print("\n" + " ".join(f"{title} is {study}." for title, study in studies.items()))
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
