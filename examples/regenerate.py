"""Write meshes/, sample_rasters/ and the examples afresh: python examples/regenerate.py"""

from pathlib import Path

import pyogrio

import geoocc
from geoocc.files import staged
from geoocc.simulation import MODELS, simulate
from geoocc.simulation.landscape import island
from geoocc.simulation.writing import write_tables


def regenerate(root: Path) -> None:
    """Write the shared layers, and a project for each model that refers to them."""
    with staged(root / "sample_rasters") as scratch:
        island().write_rasters(scratch)
    with staged(root / "meshes") as scratch:
        island().write_outlines(scratch)
        geoocc.build_mesh(scratch / "boundary.gpkg", max_edge=("2.5 km", "8 km")).save(scratch / "mesh.gpkg")
    for model in MODELS:
        with staged(root / "examples" / model) as scratch:
            write_tables(simulate(model), scratch, rasters="../../sample_rasters/", outlines="../../meshes/")


if __name__ == "__main__":
    # A GeoPackage records when it was written, which would make every run a change to commit.
    pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": "2000-01-01T00:00:00.000Z"})
    regenerate(Path(__file__).parents[1])
