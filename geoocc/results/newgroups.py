"""The effects of `iid()` groups that the surveys never met.

A *named* new group has a label: a forecast season, or an unsurveyed district of a layer. All its places share one
effect, which is independent of every other group's.

An *unnamed* group is that of a place with no label, such as the site that a map cell would be. One such place has the
full variance of a new group. An area holds many of them, so its mean is an integral over their effects in each draw.
"""

import hashlib

import numpy as np
import pandas as pd
from scipy.special import ndtri

from geoocc.model.model import Part
from geoocc.model.rows import Rows, as_labels
from geoocc.model.terms import Grouped
from geoocc.results.forecasts import normal_scores
from geoocc.results.sources import Sources

# The fewest quadrature nodes in one area. With this many, tests/results/test_new_groups.py finds an area's mean and
# interval within 0.003 of dense quadrature, for SDs from 0 to 30.
NODES = 2048


def group_labels(sources: Sources, part: Part, term: Grouped, rows: Rows, season: int) -> pd.Categorical:
    """Each row's label, which is missing where its group is unnamed."""
    column = rows.column(term.group, True)
    if column is not None:
        return as_labels(column)
    if sources.origin(part, term.group) in ("calendar", "season"):
        # The column has one value in each season, so places share the group even where that value is unknown.
        return pd.Categorical.from_codes(np.zeros(len(rows), np.int8), pd.Index([f"unlabelled season {season}"]))
    return pd.Categorical.from_codes(np.full(len(rows), -1, np.int8), pd.Index([], dtype=str))


def named_scores(seed: int, term: Grouped, label: str, draws: int) -> np.ndarray:
    """A named group's standard normal value in each draw, which is the same wherever the group is met."""
    digest = hashlib.sha256(label.strip().casefold().encode(errors="replace")).digest()
    random = np.random.default_rng([seed, term.start, 1, int.from_bytes(digest[:16])])
    return normal_scores(random, 1, draws)[0]


def quadrature(zone: np.ndarray, area: np.ndarray, levels: np.ndarray, terms: int) -> tuple[np.ndarray, ...]:
    """Nodes that integrate over the places of each zone and over their unnamed groups at once.

    The nodes are a Sobol sequence, dealt out to the places in order of their value. A zone of many places needs one
    node for each, so the work does not grow with the number of terms or the size of their SDs, as it would with a
    Gaussian rule at every place. A place that is a large share of its zone gets many nodes.

    Parameters
    ----------
    zone, area
        Each place's zone and weight.
    levels
        Outputs by places: the output's rough value, or NaN where it has none.
    terms
        The number of `iid()` terms.

    Returns
    -------
    place, weight, scores
        For each node: its place, its part of that place's area, and a standard normal value for each term.
    """
    from scipy.stats import qmc

    largest_share = np.zeros(len(zone))
    for level in levels:
        mapped = np.where(np.isnan(level), 0.0, area)
        whole = np.bincount(zone, mapped)[zone]
        share = np.divide(mapped, whole, out=np.zeros(len(zone)), where=whole > 0)
        largest_share = np.maximum(largest_share, share)
    # A run of 2^k Sobol points is evenly spread if it starts at a multiple of 2^k, so the longest runs come first.
    copies = 2 ** np.ceil(np.log2(np.maximum(NODES * largest_share, 1))).astype(np.int64)
    order = np.lexsort((levels[0], -copies, zone))
    order = order[largest_share[order] > 0]
    place = np.repeat(order, copies[order])
    position = np.arange(len(place)) - np.searchsorted(zone[place], zone[place])
    exponent = int(position.max(initial=0)).bit_length()
    uniform = qmc.Sobol(terms, seed=0).random_base2(exponent)
    scores = ndtri(uniform.clip(1e-9, 1 - 1e-9))
    return place, area[place] / copies[place], scores[position]
