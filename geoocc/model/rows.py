"""The places and seasons at which a predictor is wanted, and the predictor as a short weighted sum for each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

Values: TypeAlias = np.ndarray | pd.Categorical


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Site-seasons, visits or map cells.

    Attributes
    ----------
    season
        Each row's index in the calendar. Forecasts lie past its end.
    column
        Gives a named column as floats or a Categorical; as labels, if its second argument is true. It returns None
        for a column that these rows lack.
    triangle, weights
        Where each row lies on the mesh, as `Mesh.locate` says.
    """

    season: np.ndarray
    column: Callable[[str, bool], Values | None]
    triangle: np.ndarray | None = None
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.season)


class Sums(NamedTuple):
    """Row i is the sum over k of `weight[i, k] * effects[index[i, k]]`. A NaN weight means that it has no value."""

    index: np.ndarray  # type: ignore[assignment]
    weight: np.ndarray

    @classmethod
    def join(cls, pieces: "list[Sums]") -> "Sums":
        return cls(np.hstack([piece.index for piece in pieces]), np.hstack([piece.weight for piece in pieces]))

    def matrix(self, columns: int) -> sp.csr_array:
        rows, width = self.index.shape
        entries = self.weight.flatten(), self.index.flatten(), width * np.arange(rows + 1)
        matrix = sp.csr_array(entries, shape=(rows, columns))
        matrix.eliminate_zeros()
        return matrix


def as_labels(values: Values) -> pd.Categorical:
    """Numbers become labels such as "2019" and "0.5", in numeric order."""
    if isinstance(values, pd.Categorical):
        return values
    codes, numbers = pd.factorize(np.asarray(values, float), sort=True)
    return pd.Categorical.from_codes(
        codes, pd.Index([np.format_float_positional(n, trim="-") for n in numbers], dtype=str)
    )


def codes_among(values: pd.Categorical, levels: list[str]) -> np.ndarray:
    """Each value's index in `levels`: -1 if it is missing, and -2 if it is none of them. Letter case is forgiven."""
    exact = {level: index for index, level in enumerate(levels)}
    known = {level.strip().casefold(): index for level, index in exact.items()}
    found = [exact.get(str(one), known.get(str(one).strip().casefold(), -2)) for one in values.categories]
    return np.array([*found, -1])[values.codes]
