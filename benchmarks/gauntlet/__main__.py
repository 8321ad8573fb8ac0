"""Runs as `python -m benchmarks.gauntlet` or as `python benchmarks/gauntlet`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    if not __package__:
        sys.path[0] = str(Path(__file__).resolve().parents[2])
    from benchmarks.gauntlet.command import main

    sys.exit(main())
