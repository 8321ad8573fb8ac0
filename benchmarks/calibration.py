"""How often 95% intervals hold the truth, over many simulated surveys fitted with the default priors and method.

    python benchmarks/calibration.py [SCENARIO ...] [--surveys 100] [--method auto]

Fields come from the exact Matérn covariance, not from a mesh. Errors are standard errors over surveys.
"""

import argparse
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import geopandas
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import expit, k1, logit

import geoocc
from geoocc import parallel

SIDE, RANGE = 40_000, 12_000
SCENARIOS = {
    "sparse-spatial": {"sites": 300, "seasons": 1, "visits": 3, "detection": 0.2, "sigma": 1.0, "start": 0.5},
    "rich-spatial": {"sites": 2000, "seasons": 1, "visits": 4, "detection": 0.6, "sigma": 1.0, "start": -0.5},
    "auto-logistic": {"sites": 100, "seasons": 6, "visits": 3, "detection": 0.45, "sigma": 0, "start": -0.7},
    "low-detection": {"sites": 500, "seasons": 1, "visits": 3, "detection": 0.27, "sigma": 0, "start": 1.0},
}
MESHES = {"sparse-spatial": {"max_edge": [3000, 9000]}}  # half the default's nodes, to halve the study's time
COVER, WIND, PERSISTENCE = 1.0, -0.5, 1.2


def simulate(random, sites, seasons, visits, detection, sigma, start):
    """The survey table, the sites, true psi by season and site, and the true coefficients."""
    xy, cover = random.uniform(0, SIDE, (sites, 2)), random.normal(size=sites)
    predictor = start + COVER * cover
    if sigma:
        scaled = np.sqrt(8) / RANGE * cdist(xy, xy) + 1e-9
        predictor += sigma * np.linalg.cholesky(scaled * k1(scaled) + 1e-8 * np.eye(sites)) @ random.normal(size=sites)
    present, psi, tables = np.zeros(sites, bool), [np.zeros(sites)], []
    for season in range(seasons):
        present = random.random(sites) < expit(predictor + PERSISTENCE * present)
        psi.append(psi[-1] * expit(predictor + PERSISTENCE) + (1 - psi[-1]) * expit(predictor))
        for wind in random.normal(size=(visits, sites)):
            seen = present & (random.random(sites) < expit(logit(detection) + WIND * wind))
            columns = {"site": range(sites), "season": season, "x": xy[:, 0], "y": xy[:, 1], "cover": cover}
            tables.append(pd.DataFrame(columns | {"wind": wind, "seen": 1 * seen}))
    points = geopandas.GeoDataFrame({"cover": cover}, geometry=geopandas.points_from_xy(*xy.T))
    truth = [start, COVER, *[PERSISTENCE] * (seasons > 1), logit(detection), WIND]
    return pd.concat(tables), points, np.array(psi[1:]), np.array(truth)


def one_survey(name, method, seed):
    scenario = SCENARIOS[name]
    table, points, psi, truth = simulate(np.random.default_rng([list(SCENARIOS).index(name), seed]), **scenario)
    surveys = geoocc.read_surveys(table, site="site", season="season", detections="seen", x="x", y="y", crs="local")
    occupancy = "cover" + " + spatial()" * bool(scenario["sigma"]) + " + autologistic()" * (scenario["seasons"] > 1)
    began = time.process_time()
    with parallel.using(1):
        fit = geoocc.fit(
            surveys, occupancy=occupancy, detection="wind", mesh=MESHES.get(name), method=method, seed=seed
        )
    seconds, rows = time.process_time() - began, []
    for row, true in zip(fit.summary().query("parameter == 'coefficient'").itertuples(), truth, strict=True):
        rows.append((f"{row.part} {row.term}", row.lower <= true <= row.upper, row.median - true))
    for season, true in enumerate(psi):
        found = fit.predict(points, seasons=season)
        rows.append(
            ("psi", ((found["lower"] <= true) & (true <= found["upper"])).mean(), (found["mean"] - true).mean())
        )
    results = pd.DataFrame(rows, columns=["quantity", "covered", "error"]).astype({"covered": float})
    return results.groupby("quantity", sort=False).mean(), fit.record["method"], fit.record["converged"], seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--surveys", type=int, default=100)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--processes", type=int, default=parallel.cores())
    options = parser.parse_args()
    for name in options.scenarios or SCENARIOS:
        with ProcessPoolExecutor(options.processes) as pool:
            work = pool.map(partial(one_survey, name, options.method), range(options.surveys))
            results, methods, converged, seconds = zip(*work, strict=True)
        print(f"\n{name}: {dict(Counter(methods))}, {sum(converged)} converged, median {np.median(seconds):.1f} CPU s")
        print("\n| Quantity | Coverage | Mean error |\n|---|---|---|")
        for quantity, found in pd.concat(results).groupby("quantity", sort=False):
            mean, error = found.mean(), found.sem()
            coverage = f"{100 * mean.covered:.1f}% ± {100 * error.covered:.1f}"
            print(f"| {quantity} | {coverage} | {mean.error:+.3f} ± {error.error:.3f} |", flush=True)


if __name__ == "__main__":
    main()
