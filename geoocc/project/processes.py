"""Whole fits side by side. Threads would queue for the interpreter, which a fit and its report hold for long."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from typing import Any

from geoocc import parallel
from geoocc.errors import GeooccError

_MOST = 16  # Each holds its own libraries and draws.


def in_processes(work: Callable[[Any, Any], Any], items: Sequence[Any], *, shared: Any) -> Iterator[Any]:
    """Yield `work(shared, item)` in order, from a process for each core. They end when this one does."""
    count, context = min(parallel.cores(), len(items), _MOST), multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    with lifeline, held, ProcessPoolExecutor(count, context, _start, (lifeline,)) as pool:
        try:
            yield from pool.map(partial(_perform, work, shared, parallel.cores() // count), items)
        except BrokenProcessPool:
            raise GeooccError(
                "A worker process was stopped, perhaps for lack of memory. Run again to continue from there."
            ) from None
        except BaseException:
            held.close()
            raise


def _start(lifeline: Any) -> None:
    def follow() -> None:
        with suppress(OSError):
            lifeline.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()


def _perform(work: Callable[[Any, Any], Any], shared: Any, threads: int, item: Any) -> Any:
    with parallel.using(threads):
        return work(shared, item)
