"""Write meshes/, sample_rasters/, the examples and the picture of the demo afresh: python examples/regenerate.py"""

import tempfile
from pathlib import Path

import pyogrio
from PIL import Image

import geoocc
from geoocc.files import staged, staged_file
from geoocc.project.run import run_project
from geoocc.simulation import MODELS, simulate, write_demo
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


def draw_demo(path: Path) -> None:
    """Fit the demo and save its map, in few enough colours to be a small file."""
    with tempfile.TemporaryDirectory() as folder, staged_file(path) as scratch:
        run_project(write_demo(folder), fit_only=True)
        figure = geoocc.load(Path(folder) / "results" / "model.geoocc").plot("map")
        figure.text(0.99, 0.03, "Simulated data", ha="right", size=9, color="0.4")
        figure.savefig(scratch, dpi=150)
        with Image.open(scratch) as picture:
            reduced = picture.convert("RGB").quantize(256, Image.Quantize.MEDIANCUT, 8, dither=Image.Dither.NONE)
        reduced.save(scratch, optimize=True)


if __name__ == "__main__":
    # A GeoPackage records when it was written, which would make every run a change to commit.
    pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": "2000-01-01T00:00:00.000Z"})
    regenerate(Path(__file__).parents[1])
    draw_demo(Path(__file__).parents[1] / "docs" / "images" / "demo-map.png")
