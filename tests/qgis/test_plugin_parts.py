import ast
import configparser
import json
import os
import random
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import geoocc
from geoocc.model.formula import parse_formula
from geoocc.model.trends import trend_terms
from geoocc.project.syntax import read_toml
from geoocc.qgis.packaging import PLUGIN, write_plugin
from geoocc.qgis.plugin import Cancelled, PluginError, child
from geoocc.qgis.plugin.formulas import MODELS, Columns, build_formulas, distinct, term, with_season_noise
from geoocc.qgis.plugin.program import child_environment, find_program
from geoocc.qgis.plugin.project_file import NAME, drafting, to_toml

RESPELT = {"a`b": "a'b"}
AWKWARD = [*RESPELT, "wind speed", "été", "h (m)", "a^2", "{season}", "x~y|z", "1st", "a.b"]


def test_any_text_survives_the_project_file(tmp_path):
    generator = random.Random(1)
    letters = "ab\"'\\\n\t\x7f\x01 #=[]{}.,é森🦉\u201c\u201d\u2018\xa0"
    names = AWKWARD + ["".join(generator.choices(letters, k=8)) for _ in range(300)]
    table = {name: {"path": name, "labels": {"1": name}, "share": [1, 2.5], "categorical": True} for name in names}
    text = to_toml({"covariates": table, "mesh": {"path": None}}, tmp_path)
    assert tomllib.loads(text) == {"covariates": table}
    (tmp_path / NAME).write_text(text, encoding="utf-8")
    assert read_toml(tmp_path / NAME) == {"covariates": table}


def test_only_paths_inside_the_folder_are_relative(tmp_path):
    paths = {"path": tmp_path / "out" / "inputs-1" / "a.gpkg", "sites": tmp_path / "b.gpkg"}
    read = tomllib.loads(to_toml({"surveys": paths}, tmp_path / "out"))
    assert read["surveys"] == {"path": "inputs-1/a.gpkg", "sites": paths["sites"].as_posix()}


def test_a_run_keeps_earlier_project_files_and_a_failed_one_leaves_nothing(tmp_path):
    def attempt(text, error=None, *, published=False):
        with drafting(tmp_path / "out") as draft:
            draft.project.write_text(text)
            (draft.layers / "surveys").write_text(text)
            if published or not error:
                (tmp_path / "new").write_text(text)
                (tmp_path / "new").replace(tmp_path / "out" / "model.geoocc")
            if error:
                raise error

    with pytest.raises(Cancelled):
        attempt("never", Cancelled)
    assert not list(tmp_path.iterdir())
    attempt("first")
    with pytest.raises(Cancelled):
        attempt("second", Cancelled, published=True)
    with pytest.raises(PluginError):
        attempt("third", PluginError)
    files = {path.relative_to(tmp_path / "out").as_posix(): path for path in tmp_path.rglob("*") if path.is_file()}
    assert {name: path.read_text() for name, path in files.items()} == {
        NAME: "second",
        "model.geoocc": "second",
        "inputs-2/surveys": "second",
        "qgis-fit-earlier-1.toml": "first",
        "inputs-1/surveys": "first",
    }


@pytest.mark.parametrize("name", AWKWARD)
def test_geoocc_reads_every_model_with_the_names_as_given(name):
    for model in MODELS:
        covariate = [term(name, "scale")]
        formulas = build_formulas(model, occupancy=covariate, detection=[term(name, "iid")], season=name, region=name)
        assert len(formulas) == (4 if model.dynamic else 2)
        for part, text in formulas.items():
            read = parse_formula(text, part)
            assert {*read.variables, *read.groups} == {RESPELT.get(name, name)}


@pytest.mark.parametrize("seasons", range(2, 7))
def test_trend_models_allow_for_noise_between_seasons_as_geoocc_does(seasons):
    assert [model.trend for model in MODELS] == ["scale({season})" in model.terms for model in MODELS]
    assert with_season_noise("scale(`an né`)", "an né", seasons) == " + ".join(trend_terms("an né", seasons))


def test_no_model_has_a_blank_formula():
    for model in MODELS:
        formulas = build_formulas(model, occupancy=[], detection=[], season="year", region="region")
        assert all(parse_formula(text, part).text for part, text in formulas.items())


def test_a_model_says_what_it_lacks():
    assert build_formulas(MODELS[1], occupancy=[], detection=[]) == {"occupancy": "1", "detection": "1"}
    for model, lack in ((MODELS[2], "regions"), (MODELS[3], "season")):
        with pytest.raises(PluginError, match=lack):
            build_formulas(model, occupancy=[], detection=[])


@pytest.mark.parametrize("name", [*AWKWARD, "µm", "1", "a=b", "end\\", "", "WIND"])
def test_a_layer_gets_a_name_that_a_formula_reads_back(name):
    given = distinct(name, ["wind"])
    assert given.lower() != "wind" and "=" not in given
    assert parse_formula(term(given, "scale"), "occupancy").variables == [given]


@pytest.mark.parametrize(
    ("picked", "renames"),
    [(["y1", "y2", "y3"], False), (["y3", "y1"], True), (["May", "June"], True), (["n_1", "n_2"], True)],
)
def test_geoocc_reads_exactly_the_visits_that_were_picked(picked, renames):
    counts = {"y1": 1, "y2": 2, "y3": 4, "May": 8, "June": 16, "n_1": 32, "n_2": 64, "n": 96}
    table = pd.DataFrame([counts | {"days1": 101, "days2": 102, "days3": 103, "wind1": 1, "wind2": 2, "wind3": 3}])
    columns = Columns(list(table))
    names = {"detections": columns.detections(picked), "trials": columns.trials(["days1", "days2", "days3"])}
    wind = columns.covariate("wind2")
    surveys = geoocc.read_surveys(table.rename(columns=columns.renamed), **names)
    assert surveys.detections.tolist() == sorted(counts[name] for name in picked)
    assert surveys.visit_values(wind).tolist() == columns.visits == (surveys.trials - 100).tolist()
    assert bool(columns.renamed) == renames


def test_numbered_fields_of_a_long_table_stay_apart():
    columns = Columns(["y", "pc1", "pc2"])
    assert (columns.detections(["y"]), columns.covariate("pc1"), columns.trials([])) == ("y", "pc1", None)


def test_the_child_gets_none_of_qgis(tmp_path):
    home, own = tmp_path / "OSGeo4W", str(tmp_path / "tools")
    foreign = ["PYTHONHOME", "PYTHONPATH", "PROJ_LIB", "PROJ_DATA", "GDAL_DATA", "GDAL_DRIVER_PATH", "OSGEO4W_ROOT"]
    path = os.pathsep.join([str(home / "bin"), own])
    given = dict.fromkeys(foreign, str(home)) | {"PATH": path, "GDAL_CACHEMAX": "64", "TEMP": "t"}
    clean = child_environment(given, f"{own}/geoocc")
    assert not clean.keys() & set(foreign)
    assert [clean[key] for key in ("PATH", "GDAL_CACHEMAX", "TEMP", "GEOOCC_PROGRESS")] == [own, "64", "t", "lines"]
    assert child_environment(given, str(home / "bin" / "geoocc"))["PATH"] == path


def test_the_program_is_found_on_windows(tmp_path):
    def install(folder, name="geoocc.exe"):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / name).touch()
        return str(tmp_path / folder / name)

    def find(setting=""):
        names = {"USERPROFILE": str(tmp_path), "APPDATA": str(tmp_path), "PATH": str(tmp_path / "bin")}
        return find_program(setting, names, windows=True)

    with pytest.raises(PluginError, match="not found"):
        find()
    for folder in ("miniforge3/envs/owls/Scripts", "Python/Python39/Scripts", "Python/Python312/Scripts", "bin"):
        assert [install(folder)] == find()
    python = install("my env", "python.exe")
    assert find(f'"{python}"') == [python, "-m", "geoocc"]
    for wrong in (str(tmp_path / "absent.exe"), install("bin", "geoocc.bat")):
        with pytest.raises(PluginError, match="not a program"):
            find(wrong)


class Feedback:
    def __init__(self, cancel_on=None):
        self.calls, self.cancel_on = [], cancel_on

    def __getattr__(self, method):
        return lambda value: self.calls.append((method, value))

    def isCanceled(self):
        return any(method == self.cancel_on for method, _ in self.calls)


def test_progress_warnings_and_errors_are_relayed():
    lines = ["PROGRESS 0.250 Fitting", "Warning: <b>é", "Error: site <b>&"]
    code = f"import sys; print(*{lines!a}, sep='\\n', file=sys.stderr); sys.exit(2)"
    feedback = Feedback()
    with pytest.raises(PluginError, match=r"^site <b>&$"):
        child.run([sys.executable, "-c", code], feedback)
    assert feedback.calls[1:] == [("setProgressText", "Fitting"), ("setProgress", 25), ("pushWarning", lines[1])]
    with pytest.raises(PluginError, match=r"(?s)exit status 1.*ZeroDivisionError"):
        child.run([sys.executable, "-c", "1 / 0"], feedback)


@pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="It reads /proc to see who is left.")
def test_cancelling_ends_a_worker_that_ignores_the_interrupt():
    worker = "import os, signal, time; signal.signal(2, signal.SIG_IGN); print(os.getpid()); time.sleep(60)"
    code = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {worker!r}]).wait()"
    feedback = Feedback(cancel_on="pushConsoleInfo")
    with pytest.raises(Cancelled):
        child.run([sys.executable, "-c", code], feedback)
    command_line = Path("/proc", feedback.calls[1][1], "cmdline")
    assert not command_line.exists() or not command_line.read_bytes()


def test_the_zip_stands_alone_and_finds_this_installation(tmp_path):
    with zipfile.ZipFile(write_plugin(tmp_path / "my plugin é.zip")) as archive:
        archive.extractall(tmp_path)
    metadata = configparser.ConfigParser()
    metadata.read(tmp_path / PLUGIN / "metadata.txt")
    assert metadata["general"]["version"] == geoocc.__version__
    assert (tmp_path / PLUGIN / metadata["general"]["icon"]).is_file()
    imported = set()
    for path in (tmp_path / PLUGIN).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes(), feature_version=(3, 9))):
            if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
                imported.add(getattr(node, "module", node.names[0].name).partition(".")[0])
    assert imported - sys.stdlib_module_names == {"qgis", "processing", "osgeo"}
    code = f"import json, {PLUGIN}.program as program; print(json.dumps(program.find_program('', {{}})))"
    found = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True)
    assert json.loads(found.stdout) == [sys.executable, "-m", "geoocc"]
    with pytest.raises(geoocc.GeooccError, match=r"\.zip"):
        write_plugin(tmp_path / "surveys.csv")
