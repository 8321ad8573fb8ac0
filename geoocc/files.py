"""Read text, and write beside, then rename: earlier results stay whole whatever happens to a run."""

import errno
import itertools
import os
import shutil
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from geoocc.errors import GeooccError

PathLike = str | os.PathLike[str]

_PREFIX = ".geoocc-partial-"
_SIDECARS = (".aux.xml", ".ovr", ".msk", "-wal", "-shm", "-journal")
_SHAPEFILE_SIDECARS = (".qix", ".sbn", ".sbx", ".prj")
_SECONDS_TO_CLAIM = 3600


@contextmanager
def staged(folder: PathLike, *, inputs: Iterable[object] = (), obsolete: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a scratch directory whose contents move into `folder` if the block succeeds.

    If the block or any move fails, `folder` is left as it was.

    Parameters
    ----------
    folder
        Where the files belong. It is created if need be.
    inputs
        Files that must not be replaced or deleted. Items that are not paths are ignored.
    obsolete
        Files to delete on success, unless they were just written. It is read when the block ends.
    """
    folder = Path(folder).expanduser().absolute()
    try:
        with _workspace(folder) as workspace:
            yield workspace / "new"
            _publish(workspace, folder, existing_files(inputs), [Path(path).absolute() for path in obsolete])
    except OSError as error:
        raise _explain(error, folder) from error


@contextmanager
def staged_file(path: PathLike, *, inputs: Iterable[object] = ()) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds. See `staged`."""
    path, protected = Path(path).expanduser().absolute(), existing_files(inputs)
    try:
        _check_target(path, protected)
    except OSError as error:
        raise _explain(error, path) from error
    with staged(path.parent, inputs=protected) as scratch:
        yield scratch / path.name


def relative_path(path: Path, folder: PathLike) -> str | None:
    """The way from the folder to a resolved path. Windows has none between two drives."""
    folder = Path(folder).resolve()
    return Path(os.path.relpath(path, folder)).as_posix() if path.anchor == folder.anchor else None


def decode_text(data: bytes) -> str:
    """The text of a file that a person saved, in UTF-8, UTF-16 or Windows-1252."""
    from bs4.dammit import UnicodeDammit

    return (UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or "") if data else ""


@contextmanager
def _workspace(folder: Path) -> Iterator[Path]:
    with ExitStack() as cleanup:
        _make_folder(folder, cleanup)
        _sweep(folder)
        # Not mkdtemp: on Windows its owner-only permissions would follow the files into a shared folder.
        workspace = folder / (_PREFIX + os.urandom(6).hex())
        workspace.mkdir()
        cleanup.callback(shutil.rmtree, workspace, ignore_errors=True)
        with suppress(sqlite3.Error):  # Some network drives have no locks; nothing is ever swept there.
            cleanup.enter_context(_claim(workspace))
        (workspace / "new").mkdir()
        yield workspace


@contextmanager
def _claim(workspace: Path) -> Iterator[None]:
    """Hold a lock that dies with the process. SQLite's is the one portable lock in the standard library."""
    with closing(sqlite3.connect(workspace / "lock", timeout=0, check_same_thread=False)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        yield


def _sweep(folder: Path) -> None:
    """Remove what killed runs left behind."""
    for workspace in folder.glob(_PREFIX + "*"):
        with suppress(OSError, sqlite3.Error):
            # A run makes "new" once it holds its lock, so a young workspace without one may still be starting.
            if (workspace / "new").exists() or time.time() - workspace.stat().st_mtime > _SECONDS_TO_CLAIM:
                with _claim(workspace):
                    pass
                shutil.rmtree(workspace)


def _make_folder(folder: Path, undo: ExitStack) -> None:
    """Create the folder and its parents; `undo` removes those that are new and still empty."""
    for level in [*reversed(folder.parents), folder]:
        if level.is_file():
            raise GeooccError(f"Cannot write into {level}: it is a file, not a folder. Choose another output folder.")
        if not level.exists():
            level.mkdir(exist_ok=True)
            undo.callback(_remove_if_empty, level)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _publish(workspace: Path, folder: Path, inputs: list[Path], obsolete: list[Path]) -> None:
    new = workspace / "new"
    moves = {folder / path.relative_to(new): path for path in sorted(new.rglob("*")) if path.is_file()}
    for target, source in moves.items():
        _check_target(target, inputs)
        with source.open("rb+") as written:
            os.fsync(written.fileno())
    obsolete = [path for path in obsolete if not _among(path, [*inputs, *existing_files(moves)])]
    backups = (workspace / f"earlier-{number}" for number in itertools.count())

    def retire(paths: Iterable[Path]) -> None:
        for path in paths:
            if path.is_file() and path not in moves and not _among(path, inputs):
                backup = next(backups)
                undo.callback(_restore, backup, path)
                path.replace(backup)

    with ExitStack() as undo:
        for target, source in moves.items():
            try:
                _make_folder(target.parent, undo)
                retire(_sidecars(target))  # First, since SQLite would replay an old log into the new file.
                if target.exists():
                    backup = next(backups)
                    duplicate(target, backup)
                    undo.callback(_restore, backup, target)
                else:
                    undo.callback(target.unlink, missing_ok=True)
                source.replace(target)
            except OSError as error:
                raise _explain(error, target) from error
        for path in obsolete:
            try:
                retire([path, *_sidecars(path)])
            except OSError as error:
                raise _explain(error, path) from error
        undo.pop_all()


def duplicate(path: Path, backup: Path) -> None:
    """Keep a second name for the file, so that its own name is never vacant."""
    try:
        os.link(path, backup)
    except OSError:  # FAT and many network drives have no hard links.
        shutil.copy2(path, backup)


def _restore(backup: Path, path: Path) -> None:
    with suppress(OSError):  # The file that would not move is still in place, and the rest must go back.
        backup.replace(path)


def _sidecars(path: Path) -> list[Path]:
    beside = [path.with_name(path.name + ending) for ending in _SIDECARS]
    return beside + [path.with_suffix(ending) for ending in _SHAPEFILE_SIDECARS if path.suffix.lower() == ".shp"]


def existing_files(sources: Iterable[object]) -> list[Path]:
    """The files that these paths or layer sources name, absolute and each once. Other values are ignored."""
    names = [os.fspath(source) for source in sources if isinstance(source, str | os.PathLike)]
    paths = {os.path.expanduser(one) for name in names for one in (name, name.partition("|")[0])}  # noqa: PTH111
    return sorted({Path(path).resolve() for path in paths if os.path.isfile(path)})  # noqa: PTH113


def _among(path: Path, others: list[Path]) -> bool:
    return path.exists() and any(path.samefile(other) for other in others)


def _check_target(target: Path, inputs: list[Path]) -> None:
    if target.is_dir():
        raise GeooccError(f"Cannot write {target}: a folder has that name. Choose another name, or move the folder.")
    if _among(target, inputs):
        raise GeooccError(f"{target} is one of the inputs, which are never overwritten. Choose another output.")


def _explain(error: OSError, path: Path) -> GeooccError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        cause = "the disk is full. Free some space, or choose an output on another drive"
    elif isinstance(error, PermissionError) or error.errno in (errno.EBUSY, errno.EROFS):
        cause = (
            "it is locked by another program, or read-only. Close it in QGIS or Excel and run again, "
            "or choose another output"
        )
    else:
        cause = f"{error.strerror or error}. Check that the disk has room, or choose another output"
    return GeooccError(f"Cannot write {path}: {cause}. Earlier results are unchanged.")
