"""A simulation as a project on disk, written so that it never replaces anyone's work."""

import hashlib
import json
from pathlib import Path

import msgspec
import numpy as np

from geoocc.errors import GeooccError, listing
from geoocc.files import PathLike, staged
from geoocc.gis.cog import CogWriter
from geoocc.gis.styles import write_raster_style
from geoocc.simulation.landscape import COVER, CRS_CODE, GRID, NOTICE, SHAPE, island
from geoocc.simulation.survey import FIRST_YEAR, Simulation

MANIFEST = ".geoocc-simulation.json"
_NOTES = {
    "occupancy": "Where the species lives.",
    "detection": "How readily it is found on a visit, where it is present.",
    "colonisation": "The chance that an empty site is occupied next year. `occupancy` is then the first year's.",
    "extinction": "The chance that an occupied site is empty next year.",
}


def write_project(simulation: Simulation, folder: PathLike) -> Path:
    """See `Simulation.write`."""
    folder = Path(folder).expanduser()
    obsolete: list[Path] = []
    with staged(folder, obsolete=obsolete) as scratch:
        write_tables(simulation, scratch)
        island().write_rasters(scratch)
        island().write_outlines(scratch, districts=_has_districts(simulation))
        _write_surfaces(simulation, scratch)
        obsolete += _claim(folder, scratch)
    return folder / "project.toml"


def write_tables(simulation: Simulation, folder: Path, *, rasters: str = "", outlines: str = "") -> None:
    """Write the project file, the surveys and the truth at the sites.

    `rasters` and `outlines` are the folders of the layers as seen from `folder`, with a final slash. Outlines that
    are elsewhere have a built mesh beside them.
    """
    (folder / "project.toml").write_text(_project(simulation, rasters, outlines), encoding="utf-8", newline="\n")
    tables = {"surveys": simulation.surveys, "true_parameters": simulation.parameters, "true_psi": simulation.psi}
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False, float_format="%.5g", lineterminator="\n")


def _has_districts(simulation: Simulation) -> bool:
    return "district" in simulation.scenario.formulas["occupancy"]


def _project(simulation: Simulation, rasters: str, outlines: str) -> str:
    scenario, species = simulation.scenario, list(simulation.surfaces)
    labels = ", ".join(f'{code} = "{name}"' for code, name in COVER.items())
    meaning = "days with a detection" if scenario.trials else "1 if found on that visit, else 0"
    cover = f'cover = {{ path = "{rasters}landcover.tif", categorical = true, labels = {{ {labels} }} }}'
    lines = [
        f"# {scenario.description}.",
        f"# {NOTICE}",
        f"# Model '{simulation.model}', seed {simulation.seed}. Compare the results with the files named true_*.",
        "# Run it with: geoocc run project.toml",
        "",
        "[surveys]",
        'path = "surveys.csv"  # a row per visit; paths are relative to this file',
        'site = "site"',
        *['season = "year"'] * (scenario.seasons > 1),
        f"detections = {json.dumps(species if species[1:] else species[0])}  # {meaning}",
        *['trials = "days"  # days that the camera ran'] * bool(scenario.trials),
        'x = "x"',
        'y = "y"',
        f'crs = "{CRS_CODE}"  # UTM zone 28N, in metres',
        "",
        "[covariates]  # sampled at the sites, and used again for the maps",
        f'elev = "{rasters}elevation.tif"',
        *[cover] * ("cover" in scenario.formulas["occupancy"]),
        "",
    ]
    if _has_districts(simulation):
        lines += ["[regions]  # each site takes the polygon that it lies in"]
        lines += [f'district = {{ path = "{outlines}districts.gpkg", id = "code" }}', ""]
    lines += ["[mesh]", f'boundary = "{outlines}boundary.gpkg"  # the maps stop at this coast']
    if "spatial" in scenario.formulas["occupancy"]:
        built = 'max_edge = ["2.5 km", "8 km"]  # on land, and offshore; keep the first well under the range'
        lines += [f'path = "{outlines}mesh.gpkg"  # or give max_edge, and a mesh is built' if outlines else built]
    lines += ["", "[model]"]
    for part, formula in scenario.formulas.items():
        lines += [f"# {_NOTES[part]}", f'{part} = "{formula}"']
    return "\n".join([*lines, ""])


def _write_surfaces(simulation: Simulation, folder: Path) -> None:
    """A raster for each species, with a band for each season."""
    for name, psi in simulation.surfaces.items():
        path = folder / ("true_occupancy.tif" if len(simulation.surfaces) == 1 else f"true_occupancy_{name}.tif")
        bands = [f"psi {FIRST_YEAR + season}" for season in range(len(psi))] if len(psi) > 1 else ["psi"]
        values = np.full((len(psi), *SHAPE), np.nan, np.float32)
        values[:, island().land] = psi
        with CogWriter(path, GRID, bands, tags={"TIFFTAG_IMAGEDESCRIPTION": f"True occupancy. {NOTICE}"}) as raster:
            raster.write((0, 0, *SHAPE), values)
        write_raster_style(path, "probability")


def _claim(folder: Path, scratch: Path) -> list[Path]:
    """Refuse to replace what is not ours, record what will be, and return our earlier files."""
    new = {path.name: _digest(path) for path in sorted(scratch.iterdir())}
    recorded: dict[str, str] = {}
    taken = []
    if (folder / MANIFEST).is_file():
        try:
            recorded = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=dict[str, str])
        except msgspec.DecodeError:
            taken.append(MANIFEST)
    present = {path.name: _digest(path) for path in folder.iterdir() if path.name in new | recorded}
    taken += [name for name in new if name in present and present[name] not in (new[name], recorded.get(name))]
    if taken:
        raise GeooccError(
            f"{folder} already holds {listing(taken)}, which geoocc did not simulate or which changed since. "
            "Nothing was written. Choose another folder, or move what you want to keep and delete the rest."
        )
    (scratch / MANIFEST).write_text(json.dumps(new, indent=1), encoding="utf-8")
    for name in new:
        if present.get(name) == new[name]:  # Left alone, a layer keeps its pyramids and may stay open in QGIS.
            (scratch / name).unlink()
    return [folder / name for name in present if name not in new and present[name] == recorded[name]]


def _digest(path: Path) -> str:
    """A fingerprint of a file, with any edits that QGIS still holds in its write-ahead log."""
    digest = hashlib.sha256()
    for piece in (path, path.with_name(f"{path.name}-wal")):
        if piece.is_file():
            with piece.open("rb") as stream:
                hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()
