"""Latent terms as they are saved with a model: how each turns its effects into a predictor."""

import msgspec
import numpy as np

from geoocc.errors import GeooccError
from geoocc.gis.mesh import Mesh
from geoocc.model.expressions import States, evaluate
from geoocc.model.rows import Rows, Sums, as_labels, codes_among


class Statement(msgspec.Struct, frozen=True):
    """A hyperparameter's prior: P(range < value), P(sigma > value) or P(|rho| > value). `mix` is uniform."""

    parameter: str
    value: float = 0.5
    probability: float = 0.5


class Term(msgspec.Struct, kw_only=True, tag_field="kind"):
    """A block of `size` effects from row `start` of the draws, with hyperparameters from row `first_hyperparameter`."""

    name: str
    size: int
    priors: list[Statement]
    by: str | None = None
    start: int = 0
    first_hyperparameter: int = 0

    def unweighted(self, rows: Rows, states: States, mesh: Mesh | None) -> Sums:
        """The term without its `by` covariate. Indices count from its first effect, and pass `size` for new ones."""
        raise NotImplementedError

    def sums(self, rows: Rows, states: States, mesh: Mesh | None) -> Sums:
        index, weight = self.unweighted(rows, states, mesh)
        return Sums(index, weight if self.by is None else weight * numbers(self.by, rows, states)[:, None])


class Spatial(Term, kw_only=True, tag="spatial"):
    """A value at each node; with `time`, for one season after another."""

    time: str | None = None

    def unweighted(self, rows: Rows, states: States, mesh: Mesh | None) -> Sums:
        assert mesh is not None and rows.triangle is not None and rows.weights is not None
        index = mesh.triangles[rows.triangle]
        if self.time:
            index += len(mesh.nodes) * rows.season[:, None]
        return Sums(index, np.where(rows.triangle[:, None] < 0, np.nan, rows.weights))


class Smooth(Term, kw_only=True, tag="smooth"):
    """A value at each of the evenly spaced knots from `low` to `high`."""

    expression: str
    low: float
    high: float

    def unweighted(self, rows: Rows, states: States, mesh: Mesh | None) -> Sums:
        place = ((numbers(self.expression, rows, states) - self.low) / (self.high - self.low)).clip(0, 1) * (
            self.size - 1
        )
        left = np.minimum(np.nan_to_num(place).astype(int), self.size - 2)
        return Sums(np.column_stack([left, left + 1]), np.column_stack([left + 1 - place, place - left]))


class Grouped(Term, kw_only=True, tag="iid"):
    """An effect for each label of a column, and one more, at index `size`, that stands for any other group."""

    group: str
    labels: list[str]

    def unweighted(self, rows: Rows, states: States, mesh: Mesh | None) -> Sums:
        column = rows.column(self.group, True)
        if column is None:
            index = np.full(len(rows), self.size)
        else:
            codes = codes_among(as_labels(column), self.labels)
            index = np.where(codes < 0, self.size, codes)
        return Sums(index[:, None], np.ones((len(rows), 1)))


class Regional(Term, kw_only=True, tag="bym"):
    """An effect for each region of a layer."""

    group: str
    labels: list[str]

    def unweighted(self, rows: Rows, states: States, mesh: Mesh | None) -> Sums:
        if (column := rows.column(self.group, True)) is None:
            raise GeooccError(f"{self.name} needs each place's region in '{self.group}'.")
        codes = codes_among(as_labels(column), self.labels)[:, None]
        return Sums(codes.clip(0), np.where(codes < 0, np.nan, 1.0))


class Serial(Term, kw_only=True, tag="ar1"):
    """An effect for each season, or for each whole number of another column from `first` on."""

    group: str
    first: int | None = None

    def unweighted(self, rows: Rows, states: States, mesh: Mesh | None) -> Sums:
        if self.first is None:
            return Sums(rows.season[:, None], np.ones((len(rows), 1)))
        step = np.round(numbers(f"`{self.group}`", rows, states))[:, None] - self.first
        known = (step >= 0) & (step < 2 * self.size)
        return Sums(np.where(known, step, 0).astype(int), np.where(known, 1.0, np.nan))


AnyTerm = Spatial | Smooth | Grouped | Regional | Serial


def numbers(text: str, rows: Rows, states: States, training: np.ndarray | None = None) -> np.ndarray:
    """An expression that must be one number for each row."""
    found = evaluate(text, rows, states, training)
    if not isinstance(found, np.ndarray):
        raise GeooccError(f"{text} must be a single column of numbers here, but it holds classes or several columns.")
    return np.where(np.isfinite(found), found, np.nan)
