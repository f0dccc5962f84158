"""Running notebooks through papermill."""

import logging
import os
import sys
import time
import timeit
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import nbformat
import papermill
import torch
from nbclient.exceptions import DeadKernelError

from ttt_utils import cluster
from ttt_utils.data.dataset import Dataset
from ttt_utils.device import device, hardware
from ttt_utils.errors import StudyError
from ttt_utils.files import move
from ttt_utils.models.inference import frozen_batch_size
from ttt_utils.models.model import Spec, build_model, is_zero_shot
from ttt_utils.progress import SECONDS_BETWEEN_TEXT_UPDATES, refresh_seconds
from ttt_utils.study.lab import WIDGET
from ttt_utils.study.locations import find_notebook, read_unlinked, short
from ttt_utils.study.runs import STAGE, staging
from ttt_utils.study.session import PARAMETERS, open_dataset, open_survey
from ttt_utils.study.settings import Settings, load_settings


def run_notebooks(notebooks: Sequence[str], profile: str, parameters: Mapping[str, Any]) -> Path:
    """Run `notebooks` (by default the profile's) in order, and return the folder of the results."""
    settings = load_settings(profile, parameters)
    sources, out = [find_notebook(name) for name in notebooks or settings.notebooks], settings.out_folder
    if settings.dataset == "own":
        print(*open_survey(settings).notes, sep="\n", flush=True)
    dataset = open_dataset(settings)  # bad data is refused before a kernel starts
    if cluster.in_use():
        if not cluster.slots():
            raise StudyError(f"No machine of that cluster can run a task like this one's ({hardware()}). Add one.")
        print(f"Tasks at a time: {cluster.slots()}.", flush=True)
    if settings.state_cost and settings.dataset != "davis":
        print(describe_cost(settings, dataset), flush=True)
    given = {**parameters, "out": short(out)} | ({"data": short(settings.data)} if settings.data else {})
    injected = {name: given.pop(name) for name in PARAMETERS if name in given} | {
        "profile": profile,
        "overrides": given,
    }
    for source in sources:
        print(f"{source.stem} ...", flush=True)
        started, unfinished = time.perf_counter(), out / "unfinished" / source.name
        with staging(out, source.stem) as stage:
            _execute(source, injected, stage, unfinished)
        with suppress(OSError):  # if there is none, or another notebook's is beside it
            unfinished.unlink()
            unfinished.parent.rmdir()
        print(f"{source.stem} took {time.perf_counter() - started:.0f} s", flush=True)
    return out


def describe_cost(settings: Settings, dataset: Dataset) -> str:
    """From a few timed training steps."""
    if is_zero_shot(settings.backbone):
        return f"Nothing is trained on this machine ({hardware()}). Ctrl-C stops the run; the same command resumes it."
    model = build_model(Spec(settings.architecture(), dataset.classes, dataset.pixels.size)).placed().train()  # type: ignore[arg-type]
    images = torch.rand(max(2, frozen_batch_size(dataset.pixels.size) // 2), 3, *dataset.pixels.size, device=device())

    def step() -> None:
        (loss := model(images).sum()).backward()
        loss.item()  # waits for the device

    rate = len(images) / min(timeit.repeat(step, number=1, repeat=3))
    train, test = (len(dataset.split(split)) / rate for split in ("train", "test"))
    return (
        f"This machine ({hardware()}) trains on about {rate:,.0f} photos a second: {train:,.1f} s for an epoch of the "
        f"training photos, and {test:,.1f} s for one of the test photos. Ctrl-C stops the run, and the same "
        "command resumes it."
    )


def _execute(source: Path, parameters: dict[str, Any], stage: Path, unfinished: Path) -> None:
    (executed := stage / "notebooks" / source.name).parent.mkdir(parents=True)
    os.environ.update({SECONDS_BETWEEN_TEXT_UPDATES: str(refresh_seconds()), STAGE: str(stage)})
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    try:
        papermill.execute_notebook(
            # papermill treats its paths as format strings.
            *(str(path).replace("{", "{{").replace("}", "}}") for path in (source, executed)),
            parameters,
            kernel_name="python3",
            language="python",
            progress_bar=False,
            stderr_file=sys.stderr,
            store_widget_state=False,
            shutdown_kernel="immediate",
            extra_arguments=["--IPKernelApp.log_level=ERROR"],
        )
    except BaseException as error:
        if not executed.exists():
            raise
        move(executed, unfinished)
        with suppress(OSError, ValueError):  # on a full disk
            _tidy(unfinished)
        if isinstance(error, papermill.PapermillExecutionError):
            cause = error.evalue if error.ename == "StudyError" else f"{error.ename}: {' '.join(error.evalue.split())}."
        elif isinstance(error, DeadKernelError):
            cause = "It was killed, most often for lack of memory. Lower the batch sizes and run it again."
        else:
            raise
        raise StudyError(f"{source.stem} failed: {cause} Its output so far is in {short(unfinished)}.") from None
    finally:
        del os.environ[STAGE]
    _tidy(executed)


def _tidy(executed: Path) -> None:
    """Drop spent progress bars, widgets that no kernel backs any more, and this machine's paths."""
    notebook = read_unlinked(executed)
    for name in ("input_path", "output_path"):
        notebook.metadata.papermill[name] = executed.name
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [
                output
                for output in cell.outputs
                if "\r" not in output.get("text", "") and WIDGET not in output.get("data", {})
            ]
    nbformat.write(notebook, executed)
