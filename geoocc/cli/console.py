"""Messages, warnings and progress, as plain text on any console."""

import io
import logging
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from geoocc import progress
from geoocc.errors import GeooccWarning

_SECONDS_BETWEEN_LINES = 0.2


class _Bar:
    """One line on the terminal for the current stage. It clears before anything else is printed."""

    def __init__(self) -> None:
        self._display: Any = None
        self._stage = ""
        self._lock = threading.RLock()

    def __call__(self, stage: str, fraction: float) -> None:
        with self._lock:
            if self._display is None:
                self._start()
            if stage != self._stage:
                self._display.reset(self._task, description=stage)
                self._stage = stage
            self._display.update(self._task, completed=fraction)

    def _start(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        self._display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._task = self._display.add_task("", total=1)
        self._display.start()

    def clear(self) -> None:
        with self._lock:
            if self._display is not None:
                self._display.stop()
            self._display, self._stage = None, ""


class _Lines:
    """`PROGRESS <fraction> <stage>` for a program that runs geoocc: a stage's ends, and a few lines a second."""

    def __init__(self) -> None:
        self._last, self._time = ("", -1.0), 0.0

    def __call__(self, stage: str, fraction: float) -> None:
        due = stage != self._last[0] or fraction == 1 or time.monotonic() - self._time >= _SECONDS_BETWEEN_LINES
        if due and (stage, fraction) != self._last:
            self._last, self._time = (stage, fraction), time.monotonic()
            complain(f"PROGRESS {fraction:.3f} {' '.join(stage.split())}")


class _Notes(logging.Handler):
    """What geoocc logs, such as how long sampling should take."""

    def emit(self, record: logging.LogRecord) -> None:
        complain(f"Note: {record.getMessage()}")


_bar = _Bar()


def say(text: object) -> None:
    """Print a result."""
    _bar.clear()
    print(text, flush=True)


def complain(text: str) -> None:
    """Print on stderr, in one write so that threads keep their lines whole."""
    _bar.clear()
    sys.stderr.write(text + "\n")
    sys.stderr.flush()


@contextmanager
def attached() -> Iterator[None]:
    """Print each note and distinct warning as one line, and let no character be too rare for the console."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    seen = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if (text := " ".join(str(message).split())) not in seen:
            seen.add(text)
            complain(f"Warning: {text}")

    notes, level = _Notes(), progress.LOGGER.level
    progress.LOGGER.addHandler(notes)
    progress.LOGGER.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", GeooccWarning)
            warnings.showwarning = show
            yield
    finally:
        progress.LOGGER.removeHandler(notes)
        progress.LOGGER.setLevel(level)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show the block's progress as lines if GEOOCC_PROGRESS asks for them, or as a bar on a terminal."""
    lines = os.environ.get("GEOOCC_PROGRESS") == "lines"
    try:
        with progress.listening(_Lines() if lines else _bar if sys.stderr.isatty() else None):
            yield
    finally:
        _bar.clear()
