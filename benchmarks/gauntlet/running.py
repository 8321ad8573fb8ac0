"""Many studies across processes, with a file of results from which a run can be resumed."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict
from pathlib import Path

from benchmarks.gauntlet.scoring import Result, run_study


def run_studies(seeds: Sequence[int], scale: float, method: str, workers: int) -> Iterator[Result]:
    """Each study's result as it finishes. A single worker is this process."""
    if workers == 1:
        yield from (run_study(seed, scale, method) for seed in seeds)
        return
    pool = ProcessPoolExecutor(workers)
    try:
        for future in as_completed([pool.submit(run_study, seed, scale, method) for seed in seeds]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_results(path: Path, scale: float, method: str) -> dict[int, Result]:
    """The file's results for these settings, by seed. A line that an interruption cut short is passed over."""
    results = {}
    for line in path.read_text(encoding="utf-8").splitlines() if path.exists() else ():
        try:
            result = Result(**json.loads(line))
        except json.JSONDecodeError:
            continue
        if (result.scale, result.method) == (scale, method):
            results[result.seed] = result
    return results


def append_result(path: Path, result: Result) -> None:
    """Add a line, first ending any that was cut short."""
    unfinished = path.exists() and path.read_bytes()[-1:] not in (b"", b"\n")
    with path.open("a", encoding="utf-8") as file:
        if unfinished:
            file.write("\n")
        file.write(json.dumps(asdict(result)) + "\n")
