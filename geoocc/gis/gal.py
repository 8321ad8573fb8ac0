"""GAL, the text format in which GeoDa, spdep and libpysal exchange neighbours.

After a header, each region has a line with its ID and its count of neighbours, then a line with their IDs.
libpysal's own reader turns 007 into 7 and names no line in its errors, and its writer names no ID column.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from geoocc.errors import GeooccError, listing
from geoocc.files import PathLike, decode_text

# Either the count alone, or 0, the count, the layer (which GeoDa quotes if it has spaces) and the ID column.
_HEADER = re.compile(r'(?:0\s+)?(?P<count>\d{1,12})(?:\s+(?:"[^"]*"|\S+)(?:\s+(?P<column>.+))?)?')
_COUNT = re.compile(r"\d{1,12}")
_NO_COLUMN = ("unknown", "NA")  # what spdep writes when it was told of none


class Entry(NamedTuple):
    """A region and its neighbours, as they were written. `line` is where a file lists the region."""

    name: str
    neighbours: list[str]
    line: int | None = None


class Gal(NamedTuple):
    """A file's entries, with the number of regions and the ID column that its header states."""

    entries: list[Entry]
    stated_count: int
    column: str | None


def gal_name(name: str) -> str:
    """Spaces separate the fields of a GAL file, so those within a name become underscores."""
    return "_".join(name.split())


def read_gal(path: PathLike) -> Gal:
    """Read the file's layout. Whether its entries make a sound graph is not judged here."""
    try:
        text = decode_text(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise GeooccError(f"Cannot read the neighbours {path}: {error.strerror or error}. Check the path.") from None
    # An island's empty line of neighbours is optional, so no blank line has a meaning.
    lines = ((number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip())
    number, first = next(lines, (1, ""))
    header = _HEADER.fullmatch(first)
    if header is None or not (first.isdecimal() or first.split()[0] == "0"):
        raise GeooccError(
            f"{path}, line {number}: a GAL file starts with the number of regions, alone or as in "
            f"'0 25 districts code', but this has {first[:60]!r}. `geoocc neighbours` writes a file to start from."
        )
    column = (header["column"] or "").strip('"')
    return Gal(list(_entries(lines, path)), int(header["count"]), None if column in ("", *_NO_COLUMN) else column)


def _entries(lines: Iterator[tuple[int, str]], path: PathLike) -> Iterator[Entry]:
    for number, line in lines:
        fields = line.split()
        if len(fields) != 2 or not _COUNT.fullmatch(fields[1]):
            raise GeooccError(
                f"{path}, line {number}: expected a region's ID and its number of neighbours, but found "
                f"{line[:60]!r}. Check the count of the region above, and write a space within an ID as an underscore."
            )
        name, count = fields[0], int(fields[1])
        if count == 0:
            yield Entry(name, [], number)
            continue
        next_number, listed = next(lines, (None, ""))
        if next_number is None:
            raise GeooccError(f"{path}, line {number}: the file ends before the neighbours of {name}. Add them.")
        neighbours = listed.split()
        if len(neighbours) != count:
            raise GeooccError(
                f"{path}, line {number}: the count of neighbours for {name} is {count}, but line {next_number} lists "
                f"{len(neighbours)}: {listing(neighbours)}. Correct the count or the list."
            )
        yield Entry(name, neighbours, number)


def gal_text(neighbours: Mapping[str, Sequence[str]], *, layer: str, column: str) -> str:
    """The file's text. Without the ID column in the header, GeoDa would take the IDs for record numbers."""
    spellings: dict[str, list[str]] = {}
    for name in neighbours:
        spellings.setdefault(gal_name(name), []).append(name)
    if clashes := [f"'{name}'" for names in spellings.values() if len(names) > 1 for name in names]:
        raise GeooccError(
            f"A .gal file writes spaces as underscores, so it cannot tell these IDs apart: {listing(clashes)}. "
            "Choose another ID column."
        )
    lines = [f"0 {len(neighbours)} {gal_name(layer)} {gal_name(column)}"]
    for name, others in neighbours.items():
        lines += [f"{gal_name(name)} {len(others)}", " ".join(map(gal_name, others))]
    return "\n".join(lines) + "\n"
