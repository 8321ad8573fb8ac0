"""Show how a whole `geoocc fit` grows with sites, mesh nodes and seasons, each point in a new process.

The surveys are simulated and rich: five visits, with detection 0.6. Only the mesh's edge is set, and building the mesh
is timed. The error is the root mean square of fitted minus true psi. Left out unless named are `many-sites` (100,000
sites on 50,000 nodes) and `many-seasons` (2,000 sites by 20 seasons, with a space-time field on 1,500 nodes).
"""

import json
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from timing import choose, command, header, parser, row

import geoocc
from geoocc.simulation import simulate


class Point(NamedTuple):
    sites: int
    nodes: int
    seasons: int = 1


SERIES = {
    "sites": [Point(sites, 2_000) for sites in (3_000, 10_000, 30_000, 100_000)],
    "nodes": [Point(30_000, nodes) for nodes in (1_000, 5_000, 15_000)],
    "seasons": [Point(2_000, 700, seasons) for seasons in (2, 5, 10)],
    "many-sites": [Point(100_000, 50_000)],
    "many-seasons": [Point(2_000, 1_500, 20)],
}
_OUTER = 4  # the buffer's edges, as a multiple of the inner ones


def edge_for(boundary: Path, nodes: int) -> tuple[float, int]:
    """The inner edge length in metres whose mesh comes nearest to this many nodes, and how many it has."""
    edge, tried = 80_000 / nodes**0.5, {}
    for _ in range(6):
        count = tried[edge] = len(geoocc.build_mesh(boundary, max_edge=(edge, _OUTER * edge)).nodes)
        if abs(count / nodes - 1) < 0.02:
            break
        edge *= (count / nodes) ** 0.5
    return min(tried.items(), key=lambda item: abs(item[1] - nodes))


def measure(name: str, point: Point, folder: Path) -> None:
    model = "spatial" if point.seasons == 1 else "space-time"
    study = simulate(model, sites=point.sites, seasons=point.seasons, visits=5, detection=0.6)
    project = study.write(folder)
    edge, nodes = edge_for(folder / "boundary.gpkg", point.nodes)
    project.write_text(re.sub("max_edge = .*", f"max_edge = {[edge, _OUTER * edge]}", project.read_text()))
    run = command("fit", project)
    record = json.loads((folder / "results" / "fit.json").read_text())
    fitted, truth = pd.read_csv(folder / "results" / "fitted.csv"), pd.read_csv(folder / "true_psi.csv")
    both = fitted.merge(truth, on=["site", "season"] if point.seasons > 1 else "site", validate="1:1")
    error = float(np.sqrt(np.mean((both["psi_x"] - both["psi_y"]) ** 2)))
    method = record["method"] + ("" if record["converged"] else ", not converged")
    row(name, point.sites, nodes, point.seasons, method, run.seconds, run.megabytes, error)


def main() -> None:
    options = parser(__doc__).parse_args()
    names = choose(options, SERIES, quick=["sites"], usual=["sites", "nodes", "seasons"])
    header("Series", "Sites", "Nodes", "Seasons", "Method", "Seconds", "Peak MB", "Error of psi")
    for name in names:
        for point in SERIES[name][: 1 if options.quick else None]:
            with tempfile.TemporaryDirectory() as scratch:
                measure(name, point, Path(scratch))


if __name__ == "__main__":
    main()
