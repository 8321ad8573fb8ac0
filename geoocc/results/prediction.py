"""The one route from draws to predictions, which points, maps, zones and curves all take."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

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
from geoocc.results.restoring import AT_CORNERS, SCATTERED, blending, lost_share, with_twins
from geoocc.results.sources import Places

STATISTICS = ("mean", "sd", "lower", "median", "upper")
Unseen = Counter[tuple[str, str]]
"""How many places hold each class that the surveys never met, by factor and class."""

_WEIGHTS_AT_ONCE = 2_000_000
_PLACES_AT_ONCE = 20_000


class Averages(NamedTuple):
    """Zones by outputs of the `draws` of a mean over places, of its posterior `mean`, and of the area with a value.

    As on a map, the `mean` is that of the interpolated fields, without the variance that a small zone's draws regain.
    """

    draws: np.ndarray
    mean: np.ndarray
    mapped: np.ndarray
    unseen: Unseen


class _Output(NamedTuple):
    """What to do with a step, which output it goes to, and for which corner of a place's triangle it stands."""

    operation: int
    step: int
    slot: int
    corner: int = 0


class _Program(NamedTuple):
    """The kernel's instructions, and the pieces that each of them reads."""

    lines: np.ndarray
    pieces: list[tuple[Piece, ...]]

    def uses(self, operation: int) -> bool:
        return bool((self.lines[:, 0] == operation).any())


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
    restoring
        For each place, a factor on what SCATTER adds to the fields.
    named
        The row past the table's end that each named new group takes, by its part, term and label.
    unnamed
        Which places were found to be in an unnamed group.
    """

    chosen: slice | np.ndarray
    count: int
    joint: bool = False
    nodes: np.ndarray | None = None
    restoring: np.ndarray | None = None
    named: dict[tuple[str, int, str], int] = field(default_factory=dict)
    unnamed: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.unnamed = np.zeros(self.count, bool)

    def averaged(self, some: slice | np.ndarray, nodes: np.ndarray | None = None) -> "_Run":
        """A joint run of some of these places."""
        assert isinstance(self.chosen, np.ndarray)
        chosen = self.chosen[some]
        restoring = None if self.restoring is None else self.restoring[some]
        return _Run(chosen, len(chosen), joint=True, nodes=nodes, restoring=restoring)


class Predictor:
    """Computes outputs, which are steps of `quantities`, for every draw at any places. Threads may share one.

    Means are those of the interpolated fields. All else regains the variance that `restoring` describes.

    Parameters
    ----------
    outputs
        Pairs of what to do with a step and its number: `kernels.SUMMARISE` or `SHARE_NEGATIVE` for `summaries`, or
        else all `ACCUMULATE` for `averages`.
    """

    def __init__(self, fit: Fit, quantities: Quantities, outputs: Sequence[tuple[int, int]]) -> None:
        self.model, distinct = fit.model, list(dict.fromkeys(outputs))
        self.slots = [distinct.index(output) for output in outputs]
        self._outputs = len(distinct)
        self._interpolated, self._restored = self._programs(quantities.steps, distinct)
        pieces = [piece for line in self._restored.pieces for piece in line]
        ahead = max((piece.season or 0 for piece in pieces), default=0) + 1 - len(self.model.seasons)
        used = {(piece.part, piece.number) for piece in pieces if piece.kind in ("term", "effect")}
        self._transforms: dict[str, np.ndarray] = {}
        self._starts: dict[tuple[str, int], int] = {}
        self._seed = fit.record["seed"]
        self._sigma_rows: dict[tuple[str, int], int] = {}
        blocks = [self._coefficients(fit, part) for part in self.model.parts.values()]
        field_rows = []
        for name, number in sorted(used):
            term = self.model.parts[name].terms[number]
            self._starts[name, number] = sum(map(len, blocks))
            blocks.append(fit.draws[term.start : term.start + term.size])
            blocks += (block.astype(np.float32) for block in new_effects(fit, term, max(ahead, 0)))
            if isinstance(term, Spatial):
                field_rows.append(slice(self._starts[name, number], sum(map(len, blocks))))
            if isinstance(term, Grouped):
                self._sigma_rows[name, number] = sum(map(len, blocks))
                blocks.append(fit.hyperparameters[[term.first_hyperparameter]].astype(np.float32))
        self._table = np.concatenate(blocks, out=_aligned(sum(map(len, blocks)), fit.draws.shape[1]))
        self._means, self._nodes = np.zeros(len(self._table), np.float32), np.zeros(len(self._table), np.int64)
        for rows in field_rows:
            assert self.model.mesh is not None
            self._means[rows] = self._table[rows].mean(axis=1)
            self._nodes[rows] = np.arange(rows.stop - rows.start) % len(self.model.mesh.nodes)
        widths = (len(self.model.parts[one.part].coefficient_names) + 3 for one in pieces)
        self._run = int(np.clip(_WEIGHTS_AT_ONCE // (sum(widths) + 1), 16, _PLACES_AT_ONCE))

    def _programs(self, steps: list[Step], outputs: list[tuple[int, int]]) -> tuple[_Program, _Program]:
        """The outputs from the interpolated fields alone, and with their lost variance in all but the means."""

        def is_field(piece: Piece) -> bool:
            terms = self.model.parts[piece.part].terms
            return piece.kind in ("term", "effect") and isinstance(terms[piece.number], Spatial)

        joint = any(operation == kernels.ACCUMULATE for operation, _ in outputs)
        extended, plain, twins = with_twins(steps, is_field, SCATTERED if joint else AT_CORNERS)
        interpolated = [_Output(operation, plain[step], slot) for slot, (operation, step) in enumerate(outputs)]
        restored = []
        for output, (operation, step) in zip(interpolated, outputs, strict=True):
            if twins[0][step] == plain[step]:
                restored.append(output)
                continue
            if operation == kernels.SUMMARISE:
                restored.append(output._replace(operation=kernels.MEAN))
                operation = kernels.SPREAD
            restored += (_Output(operation, twin[step], output.slot, corner) for corner, twin in enumerate(twins))
        return _compile(extended, interpolated), _compile(extended, restored)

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
            run = _Run(span, span.stop - span.start)
            found[..., span] = self._execute(self._restored, places, run, unseen, *nothing)
        return found, unseen

    def averages(
        self, places: Places, zone: np.ndarray, area: np.ndarray, *, one_site: np.ndarray, extent: np.ndarray
    ) -> Averages:
        """The mean over each zone's places, draw by draw. Zones of one place and no extent give joint draws at points.

        Parameters
        ----------
        zone, area
            Each place's zone, and its weight there.
        one_site
            Marks the zones whose places are all in one new group. Elsewhere, unnamed groups average out in each draw.
        extent
            Each zone's area in the mesh's units, which says how far a field's lost variance averages out.
        """
        zone, area = np.array(zone, np.int64), np.array(area, float)
        everywhere = _Run(np.arange(places.count), places.count)
        totals, unseen = self._totals(self._interpolated, places, everywhere, zone, area, one_site)
        mapped = totals[..., -1]
        with np.errstate(invalid="ignore"):
            draws = totals[..., :-1] / mapped[..., None]
            mean = draws.mean(axis=-1)
            if self._restored.uses(kernels.SCATTER):
                assert self.model.mesh is not None
                share = lost_share(self.model.mesh, places.on_mesh[0], zone, area, extent)
                small, chosen = share > 0, np.flatnonzero(share[zone] > 0)
                run = _Run(chosen, len(chosen), restoring=np.sqrt(share[zone[chosen]]))
                totals, _ = self._totals(self._restored, places, run, zone[chosen], area[chosen], one_site)
                draws[small] = totals[small, :, :-1] / totals[small, :, -1:]
        return Averages(draws, mean, mapped, unseen)

    def _totals(
        self, program: _Program, places: Places, whole: _Run, zone: np.ndarray, area: np.ndarray, one_site: np.ndarray
    ) -> tuple[np.ndarray, Unseen]:
        """Zones by outputs by the sums of area times each draw, and then of the area, over the places of `whole`."""
        totals = np.zeros((len(one_site), self._outputs, self._table.shape[1] + 1))
        levels = np.empty((self._outputs, whole.count), np.float32)
        has_unnamed = np.zeros(len(one_site), bool)
        unseen: Unseen = Counter()
        for span in self._spans(whole.count):
            run = whole.averaged(span)
            levels[:, span] = self._execute(program, places, run, unseen, zone[span], area[span], totals)[:, 0]
            has_unnamed[zone[span][run.unnamed]] = True
        integrated = has_unnamed & ~one_site
        if integrated.any():
            # The first pass has shown which places have values, which decides how many nodes each needs.
            totals[integrated] = 0
            place, weight, nodes = quadrature(zone, area * integrated[zone], levels, len(self._sigma_rows))
            for span in self._spans(len(place)):
                run = whole.averaged(place[span], nodes[span])
                self._execute(program, places, run, Counter(), zone[place[span]], weight[span], totals)
        return totals[:, self.slots], unseen

    def _spans(self, count: int) -> list[slice]:
        return [slice(start, min(start + self._run, count)) for start in range(0, count, self._run)]

    def _execute(
        self, program: _Program, places: Places, run: _Run, unseen: Unseen, *accumulation: np.ndarray
    ) -> np.ndarray:
        met: Unseen = Counter()
        distinct = {piece for line in program.pieces for piece in line}
        sums = {piece: self._sums(piece, places, run, met) for piece in distinct}
        unseen += met
        lines, count, draws = program.lines.copy(), run.count, self._table.shape[1]
        widths = [sum(sums[piece].weight.shape[1] for piece in line) for line in program.pieces]
        lines[:, 6] = np.cumsum(widths)
        lines[:, 5] = lines[:, 6] - widths
        ordered = [sums[piece] for line in program.pieces for piece in line]
        index, weight = np.empty((sum(widths), count), np.uint32), np.empty((sum(widths), count), np.float32)
        np.concatenate([one.index.T for one in ordered], out=index, casting="unsafe")
        with np.errstate(over="ignore"):
            np.concatenate([one.weight.T for one in ordered], out=weight)
        if run.restoring is not None:
            weight[np.repeat(lines[:, 0] == kernels.SCATTER, widths)] *= run.restoring
        table, means, nodes = self._table, self._means, self._nodes
        if run.named:
            table, index, kept = self._with_named_groups(run, index)
            means, nodes = means[kept], nodes[kept]
        if program.uses(kernels.CORNER):
            blend = blending(places.on_mesh[1][run.chosen])
        else:
            blend = np.ones((1, count), np.float32)
        size = lines[lines[:, 0] < kernels.SUMMARISE, 1].max() + 2
        registers = _aligned(int(size), draws)
        scratch = registers, np.ones(size, bool), registers[-1].view(np.int32)
        hints, picked = np.zeros((self._outputs, 3, 3), np.int64), np.empty(max(widths) + 1, np.int64)
        found = np.full((self._outputs, len(STATISTICS), count), np.nan, np.float32)
        kernels.run(lines, table, index, weight, means, nodes, blend, *scratch, hints, picked, found, *accumulation)
        return found

    def _with_named_groups(self, run: _Run, index: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A table of the rows that a run reads and then its named new groups, the run's index, and the rows kept."""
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
        return table, renumbered[index], read[:rows]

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


def _compile(steps: list[Step], outputs: list[_Output]) -> _Program:
    """The kernel's program for the steps that the outputs need. Registers are reused."""
    asked: dict[int, list[_Output]] = {}
    for output in outputs:
        asked.setdefault(output.step, []).append(output)
    last_use = {step: step for step in asked}
    for step in range(len(steps) - 1, -1, -1):
        for source in steps[step].inputs if step in last_use else ():
            last_use[source] = max(last_use.get(source, step), step)
    live: dict[int, int] = {}
    lines, pieces = [], []
    for step in sorted(last_use):
        operation, inputs, own, corner = steps[step]
        live[step] = to = min(set(range(1, len(live) + 2)) - set(live.values()))
        registers = [live[source] for source in inputs]
        order = registers[0] if operation == kernels.SIGMOID else to  # the logit's spread is the more even
        lines.append(_line(operation, to, registers, corner))
        lines += (_line(one.operation, one.slot, [to, order], one.corner) for one in asked.get(step, ()))
        pieces += [own, *[()] * len(asked.get(step, ()))]
        live = {held: register for held, register in live.items() if last_use[held] > step}
    return _Program(np.array(lines, np.uint32).reshape(-1, 8), pieces)


def _line(operation: int, target: int, registers: list[int], corner: int) -> list[int]:
    """A row of a program, as `kernels.run` reads it. Each run fills in the range of its weights."""
    return [operation, target, *registers, *[0] * (5 - len(registers)), corner]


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
