"""Where notebooks, data and profiles are, whether the package runs from a checkout or from a wheel."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from ttt_utils.errors import StudyError, unknown
from ttt_utils.files import atomic, write_json

PACKAGE = Path(__file__).parents[1]
PROFILES = PACKAGE / "study" / "profiles"
_IN_CHECKOUT = not (PACKAGE / "notebooks").exists()
NOTEBOOKS = (PACKAGE.parent if _IN_CHECKOUT else PACKAGE) / "notebooks"
_MARK = ".ttt-study"
_DECIMAL_COMMA = re.compile(
    r"""(?<![\w.])\d+,0\d+  # 1,05
    | (?<![\w.,-])(0,\d+(?![\d.]|,\d)  # 0,5, but not 0,0.5 or 0,1,2
    | \d,\d+e-?\d+  # 2,5e-3
    | \d+,\d+(?=,\ \d))  # 1,5, 2,5""",
    re.VERBOSE,
)


def home() -> Path:
    """The folder that holds `notebooks`, `data` and `reports`; JupyterLab and the command line must agree on it."""
    marked = (folder for folder in (Path.cwd(), *Path.cwd().parents) if (folder / _MARK).exists())
    return next(marked, PACKAGE.parent if _IN_CHECKOUT else Path.cwd())


def lay_out(folder: Path) -> Path:
    """A home with copies of the notebooks, to edit."""
    if (folder / "notebooks").exists():
        raise StudyError(f"{folder / 'notebooks'} already exists, and is left as it is. Name another folder.")
    with atomic(folder / "notebooks") as notebooks:
        notebooks.mkdir()
        for path in NOTEBOOKS.glob("*.ipynb"):
            write_json(notebooks / path.name, read_unlinked(path))
        (folder / _MARK).write_text(
            "ttt-study keeps its notebooks, data and reports beside this file.\n", encoding="utf-8"
        )
    return folder / "notebooks"


def read_unlinked(path: Path) -> Any:
    """A notebook without its links to the published runs, which lead nowhere from another folder."""
    import nbformat  # `ttt-study --help` does not wait for it

    notebook = nbformat.read(path, as_version=4)
    notebook.cells = [cell for cell in notebook.cells if "links" not in cell.metadata.get("tags", ())]
    return notebook


def default_data(name: str) -> Path:
    return home() / "data" / name


def short(path: Path) -> str:
    """Relative where that is possible, so that a published run names nobody's home folder."""
    absolute = Path(os.path.abspath(path))  # noqa: PTH100 - `resolve` would follow a link out of the folder
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute)


def find_notebook(name: str) -> Path:
    """By its path, its name or its number."""
    if name.endswith(".ipynb") and Path(name).is_file():
        return Path(name)
    folder = home() / "notebooks" if (home() / _MARK).exists() else NOTEBOOKS
    shipped = {path.stem: path for path in sorted(folder.glob("*.ipynb"))}
    wanted = name.removesuffix(".ipynb").zfill(2)
    for stem, path in shipped.items():
        if wanted in (stem, *stem.split("_", 1)):
            return path
    raise unknown("notebook", name, shipped)


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        node: Any = super().compose_node(parent, index)
        if getattr(node, "flow_style", False):
            _check_commas(node.start_mark.buffer[node.start_mark.pointer : node.end_mark.pointer])
        keys = [key.value for key, _ in node.value] if isinstance(node, yaml.MappingNode) else []
        for key in keys:
            if keys.count(key) > 1:
                raise ValueError(f"'{key}' is set twice in one section")
        return node


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_scalar)  # a folder may be named like a date


def _check_commas(text: str) -> None:
    if found := _DECIMAL_COMMA.search(text):
        raise StudyError(
            f"{found[0]} looks like a decimal comma. Write {found[0].replace(',', '.')} for one number, or put a space "
            "after the comma for two."
        )


def read_yaml(text: str | bytes, origin: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise StudyError(f"{origin} is not valid YAML ({' '.join(str(error).split())}). Mend that.") from None


def read_profile(profile: str, extending: tuple[Path, ...] = ()) -> dict[str, Any]:
    shipped = {path.stem: path for path in sorted(PROFILES.glob("*.yaml"))}
    path = shipped.get(profile) or (extending[-1].parent if extending else Path()) / profile
    if not path.is_file():
        raise unknown("profile", profile, [*shipped, "the path of a YAML file"])
    if path.resolve() in extending:
        raise StudyError(f"{path} extends itself. Point `extends` at another profile.")
    content = read_yaml(path.read_bytes(), path)
    if not isinstance(content, dict):
        raise StudyError(f"{path} holds no settings. Write one `name: value` per line.")
    parent = content.pop("extends", None)
    return with_parameters(read_profile(str(parent), (*extending, path.resolve())) if parent else {}, content)


def with_parameters(content: Any, parameters: Mapping[str, Any], above: str = "") -> dict[str, Any]:
    """A name may reach into a section: `training.lr`. Within one, the name of a variant may have dots of its own."""
    content = dict(content) if isinstance(content, dict) else {}
    for name, value in parameters.items():
        if "." in str(name) and not (above and isinstance(value, dict | None)):
            name, *inner = str(name).split(".")
            for part in reversed(inner):
                value = {part: value}
        if isinstance(value, str) and above != "domains" and re.fullmatch(r"[\d\s.,e-]+", value):
            _check_commas(value)
        content[name] = with_parameters(content.get(name), value, name) if isinstance(value, dict) else value
    return content
