"""All 12 Hubbard Brook species, each with a spatial field: `fit`, `run`, and a run with nothing left to do.

python benchmarks/species.py [fit run resume] [--quick] [--data FOLDER]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import parser

SPECIES = ["AMRE", "BAWW", "BHVI", "BLBW", "BLPW", "BTBW", "BTNW", "CAWA", "MAWA", "NAWA", "OVEN", "REVI"]
CASES = {"fit": ("fit", "fits"), "run": ("run", "runs"), "resume": ("run", "runs")}
PROJECT = """
[surveys]
path = {surveys}
sites = {sites}
site = "site"
detections = {species}
x = "x"
y = "y"
crs = "EPSG:26919"

[covariates]
elev = {{ path = {elevation}, nearest = "100 m" }}

[model]
occupancy = "scale(elev) + I(scale(elev) ** 2) + spatial()"
detection = "scale(day) + scale(tod)"
"""


def main() -> None:
    arguments = parser(__doc__, data=True)
    options = arguments.parse_args()
    if set(options.cases) - set(CASES):
        arguments.error(f"the cases are {', '.join(CASES)}")
    data, species = Path(options.data).resolve() / "data/hubbard_brook", SPECIES[-2:] if options.quick else SPECIES
    files = {"surveys": "hbef_2015.csv", "sites": "sites.csv", "elevation": "elevation.tif"}
    paths = {key: json.dumps((data / name).as_posix()) for key, name in files.items()}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "project.toml").write_text(PROJECT.format(species=json.dumps(species), **paths))
        for case in options.cases or CASES:
            command, out = CASES[case]
            start = time.perf_counter()
            said = subprocess.check_output(
                [sys.executable, "-m", "geoocc", command, ".", "--out", out], cwd=folder, text=True
            )
            outcome = next(line for line in said.splitlines() if line.startswith("Fitted"))
            print(f"{case:7} {time.perf_counter() - start:6.1f} s  {outcome}", flush=True)


if __name__ == "__main__":
    main()
