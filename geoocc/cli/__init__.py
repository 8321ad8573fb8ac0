"""The `geoocc` program: arguments in, messages out."""

import gc
import os
import sys
from collections.abc import Sequence

from geoocc.cli import console, steps, workflow  # noqa: F401  (importing them adds their commands)
from geoocc.cli.options import app
from geoocc.errors import GeooccError

_BAD_INPUT, _INTERRUPTED = 2, 130
_WITHOUT_MAPS = ("init", "check", "fit", "compare", "mesh", "neighbours")


def main() -> None:
    """Run the command line as a whole process."""
    # geoocc spreads its own work over the cores, and BLAS takes time to start threads that would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.argv[1:2] and sys.argv[1] in _WITHOUT_MAPS:
        # Importing the libraries makes a million objects that all stay, and collections would walk them again and
        # again. A command that makes maps needs the collector, to keep its memory flat.
        gc.set_threshold(500_000)
    status = execute(sys.argv[1:])
    gc.freeze()  # Spares the interpreter a last walk over everything that the libraries made.
    sys.exit(status)


def execute(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    with console.attached():
        try:
            with console.showing_progress():
                app(list(arguments), prog_name="geoocc")
        except GeooccError as error:
            console.complain(f"Error: {error}")
            return _BAD_INPUT
        except MemoryError:
            console.complain("Error: there is not enough memory. `geoocc check` shows what a model needs.")
            return 1
        except (KeyboardInterrupt, SystemExit) as stop:
            status = int(stop.code or 0) if isinstance(stop, SystemExit) else _INTERRUPTED
            if status == _INTERRUPTED:
                console.complain("Stopped. Results that were already written are whole.")
            return status
    return 0
