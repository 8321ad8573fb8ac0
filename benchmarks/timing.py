"""What the benchmarks share: their options, clocks and tables."""

import argparse
import os
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from geoocc.errors import GeooccWarning

Result = TypeVar("Result")
PATIENCE = 10.0  # seconds after which a measurement is not repeated
_SHARED = Path(__file__).resolve().parents[2] / "shared"
# The process reports its own peak, because getrusage would count what its parent held when it started.
_PROGRAM = """
import atexit, sys
if sys.platform == "linux":
    atexit.register(lambda: sys.stderr.writelines(one for one in open("/proc/self/status") if "VmHWM" in one))
from geoocc.cli import main
main()
"""


class Failed(Exception):
    """A timed program did not finish its work."""


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float | None


def parser(description: str | None, *, data: bool = False) -> argparse.ArgumentParser:
    """The options of every benchmark, with `--data` for those that need the public data sets."""
    warnings.simplefilter("ignore", GeooccWarning)
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("cases", nargs="*", metavar="CASE", help="what to time; a wrong name lists them")
    options.add_argument("--quick", action="store_true", help="less work, to see that the script runs")
    if data:
        options.add_argument("--data", type=_data_folder, default=str(_SHARED), help="holds cases/ and data/")
    return options


def _data_folder(text: str) -> Path:
    folder = Path(text).resolve()
    if not (folder / "cases").is_dir() or not (folder / "data").is_dir():
        sys.exit(f"The public data sets are not in {folder}. Give the folder that holds cases/ and data/ with --data.")
    return folder


def choose(
    options: argparse.Namespace, known: Collection[str], *, quick: Sequence[str], usual: Sequence[str] | None = None
) -> list[str]:
    """The cases that were named, or else the quick ones or the usual ones."""
    if unknown := [name for name in options.cases if name not in known]:
        sys.exit(f"There is no case {', '.join(unknown)}. Choose from: {', '.join(known)}.")
    return list(options.cases or (quick if options.quick else usual or known))


def best_of(work: Callable[[], Result], repeats: int, patience: float = PATIENCE) -> tuple[float, Result]:
    """The least wall time of several calls, and the last result."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < patience:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def command(*arguments: object, environment: Mapping[str, str] | None = None) -> Run:
    """Run `geoocc` in a new process. Peak memory is known on Linux only."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _PROGRAM, *map(str, arguments)],
        env={**os.environ, **(environment or {})},
        capture_output=True,
        text=True,
    )
    seconds = time.perf_counter() - start
    if done.returncode:
        raise Failed(f"geoocc {arguments[0]} exited {done.returncode}:\n{(done.stdout + done.stderr)[-600:]}")
    peak = re.search(r"VmHWM:\s*(\d+)", done.stderr)
    return Run(seconds, int(peak[1]) / 1024 if peak else None)


def header(*titles: str) -> None:
    """Start a Markdown table."""
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells: Any) -> None:
    print("| " + " | ".join(map(_text, cells)) + " |", flush=True)


def _text(cell: Any) -> str:
    if isinstance(cell, int | float):
        return f"{cell:,.0f}" if isinstance(cell, int) or abs(cell) >= 100 else f"{cell:.3g}"
    return "" if cell is None else str(cell)
