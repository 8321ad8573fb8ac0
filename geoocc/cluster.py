"""Work spread over local threads or a Dask cluster, with the same results in the same order."""

import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from geoocc import parallel
from geoocc.errors import GeooccError

Item = TypeVar("Item")
Result = TypeVar("Result")

PATIENCE_SECONDS = 20.0  # for a scheduler to answer, and for a cluster with no workers to gain one


def distribute(
    work: Callable[[Any, Item], Result], items: Iterable[Item], *, shared: Any = None, scheduler: str | None = None
) -> Iterator[Result]:
    """Yield `work(shared, item)` for each item in order, with at most two for each thread under way.

    Parameters
    ----------
    work
        A function at the top level of a module. If a worker dies, its items are done again elsewhere.
    shared
        What all the items need. It is sent to a cluster once, and several threads may use it at a time.
    scheduler
        The address of a Dask scheduler, whose workers have geoocc and see the same files. By default, local threads.
    """
    if scheduler is not None:
        yield from _on_cluster(work, items, shared, scheduler)
    else:
        yield from parallel.each(lambda item: work(shared, item), items)


def _on_cluster(work: Callable[[Any, Item], Result], items: Iterable[Item], shared: Any, address: str) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise GeooccError("A scheduler needs Dask. Install it with: pip install distributed") from None
    try:
        client = distributed.Client(address, timeout=PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise GeooccError(
            f"No Dask scheduler answers at {address} ({error}). Check the address, such as tcp://host:8786, "
            "or leave it out to use this computer's cores."
        ) from None

    def threads() -> int:
        try:
            client.wait_for_workers(1, timeout=PATIENCE_SECONDS)
        except TimeoutError:
            raise GeooccError(f"The Dask cluster at {address} has no workers. Start some with: dask worker") from None
        return sum(client.nthreads().values()) or 1

    with client:
        try:
            # A task, unlike scattered data, can be run again when the workers that held its result are gone.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                common = client.submit(pickle.loads, pickle.dumps(shared), pure=False)

            def submit(item: Item) -> Any:
                return client.submit(_perform, common, pickle.dumps((work, item)), pure=False)

            for future in parallel.ahead(submit, items, 2 * threads()):
                while not future.done():
                    try:
                        future.exception(timeout=PATIENCE_SECONDS)
                    except TimeoutError:
                        threads()
                yield future.result()
        except (distributed.KilledWorker, distributed.CancelledError, distributed.comm.CommClosedError) as error:
            raise GeooccError(
                f"The Dask cluster at {address} could not finish ({error}). Check that it is running and that its "
                "workers have enough memory."
            ) from None
        except ImportError as error:
            raise GeooccError(f"A worker at {address} lacks a package ({error}). Install geoocc on each.") from None


def _perform(shared: Any, task: bytes) -> Any:
    """The task is bytes because Dask would otherwise search the item for its own keys and functions."""
    work, item = pickle.loads(task)
    with parallel.using(1):
        return work(shared, item)
