"""Labels from a list of species: the model, its windows, its self-training, and `predict --species`."""

import itertools
import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import open_clip
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import save_file
from test_camera_aware import timeline
from test_manual import ROOT, shown
from torch.nn import functional as F

import ttt_utils as ttt
from ttt_utils.data import pixels as pixels_module
from ttt_utils.data.missouri import install_missouri
from ttt_utils.data.photos import BOX, UNLISTED
from ttt_utils.data.pixels import decode_all, store
from ttt_utils.data.windows import LEAST, _corners, cut_windows
from ttt_utils.field.predict import predict
from ttt_utils.field.ranking import rank_bursts
from ttt_utils.field.species_lists import read_species
from ttt_utils.methods import glimpses
from ttt_utils.methods.frames import stand_ins
from ttt_utils.methods.glimpses import _in_order
from ttt_utils.methods.novelty import fitted_boxes
from ttt_utils.methods.self_training import NO_LABEL, Evidence, learn
from ttt_utils.methods.timing import neighbours, time_average
from ttt_utils.models import towers
from ttt_utils.models.towers import SIGLIP, Scouts, Towers, ZeroShot
from ttt_utils.study.cli import main

TINY = {
    "embed_dim": 32,
    "vision_cfg": {"image_size": 64, "layers": 1, "width": 64, "patch_size": 16},
    "text_cfg": {"context_length": 24, "width": 32, "heads": 1, "layers": 1},
}
SPECIES = "deer,boar,zebra,leopard,fox,crane"


@pytest.fixture(scope="module")
def tiny_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY}))
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**TINY).state_dict(), folder / "open_clip_model.safetensors")
    return folder


@pytest.fixture
def tiny(tiny_folder, models, tmp_path, monkeypatch):
    """The name of a random model of open_clip, with scouts that need no download."""
    scout = models["supervised"].load()
    monkeypatch.setattr(ZeroShot, "scouts", lambda _: Scouts(scout, scout))
    monkeypatch.setattr("pooch.os_cache", lambda _: tmp_path / "user cache")
    return f"local-dir:{tiny_folder}"


@pytest.fixture
def cards(dataset, folder, tmp_path):
    rows = dataset.split("test").groupby("camera").head(9)
    for photo in rows.itertuples():
        file = tmp_path / "cards" / f"camera {photo.camera}" / f"{photo.time:%Y%m%d_%H%M%S}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / photo.path, file)
    return tmp_path / "cards"


def test_the_plain_answer_is_open_clips_own(tiny, dataset):
    model = ttt.zero_shot(["red_fox", "deer"], tiny).load()
    assert model.spec.classes == ("red_fox", "deer", "empty", "person", "vehicle", UNLISTED)
    theirs, _, preprocess = open_clip.create_model_and_transforms(tiny)
    pixels = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    prompts = ["a photo of a {}.", "a camera trap photo of a {}.", "a night vision trail camera photo of a {}."]
    prompts = [prompt.format("red fox") for prompt in [*prompts, "a blurry infrared photo of a {} at night."]]
    with torch.no_grad():
        text = F.normalize(theirs.encode_text(open_clip.get_tokenizer(tiny)(prompts), True).mean(0), dim=0)
        expected = (
            theirs.logit_scale.exp() * theirs.encode_image(preprocess(Image.fromarray(pixels))[None], True) @ text
        )
        ours = model.classifier(model.features(torch.tensor(pixels).permute(2, 0, 1)[None] / 255, exact=True))
    torch.testing.assert_close(ours[:, 0], expected, atol=1e-4, rtol=0)


def test_only_new_names_reach_the_text_tower(tiny, monkeypatch):
    first = ttt.zero_shot({"fox": "bushy tail", "blank": ""}, tiny)
    assert first.spec.classes == ("fox", "blank", "person", "vehicle", UNLISTED) and first.path.stat().st_size < 9000
    embed, asked = Towers.embed, []
    monkeypatch.setattr(Towers, "embed", lambda self, prompts: asked.extend(prompts) or embed(self, prompts))
    ttt.zero_shot({"fox": "bushy tail", "elk": ""}, tiny)
    assert asked and all("elk" in prompt for prompt in asked)


def test_a_download_is_announced_first(tmp_path, monkeypatch, capsys):
    def hub(dry_run=False, local_files_only=False, **_):
        if local_files_only:
            raise FileNotFoundError
        if dry_run:
            return [pd.Series({"file_size": 15 * 10**8, "will_download": True})]
        assert "1,500 MB" in capsys.readouterr().err
        return tmp_path

    monkeypatch.setattr(towers, "snapshot_download", hub)
    assert towers._downloaded("some/model", "weights") == tmp_path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", b"mule deer\ncoyote\n"),
        ("a.txt", "# ours\r\n- mule deer \r\n\r\n- coyote\r\nCoyote".encode("utf-16")),
        ("a.txt", b"mule deer, coyote"),
        ("a.txt", b"Species: mule deer, coyote"),
        ("a.txt", b"Species list\nHoofed:\nmule deer\nOthers:\ncoyote"),
        ("a.csv", b"Species,English name\nODHE,mule deer\ncoyote,"),
        ("a.csv", b'"mule deer",\r\ncoyote,\r\n'),
        ("a.csv", b"Scientific name;Common Name\nOdocoileus hemionus;mule deer\nCanis latrans;coyote\n"),
    ],
)
def test_lists_as_people_save_them(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert read_species(str(tmp_path / name)) == read_species("mule deer, coyote,") == {"mule deer": "", "coyote": ""}


def test_descriptions_and_unclear_lists(tmp_path):
    (file := tmp_path / "a.txt").write_text("paca: brown, with rows of spots\nagouti")
    assert read_species(file) == {"paca": "brown, with rows of spots", "agouti": ""}
    file.write_text("deer, mule\ndeer, roe")
    with pytest.raises(ttt.StudyError, match="one species or several"):
        read_species(file)
    for mistyped in ("speceis.txt", "lists/species", "species.docx"):
        with pytest.raises(ttt.StudyError, match="missing"):
            read_species(mistyped)
    with pytest.raises(ttt.StudyError, match="where a description ends"):
        read_species("paca: brown, with spots")


@given(st.tuples(*[st.floats(0, 1)] * 4), st.floats(0.3, 3))
def test_a_window_lies_in_the_photo_and_holds_its_box(shares, stretch):
    corner = np.array(shares[:2])
    box = np.r_[corner, shares[2:] * (1 - corner)]
    window = _corners(box, stretch)
    assert (window >= 0).all() and (window <= 1).all() and (window[2:] - window[:2]).max() >= LEAST - 1e-9
    assert (window[:2] <= corner + 1e-9).all() and (window[2:] >= corner + box[2:] - 1e-9).all()


def test_a_window_has_the_detail_of_the_upright_original(tmp_path):
    stripes = np.zeros((600, 800), np.uint8)
    stripes[:300, 400:] = np.arange(400) // 5 % 2 * 255  # too fine for the thumbnail
    tags = Image.Exif()
    tags[274] = 6
    Image.fromarray(stripes).rotate(90, expand=True).save(tmp_path / "a.jpg", exif=tags, quality=95)
    photos = timeline([0], pixels=decode_all([tmp_path / "a.jpg"], (64, 64), tmp_path))
    box = np.array([[0.7, 0.2, 0.1, 0.1]])
    window, corners = cut_windows(photos, box)
    blurred, _ = cut_windows(replace(photos, pixels=replace(photos.pixels, files=None)), box)
    assert window.std() > 0.25 > 0.1 > blurred.std()
    assert (corners[0, 2] - corners[0, 0]) * 800 == pytest.approx((corners[0, 3] - corners[0, 1]) * 600)


def test_a_box_fits_the_largest_novelty_unless_a_detector_has_one():
    maps = torch.zeros(3, 10, 20)
    maps[:2, 2:6, 10:18], maps[:2, 8, 1] = 0.5, 0.6
    detected = np.array([[np.nan] * 4, [0.1] * 4, [np.nan] * 4])
    boxes = fitted_boxes(maps, replace(timeline([0, 1, 2]), boxes=detected))
    np.testing.assert_allclose(boxes, [[0.5, 0.2, 0.4, 0.4], [0.1] * 4, [np.nan] * 4])


def test_the_clearest_frame_decides():
    photos, logits = timeline([0, 1, 2]), torch.tensor([[0.3, 0.7], [0.9, 0.1], [0.2, 0.8]]).log()
    clarity = torch.tensor([0.1, 1, 0.1])
    assert (
        time_average(photos, logits, photos, logits, 120, False, "ab", (clarity, clarity)).argmax(1).tolist() == [0] * 3
    )


def test_frames_that_plainly_disagree_keep_their_own_species():
    photos, clarity = timeline([0, 1, 2, 3]), torch.ones(4)
    logits = torch.tensor([[0.999, 0.001]] * 3 + [[0.001, 0.999]]).log()
    averaged = time_average(photos, logits, photos, logits, 120, False, "ab", (clarity, clarity))
    assert averaged.argmax(1).tolist() == [0, 0, 0, 1]


def test_without_a_clock_photos_in_a_like_light_are_compared(tmp_path):
    light = np.random.default_rng(0).permutation(200).astype(np.uint8)
    pixels = store(
        tmp_path,
        200,
        (12, 12),
        lambda rows: {"photo": np.broadcast_to(light[rows, None, None, None], (200, 12, 12, 3))},
    )
    ordered = _in_order(timeline([np.nan] * 199 + [5], pixels=pixels)[np.r_[199, :199]])
    assert ordered.ids[0] == 199 and sorted(ordered.ids) == list(range(200))
    assert np.median(np.abs(np.diff(light[ordered.ids].astype(int)))) < 3


def simulated_evidence(shares, count=600):
    """Names that are right about half the time, and looks that cluster by species."""
    rng = np.random.default_rng(0)
    truth = torch.tensor(rng.choice(len(shares), count, p=shares))
    logits = 2 * F.one_hot(truth, len(shares)) + 1.5 * torch.tensor(rng.normal(size=(count, len(shares)))).float()
    looks = torch.tensor(0.4 * rng.normal(size=(len(shares), 200))[truth] + rng.normal(size=(count, 200))).float()
    return Evidence(logits.log_softmax(1), torch.ones(count), looks, torch.full((count,), NO_LABEL)), truth


def accuracy(evidence, truth, rounds=5):
    photos = timeline(10**4 * np.arange(len(truth)))
    learnt = learn(evidence, neighbours(photos, photos, 120, False), "abcdef", rounds)
    return (learnt.logits(evidence).argmax(1) == truth)[evidence.labels == NO_LABEL].float().mean()


@pytest.mark.parametrize("shares", [[1 / 6] * 6, [0.5, 0.5, 0, 0, 0, 0], [0.9, 0.02, 0.02, 0.02, 0.02, 0.02]])
def test_self_training_helps_whatever_the_mix(shares):
    evidence, truth = simulated_evidence(shares)
    assert accuracy(evidence, truth) > accuracy(evidence, truth, rounds=0) + 0.1


def test_labels_mend_two_names_that_the_model_swaps():
    evidence, truth = simulated_evidence([1 / 6] * 6)
    swapped = evidence._replace(logits=evidence.logits[:, [1, 0, 2, 3, 4, 5]])
    taught = swapped._replace(labels=truth.masked_fill(torch.arange(600) >= 150, NO_LABEL))
    assert accuracy(swapped, truth) < 0.75 and accuracy(taught, truth) > 0.85


def test_ranking_by_hand():
    columns = ["burst", "prediction", "confidence", "clarity", "verified"]
    rows = [(1, "fox", 1, 1, True), (2, "fox", 0.2, 1, False), (3, "fox", 0.2, 0.1, False), (4, "elk", 0.99, 1, False)]
    photos = pd.DataFrame(rows, [7, 5, 3, 1], columns).assign(camera="a", time=pd.NaT)
    assert rank_bursts(photos).to_dict() == {1: 1, 5: 2, 3: 3, 7: 4}


def test_verified_labels_stand_and_a_rerun_makes_no_pass(tiny, cards, tmp_path, monkeypatch):
    out, quiet = tmp_path / "out" / "p.csv", {"say": lambda _: None}
    first = predict(cards, tiny, out, species=SPECIES, **quiet)
    assert set(first["species"]) <= set(SPECIES.split(",")) and first[BOX].notna().all(axis=None)
    assert sorted(set(first["rank"])) == list(range(1, first["burst"].nunique() + 1))
    edited = pd.read_csv(out, dtype=str)
    edited.loc[[0, 12, 24], "prediction"] = [
        "wolf",
        "fox;crane",
        "Zebra" if first["prediction"][24] != "zebra" else "Boar",
    ]
    edited.to_csv(out, index=False)
    monkeypatch.setattr(ZeroShot, "features", None)
    second = predict(cards, tiny, out, species=f"{SPECIES},elk", verified=out, **quiet)
    stand = second[second["verified"] == "yes"]
    assert stand["prediction"].tolist() == ["wolf", "crane;fox", edited["prediction"][24].lower()]
    assert set(second["species"][second["burst"] == second["burst"][24]]) == {edited["prediction"][24].lower()}
    third = predict(cards, tiny, out, species=f"{SPECIES},elk", verified=out, **quiet)
    pd.testing.assert_frame_equal(second, third)


@pytest.fixture
def passes(monkeypatch):
    """How many photos were decoded, and how many were seen by the large model."""
    counts = Counter()

    def counting(owner, name, count):
        original = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *given, **more: counts.update({name: count(*given)}) or original(*given, **more)
        )

    counting(pixels_module, "decode", lambda *_: 1)
    counting(ZeroShot, "features", lambda _, images: len(images))
    return counts


def add_bursts(camera, hours, frames=4):
    camera.mkdir(parents=True, exist_ok=True)
    for hour, second in itertools.product(hours, range(frames)):
        rng = np.random.default_rng([hour, second, *camera.name.encode()])
        time = pd.Timestamp("2021") + pd.Timedelta(hours=hour, seconds=second)
        Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8)).save(camera / f"{time:%Y%m%d_%H%M%S}.jpg")


def test_the_large_model_sees_one_of_like_frames_unless_told_otherwise(tiny, tmp_path, passes):
    add_bursts(tmp_path / "cards" / "north", range(5))
    model, photos = ttt.zero_shot(["fox", "deer"], tiny), ttt.read_photos(tmp_path / "cards")
    table = ttt.predict(model, photos)
    assert 5 <= passes.pop("features") < 15
    assert table["prediction"].notna().all() and table["unadapted_prediction"].isna().all()
    ttt.predict(model, photos, ttt.CameraAware(quick=False))
    assert passes["features"] >= 40


def test_a_new_card_costs_only_its_own_passes_and_changes_no_result(tiny, tmp_path, passes, monkeypatch):
    monkeypatch.setattr(glimpses, "SPAN", 64)
    add_bursts(tmp_path / "cards" / "north", range(2))
    add_bursts(tmp_path / "cards" / "south", range(40))
    predict(tmp_path / "cards", tiny, tmp_path / "p.csv", species=SPECIES)
    add_bursts(tmp_path / "cards" / "far east", range(3))  # a longer name than the others
    add_bursts(tmp_path / "cards" / "south", [40])
    passes.clear()
    spans = set(tmp_path.glob(".p.csv.work/novelty/*"))
    again = predict(tmp_path / "cards", tiny, tmp_path / "p.csv", species=SPECIES)
    assert passes["decode"] == 16 and passes["features"] <= 112
    assert len(set(tmp_path.glob(".p.csv.work/novelty/*")) - spans) == 3  # the east's, and the south's last two
    monkeypatch.setattr(glimpses, "SPAN", 1024)
    afresh = predict(tmp_path / "cards", tiny, tmp_path / "afresh.csv", species=SPECIES)
    pd.testing.assert_frame_equal(again, afresh, atol=0.02)


def test_a_verified_species_that_is_on_no_list_decides_its_burst(tiny, tmp_path):
    add_bursts(tmp_path / "cards" / "north", range(2))
    (tmp_path / "checked.csv").write_text("path,label\n20210101_000000.jpg,elk\n20210101_010000.jpg,unknown")
    table = predict(tmp_path / "cards", tiny, tmp_path / "p.csv", species="fox", verified=tmp_path / "checked.csv")
    assert table["species"].drop(4).tolist() == ["elk"] * 4 + ["fox"] * 3


@given(st.integers(0, 99), st.integers(1, 80))
def test_a_frame_stands_in_only_within_its_burst(seed, count):
    rng = np.random.default_rng(seed)
    bursts, novelty = rng.integers(3, size=count), torch.tensor(rng.random(count))
    standing = stand_ins(torch.tensor(rng.normal(size=(count, 3))), novelty, bursts)
    assert (bursts[standing] == bursts).all() and (standing[standing] == standing).all()
    assert standing[novelty.argmax()] == novelty.argmax()


def test_an_empty_frame_does_not_take_the_animals_answer():
    gists, novelty = torch.eye(2)[[0, 1, 1, 0, 1]], torch.tensor([0.02, 0.3, 0.31, 0.01, 0.29])
    assert stand_ins(gists, novelty, np.zeros(5)).tolist() == [3, 2, 2, 3, 2]


def test_a_verified_label_does_not_pass_to_the_next_cards_photo(tiny, cards, tmp_path):
    table = predict(cards, tiny, tmp_path / "p.csv", species=SPECIES).head(2).assign(verified="x")
    table.loc[0, "time"] -= pd.Timedelta(days=30)
    table.to_csv(tmp_path / "old.csv", index=False)
    again = predict(cards, tiny, tmp_path / "p.csv", species=SPECIES, verified=tmp_path / "old.csv")
    assert again["verified"].notna()[:2].tolist() == [False, True]
    table.head(1).to_csv(tmp_path / "old.csv", index=False)
    with pytest.raises(ttt.StudyError, match="verifies no photo.*another time"):
        predict(cards, tiny, tmp_path / "p.csv", species=SPECIES, verified=tmp_path / "old.csv")


def test_labels_for_scoring_and_copies_change_nothing(tiny, cards, tmp_path):
    model = ttt.zero_shot(SPECIES.split(","), tiny)
    plain = ttt.predict(model, ttt.read_photos(cards))
    plain[["path"]].assign(label="fox").to_csv(tmp_path / "labels.csv")
    shutil.copy(cards / plain["path"][0], cards / plain["path"][0].replace(".jpg", " (1).jpg"))
    again = ttt.predict(model, ttt.read_photos(cards, tmp_path / "labels.csv"))
    assert again["copy_of"].count() == 1 and again["unadapted_prediction"].notna().all()
    columns = ["prediction", "confidence", "species", "rank"]
    pd.testing.assert_frame_equal(again.set_index("path").loc[plain["path"], columns], plain.set_index("path")[columns])


def test_a_detectors_boxes_and_kinds_stand(tiny, cards, tmp_path):
    paths = sorted(file.relative_to(cards).as_posix() for file in cards.rglob("*.jpg"))
    box = [0.1, 0.2, 0.3, 0.4]
    images = [{"file": paths[row], "detections": [{"category": row, "conf": 0.9, "bbox": box}]} for row in (1, 2, 3)]
    (tmp_path / "md.json").write_text(json.dumps({"images": images}))
    table = predict(cards, tiny, tmp_path / "p.csv", species=SPECIES, detections=tmp_path / "md.json").set_index("path")
    found = table.loc[paths[1:4]]
    assert found["prediction"].tolist() == [found["species"].iloc[0], "person", "vehicle"]
    np.testing.assert_allclose(found[BOX].astype(float), [box] * 3, atol=1e-6)
    written = json.loads((tmp_path / "p.megadetector.json").read_text())["images"]
    assert next(image for image in written if image["file"] == paths[2])["detections"][0]["bbox"] == box


def test_one_photo_and_one_species(tiny, cards, tmp_path):
    (tmp_path / "one").mkdir()
    shutil.copy(next(cards.rglob("*.jpg")), tmp_path / "one")
    (row,) = predict(tmp_path / "one", tiny, tmp_path / "p.csv", species="fox").itertuples()
    assert row.species == "fox" and 0 < row.confidence < 1 and pd.isna(row.box_left)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Name the species"),
        (["--species", "empty"], "names 0 species"),
        (["--species", "fox", "--model", "resnet18"], "goes with a model of open_clip"),
        (["--species", "fox", "--model", "ViT-B-32:nothing"], "no model of open_clip"),
        (["--species", ",".join(f"fox {number}" for number in range(1001))], "between 1 and 1,000"),
    ],
)
def test_mistakes_get_one_line(options, message, cards, tmp_path, capsys):
    assert main(["predict", str(cards), "--out", str(tmp_path / "p.csv"), *options]) == 1
    assert re.fullmatch(f"Error: .*{message}.*\n", capsys.readouterr().err)


def test_it_is_a_source_model_like_any_other(tiny, folder, tmp_path):
    data = ttt.load_dataset(folder, (64, 64), tmp_path)
    data = replace(data, catalog=data.catalog.groupby("camera").head(16))
    model = ttt.zero_shot(data, tiny)
    methods = (ttt.Source(), ttt.Tent(), ttt.StatA(), ttt.CameraAware())
    plain, *_, taught = (ttt.evaluate(data, model, method).scores["accuracy"] for method in methods)
    assert taught > plain + 0.1  # its names are noise, but `prepare` has the training labels
    half = ttt.evaluate(data, model, ttt.CameraAware(causal=True), replace(ttt.PER_CAMERA, share=0.5))
    assert not half.diverged
    with pytest.raises(ttt.StudyError, match="not trained"):
        ttt.train(data, model, ttt.Recipe(epochs=1))


@pytest.fixture(scope="module")
def siglip():
    try:
        Towers(SIGLIP).load().scouts()
    except ttt.StudyError as error:
        pytest.skip(str(error))


def test_the_manuals_commands_name_real_animals_offline(siglip, real_data, offline, tmp_path):
    install_missouri(tmp_path / "missouri", real_data / "missouri")
    data = ttt.load_dataset(tmp_path / "missouri", (32, 32), tmp_path)
    rows = data.split("val").assign(label=lambda rows: np.take(data.classes, rows["label"]))
    rows = rows[
        rows["sequence"].isin(rows.query("label in ('ocelot', 'wild boar')").groupby("label")["sequence"].first())
    ]
    rows = rows.groupby("sequence").head(8)
    rows = rows.assign(file=rows["path"], path=rows["camera"] + rows["time"].dt.strftime("/%Y%m%d_%H%M%S.jpg"))
    for photo in rows.itertuples():
        (tmp_path / "PHOTOS" / photo.camera).mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / "missouri" / photo.file, tmp_path / "PHOTOS" / photo.path)
    (tmp_path / "species.txt").write_text("ocelot\nSus scrofa\nred deer: large and brown")
    rows[["path", "label"]].head(1).to_csv(tmp_path / "predictions.checked.csv")
    (tmp_path / "megadetector.json").write_text(
        json.dumps({"images": [{"file": rows["path"].iloc[0], "detections": []}]})
    )
    with offline():
        for words in (words for words in shown("ttt-study") if "--species" in words):
            subprocess.run([sys.executable, "-m", "ttt_utils", *words], cwd=tmp_path, check=True)
    table = rows.merge(pd.read_csv(tmp_path / "predictions.csv"), on="path").query("label_x != 'empty'")
    assert (table["species"].replace("Sus scrofa", "wild boar") == table["label_x"]).mean() > 0.9


def test_the_example_of_the_api(siglip, cards, monkeypatch):
    monkeypatch.chdir(cards.parent)
    for camera in sorted(cards.iterdir())[1:]:
        shutil.rmtree(camera)
    page, names = (ROOT / "docs" / "api.md").read_text(), {"ttt": ttt}
    exec(re.search(r"## zero_shot\s+```python\n(.*?)```", page, re.S)[1], names)
    assert len(names["table"]) == 9 and set(names["table"]["species"]) <= {"fox", "crane"}
