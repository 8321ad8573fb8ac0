"""The examples in the docs run, and their links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import geopandas
import pytest

import geoocc

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "examples/README.md",
    ROOT / "benchmarks/README.md",
    *sorted(ROOT.glob("docs/*.md")),
]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def test_the_guide_and_every_python_example_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, code in blocks(ROOT / "docs/guide.md"):
        if language == "toml":
            Path(code.splitlines()[0].removeprefix("# ")).write_text(code, encoding="utf-8")
        for words in map(shlex.split, code.splitlines() if language == "sh" else ()):
            if words[0] == "cd":
                monkeypatch.chdir(words[1])
            else:
                done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True, check=False)
                assert done.returncode == 0, done.stderr
    promised = re.findall(r"^\| `(\S+)` \|", (ROOT / "docs/guide.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert promised and all(Path("results", name).exists() for name in promised)

    shutil.copy("landcover.tif", "landcover_2050.tif")
    shutil.copy(ROOT / "meshes/districts.gpkg", "reserves.gpkg")
    geopandas.read_file("results/layers.gpkg", layer="sites", rows=5).geometry.to_file("new_sites.gpkg")
    for page in PAGES:
        names = {"geoocc": geoocc, "fit": geoocc.load("results")}
        for code in (code for language, code in blocks(page) if language == "python"):
            exec(compile(code, str(page), "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_project_snippets_are_valid_and_links_resolve(page, tmp_path):
    for code in (code for language, code in blocks(page) if language == "toml"):
        surveys = "" if "surveys" in tomllib.loads(code) else '\n[surveys]\npath = "s.csv"\ndetections = "y"\n'
        (tmp_path / "project.toml").write_text(code + surveys, encoding="utf-8")
        assert geoocc.read_project(tmp_path / "project.toml")
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
