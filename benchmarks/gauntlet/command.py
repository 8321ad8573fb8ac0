"""Fit random studies with known truths, and print how sound and how well calibrated the fits are.

The exit status is 1 if any fit is unsound or any target is missed.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.gauntlet.running import append_result, read_results, run_studies
from benchmarks.gauntlet.summary import describe, summarise
from benchmarks.gauntlet.targets import failures
from geoocc import parallel


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gauntlet", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="run these studies, in place of -n and --seed")
    parser.add_argument("-n", type=int, default=100, help="how many studies to run (default 100)")
    parser.add_argument("--seed", type=int, default=0, help="the first study's seed (default 0)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the sites and the mesh's nodes by this")
    parser.add_argument("--method", default="auto", choices=["auto", "laplace", "mcmc"])
    parser.add_argument("--workers", type=int, default=parallel.cores(), help="processes, of one thread each")
    parser.add_argument("--out", type=Path, help="append a line of JSON for each study, and skip those already there")
    parser.add_argument("--summarise", action="store_true", help="fit nothing, and summarise what --out holds")
    parser.add_argument("--verbose", action="store_true", help="report every study, and not only the unsound")
    options = parser.parse_args(arguments)
    if min(options.n, options.workers) < 1 or min([options.seed, *options.seeds]) < 0:
        parser.error("-n and --workers must be 1 or more, and seeds 0 or more")
    if not options.scale >= 0.5:
        parser.error("--scale must be 0.5 or more, or some studies would have too few sites for their terms")
    if options.out and not options.out.parent.is_dir():
        parser.error(f"there is no folder {options.out.parent}")
    if options.summarise and not (options.out and read_results(options.out, options.scale, options.method)):
        parser.error("--summarise needs an --out file with results for this --scale and --method")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    done = read_results(options.out, options.scale, options.method) if options.out else {}
    if options.summarise:
        seeds = sorted(done)
    else:
        seeds = sorted(set(options.seeds or range(options.seed, options.seed + options.n)))
    waiting = [seed for seed in seeds if seed not in done]
    for result in run_studies(waiting, options.scale, options.method, options.workers):
        done[result.seed] = result
        if options.out:
            append_result(options.out, result)
        if options.verbose or result.flaws:
            print(describe(result), file=sys.stderr, flush=True)
    results = [done[seed] for seed in seeds]
    print(summarise(results))
    return 1 if failures(results) else 0
