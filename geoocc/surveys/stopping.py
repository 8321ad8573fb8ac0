"""Whether the visits to a site depended on what they found, as when they stop at the first detection.

The likelihood is the same either way, but the checks must not expect visits that were never going to be made.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from geoocc.surveys.surveys import Surveys

_LEVEL = 0.001  # of each test. A fixed design is by far the commonest, so another needs strong evidence.
# In a large survey any link between effort and habitat is significant, so detections must also change this share of
# the decisions to go on. Fewer removal sites than this move the ordinary checks by less than they tolerate.
_SOME_STOPPED = 0.05
_MOST_CONTINUED = 0.5  # good habitat often gets somewhat more visits, which is no conditional design
_MOST_TRIES = 5_000_000  # that are laid out one by one; no survey that stops at a detection comes near it
_NEGLIGIBLE = 1e-18


@dataclass(frozen=True)
class Schedule:
    """The steps of the search at each site-season, in the order in which they were made.

    Attributes
    ----------
    kind
        "fixed" if the visits did not depend on what was found. "removal" if they always stopped at a detection, and
        "mixed" if they did so at some sites. "conditional" if a detection led to more visits.
    visit, trials, detections
        For each step, its row among the surveys' visits and its count. A step is a visit, or one of its tries.
    position
        Each step's place in its site-season, from 0. The steps of a site-season are consecutive.
    """

    kind: str
    visit: np.ndarray
    trials: np.ndarray
    detections: np.ndarray
    position: np.ndarray

    def before(self, values: np.ndarray) -> np.ndarray:
        """For each step, the sum of the values of the earlier steps in its site-season."""
        running = np.cumsum(values, axis=0) - values
        return running - running[np.arange(len(self.position)) - self.position]

    @cached_property
    def searching(self) -> np.ndarray:
        """The steps that were made before the species had been found, including the one that found it."""
        return self.before(self.detections) == 0

    @cached_property
    def last(self) -> np.ndarray:
        """The last step of each site-season."""
        return np.append(self.position[1:] == 0, True)


def recognise_schedule(surveys: Surveys) -> Schedule:
    """Compare how often visits ended after a first detection with how often they ended after a miss.

    Like is compared with like: the same visit of the same season. So the planned number of visits may differ between
    sites and seasons, and need not be known. A rare species gives no sign, since its visits go on after a detection.
    """
    unit = surveys.site * len(surveys.seasons) + surveys.season
    visit = np.argsort(unit, kind="stable")
    steps = visit, surveys.trials[visit], surveys.detections[visit], _positions(unit[visit])
    recorded = Schedule("fixed", *steps)
    searching, found = recorded.searching, recorded.detections > 0
    stratum = surveys.season[visit] * (recorded.position.max() + 1) + recorded.position
    comparison = stratum[searching], found[searching], recorded.last[searching]
    stopped_sooner = _more_often(*comparison, least=_SOME_STOPPED)
    if stopped_sooner and searching.all():
        return Schedule("removal", *steps)
    if (unordered := _removal_in_any_order(surveys, unit)) is not None:
        return unordered
    if stopped_sooner:
        return Schedule("mixed", *steps)
    if _more_often(stratum[searching], found[searching], ~recorded.last[searching], least=_MOST_CONTINUED):
        return Schedule("conditional", *steps)
    return recorded


def _removal_in_any_order(surveys: Surveys, unit: np.ndarray) -> Schedule | None:
    """A removal design whose rows are out of order, or that has one row for all the tries up to the detection.

    No site-season then has two detections, and those with one have fewer tries than the rest. In a fixed design they
    would have as many or more.
    """
    totals = np.bincount(unit, surveys.detections)
    if totals.max() > 1 or surveys.trials.sum() > _MOST_TRIES:
        return None
    order = np.lexsort((surveys.detections, unit))
    visit = np.repeat(order, surveys.trials[order])
    position, seen = _positions(unit[visit]), totals[unit[visit]] > 0
    last = np.append(position[1:] == 0, True)
    if not _more_often(surveys.season[visit] * (position.max() + 1) + position, seen, last, least=_SOME_STOPPED):
        return None
    return Schedule("removal", visit, np.ones(len(visit), int), (seen & last).astype(int), position)


def _positions(unit: np.ndarray) -> np.ndarray:
    return np.arange(len(unit)) - np.searchsorted(unit, unit)


def _more_often(stratum: np.ndarray, marked: np.ndarray, event: np.ndarray, *, least: float) -> bool:
    """Whether the event befalls marked rows more than others of their stratum, by an exact Mantel-Haenszel test.

    It must also befall at least the share `least` of the marked rows that chance would have spared.
    """
    stratum = np.unique(stratum, return_inverse=True)[1]
    rows, marks, events, both = (
        np.bincount(stratum, flags).astype(int) for flags in (np.ones(len(stratum)), marked, event, marked & event)
    )
    expected = marks * events / rows
    if (both - expected).sum() <= least * (marks - expected).sum():
        return False
    fewest, chances = 0, np.ones(1)
    telling = (marks > 0) & (marks < rows) & (events > 0) & (events < rows)
    for size, drawn, wanted in zip(rows[telling], marks[telling], events[telling], strict=True):
        counts = np.arange(max(0, drawn + wanted - size), min(drawn, wanted) + 1)
        ways = _log_choose(wanted, counts) + _log_choose(size - wanted, drawn - counts)
        chances = np.convolve(chances, np.exp(ways - _log_choose(size, drawn)))
        kept = np.flatnonzero(chances > _NEGLIGIBLE)
        fewest, chances = fewest + counts[0] + kept[0], chances[kept[0] : kept[-1] + 1]
    return bool(chances[max(both[telling].sum() - fewest, 0) :].sum() < _LEVEL)


def _log_choose(total: int, chosen: np.ndarray | int) -> np.ndarray:
    return gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)
