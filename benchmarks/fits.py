"""Time every public case, warm in this process and as a whole `geoocc fit` command, then start-up.

In process is from surveys that have been read to a checked fit. R-INLA's times were recorded elsewhere, on an idle
two-core AMD EPYC: the `inla()` call, and the whole R process. The case `start-up` times `--help` and compilation.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

from timing import PATIENCE, best_of, choose, command, header, parser, row

from geoocc.project.schema import read_project

START_UP = "start-up"


def time_cases(data: Path, names: list[str], repeats: int, out: Path) -> None:
    recorded = data / "peer_times.json"
    peers = json.loads(recorded.read_text())["cases"] if recorded.is_file() else {}
    header("Case", "Method", "In process s", "R-INLA s", "Ratio", "Command s", "R-INLA s", "Ratio", "Peak MB")
    for name in names:
        path = data / "cases" / name / "project.toml"
        project = read_project(path)
        # The command goes first, so that what it compiles need only be loaded here.
        whole, run = best_of(partial(command, "fit", path, "--out", out / name), repeats, patience=4)
        fitting = partial(project.fit, project.read_surveys())
        if whole < PATIENCE or name == names[0]:  # A longer fit is not run twice for the little that it still loads.
            fitting()
        warm, fit = best_of(fitting, repeats, patience=3)
        cells = []
        for seconds, key in ((warm, "fit_seconds"), (whole, "seconds")):
            theirs = peers.get(name, {}).get(key)
            cells += [seconds, theirs, theirs and theirs / seconds]
        row(name, fit.record["method"] + ("" if fit.record["converged"] else ", not converged"), *cells, run.megabytes)
    for name in names:
        if peers.get(name, {}).get("peer", "R-INLA") != "R-INLA":
            print(f"\nThe time for {name} is of {peers[name]['peer']}.")


def time_start_up(data: Path, repeats: int, out: Path) -> None:
    header("Start-up", "Seconds")
    row("`geoocc --help`", best_of(partial(command, "--help"), 2 * repeats)[0])
    arguments = "fit", data / "cases" / "tutorial-spatial" / "project.toml", "--out", out / START_UP
    for title in ("first run, with nothing compiled", "second run"):
        run = command(*arguments, environment={"NUMBA_CACHE_DIR": str(out / "compiled")})
        row(f"`geoocc fit` of tutorial-spatial: {title}", run.seconds)


def main() -> None:
    options = parser(__doc__, data=True).parse_args()
    known = [*sorted(path.parent.name for path in options.data.glob("cases/*/project.toml")), START_UP]
    names = choose(options, known, quick=["mallard-static", "tutorial-spatial"])
    repeats = 1 if options.quick else 2
    with tempfile.TemporaryDirectory() as scratch:
        if cases := [name for name in names if name != START_UP]:
            time_cases(options.data, cases, repeats, Path(scratch))
        if START_UP in names:
            time_start_up(options.data, repeats, Path(scratch))


if __name__ == "__main__":
    main()
