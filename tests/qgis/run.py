"""Run the plugin's tests in a real QGIS: python tests/qgis/run.py [pytest options]

GEOOCC_QGIS names a conda environment that holds QGIS. Without it, micromamba installs one in .venv-qgis.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent

if __name__ == "__main__":
    if shutil.which("micromamba") is None:
        sys.exit("These tests run QGIS through micromamba, which is not on PATH. Install it from conda-forge.")
    prefix = Path(os.environ.get("GEOOCC_QGIS") or HERE.parents[1] / ".venv-qgis").absolute()
    if not (prefix / "bin" / "qgis_process").exists():
        if os.environ.get("GEOOCC_QGIS"):
            sys.exit(f"GEOOCC_QGIS is {prefix}, which has no bin/qgis_process.")
        channel = ["--override-channels", "-c", "conda-forge"]
        subprocess.run(["micromamba", "create", "-y", "-q", "-p", prefix, *channel, "qgis=3.44"], check=True)
    os.environ["GEOOCC_QGIS"] = str(prefix)
    sys.exit(pytest.main([*map(str, sorted(HERE.glob("real_*.py"))), *sys.argv[1:]]))
