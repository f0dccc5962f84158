"""Where things are, whether the package runs from a checkout or from a wheel."""

import os
from pathlib import Path

from ttt_utils.errors import unknown

PACKAGE = Path(__file__).parents[1]
PROFILES = PACKAGE / "study" / "profiles"
_IN_CHECKOUT = (PACKAGE.parent / "pyproject.toml").exists()
NOTEBOOKS = (PACKAGE.parent if _IN_CHECKOUT else PACKAGE) / "notebooks"


def home() -> Path:
    """The folder that holds `data` and `reports`; JupyterLab and the command line must agree on it."""
    return PACKAGE.parent if _IN_CHECKOUT else Path.cwd()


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
    shipped = {path.stem: path for path in sorted(NOTEBOOKS.glob("*.ipynb"))}
    wanted = name.removesuffix(".ipynb").zfill(2)
    for stem, path in shipped.items():
        if wanted in (stem, *stem.split("_", 1)):
            return path
    raise unknown("notebook", name, shipped)
