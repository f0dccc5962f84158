"""How long the review page of 50,000 photos takes to write and to open: python benchmarks/review_page.py PHOTO.jpg"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from lab import BROWSER, sync_playwright

from ttt_utils.field.review import review_page

PHOTOS = 50_000
FRAMES = 4
NAMES = [f"species number {number}" for number in range(30)]


def predictions() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((PHOTOS, 4)) / 2, columns=["box_left", "box_top", "box_width", "box_height"])
    return table.assign(
        path=[f"site {row // 1000}/DCIM/100RECNX/RCNX{row % 1000:04}.JPG" for row in table.index],
        status="ok",
        row=table.index,
        camera=[f"site {row // 1000}" for row in table.index],
        time=pd.date_range("2024", periods=PHOTOS, freq="s"),
        burst=table.index // FRAMES,
        rank=table.index // FRAMES + 1,
        prediction=rng.choice(NAMES, PHOTOS // FRAMES).repeat(FRAMES),
        confidence=rng.random(PHOTOS),
        guesses=[list(zip(NAMES[:3], chances, strict=True)) for chances in rng.random((PHOTOS, 3))],
        verified=None,
    )


def main(photo: Path, folder: Path) -> None:
    table = predictions()
    table["file"] = [folder / "photos" / path for path in table["path"]]
    for file in table["file"][:FRAMES]:  # opening reads only the first burst
        file.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, file)
    written = folder / "predictions.review.html"
    started = time.perf_counter()
    written.write_text(review_page(table, NAMES, folder / "photos", folder / "predictions.csv"), encoding="utf-8")
    print(f"Written in {time.perf_counter() - started:.1f} s, {written.stat().st_size / 1e6:.1f} MB")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        for _ in range(5):
            page = browser.new_page()
            started = time.perf_counter()
            page.goto(written.as_uri())
            page.locator("#photo").evaluate("photo => photo.decode()")
            print(f"First photo shown after {time.perf_counter() - started:.2f} s")
            page.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
