"""A neighbour graph that the user brings: checked, and matched to the regions of a layer."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from geoocc.errors import GeooccError, GeooccWarning, listing
from geoocc.gis.gal import Entry, Gal, gal_name, read_gal
from geoocc.gis.layers import is_path

_RECORD_COLUMN = "ogc_fid"  # In a GAL header, this is GeoDa's word for record order.
_LINKS_TO_JUDGE = 10  # In a smaller graph, a few deliberate edits can change most of the links.
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


@dataclass(frozen=True)
class Features:
    """What a graph can be matched by.

    Attributes
    ----------
    ids
        The regions' IDs.
    region
        For each feature, in the layer's order, its index in `ids`.
    id_column
        The column that the IDs came from, or None if the features were numbered.
    columns
        Each of the layer's columns, by name.
    touching
        The pairs of regions that touch.
    """

    ids: list[str]
    region: np.ndarray
    id_column: str | None
    columns: Mapping[str, Iterable[object]]
    touching: np.ndarray


def id_text(value: object) -> str:
    """An ID as text. GDAL and pandas give whole numbers as reals when the column is a real one, or has gaps."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def count_shared(pairs: np.ndarray, others: np.ndarray) -> int:
    """How many links two graphs have in common."""
    return len(set(map(tuple, pairs.tolist())) & set(map(tuple, others.tolist())))


def read_pairs(graph: Any, features: Features, what: str) -> np.ndarray:
    """The links of a GAL file, or of a libpysal Graph or W, as sorted rows of two indices into the regions.

    `what` names the regions in messages.
    """
    if is_path(graph):
        where = f"{graph}, the neighbours of {what}"
        pairs = _file_pairs(read_gal(graph), features, where)
    else:
        where = f"The neighbour graph of {what}"
        pairs = _graph_pairs(graph, features, where)
    if doubt := _unrelated(pairs, features.touching):
        message = f"{where}: {doubt}. Check that it was made for these regions: `geoocc neighbours` draws it."
        warnings.warn(message, GeooccWarning, stacklevel=2)
    return pairs


def _unrelated(pairs: np.ndarray, touching: np.ndarray) -> str | None:
    """The sign, if there is one, that a graph was made for other regions that happen to have the same numbers."""
    smaller, shared = min(len(pairs), len(touching)), count_shared(pairs, touching)
    if smaller >= _LINKS_TO_JUDGE and 2 * shared < smaller:
        return f"only {shared:,} of its {len(pairs):,} links join regions that touch"
    return None


def _graph_pairs(graph: Any, features: Features, where: str) -> np.ndarray:
    weights = _weights(graph, where)
    entries = _weighted_entries(weights, where)
    numeric = not any(isinstance(name, str) for name in weights)
    by_record = _by_record(entries, features)
    by_id = _by_name(entries, features.ids, numeric=numeric)
    faults, mismatches = list(_link_faults(entries)), list(_id_faults(entries, by_id, features.ids))
    if mismatches and by_record is not None:
        if features.id_column is None:  # The regions are known only by their order too.
            _refuse(where, faults)
            return _pairs(entries, by_record)
        mismatches.append(f"Its IDs look like row numbers. Build it from `frame.set_index({features.id_column!r})`.")
    _refuse(where, faults + mismatches)
    return _pairs(entries, by_id)


def _refuse(where: str, faults: Iterable[str]) -> None:
    if text := " ".join(faults):
        raise GeooccError(f"{where}: {text}")


def _weights(graph: Any, where: str) -> dict[Any, list[tuple[Any, float]]]:
    """Each ID's neighbours with their weights."""
    from libpysal.graph import Graph
    from libpysal.weights import W

    if isinstance(graph, W):
        return {name: list(zip(graph.neighbors[name], graph.weights[name], strict=True)) for name in graph.id_order}
    if not isinstance(graph, Graph):
        raise GeooccError(f"{where} is a {type(graph).__name__}. Give a .gal file's path, or a libpysal Graph or W.")
    weights: dict[Any, list[tuple[Any, float]]] = {}
    for (name, other), weight in graph.adjacency.items():
        weights.setdefault(name, []).append((other, weight))
    return weights


def _weighted_entries(weights: Mapping[Any, list[tuple[Any, float]]], where: str) -> list[Entry]:
    """A weight of zero is no link, which is also how libpysal marks an island."""
    links = [(name, other, weight) for name, row in weights.items() for other, weight in row if weight != 0]
    if wrong := [f"{name} to {other}" for name, other, weight in links if not 0 < weight < np.inf]:
        raise GeooccError(f"{where} has negative or undefined weights: {listing(wrong)}. Give 1 for a link.")
    if len({weight for _, _, weight in links}) > 1:
        message = f"{where} has unequal weights, which bym() does not use. Every weight above zero counts as one link."
        warnings.warn(message, GeooccWarning, stacklevel=2)
    return [
        Entry(id_text(name), [id_text(other) for other, weight in row if weight != 0]) for name, row in weights.items()
    ]


def _file_pairs(gal: Gal, features: Features, where: str) -> np.ndarray:
    """The header says what the file's IDs are: the values of a column, record numbers, or it leaves that open."""
    entries, faults = gal.entries, list(_link_faults(gal.entries))
    if gal.stated_count != len(entries):
        faults.append(f"Its first line counts {gal.stated_count:,} regions, but it lists {len(entries):,}.")
    # libpysal names no column, and drops leading zeros from a file that it reads and writes again.
    by_id = _by_name(entries, features.ids, numeric=gal.column is None)
    mismatches = list(_id_faults(entries, by_id, features.ids))
    by_record = _by_record(entries, features)
    if gal.column is None and by_record is not None:
        _refuse(where, faults)
        if not mismatches:
            return _likelier(_pairs(entries, by_id), _pairs(entries, by_record), features, where)
        return _assume_records(_pairs(entries, by_record), features, where)
    if gal.column is not None and not _same_column(gal.column, features.id_column):
        by_feature = _by_column(entries, gal.column, features)
        if by_feature is None and gal.column.casefold() == _RECORD_COLUMN:
            by_feature = by_record
        if by_feature is not None:
            _refuse(where, faults)
            return _pairs(entries, by_feature)
        if mismatches:
            mismatches.append(f"Its first line says that its IDs come from the column '{gal.column}'.")
    _refuse(where, faults + mismatches)
    return _pairs(entries, by_id)


def _assume_records(pairs: np.ndarray, features: Features, where: str) -> np.ndarray:
    """Numbers that are not the regions' IDs are record numbers, but perhaps of a table in another order."""
    if features.id_column is None:
        return pairs
    if doubt := _unrelated(pairs, features.touching):
        raise GeooccError(
            f"{where}: its numbers are not the IDs in '{features.id_column}' ({listing(features.ids, 5)}), and read as "
            f"the layer's features in order, {doubt}. Write the graph with the IDs; or, if that order is right, "
            f"make its first line '0 {len(features.region)} regions {_RECORD_COLUMN}'."
        )
    message = f"{where}: it names no ID column, so its numbers were read as the layer's features in order."
    warnings.warn(message, GeooccWarning, stacklevel=2)
    return pairs


def _likelier(by_id: np.ndarray, by_record: np.ndarray, features: Features, where: str) -> np.ndarray:
    """Numbers that could be IDs or record numbers. Read the wrong way, they join regions at random."""
    if np.array_equal(by_id, by_record):
        return by_id
    readings = {f"values of '{features.id_column}'": by_id, "the layer's features in order": by_record}
    likely = [name for name, pairs in readings.items() if 2 * count_shared(pairs, features.touching) > len(pairs)]
    header = f"0 {len(features.ids)} regions"
    remedy = (
        f"Make its first line '{header} {gal_name(features.id_column or 'id')}' for IDs, "
        f"or '{header} {_RECORD_COLUMN}' for record numbers."
    )
    if len(likely) != 1:
        raise GeooccError(f"{where}: its numbers could be IDs or record numbers, which give different graphs. {remedy}")
    warnings.warn(
        f"{where}: its numbers were read as {likely[0]}, since most links then join regions that touch. {remedy}",
        GeooccWarning,
        stacklevel=2,
    )
    return readings[likely[0]]


def _same_column(written: str, column: str | None) -> bool:
    return column is not None and gal_name(written).casefold() == gal_name(column).casefold()


def _by_name(entries: Sequence[Entry], names: Sequence[str], *, numeric: bool) -> dict[str, int]:
    """The index in `names` of each entry that matches one, and only one. With `numeric`, 7 matches 007."""
    spellings: list[Callable[[str], Hashable]] = [str, gal_name]
    if numeric:
        spellings.append(lambda name: Decimal(name) if _NUMBER.fullmatch(name) else name)
    found: dict[str, int] = {}
    for spell in spellings:
        counts = Counter(map(spell, names))
        index = {spell(name): place for place, name in enumerate(names) if counts[spell(name)] == 1}
        found = {entry.name: index[spell(entry.name)] for entry in entries if spell(entry.name) in index} | found
    return found


def _by_record(entries: Sequence[Entry], features: Features) -> dict[str, int] | None:
    """Each entry's region, if the entries number the features from 0 or from 1."""
    for first in (0, 1):
        regions = {str(number): region for number, region in enumerate(features.region.tolist(), first)}
        if regions.keys() == {entry.name for entry in entries}:
            return regions
    return None


def _by_column(entries: Sequence[Entry], column: str, features: Features) -> dict[str, int] | None:
    """Each entry's region, if the entries are the features as this column names them."""
    for name, values in features.columns.items():
        if _same_column(column, name):
            names = list(map(id_text, values))
            found = _by_name(entries, names, numeric=False)
            if not any(_id_faults(entries, found, names)):
                return {written: int(features.region[feature]) for written, feature in found.items()}
    return None


def _placed(entry: Entry, words: str = "") -> str:
    return f"{entry.name}{words}" if entry.line is None else f"{entry.name}{words} (line {entry.line})"


def _link_faults(entries: Sequence[Entry]) -> Iterator[str]:
    """What is wrong with the graph itself, whatever regions it is for."""
    times = Counter(entry.name for entry in entries)
    links = {(entry.name, other) for entry in entries for other in entry.neighbours}
    doubled, unlisted, one_way = [], [], []
    for entry in entries:
        for other, count in Counter(entry.neighbours).items():
            if count > 1:
                doubled.append(_placed(entry, f" lists {other}"))
            if other not in times:
                unlisted.append(_placed(entry, f" lists {other}"))
            elif (other, entry.name) not in links:
                one_way.append(_placed(entry, f" lists {other}"))
    if repeated := [_placed(entry) for entry in entries if times[entry.name] > 1]:
        yield f"These IDs have more than one entry: {listing(repeated)}. Keep one for each."
    if loops := [_placed(entry) for entry in entries if entry.name in entry.neighbours]:
        yield f"These regions are their own neighbours: {listing(loops)}. Remove those links."
    if doubled:
        yield f"These neighbours are repeated: {listing(doubled)}. List each once."
    if unlisted:
        yield f"These neighbours have no entry of their own: {listing(unlisted)}. Check their spelling."
    if one_way:
        yield (
            f"The graph is asymmetric, because these links go one way only: {listing(one_way)}. "
            "List each link under both of its regions, or under neither."
        )


def _id_faults(entries: Sequence[Entry], found: Mapping[str, int], names: Sequence[str]) -> Iterator[str]:
    """Why the entries and the names do not match one to one."""
    times = Counter(found.values())
    if unknown := [_placed(entry) for entry in entries if entry.name not in found]:
        yield f"These IDs match no region: {listing(unknown)}. IDs are compared as text, so 7 is not 007."
    if missing := [name for place, name in enumerate(names) if place not in times]:
        yield f"These regions are missing from the graph: {listing(missing)}. List each, even if it has no neighbours."
    if twice := [f"'{written}'" for written, place in found.items() if times[place] > 1]:
        yield f"These IDs spell one region in two ways: {listing(twice)}. Keep one spelling."


def _pairs(entries: Sequence[Entry], region: Mapping[str, int]) -> np.ndarray:
    """Each link once. A link between two features of one region is none."""
    both_ways = {(region[entry.name], region[other]) for entry in entries for other in entry.neighbours}
    return np.array(sorted(pair for pair in both_ways if pair[0] < pair[1]), dtype=np.int64).reshape(-1, 2)
