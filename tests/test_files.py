import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from geoocc.errors import GeooccError
from geoocc.files import staged, staged_file

EARLIER = {"a.csv": "old", "maps/b.tif": "old", "maps/b.tif.aux.xml": "old", "maps/z.tif": "old", "notes.txt": "mine"}
LATER = {"a.csv": "new", "extra/c.tif": "new", "maps/b.tif": "new", "maps/z.tif": "new"}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def results(tmp_path):
    fill(tmp_path, EARLIER)
    return tmp_path


def test_success_replaces_files_and_drops_stale_sidecars(results):
    with staged(results) as scratch:
        fill(scratch, LATER)
    assert contents(results) == LATER | {"notes.txt": "mine"}


def test_obsolete_files_go_unless_rewritten_or_inputs(results):
    with staged(results, inputs=[results / "maps/z.tif"], obsolete=[results / name for name in LATER]) as scratch:
        fill(scratch, {"a.csv": "new"})
    assert contents(results) == {"a.csv": "new", "maps/z.tif": "old", "notes.txt": "mine"}


@pytest.mark.parametrize("folder", [".", "new/deep"])
def test_an_interrupt_changes_nothing(results, folder):
    with pytest.raises(KeyboardInterrupt), staged(results / folder) as scratch:
        fill(scratch, LATER)
        raise KeyboardInterrupt
    assert contents(results) == EARLIER
    assert not (results / "new").exists()


def test_a_full_disk_is_explained(results):
    with pytest.raises(GeooccError, match="disk is full"), staged(results) as scratch:
        fill(scratch, LATER)
        raise OSError(errno.ENOSPC, "No space left on device")
    assert contents(results) == EARLIER


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_locked_file_rolls_everything_back(results, monkeypatch, hard_links):
    replace = Path.replace

    def refuse(*_):
        raise PermissionError(errno.EACCES, "in use")

    monkeypatch.setattr(Path, "replace", lambda old, new: refuse() if new.name == "z.tif" else replace(old, new))
    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(GeooccError, match=r"z\.tif.*QGIS"), staged(results) as scratch:
        fill(scratch, LATER)
    assert contents(results) == EARLIER
    assert not (results / "extra").exists()


def test_inputs_are_never_overwritten(results):
    inputs = [None, f"{results}/maps/../maps/z.tif|layername=x"]
    with pytest.raises(GeooccError, match="inputs"), staged(results, inputs=inputs) as scratch:
        fill(scratch, LATER)
    with pytest.raises(GeooccError, match="inputs"), staged_file(results / "maps/z.tif", inputs=inputs):
        pytest.fail("The refusal should come before the work.")
    assert contents(results) == EARLIER


def test_files_and_folders_are_not_mistaken_for_each_other(results):
    with pytest.raises(GeooccError, match="not a folder"), staged(results / "a.csv" / "out"):
        pass
    with pytest.raises(GeooccError, match="a folder has that name"), staged_file(results / "maps"):
        pass


@pytest.mark.parametrize("renames", range(4))
def test_a_kill_leaves_every_file_readable_and_the_next_run_tidies_up(results, renames):
    script = f"""
import itertools, os, pathlib, sys
from geoocc.files import staged
count, replace = itertools.count(), pathlib.Path.replace
pathlib.Path.replace = lambda old, new: os._exit(9) if next(count) == {renames} else replace(old, new)
with staged(sys.argv[1]) as scratch:
    (scratch / "maps").mkdir()
    for name in ["a.csv", "maps/b.tif", "maps/z.tif"]:
        (scratch / name).write_text("new")
"""
    assert subprocess.run([sys.executable, "-c", script, results]).returncode == 9
    assert {(results / name).read_text() for name in ["a.csv", "maps/b.tif", "maps/z.tif"]} <= {"old", "new"}
    with staged(results) as scratch:
        fill(scratch, LATER)
    assert contents(results) == LATER | {"notes.txt": "mine"}


def test_a_concurrent_run_is_left_alone(tmp_path):
    with staged_file(tmp_path / "slow") as slow:
        slow.write_text("1")
        with staged_file(tmp_path / "quick") as quick:
            quick.write_text("2")
    assert contents(tmp_path) == {"slow": "1", "quick": "2"}
