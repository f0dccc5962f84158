"""Running notebooks through papermill."""

import os
import timeit
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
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
from ttt_utils.files import move, scratch_in
from ttt_utils.models.inference import frozen_batch_size
from ttt_utils.models.model import Spec, build_model, is_zero_shot
from ttt_utils.study.kernels import Execution
from ttt_utils.study.lab import WIDGET
from ttt_utils.study.locations import find_notebook, read_unlinked, short
from ttt_utils.study.runs import publish
from ttt_utils.study.settings import PARAMETERS, Settings, load_settings
from ttt_utils.study.sources import open_dataset, open_survey

SIDE_BY_SIDE = 3  # notebooks; one of them often waits for a model that another is training


def run_notebooks(notebooks: Sequence[str], profile: str, parameters: Mapping[str, Any]) -> Path:
    """Run `notebooks` (by default the profile's) in order, and return the folder of the results."""
    settings = load_settings(profile, parameters)
    sources = [find_notebook(name) for name in notebooks or settings.notebooks]
    out = settings.out_folder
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
    # On simulated photos, which are few and small, one notebook cannot keep the cores busy.
    threads = torch.get_num_threads()
    alone = notebooks or settings.data_folder or cluster.in_use() or threads == 1
    at_once = 1 if alone else min(len(sources), SIDE_BY_SIDE)
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads // at_once or 1)
    _run_in_order(sources, injected, out, at_once)
    return out


def _run_in_order(sources: Sequence[Path], parameters: dict[str, Any], out: Path, at_once: int) -> None:
    """Whichever ends first, they speak and join the run in their order, and none does so after one has failed."""
    with scratch_in(out.absolute()) as scratch, ThreadPoolExecutor(at_once) as pool, ExitStack() as stopping:
        executions = {}
        for name, source in {source.stem: source for source in sources}.items():
            executions[name] = Execution(pool, source, scratch / name, parameters)
            stopping.callback(executions[name].stop)
        for name, execution in executions.items():
            unfinished = out / "unfinished" / execution.executed.name
            try:
                print(f"{name} ...", flush=True)
                seconds = execution.follow()
            except BaseException as error:
                stopping.close()
                pool.shutdown()
                _give_up(error, execution.executed, unfinished)
                raise
            _tidy(execution.executed)
            publish(execution.stage, out)
            with suppress(OSError):  # if there is none, or another notebook's is beside it
                unfinished.unlink()
                unfinished.parent.rmdir()
            print(f"{name} took {seconds:.0f} s", flush=True)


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


def _give_up(error: BaseException, executed: Path, unfinished: Path) -> None:
    """Keeps the output so far, and explains the error if it is the notebook's."""
    with suppress(OSError, ValueError):  # if there is none, or the disk is full
        move(executed, unfinished)
        _tidy(unfinished)
    if isinstance(error, papermill.PapermillExecutionError):
        cause = error.evalue if error.ename == "StudyError" else f"{error.ename}: {' '.join(error.evalue.split())}."
    elif isinstance(error, DeadKernelError):
        cause = "It was killed, most often for lack of memory. Lower the batch sizes and run it again."
    else:
        return
    raise StudyError(f"{executed.stem} failed: {cause} Its output so far is in {short(unfinished)}.") from None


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
