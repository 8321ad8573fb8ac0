"""A Cloud Optimized GeoTIFF that stores only the tiles with values.

GDAL's COG driver visits every tile of every overview, even if nearly all are empty. Here GDAL averages and compresses
only the tiles that have values, into one BigTIFF for each level, and those files are joined in the order of a COG.
"""

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from geoocc.gis.datasets import open_own

BLOCK = 256

Block = tuple[int, int]
"""A tile's row and column, counted in tiles."""

_Directory = dict[int, tuple[int, int, bytes]]  # A TIFF tag's type, count and values, by its number.
_SUBFILE_TYPE, _TILE_OFFSETS, _TILE_SIZES = 254, 324, 325
_LONG, _LONG8 = 4, 16
_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 16: 8, 17: 8, 18: 8}
_ENTRY = struct.Struct("<HHQ8s")
# What GDAL looks for after the header of a COG. The final space is its room to change NO to YES.
_LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_CREATION = {
    "tiled": True,
    "blockxsize": BLOCK,
    "blockysize": BLOCK,
    "interleave": "pixel",
    "compress": "DEFLATE",
    "zlevel": 1,
    "predictor": 3,
    "sparse_ok": True,
    "bigtiff": "YES",
    "endianness": "LITTLE",
}


def blocks_under(top: float, left: float, bottom: float, right: float) -> set[Block]:
    """The tiles that these rows and columns of cells reach into."""
    rows = range(math.floor(top / BLOCK), math.ceil(bottom / BLOCK))
    columns = range(math.floor(left / BLOCK), math.ceil(right / BLOCK))
    return {(row, column) for row in rows for column in columns}


def write_sparse_cog(source: Path, blocks: Iterable[Block], path: Path, create: Callable[..., Any]) -> None:
    """Copy the `blocks` of a raster to a COG, with averaged overviews. The folder of `path` is used as scratch space.

    `create(path, **options)` opens an empty raster with the source's shape, place and tags.
    """
    levels, blocks = [path.with_name("level-0.tif")], set(blocks)
    with open_own(source, "r") as finer, create(levels[0], **_CREATION) as level:
        filled = [_fill(level, finer, blocks)]
        height, width = finer.shape
        bands = {"count": finer.count, "dtype": finer.dtypes[0], "nodata": finer.nodata}
    while max(height, width) > BLOCK:
        down, across = (BLOCK * math.ceil(side / 2) / side for side in (height, width))
        spans = ((row * down, column * across, (row + 1) * down, (column + 1) * across) for row, column in blocks)
        blocks = {block for span in spans for block in blocks_under(*span)}
        height, width = math.ceil(height / 2), math.ceil(width / 2)
        levels.append(path.with_name(f"level-{len(levels)}.tif"))
        with (
            open_own(levels[-2], "r") as finer,
            open_own(levels[-1], "w", height=height, width=width, **bands, **_CREATION) as level,
        ):
            filled.append(_fill(level, finer, blocks))
    _join(levels, filled, path)
    if (sidecar := Path(f"{levels[0]}.aux.xml")).exists():
        sidecar.replace(f"{path}.aux.xml")


def _fill(level: Any, finer: Any, blocks: set[Block]) -> int:
    """Write these tiles of an open raster, as averages of one with the same extent. Count those that have values."""
    from rasterio.enums import Resampling
    from rasterio.windows import Window

    down, across = finer.height / level.height, finer.width / level.width
    filled = 0
    for row, column in sorted(blocks):
        top, left = row * BLOCK, column * BLOCK
        height, width = min(BLOCK, level.height - top), min(BLOCK, level.width - left)
        if height > 0 and width > 0:
            under = Window(left * across, top * down, width * across, height * down)
            values = finer.read(window=under, out_shape=(level.count, height, width), resampling=Resampling.average)
            if (values != level.nodata).any():
                level.write(values, window=Window(left, top, width, height))
                filled += 1
    return filled


def _join(levels: Sequence[Path], filled: Sequence[int], path: Path) -> None:
    """Every level's directory, finest first, and then their tiles, coarsest first."""
    directories = [_read_directory(level) for level in levels]
    for overview in directories[1:]:
        overview[_SUBFILE_TYPE] = _LONG, 1, struct.pack("<I", 1)
    stored = [(_numbers(one, _TILE_OFFSETS), _numbers(one, _TILE_SIZES)) for one in directories]
    # GDAL meets a full disk when it closes a file, and rasterio only logs that.
    if [np.count_nonzero(sizes) for _, sizes in stored] != list(filled):
        raise OSError("a tile was not stored")
    for directory, (offsets, _) in zip(directories, stored, strict=True):
        directory[_TILE_OFFSETS] = _LONG8, len(offsets), bytes(8 * len(offsets))
    with path.open("wb") as file:
        file.write(_head(directories))  # It has its final length, but the tiles' offsets are not yet known.
        for level, directory, (offsets, sizes) in reversed(list(zip(levels, directories, stored, strict=True))):
            directory[_TILE_OFFSETS] = _LONG8, len(offsets), _copy_tiles(level, offsets, sizes, file).tobytes()
        file.seek(0)
        file.write(_head(directories))


def _copy_tiles(level: Path, offsets: np.ndarray, sizes: np.ndarray, file: BinaryIO) -> np.ndarray:
    """Append a level's tiles to `file`, and return where they are now. An empty tile's offset is 0."""
    moved = np.zeros(len(offsets), "<u8")
    with level.open("rb") as source:
        for tile in np.flatnonzero(sizes):
            source.seek(int(offsets[tile]))
            data = _read(source, int(sizes[tile]))
            file.write(struct.pack("<I", len(data)))
            moved[tile] = file.tell()
            file.write(data + data[-4:])
    return moved


def _head(directories: Sequence[_Directory]) -> bytes:
    """The header, the directories, and then the values that are too long for a directory's entry."""
    notice = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n" % len(_LAYOUT) + _LAYOUT
    notice += bytes(len(notice) % 2)
    first = 16 + len(notice)
    starts = np.cumsum([first, *(16 + _ENTRY.size * len(directory) for directory in directories)]).tolist()
    head, values = bytearray(struct.pack("<2sHHHQ", b"II", 43, 8, 0, first) + notice), bytearray()
    for directory, following in zip(directories, [*starts[1:-1], 0], strict=True):
        head += struct.pack("<Q", len(directory))
        for tag, (kind, count, data) in sorted(directory.items()):
            if len(data) <= 8:
                head += _ENTRY.pack(tag, kind, count, data)
            else:
                head += _ENTRY.pack(tag, kind, count, struct.pack("<Q", starts[-1] + len(values)))
                values += data + bytes(len(data) % 2)
        head += struct.pack("<Q", following)
    return bytes(head + values)


def _read_directory(path: Path) -> _Directory:
    directory = {}
    with path.open("rb") as file:
        file.seek(int.from_bytes(_read(file, 16)[8:], "little"))
        entries = _read(file, _ENTRY.size * int.from_bytes(_read(file, 8), "little"))
        for tag, kind, count, value in _ENTRY.iter_unpack(entries):
            if (size := count * _TYPE_BYTES[kind]) > 8:
                file.seek(int.from_bytes(value, "little"))
                value = _read(file, size)
            directory[tag] = kind, count, value[:size]
    return directory


def _numbers(directory: _Directory, tag: int) -> np.ndarray:
    kind, _, data = directory[tag]
    return np.frombuffer(data, f"<u{_TYPE_BYTES[kind]}")


def _read(file: BinaryIO, size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise OSError("a scratch file is incomplete")
    return data
