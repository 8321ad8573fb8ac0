"""The one route from draws to predictions, which points, maps, zones and curves all take."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from geoocc.errors import GeooccWarning, listing
from geoocc.model.expressions import variables
from geoocc.model.model import Part
from geoocc.model.rows import Rows, Sums, as_labels
from geoocc.model.terms import Grouped, Spatial
from geoocc.results import kernels
from geoocc.results.fit import Fit
from geoocc.results.forecasts import new_effects
from geoocc.results.newgroups import group_labels, named_scores, quadrature
from geoocc.results.quantities import Piece, Quantities, Step, unseen_classes
from geoocc.results.sources import Places

STATISTICS = ("mean", "sd", "lower", "median", "upper")
Unseen = Counter[tuple[str, str]]
"""How many places hold each class that the surveys never met, by factor and class."""

_WEIGHTS_AT_ONCE = 2_000_000
_PLACES_AT_ONCE = 20_000


@dataclass
class _Run:
    """Places that are computed together, and the new groups that are met there.

    Attributes
    ----------
    chosen
        Which of the places these are. One may occur several times.
    joint
        Whether places will be averaged, so that it matters which of them share a group.
    nodes
        Places by `iid()` terms: standard normal values for the unnamed groups, in place of random draws.
    named
        The row past the table's end that each named new group takes, by its part, term and label.
    unnamed
        Which places were found to be in an unnamed group.
    """

    chosen: slice | np.ndarray
    count: int
    joint: bool = False
    nodes: np.ndarray | None = None
    named: dict[tuple[str, int, str], int] = field(default_factory=dict)
    unnamed: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.unnamed = np.zeros(self.count, bool)


class Predictor:
    """Computes outputs, which are steps of `quantities`, for every draw at any places. Threads may share one.

    Parameters
    ----------
    outputs
        Pairs of what to do with a step (`kernels.SUMMARISE`, `SHARE_NEGATIVE` or `ACCUMULATE`) and its number.
    """

    def __init__(self, fit: Fit, quantities: Quantities, outputs: Sequence[tuple[int, int]]) -> None:
        self.model, distinct = fit.model, list(dict.fromkeys(outputs))
        self.slots = [distinct.index(output) for output in outputs]
        self._outputs = len(distinct)
        self._program, self._pieces = _compile(quantities.steps, distinct)
        pieces = [piece for line in self._pieces for piece in line]
        ahead = max((piece.season or 0 for piece in pieces), default=0) + 1 - len(self.model.seasons)
        used = {(piece.part, piece.number) for piece in pieces if piece.kind in ("term", "effect")}
        self._transforms: dict[str, np.ndarray] = {}
        self._starts: dict[tuple[str, int], int] = {}
        self._seed = fit.record["seed"]
        self._sigma_rows: dict[tuple[str, int], int] = {}
        blocks = [self._coefficients(fit, part) for part in self.model.parts.values()]
        for name, number in sorted(used):
            term = self.model.parts[name].terms[number]
            self._starts[name, number] = sum(map(len, blocks))
            blocks.append(fit.draws[term.start : term.start + term.size])
            blocks += (block.astype(np.float32) for block in new_effects(fit, term, max(ahead, 0)))
            if isinstance(term, Grouped):
                self._sigma_rows[name, number] = sum(map(len, blocks))
                blocks.append(fit.hyperparameters[[term.first_hyperparameter]].astype(np.float32))
        self._table = np.concatenate(blocks, out=_aligned(sum(map(len, blocks)), fit.draws.shape[1]))
        widths = (len(self.model.parts[one.part].coefficient_names) + 3 for one in pieces)
        self._run = int(np.clip(_WEIGHTS_AT_ONCE // (sum(widths) + 1), 16, _PLACES_AT_ONCE))

    def _coefficients(self, fit: Fit, part: Part) -> np.ndarray:
        """A part's draws, in a basis where a place needs one row for its class, not one for every class.

        The other columns stay orthonormal, since in single precision a year and its square would cancel.
        """
        transform, fixed = part.transform, part.fixed
        block = fit.draws[part.start : part.start + len(transform)].astype(float)
        simple = [k for k, one in enumerate(fixed.columns) if all(text in fixed.levels for text, _ in one.factors)]
        first = slice(len(simple))  # the engine has these columns before the rest
        block[first] = transform[simple, first] @ block[first]
        transform[simple, first] = np.eye(len(simple))
        self._transforms[part.name] = transform
        return block

    def summaries(self, places: Places) -> tuple[np.ndarray, Unseen]:
        """Distinct outputs by `STATISTICS` by places, NaN where there is no value. `slots` says which is whose."""
        found = np.full((self._outputs, len(STATISTICS), places.count), np.nan, np.float32)
        nothing = np.zeros(0, np.int64), np.zeros(0), np.zeros((0, 0, 0))
        unseen: Unseen = Counter()
        for span in self._spans(places.count):
            found[..., span] = self._execute(places, _Run(span, span.stop - span.start), unseen, *nothing)
        return found, unseen

    def averages(
        self, places: Places, zone: np.ndarray, area: np.ndarray, *, one_site: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, Unseen]:
        """Zones by outputs by draws of the mean over places, and zones by outputs of the area that had a value.

        Unnamed groups average out within each draw, except in the zones that `one_site` marks. There, all the places
        are in one new group.
        """
        totals = np.zeros((len(one_site), self._outputs, self._table.shape[1] + 1))
        zone, area = np.array(zone, np.int64), np.array(area, float)
        levels = np.empty((self._outputs, places.count), np.float32)
        has_unnamed = np.zeros(len(one_site), bool)
        unseen: Unseen = Counter()
        for span in self._spans(places.count):
            run = _Run(span, span.stop - span.start, joint=True)
            levels[:, span] = self._execute(places, run, unseen, zone[span], area[span], totals)[:, 0]
            has_unnamed[zone[span][run.unnamed]] = True
        integrated = has_unnamed & ~one_site
        if integrated.any():
            # The first pass has shown which places have values, which decides how many nodes each needs.
            totals[integrated] = 0
            place, weight, nodes = quadrature(zone, area * integrated[zone], levels, len(self._sigma_rows))
            for span in self._spans(len(place)):
                run = _Run(place[span], span.stop - span.start, joint=True, nodes=nodes[span])
                self._execute(places, run, Counter(), zone[place[span]], weight[span], totals)
        totals = totals[:, self.slots]
        with np.errstate(invalid="ignore"):
            return totals[..., :-1] / totals[..., -1:], totals[..., -1], unseen

    def _spans(self, count: int) -> list[slice]:
        return [slice(start, min(start + self._run, count)) for start in range(0, count, self._run)]

    def _execute(self, places: Places, run: _Run, unseen: Unseen, *accumulation: np.ndarray) -> np.ndarray:
        met: Unseen = Counter()
        sums = {piece: self._sums(piece, places, run, met) for piece in {one for line in self._pieces for one in line}}
        unseen += met
        program, count, draws = self._program.copy(), run.count, self._table.shape[1]
        widths = [sum(sums[piece].weight.shape[1] for piece in line) for line in self._pieces]
        program[:, 6] = np.cumsum(widths)
        program[:, 5] = program[:, 6] - widths
        ordered = [sums[piece] for line in self._pieces for piece in line]
        index, weight = np.empty((sum(widths), count), np.uint32), np.empty((sum(widths), count), np.float32)
        np.concatenate([one.index.T for one in ordered], out=index, casting="unsafe")
        with np.errstate(over="ignore"):
            np.concatenate([one.weight.T for one in ordered], out=weight)
        table = self._table
        if run.named:
            table, index = self._with_named_groups(run, index)
        size = program[program[:, 0] < kernels.SUMMARISE, 1].max() + 2
        registers = _aligned(int(size), draws)
        scratch = registers, np.ones(size, bool), registers[-1].view(np.int32)
        hints, picked = np.zeros((self._outputs, 3), np.int64), np.empty(max(widths) + 1, np.int64)
        found = np.full((self._outputs, len(STATISTICS), count), np.nan, np.float32)
        kernels.run(program, table, index, weight, *scratch, hints, picked, found, *accumulation)
        return found

    def _with_named_groups(self, run: _Run, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A table of the rows that a run reads, followed by its named new groups, and the run's index into that."""
        rows, draws = self._table.shape
        read = np.zeros(rows + len(run.named), bool)
        read[index] = True
        read[rows:] = True
        table = _aligned(int(read.sum()), draws)
        renumbered = (np.cumsum(read) - 1).astype(np.uint32)
        table[: -len(run.named)] = self._table[read[:rows]]
        for (part, number, label), row in run.named.items():
            term = self.model.parts[part].terms[number]
            assert isinstance(term, Grouped)
            sigma = self._table[self._sigma_rows[part, number]]
            table[renumbered[row]] = sigma * named_scores(self._seed, term, label, draws)
        return table, renumbered[index]

    def _sums(self, piece: Piece, places: Places, run: _Run, unseen: Unseen) -> Sums:
        part, count = self.model.parts[piece.part], run.count
        transform, season = self._transforms[part.name], piece.season or 0
        if piece.kind == "coefficient":
            weight = np.broadcast_to(transform[piece.number], (count, len(transform)))
        elif piece.kind == "fixed":
            rows, width = places.rows(part, season, run.chosen), len(part.fixed.columns)
            matrix = part.fixed.matrix(rows, part.states)
            if part.fixed.levels and np.isnan(matrix).any():
                unseen |= _count_unseen(part, rows)
            # Unlike BLAS, a sparse product rounds each row alike however many rows there are.
            weight = (sp.csr_array(transform[:width, :width].T) @ matrix.T).T
        else:
            term = part.terms[piece.number]
            rows = places.rows(part, season, run.chosen, mesh=isinstance(term, Spatial))
            index, weight = (term.sums if piece.kind == "term" else term.unweighted)(rows, part.states, self.model.mesh)
            sums = Sums(index + self._starts[part.name, piece.number], weight)
            if isinstance(term, Grouped):
                return self._with_new_groups(sums, piece, places, rows, run)
            return sums
        return Sums(np.broadcast_to(part.start + np.arange(weight.shape[1]), weight.shape), weight)

    def _with_new_groups(self, sums: Sums, piece: Piece, places: Places, rows: Rows, run: _Run) -> Sums:
        """An `iid()` term's sums, in which new groups are told apart wherever that matters to the result."""
        part, key = self.model.parts[piece.part], (piece.part, piece.number)
        term = part.terms[piece.number]
        assert isinstance(term, Grouped)
        index, weight = sums.index[:, 0].copy(), sums.weight[:, 0].copy()
        new = index == self._starts[key] + term.size
        # Taken alone, a place that keeps its group in all seasons can use the one row that stands for any new group.
        if not new.any() or not (run.joint or places.sources.varies(part, term.group)):
            return sums
        labels = group_labels(places.sources, part, term, rows, piece.season or 0)
        named, unnamed = new & (labels.codes >= 0), new & (labels.codes < 0)
        codes, which = np.unique(labels.codes[named], return_inverse=True)
        own_rows = [
            run.named.setdefault((*key, str(label)), len(self._table) + len(run.named))
            for label in labels.categories[codes]
        ]
        index[named] = np.array(own_rows, np.int64)[which]
        run.unnamed |= unnamed
        if run.nodes is not None:
            index[unnamed] = self._sigma_rows[key]
            weight[unnamed] *= run.nodes[unnamed, list(self._sigma_rows).index(key)]
        return Sums(index[:, None], weight[:, None])


def _aligned(rows: int, columns: int) -> np.ndarray:
    """An empty float32 array that starts on a cache line, so that no vector of eight straddles two."""
    memory = np.empty(rows * columns + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][: rows * columns].reshape(rows, columns)


def _compile(steps: list[Step], outputs: list[tuple[int, int]]) -> tuple[np.ndarray, list[tuple[Piece, ...]]]:
    """The kernel's program for the steps that the outputs need, and each line's pieces. Registers are reused."""
    asked: dict[int, list[tuple[int, int]]] = {}
    for slot, (operation, step) in enumerate(outputs):
        asked.setdefault(step, []).append((operation, slot))
    last_use = {step: step for step in asked}
    for step in range(len(steps) - 1, -1, -1):
        for source in steps[step].inputs if step in last_use else ():
            last_use[source] = max(last_use.get(source, step), step)
    live: dict[int, int] = {}
    lines, pieces = [], []
    for step in sorted(last_use):
        operation, inputs, own = steps[step]
        live[step] = to = min(set(range(1, len(live) + 2)) - set(live.values()))
        registers = [live[source] for source in inputs]
        order = registers[0] if operation == kernels.SIGMOID else to  # the logit's spread is the more even
        lines += [[operation, to, *registers], *([what, slot, to, order] for what, slot in asked.get(step, ()))]
        pieces += [own, *[()] * len(asked.get(step, ()))]
        live = {held: register for held, register in live.items() if last_use[held] > step}
    return np.array([line + [0] * (7 - len(line)) for line in lines], np.uint32).reshape(-1, 7), pieces


def _count_unseen(part: Part, rows: Rows) -> Unseen:
    counts: Unseen = Counter()
    for text in part.fixed.levels:
        if (strange := unseen_classes(part, text, rows)).any():
            name = variables(text)[0]
            labels = as_labels(rows.column(name, False)[strange])  # type: ignore[index]
            counts |= Counter({(name, str(label)): count for label, count in labels.value_counts().items() if count})
    return counts


def warn_unseen(unseen: Unseen, what: str) -> None:
    """Say how many places, called `what`, have no value because of their class."""
    for name in dict.fromkeys(name for name, _ in sorted(unseen)):
        counts: Iterable[str] = (f"{label} ({n:,} {what})" for (one, label), n in unseen.most_common() if one == name)
        warnings.warn(
            f"'{name}' has classes that the surveys never met, which get no value: {listing(counts)}. "
            "Merge them with surveyed classes to predict there.",
            GeooccWarning,
            stacklevel=3,
        )


def sign(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """+1 or -1 where the interval excludes zero, else 0; NaN where there is none."""
    return np.where(np.isnan(lower), lower, (lower > 0).astype(lower.dtype) - (upper < 0))
