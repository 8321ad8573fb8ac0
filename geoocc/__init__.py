"""Occupancy maps with honest uncertainty, from species surveys and GIS layers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from geoocc.errors import GeooccError, GeooccWarning
    from geoocc.gis.covariates import extract
    from geoocc.gis.mesh import Mesh, read_mesh
    from geoocc.gis.meshing import build_mesh
    from geoocc.gis.regions import cut_regions
    from geoocc.project.check import check_project
    from geoocc.project.graphs import neighbours
    from geoocc.project.project import Project
    from geoocc.project.run import run_project
    from geoocc.project.schema import read_project
    from geoocc.results.comparison import compare
    from geoocc.results.fit import Fit
    from geoocc.results.fitting import fit
    from geoocc.results.storage import load
    from geoocc.results.validation import cross_validate
    from geoocc.simulation import simulate
    from geoocc.surveys import Surveys, read_species, read_surveys

__all__ = [
    "Fit",
    "GeooccError",
    "GeooccWarning",
    "Mesh",
    "Project",
    "Surveys",
    "build_mesh",
    "check_project",
    "compare",
    "cross_validate",
    "cut_regions",
    "extract",
    "fit",
    "load",
    "neighbours",
    "read_mesh",
    "read_project",
    "read_species",
    "read_surveys",
    "run_project",
    "simulate",
]

# Names are imported on first use, so that `geoocc --help` loads no scientific library.
_HOMES = {
    "errors": ("GeooccError", "GeooccWarning"),
    "gis.covariates": ("extract",),
    "gis.mesh": ("Mesh", "read_mesh"),
    "gis.meshing": ("build_mesh",),
    "gis.regions": ("cut_regions",),
    "project.check": ("check_project",),
    "project.graphs": ("neighbours",),
    "project.project": ("Project",),
    "project.run": ("run_project",),
    "project.schema": ("read_project",),
    "results.comparison": ("compare",),
    "results.fit": ("Fit",),
    "results.fitting": ("fit",),
    "results.storage": ("load",),
    "results.validation": ("cross_validate",),
    "simulation": ("simulate",),
    "surveys": ("Surveys", "read_species", "read_surveys"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"geoocc.{home}"), name)
    raise AttributeError(f"module 'geoocc' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
