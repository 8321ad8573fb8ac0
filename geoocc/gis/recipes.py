"""How a covariate is made from a layer. The recipe is saved with the model and replayed on the map."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from glob import escape
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, Self

import pyproj
import shapely

from geoocc.errors import GeooccError, suggestion
from geoocc.files import relative_path

_DISTANCE = ((str, Real), 'a distance such as "500 m"')
_KEYS: dict[str, tuple[Any, str]] = {
    "path": (object, "a path"),
    "categorical": (bool, "true or false"),
    "band": ((str, Integral), "a band's number or description"),
    "radius": _DISTANCE,
    "share": ((str, Real, list, tuple), "a class or a list of classes"),
    "distance": (bool, "true or false"),
    "layer": (str, "a layer's name"),
    "nearest": _DISTANCE,
    "nodata": (Real, "a number, or false"),
    "labels": (Mapping, 'a table such as { 1 = "forest" }'),
}


@dataclass(frozen=True)
class Covariate:
    """A covariate's layer and what is taken from it. `parse` makes one from the project file's keys.

    `features` and `features_crs` hold a vector layer that was given in memory, in place of `path`.
    """

    name: str
    path: Path | None
    categorical: bool = False
    band: int | str | None = None
    radius: str | float | None = None
    share: tuple[float | str, ...] = ()
    distance: bool = False
    layer: str | None = None
    nearest: str | float | None = None
    nodata: float | Literal[False] | None = None
    labels: tuple[tuple[float, str], ...] = ()
    features: shapely.Geometry | None = None
    features_crs: pyproj.CRS | None = None

    @classmethod
    def parse(cls, name: str, spec: Any, base: Path | None = None) -> Self:
        """Check a path, or a mapping of the project file's keys. Relative paths start from `base`."""
        if isinstance(spec, cls):
            return replace(spec, name=name)
        what = f"Covariate '{name}'"
        options = dict(spec) if isinstance(spec, Mapping) else {"path": spec}
        options = {key: _checked(what, key, value) for key, value in options.items() if value is not None}
        if "path" not in options:
            raise GeooccError(f'{what} has no `path`. Write {name} = {{ path = "layer.tif" }}.')
        if options.get("distance"):
            if extra := [key for key in options if key not in ("path", "distance", "layer") and options[key]]:
                raise GeooccError(f"{what}: `{extra[0]}` is for rasters and cannot go with `distance`. Remove one.")
        elif "layer" in options:
            raise GeooccError(f"{what}: `layer` goes with `distance = true`. For a raster, use `band`.")
        if "share" in options:
            options["categorical"] = False
        if options.get("categorical") and "radius" in options:
            raise GeooccError(f"{what}: classes have no mean. Add `share = CLASS` for a class's share in the radius.")
        if "labels" in options and not (options.get("categorical") or "share" in options):
            raise GeooccError(f"{what}: `labels` name classes. Add `categorical = true` or `share = CLASS`.")
        return cls(name, **options | _source(what, options["path"], options.get("distance", False), base))

    @property
    def what(self) -> str:
        """How messages name this covariate."""
        return f"Covariate '{self.name}'"

    @property
    def seasonal(self) -> bool:
        """Whether the path or the band changes with the season."""
        return "{season}" in f"{self.path}{self.band}"

    @property
    def has_classes(self) -> bool:
        """Whether the raster's values are class codes."""
        return self.categorical or bool(self.share)

    def file(self, season: str = "") -> Path:
        """The file for one season."""
        if self.seasonal and season == "":
            raise GeooccError(
                f"{self.what} has {{season}} in its path or band, but no season is given. "
                "Name the surveys' season column, or write the season in its place."
            )
        return Path(str(self.path).replace("{season}", str(season)))

    def files(self, seasons: Iterable[str] = ("",)) -> list[Path]:
        """The distinct files that these seasons read."""
        return [] if self.path is None else list(dict.fromkeys(map(self.file, seasons)))

    def label(self, code: float) -> str:
        """A class's name, or else its code as text."""
        return dict(self.labels).get(code) or (f"{code:.0f}" if code == round(code) else f"{code:.7g}")

    def shared_codes(self) -> list[float]:
        """The codes of the classes in `share`."""
        codes = []
        for wanted in self.share:
            named = [code for code, label in self.labels if label.casefold() == str(wanted).casefold()]
            try:
                codes += named if named and isinstance(wanted, str) else [float(wanted)]
            except ValueError:
                names = [label for _, label in self.labels]
                hint = suggestion(str(wanted), names) if names else "Give its code, or add `labels`."
                raise GeooccError(f"{self.what}: no class is called '{wanted}'. {hint}") from None
        return codes

    def to_json(self, folder: Path) -> dict[str, Any]:
        """Plain values for a model that is saved in `folder`."""
        data = {field.name: getattr(self, field.name) for field in fields(self)}
        data |= {"share": list(self.share) or None, "labels": {repr(code): name for code, name in self.labels} or None}
        if self.path is not None:
            data |= {"path": self.path.as_posix(), "relative_path": relative_path(self.path, folder)}
        if self.features is not None:
            data["features"] = shapely.to_wkb(self.features, hex=True)
            data["features_crs"] = None if self.features_crs is None else self.features_crs.to_wkt()
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], folder: Path) -> Self:
        """The recipe of a model that now lies in `folder`. A layer that moved with the model is preferred."""
        options = dict(data)
        name, relative, crs = options.pop("name"), options.pop("relative_path", None), options.pop("features_crs", None)
        if "features" in options:
            options["path"] = shapely.from_wkb(options.pop("features"))
        elif relative is not None:
            moved = (Path(folder) / relative).resolve()
            if _exists(moved) or not _exists(Path(options["path"])):
                options["path"] = moved
        return replace(cls.parse(name, options), features_crs=None if crs is None else pyproj.CRS.from_wkt(crs))


def _checked(what: str, key: str, value: Any) -> Any:
    """One key's value in the form that the recipe keeps."""
    if key not in _KEYS:
        raise GeooccError(f"{what} has an unknown key '{key}'. {suggestion(str(key), _KEYS)}")
    kinds, expected = _KEYS[key]
    wrong = GeooccError(f"{what}: `{key}` must be {expected}, not {value!r:.80}.")
    may_be_bool = kinds is bool or (key == "nodata" and value is False)
    if not isinstance(value, kinds) or (isinstance(value, bool) and not may_be_bool):
        raise wrong
    try:
        if key == "labels":
            return tuple(sorted((float(code), str(label)) for code, label in value.items()))
        if key == "share":
            classes = list(value) if isinstance(value, list | tuple) else [value]
            if not classes:
                raise wrong
            return tuple(item if isinstance(item, str) else float(item) for item in classes)
    except (TypeError, ValueError):
        raise wrong from None
    if isinstance(value, Real) and not isinstance(value, bool):
        if key in ("radius", "nearest") and not 0 < float(value) < math.inf:
            raise wrong
        return int(value) if key == "band" else float(value)  # type: ignore[call-overload]
    return value


def _source(what: str, source: Any, distance: bool, base: Path | None) -> dict[str, Any]:
    """The fields that say where the layer is."""
    if isinstance(source, str | os.PathLike):
        if "://" in str(source) or Path(source).as_posix().startswith("/vsi"):
            raise GeooccError(f"{what}: {source} is not a file on this computer. Download or unpack it first.")
        return {"path": ((base or Path()) / Path(source).expanduser()).resolve()}
    if not distance:
        raise GeooccError(
            f"{what} must be the path of a raster, not a {type(source).__name__}. For the distance to "
            'features, give {"path": features, "distance": True}.'
        )
    if isinstance(source, shapely.Geometry):
        return {"path": None, "features": source}
    from geoocc.gis.layers import read_layer

    layer = read_layer(source, what=what)
    return {"path": None, "features": shapely.geometrycollections(layer.geometry.values), "features_crs": layer.crs}


def _exists(path: Path) -> bool:
    """Whether the file, or that of any season, is there."""
    pattern = escape(str(path.relative_to(path.anchor))).replace("{season}", "*")
    return any(Path(path.anchor).glob(pattern)) if "{season}" in str(path) else path.exists()
