"""`ttt-study survey`, and the files that it leaves: events, a page of plots and a Camtrap DP package."""

from collections.abc import Callable
from pathlib import Path

import jinja2
import pandas as pd

from ttt_utils.errors import StudyError
from ttt_utils.field.camtrap_dp import write_package
from ttt_utils.field.events import UNKNOWN, events_of, record_table, sightings
from ttt_utils.field.folders import Notes, in_number_order, told
from ttt_utils.field.forms import offer_cameras, read_deployments, read_project, read_scientific_names
from ttt_utils.field.prediction_files import read_predictions
from ttt_utils.files import delivering, write_csv

PACKAGE = "camtrap-dp"
NAMED = 10  # of the cameras or species that need filling in


def write_survey(
    predictions: Path, out: Path, deployments: Path | None, minutes: float, say: Callable[[str], object] = print
) -> None:
    """The arguments are those of `ttt-study survey`. The package waits until its `gaps` are filled in."""
    if not minutes >= 0:
        raise StudyError(f"--minutes cannot be {minutes}. Give 0 or more.")
    notes, gaps = Notes(), Notes()
    seen = sightings(read_predictions(predictions, notes), minutes)
    events = events_of(seen).sort_values("camera", key=in_number_order, kind="stable")
    cameras = deployments or offer_cameras(out / "cameras.csv", set(seen["camera"]))
    places = read_deployments(cameras, seen, notes, gaps)
    dated = _in_deployments(seen.dropna(subset="time"), places)
    names = read_scientific_names(out / "scientific-names.csv", set(seen["species"][seen["kind"] == "animal"]), gaps)
    project = read_project(out / "project.csv", gaps)

    notes["Photos that nobody could identify, which are in no event"] = seen["path"][seen["kind"] == UNKNOWN]
    notes["Photos outside their camera's dates, which still count"] = dated["path"][dated["outside"]]
    notes[
        "Photos with no time, which make one undated event for each camera and species, and are not in Camtrap DP"
    ] = seen["path"][seen["time"].isna()]
    remarks = told(notes)
    asked = [f"  {gap}" for gap in told(gaps, NAMED)]
    presences = events.groupby(["camera", "species"])["verified"].any()
    counts = (
        f"Independent events: {len(events):,}, with a gap of {minutes:g} minutes. Presences of a species at a camera: "
        f"{len(presences):,}. Those that rest on unverified photos alone: {(~presences).sum():,}."
    )
    with delivering(out, f"{PACKAGE}/*") as new:
        write_csv(new / "events.csv", record_table(events), "utf-8-sig")
        (new / "survey.html").write_text(_page(events, places, [counts, *remarks]), encoding="utf-8")
        if len(dated) and not asked:
            write_package(new / PACKAGE, dated, places, names, project)
    say("\n".join([*remarks, counts]))
    if dated.empty:
        say("Written: events.csv and survey.html. Camtrap DP needs times, and no photo has one.")
    elif asked:
        say("Written: events.csv and survey.html. For Camtrap DP, fill these in (add any missing row), and run again:")
        say("\n".join(asked))
    else:
        say(f"Written: events.csv, survey.html and {PACKAGE}/.")


def _in_deployments(seen: pd.DataFrame, places: pd.DataFrame) -> pd.DataFrame:
    """With the `deployment` that last started at each photo's camera, or else its first. `places` are in that order."""
    starts = places.dropna(subset="start").reset_index(names="deployment")
    starts = starts[["camera", "start", "end", "deployment"]].astype({"camera": seen["camera"].dtype})
    rows = pd.merge_asof(seen.sort_values("time"), starts, left_on="time", right_on="start", by="camera")
    first = rows["camera"].map(starts.groupby("camera")["deployment"].first())
    return rows.assign(deployment=rows["deployment"].fillna(first).astype(int), outside=~(rows["time"] <= rows["end"]))


def _page(events: pd.DataFrame, places: pd.DataFrame, remarks: list[str]) -> str:
    """The plots are HTML, which stays legible and searchable with hundreds of cameras, in any script."""
    days = places.assign(start=places["start"].dt.floor("D"), end=places["end"].dt.floor("D") + pd.Timedelta(days=1))
    # The day on which a card is changed counts once.
    counted = days.groupby("camera")["end"].cummax().groupby(days["camera"]).shift()
    days["days"] = (days["end"] - days["start"].mask(counted > days["start"], counted)).dt.days.clip(lower=0)
    hours = events.groupby(["species", events["start"].dt.hour]).size().unstack(fill_value=0)
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
    return pages.get_template("survey.html").render(
        remarks=remarks,
        species=events["species"].value_counts(),
        presences=events.groupby(["camera", "species"])["verified"].agg(["size", "any"]).to_dict("index"),
        verified=events.groupby("species")["verified"].sum(),
        hours=hours.reindex(columns=range(24), fill_value=0),
        cameras=list(days.sort_values("camera", key=in_number_order, kind="stable").groupby("camera", sort=False)),
        first=days["start"].min(),
        last=days["end"].max(),
        day=pd.Timedelta(days=1),
    )
