"""Refine a default mesh until it is fine enough for the fields that the data show.

A quick Laplace fit gives the ranges. The mesh is fine enough when its edges can draw them, and when halving the edges
would move the fitted logits by under a quarter of their posterior SD.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from geoocc import limits, progress
from geoocc.inference.laplace.pilot import logit_designs
from geoocc.inference.laplace.search import STEADY_SHARE, Peak, find_peak
from geoocc.inference.mode import Singular, find_mode
from geoocc.inference.problem import Problem
from geoocc.model.design import Design
from geoocc.model.terms import Spatial

MOST_MOVEMENT = 0.25  # posterior SDs, as a root mean square over the surveys
_AIMED_MOVEMENT = 0.21  # a new edge aims under the limit, so that one more round will do
_ORDER = 1.3  # the movement falls as about this power of the edge, between the rates for rough and smooth fields
_EDGES_PER_RANGE = 3.5  # a little over what the `mesh` check asks of the final fit
_SLIGHT_FIELD = 0.2  # prior quantile of a sigma, under which the field is too faint for its range to matter
_LARGEST_STEP = 2.5  # a coarse mesh sees a short range poorly, so edges shrink by at most this before another look
_LEAST_STEP = 1.08
_DRAWS = 40


@dataclass(frozen=True)
class Refined:
    """A design on its final mesh, and for a default mesh its inner edge and what `fit.json` says of the choice."""

    design: Design
    edge: float = math.inf
    record: dict[str, float | bool | None] | None = None


def refine_mesh(design: Design) -> Refined:
    """A mesh that the user gave, or gave the edges of, is left as it is."""
    if design.layout is None:
        return Refined(design)
    first = edge = design.layout.first_edge
    while True:
        progress.report("Choosing the mesh", 1 - edge / first / 2)
        finest, movement = _finest_edge(design, edge), None
        if edge < _LEAST_STEP * finest:
            break
        try:
            with progress.listening(None):
                problem = design.problem()
                peak = find_peak(problem, STEADY_SHARE)
                wanted = _shortest_range(problem, peak) / _EDGES_PER_RANGE
                if edge < _LEAST_STEP * wanted:
                    movement = _movement(design, problem, peak, design.with_edge(edge / 2))
                    if movement < MOST_MOVEMENT:
                        break
                    wanted = edge * (_AIMED_MOVEMENT / movement) ** (1 / _ORDER)
        except Singular:
            break  # the fit itself says what is wrong
        edge = max(wanted, edge / _LARGEST_STEP, finest)
        design = design.with_edge(edge)
    progress.report("Choosing the mesh", 1)
    record = {"first_edge": first, "edge": edge, "movement": movement, "at_budget": bool(edge < _LEAST_STEP * finest)}
    return Refined(replace(design, layout=None), edge, record)


def _finest_edge(design: Design, edge: float) -> float:
    """The edge at which the budget would be spent."""
    assert design.model.mesh is not None
    unknowns = sum(term.size for _, term in design.model.terms if isinstance(term, Spatial))
    spent = max(len(design.model.mesh.nodes) / limits.REFINED_NODES, unknowns / limits.REFINED_UNKNOWNS)
    return edge * math.sqrt(spent)


def _shortest_range(problem: Problem, peak: Peak) -> float:
    """Among the fields that are not too faint to matter. A field's sigma follows its range."""
    scores, values = peak.best.scores, problem.natural(peak.best.scores[None])[0]
    ranges = [index for index, one in enumerate(problem.hyperparameters) if one.kind == "range"]
    present = [index for index in ranges if math.erfc(-scores[index + 1] / math.sqrt(2)) / 2 > _SLIGHT_FIELD]
    return float(min(values[present], default=math.inf))


def _movement(design: Design, problem: Problem, peak: Peak, finer: Design) -> float:
    """How far the finer mesh moves the most probable logits, in posterior SDs, at the same hyperparameters."""
    mesh, halved = design.model.mesh, finer.problem()
    assert mesh is not None and finer.model.mesh is not None
    triangle, weights = mesh.locate(finer.model.mesh.nodes)
    start = np.split(peak.best.mode, problem.starts[1:-1])
    for index, (_, term) in enumerate(design.model.terms, 1):
        if isinstance(term, Spatial):
            by_season = start[index].reshape(-1, len(mesh.nodes))
            start[index] = (by_season[:, mesh.triangles[triangle]] * weights).sum(axis=2).ravel()
    mode = find_mode(halved, halved.prior(peak.best.scores), np.concatenate(start), tolerance=0.05)
    offsets = peak.gaussian.factor.backward(np.random.default_rng(0).standard_normal((problem.size, _DRAWS)))
    movements = []
    for before, after in zip(logit_designs(problem.histories), logit_designs(halved.histories), strict=True):
        moved, variance = (
            after @ (mode.point.latent + mode.step) - before @ peak.best.mode,
            ((before @ offsets) ** 2).mean(axis=1),
        )
        movements.append(math.sqrt(np.mean(moved[variance > 0] ** 2 / variance[variance > 0])))
    return max(movements)
