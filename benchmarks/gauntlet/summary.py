"""A run's results as Markdown."""

from collections.abc import Iterable, Sequence

import numpy as np

from benchmarks.gauntlet import targets
from benchmarks.gauntlet.ranks import DRAWS
from benchmarks.gauntlet.scoring import QUANTITIES, Result

_TRUTHS = {
    "prior": ("Truths drawn from the prior", "The target is 92% to 98%. An effect's size is the width of its prior."),
    "fixed": ("Fixed truths, with default priors", "The target is 92% or more, for psi alone."),
}


def summarise(results: Sequence[Result]) -> str:
    failures = targets.failures(results)
    verdict = "\n".join(f"- {one}" for one in failures) or "Every fit is sound, and every target is met."
    legend = (
        "Coverage is of 95% intervals, in per cent, with its standard error over studies. A figure in bold misses its "
        "target. An error ratio is the claimed error over the real one."
    )
    sections = [f"Studies: {len(results):,}.", verdict, legend]
    for truth in _TRUTHS:
        sections += _coverage(results, truth)
    return "\n\n".join([*sections, *_ranks(results), *_times(results), *_unsound(results)])


def describe(result: Result) -> str:
    """One study on one line."""
    covered = ", ".join(f"{quantity} {share:.0%}" for quantity, share in result.coverage.items())
    shape = "; ".join(", ".join(result.traits[heading]) for heading in ("State model", "Data", "Term"))
    line = f"seed {result.seed} ({result.truth}; {shape}): {result.ran}, {result.seconds:.1f} s; {covered}"
    return f"{line}; UNSOUND: {', '.join(result.flaws)}" if result.flaws else line


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = [[" ".join(str(cell).split()).replace("|", r"\|") for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _marked(text: str, missed: bool) -> str:
    return f"**{text}**" if missed else text


def _coverage(results: Sequence[Result], truth: str) -> list[str]:
    rows, previous = [], None
    for (heading, trait), members in targets.groups(results, truth).items():
        row = [heading if heading != previous else "", trait, f"{len(members):,}"]
        for quantity in QUANTITIES:
            found = targets.coverage(members, truth, quantity)
            row.append(_marked(f"{100 * found.mean:.1f} ± {100 * found.error:.1f}", found.missed) if found else "")
        for quantity in ("psi", "coefficients"):
            ratio = targets.error_ratio(members, quantity)
            row.append("" if ratio is None else f"{ratio:.2f}")
        rows.append(row)
        previous = heading
    title, note = _TRUTHS[truth]
    header = ["By", "Group", "Studies", *map(str.capitalize, QUANTITIES), "Error ratio, psi", "Ratio, coefficients"]
    return [f"### {title}", note, _table(header, rows)] if rows else []


def _ranks(results: Sequence[Result]) -> list[str]:
    rows = []
    for test in targets.rank_tests(results):
        counts, _ = np.histogram(np.concatenate(test.ranks), bins=10, range=(0, DRAWS + 1))
        tenths = " ".join(f"{share:.0f}" for share in 100 * counts / counts.sum())
        rows.append([test.kind, len(test.ranks), tenths, _marked(f"{test.p_value:.2g}", test.missed)])
    note = f"The rank of each truth from the prior among {DRAWS} posterior draws should be uniform."
    header = ["Parameter", "Studies", "Per cent of ranks in each tenth", "p-value"]
    return ["### Ranks", note, _table(header, rows)] if rows else []


def _times(results: Sequence[Result]) -> list[str]:
    methods = sorted({result.ran for result in results})
    pools = {"all": results} | {method: [one for one in results if one.ran == method] for method in methods}
    rows = []
    for method, members in pools.items():
        seconds = [result.seconds for result in members]
        figures = [np.mean(seconds), *np.quantile(seconds, [0.5, 0.95, 1])]
        slowest = members[int(np.argmax(seconds))].seed
        rows.append([method, f"{len(members):,}", *(f"{figure:.2f}" for figure in figures), slowest])
    header = ["Method", "Fits", "Mean", "Median", "95th percentile", "Longest", "Its seed"]
    return ["### Times", "Seconds of one core for each fit.", _table(header, rows)]


def _unsound(results: Sequence[Result]) -> list[str]:
    rows = []
    for result in results:
        if result.flaws:
            formulas = "; ".join(f"{part} `{formula}`" for part, formula in result.formulas.items())
            rows.append([result.seed, result.truth, result.ran, ", ".join(result.flaws), formulas])
    return ["### Unsound fits", _table(["Seed", "Truth", "Method", "Flaws", "Formulas"], rows)] if rows else []
