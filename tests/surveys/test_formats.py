"""Camtrap DP, camtrapR and eBird."""

import json
import shutil

import numpy as np
import pytest

from geoocc.errors import GeooccError
from geoocc.surveys import read_species, read_surveys

DEPLOYMENTS = """deploymentID,locationID,latitude,longitude,deploymentStart,deploymentEnd,cameraModel
d1,A,51.1,4.1,2020-05-01T00:00:00+02:00,2020-05-10T00:00:00+02:00,old
d2,A,51.1,4.1,2020-05-12T00:00:00+02:00,2020-05-18T12:00:00+02:00,new
d3,B,51.2,4.2,2020-05-03T00:00:00Z,2020-05-17T00:00:00Z,new
"""
OBSERVATIONS = """observationID,deploymentID,eventStart,observationLevel,observationType,scientificName
1,d1,2020-05-07T22:00:00Z,event,animal,Vulpes vulpes
2,d1,2020-05-08T03:00:00+02:00,media,animal,Vulpes vulpes
3,d2,2020-05-13T03:00:00+02:00,event,animal,Vulpes vulpes
4,d3,2020-05-09T23:59:59Z,event,animal,Vulpes vulpes
5,d3,2020-06-01T00:00:00Z,event,animal,Vulpes vulpes
6,d3,2020-05-17T00:00:00Z,event,animal,Meles meles
7,d3,2020-05-11T00:00:00Z,event,blank,
"""


def package(folder, deployments=DEPLOYMENTS, observations=OBSERVATIONS, path="observations.csv"):
    folder.mkdir(exist_ok=True)
    (folder / "deployments.csv").write_text(deployments)
    (folder / "observations.csv").write_text(observations)
    descriptor = {
        "resources": [{"name": "deployments", "path": "deployments.csv"}, {"name": "observations", "path": path}],
        "taxonomic": [{"scientificName": "Vulpes vulpes", "vernacularNames": {"eng": "red fox"}}],
    }
    (folder / "datapackage.json").write_text(json.dumps(descriptor))
    return folder


def test_camtrap_dp_occasions_are_half_open(tmp_path):
    folder = package(tmp_path / "cameras")
    for source in (folder, folder / "datapackage.json", shutil.make_archive(folder, "zip", tmp_path, "cameras")):
        surveys = read_surveys(source, detections="Red fox")
        assert list(surveys.site_ids[surveys.site]) == list("AAABB")
        assert list(surveys.detections) == [0, 1, 0, 1, 0]
        assert list(surveys.visit_values("effort")) == [7, 5, 3.5, 7, 7]
        assert list(surveys.visit_values("date")) == [122, 129, 136, 124, 131]
        assert list(surveys.visit_values("cameraModel")) == ["old", "new", "new", "new", "new"]
        assert surveys.dropped == {"observations outside their deployment": 1}
        assert surveys.geometry[0].coords[0] == (4.1, 51.1)


def test_camtrap_dp_days_as_trials_and_many_species(tmp_path):
    names = ["Vulpes vulpes", "Meles meles", "Vulpes vulpis"]
    fox, badger, typo = read_species(package(tmp_path), detections=names, trials="effort", season="year").values()
    assert (list(fox.detections), list(fox.trials), fox.seasons) == ([0, 2, 0, 1, 0], [7, 5, 4, 7, 7], ("2020",))
    assert list(badger.detections) == [0, 0, 0, 0, 1]
    assert "Did you mean 'Vulpes vulpes'" in str(typo)


@pytest.mark.parametrize("days", [0.5, 1, 3, 30])
def test_camtrap_dp_effort_adds_up(tmp_path, days):
    surveys = read_surveys(package(tmp_path), detections="Vulpes vulpes", occasion_days=days)
    assert list(np.bincount(surveys.site, surveys.visit_values("effort"))) == [15.5, 14]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"path": "https://example.invalid/observations.csv"}, "outside the package"),
        ({"path": "../observations.csv"}, "outside the package"),
        ({"path": "absent.csv"}, "incomplete"),
        ({"observations": OBSERVATIONS.replace("3,d2", "3,d9")}, "deploymentID d9"),
        ({"deployments": DEPLOYMENTS.replace("2020-05-10", "2020-04-10")}, "row 2.*before the start"),
        ({"deployments": DEPLOYMENTS.replace("2020-05-03T00:00:00Z", "03/05/2020")}, "row 4.*not a time"),
    ],
)
def test_camtrap_dp_refusals(tmp_path, change, message):
    with pytest.raises(GeooccError, match=message):
        read_surveys(package(tmp_path, **change), detections="Vulpes vulpes")


@pytest.mark.parametrize("header", ['"o1","o2"', '"2009-04-02_2009-04-08","2009-04-09_2009-04-15"'])
def test_camtrapr(tmp_path, header):
    (history := tmp_path / "history.csv").write_text(f'"",{header}\n"007",0,1\n"B",NA,0\n"C",0,0\n')
    (effort := tmp_path / "effort.csv").write_text(f'"",{header}\n"B",NA,2.5\n"C",0,1\n"007",7,6\n')
    assert len(read_surveys(history, detections="fox").site) == 5
    surveys = read_surveys(history, detections="fox", effort=effort)
    assert (list(surveys.site_ids), list(surveys.detections)) == (["007", "B", "C"], [0, 1, 0, 0])
    assert list(surveys.visit_values("effort")) == [7, 6, 2.5, 1]
    assert "o1" in header or list(surveys.visit_values("date")) == [92, 99, 99, 99]
    with pytest.raises(GeooccError, match="cannot be its `trials`"):
        read_surveys(history, detections="fox", effort=effort, trials="effort")
    effort.write_text(f'"",{header}\n"B",NA,2.5\n"007",7,6\n')
    with pytest.raises(GeooccError, match="station C"):
        read_surveys(history, detections="fox", effort=effort)


def test_ebird_zero_filled(tmp_path):
    (path := tmp_path / "zf.csv").write_text(
        "checklist_id,locality_id,latitude,longitude,observation_date,time_observations_started,"
        "all_species_reported,scientific_name,observation_count,species_observed\n"
        + "".join(
            f"{checklist},{name},{count},{count != '0'}\n"
            for checklist, counts in {
                "S1,L1,42.1,-76.1,2019-06-01,06:30:00,TRUE": "X0",
                "G2,L1,42.1,-76.1,2019-06-02,07:00:00,TRUE": "03",
                "S3,L2,42.2,-76.2,2019-06-03,08:00:00,FALSE": "01",
            }.items()
            for name, count in zip(["Strix varia", "Bubo virginianus"], counts, strict=True)
        )
    )
    surveys = read_surveys(path, detections="Strix varia")
    assert (list(surveys.site_ids), list(surveys.detections)) == (["L1"], [1, 0])
    assert list(surveys.visit_values("observation_date")) == [152, 153]
    assert list(surveys.visit_values("time_observations_started")) == [6.5, 7]
    assert surveys.dropped == {"incomplete checklists": 1}
    with pytest.raises(GeooccError, match="several species"):
        read_surveys(path, detections="species_observed")
    path.write_text("".join(line for line in path.read_text().splitlines(True) if "Bubo" not in line))
    assert list(read_surveys(path, detections="observation_count").detections) == [1, 0]


def test_ebird_sightings_with_sampling_events(tmp_path):
    (events := tmp_path / "sampling.txt").write_text(
        "LOCALITY ID\tLATITUDE\tLONGITUDE\tSAMPLING EVENT IDENTIFIER\tALL SPECIES REPORTED\tGROUP IDENTIFIER\tNOTE\t\n"
        'L1\t42.1\t-76.1\tS1\t1\tG1\t"windy\t\n'
        "L1\t42.1\t-76.1\tS2\t1\tG1\t\t\n"
        'L1\t42.1\t-76.1\tS3\t1\t\t2" of snow\t\n'
        "L2\t42.2\t-76.2\tS4\t1\t\t\t\n"
        "L2\t42.2\t-76.2\tS5\t0\t\t\t\n"
    )
    (sightings := tmp_path / "ebd.txt").write_text(
        "COMMON NAME\tSCIENTIFIC NAME\tOBSERVATION COUNT\tSAMPLING EVENT IDENTIFIER\tGROUP IDENTIFIER\t\n"
        "Barred Owl\tStrix varia\tX\tS2\tG1\t\n"
        "Barred Owl\tStrix varia\t2\tS5\t\t\n"
    )
    surveys = read_surveys(sightings, checklists=events, detections="Barred Owl")
    assert (list(surveys.visit), list(surveys.detections)) == (["S1", "S3", "S4"], [1, 0, 0])
    with pytest.raises(GeooccError, match="sightings only"):
        read_surveys(sightings, detections="Barred Owl")
