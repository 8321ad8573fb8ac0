"""The one route from draws to predictions, which points, maps, zones and curves all take."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import scipy.sparse as sp

from geoocc.errors import GeooccWarning, listing
from geoocc.model.expressions import variables
from geoocc.model.model import Part
from geoocc.model.rows import Rows, Sums, as_labels
from geoocc.model.terms import Spatial
from geoocc.results import kernels
from geoocc.results.fit import Fit
from geoocc.results.forecasts import new_effects
from geoocc.results.quantities import Piece, Quantities, Step, unseen_classes
from geoocc.results.sources import Places

STATISTICS = ("mean", "sd", "lower", "median", "upper")
Unseen = Counter[tuple[str, str]]
"""How many places hold each class that the surveys never met, by factor and class."""

_WEIGHTS_AT_ONCE = 2_000_000
_PLACES_AT_ONCE = 20_000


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
        blocks = [self._coefficients(fit, part) for part in self.model.parts.values()]
        for name, number in sorted(used):
            term = self.model.parts[name].terms[number]
            self._starts[name, number] = sum(map(len, blocks))
            blocks.append(fit.draws[term.start : term.start + term.size])
            blocks += (block.astype(np.float32) for block in new_effects(fit, term, max(ahead, 0)))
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
        for run in self._runs(places):
            found[..., run] = self._execute(places, run, unseen, *nothing)
        return found, unseen

    def averages(
        self, places: Places, group: np.ndarray, area: np.ndarray, groups: int
    ) -> tuple[np.ndarray, np.ndarray, Unseen]:
        """Groups by outputs by draws of the mean over places, and groups by outputs of the area that had a value."""
        totals = np.zeros((groups, self._outputs, self._table.shape[1] + 1))
        group, area = np.array(group, np.int64), np.array(area, float)
        unseen: Unseen = Counter()
        for run in self._runs(places):
            self._execute(places, run, unseen, group[run], area[run], totals)
        totals = totals[:, self.slots]
        with np.errstate(invalid="ignore"):
            return totals[..., :-1] / totals[..., -1:], totals[..., -1], unseen

    def _runs(self, places: Places) -> list[slice]:
        return [slice(start, min(start + self._run, places.count)) for start in range(0, places.count, self._run)]

    def _execute(self, places: Places, run: slice, unseen: Unseen, *accumulation: np.ndarray) -> np.ndarray:
        met: Unseen = Counter()
        sums = {piece: self._sums(piece, places, run, met) for piece in {one for line in self._pieces for one in line}}
        unseen += met
        program, count, draws = self._program.copy(), run.stop - run.start, self._table.shape[1]
        widths = [sum(sums[piece].weight.shape[1] for piece in line) for line in self._pieces]
        program[:, 6] = np.cumsum(widths)
        program[:, 5] = program[:, 6] - widths
        ordered = [sums[piece] for line in self._pieces for piece in line]
        index, weight = np.empty((sum(widths), count), np.uint32), np.empty((sum(widths), count), np.float32)
        np.concatenate([one.index.T for one in ordered], out=index, casting="unsafe")
        with np.errstate(over="ignore"):
            np.concatenate([one.weight.T for one in ordered], out=weight)
        size = program[program[:, 0] < kernels.SUMMARISE, 1].max() + 2
        registers = _aligned(int(size), draws)
        scratch = registers, np.ones(size, bool), registers[-1].view(np.int32)
        hints, picked = np.zeros((self._outputs, 3), np.int64), np.empty(max(widths) + 1, np.int64)
        found = np.full((self._outputs, len(STATISTICS), count), np.nan, np.float32)
        kernels.run(program, self._table, index, weight, *scratch, hints, picked, found, *accumulation)
        return found

    def _sums(self, piece: Piece, places: Places, run: slice, unseen: Unseen) -> Sums:
        part, count = self.model.parts[piece.part], run.stop - run.start
        transform, season = self._transforms[part.name], piece.season or 0
        if piece.kind == "coefficient":
            weight = np.broadcast_to(transform[piece.number], (count, len(transform)))
        elif piece.kind == "fixed":
            rows, width = places.rows(part, season, run), len(part.fixed.columns)
            matrix = part.fixed.matrix(rows, part.states)
            if part.fixed.levels and np.isnan(matrix).any():
                unseen |= _count_unseen(part, rows)
            # Unlike BLAS, a sparse product rounds each row alike however many rows there are.
            weight = (sp.csr_array(transform[:width, :width].T) @ matrix.T).T
        else:
            term = part.terms[piece.number]
            rows = places.rows(part, season, run, mesh=isinstance(term, Spatial))
            index, weight = (term.sums if piece.kind == "term" else term.unweighted)(rows, part.states, self.model.mesh)
            return Sums(index + self._starts[part.name, piece.number], weight)
        return Sums(np.broadcast_to(part.start + np.arange(weight.shape[1]), weight.shape), weight)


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
