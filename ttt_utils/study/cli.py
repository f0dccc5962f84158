"""The `ttt-study` command. Heavy imports wait until a command needs them."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from ttt_utils.errors import StudyError
from ttt_utils.shortages import shortage
from ttt_utils.study.locations import default_data, lay_out, read_yaml, short
from ttt_utils.study.startup import importing

app = typer.Typer(
    help="Test-time adaptation on camera traps.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def run(
    notebooks: Annotated[list[str] | None, Argument(help="Numbers, names or paths (default: the profile's).")] = None,
    profile: Annotated[str, Option(help="A shipped profile or a YAML file.")] = "demo",
    data: Annotated[str | None, Option(help="The data folder (default: data/<data set>).")] = None,
    out: Annotated[str | None, Option(help="Where results go (default: reports/runs/<profile>).")] = None,
    pairs: Annotated[list[tuple[str, str]] | None, Option("-p", metavar="NAME VALUE", help="Set a parameter.")] = None,
    ray: Annotated[str | None, Option(help="A Ray cluster that shares these folders, or `local`.")] = None,
) -> Path:
    """Run notebooks and build the report."""
    with importing():
        from ttt_utils.cluster import ADDRESS
        from ttt_utils.device import tune_process
        from ttt_utils.study.runner import run_notebooks

    tune_process()
    if ray:
        os.environ[ADDRESS] = ray
    parameters = {
        name: _value(text) for name, text in [*(pairs or ()), ("data", data), ("out", out)] if text is not None
    }
    return report(run_notebooks(notebooks or (), parameters.pop("profile", profile), parameters))


def _value(text: str) -> Any:
    """Single values stay text, which the settings convert; lists and sections are YAML."""
    return read_yaml(text, text) if text.startswith(("[", "{")) or text == "null" else text


@app.command()
def init(folder: Path) -> Path:
    """Lay out the notebooks in a folder, to edit and run there."""
    return lay_out(folder)


@app.command(context_settings={"ignore_unknown_options": True})
def lab(options: Annotated[list[str] | None, Argument(help="JupyterLab's own, such as --no-browser.")] = None) -> None:
    """Read and run the notebooks in JupyterLab."""
    from ttt_utils.study.lab import serve

    serve(options or ())


@app.command()
def data(
    name: Literal["cct-night", "missouri", "iwildcam", "cifar10", "cifar100", "flowers102", "davis"],
    source: Annotated[Path | None, Option("--from", help="A folder or an archive, instead of downloading.")] = None,
    to: Annotated[Path | None, Option(help="Where it goes (default: data/<data set>).")] = None,
) -> Path:
    """Download a data set, or take it from a folder or an archive."""
    with importing():
        from ttt_utils.data.cct_night import install_cct_night
        from ttt_utils.data.controls import install_cifar, install_flowers
        from ttt_utils.data.fetch import install_iwildcam
        from ttt_utils.data.missouri import install_missouri
        from ttt_utils.video.clips import install_davis

    installers = {
        "cct-night": install_cct_night,
        "missouri": install_missouri,
        "iwildcam": install_iwildcam,
        "flowers102": install_flowers,
        "davis": install_davis,
    }
    target = to or default_data(name)
    installers.get(name, partial(install_cifar, name))(target, source)
    return target


@app.command()
def predict(
    photos: Annotated[Path, Argument(help="A folder with a folder per camera, at any depth.")],
    out: Annotated[Path, Option(help="A .csv file outside PHOTOS.")],
    species: Annotated[str | None, Option(help="Names with commas between them, or a file with one a line.")] = None,
    model: Annotated[
        str | None, Option(help="A run's models, a checkpoint or a timm name; with --species, open_clip's.")
    ] = None,
    detections: Annotated[Path | None, Option(help="MegaDetector's or SpeciesNet's JSON, for its boxes.")] = None,
    verified: Annotated[Path | None, Option(help="A label file, whose labels stand and improve the rest.")] = None,
    method: Annotated[
        str | None, Option(help="A name or a file (default: camera-aware, or what the model's run recommends).")
    ] = None,
    labels: Annotated[Path | None, Option(help="A CSV or COCO Camera Traps JSON, to score against.")] = None,
    column: Annotated[
        list[tuple[str, str]] | None,
        Option(metavar="OURS YOURS", help="The label file's own name for path, label, camera or time."),
    ] = None,
    camera_depth: Annotated[int | None, Option(min=0, help="So many folders name the camera.")] = None,
    classes: Annotated[Path | None, Option(help="For a model made elsewhere: its class names, one a line.")] = None,
    backbone: Annotated[str | None, Option(help="Its timm name, unless it is a ResNet.")] = None,
    size: Annotated[int | None, Option(min=32, max=2048, help="The side of its input, in pixels.")] = None,
) -> Path:
    """Label a folder of photos from new cameras."""
    with importing():
        from ttt_utils.device import tune_process
        from ttt_utils.field.predict import predict

    tune_process()
    predict(
        photos,
        model,
        out,
        method,
        labels,
        camera_depth,
        classes,
        backbone,
        size,
        partial(print, flush=True),
        dict(column or ()),
        species,
        detections,
        verified,
    )
    return out


@app.command()
def survey(
    predictions: Annotated[Path, Argument(help="The .csv file that `predict` wrote.")],
    out: Annotated[Path, Option(help="A folder for the events, the plots and the Camtrap DP package.")],
    deployments: Annotated[Path | None, Option(help="A table of where and when each camera stood.")] = None,
    minutes: Annotated[float, Option(min=0, help="After so long a gap, a species counts as a new event.")] = 30,
) -> Path:
    """Turn predictions into independent events, plots and a Camtrap DP package."""
    with importing():
        from ttt_utils.field.summary import write_survey

    write_survey(predictions, out, deployments, minutes)
    return out


@app.command()
def report(folder: Path) -> Path:
    """Rebuild the report from a run's stored results."""
    with importing():
        from ttt_utils.study.report import build_report

    return build_report(folder)


def main(argv: Sequence[str] | None = None) -> int:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # users' names, in any terminal
    # jsonschema would spend half a second on a grammar for addresses, which no notebook's schema uses.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    try:
        result = app(argv, "ttt-study", standalone_mode=False)
    except typer.TyperException as error:
        message = f"{' '.join(error.format_message().split())} See `ttt-study --help`."
    except Exception as error:
        if cause := shortage(error):
            message = cause
        elif isinstance(error, StudyError):
            message = str(error)
        elif isinstance(error, OSError):
            message = f"{error}. Check the path and its permissions, and close any program that has it open."
        else:
            raise
    else:
        if isinstance(result, Path):
            print(short(result))
        elif result:  # Typer's status after Ctrl-C
            print("Stopped. The same command resumes from what is finished.", file=sys.stderr)
        return result if isinstance(result, int) else 0
    print(f"Error: {message}", file=sys.stderr)
    return 1
