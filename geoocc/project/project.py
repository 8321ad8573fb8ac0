"""A project: surveys, layers and a model, as its file describes them."""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from glob import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import geoocc
from geoocc.errors import GeooccError
from geoocc.files import PathLike

if TYPE_CHECKING:
    import numpy as np

    from geoocc.gis.mesh import Mesh
    from geoocc.model.design import Design
    from geoocc.model.meshes import Meshed
    from geoocc.model.model import Model
    from geoocc.results.fit import Fit
    from geoocc.surveys import Surveys

_PATH_KEYS = ("path", "sites", "effort", "checklists", "boundary", "barrier", "template", "neighbours")
# What GDAL reads beside a layer. A .aux.xml can hold a CRS or a scale too.
_COMPANIONS = (".dbf", ".shx", ".prj", ".cpg", ".tfw", ".hdr", ".gri")
_APPENDED = (".aux.xml", ".msk", ".vat.dbf", "-wal")


@dataclass(frozen=True, kw_only=True)
class Project:
    """What `read_project` returns: the file's `path`, and each of its tables as a dictionary with absolute paths."""

    path: Path
    surveys: dict[str, Any]
    covariates: dict[str, Any]
    regions: dict[str, Any]
    mesh: dict[str, Any]
    model: dict[str, Any]
    priors: dict[str, Any]
    maps: dict[str, Any]

    @property
    def species(self) -> list[str] | None:
        """The names in `detections`, if it is a list."""
        detections = self.surveys["detections"]
        return None if isinstance(detections, str) else list(dict.fromkeys(detections))

    @property
    def formulas(self) -> dict[str, str]:
        return {part: text for part, text in self.model.items() if part not in ("method", "seed")}

    @property
    def method(self) -> str:
        return self.model.get("method", "auto")

    @property
    def seed(self) -> int:
        return self.model.get("seed", 1)

    @property
    def map_options(self) -> dict[str, Any]:
        """The keywords of `Fit.write_maps`. The template is not among them, because the model holds its grid."""
        return {key: value for key, value in self.maps.items() if key != "template"}

    def folder(self, out: PathLike | None = None) -> Path:
        """Where results go: `out`, or else `results` beside the project file."""
        return self.path.parent / "results" if out is None else Path(out).expanduser().absolute()

    def for_species(self, name: str) -> Project:
        """The same project with this one name as its `detections`."""
        return replace(self, surveys=self.surveys | {"detections": name})

    def read_surveys(self) -> Surveys:
        """The surveys of a project with one species."""
        from geoocc.surveys import read_surveys

        if self.species == []:
            raise GeooccError(f"{self.path}: `detections` lists no species. Name at least one.")
        if self.species and len(self.species) > 1:
            raise GeooccError(
                f"{self.path} lists {len(self.species)} species, and this step takes one. Choose it with --species, "
                "or in Python with `project.for_species(name)`."
            )
        return read_surveys(**(self.for_species(self.species[0]) if self.species else self).surveys)

    def region_layers(self, surveys: Surveys) -> dict[str, Any]:
        """The `regions` argument of `geoocc.fit`, with cells cut in the surveys' plane."""
        from geoocc.gis.regions import cut_regions

        layers = dict(self.regions)
        for name, given in self.regions.items():
            if "size" in given:
                cells = cut_regions(given["boundary"], size=given["size"], shape=given["shape"], plane=surveys.plane)
                layers[name] = {"path": cells, "id": "id"}
                if "neighbours" in given:
                    layers[name]["neighbours"] = given["neighbours"]
        return layers

    def design(self, surveys: Surveys | None = None, mesh: Mesh | Meshed | None = None) -> Design:
        """The model, set up on these surveys and this mesh, or else on the project's own."""
        from geoocc.model.design import build_design
        from geoocc.results.fitting import check_settings

        check_settings(self.method, self.seed)
        surveys = self.read_surveys() if surveys is None else surveys
        design = build_design(
            surveys,
            covariates=self.covariates,
            regions=self.region_layers(surveys),
            mesh=mesh or self.mesh,
            template=self.maps.get("template"),
            priors=self.priors,
            method=self.method,
            **self.formulas,
        )
        if self.maps and surveys.geometry is not None:
            self._check_maps(design.model, surveys.geometry)
        return design

    def _check_maps(self, model: Model, sites: np.ndarray) -> None:
        """A slip under [maps] must not cost a whole fit."""
        from geoocc.results.canvas import study_grid
        from geoocc.results.mapplan import plan_maps
        from geoocc.results.quantities import Quantities
        from geoocc.results.sources import Sources, Unavailable

        options: dict[str, Any] = {"only": None, "seasons": None, "change": None, "logit": False} | self.map_options
        try:
            if model.plane and model.covariates and model.covariates.spacing:
                study_grid(model.covariates.spacing, sites, model.mesh, model.plane)
            if self.map_options:
                plan_maps(Quantities(Sources.of(model)), **options)
        except Unavailable:  # A later `map --covariate` may supply what is lacking.
            pass
        except GeooccError as error:
            raise GeooccError(f"{self.path}, [maps]: {error}") from None

    def fit(self, surveys: Surveys | None = None, mesh: Mesh | None = None) -> Fit:
        """Fit the model, and write nothing. The arguments are those of `design`."""
        from geoocc.results.fitting import fit_design

        fit = fit_design(self.design(surveys, mesh), self.method, self.seed, inputs=self.inputs())
        fit.record["maps"] = self.map_options
        return fit

    def starting_mesh(self, surveys: Surveys, *, always: bool = False) -> Meshed:
        """The mesh before any refinement. Unless `always`, there is none if no formula or boundary calls for one."""
        from geoocc.model.formula import parse_formula
        from geoocc.model.meshes import make_mesh

        calls = (call for part, text in self.formulas.items() for call in parse_formula(text, part).latent)
        fields = any(call.kind == "spatial" for call in calls)
        meshed = make_mesh(surveys, self.mesh, needed=always or fields)
        return meshed if fields else meshed._replace(layout=None)

    def build_mesh(
        self, surveys: Surveys, species: Iterable[Surveys] | None = None, *, always: bool = False
    ) -> Mesh | None:
        """The mesh that a fit would use. For several `species` at the sites of `surveys`, the finest that any needs."""
        from geoocc import parallel
        from geoocc.model.refinement import refine_mesh

        meshed = self.starting_mesh(surveys, always=always)
        if meshed.layout is None:
            return meshed.mesh
        edge = meshed.layout.first_edge
        for one in species or [surveys]:
            # Each species' own fit reports its problems.
            with suppress(GeooccError), warnings.catch_warnings(action="ignore"), parallel.using():
                edge = min(edge, refine_mesh(self.design(one, meshed)).edge)
        return meshed.layout.default_mesh(edge)

    def inputs(self) -> list[Path]:
        """The project file and every existing file that it refers to."""
        return list(dict.fromkeys([self.path, *(path for source in self.sources() for path in layer_files(source))]))

    def sources(self) -> list[str]:
        """Every path in the file."""
        tables = [self.surveys, self.mesh, self.maps, *self.covariates.values(), *self.regions.values()]
        return [table[key] for table in tables for key in _PATH_KEYS if isinstance(table.get(key), str)]

    def fingerprint(self) -> str:
        """A digest of the settings, of the inputs' contents and of geoocc's version, leaving out `detections`."""
        surveys = {key: value for key, value in self.surveys.items() if key != "detections"}
        settings = [geoocc.__version__, surveys, self.covariates, self.regions, self.mesh, self.model, self.priors]
        digest = hashlib.sha256(json.dumps([*settings, self.maps.get("template")], default=str).encode())
        for path in self.inputs()[1:]:
            try:
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            except OSError as error:
                raise GeooccError(f"{path} cannot be read: {error.strerror or error}. Is it open elsewhere?") from None
        return digest.hexdigest()


def layer_files(source: PathLike) -> list[Path]:
    """The files that hold a layer or table: every season's, with their companions, or all those of a folder."""
    path = Path(str(source).partition("|")[0]).expanduser().absolute()
    named = [path]
    if "{season}" in str(path):
        named = sorted(Path(path.anchor).glob(escape(str(path.relative_to(path.anchor))).replace("{season}", "*")))
    if path.name.casefold() == "datapackage.json" or (path / "datapackage.json").is_file():
        named = _package_files(path / "datapackage.json" if path.is_dir() else path)
    elif path.is_dir():
        named = sorted(path.iterdir())
    named += [source for one in named if one.suffix.lower() == ".vrt" for source in _drawn_on(one)]
    beside = [one.with_suffix(ending) for one in named for ending in _COMPANIONS]
    appended = [one.with_name(one.name + ending) for one in named for ending in _APPENDED]
    return [one for one in [*named, *beside, *appended] if one.is_file() and one.stat().st_size]


def _package_files(descriptor: Path) -> list[Path]:
    try:
        paths = [resource.get("path", []) for resource in json.loads(descriptor.read_bytes())["resources"]]
        names = [name for one in paths for name in ([one] if isinstance(one, str) else one)]
        return [descriptor, *(descriptor.parent / name for name in names)]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):  # The package's reader says what is wrong.
        return [descriptor]


def _drawn_on(virtual: Path) -> list[Path]:
    from geoocc.gis.datasets import open_raster

    try:
        with open_raster(virtual, "The raster") as dataset:
            return [Path(name) for name in dataset.files[1:]]
    except GeooccError:
        return []
