"""`ttt-study survey`: the tables that it reads and asks for, its page, and its Camtrap DP package."""

import html
import io
import json
from pathlib import Path

import frictionless
import jsonschema
import pandas as pd
import pytest
from referencing import Registry
from referencing.jsonschema import DRAFT4
from test_events import EVENTS, PHOTOS

from ttt_utils.errors import StudyError
from ttt_utils.field.label_files import read_labels
from ttt_utils.field.summary import write_survey
from ttt_utils.files import write_csv
from ttt_utils.study.cli import main

NAMES = {"fox": "Vulpes vulpes", "deer": "Capreolus capreolus", "badger": "Meles meles"}
PROJECT = ["Hedgerows", "A wildlife trust", "Simple random", "both", "No"]
HEADING = "camera,latitude,longitude,utc_offset,start,end\n"


@pytest.fixture
def table():
    photos = pd.read_csv(io.StringIO(PHOTOS), dtype=str).fillna("")
    return photos.assign(status="ok", model_prediction=photos["prediction"].mask(photos["verified"] == "yes", "rabbit"))


@pytest.fixture
def survey(tmp_path):
    """Runs it, and gives what it said."""

    def run(table, deployments=None):
        said = []
        write_csv(tmp_path / "predictions.csv", table, "utf-8-sig")
        if deployments:
            (tmp_path / "mine.csv").write_text(deployments, encoding="utf-8")
        write_survey(tmp_path / "predictions.csv", tmp_path, deployments and tmp_path / "mine.csv", 30, said.append)
        return "\n".join(said)

    return run


def read(file):
    return pd.read_csv(file, dtype=str, keep_default_na=False)


def fill_in(out):
    answers = {
        "cameras.csv": {"latitude": "-33,9", "longitude": "18.4", "utc_offset": "UTC-3:30"},
        "scientific-names.csv": {"scientific_name": lambda rows: rows["species"].map(NAMES).fillna("Animalia")},
        "project.csv": {"value": PROJECT},
    }
    for name, columns in answers.items():
        read(out / name).assign(**columns).to_csv(out / name, sep=";", index=False)


def with_odd_names(table):
    table = table.replace({"camera": {"A": "=<b>$1$ é", "B": "NA"}, "prediction": {"badger": "@<i>x"}})
    return table.assign(path="-" + table["path"].str.replace(".", "..")).replace("badger", "@<i>x")


def test_the_command_gives_the_events_worked_out_by_hand(table, tmp_path, capsys):
    others = table.head(2).assign(status=["cut short", "not a photo"], path=["C/1.jpg", "C/2.txt"], prediction="wolf")
    write_csv(tmp_path / "p.csv", pd.concat([table, others]), "utf-8-sig")
    assert main(["survey", str(tmp_path / "p.csv"), "--out", str(tmp_path / "survey")]) == 0
    events, expected = read(tmp_path / "survey" / "events.csv"), read(io.StringIO(EVENTS))
    columns = ["Station", "Species", "start", "end", "photos", "bursts", "confidence", "verified"]
    assert events[columns].values.tolist() == expected.replace({"True": "yes", "False": "no"}).values.tolist()
    said = capsys.readouterr().out
    assert "at a camera: 5. Those that rest on unverified photos alone: 3." in said
    assert "not in Camtrap DP (4): A/09.jpg" in said and "in no event (1): B/05.jpg" in said
    labels = read_labels(tmp_path / "survey" / "events.csv", {}, {}).query("label != ''")
    assert labels["path"].tolist() == ["B/04.jpg", "B/04.jpg"]


def test_corrections_in_a_spreadsheet_are_a_persons(table, survey, tmp_path):
    table["time"] = pd.to_datetime(table["time"]).dt.strftime("%d/%m/%Y %H:%M")
    table.loc[3, "prediction"] = "Foxes, Otter"
    table.loc[11, "verified"] = "WAHR"
    table.loc[14, "prediction"] = "otter"
    survey(table)
    events = read(tmp_path / "events.csv").query("verified == 'yes'")
    assert events[["Station", "Species", "Time", "photos"]].values.tolist()[:3] == [
        ["A", "badger", "", "1"],
        ["A", "fox", "23:50:00", "5"],
        ["A", "otter", "00:00:00", "1"],
    ]


def test_a_correction_of_a_copy_holds_for_its_photo(table, survey, tmp_path):
    copies = table.loc[[11, 13]].assign(copy_of=table["path"], path=["copy 1.jpg", "copy 2.jpg"], prediction="otter")
    remark = pd.DataFrame({"camera": ["checked in June"]})
    assert "count once (2)" in survey(pd.concat([table, copies, remark]))
    events = read(tmp_path / "events.csv")
    assert events.query("Species == 'otter'")[["FileName", "photos", "verified"]].values.tolist() == [
        ["12.jpg", "1", "yes"]
    ]
    assert set(events["Species"]) == {"deer", "fox", "otter"}


def test_a_table_without_bursts_gets_them_from_its_times(table, survey, tmp_path):
    survey(table.query("camera == 'A'")[["path", "camera", "time", "prediction", "confidence", "status"]])
    assert read(tmp_path / "events.csv")["photos"].tolist() == ["1", "1", "4", "1", "3"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": "01/02/2021 10:00"}, "line 2: time is '01/02/2021 10:00'"),
        ({"confidence": "93"}, "between 0 and 1"),
        ({"status": "damaged"}, "no row with the status ok"),
        ({"camera": ""}, "line 2: camera"),
    ],
)
def test_predictions_that_cannot_be_read(table, survey, change, message):
    with pytest.raises(StudyError, match=message):
        survey(table.assign(**change))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A,118.2 W,,,,", "line 2: latitude"),
        ("A,,,Europe/Paris,,", "line 2: utc_offset"),
        ("A,,,,01/02/2021,03/04/2021", "line 2: start"),
        ("A,,,,2021-06-02,2021-06-01", "after the start"),
        ("A,1,1,,,\nA,2,2,,,", "on one row"),
    ],
)
def test_deployments_that_cannot_be_read(table, survey, rows, message):
    with pytest.raises(StudyError, match=message):
        survey(table, HEADING + rows)


def test_a_table_of_something_else_is_no_table_of_deployments(table, survey):
    with pytest.raises(StudyError, match="none of the columns camera"):
        survey(table, "Kamera,Breite\nA,1\n")


def test_it_asks_for_what_is_missing_and_never_touches_the_answers(table, survey, tmp_path):
    said = survey(table)
    assert "cameras.csv: utc_offset of these cameras (2): A, B" in said and "(3): badger, deer, fox" in said
    assert not (tmp_path / "camtrap-dp").exists()
    fill_in(tmp_path)
    answers = {name: (tmp_path / name).read_bytes() for name in ("cameras.csv", "scientific-names.csv", "project.csv")}
    assert "fill" not in survey(table) and len(list(tmp_path.glob("camtrap-dp/*"))) == 4
    table.loc[3, ["camera", "prediction"]] = "C", "otter"
    said = survey(table)
    assert "latitude of these cameras (1): C" in said and "these species (1): otter" in said
    assert not list(tmp_path.glob("camtrap-dp/*"))  # it would disagree with the events
    assert answers == {name: (tmp_path / name).read_bytes() for name in answers}


def test_active_days_and_deployments(table, survey, tmp_path):
    table = table.replace({"camera": {"A": "007"}})
    survey(table)
    assert (tmp_path / "survey.html").read_text("utf-8").count("<td>≈ 2") == 2
    fill_in(tmp_path)
    rows = ["7,1,2,1,20/05/2021,31/05/2021", "7,1,2,2,31/05/2021 23:55,02/06/2021", "b,1,2,UTC,1/6/2021,3/6/2021"]
    said = survey(table, HEADING + "\n".join([*rows, "C,1,2,-7,1/6/2021,1/6/2021"]))
    assert "still count (3): B/01.jpg" in said and "with no photos (1): C" in said
    page = (tmp_path / "survey.html").read_text("utf-8")
    assert 'class="estimated"' not in page and page.count('class="unverified"') == 3
    assert [row.split("<td>")[1].split()[0] for row in page.split('"days"')[1].split("<tr>")[2:]] == ["14", "3", "1"]
    places = read(tmp_path / "camtrap-dp" / "deployments.csv").set_index("deploymentID")
    assert places["deploymentEnd"]["007_2"] == "2021-06-02T23:59:59+02:00"
    assert places.index[places["timestampIssues"] == "true"].tolist() == ["B_1"]
    media = read(tmp_path / "camtrap-dp" / "media.csv")
    assert media["deploymentID"].value_counts().to_dict() == {"007_1": 3, "007_2": 5, "B_1": 6}


@pytest.mark.parametrize("change", [{"time": ""}, {"prediction": "empty"}, {"time": "", "prediction": "empty"}])
def test_no_times_or_no_animals(table, survey, tmp_path, change):
    survey(table.assign(**change))
    fill_in(tmp_path)
    assert ("no photo has one" if "time" in change else "camtrap-dp/") in survey(table.assign(**change))


def test_names_stay_text(table, survey, tmp_path):
    survey(with_odd_names(table))
    page = (tmp_path / "survey.html").read_text("utf-8")
    assert html.escape("=<b>$1$ é") in page and "<b>$" not in page and "<i>" not in page and "<img" not in page
    assert read(tmp_path / "events.csv").iloc[0, :2].tolist() == ["'=<b>$1$ é", "'@<i>x"]
    assert read(tmp_path / "cameras.csv")["camera"].tolist() == ["'=<b>$1$ é", "NA"]


def test_only_a_persons_classifications_come_back_as_labels(table, survey, tmp_path):
    # A machine's empty frame lies between two that a person saw.
    table.loc[[3, 5], ["prediction", "verified"]] = "deer", "yes"
    survey(table)
    fill_in(tmp_path)
    survey(table)
    labels = read_labels(tmp_path / "camtrap-dp", {}, {}).query("label != ''").set_index("path")["label"]
    assert labels.to_dict() == {
        "A/04.jpg": NAMES["deer"],
        "A/06.jpg": NAMES["deer"],
        "B/02.jpg": NAMES["fox"],
        "B/04.jpg": f"{NAMES['deer']};{NAMES['fox']}",
        "B/05.jpg": "unknown",
        "B/06.jpg": "blank",
    }
    assert set(read(tmp_path / "camtrap-dp" / "media.csv")["filePublic"]) == {"false"}
    events = read(tmp_path / "camtrap-dp" / "observations.csv").query("observationLevel == 'event'")
    assert events["classificationMethod"].tolist() == ["machine", "machine", "machine", "human", "machine", "human"]


@pytest.mark.parametrize("renamed", [pd.DataFrame.copy, with_odd_names])
def test_the_package_is_valid(table, survey, tmp_path, real_data, renamed):
    table.loc[[6, 7], ["prediction", "model_prediction"]] = [["person"] * 2, ["car"] * 2]
    survey(renamed(table))
    fill_in(tmp_path)
    survey(renamed(table))
    standard, folder = real_data / "formats" / "camtrap-dp", tmp_path / "camtrap-dp"
    package = json.loads((folder / "datapackage.json").read_bytes())
    # The profile refers to two schemas on the web, for which frictionless's own stand in.
    geojson = json.loads((Path(frictionless.__file__).parent / "assets" / "profiles" / "geojson.json").read_bytes())
    general = DRAFT4.create_resource(frictionless.Package.metadata_profile)
    offline = Registry().with_resource("https://specs.frictionlessdata.io/schemas/data-package.json", general)
    offline = offline.with_resource("http://json.schemastore.org/geojson.json", DRAFT4.create_resource(geojson))
    profile = json.loads((standard / package.pop("profile").rpartition("/")[2]).read_bytes())
    validator = jsonschema.Draft4Validator(profile, registry=offline, format_checker=jsonschema.FormatChecker())
    validator.validate(json.loads((folder / "datapackage.json").read_bytes()))
    for resource in package["resources"]:
        resource["schema"] = json.loads((standard / resource["schema"].rpartition("/")[2]).read_bytes())
    report = frictionless.Package(package, basepath=str(folder)).validate()
    assert report.valid, report.flatten(["type", "message"])
    assert [task.stats["rows"] for task in report.tasks] == [2, 14, 22]
