"""A model's mesh: read or built, with its barrier, and checked against the sites."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from geoocc.errors import GeooccError, GeooccWarning, listing, refuse
from geoocc.gis.barriers import Barrier, BarrierShape
from geoocc.gis.ground import lone_sites, range_scale
from geoocc.gis.layers import dissolve, read_polygons
from geoocc.gis.mesh import Mesh, read_mesh
from geoocc.gis.meshing import Layout
from geoocc.gis.triangles import outline_of
from geoocc.model.layers import options_of, refuse_swapped
from geoocc.surveys import Surveys

_KEYS = ("path", "boundary", "max_edge", "buffer", "barrier", "barrier_range")
_BEACH = 1 / 40  # of the default prior's range, or about 500 m in a study area of 60 km


class Meshed(NamedTuple):
    """A mesh, and the layout that makes finer ones if the user left its fineness to geoocc."""

    mesh: Mesh | None
    layout: Layout | None = None


def make_mesh(surveys: Surveys, given: Any, *, needed: bool) -> Meshed:
    """Read the mesh, or build it. Without a field it only says how far the maps go, and need not hold every site."""
    if surveys.plane is None or surveys.xy is None:
        return Meshed(None)
    if isinstance(given, Meshed):
        return given
    options, layout = options_of(given, _KEYS, "The mesh"), None
    if "path" in options:
        mesh, barrier = _given_mesh(surveys, options)
    elif needed or options:
        max_edge = options.pop("max_edge", None)
        layout = Layout.of(options.pop("boundary", None), surveys, plane=surveys.plane, **options)
        mesh, barrier = layout.default_mesh() if max_edge is None else layout.mesh_with(max_edge), layout.barrier
        layout = layout if needed and max_edge is None else None
    else:
        return Meshed(None)
    _check_sites(surveys, mesh, barrier, needed=needed)
    return Meshed(mesh, layout)


def _given_mesh(surveys: Surveys, options: dict[str, Any]) -> tuple[Mesh, BarrierShape | None]:
    """Its triangles are never changed. They are in a barrier if their centres are."""
    assert surveys.plane is not None
    if clash := options.keys() & {"max_edge", "buffer"}:
        raise GeooccError(f"The mesh has both a `path` and `{clash.pop()}`. Read a mesh or build one, not both.")
    mesh = read_mesh(options["path"]).to_plane(surveys.plane)
    if "boundary" in options:
        outline = surveys.plane.adopt(read_polygons(options["boundary"], what="the boundary"), "the boundary")
        mesh = replace(mesh, boundary=dissolve(outline.geometry.to_numpy()))
    shape = BarrierShape.read(options.get("barrier"), options.get("barrier_range"), mesh.boundary, surveys.plane)
    if options.get("barrier") is False:
        return replace(mesh, barrier=None), None
    if shape is None and mesh.barrier and mesh.boundary:  # it came with its own, whose land is at least the mask
        land = mesh.boundary.union(outline_of(mesh.nodes, mesh.triangles[~mesh.barrier.inside]))
        return mesh, BarrierShape(land, inverted=True, share=mesh.barrier.share)
    if shape is None:
        return mesh, None
    barrier = Barrier(shape.holds(mesh.nodes[mesh.triangles].mean(axis=1)), shape.share)
    return replace(mesh, boundary=shape.open_part(mesh.boundary or mesh.outline), barrier=barrier), shape


def _check_sites(surveys: Surveys, mesh: Mesh, barrier: BarrierShape | None, *, needed: bool) -> None:
    assert surveys.xy is not None and surveys.plane is not None
    xy, ids, what = surveys.xy, surveys.site_ids, "the mesh" if mesh.boundary is None else "the boundary"
    refuse_swapped(surveys, mesh.crs, mesh.covers, what)
    off = mesh.locate(xy)[0] < 0
    if not needed:
        if off.all():
            _warn(f"No site is inside {what}, so the maps show ground that was never surveyed. Check the CRS of both.")
        return
    if off.any():
        refuse(
            f"These sites are off the mesh: {listing(ids[off])}. Check their coordinates and the CRS, or use a mesh or "
            "boundary that covers them.",
            ids[off],
        )
    elif (lone := lone_sites(xy)).any():
        _warn(
            f"Site {listing(ids[lone])} is further from the other sites than they are across. It is kept, but check "
            "its coordinates."
        )
    if barrier is None:
        return
    if mesh.barrier and not mesh.barrier.inside.any():
        _warn("No triangle of the mesh lies in the barrier, so it has no effect. Check its CRS and position.")
    depth = np.where(off, 0, barrier.depth(xy))
    if depth.any() and (deep := depth > (beach := _BEACH * range_scale(xy))).any():
        refuse(
            f"These sites are more than {surveys.plane.format(beach)} inside the barrier: {listing(ids[deep])}. Check "
            "their coordinates. If the barrier leaves out their island or shore, add that; if the species lives in "
            "the water, the barrier should be the land.",
            ids[deep],
        )


def _warn(message: str) -> None:
    warnings.warn(message, GeooccWarning, stacklevel=3)
