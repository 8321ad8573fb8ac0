"""The rasters that geoocc writes: their names, their tags, and how to find them again."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from geoocc.errors import GeooccError
from geoocc.files import PathLike
from geoocc.gis.datasets import open_raster
from geoocc.gis.styles import PROBABILITIES, nice_limit
from geoocc.results.fit import Fit
from geoocc.results.verdicts import FailedChecks

_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f]')
_DEVICES = re.compile(r"(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]) *(\.|$)", re.IGNORECASE)
_LONGEST = 100  # bytes, which leaves most of Windows' 260 characters for the folder


@dataclass(frozen=True)
class MapFile:
    """One raster.

    Attributes
    ----------
    quantity
        "occupancy", "equilibrium", "colonisation", "extinction" or "detection", with "_logit" if on that scale;
        "change", "decline" or "extrapolation"; or the name of a field or slope.
    season
        Its label; "a to b" for a change; empty if the map holds for all seasons.
    kind
        "probability", "risk", "diverging" or "sequential".
    limit
        Where the colour ramp ends. All the seasons of one quantity share it.
    """

    path: Path
    quantity: str
    season: str
    kind: str
    title: str
    limit: float = 1.0

    @property
    def tags(self) -> dict[str, str]:
        """What `find_maps` reads back."""
        own = {"NAME": self.path.name, "QUANTITY": self.quantity, "SEASON": self.season, "KIND": self.kind}
        return {f"GEOOCC_{key}": value for key, value in (own | {"TITLE": self.title}).items()}


def distinct_names(names: Iterable[str]) -> list[str]:
    """Names that every file system takes, and tells apart even if it ignores letter case."""
    taken: dict[str, str] = {}
    for name in names:
        stem = _FORBIDDEN.sub("_", unicodedata.normalize("NFC", name))
        stem = stem.encode(errors="replace")[:_LONGEST].decode(errors="ignore").strip(" .") or "_"
        safe = stem = "_" * bool(_DEVICES.match(stem)) + stem
        number = 1
        while safe.casefold() in taken:
            safe = f"{stem}~{(number := number + 1)}"
        taken[safe.casefold()] = safe
    return list(taken.values())


def provenance(fit: Fit) -> dict[str, str]:
    """Tags that say which model a raster came from, and whether it can be trusted."""
    from geoocc import __version__

    priors: dict[str, str] = {}
    for part in fit.model.parts.values():
        priors |= {f"{part.name}.{name}": str(part.priors.get(name, "default")) for name in part.coefficient_names}
    for part, term in fit.model.terms:
        for one in term.priors:
            event = {"range": "range <", "sigma": "sigma >", "rho": "|rho| >"}.get(one.parameter)
            statement = f"P({event} {one.value:.6g}) = {one.probability:g}" if event else "uniform(0, 1)"
            priors[f"{part.name}.{term.name}.{one.parameter}"] = statement
    return {
        **{f"GEOOCC_FORMULA_{name.upper()}": part.formula for name, part in fit.model.parts.items()},
        "GEOOCC_PRIORS": "none" if fit.record["method"] == "ml" else msgspec.json.encode(priors).decode(),
        "GEOOCC_VERSION": __version__,
        "GEOOCC_METHOD": fit.record["method"],
        **FailedChecks.of(fit.record).tags,
    }


def with_limits(maps: Sequence[MapFile], extremes: Sequence[Sequence[float]]) -> list[MapFile]:
    """The maps with their ramps' limits, from the extremes of each one's first band."""
    series: dict[str, list[float]] = {}
    for one, values in zip(maps, extremes, strict=True):
        series.setdefault(one.quantity, []).extend(values)
    return [one if one.kind in PROBABILITIES else replace(one, limit=nice_limit(series[one.quantity])) for one in maps]


def find_maps(folder: PathLike) -> list[MapFile]:
    """The rasters that geoocc wrote in a folder, in its order. One that has been renamed is the user's own."""
    found = []
    for path in sorted(Path(folder).expanduser().glob("*.tif")):
        try:
            with open_raster(path, "The map") as dataset:
                tags, band = dataset.tags(), dataset.tags(1)
        except GeooccError:
            continue
        if tags.get("GEOOCC_NAME") == path.name:
            words = (tags.get(f"GEOOCC_{key}", "") for key in ("QUANTITY", "SEASON", "KIND", "TITLE"))
            extremes = [float(band.get(f"STATISTICS_{end}", 0)) for end in ("MINIMUM", "MAXIMUM")]
            found.append((tags.get("GEOOCC_ORDER", ""), MapFile(path, *words), extremes))
    found.sort(key=lambda one: one[0])
    return with_limits([one[1] for one in found], [one[2] for one in found])
