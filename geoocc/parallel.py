"""Work spread over this machine's cores. Results never depend on how many there are."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")
_allowed: ContextVar[int | None] = ContextVar("allowed", default=None)


def cores() -> int:
    """How many threads the caller may use."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _allowed.get() or available or 1


@contextmanager
def using(threads: int | None = None) -> Iterator[None]:
    """Allow the block this many threads, and keep BLAS to one: its blocks are small, and its idle threads spin."""
    token = _allowed.set(threads or _allowed.get())
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        _allowed.reset(token)


def each(work: Callable[[Item], Result], items: Iterable[Item], *, most: int | None = None) -> Iterator[Result]:
    """Yield `work(item)` in order, from at most `most` threads."""
    threads = min(cores(), most or cores())
    if threads == 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads, initializer=_allowed.set, initargs=(1,))
    try:
        for future in ahead(lambda item: pool.submit(work, item), items, 2 * threads):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def ahead(submit: Callable[[Item], Result], items: Iterable[Item], most: int) -> Iterator[Result]:
    """Each item's future in order, with later items submitted already, but no more than `most` at a time."""
    pending: deque[Result] = deque()
    for item in items:
        pending.append(submit(item))
        if len(pending) >= most:
            yield pending.popleft()
    while pending:
        yield pending.popleft()
