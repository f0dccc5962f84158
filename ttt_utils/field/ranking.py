"""Which bursts a person should check next."""

import pandas as pd

from ttt_utils.field.events import sightings


def rank_bursts(photos: pd.DataFrame) -> pd.Series:
    """For each photo its burst's place, from 1. `photos` is as `sightings` takes it, with each one's `clarity`.

    A burst is worth the mistakes that it is expected to hold, in frames that are clear enough to teach the model.
    Ahead of the rest comes one burst for each species that only the model has seen at a camera.
    """
    doubt = (1 - photos["confidence"]) * photos["clarity"]
    worth = doubt.mask(photos["verified"], 0).groupby(photos["burst"]).sum()
    seen = sightings(photos, 0).query("kind == 'animal'").assign(worth=lambda rows: rows["burst"].map(worth))
    unverified = seen[~seen.groupby(["camera", "species"])["verified"].transform("any")]
    witnesses = unverified.sort_values("worth", kind="stable").groupby(["camera", "species"])["burst"].last()
    is_open = ~photos.groupby("burst")["verified"].all()
    bursts = pd.DataFrame({"open": is_open, "witness": worth.index.isin(witnesses), "worth": worth})
    order = bursts.sort_values(list(bursts), ascending=False, kind="stable").index
    return pd.Series(order.get_indexer(photos["burst"]) + 1, photos.index)
