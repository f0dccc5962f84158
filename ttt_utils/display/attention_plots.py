"""Where `camera-aware` looks."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ttt_utils.data.dataset import Dataset
from ttt_utils.display.photo_plots import sheet
from ttt_utils.display.style import colour
from ttt_utils.methods.camera_aware import CameraAware
from ttt_utils.methods.novelty import describe, windows
from ttt_utils.methods.timeline import by_camera
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.models.inference import frozen


def attention(data: Dataset, rows: pd.DataFrame, checkpoint: Checkpoint, method: CameraAware, photos: bool) -> Figure:
    """A few random `rows`: each one's novelty map, under the photo itself if `photos`, with the zoom's window."""
    model, everything = frozen(checkpoint.load()), data.photos(rows)
    timelines = {camera: everything[positions] for camera, positions in by_camera(everything)}
    shown = rows.sample(frac=1, random_state=0).groupby("label").head(2).head(12 if photos else 6)
    maps = []
    for photo in shown.index:
        one = data.photos(rows.loc[[photo]])
        maps.append(next(describe(model, one, timelines[one.camera[0]], method.look))[1].novelty)
    (height, width), columns = everything.size, min(6, len(shown))
    bands = 1 + photos
    # Each row of photos has its row of maps beneath it.
    slots = [
        (number // columns * bands + np.arange(bands)) * columns + number % columns for number in range(len(shown))
    ]
    blank = np.full((height, width, 3), 255, np.uint8)
    figure = sheet([blank] * (slots[-1][-1] + 1), [""] * (slots[-1][-1] + 1), columns)
    for (photo, row), novelty, places in zip(shown.iterrows(), maps, slots, strict=True):
        panels = [figure.axes[place] for place in places]
        panels[0].set_title(data.classes[row["label"]], size=7, pad=2)
        if photos:
            panels[0].imshow(data.pixels.array[photo])
        extent, top = (-0.5, width - 0.5, height - 0.5, -0.5), max(float(each.max()) for each in maps)
        panels[-1].imshow(novelty[0], extent=extent, cmap="magma", vmin=0, vmax=top)
        y, x, tall, wide = windows(novelty, (height, width), method.zoom)[0].tolist()
        for panel in panels:
            panel.add_patch(Rectangle((x - 0.5, y - 0.5), wide, tall, fill=False, color=colour(method.name)))
    return figure
