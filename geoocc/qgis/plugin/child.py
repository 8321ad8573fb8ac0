"""Run geoocc as a child process, relay what it says, and stop it on request."""

from __future__ import annotations

import os
import queue
import re
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import Cancelled, PluginError
from .program import WHERE_TO_SET, child_environment

BAD_INPUT = 2

_PROGRESS = re.compile(r"PROGRESS (\d[\d.]*(?:e-\d+)?) (.*)")
_SECONDS_TO_TIDY_UP = 3
_LINES_OF_A_CRASH = 30

if sys.platform == "win32":
    _DETACHED: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW}
else:
    _DETACHED: dict[str, Any] = {"start_new_session": True}


def as_typed(command: Sequence[str]) -> str:
    """The command as one would type it in this computer's shell. It is for the log, and is never run."""
    return subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command)


def run(command: Sequence[str], feedback: Any) -> list[str]:
    """Run the command and return the lines of its stdout. `feedback` is Processing's, which takes plain text."""
    feedback.pushCommandInfo(as_typed(command))
    try:
        child = subprocess.Popen(
            command,
            env=child_environment(os.environ, command[0]),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            **_DETACHED,
        )
    except OSError as error:
        raise PluginError(f"{command[0]} did not start ({error}). Choose the program in {WHERE_TO_SET}.") from None
    with child:
        try:
            printed, complaint = _relay(child, feedback)
        finally:
            _stop(child)
    if child.returncode == BAD_INPUT:
        raise PluginError("\n".join(complaint).removeprefix("Error: ") or "The inputs have the problems listed above.")
    if child.returncode:
        cause = "It may have run out of memory." if child.returncode < 0 else ""
        first = f"geoocc stopped unexpectedly, with exit status {child.returncode}. {cause}"
        raise PluginError("\n".join([first, *complaint[-_LINES_OF_A_CRASH:]]))
    for line in complaint:
        feedback.pushInfo(line)
    return printed


def _relay(child: subprocess.Popen[str], feedback: Any) -> tuple[list[str], list[str]]:
    """Pass on the child's output until it ends. Returns stdout, and stderr without progress and warnings."""
    lines: queue.Queue[tuple[bool, str | None]] = queue.Queue()

    def read(stream: Iterable[str], is_error: bool) -> None:
        try:
            for line in stream:
                lines.put((is_error, line.rstrip()))
        finally:
            lines.put((is_error, None))

    for stream in (child.stdout, child.stderr):
        threading.Thread(target=read, args=(stream, stream is child.stderr), daemon=True).start()
    open_streams, stage, printed, complaint = 2, "", [], []
    while open_streams:
        if feedback.isCanceled():
            raise Cancelled
        try:
            is_error, line = lines.get(timeout=0.1)
        except queue.Empty:
            if child.poll() is not None:
                _stop(child)  # Workers that outlive a crash would hold the pipes open.
            continue
        if line is None:
            open_streams -= 1
        elif not is_error:
            printed.append(line)
            feedback.pushConsoleInfo(line)
        elif progress := _PROGRESS.fullmatch(line):
            if progress[2] != stage:
                stage = progress[2]
                # The label above the bar takes anything that looks like a tag for HTML.
                feedback.setProgressText(stage.replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}"))
            feedback.setProgress(100 * float(progress[1]))
        elif line.startswith("Warning: "):
            feedback.pushWarning(line)
        elif line.startswith("Note: "):
            feedback.pushInfo(line)
        elif line:
            complaint.append(line)
    child.wait()
    return printed, complaint


def _stop(child: subprocess.Popen[str]) -> None:
    """End the child and its workers. geoocc writes beside its results and then renames, so they stay whole."""
    if sys.platform == "win32":
        if child.poll() is None:
            taskkill = Path(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
            subprocess.run([taskkill, "/T", "/F", "/PID", str(child.pid)], capture_output=True, **_DETACHED)
            child.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGINT)
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_SECONDS_TO_TIDY_UP)
            os.killpg(child.pid, signal.SIGKILL)
    child.wait()
