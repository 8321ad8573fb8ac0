"""The neighbour graph of a layer, a project or a fitted model."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from geoocc.errors import GeooccError, listing, suggestion
from geoocc.gis.layers import is_path
from geoocc.gis.regions import Regions, read_regions
from geoocc.project.project import Project, layer_files

if TYPE_CHECKING:
    from libpysal.graph import Graph


class Found(NamedTuple):
    """Regions with their graph, the layer that they came from if it is known, and the files behind them."""

    regions: Regions
    layer: object
    inputs: list[Path]


def neighbours(source: Any, *, id: str | None = None, neighbours: Any = None, regions: str | None = None) -> Graph:
    """The graph that `bym()` uses: the one that was given, or else that of the regions that touch.

    Parameters
    ----------
    source
        A polygon layer or GeoDataFrame; a project or its file; or a `Fit`, its file or its results folder.
    id
        For a layer, the column that names the regions.
    neighbours
        For a layer, a GAL file or a libpysal Graph or W to check against it and use.
    regions
        For a project or a fit with several region layers, the name of one.

    Returns
    -------
    libpysal.graph.Graph
        Binary weights, indexed by the IDs as text. Islands are its `isolates`.
    """
    return find_regions(source, id=id, neighbours=neighbours, name=regions).regions.to_graph()


def is_study(source: Any) -> bool:
    """Whether the source is a project or a fitted model, which has region layers of its own."""
    if is_path(source):
        path = Path(source).expanduser()
        return path.suffix.lower() in (".toml", ".geoocc") or (path / "model.geoocc").is_file()
    from geoocc.results.fit import Fit

    return isinstance(source, Project | Fit)


def find_regions(source: Any, *, id: str | None, neighbours: Any, name: str | None) -> Found:
    """The regions that the arguments of `neighbours` mean."""
    if not is_study(source):
        if name is not None:
            raise GeooccError("`regions` chooses among the layers of a project or a model. Leave it out for a layer.")
        files = [path for one in (source, neighbours) if is_path(one) for path in layer_files(one)]
        return Found(read_regions(source, id=id, neighbours=neighbours), source, files)
    if id is not None or neighbours is not None:
        raise GeooccError("A project or a model has its own IDs and neighbours, so leave `id` and `neighbours` out.")
    if isinstance(source, Project) or (is_path(source) and Path(source).suffix.lower() == ".toml"):
        return _of_project(source, name)
    return _of_fit(source, name)


def _of_project(source: Any, name: str | None) -> Found:
    """Cells are cut, and regions touch, in the surveys' plane, so the surveys are read too."""
    from geoocc.model.layers import read_region_layer
    from geoocc.project.schema import read_project
    from geoocc.project.species import pool_sites, read_all

    project = source if isinstance(source, Project) else read_project(source)
    name = _choose(name, project.regions, str(project.path))
    surveys = pool_sites(read_all(project))
    given = replace(project, regions={name: project.regions[name]}).region_layers(surveys)[name]
    return Found(read_region_layer(name, given, surveys.plane), given["path"], project.inputs())


def _of_fit(source: Any, name: str | None) -> Found:
    from geoocc.results.storage import load

    fit = load(source) if is_path(source) else source
    files = layer_files(source) if is_path(source) and Path(source).expanduser().is_file() else []
    return Found(fit.model.regions[_choose(name, fit.model.regions, "The model")], None, [*files, *fit.inputs])


def _choose(name: str | None, known: Collection[str], owner: str) -> str:
    if not known:
        raise GeooccError(f"{owner} has no region layer. Add one under [regions].")
    if name is None and len(known) > 1:
        raise GeooccError(
            f"{owner} has several region layers: {listing(known)}. Choose one with --regions, or `regions=` in Python."
        )
    if name is not None and name not in known:
        raise GeooccError(f"{owner} has no region layer '{name}'. {suggestion(name, known)}")
    return name or next(iter(known))
