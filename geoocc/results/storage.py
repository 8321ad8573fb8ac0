"""`model.geoocc`, a zip of one JSON file and plain arrays, and the tables that are written beside it."""

import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import shapely
from pyproj.exceptions import CRSError

from geoocc import limits
from geoocc.errors import GeooccError
from geoocc.files import PathLike, relative_path
from geoocc.gis.barriers import Barrier
from geoocc.gis.covariates import Covariates
from geoocc.gis.crs import Plane
from geoocc.gis.mesh import Mesh
from geoocc.gis.regions import Regions
from geoocc.model.expressions import variables
from geoocc.model.layers import linked_layers
from geoocc.model.model import Model, Part
from geoocc.model.terms import Grouped, Regional, Smooth, Spatial
from geoocc.results.fit import Fit
from geoocc.surveys import write_table

FORMAT_VERSION = 2
RESULT_FILES = ("model.geoocc", "summary.csv", "fitted.csv", "fit.json")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    msgspec.MsgspecError,
    shapely.errors.ShapelyError,
    CRSError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
)


class _Version(msgspec.Struct):
    format_version: int


class _Graph(msgspec.Struct):
    """What is known of a region layer's neighbours, beside the array of their links."""

    given: bool
    id_column: str | None


class _Barrier(msgspec.Struct):
    """What is known of a mesh's barrier, beside the array that flags its triangles."""

    share: float
    follows_coast: bool


class _Manifest(_Version):
    parts: list[Part]
    seasons: tuple[str, ...]
    season_numbers: tuple[float, ...] | None
    ordered: bool
    season_column: str | None
    plane: dict[str, Any] | None
    covariates: dict[str, Any] | None
    regions: list[tuple[str, list[str], float]]
    site_ids: list[str]
    record: dict[str, Any]
    inputs: tuple[str, ...] = ()
    axes: tuple[str, str] | None = None
    graphs: dict[str, _Graph] = {}  # Version 1 has none: its neighbours are the regions that touch.
    barrier: _Barrier | None = None


def write_results(fit: Fit, scratch: Path, folder: Path) -> None:
    """Write `RESULT_FILES` into `scratch`, from where they will move to `folder`."""
    write_model(fit, scratch / "model.geoocc", folder)
    write_table(fit.summary(), scratch / "summary.csv")
    write_table(fit.fitted(), scratch / "fitted.csv")
    (scratch / "fit.json").write_bytes(msgspec.json.format(msgspec.json.encode(fit.record)) + b"\n")


def write_model(fit: Fit, path: Path, folder: Path) -> None:
    """Write the model file. Layers are recorded relative to `folder` too, so that a project can be moved."""
    model = fit.model
    graphs = {
        name: _Graph(layer.neighbours_given, layer.id_column)
        for name, layer in model.regions.items()
        if name in linked_layers(model) or layer.neighbours_given
    }
    barrier = model.mesh.barrier if model.mesh else None
    manifest = _Manifest(
        FORMAT_VERSION,
        list(model.parts.values()),
        model.seasons,
        model.season_numbers,
        bool(model.ordered),
        model.season_column,
        model.plane.to_json() if model.plane else None,
        model.covariates.to_json(folder) if model.covariates else None,
        [(name, layer.ids.tolist(), layer.slack) for name, layer in model.regions.items()],
        fit.site_ids.tolist(),
        fit.record,
        tuple(relative_path(one, folder) or one.as_posix() for one in fit.inputs),
        model.axes,
        graphs,
        None if barrier is None else _Barrier(barrier.share, barrier.follows_coast),
    )
    arrays = {"draws": fit.draws, "hyperparameters": fit.hyperparameters, "trace": fit.trace}
    arrays |= {f"cells/{name}": column.to_numpy() for name, column in fit.cells.items()}
    for index, (name, layer) in enumerate(model.regions.items()):
        if name in graphs:
            arrays[f"links/{index}"] = layer.pairs
    shapes = {f"regions/{index}": layer.geometry for index, layer in enumerate(model.regions.values())}
    if fit.site_geometry is not None:
        shapes["sites"] = fit.site_geometry
    if mesh := model.mesh:
        arrays |= {"nodes": mesh.nodes, "triangles": mesh.triangles}
        arrays |= {} if barrier is None else {"barrier": barrier.inside}
        shapes |= {} if mesh.boundary is None else {"boundary": np.array([mesh.boundary])}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("model.json"), msgspec.json.encode(manifest), zipfile.ZIP_DEFLATED)
        for name, geometry in shapes.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.wkb"), shapely.to_wkb(shapely.geometrycollections(geometry)))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: PathLike) -> Fit:
    """Read a saved model, from its file or from the results folder that holds it. Nothing in it is ever run."""
    path = Path(path).expanduser()
    path = path / "model.geoocc" if path.is_dir() else path
    try:
        with zipfile.ZipFile(path) as archive:
            if (size := sum(member.file_size for member in archive.infolist())) > limits.MODEL_BYTES:
                raise GeooccError(
                    f"{path} unpacks to {size / 2**30:.1f} GB, and the limit is {limits.MODEL_BYTES / 2**30:.0f} GB. "
                    "Fit it again with a longer max_edge."
                )
            text = archive.read("model.json")
            if (version := msgspec.json.decode(text, type=_Version).format_version) > FORMAT_VERSION:
                raise GeooccError(
                    f"{path} has format version {version}, from a newer geoocc; this one reads up to version "
                    f"{FORMAT_VERSION}. Upgrade geoocc to open it."
                )
            return _verified(_read(archive, msgspec.json.decode(text, type=_Manifest), path.absolute().parent))
    except OSError as error:
        raise GeooccError(
            f"Cannot read the model {path}: {error.strerror or error}. Give a model.geoocc file."
        ) from None
    except _DAMAGE as error:
        raise GeooccError(
            f"{path} is damaged, or is not a geoocc model ({str(error)[:200]}). Copy it again, or repeat the fit."
        ) from None


def _read(archive: zipfile.ZipFile, manifest: _Manifest, folder: Path) -> Fit:
    names = archive.namelist()

    def array(name: str) -> np.ndarray:
        with archive.open(f"{name}.npy") as member:
            found = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1) or found.dtype.kind not in "fiub":  # reaching the end is what checks the CRC
                raise ValueError(f"{name} is not a plain array")
        return found

    def shapes(name: str) -> np.ndarray:
        return shapely.get_parts(shapely.from_wkb(archive.read(f"{name}.wkb")))

    plane = None if manifest.plane is None else Plane.from_json(manifest.plane)
    crs, boundary = plane.crs if plane else None, shapes("boundary")[0] if "boundary.wkb" in names else None
    regions = {}
    for index, (name, ids, slack) in enumerate(manifest.regions):
        regions[name] = Regions(np.array(ids), shapes(f"regions/{index}"), crs, slack)
        if graph := manifest.graphs.get(name):
            pairs = _verified_pairs(array(f"links/{index}"), len(ids))
            regions[name] = replace(
                regions[name], id_column=graph.id_column, fixed_pairs=pairs, neighbours_given=graph.given
            )
    barrier = None
    if manifest.barrier:
        barrier = Barrier(array("barrier").astype(bool), manifest.barrier.share, manifest.barrier.follows_coast)
    model = Model(
        parts={part.name: part for part in manifest.parts},
        seasons=manifest.seasons,
        season_numbers=manifest.season_numbers,
        ordered=manifest.ordered,
        season_column=manifest.season_column,
        plane=plane,
        axes=manifest.axes,
        mesh=Mesh(array("nodes"), array("triangles"), crs, boundary, barrier=barrier) if "nodes.npy" in names else None,
        regions=regions,
        covariates=Covariates.from_json(manifest.covariates, folder, plane) if plane and manifest.covariates else None,
    )
    return Fit(
        model=model,
        draws=np.ascontiguousarray(array("draws"), np.float32),
        hyperparameters=array("hyperparameters"),
        trace=array("trace"),
        record=manifest.record,
        site_ids=np.array(manifest.site_ids),
        site_geometry=shapes("sites") if plane else None,
        cells=pd.DataFrame({Path(name).stem: array(name[:-4]) for name in names if name.startswith("cells/")}),
        inputs=tuple((folder / name).resolve() for name in manifest.inputs),
    )


def _verified_pairs(pairs: np.ndarray, regions: int) -> np.ndarray:
    """Links must be distinct, in order, and between two regions that exist."""
    if pairs.dtype.kind != "i" or pairs.shape[1:] != (2,):
        raise ValueError("its links are not pairs of indices")
    one, other = pairs.T
    in_range = ((one >= 0) & (one < other) & (other < regions)).all()
    if not in_range or not np.array_equal(pairs, np.unique(pairs, axis=0)):
        raise ValueError("its links do not fit its regions")
    return pairs


def _verified(fit: Fit) -> Fit:
    """Compiled loops trust the indices that a model gives them, so every size must agree."""
    model, row, hyperparameter = fit.model, 0, 0
    agree = [{"occupancy", "detection"} <= model.parts.keys(), 0 < len(model.seasons) <= limits.SEASONS]
    for part in model.parts.values():
        agree.append(part.start == row and len(part.transform) == len(part.coefficient_names))
        row += len(part.coefficient_names)
        for text, _ in (factor for column in part.fixed.columns for factor in column.factors):
            variables(text)
    for _, term in model.terms:
        size = term.size
        if isinstance(term, Spatial):
            size = len(model.mesh.nodes) * (len(model.seasons) if term.time else 1)  # type: ignore[union-attr]
        elif isinstance(term, Grouped | Regional):
            size = len(term.labels)
        agree.append((term.start, term.first_hyperparameter, term.size) == (row, hyperparameter, size))
        agree.append(size > isinstance(term, Smooth))
        row, hyperparameter = row + size, hyperparameter + len(term.priors)
        variables(term.by or "1"), variables(term.expression if isinstance(term, Smooth) else "1")
    count = fit.draws.shape[1]
    agree += [fit.draws.shape == (row, count), fit.hyperparameters.shape == (hyperparameter, count), count > 1]
    agree.append(fit.trace.shape[2:] == (len(model.parameters),))
    if not all(agree):
        raise ValueError("its parts do not agree in size")
    repr(fit), fit.fitted()  # they read the whole record and every index of the cells
    return fit
