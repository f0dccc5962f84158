"""Running notebooks through papermill."""

import json
import logging
import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError

from ttt_utils import cluster
from ttt_utils.data import iwildcam
from ttt_utils.device import hardware
from ttt_utils.errors import StudyError
from ttt_utils.files import atomic
from ttt_utils.fingerprint import fingerprint
from ttt_utils.models.backbone import build_encoder
from ttt_utils.models.weights import load_exactly, read_weights, remap
from ttt_utils.progress import SECONDS_BETWEEN_TEXT_UPDATES, refresh_seconds
from ttt_utils.study import inputs
from ttt_utils.study.bench import open_dataset, open_survey
from ttt_utils.study.cost import describe_cost
from ttt_utils.study.locations import find_notebook, short
from ttt_utils.study.profile import load_settings
from ttt_utils.study.record import RUNNING_AS, discard_record, discard_report, executed_path, files_of, make_latest
from ttt_utils.study.recorder import describe_data
from ttt_utils.study.session import PARAMETERS


def run_notebooks(notebooks: Sequence[str], profile: str, parameters: Mapping[str, Any]) -> Path:
    """Run `notebooks` (by default the profile's) in order, and return the folder of the results."""
    settings = load_settings(profile, parameters)
    sources = [find_notebook(name) for name in notebooks or settings.notebooks]
    stated = settings.state_cost and settings.dataset == "iwildcam"
    if stated and settings.data_folder:  # before its photos are read, which is a part of the cost
        print(
            describe_cost(settings, [path.stem for path in sources], iwildcam.read(settings.data_folder)[1]), flush=True
        )
    # Bad data, bad weights and a missing cluster are refused while an earlier report still stands.
    if settings.dataset == "own":
        print(*open_survey(settings).notes, sep="\n", flush=True)
    dataset = open_dataset(settings)
    if cluster.in_use():
        if not cluster.slots():
            raise StudyError(f"No machine of that cluster can run a task like this one's ({hardware()}). Add one.")
        print(f"Tasks at a time on Ray: {cluster.slots()}.", flush=True)
    if settings.weights:
        encoder = build_encoder(settings.architecture(), (settings.height, settings.width))
        load_exactly(encoder, remap(read_weights(settings.weights), encoder), settings.weights)
    out = settings.out_folder
    discard_report(out)
    given = {**parameters, "out": short(out)} | ({"data": short(settings.data)} if settings.data else {})
    injected = {name: given.pop(name) for name in PARAMETERS if name in given} | {
        "profile": profile,
        "overrides": given,
    }
    key = fingerprint(injected, settings.model_dump(), describe_data(dataset), hardware(), Path.cwd(), sys.executable)
    receipts = {
        source: dataset.cache / "receipts" / fingerprint(source.absolute(), out.absolute()) for source in sources
    }
    due = [source for source in sources if not inputs.unchanged(receipts[source], key)]
    if settings.state_cost and due and not stated:
        print(describe_cost(settings, [path.stem for path in due], dataset.catalog), flush=True)
    for source in sources:
        if source not in due:
            print(f"{source.stem} is up to date", flush=True)
            continue
        print(f"{source.stem} ...", flush=True)
        started, files = time.perf_counter(), {str(source.absolute()): inputs.stamp(source)}
        discard_record(out, source.stem)
        with tempfile.NamedTemporaryFile() as log:
            watching = inputs.watching(Path(log.name), [out, dataset.cache], settings.data_folder)
            _execute(source, executed_path(out, source.stem), injected, watching)
            files |= inputs.read_log(Path(log.name))
        if (out / "record" / source.stem).exists():
            files |= {str(path.absolute()): inputs.stamp(path) for path in files_of(out, source.stem)}
            with atomic(receipts[source]) as receipt:
                receipt.write_text(json.dumps({"key": key, "files": files}))
        print(f"{source.stem} took {time.perf_counter() - started:.0f} s", flush=True)
    if not due:
        make_latest(out, sources[-1].stem)
    return out


def _execute(source: Path, target: Path, parameters: dict[str, Any], watching: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    os.environ.update(
        {SECONDS_BETWEEN_TEXT_UPDATES: str(refresh_seconds()), RUNNING_AS: source.stem, inputs.WATCHING: watching}
    )
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    try:
        papermill.execute_notebook(
            # papermill treats its paths as format strings.
            *(str(path).replace("{", "{{").replace("}", "}}") for path in (source, target)),
            parameters,
            kernel_name="python3",
            language="python",
            progress_bar=False,
            stderr_file=sys.stderr,
            store_widget_state=False,
            shutdown_kernel="immediate",
            extra_arguments=["--IPKernelApp.log_level=ERROR", f"--ext={inputs.__name__}"],
        )
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "StudyError" else f"{error.ename}: {' '.join(error.evalue.split())}."
        raise StudyError(f"{source.stem} failed: {cause} Its output so far is in {short(target)}.") from None
    except DeadKernelError:
        raise StudyError(
            f"{source.stem} was killed, most often for lack of memory. Lower the batch sizes and run it again; "
            f"its output so far is in {short(target)}."
        ) from None
    finally:
        del os.environ[RUNNING_AS]
        if target.exists():
            _tidy(target)


def _tidy(executed: Path) -> None:
    """Drop spent progress bars, widgets that no kernel backs any more, and this machine's paths."""
    notebook = nbformat.read(executed, as_version=4)
    for name in ("input_path", "output_path"):
        notebook.metadata.papermill[name] = executed.name
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [
                output
                for output in cell.outputs
                if "\r" not in output.get("text", "")
                and "application/vnd.jupyter.widget-view+json" not in output.get("data", {})
            ]
    nbformat.write(notebook, executed)
