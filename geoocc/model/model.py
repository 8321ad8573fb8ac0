"""A model without its data: everything that is needed to turn draws into predictions."""

from dataclasses import dataclass

import msgspec
import numpy as np

from geoocc.gis.covariates import Covariates
from geoocc.gis.crs import Plane
from geoocc.gis.mesh import Mesh
from geoocc.gis.regions import Regions
from geoocc.model.expressions import States
from geoocc.model.fixed import CoefficientPrior, Fixed
from geoocc.model.rows import Rows, Sums
from geoocc.model.terms import AnyTerm


class Variable(msgspec.Struct, frozen=True):
    """A column as the surveys knew it.

    Attributes
    ----------
    source
        Where a map finds it: "covariate", "region", "season" (one value per season, in `by_season`), "x" or "y" (a
        coordinate in the surveys' CRS), or "table" if only the survey tables have it.
    low, typical, high
        The least, mean and greatest of its numbers, if it holds numbers. The mean discounts a heavy tail.
    levels
        Its classes, the commonest first, if it holds classes.
    """

    source: str
    low: float | None = None
    typical: float | None = None
    high: float | None = None
    levels: list[str] = []
    by_season: list[float | str | None] = []


class Part(msgspec.Struct):
    """One linear predictor. Its coefficients are rows of the draws from `start`; the auto-logistic one is the last."""

    name: str
    formula: str
    fixed: Fixed
    terms: list[AnyTerm]
    states: States
    variables: dict[str, Variable]
    autologistic: str | None = None
    priors: dict[str, CoefficientPrior] = {}
    start: int = 0

    @property
    def coefficient_names(self) -> list[str]:
        return [column.name for column in self.fixed.columns] + ([self.autologistic] if self.autologistic else [])

    @property
    def transform(self) -> np.ndarray:
        """The matrix that takes this part's rows of the draws to coefficients as written."""
        transform, count = np.eye(len(self.coefficient_names)), len(self.fixed.columns)
        transform[:count, :count] = np.reshape(self.fixed.transform, (count, count))
        return transform

    def fixed_sums(self, matrix: np.ndarray) -> Sums:
        """The fixed part of the predictor, from rows of the columns as written."""
        weight = self.fixed.orthonormal(matrix)
        return Sums(np.broadcast_to(self.start + np.arange(weight.shape[1]), weight.shape), weight)

    def term_sums(self, rows: Rows, mesh: Mesh | None, starts: list[int] | None = None) -> list[Sums]:
        """Each latent term's part of the predictor, given where its effects start if that has changed."""
        pieces = [term.sums(rows, self.states, mesh) for term in self.terms]
        starts = starts or [term.start for term in self.terms]
        return [Sums(index + start, weight) for (index, weight), start in zip(pieces, starts, strict=True)]


@dataclass(frozen=True, kw_only=True)
class Model:
    """The parts (occupancy, detection, and colonisation and extinction if dynamic), the calendar and the layers."""

    parts: dict[str, Part]
    seasons: tuple[str, ...]
    season_numbers: tuple[float, ...] | None
    ordered: bool
    season_column: str | None
    plane: Plane | None
    mesh: Mesh | None
    regions: dict[str, Regions]
    covariates: Covariates | None
    axes: tuple[str, str] | None = None

    @property
    def kind(self) -> str:
        """ "static", "autologistic" or "dynamic"."""
        if "colonisation" in self.parts:
            return "dynamic"
        return "autologistic" if self.parts["occupancy"].autologistic else "static"

    @property
    def terms(self) -> list[tuple[Part, AnyTerm]]:
        return [(part, term) for part in self.parts.values() for term in part.terms]

    @property
    def coefficients(self) -> int:
        return sum(len(part.coefficient_names) for part in self.parts.values())

    @property
    def effects(self) -> int:
        """The number of rows of the draws."""
        return self.coefficients + sum(term.size for _, term in self.terms)

    @property
    def parameters(self) -> list[tuple[str, str, str]]:
        """The part, term and parameter of each coefficient, and then of each hyperparameter."""
        names = [(part.name, name, "coefficient") for part in self.parts.values() for name in part.coefficient_names]
        return names + [(part.name, term.name, one.parameter) for part, term in self.terms for one in term.priors]
