"""The study as its users run it: every notebook through papermill, then the stored record and the report."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from statistics import median

import nbformat
import pandas as pd
import pytest
import torch
import torchvision
from pypdf import PdfReader
from test_api import lay_out_domains

from ttt_utils.data.simulator import simulate
from ttt_utils.errors import StudyError
from ttt_utils.field.offers import load_model
from ttt_utils.field.predict import predict
from ttt_utils.files import WRITTEN
from ttt_utils.fingerprint import fingerprint
from ttt_utils.methods import METHODS
from ttt_utils.metrics import scores
from ttt_utils.models.checkpoint import Checkpoint
from ttt_utils.study.locations import NOTEBOOKS
from ttt_utils.study.runs import RESULT_COLUMNS
from ttt_utils.study.session import Study
from ttt_utils.study.settings import PARAMETERS, load_settings

ODD_NAME = "<b>$é_#*@x$ | y"
SMALL = """
extends: demo
epochs: 6
simulation: {train_cameras: 12, val_cameras: 2, test_cameras: 4, photos_per_camera: 40}
tuning:
  shot: {epochs: 1}
  shot-partial: {epochs: 1, lr: 1e30}
  tttpp: {epochs: 4, lr: [1e-4, 1e-3]}
  ttt: {steps: 1, copies: 2, lr: 1e-3}
  ttt-online: {copies: 2, lr: 1e-4}
  rotta: {lr: 1e-3}
  roid: {lr: 1e-3}
  deyo: {lr: 1e-3}
  cotta: {views: 1, lr: 1e-3, momentum: 0.9}
  noise-robust: {views: 1, lr: 1e-3, momentum: 0.9}
explain: {draws: 1, stream_photos: 12}
aware: {folds: 2, limits: [2], variants: {wider: {width: 80}}}
diagnostic_photos: 5
control: {methods: null, corruptions: [grain], episodic_photos: 10, moons_steps: 50, clean_lr: 1e-3}
continual:
  noise: [0]
  studied_at: 0
  momenta: [0.9]
  cotta_parts: true
  tuning: {cotta: {views: 1, momentum: 0.9}, noise-robust: {views: 1, momentum: 0.9}}
aggregation: {magnitudes: 1, splits: 2, models: {again: {}}, larger: {deeper: {backbone: resnet18_slim, epochs: 1}}}
tracking: {momenta: [0.5, 1], steps: 1}
"""


def command(program, *arguments):
    return subprocess.run([sys.executable, "-m", program, *map(str, arguments)], capture_output=True, text=True)


def notes(out, number):
    return json.loads(next(out.glob(f"record/{number}*/record.json")).read_text())["notes"]


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    home = tmp_path_factory.mktemp("study")
    (profile := home / "small.yaml").write_text(SMALL + f"methods: {', '.join(METHODS)}\ncache: {home / 'cache'}\n")
    data = simulate(home, load_settings(str(profile)).simulated())
    (data / "categories.csv").write_text((data / "categories.csv").read_text().replace("deer", ODD_NAME))
    return "--profile", profile, "--data", data


@pytest.fixture(scope="module")
def out(arguments, tmp_path_factory, offline):
    out = tmp_path_factory.mktemp("a {run}")
    with offline():
        done = command("ttt_utils", "run", *arguments, "--out", out)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == str(out / "report.pdf")
    return out


@pytest.fixture
def copy(out, tmp_path):
    return shutil.copytree(out, tmp_path / "copy")


def test_notebooks_are_clean_and_short_celled_and_have_one_parameters_cell():
    lengths = []
    for path in NOTEBOOKS.glob("*.ipynb"):
        cells = nbformat.read(path, as_version=4).cells
        (parameters,) = (cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ()))
        assert set(re.findall(r"^(\w+) = .*  # ", parameters, re.M)) == set(PARAMETERS)
        assert not any(cell.get("outputs") for cell in cells)
        lengths += [len(cell.source.splitlines()) for cell in cells if cell.cell_type == "code"]
    assert median(lengths) <= 8 and max(lengths) <= 25


def test_every_notebook_ran_without_warnings(out):
    assert sorted(path.name for path in out.glob("notebooks/*")) == sorted(
        path.name for path in NOTEBOOKS.glob("*.ipynb")
    )
    for path in out.glob("notebooks/*"):
        outputs = [output for cell in nbformat.read(path, as_version=4).cells for output in cell.get("outputs", ())]
        assert [output for output in outputs if output.output_type != "display_data"] == []


def test_every_score_follows_from_its_predictions(out):
    results = pd.read_csv(out / "results.csv")
    assert list(results) == [*RESULT_COLUMNS, "differing_settings"] and not results["predictions"].duplicated().any()
    for row in results.itertuples():
        photos = pd.read_parquet(out / row.predictions)
        assert len(photos) == row.photos and {"path", "camera"} <= set(photos)
        if row.method == "shot-partial":
            assert photos["prediction"].isna().any() and pd.isna(row.accuracy) and pd.isna(row.macro_f1)
        else:
            expected = scores(photos["label"].to_numpy(), photos["prediction"].to_numpy(int))
            assert {"accuracy": row.accuracy, "macro_f1": row.macro_f1} == pytest.approx(expected)
    headline = results[results["notebook"].str.startswith("05") & results["variant"].isna()]
    assert headline.groupby("protocol")["method"].agg(set).tolist() == [set(METHODS)] * 2
    assert headline["photos"].nunique() == 1 and headline.query("method == 'source'")["accuracy"].min() > 2 / 7
    assert set(headline.query("labels_used > 0")["method"]) == {
        "label-shift",
        "views-gps",
        "views-aug",
        "views-class",
        "views-learned",
    }
    assert (results.query("variant == 'oracle'")["labels_used"] > 0).all()


def test_the_notebooks_record_what_they_should(out):
    unseen = notes(out, "01")["median_unseen"]
    assert unseen["species"] > unseen["chance"]
    stems = notes(out, "02")
    assert stems["gib"] == pytest.approx({"CIFAR": 298, "ImageNet": 20.6}, rel=0.01)
    assert stems["count_error"] < 0.02 and stems["remap_is_exact"]
    for losses in (notes(out, "03")["class_loss"]["supervised"], notes(out, "03")["contrastive_loss"]):
        assert losses[-1] < losses[0]
    assert min(notes(out, "04")["oracle_gain"].values()) >= 0
    assert notes(out, "04")["gain"] == notes(out, "05")["gains"]["pooled"]["tttpp"]
    assert notes(out, "05")["pretext"]["id_test"]["rotation_accuracy"] > 0.25
    assert notes(out, "06")["effects"]["source"]["corrupted"] == 0 and notes(out, "06")["diverged"] == ["shot-partial"]
    ladder = notes(out, "04")["ladder"]
    assert len(ladder) == 8 and ladder["the report's recipe"]["source"] < ladder["views that crop"]["source"]
    assert [claim["verdict"] == "not run" for claim in notes(out, "06")["claims"].values()] == [False] * 6 + [True] * 2
    assert min(cell["gain"] for cell in notes(out, "06")["shift_map"] if cell["appearance"] == 1) > 0
    aware = notes(out, "07")
    assert aware["by_limit"]["test"]["all"] == list(aware["gains"]["test"].values())
    assert aware["gains"]["held-out"]["high"] >= 0
    assert len(notes(out, "08")["claims"]) == 14 and notes(out, "08")["gains"]["bn"]["value"] > 0


def test_the_later_notebooks_record_what_they_should(out):
    naming = notes(out, 13)
    assert len(naming["trials"]) == 8 and naming["rival"].startswith(("stata", "transclip"))
    assert naming["trials"]["nothing changed"]["source"] == naming["trials"]["no clocks"]["source"]
    right = list(naming["reviews"]["our order"]["photos right"].values())
    assert right[0] < right[-2] <= right[-1] == 1 and naming["reviews"]["at random"]["event error"]["1.0"] == 0
    assert len(notes(out, "09")["ablations"]) == 8 and list(notes(out, "09")["duel"]) == ["0"]
    assert set(notes(out, "10")["learned_gain"]) == {"standard", "expanded"}
    assert len(notes(out, "10")["small_against_large"]) == 2
    clean, tracking = notes(out, "11")["clean"], pd.read_csv(out / "tracking.csv")
    assert min(clean["videowalk"], clean["mast"]) > clean["copy"] + 0.15
    assert list(tracking) == ["tracker", "method", "protocol", "shift", "video", "j", "f"]
    assert (
        len(tracking.drop_duplicates(list(tracking)[:5])) == len(tracking) == (2 * 4 + 1) * 2 * 2 * 3 + 2 * (2 + 3 * 3)
    )
    assert len(list(out.glob("masks/mast/ttt/val-0/*.png"))) == 10


def test_predict_on_a_folder_of_the_test_cameras_gives_the_studys_predictions(arguments, out, tmp_path):
    rows = pd.read_csv(arguments[3] / "metadata.csv", dtype=str).query("split == 'test'")
    rows["path"] = rows["location_remapped"] + "/" + rows["filename"]
    for row in rows.itertuples():
        (tmp_path / "photos" / row.location_remapped).mkdir(parents=True, exist_ok=True)
        shutil.copy(arguments[3] / "train" / row.filename, tmp_path / "photos" / row.path)
    rows.assign(label="", time=rows["datetime"]).to_csv(tmp_path / "times.csv")
    results = pd.read_csv(out / "results.csv").query("notebook.str.startswith('05') and protocol == 'per-camera'")
    classes = json.loads((out / "settings.json").read_text())["data"]["classes"]
    for method in (None, "tent", "eata", "camera-aware"):
        said = []
        ours = predict(
            tmp_path / "photos", out / "models", tmp_path / "new.csv", method, tmp_path / "times.csv", say=said.append
        )
        method = method or notes(out, "12")["choice"]
        theirs = pd.read_parquet(out / results.query("method == @method and variant.isna()")["predictions"].item())
        expected = {Path(row.path).name: classes[row.prediction] for row in theirs.itertuples()}
        assert {Path(row.path).name: row.prediction for row in ours.itertuples()} == expected
        assert said[1].startswith(f"Using {method}:") and "uncalibrated" not in said[1] and "was right on" in said[0]


def test_the_models_folder_stands_alone(copy):
    manifest = json.loads((copy / "models" / "manifest.json").read_text())
    assert set(manifest["models"]) == {path.name for path in copy.glob("models/*.safetensors")}
    checkpoint = next(name for name, entry in manifest["models"].items() if "recipe" in entry)
    assert ODD_NAME in Checkpoint(copy / "models" / checkpoint).load().spec.classes
    assert "tttpp" in {entry.get("prepared_for") for entry in manifest["models"].values()}
    assert len(manifest["tuned"]["05_baseline_comparison/tent/pooled"]["validation"]) == 4


def test_the_report_is_rebuilt_without_models_and_shows_no_code(copy, ttt_study):
    shutil.rmtree(copy / "models")
    (copy / "report.pdf").unlink()
    assert ttt_study("report", copy).returncode == 0
    pages = [page.extract_text() for page in PdfReader(copy / "report.pdf").pages]
    assert all("SIMULATED DATA" in page for page in pages)
    text, html = " ".join(pages), (copy / "report.html").read_text()
    assert all(wanted in text for wanted in ("±", "Δ", ODD_NAME, "diverged")) and "import " not in text
    assert "&lt;b&gt;$é_#*@x$ | y" in html and "SIMULATED DATA" in html and "study.finish" not in html


def test_comparisons_follow_from_the_results_and_tables_come_as_latex(out):
    results, compared = (pd.read_csv(out / f"{name}.csv") for name in ("results", "comparisons"))
    headline = "notebook.str.startswith('05') and variant.isna() and protocol == 'pooled'"
    score, compared = (
        results.query(headline).set_index("method")["macro_f1"],
        compared.query(headline).set_index("method"),
    )
    assert set(compared.index) == set(METHODS) - {"source"} and (compared["seconds"] > 0).all()
    assert compared.loc["tent", "difference"] == pytest.approx(score["tent"] - score["source"])
    assert compared.loc["bn", "update_steps"] == 0 < compared.loc["tent", "update_steps"]
    assert compared.loc["shot-partial", "verdict"] == "diverged" and results["differing_settings"].isna().all()
    latex = "".join(path.read_text() for path in out.glob("tables/*.tex"))
    assert latex.count(r"\toprule") == (out / "report.html").read_text().count("<caption>")
    assert r"$<$b$>$\$é\_\#*@x\$ $|$ y" in latex and not set("−Δ") & set(latex)


def test_init_lays_out_notebooks_that_then_run(arguments, tmp_path, ttt_study):
    assert ttt_study("init", tmp_path).returncode == 0 and "already exists" in ttt_study("init", tmp_path).stderr
    source = tmp_path / "notebooks" / "01_data_exploration.ipynb"
    notebook = nbformat.read(source, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("import mine\nshow.text(mine.WORD)"))
    nbformat.write(notebook, source)
    (tmp_path / "mine.py").write_text("WORD = 'nightjar'")
    done = ttt_study("run", "01", *arguments, cwd=tmp_path)
    assert "nightjar" in (tmp_path / "reports" / "runs" / "small" / "report.html").read_text(), done.stderr


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and WRITTEN not in path.parts
    }


def what_predict_uses(run):
    return json.loads((run / "models" / "manifest.json").read_text())["offers"], fingerprint(
        load_model(run).state_dict()
    )


def test_a_rerun_reuses_everything(arguments, copy, ttt_study):
    cache = arguments[1].with_name("cache")
    before, results = set(cache.glob("*/*")), (copy / "results.csv").read_text()
    assert ttt_study("run", "5", *arguments, "--out", copy).returncode == 0
    assert set(cache.glob("*/*")) == before and (copy / "results.csv").read_text() == results
    assert not (copy / "earlier").exists()


def test_a_setting_that_other_notebooks_did_not_read_costs_them_nothing(arguments, copy, ttt_study):
    results, model = pd.read_csv(copy / "results.csv"), what_predict_uses(copy)
    assert (
        ttt_study("run", "01", *arguments, "--out", copy, "-p", "show_photos", "false", "-p", "epochs", 1).returncode
        == 0
    )
    now = pd.read_csv(copy / "results.csv")
    assert now[RESULT_COLUMNS].equals(results[RESULT_COLUMNS]) and what_predict_uses(copy) == model
    assert set(now["differing_settings"].dropna()) == {"show_photos = true"}
    assert "Not used by this notebook: epochs" in (copy / "notebooks" / "01_data_exploration.ipynb").read_text()


@pytest.mark.parametrize("finished", [True, False])
def test_trying_other_settings_keeps_the_earlier_results_and_the_model(finished, arguments, copy, ttt_study):
    if not finished:  # a run that notebook 12 has not been in
        shutil.rmtree(copy / "record" / "12_your_own_cameras")
        manifest = json.loads((copy / "models" / "manifest.json").read_text())
        (copy / "models" / "manifest.json").write_text(json.dumps(manifest | {"offers": {}, "default": None}))
    before, model = contents(copy), what_predict_uses(copy)
    done = ttt_study("run", "03", *arguments, "--out", copy, "-p", "epochs", 1)
    assert "Run with epochs = 1: 03_joint_training" in done.stderr and what_predict_uses(copy) == model
    assert "not all run with the same settings" in " ".join((copy / "report.html").read_text().split())
    (earlier,) = copy.glob("earlier/*")
    kept = contents(copy) | contents(earlier)
    joined = {"results.csv", "comparisons.csv", "settings.json", "manifest.json"}
    assert [
        path for path in before if kept.get(path) != before[path] and path.name not in joined and path.suffix != ".tex"
    ] == []


@pytest.mark.parametrize("number", ["03", "12"])
def test_a_failed_notebook_keeps_its_output_and_changes_nothing_else(number, arguments, copy, ttt_study):
    before = contents(copy)
    done = ttt_study("run", number, *arguments, "--out", copy, "-p", "training", "{optimiser: sgd, lr: 1e30}")
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1 and "turned NaN" in done.stderr
    (unfinished,) = copy.glob("unfinished/*")
    assert "SIMULATED DATA" in unfinished.read_text()
    unfinished.unlink()
    assert contents(copy) == before


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("method = 'tent'\noverrides = {}", "Did you mean 'methods'"),
        ("overrides = {}\nepoch = 2", "Did you mean 'epochs'"),
        ("overrides = {}\nlr = 0.1", "Unknown parameter 'lr'"),
        ("overrides = {}\nseeds = 'two'", "'seeds' cannot be 'two'"),
        ("seeds = two\noverrides = {}", "has not run to its end"),
    ],
)
def test_a_mistyped_parameter_stops_a_second_run_all(typed, message, folder, tmp_path):
    namespace, cell = {"method": object()}, f"profile = 'demo'\ndata = {str(folder)!r}\nout = {str(tmp_path)!r}\n"
    exec(cell + "overrides = {}\nLIMIT = 3", namespace)
    namespace["study"] = Study.open("mine", namespace)
    with suppress(NameError):
        exec(cell + typed, namespace)
    with pytest.raises(StudyError, match=message):
        Study.open("mine", namespace)
    assert "study" not in namespace


def test_a_researchers_own_benchmark_and_checkpoint(folder, dataset, tmp_path, ttt_study):
    lay_out_domains(tmp_path / "PACS", dataset, folder)
    torch.manual_seed(0)
    network = torchvision.models.resnet18(num_classes=7)
    torch.save(network.state_dict(), tmp_path / "mine.pth")
    (tmp_path / "names.txt").write_text("\n".join(dataset.classes))  # not in the folders' order
    parameters = {"domains.target": "sketch", "checkpoint": "mine.pth", "classes": "names.txt", "title": "My $ketches"}
    parameters |= {"methods": "bn,tent,tttpp", "tuning.tttpp": "{epochs: 3, lr: 1e-4}", "height": 32, "width": 32}
    words = [word for name, value in parameters.items() for word in ("-p", name, value)]
    done = ttt_study("run", "--profile", "domains", "--data", "PACS", "--out", "out", *words, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    text = " ".join(page.extract_text() for page in PdfReader(tmp_path / "out" / "report.pdf").pages)
    assert text.count("My $ketches") == 1 and "iWildCam" not in text
    compared = pd.read_csv(tmp_path / "out" / "comparisons.csv").set_index("method")
    assert compared[["low", "high"]].notna().all(axis=None) and set(compared.index) == {"bn", "tent", "tttpp"}
    ours, images = load_model(tmp_path / "out"), torch.rand(2, 3, 32, 32)
    theirs = network.eval()((images - ours.mean.cpu()) / ours.std.cpu())
    in_their_order = ours.cpu().classifier(ours.features(images, exact=True))[
        :, [ours.spec.classes.index(name) for name in dataset.classes]
    ]
    torch.testing.assert_close(in_their_order, theirs, atol=1e-3, rtol=1e-3)


def test_a_renamed_notebook_gets_its_own_chapter(arguments, copy, tmp_path, ttt_study):
    notebook = nbformat.read(NOTEBOOKS / "01_data_exploration.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_markdown_cell("My own words"))
    nbformat.write(notebook, tmp_path / "mine.ipynb")
    assert ttt_study("run", tmp_path / "mine.ipynb", *arguments, "--out", copy).returncode == 0
    assert "My own words" in (copy / "report.html").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "--profile", "dmeo"], "Did you mean 'demo'"),
        (["run", "99"], "Unknown notebook"),
        (["run", "--data", "nowhere"], "no data folder"),
        (["run", "03", "-p", "weights", "other.pth"], "does not fit this model"),
        (["data", "cct"], "'cct' is not one of"),
        (["report", "nowhere"], "holds no run"),
        (["run", "-p", "seeds"], "requires 2 arguments"),
    ],
)
def test_a_mistake_gets_one_line_and_spares_the_last_report(words, message, tmp_path, ttt_study):
    (tmp_path / "report.pdf").touch()
    torch.save({"conv1.weight": torch.zeros(64, 3, 3, 3)}, tmp_path / "other.pth")
    done = ttt_study(words[0], *(["--out", tmp_path] if words[0] == "run" else []), *words[1:], cwd=tmp_path)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1 and message in done.stderr
    assert (tmp_path / "report.pdf").exists()


def test_plain_papermill_builds_what_it_needs_and_spares_a_finished_run(arguments, copy, tmp_path):
    words = [NOTEBOOKS / "04_tttpp_adaptation.ipynb", tmp_path / "done.ipynb", "-p", "profile", arguments[1]]
    results = (copy / "results.csv").read_text()
    assert command("papermill", *words, "-p", "out", copy, "-p", "epochs", 1).returncode == 0
    assert "tttpp" in set(pd.read_csv(copy / "by-hand" / "results.csv")["method"])
    assert (copy / "results.csv").read_text() == results and (copy / "report.pdf").exists()
    assert "Did you mean 'epochs'" in command("papermill", *words, "-p", "epoch", 1).stderr


def test_the_cifar100_profile_runs_on_generated_data(generated_cifar, imagecorruptions, tmp_path, ttt_study):
    parameters = {
        "epochs": 1,
        "joint.epochs": 1,
        "methods": "tttpp,ttt",
        "tuning.tttpp.epochs": 4,
        "tuning.ttt.lr": 1e-3,
    }
    parameters |= {
        "control": "{corruptions: [snow], tuned_on: [snow], severity: 1, moons_steps: 5, episodic_photos: 3}"
    }
    words = [word for name, value in parameters.items() for word in ("-p", name, value)]
    done = ttt_study("run", "08", "--profile", "cifar100", "--data", generated_cifar, "--out", tmp_path, *words)
    assert done.returncode == 0, done.stderr
    results = pd.read_csv(tmp_path / "results.csv")
    assert set(results["shift"]) == {"clean", "snow"} and "alignment only, 128x16" in set(results["variant"])
    assert "38.3" in Path(tmp_path / "report.html").read_text()
