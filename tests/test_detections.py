import json

import numpy as np
import pandas as pd
import pytest
from test_survey import photo
from test_survey import read as surveyed

from ttt_utils.errors import StudyError
from ttt_utils.field.detections import read_detections

PATHS = ["north/IMG_0001.JPG", "north/IMG_0002.JPG", "süd/IMG_0001.JPG", "süd/IMG_0002.JPG"]
BOX = [0.1, 0.2, 0.3, 0.4]
WHOLE_IMAGE = {"category": "0", "conf": 1.0, "bbox": [0, 0, 1, 1], "raw_classifications": {"classes": ["blank"]}}


def box(category="1", conf=0.9, bbox=BOX):
    return {"category": category, "conf": conf, "bbox": bbox}


def megadetector(*detections, paths=PATHS, **info):
    return {
        "info": {"format_version": "1.4", **info},
        "detection_categories": {"1": "animal", "2": "person", "3": "vehicle"},
        "images": [{"file": path, "detections": found} for path, found in zip(paths, detections, strict=False)],
    }


@pytest.fixture
def notes():
    return {}


@pytest.fixture
def read(tmp_path, notes):
    root = tmp_path / "photos"
    photos = pd.DataFrame({"path": PATHS, "clock": pd.NaT}, index=[10, 11, 12, 13])
    photos = photos.assign(file=[root / path for path in PATHS], camera=[path.split("/")[0] for path in PATHS])

    def reading(content, encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
        (tmp_path / "found.json").write_text(text, encoding)
        return read_detections(tmp_path / "found.json", photos, root, notes)

    return reading


def said(notes, words):
    return [case for note, cases in notes.items() if words in note for case in cases]


def test_each_photo_gets_its_surest_box_clipped(read, notes):
    overhanging = box("2", 0.8, [-0.1, 0.5, 0.3, 0.7])
    found = read(megadetector([box(conf=0.3), overhanging], [box(conf=0.19)], [], [box("3", 0.2)]))
    assert list(found) == ["box_left", "box_top", "box_width", "box_height", "kind", "detector_confidence"]
    assert found["kind"].to_dict() == {10: "person", 11: "empty", 12: "empty", 13: "vehicle"}
    assert found["detector_confidence"].tolist() == [0.8, 0.19, 0, 0.2]
    np.testing.assert_allclose(found.iloc[:, :4], [[0, 0.5, 0.2, 0.5], [np.nan] * 4, [np.nan] * 4, BOX])
    assert said(notes, "0.2 or more") == PATHS[1:3]


def test_the_files_own_threshold_counts(read):
    content = megadetector([box(conf=0.5)], [box(conf=0.8)], detector_metadata={"typical_detection_threshold": 0.8})
    assert read(content)["kind"].tolist() == ["empty", "animal"]


@pytest.mark.parametrize("other", [box("7", 0.99), box(conf=-0.99), box(conf=0.99, bbox=[1.0, 0.2, 0.1, 0.1])])
def test_unlisted_suppressed_and_outside_boxes_are_no_detections(read, other):
    found = read(megadetector([other], [other, box(conf=0.5)]))
    assert found["kind"].tolist() == ["empty", "animal"] and found["detector_confidence"].tolist() == [0, 0.5]


def test_failures_and_strangers_are_noted_and_not_taken_for_empty(read, notes):
    content = megadetector([box()], None, [], [], paths=[*PATHS[:2], "north/clip.mp4", "IMG_0002.JPG"])
    content["images"][1]["failure"] = "Failure image access"
    assert read(content).index.tolist() == [10]
    assert said(notes, "failed") == [PATHS[1]] and said(notes, "no answer") == PATHS[1:]
    assert said(notes, "Detections that match no photo") == ["north/clip.mp4"]
    assert said(notes, "Detections that fit several photos") == ["IMG_0002.JPG"]


def test_a_photo_that_is_listed_twice_keeps_the_surer_answer(read):
    assert read(megadetector([box()], [], paths=PATHS[:1] * 2))["kind"].to_dict() == {10: "animal"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_speciesnet_from_another_machine(read, encoding):
    ensembled = WHOLE_IMAGE | {"processed_classification": {"class": "blank"}}
    entries = [
        {"detections": [ensembled, box("2")], "failures": ["GEOLOCATION"]},
        {"detections": [ensembled], "failures": ["DETECTOR"]},
        {"detections": [ensembled]},
        {"detections": [box() | {"label": "animal"}], "prediction": "a;b;c;coyote"},
    ]
    paths = ["D:\\survey 2024\\" + path.replace("/", "\\") for path in PATHS]
    content = {"predictions": [{"filepath": path, **entry} for path, entry in zip(paths, entries, strict=True)]}
    assert read(content, encoding)["kind"].to_dict() == {10: "person", 12: "empty", 13: "animal"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\n", "not MegaDetector's or SpeciesNet's"),
        ("", "not MegaDetector's or SpeciesNet's"),
        ([], "has no `images`"),
        ({"images": [{"id": 1, "file_name": PATHS[0]}], "annotations": []}, "images.0.file"),
        (megadetector([box(bbox=[10, 20, 300, 400])]), "images.0.detections.0.bbox.0.*as shares"),
        (megadetector([box(conf=90)]), "images.0.detections.0.conf"),
        (megadetector([box(bbox=[0, 0, 1, 1])], detector="whole photo"), "boxes are whole photos"),
        (megadetector([box()], paths=["west/IMG_0009.JPG"]), "No entry .* west/IMG_0009.JPG"),
        (megadetector(), "no photo that a detector processed"),
        ({"predictions": [{"filepath": PATHS[0], "classifications": {}}]}, "no photo that a detector processed"),
        ({"predictions": [{"filepath": PATHS[0], "detections": [WHOLE_IMAGE]}]}, "no photo that a detector processed"),
    ],
)
def test_a_file_without_usable_boxes_is_refused_in_one_line(read, content, message):
    with pytest.raises(StudyError, match=message) as refusal:
        read(content)
    assert "\n" not in str(refusal.value)


def test_a_copy_lends_its_box_and_an_unreadable_photo_none(tmp_path):
    root = tmp_path / "card"
    for path, picture in zip(PATHS[:3], (0, 0, 1), strict=True):
        photo(root / path, picture=picture)
    (root / PATHS[3]).touch()
    (tmp_path / "found.json").write_text(json.dumps(megadetector([], [box()], [], [box("2")])))
    catalog = surveyed(root, detections=tmp_path / "found.json").data.catalog
    assert catalog["kind"].to_dict() == {0: "animal", 2: "empty"} and catalog.index.dtype == int
