"""QGIS styles for the outputs: a .qml beside each raster, and default styles inside a GeoPackage."""

import itertools
import math
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from geoocc.errors import GeooccError, suggestion
from geoocc.gis.cog import read_overview
from geoocc.gis.layers import geopackage_options, layer_names, write_layers

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

# Evenly spaced stops of Matplotlib's viridis and of Cynthia Brewer's RdBu and YlOrBr. All are colour-blind safe.
PROBABILITY = ("#440154", "#472d7b", "#3b528b", "#2c728e", "#21918c", "#28ae80", "#5ec962", "#addc30", "#fde725")
DIVERGING = ("#b2182b", "#d6604d", "#f4a582", "#fddbc7", "#f7f7f7", "#d1e5f0", "#92c5de", "#4393c3", "#2166ac")
SEQUENTIAL = ("#ffffe5", "#fff7bc", "#fee391", "#fec44f", "#fe9929", "#ec7014", "#cc4c02", "#993404", "#662506")
RAMPS = {"probability": PROBABILITY, "diverging": DIVERGING, "sequential": SEQUENTIAL, "risk": DIVERGING[::-1]}
PROBABILITIES = ("probability", "risk")  # the kinds that are fixed at 0 to 1
INK, MESH, ALERT = "#1a1a1a", "#808080", "#d55e00"

_WHITE = "#ffffff"
_SYMBOL_LAYERS = {"marker": "SimpleMarker", "line": "SimpleLine", "fill": "SimpleFill"}


@dataclass(frozen=True)
class Style:
    """A vector layer's style, as QML, and the fields that it reads."""

    qml: str
    fields: tuple[str, ...] = ()


def write_raster_style(path: str | Path, kind: str, *, limit: float | None = None) -> Path:
    """Write the .qml that QGIS applies to band 1 of the raster at `path`, and return its path.

    `kind` is "probability" (0 to 1), "risk" (the same, neutral at a half and red at 1), "diverging" (-limit to
    limit) or "sequential" (0 to limit). The default limit is the raster's own, rounded up.
    """
    if limit is None and kind not in PROBABILITIES:
        limit = nice_limit(read_overview(path)[0])
    low, high = _extent(kind, limit)
    colours = RAMPS[kind]
    items = [
        _element("item", value=f"{value:.9g}", label=f"{value:.3g}", color=colour, alpha=255)
        for value, colour in zip(np.linspace(low, high, len(colours)), colours, strict=True)
    ]
    numbers = _options(decimals=_decimals(high), rounding_type=0, show_trailing_zeros="false")
    legend = _element(
        "rampLegendSettings",
        _element("numericFormat", numbers, id="basic"),
        useContinuousLegend=1,
        orientation=2,
        direction=0,
    )
    shader = _element(
        "colorrampshader",
        *(_gradient(colours), *items, legend),
        colorRampType="INTERPOLATED",
        classificationMode=1,
        minimumValue=low,
        maximumValue=high,
        labelPrecision=_decimals(high / 4),
        clip=0,
    )
    renderer = _element(
        "rasterrenderer",
        _element("rastershader", shader),
        type="singlebandpseudocolor",
        band=1,
        opacity=1,
        alphaBand=-1,
        classificationMin=low,
        classificationMax=high,
    )
    target = Path(path).with_suffix(".qml")
    target.write_text(_document(_element("pipe", renderer)), encoding="utf-8")
    return target


def nice_limit(values: Any) -> float:
    """The largest magnitude among the finite values, rounded up to a number that reads well in a legend."""
    values = np.abs(np.asarray(values, dtype=float))
    largest = float(values[np.isfinite(values)].max(initial=0)) or 1.0
    power = 10.0 ** math.floor(math.log10(largest))
    step = next(step for step in (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10) if step * power >= largest * (1 - 1e-6))
    return float(f"{step * power:.2g}")


def sites_style(field: str = "psi", *, detected: str | None = "detected") -> Style:
    """Points coloured by a probability, with a ring round those where the field `detected` is above zero."""
    # Small enough that several hundred sites leave the map beneath them readable.
    rules, name = [], "Occupancy" if field == "psi" else field
    if detected is not None:
        ring = _symbol("marker", color=_WHITE, outline_color=INK, outline_width=0.2, size=2.3)
        rules.append((f"{_quoted(detected)} > 0", "Detected", ring))
    for lower, upper, label, colour in _classes("probability", None):
        condition = f"{_quoted(field)} >= {lower:g} AND {_quoted(field)} {'<=' if upper == 1 else '<'} {upper:g}"
        dot = _symbol("marker", color=colour, outline_color=_WHITE if upper < 0.5 else INK, outline_width=0.2, size=1.3)
        rules.append((condition, f"{name} {label}", dot))
    entries = [
        _element("rule", key=_key(number + 1), filter=condition, label=label, symbol=number)
        for number, (condition, label, _) in enumerate(rules)
    ]
    parts = _element("rules", *entries, key=_key(0)), _symbols(symbol for *_, symbol in rules)
    fields = (field,) if detected is None else (field, detected)
    return Style(_document(_element("renderer-v2", *parts, type="RuleRenderer")), fields)


def polygons_style(field: str, kind: str = "probability", *, limit: float | None = None) -> Style:
    """Polygons in classes of `field`. `kind` is as for rasters; `nice_limit(values)` gives a `limit`."""
    classes = _classes(kind, limit)
    ranges = [
        _element("range", lower=lower, upper=upper, label=label, symbol=number, render="true", uuid=_key(number))
        for number, (lower, upper, label, _) in enumerate(classes)
    ]
    if kind not in PROBABILITIES:  # A value beyond the limit still belongs on the map.
        ranges[0].set("lower", "-1e300")
        ranges[-1].set("upper", "1e300")
    symbols = _symbols(_symbol("fill", color=colour, outline_color=MESH, outline_width=0.15) for *_, colour in classes)
    parts = _element("ranges", *ranges), symbols, _gradient(RAMPS[kind])
    renderer = _element("renderer-v2", *parts, type="graduatedSymbol", attr=field, graduatedMethod="GraduatedColor")
    return Style(_document(renderer), (field,))


def mesh_style() -> Style:
    """Triangles with thin edges and no fill, so that the map shows through."""
    return _single(_symbol("fill", style="no", outline_color=MESH, outline_width=0.12))


def links_style() -> Style:
    """Lines between neighbouring regions."""
    casing = {"line_color": _WHITE, "line_width": 0.65, "capstyle": "flat"}
    return _single(_cased("line", casing, line_color=INK, line_width=0.3, capstyle="round"))


def problems_style() -> Style:
    """Points that need the user's attention."""
    halo = {"name": "diamond", "color": _WHITE, "outline_style": "no", "size": 5}
    return _single(_cased("marker", halo, name="diamond", color=ALERT, outline_color=INK, outline_width=0.3, size=3.6))


def write_styled_layers(
    path: str | Path, layers: Mapping[str, tuple["GeoDataFrame", Style | None]], *, inputs: Iterable[object] = ()
) -> None:
    """Write layers to a GeoPackage, with the styles that QGIS opens them in. Its other layers keep their styles."""
    import pandas as pd
    import pyogrio

    path = Path(path)
    frames = {name: frame for name, (frame, _) in layers.items()}
    rows = [_style_row(name, frame, style) for name, (frame, style) in layers.items() if style is not None]
    if rows and path.suffix.lower() == ".gpkg":
        table = pd.DataFrame(rows)
        if path.exists() and layer_names(path) and "layer_styles" in pyogrio.list_layers(path)[:, 0]:
            earlier = pyogrio.read_dataframe(path, layer="layer_styles")
            table = pd.concat([earlier[~earlier["f_table_name"].isin(list(layers))], table], ignore_index=True)
        frames["layer_styles"] = table
    write_layers(path, frames, inputs=inputs)


def _style_row(name: str, frame: "GeoDataFrame", style: Style) -> dict[str, Any]:
    for field in style.fields:
        if field not in frame.columns:
            raise GeooccError(f"Layer '{name}' has no field '{field}' to style. {suggestion(field, frame.columns)}")
    return {
        "f_table_catalog": "",
        "f_table_schema": "",
        "f_table_name": name,
        "f_geometry_column": geopackage_options(frame)["layer_options"]["GEOMETRY_NAME"],
        "styleName": name,
        "styleQML": style.qml,
        "styleSLD": "",
        "useAsDefault": True,
        "description": "geoocc",
        "owner": "",
        "ui": "",
        "update_time": np.datetime64("now", "ms"),
    }


def _extent(kind: str, limit: float | None) -> tuple[float, float]:
    if kind not in RAMPS:
        raise GeooccError(f"There is no style called '{kind}'. {suggestion(kind, RAMPS)}")
    if kind in PROBABILITIES:
        return 0.0, 1.0
    high = float(limit) if limit is not None and 0 < limit < math.inf else 1.0
    return -high if kind == "diverging" else 0.0, high


def _classes(kind: str, limit: float | None) -> list[tuple[float, float, str, str]]:
    """Five equal classes, so that a diverging map has a neutral one about zero: bounds, label and colour."""
    low, high = _extent(kind, limit)
    step = nice_limit((high - low) / 5)
    edges = [float(f"{edge:.3g}") for edge in step * (np.arange(6) - 2.5 * (low < 0))]
    return [
        (lower, upper, f"{lower:g} to {upper:g}".replace("-", "\N{MINUS SIGN}"), colour)
        for (lower, upper), colour in zip(itertools.pairwise(edges), RAMPS[kind][::2], strict=True)
    ]


def _decimals(value: float) -> int:
    """Decimal places that show three figures."""
    return max(0, 2 - math.floor(math.log10(value)))


def _quoted(field: str) -> str:
    return '"' + field.replace('"', '""') + '"'


def _key(number: int) -> str:
    return f"{{{uuid.UUID(int=number + 1)}}}"


def _element(tag: str, /, *children: Element, **attributes: object) -> Element:
    element = Element(tag, {name: str(value) for name, value in attributes.items()})
    element.extend(children)
    return element


def _options(**values: object) -> Element:
    options = (_element("Option", name=name, value=value, type="QString") for name, value in values.items())
    return _element("Option", *options, type="Map")


def _gradient(colours: Sequence[str]) -> Element:
    """The ramp that QGIS uses if the user classifies the layer again."""
    stops = ":".join(f"{number / (len(colours) - 1)};{colour}" for number, colour in enumerate(colours[1:-1], 1))
    options = _options(color1=colours[0], color2=colours[-1], stops=stops, discrete=0, rampType="gradient")
    return _element("colorramp", options, name="[source]", type="gradient")


def _symbol(kind: str, /, **properties: object) -> Element:
    """A symbol of one layer. Sizes are in millimetres."""
    layer = _element("layer", _options(**properties), **{"class": _SYMBOL_LAYERS[kind], "enabled": 1})
    return _element("symbol", layer, type=kind, alpha=1, clip_to_extent=1)


def _cased(kind: str, casing: Mapping[str, object], /, **properties: object) -> Element:
    """A symbol on a pale casing, which shows on both ends of a ramp."""
    symbol = _symbol(kind, **casing)
    symbol.extend(_symbol(kind, **properties))
    return symbol


def _symbols(symbols: Iterable[Element]) -> Element:
    container = _element("symbols", *symbols)
    for number, symbol in enumerate(container):
        symbol.set("name", str(number))
    return container


def _single(symbol: Element) -> Style:
    return Style(_document(_element("renderer-v2", _symbols([symbol]), type="singleSymbol")))


def _document(content: Element) -> str:
    root = _element("qgis", content, version="3.34.0", styleCategories="Symbology")
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"
