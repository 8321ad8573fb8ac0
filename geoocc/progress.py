"""Long work reports its progress here, and whoever runs geoocc decides how to show it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
LOGGER = logging.getLogger("geoocc")
_LONG_WAIT = 30.0  # seconds


def report(stage: str, fraction: float) -> None:
    """Say that `stage` is this far along, from 0 to 1."""
    if (listener := _listener.get()) is not None:
        listener(stage, min(fraction, 1.0))


def announce(message: str, seconds: float) -> None:
    """Log a wait that lies ahead. A long one is a warning, which Python shows even if logging was never set up."""
    LOGGER.log(logging.WARNING if seconds > _LONG_WAIT else logging.INFO, message)


def duration(seconds: float) -> str:
    """A rough length of time, in words."""
    for unit, length in (("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"{round(seconds / length):,} {unit}"
    return f"{max(int(float(f'{seconds:.1g}')), 2)} seconds"


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send the block's progress to `listener(stage, fraction)`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
