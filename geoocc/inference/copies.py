"""Chains copied with unknowns of their own, so that one pass of the likelihood treats each of them separately."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from geoocc.inference.histories import Histories

_PIECE_ROWS = 10_000  # cells and visits that are worked on at once


@dataclass(frozen=True)
class Copies:
    """The chains of some pieces, each piece with its own copy of the unknowns that it touches."""

    histories: Histories
    cell: np.ndarray  # for each copied cell, the original
    cell_piece: np.ndarray
    hidden: np.ndarray
    unknown: np.ndarray  # for each copied unknown, the original
    unknown_piece: np.ndarray


class Copier:
    """Copies runs of pieces, given as pieces by cells. `runs` splits them into sizes that fit in memory."""

    def __init__(self, histories: Histories, pieces: sp.csr_array) -> None:
        self.histories, self.pieces = histories, pieces
        chains = _rows_of(np.cumsum(histories.step == 0) - 1, len(histories.step))
        self.whole = sp.csr_array(pieces @ chains.T @ chains).sorted_indices()
        self.visits = _rows_of(histories.cell, len(histories.step))
        rows = np.cumsum(self.whole @ (1 + np.diff(self.visits.indptr)))
        self.runs = np.split(np.arange(pieces.shape[0]), np.flatnonzero(np.diff(rows // _PIECE_ROWS)) + 1)

    def copy(self, chosen: np.ndarray) -> Copies:
        source, size = self.histories, self.histories.detection.shape[1]
        piece, cell = self.whole[chosen].nonzero()
        of_visit, visit = self.visits[cell].nonzero()
        designs = source.from_empty[cell], source.from_occupied[cell], source.detection[visit]
        keys = [
            np.repeat(chosen[owner] * size, np.diff(one.indptr)) + one.indices
            for one, owner in zip(designs, (piece, piece, piece[of_visit]), strict=True)
        ]
        used = np.unique(np.concatenate(keys))
        empty, occupied, detection = (
            sp.csr_array((one.data, np.searchsorted(used, key), one.indptr), shape=(one.shape[0], len(used)))
            for one, key in zip(designs, keys, strict=True)
        )
        counts = source.detections[visit], source.trials[visit]
        histories = Histories(source.step[cell], empty, occupied, detection, of_visit, *counts)
        return Copies(histories, cell, chosen[piece], self.pieces[chosen][piece, cell], used % size, used // size)


def _rows_of(row: np.ndarray, count: int) -> sp.csr_array:
    """A column for each item, flagged in its row."""
    return sp.csr_array((np.ones(len(row), bool), (row, np.arange(len(row)))), shape=(count, len(row)))
