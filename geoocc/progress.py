"""Long work reports its progress here, and whoever runs geoocc decides how to show it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report(stage: str, fraction: float) -> None:
    """Say that `stage` is this far along, from 0 to 1."""
    if (listener := _listener.get()) is not None:
        listener(stage, min(fraction, 1.0))


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send the block's progress to `listener(stage, fraction)`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
