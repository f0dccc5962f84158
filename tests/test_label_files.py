"""Label files as people and their tools write them."""

import json
import shutil
import unicodedata
import zipfile

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_survey import CLASSES, as_a_method_sees, photo, read

from ttt_utils.data import iwildcam
from ttt_utils.data.simulator import Simulation, simulate
from ttt_utils.data.tables import read_times
from ttt_utils.errors import StudyError
from ttt_utils.field.label_files import read_labels

CLEAN = "path,label,time\nnorth/a.jpg,red fox,2021-03-13 14:05:00\nsü/c.jpg,Élan,2021-04-02 03:00:00\nnorth/b.jpg,,\n"
LABELS = ["red fox", "", "", "Élan"]


@pytest.fixture
def root(tmp_path):
    for path in ("north/a.jpg", "north/b.jpg", "sü/a.jpg", "sü/c.jpg"):
        photo(tmp_path / "photos" / path)
    return tmp_path / "photos"


def labelled(root, content, name="labels.csv", **options):
    (file := root.parent / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(root, file, **options)


def labels(found):
    return found.files["label"].fillna("").tolist()


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "Survey of 2021\n\n" + CLEAN.replace("\n", "\n,,\n").replace(",", "\t"),
        CLEAN.replace(" 14:05:00", "T14:05:00+02:00").replace("red fox", "Red_Fox").replace(",,", ",N/A,NA"),
        CLEAN.upper().replace("/", "\\").replace("PATH", "File path"),
        unicodedata.normalize("NFD", CLEAN).replace("north/", "D:/field work/north/"),
        CLEAN.replace("time", "date,time").replace(" 14", ",14").replace(" 03", ",03"),
        CLEAN.replace("2021-03-13 14:05:00", "3/13/21 2:05 PM").replace("2021-04-02 03:00:00", "4/2/21 3:00 AM"),
        CLEAN.replace("2021-03-13", "2021:03:13").replace("2021-04-02", "2 Apr 2021").replace("sü/c", "c"),
        CLEAN.replace("north/b.jpg,,", 'north/b.jpg,"Élan,') + "sü/a.jpg,fox,skunk,2021-01-01 10:00\n",
        # Timelapse, Wildlife Insights and camtrapR
        "RootFolder,File,RelativePath,DateTime,Species\np,a.jpg,north,2021-03-13 14:05:00,red fox\n"
        "p,c.jpg,sü,2021-04-02 03:00:00,Élan",
        "deployment_id,filename,location,is_blank,identified_by,species,common_name,timestamp\n"
        "north,a.jpg,gs://x/1.jpg,0,Ann,vulpes,Red Fox,2021-03-13 14:05:00\n"
        "north,b.jpg,gs://x/2.jpg,1,Computer vision,,Blank,\nsü,c.jpg,gs://x/3.jpg,0,Ann,,Élan,2021-04-02 03:00:00",
        '"","Station","Species","DateTimeOriginal","Date","Time","Directory","FileName"\n'
        '"1","north","red fox",2021-03-13 14:05:00,2021-03-13,"14:05:00","C:/x/north","a.jpg"\n'
        '"2","sü","Élan",2021-04-02 03:00:00,2021-04-02,"03:00:00","C:/x/sü","c.jpg"',
    ],
)
def test_a_table_as_a_tool_saves_it_gives_the_clean_result(saved, root):
    clean = labelled(root, CLEAN)
    assert labels(clean) == LABELS and clean.files["time"].notna().sum() == 2
    pd.testing.assert_frame_equal(labelled(root, saved).files, clean.files)


@pytest.mark.parametrize(
    "second", ["path,label,time", "file,species,timestamp", "image,label,time,station,author,date"]
)
def test_a_workbook_gives_the_clean_result(second, root):
    def sheet(*rows):
        cells = ("".join(f'<c t="inlineStr"><is><t>{cell}</t></is></c>' for cell in row.split(",")) for row in rows)
        return f"<worksheet><sheetData><row>{'</row><row>'.join(cells)}</row></sheetData></worksheet>"

    heading, north, south, _ = CLEAN.splitlines()
    sheets = [sheet("station,camera,date,time", "A,1,,"), sheet(heading, north), sheet("South", second, south), sheet()]
    with zipfile.ZipFile(root.parent / "labels.xlsx", "w") as book:
        listed = "".join(f'<sheet name="{number}" r:id="{number}"/>' for number in range(4))
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="r"><sheets>{listed}</sheets></workbook>')
        link = '<Relationship Id="{0}" Type="{1}" Target="{2}"/>'
        kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/"
        links = "".join(link.format(number, kinds + "worksheet", f"worksheets/{number}.xml") for number in range(4))
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        main = link.format("book", kinds + "officeDocument", "xl/workbook.xml")
        book.writestr("_rels/.rels", f"<Relationships>{main}</Relationships>")
        for number, content in enumerate(sheets):
            book.writestr(f"xl/worksheets/{number}.xml", content)
    pd.testing.assert_frame_equal(read(root, root.parent / "labels.xlsx").files, labelled(root, CLEAN).files)
    with pytest.raises(StudyError, match="cannot be read as a workbook"):
        labelled(root, CLEAN, "text.xlsx")


def test_utf8_is_never_taken_for_another_encoding(root):
    assert labels(labelled(root, CLEAN.replace("red fox", "厄久冬拱厄久冬")))[::3] == ["厄久冬拱厄久冬", "Élan"]


def test_other_columns_can_be_named(root):
    saved = CLEAN.replace("label", "Art")
    with pytest.raises(StudyError, match="no column label, only: path, art, time"):
        labelled(root, saved)
    assert labels(labelled(root, saved, columns={"label": "Art"})) == LABELS
    assert labels(labelled(root, "path,label\n")) == [""] * 4


@pytest.mark.parametrize(
    ("row", "told"),
    [
        ("gone.jpg,empty,", "match no photo (1): line 5"),
        ("a.jpg,empty,", "fit several photos, and need their folders (1): line 5"),
        ("one/sü/a.jpg,empty,\ntwo/sü/a.jpg,empty,", "of another folder"),
        ("sü/a.jpg,empty,2020-01-01 10:00\nsü/a.jpg,empty,2020-01-02 10:00", "two cameras or two times"),
        ("sü/a.jpg,,03/04/2021 10:00", "ambiguous, and not used (write them as 2021-06-01 15:40:00) (1): line 5"),
        ("sü/a.jpg,,44268.59", "line 5: 44268.59"),
        ("sü/a.jpg,,2021-05-06 00:00:00", "line 5: 2021-05-06 00:00:00"),
        ("sü/a.jpg,empty,,more", "too many cells, which are left out (1): line 5"),
        ("sü/a.jpg,red fox,\nsü/a.jpg,Élan,", "several species"),
        ('sü/a.jpg,"fox, skunk",', "several species"),
        ("sü/a.jpg,red fox and skunk,", "several species"),
        ("sü/a.jpg,red fox?,", "in doubt"),
        ("sü/a.jpg,Unknown,", "in doubt"),
    ],
)
def test_a_bad_row_is_told_and_spoils_no_other(row, told, root):
    found = labelled(root, f"{CLEAN}{row}\n", classes=None)
    assert labels(found) == LABELS and found.files["time"].notna().sum() == 2
    assert told in " ".join(found.notes) and set(found.data.classes) <= set(CLASSES)


def test_bad_rows_of_both_files_are_told(root):
    (checked := root.parent / "checked.csv").write_text("path,label\nb.jpg,empty\nlost.jpg,empty\n")
    told = " ".join(labelled(root, f"{CLEAN}gone.jpg,empty,\n", verified=checked).notes)
    assert "Label rows that match no photo (1): line 5" in told
    assert "Verified rows that match no photo (1): line 3" in told


def test_stray_quotes_swallow_no_rows_but_a_note_may_have_lines(root):
    saved = 'path,label,notes\nnorth/a.jpg,Élan,"big\nb.jpg,Élan,\nsü/a.jpg,Élan,12"\nc.jpg,Élan,"old,\nlame"\n'
    found = labelled(root, saved)
    assert labels(found) == ["", "Élan", "Élan", "Élan"] and "left out (1): line 2" in " ".join(found.notes)


def test_labels_get_the_models_spelling_or_keep_their_own(root):
    found = labelled(root, "path,label\nnorth/a.jpg,Blank\nb.jpg,human\nc.jpg,black and white colobus\n")
    assert labels(found) == ["empty", "person", "", "black and white colobus"]
    found = labelled(root, "path,label\nnorth/a.jpg,blank\nb.jpg,blank\nc.jpg,nothing\nsü/a.jpg,fox", classes=None)
    assert found.data.classes == ("blank", "fox")


@pytest.mark.parametrize(
    ("heading", "cells", "expected"),
    [
        ("Animal,Empty", ["true,false", "false,true", "false,false"], ["", "empty", ""]),
        ("label", ["No ID", "0", "deer (2)"], ["", "", "deer"]),
        ("label", ["raccoon", "Raccoons", "raccoon"], ["raccoon"] * 3),
        ("Species1,Species2", ["deer,0", "fox,NA", "deer,fox"], ["deer", "fox", ""]),
        ("label", ["0", "1", "unknown"], ["0", "1", ""]),
    ],
)
def test_ticks_counts_and_plurals_make_no_classes(heading, cells, expected, root):
    saved = "path,{}\nnorth/a.jpg,{}\nb.jpg,{}\nsü/a.jpg,{}\n".format(heading, *cells)
    found = labelled(root, saved, classes=None)
    assert labels(found)[:3] == expected and set(found.data.classes) == set(expected) - {""}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("north/a.jpg,red fox,", ""),
        ("D:/elsewhere/a.jpg,red fox,", ""),
        ("a.jpg,red fox,north", ""),
        ("c.jpg,red fox,North", ""),
        ("north/a.jpg,red fox,\nsü/a.jpg,Élan,", "Élan"),
        ("D:/x/north/a.jpg,red fox,\nD:/x/sü/a.jpg,Élan,", "Élan"),
        ("a.jpg,red fox,west\nc.jpg,red fox,west\na.jpg,Élan,sü", "Élan"),
    ],
)
def test_a_camera_takes_no_other_cameras_rows(rows, expected, root):
    found = labelled(root / "sü", f"path,label,camera\n{rows}\n")
    assert labels(found) == [expected, ""] and set(found.files["camera"]) == {"sü"}
    assert "of another folder" in " ".join(found.notes)


def test_a_bare_name_means_its_cameras_folder(root):
    found = labelled(root, "filename,camera,label\na.jpg,north,red fox\nc.jpg,north,Élan\n")
    assert labels(found) == ["red fox", "", "", ""] and found.files["camera"].nunique() == 2


def test_cameras_count_by_site_and_a_missing_burst_joins_nothing(tmp_path):
    rows = [(site, burst) for site in ("S1", "S2") for burst in ("NA", "nan", "null", "-", "#N/A") * 2]
    saved = "file,label,site,camera,sequence_id\n"
    for number, (site, burst) in enumerate(rows):
        photo(tmp_path / "card" / site / "C1" / f"{number % 10}.jpg")
        saved += f"{number % 10}.jpg,red fox,{site},C1,{burst}\n"
    found = labelled(tmp_path / "card", saved)
    assert set(found.files["camera"]) == {"S1/C1", "S2/C1"} and all(labels(found))
    assert found.data.catalog["sequence"].is_unique


def test_a_time_without_seconds_leaves_the_clock_as_it_is(tmp_path):
    root = tmp_path / "card"
    for number in range(12):
        photo(root / f"{number}.jpg", f"2014:08:30 23:46:{4 * number:02}")
    rows = "".join(f"{number}.jpg,red fox,8/30/2014 23:46\n" for number in range(12))
    assert as_a_method_sees(labelled(root, "path,label,time\n" + rows)) == as_a_method_sees(read(root))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("2021-05-06 11:46:29 PM +02:00", "2021-05-06 23:46:29"),
        ("2021-05-06 23:46 GMT+2", "2021-05-06 23:46"),
        ("2021-05-06 11:46:29 PM PDT", "2021-05-06 23:46:29"),
        ("Thursday, May 6, 2021 12:46 a.m.", "2021-05-06 00:46"),
        ("06.05.21 23:46", "2021-05-06 23:46"),
        ("06-May-2021 23:46:29.5", "2021-05-06 23:46:29.5"),
        *((text, None) for text in ("21/05/06 11:46", "2021-00-00 10:00:00", "2021-05-06 24:10:00", "2021-05-06", "")),
    ],
)
def test_a_time_is_the_cameras_own_or_none(written, expected):
    assert str(read_times(pd.Series([written])).item()) == str(pd.Timestamp(expected))


@settings(max_examples=30, deadline=None)
@given(
    st.lists(st.datetimes(pd.Timestamp("2001"), pd.Timestamp("2060")), max_size=5),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%y-%m-%d"]),
)
def test_a_column_of_dates_is_read_rightly_or_not_at_all(times, spelling):
    found = read_times(pd.Series([time.strftime(f"{spelling} %H:%M:%S.%f") for time in times], dtype=str))
    assert all(pd.isna(ours) or ours == time for ours, time in zip(found, times, strict=True))
    if "Y" in spelling and any(time.day > 12 for time in times):
        assert found.notna().all()


def test_of_our_own_table_only_what_a_person_touched_is_a_label(root):
    saved = (
        "path,camera,time,prediction,unadapted_prediction,label,verified,model_prediction\n"
        "north/a.jpg,x,2021-03-13 14:05:00,red fox,empty,,,empty\nnorth/b.jpg,x,,Élan,empty,,,Élan\n"
        "sü/a.jpg,x,,empty,empty,person,x,empty\nsü/c.jpg,x,,Élan,empty,,x,Élan\n"
    )
    found = labelled(root, saved)
    assert labels(found) == ["red fox", "", "person", "Élan"]
    assert as_a_method_sees(found) == as_a_method_sees(read(root))
    with pytest.raises(StudyError, match="does not show which a person checked"):
        labelled(root, "path,prediction,unadapted_prediction\nnorth/b.jpg,Élan,empty\n")


@pytest.mark.parametrize("mark", ["x", "WAHR", "✔️", "n", "FALSCH", "wrong", "?", "-", "todo", "nein"])
def test_only_a_clear_yes_is_a_mark(mark, root):
    yes = mark in ("x", "WAHR", "✔️")
    for saved in ("prediction,model_prediction,verified\nb.jpg,empty,empty", "label,Empty\nb.jpg,"):
        found = labelled(root, f"path,{saved},{mark}\n")
        assert labels(found)[1] == ("empty" if yes else "")
        assert (f"line 2: {mark}" in " ".join(found.notes)) == (not yes and mark not in ("n", "FALSCH"))


def test_our_own_table_may_gain_or_lose_a_column(root):
    saved = "path,prediction,unadapted_prediction,label,species\nb.jpg,empty,empty,,Élan\n"
    assert labels(labelled(root, saved, columns={"label": "species"}))[1] == "Élan"
    found = labelled(root, saved, columns={"label": "prediction"})
    assert not any(labels(found)) and "without `model_prediction`" in " ".join(found.notes)


def test_coco_gives_labels_and_bursts_despite_odd_dates(root):
    images = [
        {"id": 0, "file_name": "north/a.jpg", "datetime": "2021-00-00 10:00:00", "seq_id": "s", "frame_num": 10},
        {"id": 1, "file_name": "north/b.jpg", "datetime": "2021-03-13 24:10:00", "seq_id": "s", "frame_num": 9},
        {"id": 2, "file_name": "sü/c.jpg", "datetime": "2021-04-02 03:00:00"},
    ]
    content = {
        "images": images,
        "categories": [{"id": number, "name": name} for number, name in enumerate(CLASSES)],
        "annotations": [{"image_id": image, "category_id": name} for image, name in ((0, 1), (0, 1), (2, 2))],
    }
    found = labelled(root, json.dumps(content), "labels.json")
    north = found.data.catalog.query("camera == 'north'")
    assert labels(found) == LABELS and found.files["time"].notna().sum() == 1
    assert north["path"].tolist() == ["north/b.jpg", "north/a.jpg"] and north["sequence"].nunique() == 1
    with pytest.raises(StudyError, match="not COCO Camera Traps"):
        labelled(root, "[1]", "labels.json")


def test_camtrap_dp_gives_a_persons_observations_of_photos_and_events(root):
    (root.parent / "deployments.csv").write_text("deploymentID,locationName\n1,ridge\n2,ridge\n")
    (root.parent / "media.csv").write_text(
        "mediaID,deploymentID,timestamp,filePath,fileName\n"
        "a,1,2021-03-13T14:05:00+02:00,north/a.jpg,\nb,1,2021-03-13T15:00:00+02:00,north/b.jpg,\n"
        "c,2,2021-04-02T03:00:00+02:00,https://example.org/file,c.jpg\n"
    )
    found = labelled(
        root,
        "deploymentID,mediaID,eventStart,eventEnd,observationType,scientificName,classificationMethod\n"
        "1,,2021-03-13T12:05:00Z,2021-03-13T12:06:00Z,animal,red fox,human\n"
        "1,b,,,animal,red fox,machine\n2,c,,,blank,,\n",
        "observations.csv",
    )
    assert labels(found) == ["red fox", "", "", "empty"] and set(found.files["camera"]) == {"ridge"}
    assert str(found.files["time"].iloc[0]) == "2021-03-13 14:05:00"


def test_a_blank_or_odd_time_in_a_data_set_costs_only_that_time(tmp_path, capsys):
    folder = simulate(tmp_path, Simulation(3, 1, 1, photos_per_camera=12))
    clean = iwildcam.read(folder)[1]
    table = pd.read_csv(folder / "metadata.csv")
    table.loc[:1, "datetime"] = ["", "2021-00-00 10:00:00"]
    table.to_csv(folder / "metadata.csv", index=False)
    pd.testing.assert_frame_equal(iwildcam.read(folder)[1], clean.assign(time=clean["time"][2:]))
    assert "gives 2 photos no time" in capsys.readouterr().err


def test_the_real_samples_are_read(real_data, tmp_path):
    formats = real_data / "formats"
    table = read_labels(formats / "serengeti-coco-camera-traps.json", {}, {})
    assert set(table["camera"]) == {"E03"} and table["time"].nunique() == table["burst"].nunique() == 2
    root = shutil.copytree(formats / "sd-card-photos", tmp_path / "photos")
    found = read(root, package := formats / "camtrap-dp" / "example" / "datapackage.json")
    assert labels(found) == [""] * 4 and "a machine classified" in found.notes[1] and "WAD" in found.notes[0]
    assert (read_labels(package, {}, {})["label"] == "Rattus norvegicus").sum() == 28
