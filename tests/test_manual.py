"""The manual's commands, run as they are written but on stand-ins: simulated photos and a tiny network."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from test_api import lay_out_domains

from ttt_utils.study.cli import main
from ttt_utils.video.simulator import simulate_clips

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
SMALL = shlex.split("-p backbone resnet10_slim -p pretrained false -p height 32 -p width 32 -p epochs 1")


def shown(program):
    """The arguments of each indented line that calls `program`, less the lines of a synopsis."""
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", "")
    lines = re.findall(rf"^    (?:\w+=\w+ )?{program} (.*)", text, re.M)
    return [shlex.split(line, comments=True) for line in dict.fromkeys(lines) if not re.search(r" \[|DIR", line)]


def code_in(page):
    return re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[1]


@pytest.fixture(scope="module")
def home(tmp_path_factory, folder, dataset):
    home = tmp_path_factory.mktemp("manual")
    assert main(["init", str(home)]) == 0
    photos = dataset.catalog.groupby("camera").head(12)
    photos = photos.assign(file=photos["path"], path="camera " + photos["camera"] + photos["path"].str[5:])
    for photo in photos.itertuples():
        (home / "PHOTOS" / photo.path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / photo.file, home / "PHOTOS" / photo.path)
    photos[["path"]].assign(label=[dataset.classes[label] for label in photos["label"]]).to_csv(home / "labels.csv")
    lay_out_domains(home / "PACS", dataset, folder)
    (home / "data" / "ranch-camera").mkdir(parents=True)
    (home / "data" / "cct-night").symlink_to(folder)
    (home / "data" / "davis").symlink_to(simulate_clips(home))
    shutil.copy(folder / "categories.csv", home)
    (home / "names.txt").write_text("\n".join(dataset.classes))
    (home / "mine.py").write_text(code_in("adding-a-method.md"))
    torch.save(torchvision.models.resnet18(num_classes=7).state_dict(), home / "best_model.pth")
    save_file(timm.create_model("convnext_tiny", num_classes=7).state_dict(), home / "mine.safetensors")
    # A profile's own notebooks would take minutes, and other tests run them.
    shutil.copy(ROOT / "notebooks" / "12_your_own_cameras.ipynb", home / "quick.ipynb")
    return home


def shrunk(words, folder):
    if words[0] == "predict":
        return [*words, "--size", "32"] if "--classes" in words else words
    if words[0] != "run":
        return words
    if "domains" in words:
        return [*words, *shlex.split("-p height 32 -p width 32 -p methods tent")]
    if "--profile" in words and "own" not in words:
        words = ["run", "quick.ipynb", *words[1:], "-p", "dataset", "cct-night", "-p", "stem", "imagenet"]
        return [*words, *SMALL, "-p", "offered", "source", "-p", "seeds", "1", "-p", "joint.epochs", "1"]
    if "own" not in words:
        words = [*words, "--data", str(folder)] if "--data" not in words else words
        words = words if words[1][0].isdigit() else ["run", "05", *words[1:]]
        words += ["-p", "explain.experiments", "[]"] + ["-p", "methods", "tent"] * ("methods" not in words)
    return [*words, *SMALL]


def test_the_commands_run_in_order(home, folder, offline, ttt_study):
    downloading = {"data", "resnet50.tv_in1k", "--species", "missouri"}  # other tests run these
    commands = [words for words in shown("ttt-study") if downloading.isdisjoint(words)]
    commands.sort(key=lambda words: words[0] == "survey")  # it needs some predictions
    assert len(commands) > 12
    for words in commands:
        done = ttt_study(*shrunk(words, folder), cwd=home)
        assert done.returncode == 0, (words, done.stderr)
        assert (home / done.stdout.splitlines()[-1]).exists()
    with offline():
        for words in shown("papermill"):
            small = f"overrides: {{height: 32, width: 32, explain.experiments: [], data: '{folder}'}}"
            subprocess.run([sys.executable, "-m", "papermill", *words, "-y", small], cwd=home, check=True)
        subprocess.run([sys.executable, "-c", code_in("formats.md")], cwd=home, check=True)
    assert (pd.read_csv(home / "predictions.csv")["status"] == "ok").all()


@pytest.mark.parametrize("name", sorted({words[1] for words in shown("ttt-study") if words[0] == "data"}))
def test_the_data_sets_install(name, real_data, tmp_path):
    if not (real_data / name).exists():
        pytest.skip(f"no copy of {name}")
    assert main(["data", name, "--from", str(real_data / name), "--to", str(tmp_path / name)]) == 0
    assert any((tmp_path / name).iterdir())


def test_the_targets_scripts_and_links_exist():
    subprocess.run(["make", "--dry-run", *(words[0] for words in shown("make"))], cwd=ROOT, check=True)
    assert [words[0] for words in shown("python") if not (ROOT / words[0]).exists()] == []
    for page in PAGES:
        for link, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / link if link else page
            assert target.exists(), (page.name, link)
            titles = re.findall(r"^#+ (.*)", target.read_text().replace("`", "").lower(), re.M) if heading else []
            anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]  # as GitHub makes them
            assert not heading or heading in anchors, (page.name, heading)


def test_the_page_on_video_imports_what_exists():
    for line in re.findall(r"^    (from .*)", (ROOT / "docs" / "video.md").read_text(), re.M):
        exec(line, {})
