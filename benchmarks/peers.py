"""Time geoocc beside TMB, unmarked and JAGS, on the same data and models, each warm and in its own process.

geoocc's time is the whole `geoocc.fit` call: covariates, mesh matrices, posterior draws, scores and checks. The peers
are handed finished design matrices or data frames. Each is tried with every way that it can use the cores, and its
fastest counts. TMB finds a mode and standard errors, where geoocc's estimates are posterior medians. Both fit a
quadratic in place of the space-time case's smooth.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import log, sqrt
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rasterio
from scipy import sparse
from timing import PATIENCE, best_of, choose, header, parser, row

import geoocc
from geoocc.parallel import cores
from geoocc.project.schema import read_project

SCRIPTS = Path(__file__).resolve().parent / "peers"
ONE_CORE, OWN_THREADS, BLAS_THREADS = (1, 1), (cores(), 1), (1, cores())
LABELS = {"occupancy": "psi", "detection": "p", "log_likelihood": "log L"}


@dataclass(frozen=True)
class Contest:
    """The peer's name, geoocc's whole call, and what the peer's script is given.

    `threads` lists the settings to try: the peer's own threads or chains, and those of its BLAS.
    """

    peer: str
    fit: Callable[[], geoocc.Fit]
    given: dict[str, Any]
    threads: list[tuple[int, int]]


def case_fit(data: Path, name: str, **changes: Any) -> Callable[[], geoocc.Fit]:
    project = read_project(data / "cases" / name / "project.toml")
    layers: dict[str, Any] = {"covariates": project.covariates, "mesh": project.mesh, "priors": project.priors}
    return partial(geoocc.fit, project.read_surveys(), **layers, **(project.model | changes))


def standardised(table: pd.DataFrame) -> pd.DataFrame:
    return (table - table.mean()) / table.std()


def triplets(matrix: sparse.sparray) -> dict[str, Any]:
    entries = sparse.coo_array(matrix)
    entries.eliminate_zeros()
    return {"i": entries.row, "j": entries.col, "x": entries.data, "dims": entries.shape}


def tutorial(name: str, data: Path) -> Contest:
    """The hyperpriors are the cases': P(range < 100) = P(sigma > 1) = 0.5, and P(|rho| > 0.5) = 0.3."""
    folder, number = data / "data" / "tutorial", {"spatial": 1, "space-time": 2, "svc": 3}[name]
    table, mesh = pd.read_csv(folder / f"Occ_data_{number}.csv"), geoocc.read_mesh(folder / "mesh.gpkg")
    table = table[table.filter(regex=r"^y\.?\d").notna().any(axis=1)]
    seen, g = (table.filter(regex=pattern).to_numpy() for pattern in (r"^y\.?\d", r"^g.*\d"))
    xy, (rows, visits) = table[["x.loc", "y.loc"]].to_numpy(), np.nonzero(np.isfinite(seen))
    projector, ones = mesh.projector(xy), np.ones(len(table))

    def sampled(stem: str) -> np.ndarray:
        with rasterio.open(folder / f"{stem}_covariat.tif") as raster:
            return np.concatenate(list(raster.sample(xy)))

    x, detection, detection_sd = sampled("x"), [ones[rows], g[rows, visits]], [1.732] * 2
    occupancy, occupancy_sd, group, changes = [ones], 1.0, np.zeros(0, int), {}
    if name == "spatial":
        occupancy, occupancy_sd, by = [ones, x], 1.649, [ones]
        detection, detection_sd = [*detection, sampled("g")[rows]], [1, 1.649, 1.649]
    elif name == "svc":
        by = [ones, standardised(table[["time"]])["time"].to_numpy()]
    else:
        occupancy, group = [ones, x, x**2], table["time"].to_numpy() - 1
        by = [1.0 * (group == season) for season in np.unique(group)]
        changes["occupancy"] = (
            "x_s + I(x_s**2) + iid(time, sigma=(1, 0.5))"
            " + spatial(time='ar1', range=(100, 0.5), sigma=(1, 0.5), rho=(0.5, 0.3), name='field')"
        )
    arrays = {
        "occupancy": np.column_stack(occupancy),
        "detection": np.column_stack(detection),
        "occupancy_sd": [occupancy_sd] * len(occupancy),
        "detection_sd": detection_sd,
        "row_of_visit": rows,
        "seen": seen[rows, visits],
        "projector": triplets(sparse.hstack([sparse.diags_array(weight) @ projector for weight in by])),
        "group": group,
        "mass": mesh.mass().diagonal(),
        "stiffness": triplets(mesh.stiffness()),
        "range_rate": -100 * log(0.5),
        "sigma_rate": -log(0.5),
        "rho_rate": -log(0.3) / sqrt(-log(1 - 0.5**2)),
    }
    given = {"data": arrays, "fields": 2 if name == "svc" else 1, "autoregressive": int(name == "space-time")}
    return Contest("TMB", case_fit(data, f"tutorial-{name}", **changes), given, [ONE_CORE, OWN_THREADS, BLAS_THREADS])


def likelihood_contest(table: pd.DataFrame, of_sites: list[str], of_visits: list[str], **formulas: Any) -> Contest:
    """From a row per `site`, `season` and `visit`. Covariates are standardised, which unmarked's optimiser needs."""
    table = table.dropna(subset=["y", *of_visits])
    table = table.assign(**standardised(table[of_sites + of_visits]))
    surveys = geoocc.read_surveys(table, site="site", season="season", detections="y")
    indexed = table.set_index(["site", "season", "visit"])
    every = pd.MultiIndex.from_product([np.unique(table[key]) for key in indexed.index.names])
    given = {
        "sites": table.groupby("site")[of_sites].first().to_dict("list"),
        "visits": indexed[["y", *of_visits]].reindex(every).replace(np.nan, None).to_dict("list"),
        "seasons": table["season"].nunique(),
        "formulas": formulas,
    }
    threads = [ONE_CORE] if "colonisation" in formulas else [ONE_CORE, OWN_THREADS]  # colext has no threads
    return Contest("unmarked", partial(geoocc.fit, surveys, method="ml", **formulas), given, threads)


def breeding_birds(data: Path, *, dynamic: bool) -> Contest:
    """The grey catbird on 28,098 route-years."""
    folder = data / "data" / "bbs"
    wide = pd.read_csv(folder / "bbs_detections.csv").merge(pd.read_csv(folder / "routes.csv"), on="route")
    wide = wide.assign(site=wide["route"], season=wide["year"]) if dynamic else wide.assign(site=wide.index, season=1)
    table = pd.concat([wide.assign(visit=visit, y=wide[f"GRCA_{visit}"]) for visit in range(1, 6)], ignore_index=True)
    place = "lon + lat + I(lat**2)"
    formulas = dict.fromkeys(["occupancy", "colonisation", "extinction"], place)
    formulas = formulas if dynamic else {"occupancy": f"year + {place}"}
    of_sites, of_visits = ["lon", "lat", *["year"] * (not dynamic)], ["day", "observer_first_year"]
    detection = "day + I(day**2) + observer_first_year"
    return likelihood_contest(table, of_sites, of_visits, detection=detection, **formulas)


def crossbill(data: Path) -> Contest:
    table = pd.read_csv(data / "data" / "crossbill" / "crossbill.csv").rename(columns={"year": "season", "det": "y"})
    formulas = dict.fromkeys(["colonisation", "extinction"], "ele + forest")
    formulas |= {"occupancy": "ele + I(ele**2) + forest", "detection": "date + I(date**2)"}
    return likelihood_contest(table, ["ele", "forest"], ["date"], **formulas)


def blog(data: Path) -> Contest:
    table = pd.read_csv(data / "data" / "blog" / "data.csv")
    x = table.assign(one=1).groupby("site")[["one", "x1", "x2", "x3"]].first().to_numpy()
    y, trials = (table.pivot(index="site", columns="year", values=name).to_numpy() for name in ("y", "J"))
    given = {"data": {"x": x, "y": y, "trials": trials}}
    return Contest("JAGS", case_fit(data, "blog-autologistic"), given, [OWN_THREADS])


CONTESTS: dict[str, Callable[[Path], Contest]] = {
    **{f"tutorial-{name}": partial(tutorial, name) for name in ("spatial", "svc", "space-time")},
    "bbs-static": partial(breeding_birds, dynamic=False),
    "crossbill-dynamic": crossbill,
    "bbs-dynamic": partial(breeding_birds, dynamic=True),
    "blog-autologistic": blog,
}


def build_folder(environment: Path) -> str:
    """Where this version of the template is compiled, once for each environment."""
    source = SCRIPTS / "fields.cpp"
    folder = environment / f"geoocc-tmb-{hashlib.sha256(source.read_bytes()).hexdigest()[:12]}"
    folder.mkdir(exist_ok=True)
    if not (folder / source.name).exists():
        shutil.copy(source, folder)
    return str(folder)


def run_peer(peer: str, given: dict[str, Any], threads: tuple[int, int], environment: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        question, answer = Path(scratch) / "input.json", Path(scratch) / "output.json"
        question.write_text(json.dumps(given | {"threads": threads[0]}, default=np.ndarray.tolist))
        program = ["micromamba", "run", "-p", str(environment), "Rscript", f"{peer.lower()}.R"]
        variables = {**os.environ, "OPENBLAS_NUM_THREADS": str(threads[1])}
        done = subprocess.run(
            [*program, str(question), str(answer)], cwd=SCRIPTS, env=variables, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{peer} failed:\n{done.stderr[-3000:]}")
        return json.loads(answer.read_text()) | {"threads": threads}


def estimates(fit: geoocc.Fit) -> dict[str, float]:
    """The medians that the peers' scripts report too: intercepts by part, and the first field's parameters."""
    found = {"log_likelihood": fit.record.get("log_likelihood", np.nan)}
    for part, term, parameter, median in fit.summary()[["part", "term", "parameter", "median"]].to_numpy():
        found[part if term == "Intercept" else parameter if term == "field" else term] = median
    return found


def main() -> None:
    arguments = parser(__doc__, data=True)
    arguments.add_argument("--peers", type=Path, required=True, help="the conda environment with R and the peers")
    options = arguments.parse_args()
    names = choose(options, CONTESTS, quick=["tutorial-spatial", "crossbill-dynamic", "blog-autologistic"])
    environment, repeats = options.peers.resolve(), 1 if options.quick else 2
    if not shutil.which("micromamba") or not (environment / "conda-meta").is_dir():
        sys.exit(f"This needs micromamba, and the peers in {environment}. benchmarks/README.md says how to get them.")
    settings = {"repeats": repeats, "patience": PATIENCE, "build": build_folder(environment)}
    settings["iterations"] = 1_000 if options.quick else 20_000
    header("Case", "Peer", "Threads", "Peer s", "geoocc s", "Ratio", "Method", "Estimates: peer / geoocc")
    notes = ["Threads are the peer's own, then its BLAS's. psi and p are the intercepts, as logits."]
    for name in names:
        contest = CONTESTS[name](options.data)
        contest.fit()
        seconds, fit = best_of(contest.fit, repeats)
        wanted = fit.record["diagnostics"].get("effective_size")
        given, tries = (
            contest.given | settings | {"effective_size": wanted},
            contest.threads[: 1 if options.quick else None],
        )
        peer = min((run_peer(contest.peer, given, one, environment) for one in tries), key=itemgetter("seconds"))
        ours = estimates(fit)
        pairs = [f"{LABELS.get(key, key)} {value:.2f} / {ours[key]:.2f}" for key, value in peer["estimates"].items()]
        title, ratio = f"{contest.peer} {peer['version']}", peer["seconds"] / seconds
        row(
            name,
            title,
            "{}, {}".format(*peer["threads"]),
            peer["seconds"],
            seconds,
            ratio,
            fit.record["method"],
            "; ".join(pairs),
        )
        if "effective_size" in peer:
            notes.append(
                f"JAGS's worst parameter reached an effective size of {peer['effective_size']:,.0f} in "
                f"{peer['sampling_seconds']:.1f} s of sampling, which is scaled to geoocc's {wanted:,.0f}."
            )
    print("\n" + " ".join(notes))


if __name__ == "__main__":
    main()
