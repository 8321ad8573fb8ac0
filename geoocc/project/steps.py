"""The GIS steps alone: files in, files out."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from geoocc.errors import GeooccError, listing, suggestion
from geoocc.files import PathLike, staged_file
from geoocc.gis import styles
from geoocc.gis.covariates import extract
from geoocc.gis.gal import gal_text
from geoocc.gis.layers import is_path, layer_names, read_layer, split_source
from geoocc.gis.mesh import Mesh
from geoocc.gis.meshing import build_mesh
from geoocc.gis.regions import cut_regions, links
from geoocc.project.graphs import find_regions, is_study
from geoocc.project.guessing import coordinate_columns, guess_crs
from geoocc.project.project import layer_files
from geoocc.project.schema import read_project
from geoocc.project.species import pool_sites, read_all
from geoocc.surveys import read_table, write_table
from geoocc.surveys.columns import Table
from geoocc.surveys.options import Options
from geoocc.surveys.places import locate_sites
from geoocc.surveys.tables import is_plain_table

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


def write_features(
    path: PathLike, name: str, frame: GeoDataFrame, style: styles.Style | None, *, inputs: Iterable[object]
) -> None:
    """Write a layer in the format that the path's ending names. A CSV file gets no geometry."""
    if Path(path).suffix.lower() != ".csv":
        styles.write_styled_layers(Path(path).expanduser(), {name: (frame, style)}, inputs=inputs)
        return
    with staged_file(path, inputs=inputs) as scratch:
        write_table(pd.DataFrame(frame.drop(columns=frame.geometry.name)), scratch)


def read_sites(source: str, *, x: str | None, y: str | None, crs: str | None, id: str | None = None) -> GeoDataFrame:
    """A layer as it is, or a table's rows as points, checked as the coordinates of surveys are."""
    from geopandas import GeoDataFrame

    if not is_plain_table(source):
        return read_layer(source, what="the sites", kinds=("Point", "Polygon"), prefer="sites")
    frame = read_table(source)
    table = Table(frame)
    if x is None and y is None:
        x, y = coordinate_columns(table) or (None, None)
    if x is None or y is None:
        raise GeooccError(f"Name the coordinates of {table.source} with --x and --y, from: {listing(table.names, 30)}.")
    crs = crs or guess_crs(table, x, y)
    if crs is None:
        raise GeooccError(f"Give the CRS of '{x}' and '{y}' with --crs, such as EPSG:32633, or 'local' for none.")
    ids = table.text(id) if id else np.array([f"in row {row}" for row in frame.index], dtype=object)
    rows = np.arange(len(table))
    places = locate_sites(table, rows, None, ids, rows >= 0, Options(x=x, y=y, crs=crs))
    assert places is not None
    return GeoDataFrame(frame.reset_index(drop=True), geometry=places.geometry, crs=places.plane.source)


def write_mesh(
    source: str, out: Path, *, sites: str | None, x: str | None, y: str | None, crs: str | None, **options: Any
) -> Mesh:
    """Build the mesh of a boundary, of sites or of a project, and save it. `options` are those of `build_mesh`."""
    if Path(source).suffix.lower() == ".toml":
        project = read_project(source)
        project = replace(project, mesh=project.mesh | {key: value for key, value in options.items() if value})
        species = read_all(project)
        readable = [one for one in species.values() if not isinstance(one, GeooccError)]
        mesh, inputs = project.build_mesh(pool_sites(species), readable, always=True), project.inputs()
        if mesh is None:
            raise GeooccError(f"{source}: a mesh needs the sites' coordinates. Give `x`, `y` and `crs`.")
    else:
        inputs = layer_files(source) + (layer_files(sites) if sites else [])
        boundary, sites = (source, sites) if sites or _holds_polygons(source) else (None, source)
        points = read_sites(sites, x=x, y=y, crs=crs) if sites else None
        mesh = build_mesh(boundary, sites=points, crs=crs, **options)
    if isinstance(options.get("barrier"), str):
        inputs += layer_files(options["barrier"])
    mesh.save(out, inputs=inputs)
    return mesh


def _holds_polygons(source: str) -> bool:
    if is_plain_table(source):
        return False
    path, options = split_source(source)
    if not options and any("Polygon" in (kind or "") for kind in layer_names(path).values()):
        return True
    return bool(read_layer(source, what="the boundary or the sites").geom_type.str.contains("Polygon").any())


def recipes(layers: Sequence[str], **options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Covariates from PATH or NAME=PATH, and from each recipe key's values by covariate."""
    found: dict[str, dict[str, Any]] = {}
    for text in layers:
        named = None if layer_files(text) else re.fullmatch(r"([^=|/\\]+)=(.+)", text)
        name, path = named.groups() if named else (split_source(text)[0].stem.replace("{season}", "").strip("_-"), text)
        if name in found:
            raise GeooccError(f"Two layers are called '{name}'. Name each one, as in NAME={path}.")
        found[name] = {"path": path}
    for key, values in options.items():
        for name, value in values.items():
            if name not in found:
                raise GeooccError(f"--{key} names '{name}', which is none of the layers. {suggestion(name, found)}")
            if key == "share":
                value = [piece.strip() for piece in value.split(",")]
            found[name][key] = int(value) if key == "band" and value.isdecimal() else value
    return found


def write_covariates(
    sites: str, covariates: Mapping[str, Any], out: Path, *, x: str | None, y: str | None, crs: Any, **options: Any
) -> int:
    """Write the sites with a column for each covariate, and count them. `options` are those of `extract`."""
    frame = extract(read_sites(sites, x=x, y=y, crs=crs, id=options["id"]), covariates, crs=crs, **options)
    if is_plain_table(sites) and out.suffix.lower() != ".csv":
        _type_columns(frame, keep=options["id"])
    sources = [sites, *(recipe["path"] for recipe in covariates.values())]
    write_features(out, "covariates", frame, None, inputs=[path for one in sources for path in layer_files(one)])
    return len(frame)


def _type_columns(frame: GeoDataFrame, keep: str | None) -> None:
    """A layer's fields have types. Text stays text wherever a number would be spelled otherwise, as 007 would."""
    for name in frame.columns:
        if name != keep and frame[name].dtype.name in ("object", "str"):
            with suppress(ValueError, TypeError):
                numbers = pd.to_numeric(frame[name])
                if (numbers.astype(str).str.removesuffix(".0") == frame[name].str.removesuffix(".0")).all():
                    frame[name] = numbers


def write_neighbours(
    source: str,
    out: Path,
    *,
    id: str | None,
    size: str | None,
    shape: str | None,
    neighbours: str | None = None,
    name: str | None = None,
) -> str:
    """Write the layers `links` and `regions`, and a .gal file beside them. Returns a description of the graph.

    The source is a polygon layer, or a project or a saved model, of which `name` chooses a region layer.
    """
    if size is None and shape is not None:
        raise GeooccError("--shape says how to cut cells, so it needs --size too.")
    if size is not None and id is not None:
        raise GeooccError("Cells that are cut to a --size are numbered, so leave --id out.")
    if size is not None and is_study(source):
        raise GeooccError("A project or a model has its own regions, so leave --size out.")
    polygons = source if size is None else cut_regions(source, size=size, shape=(shape or "hexagon").casefold())
    regions, origin, inputs = find_regions(polygons, id=id, neighbours=neighbours, name=name)
    if size is not None:
        inputs += layer_files(source)
    out = out.expanduser().absolute()
    layer, gal = out.with_suffix(".gpkg") if out.suffix.lower() == ".gal" else out, out.with_suffix(".gal")
    # The header names a layer that has the ID column. Numbered regions have one only in the layer written here.
    title = split_source(str(origin))[0].stem if is_path(origin) and regions.id_column else "regions"
    listed, lines = regions.neighbour_ids(), links(regions)
    # The graph moves into place only if the layers did.
    with staged_file(gal, inputs=inputs) as scratch:
        scratch.write_text(gal_text(listed, layer=title, column=regions.id_column or "id"), encoding="utf-8")
        if layer.suffix.lower() == ".gpkg":
            outlines = regions.to_frame().assign(neighbours=[len(others) for others in listed.values()])
            layers = {"links": (lines, styles.links_style()), "regions": (outlines, styles.mesh_style())}
            styles.write_styled_layers(layer, layers, inputs=inputs)
        else:
            write_features(layer, "links", lines, None, inputs=inputs)
    return f"{regions.describe_graph()}\nWrote {layer} and {gal}"
