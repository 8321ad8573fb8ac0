"""What geoocc raises and warns, and how `check` gathers many problems in one pass."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches


class GeooccError(Exception):
    """Input that geoocc cannot use. The message gives the value, the rule and the remedy.

    Attributes
    ----------
    sites
        IDs of the sites at fault, if the problem belongs to some.
    """

    def __init__(self, message: str, sites: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.sites = tuple(dict.fromkeys(map(str, sites)))


class GeooccWarning(UserWarning):
    """Something was repaired, left out or assumed, and the work went on."""


_gathered: ContextVar[list[GeooccError] | None] = ContextVar("gathered", default=None)


def refuse(message: str, sites: Iterable[str] = ()) -> None:
    """Raise the problem, or note it and return inside `gathering`.

    The caller must be able to go on without the offending rows, so that later problems are found too.
    """
    error, gathered = GeooccError(message, sites), _gathered.get()
    if gathered is None:
        raise error
    gathered.append(error)


class _Stop(Exception):
    pass


def stop_if_refused() -> None:
    """End a `gathering` block that has found problems, because the next steps need sound input."""
    if _gathered.get():
        raise _Stop


@contextmanager
def gathering() -> Iterator[list[GeooccError]]:
    """Collect the block's problems in a list. One that is raised ends the block and is listed too."""
    gathered: list[GeooccError] = []
    token = _gathered.set(gathered)
    try:
        yield gathered
    except GeooccError as error:
        gathered.append(error)
    except _Stop:
        pass
    finally:
        _gathered.reset(token)


def listing(values: Iterable[object], most: int = 10) -> str:
    """Name the first few distinct values, and count the rest."""
    names = list(dict.fromkeys(map(str, values)))
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def suggestion(name: str, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    spelled = {str(option).casefold(): str(option) for option in known}
    nearest = get_close_matches(name.casefold(), spelled, n=1)
    if nearest:
        return f"Did you mean '{spelled[nearest[0]]}'?"
    return f"The choices are: {listing(spelled.values(), 30)}." if spelled else "There are none to choose from."
