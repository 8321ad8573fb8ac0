"""The variance that a field loses between the nodes of its mesh, and where predictions put it back.

With weights a on a triangle's corners, the interpolated field has less variance than the corners have on average, by
the sum over the three edges of aᵢ aⱼ Var(uᵢ - uⱼ). It is restored about the interpolated mean in two ways. Both use
only each draw's own values at the corners, so seasons and fields keep their correlations and no prior is needed.

- Statistics of one place are found three times, with the fields varying as they do at each corner (`AT_CORNERS`), and
  are averaged with the weights a. This adds no Monte Carlo error, which would speckle a map's interval.
- Joint draws at many places need one value for each draw. It gains √(aᵢ aⱼ) times the centred uᵢ - uⱼ for each edge,
  with a random sign that belongs to that edge and draw (`SCATTERED`). The surface stays continuous.
"""

from collections.abc import Callable, Sequence

import numpy as np

from geoocc.gis.mesh import Mesh
from geoocc.gis.triangles import signed_areas
from geoocc.results import kernels
from geoocc.results.quantities import Piece, Step

# A mesh has two triangles for each node. The mean of an area that large is resolved, and has lost nothing.
_RESOLVED_TRIANGLES = 2

AT_CORNERS = tuple(Step(kernels.CORNER, corner=corner) for corner in range(3))
SCATTERED = (Step(kernels.SCATTER),)


def with_twins(
    steps: list[Step], is_field: Callable[[Piece], bool], ways: Sequence[Step]
) -> tuple[list[Step], list[int], list[list[int]]]:
    """The steps, each followed by its twins if a field enters it. A twin applies one of `ways` to every field.

    Returns
    -------
    extended, plain, twins
        The new steps, and the number among them of each old step, and of its twin for each of the ways.
        A step with no field is its own twin.
    """
    extended: list[Step] = []
    plain: list[int] = []
    twins: list[list[int]] = [[] for _ in ways]
    for step in steps:
        interpolated = step._replace(inputs=tuple(plain[source] for source in step.inputs))
        plain.append(len(extended))
        extended.append(interpolated)
        for way, numbers in zip(ways, twins, strict=True):
            twin, latest = step._replace(inputs=tuple(numbers[source] for source in step.inputs)), plain[-1]
            if twin != interpolated:
                latest = len(extended)
                extended.append(twin)
            for piece in filter(is_field, step.pieces):
                extended.append(way._replace(inputs=(latest,), pieces=(piece,)))
                latest = len(extended) - 1
            numbers.append(latest)
    return extended, plain, twins


def blending(weights: np.ndarray) -> np.ndarray:
    """Corners by places: each corner's weight as a share of its own and the earlier ones', for a running average."""
    own = np.maximum(weights.T, 0).astype(np.float32, order="C")
    shares = np.ones_like(own)
    for corner, so_far in ((1, own[0] + own[1]), (2, own[0] + own[1] + own[2])):
        np.divide(own[corner], so_far, out=shares[corner], where=so_far > 0)
    return shares


def lost_share(mesh: Mesh, triangle: np.ndarray, zone: np.ndarray, area: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """For each zone, the share of its places' lost variance that does not average out within it.

    Parameters
    ----------
    triangle, zone, area
        Each place's triangle, or -1 off the mesh, its zone, and its weight there.
    extent
        Each zone's area in the mesh's units. Zero is a point, which has lost all that its place has.
    """
    weight = np.where(triangle >= 0, area, 0.0)
    sizes = np.abs(signed_areas(mesh.nodes[mesh.triangles[triangle]]))
    whole = np.bincount(zone, weight, len(extent))
    with np.errstate(invalid="ignore"):
        triangles_covered = extent * np.bincount(zone, weight / sizes, len(extent)) / whole
    return np.fmax(1 - triangles_covered / _RESOLVED_TRIANGLES, 0)
