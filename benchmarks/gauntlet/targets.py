"""Results pooled into groups, and the targets that each group must meet. The study is the unit throughout."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.gauntlet.ranks import uniformity
from benchmarks.gauntlet.scoring import QUANTITIES, Result

# At a fixed truth even the exact posterior may cover more than 95%, or miss a coefficient that its prior doubts.
TARGETS = {("prior", quantity): (0.92, 0.98) for quantity in QUANTITIES} | {("fixed", "psi"): (0.92, 1.0)}
FEWEST_STUDIES = 10  # the standard error of fewer is itself too uncertain to judge by
FALSE_ALARM = 0.01  # the chance that an exact posterior fails any of the rank tests


class Coverage(NamedTuple):
    mean: float
    error: float
    missed: bool


class RankTest(NamedTuple):
    """`ranks` has a list for each study."""

    kind: str
    ranks: list[list[int]]
    p_value: float
    missed: bool


def groups(results: Sequence[Result], truth: str) -> dict[tuple[str, str], list[Result]]:
    """The studies with this kind of truth, by heading and trait. A study is in a group for each of its traits."""
    headings: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        if result.truth == truth:
            for heading, traits in {"All": ["all"], **result.traits, "Method": [result.ran]}.items():
                for trait in traits:
                    headings[heading][trait].append(result)
    return {(heading, trait): members[trait] for heading, members in headings.items() for trait in sorted(members)}


def coverage(results: Sequence[Result], truth: str, quantity: str) -> Coverage | None:
    """Pooled coverage, which misses if it is over two standard errors outside its target. It needs two studies."""
    shares = np.array([result.coverage[quantity] for result in results if quantity in result.coverage])
    if len(shares) < 2:
        return None
    mean, error = float(shares.mean()), float(shares.std(ddof=1) / len(shares) ** 0.5)
    low, high = TARGETS.get((truth, quantity), (0.0, 1.0))
    # Twenty studies often hold every truth, and so show no spread. Their error is at least one study's worth.
    too_high = mean - 2 * max(error, 1 / len(shares)) > high
    too_low = mean + 2 * error < low
    return Coverage(mean, error, len(shares) >= FEWEST_STUDIES and (too_high or too_low))


def error_ratio(results: Sequence[Result], quantity: str) -> float | None:
    """The claimed error over the real one, as root mean squares. Under 1, the intervals are too narrow."""
    real = sum(result.real.get(quantity, 0.0) for result in results)
    claimed = sum(result.claimed.get(quantity, 0.0) for result in results)
    return (claimed / real) ** 0.5 if real else None


def rank_tests(results: Sequence[Result]) -> list[RankTest]:
    """A test for each kind of parameter. They share `FALSE_ALARM` equally."""
    kinds = sorted({kind for result in results for kind in result.ranks})
    tests = []
    for kind in kinds:
        ranks = [result.ranks[kind] for result in results if kind in result.ranks]
        p_value = uniformity(ranks)
        tests.append(RankTest(kind, ranks, p_value, p_value < FALSE_ALARM / len(kinds)))
    return tests


def failures(results: Sequence[Result]) -> list[str]:
    """Every reason why the run does not hold."""
    found = []
    if unsound := sum(bool(result.flaws) for result in results):
        found.append(f"Unsound fits: {unsound:,} of {len(results):,}.")
    for truth, quantity in TARGETS:
        for (heading, trait), members in groups(results, truth).items():
            pooled = coverage(members, truth, quantity)
            if pooled and pooled.missed:
                found.append(f"Coverage of {quantity} is {pooled.mean:.1%} ({truth} truths; {heading}: {trait}).")
    found += [f"The ranks of {test.kind} are not uniform." for test in rank_tests(results) if test.missed]
    return found
