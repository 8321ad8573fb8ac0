"""A real QGIS with the plugin in a scratch profile. Only the files real_*.py use it, and run.py runs those."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


class Qgis:
    def __init__(self, home):
        self.prefix = os.environ["GEOOCC_QGIS"]
        self.environment = os.environ | {
            "QT_QPA_PLATFORM": "offscreen",
            "QGIS_CUSTOM_CONFIG_PATH": str(home),
            "QGIS_PLUGINPATH": str(home / "plugins"),
            "XDG_RUNTIME_DIR": str(home),
        }
        subprocess.run([sys.executable, "-m", "geoocc", "qgis-plugin", "--out", home / "plugin.zip"], check=True)
        zipfile.ZipFile(home / "plugin.zip").extractall(home / "plugins")
        enabled = self.call("qgis_process", "plugins", "enable", "geoocc_qgis")
        assert enabled.returncode == 0, enabled.stderr

    def call(self, *command, stdin=None):
        command = ["micromamba", "run", "-p", self.prefix, *map(str, command)]
        return subprocess.run(command, env=self.environment, input=stdin, capture_output=True, encoding="utf-8")

    def attempt(self, algorithm, **inputs):
        stdin = json.dumps({"inputs": inputs}, default=str)
        return self.call("qgis_process", "run", f"geoocc:{algorithm}", "-", stdin=stdin)

    def run(self, algorithm, **inputs):
        done = self.attempt(algorithm, **inputs)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)["results"]

    def desktop(self, scene, *arguments):
        """What a function of desktop.py returns, when it runs in QGIS's own Python."""
        done = self.call("python", HERE / "desktop.py", scene, *arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="session")
def qgis(tmp_path_factory):
    return Qgis(tmp_path_factory.mktemp("profile"))


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """The sample layers and surveys, in a folder with an awkward name."""
    folder = tmp_path_factory.mktemp("study") / "Île d'été & co"
    for name in ("meshes", "sample_rasters", "examples"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("results"))
    return folder
