"""Independent events: the photos of one species at one camera, until a long enough gap."""

import pandas as pd

from ttt_utils.data.photos import kind_of

UNKNOWN = "unknown"
_BURST = ["camera", "burst"]
_PRESENCE = ["camera", "species"]


def sightings(photos: pd.DataFrame, minutes: float = 30) -> pd.DataFrame:
    """The rows, each of one photo and one name, with their `species`, its `kind` and, if they are in one, `event`.

    They need `path`, `camera`, `time`, `burst`, `prediction`, `confidence` and `verified`. The `confidence` becomes 1
    for a person's label, and missing where the burst overruled the frame.
    """
    rows = photos.reset_index(drop=True).astype({"time": "datetime64[us]", "prediction": str})
    kinds = {name: kind_of(name) for name in rows["prediction"].unique()} | {UNKNOWN: UNKNOWN}
    # Empty frames have no vote, since an animal often leaves after the first.
    shown = ~rows["prediction"].map(kinds).isin(["empty", UNKNOWN])
    confidence = rows["confidence"].mask(rows["verified"], 1.0)
    weights = ["verified", "confidence", "frames"]
    votes = rows.assign(confidence=confidence, frames=1)[shown].groupby([*_BURST, "prediction"])[weights].sum()
    ranked = votes.reset_index().sort_values(weights, ascending=False)
    winner = rows[_BURST].join(ranked.groupby(_BURST)["prediction"].first(), on=_BURST)["prediction"]
    species = rows["prediction"].mask(shown & ~rows["verified"], winner)
    rows = rows.assign(species=species, kind=species.map(kinds))
    rows["confidence"] = confidence.where(species == rows["prediction"])
    return rows.assign(event=_event_numbers(rows[shown], minutes))


def _event_numbers(rows: pd.DataFrame, minutes: float) -> pd.Series:
    """A burst is never split. Nothing tells bursts without a time apart, so those of one presence share a number."""
    keys = [*_PRESENCE, "burst"]
    bursts = rows.groupby(keys)["time"].agg(start="min", end="max").sort_values([*_PRESENCE, "start"])
    last_seen = bursts.groupby(_PRESENCE)["end"].cummax().groupby(_PRESENCE).shift()
    goes_on = (bursts["start"] - last_seen).dt.total_seconds() < 60 * minutes
    undated = bursts["start"].isna()
    goes_on |= undated & (undated.groupby(_PRESENCE).cumsum() > 1)
    return rows[keys].join((~goes_on).cumsum().rename("event"), on=keys)["event"].astype("Int64")


def events_of(seen: pd.DataFrame) -> pd.DataFrame:
    """A row for each event of the `sightings`. It is verified if any photo is, and has the best one's confidence."""
    events = seen.sort_values(["time", "path"]).groupby("event")
    return events.agg(
        camera=("camera", "first"),
        species=("species", "first"),
        start=("time", "min"),
        end=("time", "max"),
        photos=("path", "nunique"),
        bursts=("burst", "nunique"),
        confidence=("confidence", "max"),
        verified=("verified", "any"),
        path=("path", "first"),
        path_verified=("verified", "first"),
    )


def record_table(events: pd.DataFrame) -> pd.DataFrame:
    """camtrapR's columns, as `recordTable(deltaTimeComparedTo = "lastRecord")` fills them, and then ours."""
    start = events["start"].dt.strftime("%Y-%m-%d %H:%M:%S")
    gap = events["start"] - events.groupby(_PRESENCE)["end"].shift()
    seconds = gap.dt.total_seconds().fillna(0).where(start.notna())
    return pd.DataFrame(
        {
            "Station": events["camera"],
            "Species": events["species"],
            "DateTimeOriginal": start,
            "Date": events["start"].dt.strftime("%Y-%m-%d"),
            "Time": events["start"].dt.strftime("%H:%M:%S"),
            "delta.time.secs": seconds.round().astype("Int64"),
            "delta.time.mins": (seconds / 60).round(1),
            "delta.time.hours": (seconds / 3600).round(1),
            "delta.time.days": (seconds / 86400).round(1),
            "Directory": events["path"].str.replace("/?[^/]*$", "", regex=True),
            "FileName": events["path"].str.replace(".*/", "", regex=True),
            "n_images": events["photos"],
            "start": start,
            "end": events["end"].dt.strftime("%Y-%m-%d %H:%M:%S"),
            **events[["photos", "bursts", "confidence"]],
            "verified": events["verified"].map({True: "yes", False: "no"}),
            # Record tables are read as label files, where no machine's answer may pass for a person's.
            "classificationMethod": events["path_verified"].map({True: "human", False: "machine"}),
        }
    )
