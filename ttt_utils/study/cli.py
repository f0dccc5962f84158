"""The `ttt-study` command. Heavy imports wait until a command needs them."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import yaml

from ttt_utils.errors import StudyError, unknown
from ttt_utils.study.locations import default_data, lay_out, short

DATA_SETS = ("cct-night", "iwildcam", "cifar10", "cifar100", "flowers102", "davis")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise StudyError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ttt-study", description="Test-time adaptation on camera traps.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    run = commands.add_parser("run", help="run notebooks and build the report")
    run.add_argument(
        "notebooks", nargs="*", metavar="NOTEBOOK", help="numbers, names or paths (default: the profile's)"
    )
    run.add_argument(
        "--profile", default="demo", metavar="NAME_OR_FILE", help="a shipped profile or a YAML file (default: demo)"
    )
    run.add_argument("--data", metavar="DIR", help="the data folder (default: data/<data set>)")
    run.add_argument("--out", metavar="DIR", help="where results go (default: reports/runs/<profile>)")
    run.add_argument("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="set a parameter")
    run.add_argument(
        "--ray", metavar="ADDRESS", help="a Ray cluster that shares these folders, or `local` to start one"
    )
    run.set_defaults(command=_run)
    init = commands.add_parser("init", help="lay out the notebooks in a folder, to edit and run there")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.set_defaults(command=lambda arguments: lay_out(arguments.folder))
    data = commands.add_parser("data", help="download a data set, or take it from a folder or an archive")
    data.add_argument("name", metavar="|".join(DATA_SETS))
    data.add_argument("--from", dest="source", type=Path, metavar="FOLDER_OR_ARCHIVE", help="instead of downloading")
    data.add_argument("--to", type=Path, metavar="DIR", help="where it goes (default: data/<data set>)")
    data.set_defaults(command=_data)
    predict = commands.add_parser("predict", help="label a folder of photos from new cameras")
    predict.add_argument("photos", metavar="PHOTOS", help="a folder with a folder per camera, at any depth")
    predict.add_argument(
        "--model", required=True, metavar="MODELS", help="a run's models folder, a checkpoint or a timm name"
    )
    predict.add_argument("--out", required=True, type=Path, metavar="FILE.csv", help="outside PHOTOS")
    predict.add_argument(
        "--method", metavar="NAME_OR_FILE", help="default: the best on held-out cameras, if it clearly helps"
    )
    predict.add_argument("--labels", metavar="FILE", help="a CSV or COCO Camera Traps JSON, to score against")
    predict.add_argument(
        "--camera-depth", type=int, choices=range(10), metavar="N", help="the first N folders name the camera"
    )
    foreign = predict.add_argument_group("for a model trained elsewhere")
    foreign.add_argument("--classes", metavar="FILE", help="its class names in order, one a line")
    foreign.add_argument("--backbone", metavar="NAME", help="its timm name, unless it is a ResNet")
    foreign.add_argument("--size", type=int, choices=range(32, 2049), metavar="PIXELS", help="the side of its input")
    predict.set_defaults(command=_predict)
    report = commands.add_parser("report", help="rebuild the report from a run's stored results")
    report.add_argument("folder", type=Path, metavar="DIR")
    report.set_defaults(command=_report)
    return parser


def _value(text: str) -> Any:
    """Single values stay text, which the settings convert; lists and sections are YAML."""
    try:
        return yaml.safe_load(text) if text.startswith(("[", "{")) or text == "null" else text
    except yaml.YAMLError:
        raise StudyError(
            f"Cannot read the value {text}. Write a list as [a, b] and a section as {{name: value}}."
        ) from None


def _run(arguments: argparse.Namespace) -> Path:
    from ttt_utils.cluster import ADDRESS
    from ttt_utils.study.report import build_report
    from ttt_utils.study.runner import run_notebooks

    if arguments.ray:
        os.environ[ADDRESS] = arguments.ray
    parameters = {name: _value(text) for name, text in arguments.p}
    parameters |= {name: getattr(arguments, name) for name in ("data", "out") if getattr(arguments, name)}
    return build_report(run_notebooks(arguments.notebooks, parameters.pop("profile", arguments.profile), parameters))


def _data(arguments: argparse.Namespace) -> Path:
    if arguments.name not in DATA_SETS:
        raise unknown("data set", arguments.name, DATA_SETS)
    from ttt_utils.data.cct_night import install_cct_night
    from ttt_utils.data.cifar import install_cifar
    from ttt_utils.data.fetch import install_iwildcam
    from ttt_utils.data.flowers import install_flowers
    from ttt_utils.video.clips import install_davis

    installers = {
        "cct-night": install_cct_night,
        "iwildcam": install_iwildcam,
        "flowers102": install_flowers,
        "davis": install_davis,
    }
    target = arguments.to or default_data(arguments.name)
    installers.get(arguments.name, partial(install_cifar, arguments.name))(target, arguments.source)
    return target


def _predict(arguments: argparse.Namespace) -> Path:
    from ttt_utils.field.predict import predict

    predict(
        **{name: value for name, value in vars(arguments).items() if name != "command"}, say=partial(print, flush=True)
    )
    return arguments.out


def _report(arguments: argparse.Namespace) -> Path:
    from ttt_utils.study.report import build_report

    return build_report(arguments.folder)


def main(argv: Sequence[str] | None = None) -> int:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # users' names, in any terminal
    try:
        arguments = _parser().parse_args(argv)
        print(short(arguments.command(arguments)))
    except StudyError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"Error: {error}. Check the path, its permissions and the free disk space.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. The same command resumes from what is finished.", file=sys.stderr)
        return 130
    return 0
