"""Many species: their folders, richness, resuming, and clusters."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from studies import PROJECT, contents, elevation, read_band, write_raster, write_study

import geoocc
from geoocc import parallel, progress
from geoocc.errors import GeooccError, GeooccWarning
from geoocc.project.richness import write_richness


def study(folder, *names, text=PROJECT, **options):
    return write_study(folder, text.replace('"owl"', json.dumps(names)), **options)


def run(path, out=None, **options):
    return geoocc.run_project(path, out, fit_only=True, **options)


def test_each_species_gets_its_results_and_richness_is_their_sum(tmp_path):
    path, results = study(tmp_path, "owl", "ghost", "../maps", "absent"), tmp_path / "results"
    table = tmp_path / "surveys.csv"
    table.write_text(table.read_text().replace("wren", "../maps"))
    status = geoocc.run_project(path)
    assert status["status"].tolist() == ["fitted", "skipped", "fitted", "skipped"]
    assert "no detections" in status["reason"][1] and "no column" in status["reason"][3]
    assert pd.read_csv(results / "species.csv")["folder"].dropna().tolist() == ["owl", "_maps"]
    maps = [results / name / "maps/occupancy.tif" for name in ("owl", "_maps")]
    assert np.allclose(read_band(results / "maps/richness.tif"), sum(map(read_band, maps)))
    assert np.allclose(read_band(results / "maps/richness.tif", 2), np.hypot(*(read_band(one, 2) for one in maps)))
    assert (results / "maps/richness.qml").exists()
    assert geoocc.read_project(path).for_species("owl").fit().summary().equals(geoocc.load(results / "owl").summary())

    before = contents(results)
    assert run(path).attrs["reused"] == 2 and contents(results) == before


def test_richness_by_season_on_grids_that_differ(tmp_path):
    text = PROJECT.replace('elev = "dem.tif"', "").replace("scale(elev)", "1").replace("x =", 'season = "year"\nx =')
    project = geoocc.read_project(write_study(tmp_path, text, years=(2020, 2021)))
    surveys = project.read_surveys()
    west = surveys.select(surveys.xy[surveys.site, 0] < 505_000)
    for name, one in {"all": surveys, "west": west}.items():
        project.fit(one).write_maps(tmp_path / name, only="occupancy")
    write_richness({name: tmp_path / name for name in ("all", "west")}, tmp_path / "sum")
    richness = read_band(tmp_path / "sum/richness_2021.tif")
    expected = sum(np.nanmean(read_band(tmp_path / name / "occupancy_2021.tif")) for name in ("all", "west"))
    assert np.allclose(richness[np.isfinite(richness)], expected) and 0.3 < np.isfinite(richness).mean() < 0.7


def test_a_stopped_batch_resumes_but_changes_are_never_taken_for_done(tmp_path):
    path, results = study(tmp_path, "owl", "wren", "jay"), tmp_path / "results"

    def stop(stage, fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), progress.listening(stop):
        run(path)
    assert run(path).attrs["reused"] == 2
    (results / "jay/summary.csv").write_text("damaged")
    assert run(path).attrs["reused"] == 2
    earlier = (tmp_path / "dem.tif").stat()
    write_raster(tmp_path / "dem.tif", elevation().T)
    os.utime(tmp_path / "dem.tif", ns=(earlier.st_atime_ns, earlier.st_mtime_ns))
    assert run(path).attrs["reused"] == 0
    path.write_text(path.read_text() + "seed = 2")
    assert run(path).attrs["reused"] == 0

    pd.read_csv(tmp_path / "surveys.csv").assign(jay=0).to_csv(tmp_path / "surveys.csv", index=False)
    with pytest.warns(GeooccWarning, match="moved to"):
        run(path)
    assert not (results / "jay/model.geoocc").exists() and (results / "jay/previous/model.geoocc").exists()


def test_a_problem_of_all_species_is_one_error(tmp_path):
    with pytest.raises(GeooccError, match=r"^The model uses 'rain'"):
        run(study(tmp_path, "owl", "wren", text=PROJECT.replace('"wind"', '"rain"')))
    assert not (tmp_path / "results").exists()


def same_results(first, second):
    tables = [{name: data for name, data in contents(one).items() if name.endswith(".csv")} for one in (first, second)]
    return tables[0] == tables[1] and len(tables[0]) > 4


def test_processes_share_one_mesh_and_agree_with_one_process(tmp_path):
    text = PROJECT.replace("scale(elev)", "spatial()") + 'method = "laplace"\n[mesh]\nmax_edge = "3 km"'
    path = study(tmp_path, "owl", "wren", text=text)
    table = pd.read_csv(tmp_path / "surveys.csv")
    table.assign(owl=table["owl"].where(table["east"] < 507_000)).to_csv(tmp_path / "surveys.csv", index=False)
    run(path, tmp_path / "one")
    with parallel.using(2):
        run(path, tmp_path / "many", processes=True)
    assert same_results(tmp_path / "one", tmp_path / "many")
    assert np.array_equal(*(geoocc.load(tmp_path / "many" / name).model.mesh.nodes for name in ("owl", "wren")))


def test_a_cluster_that_loses_a_worker_gives_the_local_results(tmp_path):
    distributed = pytest.importorskip("distributed")
    path = study(tmp_path, "owl", "wren", "jay", "tit")
    run(path, tmp_path / "local")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster:
        killed = []

        def kill_one(stage, fraction):
            if fraction > 0 and not killed:
                busy = max(list(cluster.scheduler.workers.values()), key=lambda worker: len(worker.processing))
                nanny = next(one for one in cluster.workers.values() if one.worker_address == busy.address)
                killed.append(len(busy.processing))
                os.kill(nanny.pid, 9)

        with progress.listening(kill_one):
            run(path, tmp_path / "cluster", scheduler=cluster.scheduler_address)
    assert killed and same_results(tmp_path / "local", tmp_path / "cluster")
