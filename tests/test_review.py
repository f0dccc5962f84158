"""The review page, opened from disk in headless Chromium."""

import os
import re
import shutil
import sys

import numpy as np
import pandas as pd
import pillow_heif
import pytest
from lab import BROWSER, expect, sync_playwright
from PIL import ExifTags, Image
from scipy.stats import binomtest
from test_predict import lay_out

from ttt_utils.field.folders import list_files
from ttt_utils.field.label_files import read_labels
from ttt_utils.field.predict import predict
from ttt_utils.field.review import MOST_FRAMES, review_page

pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome")
CLASSES = ["deer", "fox", "skunk"]
LOADED = "[...document.querySelectorAll('main img[src]')].every(image => image.complete && image.naturalWidth)"


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def open_page(chromium):
    """Pages of one test share their storage, as in one person's browser. None may fail or use the network."""
    contexts, faults = [], []

    def opened(file, **device):
        if not contexts:
            contexts.append(chromium.new_context(offline=True, **device))
        page = contexts[0].new_page()
        page.set_default_timeout(20_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or faults.append(request.url))
        page.goto(file.as_uri())
        return page

    yield opened
    for context in contexts:
        context.close()
    assert faults == []


def survey(root, bursts, paths=None):
    """Photos, and their table from each burst's predictions. The first burst has the first rank."""
    table = pd.DataFrame(
        {"path": f"{burst % 2 + 9}/{burst}-{frame}.jpg", "camera": str(burst % 2 + 9), "burst": burst, "species": name}
        for burst, names in enumerate(bursts)
        for frame, name in enumerate(names)
    )
    table["path"] = paths or table["path"]
    table["file"] = [root / path for path in table["path"]]
    for file in table["file"]:
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (1600, 1200), "grey").save(file, "jpeg")
    return table.assign(
        status="ok",
        row=table.index,
        time=pd.Series(pd.NaT, table.index),
        rank=table["burst"] + 1,
        prediction=table["species"],
        confidence=0.9 - table["burst"] % 2 / 2,
        guesses=[[(name, 0.6), ("skunk", 0.3)] for name in table["species"]],
        verified=None,
        **dict.fromkeys(["box_left", "box_top", "box_width", "box_height"], np.nan),
    )[::-1]


def write_page(table, root, classes=CLASSES):
    file = root.parent / "results" / f"{root.name}.review.html"
    file.parent.mkdir(exist_ok=True)
    file.write_text(review_page(table, classes, root, file.with_name(f"{root.name}.csv")), encoding="utf-8")
    return file


def settle(page):
    """`wait_for_function` needs `eval`, which the page forbids itself."""
    for _ in range(400):
        if page.evaluate(LOADED):
            return
        page.wait_for_timeout(25)
    pytest.fail("a photo did not load")


def press(page, *keys):
    for key in keys:
        settle(page)
        page.keyboard.press(key)


def pick(page, typed):
    press(page, "s")
    page.keyboard.type(typed)
    press(page, "Enter")


def save(page, file):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(file)
    return read_labels(file, {}, {}).set_index("path")["label"].to_dict()


@pytest.fixture
def root(tmp_path):
    return tmp_path / "photos"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "checked.csv"


def test_bursts_frames_and_pairs_of_species_are_labelled_by_keyboard(open_page, root, file):
    bursts = [["empty", "fox", "fox", "deer"], ["deer", "empty"], ["deer", "deer"], ["deer", "empty"], ["empty"] * 2]
    page = open_page(write_page(survey(root, [*bursts, ["fox"], ["fox"]]), root))
    press(page, "Enter", "2")
    press(page, "ArrowRight", "f", "e", "f", "f")
    pick(page, "FOX")
    press(page, "f", "f")
    pick(page, "skunk; fo")
    pick(page, "pine marten")
    press(page, "e", "Enter")
    page.reload()
    press(page, "u", "u", "Enter")
    assert list(save(page, file).items()) == sorted(
        {
            **{"9/0-0.jpg": "empty", "9/0-1.jpg": "fox", "9/0-2.jpg": "fox", "9/0-3.jpg": "fox"},
            **{"10/1-0.jpg": "skunk", "10/1-1.jpg": "empty", "9/2-0.jpg": "fox", "9/2-1.jpg": "empty"},
            **{"10/3-0.jpg": "fox;skunk", "10/3-1.jpg": "fox;skunk"},
            **{"9/4-0.jpg": "pine marten", "9/4-1.jpg": "pine marten", "10/5-0.jpg": "fox"},
        }.items()
    )


def test_bursts_come_in_the_order_of_their_ranks(open_page, root):
    table = survey(root, [["fox"], ["deer"], ["skunk"]]).sort_index()
    page = open_page(write_page(table.assign(rank=[3, 1, 2]), root))
    for path in ("10/1-0.jpg", "9/2-0.jpg", "9/0-0.jpg"):
        expect(page.locator("#original")).to_have_text(path)
        press(page, "Enter")


def test_filters_reach_every_burst_and_a_long_one_comes_in_parts(open_page, root):
    page = open_page(write_page(survey(root, [["fox"], ["fox"], ["deer"] * (MOST_FRAMES + 1)]), root))
    expect(page.locator("#camera option")).to_have_text(["all", "9", "10"])
    page.click("text=Filter")
    page.select_option("#camera", "9")
    expect(page.locator("#total")).to_have_text("of 3")
    page.select_option("#species", "deer")
    press(page, "ArrowDown")
    expect(page.locator("#frames button")).to_have_count(1)
    page.fill("#most", "50")
    page.keyboard.press("Enter")
    expect(page.locator("#about")).to_have_text("No burst fits the filter.")


def test_a_group_confirms_only_what_was_shown_and_not_left_out(open_page, root, file):
    page = open_page(write_page(survey(root, [["fox"], ["deer"], *[["fox"]] * 20]), root))
    press(page, "g")
    expect(page.locator("#confirm")).to_contain_text(re.compile("Confirm [2-4] of 21 as fox"))
    page.locator("#group button").first.click()
    press(page, "Enter")
    assert {"9/2-0.jpg"} <= save(page, file).keys() <= {"9/2-0.jpg", "10/3-0.jpg", "9/4-0.jpg"}
    press(page, "u")
    assert save(page, file) == {}


def test_a_burst_whose_file_is_gone_is_not_confirmed(open_page, root, file):
    written = write_page(survey(root, [["fox", "fox"]]), root)
    (root / "9/0-1.jpg").unlink()
    page = open_page(written)
    page.keyboard.press("Enter")
    expect(page.locator("#message")).to_contain_text("Nothing was labelled")


def test_work_outlives_the_page_and_yields_to_a_newer_label_file(open_page, root, file):
    table = survey(root, [["fox"], ["fox"], ["fox"], ["fox"]]).sort_index()
    copy = table[:1].assign(path="backup.jpg")
    unread = table[:1].assign(path="bad.jpg", status="empty file", row=pd.NA)
    page = open_page(write_page(table, root))
    press(page, "2", "2", "2", "ArrowUp", "e")
    # The first and third come back as they were saved, the second edited by hand, and the fourth from elsewhere.
    table = table.assign(prediction=["skunk", "deer", "skunk", "hare"], verified="yes")
    write_page(pd.concat([table, copy, unread], ignore_index=True), root)
    page.reload()
    expected = {"9/0-0.jpg": "skunk", "10/1-0.jpg": "deer", "9/2-0.jpg": "empty", "10/3-0.jpg": "hare"}
    assert save(page, file) == expected | {"backup.jpg": "skunk"}


def test_work_is_shared_by_tabs_but_not_by_folders_or_cards(open_page, root, file):
    table = survey(root, [["fox"], ["fox"]])
    first, second = (open_page(write_page(table, root)) for _ in range(2))
    press(first, "Enter")
    expect(second.locator("#progress")).to_contain_text("1 of 2")
    other = shutil.copytree(root, root.with_name("other"))
    assert save(open_page(write_page(table, other)), file) == {}
    next_card = table.assign(time=pd.Timestamp("2024-05-01"))
    assert save(open_page(write_page(next_card, root)), file) == {}


def test_full_storage_is_announced_and_the_labels_can_still_be_saved(open_page, root, file):
    page = open_page(write_page(survey(root, [["fox"]]), root))
    page.evaluate("for (let n = 2 ** 23; n >= 1; n /= 2) try { localStorage[n] = 'x'.repeat(n) } catch {}")
    press(page, "Enter")
    expect(page.locator("#warning")).to_be_visible()
    assert save(page, file) == {"9/0-0.jpg": "fox"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse these file names")
def test_odd_names_stay_text_and_their_photos_open_after_a_move(open_page, tmp_path, file):
    root = tmp_path / "before" / "sité #1 %20?"
    paths = ["=1+1/\"a\", 'b' #?%41.jpg", "</script><b>相机 $data.jpg", "caf\\xe9.jpg"]
    names = ["</script><img src=x onerror=alert()>", "=cmd|x", "<!--<script>"]
    table = survey(root, [[name] for name in names], paths).sort_index()
    table.loc[2, "file"] = (root / paths[2]).rename(root / os.fsdecode(b"caf\xe9.jpg"))
    assert set(table["path"]) == set(list_files(root)["path"])
    written = write_page(table.assign(camera="<b>camera"), root, names)
    moved = root.parent.rename(tmp_path / "after")
    page = open_page(moved / "results" / written.name)
    expect(page.locator("#frames")).to_have_text(names[0])
    press(page, "Enter", "Enter", "Enter", "s")
    expect(page.locator("b, [onerror]")).to_have_count(0)
    press(page, "Escape")
    assert save(page, file) == dict(zip(table["path"], names, strict=True))
    assert not pd.read_csv(file).stack().str.startswith("=").any()


def test_previews_are_upright_and_made_once(open_page, root):
    table = survey(root, [["fox"] * 3], ["a.heic", "b.tif", "c.jpg"])
    photo = Image.new("RGB", (120, 80))
    photo.getexif()[ExifTags.Base.Orientation] = 6
    pillow_heif.from_bytes("RGB", photo.size, photo.tobytes()).save(root / "a.heic", exif=photo.getexif().tobytes())
    photo.save(root / "b.tif", exif=photo.getexif())
    photo.save(root / "c.jpg", exif=photo.getexif())
    written = write_page(table, root)
    page = open_page(written)
    settle(page)
    sizes = page.locator("#frames img").evaluate_all("all => all.map(i => [i.naturalWidth, i.naturalHeight])")
    assert sizes == [[80, 120]] * 3
    made = {(file, file.stat().st_mtime_ns) for file in written.parent.glob("*.previews/*")}
    write_page(table[table["path"] != "b.tif"], root)
    assert len(made) == 2 and len(kept := list(written.parent.glob("*.previews/*"))) == 1
    assert (kept[0], kept[0].stat().st_mtime_ns) in made


@pytest.mark.parametrize(("key", "wrong", "verdict"), [("Enter", 0, "You can stop"), ("2", 50, "Keep checking")])
def test_the_audit_counts_drawn_photos_and_not_the_rest_of_their_bursts(key, wrong, verdict, open_page, root):
    table = survey(root, [["fox"] * 10] * 7)
    page = open_page(write_page(table.assign(verified=np.where(table["burst"] == 0, "yes", None)), root))
    page.click("text=Audit")
    page.click("#draw")
    press(page, key)
    page.reload()
    expect(page.locator("#audit")).to_contain_text("of 50 drawn photos")
    while "drawn photos" in page.inner_text("#audit"):
        press(page, key)
    low, high = binomtest(wrong, 50).proportion_ci()
    expected = f"{wrong} of 50 wrong. Of the 60 photos then unchecked, {low:.1%} to {high:.1%} were wrong"
    expect(page.locator("#audit")).to_contain_text(f"{expected} (95% interval). {verdict}")


def test_it_works_by_touch_on_a_phone(open_page, root, file):
    written = write_page(survey(root, [["fox"] * 5, ["deer"]]), root)
    page = open_page(written, viewport={"width": 390, "height": 700}, has_touch=True, is_mobile=True)
    for part in ("#photo", "#window", "#frames", "footer", "#save"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    for target in ("#window", "#full", "#pick", "#matches >> text=person", "#confirm", "#undo", "text=Filter"):
        settle(page)
        page.tap(target)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert list(save(page, file).values()) == ["person"] * 5


def test_corrections_stand_after_a_reload_and_a_rerun(open_page, root, file, folder, dataset, models, tmp_path):
    lay_out(root, folder, dataset.split("test").groupby("camera").head(12))
    out = tmp_path / "results" / "predictions.csv"
    before = predict(root, models["simclr"].path, out).set_index("path")
    page = open_page(out.with_suffix(".review.html"))
    first = page.inner_text("#original")
    press(page, "z")
    expect(page.locator("#large")).to_be_visible()
    assert page.locator("#large").evaluate("image => image.src") == (root / first).as_uri()
    press(page, "Escape")
    corrected = next(name for name in dataset.classes[::-1] if name != before["prediction"][first])
    for name in (corrected, "pine marten", "fox;deer"):
        press(page, "f", "f")
        pick(page, name)
    page.reload()
    expect(page.locator("#progress")).to_contain_text(": 3 of")
    saved = save(page, file)
    assert saved[first] == corrected and set(saved.values()) == {corrected, "pine marten", "deer;fox"}
    predict(root, models["simclr"].path, out, verified=file)
    assert pd.read_csv(out, index_col="path").query("verified == 'yes'")["prediction"].to_dict() == saved
    page.evaluate("localStorage.clear()")  # as in a colleague's browser
    page.reload()
    expect(page.locator("#progress")).to_contain_text(": 3 of")
    assert save(page, file) == saved
