"""The commands that do one step alone: files in, files out."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from geoocc.cli.console import say
from geoocc.cli.options import Crs, XColumn, YColumn, app, pairs


@app.command()
def mesh(
    source: Annotated[
        str, Argument(metavar="BOUNDARY_OR_SITES", help="A polygon layer, points, a table of sites or a project file.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The GeoPackage to write.")] = Path("mesh.gpkg"),
    max_edge: Annotated[
        list[str] | None, Option(metavar="DISTANCE", help="The longest edge inside; repeat for the outer buffer's.")
    ] = None,
    buffer: Annotated[str | None, Option(metavar="DISTANCE", help="The width of the outer buffer.")] = None,
    barrier: Annotated[
        str | None,
        Option(metavar="LAYER", help="Polygons that fields do not cross; true for all outside the boundary."),
    ] = None,
    sites: Annotated[str | None, Option(metavar="LAYER", help="Sites to cover as well as the boundary.")] = None,
    x: XColumn = None,
    y: YColumn = None,
    crs: Crs = None,
) -> None:
    """Build a mesh."""
    from geoocc.project.steps import write_mesh

    crossed = True if str(barrier).casefold() == "true" else barrier
    say(write_mesh(source, out, max_edge=max_edge, buffer=buffer, barrier=crossed, sites=sites, x=x, y=y, crs=crs))
    say(f"Wrote {out}")


@app.command()
def extract(
    sites: Annotated[str, Argument(metavar="SITES", help="A point or polygon layer, or a table of coordinates.")],
    rasters: Annotated[list[str], Argument(metavar="RASTER...", help="PATH, named by its stem, or NAME=PATH.")],
    out: Annotated[Path, Option(metavar="FILE", help="A .gpkg or .csv.")] = Path("covariates.gpkg"),
    categorical: Annotated[list[str] | None, Option(metavar="NAME", help="This raster holds classes.")] = None,
    band: Annotated[list[str] | None, Option(metavar="NAME=BAND", help="A band's number or description.")] = None,
    radius: Annotated[list[str] | None, Option(metavar="NAME=DISTANCE", help="The mean within a radius.")] = None,
    share: Annotated[list[str] | None, Option(metavar="NAME=CLASS", help="The share of classes, such as 1,2.")] = None,
    nearest: Annotated[
        list[str] | None, Option(metavar="NAME=DISTANCE", help="On nodata, take the nearest valid cell this near.")
    ] = None,
    distance: Annotated[
        list[str] | None, Option(metavar="NAME", help="This is a vector layer: measure the distance to it.")
    ] = None,
    id: Annotated[str | None, Option(metavar="COLUMN", help="The column that names sites in messages.")] = None,
    template: Annotated[str | None, Option(metavar="RASTER", help="The grid to resample to.")] = None,
    season: Annotated[str | None, Option("--season", metavar="SEASON", help="Replaces {season} in paths.")] = None,
    missing: Annotated[str, Option(metavar="error|drop", help="drop leaves a missing value empty.")] = "error",
    x: XColumn = None,
    y: YColumn = None,
    crs: Crs = None,
) -> None:
    """Sample covariates at sites, exactly as a fit does."""
    from geoocc.project.steps import recipes, write_covariates

    valued = {"band": band, "radius": radius, "share": share, "nearest": nearest}
    covariates = recipes(
        rasters,
        categorical=dict.fromkeys(categorical or [], True),
        distance=dict.fromkeys(distance or [], True),
        **{key: pairs(f"--{key}", items) for key, items in valued.items()},
    )
    options = {"id": id, "template": template, "season": season, "missing": missing}
    count = write_covariates(sites, covariates, out, x=x, y=y, crs=crs, **options)
    say(f"Wrote {', '.join(covariates)} at {count:,} sites to {out}")


@app.command()
def neighbours(
    source: Annotated[
        str,
        Argument(metavar="POLYGONS", help="The regions; with --size, a boundary; or a project file or saved model."),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The GeoPackage to write. A .gal file goes beside it.")] = Path(
        "neighbours.gpkg"
    ),
    id: Annotated[str | None, Option(metavar="COLUMN", help="The column that names the regions.")] = None,
    size: Annotated[
        str | None, Option(metavar="DISTANCE", help="First cut the polygons into cells this far apart.")
    ] = None,
    shape: Annotated[str | None, Option(metavar="hexagon|square", help="The cells' shape. Default: hexagon.")] = None,
    graph: Annotated[
        str | None, Option("--neighbours", metavar="GAL", help="Check and draw this graph, in place of the borders'.")
    ] = None,
    regions: Annotated[str | None, Option(metavar="NAME", help="Which region layer of a project or model.")] = None,
) -> None:
    """Find which regions are neighbours, and write their links."""
    from geoocc.project.steps import write_neighbours

    say(write_neighbours(source, out, id=id, size=size, shape=shape, neighbours=graph, name=regions))


@app.command()
def simulate(
    model: Annotated[str, Argument(metavar="[MODEL]", help="The kind of model. A wrong name lists them.")] = "spatial",
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")] = Path("simulated"),
    sites: Annotated[int | None, Option(metavar="N", help="The number of sites.")] = None,
    seasons: Annotated[int | None, Option(metavar="N", help="The number of seasons.")] = None,
    visits: Annotated[int | None, Option(metavar="N", help="Visits to each site in a season.")] = None,
    detection: Annotated[float | None, Option(metavar="P", help="The typical detection probability.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same surveys.")] = 1,
) -> None:
    """Simulate surveys with a known truth, and their project file."""
    from geoocc import simulation

    study = simulation.simulate(model, sites=sites, seasons=seasons, visits=visits, detection=detection, seed=seed)
    path = study.write(out)
    say(f'Wrote simulated surveys. To fit them: geoocc run "{path}"')


@app.command("qgis-plugin")
def qgis_plugin(
    out: Annotated[Path, Option(metavar="ZIP", help="The file to write.")] = Path("geoocc-qgis.zip"),
) -> None:
    """Write the installable QGIS plugin."""
    from geoocc.qgis.packaging import write_plugin

    write_plugin(out)
    say(f"Wrote {out}. In QGIS, choose Plugins > Manage and Install Plugins > Install from ZIP.")
