"""The evidence of which photos belong together: clocks, serial numbers, bursts, and copies of one photo.

Where there is none, the pixels' digests give the order. They say nothing of a name or a label.
"""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from ttt_utils.data.pixels import Pixels
from ttt_utils.data.tables import YEAR_FIRST, read_times
from ttt_utils.field.folders import Notes

BURST_GAP = pd.Timedelta(seconds=5)
MOST_AT_ONE_INSTANT = 10
EARLIEST = pd.Timestamp("2001-01-01")  # a clock that lost its power restarts in 1970, 1980 or 2000
COMPARED = 200  # of a camera's photos, with a copy that may be its own
_YEAR_LAST = r"(?<!\d)(\d\d[-_.]?\d\d[-_.]?20\d\d[-_ ]?\d\d[-_.]?\d\d[-_.]?\d\d)(?!\d)"


def read_clocks(files: pd.DataFrame, notes: Notes) -> pd.DataFrame:
    """With each photo's own `clock`, `burst` and `frame`: from the `time` in its tags or, failing that, its name."""
    clock = read_times(files["time"])
    names = files["path"][clock.isna()].str.replace(".*/", "", regex=True)
    named = read_times(names.str.extract(rf"(?<!\d)({YEAR_FIRST}(?:\s(?i:[ap]m)\b)?)(?:\d{{3}})?(?!\d)")[0].fillna(""))
    notes["Photos with no time in their tags, whose names give one"] = files["path"][named.dropna().index]
    digits = names[named.isna()].str.extract(_YEAR_LAST)[0].str.replace(r"\D", "", regex=True)
    # The cellular cameras that write the year last are American.
    layout, order = "%m%d%Y%H%M%S", "month first, as no first number is over 12"
    if digits.str[:2].astype(float).max() > 12:
        layout, order = "%d%m%Y%H%M%S", "day first"
    year_last = pd.to_datetime(digits, format=layout, errors="coerce").dropna()
    notes[f"Photos with no time in their tags, whose names give one ({order})"] = files["path"][year_last.index]
    counters = names.str.extract(r"(?i)(?<![a-z])seq[-_]?(\d+)(?:\D+(\d+))?")
    clock = clock.fillna(named).fillna(year_last)
    return files.assign(clock=clock, burst=counters[0], frame=counters[1].astype(float))


def split_by_serial(files: pd.DataFrame, notes: Notes) -> pd.Series:
    """Cameras that share a folder: modems' numbers in names, or serial numbers in tags that take turns in time.

    One serial number after another is a replacement, which looks at the same scene.
    """
    tagged = files[files["serial"] != ""].dropna(subset="clock").sort_values(["clock", "serial"])
    serials = tagged.groupby("camera")["serial"]
    turns = (tagged["serial"] != serials.shift()).groupby(tagged["camera"]).transform("sum")
    serial = files["path"].str.extract(r"(?:^|/)(\d{15})[-_][^/]*$")[0]
    serial = serial.fillna(tagged["serial"][turns > serials.transform("nunique")])
    split = (files["camera"] + "/" + serial)[serial.groupby(files["camera"]).transform("nunique") > 1].dropna()
    notes["Cameras that share a folder, told apart by their serial numbers"] = split
    return split.combine_first(files["camera"])


def originals(photos: pd.DataFrame, pixels: Pixels) -> pd.Series:
    """For each photo the one that is kept of its copies: those with its pixels and, if they have one, its clock."""
    clock = photos["clock"].fillna(photos.groupby("digest")["clock"].transform("min"))
    photos = photos.assign(picture=photos.groupby(["digest", clock], dropna=False).ngroup(), distance=np.inf)
    distinct = photos.drop_duplicates(["camera", "picture"]).sort_values("digest")
    shared = distinct["picture"].duplicated(keep=False)
    # Copies that strayed belong to the camera whose other photos look like them, or else to the larger one.
    for camera, copies in distinct[shared].groupby("camera"):
        others = distinct[~shared & (distinct["camera"] == camera)][:COMPARED]
        if len(others):
            distances = cdist(_thumbnails(pixels, copies), _thumbnails(pixels, others))
            distinct.loc[copies.index, "distance"] = distances.min(1)
    digests = distinct.groupby("camera")["digest"]
    ranked = distinct.assign(size=-digests.transform("size"), content=digests.transform("sum"))
    kept = ranked.sort_values(["distance", "size", "content", "camera"])["picture"].drop_duplicates()
    return photos["picture"].map(pd.Series(kept.index, kept))


def _thumbnails(pixels: Pixels, photos: pd.DataFrame) -> np.ndarray:
    array, step = pixels.array, max(1, pixels.size[0] // 32)
    return np.stack([array[row][::step, ::step].flatten() for row in photos.index])


def arrange(photos: pd.DataFrame, notes: Notes) -> pd.DataFrame:
    """By camera and time, with a `sequence` for each burst."""
    camera = photos["camera"]
    time = photos["time"]
    digests = photos["digest"]
    notes["Cameras whose clock was reset, so that its dates are wrong but its intervals hold"] = camera[time < EARLIEST]
    notes["Photos with no time, which get no neighbours from the order of the files"] = photos["path"][time.isna()]
    trigger = digests.groupby([camera, photos["burst"]]).transform("min").fillna(digests)
    stopped = trigger.groupby([camera, time]).transform("nunique") > MOST_AT_ONE_INSTANT
    notes[f"Cameras with over {MOST_AT_ONE_INSTANT} photos at one instant, which is taken for a stopped clock"] = (
        camera[stopped]
    )
    photos = photos.assign(time=time.mask(stopped), trigger=trigger, place=digests.groupby(camera).transform("min"))
    photos = photos.sort_values(["place", "camera", "time", "trigger", "frame", "digest"])
    run = bursts_by_time(photos).where(photos["burst"].isna())
    return photos.assign(sequence=photos.groupby(["camera", "burst", run], sort=False, dropna=False).ngroup() + 1)


def bursts_by_time(photos: pd.DataFrame) -> pd.Series:
    """Their numbers, for photos that are in order of camera and time."""
    close = photos.groupby("camera")["time"].diff() <= BURST_GAP
    return (~close).cumsum()
