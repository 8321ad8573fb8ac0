"""The ground that the report's maps show, in the model's plane, and how a map of it is drawn."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from geoocc.gis.crs import Plane
from geoocc.gis.footprints import site_positions
from geoocc.gis.grid import Grid
from geoocc.gis.styles import INK, RAMPS
from geoocc.report.drawing import DPI, GREY, HALF, THIRD, Panel, Paper, number, plain
from geoocc.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

_BLANK, _MARGIN, _LEGEND, _KEY = "#e9eef2", 0.08, 0.62, 0.22
_FLATTEST, _TALLEST = 0.45, 1.2


@dataclass(frozen=True)
class Ramp:
    """One of the styles' colour ramps, with where it ends and what it measures."""

    kind: str
    limit: float
    label: str

    def colours(self) -> dict[str, Any]:
        from matplotlib.colors import LinearSegmentedColormap, Normalize

        ramp = LinearSegmentedColormap.from_list(self.kind, RAMPS[self.kind])
        return {"cmap": ramp, "norm": Normalize(-self.limit * (self.kind == "diverging"), self.limit)}


@dataclass(frozen=True, eq=False)
class View:
    """West, south, east and north in the plane, with the sites and the outline of the study area."""

    plane: Plane
    bounds: np.ndarray
    xy: np.ndarray
    boundary: shapely.Geometry | None

    @classmethod
    def of(cls, fit: Fit, *, whole_mesh: bool = False) -> View | None:
        """Round the boundary, or else the sites. None if the surveys have no coordinates."""
        plane, mesh = fit.model.plane, fit.model.mesh
        if plane is None or fit.site_geometry is None:
            return None
        xy, boundary = site_positions(fit.site_geometry, plane), mesh.boundary if mesh else None
        shown = np.vstack([xy, shapely.get_coordinates(boundary), *([mesh.nodes] if mesh and whole_mesh else [])])
        low, high = np.nanmin(shown, axis=0), np.nanmax(shown, axis=0)
        width, height = high - low + 0.08 * ((high - low).max() or 1000.0)
        half = np.array([max(width, height / _TALLEST), max(height, width * _FLATTEST)]) / 2
        return cls(plane, np.concatenate([(low + high) / 2 - half, (low + high) / 2 + half]), xy, boundary)

    @property
    def size(self) -> np.ndarray:
        return self.bounds[2:] - self.bounds[:2]

    def grid(self, columns: int) -> Grid:
        """Pixels that fill the view exactly."""
        (width, height), (west, _, _, north) = self.size, self.bounds
        rows = max(1, round(columns * height / width))
        return Grid((width / columns, 0.0, west, 0.0, -height / rows, north), columns, rows, self.plane.crs)

    def panel(
        self, title: str, width: float, draw: Callable[[Axes], ScalarMappable | None], *, key: bool = False
    ) -> Panel:
        """A framed map with its scale. Below it go the ramp that `draw` returns and, with `key`, its labelled marks."""
        across = width - 2 * _MARGIN
        down = across * self.size[1] / self.size[0]

        def on_paper(paper: Paper) -> None:
            axes = paper.axes(_MARGIN, 0.04, across, down)
            axes.set(xlim=self.bounds[::2], ylim=self.bounds[1::2], xticks=[], yticks=[], facecolor=_BLANK)
            axes.set_autoscale_on(False)
            self._outline(axes)
            if (shown := draw(axes)) is not None:
                bar = paper.axes(_MARGIN + 0.14, down + 0.14, 0.52 * across, 0.09)
                ticks = _ticks(*shown.get_clim(), roomy=width >= HALF)
                paper.figure.colorbar(
                    shown, bar, orientation="horizontal", ticks=ticks, format=lambda at, _: number(at)
                )
                bar.set_xlabel(shown.get_label(), labelpad=2, **plain())  # type: ignore[attr-defined]
            self._scale_bar(axes, down)
            if key:
                below = down + (0.1 if shown is None else _LEGEND)
                corner: dict[str, Any] = {
                    "bbox_to_anchor": paper.place(0, below),
                    "loc": "upper left",
                    "borderaxespad": 0.2,
                }
                style: dict[str, Any] = {
                    "ncols": 3,
                    "frameon": False,
                    "fontsize": 9,
                    "handletextpad": 0.1,
                    "columnspacing": 1,
                }
                legend = axes.legend(bbox_transform=paper.figure.dpi_scale_trans, **corner, **style)
                for mark in legend.legend_handles:
                    mark.set(sizes=[22], linewidth=0.6)  # type: ignore[union-attr]

        return Panel(title, width, down + _LEGEND + 0.04 + _KEY * key, on_paper)

    def pixels(self, width: float) -> int:
        """The columns of pixels in a panel's map."""
        return round((width - 2 * _MARGIN) * DPI)

    def image(self, axes: Axes, values: np.ndarray, ramp: Ramp) -> ScalarMappable:
        west, south, east, north = self.bounds
        options: dict[str, Any] = {
            "interpolation": "nearest",
            "interpolation_stage": "data",
            "aspect": "auto",
            "origin": "upper",
            "label": ramp.label,
        }
        return axes.imshow(values, extent=(west, east, south, north), **options, **ramp.colours())

    def enclose(self, axes: Axes, flagged: np.ndarray) -> None:
        """Draw a line round the flagged pixels."""
        if flagged.any():
            west, south, east, north = self.bounds
            extent = west, east, south, north
            axes.contour(np.pad(flagged, 1) * 1.0, [0.5], extent=extent, origin="upper", colors=INK, linewidths=0.6)

    def land(self, axes: Axes) -> None:
        """Fill the study area, for a map that has no raster to do so."""
        from matplotlib.patches import PathPatch
        from matplotlib.path import Path

        if not self._rings:
            axes.set_facecolor("white")
        else:
            path = Path.make_compound_path(*(Path(ring, closed=True) for ring in self._rings))
            axes.add_artist(PathPatch(path, facecolor="white", linewidth=0, zorder=0))

    def dot_area(self, count: int) -> float:
        """In square points: small enough that this many sites leave the map visible."""
        return float(np.clip(150 / math.sqrt(count or 1), 0.4, 20))

    def sites(self, axes: Axes, sites: np.ndarray, detected: np.ndarray, *, scale: float = 1.0) -> None:
        area = scale * self.dot_area(len(sites))
        for chosen, name, face, edge in (
            (~detected, "Not detected", "white", INK),
            (detected, "Detected", INK, "white"),
        ):
            marks: dict[str, Any] = {
                "s": area,
                "linewidths": math.sqrt(area) / 8,
                "facecolors": face,
                "edgecolors": edge,
            }
            axes.scatter(*self.xy[sites[chosen]].T, label=name, zorder=4, **marks)

    @cached_property
    def ground(self) -> tuple[float, np.ndarray] | None:
        """At the centre of the view: metres in one unit along x, and the direction of north."""
        if (crs := self.plane.crs) is None or (geod := crs.get_geod()) is None:
            return None
        centre, step = (self.bounds[:2] + self.bounds[2:]) / 2, self.size[0] / 1000
        degrees = crs.geodetic_crs if crs.geodetic_crs.axis_info[0].unit_name == "degree" else "EPSG:4326"  # type: ignore[union-attr]
        here, beside = self.plane.unproject([centre, centre + np.array([step, 0])], degrees)
        bearing, _, metres = geod.inv(*here, *beside)
        if not metres > 0:
            return None
        return metres / step, np.array([math.cos(math.radians(bearing)), math.sin(math.radians(bearing))])

    @cached_property
    def _rings(self) -> list[np.ndarray]:
        if self.boundary is None:
            return []
        simple = shapely.simplify(self.boundary, self.size[0] / 3000, preserve_topology=False)
        simple = shapely.orient_polygons(simple)
        return [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(simple))]

    def _outline(self, axes: Axes) -> None:
        from matplotlib.collections import LineCollection

        axes.add_collection(LineCollection(self._rings, colors=GREY, linewidths=0.4, zorder=3), autolim=False)

    def _scale_bar(self, axes: Axes, inches_down: float) -> None:
        """The bar is drawn in the map's own coordinates, so it stays true however the figure is resized."""
        metres = self.ground[0] if self.ground else 1.0
        longest = 0.27 * self.size[0] * metres
        power = 10.0 ** math.floor(math.log10(longest))
        length = power * max(step for step in (1, 2, 5) if step * power <= longest * (1 + 1e-9))
        words = f"{number(length / 1000)} km" if length >= 1000 else f"{number(length)} m"
        inch, (_, south, east, north) = self.size[1] / inches_down, self.bounds
        right, level = east - 0.1 * inch, south - 0.19 * inch
        left = right - length / metres
        heights = level + 0.06 * inch * np.array([1, 0, 0, 1])
        axes.plot([left, left, right, right], heights, color=INK, linewidth=0.9, clip_on=False, gid="scale bar")
        words = words if self.ground else f"{number(length)} units"
        axes.text((left + right) / 2, level - 0.06 * inch, words, **plain(ha="center", va="top"), gid="scale")
        if self.ground and axes.bbox.width > THIRD * DPI:
            centre, arm = np.array([self.bounds[0] + 0.24 * inch, north - 0.27 * inch]), self.ground[1] * inch
            arrow = {"arrowstyle": "-|>", "color": INK, "linewidth": 0.7, "mutation_scale": 8, "shrinkA": 0}
            text = plain(ha="center", va="center", size=8)
            axes.plot(*(centre + 0.02 * arm), "o", color="white", markersize=27, markeredgewidth=0, alpha=0.8, zorder=5)
            axes.annotate(
                "N", tuple(centre + 0.19 * arm), tuple(centre - 0.08 * arm), arrowprops=arrow, zorder=6, **text
            )


def _ticks(low: float, high: float, *, roomy: bool) -> np.ndarray:
    """Both ends of a ramp, and round numbers between them."""
    leading = round(high / 10 ** math.floor(math.log10(high) + 1e-9), 1)
    steps = {1: 5, 1.2: 4, 1.5: 3, 2.5: 5, 3: 3, 5: 5, 6: 3}.get(leading, 4)
    return np.linspace(low, high, steps + 1 if roomy and low == 0 and high >= 0.1 else 3)
