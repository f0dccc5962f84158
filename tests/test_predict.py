"""`predict` and the profile `own`, with users' folders, models and methods."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torchvision
from PIL import Image
from pypdf import PdfReader
from scipy.special import expit
from test_zero_shot import tiny, tiny_folder  # noqa: F401 - fixtures

from ttt_utils.data import pixels
from ttt_utils.data.decoding import decode
from ttt_utils.data.photos import kind_of
from ttt_utils.errors import StudyError
from ttt_utils.evaluation.evaluate import evaluate
from ttt_utils.field.labelling import COLUMNS
from ttt_utils.field.offers import fit_calibration, load_model, recommended
from ttt_utils.field.predict import predict
from ttt_utils.methods import METHODS
from ttt_utils.models.checkpoint import save_checkpoint
from ttt_utils.study.cli import main
from ttt_utils.study.record import Record
from ttt_utils.study.settings import load_settings

HOW_TO = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs" / "adding-a-method.md").read_text(), re.S
)[0]
ANSWER = ["prediction", "confidence", "unadapted_prediction"]


@pytest.fixture(autouse=True)
def only_our_methods():
    ours = dict(METHODS)
    yield
    METHODS.clear()
    METHODS.update(ours)


def lay_out(root, folder, rows, name=lambda camera, number: f"camera {camera}/{number:03}.jpg"):
    paths = [
        name(camera, number) for camera, number in zip(rows["camera"], rows.groupby("camera").cumcount(), strict=True)
    ]
    for path, original in zip(paths, rows["path"], strict=True):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / original, root / path)
    return paths


@pytest.fixture
def rows(dataset):
    test = dataset.split("test")
    return test[test["camera"].isin(test["camera"].unique()[:2])].groupby("camera").head(24)


@pytest.fixture
def photos(tmp_path, folder, rows):
    lay_out(tmp_path / "photos", folder, rows)
    return tmp_path / "photos"


@pytest.mark.parametrize("method", ["source", "tent"])
def test_names_junk_and_bad_files_change_no_good_photos_prediction(method, photos, folder, rows, models, tmp_path):
    root, said = tmp_path / "messy", []
    good = lay_out(
        root, folder, rows, lambda camera, number: f"=sité <b>{camera}/相机 $1#_/DCIM/100RECNX/IMG {number}.JPG"
    )
    card, whole = (root / good[0]).parent, (root / good[0]).read_bytes()
    bad = {"IMG 3a.jpg": b"", "IMG 5a.jpg": whole[: len(whole) // 2], "IMG 6a.png": b"text", "._IMG 1.JPG": b"x"}
    for name, content in (bad | {"Thumbs.db": b"x", "clip.AVI": b"x"}).items():
        (card / name).write_bytes(content)
    Image.new("1", (10_000, 8_100)).save(card / "huge.png")
    (card / "loop").symlink_to(root)
    (card / "gone.jpg").symlink_to(root / "nowhere")
    before = sorted(root.rglob("*"))
    clean = predict(photos, models["simclr"].path, tmp_path / "clean.csv", method, say=said.append)
    messy = predict(root, models["simclr"].path, tmp_path / "messy.csv", method, say=said.append).set_index("path")
    assert (
        messy.loc[good, ANSWER].values.tolist() == clean[ANSWER].values.tolist() and sorted(root.rglob("*")) == before
    )
    assert messy.drop(good)["status"].rename(lambda path: Path(path).name).to_dict() == {
        "IMG 3a.jpg": "empty file",
        "IMG 5a.jpg": "cut short or damaged",
        "IMG 6a.png": "not an image",
        "huge.png": "over 80 megapixels",
        "gone.jpg": "unreadable (a broken link or no file)",
    } | dict.fromkeys(["._IMG 1.JPG", "Thumbs.db", "clip.AVI"], "not a photo")
    saved = pd.read_csv(tmp_path / "messy.csv")
    assert list(saved) == COLUMNS and saved["path"].str.startswith("'=").all() and saved["camera"].nunique() == 2
    page, detections = (
        (tmp_path / "messy.review.html").read_text(),
        json.loads((tmp_path / "messy.megadetector.json").read_text()),
    )
    assert r"\u003cb>" in page and " <b>" not in page
    assert len(detections["images"]) == len(good) + 5 and detections["info"]["format_version"] == "1.4"
    for image in detections["images"]:
        found = [
            detections["classification_categories"][one["classifications"][0][0]] for one in image["detections"] or ()
        ]
        assert (
            "failure" in image
            if image["file"] not in good
            else (found or ["empty"]) == [messy.loc[image["file"], "prediction"]]
        )


def test_labels_are_scored_per_camera_and_change_no_prediction(photos, rows, dataset, models, tmp_path, capsys):
    plain = predict(photos, models["simclr"].path, tmp_path / "plain.csv", "bn")
    plain.assign(label=[dataset.classes[label] for label in rows["label"]])[["path", "label"]][1:].to_csv(
        tmp_path / "labels.csv"
    )
    words = [
        photos,
        "--model",
        models["simclr"].path,
        "--out",
        tmp_path / "new.csv",
        "--method",
        "bn",
        "--labels",
        tmp_path / "labels.csv",
    ]
    assert main(["predict", *map(str, words)]) == 0
    right = (plain["prediction"] == np.take(dataset.classes, rows["label"]))[1:].mean()
    assert re.search(rf"all cameras +47 +[\d.]+ +{100 * right:.1f}", said := capsys.readouterr().out)
    assert "not taken for empty (1)" in said
    with_labels, without = (pd.read_csv(tmp_path / name) for name in ("new.csv", "plain.csv"))
    assert with_labels.drop(columns="label").equals(without.drop(columns="label"))
    assert with_labels["label"][1:].tolist() == np.take(dataset.classes, rows["label"])[1:].tolist()


def test_a_stopped_run_spares_the_old_file_and_resumes(photos, models, tmp_path, monkeypatch):
    monkeypatch.setattr(pixels, "CHUNK", 10)
    monkeypatch.setattr(pixels, "CHUNK_BYTES", 0)
    whole, opened, real = predict(photos, models["simclr"].path, tmp_path / "out.csv"), [], Image.open
    (tmp_path / "out.csv").write_text("old")
    shutil.rmtree(tmp_path / ".out.csv.work")

    def counted(path):
        opened.append(path)
        if len(opened) == 25:
            raise KeyboardInterrupt
        return real(path)

    monkeypatch.setattr(Image, "open", counted)
    with pytest.raises(KeyboardInterrupt):
        predict(photos, models["simclr"].path, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "old"
    assert predict(photos, models["simclr"].path, tmp_path / "out.csv").equals(whole) and len(opened) <= 30 + 28


def answering(answer, photos, model, tmp_path, **options):
    """`predict`'s table and words with a method that gives `answer`."""
    head = HOW_TO[: HOW_TO.index("        logits =")]
    (tmp_path / "fixed.py").write_text(f"import torch\n{head}        return {answer}\n")
    said = []
    return predict(
        photos, model, tmp_path / "out.csv", str(tmp_path / "fixed.py"), say=said.append, **options
    ), "\n".join(said)


def test_a_camera_where_adaptation_diverges_keeps_its_unadapted_predictions(photos, models, tmp_path):
    table, said = answering("torch.full((len(batch), 7), torch.nan)", photos, models["simclr"].path, tmp_path)
    assert table["prediction"].equals(table["unadapted_prediction"]) and table["confidence"].notna().all()
    assert "kept where adaptation diverged: camera" in said


def test_a_camera_may_see_one_species(photos, dataset, models, tmp_path):
    table, _ = answering("torch.eye(7)[[3] * len(batch)]", photos, models["simclr"].path, tmp_path)
    assert set(table["prediction"]) == {dataset.classes[3]} != set(table["unadapted_prediction"])


@pytest.mark.parametrize(
    ("number", "category", "chance"), [(0, None, None), (1, "2", 0.46), (2, "3", 0.46), (3, "1", 0.73)]
)
def test_each_kind_is_exported_as_itself_with_its_own_confidence(number, category, chance, photos, models, tmp_path):
    model = models["simclr"].load()
    model.spec = replace(model.spec, classes=("Blank", "Homo sapiens", "motorcycle", "Río", "d", "e", "f"))
    file = save_checkpoint(tmp_path, model, {"task": "simclr"}, 0)
    _, said = answering(f"0.09 + 0.37 * torch.eye(7)[[{number}] * len(batch)]", photos, file, tmp_path)
    content = json.loads((tmp_path / "out.megadetector.json").read_text("ascii"))
    found = [(one["category"], one["conf"]) for one in content["images"][0]["detections"]]
    assert found == ([(category, chance)] if category else []) and content["classification_categories"]["3"] == "Río"
    assert (
        "It knows Blank (as empty), Homo sapiens (as person)" in said
        and "no class for" not in said
        and "was not measured" in said
    )


def test_scores_count_every_labelled_photo_and_mark_training_cameras(folder, dataset, rows, models, tmp_path):
    trained = dataset.split("train").query("camera == '3'")
    paths = lay_out(tmp_path / "photos", folder, pd.concat([trained, rows]))
    labels = [dataset.classes[3] if number % 4 == 0 else "moose" for number in range(len(paths))]
    pd.DataFrame({"path": paths, "Art": labels}).to_csv(tmp_path / "labels.csv")
    options = {"labels": tmp_path / "labels.csv", "columns": {"label": "Art"}}
    _, said = answering(
        "torch.eye(7)[[3] * len(batch)]", tmp_path / "photos", models["simclr"].path, tmp_path, **options
    )
    assert re.search(rf"camera 3 +{len(trained)} .* yes", said) and said.count(" yes") == 1
    assert re.search(rf"unseen cameras +{len(rows)} +[\d.]+ +25.0", said) and "no class for person or vehicle" in said


def test_a_label_that_is_on_no_list_of_species_is_scored_as_a_mistake(tiny, photos, tmp_path):  # noqa: F811
    (labels := tmp_path / "labels.csv").write_text(f"path,label\n{min(photos.rglob('*.jpg'))},moose")
    said = []
    table = predict(photos, tiny, tmp_path / "out.csv", labels=labels, species="fox,deer", say=said.append)
    assert table["unadapted_prediction"].notna().equals(table["label"].notna())
    assert re.search(r"all cameras +1 +0.0 +0.0", "\n".join(said))


def test_a_copied_card_and_other_names_change_no_answer(photos, models, tmp_path):
    def answers():
        table = predict(photos, models["simclr"].path, tmp_path / "out.csv", "tent")
        return {((photos / row.path).read_bytes(), row.prediction, row.confidence) for row in table.itertuples()}

    before, (first, second) = answers(), sorted(photos.iterdir())
    (second / "003.jpg").rename(second / "IMG_000 deer.JPG")
    shutil.copytree(first.rename(photos / "7"), photos / "backup")
    assert answers() == before


def test_a_corrected_file_is_kept_and_only_its_corrections_become_labels(photos, models, tmp_path):
    predict(photos, models["simclr"].path, out := tmp_path / "out.csv")
    predict(photos, models["simclr"].path, out)
    assert not list(tmp_path.glob("*.kept-*"))
    table = pd.read_csv(out, dtype=str)
    table.loc[0, "prediction"], table.loc[1, "verified"] = "moose", "x"
    table.to_csv(out, index=False)
    corrected = out.read_bytes()
    predict(photos, models["simclr"].path, out)
    (kept,) = tmp_path.glob("*.kept-*")
    labels = predict(photos, models["simclr"].path, out, labels=kept)["label"]
    assert kept.read_bytes() == corrected and labels.dropna().tolist() == ["moose", table["prediction"][1]]


def test_two_runs_to_one_file_both_end_well(photos, models, tmp_path):
    words = [
        sys.executable,
        "-m",
        "ttt_utils",
        "predict",
        photos,
        "--model",
        models["simclr"].path,
        "--out",
        tmp_path / "out.csv",
    ]
    runs = [subprocess.Popen(words) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0] and len(pd.read_csv(tmp_path / "out.csv")) == 48


def test_the_default_leaves_a_camera_with_no_clock_unadapted_if_that_did_harm(photos, dataset, models, tmp_path):
    record, model = Record("12", load_settings("demo", {"out": tmp_path / "run"}), dataset), models["simclr"]
    source, adapted = (evaluate(dataset, model, METHODS[name](), split="val") for name in ("source", "bn"))
    record.offer(model, source, source)
    record.offer(model, adapted, source, no_clock=-0.06, accuracy=0.39, test_cameras=10)
    record.offers["bn"]["gain"] = [0.1, 0.05, 0.15]
    record.store("")
    said = []
    default, asked = (
        predict(photos, tmp_path / "run", tmp_path / "out.csv", name, say=said.append) for name in (None, "bn")
    )
    assert default["prediction"].equals(default["unadapted_prediction"]) and not default["prediction"].equals(
        asked["prediction"]
    )
    assert "right on 39% of the photos of 10 unseen cameras" in said[0] and "there is no clock" in " ".join(said)


def test_a_method_that_forgets_its_softmax_is_told_so(photos, models, tmp_path):
    (tmp_path / "raw.py").write_text(HOW_TO.replace(".softmax(1)", ""))
    with pytest.raises(StudyError, match="Apply softmax"):
        predict(photos, models["simclr"].path, tmp_path / "out.csv", str(tmp_path / "raw.py"))


def test_the_default_is_the_best_held_out_method_only_if_it_clearly_helps():
    def offer(score, low, labels=0):
        return {"macro_f1": score, "gain": [0.1, low, 0.2], "cameras": 5, "labels_used": labels}

    offers = {"source": offer(0.4, 0), "bn": offer(0.45, 0.01), "views-aug": offer(0.9, 0.1, labels=50)}
    assert recommended(offers)[0] == recommended(offers | {"sar": offer(0.6, 0.1) | {"one_species": -0.2}})[0] == "bn"
    assert (
        recommended(offers | {"tent": offer(0.5, -0.01)})[0]
        == recommended(offers | {"tent": offer(0.5, None)})[0]
        == "source"
    )


def test_calibration_recovers_the_true_chance():
    rng = np.random.default_rng(0)
    odds = rng.normal(2, 2, 5000)
    table = pd.DataFrame({"confidence": expit(odds), "prediction": 1, "label": rng.random(5000) < expit(odds / 2 - 1)})
    assert fit_calibration(table) == pytest.approx((0.5, -1), abs=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"out": "photos/out.csv"}, "nothing is written among your photos"),
        ({"out": "labels.csv", "labels": "labels.csv"}, "not one of the inputs"),
        ({"photos": "nowhere"}, "no folder at nowhere"),
        ({"model": "nowhere"}, "no model at nowhere"),
        ({"model": "photos"}, "manifest.json is missing"),
        ({"method": "tnet"}, "Did you mean 'tent'"),
        ({"method": "eata"}, "needs the labelled training photos"),
        ({"method": "mine.py"}, "no file mine.py"),
    ],
)
def test_a_mistake_names_its_cause(change, message, photos, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StudyError, match=message):
        predict(**{"photos": "photos", "model": models["simclr"].path, "out": "out.csv"} | change)
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    "kind", ["torchvision", "wilds", "coral", "test_vit", "test_convnext", "mobilenetv3_small_050"]
)
def test_a_model_made_elsewhere_gives_its_own_answers(kind, photos, tmp_path):
    torch.manual_seed(0)
    resnet, names = kind in ("torchvision", "wilds", "coral"), ["a", "b <c>", "=d"]
    model = (
        torchvision.models.resnet18(num_classes=3)
        if resnet
        else timm.create_model(kind, num_classes=3, **({"img_size": 64} if "vit" in kind else {}))
    )
    weights = model.eval().state_dict()
    wrapped = {f"model.{name}": part for name, part in weights.items()}
    if kind == "coral":  # WILDS keeps the two halves in a Sequential, and again under their own names
        halves = {name: ("1", "classifier") if name.startswith("fc.") else ("0", "featurizer") for name in weights}
        wrapped = {
            f"{prefix}.{name.removeprefix('fc.')}": part
            for name, part in weights.items()
            for prefix in (f"model.{halves[name][0]}", halves[name][1])
        }
    torch.save({"algorithm": wrapped, "epoch": 3} if kind in ("wilds", "coral") else weights, tmp_path / "model.pth")
    (tmp_path / "names.txt").write_text("\n".join(names))
    options = {"classes": tmp_path / "names.txt", "backbone": None if resnet else kind, "size": 64}
    table = predict(photos, tmp_path / "model.pth", tmp_path / "out.csv", **options)
    config = timm.get_pretrained_cfg("resnet18.tv_in1k" if resnet else kind)
    pixels = (
        torch.tensor(np.stack([decode(photos / path, (64, 64))[0] for path in table["path"]])).permute(0, 3, 1, 2) / 255
    )
    expected = model(torchvision.transforms.functional.normalize(pixels, config.mean, config.std)).softmax(1).detach()
    np.testing.assert_allclose(table["confidence"], expected.amax(1), atol=0.02)
    np.testing.assert_allclose(
        expected[range(len(table)), table["prediction"].map(names.index)], expected.amax(1), atol=0.02
    )
    if "vit" in kind:
        with pytest.raises(StudyError, match="no BatchNorm"):
            predict(photos, tmp_path / "model.pth", tmp_path / "out.csv", "bn", **options)
        assert (
            predict(photos, tmp_path / "model.pth", tmp_path / "out.csv", "tent", **options)["prediction"].notna().all()
        )
        (tmp_path / "names.txt").write_text("a\nb")
        with pytest.raises(StudyError, match="has 3 classes, and 2 are listed"):
            predict(photos, tmp_path / "model.pth", tmp_path / "out.csv", **options)


def test_a_checkpoint_never_runs_code(photos, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"conv1.weight": Trap()}, tmp_path / "model.pth")
    with pytest.raises(StudyError, match="more than tensors"):
        predict(photos, tmp_path / "model.pth", tmp_path / "out.csv")
    assert not (tmp_path / "ran").exists()


def test_own_cameras_and_the_manuals_own_method_run_to_a_report(folder, dataset, models, photos, tmp_path, capsys):
    rows = dataset.split("train").groupby("camera").head(30)
    names = [name.replace("deer", "=<b>$d_e#er$") for name in dataset.classes]
    labels = {"path": lay_out(tmp_path / "labelled", folder, rows), "label": np.take(names, rows["label"])}
    pd.DataFrame(labels).to_csv(tmp_path / "labels.csv", sep=";")
    (mine := tmp_path / "mine.py").write_text(HOW_TO)
    assert len(HOW_TO.splitlines()) <= 25
    parameters = {
        "labels": tmp_path / "labels.csv",
        "methods": f"t3a,{mine}",
        "backbone": "resnet10_slim",
        "weights": models["supervised"].path,
        "height": 48,
        "width": 64,
    }
    words = [str(word) for name, value in parameters.items() for word in ("-p", name, value)]
    assert (
        main(["run", "--profile", "own", "--data", str(tmp_path / "labelled"), "--out", str(tmp_path / "run"), *words])
        == 0
    )
    assert "Cameras (12)" in capsys.readouterr().out
    results = pd.read_csv(tmp_path / "run" / "results.csv").query("split == 'test'").set_index("method")
    assert (
        set(results.index) == {"source", "t3a", "centred", "camera-aware"} and results.loc["source", "accuracy"] > 0.7
    )
    text = " ".join(page.extract_text() for page in PdfReader(tmp_path / "run" / "report.pdf").pages)
    assert "centred" in text and re.search(r"Finding\. Use ", text)

    def first_line(method):
        said = []
        assert set(
            predict(photos, tmp_path / "run" / "models", tmp_path / "out.csv", method, say=said.append)["prediction"]
        ) <= set(names)
        return said[1]

    assert len(load_model(tmp_path / "run").trained_on) == 12  # it is fitted once more, on every label
    assert "held-out cameras" in first_line(None) and "uncalibrated" not in first_line(str(mine))
    mine.write_text(HOW_TO.replace("logits.mean(0)", "logits.median(0).values"))
    assert "uncalibrated" in first_line(str(mine))


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("empty", "Blank|Empty/Blank|Nothing here|NoAnimal|false_trigger|Camera misfire|a1;;;;;;blank"),
        ("person", "Human|human-hunter|Homo sapiens sapiens|people|Camera Trapper"),
        ("vehicle", "Vehicle (car)|Official Vehicle|Car/Truck|Dirt bike|motorcycle|bus"),
        ("animal", "Hunter's hartebeest|caracal|ghost bat|bush dog|hummingbird|Homopus areolatus"),
    ],
)
def test_a_class_is_known_for_its_kind_by_its_usual_names(kind, names):
    assert {kind_of(name) for name in names.split("|")} == {kind}
