"""Independent events, against cases worked out by hand."""

import io

import pandas as pd
import pytest

from ttt_utils.field.events import events_of, record_table, sightings

PHOTOS = """path,camera,time,burst,prediction,confidence,verified
A/01.jpg,A,2021-05-31 23:50:00,1,fox,0.6,
A/02.jpg,A,2021-05-31 23:50:01,1,rabbit,0.9,
A/03.jpg,A,2021-05-31 23:50:02,1,fox,0.7,
A/04.jpg,A,2021-06-01 00:00:00,2,deer,0.5,
A/05.jpg,A,2021-06-01 00:00:01,2,empty,0.9,
A/06.jpg,A,2021-06-01 00:00:02,2,empty,0.9,
A/07.jpg,A,2021-06-01 00:20:01,3,fox,0.8,
A/08.jpg,A,2021-06-01 00:50:01,4,fox,0.4,
A/09.jpg,A,,4,fox,0.5,
A/10.jpg,A,,5,fox,0.3,
A/11.jpg,A,,6,fox,0.2,
A/12.jpg,A,,7,badger,0.6,
B/01.jpg,B,2021-05-31 23:55:00,8,rabbit,0.9,
B/02.jpg,B,2021-05-31 23:55:01,8,fox,0.1,yes
B/03.jpg,B,2021-05-31 23:55:02,8,rabbit,0.9,
B/04.jpg,B,2021-06-01 12:00:00,9,deer;fox,0.2,yes
B/05.jpg,B,2021-06-01 13:00:00,10,unknown,0.2,yes
B/06.jpg,B,2021-06-01 14:00:00,11,empty,0.2,yes
"""
# At A, the rabbit is outvoted, and one frame among empty ones is a deer. The fox's gap across midnight is 29:59, and
# its next is 30:00. A/09 has its burst's time, and the next three have none. At B, a person overrules two frames.
EVENTS = """camera,species,start,end,photos,bursts,confidence,verified
A,badger,,,1,1,0.6,False
A,deer,2021-06-01 00:00:00,2021-06-01 00:00:00,1,1,0.5,False
A,fox,2021-05-31 23:50:00,2021-06-01 00:20:01,4,2,0.8,False
A,fox,2021-06-01 00:50:01,2021-06-01 00:50:01,2,1,0.5,False
A,fox,,,2,2,0.3,False
B,deer,2021-06-01 12:00:00,2021-06-01 12:00:00,1,1,1.0,True
B,fox,2021-05-31 23:55:00,2021-05-31 23:55:02,3,1,1.0,True
B,fox,2021-06-01 12:00:00,2021-06-01 12:00:00,1,1,1.0,True
"""


@pytest.fixture
def photos():
    table = pd.read_csv(io.StringIO(PHOTOS), parse_dates=["time"])
    table["prediction"] = table["prediction"].str.split(";")
    return table.assign(verified=table["verified"] == "yes").explode("prediction")


def independent_events(photos, minutes=30):
    return events_of(sightings(photos, minutes))


@pytest.mark.parametrize("seed", range(3))
def test_events_across_midnight_and_with_missing_times_in_any_order(photos, seed):
    events = independent_events(photos.sample(frac=1, random_state=seed))
    assert events.loc[:, :"verified"].to_csv(index=False, lineterminator="\n") == EVENTS


@pytest.mark.parametrize(("minutes", "photo_counts"), [(0, [3, 1, 2, 2]), (30.01, [6, 2]), (1e12, [6, 2])])
def test_the_gap_never_splits_a_burst_or_dates_a_photo(photos, minutes, photo_counts):
    events = independent_events(photos, minutes)
    assert events.query("camera == 'A' and species == 'fox'")["photos"].tolist() == photo_counts


def test_the_record_table_measures_from_the_last_photo_of_the_species(photos):
    lines = record_table(independent_events(photos)).loc[:, :"n_images"].to_csv(index=False).splitlines()
    assert lines[0] == (
        "Station,Species,DateTimeOriginal,Date,Time,delta.time.secs,delta.time.mins,delta.time.hours,delta.time.days,"
        "Directory,FileName,n_images"
    )
    assert lines[3:6] == [
        "A,fox,2021-05-31 23:50:00,2021-05-31,23:50:00,0,0.0,0.0,0.0,A,01.jpg,4",
        "A,fox,2021-06-01 00:50:01,2021-06-01,00:50:01,1800,30.0,0.5,0.0,A,08.jpg,2",
        "A,fox,,,,,,,,A,10.jpg,2",
    ]


def test_without_confidences_most_frames_win(photos):
    burst = photos.head(3).assign(prediction=["fox", "badger", "fox"], confidence=float("nan"))
    assert independent_events(burst)["species"].tolist() == ["fox"]


def test_no_animal_and_no_clock(photos):
    assert record_table(independent_events(photos.assign(prediction="empty"))).empty
    events = independent_events(photos.assign(time=None))
    assert events["photos"].tolist() == [1, 1, 8, 1, 4]
